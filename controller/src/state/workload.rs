//! What the controller keeps of the objects that stand behind pods.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::api::policy::v1 as policy;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;
use tenon_planner::{PodProblem, PodShape, k8s};
use tenon_provider_api::{Requirement, SmolStr};

use super::Pod;

/// A ReplicaSet, StatefulSet, Deployment or PodTemplate.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub uid: SmolStr,
    pub generation: Option<i64>,
    pub replicas: u32,
    /// Absent for a Deployment's own ReplicaSets: they are many, and nothing refers to them.
    pub shape: Option<Arc<PodShape>>,
}

impl Workload {
    pub fn new(object: &Value) -> Result<Self, serde_json::Error> {
        let (meta, spec) = (&object["metadata"], &object["spec"]);
        let template = object.get("template").or_else(|| spec.get("template"));
        let template = template.filter(|_| meta["ownerReferences"][0]["kind"] != "Deployment");
        let namespace = meta["namespace"].as_str().unwrap_or("default");
        Ok(Self {
            uid: meta["uid"].as_str().unwrap_or_default().into(),
            generation: meta["generation"].as_i64(),
            replicas: Option::deserialize(&spec["replicas"])?.unwrap_or(1),
            shape: template
                .map(PodTemplateSpec::deserialize)
                .transpose()?
                .map(|template| Arc::new(k8s::template(namespace, &template))),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodDisruptionBudget {
    selector: Vec<Requirement>,
    allows_one: bool,
    always_allows_unready: bool,
    /// Whether its spec leaves no room for an eviction, however healthy its pods are.
    pub never_allows: bool,
}

impl PodDisruptionBudget {
    pub fn new(budget: policy::PodDisruptionBudget) -> Result<Self, PodProblem> {
        let spec = budget.spec.unwrap_or_default();
        let is = |value: &Option<IntOrString>, text: &str| match value {
            Some(IntOrString::Int(count)) => count.to_string() == text,
            Some(IntOrString::String(share)) => share == text,
            None => false,
        };
        Ok(Self {
            selector: k8s::label_selector(spec.selector.as_ref())?,
            allows_one: budget.status.is_some_and(|status| Some(status.disruptions_allowed) > Some(0)),
            always_allows_unready: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            never_allows: is(&spec.max_unavailable, "0")
                || is(&spec.max_unavailable, "0%")
                || is(&spec.min_available, "100%"),
        })
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.iter().all(|requirement| requirement.allows(pod.planned.label(&requirement.key)))
    }

    pub fn allows_evicting(&self, pod: &Pod) -> bool {
        self.allows_one || self.always_allows_unready && !pod.ready
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeAttachment {
    pub node_name: SmolStr,
    pub source: AttachedVolume,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachedVolume {
    pub persistent_volume_name: Option<SmolStr>,
}
