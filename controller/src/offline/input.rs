//! Reads objects one by one into the controller's cluster state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::core::ApiResource;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_provider_api::{ProviderInfo, SmolStr};

use super::findings::Findings;
use super::schema::Schema;
use super::workloads::{Admission, Identity, Workload, owners};
use super::{Settings, checks, volumes};
use crate::engine::Engine;
use crate::manifest::{Manifest, closest};
use crate::state::{Cluster, Kind, Observation};
use crate::{FeatureGates, Options};

/// The kinds that the cluster state holds.
pub(super) fn state_kinds() -> Vec<Kind> {
    let gates =
        FeatureGates { node_overlay: true, capacity_buffer: true, ..Options::default().feature_gates };
    Kind::watched(&gates)
}

/// Objects on their way into a cluster state.
pub struct Input {
    pub(super) info: Arc<ProviderInfo>,
    pub(super) settings: Settings,
    /// A live cluster is whole, so nothing about it is assumed.
    pub(super) is_live: bool,
    pub(super) cluster: Cluster,
    pub(super) findings: Findings,
    pub(super) workloads: BTreeMap<Identity, (Workload, Manifest)>,
    pub(super) daemons: BTreeMap<Identity, DaemonSet>,
    /// The live pods that each workload already has.
    pub(super) replicas: BTreeMap<Identity, BTreeSet<String>>,
    /// The least and the most replicas that a HorizontalPodAutoscaler allows its target.
    pub(super) scale_limits: BTreeMap<Identity, (i64, i64)>,
    pub(super) admission: Admission,
    pub(super) storage: volumes::Facts,
    /// To point at, if the controller refuses one.
    pub(super) pools: BTreeMap<SmolStr, Manifest>,
    /// How many objects of each kind that has no bearing on nodes were passed over.
    pub(super) skipped: BTreeMap<String, usize>,
    resources: Vec<(Kind, ApiResource)>,
    crds: Vec<Value>,
    schemas: BTreeMap<String, Schema>,
}

/// Whether an API server has accepted the object.
pub(super) fn is_stored(manifest: &Manifest) -> bool {
    let metadata = &manifest.value["metadata"];
    metadata.get("resourceVersion").or(metadata.get("uid")).is_some_and(|value| value != "")
}

impl Input {
    pub fn from_cluster(info: ProviderInfo, settings: &Settings) -> Self {
        Self { is_live: true, ..Self::from_files(info, settings) }
    }

    pub fn from_files(info: ProviderInfo, settings: &Settings) -> Self {
        let info = Arc::new(info);
        Self {
            cluster: Engine::new(info.clone(), Arc::new(settings.options()), 0).cluster,
            settings: settings.clone(),
            is_live: false,
            resources: state_kinds().into_iter().map(|kind| (kind, kind.resource(&info))).collect(),
            crds: crate::api::crds(&info),
            info,
            findings: Findings::default(),
            workloads: BTreeMap::new(),
            daemons: BTreeMap::new(),
            replicas: BTreeMap::new(),
            scale_limits: BTreeMap::new(),
            admission: Admission::default(),
            storage: volumes::Facts::default(),
            pools: BTreeMap::new(),
            skipped: BTreeMap::new(),
            schemas: BTreeMap::new(),
        }
    }

    /// Adds an object. It replaces an earlier one of its name, as `kubectl apply` would.
    pub fn add(&mut self, mut manifest: Manifest) {
        let (group, kind) = (manifest.group().to_owned(), manifest.kind().to_owned());
        let known =
            self.resources.iter().find(|(_, resource)| resource.kind == kind && resource.group == group);
        let state_kind = known.map(|(kind, _)| *kind);
        if let Some((_, resource)) =
            known.filter(|(_, resource)| resource.api_version != manifest.api_version())
        {
            return self.findings.error(
                &manifest,
                "apiVersion",
                checks::outdated(&manifest, &resource.api_version),
            );
        }
        let others = matches!(
            (&*group, &*kind),
            ("batch", "Job" | "CronJob")
                | ("", "ReplicationController" | "LimitRange")
                | ("node.k8s.io", "RuntimeClass")
                | ("autoscaling", "HorizontalPodAutoscaler")
        );
        if state_kind.is_none() && !others {
            return self.skip(&manifest);
        }
        if self.identify(&mut manifest, state_kind.is_none_or(Kind::is_namespaced)).is_some()
            && self.read(&mut manifest, &kind, state_kind).is_some()
            && let Some(kind) = state_kind
        {
            self.store(kind, manifest);
        }
    }

    fn skip(&mut self, manifest: &Manifest) {
        let (group, kind) = (manifest.group(), manifest.kind());
        let in_group = || self.resources.iter().filter(|(_, it)| it.group == group).map(|(_, it)| &*it.kind);
        let same_kind = self.resources.iter().find(|(_, resource)| resource.kind == kind);
        // Others' groups have dots, and may use a name such as Deployment for a kind of their own.
        let wrong_group =
            !group.contains('.') || group == "karpenter.sh" || group == self.info.node_class.group;
        let all_known = matches!(group, "karpenter.sh" | "apps" | "batch") && kind != "ControllerRevision";
        let meant = match group {
            "" => in_group().find(|known| known.eq_ignore_ascii_case(kind)),
            _ => closest(kind, in_group()),
        };
        if (group, kind) == ("karpenter.sh", "Provisioner") {
            self.findings.error(
                manifest,
                "kind",
                "Provisioners are not served; convert it to a karpenter.sh/v1 NodePool",
            );
        } else if let Some((_, resource)) = same_kind.filter(|_| wrong_group) {
            self.findings.error(manifest, "apiVersion", checks::outdated(manifest, &resource.api_version));
        } else if let Some(meant) = meant {
            self.findings.error(manifest, "kind", format!("unknown kind; write `{meant}`"));
        } else if all_known {
            self.findings.error(manifest, "kind", format!("{} has no such kind", manifest.api_version()));
        } else if manifest.value["spec"]["template"]["spec"]["containers"].is_array() {
            self.findings.warn(
                manifest,
                "",
                "this kind's pods are not planned for; add them as a Deployment or a Job",
            );
        } else {
            *self.skipped.entry(kind.to_owned()).or_default() += 1;
        }
    }

    /// Gives the object the name and the namespace that it would have in a cluster.
    fn identify(&mut self, manifest: &mut Manifest, namespaced: bool) -> Option<()> {
        let metadata = &manifest.value["metadata"];
        if metadata.get("name").is_none()
            && let Some(prefix) = metadata["generateName"].as_str()
        {
            // Each such object is a new one.
            manifest.value["metadata"]["name"] = format!("{prefix}{}", self.workloads.len()).into();
        }
        if manifest.name().is_empty() {
            self.findings.error(manifest, "metadata.name", "needs a name, written as a string");
            return None;
        }
        if namespaced && manifest.value["metadata"].get("namespace").is_none_or(|namespace| namespace == "") {
            manifest.value["metadata"]["namespace"] = "default".into();
        }
        Some(())
    }

    /// Checks the object and notes what the cluster state does not keep. `None` if the state is not to get it.
    fn read(&mut self, manifest: &mut Manifest, kind: &str, state_kind: Option<Kind>) -> Option<()> {
        const TEMPLATE: &str = "spec.template.spec";
        match (state_kind, kind) {
            _ if self.is_live => Some(()),
            (Some(Kind::NodeClaim), _) => Some(()),
            (
                Some(kind @ (Kind::NodePool | Kind::NodeClass | Kind::NodeOverlay | Kind::CapacityBuffer)),
                _,
            ) => self.custom_resource(kind, manifest),
            (_, "Pod") => self.pod(manifest),
            (_, "Deployment") => self.workload::<Deployment>(manifest, TEMPLATE),
            (_, "StatefulSet") => self.workload::<StatefulSet>(manifest, TEMPLATE),
            // A Deployment keeps old ReplicaSets by the thousand.
            (_, "ReplicaSet") if is_stored(manifest) && manifest.value["spec"]["replicas"] == 0 => None,
            (_, "ReplicaSet") => self.workload::<ReplicaSet>(manifest, TEMPLATE),
            (_, "ReplicationController") => self.workload::<core::ReplicationController>(manifest, TEMPLATE),
            (_, "Job") => self.workload::<Job>(manifest, TEMPLATE),
            (_, "CronJob") => self.workload::<CronJob>(manifest, "spec.jobTemplate.spec.template.spec"),
            (_, "DaemonSet") => self.daemon_set(manifest),
            (_, "HorizontalPodAutoscaler") => self.autoscaler(manifest),
            (_, "LimitRange") => self.built_in(manifest).map(|range| self.admission.limit_ranges.push(range)),
            (_, "RuntimeClass") => {
                let class = self.built_in::<RuntimeClass>(manifest)?;
                self.admission.runtime_classes.insert(manifest.name().into(), class).map(drop)
            }
            (_, "PersistentVolumeClaim") => self.volume_claim(manifest),
            (_, "PersistentVolume") => {
                let volume = self.built_in::<core::PersistentVolume>(manifest)?;
                if let Some(claim) = volume.spec.and_then(|spec| spec.claim_ref) {
                    let key = format!(
                        "{}/{}",
                        claim.namespace.as_deref().unwrap_or("default"),
                        claim.name.unwrap_or_default()
                    );
                    self.storage.reserved.insert(key.into(), manifest.name().into());
                }
                Some(())
            }
            (_, "StorageClass") => {
                self.built_in::<StorageClass>(manifest)?;
                if manifest.value["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
                    == "true"
                {
                    self.storage.default_class = Some(manifest.name().into());
                }
                Some(())
            }
            (_, "PodDisruptionBudget") => {
                // A budget that no controller has counted yet is taken to have healthy pods.
                if self.built_in::<PodDisruptionBudget>(manifest)?.status.is_none() {
                    let never = ["0", "\"0%\""]
                        .contains(&&*manifest.value["spec"]["maxUnavailable"].to_string())
                        || manifest.value["spec"]["minAvailable"] == "100%";
                    manifest.value["status"] = json!({"disruptionsAllowed": i32::from(!never)});
                }
                Some(())
            }
            (_, "Node") if !is_stored(manifest) => self.node(manifest),
            (_, "CSINode") => self.built_in::<CSINode>(manifest).map(drop),
            _ => Some(()),
        }
    }

    fn store(&mut self, kind: Kind, mut manifest: Manifest) {
        // Here the order of the input decides which copy of an object counts.
        if let Some(metadata) = manifest.value["metadata"].as_object_mut() {
            metadata.remove("resourceVersion");
        }
        let observation = Observation::present(kind, &manifest.value);
        if let Some(error) = observation.error() {
            let (path, cause) =
                error.split_once(": ").filter(|(path, _)| !path.contains(' ')).unwrap_or(("", error));
            return self.findings.error(&manifest, path, cause);
        }
        if kind == Kind::NodePool {
            self.pools.insert(observation.key.clone(), manifest);
        }
        self.cluster.apply(observation);
    }

    fn custom_resource(&mut self, kind: Kind, manifest: &mut Manifest) -> Option<()> {
        let crd = self.crds.iter().find(|crd| crd["spec"]["names"]["kind"] == manifest.kind())?;
        let mut versions = crd["spec"]["versions"].as_array()?.iter();
        let version =
            versions.find(|version| manifest.api_version().rsplit('/').next() == version["name"].as_str())?;
        let schema = self.schemas.entry(manifest.kind().into());
        let schema = schema.or_insert_with(|| Schema::custom(version["schema"]["openAPIV3Schema"].clone()));
        if !schema.admit(manifest, &mut self.findings) {
            return None;
        }
        let (class, ours) =
            (&manifest.value["spec"]["template"]["spec"]["nodeClassRef"], &self.info.node_class);
        if kind == Kind::NodePool && (class["group"] != *ours.group || class["kind"] != *ours.kind) {
            let message = format!("left out, since its node class is not a {} {}", ours.group, ours.kind);
            self.findings.warn(manifest, "spec.template.spec.nodeClassRef", message);
            return None;
        }
        // In a node class, a variable stands for a name or a tag that decides nothing offline.
        let matters: &[&str] = match kind {
            Kind::NodePool => &["spec.template.spec.requirements"],
            Kind::NodeOverlay => &["spec"],
            _ => &[],
        };
        let before = self.findings.count();
        matters.iter().for_each(|path| checks::variables(manifest, path, &mut self.findings));
        (self.findings.count() == before).then_some(())
    }

    fn built_in<T: DeserializeOwned + JsonSchema>(&mut self, manifest: &mut Manifest) -> Option<T> {
        if !is_stored(manifest) {
            let schema = self.schemas.entry(manifest.kind().into()).or_insert_with(Schema::built_in::<T>);
            schema.admit(manifest, &mut self.findings).then_some(())?;
        }
        self.findings.typed(manifest)
    }

    fn workload<T>(&mut self, manifest: &mut Manifest, spec_path: &str) -> Option<()>
    where
        T: DeserializeOwned + JsonSchema + Into<Workload>,
    {
        let workload: Workload = self.built_in::<T>(manifest)?.into();
        if workload.replicas < 0 {
            let field = if manifest.kind().ends_with("Job") { "spec.parallelism" } else { "spec.replicas" };
            self.findings.error(manifest, field, "cannot be negative");
            return None;
        }
        let stored = is_stored(manifest);
        if !stored {
            checks::pod_spec(manifest, spec_path, &workload.template, &mut self.findings);
        }
        let replaced = self.workloads.insert(workload.identity(), (workload, manifest.without_spec()));
        if let Some((_, earlier)) = replaced.filter(|(_, earlier)| !is_stored(earlier) && !stored) {
            let earlier = earlier.location();
            if earlier != manifest.location() {
                self.findings.warn(
                    manifest,
                    "",
                    format!("replaces the object of the same name at {earlier}"),
                );
            }
        }
        Some(())
    }

    fn pod(&mut self, manifest: &mut Manifest) -> Option<()> {
        let pod = &manifest.value;
        let exists =
            is_stored(manifest) || pod["spec"]["nodeName"].is_string() || pod["status"]["phase"].is_string();
        if !exists {
            self.workload::<core::Pod>(manifest, "spec");
            return None;
        }
        let finished = pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
        if !finished && pod["metadata"].get("deletionTimestamp").is_none() {
            for owner in owners(pod) {
                self.replicas.entry(owner).or_default().insert(manifest.name().into());
            }
        }
        if !is_stored(manifest) {
            let workload = Workload::from(self.built_in::<core::Pod>(manifest)?);
            checks::pod_spec(manifest, "spec", &workload.template, &mut self.findings);
        }
        Some(())
    }

    /// A node that was written by hand is taken to work, where it does not say.
    fn node(&mut self, manifest: &mut Manifest) -> Option<()> {
        let node = self.built_in::<core::Node>(manifest)?;
        if node.spec.is_none_or(|spec| spec.provider_id.is_none()) {
            manifest.value["spec"]["providerID"] = format!("offline:///{}", manifest.name()).into();
        }
        let Some(status) =
            node.status.filter(|status| status.allocatable.is_some() || status.capacity.is_some())
        else {
            self.findings.error(manifest, "status", "needs `allocatable`, to say what the node can hold");
            return None;
        };
        let sizes = [
            ("allocatable", &status.allocatable, &status.capacity),
            ("capacity", &status.capacity, &status.allocatable),
        ];
        for (field, own, other) in sizes {
            manifest.value["status"][field] = json!(own.as_ref().or(other.as_ref()));
        }
        if status.conditions.is_none() {
            manifest.value["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        }
        Some(())
    }

    fn daemon_set(&mut self, manifest: &mut Manifest) -> Option<()> {
        let daemon = self.built_in::<DaemonSet>(manifest)?;
        if !is_stored(manifest) {
            let template = daemon.spec.as_ref().map(|spec| spec.template.clone()).unwrap_or_default();
            checks::pod_spec(manifest, "spec.template.spec", &template, &mut self.findings);
        }
        self.daemons
            .insert(("DaemonSet".into(), manifest.namespace()?.into(), manifest.name().into()), daemon);
        None
    }

    fn autoscaler(&mut self, manifest: &Manifest) -> Option<()> {
        let spec = &manifest.value["spec"];
        let target = &spec["scaleTargetRef"];
        let target =
            (target["kind"].as_str()?.into(), manifest.namespace()?.into(), target["name"].as_str()?.into());
        let mut bound = |field: &str, default: i64| match spec.get(field).map(Value::as_i64) {
            Some(None) => {
                self.findings.error(
                    manifest,
                    &format!("spec.{field}"),
                    format!("expected a whole number, found {}", spec[field]),
                );
                default
            }
            stated => stated.flatten().unwrap_or(default),
        };
        let limits = (bound("minReplicas", 1), bound("maxReplicas", i64::MAX));
        self.scale_limits.insert(target, limits).map(drop)
    }

    fn volume_claim(&mut self, manifest: &mut Manifest) -> Option<()> {
        let claim = self.built_in::<core::PersistentVolumeClaim>(manifest)?;
        if is_stored(manifest) {
            self.storage
                .stored_claims
                .insert(format!("{}/{}", manifest.namespace()?, manifest.name()).into());
        } else if claim.spec.is_some_and(|spec| spec.volume_name.is_some()) {
            manifest.value["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
        }
        Some(())
    }
}
