//! What one run leaves behind. JSON, JUnit and the HTML report are all written from this.
//!
//! Every time is in seconds since [`RunRecord::started_at`].

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_provider_fake::{FaultId, RefusedPools};

use crate::scenario::is_default;
use crate::words::stopwatch;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunRecord {
    pub scenario: String,
    pub description: String,
    pub cluster: String,
    /// The program under test.
    pub controller: String,
    pub seed: u64,
    pub started_at: Timestamp,
    pub duration: f64,
    /// Why the scenario did not run on this cluster.
    pub skipped: Option<String>,
    /// Why the run shows nothing, although it ran.
    pub untested: Option<String>,
    /// What the cluster left out of the manifests.
    pub notes: Vec<String>,
    /// When the first fault began, or zero. `workloads` and `spend` count from here.
    pub measured_from: f64,
    /// The most harmed first.
    pub workloads: Vec<Availability>,
    /// `None` without the fake cloud.
    pub spend: Option<Spend>,
    /// The scenario's marks, by name.
    pub marks: BTreeMap<String, Mark>,
    /// Why the most harmed workload lost its pods.
    pub loss_cause: Option<Cause>,
    /// Why the pod that waited longest did.
    pub wait_cause: Option<Cause>,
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

/// Of a run or of one check, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Failed,
    /// Every check held, and a workload had no ready pod for a time.
    Outage,
    /// A fault that never took effect, or a run that [shows nothing](RunRecord::untested).
    Untested,
    Passed,
    Skipped,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl RunRecord {
    pub fn verdict(&self) -> Verdict {
        if self.failures().next().is_some() {
            Verdict::Failed
        } else if self.skipped.is_some() {
            Verdict::Skipped
        } else if self.untested.is_some() {
            Verdict::Untested
        } else if self.workloads.iter().any(|workload| workload.down > 0.0) {
            Verdict::Outage
        } else {
            Verdict::Passed
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.verdict == Verdict::Failed)
    }

    /// The last `most` events up to a check: those about its subjects and its cause, or any if there are none.
    pub fn events_before(&self, check: &Check, most: usize) -> Vec<&Event> {
        let earlier = || self.events.iter().filter(|event| event.at <= check.at);
        let trail = check.cause.iter().flat_map(|cause| &cause.trail).map(|link| &link.object);
        let involved: Vec<_> = check.subjects.iter().take(1).chain(trail).collect();
        let mut events: Vec<_> = earlier().filter(|event| involved.contains(&&event.object)).collect();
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
    /// Of a check that failed.
    pub cause: Option<Cause>,
}

impl Check {
    pub fn new(name: String, kind: CheckKind, verdict: Verdict, at: f64, detail: String) -> Self {
        Self { name, kind, verdict, at, detail, subjects: Vec::new(), cause: None }
    }
}

/// The way from what went wrong to what was behind it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// The label of the fault at the end of the trail, if there is one.
    pub fault: Option<String>,
    /// Such as a pod, its claim and the cloud's reply.
    pub trail: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub object: String,
    pub text: String,
}

/// The fault or, if there is none, the end of the trail.
impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.fault, self.trail.last()) {
            (Some(fault), _) => write!(f, "the fault “{fault}”"),
            (None, Some(Link { object, text })) => write!(f, "{object} {text}"),
            (None, None) => Ok(()),
        }
    }
}

/// How one workload fared. Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Availability {
    /// Such as `deployment/default/web`.
    pub workload: String,
    /// `None` for what keeps no count of replicas, such as a Job. Zero if no pod was ever ready.
    pub fewest_ready: Option<usize>,
    /// With no ready pod, after it had one.
    pub down: f64,
    /// With fewer ready than its rollout strategy allows, after it had that many.
    pub degraded: f64,
    pub evictions: usize,
    /// For a node, whether or not the pod got one.
    pub longest_wait: f64,
}

/// Estimated dollars, without disks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub dollars: f64,
    /// What no set of nodes beats, for the pods that had a node at each moment.
    pub bound: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub at: f64,
    /// The bound for the pods that had a node then. `None` without the fake cloud.
    pub bound_per_hour: Option<f64>,
}

impl Spend {
    /// `None` if the pods that had a node were worth less than a hundredth of a cent.
    pub fn over_bound(self) -> Option<f64> {
        (self.bound >= 1e-4).then(|| self.dollars / self.bound)
    }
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
    pub target: FaultTarget,
    /// How many seconds it adds, if all it does is make things slower.
    pub delay: Option<f64>,
    /// Whether it took effect.
    pub hit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FaultTarget {
    Cloud(FaultId),
    ApiServer,
    /// At the trait of a provider that has a cloud of its own.
    Provider,
    /// No replica runs.
    Controller,
}

/// One call to the fake cloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallRecord {
    pub at: f64,
    pub service: String,
    pub action: String,
    pub latency: f64,
    /// AWS's code or, for a call that got no reply, `ConnectionDropped`, `TimedOut` or `NoReply`.
    pub error: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The error is an ordinary answer, as when a client looks for something before it creates it, or
    /// asks whether a new instance profile has reached EC2.
    #[serde(skip_serializing_if = "is_default")]
    pub routine: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// The pools that a fleet was refused, whether or not it launched in others.
    #[serde(skip_serializing_if = "is_default")]
    pub refused: Vec<RefusedPools>,
    #[serde(skip_serializing_if = "is_default")]
    pub faults: Vec<FaultId>,
}

impl CallRecord {
    pub fn failed(&self) -> bool {
        self.error.is_some() && !self.routine
    }

    /// A DNS lookup counts as a call only when it fails, since then it has stopped one.
    pub fn counts(&self) -> bool {
        self.service != "dns" || self.failed()
    }
}

/// A pod that the scheduler found no room for, and how long it was without a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodWait {
    pub pod: String,
    pub workload: String,
    pub at: f64,
    /// `None` if it never got one.
    pub seconds: Option<f64>,
    /// When it got one or was deleted. `None` if it was still waiting at the end.
    pub until: Option<f64>,
}

impl PodWait {
    /// How much of it lies between two times, if any does.
    pub fn within(&self, from: f64, to: f64) -> Option<f64> {
        Some(self.until.map_or(to, |until| until.min(to)) - self.at.max(from))
            .filter(|seconds| *seconds >= 0.0)
    }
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
    /// A Kubernetes Event from kube-scheduler.
    Scheduler,
    /// The fake cloud's records.
    Cloud,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    /// Its own time stamp or, if it has none, when the runner read it.
    pub at: f64,
    pub text: String,
}

impl LogLine {
    /// The time in a line of JSON, under Tenon's name for it or Karpenter's.
    pub(crate) fn stamp(text: &str) -> Option<Timestamp> {
        #[derive(Deserialize)]
        struct Stamped {
            #[serde(alias = "time")]
            timestamp: Timestamp,
        }
        serde_json::from_str::<Stamped>(text).ok().map(|line| line.timestamp)
    }

    /// A line that is not a JSON object is all message.
    pub fn entry(&self) -> LogEntry {
        let Ok(mut fields) = serde_json::from_str::<BTreeMap<String, Value>>(&self.text) else {
            return LogEntry { message: self.text.clone(), ..LogEntry::default() };
        };
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        fields.retain(|name, _| !["time", "timestamp", "target"].contains(&name.as_str()));
        let [level, message, error] = ["level", "message", "error"].map(|name| fields.remove(name).map(text));
        LogEntry {
            level: level.unwrap_or_default(),
            message: itertools::join(message.into_iter().chain(error), ": "),
            fields: itertools::join(
                fields.into_iter().map(|(name, value)| format!("{name}={}", text(value))),
                " ",
            ),
        }
    }
}

/// A line of the log, taken apart.
#[derive(Default)]
pub struct LogEntry {
    pub level: String,
    pub message: String,
    /// The rest, as `name=value`.
    pub fields: String,
}

impl LogEntry {
    pub fn is_warning(&self) -> bool {
        ["WARN", "ERROR"].contains(&self.level.as_str())
    }
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [&self.object, &self.reason, &self.message].into_iter().filter(|part| !part.is_empty());
        write!(f, "{} {}", stopwatch(self.at), itertools::join(parts, " "))
    }
}
