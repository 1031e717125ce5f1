use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use smol_str::SmolStr;

use crate::labels;

/// What never changes about a provider. Start from [`ProviderInfo::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProviderInfo {
    /// A short lower-case name for logs and metrics.
    pub name: SmolStr,
    pub node_class: NodeClassKind,
    /// Labels that instance types and offerings may carry. A pod can select on these without its
    /// pool defining them. Every other key in the node class's API group is refused in a pool.
    pub well_known_labels: BTreeSet<SmolStr>,
    /// Other names of well-known labels, each with the name that it stands for.
    pub label_aliases: BTreeMap<SmolStr, SmolStr>,
    /// In-tree volume provisioners, each with the CSI driver that now serves it.
    pub volume_driver_aliases: BTreeMap<SmolStr, SmolStr>,
    /// Annotations that hold settings which the provider does not read, each with what to do instead.
    /// A node class that has one is not ready.
    pub refused_annotations: BTreeMap<SmolStr, String>,
    pub repair_rules: Vec<RepairRule>,
    pub abilities: Abilities,
    /// How often a node class is resolved again.
    pub refresh: Duration,
    /// The longest that a new instance can be missing from `get` and `list`.
    pub listing_lag: Duration,
    /// The most instances that one launch can ask for.
    pub max_launch_count: u32,
}

impl ProviderInfo {
    /// A provider with Kubernetes' own labels and no optional ability.
    pub fn new(name: &str, node_class: NodeClassKind) -> Self {
        let not_ready = |status: &str| RepairRule {
            condition: "Ready".into(),
            status: status.into(),
            tolerated_for: Duration::from_mins(30),
            drain_limit: Duration::from_mins(10),
        };
        Self {
            name: name.into(),
            node_class,
            well_known_labels: labels::WELL_KNOWN.map(SmolStr::new_static).into(),
            label_aliases: labels::ALIASES.map(|(alias, key)| (alias.into(), key.into())).into(),
            volume_driver_aliases: BTreeMap::new(),
            refused_annotations: BTreeMap::new(),
            repair_rules: vec![not_ready("False"), not_ready("Unknown")],
            abilities: Abilities::default(),
            refresh: Duration::from_mins(1),
            listing_lag: Duration::ZERO,
            max_launch_count: 1,
        }
    }
}

/// The cluster-scoped custom resource that configures a provider's nodes.
///
/// The core writes `status.conditions` and [`Resolution::status`](crate::Resolution::status), so
/// the definition needs a status subresource with room for both.
#[derive(Clone, Debug)]
pub struct NodeClassKind {
    pub group: SmolStr,
    pub version: SmolStr,
    pub kind: SmolStr,
    pub plural: SmolStr,
    /// Builds the CustomResourceDefinition.
    pub crd: fn() -> serde_json::Value,
}

impl NodeClassKind {
    /// The label that names a node's class.
    pub fn label(&self) -> String {
        format!("{}/{}", self.group, self.kind.to_lowercase())
    }

    /// The finalizer that holds a class until its nodes are gone and it is released.
    pub fn finalizer(&self) -> String {
        format!("{}/termination", self.group)
    }
}

/// The optional parts of the contract that a provider implements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    pub drift: bool,
    pub interruptions: bool,
}

/// A node condition that, held for long enough, means that the node must be replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepairRule {
    pub condition: SmolStr,
    /// `True`, `False` or `Unknown`.
    pub status: SmolStr,
    pub tolerated_for: Duration,
    /// How long the drain of such a node may take.
    pub drain_limit: Duration,
}
