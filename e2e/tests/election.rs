//! Leader election between whole controllers, in virtual time.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use tenon_controller::{Controller, Options, api};
use tenon_e2e::objects::Objects;
use tenon_e2e::sim::Cluster;
use tenon_provider_api::{
    Clock, CloudProvider, ClusterFacts, ErrorKind, Instance, Interruption, LaunchAttempt, LaunchOutcome,
    LaunchRequest, NodeClass, NodeClassKind, ProviderError, ProviderId, ProviderInfo, Resolution,
    ResolvedClass, Step, Termination, async_trait,
};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// An empty cloud. Only a leader polls it for interruptions, once a second.
struct Cloud {
    info: ProviderInfo,
    reachable: AtomicBool,
    polls: AtomicU32,
}

fn info() -> ProviderInfo {
    let crd = || {
        json!({"metadata": {"name": "classes.example.com"}, "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"kind": "Class", "plural": "classes"},
            "versions": [{"name": "v1", "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        }})
    };
    let [group, version, kind, plural] = ["example.com", "v1", "Class", "classes"].map(Into::into);
    let mut info = ProviderInfo::new("empty", NodeClassKind { group, version, kind, plural, crd });
    info.abilities.interruptions = true;
    info
}

#[async_trait]
impl CloudProvider for Cloud {
    fn info(&self) -> &ProviderInfo {
        &self.info
    }

    async fn check(&self) -> Result<(), ProviderError> {
        let cut_off = ProviderError::new(ErrorKind::Unreachable(Step::Dns), "no answer");
        self.reachable.load(Relaxed).then_some(()).ok_or(cut_off)
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, ProviderError> {
        self.polls.fetch_add(1, Relaxed);
        Ok(Vec::new())
    }

    async fn list(&self) -> Result<Vec<Instance>, ProviderError> {
        Ok(Vec::new())
    }

    async fn resolve(&self, _: &NodeClass, _: &ClusterFacts) -> Result<Resolution, ProviderError> {
        unreachable!("there is no class")
    }

    async fn prepare(&self, _: &ResolvedClass, _: &LaunchRequest) -> Result<Value, ProviderError> {
        unreachable!("there is no claim")
    }

    async fn launch(&self, _: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError> {
        unreachable!("there is no claim")
    }

    async fn get(&self, _: &ProviderId) -> Result<Option<Instance>, ProviderError> {
        unreachable!("there is no instance")
    }

    async fn terminate(&self, _: &ProviderId) -> Result<Termination, ProviderError> {
        unreachable!("there is no instance")
    }
}

struct Replica {
    cloud: Arc<Cloud>,
    /// Makes each new request to the API server hang.
    partitioned: Arc<AtomicBool>,
    stop: CancellationToken,
    process: JoinHandle<()>,
}

impl Replica {
    fn start(cluster: &Cluster, clock: Clock, seed: u64) -> Self {
        let cloud = Arc::new(Cloud { info: info(), reachable: true.into(), polls: 0.into() });
        let (partitioned, stop) = (Arc::<AtomicBool>::default(), CancellationToken::new());
        let (client, cut) = (cluster.client(), Arc::clone(&partitioned));
        let network = tower::service_fn(move |request| {
            let (client, cut) = (client.clone(), cut.load(Relaxed));
            async move { if cut { std::future::pending().await } else { client.send(request).await } }
        });
        let client = kube::Client::new(network.boxed(), "kube-system");
        let controller = Controller::new(Options::default()).simulated(clock, seed);
        let process = tokio::spawn(controller.run(client, cloud.clone(), stop.clone().cancelled_owned()));
        Self { cloud, partitioned, stop, process }
    }
}

/// A leader, and a standby that came later.
async fn two_replicas() -> (Cluster, [Replica; 2]) {
    let clock = Clock::starting_at("2027-01-01T00:00:00Z".parse().unwrap());
    let cluster = Cluster::start(clock, 0, Default::default(), &api::crds(&info())).unwrap();
    let first = Replica::start(&cluster, clock, 1);
    sleep(Duration::from_secs(5)).await;
    let replicas = [first, Replica::start(&cluster, clock, 2)];
    assert_eq!(who_acts(&replicas, 30).await, "1".repeat(30));
    (cluster, replicas)
}

/// For each of the next seconds, the replica that called its cloud, or a dot. Never both.
async fn who_acts(replicas: &[Replica; 2], seconds: u32) -> String {
    let polled = || replicas.each_ref().map(|replica| replica.cloud.polls.swap(0, Relaxed) > 0);
    let mut story = String::new();
    polled();
    for _ in 0..seconds {
        sleep(Duration::from_millis(1010)).await;
        story.push(match polled() {
            [true, false] => '1',
            [false, true] => '2',
            // A hand-over within this second, if the next is the standby's alone.
            [true, true] if !story.contains('2') => '2',
            [true, true] => panic!("both act, after {story}"),
            [false, false] => '.',
        });
    }
    story
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_hands_over_at_once_and_a_crash_after_the_lease() {
    let (_cluster, replicas) = two_replicas().await;
    replicas[0].stop.cancel();
    assert!(who_acts(&replicas, 3).await.ends_with("22"));

    let (_cluster, replicas) = two_replicas().await;
    replicas[0].process.abort();
    let story = who_acts(&replicas, 20).await;
    assert!(story.starts_with(&".".repeat(11)) && story.ends_with("222"), "{story}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_before_the_next_starts() {
    let (_cluster, replicas) = two_replicas().await;
    replicas[0].partitioned.store(true, Relaxed);
    let story = who_acts(&replicas, 25).await;
    assert!(story.rfind('1') < Some(10) && story.contains("1....") && story.ends_with("222"), "{story}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_without_its_cloud_yields_only_to_a_standby_that_has_one() {
    let (_cluster, replicas) = two_replicas().await;
    replicas.iter().for_each(|replica| replica.cloud.reachable.store(false, Relaxed));
    assert_eq!(who_acts(&replicas, 180).await, "1".repeat(180));

    replicas[1].cloud.reachable.store(true, Relaxed);
    assert!(who_acts(&replicas, 15).await.ends_with("222"));
    replicas[0].cloud.reachable.store(true, Relaxed);
    assert_eq!(who_acts(&replicas, 120).await, "2".repeat(120));
}

#[tokio::test(start_paused = true)]
async fn nobody_acts_while_karpenter_holds_the_lease_in_another_namespace() {
    let (cluster, replicas) = two_replicas().await;
    let rbac = "rbac.authorization.k8s.io/v1";
    let rival = [
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "karpenter"}, "spec": {"containers": [{"name": "main"}]}}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": "karpenter"}, "rules": [
            {"apiGroups": ["karpenter.sh"], "resources": ["nodeclaims"], "verbs": ["create"]},
        ]}),
        json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": "karpenter"},
            "roleRef": {"name": "karpenter"}, "subjects": [{"namespace": "default", "name": "default"}]}),
    ];
    Objects::new(cluster.client(), &[]).apply(&rival).await.unwrap();
    let leases =
        kube::Api::<k8s_openapi::api::coordination::v1::Lease>::namespaced(cluster.client(), "default");
    let karpenter = tokio::spawn(async move {
        for renewal in 0.. {
            let spec = json!({"holderIdentity": "karpenter", "leaseDurationSeconds": 15, "leaseTransitions": renewal});
            let name = "karpenter-leader-election";
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
            let patch = kube::api::Patch::Apply(lease);
            leases.patch(name, &kube::api::PatchParams::apply("karpenter"), &patch).await.unwrap();
            sleep(Duration::from_secs(2)).await;
        }
    });
    sleep(Duration::from_secs(4)).await;
    assert_eq!(who_acts(&replicas, 60).await, ".".repeat(60));

    karpenter.abort();
    let story = who_acts(&replicas, 20).await;
    assert!(story.starts_with(&".".repeat(11)) && !story.ends_with('.'), "{story}");
}
