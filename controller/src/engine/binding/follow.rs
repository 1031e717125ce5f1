//! Keeping the seats true as pods come, land and go, and giving up those that do not come true.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{Labels, Resources, SmolStr};

use super::seats::{Seat, Stage};
use crate::engine::{Engine, Task};
use crate::state::{Node, Owner, Place, Pod, with_its_slot};
use crate::time::{after, patience_for};

/// The scheduler is taken to be done with an open node when it has bound no pod there for this long.
const SCHEDULER_LULL: Duration = Duration::from_secs(2);
/// A little over the longest that kube-scheduler holds back a pod which it has tried before.
const SCHEDULER_BACKOFF: Duration = Duration::from_secs(12);

impl Engine {
    /// Takes in a change to a pod's identity, place or deletion.
    pub(in crate::engine) fn follow_seat(&mut self, before: Option<&Arc<Pod>>, pod: Option<&Arc<Pod>>) {
        let [before, pod] = [before, pod].map(|pod| pod.filter(|pod| pod.is_movable()));
        let is_same = before.map(|pod| &pod.uid) == pod.map(|pod| &pod.uid);
        if let Some(ended) = before.filter(|it| !is_same && self.seats.host_of(it.key()).is_some()) {
            self.holder_ended(ended);
        }
        let Some(pod) = pod else { return };
        if !is_same {
            self.seats.succeed(pod, self.now);
        }
        let Some(host) = self.seats.host_of(pod.key()).cloned() else { return };
        match &pod.place {
            Place::On(_) if is_same && before.is_some_and(|before| before.node().is_some()) => {}
            Place::On(node) => self.holder_landed(pod, &host, node),
            Place::Nominated(_) | Place::Held => self.end_seat(pod.key()),
            Place::Undecided | Place::Unschedulable => self.bind_soon(),
        }
    }

    fn holder_ended(&mut self, pod: &Pod) {
        if pod.node().is_none() {
            return self.end_seat(pod.key());
        }
        // Only a ReplicaSet is known to replace a pod before it has ended.
        let ending = match pod.owner {
            Owner::ReplicaSet { .. } | Owner::StatefulSet { .. } => Duration::ZERO,
            _ => pod.grace_period,
        };
        let until = after(after(self.now, ending), patience_for(self.evictions.len()).saturating_mul(2));
        self.seats.set_stage(pod.key(), Stage::Vacant(until));
        self.bind_soon();
    }

    /// A pod that the scheduler put elsewhere has used a seat there, or its class's share of that domain.
    fn holder_landed(&mut self, pod: &Arc<Pod>, own: &SmolStr, node: &SmolStr) {
        let keys = || pod.shape().rules.spreads.iter().filter(|it| it.required).map(|it| &it.key);
        let labels = self.cluster.nodes.get(node).map(|node| &node.meta.labels);
        let is_alike = |host: &&SmolStr| {
            let theirs: Option<&Labels> = self.claim_or_draft(host).map(|claim| &claim.meta.labels);
            labels
                .zip(theirs)
                .is_some_and(|(ours, theirs)| keys().all(|key| ours.get(key) == theirs.get(key)))
        };
        let there = self.host_named(node);
        let nearby = [own].into_iter().chain(self.seats.hosts()).take_while(|_| keys().next().is_some());
        let suits = |seat: &Seat| seat.holder() == Some(pod.key()) || seat.suits(pod);
        let has_seat = |host: &&SmolStr| self.seats.on(host).iter().any(suits);
        let host = [&there].into_iter().chain(nearby.filter(is_alike)).find(has_seat).cloned();
        if let Some(host) = host {
            self.seats.trade(pod, &host, suits);
        }
        self.end_seat(pod.key());
    }

    fn end_seat(&mut self, pod: &SmolStr) {
        if self.seats.withdraw(pod).is_some_and(|(host, _)| !self.seats.any_on(&host)) {
            self.consider_disruption();
        }
    }

    pub(super) fn plan_again_for(&mut self, pod: &SmolStr) {
        self.batch.add(pod, self.now);
        self.agenda.wake(Task::Provision);
    }

    /// Drops the seats that no successor came for, and those whose pods the scheduler has left pending
    /// although their node is open. Returns whether any seat may yet end in one of those ways.
    pub(super) fn release_stranded_pods(&mut self) -> bool {
        let (now, mut is_in_play) = (self.now, false);
        for host in self.seats.hosts().cloned().collect::<Vec<_>>() {
            if self.seats.remove_if(&host, |seat| matches!(seat.stage, Stage::Vacant(until) if until <= now))
            {
                self.consider_disruption();
            }
            let open = self.open_node(&host);
            let stranded =
                open.as_ref().map_or_else(Vec::new, |(node, since)| self.stranded_on(&host, node, *since));
            if let pods @ 1.. = stranded.iter().filter(|pod| pod.is_pending()).count() {
                tracing::info!(%host, pods, "pods did not get their node, and are planned again");
            }
            for pod in stranded {
                self.end_seat(pod.key());
                self.plan_again_for(pod.key());
                // Consolidation does better once it sees the stranded pods' nodes too.
                self.hold_host(&host);
                if pod.is_pending() && self.claims.get(&host).is_some_and(|it| it.last_pod_event.is_none()) {
                    self.provisioning.launched_in_vain(pod.key(), now);
                }
            }
            is_in_play |= self.seats.on(&host).iter().any(|seat| open.is_some() || seat.holder().is_none());
        }
        is_in_play
    }

    /// A host's node if the scheduler can use it, and when it opened or last took a pod.
    fn open_node(&self, host: &SmolStr) -> Option<(Arc<Node>, Timestamp)> {
        let Some(claim) = self.claim_or_draft(host) else {
            return Some((Arc::clone(self.cluster.nodes.get(host)?), Timestamp::MIN));
        };
        let memory = self.claims.get(host).filter(|_| claim.is_initialized() && !self.is_reserved(host))?;
        let since = [memory.opened_at, memory.initialized_at, memory.last_pod_event].into_iter().max()?;
        Some((Arc::clone(self.cluster.node_of(claim)?), since.unwrap_or_default()))
    }

    fn stranded_on(&self, host: &str, node: &Node, calm_since: Timestamp) -> Vec<Arc<Pod>> {
        let mut room: Resources = node.allocatable.clone();
        self.cluster.pods_on(&node.meta.name).for_each(|pod| room -= &with_its_slot(&pod.shape().requests));
        let stranded = |seat: &Seat| {
            let pod = self.cluster.pods.get(seat.holder()?)?;
            // A move ends the seats of the pods that it has yet to evict.
            let is_due = pod.is_pending() || pod.node().is_some() && seat.of_move.is_none();
            // A pod that still fits may only be in the scheduler's back-off.
            let fits = with_its_slot(&pod.shape().requests).fits_in(&room);
            let wait = if fits { SCHEDULER_BACKOFF } else { SCHEDULER_LULL };
            (is_due && after(calm_since.max(seat.since), wait) <= self.now).then(|| Arc::clone(pod))
        };
        self.seats.on(host).iter().filter_map(stranded).collect()
    }
}
