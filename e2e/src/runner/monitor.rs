//! Keeps [`Observed`] up to date while the steps run.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream::{BoxStream, StreamExt};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::calls::JournalReader;
use super::conditions::Source;
use super::observed::{Observed, has_crashed};
use super::{Progress, Update};
use crate::api_faults::ApiFaults;
use crate::cloud::CloudControl;
use crate::harness::{CLUSTER_NAME, Environment, ReplicaState};
use crate::invariants::Invariant;
use crate::observe::{Machine, Sighting};
use crate::record::{LogLine, Sample};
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
    journal: JournalReader,
    revision: u64,
}

impl<'a> Monitor<'a> {
    pub fn new(environment: &'a dyn Environment, scenario: &'a Scenario, progress: &'a dyn Progress) -> Self {
        let asked = scenario.all_conditions().filter_map(|condition| match condition {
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
            lost = self.keep_polling(Source::Cloud, "cannot reach the fake cloud") => lost,
            lost = self.keep_polling(Source::Controller, "cannot see the controller") => lost,
        }
    }

    async fn keep_polling(&self, source: Source, problem: &'static str) -> Result<Infallible> {
        let interval = Duration::from_millis(if self.environment.virtual_time() { 10_000 } else { 500 });
        let mut seen = self.now();
        loop {
            self.environment.check()?;
            let polled = match source {
                Source::Cloud => self.poll_cloud().await,
                _ => self.poll_controller(None).await,
            };
            match polled {
                Ok(()) => seen = self.now(),
                Err(error) if self.now() - seen > BLIND_FOR => return Err(error.context(problem)),
                Err(_) => {}
            }
            sleep(interval).await;
        }
    }

    /// Brings up to date what the conditions need and no watch delivers. A failure is left to the
    /// regular polls, which report it if it lasts.
    pub async fn refresh(&self, conditions: &[Condition]) {
        let needs = |source| conditions.iter().any(|condition| Source::of(condition) == source);
        if needs(Source::Cloud) || needs(Source::History) {
            let _ = self.poll_cloud().await;
        }
        if needs(Source::Controller) {
            let path = conditions.iter().find_map(|condition| match condition {
                Condition::Probe(query) => Some(query.path),
                _ => None,
            });
            let _ = self.poll_controller(path).await;
        }
    }

    pub async fn poll_cloud(&self) -> Result<()> {
        let Some(cloud) = self.environment.cloud() else { return Ok(()) };
        let mut cursor = self.cloud.lock().await;
        let entries = cloud.calls_since(cursor.journal.cursor()).await?;
        let (revision, instances) = cloud.instances_changed_since(cursor.revision).await?;
        cursor.revision = revision;

        let observed = &mut *self.observed.lock();
        let (known_calls, known_machines) = (observed.calls.len(), observed.machines.len());
        cursor.journal.read(entries, self.start, &observed.faults, &mut observed.calls);
        for instance in &instances {
            observed.machines.update(Machine::new(instance, self.cluster_name, self.start));
        }
        observed.test_holds(self.now(), Source::Cloud);
        if !observed.timeline.any_pod_is_pending() {
            observed.neglect.rest();
        } else if let CloudControl::InProcess(fake) = cloud {
            let Observed { neglect, cluster, machines, replicas, .. } = observed;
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

    pub async fn read_logs(&self) -> Result<()> {
        let (lines, now) = (self.environment.take_logs().await?, self.now());
        for text in lines {
            let stamped = LogLine::stamp(&text).map(|time| time.duration_since(self.start).as_secs_f64());
            let line = LogLine { at: stamped.map_or(now, |at| at.clamp(0.0, now)), text };
            self.progress.update(Update::Log(&line));
            self.observed.lock().logs.push(line);
        }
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
        let requests = self.environment.api_faults().map(ApiFaults::take_requests).unwrap_or_default();
        let timed = |(sent, request): (Instant, _)| (at - sent.elapsed().as_secs_f64(), request);
        observed.requests.extend(requests.into_iter().map(timed));
        (observed.replicas, observed.probes) = (replicas, probes);
        observed.test_holds(at, Source::Controller);
        self.progress.update(Update::Status(observed.timeline.now(at, &observed.machines)));
        Ok(())
    }
}
