//! What a new node still lacks, and which of its taints it is expected to lose.
//!
//! An agent may taint nodes until it is up, although their pool does not list that among its
//! `startupTaints`. Such a taint is **undeclared**. A starting node is given the time to lose it.

use jiff::Timestamp;
use tenon_provider_api::{Notice, SmolStr, Taint, TaintEffect};

use super::Engine;
use super::binding::RESERVED;
use crate::api::keys::condition;
use crate::state::{Claim, Node, Pod};
use crate::time::after;

/// What keeps a registered node from being initialized.
pub enum Lack {
    Readiness,
    StartupTaint(Taint),
    UndeclaredTaint(Taint),
    Resource(SmolStr),
}

impl Lack {
    pub fn notice(&self) -> Notice {
        match self {
            Self::Readiness => Notice::new("NodeNotReady", "its Node is not Ready"),
            Self::StartupTaint(taint) => {
                Notice::new("StartupTaintsExist", format!("its Node still has the taint {taint}"))
            }
            Self::UndeclaredTaint(taint) => Notice::new(
                "StartupTaintsExist",
                format!(
                    "its Node has the taint {taint}, which its NodePool lists under neither taints nor startupTaints"
                ),
            ),
            Self::Resource(name) => {
                Notice::new("ResourceNotRegistered", format!("its Node does not offer {name} yet"))
            }
        }
    }
}

/// Whether Kubernetes or the claim says that a starting node loses this taint.
pub fn is_startup_taint(taint: &Taint, claim: &Claim) -> bool {
    const KEYS: [&str; 3] = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.cloudprovider.kubernetes.io/uninitialized",
    ];
    KEYS.contains(&taint.key.as_str())
        || taint.key.starts_with("readiness.k8s.io/")
        || taint.same_slot(&Taint::UNREGISTERED)
        || claim.spec.node.startup_taints.iter().any(|held| held.same_slot(taint))
}

/// Whether a taint keeps pods off, and comes from neither the claim, Kubernetes nor Tenon.
pub fn is_undeclared(taint: &Taint, claim: &Claim) -> bool {
    taint.effect != TaintEffect::PreferNoSchedule
        && !taint.key.starts_with("node.kubernetes.io/")
        && !taint.same_slot(&Taint::DISRUPTED)
        && !taint.same_slot(&RESERVED)
        && !is_startup_taint(taint, claim)
        && !claim.spec.node.taints.iter().any(|held| held.same_slot(taint))
}

impl Engine {
    /// When a registered node has had its time to start.
    pub(super) fn startup_deadline(&self, claim: &Claim) -> Option<Timestamp> {
        let registered = claim.status.conditions.true_since(condition::REGISTERED)?;
        Some(after(registered, self.options.initialization_timeout))
    }

    pub(super) fn is_young(&self, claim: &Claim) -> bool {
        self.startup_deadline(claim).is_none_or(|deadline| deadline > self.now)
    }

    /// Whether pods should wait for it, as the node that it is expected to become.
    pub(super) fn is_starting(&self, claim: &Claim) -> bool {
        !claim.is_initialized() && self.is_young(claim)
    }

    /// Whether it has had its time to start, and is not initialized.
    pub(super) fn is_stalled(&self, claim: &Claim) -> bool {
        !claim.is_initialized() && !self.is_young(claim)
    }

    /// Whether a young node has an undeclared taint that others of its pool have been seen to lose.
    pub(super) fn is_known_to_pass(&self, taint: &Taint, claim: &Claim) -> bool {
        is_undeclared(taint, claim) && self.is_young(claim) && self.learned.has_seen_pass(claim, taint)
    }

    pub(super) fn lack(&self, claim: &Claim, node: &Node) -> Option<Lack> {
        if !node.is_ready() {
            return Some(Lack::Readiness);
        }
        if let Some(taint) = node.taints.iter().find(|taint| is_startup_taint(taint, claim)) {
            return Some(Lack::StartupTaint(taint.clone()));
        }
        // It may as well be meant to stay, so it is waited for only while it makes the node useless.
        let is_awaited = |taint: &&Taint| {
            let tolerates = |pod: &Pod| pod.shape().rules.tolerations.iter().any(|it| it.tolerates(taint));
            is_undeclared(taint, claim)
                && !self.pods_expected_on(&claim.meta.name).all(|pod| tolerates(pod))
                && (self.is_known_to_pass(taint, claim) || !self.cluster.runs_workloads(claim))
        };
        if let Some(taint) = node.taints.iter().find(is_awaited) {
            return Some(Lack::UndeclaredTaint(taint.clone()));
        }
        let mut requests = claim.spec.resources.requests.iter();
        let (missing, _) = requests.find(|(name, amount)| *amount > 0 && node.allocatable.get(name) <= 0)?;
        Some(Lack::Resource(missing.clone()))
    }
}
