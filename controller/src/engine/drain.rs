//! Getting pods off a node: by eviction, wave after wave, and outright as its deadline nears.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{Notice, SmolStr};

use super::{ApiError, Engine, Step, Task, Verb, WAIT};
use crate::state::{Kind, Node, Pod};
use crate::time::{after, between};

/// A pod this far past its grace period has no kubelet to end it.
const STUCK: Duration = Duration::from_mins(1);

pub struct Eviction {
    pub uid: SmolStr,
    pub not_before: Timestamp,
    /// Whether the drain has come to it.
    is_due: bool,
    accepted: bool,
    /// The deadline by which the pod is deleted outright, once it is time to.
    force_by: Option<Timestamp>,
    forced: bool,
}

impl Eviction {
    pub fn of(pod: &Pod, not_before: Timestamp) -> Self {
        Self {
            uid: pod.uid.clone(),
            not_before,
            is_due: false,
            accepted: false,
            force_by: None,
            forced: false,
        }
    }
}

impl Engine {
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
        for pod in &pods {
            let fresh = || Eviction::of(pod, Timestamp::UNIX_EPOCH);
            let ends_too_late = |deadline: &Timestamp| pod.deleted.is_none_or(|end| end > *deadline);
            let last_moment =
                |deadline: Timestamp| deadline.checked_sub(pod.grace_period).unwrap_or(Timestamp::MIN);
            if let Some(deadline) =
                deadline.filter(ends_too_late).filter(|deadline| self.reached(last_moment(*deadline)))
            {
                self.evictions.entry(pod.key().clone()).or_insert_with(fresh).force_by = Some(deadline);
                self.agenda.wake(Task::ForceOut(pod.key().clone()));
            } else if let Some(until) = pod.protected_until(self.now) {
                self.reached(until);
                let message =
                    format!("Pod {} holds up the drain with karpenter.sh/do-not-disrupt", pod.key());
                self.warn(Kind::Node, &node.meta, "FailedDraining", &message);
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
        let uid = eviction.uid.clone();
        self.wait_after(eviction.not_before, Duration::ZERO)?;
        Self::request(Kind::Pod, key, Verb::Evict { uid })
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
        // A budget that lets pods go one at a time is no news.
        if self.agenda.failures(&Task::Evict(key.clone())) < 6 {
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
        let Some(Eviction { uid, force_by: Some(deadline), forced: false, .. }) = self.evictions.get(key)
        else {
            return WAIT;
        };
        // No grace at all would remove the pod's record while its containers still run.
        let grace_period = Some(between(self.now, *deadline).max(Duration::from_secs(1)));
        Self::request(Kind::Pod, key, Verb::Delete { uid: uid.clone(), grace_period })
    }

    pub(super) fn forced_out(&mut self, key: &SmolStr) {
        self.evictions.entry(key.clone()).and_modify(|eviction| eviction.forced = true);
        if let Some(pod) = self.cluster.pods.get(key).cloned() {
            self.tell_pod(&pod, "Disrupted", "Deleted to meet the deadline of its node's drain");
        }
    }
}
