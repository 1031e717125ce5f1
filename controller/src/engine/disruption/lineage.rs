//! How often consolidation has moved each pod, so that none is moved again and again.
//!
//! An evicted pod ends, and its workload makes another. So its record passes to the next new pod of
//! the same shape.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::PodShape;

use crate::api::DisruptionReason;
use crate::engine::Engine;
use crate::state::{Map, Pod};
use crate::time::{after, backoff};

/// A node that takes a pod on such a move is settled.
const MOST_IN_A_ROW: u32 = 2;
const SETTLED_FOR: Duration = Duration::from_hours(24);
/// The cool-down doubles, up to this, with each move that follows another within [`LATELY`].
const LONGEST_COOL_DOWN: Duration = Duration::from_mins(10);
const LATELY: Duration = Duration::from_hours(1);
/// How long after an eviction a new pod may be its successor.
const SUCCESSION: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Lineage {
    /// By pod.
    records: Map<Moves>,
    /// The records of evicted pods that have no successor yet, oldest first.
    vacancies: HashMap<Arc<PodShape>, VecDeque<Moves>>,
}

#[derive(Clone, Copy, Default)]
struct Moves {
    /// Since a pod beside it last left, which is what gives a new move its reason.
    in_a_row: u32,
    lately: u32,
    last: Timestamp,
}

impl Moves {
    fn and_another(self, now: Timestamp) -> Self {
        let lately = if after(self.last, LATELY) > now { self.lately } else { 0 };
        Self { in_a_row: self.in_a_row + 1, lately: lately + 1, last: now }
    }
}

impl Lineage {
    pub fn tidy(&mut self, now: Timestamp) {
        self.records.retain(|_, moves| after(moves.last, SETTLED_FOR) > now);
        self.vacancies.retain(|_, queue| {
            queue.retain(|moves| after(moves.last, SUCCESSION) > now);
            !queue.is_empty()
        });
    }
}

impl Engine {
    /// Takes in a change to a pod's identity, place or deletion.
    pub(in crate::engine) fn follow_lineage(&mut self, before: Option<&Pod>, pod: Option<&Pod>) {
        let [before, pod] =
            [before, pod].map(|pod| pod.filter(|pod| pod.deleted.is_none() && pod.is_movable()));
        let is_same = before.map(|pod| &pod.uid) == pod.map(|pod| &pod.uid);
        if let Some(ended) = before.filter(|_| !is_same) {
            self.pod_ended(ended);
        }
        let (Some(pod), lineage) = (pod, &mut self.disruption.lineage) else { return };
        if !is_same && let Some(moves) = lineage.vacancies.get_mut(pod.shape()).and_then(VecDeque::pop_front)
        {
            lineage.records.insert(pod.key().clone(), moves);
        }
        if let Some(moves) = lineage.records.get(pod.key())
            && let Some(claim) = pod.node().and_then(|node| self.cluster.claim_of(node))
            && let Some(memory) = self.claims.get_mut(&claim.meta.name)
        {
            let first = self.options.consolidation_cool_down;
            let cool_down = backoff(first, LONGEST_COOL_DOWN.max(first), moves.lately - 1);
            memory.cooling_until = memory.cooling_until.max(after(self.now, cool_down));
            if moves.in_a_row >= MOST_IN_A_ROW {
                memory.settled_until = after(self.now, SETTLED_FOR);
            }
        }
    }

    fn pod_ended(&mut self, pod: &Pod) {
        let lineage = &mut self.disruption.lineage;
        let moves = lineage.records.remove(pod.key()).unwrap_or_default();
        let Some(node) = pod.node() else { return };
        let doom =
            self.cluster.claim_of(node).and_then(|claim| self.claims.get(&claim.meta.name)?.doom.as_ref());
        if doom.is_some_and(|doom| doom.reason == DisruptionReason::Underutilized.to_string()) {
            let queue = lineage.vacancies.entry(Arc::clone(pod.shape())).or_default();
            queue.push_back(moves.and_another(self.now));
        } else if !lineage.records.is_empty() {
            for neighbour in self.cluster.pods_on(node) {
                lineage.records.get_mut(neighbour.key()).into_iter().for_each(|moves| moves.in_a_row = 0);
            }
        }
    }
}
