//! The one interface between the scenario runner and the places where a scenario can run.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;

use crate::api_faults::ApiFaults;
use crate::cloud::CloudControl;
use crate::scenario::Scenario;

/// The cluster's name, as the controller and the fake cloud are told it.
pub const CLUSTER_NAME: &str = "tenon";
/// The namespace of the controller's service account, Lease and ConfigMap.
pub const CONTROLLER_NAMESPACE: &str = "kube-system";
/// The controller's service account, named as Karpenter's is.
pub const SERVICE_ACCOUNT: &str = "karpenter";

/// The Lease that the leading replica holds.
pub const LEASE: &str = "karpenter-leader-election";

/// The leader's identity, which begins with its replica's name. Empty if there is no leader.
pub(crate) async fn lease_holder(client: kube::Client) -> Result<String> {
    let lease = kube::Api::<Lease>::namespaced(client, CONTROLLER_NAMESPACE).get_opt(LEASE).await?;
    Ok(lease.and_then(|lease| lease.spec?.holder_identity).unwrap_or_default())
}

/// Something that a scenario asks for and that not every backend has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Faults in, or records of, the fake cloud.
    FakeCloud,
    ApiServerFaults,
    /// Reading the controller's log.
    Logs,
    /// More than one replica of the controller.
    Replicas,
    /// Ports that the controller shares with other processes.
    HostPorts,
    WebIdentity,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FakeCloud => "the fake cloud",
            Self::ApiServerFaults => "API server faults",
            Self::Logs => "the controller's log",
            Self::Replicas => "several replicas",
            Self::HostPorts => "host ports",
            Self::WebIdentity => "web identity",
        })
    }
}

/// A kind of cluster, as `--cluster` names it.
#[async_trait]
pub trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    /// The name of the program under test.
    fn controller(&self) -> String {
        "tenon".to_owned()
    }

    /// A scenario that needs something which the backend lacks is skipped, with that reason.
    fn supports(&self, need: Need) -> bool;

    /// Starts an empty cluster with the CRDs installed, and a fake cloud with its kubelets.
    ///
    /// The backend reads the scenario's `world`, `profile` and `controller`. With no `world`, the
    /// cloud holds whatever [`Scenario::all_objects`] select. The runner applies the manifests,
    /// adds the faults and starts the controller.
    async fn start(&self, scenario: &Scenario, seed: u64) -> Result<Box<dyn Environment>>;
}

/// A running cluster, cloud and controller.
///
/// The runner waits only through `tokio::time` and watches, so it also works with time paused.
#[async_trait]
pub trait Environment: Send + Sync {
    /// An administrator's client, which API server faults do not touch.
    fn client(&self) -> kube::Client;

    /// The time as the API server and the cloud see it.
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// Whether waiting is free, so that the runner can afford long quiet periods.
    fn virtual_time(&self) -> bool {
        false
    }

    /// The CRDs that were installed. The runner finds custom kinds here and not through discovery.
    fn crds(&self) -> &[Value];

    /// What this cluster accepts of an object and does not act on, if there is anything.
    fn leaves_out(&self, _object: &Value) -> Option<&'static str> {
        None
    }

    /// Fails once the cluster cannot go on.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// `None` when the controller under test has a cloud of its own.
    fn cloud(&self) -> Option<&CloudControl>;

    /// The faults on the controller's path to the API server; see [`Need::ApiServerFaults`].
    fn api_faults(&self) -> Option<&ApiFaults> {
        None
    }

    /// Replaces the faults at the trait of a provider that has a cloud of its own.
    fn set_provider_faults(&self, _faults: &[&Value]) -> Result<()> {
        bail!("`providerFault` is for a provider under test; with the fake cloud, write `fault`")
    }

    /// The ids of the instances in a cloud of the provider's own.
    async fn provider_instances(&self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// The name of the replica that holds the Lease.
    async fn leader(&self) -> Result<String> {
        lease_holder(self.client()).await
    }

    /// Starts every replica that is not running, and does not wait for readiness.
    ///
    /// `env` is the whole of the scenario's settings, by Karpenter's variable names.
    async fn start_controller(&self, env: &BTreeMap<String, String>) -> Result<()>;

    /// Ends replicas and waits until they are gone. The backend may replace a lone `Leader`.
    async fn stop_controller(&self, which: Replicas, how: Stop) -> Result<()>;

    /// The replicas that were started and not stopped, those that ended by themselves included.
    async fn replicas(&self) -> Result<Vec<Replica>>;

    /// Asks one replica for `/healthz`, `/readyz` or `/metrics`. The runner sets the deadline.
    async fn probe(&self, replica: &str, path: &str) -> Result<ProbeReply>;

    /// The lines that all replicas have logged since the last call; see [`Need::Logs`].
    async fn take_logs(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Holds the port that the controller uses for metrics by default; see [`Need::HostPorts`].
    async fn occupy_metrics_port(&self) -> Result<()> {
        bail!("this cluster has no host ports")
    }

    /// Ends everything that [`Backend::start`] began.
    async fn shutdown(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    All,
    Leader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// SIGTERM.
    Gracefully,
    /// SIGKILL.
    Kill,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub name: String,
    pub state: ReplicaState,
    /// How often something other than the scenario has restarted it, a kubelet for example.
    pub restarts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaState {
    /// Has no process yet, as a pod that is being scheduled.
    Waiting,
    Running,
    /// Ended by itself.
    Exited,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeReply {
    pub status: u16,
    pub body: String,
}
