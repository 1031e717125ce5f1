//! The controller's heap does not grow with the pods and nodes that have come and gone.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

#[path = "../src/commands/harness/sim_provider.rs"]
mod sim_provider;

use cap::Cap;
use mimalloc::MiMalloc;
use parking_lot::Mutex;
use tenon_e2e::runner::{Progress, Update};
use tenon_e2e::scenario::{Scenario, Step};
use tenon_e2e::sim::Simulator;

#[global_allocator]
static HEAP: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

/// The bytes in use at each `say` step.
#[derive(Default)]
struct Readings(Mutex<Vec<usize>>);

impl Progress for Readings {
    fn update(&self, update: Update<'_>) {
        if let Update::Step { step: Step::Say(_), .. } = update {
            self.0.lock().push(HEAP.allocated());
        }
    }
}

/// In KiB. The controller shares its process with the simulator, so its heap is what killing it frees.
fn heap_after(waves: usize) -> usize {
    let pool = include_str!("../e2e/scenarios/base/pool.yaml").replace('\n', "\n    ");
    let class = include_str!("../e2e/scenarios/base/class.yaml").replace('\n', "\n    ");
    let text = format!(
        "
world: {{catalog: [c6a.2xlarge, m6a.2xlarge, m6a.4xlarge]}}
manifests:
  - {pool}
  - {class}
steps:
  - repeat:
      times: {waves}
      steps:
        - deploy:
            name: wave-{{n}}
            kind: Job
            replicas: 200
            requests: {{cpu: 500m, memory: 1Gi}}
            annotations: {{fake-aws.test/run-for: 5m}}
        - wait: 1m
        - expect: {{that: [pods: {{state: running, count: 200}}]}}
        - wait: 13m
        - delete: job/*
        - wait: 1m
  - wait: 1h
  - say: alive
  - controller: kill
  - wait: 1s
  - say: dead
settle: {{quietFor: 1s}}
"
    );
    let (scenario, readings) = (Scenario::parse("waves", &text).unwrap(), Readings::default());
    let simulator = Simulator::new(&tenon_provider_aws::info(), sim_provider::provider);
    assert_eq!(simulator.run(&scenario, 0, &readings).unwrap().failures().next(), None);
    let [alive, dead] = readings.0.into_inner().try_into().unwrap();
    (alive - dead) >> 10
}

/// A wave comes every quarter of an hour, so `TENON_WAVES=672` runs a week.
#[test]
fn waves_of_jobs_leave_nothing_in_the_controllers_heap() {
    let waves = std::env::var("TENON_WAVES").map_or(21, |waves| waves.parse().unwrap());
    let [early, late] = [waves / 7, waves].map(heap_after);
    println!("{early} KiB after {} waves, and {late} KiB after {waves}", waves / 7);
    assert!(early > 100, "killing the controller freed too little for this to be its heap");
    assert!(late < early + 64);
}
