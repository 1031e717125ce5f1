//! A scenario: a world, manifests, steps and what must come of them.

mod condition;
mod file;
mod load;
mod step;
#[cfg(test)]
mod tests;
mod values;
mod workload;

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_provider_fake::{Fault, Profile, World};

pub use condition::*;
pub use load::*;
pub use step::*;
pub use tenon_provider_fake::Span;
pub use values::*;
pub use workload::*;

use crate::harness::Need;
use crate::invariants::Invariant;

/// An experiment on a node autoscaler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Scenario {
    /// The default is the file's name.
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    /// Words to choose scenarios by, with `--tag`.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeSet<String>,
    /// The kinds of cluster that it makes sense on. The default is any.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: BTreeSet<String>,
    /// Used unless `--seed` or `--seeds` is given.
    #[serde(skip_serializing_if = "is_default")]
    pub seed: u64,
    /// What exists in the cloud. Without it, whatever the manifests select exists.
    #[serde(skip_serializing_if = "is_default")]
    pub world: Option<World>,
    #[serde(skip_serializing_if = "is_default")]
    pub profile: Profile,
    #[serde(skip_serializing_if = "is_default")]
    pub controller: ControllerSettings,
    /// Applied before the controller starts.
    #[serde(skip_serializing_if = "is_default")]
    pub manifests: Vec<Manifest>,
    /// Adds a sample NodePool, and a sample Deployment, if the manifests have none.
    #[serde(skip_serializing_if = "is_default")]
    pub samples: bool,
    /// Started before the controller is.
    #[serde(skip_serializing_if = "is_default")]
    pub faults: Vec<Fault>,
    pub steps: Vec<Step>,
    /// More of the scenario, with choices (`$oneOf`, `$between`, `$repeat`) that each seed makes afresh.
    #[serde(skip_serializing_if = "is_default")]
    pub monkey: serde_json::Map<String, Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub settle: Settle,
    /// Conditions that must hold at the very end, once the cluster has come to rest.
    #[serde(skip_serializing_if = "is_default")]
    pub finally: Vec<Condition>,
    /// Invariants that this scenario breaks on purpose. They are reported as skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub waive: BTreeSet<Invariant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ControllerSettings {
    /// Whether it is started, and ready, before the first step.
    pub start: bool,
    pub replicas: u32,
    /// Settings, by Karpenter's variable names.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Labels,
    /// Gets its credentials from STS with a token file, as a pod on EKS does.
    #[serde(skip_serializing_if = "is_default")]
    pub web_identity: bool,
    /// Shares its host's ports with other processes.
    #[serde(skip_serializing_if = "is_default")]
    pub host_network: bool,
}

impl Default for ControllerSettings {
    fn default() -> Self {
        Self { start: true, replicas: 1, env: Labels::new(), web_identity: false, host_network: false }
    }
}

/// After the last step all faults stop, the controller runs, and the cluster has to come to rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settle {
    /// The default is 5 minutes, or an hour in virtual time.
    #[serde(skip_serializing_if = "is_default")]
    pub within: Option<Span>,
    /// How long nothing may be launched or evicted. The default is 3 seconds, or 10 minutes in virtual time.
    #[serde(skip_serializing_if = "is_default")]
    pub quiet_for: Option<Span>,
    /// Labels of pods that cannot run. Every other pod must.
    #[serde(skip_serializing_if = "is_default")]
    pub unschedulable: Vec<Labels>,
}

/// A Kubernetes object, or a file or folder of them relative to the scenario.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path or a Kubernetes object")]
pub enum Manifest {
    /// Loading a scenario replaces each path with the objects in it.
    Path(String),
    Object(#[schemars(with = "serde_json::Map<String, Value>")] Value),
}

impl Manifest {
    pub fn object(&self) -> Option<&Value> {
        match self {
            Self::Path(_) => None,
            Self::Object(object) => Some(object),
        }
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Object(object) => {
                let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
                write!(f, "{kind}/{}", object["metadata"]["name"].as_str().unwrap_or_default())
            }
        }
    }
}

impl Scenario {
    /// The JSON Schema of a scenario file.
    pub fn schema() -> Value {
        schemars::schema_for!(Self).to_value()
    }

    /// Every step, those inside `repeat` included.
    pub fn all_steps(&self) -> Vec<&Step> {
        fn flatten<'a>(steps: &'a [Step], all: &mut Vec<&'a Step>) {
            for step in steps {
                all.push(step);
                if let Step::Repeat(repeat) = step {
                    flatten(&repeat.steps, all);
                }
            }
        }
        let mut all = Vec::new();
        flatten(&self.steps, &mut all);
        all
    }

    /// Every condition, in a step or at the end.
    pub fn all_conditions(&self) -> impl Iterator<Item = &Condition> {
        self.all_steps().into_iter().flat_map(Step::conditions).chain(&self.finally)
    }

    /// Every object that is applied, at the start or by a step.
    pub fn all_objects(&self) -> Vec<Value> {
        let later = self.all_steps().into_iter().flat_map(|step| match step {
            Step::Apply(manifests) => manifests.as_slice(),
            _ => &[],
        });
        self.manifests.iter().chain(later).filter_map(Manifest::object).cloned().collect()
    }

    /// What a backend must have to run this.
    pub fn needs(&self) -> BTreeSet<Need> {
        let settings = [
            (self.world.is_some() || !self.faults.is_empty(), Need::FakeCloud),
            (self.controller.replicas > 1, Need::Replicas),
            (self.controller.web_identity, Need::WebIdentity),
            (self.controller.host_network, Need::HostPorts),
        ];
        let mut needs: BTreeSet<_> =
            settings.into_iter().filter(|(used, _)| *used).map(|(_, need)| need).collect();
        for step in self.all_steps() {
            needs.extend(match step {
                Step::Fault(_) | Step::World(_) | Step::Launch(_) => Some(Need::FakeCloud),
                Step::ApiFault(_) => Some(Need::ApiServerFaults),
                Step::Controller(ControllerAction::OccupyMetricsPort) => Some(Need::HostPorts),
                _ => None,
            });
        }
        needs.extend(self.all_conditions().filter_map(|condition| match condition {
            Condition::Instances(_) | Condition::Cost(_) | Condition::Spend(_) | Condition::Calls(_) => {
                Some(Need::FakeCloud)
            }
            Condition::Requests(_) => Some(Need::ApiServerFaults),
            Condition::Logs(_) => Some(Need::Logs),
            _ => None,
        }));
        needs
    }
}

impl Step {
    pub(crate) fn conditions(&self) -> &[Condition] {
        match self {
            Self::Expect(Expect { that, .. }) | Self::Always(that) => that,
            _ => &[],
        }
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Data without its punctuation: `{"match": {"zone": "a"}, "error": "X"}` reads `error X, zone a`.
pub(crate) fn in_words(value: &Value) -> String {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| match key.as_str() {
                "match" | "labels" | "nodeLabels" => in_words(value),
                _ => format!("{key} {}", in_words(value)),
            })
            .filter(|words| !words.is_empty())
            .join(", "),
        Value::Array(items) => items.iter().map(in_words).join(" and "),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
