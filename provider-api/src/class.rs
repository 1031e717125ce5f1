use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};
use smol_str::SmolStr;

use crate::{InstanceType, LabelChoice, Price};

/// A node class as it is stored in the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeClass {
    pub name: SmolStr,
    pub uid: SmolStr,
    pub generation: i64,
    pub spec: Value,
    /// What the last resolution stored, or null. It outlives the process.
    pub status: Value,
}

/// What a node must know of the cluster in order to join it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterFacts {
    /// The API server's minor version, such as `1.34`.
    pub kubernetes_version: String,
    /// The API server's certificate authority: PEM, in base64.
    pub ca_bundle: Option<String>,
    /// The address of the cluster's DNS service.
    pub dns_address: Option<String>,
}

/// The result of resolving a node class.
#[derive(Clone, Debug, Default)]
pub struct Resolution {
    /// The core adds `Ready`, which is true when all of these are. The first false one is
    /// reported to users as the cause, so list causes before their effects.
    pub conditions: Vec<ClassCondition>,
    /// Status fields other than `conditions`. A null removes its field.
    pub status: Map<String, Value>,
    /// Problems that don't stop launches. Each becomes a warning event on the class.
    pub notices: Vec<Notice>,
    /// Present exactly when every condition is true.
    pub class: Option<ResolvedClass>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassCondition {
    pub name: SmolStr,
    /// Why the condition is false, if it is.
    pub problem: Option<Notice>,
}

impl ClassCondition {
    pub fn met(name: &str) -> Self {
        Self { name: name.into(), problem: None }
    }

    pub fn failed(name: &str, reason: &str, message: impl Into<String>) -> Self {
        Self { name: name.into(), problem: Some(Notice::new(reason, message)) }
    }
}

/// Something that a user should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// One word in UpperCamelCase, from a fixed set.
    pub reason: SmolStr,
    /// What is wrong, and what to do about it.
    pub message: String,
}

impl Notice {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

/// A node class that can launch. Start from [`ResolvedClass::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResolvedClass {
    pub name: SmolStr,
    /// Types with distinct names. Sold-out ones stay listed.
    pub instance_types: Vec<Arc<InstanceType>>,
    pub label_choices: Vec<LabelChoice>,
    /// What each node costs beyond its offering, such as its disks.
    pub surcharge: Price,
    /// A stable digest of the fields whose change replaces nodes. `None` if no field does.
    pub spec_hash: Option<String>,
    /// Names the recipe of `spec_hash`. Nodes that were hashed by another recipe are stamped
    /// again, not replaced.
    pub spec_hash_version: SmolStr,
    /// A stable digest of all that decides a node's real size, such as its image and kubelet
    /// settings. What the core learns from real nodes is kept under it.
    pub node_fingerprint: String,
    /// Annotations for the claims that are launched from this class.
    pub claim_annotations: BTreeMap<String, String>,
    detail: Arc<dyn Any + Send + Sync>,
}

impl ResolvedClass {
    /// `detail` is the provider's own, to read back in `prepare` and `drift`.
    pub fn new(name: &str, instance_types: Vec<Arc<InstanceType>>, detail: impl Any + Send + Sync) -> Self {
        Self {
            name: name.into(),
            instance_types,
            label_choices: Vec::new(),
            surcharge: Price::ZERO,
            spec_hash: None,
            spec_hash_version: SmolStr::new_static("tenon-1"),
            node_fingerprint: String::new(),
            claim_annotations: BTreeMap::new(),
            detail: Arc::new(detail),
        }
    }

    pub fn detail<T: Any>(&self) -> Option<&T> {
        self.detail.downcast_ref()
    }

    pub fn instance_type(&self, name: &str) -> Option<&Arc<InstanceType>> {
        self.instance_types.iter().find(|instance_type| instance_type.name == name)
    }
}
