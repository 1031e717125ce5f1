//! What the runner keeps of a Kubernetes object or an instance.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::api::{DynamicObject, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use tenon_provider_api::Resources;
use tenon_provider_api::labels::NODE_POOL;
use tenon_provider_fake::{FaultId, Instance, Terminator};

use super::workload::workload_of;
use super::{Replicas, Shape};
use crate::objects::text;
use crate::pod_spec::{Taint, amounts};
use crate::scenario::{Labels, State};

pub const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    #[default]
    Pod,
    Node,
    Claim,
    Pool,
    NodeClass,
    DisruptionBudget,
    /// A Deployment, StatefulSet or DaemonSet.
    Workload,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub kind: Kind,
    /// `pod/NAMESPACE/NAME`, `nodeclaim/NAME` and so on.
    pub id: String,
    pub uid: String,
    pub name: String,
    pub namespace: String,
    pub labels: Labels,
    pub created: Timestamp,
    pub deleting: bool,
    pub do_not_disrupt: bool,
    /// Of a claim whose drain may end pods by force.
    pub has_drain_deadline: bool,
    pub conditions: Vec<Condition>,
    /// Of a node or a claim.
    pub provider_id: Option<String>,
    pub taints: Vec<Taint>,
    /// Of a node.
    pub allocatable: Resources,
    pub capacity: BTreeMap<String, String>,
    /// Of a pod.
    pub phase: String,
    pub node: Option<String>,
    pub daemon: bool,
    /// Tolerates the taint of a disrupted node, so a drain leaves it alone.
    pub stays_in_drain: bool,
    /// The id of a pod's workload.
    pub workload: String,
    /// Of a pod, or of a DaemonSet's pods.
    pub shape: Option<Arc<Shape>>,
    /// Of a Deployment or a StatefulSet.
    pub replicas: Option<Replicas>,
    /// Null for nodes and workloads, and for a pod once it has its shape.
    pub spec: Value,
    /// Null but for a node class.
    pub status: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub kind: String,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

/// How an object is named in events and checks.
pub fn object_id(kind: &str, namespace: &str, name: &str) -> String {
    let kind = kind.to_lowercase();
    if namespace.is_empty() { format!("{kind}/{name}") } else { format!("{kind}/{namespace}/{name}") }
}

impl Object {
    pub fn new(kind: Kind, kind_name: &str, object: DynamicObject) -> Self {
        let (meta, mut data) = (object.metadata, object.data);
        if kind == Kind::Workload {
            return Self::workload(kind_name, meta, &data["spec"]);
        }
        let workload = if kind == Kind::Pod { workload_of(&meta) } else { String::new() };
        let items = |pointer| data.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let optional = |pointer| Some(text(&data, pointer).to_owned()).filter(|text| !text.is_empty());
        let (name, namespace) = (meta.name.unwrap_or_default(), meta.namespace.unwrap_or_default());
        let capacity = data.pointer("/status/capacity").and_then(Value::as_object).into_iter().flatten();
        let annotation = |key: &str| meta.annotations.as_ref()?.get(key);
        let node = optional("/spec/nodeName");
        Self {
            kind,
            id: object_id(kind_name, &namespace, &name),
            uid: meta.uid.unwrap_or_default(),
            name,
            namespace,
            labels: meta.labels.unwrap_or_default(),
            created: meta.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            do_not_disrupt: annotation("karpenter.sh/do-not-disrupt").is_some_and(|value| value == "true"),
            has_drain_deadline: annotation("karpenter.sh/nodeclaim-termination-timestamp").is_some(),
            conditions: items("/status/conditions")
                .map(|condition| Condition {
                    kind: text(condition, "/type").to_owned(),
                    holds: condition["status"] == "True",
                    reason: text(condition, "/reason").to_owned(),
                    message: text(condition, "/message").to_owned(),
                })
                .collect(),
            provider_id: optional("/spec/providerID").or_else(|| optional("/status/providerID")),
            taints: items("/spec/taints").filter_map(|taint| Taint::deserialize(taint).ok()).collect(),
            allocatable: amounts(&data["status"]["allocatable"]).unwrap_or_default(),
            capacity: capacity.map(|(resource, amount)| (resource.clone(), quantity(amount))).collect(),
            phase: text(&data, "/status/phase").to_owned(),
            daemon: meta.owner_references.iter().flatten().any(|owner| owner.kind == "DaemonSet"),
            stays_in_drain: items("/spec/tolerations").any(|toleration| {
                ["", DISRUPTED_TAINT].contains(&text(toleration, "/key"))
                    && ["", "NoSchedule"].contains(&text(toleration, "/effect"))
            }),
            status: if kind == Kind::NodeClass { data["status"].clone() } else { Value::Null },
            spec: if kind == Kind::Node { Value::Null } else { data["spec"].take() },
            node,
            workload,
            shape: None,
            replicas: None,
        }
    }

    /// Leaves the status out, so that only a change of the spec is a change.
    fn workload(kind_name: &str, meta: ObjectMeta, spec: &Value) -> Self {
        let (name, namespace) = (meta.name.unwrap_or_default(), meta.namespace.unwrap_or_default());
        let shape = || Shape::of(&spec["template"]["spec"], &Labels::new(), "").into();
        Self {
            kind: Kind::Workload,
            id: object_id(kind_name, &namespace, &name),
            uid: meta.uid.unwrap_or_default(),
            name,
            namespace,
            deleting: meta.deletion_timestamp.is_some(),
            shape: (kind_name == "DaemonSet").then(shape),
            replicas: Replicas::of(kind_name, spec),
            ..Self::default()
        }
    }

    /// The condition of this type, if it is `True`.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.holds)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some()
    }

    /// The message of a condition that does not hold. `Ready` only sums the others up, so it comes last.
    pub fn problem(&self) -> Option<&str> {
        let unmet = self.conditions.iter().filter(|it| !it.holds && !it.message.is_empty());
        unmet.min_by_key(|it| it.kind == "Ready").map(|it| it.message.as_str())
    }

    pub fn state(&self) -> State {
        match (self.kind, self.phase.as_str()) {
            (Kind::Pod, "Succeeded" | "Failed") => State::Finished,
            _ if self.deleting => State::Terminating,
            (Kind::Pod, "Running") => State::Running,
            (Kind::Pod, _) => State::Pending,
            _ if self.is("Ready") => State::Running,
            _ => State::Pending,
        }
    }

    pub fn pool(&self) -> Option<&str> {
        self.labels.get(NODE_POOL).map(String::as_str)
    }

    pub fn has_labels(&self, labels: &Labels) -> bool {
        labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }

    pub fn is_tainted_for_disruption(&self) -> bool {
        self.has_taint(DISRUPTED_TAINT)
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// A running pod that a drain has to evict.
    pub fn is_running_workload(&self) -> bool {
        self.kind == Kind::Pod && self.state() == State::Running && !self.daemon && !self.stays_in_drain
    }

    /// The API server marks a pod so when it grants an eviction.
    pub fn is_evicted(&self) -> bool {
        self.condition("DisruptionTarget").is_some_and(|target| target.reason == "EvictionByEvictionAPI")
    }

    /// A pod that the scheduler has found no node for.
    pub fn is_unschedulable(&self) -> bool {
        let refused = |condition: &Condition| condition.kind == "PodScheduled" && !condition.holds;
        self.node.is_none() && self.conditions.iter().any(refused)
    }
}

/// A quantity may be written as a number or as text.
pub fn quantity(amount: &Value) -> String {
    amount.as_str().map_or_else(|| amount.to_string(), str::to_owned)
}

/// An instance in the cloud's records, with its times in seconds since the run began.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// `instance/ID`.
    pub id: String,
    pub provider_id: String,
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: String,
    pub vcpus: u32,
    pub price_per_hour: f64,
    /// Its tags name this cluster and a pool.
    pub owned: bool,
    /// A step launched it, and not the controller.
    pub planted: bool,
    pub pool: Option<String>,
    /// The claim that its tags name.
    pub claim: Option<String>,
    pub launched: f64,
    pub warned: Option<f64>,
    pub stopped: Option<f64>,
    pub ended: Option<f64>,
    pub ended_by_client: bool,
    /// Those that flawed it, struck it or set its price.
    pub faults: Vec<FaultId>,
}

impl Machine {
    pub fn new(instance: &Instance, cluster: &str, start: Timestamp) -> Self {
        let at = |time: Timestamp| time.duration_since(start).as_secs_f64();
        let pool = instance.tag(NODE_POOL).map(str::to_owned);
        let ours = instance.tag(&format!("kubernetes.io/cluster/{cluster}")).is_some()
            || instance.tag("eks:eks-cluster-name") == Some(cluster);
        Self {
            id: format!("instance/{}", instance.id),
            provider_id: instance.provider_id(),
            instance_type: instance.instance_type.clone(),
            zone: instance.zone.clone(),
            capacity_type: instance.capacity_type.to_string(),
            vcpus: instance.vcpus,
            price_per_hour: instance.price_per_hour,
            owned: ours && pool.is_some(),
            planted: instance.tag(PLANTED_TAG).is_some(),
            pool,
            claim: instance.tag("karpenter.sh/nodeclaim").map(str::to_owned),
            launched: at(instance.launched_at),
            warned: instance.warned_at.map(at),
            stopped: instance.stopped_at.map(at),
            ended: instance.terminated_at.map(at),
            ended_by_client: instance.terminated_by == Some(Terminator::Client),
            faults: instance.faults.clone(),
        }
    }

    pub fn is_live(&self) -> bool {
        self.ended.is_none()
    }
}

/// Marks the instances that a `launch` step starts.
pub const PLANTED_TAG: &str = "launched-by-scenario";
