//! Converts Kubernetes objects into the planner's types.
//!
//! Nothing here fails: a value that makes no sense becomes the shape's [`PodProblem`].

mod requests;
mod rules;
mod volumes;

use std::sync::Arc;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_provider_api::{Labels, SmolStr, Taint, TaintEffect, labels};

pub use requests::resources;
pub use rules::label_selector;
pub use volumes::{Claim, Storage, StorageClass, Volume, attach_limits, claim_names};

use crate::{Pod, PodProblem, PodShape};

/// Labels that Kubernetes gives a different value on each pod of one workload.
const OWN_LABELS: [&str; 3] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
    "statefulset.kubernetes.io/pod-name",
];

/// Converts a pod, without its volumes: see [`claim_names`] and [`Storage::resolve`].
///
/// `intern` should return one `Arc` for equal shapes. `Arc::new` works too, more slowly.
pub fn pod(pod: &core::Pod, intern: impl FnOnce(PodShape) -> Arc<PodShape>) -> Pod {
    let metadata = &pod.metadata;
    let shape = shape(namespace(metadata), Some(metadata), pod.spec.as_ref(), pod.status.as_ref());
    let own_labels = metadata.labels.iter().flatten().filter(|(key, _)| OWN_LABELS.contains(&key.as_str()));
    let own_labels = labels::from_pairs(own_labels);
    Pod {
        name: format!("{}/{}", shape.namespace, metadata.name.as_deref().unwrap_or_default()).into(),
        shape: intern(shape),
        own_labels: (!own_labels.is_empty()).then(|| Arc::new(own_labels)),
        volumes: None,
        terminating: metadata.deletion_timestamp.is_some(),
    }
}

/// The shape of the pods that a template makes.
pub fn template(namespace: &str, template: &core::PodTemplateSpec) -> PodShape {
    shape(namespace, template.metadata.as_ref(), template.spec.as_ref(), None)
}

/// The shape of a DaemonSet's pods. Admission may add to a pod's requests, so give it those of its
/// newest live pod if there is one.
pub fn daemon(daemon_set: &DaemonSet) -> PodShape {
    let namespace = namespace(&daemon_set.metadata);
    let mut shape = match &daemon_set.spec {
        Some(spec) => template(namespace, &spec.template),
        None => shape(namespace, None, None, None),
    };
    shape.daemon_set = Some(daemon_set.metadata.name.as_deref().unwrap_or_default().into());
    shape
}

/// A node's taints, with the one that stands for a cordon.
pub fn taints(node: &core::Node) -> Vec<Taint> {
    let Some(spec) = &node.spec else { return Vec::new() };
    let convert = |taint: &core::Taint| {
        let value = taint.value.as_deref().unwrap_or_default().into();
        Some(Taint { key: taint.key.as_str().into(), value, effect: TaintEffect::from_name(&taint.effect)? })
    };
    let mut taints: Vec<Taint> = spec.taints.iter().flatten().filter_map(convert).collect();
    if spec.unschedulable == Some(true) && !taints.contains(&Taint::CORDON) {
        taints.push(Taint::CORDON);
    }
    taints
}

fn namespace(metadata: &ObjectMeta) -> &str {
    metadata.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default")
}

fn shape(
    namespace: &str,
    metadata: Option<&ObjectMeta>,
    spec: Option<&core::PodSpec>,
    status: Option<&core::PodStatus>,
) -> PodShape {
    let mut labels: Labels =
        labels::from_pairs(metadata.iter().flat_map(|meta| meta.labels.iter().flatten()));
    let mut owners = metadata.iter().flat_map(|metadata| metadata.owner_references.iter().flatten());
    let daemon_set = owners.find(|owner| owner.kind == "DaemonSet").map(|owner| SmolStr::new(&owner.name));
    let mut shape = PodShape { namespace: namespace.into(), daemon_set, ..PodShape::default() };
    if let Some(spec) = spec {
        if spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()) {
            shape.problem = Some(PodProblem::ResourceClaims);
        }
        match requests::effective(spec, status) {
            Ok(requests) => shape.requests = requests,
            Err(error) => shape.problem = Some(error.into()),
        }
        match rules::rules(namespace, &labels, spec) {
            Ok(rules) => shape.rules = rules,
            Err(problem) => shape.problem = Some(problem),
        }
    }
    if shape.daemon_set.is_some() {
        // It names the pod's node, which would give each daemon pod a shape of its own.
        shape.rules.node_affinity.clear();
    }
    labels.retain(|key, _| !OWN_LABELS.contains(&key.as_str()));
    shape.labels = labels;
    shape
}
