//! HorizontalPodAutoscalers. There are no metrics, so as in a real cluster without them, each only
//! keeps its workload within its bounds.

use std::sync::Arc;

use super::pods::replicas;
use crate::json::Json;
use crate::sim::api::Store;
use crate::sim::api::object::{Key, Object};
use crate::sim::api::resources::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS};

fn target<'a>(store: &'a Store, autoscaler: &Object) -> Option<&'a Arc<Object>> {
    let reference = &autoscaler.json["spec"]["scaleTargetRef"];
    let resource = match reference["kind"].text() {
        "Deployment" => DEPLOYMENTS,
        "StatefulSet" => STATEFUL_SETS,
        "ReplicaSet" => REPLICA_SETS,
        _ => return None,
    };
    store.get(resource, &Key::new(&autoscaler.key.namespace, reference["name"].text()))
}

pub fn reconcile(store: &mut Store, autoscaler: &Object) {
    let spec = &autoscaler.json["spec"];
    // Scaling a workload to zero turns its autoscaler off.
    let Some(workload) = target(store, autoscaler).filter(|workload| replicas(workload) > 0).cloned() else {
        return;
    };
    let most = spec["maxReplicas"].count().unwrap_or(usize::MAX);
    let within = replicas(&workload).max(spec["minReplicas"].count().unwrap_or(1)).min(most);
    store.edit(&workload, |json| json["spec"]["replicas"] = within.into());
}
