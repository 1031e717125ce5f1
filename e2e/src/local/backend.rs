//! The local cluster, the fake cloud and the controller, put together.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tenon_provider_fake::{FakeCloud, KubeletOptions, Kubelets};

use super::cluster::{LocalCluster, connect};
use super::controller::{CloudAccess, ControllerCommand, Slot};
use super::proxy::Proxy;
use crate::api_faults::ApiFaults;
use crate::cloud::{self, CloudControl};
use crate::harness::{
    Backend, CLUSTER_NAME, CONTROLLER_NAMESPACE, Environment, Need, ProbeReply, Replica, ReplicaState,
    Replicas, Stop, lease_holder,
};
use crate::objects::Objects;
use crate::rbac;
use crate::scenario::Scenario;

/// A pod's default grace period.
const STOP_DEADLINE: Duration = Duration::from_secs(30);

pub struct LocalBackend {
    command: ControllerCommand,
}

impl LocalBackend {
    pub fn new(command: ControllerCommand) -> Self {
        Self { command }
    }
}

#[async_trait]
impl Backend for LocalBackend {
    fn name(&self) -> &'static str {
        "local"
    }

    fn controller(&self) -> String {
        self.command.name.clone()
    }

    fn supports(&self, need: Need) -> bool {
        self.command.cloud != CloudAccess::Own || !matches!(need, Need::FakeCloud | Need::WebIdentity)
    }

    async fn start(&self, scenario: &Scenario, seed: u64) -> Result<Box<dyn Environment>> {
        Ok(Box::new(Sandbox::start(self.command.clone(), scenario, seed).await?))
    }
}

/// A local cluster with the CRDs and the controller's rights, and a fake cloud whose instances join it.
/// The controller starts with [`Environment::start_controller`].
pub struct Sandbox {
    // Dropped in this order, so that nothing outlives what it talks to.
    slots: Mutex<Vec<Slot>>,
    occupied: Mutex<Option<TcpListener>>,
    _proxies: Vec<Proxy>,
    _kubelets: Option<Kubelets>,
    cloud: Option<CloudControl>,
    cluster: LocalCluster,
    command: ControllerCommand,
    api_faults: ApiFaults,
    http: reqwest::Client,
}

/// A fake cloud that listens on this machine's loopback address.
pub(crate) struct ServedCloud {
    pub control: CloudControl,
    pub port: u16,
    pub dns: Option<SocketAddr>,
    /// `None` when they run elsewhere.
    pub kubelets: Option<Kubelets>,
}

impl Sandbox {
    /// Reads the scenario's `world`, `profile` and `controller`, and applies none of its manifests.
    pub async fn start(command: ControllerCommand, scenario: &Scenario, seed: u64) -> Result<Self> {
        let fake = match command.cloud {
            CloudAccess::Own => None,
            _ => Some(cloud::builder(scenario, seed).start().await?),
        };
        let cluster = LocalCluster::under(scenario.profile, &command.crds).await?;
        let options = || KubeletOptions { volumes: true, ..KubeletOptions::default() };
        let cloud = fake.map(|fake| ServedCloud {
            port: fake.address().port(),
            dns: fake.dns_address(),
            kubelets: Some(fake.run_kubelets(cluster.client(), options())),
            control: CloudControl::InProcess(fake),
        });
        Self::around(cluster, cloud, command, scenario).await
    }

    /// Adds the controller's rights and settings to a cluster and a cloud that are running.
    pub(crate) async fn around(
        cluster: LocalCluster,
        cloud: Option<ServedCloud>,
        mut command: ControllerCommand,
        scenario: &Scenario,
    ) -> Result<Self> {
        Objects::new(cluster.client(), &[]).apply(&rbac::objects(&command.crds)?).await?;
        let api_faults = ApiFaults::default();
        let slots: Vec<Slot> = (0..scenario.controller.replicas).map(Slot::new).collect::<Result<_>>()?;
        let mut proxies = Vec::new();
        for slot in &slots {
            let mut kubeconfig = cluster.kubeconfig_for(command.admin);
            if scenario.needs().contains(&Need::ApiServerFaults) {
                let proxy = Proxy::start(connect(kubeconfig).await?, api_faults.clone(), &slot.name).await?;
                kubeconfig = proxy.kubeconfig.clone();
                proxies.push(proxy);
            }
            fs::write(slot.kubeconfig_path(cluster.folder()), kubeconfig.to_string())?;
        }

        let mut env: BTreeMap<_, _> = [
            ("CLUSTER_NAME", CLUSTER_NAME),
            ("CLUSTER_CA_BUNDLE", cluster.authority()),
            ("SYSTEM_NAMESPACE", CONTROLLER_NAMESPACE),
            ("LEADER_ELECTION_NAMESPACE", CONTROLLER_NAMESPACE),
            ("BIND_ADDRESS", "127.0.0.1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into();
        if let Some(cloud) = &cloud {
            let dns = cloud.dns.filter(|_| command.cloud == CloudAccess::FakeByName);
            command.args.extend(dns.map(|dns| format!("--dns-server={dns}")));
            let token = cluster.folder().join("web-identity-token");
            fs::write(&token, "a.simulated.token")?;
            let token = scenario.controller.web_identity.then_some(token.as_path());
            env.extend(cloud::client_env(&cloud.control.world().await?, cloud.port, dns.is_some(), token));
        }
        let (cloud, kubelets) = cloud.map(|cloud| (cloud.control, cloud.kubelets)).unzip();
        env.append(&mut command.env);

        Ok(Self {
            slots: Mutex::new(slots),
            occupied: Mutex::default(),
            _proxies: proxies,
            _kubelets: kubelets.flatten(),
            cloud,
            cluster,
            command: ControllerCommand { env, ..command },
            api_faults,
            http: crate::loopback_client()?,
        })
    }

    pub fn cluster(&self) -> &LocalCluster {
        &self.cluster
    }

    pub fn fake_cloud(&self) -> Option<&FakeCloud> {
        match &self.cloud {
            Some(CloudControl::InProcess(fake)) => Some(fake),
            _ => None,
        }
    }

    /// The first replica's log.
    pub fn controller_log(&self) -> Option<PathBuf> {
        Some(self.slots.lock().first()?.log_path(self.cluster.folder()))
    }

    /// The port on which the first replica serves its metrics.
    pub fn metrics_port(&self) -> Option<u16> {
        Some(self.slots.lock().first()?.ports.metrics)
    }

    /// The first replica's process.
    pub fn controller_id(&self) -> Option<u32> {
        Some(self.slots.lock().first()?.process.as_ref()?.id())
    }

    /// Changes what the next start runs, as when one controller takes over from another.
    pub fn replace_program(&mut self, program: PathBuf, args: Vec<String>) {
        (self.command.program, self.command.args) = (program, args);
    }
}

#[async_trait]
impl Environment for Sandbox {
    fn client(&self) -> kube::Client {
        self.cluster.client()
    }

    fn crds(&self) -> &[Value] {
        &self.command.crds
    }

    fn cloud(&self) -> Option<&CloudControl> {
        self.cloud.as_ref()
    }

    fn api_faults(&self) -> Option<&ApiFaults> {
        Some(&self.api_faults)
    }

    async fn leader(&self) -> Result<String> {
        let holder = lease_holder(self.client()).await?;
        let slots = self.slots.lock();
        let leader = slots.iter().find(|slot| slots.len() == 1 || holder.starts_with(&slot.name));
        leader.map(|slot| slot.name.clone()).with_context(|| format!("no replica is the leader, `{holder}`"))
    }

    async fn start_controller(&self, env: &BTreeMap<String, String>) -> Result<()> {
        let supervisor = self.cluster.supervisor();
        for slot in self.slots.lock().iter_mut() {
            if !slot.is_running() {
                let mut command = supervisor.command(&self.command.program);
                command.env("KUBECONFIG", slot.kubeconfig_path(self.cluster.folder()));
                command.args(&self.command.args).envs(&self.command.env).envs(env).envs(slot.configure(env)?);
                slot.process = Some(supervisor.spawn(&slot.name, &mut command)?);
            }
        }
        Ok(())
    }

    async fn stop_controller(&self, which: Replicas, how: Stop) -> Result<()> {
        let only = match which {
            Replicas::All => None,
            Replicas::Leader => Some(self.leader().await?),
        };
        let processes: Vec<_> = (self.slots.lock().iter_mut())
            .filter(|slot| only.as_ref().is_none_or(|leader| *leader == slot.name))
            .filter_map(|slot| slot.process.take())
            .collect();
        if how == Stop::Gracefully {
            let stops = processes.into_iter().map(|process| process.terminate(STOP_DEADLINE));
            let stopped = futures::future::join_all(stops).await;
            ensure!(
                stopped.iter().all(Option::is_some),
                "the controller ignored SIGTERM for {STOP_DEADLINE:?}"
            );
        }
        Ok(())
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        self.cluster.check()?;
        let mut slots = self.slots.lock();
        let started = slots.iter_mut().filter(|slot| slot.process.is_some());
        Ok(started
            .map(|slot| {
                let state = if slot.is_running() { ReplicaState::Running } else { ReplicaState::Exited };
                Replica { name: slot.name.clone(), state, restarts: 0 }
            })
            .collect())
    }

    async fn probe(&self, replica: &str, path: &str) -> Result<ProbeReply> {
        let ports = self.slots.lock().iter().find(|slot| slot.name == replica).map(|slot| slot.ports);
        let ports = ports.with_context(|| format!("there is no replica {replica}"))?;
        let port = if path == "/metrics" { ports.metrics } else { ports.health };
        let reply = self.http.get(format!("http://127.0.0.1:{port}{path}")).send().await?;
        Ok(ProbeReply { status: reply.status().as_u16(), body: reply.text().await? })
    }

    async fn take_logs(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for slot in self.slots.lock().iter_mut() {
            lines.extend(slot.read_log(self.cluster.folder())?);
        }
        Ok(lines)
    }

    async fn occupy_metrics_port(&self) -> Result<()> {
        let port = self.slots.lock().first().context("there is no replica")?.default_ports.metrics;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        *self.occupied.lock() =
            Some(listener.context("the metrics port is in use; stop the controller first")?);
        Ok(())
    }

    async fn shutdown(&self) -> Result<()> {
        self.stop_controller(Replicas::All, Stop::Kill).await
    }
}
