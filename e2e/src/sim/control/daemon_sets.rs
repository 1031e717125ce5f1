//! DaemonSets.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;

use super::pods::{self, REVISION, owned};
use crate::json::{Json, count_or_percent};
use crate::pod_spec::REQUIRED;
use crate::sim::api::Store;
use crate::sim::api::object::Object;
use crate::sim::api::resources::{NODES, PODS};
use crate::sim::spec::{NOT_READY, PodSpec, UNREACHABLE, UNSCHEDULABLE};

/// What every daemon pod tolerates.
const TOLERATED: [(&str, &str); 6] = [
    (NOT_READY, "NoExecute"),
    (UNREACHABLE, "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    (UNSCHEDULABLE, "NoSchedule"),
];

pub fn reconcile(store: &mut Store, set: &Object) -> Option<Timestamp> {
    let mut template = set.json["spec"]["template"].clone();
    let mut tolerations = template["spec"]["tolerations"].items().to_vec();
    tolerations
        .extend(TOLERATED.map(|(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect})));
    template["spec"]["tolerations"] = tolerations.as_slice().into();
    let spec = PodSpec::parse(&template).ok()?;
    let revision = pods::revision(set);

    let pods = owned(store, set, PODS);
    let mut daemons: BTreeMap<_, _> =
        pods.iter().filter_map(|pod| Some((pod.pod.as_ref()?.spec.only_node()?, pod))).collect();
    let (mut wanted, mut kept, mut retry) = (0, Vec::new(), None);
    for node in store.list(NODES, "").cloned().collect_vec() {
        let mut taints = node.node.iter().flat_map(|node| &node.taints);
        if !spec.selects(&node) || taints.any(|taint| taint.effect == "NoExecute" && !spec.tolerates(taint)) {
            continue;
        }
        let may_start = spec.repelled_by(&node).is_none();
        wanted += usize::from(may_start);
        match daemons.remove(node.key.name.as_str()) {
            Some(pod) if pod.is_finished_pod() => store.discard(pod),
            Some(pod) => kept.push(Arc::clone(pod)),
            None if may_start && retry.is_none() => {
                let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.key.name]}]});
                let affinity = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}});
                let additions = json!({
                    "metadata": {"labels": {REVISION: revision}},
                    "spec": {"tolerations": tolerations, "affinity": affinity},
                });
                retry = pods::create(store, set, 1, &additions);
            }
            None => {}
        }
    }
    daemons.values().filter(|pod| !pod.is_deleting()).for_each(|pod| store.discard(pod));

    let ready = kept.iter().filter(|pod| pod.is_ready_pod()).count();
    let strategy = &set.json["spec"]["updateStrategy"];
    if strategy["type"] != "OnDelete" {
        let limit =
            count_or_percent(&strategy["rollingUpdate"]["maxUnavailable"], wanted, true).unwrap_or(1).max(1);
        let outdated = kept.iter().filter(|pod| pod.label(REVISION) != Some(&revision));
        let (serving, broken): (Vec<_>, Vec<_>) = outdated.partition(|pod| pod.is_ready_pod());
        let may_stop = limit.saturating_sub(wanted.saturating_sub(ready));
        broken.into_iter().chain(serving.into_iter().take(may_stop)).for_each(|pod| store.discard(pod));
    }
    let status = json!({
        "observedGeneration": set.json["metadata"]["generation"],
        "desiredNumberScheduled": wanted,
        "currentNumberScheduled": kept.len(),
        "numberMisscheduled": daemons.len(),
        "numberReady": ready,
    });
    store.set_status(set, status);
    retry
}
