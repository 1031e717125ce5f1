//! Never two instances for one claim, under every reading of what AWS leaves unsaid about tokens.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenon_provider_api::{CloudProvider, ErrorKind, LaunchAttempt, LaunchRequest};
use tokio::time::{Instant, sleep, timeout};

use crate::rig::{Rig, m5_large, settle};

const TROUBLES: [&str; 9] = [
    "{match: {action: CreateFleet}, reply: lose}",
    "{match: {action: CreateFleet}, reply: fail}",
    "{match: {action: CreateFleet}, reply: hold}",
    "{match: {action: CreateFleet}, connection: drop}",
    "{match: {action: CreateFleet}, error: InternalError}",
    "{match: {action: CreateFleet}, error: RequestLimitExceeded}",
    "{match: {action: DescribeInstances}, error: InternalError}",
    "error: InsufficientInstanceCapacity",
    "capacity: 2",
];

/// One call of `launch`, and what surrounds it.
#[derive(Clone, Debug)]
struct Round {
    troubles: Vec<&'static str>,
    restart_before: bool,
    /// Whether the verdict, if there is one, is lost before the core stores it.
    forget_verdict: bool,
    pause_after: u64,
}

fn rounds() -> impl Strategy<Value = Vec<Round>> {
    let troubles = prop::sample::subsequence(TROUBLES.to_vec(), 0..=2);
    let round = (troubles, any::<[bool; 2]>(), prop::sample::select(vec![0, 1, 20, 100, 400]));
    let round = round.prop_map(|(troubles, [restart_before, forget_verdict], pause_after)| Round {
        troubles,
        restart_before,
        forget_verdict,
        pause_after,
    });
    prop::collection::vec(round, 1..5)
}

async fn one_token(reading: [bool; 3], lag: u64, count: u32, rounds: &[Round]) {
    let [retries, lists, used_by_failure] = reading;
    let tokens = format!(
        "retryEmptyFleet: {retries}, replayListsInstances: {lists}, failureUsesToken: {used_by_failure}"
    );
    let rig = Rig::new(&format!(
        "{{catalog: [m5.large], clientTokens: {{{tokens}, lifetime: 3m}}, timing: {{consistency: {lag}s}}}}"
    ));
    sleep(Duration::from_secs(lag)).await;
    let class = rig.ready("{}").await;
    let mut attempt = rig.attempt(&class, &LaunchRequest { count, ..m5_large(&class) }).await;

    let (mut provider, mut verdict) = (rig.provider.clone(), None);
    for round in rounds {
        if round.restart_before {
            provider = rig.restarted();
        }
        round.troubles.iter().for_each(|trouble| _ = rig.inject(trouble));
        // A held reply outlasts this, so the call is also dropped half-way.
        let answer = timeout(Duration::from_secs(10), provider.launch(&attempt)).await;
        rig.cloud.clear_faults();
        attempt.replay = true;
        verdict = answer.ok().and_then(Result::ok).filter(|_| !round.forget_verdict);
        if verdict.is_some() {
            break;
        }
        sleep(Duration::from_secs(round.pause_after)).await;
    }
    let verdict = match verdict {
        Some(verdict) => verdict,
        None => settle(&*provider, &attempt).await,
    };

    let listed: BTreeSet<_> = verdict.instances.iter().map(|instance| instance.id.to_string()).collect();
    let started: BTreeSet<_> = rig.cloud.instances().iter().map(|instance| instance.provider_id()).collect();
    assert_eq!(listed, started);
    assert!(started.len() <= count as usize);
    assert!(started.len() == count as usize || !verdict.failures.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_verdict_lists_exactly_what_its_token_started(
        reading in any::<[bool; 3]>(),
        lag in prop::sample::select(vec![0, 5, 110]),
        count in prop::sample::select(vec![1, 3]),
        rounds in rounds(),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(one_token(reading, lag, count, &rounds));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_one_call_and_is_settled_at_once() {
    let rig = Rig::new("{}");
    let class = rig.ready("{}").await;
    let attempt = rig.attempt(&class, &m5_large(&class)).await;
    rig.inject("{match: {action: CreateFleet}, reply: lose, times: 1}");
    assert_eq!(rig.provider.launch(&attempt).await.unwrap_err().kind, ErrorKind::OutcomeUnknown);
    assert_eq!(rig.calls("CreateFleet"), 1, "the SDK must not retry");

    let start = Instant::now();
    assert_eq!(settle(&*rig.restarted(), &attempt).await.instances.len(), 1);
    assert_eq!((start.elapsed(), rig.calls("CreateFleet")), (Duration::ZERO, 1));
}

#[tokio::test(start_paused = true)]
async fn a_token_that_ec2_answers_with_one_internal_error_for_ever_gets_a_verdict() {
    let rig = Rig::new("{}");
    let class = rig.ready("{}").await;
    let attempt = rig.attempt(&class, &m5_large(&class)).await;
    rig.inject("{match: {action: CreateFleet}, error: InternalError}");
    let verdict = settle(&*rig.provider, &attempt).await;
    assert!(verdict.instances.is_empty());
    assert_eq!(verdict.failures[0].kind, ErrorKind::Transient);
}

/// These parameters are on claims that a running cluster may hold during an upgrade.
#[tokio::test(start_paused = true)]
async fn parameters_of_the_first_release_still_launch() {
    let rig = Rig::new("subnets: [{id: subnet-0a, zone: us-east-1a}]");
    let class = rig.ready("{}").await;
    let attempt = rig.attempt(&class, &m5_large(&class)).await;
    let parameters = serde_json::json!({
        "nodeClass": "default",
        "capacityType": "on-demand",
        "templates": [{"name": attempt.parameters["templates"][0]["name"], "image": "ami-1"}],
        "subnets": [{"id": "subnet-0a", "zone": "us-east-1a", "zoneId": "use1-az1"}],
        "choices": [["m5.large", 0, [0]]],
        "tags": {"eks:eks-cluster-name": "tenon"},
        "tenancy": "default",
        "securityGroups": ["sg-1"],
        "addresses": 6,
    });
    let verdict = settle(&*rig.restarted(), &LaunchAttempt { parameters, ..attempt }).await;
    assert_eq!(verdict.instances[0].instance_type, "m5.large");
}
