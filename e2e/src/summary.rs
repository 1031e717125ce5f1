//! A run in a few figures and sentences, the same in the terminal and in every report.

use std::cmp::Ordering;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::record::{Availability, Cause, Check, EventSource, RunRecord, Spend, Verdict};
use crate::words::{count, dollars, seconds, stopwatch};

/// A wait of more seconds than this is a problem. A node boots in well under it.
const LONG_WAIT: f64 = 180.0;

/// Every figure counts from the run's first fault. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub scenario: String,
    pub seed: u64,
    pub cluster: String,
    pub controller: String,
    pub verdict: Verdict,
    /// What was behind the worst problem, or why the run shows nothing.
    pub cause: String,
    pub workloads_down: usize,
    /// The most of any one workload.
    pub down: f64,
    pub degraded: f64,
    pub evictions: usize,
    /// For a node, of every pod that waited: the median, the 90th and 99th percentile and the longest.
    pub waits: [Option<f64>; 4],
    pub waiting_pods: usize,
    pub unserved_pods: usize,
    pub peak_pending: usize,
    pub peak_instances: usize,
    pub launches: usize,
    pub spend: Option<Spend>,
    pub calls: usize,
    pub failed_calls: usize,
}

/// By nearest rank.
pub(crate) fn percentile(sorted: &[f64], percent: usize) -> Option<f64> {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

impl Summary {
    pub fn of(run: &RunRecord) -> Self {
        let from = run.measured_from;
        let waiting = run.pod_waits.iter().filter_map(|wait| Some((wait, wait.within(from, run.duration)?)));
        let waits = waiting.clone().map(|(_, seconds)| seconds).sorted_by(f64::total_cmp).collect_vec();
        // The last sample before the window still holds as it begins.
        let samples = &run.samples[run.samples.partition_point(|it| it.at <= from).saturating_sub(1)..];
        let calls = || run.calls.iter().filter(|call| call.at >= from && call.counts());
        let most = |figure: fn(&Availability) -> f64| run.workloads.iter().map(figure).fold(0.0, f64::max);
        let launches =
            run.events.iter().filter(|it| it.source == EventSource::Cloud && it.reason == "Launched");
        let problem = problems(run).into_iter().next();
        let cause = problem.map(|it| it.cause.map_or(it.title, Cause::to_string));
        let excuse =
            run.skipped.clone().or(run.untested.clone()).filter(|_| run.verdict() != Verdict::Failed);
        Self {
            scenario: run.scenario.clone(),
            seed: run.seed,
            cluster: run.cluster.clone(),
            controller: run.controller.clone(),
            verdict: run.verdict(),
            cause: excuse.or(cause).unwrap_or_default(),
            workloads_down: run.workloads.iter().filter(|workload| workload.down > 0.0).count(),
            down: most(|workload| workload.down),
            degraded: most(|workload| workload.degraded),
            evictions: run.workloads.iter().map(|workload| workload.evictions).sum(),
            waits: [50, 90, 99, 100].map(|percent| percentile(&waits, percent)),
            waiting_pods: waits.len(),
            unserved_pods: waiting.filter(|(wait, _)| wait.seconds.is_none()).count(),
            peak_pending: samples.iter().map(|sample| sample.pending_pods).max().unwrap_or(0),
            peak_instances: samples.iter().map(|sample| sample.instances).max().unwrap_or(0),
            launches: launches.filter(|launch| launch.at >= from).count(),
            spend: run.spend,
            calls: calls().count(),
            failed_calls: calls().filter(|call| call.failed()).count(),
        }
    }

    /// Sorts the most harmful first: by verdict, then time down, time degraded, longest wait and evictions.
    pub fn by_harm(&self, other: &Self) -> Ordering {
        let harm = |it: &Self| (it.down, it.degraded, it.waits[3], it.evictions);
        (self.verdict.cmp(&other.verdict))
            .then(harm(other).partial_cmp(&harm(self)).unwrap_or(Ordering::Equal))
            .then_with(|| (&self.scenario, self.seed).cmp(&(&other.scenario, other.seed)))
    }

    /// The headline figures, on one line.
    pub fn in_words(&self) -> String {
        let figures = [
            Some(match self.workloads_down {
                0 => "no workload down".to_owned(),
                down => format!("{} down", count(down, "workload")),
            }),
            self.waits[3].map(|longest| format!("longest wait {}", seconds(longest))),
            Some(count(self.evictions, "eviction")),
            Some(format!("{} launched", count(self.launches, "node"))),
            self.spend.map(|spend| format!("{} spent", dollars(spend.dollars))),
            self.spend.and_then(Spend::over_bound).map(|ratio| format!("{ratio:.2} × the cheapest plan")),
        ];
        figures.into_iter().flatten().join(" · ")
    }
}

/// A number by which runs are set side by side. Less is better.
pub struct Figure {
    pub name: &'static str,
    value: fn(&Summary) -> Option<f64>,
    show: fn(f64) -> String,
}

fn whole(number: f64) -> String {
    format!("{number:.0}")
}

/// The first [`Figure::IN_RANKING`] are the columns of a ranking.
pub const FIGURES: [Figure; 13] = [
    Figure { name: "Down", value: |it| Some(it.down), show: seconds },
    Figure { name: "Below strategy", value: |it| Some(it.degraded), show: seconds },
    Figure { name: "Longest wait", value: |it| it.waits[3], show: seconds },
    Figure { name: "Evictions", value: |it| Some(it.evictions as f64), show: whole },
    Figure { name: "Over bound", value: |it| it.spend?.over_bound(), show: |ratio| format!("{ratio:.2}×") },
    Figure { name: "Spent", value: |it| Some(it.spend?.dollars), show: dollars },
    Figure { name: "Workloads down", value: |it| Some(it.workloads_down as f64), show: whole },
    Figure { name: "Median wait", value: |it| it.waits[0], show: seconds },
    Figure { name: "Pods that never got a node", value: |it| Some(it.unserved_pods as f64), show: whole },
    Figure { name: "Launches", value: |it| Some(it.launches as f64), show: whole },
    Figure { name: "Most instances", value: |it| Some(it.peak_instances as f64), show: whole },
    Figure { name: "Cloud calls", value: |it| Some(it.calls as f64), show: whole },
    Figure { name: "Failed calls", value: |it| Some(it.failed_calls as f64), show: whole },
];

impl Figure {
    pub const IN_RANKING: usize = 5;

    /// A dash if the run has no such figure.
    pub fn of(&self, run: &Summary) -> String {
        (self.value)(run).map_or("–".to_owned(), self.show)
    }

    /// Whether the second run did `better` or `worse`, or nothing if they read the same.
    pub fn change(&self, first: &Summary, second: &Summary) -> &'static str {
        match ((self.value)(first), (self.value)(second)) {
            (Some(one), Some(other)) if self.of(first) != self.of(second) => {
                if other < one {
                    "better"
                } else {
                    "worse"
                }
            }
            _ => "",
        }
    }
}

/// Something that went wrong in a run.
pub struct Problem<'a> {
    pub title: String,
    pub detail: &'a str,
    pub cause: Option<&'a Cause>,
    /// `None` for harm that no check forbids.
    pub check: Option<&'a Check>,
}

/// The failed checks, then the worst loss of pods and the longest wait, unless a check has told of them.
pub fn problems(run: &RunRecord) -> Vec<Problem<'_>> {
    let failed = run.failures().map(|check| Problem {
        title: format!("Failed at {}: {}", stopwatch(check.at), check.name),
        detail: &check.detail,
        cause: check.cause.as_ref(),
        check: Some(check),
    });
    let mut problems = failed.collect_vec();
    let is_hurt = |workload: &&Availability| workload.down + workload.degraded > 0.0;
    let loss = run.workloads.first().filter(is_hurt).map(|worst| {
        let harm = match worst.down > 0.0 {
            true => format!("had no ready pod for {}", seconds(worst.down)),
            false => format!("had fewer ready pods than its strategy allows for {}", seconds(worst.degraded)),
        };
        let others = run.workloads.iter().filter(is_hurt).count() - 1;
        let others = (others > 0).then(|| format!(", and {} lost pods too", count(others, "other workload")));
        (format!("{} {harm}{}", worst.workload, others.unwrap_or_default()), &run.loss_cause)
    });
    let longest = run.workloads.iter().max_by(|a, b| a.longest_wait.total_cmp(&b.longest_wait));
    let wait = longest.filter(|it| it.longest_wait > LONG_WAIT).map(|it| {
        (format!("A pod of {} waited {} for a node", it.workload, seconds(it.longest_wait)), &run.wait_cause)
    });
    // A long wait is worse than a dip, and not as bad as an outage.
    let is_outage = run.workloads.first().is_some_and(|worst| worst.down > 0.0);
    for (title, cause) in if is_outage { [loss, wait] } else { [wait, loss] }.into_iter().flatten() {
        let is_told = |it: &Problem| {
            it.check.is_some()
                && it.cause.zip(cause.as_ref()).is_some_and(|(a, b)| a.to_string() == b.to_string())
        };
        if !problems.iter().any(is_told) {
            problems.push(Problem { title, detail: "", cause: cause.as_ref(), check: None });
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{PodWait, Sample};

    #[test]
    fn figures_leave_the_warm_up_out_and_count_pods_that_never_got_a_node() {
        let sample = |at, pending_pods| Sample { at, pending_pods, ..Sample::default() };
        let wait = |at, seconds: Option<f64>, until| PodWait {
            pod: String::new(),
            workload: String::new(),
            at,
            seconds,
            until,
        };
        let summary = Summary::of(&RunRecord {
            measured_from: 100.0,
            duration: 1000.0,
            samples: vec![sample(0.0, 50), sample(60.0, 2), sample(900.0, 1)],
            pod_waits: vec![
                wait(0.0, Some(60.0), Some(60.0)),
                wait(90.0, Some(20.0), Some(110.0)),
                wait(200.0, None, Some(500.0)),
                wait(400.0, None, None),
            ],
            ..RunRecord::default()
        });
        assert_eq!(summary.waits, [Some(300.0), Some(600.0), Some(600.0), Some(600.0)]);
        assert_eq!((summary.waiting_pods, summary.unserved_pods, summary.peak_pending), (3, 2, 2));
    }
}
