mod controller;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the autoscaler
    Controller(Box<controller::Args>),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Controller(args) => controller::run(*args).await,
        }
    }
}
