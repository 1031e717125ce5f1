//! `tenon relay`: the sidecar that gives a pod in kind a loopback address for the fake cloud.

use std::net::SocketAddr;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Args {
    listen: SocketAddr,
    to: SocketAddr,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The first process of a container ignores SIGTERM unless it asks for it.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        Err(error) = tenon_e2e::kind::relay(args.listen, args.to) => Err(error),
        _ = terminate.recv() => Ok(ExitCode::SUCCESS),
    }
}
