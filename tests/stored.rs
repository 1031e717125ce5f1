//! What the first release stored opens whole, and work that it began is finished.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tenon_controller::Options;
use tenon_controller::engine::{Call, Effect, Engine, Job, Read, Reply, Request, Task, Verb};
use tenon_controller::state::{Kind, Observation};
use tenon_e2e::scenario::Scenario;
use tenon_provider_fake::{Fault, World};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v1").join(name)
}

fn stored(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path(name)).unwrap()).unwrap()
}

/// Whether `opened` has all that `stored` has. It may have gained fields.
fn holds(opened: &Value, stored: &Value) -> bool {
    match (opened, stored) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, field)| holds(&opened[key], field))
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| holds(ours, theirs))
        }
        _ => opened == stored,
    }
}

#[track_caller]
fn assert_whole(opened: Value, stored: &Value) {
    assert!(holds(&opened, stored), "{stored}\nopened as\n{opened}");
}

/// A leader that has just read these files.
fn leader(files: &[(Kind, &str)], now: Timestamp) -> Engine {
    let mut engine = Engine::new(Arc::new(tenon_provider_aws::info()), Arc::new(Options::default()), 0);
    for (kind, name) in files {
        engine.observe_as_standby(Observation::present(*kind, &stored(name)), now);
    }
    engine.restart(now);
    engine
}

/// What the engine asks for now, once its reads have shown that nothing has changed.
fn jobs(engine: &mut Engine, now: Timestamp) -> Vec<Job> {
    let (mut asked, mut others) = (engine.step(now), Vec::new());
    while let Some(job) = asked.pop() {
        let Effect::Read(reads) = job.effect else {
            others.push(job);
            continue;
        };
        let answer = |read: Read| {
            let (kind, name) = match read {
                Read::PodsOn(_) => (Kind::Pod, "pod.json"),
                _ => (Kind::NodeClaim, "claim-draining.json"),
            };
            (read, vec![Observation::present(kind, &stored(name))])
        };
        engine.complete(job.task, Ok(Reply::Read(reads.into_iter().map(answer).collect())), now);
        asked.extend(engine.step(now));
    }
    others
}

#[test]
fn claims_keep_every_field() {
    for name in ["claim-launching.json", "claim-draining.json"] {
        let engine = leader(&[(Kind::NodeClaim, name)], Timestamp::UNIX_EPOCH);
        let (claim, file) = (engine.cluster.claims.values().next().unwrap(), stored(name));
        assert_whole(json!(claim.spec), &file["spec"]);
        assert_whole(json!(claim.status), file.get("status").unwrap_or(&json!({})));
        assert_whole(json!(claim.meta.annotations), &file["metadata"]["annotations"]);
    }
}

#[test]
fn a_launch_is_replayed_as_it_was_recorded() {
    let metadata = &stored("claim-launching.json")["metadata"];
    let recorded = metadata["annotations"]["tenon.sh/launch-attempt"].as_str().unwrap();
    let now = metadata["creationTimestamp"].as_str().unwrap().parse().unwrap();
    let mut engine = leader(&[(Kind::NodePool, "pool.json"), (Kind::NodeClaim, "claim-launching.json")], now);

    let launches = jobs(&mut engine, now).into_iter().filter_map(|job| match job.effect {
        Effect::Cloud(Call::Launch(attempt)) => Some((attempt.replay, json!(attempt))),
        _ => None,
    });
    assert_eq!(launches.collect::<Vec<_>>(), [(true, serde_json::from_str(recorded).unwrap())]);
}

#[test]
fn a_drain_goes_on_to_its_recorded_deadline() {
    let annotations = &stored("claim-draining.json")["metadata"]["annotations"];
    let deadline = annotations["karpenter.sh/nodeclaim-termination-timestamp"].as_str().unwrap();
    let before_deadline =
        |seconds| deadline.parse::<Timestamp>().unwrap() - SignedDuration::from_secs(seconds);
    let files = [
        (Kind::NodePool, "pool.json"),
        (Kind::NodeClaim, "claim-draining.json"),
        (Kind::Node, "node.json"),
        (Kind::Pod, "pod.json"),
    ];
    let mut engine = leader(&files, before_deadline(600));
    let mut steps_at = |seconds| {
        let step = |job: Job| match (job.task, job.effect) {
            (_, Effect::Api(Request { kind: Kind::Pod, verb: Verb::Delete { grace_period, .. }, .. })) => {
                Some(format!("delete the pod with {} s of grace", grace_period.unwrap().as_secs()))
            }
            (Task::Claim(_) | Task::Evict(_), effect) => Some(format!("{effect:?}")),
            _ => None,
        };
        jobs(&mut engine, before_deadline(seconds)).into_iter().filter_map(step).collect::<Vec<_>>()
    };
    assert_eq!([steps_at(600), steps_at(31)].concat(), [""; 0]);
    assert_eq!(steps_at(30), ["delete the pod with 30 s of grace"]);
}

#[test]
fn a_world_its_faults_and_a_scenario_keep_every_field() {
    assert_whole(json!(World::load(path("world.json")).unwrap()), &stored("world.json"));
    assert_whole(json!(Fault::load_all(path("faults.json")).unwrap()), &stored("faults.json")["faults"]);
    assert_whole(json!(Scenario::load(&path("scenario.yaml")).unwrap()), &stored("scenario.yaml"));
}
