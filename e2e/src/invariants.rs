//! What must hold in every run, judged from the cloud's and the API server's records.

mod bindings;
mod budgets;
mod disruption;
mod drain;
mod effort;
mod instances;
mod limits;
mod neglect;
mod rest;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use neglect::Neglect;
pub(crate) use rest::{last_activity, orphans, reserved_nodes, unmatched, waiting_pods};

use crate::observe::{Change, Machine};
use crate::record::{Check, CheckKind, Event, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Invariant {
    /// Always: a claim has at most one live instance, and nothing is launched for no claim.
    OneInstancePerClaim,
    /// Always: the controller terminates only instances that are tagged as its cluster's.
    OnlyOwnedTerminated,
    /// Always: no launch takes a pool over its limits.
    PoolLimits,
    /// Always: no more nodes are disrupted at once, by choice, than the pool's budgets allow.
    DisruptionBudgets,
    /// Always: a disruption by choice ends no pod against its PodDisruptionBudget.
    PodDisruptionBudgets,
    /// Always: a disruption by choice ends no pod or node that is marked do-not-disrupt.
    DoNotDisrupt,
    /// Always: the controller terminates no instance on which workloads still run.
    DrainedFirst,
    /// Always: no pod that the controller binds breaks a hard scheduling rule or overfills its node.
    BindingsHold,
    /// Always: no pod stays pending while an offering that its pool allows could run it.
    PodsGetNodes,
    /// Always: a fault that lasts costs a bounded rate of launch calls, claims and events.
    BoundedEffort,
    /// Always: the controller stays up, and `/healthz` answers.
    Health,
    /// Once faults stop: every pod that can run does.
    PodsRun,
    /// Once faults stop: no instance, Node, claim or launch template is left without its owner.
    NoOrphans,
    /// Once faults stop: launches and evictions stop.
    ComesToRest,
}

impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One breach of an invariant.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub invariant: Invariant,
    pub at: f64,
    pub detail: String,
    pub subjects: Vec<String>,
}

/// The records of a run.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub start: Timestamp,
    /// In the order of their versions.
    pub changes: Vec<Change>,
    pub machines: Vec<Machine>,
    /// When the cloud refused a launch call.
    pub failed_launches: Vec<f64>,
    /// Kubernetes Events.
    pub events: Vec<Event>,
    pub meddling: Meddling,
}

/// What the scenario did, for which the controller is not to blame.
#[derive(Clone, Debug, Default)]
pub struct Meddling {
    /// Objects that it deleted, and when. The name `*` stands for all of a kind.
    pub deleted: Vec<(f64, String)>,
    /// When it scaled, changed or deleted something, after which workloads delete their own pods.
    pub writes: Vec<f64>,
    /// When it changed anything at all: an object, a fault or the controller.
    pub steps: Vec<f64>,
    /// When it first started a fault that strikes running instances.
    pub first_strike: Option<f64>,
    /// Whether it put any fault between the controller and the API server.
    pub has_api_faults: bool,
}

/// How long ago the controller may have read the pool on which it acts, in seconds.
const STALE: f64 = 15.0;

impl Evidence {
    /// Breaches of the invariants that must hold at every moment, but for `health` and `pods-get-nodes`.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = instances::doubled(self);
        findings.extend(instances::foreign_terminated(self));
        findings.extend(limits::exceeded(self));
        findings.extend(disruption::broken_promises(self));
        findings.extend(drain::undrained(self));
        findings.extend(bindings::broken(self));
        findings.extend(effort::unbounded(self));
        findings
    }

    fn time(&self, at: f64) -> Timestamp {
        let elapsed = Duration::try_from_secs_f64(at).unwrap_or_default();
        self.start.checked_add(elapsed).unwrap_or(self.start)
    }
}

impl Invariant {
    /// The invariant's check, from the findings of all. `end` is the time of a pass.
    pub fn check(self, findings: &[Finding], end: f64) -> Check {
        let mut own = findings.iter().filter(|finding| finding.invariant == self).collect_vec();
        own.sort_by(|a, b| a.at.total_cmp(&b.at));
        let shown = &own[..own.len().min(3)];
        let mut detail = shown.iter().map(|finding| &finding.detail).join("; ");
        if own.len() > shown.len() {
            detail = format!("{detail}; and {} more", own.len() - shown.len());
        }
        Check {
            name: self.to_string(),
            kind: CheckKind::Invariant,
            verdict: if own.is_empty() { Verdict::Passed } else { Verdict::Failed },
            at: own.first().map_or(end, |finding| finding.at),
            detail,
            subjects: shown.iter().flat_map(|finding| finding.subjects.clone()).unique().collect(),
            cause: None,
        }
    }

    pub(crate) fn finding(self, at: f64, detail: String, subjects: &[&String]) -> Finding {
        Finding { invariant: self, at, detail, subjects: subjects.iter().copied().cloned().collect() }
    }
}
