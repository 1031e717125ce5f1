mod controller;
mod doctor;
#[cfg(feature = "harness")]
mod harness;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    #[cfg(feature = "harness")]
    #[command(flatten)]
    Harness(Box<harness::Command>),
    /// Run the autoscaler
    Controller(Box<controller::Args>),
    /// Check an installation, and say what to do about each problem
    Doctor(Box<doctor::Args>),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            #[cfg(feature = "harness")]
            Self::Harness(command) => command.run().await,
            Self::Controller(args) => controller::run(*args).await,
            Self::Doctor(args) => doctor::run(*args).await,
        }
    }
}
