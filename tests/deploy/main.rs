//! What is in `deploy/`, and `tenon doctor`.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

mod charts;
mod crds;
mod doctor;
mod monitoring;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tenon_e2e::harness::Environment;
use tenon_e2e::local::{ControllerCommand, Sandbox};
use tenon_e2e::objects::Objects;
use tenon_e2e::scenario::{ObjectName, Scenario};

const TENON: &str = env!("CARGO_BIN_EXE_tenon");

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn generated_crds() -> Vec<Value> {
    tenon_controller::api::crds(&tenon_provider_aws::info())
}

fn yaml(text: &str) -> Value {
    tenon_controller::manifest::parse_typed("test", text).unwrap()
}

fn name(text: &str) -> ObjectName {
    text.to_owned().try_into().unwrap()
}

fn tool(name: &str) -> Command {
    Command::new(which::which(name).unwrap_or_else(|_| panic!("{name} is not installed")))
}

/// A control plane and a fake cloud with the suite's pool and class. The controller is not started.
async fn sandbox() -> (Sandbox, Objects) {
    let mut scenario = Scenario::load(&repository("e2e/scenarios/scale-up-and-down.yaml")).unwrap();
    scenario.steps.clear();
    scenario.world.get_or_insert_default().adopt_manifests = Some(false);
    let sandbox =
        Sandbox::start(ControllerCommand::tenon(TENON, generated_crds()), &scenario, 0).await.unwrap();
    let mut objects = Objects::new(sandbox.client(), sandbox.crds());
    objects.apply(&scenario.all_objects()).await.unwrap();
    (sandbox, objects)
}

/// Tries until `attempt` succeeds, and fails with its last complaint after three minutes.
async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = tokio::time::Instant::now() + Duration::from_mins(3);
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(complaint) => assert!(tokio::time::Instant::now() < deadline, "{complaint}"),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

#[test]
fn the_workflow_example_passes() {
    let mut command = Command::new(TENON);
    command.args(["chaos", "run", "--cluster", "sim", "-f", "cluster", "scenarios"]).env_clear();
    let output = command.current_dir(repository("examples/github-actions")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
