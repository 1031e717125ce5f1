//! Keeping ordinary pods off a new node for a moment.
//!
//! Waiting pods would take the room that was planned for daemon pods, which are created only once a
//! node has joined. They would also crowd onto whichever node of a plan is ready first, in a mix that
//! does not suit it. A cordon stops both, since every daemon pod tolerates it.

use std::collections::BTreeMap;
use std::time::Duration;

use tenon_planner::NewNode;
use tenon_provider_api::{SmolStr, Taint};

use super::{Engine, Task};
use crate::api::keys;
use crate::state::{Claim, Node, daemon_key, runs_on};
use crate::time::{after, patience_for};

/// How long a node that is ready waits for its daemon pods at most.
const LONGEST_PATIENCE: Duration = Duration::from_secs(30);
/// How long it waits for the other nodes of its plan.
const COHORT_PATIENCE: Duration = Duration::from_secs(15);
/// A node may need an ordinary pod in order to become ready.
const LONGEST_CORDON: Duration = Duration::from_mins(2);

/// By round, the nodes of a plan that open together, until they have.
pub type Cohorts = BTreeMap<u64, Cohort>;

pub struct Cohort {
    members: Vec<SmolStr>,
    /// Those that were not yet ready to open when last looked at.
    awaited: Vec<SmolStr>,
}

/// Whether the node's cordon is Tenon's. Tenon sets the cordon's taint itself, with no time on it. If
/// somebody lifts the cordon and sets another, Kubernetes replaces that taint with one that has a time.
pub fn is_cordoned(node: &Node) -> bool {
    node.meta.annotation(keys::CORDONED).is_some()
        && node.stored_taints.iter().any(|taint| taint.key == Taint::CORDON.key && taint.time_added.is_none())
}

impl Engine {
    /// Pods that are all alike fill nodes as planned in any order, so their nodes need no cohort.
    pub(super) fn open_together(&mut self, round: u64, claims: Vec<SmolStr>, planned: &[NewNode]) {
        let mut shapes = planned.iter().flat_map(|node| &node.pods).map(|pod| &pod.shape.requests);
        let first = shapes.next();
        if claims.len() > 1 && shapes.any(|requests| Some(requests) != first) {
            claims.iter().for_each(|name| self.memory(name).cohort = Some(round));
            self.cohorts.insert(round, Cohort { awaited: claims.clone(), members: claims });
        }
    }

    /// Whether to cordon a node as it registers.
    pub(super) fn needs_cordon(&mut self, claim: &Claim, node: &Node) -> bool {
        self.cluster.unbound_count() + self.nominations.count_on(&claim.meta.name) > 0
            && !node.has_taint(&Taint::CORDON)
            && (self.memory(&claim.meta.name).cohort.is_some() || self.lacks_daemon_pod(claim, node))
    }

    /// Whether to lift the cordon. If not, the claim is woken when it may be.
    pub(super) fn may_uncordon(&mut self, claim: &Claim, node: &Node) -> bool {
        if self.reached(after(node.meta.created, LONGEST_CORDON)) {
            return true;
        }
        if self.lack(claim, node).is_some() {
            return false;
        }
        let (name, now) = (&claim.meta.name, self.now);
        let ready_at = *self.memory(name).ready_at.get_or_insert(now);
        let patience = patience_for(self.cluster.unbound_count()).min(LONGEST_PATIENCE);
        if self.lacks_daemon_pod(claim, node) && !self.reached(after(ready_at, patience)) {
            return false;
        }
        self.memory(name).can_open = true;
        self.memory(name).cohort.is_none_or(|round| self.cohort_is_ready(round))
            || self.reached(after(ready_at, COHORT_PATIENCE))
    }

    fn lacks_daemon_pod(&self, claim: &Claim, node: &Node) -> bool {
        let bound = self.cluster.pods_on(&node.meta.name).filter_map(|pod| daemon_key(pod.shape()));
        let bound: Vec<_> = bound.collect();
        let mut labels = claim.meta.labels.clone();
        labels.extend(node.meta.labels.clone());
        let mut missing = self.cluster.daemons.iter().filter(|(key, _)| !bound.contains(key));
        missing.any(|(_, daemon)| runs_on(daemon, &labels, &claim.spec.node.taints))
    }

    /// Wakes the members the first time that it is.
    pub(super) fn cohort_is_ready(&mut self, round: u64) -> bool {
        let Some(mut cohort) = self.cohorts.remove(&round) else { return true };
        let is_awaited = |name: &SmolStr| {
            self.claim_or_draft(name).is_some_and(|claim| !claim.is_initialized() && !self.is_doomed(claim))
                && self.claims.get(name).is_some_and(|memory| !memory.can_open)
        };
        while cohort.awaited.pop_if(|name| !is_awaited(name)).is_some() {}
        if !cohort.awaited.is_empty() {
            self.cohorts.insert(round, cohort);
            return false;
        }
        cohort.members.into_iter().for_each(|name| self.agenda.wake(Task::Claim(name)));
        true
    }

    pub(super) fn tidy_cohorts(&mut self) {
        for round in self.cohorts.keys().copied().collect::<Vec<_>>() {
            self.cohort_is_ready(round);
        }
    }
}
