//! The model against Kubernetes' documented behaviour, through a real client.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http::Method;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_provider_api::Clock;
use tenon_provider_api::labels::{HOSTNAME, ZONE};

use super::Cluster;
use crate::json::Json;

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

struct Bench {
    client: kube::Client,
    clock: Clock,
    _cluster: Cluster,
}

impl Bench {
    /// With one ready node of 4 CPUs in each of `zones`, named n0, n1 and so on.
    async fn new(zones: &[&str]) -> Self {
        let clock = Clock::starting_at(Timestamp::UNIX_EPOCH);
        let cluster = Cluster::start(clock, 0, Default::default(), &[]).unwrap();
        let bench = Self { client: cluster.client(), clock, _cluster: cluster };
        for (index, zone) in zones.iter().enumerate() {
            bench.add_node(&format!("n{index}"), zone).await;
        }
        bench
    }

    async fn add_node(&self, name: &str, zone: &str) {
        let status = json!({
            "allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        let metadata = json!({"name": name, "labels": {HOSTNAME: name, ZONE: zone}});
        self.create(NODES, json!({"metadata": metadata, "status": status})).await;
        let lease = json!({"renewTime": self.clock.now(), "leaseDurationSeconds": i32::MAX});
        self.create(LEASES, json!({"metadata": {"name": name}, "spec": lease})).await;
    }

    /// The reply, or the status code of a refusal.
    async fn send(&self, method: Method, path: &str, body: Value) -> Result<Value, u16> {
        let content_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        self.client.request(request.body(body.to_string().into_bytes()).unwrap()).await.map_err(|error| {
            match error {
                kube::Error::Api(status) => status.code,
                other => panic!("{other}"),
            }
        })
    }

    async fn create(&self, path: &str, object: Value) -> Value {
        self.send(Method::POST, path, object).await.unwrap()
    }

    async fn patch(&self, path: &str, patch: Value) -> Value {
        self.send(Method::PATCH, path, patch).await.unwrap()
    }

    async fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, Value::Null).await.unwrap();
    }

    async fn deploy(&self, name: &str, replicas: usize, cpu: &str, spec: Value) {
        self.create(DEPLOYMENTS, workload(name, replicas, cpu, spec)).await;
    }

    async fn pods_after(&self, seconds: u64) -> Vec<Value> {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        self.send(Method::GET, PODS, Value::Null).await.unwrap()["items"].items().to_vec()
    }

    /// The node of each pod of `app`, sorted, with an empty name for one that has none.
    async fn placement(&self, app: &str) -> Vec<String> {
        let pods =
            self.pods_after(15).await.into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app);
        pods.map(|pod| pod["spec"]["nodeName"].text().to_owned()).sorted().collect()
    }

    /// Does a kubelet's work once: starts the bound pods, and removes the deleted ones.
    async fn run_kubelets(&self) {
        for pod in self.pods_after(2).await.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let path = path_of(pod);
            if pod["metadata"]["deletionTimestamp"].is_string() {
                self.send(Method::DELETE, &path, json!({"gracePeriodSeconds": 0})).await.unwrap();
            } else {
                let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                self.patch(&format!("{path}/status"), json!({"status": status})).await;
            }
        }
    }
}

fn path_of(pod: &Value) -> String {
    format!("{PODS}/{}", pod["metadata"]["name"].text())
}

fn workload(name: &str, replicas: usize, cpu: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    json!({"metadata": {"name": name}, "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}})
}

fn peer_affinity(kind: &str, app: &str, key: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[tokio::test(start_paused = true)]
async fn writes_follow_versions_subresources_and_finalizers() {
    let bench = Bench::new(&[]).await;
    let mut web = workload("web", 0, "1", json!({}));
    web["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let created = bench.create(DEPLOYMENTS, web.clone()).await;
    assert_eq!(bench.send(Method::POST, DEPLOYMENTS, web).await, Err(409));

    let path = format!("{DEPLOYMENTS}/web");
    let patched = bench.patch(&path, json!({"spec": {"paused": true}, "status": {"replicas": 9}})).await;
    assert_eq!((&patched["metadata"]["generation"], &patched["status"]), (&json!(2), &Value::Null));
    let stale = json!({"metadata": {"resourceVersion": created["metadata"]["resourceVersion"]}});
    assert_eq!(bench.send(Method::PATCH, &path, stale).await, Err(409));
    bench.patch(&format!("{path}/scale"), json!({"spec": {"replicas": 3}})).await;
    assert_eq!(bench.pods_after(1).await.len(), 3);

    bench.delete(&path).await;
    assert_eq!(bench.pods_after(1).await.len(), 3);
    let another = json!({"metadata": {"finalizers": ["example.com/hold", "example.com/late"]}});
    assert_eq!(bench.send(Method::PATCH, &path, another).await, Err(422));
    bench.patch(&path, json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(bench.send(Method::GET, &path, Value::Null).await, Err(404));
    assert_eq!(bench.pods_after(1).await.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn malformed_workloads_are_refused() {
    let bench = Bench::new(&[]).await;
    for (pointer, value) in [
        ("/metadata", json!("web")),
        ("/spec", json!([])),
        ("/spec/replicas", json!(-1)),
        ("/spec/template", json!(7)),
        ("/spec/template/metadata", json!([])),
        ("/spec/template/metadata/labels", json!({"version": 1})),
        ("/spec/template/spec/containers/0/resources/requests/cpu", json!("lots")),
    ] {
        let mut web = workload("web", 1, "1", json!({}));
        *web.pointer_mut(pointer).unwrap() = value;
        assert_eq!(bench.send(Method::POST, DEPLOYMENTS, web).await, Err(422), "{pointer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_follows_its_selector_and_expires() {
    let bench = Bench::new(&["a"]).await;
    let watch = async |query: &str| {
        let request =
            http::Request::get(format!("{NODES}?watch=true&timeoutSeconds=5&{query}")).body(vec![]).unwrap();
        let lines = futures::AsyncBufReadExt::lines(bench.client.request_stream(request).await.unwrap());
        let kinds =
            lines.map_ok(|line| serde_json::from_str::<Value>(&line).unwrap()["type"].text().to_owned());
        kinds.map(Result::unwrap).collect::<Vec<_>>().await
    };
    let path = format!("{NODES}/n0");
    let relabel =
        async |value: &str| bench.patch(&path, json!({"metadata": {"labels": {"tier": value}}})).await;
    let since = relabel("old").await["metadata"]["resourceVersion"].text().to_owned();
    relabel("new").await;
    relabel("other").await;
    let query = format!("resourceVersion={since}&labelSelector=tier%3Dnew");
    assert_eq!(watch(&query).await, ["ADDED", "DELETED", "BOOKMARK"]);

    for round in 0..1000 {
        relabel(&round.to_string()).await;
    }
    assert_eq!(watch(&query).await, ["ERROR"]);
}

#[tokio::test(start_paused = true)]
async fn pods_spread_over_free_room_and_wait_for_more() {
    let bench = Bench::new(&["a", "a"]).await;
    bench.deploy("small", 2, "500m", json!({})).await;
    assert_eq!(bench.placement("small").await, ["n0", "n1"]);
    bench.deploy("large", 3, "3", json!({})).await;
    assert_eq!(bench.placement("large").await, ["", "n0", "n1"]);
    let pods = bench.pods_after(0).await;
    let messages = pods.iter().filter_map(|pod| pod.condition("PodScheduled")["message"].as_str());
    assert_eq!(messages.collect_vec(), ["0/2 nodes are available: 2 Insufficient cpu."]);

    bench.add_node("n2", "a").await;
    assert_eq!(bench.placement("large").await, ["n0", "n1", "n2"]);
}

#[tokio::test(start_paused = true)]
async fn spread_and_affinity_hold_both_ways() {
    let bench = Bench::new(&["a", "a", "b"]).await;
    let selector = json!({"matchLabels": {"app": "spread"}});
    let spread = json!({"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    bench.deploy("spread", 5, "2100m", json!({"topologySpreadConstraints": [spread]})).await;
    assert_eq!(bench.placement("spread").await, ["", "", "n0", "n1", "n2"]);

    let mut hermit = peer_affinity("podAntiAffinity", "crowd", ZONE);
    hermit["nodeSelector"] = json!({HOSTNAME: "n0"});
    bench.deploy("hermit", 1, "10m", hermit).await;
    assert_eq!(bench.placement("hermit").await, ["n0"]);
    bench.deploy("crowd", 2, "10m", json!({})).await;
    assert_eq!(bench.placement("crowd").await, ["n2", "n2"]);
    bench.deploy("friend", 2, "10m", peer_affinity("podAffinity", "hermit", HOSTNAME)).await;
    assert_eq!(bench.placement("friend").await, ["n0", "n0"]);
}

#[tokio::test(start_paused = true)]
async fn a_zone_without_room_holds_back_a_hard_spread() {
    let bench = Bench::new(&["a", "b"]).await;
    bench
        .patch(&format!("{NODES}/n1"), json!({"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}}))
        .await;
    for (app, policy, expected) in [("counts", "Ignore", ["", "n0"]), ("skips", "Honor", ["n0", "n0"])] {
        let spread = json!({
            "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": policy,
            "labelSelector": {"matchLabels": {"app": app}},
        });
        bench.deploy(app, 2, "10m", json!({"topologySpreadConstraints": [spread]})).await;
        assert_eq!(bench.placement(app).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_critical_daemon_preempts_what_is_in_its_way() {
    let bench = Bench::new(&["a"]).await;
    bench.deploy("web", 4, "1", json!({})).await;
    bench.run_kubelets().await;
    let agent = workload("agent", 0, "1", json!({"priorityClassName": "system-node-critical"}));
    bench.create("/apis/apps/v1/namespaces/default/daemonsets", agent).await;
    assert_eq!(bench.placement("agent").await, [""]);
    bench.run_kubelets().await;
    assert_eq!(bench.placement("agent").await, ["n0"]);
    assert_eq!(bench.placement("web").await, ["", "n0", "n0", "n0"]);
}

#[tokio::test(start_paused = true)]
async fn a_budget_refuses_an_eviction_until_the_replacement_is_ready() {
    let bench = Bench::new(&["a"]).await;
    bench.deploy("web", 3, "100m", json!({})).await;
    let budget = json!({"metadata": {"name": "web"}, "spec": {"maxUnavailable": 1, "selector": {}}});
    bench.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", budget).await;
    bench.run_kubelets().await;
    let pods = bench.pods_after(1).await;
    let evict = async |pod| {
        bench.send(Method::POST, &format!("{}/eviction", path_of(pod)), json!({})).await.map(drop)
    };

    assert_eq!(evict(&pods[0]).await, Ok(()));
    assert_eq!(evict(&pods[1]).await, Err(429));
    let evicted = bench.send(Method::GET, &path_of(&pods[0]), Value::Null).await.unwrap();
    assert_eq!(evicted.condition("DisruptionTarget")["reason"], "EvictionByEvictionAPI");
    assert_eq!(evicted["metadata"]["deletionGracePeriodSeconds"], 30);
    bench.run_kubelets().await;
    assert_eq!(evict(&pods[1]).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_keeps_within_its_surge_and_availability() {
    let bench = Bench::new(&["a"]).await;
    bench.deploy("web", 8, "100m", json!({})).await;
    bench.run_kubelets().await;
    let change = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
    bench.patch(&format!("{DEPLOYMENTS}/web"), change).await;
    let pods = bench.pods_after(5).await;
    let active = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let phases = active.counts_by(|pod| pod["status"]["phase"].text());
    assert_eq!((phases["Running"], phases["Pending"]), (6, 4));

    for _ in 0..4 {
        bench.run_kubelets().await;
    }
    let pods = bench.pods_after(1).await;
    assert_eq!(pods.iter().map(|pod| pod["metadata"]["labels"]["version"].text()).collect_vec(), ["2"; 8]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_loses_its_pods_and_a_deleted_node_frees_them() {
    let bench = Bench::new(&["a"]).await;
    bench.deploy("web", 1, "1", json!({})).await;
    bench.run_kubelets().await;
    let last_renewal = json!({"spec": {"renewTime": bench.clock.now(), "leaseDurationSeconds": 40}});
    bench.patch(&format!("{LEASES}/n0"), last_renewal).await;
    assert_eq!(bench.pods_after(45).await[0].condition("Ready")["status"], "True");
    assert_eq!(bench.pods_after(10).await[0].condition("Ready")["status"], "False");
    assert_eq!(bench.pods_after(290).await.len(), 1);
    assert_eq!(bench.placement("web").await, ["", "n0"]);

    bench.delete(&format!("{NODES}/n0")).await;
    assert_eq!(bench.pods_after(30).await.len(), 2);
    assert_eq!(bench.placement("web").await, [""]);
}

#[tokio::test(start_paused = true)]
async fn a_stateful_pod_waits_for_its_volume_and_returns_to_its_zone() {
    let bench = Bench::new(&["a"]).await;
    let class = json!({"metadata": {"name": "zonal"}, "provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer"});
    bench.create("/apis/storage.k8s.io/v1/storageclasses", class).await;
    let mut store = workload("store", 1, "1", json!({}));
    store["spec"]["volumeClaimTemplates"] =
        json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "zonal"}}]);
    bench.create("/apis/apps/v1/namespaces/default/statefulsets", store).await;
    assert_eq!(bench.placement("store").await, [""]);
    let claim = "/api/v1/namespaces/default/persistentvolumeclaims/data-store-0";
    let claim = bench.send(Method::GET, claim, Value::Null).await.unwrap();
    assert_eq!(claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"], "n0");

    let in_zone = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}]});
    let spec = json!({"claimRef": {"namespace": "default", "name": "data-store-0"}, "nodeAffinity": {"required": in_zone}});
    bench.create("/api/v1/persistentvolumes", json!({"metadata": {"name": "disk"}, "spec": spec})).await;
    assert_eq!(bench.placement("store").await, ["n0"]);

    bench.add_node("n1", "b").await;
    bench.delete(&format!("{NODES}/n0")).await;
    bench.pods_after(60).await;
    assert_eq!(bench.placement("store").await, [""]);
    bench.add_node("n2", "a").await;
    assert_eq!(bench.placement("store").await, ["n2"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_replaces_a_failed_pod_after_a_back_off() {
    let bench = Bench::new(&["a"]).await;
    let job = "/apis/batch/v1/namespaces/default/jobs";
    bench.create(job, workload("batch", 0, "1", json!({}))).await;
    for (phase, pods_at_once, pods_later) in [("Failed", 1, 2), ("Succeeded", 2, 2)] {
        let pods = bench.pods_after(1).await;
        let pending = pods.iter().find(|pod| pod["status"]["phase"] == "Pending").unwrap();
        bench.patch(&format!("{}/status", path_of(pending)), json!({"status": {"phase": phase}})).await;
        assert_eq!(
            (bench.pods_after(5).await.len(), bench.pods_after(10).await.len()),
            (pods_at_once, pods_later)
        );
    }
    let job = bench.send(Method::GET, &format!("{job}/batch"), Value::Null).await.unwrap();
    assert_eq!(job.condition("Complete")["status"], "True");
}
