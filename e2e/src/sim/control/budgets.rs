//! PodDisruptionBudgets.

use std::sync::Arc;

use itertools::Itertools;
use kube::core::SelectorExt;
use serde_json::json;

use crate::json::{Json, count_or_percent};
use crate::sim::api::Store;
use crate::sim::api::object::Object;
use crate::sim::api::resources::PODS;

pub fn covers(budget: &Object, pod: &Object) -> bool {
    budget.selector().is_some_and(|selector| selector.matches(&pod.meta.labels))
}

struct Health {
    expected: usize,
    healthy: usize,
    desired: usize,
}

impl Health {
    fn of(store: &Store, budget: &Object) -> Self {
        let pods = store.list(PODS, &budget.key.namespace).filter(|pod| covers(budget, pod)).collect_vec();
        let spec = &budget.json["spec"];
        let expected = if spec["minAvailable"].is_number() {
            pods.len()
        } else {
            let workloads =
                pods.iter().filter_map(|pod| workload_of(store, pod)).unique_by(|it| &it.meta.uid);
            workloads.filter_map(|workload| workload.json["spec"]["replicas"].count()).sum()
        };
        let desired = match count_or_percent(&spec["maxUnavailable"], expected, true) {
            Some(unavailable) => expected.saturating_sub(unavailable),
            None => count_or_percent(&spec["minAvailable"], expected, true).unwrap_or(0),
        };
        Self { expected, healthy: pods.iter().filter(|pod| pod.is_ready_pod()).count(), desired }
    }

    fn allowed(&self) -> usize {
        if self.expected == 0 { 0 } else { self.healthy.saturating_sub(self.desired) }
    }
}

/// The Deployment of a ReplicaSet's pod, or else the pod's own controller.
fn workload_of<'a>(store: &'a Store, pod: &Object) -> Option<&'a Arc<Object>> {
    let owner = store.by_uid(&pod.controller()?.uid)?;
    let deployment = owner.controller().filter(|grandparent| grandparent.kind == "Deployment");
    deployment.and_then(|deployment| store.by_uid(&deployment.uid)).or(Some(owner))
}

pub fn allows_eviction(store: &Store, budget: &Object, pod: &Object) -> bool {
    let health = Health::of(store, budget);
    let always_allowed = budget.json["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow";
    let is_spare = health.desired > 0 && health.healthy >= health.desired;
    health.allowed() > 0 || !pod.is_ready_pod() && (always_allowed || is_spare)
}

pub fn reconcile(store: &mut Store, budget: &Object) {
    let health = Health::of(store, budget);
    let status = json!({
        "observedGeneration": budget.json["metadata"]["generation"],
        "expectedPods": health.expected,
        "currentHealthy": health.healthy,
        "desiredHealthy": health.desired,
        "disruptionsAllowed": health.allowed(),
    });
    store.set_status(budget, status);
}
