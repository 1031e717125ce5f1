use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Labels, LaunchToken};

/// An instance's identity: exactly the `spec.providerID` of the Node that it becomes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProviderId(pub SmolStr);

impl ProviderId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part after the last slash, which is the cloud's own name for the instance.
    pub fn short(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl From<&str> for ProviderId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: ProviderId,
    pub instance_type: SmolStr,
    /// At least the labels of the offering that it was launched from. The core adds the type's.
    pub labels: Labels,
    pub state: InstanceState,
    pub launched_at: Timestamp,
    /// The attempt that started it, unless another autoscaler did.
    pub token: Option<LaunchToken>,
    pub image_id: Option<SmolStr>,
    /// The provider's own notes, for `drift`.
    pub attributes: BTreeMap<SmolStr, SmolStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Starting,
    Running,
    Stopped,
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    InProgress,
    /// The instance is terminated, or unknown to the cloud.
    Gone,
}

/// Why an instance should be replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    /// One word in UpperCamelCase, from a fixed set.
    pub reason: SmolStr,
    pub message: String,
}

/// News that an instance is failing or will be taken away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interruption {
    /// As in [`ProviderId::short`]. Instances that the core does not know are ignored.
    pub instance: SmolStr,
    /// The event's reason: one word in UpperCamelCase, from a fixed set.
    pub reason: SmolStr,
    pub message: String,
    pub urgency: Urgency,
    /// Whether the instance's offering should be avoided for a while.
    pub sold_out: bool,
    /// The provider's own, for `acknowledge`.
    pub receipt: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only tell the user.
    Advisory,
    /// Replace the node now, whatever the budgets say, and drain it in the usual way.
    Drain,
    /// The node is past saving: delete its pods without waiting.
    Force,
}
