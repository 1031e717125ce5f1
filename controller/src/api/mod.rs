//! Karpenter's custom resources, and the definitions that are generated from them.

mod buffer;
mod claim;
mod condition;
mod duration;
pub mod keys;
mod overlay;
mod pool;
mod schema;

use kube::CustomResourceExt;
use serde_json::Value;
use tenon_provider_api::ProviderInfo;

pub use buffer::{CapacityBuffer, CapacityBufferSpec, CapacityBufferStatus, LocalRef, ScalableRef};
pub use claim::{ClaimResources, NodeClaim, NodeClaimSpec, NodeClaimStatus, NodeClassRef, NodeSpec};
pub use condition::{Condition, ConditionStatus, Conditions};
pub use duration::{GoDuration, parse_go_duration};
pub use overlay::{NodeOverlay, NodeOverlaySpec, NodeOverlayStatus};
pub use pool::{
    Budget, ConsolidationPolicy, Disruption, DisruptionReason, NodePool, NodePoolSpec, NodePoolStatus,
    Template, TemplateMetadata,
};

/// Every CustomResourceDefinition that the controller needs with this provider.
pub fn crds(provider: &ProviderInfo) -> Vec<Value> {
    let ours = [NodePool::crd(), NodeClaim::crd(), NodeOverlay::crd(), CapacityBuffer::crd()];
    let mut crds: Vec<Value> =
        ours.iter().map(|crd| schema::finish(serde_json::json!(crd), provider)).collect();
    crds.push((provider.node_class.crd)());
    for crd in &mut crds {
        crd["metadata"]["annotations"][keys::VERSION] = crate::VERSION.into();
    }
    crds
}
