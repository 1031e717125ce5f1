use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_provider_api::{ProviderId, Requirement, Resources, SmolStr, Taint};

use super::{Conditions, GoDuration, schema};

/// A request for one node. It lives as long as the node does.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodeClaim", category = "karpenter")]
#[kube(status = "NodeClaimStatus", doc = "A request for one node, which lives as long as the node does.")]
#[kube(
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".metadata.labels.node\\.kubernetes\\.io/instance-type"}"#,
    printcolumn = r#"{"name":"Capacity","type":"string","jsonPath":".metadata.labels.karpenter\\.sh/capacity-type"}"#,
    printcolumn = r#"{"name":"Zone","type":"string","jsonPath":".metadata.labels.topology\\.kubernetes\\.io/zone"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.nodeName"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"ImageID","type":"string","priority":1,"jsonPath":".status.imageID"}"#,
    printcolumn = r#"{"name":"ID","type":"string","priority":1,"jsonPath":".status.providerID"}"#,
    printcolumn = r#"{"name":"NodePool","type":"string","priority":1,"jsonPath":".metadata.labels.karpenter\\.sh/nodepool"}"#,
    printcolumn = r#"{"name":"NodeClass","type":"string","priority":1,"jsonPath":".spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name":"Drifted","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Drifted\")].status"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [schema::rule("self == oldSelf", "spec is immutable")]))]
pub struct NodeClaimSpec {
    #[serde(flatten)]
    pub node: NodeSpec,
    #[serde(default, skip_serializing_if = "ClaimResources::is_empty")]
    pub resources: ClaimResources,
}

/// What a pool's template and a claim both say of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    pub node_class_ref: NodeClassRef,
    /// Conditions on the node's labels, all of which must hold.
    #[schemars(schema_with = "schema::requirements")]
    pub requirements: Vec<Requirement>,
    /// Taints that pods must tolerate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub taints: Vec<Taint>,
    /// Taints that something else removes as the node starts. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub startup_taints: Vec<Taint>,
    /// How long the node lives, or `Never`.
    #[serde(default = "thirty_days")]
    #[schemars(schema_with = "schema::duration_or_never")]
    pub expire_after: GoDuration,
    /// The longest that a drain may take. Pods are then deleted, past PodDisruptionBudgets and
    /// do-not-disrupt. Without it a drain waits for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub termination_grace_period: Option<GoDuration>,
}

fn thirty_days() -> GoDuration {
    GoDuration::hours(720)
}

/// The node class that holds the cloud's own settings for the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeClassRef {
    #[schemars(with = "String", pattern(r"^[^/]*$"), length(min = 1))]
    pub group: SmolStr,
    #[schemars(with = "String", length(min = 1))]
    pub kind: SmolStr,
    #[schemars(with = "String", length(min = 1))]
    pub name: SmolStr,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimResources {
    /// What the pods that the node was planned for, and its daemons, ask for in all.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub requests: Resources,
}

impl ClaimResources {
    fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub node_name: Option<SmolStr>,
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub provider_id: Option<ProviderId>,
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub image_id: Option<SmolStr>,
    /// The node's size, as it was estimated at launch.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub capacity: Resources,
    /// The part of the capacity that pods can use.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub allocatable: Resources,
    /// When a pod last came to the node or left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub last_pod_event_time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(schema_with = "schema::claim_conditions")]
    pub conditions: Conditions,
}
