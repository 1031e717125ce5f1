//! Everything that the planner knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_provider_api::{
    InstanceType, LabelChoice, Labels, Price, ProviderInfo, Requirement, Resources, SmolStr, Taint, labels,
};

use crate::{Pod, PodShape};

/// The cluster at one moment. The same snapshot, in the same order, gives the same plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The pools that may launch nodes for pods.
    pub pools: Vec<Pool>,
    /// The pod of each DaemonSet.
    pub daemons: Vec<Arc<PodShape>>,
    /// Nodes, managed or not, and launched claims. Leave out a node whose pods are in `pending`.
    pub nodes: Vec<Arc<Node>>,
    pub unlaunched: Vec<UnlaunchedClaim>,
    /// Pods that need a place. Among equals, the earlier are served first.
    pub pending: Vec<Pod>,
    pub namespace_labels: BTreeMap<SmolStr, Labels>,
    pub vocabulary: Vocabulary,
    pub preference_policy: PreferencePolicy,
    pub min_values_policy: MinValuesPolicy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub name: SmolStr,
    /// A heavier pool wins whatever its price. Pools of one weight compete on price.
    pub weight: i32,
    pub requirements: Vec<Requirement>,
    /// The template's labels and the node class's. The planner adds the pool's name.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// They go away, so they keep no pod off a new node.
    pub startup_taints: Vec<Taint>,
    /// The limits less the capacity in use, `nodes` included. An absent resource has no limit.
    pub remaining_limits: Resources,
    /// What the pool can launch, or why it is not ready.
    pub catalog: Result<Catalog, String>,
}

impl Pool {
    /// A pool that may launch anything in `instance_types`.
    pub fn new(name: &str, instance_types: Vec<Arc<InstanceType>>) -> Self {
        Self {
            name: name.into(),
            weight: 0,
            requirements: Vec::new(),
            labels: Labels::new(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            remaining_limits: Resources::new(),
            catalog: Ok(Catalog { instance_types, ..Catalog::default() }),
        }
    }
}

/// What a node class can launch. Pools whose types are the same `Arc`s share one index.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub instance_types: Vec<Arc<InstanceType>>,
    /// What each node costs beyond its offering.
    pub surcharge: Price,
    pub label_choices: Vec<LabelChoice>,
    /// The causes of unavailability that are expected to pass, such as a shortage. An offering that is
    /// unavailable for any other cause was never an option.
    pub passing: BTreeSet<Arc<str>>,
}

/// A node, or a launched claim as its node will be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: SmolStr,
    pub labels: Labels,
    /// Without the taints that a starting node will lose. A cordon counts as its taint.
    pub taints: Vec<Taint>,
    /// For a starting node, what it will have once its devices are advertised.
    pub allocatable: Resources,
    /// By CSI driver, from the CSINode.
    pub attach_limits: BTreeMap<SmolStr, u32>,
    /// Unfinished pods that are bound to it or expected on it, daemon pods included.
    pub pods: Vec<Pod>,
    /// A starting node takes pending pods after the others, and none from a consolidation.
    pub starting: bool,
    /// It takes no pod at all, but its pods still count for topology.
    pub closed: bool,
}

/// A claim with no instance yet. It takes a pod only if each of its options would.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnlaunchedClaim {
    pub name: SmolStr,
    pub pool: SmolStr,
    pub requirements: Vec<Requirement>,
    /// The pods that are expected on it.
    pub pods: Vec<Pod>,
}

/// The node labels that the provider knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vocabulary {
    /// A pool's requirement on any other key defines a custom label.
    pub well_known: BTreeSet<SmolStr>,
    /// Other names of well-known keys, each with the key that it stands for.
    pub aliases: BTreeMap<SmolStr, SmolStr>,
}

impl Vocabulary {
    pub(crate) fn canonical<'a>(&'a self, key: &'a str) -> &'a str {
        self.aliases.get(key).map_or(key, SmolStr::as_str)
    }
}

/// Kubernetes' own labels.
impl Default for Vocabulary {
    fn default() -> Self {
        Self {
            well_known: labels::WELL_KNOWN.map(SmolStr::new_static).into(),
            aliases: labels::from_pairs(labels::ALIASES),
        }
    }
}

impl From<&ProviderInfo> for Vocabulary {
    fn from(info: &ProviderInfo) -> Self {
        Self { well_known: info.well_known_labels.clone(), aliases: info.label_aliases.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PreferencePolicy {
    /// Preferences start as rules, and are given up one by one for a pod that gets no node.
    #[default]
    Respect,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MinValuesPolicy {
    /// A pool launches no node whose instance types would span too few values.
    #[default]
    Strict,
    /// The number is lowered on the claim.
    BestEffort,
}
