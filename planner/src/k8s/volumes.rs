//! From a pod's claims to the places where its volumes are, or can be made.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PodSpec};
use k8s_openapi::api::storage::v1 as storage;
use tenon_provider_api::{Operator, Requirement, SmolStr, labels};

use super::rules::node_terms;
use crate::{Attachment, NodeTerm, PodProblem, Volumes};

/// The claims that a pod mounts, each as `NAMESPACE/NAME`.
pub fn claim_names(namespace: &str, pod_name: &str, spec: &PodSpec) -> Vec<SmolStr> {
    let names = spec.volumes.iter().flatten().filter_map(|volume| match &volume.persistent_volume_claim {
        Some(source) => Some(format!("{namespace}/{}", source.claim_name)),
        None => volume.ephemeral.as_ref().map(|_| format!("{namespace}/{pod_name}-{}", volume.name)),
    });
    names.map(SmolStr::from).collect()
}

/// A node's attach limit for each driver that has one.
pub fn attach_limits(node: &storage::CSINode) -> BTreeMap<SmolStr, u32> {
    let limit = |driver: &storage::CSINodeDriver| {
        Some((SmolStr::new(&driver.name), u32::try_from(driver.allocatable.as_ref()?.count?).ok()?))
    };
    node.spec.drivers.iter().filter_map(limit).collect()
}

/// The cluster's storage objects.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// By `NAMESPACE/NAME`.
    pub claims: BTreeMap<SmolStr, Claim>,
    pub volumes: BTreeMap<SmolStr, Volume>,
    pub classes: BTreeMap<SmolStr, StorageClass>,
    /// In-tree provisioners, each with the CSI driver that now serves it.
    pub driver_aliases: BTreeMap<SmolStr, SmolStr>,
}

impl Storage {
    /// What the claims that [`claim_names`] gave ask of a node. `None` if there are none.
    pub fn resolve(&self, claims: &[SmolStr]) -> Option<Arc<Volumes>> {
        if claims.is_empty() {
            return None;
        }
        let mut volumes = Volumes::default();
        for claim in claims {
            match self.source(claim) {
                Ok(Volume { driver, topology }) => {
                    volumes.topology.extend((!topology.is_empty()).then(|| topology.clone()));
                    let driver =
                        driver.as_ref().map(|driver| self.driver_aliases.get(driver).unwrap_or(driver));
                    let attachment =
                        driver.map(|driver| Attachment { driver: driver.clone(), claim: claim.clone() });
                    volumes.attachments.extend(attachment);
                }
                Err(problem) => volumes.problem = volumes.problem.or(Some(problem)),
            }
        }
        volumes.attachments.sort();
        volumes.attachments.dedup();
        Some(Arc::new(volumes))
    }

    fn source(&self, name: &SmolStr) -> Result<&Volume, PodProblem> {
        let claim = name.clone();
        match self.claims.get(name) {
            None => Err(PodProblem::ClaimMissing { claim }),
            Some(Claim::Deleting) => Err(PodProblem::ClaimDeleting { claim }),
            Some(Claim::Lost) => Err(PodProblem::ClaimLost { claim }),
            Some(Claim::Binding | Claim::Unbound { class: None }) => Err(PodProblem::ClaimUnbound { claim }),
            Some(Claim::Bound { volume, .. }) => {
                self.volumes.get(volume).ok_or(PodProblem::VolumeMissing { claim, volume: volume.clone() })
            }
            Some(Claim::Unbound { class: Some(class) }) => match self.classes.get(class) {
                None => Err(PodProblem::StorageClassMissing { claim, class: class.clone() }),
                Some(class) if class.waits_for_consumer => Ok(&class.volume),
                Some(_) => Err(PodProblem::ClaimUnbound { claim }),
            },
        }
    }
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    Unbound {
        class: Option<SmolStr>,
    },
    /// It names a volume, but the binding is not complete.
    Binding,
    Bound {
        volume: SmolStr,
        /// Whether only one pod may use it at a time.
        is_exclusive: bool,
    },
    Lost,
    Deleting,
}

impl From<&PersistentVolumeClaim> for Claim {
    fn from(claim: &PersistentVolumeClaim) -> Self {
        let annotation = |key: &str| claim.metadata.annotations.as_ref()?.get(key);
        let named = |name: Option<&String>| name.filter(|name| !name.is_empty()).map(SmolStr::new);
        let spec = claim.spec.as_ref();
        if claim.metadata.deletion_timestamp.is_some() {
            return Self::Deleting;
        }
        if claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Lost")) {
            return Self::Lost;
        }
        match named(spec.and_then(|spec| spec.volume_name.as_ref())) {
            Some(volume) if annotation("pv.kubernetes.io/bind-completed").is_some() => {
                let mut modes = spec.into_iter().flat_map(|spec| spec.access_modes.iter().flatten());
                Self::Bound { volume, is_exclusive: modes.any(|mode| mode == "ReadWriteOncePod") }
            }
            Some(_) => Self::Binding,
            None => {
                let legacy = annotation("volume.beta.kubernetes.io/storage-class");
                Self::Unbound { class: named(legacy.or_else(|| spec?.storage_class_name.as_ref())) }
            }
        }
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub driver: Option<SmolStr>,
    /// Alternatives. Empty if any node will do.
    pub topology: Vec<NodeTerm>,
}

impl From<&PersistentVolume> for Volume {
    fn from(volume: &PersistentVolume) -> Self {
        let Some(spec) = &volume.spec else { return Self::default() };
        let migrated = || volume.metadata.annotations.as_ref()?.get("pv.kubernetes.io/migrated-to");
        let driver = spec.csi.as_ref().map(|csi| &csi.driver).or_else(migrated).map(SmolStr::new);

        let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let mut topology = required.and_then(|required| node_terms(required).ok()).unwrap_or_default();
        // Old volumes state their zones in a label, joined by two underscores.
        let label = |key: &str| volume.metadata.labels.as_ref()?.get(key);
        if topology.is_empty()
            && let Some(zones) =
                label(labels::ZONE).or_else(|| label("failure-domain.beta.kubernetes.io/zone"))
        {
            topology.push(vec![Requirement::new(labels::ZONE, Operator::In, zones.split("__"))]);
        }
        Self { driver, topology }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageClass {
    /// The volumes that it makes.
    pub volume: Volume,
    pub waits_for_consumer: bool,
}

impl From<&storage::StorageClass> for StorageClass {
    fn from(class: &storage::StorageClass) -> Self {
        let terms = class.allowed_topologies.iter().flatten().map(|term| {
            let expressions = term.match_label_expressions.iter().flatten();
            expressions.map(|it| Requirement::new(&it.key, Operator::In, &it.values)).collect()
        });
        Self {
            volume: Volume { driver: Some(SmolStr::new(&class.provisioner)), topology: terms.collect() },
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
        }
    }
}
