//! The planner against the real kube-scheduler.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../planner/tests/support/build.rs"]
mod build;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, DeleteParams, ListParams};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, from_value, json};
use tenon_e2e::local::LocalCluster;
use tenon_e2e::record::{RunRecord, Sample};
use tenon_planner::{NewNode, Pool, Snapshot, k8s, plan, verify};
use tenon_provider_api::labels::{HOSTNAME, NODE_POOL, ZONE};
use tenon_provider_api::{Taint, TaintEffect};
use tokio::time::{sleep, timeout};

use build::{FAMILY, catalog, pool, snapshot};

#[tokio::test]
async fn the_scheduler_agrees_with_the_planner() {
    let control_plane = LocalCluster::start().await.unwrap();
    let cluster = Cluster::on(&control_plane);
    for seed in 0..4 {
        accepts_each_placement(&cluster, seed).await;
    }
}

/// The real controller, with nodes that boot unevenly.
#[test]
fn a_cluster_gets_the_bill_that_was_planned() {
    let (folder, suite) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/scenarios"));
    let scenario = json!({
        "profile": "production",
        "manifests": [format!("{suite}/base/class.yaml"), format!("{suite}/production/cluster")],
        "steps": [
            {"services": {"count": 20}},
            {"expect": {"within": "10m", "that": [{"pods": {"state": "running"}}, {"pods": {"state": "pending", "count": 0}}]}},
        ],
    });
    let file = folder.path().join("burst.yaml");
    std::fs::write(&file, scenario.to_string()).unwrap();
    let mut tenon = std::process::Command::new(env!("CARGO_BIN_EXE_tenon"));
    let output = tenon
        .args(["chaos", "run", "--seed", "1", "--report"])
        .arg(folder.path())
        .arg(file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));

    let files = std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let record = files.filter(|path| path.extension() == Some("json".as_ref())).exactly_one().unwrap();
    let run: RunRecord = serde_json::from_slice(&std::fs::read(record).unwrap()).unwrap();
    let highest = |samples: &[Sample]| samples.iter().map(|it| it.cost_per_hour).fold(0.0, f64::max);
    let before_any_node = run.samples.iter().take_while(|it| it.ready_nodes == 0).count();
    let until_all_run = run.samples.iter().rposition(|it| it.pending_pods > 0).unwrap();
    let ratio = highest(&run.samples[..=until_all_run]) / highest(&run.samples[..before_any_node]);
    assert!(ratio < 1.05, "the bill is {ratio:.3} times the plan");
}

/// Each pod gets preferences, which no filter reads, for its planned node. So it lands there unless
/// the scheduler's filters disagree with the planner.
async fn accepts_each_placement(cluster: &Cluster, seed: u64) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut objects = BTreeMap::new();
    for index in 0..KINDS + 2 {
        let template = template(&mut rng, index);
        for replica in 0..rng.random_range(1..9) {
            let mut object = template.clone();
            object["metadata"]["name"] = format!("pod-{index}-{replica}").into();
            objects.insert(format!("default/pod-{index}-{replica}"), object);
        }
    }
    let pending = objects.values().map(|object| k8s::pod(&from_value(object.clone()).unwrap(), Arc::new));
    let taints = vec![Taint::valueless("team", TaintEffect::NoSchedule)];
    let snapshot =
        snapshot([pool("default", catalog()), Pool { taints, ..pool("tainted", catalog()) }], pending);
    let plan = plan(&snapshot);
    verify::plan(&snapshot, &plan).unwrap();
    assert!(plan.order.len() > 30, "seed {seed} places too few pods to show much");

    let mut expected = BTreeMap::new();
    for (index, new) in plan.new_nodes.iter().enumerate() {
        let name = format!("node-{seed}-{index}");
        cluster.add_node(&name, &snapshot, new).await;
        expected.extend(new.pods.iter().map(|pod| (pod.name.to_string(), Some(name.clone()))));
    }
    cluster.await_nodes().await;
    for name in &plan.order {
        let (mut object, node) = (objects[name.as_str()].clone(), &expected[name.as_str()]);
        let preference = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
        object["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "preference": preference}]);
        object["spec"]["tolerations"]
            .as_array_mut()
            .unwrap()
            .push(json!({"key": node, "operator": "Exists"}));
        cluster.pods.create(&Default::default(), &from_value(object).unwrap()).await.unwrap();
    }
    let bound = cluster
        .settled(expected.len())
        .await
        .into_iter()
        .map(|pod| (format!("default/{}", name(&pod)), node_of(&pod)));
    assert_eq!(bound.collect::<BTreeMap<_, _>>(), expected, "seed {seed}");
    cluster.clear().await;
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const KINDS: usize = 17;

/// The pod template of app `index`, with one kind of rule.
fn template(rng: &mut ChaCha8Rng, index: usize) -> Value {
    let millicores = *[100, 250, 500, 1000, 1500, 2000, 4000].choose(rng).unwrap();
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{}Mi", millicores * rng.random_range(1..=8))});
    let container = |name: &str| json!({"name": name, "image": "none", "resources": {"requests": requests}});
    let mut spec = json!({
        "containers": [container("app")],
        // No kubelet runs, so the nodes are never ready.
        "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}, {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}],
    });
    let of_app = |index: usize| json!({"matchLabels": {"app": index.to_string()}});
    let spread = |key: &str, skew: u32| json!([{"maxSkew": skew, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": of_app(index)}]);
    let required =
        |key: &str, index: usize| json!({REQUIRED: [{"topologyKey": key, "labelSelector": of_app(index)}]});
    match index % KINDS {
        0 => {}
        1 => spec["topologySpreadConstraints"] = spread(ZONE, 1),
        2 => {
            spec["topologySpreadConstraints"] = spread(ZONE, 1);
            spec["affinity"]["podAntiAffinity"] = required(HOSTNAME, index);
        }
        3 => spec["topologySpreadConstraints"] = spread(HOSTNAME, 2),
        4 => spec["affinity"]["podAntiAffinity"] = required(ZONE, index),
        5 => spec["affinity"]["podAffinity"] = required(ZONE, rng.random_range(0..=index)),
        6 => spec["affinity"]["podAffinity"] = required(HOSTNAME, rng.random_range(0..=index)),
        7 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
        8 => spec["nodeSelector"] = json!({FAMILY: "r2", ZONE: "b"}),
        9 => {
            spec["topologySpreadConstraints"] = spread(ZONE, 2);
            spec["topologySpreadConstraints"][0]["minDomains"] = 3.into();
        }
        // It counts the pods of the same tier in every app.
        10 => {
            spec["topologySpreadConstraints"] = spread(ZONE, 1);
            spec["topologySpreadConstraints"][0]["labelSelector"] =
                json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
            spec["topologySpreadConstraints"][0]["matchLabelKeys"] = json!(["tier"]);
        }
        11 => {
            spec["topologySpreadConstraints"] = spread(ZONE, 1);
            let term = |key: &str, operator: &str, value: &str| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
            spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] =
                json!([term(ZONE, "NotIn", "a"), term(FAMILY, "In", "none")]);
        }
        12 => {
            spec["affinity"]["podAntiAffinity"] = required(HOSTNAME, rng.random_range(0..index));
            spec["affinity"]["podAntiAffinity"][REQUIRED][0]["namespaceSelector"] = json!({});
        }
        13 => {
            spec["nodeSelector"] = json!({NODE_POOL: "tainted"});
            spec["tolerations"].as_array_mut().unwrap().push(json!({"key": "team", "operator": "Exists"}));
        }
        14 => {
            spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80, "protocol": "UDP"}])
        }
        15 => spec["resources"] = json!({"requests": {"cpu": "5", "memory": "33Gi"}}),
        _ => {
            spec["initContainers"] = json!([container("sidecar"), container("init")]);
            spec["initContainers"][0]["restartPolicy"] = "Always".into();
        }
    }
    json!({"metadata": {"labels": {"app": index.to_string(), "tier": (index % 5).to_string()}}, "spec": spec})
}

struct Cluster {
    pods: Api<core::Pod>,
    nodes: Api<core::Node>,
}

impl Cluster {
    fn on(control_plane: &LocalCluster) -> Self {
        let client = control_plane.client();
        Self { pods: Api::namespaced(client.clone(), "default"), nodes: Api::all(client) }
    }

    /// The node has a taint of its own name, which only lowers its score.
    async fn add_node(&self, name: &str, snapshot: &Snapshot, NewNode { spec, .. }: &NewNode) {
        let node = verify::launched(name, snapshot, spec, &spec.instance_type, &spec.offering);
        let own = json!({"key": name, "effect": "PreferNoSchedule"});
        let taints = node.taints.iter().map(|taint| json!(taint)).chain([own]).collect_vec();
        let status = json!({"capacity": node.allocatable, "allocatable": node.allocatable});
        let object = json!({"metadata": {"name": name, "labels": node.labels}, "spec": {"taints": taints}, "status": status});
        self.nodes.create(&Default::default(), &from_value(object).unwrap()).await.unwrap();
    }

    /// Waits until the scheduler knows the nodes, by having it place a pod on the last of them.
    async fn await_nodes(&self) {
        let nodes = self.nodes.list(&ListParams::default()).await.unwrap().items;
        let newest = nodes
            .iter()
            .max_by_key(|node| node.metadata.resource_version.as_ref().unwrap().parse::<u64>().unwrap());
        let spec = json!({
            "containers": [{"name": "probe", "image": "none"}],
            "tolerations": [{"operator": "Exists"}],
            "nodeSelector": {HOSTNAME: newest.unwrap().metadata.name},
        });
        self.pods
            .create(
                &Default::default(),
                &from_value(json!({"metadata": {"name": "probe"}, "spec": spec})).unwrap(),
            )
            .await
            .unwrap();
        self.until(|pods| pods.iter().all(|pod| node_of(pod).is_some())).await;
        self.pods.delete("probe", &DeleteParams::default().grace_period(0)).await.unwrap();
    }

    async fn until(&self, mut holds: impl FnMut(&[core::Pod]) -> bool) -> Vec<core::Pod> {
        let poll = async {
            loop {
                let pods = self.pods.list(&ListParams::default()).await.unwrap().items;
                if holds(&pods) {
                    return pods;
                }
                sleep(Duration::from_millis(500 + 2 * pods.len() as u64)).await;
            }
        };
        timeout(Duration::from_secs(180), poll).await.expect("the pods never settled")
    }

    /// The pods, once the scheduler has tried all `count` and has stopped binding.
    async fn settled(&self, count: usize) -> Vec<core::Pod> {
        let mut last = None;
        let is_tried =
            |pod: &core::Pod| pod.status.as_ref().is_some_and(|status| status.conditions.is_some());
        self.until(|pods| {
            let bound = pods.iter().filter_map(node_of).count();
            pods.len() == count
                && pods.iter().all(is_tried)
                && (bound == count || last.replace(bound) == Some(bound))
        })
        .await
    }

    async fn clear(&self) {
        let now = DeleteParams::default().grace_period(0);
        self.pods.delete_collection(&now, &ListParams::default()).await.unwrap();
        self.nodes.delete_collection(&now, &ListParams::default()).await.unwrap();
    }
}

fn name(pod: &core::Pod) -> &str {
    pod.metadata.name.as_deref().unwrap()
}

fn node_of(pod: &core::Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}
