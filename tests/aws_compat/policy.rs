//! The IAM policy in `deploy/cloudformation.yaml` is enough, and no more than Karpenter's.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tenon_e2e::scenario::Scenario;

use crate::yaml;

const TEMPLATE: &str = include_str!("../../deploy/cloudformation.yaml");
/// These launch, replay, interrupt, collect and clean up. `TENON_WHOLE_SUITE=1` runs every scenario.
const SAMPLE: [&str; 6] = [
    "scale-up-and-down",
    "crash-after-launch",
    "ghost-node-after-reclaim",
    "orphans-and-bystanders",
    "spot-quota-reached",
    "uninstall",
];

/// The statements of a template's managed policies, for the cluster `tenon` and any node role.
fn statements(template: &str) -> Vec<Value> {
    let (role, queue) = ("arn:aws:iam::123456789012:role/*", "arn:aws:sqs:us-east-1:123456789012:tenon");
    let variables = [
        ("AWS::Partition", "aws"),
        ("AWS::Region", "us-east-1"),
        ("AWS::AccountId", "123456789012"),
        ("ClusterName", "tenon"),
        ("NodeRole.Arn", role),
        ("KarpenterNodeRole.Arn", role),
        ("InterruptionQueue.Arn", queue),
        ("KarpenterInterruptionQueue.Arn", queue),
    ];
    let plain =
        ["!Sub ", "!Ref ", "!GetAtt "].iter().fold(template.to_owned(), |text, tag| text.replace(tag, ""));
    let template = yaml(
        &variables.iter().fold(plain, |text, (name, value)| text.replace(&format!("${{{name}}}"), value)),
    );
    let resources = template["Resources"].as_object().unwrap().values();
    let documents =
        resources.filter(|resource| resource["Type"] == "AWS::IAM::ManagedPolicy").map(|policy| {
            let document = &policy["Properties"]["PolicyDocument"];
            let text = document.get("Fn::Sub").unwrap_or(document).as_str().unwrap();
            // IAM takes 6,144 characters, and a cluster's name can have 100.
            assert!(
                text.split_whitespace().collect::<String>().replace("tenon", &"x".repeat(100)).len() <= 6144
            );
            serde_json::from_str::<Value>(text).unwrap()
        });
    documents.flat_map(|document| many(&document["Statement"]).to_vec()).collect()
}

fn many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

#[test]
fn the_suite_passes_under_the_shipped_policy_with_the_queue() {
    let (suite, copies) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/scenarios"), tempfile::tempdir().unwrap());
    let whole_suite = std::env::var_os("TENON_WHOLE_SUITE").is_some();
    for file in fs::read_dir(suite).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
    {
        let mut scenario = Scenario::load(&file).unwrap();
        if !whole_suite && !SAMPLE.contains(&scenario.name.as_str()) {
            continue;
        }
        let world = scenario.world.get_or_insert_default();
        world
            .policy
            .get_or_insert_with(|| json!({"Version": "2012-10-17", "Statement": statements(TEMPLATE)}));
        fs::write(copies.path().join(file.file_name().unwrap()), json!(scenario).to_string()).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_tenon"))
        .args(["chaos", "run", "--cluster", "sim"])
        .arg(copies.path())
        .envs([
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
        .envs([("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

/// Each action on each resource is also allowed by Karpenter's, under no stricter a condition.
#[test]
#[ignore = "needs KARPENTER_CLOUDFORMATION"]
fn upstream_policy_allows_all_that_the_shipped_one_does() {
    let path = std::env::var_os("KARPENTER_CLOUDFORMATION").expect("KARPENTER_CLOUDFORMATION is not set");
    let theirs = statements(&fs::read_to_string(path).unwrap());
    for ours in statements(TEMPLATE) {
        let is_as_strict = |theirs: &Value| {
            theirs["Condition"].as_object().into_iter().flatten().all(|(operator, keys)| {
                keys.as_object().unwrap().iter().all(|(key, allowed)| {
                    many(&ours["Condition"][operator][key]).iter().all(|value| many(allowed).contains(value))
                })
            })
        };
        for action in many(&ours["Action"]) {
            for resource in many(&ours["Resource"]) {
                let allows = |theirs: &&Value| {
                    many(&theirs["Action"]).contains(action) && many(&theirs["Resource"]).contains(resource)
                };
                assert!(
                    theirs.iter().filter(allows).any(is_as_strict),
                    "{}: {action} on {resource}",
                    ours["Sid"]
                );
            }
        }
    }
}
