//! The `sim` cluster: the real controller, provider and fake cloud against a model of Kubernetes,
//! on one thread and in virtual time.

mod api;
mod backend;
mod cluster;
mod control;
mod gaps;
mod pace;
mod process;
mod scheduler;
mod spec;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use tenon_provider_api::{CloudProvider, ProviderInfo};
use tracing::Level;

use self::backend::SimBackend;
pub use self::cluster::Cluster;
use self::process::Log;
pub use self::process::Setup;
use crate::record::RunRecord;
use crate::runner::{self, Progress};
use crate::scenario::Scenario;

type ProviderFactory = dyn Fn(&Setup) -> Result<Arc<dyn CloudProvider>> + Send + Sync;

/// Runs scenarios in virtual time, with one kind of provider.
#[derive(Clone)]
pub struct Simulator {
    crds: Arc<[Value]>,
    provider: Arc<ProviderFactory>,
}

impl Simulator {
    /// A provider must reach the fake cloud in process and wait only through `tokio::time`.
    pub fn new(
        info: &ProviderInfo,
        provider: impl Fn(&Setup) -> Result<Arc<dyn CloudProvider>> + Send + Sync + 'static,
    ) -> Self {
        Self { crds: tenon_controller::api::crds(info).into(), provider: Arc::new(provider) }
    }

    /// Plays a scenario on this thread, which must not belong to an async runtime.
    /// The same scenario and seed give the same record.
    pub fn run(&self, scenario: &Scenario, seed: u64, progress: &dyn Progress) -> Result<RunRecord> {
        let backend = SimBackend { simulator: self.clone(), log: Log::default() };
        let level = scenario.controller.env.get("LOG_LEVEL").and_then(|level| level.parse().ok());
        let _logging = tracing::subscriber::set_default(backend.log.subscriber(level.unwrap_or(Level::INFO)));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        Ok(runtime.block_on(runner::run(&backend, scenario, seed, progress)))
    }
}
