use kube::core::ApiResource;
use tenon_provider_api::ProviderInfo;

use crate::options::FeatureGates;

/// A kind of object that the controller reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    NodePool,
    NodeClaim,
    NodeClass,
    NodeOverlay,
    CapacityBuffer,
    Node,
    Pod,
    DaemonSet,
    ReplicaSet,
    StatefulSet,
    Deployment,
    PodTemplate,
    Namespace,
    PodDisruptionBudget,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    CsiNode,
    VolumeAttachment,
    ConfigMap,
    Service,
    Lease,
    Event,
    CustomResourceDefinition,
}

impl Kind {
    /// The kinds that make up the cluster state.
    pub fn watched(gates: &FeatureGates) -> Vec<Self> {
        use Kind::*;
        let mut kinds = vec![
            NodePool,
            NodeClaim,
            NodeClass,
            Node,
            Pod,
            DaemonSet,
            ReplicaSet,
            StatefulSet,
            Namespace,
            PodDisruptionBudget,
            PersistentVolume,
            PersistentVolumeClaim,
            StorageClass,
            CsiNode,
            VolumeAttachment,
        ];
        kinds.extend(gates.node_overlay.then_some(NodeOverlay));
        if gates.capacity_buffer {
            kinds.extend([CapacityBuffer, Deployment, PodTemplate]);
        }
        kinds
    }

    /// Whether the leader's decisions are recorded in objects of this watched kind.
    pub fn is_written_by_the_leader(self) -> bool {
        matches!(self, Self::NodePool | Self::NodeClaim | Self::NodeClass | Self::Node)
    }

    pub fn is_namespaced(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            NodePool
                | NodeClaim
                | NodeClass
                | NodeOverlay
                | Node
                | Namespace
                | PersistentVolume
                | StorageClass
                | CsiNode
                | VolumeAttachment
                | CustomResourceDefinition
        )
    }

    pub fn resource(self, provider: &ProviderInfo) -> ApiResource {
        let class = &provider.node_class;
        let (group, version, kind, plural) = match self {
            Self::NodePool => ("karpenter.sh", "v1", "NodePool", "nodepools"),
            Self::NodeClaim => ("karpenter.sh", "v1", "NodeClaim", "nodeclaims"),
            Self::NodeClass => (&*class.group, &*class.version, &*class.kind, &*class.plural),
            Self::NodeOverlay => ("karpenter.sh", "v1alpha1", "NodeOverlay", "nodeoverlays"),
            Self::CapacityBuffer => ("autoscaling.x-k8s.io", "v1beta1", "CapacityBuffer", "capacitybuffers"),
            Self::Node => ("", "v1", "Node", "nodes"),
            Self::Pod => ("", "v1", "Pod", "pods"),
            Self::DaemonSet => ("apps", "v1", "DaemonSet", "daemonsets"),
            Self::ReplicaSet => ("apps", "v1", "ReplicaSet", "replicasets"),
            Self::StatefulSet => ("apps", "v1", "StatefulSet", "statefulsets"),
            Self::Deployment => ("apps", "v1", "Deployment", "deployments"),
            Self::PodTemplate => ("", "v1", "PodTemplate", "podtemplates"),
            Self::Namespace => ("", "v1", "Namespace", "namespaces"),
            Self::PodDisruptionBudget => ("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Self::PersistentVolume => ("", "v1", "PersistentVolume", "persistentvolumes"),
            Self::PersistentVolumeClaim => ("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Self::StorageClass => ("storage.k8s.io", "v1", "StorageClass", "storageclasses"),
            Self::CsiNode => ("storage.k8s.io", "v1", "CSINode", "csinodes"),
            Self::VolumeAttachment => ("storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments"),
            Self::ConfigMap => ("", "v1", "ConfigMap", "configmaps"),
            Self::Service => ("", "v1", "Service", "services"),
            Self::Lease => ("coordination.k8s.io", "v1", "Lease", "leases"),
            Self::Event => ("", "v1", "Event", "events"),
            Self::CustomResourceDefinition => {
                ("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions")
            }
        };
        ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: if group.is_empty() { version.into() } else { format!("{group}/{version}") },
            kind: kind.into(),
            plural: plural.into(),
        }
    }
}
