//! The custom resources, as the cluster state holds them.

use serde::Deserialize;
use serde_json::Value;
use tenon_provider_api::{LaunchAttempt, NodeClass, ProviderId, SmolStr, labels};

use super::Stored;
use crate::api::keys::{self, condition};
use crate::api::{
    CapacityBufferSpec, CapacityBufferStatus, Conditions, NodeClaimSpec, NodeClaimStatus, NodeOverlaySpec,
    NodeOverlayStatus, NodePoolSpec, NodePoolStatus,
};

pub type Pool = Stored<NodePoolSpec, NodePoolStatus>;
pub type Claim = Stored<NodeClaimSpec, NodeClaimStatus>;
pub type Class = Stored<Value, Value>;
pub type Overlay = Stored<NodeOverlaySpec, NodeOverlayStatus>;
pub type Buffer = Stored<CapacityBufferSpec, CapacityBufferStatus>;

impl Pool {
    pub fn class(&self) -> &SmolStr {
        &self.spec.template.spec.node_class_ref.name
    }

    pub fn is_static(&self) -> bool {
        self.spec.replicas.is_some()
    }
}

impl Claim {
    pub fn pool(&self) -> Option<&SmolStr> {
        self.meta.labels.get(labels::NODE_POOL)
    }

    pub fn class(&self) -> &SmolStr {
        &self.spec.node.node_class_ref.name
    }

    pub fn provider_id(&self) -> Option<&ProviderId> {
        self.status.provider_id.as_ref().filter(|id| !id.as_str().is_empty())
    }

    pub fn is(&self, condition: &str) -> bool {
        self.status.conditions.is_true(condition)
    }

    pub fn is_initialized(&self) -> bool {
        self.is(condition::INITIALIZED)
    }

    pub fn recorded_attempt(&self) -> Option<LaunchAttempt> {
        serde_json::from_str(self.meta.annotation(keys::LAUNCH_ATTEMPT)?).ok()
    }
}

impl Class {
    pub fn for_provider(&self) -> NodeClass {
        NodeClass {
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
            generation: self.meta.generation.unwrap_or_default(),
            spec: self.spec.clone(),
            status: self.status.clone(),
        }
    }

    pub fn conditions(&self) -> Conditions {
        Conditions::deserialize(&self.status["conditions"]).unwrap_or_default()
    }
}
