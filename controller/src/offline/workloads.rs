//! The pods that Kubernetes' controllers would make, as admission would leave them.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job, JobSpec};
use k8s_openapi::api::core::v1::{
    LimitRange, PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod, PodSpec, PodTemplateSpec,
    ReplicationController,
};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::Value;

/// An object's kind, namespace and name.
pub(super) type Identity = (String, String, String);

/// Anything that keeps a number of like pods running.
#[derive(Default)]
pub(super) struct Workload {
    pub kind: &'static str,
    pub metadata: ObjectMeta,
    pub template: PodTemplateSpec,
    pub replicas: i32,
    first_ordinal: i32,
    claim_templates: Vec<PersistentVolumeClaim>,
}

impl Workload {
    fn new<K: k8s_openapi::Resource>(
        metadata: ObjectMeta,
        template: PodTemplateSpec,
        replicas: Option<i32>,
    ) -> Self {
        let replicas = replicas.unwrap_or(1);
        Self { kind: K::KIND, metadata, template, replicas, ..Self::default() }
    }

    fn job<K: k8s_openapi::Resource>(
        metadata: ObjectMeta,
        spec: JobSpec,
        succeeded: i32,
        active: bool,
    ) -> Self {
        let left =
            spec.completions.map_or(i32::MAX, |completions| completions.saturating_sub(succeeded).max(0));
        let running =
            if active && spec.suspend != Some(true) { spec.parallelism.unwrap_or(1).min(left) } else { 0 };
        let mut job = Self::new::<K>(metadata, spec.template, Some(running));
        let name = job.name().to_owned();
        let labels = job.template.metadata.get_or_insert_default().labels.get_or_insert_default();
        for key in ["job-name", "batch.kubernetes.io/job-name"] {
            labels.entry(key.into()).or_insert_with(|| name.clone());
        }
        job
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn identity(&self) -> Identity {
        (self.kind.into(), self.namespace().into(), self.name().into())
    }

    /// The controller that this workload's own replicas come from.
    pub fn owner(&self) -> Option<Identity> {
        let owner = self.metadata.owner_references.as_ref()?.first()?;
        Some((owner.kind.clone(), self.namespace().into(), owner.name.clone()))
    }

    /// One of its pods as the API server would store it, but under the workload's own name.
    pub fn prototype(&self, admission: &Admission) -> Pod {
        let mut metadata = self.template.metadata.clone().unwrap_or_default();
        let mut spec = self.template.spec.clone().unwrap_or_default();
        admission.apply(self.namespace(), &mut spec);
        (metadata.name, metadata.namespace) = (Some(self.name().into()), Some(self.namespace().into()));
        if self.kind != "Pod" {
            let kind = if self.kind == "Deployment" { "ReplicaSet" } else { self.kind };
            let owner =
                OwnerReference { kind: kind.into(), name: self.name().into(), ..OwnerReference::default() };
            metadata.owner_references = Some(vec![owner]);
        }
        Pod { metadata, spec: Some(spec), status: None }
    }

    /// The names that its pods may take, each with its ordinal.
    pub fn pod_names(&self) -> impl Iterator<Item = (i64, String)> {
        let name = |ordinal| {
            if self.kind == "Pod" { self.name().to_owned() } else { format!("{}-{ordinal}", self.name()) }
        };
        (i64::from(self.first_ordinal)..).map(move |ordinal| (ordinal, name(ordinal)))
    }

    /// The claims that Kubernetes creates for the pod `pod_name`, by name.
    pub fn own_claims(
        &self,
        pod_name: &str,
    ) -> impl Iterator<Item = (String, Option<&PersistentVolumeClaimSpec>)> {
        let templated = self.claim_templates.iter().map(move |claim| {
            (
                format!("{}-{pod_name}", claim.metadata.name.as_deref().unwrap_or_default()),
                claim.spec.as_ref(),
            )
        });
        let volumes = self.template.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        templated.chain(volumes.filter_map(move |volume| {
            let template = volume.ephemeral.as_ref()?.volume_claim_template.as_ref()?;
            Some((format!("{pod_name}-{}", volume.name), Some(&template.spec)))
        }))
    }
}

/// A pod that is yet to be created is a workload of one.
impl From<Pod> for Workload {
    fn from(pod: Pod) -> Self {
        let template = PodTemplateSpec { metadata: Some(pod.metadata.clone()), spec: pod.spec };
        Self::new::<Pod>(ObjectMeta { owner_references: None, ..pod.metadata }, template, None)
    }
}

impl From<Deployment> for Workload {
    fn from(object: Deployment) -> Self {
        let spec = object.spec.unwrap_or_default();
        Self::new::<Deployment>(object.metadata, spec.template, spec.replicas)
    }
}

impl From<ReplicaSet> for Workload {
    fn from(object: ReplicaSet) -> Self {
        let spec = object.spec.unwrap_or_default();
        Self::new::<ReplicaSet>(object.metadata, spec.template.unwrap_or_default(), spec.replicas)
    }
}

impl From<ReplicationController> for Workload {
    fn from(object: ReplicationController) -> Self {
        let spec = object.spec.unwrap_or_default();
        Self::new::<ReplicationController>(object.metadata, spec.template.unwrap_or_default(), spec.replicas)
    }
}

impl From<StatefulSet> for Workload {
    fn from(object: StatefulSet) -> Self {
        let spec = object.spec.unwrap_or_default();
        Self {
            first_ordinal: spec.ordinals.and_then(|ordinals| ordinals.start).unwrap_or(0),
            claim_templates: spec.volume_claim_templates.unwrap_or_default(),
            ..Self::new::<StatefulSet>(object.metadata, spec.template, spec.replicas)
        }
    }
}

impl From<Job> for Workload {
    fn from(object: Job) -> Self {
        let status = object.status.unwrap_or_default();
        let ended = (status.conditions.iter().flatten()).any(|condition| {
            matches!(&*condition.type_, "Complete" | "Failed") && condition.status == "True"
        });
        Self::job::<Job>(
            object.metadata,
            object.spec.unwrap_or_default(),
            status.succeeded.unwrap_or(0),
            !ended,
        )
    }
}

/// A manifest counts as one run. In a cluster, the runs are its Jobs.
impl From<CronJob> for Workload {
    fn from(object: CronJob) -> Self {
        let spec = object.spec.unwrap_or_default();
        let active = spec.suspend != Some(true) && object.metadata.resource_version.is_none();
        Self::job::<CronJob>(object.metadata, spec.job_template.spec.unwrap_or_default(), 0, active)
    }
}

/// The workloads that a pod counts towards: its owner and, for a Deployment's pod, the Deployment.
pub(super) fn owners(pod: &Value) -> Vec<Identity> {
    let metadata = &pod["metadata"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let owner = &metadata["ownerReferences"][0];
    let (namespace, name) = (text(&metadata["namespace"]), text(&owner["name"]));
    let suffix = format!("-{}", text(&metadata["labels"]["pod-template-hash"]));
    let deployment =
        name.strip_suffix(&suffix).map(|name| ("Deployment".into(), namespace.clone(), name.into()));
    deployment.into_iter().chain([(text(&owner["kind"]), namespace, name)]).collect()
}

/// The objects through which the API server changes a new pod's size or place.
#[derive(Default)]
pub(super) struct Admission {
    pub limit_ranges: Vec<LimitRange>,
    pub runtime_classes: BTreeMap<String, RuntimeClass>,
}

impl Admission {
    pub fn apply(&self, namespace: &str, spec: &mut PodSpec) {
        let ranges =
            self.limit_ranges.iter().filter(|range| range.metadata.namespace.as_deref() == Some(namespace));
        let items = ranges.flat_map(|range| range.spec.iter().flat_map(|spec| &spec.limits));
        for item in items.filter(|item| item.type_ == "Container") {
            // A range without a default request falls back on its default limit, then its bounds.
            let defaults = [&item.default_request, &item.default, &item.max, &item.min];
            for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
                let resources = container.resources.get_or_insert_default();
                for (name, amount) in defaults.into_iter().flatten().flatten() {
                    if resources.limits.as_ref().is_none_or(|limits| !limits.contains_key(name)) {
                        resources
                            .requests
                            .get_or_insert_default()
                            .entry(name.clone())
                            .or_insert(amount.clone());
                    }
                }
            }
        }
        let Some(class) = spec.runtime_class_name.as_ref().and_then(|name| self.runtime_classes.get(name))
        else {
            return;
        };
        spec.overhead = spec.overhead.take().or_else(|| class.overhead.as_ref()?.pod_fixed.clone());
        if let Some(scheduling) = class.scheduling.clone() {
            spec.node_selector.get_or_insert_default().extend(scheduling.node_selector.unwrap_or_default());
            spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.unwrap_or_default());
        }
    }
}
