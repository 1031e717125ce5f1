//! How often consolidation has moved each pod.
//!
//! An evicted pod ends, and its workload makes another. So the count passes to the next new pod of
//! the same shape. A node that takes a pod on its second move is settled.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::PodShape;

use super::aftermath::SETTLED_FOR;
use crate::api::DisruptionReason;
use crate::engine::Engine;
use crate::state::{Map, Pod};
use crate::time::after;

const MOST_MOVES: u8 = 2;
/// How long such a node is left alone even if its pods come and go.
const REST: Duration = Duration::from_mins(5);
/// How long after an eviction a new pod may be its successor.
const SUCCESSION: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Lineage {
    /// By pod.
    moves: Map<u8>,
    /// The counts of evicted pods that have no successor yet, oldest first.
    vacancies: HashMap<Arc<PodShape>, VecDeque<(u8, Timestamp)>>,
}

impl Lineage {
    pub fn tidy(&mut self, now: Timestamp) {
        self.vacancies.retain(|_, queue| {
            queue.retain(|(_, evicted)| after(*evicted, SUCCESSION) > now);
            !queue.is_empty()
        });
    }
}

impl Engine {
    /// Takes in a change to a pod's identity, place or deletion.
    pub(in crate::engine) fn follow_lineage(&mut self, before: Option<&Pod>, pod: Option<&Pod>) {
        let [before, pod] = [before, pod].map(|pod| pod.filter(|pod| pod.deleted.is_none()));
        let is_same = before.map(|pod| &pod.uid) == pod.map(|pod| &pod.uid);
        if let Some(ended) = before.filter(|_| !is_same) {
            let claim = ended.node().and_then(|node| self.cluster.claim_of(node));
            let doom = claim.and_then(|claim| self.claims.get(&claim.meta.name)?.doom.as_ref());
            let lineage = &mut self.disruption.lineage;
            let earlier = lineage.moves.remove(ended.key()).unwrap_or(0);
            if doom.is_some_and(|doom| doom.reason == DisruptionReason::Underutilized.to_string()) {
                let queue = lineage.vacancies.entry(Arc::clone(ended.shape())).or_default();
                queue.push_back((earlier % MOST_MOVES + 1, self.now));
            }
        }
        let (Some(pod), lineage) = (pod, &mut self.disruption.lineage) else { return };
        if !is_same
            && let Some((moves, _)) = lineage.vacancies.get_mut(pod.shape()).and_then(VecDeque::pop_front)
        {
            lineage.moves.insert(pod.key().clone(), moves);
        }
        if lineage.moves.get(pod.key()) == Some(&MOST_MOVES)
            && let Some(claim) = pod.node().and_then(|node| self.cluster.claim_of(node))
            && let Some(memory) = self.claims.get_mut(&claim.meta.name)
        {
            memory.settled_until = after(self.now, SETTLED_FOR);
            memory.cooling_until = memory.cooling_until.max(after(self.now, REST));
        }
    }
}
