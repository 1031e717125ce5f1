//! The commands that need the fake cloud or the test harness.

mod catalog;
mod chaos;
mod cloud;
mod compare;
mod demo;
mod explain;
mod live;
mod offline;
mod plan;
mod relay;
mod results;
mod sim;
mod sim_provider;
mod thresholds;
mod up;

use std::process::ExitCode;

use tenon_e2e::words::printable;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a scale-up, faults, recovery and a scale-down, on a real control plane and a fake AWS
    Demo(demo::Args),
    /// Start a sandbox: a real control plane, the fake cloud and the controller
    Up(up::Args),
    /// Show the nodes that manifests need and their cost, with no cluster
    Plan(plan::Args),
    /// List what each pool in some manifests can launch
    Catalog(catalog::Args),
    /// Say why a pod of a live cluster waits, or why a node stays
    Explain(explain::Args),
    /// Run the fake cloud alone
    Cloud(cloud::Args),
    /// Run experiments with faults
    Chaos(chaos::Args),
    #[command(hide = true)]
    Relay(relay::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let outcome = match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Up(args) => up::run(args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Catalog(args) => catalog::run(args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Cloud(args) => cloud::run(args).await,
            Self::Chaos(args) => chaos::run(args).await,
            Self::Relay(args) => relay::run(args).await,
        };
        // An error can quote the user's files.
        outcome.map_err(|error| anyhow::anyhow!(printable(format_args!("{error:#}"))))
    }
}
