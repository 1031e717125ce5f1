//! A short way to write the workloads that most scenarios need.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Labels, is_default};

/// Pods of one container, labelled `app: NAME`, in the default namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Workload {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: WorkloadKind,
    /// The default is 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    /// What each pod asks for, such as `{cpu: 1, memory: 2Gi}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: serde_json::Map<String, Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_selector: Labels,
    /// Adds required anti-affinity by host name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_per_node: bool,
    /// Binds the pods, past the scheduler, to the first node that has these labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bind_to: Labels,
    /// The pods' annotations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// Merged into the pod's `spec`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_spec: serde_json::Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    DaemonSet,
    Job,
    Pod,
}

impl Workload {
    /// Lets its pods have Kubernetes' usual time to stop, in place of one second.
    pub fn with_usual_grace(mut self) -> Self {
        self.pod_spec.entry("terminationGracePeriodSeconds").or_insert(json!(30));
        self
    }

    /// The Kubernetes object that this stands for.
    pub fn manifest(&self) -> Value {
        let labels = json!({"app": self.name});
        // Kubernetes wants a limit, equal to the request, on every extended resource.
        let mut limits = self.requests.clone();
        limits.retain(|resource, _| resource.contains('/'));
        let mut spec = json!({
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "main",
                "image": "pause",
                "resources": {"requests": self.requests, "limits": limits},
            }],
        });
        if !self.node_selector.is_empty() {
            spec["nodeSelector"] = json!(self.node_selector);
        }
        if self.one_per_node {
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}]);
        }
        if self.kind == WorkloadKind::Job {
            spec["restartPolicy"] = json!("Never");
        }
        json_patch::merge(&mut spec, &Value::Object(self.pod_spec.clone()));

        let template = json!({"metadata": {"labels": labels, "annotations": self.annotations}, "spec": spec});
        let (selector, replicas) = (json!({"matchLabels": labels}), self.replicas.unwrap_or(1));
        let (api_version, mut object) = match self.kind {
            WorkloadKind::Deployment => (
                "apps/v1",
                json!({"spec": {"replicas": replicas, "selector": selector, "template": template}}),
            ),
            WorkloadKind::DaemonSet => {
                ("apps/v1", json!({"spec": {"selector": selector, "template": template}}))
            }
            WorkloadKind::Job => (
                "batch/v1",
                json!({"spec": {"parallelism": replicas, "completions": replicas, "template": template}}),
            ),
            WorkloadKind::Pod => ("v1", template),
        };
        object["apiVersion"] = json!(api_version);
        object["kind"] = json!(self.kind);
        object["metadata"]["name"] = json!(self.name);
        object
    }
}
