//! The numbers of a report.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use itertools::Itertools;

use crate::record::{CallRecord, RunRecord};

/// `850 ms`, `12.5 s`, `3m 20s`, `2h 5m`.
pub fn seconds(seconds: impl Borrow<f64>) -> String {
    let seconds = *seconds.borrow();
    let whole = seconds.round() as u64;
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match whole {
        _ if seconds == 0.0 => "0".into(),
        _ if seconds < 1.0 => format!("{:.0} ms", seconds * 1000.0),
        0..60 => format!("{} s", (seconds * 10.0).round() / 10.0),
        60..3600 => pair(whole / 60, 'm', whole % 60, 's'),
        _ => pair(whole / 3600, 'h', whole / 60 % 60, 'm'),
    }
}

/// A moment of the run: `1:02:03.4`.
pub fn elapsed(seconds: impl Borrow<f64>) -> String {
    let tenths = (seconds.borrow() * 10.0).round() as u64;
    format!("{}:{:02}:{:02}.{}", tenths / 36_000, tenths / 600 % 60, tenths / 10 % 60, tenths % 10)
}

pub fn dollars(amount: impl Borrow<f64>) -> String {
    format!("${:.2}", amount.borrow())
}

/// By nearest rank. A dash if there are no values.
fn percentile(sorted: &[f64], percent: usize) -> String {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).map_or("–".into(), seconds)
}

/// A DNS lookup counts as a call only when it fails, since then it has stopped one.
pub fn counted_calls(run: &RunRecord) -> impl Iterator<Item = &CallRecord> {
    run.calls.iter().filter(|call| call.service != "dns" || call.error.is_some())
}

pub struct Summary {
    /// The median, 90th and 99th percentile and longest time to a node, of the pods that got one.
    pub waits: [String; 4],
    pub served_pods: usize,
    pub unserved_pods: usize,
    pub peak_pending: usize,
    pub peak_instances: usize,
    pub peak_cost: f64,
    pub total_cost: f64,
    pub calls: usize,
    pub errors: usize,
}

impl Summary {
    pub fn of(run: &RunRecord) -> Self {
        let waits =
            run.pod_waits.iter().filter_map(|wait| wait.seconds).sorted_by(f64::total_cmp).collect_vec();
        let samples = || run.samples.iter();
        let ends = samples().skip(1).map(|next| next.at).chain([run.duration]);
        let costs = samples()
            .zip(ends)
            .map(|(sample, end)| sample.cost_per_hour * (end - sample.at).max(0.0) / 3600.0);
        Self {
            waits: [50, 90, 99, 100].map(|percent| percentile(&waits, percent)),
            served_pods: waits.len(),
            unserved_pods: run.pod_waits.len() - waits.len(),
            peak_pending: samples().map(|sample| sample.pending_pods).max().unwrap_or(0),
            peak_instances: samples().map(|sample| sample.instances).max().unwrap_or(0),
            peak_cost: samples().map(|sample| sample.cost_per_hour).fold(0.0, f64::max),
            total_cost: costs.fold(0.0, |total, cost| total + cost),
            calls: counted_calls(run).count(),
            errors: run.calls.iter().filter(|call| call.error.is_some()).count(),
        }
    }
}

/// The calls of one operation.
pub struct CallRow {
    pub operation: String,
    pub count: usize,
    pub median: String,
    pub longest: String,
    pub errors: BTreeMap<String, usize>,
}

impl CallRow {
    /// Those with the most errors first, then the most frequent.
    pub fn all(run: &RunRecord) -> Vec<Self> {
        let groups = counted_calls(run).into_group_map_by(|call| (&call.service, &call.action));
        let rows = groups.into_iter().map(|((service, action), calls)| {
            let latencies = calls.iter().map(|call| call.latency).sorted_by(f64::total_cmp).collect_vec();
            Self {
                operation: format!("{service}:{action}"),
                count: calls.len(),
                median: percentile(&latencies, 50),
                longest: percentile(&latencies, 100),
                errors: calls.iter().filter_map(|call| call.error.clone()).counts().into_iter().collect(),
            }
        });
        let rank = |row: &Self| std::cmp::Reverse((row.errors.values().sum::<usize>(), row.count));
        rows.sorted_by_cached_key(|row| (rank(row), row.operation.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{PodWait, Sample};

    #[test]
    fn sums_cost_over_time_and_ranks_waits() {
        let sample = |at, cost_per_hour| Sample { at, cost_per_hour, ..Sample::default() };
        let wait = |seconds| PodWait { pod: String::new(), at: 0.0, seconds };
        let summary = Summary::of(&RunRecord {
            duration: 7200.0,
            samples: vec![sample(0.0, 0.0), sample(1800.0, 4.0), sample(3600.0, 1.0)],
            pod_waits: (1..=100).map(|seconds| wait(Some(seconds.into()))).chain([wait(None)]).collect(),
            ..RunRecord::default()
        });
        assert_eq!((summary.total_cost, summary.peak_cost), (3.0, 4.0));
        assert_eq!(summary.waits, ["50 s", "1m 30s", "1m 39s", "1m 40s"]);
        assert_eq!((summary.served_pods, summary.unserved_pods), (100, 1));
    }
}
