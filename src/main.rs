//! The `tenon` command: argument parsing and output only.

mod commands;

use std::process::ExitCode;

use clap::Parser;

use commands::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kubernetes node autoscaler that replaces Karpenter in place, with a fake AWS to test it on.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[tokio::main]
async fn main() -> ExitCode {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Cli::parse().command.run().await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        // As for a usage error. A check that does not hold, or a pod with no node, is 1.
        ExitCode::from(2)
    })
}
