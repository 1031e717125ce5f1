//! An `EC2NodeClass`'s status, apart from its conditions, which the core writes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the selectors matched.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub subnets: Option<Vec<Subnet>>,
    pub security_groups: Option<Vec<SecurityGroup>>,
    /// Newest first. An instance type gets the first whose requirements it meets.
    pub amis: Option<Vec<Image>>,
    pub capacity_reservations: Option<Vec<Reservation>>,
    pub instance_profile: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    #[serde(rename = "zoneID", skip_serializing_if = "Option::is_none")]
    pub zone_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SecurityGroup {
    pub id: String,
    pub name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Image {
    pub id: String,
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<bool>,
    pub requirements: Vec<Requirement>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub id: String,
    pub availability_zone: String,
    pub instance_type: String,
    pub instance_match_criteria: String,
    #[serde(rename = "ownerID")]
    pub owner_id: String,
    pub reservation_type: Option<String>,
    pub interruptible: Option<bool>,
    /// `expiring` in a capacity block's last 40 minutes, when its nodes are drained.
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<String>,
}
