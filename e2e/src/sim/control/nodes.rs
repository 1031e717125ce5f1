//! The node lifecycle controller, eviction by taint, and the collection of pods whose node is gone.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::json::Json;
use crate::sim::api::Store;
use crate::sim::api::object::{Key, Object, set_condition, stamp};
use crate::sim::api::resources::{LEASES, NODES};
use crate::sim::spec::{NOT_READY, UNREACHABLE, UNSCHEDULABLE};

pub const LEASE_NAMESPACE: &str = "kube-node-lease";
/// `--node-monitor-grace-period`.
const SILENCE_SECONDS: i64 = 50;
/// How long the pod collector waits for a missing node to come back.
const QUARANTINE: SignedDuration = SignedDuration::from_secs(40);

/// A condition, its status, and the taint that stands for it.
const CONDITION_TAINTS: [(&str, &str, &str, &str); 8] = [
    ("Ready", "False", NOT_READY, "NoSchedule"),
    ("Ready", "False", NOT_READY, "NoExecute"),
    ("Ready", "Unknown", UNREACHABLE, "NoSchedule"),
    ("Ready", "Unknown", UNREACHABLE, "NoExecute"),
    ("MemoryPressure", "True", "node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("DiskPressure", "True", "node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("PIDPressure", "True", "node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("NetworkUnavailable", "True", "node.kubernetes.io/network-unavailable", "NoSchedule"),
];

pub fn reconcile(store: &mut Store, node: &Object) -> Option<Timestamp> {
    let now = store.now();
    let lapses = heard_until(store, node);
    store.edit(node, |json| {
        if lapses <= now && json.condition("Ready")["status"] != "Unknown" {
            let message = "Kubelet stopped posting node status.";
            let unknown = json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "message": message});
            set_condition(json, unknown, now);
        }
        let mut taints = json["spec"]["taints"].items().to_vec();
        for (condition, status, key, effect) in CONDITION_TAINTS {
            set_taint(&mut taints, key, effect, json.condition(condition)["status"] == status, now);
        }
        set_taint(&mut taints, UNSCHEDULABLE, "NoSchedule", json["spec"]["unschedulable"] == true, now);
        if taints != json["spec"]["taints"].items() {
            json["spec"]["taints"] = taints.into();
        }
    });
    if node.json.condition("Ready")["status"] != "True" {
        for pod in store.pods_on(&node.key.name).iter().filter(|pod| pod.is_ready_pod()) {
            store.edit(pod, |json| set_condition(json, json!({"type": "Ready", "status": "False"}), now));
        }
    }
    (lapses > now).then_some(lapses)
}

/// When a node counts as silent. Unlike the real controller this one honours a long Lease, so that
/// simulated kubelets need not renew theirs.
fn heard_until(store: &Store, node: &Object) -> Timestamp {
    let lease = store.get(LEASES, &Key::new(LEASE_NAMESPACE, &node.key.name));
    let lease = lease.map_or(&Value::Null, |lease| &lease.json["spec"]);
    let after = |time: Option<Timestamp>, seconds| time?.checked_add(SignedDuration::from_secs(seconds)).ok();
    let lease_seconds = lease["leaseDurationSeconds"].as_i64().unwrap_or(0).max(SILENCE_SECONDS);
    let signs = [
        after(lease["renewTime"].time(), lease_seconds),
        after(node.json.condition("Ready")["lastHeartbeatTime"].time(), SILENCE_SECONDS),
        after(Some(node.meta.creation_timestamp), SILENCE_SECONDS),
    ];
    signs.into_iter().flatten().max().unwrap_or(Timestamp::MAX)
}

fn set_taint(taints: &mut Vec<Value>, key: &str, effect: &str, wanted: bool, now: Timestamp) {
    match taints.iter().position(|taint| taint["key"] == key && taint["effect"] == effect) {
        None if wanted => taints.push(json!({"key": key, "effect": effect, "timeAdded": stamp(now)})),
        Some(index) if !wanted => drop(taints.remove(index)),
        _ => {}
    }
}

/// Since when each pod, by uid, has been on a node that is gone or has a `NoExecute` taint.
#[derive(Default)]
pub struct Displaced(BTreeMap<SmolStr, Timestamp>);

impl Displaced {
    pub fn reconcile(&mut self, store: &mut Store, pod: &Object) -> Option<Timestamp> {
        let since = self.0.remove(&pod.meta.uid).unwrap_or_else(|| store.now());
        let spec = &pod.pod.as_ref()?.spec;
        let (patience, reason, options) = match store.get(NODES, &Key::global(pod.bound_to()?)) {
            None => (QUARANTINE, "DeletionByPodGC", json!({"gracePeriodSeconds": 0})),
            Some(_) if pod.is_deleting() => return None,
            Some(node) => {
                let evicting = node.node.as_ref()?.taints.iter().filter(|taint| taint.effect == "NoExecute");
                let seconds = evicting.filter_map(|taint| {
                    let toleration = spec.tolerations.iter().find(|toleration| toleration.tolerates(taint));
                    toleration.map_or(Some(0), |toleration| toleration.toleration_seconds)
                });
                (SignedDuration::from_secs(seconds.min()?.into()), "DeletionByTaintManager", Value::Null)
            }
        };
        if since + patience > store.now() {
            self.0.insert(pod.meta.uid.clone(), since);
            return Some(since + patience);
        }
        store.disrupt(pod, reason, &options);
        None
    }
}
