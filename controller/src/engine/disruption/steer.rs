//! Steering evicted pods with a `PreferNoSchedule` taint: away from the nodes that go next, where they
//! would be evicted again.
//!
//! The taint only lowers a node's score, so a pod that fits nowhere else still lands there.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_provider_api::resources::{CPU, MEMORY};
use tenon_provider_api::{Resources, SmolStr, Taint, TaintEffect};

use crate::api::keys::{self, condition};
use crate::engine::{Engine, Task};
use crate::state::Claim;

pub const AVOID: Taint = Taint::valueless(keys::AVOID, TaintEffect::PreferNoSchedule);

impl Engine {
    pub(in crate::engine) fn repels_pods(&self, claim: &str) -> bool {
        self.disruption.next.contains(claim)
    }

    /// Whether the nodes that go next have room for much of what runs on these.
    pub(super) fn next_nodes_have_room_for(&self, old: &[Arc<Claim>]) -> bool {
        let (mut room, mut moved) = (Resources::new(), Resources::new());
        let next = self.disruption.next.iter().filter_map(|claim| self.cluster.claims.get(claim));
        for pod in old
            .iter()
            .filter_map(|it| self.cluster.node_of(it))
            .flat_map(|it| self.cluster.pods_on(&it.meta.name))
        {
            if pod.is_movable() {
                moved += &pod.shape().requests;
            }
        }
        next.filter(|claim| !self.is_leaving(claim)).filter_map(|claim| self.cluster.node_of(claim)).any(
            |node| {
                room += &node.allocatable;
                self.cluster.pods_on(&node.meta.name).for_each(|pod| room -= &pod.shape().requests);
                [CPU, MEMORY].iter().all(|name| room.get(name) >= moved.get(name) / 2)
            },
        )
    }

    /// Marks these nodes and the drifted ones, unless a move counts on their room.
    pub(super) fn mark_next<'a>(&mut self, over_budget: impl Iterator<Item = &'a SmolStr>) {
        let drifted = self.claims_and_drafts().filter(|claim| claim.is(condition::DRIFTED));
        let drifted = drifted.map(|claim| claim.meta.name.clone());
        let claims = over_budget.map(|node| self.host_named(node)).chain(drifted);
        self.set_next(claims.filter(|claim| !self.seats.any_on(claim)).collect());
    }

    /// A budget that allows nothing may do so for days, and the scheduler is then left alone.
    pub(super) fn unmark_next_if_idle(&mut self) {
        if self.disruption.moves.is_empty() {
            self.set_next(BTreeSet::new());
        }
    }

    fn set_next(&mut self, claims: BTreeSet<SmolStr>) {
        for claim in claims.symmetric_difference(&self.disruption.next) {
            self.agenda.wake(Task::Claim(claim.clone()));
        }
        self.disruption.next = claims;
    }
}
