//! How the cloud and its nodes behave, where AWS leaves it open.

use std::{collections::BTreeMap, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::null_as_default;
use crate::{Requirement, Span};

/// The defaults for whatever a world leaves unsaid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Nothing is slow, throttled or stale unless a fault says so.
    #[default]
    Instant,
    /// AWS's token buckets, with plausible quotas, boot times and consistency lag.
    Aws,
    /// `aws` with no quotas, uneven boots, pods that take time to start and stop, and Jobs that end.
    Production,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Instant => "instant",
            Self::Aws => "aws",
            Self::Production => "production",
        }
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = [Self::Instant, Self::Aws, Self::Production].into_iter().find(|it| it.name() == name);
        known.ok_or_else(|| format!("unknown profile `{name}`; expected `instant`, `aws` or `production`"))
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
    /// Each instance draws one of these, and joins and turns `Ready` that much later.
    pub boot_delays: Option<Vec<Span>>,
    /// From a pod's binding until it runs.
    pub pod_start: Option<Span>,
    /// How much of its grace period a deleted pod uses.
    pub pod_stop: Option<Span>,
    /// How long a pod runs that is not restarted, such as a Job's.
    pub job_run: Option<Span>,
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
    /// What device plugins advertise beyond the hardware's own, such as slices of a GPU. Applied in order.
    #[serde(deserialize_with = "null_as_default")]
    pub extended_resources: Vec<ExtendedResources>,
}

/// Resources of the nodes that meet some requirements, as a NodeOverlay's `spec` states them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExtendedResources {
    #[serde(deserialize_with = "null_as_default")]
    pub requirements: Vec<Requirement>,
    #[serde(deserialize_with = "null_as_default")]
    pub capacity: BTreeMap<String, String>,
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
