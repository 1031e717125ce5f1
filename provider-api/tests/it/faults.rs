use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_provider_api::conformance::{self, Rig, Trouble};
use tenon_provider_api::faults::{Fault, Faults, Faulty};
use tenon_provider_api::{CloudProvider, NodeClass, async_trait};
use tokio::time::Instant;

use crate::cloud::Cloud;

fn fault(rule: Value) -> Fault {
    serde_json::from_value(rule).unwrap()
}

/// A healthy cloud whose every trouble comes from the wrapper.
struct Wrapped(Cloud, Faults);

#[async_trait]
impl Rig for Wrapped {
    async fn provider(&self) -> Arc<dyn CloudProvider> {
        Arc::new(Faulty::new(self.0.connect(), self.1.clone()))
    }

    fn class(&self) -> NodeClass {
        self.0.class()
    }

    fn broken_class(&self) -> NodeClass {
        self.0.broken_class()
    }

    async fn alive(&self) -> Vec<String> {
        self.0.alive().await
    }

    async fn cause(&self, trouble: Trouble) -> bool {
        self.1.set([fault(match trouble {
            Trouble::SoldOut => json!({"error": "soldOut", "instanceType": "small"}),
            Trouble::Quota => json!({"error": "quota"}),
            Trouble::Throttled => json!({"error": "throttled"}),
            Trouble::NotAuthorized => json!({"error": "notAuthorized", "call": "launch"}),
            Trouble::Unreachable => json!({"error": "unreachable"}),
            Trouble::LostReply => json!({"error": "lostReply", "call": "launch"}),
        })]);
        true
    }

    async fn heal(&self) {
        self.1.set([]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_wrapper_keeps_the_contract_while_it_misbehaves() {
    conformance::run(&Wrapped(Cloud::default(), Faults::new(0))).await.assert_passed();
}

#[tokio::test(start_paused = true)]
async fn a_fault_hits_its_call_the_given_number_of_times() {
    let faults = Faults::new(0);
    let provider = Faulty::new(Cloud::default().connect(), faults.clone());
    let slow_and_failing = fault(json!({"call": "list", "error": "transient", "latency": "3s", "times": 2}));
    let start = Instant::now();
    let mut failed = Vec::new();
    for _ in 0..3 {
        faults.set([slow_and_failing.clone()]);
        provider.check().await.unwrap();
        failed.push(provider.list().await.is_err());
    }
    assert_eq!(failed, [true, true, false]);
    assert!((Duration::from_secs(6)..Duration::from_secs(7)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_seed_decides_which_calls_a_probability_hits() {
    let outcomes = async |seed| {
        let faults = Faults::new(seed);
        faults.set([fault(json!({"error": "throttled", "probability": 0.25}))]);
        let provider = Faulty::new(Cloud::default().connect(), faults);
        let mut failed = Vec::new();
        for _ in 0..400 {
            failed.push(provider.check().await.is_err());
        }
        failed
    };
    let first = outcomes(1).await;
    assert_eq!(first, outcomes(1).await);
    assert_ne!(first, outcomes(2).await);
    assert!((70..130).contains(&first.iter().filter(|failed| **failed).count()));
}
