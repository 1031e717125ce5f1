//! StatefulSets and their volume claims.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use super::pods::{self, REVISION, owned, replica_status, replicas};
use crate::json::Json;
use crate::sim::api::Store;
use crate::sim::api::object::Object;
use crate::sim::api::resources::{CLAIMS, PODS};

const INDEX: &str = "apps.kubernetes.io/pod-index";

pub fn reconcile(store: &mut Store, set: &Object) -> Option<Timestamp> {
    let by_ordinal =
        owned(store, set, PODS).into_iter().filter_map(|pod| Some((pod.label(INDEX)?.parse().ok()?, pod)));
    let members: BTreeMap<usize, _> = by_ordinal.collect();
    let ready = members.values().filter(|pod| pod.is_ready_pod()).count();
    store.set_status(set, replica_status(set, members.len(), ready));

    let (spec, wanted, revision) = (&set.json["spec"], replicas(set), pods::revision(set));
    let ordered = spec["podManagementPolicy"] != "Parallel";
    for ordinal in 0..wanted {
        match members.get(&ordinal) {
            Some(pod) if pod.is_ready_pod() => continue,
            Some(pod) if pod.is_finished_pod() => store.discard(pod),
            Some(_) => {}
            None => {
                if let Some(retry) = create_member(store, set, ordinal, &revision) {
                    return Some(retry);
                }
            }
        }
        if ordered {
            return None;
        }
    }
    for (_, pod) in members.range(wanted..).rev() {
        store.discard(pod);
        if ordered {
            return None;
        }
    }
    if ready == wanted && spec["updateStrategy"]["type"] != "OnDelete" {
        store.discard(members.values().rev().find(|pod| pod.label(REVISION) != Some(&revision))?);
    }
    None
}

fn create_member(store: &mut Store, set: &Object, ordinal: usize, revision: &str) -> Option<Timestamp> {
    let (spec, name) = (&set.json["spec"], format!("{}-{ordinal}", set.key.name));
    let mut volumes = spec["template"]["spec"]["volumes"].items().to_vec();
    for template in spec["volumeClaimTemplates"].items() {
        let volume = template["metadata"]["name"].text();
        let claim = format!("{volume}-{name}");
        let metadata =
            json!({"namespace": set.key.namespace, "name": claim, "labels": spec["selector"]["matchLabels"]});
        // The claim is already there if the member has run before.
        let _ = store.create(CLAIMS, json!({"metadata": metadata, "spec": template["spec"]}));
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}));
    }
    let labels =
        json!({INDEX: ordinal.to_string(), REVISION: revision, "statefulset.kubernetes.io/pod-name": name});
    pods::create(
        store,
        set,
        1,
        &json!({"metadata": {"name": name, "labels": labels}, "spec": {"volumes": volumes}}),
    )
}
