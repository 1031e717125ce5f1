//! Everything that a run has seen so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use tenon_provider_fake::World;

use super::conditions::{Miss, Source};
use crate::harness::{ProbeReply, Replica, ReplicaState};
use crate::invariants::{Finding, Neglect};
use crate::measure::{History, Window};
use crate::observe::{Change, Cluster, Kind, Machines, Object, Shape, Sighting, Timeline};
use crate::record::{CallRecord, Event, FaultWindow, LogLine};
use crate::scenario::{Condition, ProbePath};

#[derive(Default)]
pub struct Observed {
    pub cluster: Cluster,
    pub changes: Vec<Change>,
    pub timeline: Timeline,
    /// How many lists the watches have finished.
    pub lists: usize,
    /// When each object was first seen, by uid.
    pub born: BTreeMap<String, f64>,
    /// Each distinct shape of pod, kept once.
    shapes: BTreeSet<Arc<Shape>>,
    pub evictions: Vec<(f64, Arc<Object>)>,
    pub events: Vec<Event>,
    pub world: Option<World>,
    pub machines: Machines,
    pub faults: Vec<FaultWindow>,
    /// The controller's requests to the API server, each as `METHOD PATH`.
    pub requests: Vec<(f64, String)>,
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
    pub broken: Option<Miss>,
}

impl Observed {
    pub fn see(&mut self, at: f64, sighting: Sighting) {
        match sighting {
            Sighting::Object { version, mut object, gone } => {
                if object.kind == Kind::Pod {
                    self.keep_only_shape(&mut object);
                }
                self.change(Change { at, version, object: object.into(), gone })
            }
            Sighting::Listed { kind, prefix, ids } => self.drop_unlisted(at, kind, &prefix, &ids),
            Sighting::Event(event) => {
                self.events.push(Event { at, ..event });
                self.test_holds(at, Source::Events);
            }
        }
    }

    /// A run keeps every version of every pod, which their specs would make ten times as large.
    fn keep_only_shape(&mut self, pod: &mut Object) {
        let spec = pod.spec.take();
        let known = self.cluster.get(Kind::Pod, &pod.id).filter(|known| known.uid == pod.uid);
        pod.shape = known.and_then(|known| known.shape.clone()).or_else(|| {
            let shape = Arc::new(Shape::of(&spec, &pod.labels, &pod.workload));
            self.shapes.insert(shape.clone());
            self.shapes.get(&shape).cloned()
        });
    }

    fn drop_unlisted(&mut self, at: f64, kind: Kind, prefix: &str, ids: &BTreeSet<String>) {
        let version = self.changes.iter().map(|change| change.version).max().unwrap_or_default();
        let is_unlisted = |object: &&Arc<Object>| object.id.starts_with(prefix) && !ids.contains(&object.id);
        for object in self.cluster.all(kind).filter(is_unlisted).cloned().collect_vec() {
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
                self.holds[index].broken = affected.find_map(|condition| self.miss(condition, at));
            }
        }
    }

    pub fn history(&self) -> History<'_> {
        History::new(&self.changes, &self.machines, &self.timeline.waits, self.world.as_ref())
    }

    /// Up to `now`, from a mark, or else from the first fault, or else from the start.
    pub fn window(&self, since: &Option<String>, now: f64) -> Window {
        let first_fault =
            self.faults.iter().map(|fault| fault.from).filter(|from| *from <= now).reduce(f64::min);
        since.as_ref().and_then(|mark| self.marks.get(mark).copied()).or(first_fault).unwrap_or(0.0)..now
    }
}

pub fn has_crashed(replica: &Replica) -> bool {
    replica.state == ReplicaState::Exited || replica.restarts > 0
}
