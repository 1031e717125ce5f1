//! Deployments and their ReplicaSets.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::pods::{self, owned, replica_status, replicas};
use crate::json::{Json, count_or_percent};
use crate::sim::api::Store;
use crate::sim::api::object::Object;
use crate::sim::api::resources::{PODS, REPLICA_SETS};

const TEMPLATE_HASH: &str = "pod-template-hash";

pub fn reconcile(store: &mut Store, deployment: &Object) {
    let revision = pods::revision(deployment);
    let mut old_sets = owned(store, deployment, REPLICA_SETS);
    let Some(position) = old_sets.iter().position(|set| set.label(TEMPLATE_HASH) == Some(&revision)) else {
        return create_replica_set(store, deployment, &revision);
    };
    let current = old_sets.remove(position);
    let ready = |set: &Object| set.json["status"]["readyReplicas"].count().unwrap_or(0).min(replicas(set));
    let wanted = replicas(deployment);
    let old_replicas: usize = old_sets.iter().map(|set| replicas(set)).sum();
    let all_ready = ready(&current) + old_sets.iter().map(|set| ready(set)).sum::<usize>();

    let strategy = &deployment.json["spec"]["strategy"];
    let (room, mut may_stop) = if strategy["type"] == "Recreate" {
        let drained =
            old_sets.iter().flat_map(|set| owned(store, set, PODS)).all(|pod| pod.is_finished_pod());
        (if drained { wanted } else { 0 }, usize::MAX)
    } else {
        let limit = |name: &str, round_up| {
            let limit = strategy["rollingUpdate"].get(name).cloned().unwrap_or(json!("25%"));
            count_or_percent(&limit, wanted, round_up).unwrap_or(0)
        };
        let surge = limit("maxSurge", true);
        let unavailable = limit("maxUnavailable", false).max(usize::from(surge == 0));
        let room = wanted.saturating_add(surge).saturating_sub(old_replicas);
        (room, (old_replicas + ready(&current)).saturating_add(unavailable).saturating_sub(wanted))
    };
    resize(store, &current, room.max(replicas(&current)).min(wanted));
    for set in &old_sets {
        let stopping = may_stop.min(replicas(set));
        may_stop -= stopping;
        resize(store, set, replicas(set) - stopping);
    }

    let mut status = replica_status(deployment, old_replicas + replicas(&current), all_ready);
    status["updatedReplicas"] = replicas(&current).into();
    store.set_status(deployment, status);
}

fn resize(store: &mut Store, set: &Object, size: usize) {
    if size != replicas(set) {
        store.edit(set, |json| json["spec"]["replicas"] = size.into());
    }
}

fn create_replica_set(store: &mut Store, deployment: &Object, revision: &str) {
    let spec = &deployment.json["spec"];
    let mut set = json!({
        "metadata": pods::child_metadata(deployment),
        "spec": {"replicas": 0, "selector": spec["selector"], "template": spec["template"]},
    });
    let labels = json!({TEMPLATE_HASH: revision});
    let additions = json!({
        "metadata": {"name": format!("{}-{revision}", deployment.key.name), "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}},
    });
    json_patch::merge(&mut set, &additions);
    // A deleted Deployment's set may still have the name.
    if store.create(REPLICA_SETS, set.clone()).is_err() {
        set["metadata"]["name"] = Value::Null;
        let _ = store.create(REPLICA_SETS, set);
    }
}

pub fn reconcile_replica_set(store: &mut Store, set: &Object) -> Option<Timestamp> {
    let mut active = owned(store, set, PODS);
    active.retain(|pod| pod.is_active_pod());
    let ready = active.iter().filter(|pod| pod.is_ready_pod()).count();
    store.set_status(set, replica_status(set, active.len(), ready));

    if let Some(surplus) = active.len().checked_sub(replicas(set)).filter(|&surplus| surplus > 0) {
        // The least useful go first, then those that share a node with the most others, then the newest.
        let crowding = active.iter().counts_by(|pod| pod.bound_to());
        let ranked = active.iter().rev().sorted_by_cached_key(|pod| {
            let cost = pod.meta.annotations.get("controller.kubernetes.io/pod-deletion-cost");
            (
                pod.bound_to().is_some(),
                pod.json["status"]["phase"] != "Pending",
                pod.is_ready_pod(),
                cost.and_then(|cost| cost.parse::<i32>().ok()).unwrap_or(0),
                Reverse(crowding[&pod.bound_to()]),
            )
        });
        ranked.take(surplus).for_each(|pod| store.discard(pod));
    }
    pods::create(store, set, replicas(set).saturating_sub(active.len()), &json!({}))
}
