//! The annotations, finalizer and condition types that the controller reads and writes.

pub const FINALIZER: &str = "karpenter.sh/termination";

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";
pub const DISRUPTION_COST: &str = "karpenter.sh/disruption-cost";
pub const POD_DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
pub const TERMINATION_DEADLINE: &str = "karpenter.sh/nodeclaim-termination-timestamp";
pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
pub const PRICE_OVERLAY_APPLIED: &str = "karpenter.sh/price-overlay-applied";
pub const CAPACITY_OVERLAY_APPLIED: &str = "karpenter.sh/capacity-overlay-applied";
/// On a pool: kubelet settings that Karpenter 1.0 kept there when it converted the pool from `v1beta1`.
pub const KUBELET_CONVERSION: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// On a claim: its launch attempt as JSON, from before the call until its instance is recorded.
pub const LAUNCH_ATTEMPT: &str = "tenon.sh/launch-attempt";
/// On a claim: the node configuration that it was launched with, under which its size is learned.
pub const NODE_FINGERPRINT: &str = "tenon.sh/node-fingerprint";
/// On a new Node: its cordon is Tenon's, to be lifted in a moment.
pub const CORDONED: &str = "tenon.sh/cordoned";
/// A `NoSchedule` taint on a Node while Tenon binds the pods that were planned for it.
pub const RESERVED: &str = "tenon.sh/reserved";
/// A `PreferNoSchedule` taint on a Node that evicted pods should not land on for now.
pub const AVOID: &str = "tenon.sh/avoid";
/// On a CustomResourceDefinition: the release that generated it.
pub const VERSION: &str = "tenon.sh/version";

pub mod condition {
    pub const READY: &str = "Ready";
    pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";
    pub const NODE_CLASS_READY: &str = "NodeClassReady";
    pub const REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";
    pub const LAUNCHED: &str = "Launched";
    pub const REGISTERED: &str = "Registered";
    pub const INITIALIZED: &str = "Initialized";
    pub const CONSOLIDATABLE: &str = "Consolidatable";
    pub const DRIFTED: &str = "Drifted";
    pub const DISRUPTION_REASON: &str = "DisruptionReason";
    pub const DRAINED: &str = "Drained";
    pub const VOLUMES_DETACHED: &str = "VolumesDetached";
    pub const INSTANCE_TERMINATING: &str = "InstanceTerminating";
    pub const CONSISTENT_STATE_FOUND: &str = "ConsistentStateFound";
}
