//! Runs scenarios against any provider's controller binary, on the `local` cluster.
//!
//! The cloud is the provider's own test double. The harness watches it through a second instance
//! of the provider, and turns each instance that it lists into a Node.

mod kubelets;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::TempDir;
use tenon_provider_api::faults::{FAULTS_VARIABLE, Fault};
use tenon_provider_api::{CloudProvider, ClusterFacts, NodeClass};
use tokio_util::task::AbortOnDropHandle;

use crate::api_faults::ApiFaults;
use crate::cloud::CloudControl;
use crate::harness::{Backend, Environment, Need, ProbeReply, Replica, Replicas, Stop};
use crate::local::{ControllerCommand, Sandbox};
use crate::scenario::{Manifest, Scenario};

const SCENARIOS: [(&str, &str); 5] = [
    ("up-and-down", include_str!("neutral/up-and-down.yaml")),
    ("sold-out", include_str!("neutral/sold-out.yaml")),
    ("refused-launches", include_str!("neutral/refused-launches.yaml")),
    ("lost-replies", include_str!("neutral/lost-replies.yaml")),
    ("crash-after-launch", include_str!("neutral/crash-after-launch.yaml")),
];

/// How long a cloud gets to empty after a scenario.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(60);

/// A provider's controller, as a [`Backend`].
///
/// Every instance that the provider lists is terminated when a scenario ends, so give it a cloud
/// or a cluster name that nothing else uses.
pub struct ProviderUnderTest {
    /// The controller. Its `main` wraps the provider in `Faulty::from_env`.
    pub program: PathBuf,
    pub args: Vec<String>,
    /// It inherits no variable but `PATH`.
    pub env: BTreeMap<String, String>,
    /// A provider on the same cloud as the controller's.
    pub provider: Arc<dyn CloudProvider>,
    /// The `spec` of a node class that has room for three nodes, among two offerings or more.
    pub class_spec: Value,
}

impl ProviderUnderTest {
    /// The scenarios that every provider should pass.
    pub fn scenarios(&self) -> Result<Vec<Scenario>> {
        SCENARIOS.iter().map(|(name, text)| Ok(self.with_pool(Scenario::parse(name, text)?))).collect()
    }

    /// Adds a node class and a pool, both named `default`, to a scenario of your own.
    pub fn with_pool(&self, mut scenario: Scenario) -> Scenario {
        let kind = &self.provider.info().node_class;
        let class = json!({
            "apiVersion": format!("{}/{}", kind.group, kind.version),
            "kind": kind.kind,
            "metadata": {"name": "default"},
            "spec": self.class_spec,
        });
        let class_ref = json!({"group": kind.group, "kind": kind.kind, "name": "default"});
        let pool = json!({
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "metadata": {"name": "default"},
            "spec": {
                "template": {"spec": {"nodeClassRef": class_ref, "requirements": []}},
                "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1s", "budgets": [{"nodes": "100%"}]},
            },
        });
        scenario.manifests.splice(..0, [class, pool].map(Manifest::Object));
        scenario
    }
}

#[async_trait]
impl Backend for ProviderUnderTest {
    fn name(&self) -> &'static str {
        "local"
    }

    fn supports(&self, need: Need) -> bool {
        !matches!(need, Need::FakeCloud | Need::WebIdentity)
    }

    async fn start(&self, scenario: &Scenario, seed: u64) -> Result<Box<dyn Environment>> {
        let class =
            NodeClass { name: "default".into(), spec: self.class_spec.clone(), ..NodeClass::default() };
        let facts = ClusterFacts { kubernetes_version: "1.34".into(), ..ClusterFacts::default() };
        let resolution = self.provider.resolve(&class, &facts).await?;
        let class = resolution
            .class
            .with_context(|| format!("the class is not ready: {:?}", resolution.conditions))?;

        let folder = TempDir::new()?;
        let faults = folder.path().join("faults.json");
        fs::write(&faults, "[]")?;
        let mut command =
            ControllerCommand::other(&self.program, tenon_controller::api::crds(self.provider.info()));
        (command.args, command.env) = (self.args.clone(), self.env.clone());
        command.env.insert(FAULTS_VARIABLE.into(), faults.to_string_lossy().into());
        let sandbox = Sandbox::start(command, scenario, seed).await?;
        let kubelets = tokio::spawn(kubelets::run(sandbox.client(), self.provider.clone(), class));
        let (kubelets, provider) = (AbortOnDropHandle::new(kubelets), self.provider.clone());
        Ok(Box::new(Running { kubelets, sandbox, provider, faults, _folder: folder }))
    }
}

struct Running {
    kubelets: AbortOnDropHandle<()>,
    sandbox: Sandbox,
    provider: Arc<dyn CloudProvider>,
    faults: PathBuf,
    _folder: TempDir,
}

impl Running {
    async fn terminate_all(&self) -> Result<()> {
        loop {
            let instances = self.provider.list().await?;
            if instances.is_empty() {
                return Ok(());
            }
            for instance in instances {
                self.provider.terminate(&instance.id).await?;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

#[async_trait]
impl Environment for Running {
    fn client(&self) -> kube::Client {
        self.sandbox.client()
    }

    fn crds(&self) -> &[Value] {
        self.sandbox.crds()
    }

    fn cloud(&self) -> Option<&CloudControl> {
        None
    }

    fn api_faults(&self) -> Option<&ApiFaults> {
        self.sandbox.api_faults()
    }

    async fn leader(&self) -> Result<String> {
        self.sandbox.leader().await
    }

    fn set_provider_faults(&self, faults: &[&Value]) -> Result<()> {
        let faults: Vec<Fault> = serde_json::from_value(json!(faults)).context("providerFault")?;
        // The controller reads the file at any moment, so it must never be half written.
        let draft = self.faults.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(&faults)?)?;
        Ok(fs::rename(draft, &self.faults)?)
    }

    async fn provider_instances(&self) -> Result<Option<Vec<String>>> {
        Ok(Some(self.provider.list().await?.iter().map(|instance| instance.id.to_string()).collect()))
    }

    async fn start_controller(&self, env: &BTreeMap<String, String>) -> Result<()> {
        self.sandbox.start_controller(env).await
    }

    async fn stop_controller(&self, which: Replicas, how: Stop) -> Result<()> {
        self.sandbox.stop_controller(which, how).await
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        self.sandbox.replicas().await
    }

    async fn probe(&self, replica: &str, path: &str) -> Result<ProbeReply> {
        self.sandbox.probe(replica, path).await
    }

    async fn take_logs(&self) -> Result<Vec<String>> {
        self.sandbox.take_logs().await
    }

    async fn occupy_metrics_port(&self) -> Result<()> {
        self.sandbox.occupy_metrics_port().await
    }

    async fn shutdown(&self) -> Result<()> {
        self.kubelets.abort();
        self.sandbox.shutdown().await?;
        tokio::time::timeout(CLEAN_UP_LIMIT, self.terminate_all())
            .await
            .context("instances would not terminate")?
    }
}
