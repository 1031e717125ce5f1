//! Evicting the pods of moves largest first, as the planner expects.
//!
//! Pods within a factor of two in size form a stage. The next stage starts once the scheduler has tried
//! this one's successors.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::eviction_size;
use tenon_provider_api::SmolStr;
use tenon_provider_api::resources::{CPU, MEMORY};

use super::drain::Eviction;
use super::{Engine, Step, Task, WAIT};
use crate::state::{Claim, Map};
use crate::time::after;

/// How long a stage may take: more for each pod, since the control plane makes only so many a second.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_PER_POD: Duration = Duration::from_millis(50);
/// No pod waits longer for its stage, however many larger ones keep coming.
const LONGEST_WAIT: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Stagger {
    /// Pods by the logarithm of their size.
    waiting: BTreeMap<u32, Vec<SmolStr>>,
    /// Of the stage under way: the pods that have yet to go, and how many replicas their workloads had.
    going: Vec<SmolStr>,
    replicas: Map<usize>,
    deadline: Timestamp,
}

impl Engine {
    pub(super) fn stagger_evictions(&mut self, claims: &[Arc<Claim>]) {
        let nodes = claims.iter().filter_map(|claim| self.cluster.node_of(claim));
        for pod in nodes.flat_map(|node| self.cluster.pods_on(&node.meta.name)).filter(|pod| pod.is_movable())
        {
            let requests = &pod.shape().requests;
            let stage = eviction_size(requests.get(CPU), requests.get(MEMORY)).max(1).ilog2();
            self.stagger.waiting.entry(stage).or_default().push(pod.key().clone());
            self.evictions.insert(pod.key().clone(), Eviction::of(pod, after(self.now, LONGEST_WAIT)));
        }
        // Moves that were found together are ready at about the same time, and share their stages.
        self.agenda.wake_at(Task::Stagger, after(self.now, POLL));
    }

    pub(super) fn advance_stagger(&mut self) -> Step {
        while !self.stagger.waiting.is_empty() {
            if !self.stage_is_over() {
                return self.wait_after(self.now, POLL);
            }
            let pods = self.stagger.waiting.pop_last().map(|(_, pods)| pods).unwrap_or_default();
            self.begin_stage(pods);
        }
        WAIT
    }

    fn stage_is_over(&mut self) -> bool {
        let (Stagger { going, replicas, deadline, .. }, cluster) = (&mut self.stagger, &self.cluster);
        going.retain(|pod| cluster.pods.get(pod).is_some_and(|pod| pod.deleted.is_none()));
        *deadline <= self.now
            || going.is_empty()
                && replicas.iter().all(|(workload, had)| cluster.replicas_tried(workload) >= *had)
    }

    fn begin_stage(&mut self, mut pods: Vec<SmolStr>) {
        self.stagger.deadline = after(self.now, PATIENCE + PATIENCE_PER_POD.mul_f64(pods.len() as f64));
        self.stagger.replicas.clear();
        pods.retain(|key| {
            let Some((pod, eviction)) = self.cluster.pods.get(key).zip(self.evictions.get_mut(key)) else {
                return false;
            };
            eviction.not_before = self.now;
            self.agenda.wake(Task::Evict(key.clone()));
            let is_prompt =
                !self.comes_late(pod) && pod.is_drained() && pod.protected_until(self.now).is_none();
            let workload = pod.counts_for().filter(|_| is_prompt);
            self.stagger.replicas.extend(workload.map(|uid| (uid.clone(), self.cluster.replicas_tried(uid))));
            workload.is_some()
        });
        self.stagger.going = pods;
    }
}
