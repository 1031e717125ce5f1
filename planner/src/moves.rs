//! The questions and answers of consolidation and rehoming.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_provider_api::{Price, Resources, SmolStr};

use crate::{NewNode, Placement, Plan, Pod, Unplaced};

/// A node of the snapshot that may go.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Candidate {
    pub node: SmolStr,
    pub pool: SmolStr,
    /// With the class's surcharge.
    pub price: Price,
    /// What it takes of its pool's limits, `nodes` included. Its replacements may have that.
    pub capacity: Resources,
    /// Whether it is broken, so that its pods take any place and do not wait for as good a one.
    pub urgent: bool,
    /// The sum of its pods' positive disruption costs, where an ordinary pod costs 1. A node whose
    /// cost is zero counts as empty.
    pub eviction_cost: f64,
    /// The pods that would need another place. The node's other pods go with it.
    pub pods: Vec<Pod>,
}

/// What one pass of consolidation may do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Consolidation {
    pub candidates: Vec<Candidate>,
    /// By name. A pool that is not listed gives up no node.
    pub pools: BTreeMap<SmolStr, PoolAllowance>,
    /// Nodes that must not receive pods, beyond those that are starting or closed.
    pub not_receiving: BTreeSet<SmolStr>,
    pub min_saving: MinSaving,
    /// Whether spot nodes may be replaced by spot nodes.
    pub spot_to_spot: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PoolAllowance {
    pub policy: ConsolidationPolicy,
    /// How many nodes the budgets allow for the reason `Empty`. Each also uses up one of `underutilized`.
    pub empty: u32,
    /// How many nodes the budgets allow for the reason `Underutilized`.
    pub underutilized: u32,
    /// What one of its nodes costs on average, candidate or not.
    pub mean_price: Price,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
    /// A move's share of the pool's price must be at least half its share of the pool's disruption
    /// cost, which is 1 for each node plus its eviction cost.
    Balanced {
        pool_price: Price,
        pool_disruption_cost: f64,
    },
}

/// What a move that evicts pods must save: the greater of the two.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MinSaving {
    /// Of the price of the nodes that it removes. If it launches any, also of two of its pool's mean nodes.
    pub share: f64,
    /// For each unit of eviction cost.
    pub per_eviction: Price,
}

impl Default for MinSaving {
    fn default() -> Self {
        Self { share: 0.1, per_eviction: Price::from_dollars(0.001) }
    }
}

/// Each candidate is in one of `moves`, or in `stays`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consolidated {
    /// No move needs another, and all can run at once.
    pub moves: Vec<Move>,
    pub stays: BTreeMap<SmolStr, Stay>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Move {
    pub remove: Vec<SmolStr>,
    /// To be ready before any pod is evicted.
    pub launch: Vec<NewNode>,
    /// Where the other pods are expected to land.
    pub placements: Vec<Placement>,
    /// The moved pods, in an order in which kube-scheduler's filters would accept each.
    pub order: Vec<SmolStr>,
    /// Zero if the new nodes cost more, as they may after rehoming.
    pub saving: Price,
    /// Whether it removes only empty nodes.
    pub empty: bool,
    /// Where the snapshot's pending pods are taken to go first. The moves of one pass share it.
    pub assumed: Arc<Plan>,
}

/// Why a candidate stays.
#[derive(Clone, Debug, PartialEq)]
pub enum Stay {
    /// Its pool removes only empty nodes.
    NotEmpty,
    /// It is worth removing, but its pool's budget is spent.
    Budget,
    /// Pending pods, or those of a move that is under way or next in line, are expected on it.
    Receiving,
    /// One of its pods would have no place.
    Unplaced(Unplaced),
    /// A pod would have to go to a pool of lower weight.
    Weight {
        pod: SmolStr,
    },
    /// A pod would lose a preference that its node meets.
    Preference {
        pod: SmolStr,
    },
    NoCheaperLayout {
        price: Price,
        replacement: Price,
    },
    SavingTooSmall {
        saving: Price,
        needed: Price,
    },
    /// Only a spot node would be cheaper, and spot-to-spot consolidation is off.
    SpotToSpot,
    TooFewSpotTypes {
        found: usize,
        needed: usize,
    },
    /// The pass spent its steps on more wasteful nodes.
    NotExamined,
}

impl Stay {
    /// A stable name in UpperCamelCase, for events and metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NotEmpty => "NotEmpty",
            Self::Budget => "Budget",
            Self::Receiving => "Receiving",
            Self::Unplaced(_) => "PodHasNoPlace",
            Self::Weight { .. } => "NodePoolWeight",
            Self::Preference { .. } => "PodPreference",
            Self::NoCheaperLayout { .. } => "NoCheaperLayout",
            Self::SavingTooSmall { .. } => "SavingTooSmall",
            Self::SpotToSpot => "SpotToSpotOff",
            Self::TooFewSpotTypes { .. } => "TooFewSpotTypes",
            Self::NotExamined => "NotExamined",
        }
    }
}

impl fmt::Display for Stay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotEmpty => f.write_str("it has pods, and its NodePool removes only empty nodes"),
            Self::Budget => f.write_str("it can go once its NodePool's disruption budget allows"),
            Self::Receiving => f.write_str("other pods are about to be scheduled on it"),
            Self::Unplaced(Unplaced { pod, why }) => write!(f, "pod {} would have no place: {why}", pod.name),
            Self::Weight { pod } => write!(f, "pod {pod} would have to move to a NodePool of lower weight"),
            Self::Preference { pod } => write!(f, "pod {pod} would lose a preference that its node meets"),
            Self::NoCheaperLayout { price, replacement } => {
                write!(f, "it costs {price} an hour, and new nodes for its pods would cost {replacement}")
            }
            Self::SavingTooSmall { saving, needed } => {
                write!(f, "moving its pods would save {saving} an hour, and the evictions are worth {needed}")
            }
            Self::SpotToSpot => {
                f.write_str("another spot node would be cheaper, but SpotToSpotConsolidation is off")
            }
            Self::TooFewSpotTypes { found, needed } => {
                write!(f, "replacing one spot node takes {needed} cheaper instance types, and {found} fit")
            }
            Self::NotExamined => f.write_str("more wasteful nodes were examined first"),
        }
    }
}
