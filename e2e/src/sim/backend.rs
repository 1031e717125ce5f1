//! The simulated cluster, the fake cloud and the controller's replicas, as the runner sees them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tenon_provider_api::Clock;
use tenon_provider_fake::{FakeCloud, KubeletOptions, Kubelets};

use super::process::{Log, Process, Setup};
use super::{Cluster, Simulator, gaps};
use crate::api_faults::ApiFaults;
use crate::cloud::{self, CloudControl};
use crate::harness::{
    Backend, CONTROLLER_NAMESPACE, Environment, Need, ProbeReply, Replica, ReplicaState, Replicas, Stop,
    lease_holder,
};
use crate::local::proxy;
use crate::scenario::Scenario;

/// Every simulation starts on the same Monday at midnight, 2027-01-04 in UTC.
const EPOCH: Timestamp = Timestamp::constant(1_799_020_800, 0);
/// A pod's default grace period.
const STOP_DEADLINE: Duration = Duration::from_secs(30);

pub struct SimBackend {
    pub simulator: Simulator,
    pub log: Log,
}

#[async_trait]
impl Backend for SimBackend {
    fn name(&self) -> &'static str {
        "sim"
    }

    fn supports(&self, need: Need) -> bool {
        matches!(
            need,
            Need::FakeCloud | Need::ApiServerFaults | Need::Logs | Need::Replicas | Need::WebIdentity
        )
    }

    async fn start(&self, scenario: &Scenario, seed: u64) -> Result<Box<dyn Environment>> {
        let clock = Clock::starting_at(EPOCH);
        self.log.set_clock(clock);
        let fake = cloud::builder(scenario, seed).epoch(EPOCH).build()?;
        let cluster = Cluster::start(clock, seed, scenario.profile, &self.simulator.crds)?;
        let options = KubeletOptions { lease_interval: None, volumes: true };
        Ok(Box::new(Simulation {
            processes: Mutex::default(),
            _kubelets: fake.run_kubelets(cluster.client(), options),
            cloud: CloudControl::InProcess(fake.clone()),
            api_faults: scenario.needs().contains(&Need::ApiServerFaults).then(ApiFaults::default),
            simulator: self.simulator.clone(),
            log: self.log.clone(),
            replicas: scenario.controller.replicas as usize,
            web_identity: scenario.controller.web_identity,
            seeds: Mutex::new(seed),
            fake,
            cluster,
            clock,
        }))
    }
}

struct Simulation {
    /// By replica name.
    processes: Mutex<BTreeMap<String, Process>>,
    _kubelets: Kubelets,
    cloud: CloudControl,
    fake: FakeCloud,
    cluster: Cluster,
    api_faults: Option<ApiFaults>,
    simulator: Simulator,
    log: Log,
    clock: Clock,
    replicas: usize,
    web_identity: bool,
    /// The last process's seed. Each has its own, or a restarted controller would repeat its names.
    seeds: Mutex<u64>,
}

impl Simulation {
    fn client_of(&self, replica: &str) -> kube::Client {
        match &self.api_faults {
            Some(faults) => {
                kube::Client::new(proxy::router(self.client(), faults.clone(), replica), "default")
            }
            None => self.client(),
        }
    }
}

#[async_trait]
impl Environment for Simulation {
    fn client(&self) -> kube::Client {
        self.cluster.client()
    }

    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn virtual_time(&self) -> bool {
        true
    }

    fn crds(&self) -> &[Value] {
        &self.simulator.crds
    }

    fn leaves_out(&self, object: &Value) -> Option<&'static str> {
        gaps::of(object)
    }

    fn check(&self) -> Result<()> {
        self.cluster.check()
    }

    fn cloud(&self) -> Option<&CloudControl> {
        Some(&self.cloud)
    }

    fn api_faults(&self) -> Option<&ApiFaults> {
        self.api_faults.as_ref()
    }

    async fn leader(&self) -> Result<String> {
        let holder = lease_holder(self.client()).await?;
        let processes = self.processes.lock();
        let leader = processes.iter().find(|(_, process)| self.replicas == 1 || process.is(&holder));
        leader.map(|(name, _)| name.clone()).with_context(|| format!("no replica is the leader, `{holder}`"))
    }

    async fn start_controller(&self, env: &BTreeMap<String, String>) -> Result<()> {
        let mut settings = BTreeMap::from(
            [
                ("CLUSTER_NAME", self.fake.world().cluster.name),
                ("SYSTEM_NAMESPACE", CONTROLLER_NAMESPACE.to_owned()),
                // A lone replica would spend most of a simulation renewing its Lease.
                ("DISABLE_LEADER_ELECTION", (self.replicas == 1).to_string()),
            ]
            .map(|(name, value)| (name.to_owned(), value)),
        );
        settings.extend(env.clone());
        let (mut processes, mut seed) = (self.processes.lock(), self.seeds.lock());
        for name in (0..self.replicas).map(|index| format!("controller-{index}")) {
            if processes.get(&name).is_none_or(Process::has_ended) {
                *seed = seed.wrapping_add(1 << 40);
                let setup = Setup {
                    env: settings.clone(),
                    cloud: self.fake.clone(),
                    clock: self.clock,
                    web_identity: self.web_identity,
                };
                let process = Process::start(&self.simulator, &setup, self.client_of(&name), *seed)?;
                processes.insert(name, process);
            }
        }
        Ok(())
    }

    async fn stop_controller(&self, which: Replicas, how: Stop) -> Result<()> {
        let only = if which == Replicas::Leader { Some(self.leader().await?) } else { None };
        let is_chosen = |name: &String, _: &mut Process| only.as_ref().is_none_or(|leader| leader == name);
        let chosen: Vec<_> = self.processes.lock().extract_if(.., is_chosen).collect();
        let stops = futures::future::join_all(chosen.into_iter().map(|(_, process)| process.stop(how)));
        let stopped = tokio::time::timeout(STOP_DEADLINE, stops).await;
        ensure!(stopped.is_ok(), "the controller ignored SIGTERM for {STOP_DEADLINE:?}");
        Ok(())
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        let replica = |(name, process): (&String, &Process)| {
            let state = if process.has_ended() { ReplicaState::Exited } else { ReplicaState::Running };
            Replica { name: name.clone(), state, restarts: 0 }
        };
        Ok(self.processes.lock().iter().map(replica).collect())
    }

    async fn probe(&self, replica: &str, path: &str) -> Result<ProbeReply> {
        let endpoints = self.processes.lock().get(replica).map(|process| process.endpoints.clone());
        endpoints.with_context(|| format!("there is no replica {replica}"))?.get(path).await
    }

    async fn take_logs(&self) -> Result<Vec<String>> {
        Ok(self.log.take_lines())
    }

    async fn shutdown(&self) -> Result<()> {
        self.stop_controller(Replicas::All, Stop::Kill).await
    }
}
