//! Keeping ordinary pods off a new node until it is initialized.
//!
//! Waiting pods would take the room that was planned for other pods, and for daemon pods, which are
//! created only once a node has joined. A cordon stops that, and every daemon pod tolerates it.

use std::time::Duration;

use tenon_provider_api::Taint;

use crate::api::keys;
use crate::engine::Engine;
use crate::state::{Claim, Node, daemon_key, runs_on};
use crate::time::{after, patience_for};

/// How long a node that is ready waits for its daemon pods at most.
const LONGEST_PATIENCE: Duration = Duration::from_secs(30);
/// A node may need an ordinary pod in order to become ready.
const LONGEST_CORDON: Duration = Duration::from_mins(2);

/// Whether the node's cordon is Tenon's. Tenon sets the cordon's taint itself, with no time on it. If
/// somebody lifts the cordon and sets another, Kubernetes replaces that taint with one that has a time.
pub fn is_cordoned(node: &Node) -> bool {
    node.meta.annotation(keys::CORDONED).is_some()
        && node.stored_taints.iter().any(|taint| taint.key == Taint::CORDON.key && taint.time_added.is_none())
}

impl Engine {
    /// Whether to cordon a node as it registers.
    pub(in crate::engine) fn needs_cordon(&self, claim: &Claim, node: &Node) -> bool {
        let has_seats = self.seats.any_on(&claim.meta.name);
        let awaits_binding = has_seats && self.binds() && node.has_taint(&Taint::UNREGISTERED);
        let awaits_daemons =
            (has_seats || self.cluster.unbound_count() > 0) && self.lacks_daemon_pod(claim, node);
        (awaits_binding || awaits_daemons) && !node.has_taint(&Taint::CORDON)
    }

    /// Whether to lift the cordon. If not, the claim is woken when it may be.
    pub(in crate::engine) fn may_uncordon(&mut self, claim: &Claim, node: &Node) -> bool {
        if self.reached(after(node.meta.created, LONGEST_CORDON)) {
            return true;
        }
        if self.lack(claim, node).is_some() {
            return false;
        }
        let (name, now) = (&claim.meta.name, self.now);
        let ready_at = *self.memory(name).ready_at.get_or_insert(now);
        let patience = patience_for(self.cluster.unbound_count()).min(LONGEST_PATIENCE);
        !self.lacks_daemon_pod(claim, node) || self.reached(after(ready_at, patience))
    }

    fn lacks_daemon_pod(&self, claim: &Claim, node: &Node) -> bool {
        let bound = self.cluster.pods_on(&node.meta.name).filter_map(|pod| daemon_key(pod.shape()));
        let bound: Vec<_> = bound.collect();
        let mut labels = claim.meta.labels.clone();
        labels.extend(node.meta.labels.clone());
        let mut missing = self.cluster.daemons.iter().filter(|(key, _)| !bound.contains(key));
        missing.any(|(_, daemon)| runs_on(daemon, &labels, &claim.spec.node.taints))
    }
}
