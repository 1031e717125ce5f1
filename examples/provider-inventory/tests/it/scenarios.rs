//! The built controller, on a real control plane.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::json;
use tenon_e2e::neutral::ProviderUnderTest;
use tenon_e2e::record::Verdict;
use tenon_e2e::scenario::Scenario;
use tenon_provider_api::conformance::Rig;

use crate::rack::Rack;

fn subject(rack: &Rack) -> ProviderUnderTest {
    ProviderUnderTest {
        program: env!("CARGO_BIN_EXE_tenon-provider-inventory").into(),
        args: vec![format!("--inventory={}", rack.path("inventory.yaml").display())],
        env: [("BATCH_IDLE_DURATION".into(), "200ms".into())].into(),
        provider: Arc::new(rack.open().unwrap()),
        class_spec: json!({"image": "debian-13"}),
    }
}

async fn assert_passes(scenario: Scenario) {
    let rack = Rack::new();
    let record = tenon_e2e::runner::run(&subject(&rack), &scenario, 0, &()).await;
    let log: Vec<_> = record.logs.iter().map(|line| line.text.as_str()).collect();
    let failures: Vec<_> = record.failures().collect();
    assert_eq!(record.verdict(), Verdict::Passed, "{}: {failures:#?}\n{}", scenario.name, log.join("\n"));
    assert_eq!(rack.alive().await, [""; 0]);
    println!("{} passed in {:.0} s", scenario.name, record.duration);
}

#[tokio::test(flavor = "multi_thread")]
async fn passes_the_neutral_scenarios() {
    let scenarios = subject(&Rack::new()).scenarios().unwrap();
    stream::iter(scenarios).for_each_concurrent(2, assert_passes).await;
}
