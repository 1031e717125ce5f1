//! What the commands answer. As JSON these are a public surface: fields may be added, but none
//! may be renamed or removed.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use tenon_provider_api::{CapacityType, Labels, Price, Resources, SmolStr};

fn dollars<S: Serializer>(price: &Price, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(price.dollars())
}

/// The nodes that some manifests need.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// New nodes.
    pub nodes: Vec<NewNode>,
    pub unschedulable: Vec<Unschedulable>,
    /// The sum of the new nodes' `price_per_hour`.
    #[serde(serialize_with = "dollars")]
    pub cost_per_hour: Price,
    pub cost_per_month: f64,
    /// The sum of their `surcharge_per_hour`.
    #[serde(serialize_with = "dollars")]
    pub surcharge_per_hour: Price,
    /// Pods that fit on nodes or claims of the input.
    pub placements: Vec<Placement>,
    /// Present when the input has nodes that belong to a pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consolidation: Option<Consolidation>,
    pub notes: Vec<String>,
    /// How many objects of each unrelated kind were passed over.
    pub skipped: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewNode {
    pub node_pool: SmolStr,
    pub instance_type: SmolStr,
    #[serde(flatten)]
    pub offering: Offering,
    /// What the node costs beyond its instance, such as its disks.
    #[serde(serialize_with = "dollars")]
    pub surcharge_per_hour: Price,
    /// Before daemon pods.
    pub allocatable: Resources,
    /// Daemon pods included.
    pub requests: Resources,
    /// Daemon pods are not listed.
    pub pods: Vec<SmolStr>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offering {
    pub zone: Option<SmolStr>,
    pub capacity_type: CapacityType,
    #[serde(serialize_with = "dollars")]
    pub price_per_hour: Price,
}

impl From<&tenon_provider_api::Offering> for Offering {
    fn from(offering: &tenon_provider_api::Offering) -> Self {
        let zone = offering.zone().map(SmolStr::new);
        Self { zone, capacity_type: offering.capacity_type, price_per_hour: offering.price }
    }
}

#[derive(Debug, Serialize)]
pub struct Unschedulable {
    pub pod: SmolStr,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Debug, Serialize)]
pub struct Placement {
    pub node: SmolStr,
    pub pods: Vec<SmolStr>,
}

/// What consolidation would do in the end. Budgets and waiting times only slow it down.
/// Its prices include surcharges.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Consolidation {
    /// How many nodes of the input belong to a pool.
    pub nodes: usize,
    /// What those nodes cost now.
    #[serde(serialize_with = "dollars")]
    pub cost_per_hour: Price,
    #[serde(serialize_with = "dollars")]
    pub saving_per_hour: Price,
    pub saving_per_month: f64,
    pub moves: Vec<Move>,
    pub stays: Vec<Stay>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// Counted from 1. A later pass may remove what an earlier one launched.
    pub pass: usize,
    pub remove: Vec<OldNode>,
    pub launch: Vec<NewNode>,
    pub evictions: usize,
    #[serde(serialize_with = "dollars")]
    pub saving_per_hour: Price,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OldNode {
    pub name: SmolStr,
    pub instance_type: SmolStr,
}

#[derive(Debug, Serialize)]
pub struct Stay {
    pub node: SmolStr,
    pub reason: &'static str,
    pub message: String,
}

/// One instance type that one pool can launch.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogEntry {
    pub node_pool: SmolStr,
    pub instance_type: SmolStr,
    pub labels: Labels,
    pub capacity: Resources,
    /// Before daemon pods.
    pub allocatable: Resources,
    /// Those that the pool allows, cheapest first.
    pub offerings: Vec<Offering>,
}

/// What each pool can launch.
#[derive(Debug, Default)]
pub struct Catalog {
    /// By pool, and then cheapest first.
    pub entries: Vec<CatalogEntry>,
    /// The pools that can launch nothing, each with the cause.
    pub empty_pools: Vec<(SmolStr, String)>,
    pub notes: Vec<String>,
}

/// Why a pod waits, or a node stays.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// `pod/NAMESPACE/NAME` or `node/NAME`.
    pub object: String,
    /// A stable name in UpperCamelCase.
    pub reason: SmolStr,
    pub message: String,
    /// Facts that bear on it, each with a heading.
    pub details: Vec<Detail>,
    /// What has been reported about it, oldest first.
    pub events: Vec<Event>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Detail {
    pub about: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub time: jiff::Timestamp,
    pub source: String,
    pub reason: String,
    pub message: String,
}
