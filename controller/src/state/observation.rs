//! Turns an API object into the compact form that the cluster state keeps.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenon_planner::{PodShape, k8s};
use tenon_provider_api::{Labels, ProviderId, SmolStr};

use super::{
    Buffer, Claim, Class, Kind, Meta, Node, Overlay, Pod, PodDisruptionBudget, Pool, VolumeAttachment,
    Workload,
};

/// One object as it was at one resource version, or the news that it is gone.
#[derive(Debug)]
pub struct Observation {
    pub kind: Kind,
    /// `NAME`, or `NAMESPACE/NAME`.
    pub key: SmolStr,
    /// Absent for an object that comes from a file.
    pub version: Option<u64>,
    pub(super) object: Option<Object>,
}

#[derive(Debug)]
pub(super) enum Object {
    Pool(Arc<Pool>),
    Claim(Arc<Claim>),
    Class(Arc<Class>),
    Overlay(Arc<Overlay>),
    Buffer(Arc<Buffer>),
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Daemon(Arc<PodShape>),
    Workload(Workload),
    Namespace(Labels),
    Budget(PodDisruptionBudget),
    Volume(k8s::Volume),
    /// With the node that the scheduler has chosen, until the claim is bound.
    VolumeClaim(k8s::Claim, Option<SmolStr>),
    StorageClass(k8s::StorageClass),
    AttachLimits(BTreeMap<SmolStr, u32>),
    Attachment(VolumeAttachment),
    Malformed(Malformed),
}

/// An object that could not be read. It is reported and left alone, and so is its instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Malformed {
    pub uid: SmolStr,
    pub error: String,
    pub provider_id: Option<ProviderId>,
}

impl Observation {
    pub fn present(kind: Kind, object: &Value) -> Self {
        let meta = &object["metadata"];
        // The reply to the write that lifts the last finalizer still shows the object.
        let finalized =
            kind != Kind::Pod && !meta["deletionTimestamp"].is_null() && meta["finalizers"][0].is_null();
        let malformed = |error: Box<dyn Error>| {
            Some(Object::Malformed(Malformed {
                uid: meta["uid"].as_str().unwrap_or_default().into(),
                error: error.to_string(),
                provider_id: object["status"]["providerID"].as_str().map(ProviderId::from),
            }))
        };
        let parsed = if finalized { None } else { parse(kind, object).unwrap_or_else(malformed) };
        Self { object: parsed, ..Self::deleted(kind, object) }
    }

    /// A pod that stands in no cluster, such as one replica of a manifest.
    pub fn of_pod(pod: Pod) -> Self {
        Self {
            kind: Kind::Pod,
            key: pod.key().clone(),
            version: None,
            object: Some(Object::Pod(Arc::new(pod))),
        }
    }

    pub fn deleted(kind: Kind, object: &Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str();
        let name = text("name").unwrap_or_default();
        let key = match kind.is_namespaced() {
            true => format!("{}/{name}", text("namespace").unwrap_or("default")).into(),
            false => name.into(),
        };
        Self { kind, key, version: text("resourceVersion").and_then(|text| text.parse().ok()), object: None }
    }

    /// Why the object could not be read, if it could not.
    pub fn error(&self) -> Option<&str> {
        match &self.object {
            Some(Object::Malformed(malformed)) => Some(&malformed.error),
            _ => None,
        }
    }
}

fn parse(kind: Kind, object: &Value) -> Result<Option<Object>, Box<dyn Error>> {
    Ok(Some(match kind {
        Kind::NodePool => Object::Pool(read(object)?),
        Kind::NodeClaim => Object::Claim(read(object)?),
        Kind::NodeClass => Object::Class(read(object)?),
        Kind::NodeOverlay => Object::Overlay(read(object)?),
        Kind::CapacityBuffer => Object::Buffer(read(object)?),
        Kind::Node => Object::Node(Arc::new(Node::new(read(&object["metadata"])?, read(object)?)?)),
        Kind::Pod => {
            let Some(mut pod) = Pod::new(&read(object)?) else { return Ok(None) };
            // Kubernetes' own pod groups, which are newer than the types that read the rest.
            pod.needs_scheduler |=
                ["workloadRef", "schedulingGroup"].iter().any(|it| !object["spec"][it].is_null());
            Object::Pod(Arc::new(pod))
        }
        Kind::DaemonSet => Object::Daemon(Arc::new(k8s::daemon(&read(object)?))),
        Kind::ReplicaSet | Kind::StatefulSet | Kind::Deployment | Kind::PodTemplate => {
            Object::Workload(Workload::new(object)?)
        }
        Kind::Namespace => Object::Namespace(read::<Meta>(&object["metadata"])?.labels),
        Kind::PodDisruptionBudget => Object::Budget(PodDisruptionBudget::new(read(object)?)?),
        Kind::PersistentVolume => Object::Volume(k8s::Volume::from(&read(object)?)),
        Kind::PersistentVolumeClaim => {
            let claim = k8s::Claim::from(&read(object)?);
            let node = object["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str();
            let is_awaited = matches!(claim, k8s::Claim::Unbound { .. } | k8s::Claim::Binding);
            Object::VolumeClaim(claim, node.filter(|_| is_awaited).map(SmolStr::new))
        }
        Kind::StorageClass => Object::StorageClass(k8s::StorageClass::from(&read(object)?)),
        Kind::CsiNode => Object::AttachLimits(k8s::attach_limits(&read(object)?)),
        Kind::VolumeAttachment => Object::Attachment(read(&object["spec"])?),
        Kind::ConfigMap | Kind::Service | Kind::Lease | Kind::Event | Kind::CustomResourceDefinition => {
            return Ok(None);
        }
    }))
}

fn read<T: DeserializeOwned>(object: &Value) -> Result<T, serde_path_to_error::Error<serde_json::Error>> {
    // Tracking the path is slow, so only a failure pays for it.
    Deserialize::deserialize(object).or_else(|_: serde_json::Error| serde_path_to_error::deserialize(object))
}
