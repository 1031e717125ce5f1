//! Which nodes may be disrupted, and why each of the others may not.

use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::Candidate;
use tenon_provider_api::{RepairRule, SmolStr, Taint};

use crate::api::{DisruptionReason, GoDuration, keys};
use crate::engine::Engine;
use crate::engine::startup::is_undeclared;
use crate::state::{Claim, Node, Pod, Pool};
use crate::time::after;

/// Even with `consolidateAfter: 0s`, a node whose pods are coming or going is given a moment.
const SHORTEST_QUIET: Duration = Duration::from_secs(3);

/// Why the controller does not offer a node to the planner.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocker {
    #[error("it is not initialized yet")]
    NotInitialized,
    #[error("it is already on its way out")]
    Leaving,
    #[error("it has the annotation karpenter.sh/do-not-disrupt")]
    NodeProtected,
    #[error("pod {pod} has the annotation karpenter.sh/do-not-disrupt")]
    PodProtected { pod: SmolStr, until: Timestamp },
    #[error("PodDisruptionBudget {budget} allows no eviction of pod {pod}")]
    Budget { pod: SmolStr, budget: SmolStr },
    #[error("pod {pod} is under several PodDisruptionBudgets, and Kubernetes evicts no such pod")]
    SeveralBudgets { pod: SmolStr },
    #[error("other pods are about to be scheduled on it")]
    Awaited { until: Timestamp },
    #[error("pod {pod} is on its way to it, and waits for a volume or for the pods that it preempted")]
    Inbound { pod: SmolStr },
    #[error("it is new, and its taint {taint} may yet pass")]
    TaintMayPass { taint: Taint, until: Timestamp },
    #[error("the last attempt to move its pods failed, and the next has to wait")]
    Backoff { until: Timestamp },
    #[error("its NodePool is static")]
    Static,
    #[error("its NodePool has consolidateAfter: Never")]
    Never,
    #[error("a pod came or left less than its NodePool's consolidateAfter ({wait}) ago")]
    NotQuiet { wait: GoDuration, until: Timestamp },
    #[error("it has just taken in pods that were moved")]
    CoolingDown { until: Timestamp },
    #[error("its pods have been moved twice, and none has left since")]
    Settled { until: Timestamp },
    #[error("its node class has no price for it")]
    NoPrice,
}

impl Blocker {
    /// When it lapses by itself, if it does.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::PodProtected { until, .. }
            | Self::Awaited { until }
            | Self::TaintMayPass { until, .. }
            | Self::Backoff { until }
            | Self::NotQuiet { until, .. }
            | Self::Settled { until }
            | Self::CoolingDown { until } => Some(*until).filter(|until| *until < Timestamp::MAX),
            _ => None,
        }
    }

    /// Whether a user set it up, and may want to hear that it works.
    pub fn is_a_protection(&self) -> bool {
        matches!(
            self,
            Self::NodeProtected
                | Self::PodProtected { .. }
                | Self::Budget { .. }
                | Self::SeveralBudgets { .. }
        )
    }
}

impl Engine {
    /// All that users' annotations and PodDisruptionBudgets say against disrupting a node now.
    pub(super) fn protections(
        &self,
        claim: &Claim,
        node: &Node,
        reason: DisruptionReason,
    ) -> impl Iterator<Item = Blocker> {
        let heeds_node = reason != DisruptionReason::Unhealthy;
        // The drain will wait for protected pods until its deadline.
        let has_deadline =
            reason == DisruptionReason::Drifted && claim.spec.node.termination_grace_period.is_some();
        let pods = self
            .cluster
            .pods_on(&node.meta.name)
            .filter(move |pod| heeds_node && !has_deadline && pod.deleted.is_none());
        let of_node = (heeds_node && self.cluster.is_protected(claim)).then_some(Blocker::NodeProtected);
        of_node.into_iter().chain(pods.filter_map(|pod| self.protection_of(pod)))
    }

    fn protection_of(&self, pod: &Pod) -> Option<Blocker> {
        let key = || pod.key().clone();
        if let Some(until) = pod.protected_until(self.now) {
            return Some(Blocker::PodProtected { pod: key(), until });
        }
        let mut budgets = self.cluster.budgets_of(pod).filter(|_| pod.is_drained());
        match (budgets.next()?, budgets.next()) {
            (_, Some(_)) => Some(Blocker::SeveralBudgets { pod: key() }),
            ((name, budget), None) => {
                (!budget.allows_evicting(pod)).then(|| Blocker::Budget { pod: key(), budget: name.clone() })
            }
        }
    }

    /// A pod that the scheduler has chosen the node for. A node that must go does not wait for it.
    pub(super) fn inbound(&self, node: &Node, reason: DisruptionReason) -> Option<Blocker> {
        let pod = self.cluster.pods_heading_for(&node.meta.name).next()?;
        let is_optional = matches!(reason, DisruptionReason::Empty | DisruptionReason::Underutilized);
        is_optional.then(|| Blocker::Inbound { pod: pod.key().clone() })
    }

    pub(super) fn check_candidate(
        &self,
        claim: &Claim,
        node: &Node,
        reason: DisruptionReason,
    ) -> Result<(), Blocker> {
        let name = &claim.meta.name;
        if !claim.is_initialized() {
            return Err(Blocker::NotInitialized);
        }
        if self.is_leaving(claim) {
            return Err(Blocker::Leaving);
        }
        if let Some(blocker) =
            self.protections(claim, node, reason).next().or_else(|| self.inbound(node, reason))
        {
            return Err(blocker);
        }
        if let Some(until) = self.seats.awaited_until(name, self.now) {
            return Err(Blocker::Awaited { until });
        }
        match self.claims.get(name) {
            Some(memory) if memory.arrives_in.is_some() => Err(Blocker::Awaited { until: Timestamp::MAX }),
            Some(memory) if memory.unmovable_until > self.now => {
                Err(Blocker::Backoff { until: memory.unmovable_until })
            }
            _ => Ok(()),
        }
    }

    /// Whether pods have left the node alone for as long as its pool asks.
    pub(super) fn check_quiet(&self, claim: &Claim, pool: &Pool) -> Result<(), Blocker> {
        let wait = &pool.spec.disruption.consolidate_after;
        match after(
            self.quiet_since(claim).unwrap_or_default(),
            wait.get().unwrap_or_default().max(SHORTEST_QUIET),
        ) {
            until if until > self.now => Err(Blocker::NotQuiet { wait: wait.clone(), until }),
            _ => Ok(()),
        }
    }

    /// With `patient` false, the waits that would lapse by themselves are ignored.
    pub(super) fn consolidation_candidate(
        &self,
        claim: &Claim,
        node: &Node,
        pool: &Pool,
        patient: bool,
    ) -> Result<Candidate, Blocker> {
        if pool.is_static() {
            return Err(Blocker::Static);
        }
        pool.spec.disruption.consolidate_after.get().ok_or(Blocker::Never)?;
        self.check_candidate(claim, node, DisruptionReason::Underutilized)?;
        if patient {
            self.check_quiet(claim, pool)?;
            // Its replacement would get the same taint, and none would live to lose it.
            if let Some(until) = self.startup_deadline(claim).filter(|until| *until > self.now)
                && let Some(taint) = node.taints.iter().find(|taint| is_undeclared(taint, claim))
                && !self.cluster.runs_workloads(claim)
            {
                return Err(Blocker::TaintMayPass { taint: taint.clone(), until });
            }
        }
        let candidate = self.candidate(claim, node);
        let is_empty = candidate.eviction_cost == 0.0;
        match self.claims.get(&claim.meta.name).map(|memory| (memory.settled_until, memory.cooling_until)) {
            _ if is_empty => Ok(candidate),
            Some((until, _)) if until > self.now => Err(Blocker::Settled { until }),
            Some((_, until)) if until > self.now => Err(Blocker::CoolingDown { until }),
            _ if self.price_of(claim).is_none() => Err(Blocker::NoPrice),
            _ => Ok(candidate),
        }
    }

    pub(super) fn candidate(&self, claim: &Claim, node: &Node) -> Candidate {
        let movable = || self.cluster.pods_on(&node.meta.name).filter(|pod| pod.is_movable());
        let is_limited = self.cluster.pool_of(claim).is_some_and(|pool| !pool.spec.limits.is_empty());
        Candidate {
            node: node.meta.name.clone(),
            pool: claim.pool().cloned().unwrap_or_default(),
            price: self.price_of(claim).unwrap_or_default(),
            capacity: if is_limited { self.capacity_of(claim) } else { Default::default() },
            urgent: false,
            eviction_cost: movable().map(|pod| pod.eviction_cost.max(0.0)).sum(),
            pods: movable().map(|pod| self.planner_pod(pod)).collect(),
        }
    }

    /// The repair rule that a node meets soonest, and from when.
    pub(in crate::engine) fn ailment(&self, node: &Node) -> Option<(Timestamp, &RepairRule)> {
        if !self.options.feature_gates.node_repair
            || node.meta.annotation(keys::DO_NOT_REPAIR) == Some("true")
        {
            return None;
        }
        let met = self.provider.repair_rules.iter().filter_map(|rule| {
            Some((after(node.condition_since(&rule.condition, &rule.status)?, rule.tolerated_for), rule))
        });
        met.min_by_key(|(from, _)| *from)
    }
}
