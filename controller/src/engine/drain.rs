//! Getting pods off a node: by eviction, wave after wave, and outright as its deadline nears.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{Notice, SmolStr};

use super::writes::MetaPatch;
use super::{ApiError, Engine, Read, Step, Task, Verb, WAIT};
use crate::api::DisruptionReason;
use crate::api::keys::{self, condition};
use crate::state::{Claim, Kind, Node, Pod};
use crate::time::{after, between, whole_seconds};

/// A pod this far past its grace period has no kubelet to end it.
const STUCK: Duration = Duration::from_mins(1);

pub struct Eviction {
    pub uid: SmolStr,
    /// Whether the drain has come to it.
    is_due: bool,
    accepted: bool,
    forced: bool,
}

impl Eviction {
    fn of(pod: &Pod) -> Self {
        Self { uid: pod.uid.clone(), is_due: false, accepted: false, forced: false }
    }
}

/// When a pod must be deleted outright so as to end by the deadline, unless it will anyway.
fn forced_from(pod: &Pod, deadline: Timestamp) -> Option<Timestamp> {
    let last_moment = deadline.checked_sub(pod.grace_period).unwrap_or(Timestamp::MIN);
    pod.deleted.is_none_or(|end| end > deadline).then_some(last_moment)
}

impl Engine {
    /// When the drain of a deleted claim ends pods by force, if it ever does.
    pub(super) fn drain_deadline(&self, claim: &Claim) -> Option<Timestamp> {
        let deleted = claim.meta.deleted?;
        let grace_period = claim.spec.node.termination_grace_period.as_ref().and_then(|period| period.get());
        let reason = claim.status.conditions.get(condition::DISRUPTION_REASON);
        let is_repaired = reason.is_some_and(|it| it.reason == DisruptionReason::Unhealthy.to_string());
        let ailment = self.cluster.node_of(claim).filter(|_| is_repaired).and_then(|node| self.ailment(node));
        let limits = grace_period.into_iter().chain(ailment.map(|(_, rule)| rule.drain_limit));
        let forced = self.claims.get(&claim.meta.name).and_then(|memory| memory.forced_deadline);
        let deadlines = limits.map(|limit| after(deleted, limit)).chain(claim.meta.termination_deadline());
        deadlines.chain(forced).min().map(whole_seconds)
    }

    pub(super) fn write_drain_deadline(&self, claim: &Claim) -> Step {
        let Some(deadline) = self.drain_deadline(claim) else { return Continue(()) };
        let text = deadline.to_string();
        let patch = MetaPatch::new(&claim.meta).annotation(keys::TERMINATION_DEADLINE, Some(&text)).take();
        self.patch(Kind::NodeClaim, &claim.meta.name, patch)
    }

    /// Starts the evictions that are due. Returns what the drain waits for, unless it is over.
    pub(super) fn drain(&mut self, node: &Node, deadline: Option<Timestamp>) -> Option<Notice> {
        let mut pods: Vec<Arc<Pod>> =
            self.cluster.pods_on(&node.meta.name).filter(|pod| pod.is_drained()).cloned().collect();
        pods.retain(|pod| {
            let given_up_at =
                pod.deleted.map(|end| after(end, STUCK).min(deadline.unwrap_or(Timestamp::MAX)));
            !given_up_at.is_some_and(|at| self.reached(at))
        });
        // Ordinary pods, ordinary daemons, critical pods, critical daemons.
        let wave = |pod: &Pod| (pod.critical, pod.belongs_to_node());
        let current = pods.iter().map(|pod| wave(pod)).min()?;
        let mut is_reported = false;
        for pod in &pods {
            let fresh = || Eviction::of(pod);
            if deadline.and_then(|deadline| forced_from(pod, deadline)).is_some_and(|from| self.reached(from))
            {
                self.evictions.entry(pod.key().clone()).or_insert_with(fresh);
                self.agenda.wake(Task::ForceOut(pod.key().clone()));
            } else if let Some(until) = pod.protected_until(self.now) {
                self.reached(until);
                if !std::mem::replace(&mut is_reported, true) {
                    let message =
                        format!("Pod {} holds up the drain with karpenter.sh/do-not-disrupt", pod.key());
                    self.warn(Kind::Node, &node.meta, "FailedDraining", &message);
                }
            } else if wave(pod) == current && pod.deleted.is_none() {
                self.evictions.entry(pod.key().clone()).or_insert_with(fresh).is_due = true;
                self.agenda.wake(Task::Evict(pod.key().clone()));
            }
        }
        Some(Notice::new("Draining", "pods are still on its Node"))
    }

    pub(super) fn evict(&mut self, key: &SmolStr) -> Step {
        let (Some(eviction), Some(pod)) = (self.evictions.get(key), self.cluster.pods.get(key)) else {
            return WAIT;
        };
        // The pod may have gained protection while its eviction was being refused.
        if !eviction.is_due
            || eviction.accepted
            || pod.deleted.is_some()
            || pod.protected_until(self.now).is_some()
        {
            return WAIT;
        }
        Self::request(Kind::Pod, key, Verb::Evict { uid: eviction.uid.clone() })
    }

    pub(super) fn evicted(&mut self, key: &SmolStr) {
        self.evictions.entry(key.clone()).and_modify(|eviction| eviction.accepted = true);
        // That a daemon pod ends with its node is no news.
        let Some(pod) = self.cluster.pods.get(key).filter(|pod| !pod.belongs_to_node()).cloned() else {
            return;
        };
        let doom = pod
            .node()
            .and_then(|node| self.claims.get(&self.cluster.claim_of(node)?.meta.name)?.doom.as_ref());
        let message = format!(
            "Evicted from a node that is being removed ({})",
            doom.map_or("Deleted", |doom| &doom.reason)
        );
        self.tell_pod(&pod, "Evicted", &message);
    }

    pub(super) fn eviction_refused(&mut self, key: &SmolStr, error: &ApiError) {
        let Some(pod) = self.cluster.pods.get(key).cloned() else { return };
        let Some(node) = pod.node().and_then(|node| self.cluster.nodes.get(node)).cloned() else { return };
        // A budget that lets pods go one at a time is no news, and one pod speaks for all of its node.
        let is_stuck = |pod: &&SmolStr| self.agenda.failures(&Task::Evict((*pod).clone())) >= 6;
        if self.cluster.pods_on(&node.meta.name).map(|pod| pod.key()).find(is_stuck) != Some(key) {
            return;
        }
        let budgets: Vec<&str> = self.cluster.budgets_of(&pod).map(|(budget, _)| budget.as_str()).collect();
        let message = match budgets.as_slice() {
            [] => format!("Pod {key} cannot be evicted: {error}"),
            _ => format!("PodDisruptionBudget {} does not allow evicting pod {key}", budgets.join(" and ")),
        };
        self.warn(Kind::Node, &node.meta, "FailedDraining", &message);
    }

    pub(super) fn force_out(&mut self, key: &SmolStr) -> Step {
        let is_due = self.evictions.get(key).is_some_and(|eviction| !eviction.forced);
        let Some(pod) = self.cluster.pods.get(key).filter(|_| is_due) else { return WAIT };
        let Some(claim) = pod.node().and_then(|node| self.cluster.claim_of(node)) else { return WAIT };
        let is_near = |deadline: &Timestamp| forced_from(pod, *deadline).is_some_and(|from| from <= self.now);
        let Some(deadline) = self.drain_deadline(claim).filter(is_near) else { return WAIT };
        self.confirm([Read::Object(Kind::NodeClaim, claim.meta.name.clone())])?;
        // No grace at all would remove the pod's record while its containers still run.
        let grace_period = Some(between(self.now, deadline).max(Duration::from_secs(1)));
        Self::request(Kind::Pod, key, Verb::Delete { uid: pod.uid.clone(), grace_period })
    }

    pub(super) fn forced_out(&mut self, key: &SmolStr) {
        self.evictions.entry(key.clone()).and_modify(|eviction| eviction.forced = true);
        if let Some(pod) = self.cluster.pods.get(key).cloned() {
            self.tell_pod(&pod, "Disrupted", "Deleted to meet the deadline of its node's drain");
        }
    }
}
