//! What never changes about this provider: its node class, labels and repair rules.

use std::time::Duration;

use smol_str::SmolStr;
use tenon_provider_api::{Abilities, NodeClassKind, ProviderInfo, RepairRule, labels};

/// How long a new instance may be missing from EC2's listings. AWS publishes no bound.
pub(crate) const LISTING_LAG: Duration = Duration::from_mins(2);

/// Declares label keys, and `ALL` to list them.
macro_rules! label_keys {
    ($($name:ident = $key:literal;)*) => {
        $(pub const $name: &str = $key;)*
        pub const ALL: &[&str] = &[$($name),*];
    };
}

pub(crate) mod label {
    label_keys! {
        ZONE_ID = "topology.k8s.aws/zone-id";
        CATEGORY = "karpenter.k8s.aws/instance-category";
        FAMILY = "karpenter.k8s.aws/instance-family";
        GENERATION = "karpenter.k8s.aws/instance-generation";
        SIZE = "karpenter.k8s.aws/instance-size";
        CPU = "karpenter.k8s.aws/instance-cpu";
        CPU_MANUFACTURER = "karpenter.k8s.aws/instance-cpu-manufacturer";
        CPU_CLOCK = "karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz";
        MEMORY = "karpenter.k8s.aws/instance-memory";
        LOCAL_NVME = "karpenter.k8s.aws/instance-local-nvme";
        EBS_BANDWIDTH = "karpenter.k8s.aws/instance-ebs-bandwidth";
        NETWORK_BANDWIDTH = "karpenter.k8s.aws/instance-network-bandwidth";
        GPU_NAME = "karpenter.k8s.aws/instance-gpu-name";
        GPU_MANUFACTURER = "karpenter.k8s.aws/instance-gpu-manufacturer";
        GPU_COUNT = "karpenter.k8s.aws/instance-gpu-count";
        GPU_MEMORY = "karpenter.k8s.aws/instance-gpu-memory";
        ACCELERATOR_NAME = "karpenter.k8s.aws/instance-accelerator-name";
        ACCELERATOR_MANUFACTURER = "karpenter.k8s.aws/instance-accelerator-manufacturer";
        ACCELERATOR_COUNT = "karpenter.k8s.aws/instance-accelerator-count";
        HYPERVISOR = "karpenter.k8s.aws/instance-hypervisor";
        ENCRYPTION_IN_TRANSIT = "karpenter.k8s.aws/instance-encryption-in-transit-supported";
        FLEX = "karpenter.k8s.aws/instance-capability-flex";
        TENANCY = "karpenter.k8s.aws/instance-tenancy";
        RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id";
        RESERVATION_TYPE = "karpenter.k8s.aws/capacity-reservation-type";
        RESERVATION_INTERRUPTIBLE = "karpenter.k8s.aws/capacity-reservation-interruptible";
        PLACEMENT_GROUP = "karpenter.k8s.aws/placement-group-id";
        PARTITION = "karpenter.k8s.aws/placement-group-partition";
    }
}

pub(crate) mod resource {
    pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
    pub const AMD_GPU: &str = "amd.com/gpu";
    pub const GAUDI: &str = "habana.ai/gaudi";
    pub const NEURON: &str = "aws.amazon.com/neuron";
    pub const NEURON_CORE: &str = "aws.amazon.com/neuroncore";
    pub const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";
    pub const EFA: &str = "vpc.amazonaws.com/efa";
    pub const WINDOWS_ADDRESS: &str = "vpc.amazonaws.com/PrivateIPv4Address";
    pub const ENCLAVE_SLOTS: &str = "eks.amazonaws.com/nip-slots";
}

/// The provider's description, which needs no settings and no cloud.
pub fn info() -> ProviderInfo {
    let node_class = NodeClassKind {
        group: "karpenter.k8s.aws".into(),
        version: "v1".into(),
        kind: "EC2NodeClass".into(),
        plural: "ec2nodeclasses".into(),
        crd: crate::class::crd,
    };
    let mut info = ProviderInfo::new("aws", node_class);
    info.well_known_labels.extend(label::ALL.iter().copied().map(SmolStr::new_static));
    info.label_aliases.insert("topology.ebs.csi.aws.com/zone".into(), labels::ZONE.into());
    info.volume_driver_aliases.insert("kubernetes.io/aws-ebs".into(), "ebs.csi.aws.com".into());
    info.refused_annotations.insert(
        "compatibility.karpenter.k8s.aws/v1beta1-ubuntu".into(),
        "select the Ubuntu image in amiSelectorTerms, with amiFamily AL2 and its root disk in blockDeviceMappings".into(),
    );
    // The conditions of EKS's node monitoring agent, with minutes tolerated and minutes to drain.
    let agent_conditions = [
        ("AcceleratedHardwareReady", 10, 5),
        ("StorageReady", 30, 10),
        ("NetworkingReady", 30, 10),
        ("KernelReady", 30, 10),
        ("ContainerRuntimeReady", 30, 10),
    ];
    info.repair_rules.extend(agent_conditions.map(|(condition, tolerated, drain)| RepairRule {
        condition: condition.into(),
        status: "False".into(),
        tolerated_for: Duration::from_mins(tolerated),
        drain_limit: Duration::from_mins(drain),
    }));
    info.abilities = Abilities { drift: true, interruptions: true };
    info.listing_lag = LISTING_LAG;
    info.max_launch_count = 200;
    info
}
