//! The undeclared taints that young nodes of a pool have been seen to lose.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_provider_api::{SmolStr, Taint};

use super::{KEPT_FOR, REFRESH_INTERVAL};
use crate::engine::Engine;
use crate::engine::startup::is_undeclared;
use crate::state::{Claim, Node};
use crate::time::{after, whole_seconds};

/// Keeps the ConfigMap well under its limit of one MiB.
const MOST_TAINTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Passing {
    node_pool: SmolStr,
    taint: Taint,
    seen: Timestamp,
}

impl Passing {
    pub fn is(&self, claim: &Claim, taint: &Taint) -> bool {
        claim.pool() == Some(&self.node_pool) && self.taint.same_slot(taint)
    }

    pub fn is_about_the_same(&self, other: &Self) -> bool {
        self.node_pool == other.node_pool && self.taint.same_slot(&other.taint)
    }

    pub fn kept_until(&self) -> Timestamp {
        after(self.seen, KEPT_FOR)
    }
}

impl Engine {
    pub(super) fn learn_taints(&mut self, claim: &Claim, node: &Node) {
        let Some(pool) = claim.pool().filter(|_| self.is_young(claim)) else { return };
        let undeclared = node.taints.iter().filter(|taint| is_undeclared(taint, claim)).cloned().collect();
        let before = std::mem::replace(&mut self.memory(&claim.meta.name).undeclared_taints, undeclared);
        for taint in before.into_iter().filter(|taint| !node.has_taint(taint)) {
            let known = &mut self.learned.taints;
            if known.iter().any(|it| it.is(claim, &taint) && after(it.seen, REFRESH_INTERVAL) > self.now) {
                continue;
            }
            tracing::info!(%pool, %taint, "a new node has lost a taint that is not among its pool's startupTaints");
            known.retain(|it| !it.is(claim, &taint));
            // The oldest are first.
            known.drain(..known.len().saturating_sub(MOST_TAINTS - 1));
            known.push(Passing { node_pool: pool.clone(), taint, seen: whole_seconds(self.now) });
            self.store_soon();
        }
    }
}
