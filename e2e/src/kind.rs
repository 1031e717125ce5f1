//! The `kind` cluster: the controller and the fake cloud in pods, installed from the charts that users deploy.

mod charts;
mod cluster;
mod installation;
mod pods;
mod relay;
mod reset;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;

pub use relay::relay;

use self::cluster::KindCluster;
use self::installation::Installation;
use crate::engine::{Engine, Harness};
use crate::harness::{Backend, CONTROLLER_NAMESPACE, Environment, Need};
use crate::scenario::{Labels, Scenario};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "kind")]
#[command(next_help_heading = "With --cluster kind")]
pub struct KindOptions {
    /// Use this kind cluster, creating it if need be, and keep it [default: a new one, deleted at the end]
    #[arg(long, value_name = "NAME")]
    pub kind_cluster: Option<String>,
    /// The node image of a new cluster [default: kind's own]
    #[arg(long, value_name = "IMAGE")]
    pub kind_image: Option<String>,
    /// The configuration of a new cluster [default: one node]
    #[arg(long, value_name = "FILE")]
    pub kind_config: Option<PathBuf>,
    /// The container engine [default: the first that is running]
    #[arg(long, value_enum, env = "KIND_EXPERIMENTAL_PROVIDER")]
    pub engine: Option<Engine>,
}

/// Scenarios share one cluster, one at a time, and it is emptied after each.
pub struct KindBackend(Arc<KindCluster>);

impl KindBackend {
    /// Creates or finds the cluster, and loads the image into it.
    pub async fn open(options: &KindOptions, harness: &Harness, crds: Vec<Value>) -> Result<Self> {
        Ok(Self(Arc::new(KindCluster::open(options, harness, crds).await?)))
    }
}

#[async_trait]
impl Backend for KindBackend {
    fn name(&self) -> &'static str {
        "kind"
    }

    fn supports(&self, need: Need) -> bool {
        matches!(need, Need::FakeCloud | Need::Logs | Need::Replicas | Need::HostPorts | Need::WebIdentity)
    }

    async fn start(&self, scenario: &Scenario, seed: u64) -> Result<Box<dyn Environment>> {
        Ok(Box::new(Installation::start(self.0.clone(), scenario, seed).await?))
    }
}

/// Whether a pod is of kind's control plane, of its add-ons or of our releases. kube-proxy and kindnet
/// also land on every simulated node.
pub(crate) fn brings(namespace: &str, labels: &Labels) -> bool {
    let has =
        |key: &str, values: &[&str]| labels.get(key).is_some_and(|value| values.contains(&value.as_str()));
    namespace == CONTROLLER_NAMESPACE
        && (has("k8s-app", &["kube-proxy", "kindnet"])
            || has("tier", &["control-plane"])
            || has(
                charts::RELEASE_LABEL,
                &[&charts::release(charts::CONTROLLER), &charts::release(charts::CLOUD)],
            ))
}

/// Asks again until `waiting_for` returns `None`. What it last returned is the error if time runs out.
async fn wait<F>(mut waiting_for: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<Option<String>>>,
{
    const PATIENCE: std::time::Duration = std::time::Duration::from_mins(3);
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while let Some(what) = waiting_for().await? {
        anyhow::ensure!(tokio::time::Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    Ok(())
}
