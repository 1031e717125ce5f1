//! The things that a world lists. An id that is left out is made up, the same on every run.

use ipnet::Ipv4Net;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::null_as_default;
use crate::{CapacityType, Tags};

/// What EKS reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Cluster {
    pub name: String,
    /// The Kubernetes version, such as `1.34`.
    pub version: String,
    pub endpoint: String,
    /// IPv4 or IPv6.
    pub service_cidr: String,
    /// Base64 of PEM.
    pub certificate_authority: String,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            name: "tenon".into(),
            version: "1.34".into(),
            endpoint: "https://cluster.eks.fake-aws.test".into(),
            service_cidr: "10.100.0.0/16".into(),
            certificate_authority: "ZmFrZSBjZXJ0aWZpY2F0ZSBhdXRob3JpdHkK".into(),
        }
    }
}

/// Sets or scales the prices of matching offerings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Price {
    pub instance_type: Option<String>,
    /// On-demand prices are regional, so a zone selects spot prices only.
    pub zone: Option<String>,
    pub capacity_type: Option<CapacityType>,
    /// US dollars. Without a zone or capacity type it is the on-demand price, and spot follows it.
    pub per_hour: Option<f64>,
    pub factor: Option<f64>,
}

/// A limit on how many matching instances can exist at once, in total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pool {
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub capacity_type: Option<CapacityType>,
    pub capacity: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Subnet {
    pub id: Option<String>,
    pub zone: String,
    /// Default: the zone's usual id.
    pub zone_id: Option<String>,
    /// Default: the cluster's VPC.
    pub vpc: Option<String>,
    /// Default: a /16 of its own.
    #[schemars(with = "Option<String>")]
    pub cidr: Option<Ipv4Net>,
    /// Default: all that the CIDR holds.
    pub free_addresses: Option<u32>,
    #[serde(default)]
    pub public: bool,
    /// Default: `karpenter.sh/discovery: CLUSTER`.
    pub tags: Option<Tags>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SecurityGroup {
    pub id: Option<String>,
    pub name: String,
    /// Default: the cluster's VPC.
    pub vpc: Option<String>,
    /// Default: `karpenter.sh/discovery: CLUSTER`.
    pub tags: Option<Tags>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Architecture {
    #[default]
    #[serde(rename = "x86_64", alias = "amd64")]
    X86_64,
    Arm64,
    #[serde(rename = "x86_64_mac")]
    X86_64Mac,
    Arm64Mac,
}

impl Architecture {
    /// EC2's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "arm64",
            Self::X86_64Mac => "x86_64_mac",
            Self::Arm64Mac => "arm64_mac",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::X86_64, Self::Arm64, Self::X86_64Mac, Self::Arm64Mac]
            .into_iter()
            .find(|known| known.name() == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Image {
    pub id: Option<String>,
    pub name: String,
    pub architecture: Architecture,
    /// An account id or `amazon`. Default: the world's account.
    pub owner: Option<String>,
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub deprecated: Option<Timestamp>,
    pub windows: bool,
    /// Its instances boot and never register.
    pub never_joins: bool,
    #[serde(deserialize_with = "null_as_default")]
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Role {
    pub name: String,
    #[serde(default)]
    pub trusts: Trust,
    /// An IAM policy document for the calls of those who assume it.
    pub policy: Option<Value>,
}

/// Who may assume a role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Trust {
    /// Only an instance with such a role can join the cluster.
    #[default]
    Ec2,
    WebIdentity,
    /// Callers of `AssumeRole`.
    Account,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct InstanceProfile {
    pub name: String,
    pub role: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CapacityReservation {
    pub id: Option<String>,
    pub instance_type: String,
    pub zone: String,
    pub count: u32,
    /// Default: the world's account.
    pub owner: Option<String>,
    /// Matching on-demand launches use it without naming it.
    #[serde(default)]
    pub open: bool,
    #[serde(default)]
    pub capacity_block: bool,
    #[serde(default)]
    pub interruptible: bool,
    #[schemars(with = "Option<String>")]
    pub ends: Option<Timestamp>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PlacementGroup {
    pub id: Option<String>,
    pub name: String,
    #[serde(default)]
    pub strategy: PlacementStrategy,
    /// For the `partition` strategy. Default: 2.
    pub partitions: Option<u32>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PlacementStrategy {
    /// All in one zone.
    Cluster,
    #[default]
    Partition,
    /// At most seven in a zone.
    Spread,
}

impl PlacementStrategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Partition => "partition",
            Self::Spread => "spread",
        }
    }
}

impl std::str::FromStr for PlacementStrategy {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        [Self::Cluster, Self::Partition, Self::Spread]
            .into_iter()
            .find(|known| known.name() == name)
            .ok_or(())
    }
}
