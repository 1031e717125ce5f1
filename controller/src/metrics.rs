//! Counters and timings, under Karpenter's names so that its dashboards and alerts carry over.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Write};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tenon_provider_api::{ProviderError, SmolStr, labels};

use crate::api::{Condition, DisruptionReason, keys};
use crate::engine::ApiError;
use crate::state::{Claim, Node, Pod};
use crate::time::between;

type LabelSet = Vec<(&'static str, String)>;
type Histograms = Family<LabelSet, Histogram, fn() -> Histogram>;

fn label_set(labels: &[(&'static str, &str)]) -> LabelSet {
    labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

/// A metric's name and help text. A family appears once it has a sample.
#[derive(Clone, Copy)]
struct Metric<'a>(&'a str, &'static str);

#[derive(Default)]
pub struct Metrics(Mutex<Families>);

#[derive(Default)]
struct Families {
    registry: Registry,
    counters: BTreeMap<SmolStr, Family<LabelSet, Counter>>,
    histograms: BTreeMap<SmolStr, Histograms>,
    /// By pool, or by the empty name for a summary with no labels.
    summaries: BTreeMap<SmolStr, (&'static str, BTreeMap<SmolStr, Summary>)>,
}

/// The library has no summaries. Quantiles are over the latest observations.
#[derive(Default)]
struct Summary {
    count: u64,
    sum: f64,
    latest: VecDeque<f64>,
}

const SUMMARY_WINDOW: usize = 1000;

impl Metrics {
    fn count(&self, Metric(name, help): Metric, labels: &[(&'static str, &str)]) {
        let Families { registry, counters, .. } = &mut *self.0.lock();
        let family = counters.entry(name.into()).or_insert_with(|| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        });
        family.get_or_create(&label_set(labels)).inc();
    }

    fn time(&self, Metric(name, help): Metric, labels: &[(&'static str, &str)], took: Duration) {
        let Families { registry, histograms, .. } = &mut *self.0.lock();
        let family = histograms.entry(name.into()).or_insert_with(|| {
            let family =
                Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 22)));
            registry.register(name, help, family.clone());
            family
        });
        family.get_or_create(&label_set(labels)).observe(took.as_secs_f64());
    }

    fn summarize(&self, Metric(name, help): Metric, pool: &str, took: Duration) {
        let mut families = self.0.lock();
        let summary = families
            .summaries
            .entry(name.into())
            .or_insert((help, BTreeMap::new()))
            .1
            .entry(pool.into())
            .or_default();
        summary.count += 1;
        summary.sum += took.as_secs_f64();
        summary.latest.push_front(took.as_secs_f64());
        summary.latest.truncate(SUMMARY_WINDOW);
    }

    /// Without the end marker.
    pub fn encode(&self, out: &mut String) -> fmt::Result {
        let families = self.0.lock();
        encode_registry(out, &families.registry)?;
        for (name, (help, by_pool)) in &families.summaries {
            writeln!(out, "# HELP {name} {help}.\n# TYPE {name} summary")?;
            for (pool, summary) in by_pool {
                let label = (!pool.is_empty()).then(|| format!("nodepool=\"{pool}\""));
                let mut sorted = Vec::from(summary.latest.clone());
                sorted.sort_by(f64::total_cmp);
                for quantile in [0.0, 0.5, 0.9, 0.99, 1.0] {
                    let value = sorted[((sorted.len() - 1) as f64 * quantile).round() as usize];
                    let before = label.as_ref().map(|label| format!("{label},")).unwrap_or_default();
                    writeln!(out, "{name}{{{before}quantile=\"{quantile}\"}} {value}")?;
                }
                let labels = label.map(|label| format!("{{{label}}}")).unwrap_or_default();
                writeln!(out, "{name}_sum{labels} {}\n{name}_count{labels} {}", summary.sum, summary.count)?;
            }
        }
        Ok(())
    }
}

fn pool(claim: &Claim) -> (&'static str, &str) {
    ("nodepool", claim.meta.label(labels::NODE_POOL).unwrap_or_default())
}

fn zone(claim: &Claim) -> (&'static str, &str) {
    ("zone", claim.meta.label(labels::ZONE).unwrap_or_default())
}

fn capacity_type(claim: &Claim) -> (&'static str, &str) {
    ("capacity_type", claim.meta.label(labels::CAPACITY_TYPE).unwrap_or_default())
}

pub fn snake_case(word: &str) -> String {
    let mut snake = String::new();
    for letter in word.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

fn consolidation_type(reason: DisruptionReason, removed: usize) -> (&'static str, &'static str) {
    let name = match reason {
        DisruptionReason::Empty => "empty",
        DisruptionReason::Underutilized if removed > 1 => "multi",
        DisruptionReason::Underutilized => "single",
        DisruptionReason::Drifted | DisruptionReason::Unhealthy => "",
    };
    ("consolidation_type", name)
}

impl Metrics {
    pub fn claim_created(&self, claim: &Claim, reason: &str) {
        let relaxed = claim.meta.annotation(keys::MIN_VALUES_RELAXED).unwrap_or("false");
        let metric = Metric("karpenter_nodeclaims_created", "NodeClaims created");
        self.count(metric, &[("reason", reason), pool(claim), ("min_values_relaxed", relaxed)]);
    }

    pub fn claim_disrupted(&self, claim: &Claim, reason: &str) {
        let metric =
            Metric("karpenter_nodeclaims_disrupted", "NodeClaims that the controller chose to delete");
        self.count(metric, &[("reason", &snake_case(reason)), pool(claim), capacity_type(claim)]);
    }

    pub fn claim_terminated(&self, claim: &Claim, terminate_asked: Option<Timestamp>, now: Timestamp) {
        let metric = Metric("karpenter_nodeclaims_terminated", "NodeClaims that are gone");
        self.count(metric, &[pool(claim), capacity_type(claim), zone(claim)]);
        let whole = Metric(
            "karpenter_nodeclaims_termination_duration_seconds",
            "From a NodeClaim's deletion to its end",
        );
        let last =
            Metric("karpenter_nodeclaims_instance_termination_duration_seconds", "An instance's termination");
        for (metric, start) in [(whole, claim.meta.deleted), (last, terminate_asked)] {
            start.inspect(|start| self.time(metric, &[pool(claim)], between(*start, now)));
        }
    }

    pub fn node_created(&self, claim: &Claim) {
        self.count(Metric("karpenter_nodes_created", "Nodes that registered"), &[pool(claim), zone(claim)]);
    }

    pub fn node_terminated(&self, claim: &Claim, node: &Node, now: Timestamp) {
        self.count(Metric("karpenter_nodes_terminated", "Nodes that are gone"), &[pool(claim), zone(claim)]);
        let metric =
            Metric("karpenter_nodes_termination_duration_seconds", "From a Node's deletion to its end");
        self.summarize(metric, pool(claim).1, between(node.meta.deleted.unwrap_or(now), now));
    }

    pub fn pod_started(&self, pod: &Pod, now: Timestamp) {
        let metric = Metric("karpenter_pods_startup_duration_seconds", "From a pod's creation until it runs");
        self.summarize(metric, "", between(pod.created, now));
    }

    pub fn planned(&self, controller: &str, took: Duration) {
        let metric = Metric("karpenter_scheduler_scheduling_duration_seconds", "Time spent on one plan");
        self.time(metric, &[("controller", controller)], took);
    }

    pub fn pod_bound(&self, result: &Result<(), ApiError>) {
        let result = match result {
            Ok(()) => "bound",
            Err(error) if error.is_conflict() || error.is_not_found() => "too_late",
            Err(error) if error.is_forbidden() => "forbidden",
            Err(_) => "failed",
        };
        self.count(Metric("tenon_pod_bindings", "Bindings of pods to planned nodes"), &[("result", result)]);
    }

    pub fn verifier_refused(&self, subject: &str, reason: &str) {
        let metric = Metric("tenon_verifier_refusals", "Plans, moves and bindings that the verifier refused");
        self.count(metric, &[("subject", subject), ("reason", reason)]);
    }

    pub fn move_evaluated(&self, reason: DisruptionReason, removed: usize, took: Duration) {
        let metric = Metric(
            "karpenter_voluntary_disruption_decision_evaluation_duration_seconds",
            "Time spent finding a move",
        );
        self.time(
            metric,
            &[("reason", &snake_case(&reason.to_string())), consolidation_type(reason, removed)],
            took,
        );
    }

    pub fn move_started(&self, reason: DisruptionReason, removed: usize, launched: usize) {
        self.count_move(
            Metric("karpenter_voluntary_disruption_decisions", "Moves started"),
            reason,
            removed,
            launched,
        );
    }

    pub fn move_failed(&self, reason: DisruptionReason, removed: usize, launched: usize) {
        self.count_move(
            Metric("karpenter_voluntary_disruption_queue_failures", "Moves called off"),
            reason,
            removed,
            launched,
        );
    }

    fn count_move(&self, metric: Metric, reason: DisruptionReason, removed: usize, launched: usize) {
        let decision = ("decision", if launched > 0 { "replace" } else { "delete" });
        self.count(
            metric,
            &[decision, ("reason", &snake_case(&reason.to_string())), consolidation_type(reason, removed)],
        );
    }

    pub fn launch_failed(&self, failure: &ProviderError) {
        self.count(
            Metric("tenon_launch_failures", "Failures in launch verdicts"),
            &[("kind", failure.kind.name())],
        );
    }

    pub fn provider_called(
        &self,
        provider: &str,
        method: &str,
        took: Duration,
        error: Option<&ProviderError>,
    ) {
        let mut labels = vec![("controller", "tenon"), ("method", method), ("provider", provider)];
        self.time(Metric("karpenter_cloudprovider_duration_seconds", "Calls to the provider"), &labels, took);
        if let Some(error) = error {
            labels.push(("error", error.kind.name()));
            self.count(Metric("karpenter_cloudprovider_errors", "Failed calls to the provider"), &labels);
        }
    }

    /// `kind` is in lower case.
    pub fn condition_changed(&self, kind: &str, before: Option<&Condition>, after: &Condition) {
        let status = |condition: &Condition| format!("{:?}", condition.status);
        let name = format!("operator_{kind}_status_condition_transitions");
        let labels = [("type", &*after.name), ("status", &status(after)), ("reason", &after.reason)];
        self.count(Metric(&name, "Changes of a condition's status"), &labels);
        if let Some(before) = before {
            let name = format!("operator_{kind}_status_condition_transition_seconds");
            let lasted = between(before.last_transition_time, after.last_transition_time);
            self.time(
                Metric(&name, "How long a status lasted"),
                &[labels[0], ("status", &status(before))],
                lasted,
            );
        }
    }

    pub fn object_gone(&self, kind: &str, took: Duration) {
        self.time(
            Metric(&format!("operator_{kind}_termination_duration_seconds"), "From deletion to the end"),
            &[],
            took,
        );
    }

    pub fn api_called(&self, method: &str, status: Option<u16>, took: Duration) {
        self.time(
            Metric("client_go_request_duration_seconds", "Requests to the API server"),
            &[("verb", method)],
            took,
        );
        let code = status.map_or("<error>".to_owned(), |status| status.to_string());
        let metric = Metric("client_go_request", "Requests to the API server, but for watches");
        self.count(metric, &[("code", &code), ("method", method)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_has_quantiles_a_sum_and_a_count() {
        let (metrics, mut text) = (Metrics::default(), String::new());
        for seconds in [3, 1, 2] {
            metrics.summarize(Metric("wait_seconds", "Waits"), "blue", Duration::from_secs(seconds));
        }
        metrics.encode(&mut text).unwrap();
        for line in
            [r#"wait_seconds{nodepool="blue",quantile="0.5"} 2"#, r#"wait_seconds_sum{nodepool="blue"} 6"#]
        {
            assert!(text.lines().any(|held| held == line), "{text}");
        }
    }
}
