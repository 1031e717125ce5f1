//! `plan`, `catalog` and `explain`, through the built binary.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

#[path = "commands/bad_input.rs"]
mod bad_input;
#[path = "commands/dumps.rs"]
mod dumps;
#[path = "commands/explain.rs"]
mod explain;
#[path = "commands/field_cases.rs"]
mod field_cases;
#[path = "commands/planning.rs"]
mod planning;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const POOL: &str = include_str!("commands/pool.yaml");

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// The binary with an AWS endpoint where nothing listens, since these commands must call none.
fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
    command.args(args).env_clear().envs([
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("AWS_REGION", "eu-north-1"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    command
}

fn run(command: &mut Command, input: &str) -> Outcome {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn tenon(args: &[&str], input: &str) -> Outcome {
    run(&mut command(args), input)
}

fn stream(first: &str, objects: &[Value]) -> String {
    objects.iter().fold(first.to_owned(), |text, object| format!("{text}\n---\n{object}"))
}

/// Runs a command in a world of a few types, which is quick and whose right answers are known.
fn in_world(world: &str, args: &[&str], input: &str) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("adoptManifests: true\n{world}")).unwrap();
    run(command(args).args(["-f", "-", "--world"]).arg(file.path()), input)
}

/// Types of 2 to 32 vCPUs, at $0.048 a vCPU.
const M5: &str = "catalog: [m5.large, m5.xlarge, m5.2xlarge, m5.4xlarge, m5.8xlarge]";

fn plan(objects: &[Value]) -> Outcome {
    in_world(M5, &["plan", "-o", "json"], &stream(POOL, objects))
}

/// The default pool under another name, changed by a merge patch.
fn pool(name: &str, patch: Value) -> Value {
    let mut pool = tenon_controller::manifest::parse("pool", POOL).unwrap().remove(0).value;
    pool["metadata"]["name"] = name.into();
    json_patch::merge(&mut pool, &json!({"spec": patch}));
    pool
}

/// A workload whose pods are labelled `app: NAME`. `more` is merged into the pods' spec.
fn workload(kind: &str, name: &str, replicas: u32, cpu: &str, more: Value) -> Value {
    let mut spec = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]});
    json_patch::merge(&mut spec, &more);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    let (version, spec) = match kind {
        "Pod" => ("v1", spec),
        "Job" => ("batch/v1", json!({"parallelism": replicas, "template": template})),
        "CronJob" => {
            ("batch/v1", json!({"jobTemplate": {"spec": {"parallelism": replicas, "template": template}}}))
        }
        "DaemonSet" => ("apps/v1", json!({"template": template})),
        "ReplicationController" => ("v1", json!({"replicas": replicas, "template": template})),
        _ => ("apps/v1", json!({"replicas": replicas, "template": template})),
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn deployment(name: &str, replicas: u32, cpu: &str, more: Value) -> Value {
    workload("Deployment", name, replicas, cpu, more)
}

/// One field of each item of a list, sorted. A field that is a list gives all its items.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let fields = list.as_array().unwrap().iter().map(|item| &item[field]);
    let values = fields.flat_map(|field| field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice));
    let mut texts: Vec<_> = values.map(|value| value.as_str().unwrap()).collect();
    texts.sort_unstable();
    texts
}
