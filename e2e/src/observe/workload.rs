//! Which workload a pod belongs to, and what that workload's rollout strategy allows.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::object_id;
use crate::json::{Json, count_or_percent};

/// How many replicas a Deployment or a StatefulSet wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Replicas {
    pub wanted: usize,
    /// The fewest that one of its own rollouts would leave ready.
    pub floor: usize,
}

impl Replicas {
    pub fn of(kind: &str, spec: &Value) -> Option<Self> {
        let wanted = spec["replicas"].count().unwrap_or(1);
        let limit = |strategy: &str, name: &str, usual: Value, round_up| {
            count_or_percent(spec[strategy]["rollingUpdate"].get(name).unwrap_or(&usual), wanted, round_up)
                .unwrap_or(0)
        };
        let unavailable = match kind {
            "Deployment" if spec["strategy"]["type"] == "Recreate" => wanted,
            "Deployment" => {
                let cannot_surge = limit("strategy", "maxSurge", json!("25%"), true) == 0;
                limit("strategy", "maxUnavailable", json!("25%"), false).max(cannot_surge.into())
            }
            "StatefulSet" => limit("updateStrategy", "maxUnavailable", json!(1), false).max(1),
            _ => return None,
        };
        Some(Self { wanted, floor: wanted.saturating_sub(unavailable) })
    }
}

/// The id of a pod's workload. Jobs whose names differ only in a last number, as those of a CronJob
/// do, are one workload.
pub fn workload_of(pod: &ObjectMeta) -> String {
    let namespace = pod.namespace.as_deref().unwrap_or_default();
    let Some(owner) = pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    else {
        return object_id("Pod", namespace, pod.name.as_deref().unwrap_or_default());
    };
    let has_revision = pod.labels.as_ref().is_some_and(|labels| labels.contains_key("pod-template-hash"));
    match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
        ("ReplicaSet", Some((deployment, _))) if has_revision => {
            object_id("Deployment", namespace, deployment)
        }
        ("Job", Some((series, number))) if number.parse::<u64>().is_ok() => {
            object_id("Job", namespace, series)
        }
        (kind, _) => object_id(kind, namespace, &owner.name),
    }
}
