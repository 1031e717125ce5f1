//! Whether a condition holds in what a run has seen so far.

use std::sync::Arc;

use itertools::Itertools;

use super::observed::{Observed, has_crashed};
use crate::cause::CALL;
use crate::harness::{ProbeReply, ReplicaState};
use crate::measure::Measured;
use crate::observe::{Kind, Object};
use crate::record::Spend;
use crate::scenario::{
    CallQuery, Condition, CostRange, InstanceQuery, InstanceState, ObjectQuery, Pattern, ProbeQuery, Span,
    SpendLimits, WorkloadLimits,
};
use crate::words::{count, dollars, seconds};

/// Why a condition does not hold.
#[derive(Clone, Debug)]
pub struct Miss {
    /// When it was found, or when what it complains of happened.
    pub at: f64,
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
    /// The whole history. Such figures only get worse, so a hold tests them once, at its end.
    History,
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
            Condition::Logs(_) | Condition::Probe(_) | Condition::Replicas(_) | Condition::Requests(_) => {
                Self::Controller
            }
            Condition::Spend(_) | Condition::Workloads(_) => Self::History,
        }
    }
}

impl Observed {
    /// `None` if the condition holds.
    pub fn miss(&self, condition: &Condition, at: f64) -> Option<Miss> {
        let found: Vec<&str> = match condition {
            Condition::Pods(query) => self.objects(Kind::Pod, query),
            Condition::Nodes(query) => self.objects(Kind::Node, query),
            Condition::Claims(query) => self.objects(Kind::Claim, query),
            Condition::Pools(query) => self.objects(Kind::Pool, query),
            Condition::NodeClasses(query) => self.objects(Kind::NodeClass, query),
            Condition::Instances(query) => self.instances(query),
            Condition::Cost(range) => return self.cost_miss(range, at),
            Condition::Spend(limits) => return self.spend_miss(limits, at),
            Condition::Workloads(limits) => return self.workload_miss(limits, at),
            Condition::Requests(query) => {
                let matching = self
                    .requests
                    .iter()
                    .filter(|(at, it)| self.is_since(*at, &query.since) && finds(&query.request, it));
                vec![""; busiest(&matching.map(|(at, _)| *at).collect_vec(), query.per)]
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
        Some(Miss { at, detail, subjects })
    }

    /// The nearest thing to what was wanted, which is usually the clue.
    fn instead(&self, condition: &Condition, subjects: &mut Vec<String>) -> Option<String> {
        match condition {
            Condition::Pods(ObjectQuery { labels, state: Some(state), .. }) => {
                let others =
                    self.cluster.pods().filter(|pod| pod.has_labels(labels) && pod.state() != *state);
                let others = others.take(3).map(|pod| pod.id.clone()).collect_vec();
                if !others.is_empty() {
                    *subjects = others;
                }
                None
            }
            Condition::Events(query) => {
                let last = self
                    .events
                    .iter()
                    .rfind(|event| query.object.is_some() && finds(&query.object, &event.object))?;
                subjects.push(last.object.clone());
                Some(format!("the last one on {} says: {}", last.object, last.message))
            }
            Condition::Calls(query) => {
                subjects.push(format!("{CALL}{}", query.action.as_deref().unwrap_or_default()));
                None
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

    fn objects(&self, kind: Kind, query: &ObjectQuery) -> Vec<&str> {
        let gone = self.changes.iter().take(if query.ever { usize::MAX } else { 0 });
        let gone =
            gone.filter(|change| change.gone && change.object.kind == kind).map(|change| &change.object);
        let all = self.cluster.all(kind).chain(gone).filter(|object| match kind {
            Kind::Pod => !self.cluster.is_own_pod(object),
            Kind::Node => object.pool().is_some(),
            _ => true,
        });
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
        let mut found: Vec<&Arc<Object>> = all
            .filter(|object| {
                object.has_labels(&query.labels)
                    && equals(&query.name, &object.name)
                    && equals(&query.namespace, &object.namespace)
                    && equals(&query.state, &object.state())
                    && query.taint.as_ref().is_none_or(|key| object.has_taint(key))
                    && (query.node_labels.is_empty() || on_node(object))
                    && has_condition(object)
                    && self
                        .born
                        .get(&object.uid)
                        .is_some_and(|at| self.is_between(*at, &query.since, &query.before))
            })
            .collect();
        if query.per_node {
            found.retain(|pod| pod.node.is_some());
            found.sort_by_key(|pod| &pod.node);
            found = found
                .chunk_by(|a, b| a.node == b.node)
                .max_by_key(|pods| pods.len())
                .unwrap_or_default()
                .to_vec();
        }
        found.into_iter().map(|object| object.id.as_str()).collect()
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
        busiest(&matching.map(|call| call.at).collect_vec(), query.per)
    }

    fn cost_miss(&self, range: &CostRange, at: f64) -> Option<Miss> {
        let cost = self.machines.cost_per_hour;
        let bound = range.over_bound.and_then(|_| self.history().bound_now()).unwrap_or(0.0);
        let found = money_miss(Spend { dollars: cost, bound }, range.min, range.max, range.over_bound)?;
        Some(Miss { at, detail: format!("found {found}"), subjects: self.dearest_instances() })
    }

    fn spend_miss(&self, limits: &SpendLimits, at: f64) -> Option<Miss> {
        let spend = self.history().spend(&self.window(&limits.since, at)).unwrap_or_default();
        let found = money_miss(spend, None, limits.max, limits.over_bound)?;
        Some(Miss { at, detail: format!("found {found}"), subjects: self.dearest_instances() })
    }

    fn dearest_instances(&self) -> Vec<String> {
        let live = self.machines.iter().filter(|machine| machine.is_live());
        live.k_largest_by(3, |a, b| a.price_per_hour.total_cmp(&b.price_per_hour))
            .map(|it| it.id.clone())
            .collect()
    }

    fn workload_miss(&self, limits: &WorkloadLimits, at: f64) -> Option<Miss> {
        const MOST_NAMED: usize = 3;
        let mut workloads = self.history().availability(&self.window(&limits.since, at));
        workloads.retain(|it| finds(&limits.name, &it.figures.workload));
        if workloads.is_empty() {
            return Some(Miss { at, detail: "there is no such workload".to_owned(), subjects: Vec::new() });
        }
        let breaches = workloads
            .iter()
            .filter_map(|it| Some((&it.figures.workload, self.breach(it, limits)?)))
            .collect_vec();
        let (at, subjects) =
            breaches.first()?.1.1.clone().map_or((at, Vec::new()), |(at, pod)| (at, vec![pod]));
        let named =
            breaches.iter().take(MOST_NAMED).map(|(workload, (what, _))| format!("{workload} {what}"));
        let more = breaches.len().checked_sub(MOST_NAMED + 1).map(|more| format!("and {} more", more + 1));
        Some(Miss { at, detail: named.chain(more).join("; "), subjects })
    }

    /// The first limit that a workload is beyond, and the moment and the pod that show why.
    fn breach(
        &self,
        workload: &Measured,
        limits: &WorkloadLimits,
    ) -> Option<(String, Option<(f64, String)>)> {
        let Measured { figures, loss, waiter } = workload;
        let exceeds =
            |found: f64, most: Option<Span>| most.is_some_and(|most| found > most.duration().as_secs_f64());
        let fewest =
            figures.fewest_ready.filter(|fewest| limits.min_ready.is_some_and(|least| *fewest < least));
        Some(if exceeds(figures.down, limits.max_down) {
            (format!("had no ready pod for {}", seconds(figures.down)), loss.clone())
        } else if exceeds(figures.degraded, limits.max_degraded) {
            (format!("was below its strategy for {}", seconds(figures.degraded)), loss.clone())
        } else if let Some(fewest) = fewest {
            (format!("had {} at its fewest", count(fewest, "ready pod")), loss.clone().or(waiter.clone()))
        } else if exceeds(figures.longest_wait, limits.max_wait) {
            (format!("had a pod wait {}", seconds(figures.longest_wait)), waiter.clone())
        } else if limits.max_evictions.is_some_and(|most| figures.evictions > most) {
            let last = self.evictions.iter().rfind(|(_, pod)| pod.workload == figures.workload);
            (
                format!("had {}", count(figures.evictions, "eviction")),
                last.map(|(at, pod)| (*at, pod.id.clone())),
            )
        } else {
            return None;
        })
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

/// What was found, in words, if it is outside the limits.
fn money_miss(found: Spend, min: Option<f64>, max: Option<f64>, over_bound: Option<f64>) -> Option<String> {
    const ROUNDING: f64 = 1e-9;
    let limits = [max, over_bound.map(|most| most * found.bound)];
    let is_within = min.is_none_or(|min| found.dollars >= min - ROUNDING)
        && limits.into_iter().flatten().all(|most| found.dollars <= most + ROUNDING);
    let ratio = found.over_bound().map(|ratio| format!(", {ratio:.3} times the cheapest plan"));
    (!is_within).then(|| dollars(found.dollars) + &ratio.unwrap_or_default())
}

/// How many of these times, which are in order, the busiest window holds. With no window, all of them.
fn busiest(times: &[f64], window: Option<Span>) -> usize {
    let Some(window) = window else { return times.len() };
    let until = |start: f64| times.partition_point(|at| *at < start + window.duration().as_secs_f64());
    times.iter().enumerate().map(|(index, start)| until(*start).saturating_sub(index)).max().unwrap_or(0)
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
