//! Pools with `replicas`, which hold a number of nodes whatever the pods need.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use tenon_provider_api::Notice;
use tenon_provider_api::resources::NODES;

use super::{Engine, Read, Step};
use crate::state::{Claim, Kind, Pool};

/// The rest follow as these are created.
const MOST_DRAFTS: usize = 500;

impl Engine {
    /// Creates or removes claims until the pool has as many as it should. Ends the turn only for a read.
    pub(super) fn hold_replicas(&mut self, pool: &Pool, replicas: usize) -> Step {
        let name = &pool.meta.name;
        let staying = self.claims_and_drafts_in(name).filter(|claim| !self.is_leaving(claim));
        let mut staying: Vec<Arc<Claim>> = staying.cloned().collect();
        if staying.len() > replicas && self.await_watches().is_continue() {
            staying.sort_by_cached_key(|claim| self.reluctance_to_remove(claim));
            let surplus = &staying[..staying.len() - replicas];
            let launched = surplus.iter().filter(|claim| claim.provider_id().is_some());
            let reads = launched.flat_map(|claim| self.machine_reads(claim));
            self.confirm(reads.chain([Read::Object(Kind::NodePool, name.clone())]))?;
            let cause = Notice::new("Deprovisioned", format!("NodePool {name} wants {replicas} nodes"));
            surplus.iter().for_each(|claim| self.doom(&claim.meta.name, cause.clone()));
        } else if staying.len() < replicas && self.pool_problem(pool).is_none() && self.may_draft_in(name) {
            let room = self.remaining_limits(pool).stated(NODES);
            let wanted = (replicas - staying.len())
                .min(room.map_or(usize::MAX, |room| room.try_into().unwrap_or(0)))
                .min(MOST_DRAFTS.saturating_sub(self.provisioning.drafts.len()));
            (0..wanted).for_each(|_| _ = self.draft_static_claim(pool));
        }
        Continue(())
    }

    /// Orders claims for a scale-down: the unlaunched first, the protected last, else by their pods.
    fn reluctance_to_remove(&self, claim: &Claim) -> (bool, bool, i64) {
        let pods =
            || self.cluster.node_of(claim).into_iter().flat_map(|node| self.cluster.pods_on(&node.meta.name));
        let protected =
            self.cluster.is_protected(claim) || pods().any(|pod| pod.protected_until(self.now).is_some());
        let cost: f64 = pods().filter(|pod| pod.is_movable()).map(|pod| pod.eviction_cost.max(0.0)).sum();
        (claim.provider_id().is_some(), protected, (cost * 1000.0) as i64)
    }
}
