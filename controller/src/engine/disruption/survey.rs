//! Sorting every node into those that must go, those that may, and those that may not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::{self as planner, Candidate, Consolidation, MinSaving, PoolAllowance};
use tenon_provider_api::{Price, SmolStr};

use super::{Blocker, Horizon};
use crate::api::keys::condition;
use crate::api::{ConsolidationPolicy, DisruptionReason};
use crate::engine::Engine;
use crate::state::{Claim, Node, Pool};
use crate::time::after;

pub struct Survey {
    pub must_go: Vec<(DisruptionReason, Candidate)>,
    /// Those of static pools, which are replaced one for one.
    pub static_must_go: Vec<(DisruptionReason, Arc<Claim>)>,
    pub consolidation: Consolidation,
    /// By node name.
    pub blocked: BTreeMap<SmolStr, Blocker>,
    /// Unhealthy nodes of pools that have too many.
    pub beyond_repair: Vec<SmolStr>,
    pub eligible: BTreeMap<DisruptionReason, usize>,
    /// When time alone would change the result.
    pub next_change: Timestamp,
}

impl Engine {
    pub(super) fn survey(&self, horizon: Horizon) -> Survey {
        let share = f64::from(self.options.consolidation_min_saving_percent) / 100.0;
        let mut survey = Survey {
            must_go: Vec::new(),
            static_must_go: Vec::new(),
            consolidation: Consolidation {
                min_saving: MinSaving { share, ..MinSaving::default() },
                spot_to_spot: self.options.feature_gates.spot_to_spot_consolidation,
                ..Consolidation::default()
            },
            blocked: BTreeMap::new(),
            beyond_repair: Vec::new(),
            eligible: DisruptionReason::ALL.map(|reason| (reason, 0)).into(),
            next_change: Timestamp::MAX,
        };
        for pool in self.our_pools().filter(|pool| !pool.meta.is_deleting()) {
            let claims = self.cluster.claims_in(&pool.meta.name);
            let nodes: Vec<_> =
                claims.filter_map(|claim| Some((claim, self.cluster.node_of(claim)?))).collect();
            if horizon == Horizon::Now {
                self.survey_replacements(pool, &nodes, &mut survey);
            }
            self.survey_consolidation(pool, &nodes, horizon, &mut survey);
            if !nodes.is_empty()
                && pool.spec.disruption.budgets.iter().any(|budget| budget.schedule.is_some())
            {
                let to_next_minute = Duration::from_secs(60 - self.now.as_second().unsigned_abs() % 60);
                survey.next_change = survey.next_change.min(after(self.now, to_next_minute));
            }
        }
        survey
    }

    /// Repair comes before drift, and each takes what its budget leaves.
    fn survey_replacements(&self, pool: &Pool, nodes: &[(&Arc<Claim>, &Arc<Node>)], survey: &mut Survey) {
        let ailing = nodes.iter().filter(|(_, node)| self.ailment(node).is_some()).count();
        let mut due = Vec::new();
        for &(claim, node) in nodes {
            let ill_from = self.ailment(node).map(|(from, _)| from);
            survey.next_change =
                survey.next_change.min(ill_from.filter(|from| *from > self.now).unwrap_or(Timestamp::MAX));
            let (reason, since) = match (
                ill_from.filter(|from| *from <= self.now),
                claim.status.conditions.true_since(condition::DRIFTED),
            ) {
                (Some(_), _) if ailing > nodes.len().div_ceil(5) => {
                    survey.beyond_repair.push(node.meta.name.clone());
                    continue;
                }
                (Some(since), _) => (DisruptionReason::Unhealthy, since),
                (None, Some(since)) => (DisruptionReason::Drifted, since),
                (None, None) => continue,
            };
            match self.check_candidate(claim, node, reason) {
                Ok(()) => {
                    let has_pods = self.cluster.pods_on(&node.meta.name).any(|pod| pod.is_movable());
                    due.push(((reason != DisruptionReason::Unhealthy, has_pods, since), reason, claim, node));
                    *survey.eligible.entry(reason).or_default() += 1;
                }
                Err(blocker) => survey.block(node, blocker),
            }
        }
        due.sort_by_key(|(urgency, ..)| *urgency);
        let (for_repair, for_drift) = (
            self.allowance(pool, DisruptionReason::Unhealthy),
            self.allowance(pool, DisruptionReason::Drifted),
        );
        let mut chosen = 0;
        for (_, reason, claim, node) in due {
            if chosen >= if reason == DisruptionReason::Unhealthy { for_repair } else { for_drift } {
                continue;
            }
            chosen += 1;
            if pool.is_static() {
                survey.static_must_go.push((reason, Arc::clone(claim)));
            } else {
                let urgent = reason == DisruptionReason::Unhealthy;
                survey.must_go.push((reason, Candidate { urgent, ..self.candidate(claim, node) }));
            }
        }
    }

    fn survey_consolidation(
        &self,
        pool: &Pool,
        nodes: &[(&Arc<Claim>, &Arc<Node>)],
        horizon: Horizon,
        survey: &mut Survey,
    ) {
        let patient = horizon == Horizon::Now;
        for &(claim, node) in nodes {
            let is_busy =
                patient && pool.spec.disruption.consolidate_after.get().is_some_and(|wait| !wait.is_zero());
            if is_busy && self.check_quiet(claim, pool).is_err()
                || claim.is(condition::DRIFTED)
                || !node.is_ready()
            {
                survey.consolidation.not_receiving.insert(node.meta.name.clone());
            }
            match self.consolidation_candidate(claim, node, pool, patient) {
                Ok(candidate) => {
                    let reason = if candidate.eviction_cost == 0.0 {
                        DisruptionReason::Empty
                    } else {
                        DisruptionReason::Underutilized
                    };
                    *survey.eligible.entry(reason).or_default() += 1;
                    survey.consolidation.candidates.push(candidate);
                }
                Err(blocker) => survey.block(node, blocker),
            }
        }
        let pool_price: Price = nodes.iter().filter_map(|(claim, _)| self.price_of(claim)).sum();
        let policy = match pool.spec.disruption.consolidation_policy {
            ConsolidationPolicy::WhenEmpty => planner::ConsolidationPolicy::WhenEmpty,
            ConsolidationPolicy::WhenEmptyOrUnderutilized => {
                planner::ConsolidationPolicy::WhenEmptyOrUnderutilized
            }
            ConsolidationPolicy::Balanced => {
                let costs = nodes.iter().map(|(claim, node)| 1.0 + self.candidate(claim, node).eviction_cost);
                planner::ConsolidationPolicy::Balanced { pool_price, pool_disruption_cost: costs.sum() }
            }
        };
        let allowed = |reason| if patient { self.allowance(pool, reason) } else { u32::MAX };
        let allowance = PoolAllowance {
            policy,
            empty: allowed(DisruptionReason::Empty),
            underutilized: allowed(DisruptionReason::Underutilized),
            mean_price: Price::from_dollars(pool_price.dollars() / nodes.len().max(1) as f64),
        };
        survey.consolidation.pools.insert(pool.meta.name.clone(), allowance);
    }
}

impl Survey {
    fn block(&mut self, node: &Node, blocker: Blocker) {
        self.next_change = self.next_change.min(blocker.until().unwrap_or(Timestamp::MAX));
        self.blocked.entry(node.meta.name.clone()).or_insert(blocker);
    }
}
