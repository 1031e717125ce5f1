//! `tenon chaos run --cluster sim`

use std::collections::BTreeSet;
use std::num::NonZero;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use tenon_e2e::monkey;
use tenon_e2e::record::RunRecord;
use tenon_e2e::scenario::Scenario;
use tenon_e2e::sim::Simulator;
use tenon_e2e::words::printable;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::live::Live;
use super::results::Results;
use super::sim_provider::provider;

/// The most runs that go into shrinking one failure.
const SHRINK_RUNS: usize = 150;

/// Runs one simulation on each core, and shrinks the first drawn scenario that fails each check.
pub async fn run<'a>(
    runs: impl Iterator<Item = (&'a Scenario, u64)>,
    narrate: bool,
    interrupt: &CancellationToken,
    results: &mut Results,
) -> Result<()> {
    let simulator = Simulator::new(&tenon_provider_aws::info(), provider);
    let cores = if narrate { 1 } else { std::thread::available_parallelism().map_or(1, NonZero::get) };
    let simulate = |(scenario, seed): (&Scenario, u64)| {
        let (simulator, interrupt) = (simulator.clone(), interrupt.clone());
        let (drawn, is_drawn) = (monkey::draw(scenario, seed), !scenario.monkey.is_empty());
        let failed = format!("{}, seed {seed}", scenario.name);
        let run = spawn_blocking(move || {
            let scenario = drawn?;
            let run = if narrate {
                simulator.run(&scenario, seed, &Live::announcing(&scenario, true, interrupt))?
            } else {
                simulator.run(&scenario, seed, &())?
            };
            anyhow::Ok((run, is_drawn.then_some(scenario)))
        });
        async { run.await.unwrap_or_else(|panic| Err(panic.into())).context(failed) }
    };

    let (mut failed_checks, mut to_shrink) = (BTreeSet::new(), Vec::new());
    let mut finished = stream::iter(runs).map(simulate).buffer_unordered(cores);
    while let Some(outcome) = finished.next().await {
        let (run, drawn) = outcome?;
        if let Some((scenario, check)) = drawn.zip(first_failure(&run))
            && failed_checks.insert(check.clone())
        {
            to_shrink.push((scenario, check));
        }
        results.add(&run)?;
    }

    let shrink = |(scenario, check): (Scenario, String)| {
        let (simulator, interrupt) = (simulator.clone(), interrupt.clone());
        eprintln!(
            "Shrinking {}, seed {}, which fails {}",
            printable(&scenario.name),
            scenario.seed,
            printable(&check)
        );
        spawn_blocking(move || {
            let description =
                format!("Seed {} of {}, cut down to what fails {check}.", scenario.seed, scenario.name);
            let fails = |smaller: &Scenario| {
                let run = (!interrupt.is_cancelled()).then(|| simulator.run(smaller, smaller.seed, &()));
                run.and_then(|run| first_failure(&run.ok()?)).is_some_and(|failed| failed == check)
            };
            let shrunk = monkey::shrink(&scenario, SHRINK_RUNS, fails)?;
            anyhow::Ok(Scenario {
                name: format!("{}-{}-shrunk", shrunk.name, shrunk.seed),
                description,
                ..shrunk
            })
        })
    };
    let mut shrunk = stream::iter(to_shrink).map(shrink).buffer_unordered(cores);
    while let Some(scenario) = shrunk.next().await {
        results.add_scenario(&scenario??)?;
    }
    Ok(())
}

/// The check, and the workload or pool at fault, so that shrinking does not slide into another failure.
fn first_failure(run: &RunRecord) -> Option<String> {
    let check = run.failures().next()?;
    let stem = check.subjects.first().and_then(|subject| subject.rsplit('/').next()?.split('-').next());
    Some(stem.map_or(check.name.clone(), |stem| format!("{} for {stem}", check.name)))
}
