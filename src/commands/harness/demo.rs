//! `tenon demo`

use std::process::ExitCode;

use anyhow::Result;
use console::style;
use tenon_e2e::local::{LocalBackend, binaries};
use tenon_e2e::record::{CheckKind, Verdict};
use tenon_e2e::runner;
use tenon_e2e::scenario::Scenario;
use tenon_e2e::words::count;

use super::chaos::own_controller;
use super::live::{self, Live};
use super::results::describe;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> Result<ExitCode> {
    let scenario = Scenario::parse("demo", tenon_e2e::DEMO)?;
    println!("{}\n{}\n", style("Tenon").bold(), scenario.description.trim_end());
    binaries::fetch_control_plane().await?;
    let backend = LocalBackend::new(own_controller()?);
    let live = Live::new("starting Kubernetes and the fake AWS", true, live::on_signal()?);
    let run = runner::run(&backend, &scenario, scenario.seed, &live).await;
    drop(live);

    if run.verdict() == Verdict::Failed {
        print!("\n{}", describe(&run));
        return Ok(ExitCode::FAILURE);
    }
    let invariants = run.checks.iter().filter(|check| check.kind == CheckKind::Invariant).count();
    let calls = run.calls.iter().filter(|call| call.service != "dns").count();
    println!(
        "\n{} Through {} and {}, all {invariants} invariants held: nothing was leaked or launched twice.\n",
        style("✓").green(),
        count(calls, "AWS call"),
        count(run.faults.len(), "fault"),
    );
    for (command, purpose) in [
        ("tenon up -f PATH", "the same sandbox, with your manifests and kubectl"),
        ("tenon plan -f PATH", "the nodes that your manifests need, and their estimated cost"),
        ("tenon chaos run --help", "experiments like this one"),
    ] {
        println!("  {:24}{}", style(command).bold(), style(purpose).dim());
    }
    Ok(ExitCode::SUCCESS)
}
