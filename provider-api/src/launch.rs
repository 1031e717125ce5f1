use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Instance, InstanceType, Labels, Offering, ProviderError, Resources, Taint};

/// What one or more identical claims need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchRequest {
    pub node_pool: SmolStr,
    /// From one to [`ProviderInfo::max_launch_count`](crate::ProviderInfo::max_launch_count).
    pub count: u32,
    /// Any of these will do, and nothing else. Never empty; cheapest first; all available, and
    /// all of one capacity type.
    pub options: Vec<LaunchOption>,
    /// The node's labels beyond those of its type and offering, with a value for each
    /// [`LabelChoice`](crate::LabelChoice). The core also writes them when the node registers.
    pub labels: Labels,
    /// The taints that the node should register with, the core's own included.
    pub taints: Vec<Taint>,
    /// What the node's pods ask for in all.
    pub requests: Resources,
    /// Set when an overlay changed prices, so that the options' order counts and the cloud's own
    /// prices do not.
    pub custom_prices: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchOption {
    pub instance_type: Arc<InstanceType>,
    pub offering: Offering,
}

/// An idempotency key: at most 63 lower-case letters, digits and hyphens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LaunchToken(pub SmolStr);

impl fmt::Display for LaunchToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A launch as it is stored on its claims before the call, and replayed until it has a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchAttempt {
    pub token: LaunchToken,
    pub count: u32,
    pub recorded_at: Timestamp,
    /// What [`prepare`](crate::CloudProvider::prepare) returned, perhaps in an earlier release.
    pub parameters: serde_json::Value,
    /// Whether an earlier call with this token may have reached the cloud.
    #[serde(skip, default = "always")]
    pub replay: bool,
}

impl LaunchAttempt {
    pub const MAX_PARAMETER_BYTES: usize = 16 * 1024;
}

fn always() -> bool {
    true
}

/// The final verdict on a launch attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LaunchOutcome {
    /// Every instance that the token started, in any state.
    pub instances: Vec<Instance>,
    /// What went wrong. Not empty if instances are missing, and worth filling when none is, so
    /// that the core avoids what is sold out.
    pub failures: Vec<ProviderError>,
}

impl LaunchOutcome {
    pub fn refused(failure: ProviderError) -> Self {
        Self { instances: Vec::new(), failures: vec![failure] }
    }
}
