//! Whether a move held.
//!
//! kube-scheduler may pack the evicted pods worse than planned, so that one needs a new node after
//! all. Trying the same again would churn for ever. So a move that loses half its saving in that way
//! settles its nodes: they are not consolidated again until one of their pods leaves.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::{NewNode, PodShape};
use tenon_provider_api::{Price, SmolStr};

use crate::engine::Engine;
use crate::time::after;

/// How long after a move a launch for pods like its own is held against it.
const WATCHED_FOR: Duration = Duration::from_mins(3);
pub const SETTLED_FOR: Duration = Duration::from_hours(24);

pub struct Aftermath {
    shapes: HashSet<Arc<PodShape>>,
    /// The claims that took its pods.
    hosts: Vec<SmolStr>,
    saving: Price,
    lost: Price,
    until: Timestamp,
}

impl Engine {
    pub(super) fn watch_aftermath(&mut self, hosts: Vec<SmolStr>, saving: Price) {
        let shapes = hosts
            .iter()
            .flat_map(|host| self.pods_expected_on(host))
            .map(|pod| Arc::clone(pod.shape()))
            .collect();
        let until = after(self.now, WATCHED_FOR);
        self.disruption.aftermaths.retain(|aftermath| aftermath.until > self.now);
        self.disruption.aftermaths.push(Aftermath { shapes, hosts, saving, lost: Price::ZERO, until });
    }

    /// Charges a node that is launched for pending pods to the moves that evicted such pods.
    pub(in crate::engine) fn charge_to_moves(&mut self, claim: &SmolStr, node: &NewNode) {
        for aftermath in self.disruption.aftermaths.iter_mut().filter(|aftermath| aftermath.until > self.now)
        {
            if !node.pods.iter().any(|pod| aftermath.shapes.contains(&pod.shape)) {
                continue;
            }
            aftermath.lost += node.spec.price;
            aftermath.hosts.push(claim.clone());
            for host in aftermath.hosts.iter().filter(|_| aftermath.lost * 2 >= aftermath.saving) {
                self.claims
                    .entry(host.clone())
                    .and_modify(|memory| memory.settled_until = after(self.now, SETTLED_FOR));
            }
        }
    }
}
