//! Pools' limits, which count what will remain.
//!
//! A node that is being deleted counts for nothing. A move may yet be called off, so it counts for the
//! larger of its old nodes and its new ones. Room that a node gives up is used only once the API
//! server shows that node as leaving, and is given back before the node is opened again.

use std::sync::Arc;
use std::time::Duration;

use tenon_provider_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, NODES, PODS};
use tenon_provider_api::{Notice, Resources, SmolStr, Taint};

use super::Engine;
use crate::state::{Claim, Pool};
use crate::time::after;

/// How often a task looks whether another's write has been made.
pub const WRITE_POLL: Duration = Duration::from_millis(250);

fn exceeds(usage: &Resources, pool: &Pool) -> bool {
    pool.spec.limits.iter().any(|(name, limit)| usage.get(name) > limit)
}

impl Engine {
    /// What a claim takes of its pool's limits. Until it is launched, that is the most that it could.
    pub(super) fn capacity_of(&self, claim: &Claim) -> Resources {
        let mut capacity = match self.claims.get(&claim.meta.name).and_then(|held| held.planned.as_ref()) {
            _ if !claim.status.capacity.is_empty() => claim.status.capacity.clone(),
            Some(planned) => planned.largest_capacity.clone(),
            None => self.largest_capacity(claim),
        };
        // What the node reports is the truth, but a device shows only once its plugin runs.
        for (name, amount) in self.cluster.node_of(claim).iter().flat_map(|node| node.capacity.iter()) {
            if amount > 0 {
                capacity.set(name, amount);
            }
        }
        capacity.set(NODES, 1);
        capacity
    }

    fn total<'a>(&self, claims: impl Iterator<Item = &'a Arc<Claim>>) -> Resources {
        let mut total: Resources =
            [CPU, MEMORY, PODS, EPHEMERAL_STORAGE, NODES].map(|name| (name, 0)).into_iter().collect();
        claims.for_each(|claim| total += &self.capacity_of(claim));
        total
    }

    /// The capacity that counts against the pool's limits.
    pub(super) fn usage(&self, pool: &SmolStr) -> Resources {
        let mut usage = self.total(self.claims_and_drafts_in(pool).filter(|claim| !self.is_doomed(claim)));
        for sides in self.undecided_moves() {
            let [old, new] = sides.map(|names| {
                let claims = names.iter().filter_map(|name| self.claim_or_draft(name));
                self.total(claims.filter(|claim| claim.pool() == Some(pool) && !self.is_doomed(claim)))
            });
            usage -= &old.iter().map(|(name, amount)| (name, amount.min(new.get(name)))).collect();
        }
        usage
    }

    pub(super) fn remaining_limits(&self, pool: &Pool) -> Resources {
        if pool.spec.limits.is_empty() {
            return Resources::new();
        }
        let usage = self.usage(&pool.meta.name);
        pool.spec.limits.iter().map(|(name, limit)| (name, limit.saturating_sub(usage.get(name)))).collect()
    }

    pub(super) fn is_over_limits(&self, pool: &Pool) -> bool {
        !pool.spec.limits.is_empty() && exceeds(&self.usage(&pool.meta.name), pool)
    }

    /// Whether the pool has room for `added` once the claims `old` have gone.
    pub(super) fn has_room_in_place_of(&self, pool: &Pool, added: &Resources, old: &[Arc<Claim>]) -> bool {
        let freed = self.total(old.iter().filter(|claim| claim.pool() == Some(&pool.meta.name)));
        let left = self.remaining_limits(pool);
        left.iter().all(|(name, left)| added.get(name) <= left.saturating_add(freed.get(name)).max(0))
    }

    /// Whether a draft needs the room of a node that is not yet on record as leaving.
    pub(super) fn awaits_room(&self, draft: &Claim) -> bool {
        let Some(pool) = self.cluster.pool_of(draft).filter(|pool| !pool.spec.limits.is_empty()) else {
            return false;
        };
        let is_on_record = |claim: &Claim| {
            let is_tainted =
                || self.cluster.node_of(claim).is_some_and(|node| node.has_taint(&Taint::DISRUPTED));
            claim.meta.is_deleting() || self.is_leaving(claim) && is_tainted()
        };
        let leaving =
            self.claims.iter().filter(|(_, memory)| memory.doom.is_some() || memory.leaves_in.is_some());
        let mut leaving = leaving.filter_map(|(name, _)| self.claim_or_draft(name));
        let counted = self.claims_and_drafts_in(&pool.meta.name).filter(|claim| !is_on_record(claim));
        leaving.any(|claim| claim.pool() == draft.pool() && !is_on_record(claim))
            && exceeds(&self.total(counted), pool)
    }

    /// For a node whose move was called off, perhaps by a restart: deletes the starting claims that its
    /// pool now has no room for. Returns whether they are out of the way. If not, the task runs again.
    pub(super) fn take_back_room(&mut self, claim: &Claim) -> bool {
        let pool = self.cluster.pool_of(claim).filter(|pool| !pool.spec.limits.is_empty());
        let Some(pool) = pool.cloned() else { return true };
        let claims = self.claims_and_drafts_in(&pool.meta.name);
        let starting = claims.filter(|it| !it.is_initialized() && !it.meta.is_deleting());
        let mut starting: Vec<_> = starting.filter(|it| !self.cluster.runs_workloads(it)).cloned().collect();
        starting.sort_by_key(|it| std::cmp::Reverse(it.meta.created));
        for spare in &starting {
            if self.memory(&spare.meta.name).arrives_in.is_none() && self.is_over_limits(&pool) {
                let message =
                    format!("{} stays, so NodePool {} has no room for it", claim.meta.name, pool.meta.name);
                self.doom(&spare.meta.name, Notice::new("MoveCalledOff", message));
            }
        }
        // The size of a claim with no instance is known only once its class is resolved.
        let is_unsized =
            |it: &Claim| it.status.capacity.is_empty() && self.last_good_class(it.class()).is_none();
        !starting.iter().any(|it| self.is_doomed(it) || is_unsized(it))
            || self.reached(after(self.now, WRITE_POLL))
    }
}
