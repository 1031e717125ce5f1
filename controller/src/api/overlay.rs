use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_provider_api::{Requirement, Resources};

use super::Conditions;
use super::schema::{self, rule};

/// Which offerings to correct, and how.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1alpha1", kind = "NodeOverlay", category = "karpenter")]
#[kube(shortname = "overlays", status = "NodeOverlayStatus")]
#[kube(doc = "A correction to the prices or extended resources of instance types.")]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Weight","type":"integer","priority":1,"jsonPath":".spec.weight"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("!(has(self.price) && has(self.priceAdjustment))", "set 'price' or 'priceAdjustment', not both"),
]))]
pub struct NodeOverlaySpec {
    /// The offerings that the overlay applies to. A pool's name and labels can be matched too.
    #[schemars(schema_with = "schema::overlay_requirements")]
    pub requirements: Vec<Requirement>,
    /// The hourly price to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\d+(\.\d+)?$"))]
    pub price: Option<String>,
    /// A signed amount or percentage to add to the price.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^([+-]\d*\.?\d+|\+\d*\.?\d+%|-(\d{1,2}(\.\d+)?|100)%)$"))]
    pub price_adjustment: Option<String>,
    /// Extended resources to add.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    #[schemars(schema_with = "schema::resources", extend("x-kubernetes-validations" = [rule(
        "!self.exists(name, name in ['cpu', 'memory', 'ephemeral-storage', 'pods'])",
        "an overlay can only add extended resources",
    )]))]
    pub capacity: Resources,
    /// Where overlays overlap, the one of higher weight applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeOverlayStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Conditions,
}
