//! Steering evicted pods with a `PreferNoSchedule` taint: away from the nodes that go next, where they
//! would be evicted again, and from new nodes whose turn has not come.
//!
//! The taint only lowers a node's score, so a pod that fits nowhere else still lands there.

use std::collections::BTreeSet;

use tenon_provider_api::{SmolStr, Taint, TaintEffect};

use crate::api::keys::{self, condition};
use crate::engine::{Engine, Task};

pub const AVOID: Taint = Taint::valueless(keys::AVOID, TaintEffect::PreferNoSchedule);

impl Engine {
    pub(in crate::engine) fn repels_pods(&self, claim: &str) -> bool {
        self.disruption.next.contains(claim) || self.claims.get(claim).is_some_and(|it| it.turn.is_some())
    }

    /// Marks these nodes and the drifted ones, unless a move counts on their room.
    pub(super) fn mark_next<'a>(&mut self, over_budget: impl Iterator<Item = &'a SmolStr>) {
        let drifted = self.claims_and_drafts().filter(|claim| claim.is(condition::DRIFTED));
        let drifted = drifted.map(|claim| claim.meta.name.clone());
        let claims = over_budget.map(|node| self.host_named(node)).chain(drifted);
        self.set_next(claims.filter(|claim| self.nominations.count_on(claim) == 0).collect());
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
