//! The things that a scenario does, one after another.

use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_provider_fake::Fault;

use super::{
    Condition, Jobs, Labels, Load, Manifest, ObjectName, Ramp, RollOut, Services, Span, Swing, Workload,
    WorkloadKind, in_words, is_default,
};
use crate::api_faults::ApiFault;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Step {
    /// A line for whoever watches the run.
    Say(String),
    /// Names this moment, for `since` and `before` in later conditions.
    Mark(String),
    /// Creates objects, or merges them into those that exist.
    Apply(Vec<Manifest>),
    /// Applies a simple workload.
    Deploy(Workload),
    Services(Services),
    Scale(Scale),
    Ramp(Ramp),
    Swing(Swing),
    RollOut(RollOut),
    Jobs(Jobs),
    Patch(Patch),
    /// Deletes an object, and does not wait for it to go.
    Delete(ObjectName),
    /// Starts a fault in the cloud.
    Fault(Box<Fault>),
    /// Starts a fault between the controller and the API server.
    ApiFault(ApiFault),
    /// Starts a fault at the trait of a provider that has a cloud of its own.
    ProviderFault(#[schemars(with = "serde_json::Map<String, Value>")] Value),
    StopFaults(Faults),
    /// Changes what exists in the cloud: a JSON merge patch on the world, so lists are replaced whole.
    World(serde_json::Map<String, Value>),
    /// Starts an instance as somebody other than the controller would.
    Launch(Launch),
    Controller(ControllerAction),
    /// Changes variables for the controller's next start.
    SetEnv(Labels),
    Wait(Span),
    Rest(Rest),
    Expect(Expect),
    /// Conditions that must hold from now until the last step has ended.
    Always(Vec<Condition>),
    Repeat(Repeat),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    pub object: ObjectName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    /// Multiplies the replicas instead, and rounds up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub factor: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub object: ObjectName,
    /// A JSON merge patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge: serde_json::Map<String, Value>,
    /// Fields to remove, as JSON pointers such as `/spec/role`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Launch {
    pub tags: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Faults {
    All,
    /// The one that was started last and has not been stopped.
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ControllerAction {
    /// Starts it, and does not wait for it to be ready.
    Start,
    /// SIGTERM to every replica.
    Stop,
    /// SIGKILL to every replica.
    Kill,
    /// `stop`, then `start`.
    Restart,
    /// SIGKILL to the replica that holds the Lease.
    KillLeader,
    /// SIGTERM to the replica that holds the Lease.
    StopLeader,
    /// Lets another process hold the port that the controller uses for metrics by default.
    OccupyMetricsPort,
}

/// Conditions that must all come true `within` a deadline, and then stay true `for` a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    /// The default is at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Span,
    #[serde(default, rename = "for", skip_serializing_if = "is_default")]
    pub hold: Span,
    pub that: Vec<Condition>,
}

/// Waits until nothing has been launched, evicted or terminated for a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rest {
    pub quiet_for: Span,
    /// The run then goes on, at rest or not.
    pub at_most: Span,
}

/// Runs steps several times. In the names of workloads, `{n}` stands for 1, 2 and so on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    pub times: u32,
    pub steps: Vec<Step>,
}

impl Step {
    /// The pattern of load that it starts, if it starts one.
    pub fn load(&self) -> Option<Load<'_>> {
        match self {
            Self::Ramp(ramp) => Some(Load::Ramp(ramp)),
            Self::Swing(swing) => Some(Load::Swing(swing)),
            Self::RollOut(rollout) => Some(Load::RollOut(rollout)),
            Self::Jobs(jobs) => Some(Load::Jobs(jobs)),
            _ => None,
        }
    }
}

impl fmt::Display for Expect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.that.iter().join(", "))?;
        for (word, span) in [("within", self.within), ("for", self.hold)] {
            if !span.duration().is_zero() {
                write!(f, " {word} {span}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn words(value: &impl Serialize) -> String {
            in_words(&serde_json::to_value(value).unwrap_or_default())
        }
        match self {
            Self::Say(text) => f.write_str(text),
            Self::Mark(name) => write!(f, "mark {name}"),
            Self::Apply(manifests) if manifests.len() > 3 => write!(f, "apply {} objects", manifests.len()),
            Self::Apply(manifests) => write!(f, "apply {}", manifests.iter().join(", ")),
            Self::Deploy(workload) => {
                write!(f, "deploy {}", workload.name)?;
                match workload.kind {
                    WorkloadKind::DaemonSet => f.write_str(" on every node")?,
                    _ => write!(f, " × {}", workload.replicas.unwrap_or(1))?,
                }
                if workload.requests.is_empty() {
                    Ok(())
                } else {
                    write!(f, " ({})", words(&workload.requests))
                }
            }
            Self::Scale(Scale { object, replicas: Some(replicas), .. }) => {
                write!(f, "scale {object} to {replicas}")
            }
            Self::Scale(Scale { object, factor, .. }) => {
                write!(f, "scale {object} by {}", factor.unwrap_or(1.0))
            }
            Self::Services(services) => {
                write!(f, "deploy {}", crate::words::count(services.count as usize, "service"))
            }
            Self::Ramp(_) | Self::Swing(_) | Self::RollOut(_) | Self::Jobs(_) => {
                self.load().map_or(Ok(()), |load| load.fmt(f))
            }
            Self::Patch(patch) => write!(f, "patch {}", patch.object),
            Self::Delete(object) => write!(f, "delete {object}"),
            Self::Fault(fault) => write!(f, "fault: {}", fault.name.clone().unwrap_or_else(|| words(fault))),
            Self::ProviderFault(fault) => write!(f, "provider fault: {}", words(fault)),
            Self::ApiFault(fault) => write!(f, "API server fault: {}", words(fault)),
            Self::StopFaults(Faults::All) => f.write_str("stop all faults"),
            Self::StopFaults(Faults::Last) => f.write_str("stop the last fault"),
            Self::World(patch) => write!(f, "change the world's {}", patch.keys().join(" and ")),
            Self::Launch(launch) => write!(f, "launch an instance from outside ({})", words(&launch.tags)),
            Self::Controller(action) => f.write_str(match action {
                ControllerAction::Start => "start the controller",
                ControllerAction::Stop => "stop the controller",
                ControllerAction::Kill => "kill the controller",
                ControllerAction::Restart => "restart the controller",
                ControllerAction::KillLeader => "kill the leader",
                ControllerAction::StopLeader => "stop the leader",
                ControllerAction::OccupyMetricsPort => "occupy the metrics port",
            }),
            Self::SetEnv(env) => write!(f, "set {}", words(env)),
            Self::Wait(span) => write!(f, "wait {span}"),
            Self::Rest(rest) => write!(f, "wait until nothing has moved for {}", rest.quiet_for),
            Self::Expect(expect) => write!(f, "expect {expect}"),
            Self::Always(conditions) => write!(f, "always {}", conditions.iter().join(", ")),
            Self::Repeat(repeat) => write!(f, "repeat {} times", repeat.times),
        }
    }
}
