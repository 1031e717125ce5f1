//! What the planner answers.

use std::sync::Arc;

use tenon_provider_api::{InstanceType, Labels, Offering, Price, Requirement, Resources, SmolStr};

use crate::{Pod, Why};

/// Each pending pod is in exactly one of `placements`, `new_nodes` and `unplaced`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub placements: Vec<Placement>,
    pub new_nodes: Vec<NewNode>,
    pub unplaced: Vec<Unplaced>,
    /// The placed pods, in an order in which kube-scheduler's filters would accept each.
    pub order: Vec<SmolStr>,
}

impl Plan {
    /// What the new nodes cost.
    pub fn price(&self) -> Price {
        self.new_nodes.iter().map(|node| node.spec.price).sum()
    }
}

/// Pods for a node or an unlaunched claim of the snapshot.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub node: SmolStr,
    pub pods: Vec<Pod>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewNode {
    /// Identical nodes share one.
    pub spec: Arc<NodeSpec>,
    /// Daemon pods are not listed.
    pub pods: Vec<Pod>,
}

/// What to write into a NodeClaim.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSpec {
    pub pool: SmolStr,
    /// The cheapest choice, which the plan's price assumes.
    pub instance_type: Arc<InstanceType>,
    pub offering: Offering,
    /// The offering's price and the class's surcharge.
    pub price: Price,
    /// The pool's name and labels, and one value for each custom label and label choice.
    pub labels: Labels,
    /// The pool's requirements, narrowed to near-priced offerings that all hold the pods and keep
    /// the limits. Instance types are listed cheapest first.
    pub requirements: Vec<Requirement>,
    /// Planning again beats launching an offering that costs more than this, surcharge aside.
    pub price_ceiling: Price,
    /// What the pods and the daemon pods ask for.
    pub requests: Resources,
    /// The most capacity that any allowed type has: what to charge the limits until the launch.
    pub largest_capacity: Resources,
    /// Whether a `minValues` was lowered: under [`BestEffort`](crate::MinValuesPolicy::BestEffort), or
    /// for a reserved instance.
    pub min_values_relaxed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    pub pod: Pod,
    /// Pods of one class share one.
    pub why: Arc<Why>,
}
