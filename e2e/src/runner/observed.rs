//! Everything that a run has seen so far, and whether a condition holds in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use crate::harness::{ProbeReply, Replica, ReplicaState};
use crate::invariants::{Finding, Neglect};
use crate::observe::{Change, Cluster, Kind, Machine, Object, Sighting, Timeline};
use crate::record::{CallRecord, Event, LogLine};
use crate::scenario::{
    CallQuery, Condition, InstanceQuery, InstanceState, ObjectQuery, Pattern, ProbePath, ProbeQuery,
};

#[derive(Default)]
pub struct Observed {
    pub cluster: Cluster,
    pub changes: Vec<Change>,
    pub timeline: Timeline,
    /// How many lists the watches have finished.
    pub lists: usize,
    /// When each object was first seen, by uid.
    born: BTreeMap<String, f64>,
    pub evictions: Vec<(f64, Arc<Object>)>,
    pub events: Vec<Event>,
    pub machines: Vec<Machine>,
    pub calls: Vec<CallRecord>,
    pub logs: Vec<LogLine>,
    pub replicas: Vec<Replica>,
    /// The latest reply, or error, by replica and path.
    pub probes: BTreeMap<(String, ProbePath), Result<ProbeReply, String>>,
    pub health: Vec<Finding>,
    pub neglect: Neglect,
    pub marks: BTreeMap<String, f64>,
    pub holds: Vec<Hold>,
}

/// Conditions that are tested after every change.
pub struct Hold {
    pub conditions: Vec<Condition>,
    pub broken: Option<(f64, Miss)>,
}

/// Why a condition does not hold.
#[derive(Clone, Debug)]
pub struct Miss {
    pub detail: String,
    pub subjects: Vec<String>,
}

/// Where a condition's facts come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Watch(Kind),
    Events,
    Cloud,
    Controller,
}

impl Source {
    pub fn of(condition: &Condition) -> Self {
        match condition {
            Condition::Pods(_) | Condition::Evictions(_) => Self::Watch(Kind::Pod),
            Condition::Nodes(_) => Self::Watch(Kind::Node),
            Condition::Claims(_) => Self::Watch(Kind::Claim),
            Condition::Pools(_) => Self::Watch(Kind::Pool),
            Condition::NodeClasses(_) => Self::Watch(Kind::NodeClass),
            Condition::Events(_) => Self::Events,
            Condition::Instances(_) | Condition::Cost(_) | Condition::Calls(_) => Self::Cloud,
            Condition::Logs(_) | Condition::Probe(_) | Condition::Replicas(_) => Self::Controller,
        }
    }
}

impl Observed {
    pub fn see(&mut self, at: f64, sighting: Sighting) {
        match sighting {
            Sighting::Object { version, object, gone } => {
                self.change(Change { at, version, object: object.into(), gone })
            }
            Sighting::Listed { kind, ids } => self.drop_unlisted(at, kind, &ids),
            Sighting::Event(event) => {
                self.events.push(Event { at, ..event });
                self.test_holds(at, Source::Events);
            }
        }
    }

    fn drop_unlisted(&mut self, at: f64, kind: Kind, ids: &BTreeSet<String>) {
        let version = self.changes.iter().map(|change| change.version).max().unwrap_or_default();
        for object in self.cluster.all(kind).filter(|object| !ids.contains(&object.id)).cloned().collect_vec()
        {
            self.change(Change { at, version, object, gone: true });
        }
        self.lists += 1;
    }

    fn change(&mut self, change: Change) {
        let (at, object) = (change.at, change.object.clone());
        let before = self.cluster.apply(&change);
        if !change.gone && before.as_ref() == Some(&object) {
            return;
        }
        self.born.entry(object.uid.clone()).or_insert(at);
        if object.is_evicted() && !before.as_ref().is_some_and(|before| before.is_evicted()) {
            self.evictions.push((at, object.clone()));
        }
        self.timeline.note(&change, before.as_deref(), &self.cluster);
        self.neglect.note(&change);
        self.changes.push(change);
        self.test_holds(at, Source::Watch(object.kind));
    }

    pub fn test_holds(&mut self, at: f64, changed: Source) {
        for index in 0..self.holds.len() {
            if self.holds[index].broken.is_none() {
                let mut affected =
                    self.holds[index].conditions.iter().filter(|condition| Source::of(condition) == changed);
                self.holds[index].broken =
                    affected.find_map(|condition| self.miss(condition)).map(|miss| (at, miss));
            }
        }
    }

    /// `None` if the condition holds.
    pub fn miss(&self, condition: &Condition) -> Option<Miss> {
        let found: Vec<&str> = match condition {
            Condition::Pods(query) => self.objects(self.cluster.pods(), query),
            Condition::Nodes(query) => self.objects(self.cluster.pool_nodes(), query),
            Condition::Claims(query) => self.objects(self.cluster.all(Kind::Claim), query),
            Condition::Pools(query) => self.objects(self.cluster.all(Kind::Pool), query),
            Condition::NodeClasses(query) => self.objects(self.cluster.all(Kind::NodeClass), query),
            Condition::Instances(query) => self.instances(query),
            Condition::Cost(range) => {
                let cost = self.timeline.now(0.0, &self.machines).cost_per_hour;
                let within = range.min.is_none_or(|min| cost >= min - 1e-9)
                    && range.max.is_none_or(|max| cost <= max + 1e-9);
                let detail = || format!("wanted {condition}, found ${cost:.2}");
                return (!within).then(|| Miss { detail: detail(), subjects: Vec::new() });
            }
            Condition::Calls(query) => vec![""; self.count_calls(query)],
            Condition::Evictions(query) => (self.evictions.iter())
                .filter(|(at, pod)| self.is_since(*at, &query.since) && pod.has_labels(&query.labels))
                .map(|(_, pod)| pod.id.as_str())
                .collect(),
            Condition::Events(query) => (self.events.iter())
                .filter(|event| self.is_since(event.at, &query.since) && finds(&query.object, &event.object))
                .filter(|event| finds(&query.message, &format!("{}: {}", event.reason, event.message)))
                .map(|event| event.object.as_str())
                .collect(),
            Condition::Logs(query) => (self.logs.iter())
                .filter(|line| self.is_since(line.at, &query.since) && finds_all(&query.matching, &line.text))
                .map(|_| "")
                .collect(),
            Condition::Probe(query) => self.answering(query),
            Condition::Replicas(query) => (self.replicas.iter())
                .filter(|replica| {
                    replica.state != ReplicaState::Waiting && has_crashed(replica) == query.crashed
                })
                .map(|replica| replica.name.as_str())
                .collect(),
        };
        if condition.count()?.allows(found.len()) {
            return None;
        }
        let mut subjects =
            found.iter().filter(|id| !id.is_empty()).take(3).map(|id| (*id).to_owned()).collect_vec();
        let mut detail = format!("wanted {condition}, found {}", found.len());
        if let Some(instead) = self.instead(condition, &mut subjects) {
            detail = format!("{detail} ({instead})");
        }
        Some(Miss { detail, subjects })
    }

    /// The nearest thing to what was wanted, which is usually the clue.
    fn instead(&self, condition: &Condition, subjects: &mut Vec<String>) -> Option<String> {
        match condition {
            Condition::Pods(ObjectQuery { labels, state: Some(state), .. }) => {
                let others =
                    self.cluster.pods().filter(|pod| pod.has_labels(labels) && pod.state() != *state);
                let others = others.take(3).map(|pod| pod.id.clone()).collect_vec();
                let last = self.events.iter().rfind(|event| others.first() == Some(&event.object))?;
                *subjects = others;
                Some(format!("{}: {}", last.object, last.message))
            }
            Condition::Events(query) => {
                let last = self
                    .events
                    .iter()
                    .rfind(|event| query.object.is_some() && finds(&query.object, &event.object))?;
                subjects.push(last.object.clone());
                Some(format!("the last one on {} says: {}", last.object, last.message))
            }
            Condition::Probe(query) => {
                let ((replica, _), reply) = self.probes.iter().find(|((_, path), _)| *path == query.path)?;
                Some(match reply {
                    Ok(reply) => format!("{replica} answers {}: {:.300}", reply.status, reply.body.trim()),
                    Err(error) => format!("{replica}: {error}"),
                })
            }
            _ => None,
        }
    }

    fn objects<'a>(&self, all: impl Iterator<Item = &'a Arc<Object>>, query: &ObjectQuery) -> Vec<&'a str> {
        let on_node = |object: &Object| {
            let node = object.node.as_ref().and_then(|name| self.cluster.node(name));
            node.is_some_and(|node| node.has_labels(&query.node_labels))
        };
        let has_condition = |object: &Object| {
            query.condition.as_ref().is_none_or(|wanted| {
                object.conditions.iter().any(|condition| {
                    equals(&wanted.kind, &condition.kind)
                        && equals(&wanted.status, &condition.holds)
                        && finds(&wanted.message, &format!("{}: {}", condition.reason, condition.message))
                })
            })
        };
        all.filter(|object| {
            object.has_labels(&query.labels)
                && equals(&query.name, &object.name)
                && equals(&query.namespace, &object.namespace)
                && equals(&query.state, &object.state())
                && query.taint.as_ref().is_none_or(|key| object.taints.contains(key))
                && (query.node_labels.is_empty() || on_node(object))
                && has_condition(object)
                && self
                    .born
                    .get(&object.uid)
                    .is_some_and(|at| self.is_between(*at, &query.since, &query.before))
        })
        .map(|object| object.id.as_str())
        .collect()
    }

    fn instances(&self, query: &InstanceQuery) -> Vec<&str> {
        let matching = self.machines.iter().filter(|machine| {
            let state = match query.state {
                InstanceState::Live => machine.is_live(),
                InstanceState::Terminated => !machine.is_live(),
                InstanceState::Launched => true,
            };
            state
                && finds(&query.instance_type, &machine.instance_type)
                && equals(&query.zone, &machine.zone)
                && equals(&query.capacity_type, &machine.capacity_type)
                && (query.pool.is_none() || query.pool == machine.pool)
                && self.is_between(machine.launched, &query.since, &query.before)
        });
        matching.map(|machine| machine.id.as_str()).collect()
    }

    fn count_calls(&self, query: &CallQuery) -> usize {
        let matching = self.calls.iter().filter(|call| {
            self.is_since(call.at, &query.since)
                && equals(&query.action, &call.action)
                && (query.error.is_none()
                    || call.error.as_ref().is_some_and(|code| finds(&query.error, code)))
        });
        let times = matching.map(|call| call.at).collect_vec();
        let Some(window) = query.per else { return times.len() };
        let until = |start: f64| times.partition_point(|at| *at < start + window.duration().as_secs_f64());
        times.iter().enumerate().map(|(index, start)| until(*start).saturating_sub(index)).max().unwrap_or(0)
    }

    pub fn answering(&self, query: &ProbeQuery) -> Vec<&str> {
        let answers =
            |reply: &ProbeReply| reply.status == query.status && finds_all(&query.matching, &reply.body);
        (self.probes.iter())
            .filter(|((_, path), reply)| *path == query.path && reply.as_ref().is_ok_and(answers))
            .map(|((replica, _), _)| replica.as_str())
            .collect()
    }

    fn is_since(&self, at: f64, mark: &Option<String>) -> bool {
        mark.as_ref().and_then(|name| self.marks.get(name)).is_none_or(|mark| at > *mark)
    }

    fn is_between(&self, at: f64, since: &Option<String>, before: &Option<String>) -> bool {
        self.is_since(at, since) && (before.is_none() || !self.is_since(at, before))
    }
}

pub fn has_crashed(replica: &Replica) -> bool {
    replica.state == ReplicaState::Exited || replica.restarts > 0
}

fn equals<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == found)
}

fn finds(pattern: &Option<Pattern>, text: &str) -> bool {
    finds_all(pattern.as_slice(), text)
}

fn finds_all(patterns: &[Pattern], text: &str) -> bool {
    patterns.iter().all(|pattern| pattern.is_in(text))
}
