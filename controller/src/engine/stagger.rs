//! Evicting the pods of moves [`Stage`] by stage, as the planner expects.
//!
//! A stage first opens its nodes, then evicts its pods, and ends once the scheduler has tried their successors.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::Stage;
use tenon_provider_api::SmolStr;
use tenon_provider_api::resources::{CPU, MEMORY};

use super::disruption::AVOID;
use super::drain::Eviction;
use super::{Engine, Step, Task, WAIT};
use crate::state::{Claim, Map};
use crate::time::{after, patience_for};

/// No pod waits longer for its stage, however many earlier ones keep coming.
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// Moves that were found together are ready at about the same time, and share their stages.
const GATHERING: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Stagger {
    waiting: BTreeMap<Stage, Work>,
    /// Of the stage under way: what has yet to start, the pods that have yet to go, and how many
    /// replicas their workloads had.
    opening: Work,
    going: Vec<SmolStr>,
    replicas: Map<usize>,
    deadline: Timestamp,
}

#[derive(Default)]
struct Work {
    /// The claims whose turn it is.
    opens: Vec<SmolStr>,
    pods: Vec<SmolStr>,
}

impl Engine {
    pub(super) fn stagger_evictions(&mut self, old: &[Arc<Claim>], new: &[SmolStr]) {
        let turn_of = |claim: &SmolStr| self.claims.get(claim)?.turn;
        for (claim, turn) in new.iter().filter_map(|claim| Some((claim, turn_of(claim)?))) {
            self.stagger.waiting.entry(turn).or_default().opens.push(claim.clone());
        }
        let nodes = old.iter().filter_map(|claim| self.cluster.node_of(claim));
        for pod in nodes.flat_map(|node| self.cluster.pods_on(&node.meta.name)).filter(|pod| pod.is_movable())
        {
            let requests = &pod.shape().requests;
            let turn = self.nominations.host_of(pod.key()).and_then(turn_of);
            let stage = turn.unwrap_or_else(|| Stage::by_size(requests.get(CPU), requests.get(MEMORY)));
            self.stagger.waiting.entry(stage).or_default().pods.push(pod.key().clone());
            self.evictions.insert(pod.key().clone(), Eviction::of(pod, after(self.now, LONGEST_WAIT)));
        }
        self.agenda.wake_at(Task::Stagger, after(self.now, GATHERING));
    }

    pub(super) fn advance_stagger(&mut self) -> Step {
        loop {
            let is_overdue = self.stagger.deadline <= self.now;
            if !is_overdue && !self.stagger.opening.opens.iter().all(|claim| self.is_open(claim)) {
                return self.wait_after(self.now, POLL);
            }
            let opened = take(&mut self.stagger.opening);
            self.release(opened.pods);
            if !self.stagger.waiting.is_empty() && !is_overdue && !self.successors_are_tried() {
                return self.wait_after(self.now, POLL);
            }
            let Some((_, work)) = self.stagger.waiting.pop_first() else { return WAIT };
            self.begin_stage(work);
        }
    }

    fn is_open(&self, claim: &str) -> bool {
        let node = self.cluster.claims.get(claim).and_then(|claim| self.cluster.node_of(claim));
        node.is_none_or(|node| !node.has_taint(&AVOID))
    }

    fn successors_are_tried(&mut self) -> bool {
        let (Stagger { going, replicas, .. }, cluster) = (&mut self.stagger, &self.cluster);
        going.retain(|pod| cluster.pods.get(pod).is_some_and(|pod| pod.deleted.is_none()));
        going.is_empty() && replicas.iter().all(|(workload, had)| cluster.replicas_tried(workload) >= *had)
    }

    fn begin_stage(&mut self, opening: Work) {
        for claim in &opening.opens {
            self.claims.entry(claim.clone()).and_modify(|memory| memory.turn = None);
            self.agenda.wake(Task::Claim(claim.clone()));
        }
        let deadline = after(self.now, patience_for(opening.pods.len()));
        self.stagger =
            Stagger { waiting: take(&mut self.stagger.waiting), opening, deadline, ..Stagger::default() };
    }

    fn release(&mut self, pods: Vec<SmolStr>) {
        for key in pods {
            let Some((pod, eviction)) = self.cluster.pods.get(&key).zip(self.evictions.get_mut(&key)) else {
                continue;
            };
            eviction.not_before = self.now;
            self.agenda.wake(Task::Evict(key.clone()));
            let is_prompt =
                !self.comes_late(pod) && pod.is_drained() && pod.protected_until(self.now).is_none();
            if let Some(workload) = pod.counts_for().filter(|_| is_prompt) {
                self.stagger.replicas.insert(workload.clone(), self.cluster.replicas_tried(workload));
                self.stagger.going.push(key);
            }
        }
    }
}
