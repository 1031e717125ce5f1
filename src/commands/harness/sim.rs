//! `tenon chaos run --cluster sim`

use std::collections::BTreeSet;
use std::num::NonZero;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use tenon_e2e::monkey;
use tenon_e2e::record::RunRecord;
use tenon_e2e::scenario::Scenario;
use tenon_e2e::sim::{Setup, Simulator};
use tenon_provider_api::CloudProvider;
use tenon_provider_aws::{AwsProvider, Environment, Identity, Options, Route, RouteError};
use tenon_provider_fake::DnsFault;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::chaos::Results;
use super::live::Live;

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
        results.add(run)?;
    }

    let shrink = |(scenario, check): (Scenario, String)| {
        let (simulator, interrupt) = (simulator.clone(), interrupt.clone());
        eprintln!("Shrinking {}, seed {}, which fails {check}", scenario.name, scenario.seed);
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

/// The AWS provider with the real SDK, whose requests and lookups are calls into the fake cloud.
fn provider(setup: &Setup) -> Result<Arc<dyn CloudProvider>> {
    let (cloud, dns) = (setup.cloud.clone(), setup.cloud.clone());
    let route = Route::in_process(move |request| {
        let cloud = cloud.clone();
        async move { cloud.handle(request).await.map_err(|dropped| RouteError::Lost(dropped.to_string())) }
    });
    let route = route.with_lookup(move |host| {
        let dns = dns.clone();
        async move {
            match dns.resolve(&host).await {
                Ok(_) => Ok(()),
                Err(DnsFault::Timeout) => std::future::pending().await,
                Err(fault) => Err(format!("failed ({fault})")),
            }
        }
    });

    let world = setup.cloud.world();
    let identity = if setup.web_identity {
        let role_arn =
            format!("arn:aws:iam::{}:role/KarpenterControllerRole-{}", world.account, world.cluster.name);
        Identity::WebIdentity { role_arn, token: "a.simulated.token".into() }
    } else {
        Identity::Keys { access_key_id: "fake".into(), secret_access_key: "fake".into() }
    };
    let mut options: Options = setup.options()?;
    options.reserved_capacity = setup.options::<tenon_controller::Options>()?.feature_gates.reserved_capacity;
    let environment = Environment { region: world.region, identity, clock: setup.clock, route };
    Ok(Arc::new(AwsProvider::with_environment(options, environment)?))
}
