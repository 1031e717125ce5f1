//! Pods, reduced to what decides where they can run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_provider_api::{Labels, QuantityError, Requirement, Resources, SmolStr, Taint, TaintEffect};

/// One pod. Cloning it allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// `NAMESPACE/NAME`. The planner only hands it back.
    pub name: SmolStr,
    /// Share one `Arc` among equal shapes: the planner reads each distinct pointer once.
    pub shape: Arc<PodShape>,
    /// Labels that tell it from its siblings, such as a StatefulSet's pod index.
    pub own_labels: Option<Arc<Labels>>,
    pub volumes: Option<Arc<Volumes>>,
    /// It still holds its resources, but no longer counts for topology spread.
    pub terminating: bool,
}

impl Pod {
    pub fn new(name: impl Into<SmolStr>, shape: Arc<PodShape>) -> Self {
        Self { name: name.into(), shape, own_labels: None, volumes: None, terminating: false }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let own = self.own_labels.as_ref().and_then(|labels| labels.get(key));
        own.or_else(|| self.shape.labels.get(key)).map(SmolStr::as_str)
    }
}

/// What the replicas of a workload have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodShape {
    pub namespace: SmolStr,
    pub labels: Labels,
    /// The effective request. The pod's one slot of `pods` is implied.
    pub requests: Resources,
    pub rules: Rules,
    /// The name of the DaemonSet that owns the pod.
    pub daemon_set: Option<SmolStr>,
    /// Why no node should be launched for such a pod.
    pub problem: Option<PodProblem>,
}

/// Requirements that must all hold on a node.
pub type NodeTerm = Vec<Requirement>;

/// The key under which a `matchFields` requirement on the node's name stands in a [`NodeTerm`].
/// It is no valid label key.
pub const NODE_NAME_FIELD: &str = "field metadata.name";

/// Where a pod may run, and where it would rather run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rules {
    pub node_selector: NodeTerm,
    /// Alternatives, of which one must hold unless there are none. New nodes follow the first that can.
    pub node_affinity: Vec<NodeTerm>,
    pub preferred_nodes: Vec<PreferredNodes>,
    pub tolerations: Vec<Toleration>,
    pub spreads: Vec<Spread>,
    pub affinities: Vec<PodTerm>,
    pub anti_affinities: Vec<PodTerm>,
    pub host_ports: Vec<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PreferredNodes {
    pub weight: i32,
    pub term: NodeTerm,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Toleration {
    /// Empty for every key.
    pub key: SmolStr,
    /// `None` for every value.
    pub value: Option<SmolStr>,
    /// `None` for every effect.
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

/// A topology spread constraint. It counts pods in its owner's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spread {
    pub key: SmolStr,
    /// With `matchLabelKeys` merged in.
    pub selector: Vec<Requirement>,
    pub max_skew: u32,
    pub min_domains: u32,
    /// False for `ScheduleAnyway`.
    pub required: bool,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

impl Spread {
    /// A hard constraint with Kubernetes' defaults.
    pub fn new(key: &str, max_skew: u32, selector: Vec<Requirement>) -> Self {
        Self {
            key: key.into(),
            selector,
            max_skew,
            min_domains: 1,
            required: true,
            honors_node_affinity: true,
            honors_taints: false,
        }
    }
}

/// A term of pod affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodTerm {
    pub key: SmolStr,
    pub pods: PodSelector,
    /// `None` for a required term.
    pub weight: Option<i32>,
}

/// Pods with certain labels, in the namespaces that are listed or selected.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodSelector {
    pub labels: Vec<Requirement>,
    pub namespaces: Vec<SmolStr>,
    pub namespace_labels: Option<Vec<Requirement>>,
}

impl PodSelector {
    pub fn in_namespace(namespace: &str, labels: Vec<Requirement>) -> Self {
        Self { labels, namespaces: vec![namespace.into()], namespace_labels: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub protocol: SmolStr,
    pub port: i32,
    /// `None` for every address.
    pub address: Option<SmolStr>,
}

impl HostPort {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// What a pod's persistent volumes ask of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Volumes {
    /// For each volume that is tied to a place, its alternatives.
    pub topology: Vec<Vec<NodeTerm>>,
    pub attachments: Vec<Attachment>,
    pub problem: Option<PodProblem>,
}

/// A volume that counts against a node's limit for its CSI driver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Attachment {
    pub driver: SmolStr,
    /// `NAMESPACE/NAME` of the claim.
    pub claim: SmolStr,
}

/// The resource under which an instance type's allocatable states its attach limit for a CSI driver.
pub fn attach_limit_resource(driver: &str) -> String {
    format!("attachable-volumes-csi-{driver}")
}

/// Something about a pod that no new node would mend.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
pub enum PodProblem {
    #[error("it claims devices through dynamic resource allocation, which Tenon does not plan for")]
    ResourceClaims,
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error("{value:?} is not a valid {field}")]
    Invalid { field: SmolStr, value: String },
    #[error("its PersistentVolumeClaim {claim} does not exist")]
    ClaimMissing { claim: SmolStr },
    #[error("its PersistentVolumeClaim {claim} is being deleted")]
    ClaimDeleting { claim: SmolStr },
    #[error("its PersistentVolumeClaim {claim} has lost its volume")]
    ClaimLost { claim: SmolStr },
    #[error(
        "its PersistentVolumeClaim {claim} is unbound, and must be bound before the pod can be scheduled"
    )]
    ClaimUnbound { claim: SmolStr },
    #[error("the PersistentVolume {volume} of its claim {claim} does not exist")]
    VolumeMissing { claim: SmolStr, volume: SmolStr },
    #[error("the StorageClass {class} of its claim {claim} does not exist")]
    StorageClassMissing { claim: SmolStr, class: SmolStr },
}

impl PodProblem {
    /// A stable name, for events and metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::ResourceClaims => "ResourceClaims",
            Self::Quantity(_) | Self::Invalid { .. } => "InvalidPod",
            Self::StorageClassMissing { .. } => "StorageClassMissing",
            _ => "VolumeNotReady",
        }
    }
}
