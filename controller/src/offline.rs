//! The controller's decisions without a controller: for files, or for one look at a live cluster.
//!
//! An [`Input`] checks objects and gathers them into the cluster state. [`Input::finish`] and
//! [`Checked::resolve`] make a [`Model`] of it, which answers questions.

mod catalog;
mod checks;
mod explain;
mod findings;
mod input;
pub mod live;
mod plan;
pub mod report;
mod savings;
mod schema;
mod settle;
mod volumes;
mod workloads;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tenon_provider_api::{
    ClassCondition, CloudProvider, ClusterFacts, ProviderError, ProviderInfo, Resolution,
};

pub use explain::Subject;
pub use findings::BadInput;
pub use input::Input;
pub use settle::MAX_PODS;

use crate::Options;
use crate::api::ConditionStatus;
use crate::api::keys::condition::READY;
use crate::engine::Engine;
use crate::manifest::Manifest;
use crate::options::{FeatureGates, MinValuesPolicy, PreferencePolicy, SchedulerConfig};
use crate::state::Class;

/// The controller's settings that change a plan.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Settings {
    /// Optional features, as Name=true,Name=false [default: those that the input uses]
    #[arg(long, value_name = "GATES")]
    pub feature_gates: Option<FeatureGates>,
    /// Whether pods' preferred affinities and soft spreads shape the plan [default: Respect]
    #[arg(long, value_enum, value_name = "POLICY")]
    pub preference_policy: Option<PreferencePolicy>,
    /// Whether a pool's minValues is relaxed when it cannot be met [default: Strict]
    #[arg(long, value_enum, value_name = "POLICY")]
    pub min_values_policy: Option<MinValuesPolicy>,
    /// The scheduler's default spread constraints, as YAML or JSON
    #[arg(long, value_name = "CONFIG")]
    pub scheduler_config: Option<SchedulerConfig>,
}

impl Settings {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.feature_gates = self.feature_gates.unwrap_or(options.feature_gates);
        options.preference_policy = self.preference_policy.unwrap_or(options.preference_policy);
        options.min_values_policy = self.min_values_policy.unwrap_or(options.min_values_policy);
        options.scheduler_config = self.scheduler_config.clone().unwrap_or(options.scheduler_config);
        options
    }
}

/// Checks manifests as `plan` does, without planning. Returns the warnings.
pub fn check(
    manifests: impl IntoIterator<Item = Manifest>,
    info: &ProviderInfo,
) -> Result<Vec<String>, BadInput> {
    let mut input = Input::from_files(info.clone(), &Settings::default());
    manifests.into_iter().for_each(|manifest| input.add(manifest));
    if input.findings.count() > 0 { Err(input.findings.bad) } else { Ok(input.findings.notes) }
}

/// Sound input, whose node classes are yet to be resolved.
pub struct Checked {
    model: Model,
    is_live: bool,
}

/// A cluster as the controller would see it.
pub struct Model {
    engine: Engine,
    now: Timestamp,
    /// What was assumed, or looks doubtful.
    pub notes: Vec<String>,
    skipped: BTreeMap<String, usize>,
}

impl Input {
    pub fn finish(mut self, now: Timestamp) -> Result<Checked, BadInput> {
        if self.is_live {
            // One malformed object delays nothing else in the controller either.
            let faults = std::mem::take(&mut self.findings.bad.errors);
            self.findings.notes.extend(faults.into_iter().map(|fault| fault.message));
        } else if self.findings.count() == 0 {
            self.settle(now);
        }
        let mut options = self.settings.options();
        self.apply_gates(&mut options.feature_gates);
        if !self.is_live {
            // A dump may be of any age, so a node that was starting then is taken to be starting still.
            options.initialization_timeout = Duration::MAX;
        }
        let mut engine = Engine::new(self.info, Arc::new(options), 0);
        engine.cluster = self.cluster;
        engine.restart(now);
        for (name, manifest) in self.pools.iter().filter(|_| !self.is_live) {
            checks::pool(&engine, name, manifest, &mut self.findings);
        }
        if !self.findings.bad.errors.is_empty() {
            return Err(self.findings.bad);
        }
        let model = Model { engine, now, notes: self.findings.notes, skipped: self.skipped };
        Ok(Checked { model, is_live: self.is_live })
    }

    /// Turns on the gates that the input needs, unless the user has chosen them.
    fn apply_gates(&mut self, gates: &mut FeatureGates) {
        let cluster = &mut self.cluster;
        for (name, gate, used) in [
            (
                "StaticCapacity",
                &mut gates.static_capacity,
                cluster.pools.values().any(|pool| pool.is_static()),
            ),
            ("NodeOverlay", &mut gates.node_overlay, !cluster.overlays.is_empty()),
            ("CapacityBuffer", &mut gates.capacity_buffer, !cluster.buffers.is_empty()),
        ] {
            if used && self.settings.feature_gates.is_none() {
                *gate = true;
                self.findings
                    .notes
                    .push(format!("The controller is taken to have the feature gate {name} on."));
            }
        }
        cluster.overlays.retain(|_, _| gates.node_overlay);
        cluster.buffers.retain(|_, _| gates.capacity_buffer);
    }
}

impl Checked {
    /// Asks `provider` what each node class can launch.
    pub async fn resolve(
        self,
        provider: &dyn CloudProvider,
        facts: &ClusterFacts,
    ) -> Result<Model, ProviderError> {
        let mut model = self.model;
        for class in model.engine.cluster.classes.values().cloned().collect_vec() {
            let resolution = provider.resolve(&class.for_provider(), facts).await?;
            model.engine.set_resolution(&class.meta.name, resolution);
            // The provider here sees a stand-in for the account. The controller saw the real one.
            if let Some(refusal) = recorded_refusal(&class).filter(|_| self.is_live) {
                model.engine.set_resolution(&class.meta.name, refusal);
            }
        }
        Ok(model)
    }
}

/// Why the class is not ready, by its own status.
fn recorded_refusal(class: &Class) -> Option<Resolution> {
    let conditions = class.conditions();
    let ready = conditions.get(READY).filter(|ready| ready.status != ConditionStatus::True)?;
    let cause = conditions
        .iter()
        .find(|part| part.name != READY && part.status == ConditionStatus::False)
        .unwrap_or(ready);
    let conditions = vec![ClassCondition::failed(&cause.name, &cause.reason, &cause.message)];
    Some(Resolution { conditions, ..Resolution::default() })
}

/// The first few of a list: `a, b, c and 4 more`.
fn some_of<T: Display>(items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(3).join(", ");
    match items.len() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
