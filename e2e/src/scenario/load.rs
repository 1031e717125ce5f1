//! Load that changes over time. Each pattern starts at its step, and goes on beside the steps after it.

use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ObjectName, Span, is_default};

/// The most times that one pattern may act.
const MOST_TICKS: u128 = 100_000;

/// Deployments like those of a production cluster, drawn by the seed: about nine replicas each, of 100m
/// to 2 CPUs, some spread over zones and some with one pod to a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Services {
    pub count: u32,
    /// They are named `NAME-1`, `NAME-2` and so on.
    #[serde(default = "Services::default_name")]
    pub name: String,
}

impl Services {
    fn default_name() -> String {
        "service".to_owned()
    }
}

/// Adds or removes one replica at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ramp {
    pub object: ObjectName,
    pub to: u32,
    pub every: Span,
}

/// Takes replicas from a share of what they are now up to all of that and back, along a cosine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Swing {
    pub object: ObjectName,
    #[serde(rename = "for")]
    pub lasts: Span,
    /// The time between two troughs. The default is `for`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub period: Option<Span>,
    /// The time between two rescalings.
    #[serde(default = "five_minutes")]
    pub every: Span,
    /// The share at a trough.
    #[serde(default = "Swing::default_low")]
    pub low: f64,
    /// The standard deviation of each rescaling, as a share of its replicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub noise: f64,
    /// Workloads with no more replicas than this are left alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub above: u32,
}

impl Swing {
    fn default_low() -> f64 {
        0.5
    }
}

/// Replaces the pods of workloads, as `kubectl rollout restart` does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollOut {
    pub object: ObjectName,
    /// For each workload.
    #[serde(default = "RollOut::default_times")]
    pub times: u32,
    /// The seed draws each moment from this much time. The default is at once.
    #[serde(default, rename = "for", skip_serializing_if = "is_default")]
    pub lasts: Span,
}

impl RollOut {
    fn default_times() -> u32 {
        1
    }
}

/// A stream of Jobs of one pod, labelled `app: NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Jobs {
    pub name: String,
    pub every: Span,
    #[serde(rename = "for")]
    pub lasts: Span,
    /// Each runs for this long, give or take a fifth.
    #[serde(default = "five_minutes")]
    pub run_for: Span,
    /// The default is drawn for each Job, as for a service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: serde_json::Map<String, Value>,
}

fn five_minutes() -> Span {
    Span::seconds(300)
}

#[derive(Clone, Copy, Debug)]
pub enum Load<'a> {
    Ramp(&'a Ramp),
    Swing(&'a Swing),
    RollOut(&'a RollOut),
    Jobs(&'a Jobs),
}

impl Load<'_> {
    pub(super) fn validate(self) -> Result<()> {
        let ticks = |lasts: Span, every: Span| {
            ensure!(!every.duration().is_zero(), "every must be longer than zero");
            Ok(lasts.duration().as_nanos() / every.duration().as_nanos())
        };
        let ticks = match self {
            Self::Ramp(ramp) => ticks(Span::default(), ramp.every)? + u128::from(ramp.to),
            Self::Swing(swing) => {
                ensure!(
                    [swing.low, swing.noise].iter().all(|it| (0.0..=1.0).contains(it)),
                    "low and noise must be from 0 to 1"
                );
                ensure!(
                    !swing.period.unwrap_or(swing.lasts).duration().is_zero(),
                    "for and period must be longer than zero"
                );
                ticks(swing.lasts, swing.every)?
            }
            Self::RollOut(rollout) => rollout.times.into(),
            Self::Jobs(jobs) => ticks(jobs.lasts, jobs.every)?,
        };
        ensure!(ticks <= MOST_TICKS, "it acts {ticks} times, which is more than the limit of {MOST_TICKS}");
        Ok(())
    }
}

impl fmt::Display for Load<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ramp(Ramp { object, to, every }) => {
                write!(f, "ramp {object} to {to}, by one every {every}")
            }
            Self::Swing(Swing { object, lasts, low, .. }) => {
                write!(f, "swing {object} between {:.0}% and full, for {lasts}", low * 100.0)
            }
            Self::RollOut(RollOut { object, lasts, .. }) if lasts.duration().is_zero() => {
                write!(f, "roll out {object}")
            }
            Self::RollOut(RollOut { object, times, lasts }) => {
                write!(f, "roll out {object} {} in {lasts}", crate::words::count(*times as usize, "time"))
            }
            Self::Jobs(Jobs { name, every, lasts, .. }) => {
                write!(f, "start a Job of {name} every {every}, for {lasts}")
            }
        }
    }
}
