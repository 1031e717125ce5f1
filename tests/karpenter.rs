//! Stock Karpenter, from `KARPENTER_BIN`, on `tenon up --no-controller`.

#![cfg(all(feature = "harness", target_os = "linux"))]
#![allow(clippy::unwrap_used)]

mod watching;

use std::{collections::BTreeMap, env, fs, io::Write, path::Path, process::Command, time::Duration};

use kube::config::{KubeConfigOptions, Kubeconfig};
use tenon_e2e::{
    cloud::CloudControl,
    local::{Process, Supervisor, binaries},
};
use tenon_provider_fake::{CapacityType, Instance, Terminator};
use watching::{Cluster, running};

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
fn web(replicas: u32) -> String {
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

/// Karpenter serves metrics and health on every interface, so the test runs itself again in a network
/// that has only loopback.
#[tokio::test]
async fn it_scales_up_survives_a_sold_out_zone_and_an_interruption_and_scales_down() {
    let Some(karpenter) = env::var_os("KARPENTER_BIN") else {
        // Straight to the stream, which the test harness does not capture.
        return writeln!(std::io::stderr(), "skipped: KARPENTER_BIN is not set").unwrap();
    };
    if env::var_os(IN_NAMESPACE).is_some() {
        return Run::start(&which::which(karpenter).unwrap()).await.play().await;
    }
    binaries::fetch_control_plane().await.unwrap();
    let status = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$0" --nocapture"#])
        .arg(env::current_exe().unwrap())
        .env(IN_NAMESPACE, "1")
        .status()
        .expect("this test needs `unshare` and `ip`");
    assert!(status.success());
}

struct Run {
    cluster: Cluster,
    cloud: CloudControl,
    // Dropped in this order.
    karpenter: Process,
    _sandbox: Process,
    _supervisor: Supervisor,
}

impl Run {
    async fn start(karpenter: &Path) -> Self {
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let supervisor = Supervisor::new().unwrap();
        let folder = supervisor.folder().join("up");
        let mut up = Command::new(env!("CARGO_BIN_EXE_tenon"));
        let mut sandbox =
            supervisor.spawn("up", up.args(["up", "--no-controller", "--dir"]).arg(&folder)).unwrap();
        while !folder.join("env").exists() {
            assert!(sandbox.exit_status().is_none(), "{}", sandbox.tail(20));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let words = shlex::split(&fs::read_to_string(folder.join("env")).unwrap()).unwrap();
        let mut variables: BTreeMap<&str, &str> =
            words.iter().filter_map(|word| word.split_once('=')).collect();
        variables.remove("PATH");
        assert!(
            variables["AWS_ENDPOINT_URL"].starts_with("http://127.0.0.1:")
                && variables["AWS_EC2_METADATA_DISABLED"] == "true"
        );

        let settings = [("INTERRUPTION_QUEUE", "interruptions"), ("DISABLE_LEADER_ELECTION", "true")];
        let karpenter = supervisor
            .spawn("karpenter", supervisor.command(karpenter).envs(&variables).envs(settings))
            .unwrap();
        let kubeconfig = Kubeconfig::read_from(variables["KUBECONFIG"]).unwrap();
        let config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let cloud = CloudControl::over_http(variables["AWS_ENDPOINT_URL"], None).unwrap();
        Self {
            cluster: Cluster(config.try_into().unwrap()),
            cloud,
            karpenter,
            _sandbox: sandbox,
            _supervisor: supervisor,
        }
    }

    async fn live(&self) -> Vec<Instance> {
        self.cloud.instances().await.unwrap().into_iter().filter(Instance::is_live).collect()
    }

    async fn play(&self) {
        let Self { cluster, cloud, .. } = self;
        cluster.apply(POOL).await;
        cluster.apply(&web(2)).await;
        cluster.until("it scales up", "Pod", |pods| running(pods) == 2).await;
        let first = self.live().await;
        let cheapest = &first[0].zone;
        assert!(
            first.len() == 2
                && first.iter().all(|it| it.capacity_type == CapacityType::Spot && it.zone == *cheapest)
        );

        let sold_out = format!("{{match: {{zone: {cheapest}}}, error: InsufficientInstanceCapacity}}");
        let sold_out = cloud.inject(&sold_out.parse().unwrap()).await.unwrap();
        cluster.apply(&web(4)).await;
        cluster.until("it survives a sold-out zone", "Pod", |pods| running(pods) == 4).await;
        assert_eq!(self.live().await.iter().filter(|instance| instance.zone != *cheapest).count(), 2);
        assert!(cloud.remove_fault(sold_out).await.unwrap().hits > 0);

        let victim = &first[0];
        let warning =
            format!("{{match: {{instanceId: {}}}, event: spotInterruption, notice: 10m}}", victim.id);
        cloud.inject(&warning.parse().unwrap()).await.unwrap();
        cluster
            .until("it drains the node", "Node", |nodes| {
                nodes.iter().all(|node| node["metadata"]["name"] != *victim.node_name)
            })
            .await;
        cluster.until("it replaces the node", "Pod", |pods| running(pods) == 4).await;
        assert_eq!(cloud.instances().await.unwrap()[0].terminated_by, Some(Terminator::Client));

        cluster.delete("deployment/web").await;
        cluster.until("it scales down", "karpenter.sh/NodeClaim", <[_]>::is_empty).await;
        assert_eq!((self.live().await.len(), cluster.list("Node").await.len()), (0, 0));

        let calls = cloud.calls_since(0).await.unwrap();
        let is_unsupported = |code: &str| {
            code.starts_with("Unknown")
                || code.starts_with("InvalidAction")
                || code.starts_with("InvalidParameter")
        };
        let refused: Vec<_> =
            calls.iter().filter(|call| call.error.as_deref().is_some_and(is_unsupported)).collect();
        assert!(refused.is_empty(), "{refused:?}");
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        eprintln!(
            "Karpenter's last lines:\n{}",
            self.karpenter.tail(if std::thread::panicking() { 60 } else { 3 })
        );
    }
}
