//! The limits that `tenon chaos run` puts on every run.

use tenon_e2e::record::Verdict;
use tenon_e2e::scenario::{Condition, Span, SpendLimits, WorkloadLimits};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Thresholds, counted from the first fault")]
pub struct Thresholds {
    /// Fail if a workload has no ready pod for longer than this; 0s allows no outage
    #[arg(long, value_name = "TIME")]
    max_down: Option<Span>,
    /// Fail if a workload is below what its rollout strategy allows for longer than this
    #[arg(long, value_name = "TIME")]
    max_degraded: Option<Span>,
    /// Fail if a workload has fewer ready replicas than this
    #[arg(long, value_name = "COUNT")]
    min_ready: Option<usize>,
    /// Fail if a workload has more evictions than this
    #[arg(long, value_name = "COUNT")]
    max_evictions: Option<usize>,
    /// Fail if a pod waits longer than this for a node
    #[arg(long, value_name = "TIME")]
    max_wait: Option<Span>,
    /// Fail if the run spends more than this multiple of the cheapest plan for its pods
    #[arg(long, value_name = "RATIO", value_parser = parse_ratio)]
    max_over_bound: Option<f64>,
    /// Fail if a run tests nothing
    #[arg(long)]
    fail_untested: bool,
}

impl Thresholds {
    /// For the end of each scenario.
    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        let Self { max_down, max_degraded, min_ready, max_evictions, max_wait, .. } = *self;
        let limits = WorkloadLimits {
            max_down,
            max_degraded,
            min_ready,
            max_evictions,
            max_wait,
            name: None,
            since: None,
        };
        let spend =
            self.max_over_bound.map(|most| SpendLimits { over_bound: Some(most), ..SpendLimits::default() });
        let workloads = (limits != WorkloadLimits::default()).then_some(Condition::Workloads(limits));
        workloads.into_iter().chain(spend.map(Condition::Spend))
    }

    pub fn allow(&self, verdict: Verdict) -> bool {
        verdict != Verdict::Failed && !(self.fail_untested && verdict == Verdict::Untested)
    }
}

fn parse_ratio(text: &str) -> Result<f64, String> {
    let ratio = text.parse().ok().filter(|ratio: &f64| ratio.is_finite() && *ratio >= 1.0);
    ratio.ok_or_else(|| "expected a number from 1 up, such as 1.2".to_owned())
}
