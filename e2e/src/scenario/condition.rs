//! What a scenario can say about the cluster, the cloud and the controller at one moment.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Count, Pattern, Span, is_default};
use crate::words::count;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Condition {
    Pods(ObjectQuery),
    /// Nodes that belong to a pool.
    Nodes(ObjectQuery),
    Claims(ObjectQuery),
    Pools(ObjectQuery),
    NodeClasses(ObjectQuery),
    /// Instances in the fake cloud.
    Instances(InstanceQuery),
    /// The estimated cost of the live instances, in dollars an hour.
    Cost(CostRange),
    /// The estimated dollars spent so far.
    Spend(SpendLimits),
    /// How workloads have fared so far. Each one that matches must be within every limit.
    Workloads(WorkloadLimits),
    /// Calls to the fake cloud.
    Calls(CallQuery),
    /// The controller's requests to the API server.
    Requests(RequestQuery),
    /// Pods that were evicted through the API.
    Evictions(EvictionQuery),
    /// Kubernetes Events.
    Events(EventQuery),
    /// Lines of the controller's log.
    Logs(LogQuery),
    /// Running replicas of the controller that answer a path in a given way.
    Probe(ProbeQuery),
    /// Replicas of the controller.
    Replicas(ReplicaQuery),
}

/// Counts the objects that match every field which is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ObjectQuery {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<State>,
    #[serde(skip_serializing_if = "is_default")]
    pub condition: Option<StatusCondition>,
    /// The key of a taint that the node has.
    #[serde(skip_serializing_if = "is_default")]
    pub taint: Option<String>,
    /// Labels of the node that the pod is bound to.
    #[serde(skip_serializing_if = "is_default")]
    pub node_labels: Labels,
    /// Created after this mark.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// Created before this mark.
    #[serde(skip_serializing_if = "is_default")]
    pub before: Option<String>,
    /// Also counts those that no longer exist, as they last were.
    #[serde(skip_serializing_if = "is_default")]
    pub ever: bool,
    /// Counts only the pods of the node that has the most.
    #[serde(skip_serializing_if = "is_default")]
    pub per_node: bool,
    pub count: Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// A pod that has not started, or any other object that is not ready.
    Pending,
    /// A pod that runs, or any other object that is ready.
    Running,
    /// Deleted but not gone.
    Terminating,
    /// A pod that has succeeded or failed.
    Finished,
}

/// An entry of `status.conditions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StatusCondition {
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// `false` also matches `Unknown`.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<bool>,
    /// Looked for in `REASON: MESSAGE`.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<Pattern>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct InstanceQuery {
    #[serde(skip_serializing_if = "is_default")]
    pub state: InstanceState,
    #[serde(skip_serializing_if = "is_default")]
    pub instance_type: Option<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub capacity_type: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// Launched after this mark.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// Launched before this mark.
    #[serde(skip_serializing_if = "is_default")]
    pub before: Option<String>,
    pub count: Count,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum InstanceState {
    #[default]
    Live,
    Terminated,
    /// Live or terminated.
    Launched,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CostRange {
    #[serde(skip_serializing_if = "is_default")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub max: Option<f64>,
    /// The most that it may be, as a multiple of the cheapest plan for the pods that have a node.
    #[serde(skip_serializing_if = "is_default")]
    pub over_bound: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SpendLimits {
    /// The default is the first fault, or the start.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// In dollars.
    #[serde(skip_serializing_if = "is_default")]
    pub max: Option<f64>,
    /// The most, as a multiple of the cheapest plan for the pods of each moment.
    #[serde(skip_serializing_if = "is_default")]
    pub over_bound: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkloadLimits {
    /// Looked for in `deployment/NAMESPACE/NAME` and so on. The default is every workload.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<Pattern>,
    /// The default is the first fault, or the start.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// The fewest ready replicas.
    #[serde(skip_serializing_if = "is_default")]
    pub min_ready: Option<usize>,
    /// Time with no ready replica.
    #[serde(skip_serializing_if = "is_default")]
    pub max_down: Option<Span>,
    /// Time with fewer ready replicas than its rollout strategy allows.
    #[serde(skip_serializing_if = "is_default")]
    pub max_degraded: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_evictions: Option<usize>,
    /// One pod's wait for a node, whether or not it got one.
    #[serde(skip_serializing_if = "is_default")]
    pub max_wait: Option<Span>,
}

impl WorkloadLimits {
    /// Each limit that is set, in words.
    pub fn in_words(&self) -> Vec<String> {
        let limits = [
            self.min_ready.map(|least| format!("at least {least} ready")),
            self.max_down.map(|most| format!("down for at most {most}")),
            self.max_degraded.map(|most| format!("below its strategy for at most {most}")),
            self.max_evictions.map(|most| format!("at most {}", count(most, "eviction"))),
            self.max_wait.map(|most| format!("no wait over {most}")),
        ];
        limits.into_iter().flatten().collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RequestQuery {
    /// Looked for in `METHOD PATH`.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// Counts only the busiest window of this length.
    #[serde(skip_serializing_if = "is_default")]
    pub per: Option<Span>,
    pub count: Count,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallQuery {
    #[serde(skip_serializing_if = "is_default")]
    pub action: Option<String>,
    /// Looked for in the error code; a call that succeeded has none.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// Counts only the busiest window of this length.
    #[serde(skip_serializing_if = "is_default")]
    pub per: Option<Span>,
    pub count: Count,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EvictionQuery {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    pub count: Count,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventQuery {
    /// Looked for in `pod/NAMESPACE/NAME`, `nodeclaim/NAME` and so on.
    #[serde(skip_serializing_if = "is_default")]
    pub object: Option<Pattern>,
    /// Looked for in `REASON: MESSAGE`.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    pub count: Count,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    /// Each must be found in the same line.
    pub matching: Vec<Pattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    pub count: Count,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProbeQuery {
    pub path: ProbePath,
    pub status: u16,
    /// Each must be found in the body.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matching: Vec<Pattern>,
    #[serde(default)]
    pub count: Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ProbePath {
    #[serde(rename = "/healthz")]
    Healthz,
    #[serde(rename = "/readyz")]
    Readyz,
    #[serde(rename = "/metrics")]
    Metrics,
}

impl ProbePath {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthz => "/healthz",
            Self::Readyz => "/readyz",
            Self::Metrics => "/metrics",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplicaQuery {
    /// `true` counts replicas that have ended by themselves or been restarted, `false` the rest that run.
    pub crashed: bool,
    pub count: Count,
}

impl Condition {
    /// What is counted, and how many there must be. Limits on figures have neither.
    fn counted(&self) -> Option<(&'static str, Count)> {
        Some(match self {
            Self::Cost(_) | Self::Spend(_) | Self::Workloads(_) => return None,
            Self::Pods(query) => ("pod", query.count),
            Self::Nodes(query) => ("node", query.count),
            Self::Claims(query) => ("claim", query.count),
            Self::Pools(query) => ("pool", query.count),
            Self::NodeClasses(query) => ("node class", query.count),
            Self::Instances(query) => ("instance", query.count),
            Self::Calls(query) => ("call", query.count),
            Self::Requests(query) => ("API request", query.count),
            Self::Evictions(query) => ("eviction", query.count),
            Self::Events(query) => ("event", query.count),
            Self::Logs(query) => ("log line", query.count),
            Self::Probe(query) => ("replica", query.count),
            Self::Replicas(query) => ("replica", query.count),
        })
    }

    pub fn count(&self) -> Option<Count> {
        self.counted().map(|(_, count)| count)
    }

    /// The marks that `since` and `before` name.
    pub(crate) fn marks(&self) -> [Option<&String>; 2] {
        match self {
            Self::Pods(query)
            | Self::Nodes(query)
            | Self::Claims(query)
            | Self::Pools(query)
            | Self::NodeClasses(query) => [query.since.as_ref(), query.before.as_ref()],
            Self::Instances(query) => [query.since.as_ref(), query.before.as_ref()],
            Self::Calls(CallQuery { since, .. })
            | Self::Requests(RequestQuery { since, .. })
            | Self::Spend(SpendLimits { since, .. })
            | Self::Workloads(WorkloadLimits { since, .. })
            | Self::Evictions(EvictionQuery { since, .. })
            | Self::Events(EventQuery { since, .. })
            | Self::Logs(LogQuery { since, .. }) => [since.as_ref(), None],
            Self::Cost(_) | Self::Probe(_) | Self::Replicas(_) => [None, None],
        }
    }
}

/// Reads as `10 pods running (app web)`.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let money = |min: Option<f64>, max: Option<f64>, unit: &str, over_bound: Option<f64>| {
            let limits = [
                min.map(|min| format!("at least ${min}{unit}")),
                max.map(|max| format!("at most ${max}{unit}")),
                over_bound.map(|most| format!("at most {most} times the cheapest plan")),
            ];
            itertools::join(limits.into_iter().flatten(), " and ")
        };
        match self {
            Self::Cost(it) => {
                return write!(
                    f,
                    "an estimated cost of {}",
                    money(it.min, it.max, " an hour", it.over_bound)
                );
            }
            Self::Spend(it) => return write!(f, "spending of {}", money(None, it.max, "", it.over_bound)),
            Self::Workloads(limits) => {
                let name = limits.name.clone().map(|name| format!(" like {}", String::from(name)));
                return write!(
                    f,
                    "every workload{}: {}",
                    name.unwrap_or_default(),
                    limits.in_words().join(", ")
                );
            }
            _ => {}
        }
        if let Some((noun, count)) = self.counted() {
            f.write_str(&count.of(noun))?;
        }
        let Ok(Value::Object(tagged)) = serde_json::to_value(self) else { return Ok(()) };
        let Some((_, Value::Object(mut fields))) = tagged.into_iter().next() else { return Ok(()) };
        fields.remove("count");
        if let Some(Value::String(path)) = fields.remove("path") {
            write!(f, " answering {path} with {}", fields.remove("status").unwrap_or_default())?;
        }
        if let Some(Value::String(state)) = fields.remove("state") {
            write!(f, " {state}")?;
        }
        if !fields.is_empty() {
            write!(f, " ({})", super::in_words(&Value::Object(fields)))?;
        }
        Ok(())
    }
}
