//! Turns patterns of load into timed writes, and makes those beside the steps.

use std::f64::consts::TAU;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};
use tenon_provider_api::labels::ZONE;
use tenon_provider_fake::annotations::RUN_FOR;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Outcome, Run};
use crate::objects::Objects;
use crate::scenario::{Jobs, Load, ObjectName, Ramp, RollOut, Services, Span, Swing, Workload, WorkloadKind};

/// The most writes that one pattern may come to, over all its workloads.
const MOST_WRITES: usize = 1_000_000;
const REPLICAS: [u32; 11] = [1, 1, 2, 2, 3, 3, 5, 8, 12, 25, 40];
const MILLICORES: [u32; 5] = [100, 250, 500, 1000, 2000];
const GIB_PER_CPU: [u32; 4] = [1, 2, 4, 8];

/// The patterns that are under way.
pub struct Loads {
    random: ChaCha8Rng,
    running: Vec<AbortOnDropHandle<Result<()>>>,
}

enum Write {
    Scale(ObjectName, u32),
    Restart(ObjectName),
    Job(Box<Workload>),
}

/// Each write, and how long after its step it is due.
type Schedule = Vec<(Duration, Write)>;

impl Loads {
    pub fn new(seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        // Stream 0 draws the monkey.
        random.set_stream(1);
        Self { random, running: Vec::new() }
    }

    pub fn stop(&mut self) {
        self.running.clear();
    }

    /// Drops the patterns that are over, and fails if one of them did.
    pub fn reap(&mut self) -> Result<()> {
        let mut ended = self.running.extract_if(.., |task| task.is_finished());
        ended.try_for_each(|task| tokio::task::unconstrained(task).now_or_never().unwrap_or(Ok(Ok(())))?)
    }

    pub fn services(&mut self, services: &Services) -> Vec<Workload> {
        let service = |number| {
            let (name, replicas) = (format!("{}-{number}", services.name), self.choose(&REPLICAS));
            let spreads = replicas > 3 && self.random.random_ratio(1, 4);
            let one_per_node = replicas <= 3 && self.random.random_ratio(1, 5);
            let spread = json!([{
                "topologyKey": ZONE,
                "maxSkew": 1,
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": {"app": name}},
            }]);
            let pod_spec =
                spreads.then(|| ("topologySpreadConstraints".to_owned(), spread)).into_iter().collect();
            let (replicas, requests) = (Some(replicas), self.requests());
            Workload { name, replicas, requests, one_per_node, pod_spec, ..Workload::default() }
                .with_usual_grace()
        };
        (1..=services.count).map(service).collect()
    }

    fn choose(&mut self, options: &[u32]) -> u32 {
        options.choose(&mut self.random).copied().unwrap_or_default()
    }

    fn requests(&mut self) -> Map<String, Value> {
        let millicores = self.choose(&MILLICORES);
        let mebibytes = millicores * self.choose(&GIB_PER_CPU) * 1024 / 1000;
        [("cpu", format!("{millicores}m")), ("memory", format!("{mebibytes}Mi"))]
            .into_iter()
            .map(|(name, amount)| (name.to_owned(), amount.into()))
            .collect()
    }

    /// `targets` are the workloads that it names, each with its replicas.
    fn schedule(&mut self, load: Load, targets: Vec<(ObjectName, u32)>) -> Result<Schedule> {
        let mut schedule = if let Load::Jobs(jobs) = load { self.jobs(jobs) } else { Vec::new() };
        for (name, replicas) in targets {
            schedule.extend(match load {
                Load::Ramp(ramp) => ramp_of(ramp, &name, replicas),
                Load::Swing(swing) if replicas > swing.above => self.swing(swing, &name, replicas),
                Load::RollOut(rollout) => self.rollouts(rollout, &name),
                _ => Vec::new(),
            });
            ensure!(schedule.len() <= MOST_WRITES, "it comes to more than the limit of {MOST_WRITES} writes");
        }
        ensure!(!schedule.is_empty(), "it would change nothing");
        schedule.sort_by_key(|(due, _)| *due);
        Ok(schedule)
    }

    fn swing(&mut self, swing: &Swing, name: &ObjectName, full: u32) -> Schedule {
        let (period, mut last) = (swing.period.unwrap_or(swing.lasts).duration(), full);
        let rescale = |due: Duration| {
            let share =
                swing.low + (1.0 - swing.low) * (1.0 - (TAU * due.div_duration_f64(period)).cos()) / 2.0;
            let [radius, angle]: [f64; 2] = self.random.random();
            let normal = (-2.0 * (1.0 - radius).ln()).sqrt() * (TAU * angle).cos();
            let replicas = ((f64::from(full) * share * (1.0 + swing.noise * normal)).round() as u32).max(1);
            (std::mem::replace(&mut last, replicas) != replicas)
                .then(|| (due, Write::Scale(name.clone(), replicas)))
        };
        ticks(swing.every).take_while(|due| *due <= swing.lasts.duration()).filter_map(rescale).collect()
    }

    fn rollouts(&mut self, rollout: &RollOut, name: &ObjectName) -> Schedule {
        let restart =
            |_| (rollout.lasts.duration().mul_f64(self.random.random()), Write::Restart(name.clone()));
        (0..rollout.times).map(restart).collect()
    }

    fn jobs(&mut self, jobs: &Jobs) -> Schedule {
        let job = |due| {
            let runs_for = jobs.run_for.duration().mul_f64(self.random.random_range(0.8..1.2));
            let workload = Workload {
                name: jobs.name.clone(),
                kind: WorkloadKind::Job,
                requests: if jobs.requests.is_empty() { self.requests() } else { jobs.requests.clone() },
                annotations: [(RUN_FOR.to_owned(), Span::millis(runs_for.as_millis() as u64).to_string())]
                    .into(),
                ..Workload::default()
            };
            (due, Write::Job(workload.with_usual_grace().into()))
        };
        ticks(jobs.every).take_while(|due| *due < jobs.lasts.duration()).map(job).collect()
    }
}

fn ticks(every: Span) -> impl Iterator<Item = Duration> {
    (0..).map(move |tick| every.duration() * tick)
}

fn ramp_of(ramp: &Ramp, name: &ObjectName, from: u32) -> Schedule {
    let steps =
        (1..=from.abs_diff(ramp.to)).map(|step| if from < ramp.to { from + step } else { from - step });
    ticks(ramp.every).zip(steps).map(|(due, replicas)| (due, Write::Scale(name.clone(), replicas))).collect()
}

/// `began` is the time of the pattern's step, in seconds since the run began.
async fn play(mut objects: Objects, schedule: Schedule, began: f64) -> Result<()> {
    let start = Instant::now();
    for (due, write) in schedule {
        sleep_until(start + due).await;
        // No two writes to one object come at the same millisecond, so this tells them apart.
        let moment = (began * 1000.0) as u128 + due.as_millis();
        match write {
            Write::Scale(name, replicas) => {
                objects.patch_each(vec![(name, json!({"spec": {"replicas": replicas}}))]).await?
            }
            Write::Restart(name) => {
                let metadata = json!({"annotations": {"tenon.sh/rolled-out-at": moment.to_string()}});
                objects
                    .patch_each(vec![(name, json!({"spec": {"template": {"metadata": metadata}}}))])
                    .await?;
            }
            Write::Job(workload) => {
                let mut job = workload.manifest();
                job["metadata"]["name"] = format!("{}-{moment}", workload.name).into();
                job["spec"]["ttlSecondsAfterFinished"] = 60.into();
                objects.apply([&job]).await?;
            }
        }
    }
    Ok(())
}

impl Run<'_> {
    pub(super) async fn start_load(&mut self, load: Load<'_>) -> Result<()> {
        let targets = match load {
            Load::Ramp(Ramp { object, .. })
            | Load::Swing(Swing { object, .. })
            | Load::RollOut(RollOut { object, .. }) => self.objects.replicas(object).await?,
            Load::Jobs(_) => Vec::new(),
        };
        let (schedule, now) = (self.loads.schedule(load, targets)?, self.monitor.now());
        let mut times: Vec<_> = schedule.iter().map(|(due, _)| now + due.as_secs_f64()).collect();
        times.dedup();
        self.meddling.steps.extend(&times);
        self.meddling.writes.extend(times.iter().filter(|_| !matches!(load, Load::Jobs(_))));
        let (played, what) = (play(self.objects.clone(), schedule, now), load.to_string());
        self.loads.running.push(AbortOnDropHandle::new(tokio::spawn(async { played.await.context(what) })));
        Ok(())
    }

    /// Waits for the patterns that outlast the last step.
    pub(super) async fn finish_load(&mut self) -> Result<Outcome> {
        let mut patience = self.patience(Duration::MAX);
        loop {
            self.loads.reap()?;
            if self.a_hold_is_broken() {
                return Ok(Outcome::Failed);
            }
            if self.loads.running.is_empty() || !patience.wait().await {
                return Ok(Outcome::Passed);
            }
        }
    }
}
