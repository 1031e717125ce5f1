//! Which tasks a change in the cluster concerns.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_provider_api::SmolStr;

use super::{Engine, Task};
use crate::api::keys::condition;
use crate::state::{Change, Claim, Kind, Node, Place, Pod, Protection};

impl Engine {
    pub(super) fn wake_everything(&mut self) {
        let cluster = &self.cluster;
        let named = |task: fn(SmolStr) -> Task| move |name: &SmolStr| task(name.clone());
        let tasks = [Task::ReadFacts, Task::Learn, Task::List, Task::Interruptions, Task::Sweep, Task::Tidy]
            .into_iter()
            .chain(cluster.classes.keys().map(named(Task::Class)))
            .chain(cluster.overlays.keys().map(named(Task::Overlay)))
            .chain(cluster.buffers.keys().map(named(Task::Buffer)))
            .chain(cluster.pools.keys().map(named(Task::Pool)))
            .chain(cluster.claims.keys().map(named(Task::Claim)))
            .chain(cluster.nodes.keys().map(named(Task::Node)));
        tasks.for_each(|task| self.agenda.wake(task));
        for (kind, key) in self.cluster.malformed.keys().cloned().collect::<Vec<_>>() {
            self.report_malformed(kind, &key);
        }
        self.plan_now();
        self.consider_disruption();
    }

    pub(super) fn react(&mut self, kind: Kind, key: &SmolStr, change: Change) {
        // Nearly anything can make a move possible. Pods change often, and choose for themselves.
        if kind != Kind::Pod {
            self.consider_disruption();
        }
        match (kind, change) {
            (_, Change::Pod(before)) => self.pod_changed(key, before),
            (_, Change::Node(before)) => self.node_changed(key, before),
            (_, Change::Claim(before)) => self.claim_changed(key, before),
            (_, Change::Pool(before)) => {
                self.agenda.wake(Task::Pool(key.clone()));
                let [was, is] = [before.as_ref(), self.cluster.pools.get(key)]
                    .map(|pool| pool.map(|pool| (&pool.spec, pool.meta.deleted)));
                if was != is {
                    self.pool_edited(key);
                }
                if let Some(before) = before {
                    let after = self.cluster.pools.get(key).map(|pool| pool.status.conditions.clone());
                    self.note_transitions(kind, &before.meta, &before.status.conditions, after.as_ref());
                }
            }
            (_, Change::Attachment(Some(before))) => self.wake_claim_of(&before.node_name),
            (_, Change::Malformed) => self.report_malformed(kind, key),
            (_, Change::Class(before)) => {
                if let Some(before) = before {
                    if self
                        .cluster
                        .classes
                        .get(key)
                        .is_some_and(|it| it.meta.annotations != before.meta.annotations)
                    {
                        self.class_changed(key);
                    }
                    let after = self.cluster.classes.get(key).map(|class| class.conditions());
                    self.note_transitions(kind, &before.meta, &before.conditions(), after.as_ref());
                }
                self.agenda.wake(Task::Class(key.clone()));
                self.agenda.wake(Task::Resolve(key.clone()));
                self.wake_pools();
            }
            (Kind::NodeOverlay, _) => self.overlays_changed(),
            (Kind::CapacityBuffer | Kind::PodTemplate | Kind::Deployment, _) => self.buffers_changed(),
            (Kind::ReplicaSet | Kind::StatefulSet, _) => {
                self.batch.workload_changed(kind, key, self.now);
                self.buffers_changed();
            }
            // It may be the device plugin that was missing.
            (Kind::DaemonSet, _) => self.forget_missing_resources(None),
            (_, Change::VolumeClaim(selected_node)) => {
                // The volume is there, so its pod is about to be bound.
                selected_node.inspect(|node| self.pod_came_or_left(node, false));
                self.plan_soon();
            }
            (Kind::StorageClass | Kind::PersistentVolume, _) => self.plan_soon(),
            _ => {}
        }
    }

    pub(super) fn wake_pools(&mut self) {
        for pool in self.cluster.pools.keys() {
            self.agenda.wake(Task::Pool(pool.clone()));
        }
    }

    pub(super) fn wake_claim_of(&mut self, node: &str) {
        if let Some(claim) = self.cluster.claim_of(node) {
            self.agenda.wake(Task::Claim(claim.meta.name.clone()));
        }
    }

    fn pod_changed(&mut self, key: &SmolStr, before: Option<Arc<Pod>>) {
        let pod = self.cluster.pods.get(key).cloned();
        let both = [before.as_deref(), pod.as_deref()];
        let [was, is] = both.map(|pod| pod.map(|pod| (&pod.uid, &pod.place, pod.deleted)));
        if was != is {
            let bound = pod.as_ref().is_some_and(|pod| pod.node().is_some() && pod.deleted.is_none());
            self.follow_seat(before.as_ref(), pod.as_ref());
            self.provisioning.forget_pod(key);
            self.follow_lineage(both[0], both[1]);
            if pod.as_ref().is_some_and(|pod| pod.is_pending()) && self.seats.host_of(key).is_none() {
                self.batch.add(key, self.now);
            }
            if self.batch.is_open() {
                self.agenda.wake(Task::Provision);
            }
            for pod in both.into_iter().flatten().filter(|pod| !pod.belongs_to_node()) {
                if let Place::On(node) = &pod.place {
                    self.pod_came_or_left(node, !bound);
                }
            }
        }
        let [was, is] =
            both.map(|pod| pod.map(|pod| (&pod.planned, pod.protection, pod.eviction_cost, pod.ready)));
        if was != is {
            self.consider_disruption();
        }
        let [was, is] = both.map(|pod| pod.map(|pod| pod.protection));
        if let Some(pod) = &pod {
            if was != is && pod.protection == Protection::Invalid {
                let message =
                    "karpenter.sh/do-not-disrupt must be \"true\" or a duration, so the pod is not protected";
                self.warn_pod(pod, "InvalidDoNotDisruptAnnotation", message);
            }
            if let Some(until) =
                pod.protected_until(self.now).filter(|until| was != is && *until < Timestamp::MAX)
            {
                self.tell_pod(pod, "DoNotDisruptUntil", &format!("Protected from disruption until {until}"));
            }
            if pod.running && before.as_ref().is_some_and(|before| !before.running) {
                self.metrics.pod_started(pod, self.now);
            }
        }
        if pod.as_ref().map(|pod| &pod.uid) != self.evictions.get(key).map(|eviction| &eviction.uid) {
            self.evictions.remove(key);
        }
        if let Some(node) = both.into_iter().flatten().find_map(Pod::node)
            && self
                .cluster
                .claim_of(node)
                .is_some_and(|claim| claim.meta.is_deleting() || !claim.is_initialized())
        {
            self.wake_claim_of(node);
        }
    }

    fn node_changed(&mut self, name: &SmolStr, before: Option<Arc<Node>>) {
        let node = self.cluster.nodes.get(name).cloned();
        let id = [&node, &before].into_iter().flatten().find_map(|node| node.provider_id.as_ref());
        match id.and_then(|id| self.cluster.claim_of_instance(id)).cloned() {
            Some(claim) => {
                self.agenda.wake(Task::Claim(claim.meta.name.clone()));
                match (&before, &node) {
                    (None, Some(_)) => self.metrics.node_created(&claim),
                    (Some(gone), None) => self.metrics.node_terminated(&claim, gone, self.now),
                    _ => {}
                }
            }
            None => self.agenda.wake(Task::Node(name.clone())),
        }
        let [was, is] = [&before, &node].map(|node| node.as_ref().is_some_and(|node| node.is_ready()));
        if was && !is {
            self.agenda.wake(Task::List);
        }
    }

    fn claim_changed(&mut self, name: &SmolStr, before: Option<Arc<Claim>>) {
        self.agenda.wake(Task::Claim(name.clone()));
        let claim = self.cluster.claims.get(name).cloned();
        let Some(either) = claim.as_ref().or(before.as_ref()) else { return };
        if let Some(pool) = either.pool() {
            self.agenda.wake(Task::Pool(pool.clone()));
        }
        if let Some(before) = &before {
            let after = claim.as_ref().map(|claim| &claim.status.conditions);
            self.note_transitions(Kind::NodeClaim, &before.meta, &before.status.conditions, after);
        }
        self.wake_launch_and_move_of(name);
        let [was, is] =
            [&before, &claim].map(|claim| claim.as_ref().is_some_and(|claim| !claim.meta.is_deleting()));
        if was && !is {
            self.plan_without(either);
        }
        let [was, is] =
            [&before, &claim].map(|claim| claim.as_ref().is_some_and(|claim| claim.is(condition::DRIFTED)));
        if was != is {
            self.hurry_disruption();
        }
        if claim.is_none() {
            self.claim_gone(either);
        }
    }
}
