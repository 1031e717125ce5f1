//! What the workload controllers share.

use std::hash::BuildHasher;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use crate::json::Json;
use crate::sim::api::Store;
use crate::sim::api::object::Object;
use crate::sim::api::resources::{EVENTS, PODS};

pub const REVISION: &str = "controller-revision-hash";
/// The most pods that one pass creates.
const BURST: usize = 500;

/// Tells one version of a workload's pod template from another.
pub fn revision(workload: &Object) -> String {
    format!("{:08x}", FxBuildHasher.hash_one(workload.json["spec"]["template"].to_string()) as u32)
}

pub fn replicas(workload: &Object) -> usize {
    workload.json["spec"]["replicas"].count().unwrap_or(0)
}

pub fn owned(store: &Store, owner: &Object, resource: &str) -> Vec<Arc<Object>> {
    let mut dependents = store.dependents(&owner.meta.uid);
    dependents.retain(|dependent| dependent.resource.id == resource);
    dependents
}

/// The metadata of an object that `owner` controls.
pub fn child_metadata(owner: &Object) -> Value {
    json!({
        "namespace": owner.key.namespace,
        "generateName": format!("{}-", owner.key.name),
        "ownerReferences": [{
            "apiVersion": owner.resource.api_version,
            "kind": owner.resource.kind,
            "name": owner.key.name,
            "uid": owner.meta.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }],
    })
}

/// Creates pods from a workload's template, with `additions` merged into each.
/// If they are refused, an event says why. The result is when to go on, after that or a rate limit.
pub fn create(store: &mut Store, workload: &Object, count: usize, additions: &Value) -> Option<Timestamp> {
    if count == 0 {
        return None;
    }
    let template = &workload.json["spec"]["template"];
    let mut pod = json!({"metadata": child_metadata(workload), "spec": template["spec"]});
    for field in ["labels", "annotations", "finalizers"] {
        pod["metadata"][field] = template["metadata"][field].clone();
    }
    json_patch::merge(&mut pod, additions);
    let now = store.now();
    for _ in 0..count.min(BURST) {
        if !store.rate_of(workload).take(now) {
            return Some(store.rate_of(workload).next());
        }
        if let Err(refusal) = store.create(PODS, pod.clone()) {
            warn(store, workload, "FailedCreate", &format!("Error creating: {refusal}"));
            return Some(now + SignedDuration::from_mins(1));
        }
    }
    None
}

fn warn(store: &mut Store, object: &Object, reason: &str, message: &str) {
    let Object { resource, key, meta, .. } = object;
    let event = json!({
        "metadata": {"namespace": key.namespace, "name": format!("{}.{}", key.name, meta.uid)},
        "involvedObject": {"kind": resource.kind, "namespace": key.namespace, "name": key.name, "uid": meta.uid},
        "type": "Warning",
        "reason": reason,
        "message": message,
    });
    // The name is taken if the object has been warned about before, and once is enough.
    let _ = store.create(EVENTS, event);
}

/// The status of a workload that keeps a number of replicas.
pub fn replica_status(workload: &Object, existing: usize, ready: usize) -> Value {
    json!({
        "observedGeneration": workload.json["metadata"]["generation"],
        "replicas": existing,
        "readyReplicas": ready,
        "availableReplicas": ready,
    })
}
