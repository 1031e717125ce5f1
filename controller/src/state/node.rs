use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tenon_planner::k8s;
use tenon_provider_api::{ProviderId, QuantityError, Resources, SmolStr, Taint};

use super::Meta;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub provider_id: Option<ProviderId>,
    /// With the taint that stands for a cordon.
    pub taints: Vec<Taint>,
    /// As they are stored, since a merge patch replaces the list.
    pub stored_taints: Vec<core::Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub name: SmolStr,
    pub status: SmolStr,
    pub since: Timestamp,
}

impl Node {
    pub fn new(meta: Meta, node: core::Node) -> Result<Self, QuantityError> {
        let taints = k8s::taints(&node);
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let condition = |condition: core::NodeCondition| NodeCondition {
            name: condition.type_.into(),
            status: condition.status.into(),
            since: condition.last_transition_time.map_or(meta.created, |time| time.0),
        };
        Ok(Self {
            provider_id: spec.provider_id.as_deref().filter(|id| !id.is_empty()).map(ProviderId::from),
            taints,
            stored_taints: spec.taints.unwrap_or_default(),
            capacity: k8s::resources(status.capacity.as_ref())?,
            allocatable: k8s::resources(status.allocatable.as_ref())?,
            conditions: status.conditions.into_iter().flatten().map(condition).collect(),
            meta,
        })
    }

    /// Since when a condition has had this status, if it has.
    pub fn condition_since(&self, name: &str, status: &str) -> Option<Timestamp> {
        self.conditions.iter().find(|held| held.name == name && held.status == status).map(|held| held.since)
    }

    pub fn is_ready(&self) -> bool {
        self.condition_since("Ready", "True").is_some()
    }

    pub fn has_taint(&self, taint: &Taint) -> bool {
        self.taints.iter().any(|held| held.same_slot(taint))
    }
}
