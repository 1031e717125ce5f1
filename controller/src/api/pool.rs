use std::collections::BTreeMap;
use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_provider_api::{Labels, Resources};

use super::schema::{self, rule};
use super::{Conditions, GoDuration, NodeSpec};

/// Which nodes may be launched, and when they may be replaced.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodePool", category = "karpenter")]
#[kube(status = "NodePoolStatus", doc = "A set of nodes that may be launched for pods.")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.nodes"))]
#[kube(
    printcolumn = r#"{"name":"NodeClass","type":"string","jsonPath":".spec.template.spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name":"Nodes","type":"string","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Weight","type":"integer","priority":1,"jsonPath":".spec.weight"}"#,
    printcolumn = r#"{"name":"CPU","type":"string","priority":1,"jsonPath":".status.resources.cpu"}"#,
    printcolumn = r#"{"name":"Memory","type":"string","priority":1,"jsonPath":".status.resources.memory"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    rule("has(self.replicas) == has(oldSelf.replicas)", "'replicas' cannot be added or removed; create another pool"),
    rule(
        "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
        "a pool with 'replicas' can only limit 'nodes'",
    ),
    rule("!(has(self.replicas) && has(self.weight))", "a pool with 'replicas' cannot have a 'weight'"),
]))]
pub struct NodePoolSpec {
    pub template: Template,
    #[serde(default, skip_serializing_if = "Disruption::is_default")]
    #[schemars(extend("default" = {"consolidateAfter": "0s"}))]
    pub disruption: Disruption,
    /// The most capacity that the pool's nodes may have in all. `nodes` counts the nodes.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub limits: Resources,
    /// A pool of higher weight is used first, whatever it costs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    /// Makes the pool static: it holds this many nodes, whatever pods there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
}

/// What each of the pool's claims starts from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    #[serde(default, skip_serializing_if = "TemplateMetadata::is_empty")]
    pub metadata: TemplateMetadata,
    pub spec: NodeSpec,
}

/// Copied to each claim and its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schemars(schema_with = "schema::labels")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl TemplateMetadata {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// When, and how many at a time, nodes may be removed by choice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    #[serde(default)]
    pub consolidation_policy: ConsolidationPolicy,
    /// How long no pod must have come or gone before a node is consolidated, or `Never`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration_or_never")]
    pub consolidate_after: GoDuration,
    /// The smallest budget that is active applies.
    #[serde(default = "default_budgets")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "atomic", "x-kubernetes-validations" = [
        rule("self.all(b, has(b.schedule) == has(b.duration))", "'schedule' and 'duration' go together"),
    ]))]
    pub budgets: Vec<Budget>,
}

impl Disruption {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            consolidation_policy: ConsolidationPolicy::default(),
            consolidate_after: GoDuration::default(),
            budgets: default_budgets(),
        }
    }
}

fn default_budgets() -> Vec<Budget> {
    vec![Budget { nodes: default_budget_size(), reasons: Vec::new(), schedule: None, duration: None }]
}

fn default_budget_size() -> String {
    "10%".into()
}

/// Which nodes are removed or replaced to save money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
    Balanced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    /// How many nodes may be disrupted at once: a count, or a percentage of the pool.
    #[serde(default = "default_budget_size")]
    #[schemars(pattern(r"^([0-9]+|([0-9]{1,2}|100)%)$"))]
    pub nodes: String,
    /// The reasons that the budget applies to. All of them, if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "set"))]
    pub reasons: Vec<DisruptionReason>,
    /// When the budget becomes active, as a cron expression in UTC. Always, if there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^@(annually|yearly|monthly|weekly|daily|midnight|hourly)|(.+\s){4}.+$"))]
    pub schedule: Option<String>,
    /// How long it then stays active, in hours and minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", pattern(r"^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$"))]
    pub duration: Option<GoDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum DisruptionReason {
    Underutilized,
    Empty,
    Drifted,
    Unhealthy,
}

impl DisruptionReason {
    pub const ALL: [Self; 4] = [Self::Underutilized, Self::Empty, Self::Drifted, Self::Unhealthy];
}

impl fmt::Display for DisruptionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// The capacity of the pool's nodes in all.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub resources: Resources,
    #[serde(default)]
    pub nodes: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_class_observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Conditions,
}
