#[cfg(feature = "harness")]
mod catalog;
#[cfg(feature = "harness")]
mod chaos;
#[cfg(feature = "harness")]
mod cloud;
mod controller;
#[cfg(feature = "harness")]
mod demo;
mod doctor;
#[cfg(feature = "harness")]
mod explain;
#[cfg(feature = "harness")]
mod live;
#[cfg(feature = "harness")]
mod offline;
#[cfg(feature = "harness")]
mod plan;
#[cfg(feature = "harness")]
mod relay;
#[cfg(feature = "harness")]
mod sim;
#[cfg(feature = "harness")]
mod up;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a scale-up, faults, recovery and a scale-down, on a real control plane and a fake AWS
    #[cfg(feature = "harness")]
    Demo(demo::Args),
    /// Start a sandbox: a real control plane, the fake cloud and the controller
    #[cfg(feature = "harness")]
    Up(up::Args),
    /// Run the autoscaler
    Controller(Box<controller::Args>),
    /// Show the nodes that manifests need and their cost, with no cluster
    #[cfg(feature = "harness")]
    Plan(plan::Args),
    /// List what each pool in some manifests can launch
    #[cfg(feature = "harness")]
    Catalog(catalog::Args),
    /// Say why a pod of a live cluster waits, or why a node stays
    #[cfg(feature = "harness")]
    Explain(explain::Args),
    /// Run the fake cloud alone
    #[cfg(feature = "harness")]
    Cloud(cloud::Args),
    /// Run experiments with faults
    #[cfg(feature = "harness")]
    Chaos(chaos::Args),
    /// Check an installation, and say what to do about each problem
    Doctor(Box<doctor::Args>),
    #[cfg(feature = "harness")]
    #[command(hide = true)]
    Relay(relay::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            #[cfg(feature = "harness")]
            Self::Demo(args) => demo::run(args).await,
            #[cfg(feature = "harness")]
            Self::Up(args) => up::run(args).await,
            Self::Controller(args) => controller::run(*args).await,
            #[cfg(feature = "harness")]
            Self::Plan(args) => plan::run(args).await,
            #[cfg(feature = "harness")]
            Self::Catalog(args) => catalog::run(args).await,
            #[cfg(feature = "harness")]
            Self::Explain(args) => explain::run(args).await,
            #[cfg(feature = "harness")]
            Self::Cloud(args) => cloud::run(args).await,
            #[cfg(feature = "harness")]
            Self::Chaos(args) => chaos::run(args).await,
            Self::Doctor(args) => doctor::run(*args).await,
            #[cfg(feature = "harness")]
            Self::Relay(args) => relay::run(args).await,
        }
    }
}
