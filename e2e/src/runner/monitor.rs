//! Keeps [`Observed`] up to date while the steps run.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream::{BoxStream, StreamExt};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::observed::{Observed, Source, has_crashed};
use super::{Progress, Update};
use crate::api_faults::ApiFaults;
use crate::cloud::CloudControl;
use crate::harness::{CLUSTER_NAME, Environment, ReplicaState};
use crate::invariants::Invariant;
use crate::observe::{Machine, Sighting};
use crate::record::{CallRecord, LogLine, Sample};
use crate::scenario::{Condition, Labels, ProbePath, Scenario};

const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// How long `/healthz` may fail, in seconds. A kubelet with the default probe would restart it by then.
const UNHEALTHY_FOR: f64 = 30.0;
/// How long the cloud or the cluster may be out of the runner's own reach, in seconds.
const BLIND_FOR: f64 = 30.0;

pub struct Monitor<'a> {
    pub environment: &'a dyn Environment,
    pub start: Timestamp,
    pub observed: Mutex<Observed>,
    progress: &'a dyn Progress,
    cluster_name: &'a str,
    unschedulable: &'a [Labels],
    paths: BTreeSet<ProbePath>,
    /// Each lock keeps an older answer from overwriting a newer one.
    cloud: tokio::sync::Mutex<CloudCursor>,
    /// Since when each replica has failed `/healthz`.
    unhealthy: tokio::sync::Mutex<BTreeMap<String, f64>>,
}

#[derive(Default)]
struct CloudCursor {
    sequence: u64,
    cost: Option<f64>,
}

impl<'a> Monitor<'a> {
    pub fn new(environment: &'a dyn Environment, scenario: &'a Scenario, progress: &'a dyn Progress) -> Self {
        let conditions = scenario.all_steps().into_iter().flat_map(|step| step.conditions());
        let asked = conditions.filter_map(|condition| match condition {
            Condition::Probe(query) => Some(query.path),
            _ => None,
        });
        Self {
            environment,
            start: environment.now(),
            observed: Mutex::default(),
            progress,
            cluster_name: scenario.world.as_ref().map_or(CLUSTER_NAME, |world| &world.cluster.name),
            unschedulable: &scenario.settle.unschedulable,
            paths: asked.chain([ProbePath::Healthz]).collect(),
            cloud: tokio::sync::Mutex::default(),
            unhealthy: tokio::sync::Mutex::default(),
        }
    }

    /// Seconds since the run began.
    pub fn now(&self) -> f64 {
        self.environment.now().duration_since(self.start).as_secs_f64()
    }

    pub fn status(&self) -> Sample {
        let observed = self.observed.lock();
        observed.timeline.now(self.now(), &observed.machines)
    }

    /// Ends only if the cluster or the cloud can no longer be seen.
    pub async fn run(&self, mut sightings: BoxStream<'static, Sighting>) -> Result<Infallible> {
        let watching = async {
            while let Some(sighting) = sightings.next().await {
                self.observed.lock().see(self.now(), sighting);
            }
        };
        tokio::select! {
            biased;
            () = watching => anyhow::bail!("the watches ended"),
            lost = self.keep_polling(Source::Cloud) => lost.context("cannot reach the fake cloud"),
            lost = self.keep_polling(Source::Controller) => lost.context("cannot see the controller"),
        }
    }

    async fn keep_polling(&self, source: Source) -> Result<Infallible> {
        let interval = Duration::from_millis(if self.environment.virtual_time() { 10_000 } else { 500 });
        let mut seen = self.now();
        loop {
            let polled = match source {
                Source::Cloud => self.poll_cloud(false).await,
                _ => self.poll_controller(None).await,
            };
            match polled {
                Ok(()) => seen = self.now(),
                Err(error) if self.now() - seen > BLIND_FOR => return Err(error),
                Err(_) => {}
            }
            sleep(interval).await;
        }
    }

    /// Brings up to date what the conditions need and no watch delivers. A failure is left to the
    /// regular polls, which report it if it lasts.
    pub async fn refresh(&self, conditions: &[Condition]) {
        let needs = |source| conditions.iter().any(|condition| Source::of(condition) == source);
        if needs(Source::Cloud) {
            let _ = self.poll_cloud(false).await;
        }
        if needs(Source::Controller) {
            let path = conditions.iter().find_map(|condition| match condition {
                Condition::Probe(query) => Some(query.path),
                _ => None,
            });
            let _ = self.poll_controller(path).await;
        }
    }

    /// Unless `thorough`, lists the instances only when a call or the bill shows a change.
    pub async fn poll_cloud(&self, thorough: bool) -> Result<()> {
        let Some(cloud) = self.environment.cloud() else { return Ok(()) };
        let mut cursor = self.cloud.lock().await;
        let calls = cloud.calls_since(cursor.sequence).await?;
        let cost = cloud.cheap_cost();
        let changed =
            cost.is_none() || cost != cursor.cost || calls.iter().any(|call| !call.instances.is_empty());
        let instances = if thorough || changed { Some(cloud.instances().await?) } else { None };
        *cursor = CloudCursor { sequence: calls.last().map_or(cursor.sequence, |call| call.sequence), cost };

        let mut observed = self.observed.lock();
        let (known_calls, known_machines) = (observed.calls.len(), observed.machines.len());
        observed.calls.extend(calls.into_iter().map(|call| CallRecord {
            at: call.at.duration_since(self.start).as_secs_f64(),
            service: call.service.to_string(),
            action: call.action,
            latency: Duration::from_millis(call.delay_ms).as_secs_f64(),
            // A dry run reports its success as an error.
            error: call.error.filter(|code| code != "DryRunOperation"),
        }));
        if let Some(instances) = instances {
            let machines =
                instances.iter().map(|instance| Machine::new(instance, self.cluster_name, self.start));
            observed.machines = machines.collect();
        }
        observed.test_holds(self.now(), Source::Cloud);
        if let CloudControl::InProcess(fake) = cloud {
            let Observed { neglect, cluster, machines, replicas, .. } = &mut *observed;
            let can_act = replicas.iter().any(|replica| replica.state == ReplicaState::Running)
                && !self.environment.api_faults().is_some_and(ApiFaults::any_in_force);
            let launchable = || if can_act { fake.launchable() } else { Vec::new() };
            neglect.look(self.now(), cluster, machines, self.unschedulable, launchable);
        }
        self.progress.update(Update::Cloud {
            calls: &observed.calls[known_calls..],
            launched: observed.machines.get(known_machines..).unwrap_or_default(),
        });
        Ok(())
    }

    /// Lines are stamped with the time at which they are read.
    pub async fn read_logs(&self) -> Result<()> {
        let (lines, at) = (self.environment.take_logs().await?, self.now());
        lines.iter().for_each(|text| self.progress.update(Update::Log { at, text }));
        self.observed.lock().logs.extend(lines.into_iter().map(|text| LogLine { at, text }));
        Ok(())
    }

    pub async fn poll_controller(&self, also: Option<ProbePath>) -> Result<()> {
        let mut unhealthy = self.unhealthy.lock().await;
        let replicas = self.environment.replicas().await?;
        let paths: BTreeSet<_> = self.paths.iter().copied().chain(also).collect();
        let running = replicas.iter().filter(|replica| replica.state == ReplicaState::Running);
        let probes = itertools::iproduct!(running, &paths).map(|(replica, &path)| async move {
            let reply = timeout(PROBE_DEADLINE, self.environment.probe(&replica.name, path.as_str())).await;
            let reply =
                reply.context("no answer").and_then(|reply| reply).map_err(|error| format!("{error:#}"));
            ((replica.name.clone(), path), reply)
        });
        let probes: Vec<_> = probes.collect();
        let probes: BTreeMap<_, _> = futures::future::join_all(probes).await.into_iter().collect();
        self.read_logs().await?;

        let at = self.now();
        let mut observed = self.observed.lock();
        let failing = probes.iter().filter(|((_, path), reply)| {
            *path == ProbePath::Healthz && !reply.as_ref().is_ok_and(|reply| reply.status == 200)
        });
        *unhealthy =
            failing.map(|((name, _), _)| (name.clone(), *unhealthy.get(name).unwrap_or(&at))).collect();
        for replica in &replicas {
            let problem = if has_crashed(replica) {
                let last = &observed.logs[observed.logs.len().saturating_sub(3)..];
                let last_words: String = last.iter().flat_map(|line| ["\n", &line.text]).collect();
                format!("{} ended by itself{last_words}", replica.name)
            } else if unhealthy.get(&replica.name).is_some_and(|since| at - since >= UNHEALTHY_FOR) {
                format!("{} failed /healthz for {UNHEALTHY_FOR} s", replica.name)
            } else {
                continue;
            };
            if !observed.health.iter().any(|finding| finding.subjects.contains(&replica.name)) {
                observed.health.push(Invariant::Health.finding(at, problem, &[&replica.name]));
            }
        }
        (observed.replicas, observed.probes) = (replicas, probes);
        observed.test_holds(at, Source::Controller);
        self.progress.update(Update::Status(observed.timeline.now(at, &observed.machines)));
        Ok(())
    }
}
