//! Every pool and class among Karpenter's examples gets a node that joins, under either set of CRDs.

use std::fs;

use serde_json::{Value, json};
use tenon_controller::manifest;
use tenon_e2e::local::{ControllerCommand, LocalBackend};
use tenon_e2e::runner;
use tenon_e2e::scenario::Scenario;

use crate::{corpus, karpenters_crds, our_crds};

/// The examples' pools and classes, named after their files so that they can share a cluster.
fn examples() -> Vec<Value> {
    let mut objects = Vec::new();
    for file in fs::read_dir(corpus("karpenter-examples/v1")).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = file.file_stem().unwrap().to_str().unwrap();
        let text = fs::read_to_string(&file).unwrap().replace("${CLUSTER_NAME}", "tenon");
        // One example has this slip, which Karpenter's CRD refuses too.
        let text = text.replace("group: karpenter.k8s.aws/v1", "group: karpenter.k8s.aws");
        for mut object in manifest::parse(stem, &text).unwrap().into_iter().map(|manifest| manifest.value) {
            for pointer in ["/metadata/name", "/spec/template/spec/nodeClassRef/name"] {
                if let Some(name) = object.pointer_mut(pointer) {
                    *name = format!("{stem:.24}-{}", name.as_str().unwrap()).into();
                }
            }
            objects.push(object);
        }
    }
    objects
}

async fn each_pool_gets_a_node(crds: Vec<Value>) {
    let objects = examples();
    let pools =
        objects.iter().filter(|object| object["kind"] == "NodePool").map(|pool| &pool["metadata"]["name"]);
    let deploy = |pool| {
        let pod_spec = json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]});
        json!({"deploy": {"name": pool, "requests": {"cpu": "500m"},
            "nodeSelector": {"karpenter.sh/nodepool": pool}, "podSpec": pod_spec}})
    };
    let mut steps: Vec<_> = pools.map(deploy).collect();
    let count = steps.len();
    steps.push(json!({"expect": {"within": "90s", "that": [
        {"pods": {"state": "running", "count": count}},
        {"claims": {"condition": {"type": "Initialized", "status": true}, "count": count}},
    ]}}));
    // Windows Server 2025 needs a newer Kubernetes than the local control plane is.
    let scenario = json!({
        "world": {"adoptManifests": true, "cluster": {"version": "1.35"}},
        "controller": {"env": {"EKS_CONTROL_PLANE": "true"}},
        "manifests": objects,
        "steps": steps,
    });
    let scenario = Scenario::parse("examples", &scenario.to_string()).unwrap();
    let backend = LocalBackend::new(ControllerCommand::tenon(env!("CARGO_BIN_EXE_tenon"), crds));
    let run = runner::run(&backend, &scenario, 0, &()).await;
    let failures: Vec<_> = run.failures().collect();
    let warnings = run
        .events
        .iter()
        .filter(|event| event.warning && !event.object.starts_with("pod/"))
        .map(|event| format!("{}: {}\n", event.object, event.message));
    assert!(failures.is_empty(), "{failures:#?}\n{}", warnings.collect::<String>());
    eprintln!("{count} pools each got a node");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KARPENTER_CORPUS"]
async fn upstream_examples_run_under_our_crds() {
    each_pool_gets_a_node(our_crds()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KARPENTER_CORPUS"]
async fn upstream_examples_run_under_their_crds() {
    each_pool_gets_a_node(karpenters_crds()).await;
}
