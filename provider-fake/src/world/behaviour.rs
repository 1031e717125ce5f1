//! How the cloud and its nodes behave, where AWS leaves it open.

use std::{collections::BTreeMap, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::null_as_default;
use crate::Span;

/// The defaults for whatever a world leaves unsaid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Nothing is slow, throttled or stale unless a fault says so.
    #[default]
    Instant,
    /// AWS's token buckets, with plausible quotas, boot times and consistency lag.
    Aws,
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "instant" => Ok(Self::Instant),
            "aws" => Ok(Self::Aws),
            _ => Err(format!("unknown profile `{name}`; expected `instant` or `aws`")),
        }
    }
}

/// How long things take. What is unset comes from the [`Profile`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Timing {
    /// From launch to `running`.
    pub running: Option<Span>,
    /// From launch to the Node's registration.
    pub join: Option<Span>,
    /// From launch to `Ready`.
    pub ready: Option<Span>,
    /// From launch until GPUs and other devices are advertised.
    pub devices: Option<Span>,
    /// In `shutting-down` or `stopping`.
    pub shutdown: Option<Span>,
    /// Until EC2 knows a new instance or security group.
    pub consistency: Option<Span>,
    /// Until EC2 knows a new instance profile.
    pub iam_propagation: Option<Span>,
    /// The life of STS credentials, whatever the caller asks for.
    pub credentials: Option<Span>,
    /// From an instance's termination until its Node is deleted, as the cloud controller manager would.
    pub node_removal: Option<Span>,
}

/// What simulated nodes are like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Nodes {
    /// The share of advertised memory that a node lacks. Default: a model of the hypervisor and kernel.
    pub memory_overhead_percent: Option<f64>,
    /// Default: from the instance type.
    pub volume_attach_limit: Option<u32>,
    /// Taint keys that an agent on the node removes, and how long after launch.
    #[serde(deserialize_with = "null_as_default")]
    pub startup_taints: BTreeMap<String, Span>,
}

/// The behaviours of client tokens that AWS does not document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClientTokens {
    /// Replaying a fleet that launched nothing tries again, instead of repeating its errors.
    pub retry_empty_fleet: bool,
    /// Replaying a fleet lists its instances again, instead of only its id.
    pub replay_lists_instances: bool,
    /// A call that is refused, and so launches nothing, uses its token up: a replay is refused likewise.
    pub failure_uses_token: bool,
    /// A dry run uses its token up, so that the real call is a mismatch.
    pub dry_run_uses_token: bool,
    /// `RunInstances` tokens are separate in each zone.
    pub zonal: bool,
    /// Replaying a launch whose instances are all terminated gives `IdempotentInstanceTerminated`.
    pub refuse_after_termination: bool,
    /// How long a token is remembered.
    pub lifetime: Span,
}

impl Default for ClientTokens {
    fn default() -> Self {
        Self {
            retry_empty_fleet: false,
            replay_lists_instances: true,
            failure_uses_token: false,
            dry_run_uses_token: false,
            zonal: false,
            refuse_after_termination: false,
            lifetime: Span::seconds(24 * 3600),
        }
    }
}

/// Limits on vCPUs, by family group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Quotas {
    #[serde(deserialize_with = "null_as_default")]
    pub on_demand: BTreeMap<QuotaGroup, u32>,
    #[serde(deserialize_with = "null_as_default")]
    pub spot: BTreeMap<QuotaGroup, u32>,
}

/// Instance families that share a quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum QuotaGroup {
    /// A, C, D, H, I, M, R, T and Z.
    Standard,
    /// G and VT.
    G,
    P,
    Inf,
    Trn,
    Dl,
    F,
    X,
    Hpc,
    HighMemory,
}

impl QuotaGroup {
    pub(crate) fn of(instance_type: &str) -> Self {
        match instance_type.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default() {
            "g" | "gr" | "vt" => Self::G,
            "p" => Self::P,
            "inf" => Self::Inf,
            "trn" => Self::Trn,
            "dl" => Self::Dl,
            "f" => Self::F,
            "x" => Self::X,
            "hpc" => Self::Hpc,
            "u" => Self::HighMemory,
            _ => Self::Standard,
        }
    }
}
