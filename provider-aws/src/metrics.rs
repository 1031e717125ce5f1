//! The provider's metrics, under the names that Karpenter's dashboards read.

use std::time::Duration;

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type LabelSet = Vec<(&'static str, String)>;
type Counters = Family<LabelSet, Counter>;
type Histograms = Family<LabelSet, Histogram>;

pub struct Metrics {
    registry: Registry,
    requests: Counters,
    request_seconds: Histograms,
    batch_sizes: Histograms,
    launch_failures: Counters,
    termination_failures: Counters,
    received_messages: Counters,
    unhealthy_instances: Counters,
    pub deleted_messages: Counter,
    pub queue_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let mut counters = |name, help| {
            let family = Counters::default();
            registry.register(name, help, family.clone());
            family
        };
        let requests = counters("aws_sdk_go_request", "Calls to AWS, by HTTP status (0 for no reply)");
        let launch_failures =
            counters("karpenter_cloudprovider_instance_launch_failures", "Errors in replies to CreateFleet");
        let termination_failures =
            counters("karpenter_cloudprovider_instance_termination_failures", "Failed terminations");
        let received_messages =
            counters("karpenter_interruption_received_messages", "Messages read from the interruption queue");
        let unhealthy_instances = counters(
            "karpenter_interruption_instance_status_unhealthy",
            "Instances with a failed status check",
        );

        let request_seconds =
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 3.0, 8)));
        registry.register(
            "aws_sdk_go_request_duration_seconds",
            "Time of calls to AWS",
            request_seconds.clone(),
        );
        let batch_sizes =
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 9)));
        registry.register(
            "karpenter_cloudprovider_batcher_batch_size",
            "Instances in a call",
            batch_sizes.clone(),
        );
        let deleted_messages = Counter::default();
        registry.register(
            "karpenter_interruption_deleted_messages",
            "Messages deleted from the interruption queue",
            deleted_messages.clone(),
        );
        let queue_seconds = Histogram::new(exponential_buckets(0.1, 2.0, 12));
        registry.register(
            "karpenter_interruption_message_queue_duration_seconds",
            "Time from an interruption event to its receipt",
            queue_seconds.clone(),
        );
        Self {
            registry,
            requests,
            request_seconds,
            batch_sizes,
            launch_failures,
            termination_failures,
            received_messages,
            unhealthy_instances,
            deleted_messages,
            queue_seconds,
        }
    }
}

fn label_set(pairs: &[(&'static str, &str)]) -> LabelSet {
    pairs.iter().map(|(key, value)| (*key, (*value).to_owned())).collect()
}

impl Metrics {
    pub fn request(&self, service: &str, action: &str, status: u16, took: Duration) {
        let labels = label_set(&[("service", service), ("action", action), ("code", &status.to_string())]);
        self.requests.get_or_create(&labels).inc();
        self.request_seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn batch(&self, batcher: &str, size: usize) {
        self.batch_sizes.get_or_create(&label_set(&[("batcher", batcher)])).observe(size as f64);
    }

    pub fn launch_failure(&self, zone: &str, zone_id: &str, capacity_type: &str, reason: &str) {
        let labels =
            [("zone", zone), ("zone_id", zone_id), ("capacity_type", capacity_type), ("reason", reason)];
        self.launch_failures.get_or_create(&label_set(&labels)).inc();
    }

    pub fn termination_failure(&self, zone: &str, zone_id: &str) {
        self.termination_failures.get_or_create(&label_set(&[("zone", zone), ("zone_id", zone_id)])).inc();
    }

    pub fn received_message(&self, kind: &str) {
        self.received_messages.get_or_create(&label_set(&[("message_type", kind)])).inc();
    }

    pub fn unhealthy_instance(&self, category: &str) {
        self.unhealthy_instances.get_or_create(&label_set(&[("category", category)])).inc();
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry).map(|()| text).unwrap_or_default()
    }
}
