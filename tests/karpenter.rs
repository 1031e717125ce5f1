//! Stock Karpenter, from `KARPENTER_BIN`, on `tenon up --no-controller`.

#![cfg(all(feature = "harness", target_os = "linux"))]
#![allow(clippy::unwrap_used)]

mod watching;

use std::{collections::BTreeMap, env, fs, path::PathBuf, process::Command, time::Duration};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tenon_e2e::{
    cloud::CloudControl,
    local::{Process, Supervisor, binaries},
};
use tenon_provider_fake::{CapacityType, Instance, Terminator};
use watching::{Cluster, running};

const TENON: &str = env!("CARGO_BIN_EXE_tenon");
const CLAIMS: &str = "karpenter.sh/NodeClaim";
const HASH_VERSIONS: [&str; 2] =
    ["karpenter.sh/nodepool-hash-version", "karpenter.k8s.aws/ec2nodeclass-hash-version"];
const IN_NAMESPACE: &str = "TENON_TEST_HAS_OWN_NETWORK";

/// Nothing here exists in the cloud until the cloud adopts it.
const POOL: &str = "
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: prod-nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {tier: private}}]
  securityGroupSelectorTerms: [{name: prod-nodes}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 0s, budgets: [{nodes: 100%}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      startupTaints: [{key: example.com/agent-not-ready, effect: NoSchedule}]
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
";

/// Each pod needs a node.
fn web(replicas: usize) -> String {
    format!(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec: {{containers: [{{name: web, image: web, resources: {{requests: {{cpu: 1500m}}}}}}]}}
"
    )
}

#[tokio::test]
#[ignore = "needs KARPENTER_BIN"]
async fn upstream_scales_up_survives_a_sold_out_zone_and_an_interruption_and_scales_down() {
    let Some(sandbox) = Sandbox::start("adoptManifests: true").await else { return };
    let Sandbox { cluster, cloud, .. } = &sandbox;
    let _karpenter = sandbox.karpenter();
    cluster.apply(POOL).await;
    sandbox.scale(2).await;
    let first = sandbox.live().await;
    let cheapest = &first[0].zone;
    assert!(
        first.len() == 2
            && first.iter().all(|it| it.capacity_type == CapacityType::Spot && it.zone == *cheapest)
    );

    let sold_out = format!("{{match: {{zone: {cheapest}}}, error: InsufficientInstanceCapacity}}");
    let sold_out = cloud.inject(&sold_out.parse().unwrap()).await.unwrap();
    sandbox.scale(4).await;
    assert_eq!(sandbox.live().await.iter().filter(|instance| instance.zone != *cheapest).count(), 2);
    assert!(cloud.remove_fault(sold_out).await.unwrap().hits > 0);

    let victim = &first[0];
    let warning = format!("{{match: {{instanceId: {}}}, event: spotInterruption, notice: 10m}}", victim.id);
    cloud.inject(&warning.parse().unwrap()).await.unwrap();
    cluster
        .until("it drains the node", "Node", |nodes| {
            nodes.iter().all(|node| node["metadata"]["name"] != *victim.node_name)
        })
        .await;
    cluster.until("it replaces the node", "Pod", |pods| running(pods) == 4).await;
    assert_eq!(cloud.instances().await.unwrap()[0].terminated_by, Some(Terminator::Client));

    cluster.delete("deployment/web").await;
    cluster.until("it scales down", CLAIMS, <[_]>::is_empty).await;
    assert_eq!((sandbox.live().await.len(), cluster.list("Node").await.len()), (0, 0));

    let calls = cloud.calls_since(0).await.unwrap();
    let is_unsupported = |code: &str| {
        ["Unknown", "InvalidAction", "InvalidParameter"].iter().any(|start| code.starts_with(start))
    };
    let refused: Vec<_> =
        calls.iter().filter(|call| call.error.as_deref().is_some_and(is_unsupported)).collect();
    assert!(refused.is_empty(), "{refused:?}");
}

#[tokio::test]
#[ignore = "needs KARPENTER_BIN"]
async fn upstream_nodes_are_taken_over_and_handed_back_with_none_replaced() {
    let Some(sandbox) = Sandbox::start("{adoptManifests: true, catalog: ['m5.*']}").await else { return };
    let cluster = &sandbox.cluster;
    let versions = |claim: &Value| HASH_VERSIONS.map(|key| claim["metadata"]["annotations"][key].clone());

    let karpenter = sandbox.karpenter();
    cluster.apply(POOL).await;
    sandbox.scale(50).await;
    let karpenters = versions(&cluster.list(CLAIMS).await[0]);
    assert!(karpenters.iter().all(Value::is_string));

    let tenon = sandbox.tenon();
    sandbox.assert_undisturbed(50).await;
    let claims = cluster.list(CLAIMS).await;
    assert!(claims.iter().all(|claim| versions(claim) == karpenters), "Tenon acted without the Lease");
    drop(karpenter);
    let is_tenons = |claim: &Value| {
        versions(claim).iter().zip(&karpenters).all(|(now, before)| now.is_string() && now != before)
    };
    cluster.until("Tenon stamps every claim", CLAIMS, |claims| claims.iter().all(is_tenons)).await;
    sandbox.scale(51).await;
    sandbox.assert_undisturbed(51).await;
    drop(tenon);

    let _karpenter = sandbox.karpenter();
    cluster
        .until("Karpenter stamps every claim", CLAIMS, |claims| {
            claims.iter().all(|claim| versions(claim) == karpenters)
        })
        .await;
    sandbox.assert_undisturbed(51).await;
}

/// Karpenter's program, if this process has a network of its own. Karpenter serves metrics and health on
/// every interface, so any other process runs the test again in a network that has only loopback.
async fn isolated_karpenter() -> Option<PathBuf> {
    let karpenter = env::var_os("KARPENTER_BIN").expect("KARPENTER_BIN is not set");
    if env::var_os(IN_NAMESPACE).is_some() {
        return Some(which::which(karpenter).unwrap());
    }
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    binaries::fetch_control_plane().await.unwrap();
    let test = std::thread::current().name().unwrap().to_owned();
    let output = Command::new("unshare")
        .args([
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            r#"ip link set lo up && exec "$0" --ignored --exact "$1""#,
        ])
        .args([env::current_exe().unwrap(), test.into()])
        .env(IN_NAMESPACE, "1")
        .output()
        .expect("this test needs `unshare` and `ip`");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
    None
}

/// `tenon up --no-controller`.
struct Sandbox {
    cluster: Cluster,
    cloud: CloudControl,
    karpenter: PathBuf,
    variables: BTreeMap<String, String>,
    // Dropped in this order.
    _up: Process,
    supervisor: Supervisor,
}

/// Shows the end of its log if the test fails.
struct Controller(Process);

impl Drop for Controller {
    fn drop(&mut self) {
        eprintln!("{}:\n{}", self.0.log().display(), self.0.tail(40));
    }
}

impl Sandbox {
    /// Nothing if the test has run in another process.
    async fn start(world: &str) -> Option<Self> {
        let karpenter = isolated_karpenter().await?;
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let supervisor = Supervisor::new().unwrap();
        let (world_file, env_file) = (supervisor.folder().join("world"), supervisor.folder().join("env"));
        fs::write(&world_file, world).unwrap();
        let mut command = Command::new(TENON);
        command
            .args(["up", "--no-controller", "--dir"])
            .arg(supervisor.folder())
            .arg("--world")
            .arg(world_file);
        let mut up = supervisor.spawn("up", &mut command).unwrap();
        while !env_file.exists() {
            assert!(up.exit_status().is_none(), "{}", up.tail(20));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let words = shlex::split(&fs::read_to_string(env_file).unwrap()).unwrap();
        let settings =
            [("INTERRUPTION_QUEUE", "interruptions"), ("LEADER_ELECTION_NAMESPACE", "kube-system")];
        let exported =
            words.iter().filter_map(|word| word.split_once('=')).filter(|(name, _)| *name != "PATH");
        let variables: BTreeMap<String, String> =
            exported.chain(settings).map(|(name, value)| (name.into(), value.into())).collect();
        let endpoint = &variables["AWS_ENDPOINT_URL"];
        assert!(
            endpoint.starts_with("http://127.0.0.1:") && variables["AWS_EC2_METADATA_DISABLED"] == "true"
        );

        let kubeconfig = Kubeconfig::read_from(&variables["KUBECONFIG"]).unwrap();
        let config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let (cluster, cloud) =
            (Cluster(config.try_into().unwrap()), CloudControl::over_http(endpoint, None).unwrap());
        Some(Self { cluster, cloud, karpenter, variables, _up: up, supervisor })
    }

    fn karpenter(&self) -> Controller {
        let mut command = self.supervisor.command(&self.karpenter);
        Controller(self.supervisor.spawn("karpenter", command.envs(&self.variables)).unwrap())
    }

    fn tenon(&self) -> Controller {
        let mut command = self.supervisor.command(TENON.as_ref());
        command.arg("controller").envs(&self.variables).env("BIND_ADDRESS", "127.0.0.1");
        // Karpenter may still hold the usual ports.
        command.envs([("METRICS_PORT", "8090"), ("HEALTH_PROBE_PORT", "8091")]);
        Controller(self.supervisor.spawn("tenon", &mut command).unwrap())
    }

    async fn live(&self) -> Vec<Instance> {
        self.cloud.instances().await.unwrap().into_iter().filter(Instance::is_live).collect()
    }

    async fn scale(&self, replicas: usize) {
        self.cluster.apply(&web(replicas)).await;
        self.cluster.until(&format!("{replicas} pods run"), "Pod", |pods| running(pods) == replicas).await;
    }

    /// Gives the controller time to do harm, and checks that it did none.
    async fn assert_undisturbed(&self, nodes: usize) {
        tokio::time::sleep(Duration::from_secs(15)).await;
        let claims = self.cluster.list(CLAIMS).await;
        let conditions = claims.iter().flat_map(|claim| claim["status"]["conditions"].as_array().unwrap());
        let drifted: Vec<_> =
            conditions.filter(|it| it["type"] == "Drifted" && it["status"] == "True").collect();
        assert!(drifted.is_empty(), "{drifted:?}");
        let launched = self.cloud.instances().await.unwrap().len();
        assert_eq!((claims.len(), launched, self.live().await.len()), (nodes, nodes, nodes));
    }
}
