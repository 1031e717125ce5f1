//! What one run leaves behind. JSON, JUnit and the HTML report are all written from this.
//!
//! Every time is in seconds since [`RunRecord::started_at`].

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunRecord {
    pub scenario: String,
    pub description: String,
    pub cluster: String,
    pub seed: u64,
    pub started_at: Timestamp,
    pub duration: f64,
    /// Why the scenario did not run on this cluster.
    pub skipped: Option<String>,
    pub steps: Vec<StepRecord>,
    pub checks: Vec<Check>,
    /// Each sample holds until the next one.
    pub samples: Vec<Sample>,
    pub faults: Vec<FaultWindow>,
    pub calls: Vec<CallRecord>,
    pub pod_waits: Vec<PodWait>,
    /// In order of time.
    pub events: Vec<Event>,
    pub logs: Vec<LogLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

impl RunRecord {
    pub fn verdict(&self) -> Verdict {
        if self.failures().next().is_some() {
            Verdict::Failed
        } else if self.skipped.is_some() {
            Verdict::Skipped
        } else {
            Verdict::Passed
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.verdict == Verdict::Failed)
    }

    /// The last `most` events up to a check: those about its subjects, or any if there are none.
    pub fn events_before(&self, check: &Check, most: usize) -> Vec<&Event> {
        let earlier = || self.events.iter().filter(|event| event.at <= check.at);
        let mut events: Vec<_> = earlier().filter(|event| check.subjects.contains(&event.object)).collect();
        if events.is_empty() {
            events = earlier().collect();
        }
        events.split_off(events.len().saturating_sub(most))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    pub at: f64,
    pub duration: f64,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// An invariant's fixed name, such as `one-instance-per-claim`, or an expectation in words.
    pub name: String,
    pub kind: CheckKind,
    pub verdict: Verdict,
    /// When it was met, broken or given up on.
    pub at: f64,
    /// What was found instead, or why the check was skipped.
    pub detail: String,
    /// The objects at fault, named as in [`Event::object`].
    pub subjects: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckKind {
    /// Written in the scenario.
    Expectation,
    /// Checked in every run.
    Invariant,
    /// The cluster did not start, or a step could not be carried out.
    Harness,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub at: f64,
    /// Daemon pods are left out of both counts.
    pub pending_pods: usize,
    pub running_pods: usize,
    pub claims: usize,
    pub ready_nodes: usize,
    pub instances: usize,
    /// An estimate, in dollars.
    pub cost_per_hour: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultWindow {
    pub label: String,
    pub from: f64,
    pub to: f64,
}

/// One call that the fake cloud answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub at: f64,
    pub service: String,
    pub action: String,
    pub latency: f64,
    pub error: Option<String>,
}

/// A pod that the scheduler found no room for, and how long it was without a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodWait {
    pub pod: String,
    pub at: f64,
    /// `None` if it never got one.
    pub seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: f64,
    pub source: EventSource,
    /// `pod/NAMESPACE/NAME`, `node/NAME`, `nodeclaim/NAME`, `instance/ID` and so on, or empty.
    pub object: String,
    pub reason: String,
    pub message: String,
    pub warning: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EventSource {
    /// A step of the scenario.
    Scenario,
    /// A change that a watch saw.
    Watch,
    /// A Kubernetes Event.
    Kubernetes,
    /// The fake cloud's records.
    Cloud,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    /// When the runner read it.
    pub at: f64,
    pub text: String,
}

/// Seconds as `MM:SS`, or as `H:MM:SS` from an hour on.
pub fn stopwatch(seconds: f64) -> String {
    let seconds = seconds as u64;
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, minutes, seconds) => format!("{minutes:02}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [&self.object, &self.reason, &self.message].into_iter().filter(|part| !part.is_empty());
        write!(f, "{} {}", stopwatch(self.at), itertools::join(parts, " "))
    }
}
