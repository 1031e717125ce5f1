//! The table of a run's calls to the cloud.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::record::RunRecord;
use crate::summary::percentile;

/// The calls of one operation, from the first fault on.
pub struct CallRow {
    pub operation: String,
    pub count: usize,
    /// The latency that faults added, in seconds.
    pub median: f64,
    pub longest: f64,
    pub errors: BTreeMap<String, usize>,
}

impl CallRow {
    /// Those with the most errors first, then the most frequent.
    pub fn all(run: &RunRecord) -> Vec<Self> {
        let calls = run.calls.iter().filter(|call| call.at >= run.measured_from && call.counts());
        let groups = calls.into_group_map_by(|call| (&call.service, &call.action));
        let rows = groups.into_iter().map(|((service, action), calls)| {
            let latencies = calls.iter().map(|call| call.latency).sorted_by(f64::total_cmp).collect_vec();
            let errors = calls.iter().filter(|call| !call.routine).filter_map(|call| {
                call.error.clone().or_else(|| Some(format!("{} in some pools", call.refused.first()?.code)))
            });
            Self {
                operation: format!("{service}:{action}"),
                count: calls.len(),
                median: percentile(&latencies, 50).unwrap_or(0.0),
                longest: percentile(&latencies, 100).unwrap_or(0.0),
                errors: errors.counts().into_iter().collect(),
            }
        });
        let rank = |row: &Self| std::cmp::Reverse((row.errors.values().sum::<usize>(), row.count));
        rows.sorted_by_cached_key(|row| (rank(row), row.operation.clone())).collect()
    }
}
