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
use tenon_planner::{NewNode, Node, Snapshot, k8s, plan};
use tenon_provider_api::Price;
use tenon_provider_api::labels::{HOSTNAME, ZONE};
use tokio::time::{sleep, timeout};

use build::{FAMILY, catalog, launched, pool, snapshot};

#[tokio::test]
async fn the_scheduler_agrees_with_the_planner() {
    let control_plane = LocalCluster::start().await.unwrap();
    let cluster = Cluster::on(&control_plane);
    for seed in 0..3 {
        accepts_each_placement(&cluster, seed).await;
    }
    let ratio = binds_every_replica(&cluster).await;
    assert!(ratio < 1.5, "the bill is {ratio:.3} times the plan");
}

/// Each pod gets preferences, which no filter reads, for its planned node. So it lands there unless
/// the scheduler's filters disagree with the planner.
async fn accepts_each_placement(cluster: &Cluster, seed: u64) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut objects = BTreeMap::new();
    for index in 0..12 {
        let template = template(&mut rng, index, 10);
        for replica in 0..rng.random_range(1..9) {
            let mut object = template.clone();
            object["metadata"]["name"] = format!("pod-{index}-{replica}").into();
            objects.insert(format!("default/pod-{index}-{replica}"), object);
        }
    }
    let pending = objects.values().map(|object| k8s::pod(&from_value(object.clone()).unwrap(), Arc::new));
    let snapshot = snapshot([pool("default", catalog())], pending);
    let plan = plan(&snapshot);
    assert!(plan.order.len() > 30, "seed {seed} places too few pods to show much");

    let mut expected = BTreeMap::new();
    for (index, new) in plan.new_nodes.iter().enumerate() {
        let name = format!("node-{seed}-{index}");
        cluster.add_node(&name, &snapshot, new, json!([{"key": name, "effect": "PreferNoSchedule"}])).await;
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

/// The scheduler is left to itself, and pods that it strands are planned for again. Returns the
/// final bill over the first plan's price.
async fn binds_every_replica(cluster: &Cluster) -> f64 {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut count = 0;
    for index in 0..12 {
        let (template, replicas) = (template(&mut rng, index, 3), rng.random_range(1..30_usize));
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
        let set = from_value(json!({"metadata": {"name": format!("app-{index}")}, "spec": spec})).unwrap();
        let sets =
            Api::<k8s_openapi::api::apps::v1::ReplicaSet>::namespaced(cluster.client.clone(), "default");
        sets.create(&Default::default(), &set).await.unwrap();
        count += replicas;
    }
    let mut snapshot = snapshot([pool("default", catalog())], []);
    let mut nodes: Vec<Node> = Vec::new();
    let mut prices = Vec::new();
    for round in 0.. {
        let pods = cluster.settled(count).await;
        let on = |node: Option<&str>| {
            pods.iter()
                .filter(|pod| node_of(pod).as_deref() == node)
                .map(|pod| k8s::pod(pod, Arc::new))
                .collect_vec()
        };
        snapshot.nodes =
            nodes.iter().map(|node| Arc::new(Node { pods: on(Some(&node.name)), ..node.clone() })).collect();
        snapshot.pending = on(None);
        if snapshot.pending.is_empty() {
            break;
        }
        let plan = plan(&snapshot);
        assert_eq!(plan.unplaced, []);
        if !plan.new_nodes.is_empty() {
            println!(
                "{} pods wait, and get {} nodes for {}",
                snapshot.pending.len(),
                plan.new_nodes.len(),
                plan.price()
            );
            prices.push(plan.price());
        }
        assert!(round < 15, "the scheduler keeps stranding pods");
        for new in &plan.new_nodes {
            nodes.push(cluster.add_node(&format!("node-{}", nodes.len()), &snapshot, new, json!([])).await);
        }
        // The scheduler backs off for up to ten seconds before it tries a pod again.
        let waiting = snapshot.pending.len();
        let _ = timeout(
            Duration::from_secs(12),
            cluster.until(|pods| pods.iter().filter(|pod| node_of(pod).is_none()).count() < waiting),
        )
        .await;
    }
    let ratio = prices.iter().copied().sum::<Price>().dollars() / prices[0].dollars();
    println!("{count} pods run. The bill is {ratio:.3} times the plan.");
    ratio
}

/// The pod template of app `index`, with one of the first `kinds` kinds of rule.
fn template(rng: &mut ChaCha8Rng, index: usize, kinds: usize) -> Value {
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
    let required = |key: &str, index: usize| json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, "labelSelector": of_app(index)}]});
    match index % kinds {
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
        _ => {
            spec["initContainers"] = json!([container("sidecar"), container("init")]);
            spec["initContainers"][0]["restartPolicy"] = "Always".into();
        }
    }
    json!({"metadata": {"labels": {"app": index.to_string()}}, "spec": spec})
}

struct Cluster {
    client: kube::Client,
    pods: Api<core::Pod>,
    nodes: Api<core::Node>,
}

impl Cluster {
    fn on(control_plane: &LocalCluster) -> Self {
        let client = control_plane.client();
        Self { pods: Api::namespaced(client.clone(), "default"), nodes: Api::all(client.clone()), client }
    }

    async fn add_node(
        &self,
        name: &str,
        snapshot: &Snapshot,
        NewNode { spec, .. }: &NewNode,
        taints: Value,
    ) -> Node {
        let node = launched(name, snapshot, spec, &spec.instance_type, &spec.offering);
        let status = json!({"capacity": node.allocatable, "allocatable": node.allocatable});
        let object = json!({"metadata": {"name": name, "labels": node.labels}, "spec": {"taints": taints}, "status": status});
        self.nodes.create(&Default::default(), &from_value(object).unwrap()).await.unwrap();
        node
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
