//! A fault that lasts costs a bounded rate of calls, claims and events.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Evidence, Finding, Invariant};
use crate::observe::Kind;

/// How long after a step the controller may be busy with it, in seconds.
const REACTION: f64 = 300.0;
/// What is counted is counted over this many seconds.
const WINDOW: f64 = 600.0;
/// In one window, however many pods wait: launch calls that fail, and claims that never become nodes.
const MOST_FUTILE: usize = 50;
/// A claim that waits may repeat its own launch this often in a window: four times a minute.
const RETRIES_PER_CLAIM: usize = 40;
/// Every claim that is under way at once may be replaced this often in a window.
const SUCCESSORS_PER_CLAIM: usize = 2;
/// In one window, for one object and reason.
const MOST_EVENTS: usize = 20;

pub fn unbounded(evidence: &Evidence) -> Vec<Finding> {
    let mut lives = BTreeMap::new();
    let mut initialized = BTreeSet::new();
    for change in evidence.changes.iter().filter(|change| change.object.kind == Kind::Claim) {
        let life = lives.entry(&change.object.uid).or_insert((change.at, f64::INFINITY));
        if change.gone || change.object.is("Initialized") {
            life.1 = life.1.min(change.at);
        }
        initialized.extend(change.object.is("Initialized").then_some(&change.object.uid));
    }
    // Only claims that last count, or a storm of short-lived ones would raise its own bound.
    let waiting_at = |at: f64| lives.values().filter(|(from, to)| *from <= at && at + 30.0 < *to).count();
    let most_waiting =
        |from: f64| (0..20).map(|step| waiting_at(from + 30.0 * f64::from(step))).max().unwrap_or(0);

    let mut findings = Vec::new();
    let mut check = |what: &str, subjects: &[&String], times: Vec<f64>, floor: usize, per_claim: usize| {
        let is_reaction =
            |at: &f64| evidence.meddling.steps.iter().any(|step| (*step..step + REACTION).contains(at));
        let times = times
            .into_iter()
            .filter(|at| *at >= REACTION && !is_reaction(at))
            .sorted_by(f64::total_cmp)
            .collect_vec();
        let windows = times
            .iter()
            .enumerate()
            .map(|(index, from)| (*from, times.partition_point(|at| *at < from + WINDOW) - index));
        let Some((from, count)) = windows.max_by_key(|(_, count)| *count).filter(|(_, count)| *count > floor)
        else {
            return;
        };
        let bound = floor + per_claim * most_waiting(from);
        if count > bound {
            let detail = format!("{count} {what} in ten minutes, while nothing changed; {bound} are allowed");
            findings.push(Invariant::BoundedEffort.finding(from, detail, subjects));
        }
    };
    check("launch calls failed", &[], evidence.failed_launches.clone(), MOST_FUTILE, RETRIES_PER_CLAIM);
    let futile = lives.iter().filter(|(uid, (_, to))| !initialized.contains(*uid) && to.is_finite());
    let futile = futile.map(|(_, (from, _))| *from).collect();
    check("claims came to nothing", &[], futile, MOST_FUTILE, SUCCESSORS_PER_CLAIM);
    let mut events = BTreeMap::<_, Vec<f64>>::new();
    for event in &evidence.events {
        events.entry((&event.object, &event.reason)).or_default().push(event.at);
    }
    for ((object, reason), times) in events.into_iter().filter(|(_, times)| times.len() > MOST_EVENTS) {
        check(&format!("{reason} events were written on {object}"), &[object], times, MOST_EVENTS, 0);
    }
    findings
}
