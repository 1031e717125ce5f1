//! Plays a scenario on a backend.

mod faults;
mod monitor;
mod observed;
mod settle;
mod steps;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use self::faults::ActiveFault;
use self::monitor::Monitor;
use crate::cloud::CloudControl;
use crate::harness::{Backend, Environment};
use crate::invariants::{Finding, Meddling};
use crate::objects::Objects;
use crate::observe::{self, Machine, Timeline};
use crate::record::{CallRecord, Check, CheckKind, Event, EventSource, RunRecord, Sample, Verdict};
use crate::scenario::{
    Condition, ControllerAction, Count, Expect, Labels, ProbePath, ProbeQuery, Scenario, Span, Step,
};

const READY_DEADLINE: Span = Span::seconds(180);

/// Hears of a run as it goes. `()` ignores it.
pub trait Progress: Sync {
    fn update(&self, update: Update<'_>);

    /// Cancelling this ends the run early, as a failure. The cluster is still shut down in order.
    fn interrupt(&self) -> CancellationToken {
        CancellationToken::new()
    }
}

impl Progress for () {
    fn update(&self, _: Update<'_>) {}
}

#[derive(Debug)]
pub enum Update<'a> {
    /// The cluster and the cloud are up, and the clock starts.
    Started,
    /// A step begins.
    Step {
        at: f64,
        step: &'a Step,
    },
    /// The last step has ended, and the cluster has to come to rest.
    Settling {
        at: f64,
    },
    Check(&'a Check),
    Status(Sample),
    /// What has happened in the cloud since the last of these.
    Cloud {
        calls: &'a [CallRecord],
        launched: &'a [Machine],
    },
    /// A line of the controller's log.
    Log {
        at: f64,
        text: &'a str,
    },
    Note(&'a str),
}

/// Whatever goes wrong, in the scenario or in the harness, is a failed check in the record.
pub async fn run(
    backend: &dyn Backend,
    scenario: &Scenario,
    seed: u64,
    progress: &dyn Progress,
) -> RunRecord {
    let mut record = RunRecord {
        scenario: scenario.name.clone(),
        description: scenario.description.clone(),
        cluster: backend.name().to_owned(),
        seed,
        skipped: reason_to_skip(backend, scenario),
        ..RunRecord::default()
    };
    if record.skipped.is_some() {
        return record;
    }
    let (what, done) = match backend.start(scenario, seed).await {
        Ok(environment) => {
            progress.update(Update::Started);
            play(&*environment, scenario, progress, &mut record).await;
            ("the cluster stops", environment.shutdown().await)
        }
        Err(error) => ("the cluster starts", Err(error)),
    };
    if let Err(error) = done {
        let (name, detail, at) = (what.to_owned(), format!("{error:#}"), record.duration);
        let check = Check {
            name,
            kind: CheckKind::Harness,
            verdict: Verdict::Failed,
            at,
            detail,
            subjects: Vec::new(),
        };
        progress.update(Update::Check(&check));
        record.checks.push(check);
    }
    record
}

/// Why the backend cannot run the scenario, if it cannot.
pub fn reason_to_skip(backend: &dyn Backend, scenario: &Scenario) -> Option<String> {
    if !scenario.clusters.is_empty() && !scenario.clusters.contains(backend.name()) {
        return Some(format!("it is written for --cluster {}", scenario.clusters.iter().join(" or ")));
    }
    let lacking = scenario.needs().into_iter().find(|need| !backend.supports(*need))?;
    Some(format!("it needs {lacking}, which is not available on `{}`", backend.name()))
}

async fn play(
    environment: &dyn Environment,
    scenario: &Scenario,
    progress: &dyn Progress,
    record: &mut RunRecord,
) {
    let monitor = Monitor::new(environment, scenario, progress);
    let objects = Objects::new(environment.client(), environment.crds());
    let (sightings, lists) = observe::watch(&environment.client(), &objects);
    let mut run = Run {
        scenario,
        monitor: &monitor,
        progress,
        objects,
        env: scenario.controller.env.clone(),
        faults: Vec::new(),
        meddling: Meddling::default(),
        record,
    };
    let unrest = tokio::select! {
        biased;
        () = progress.interrupt().cancelled_owned() => Err(anyhow::anyhow!("the run was interrupted")),
        Err(blind) = monitor.run(sightings) => Err(blind),
        unrest = run.play_through(lists) => unrest,
    };
    let unrest = unrest.unwrap_or_else(|error| {
        run.check(
            "the steps can be carried out".to_owned(),
            CheckKind::Harness,
            Verdict::Failed,
            format!("{error:#}"),
        );
        None
    });
    run.end_holds(false).await;
    // After a failure these can fail too, and what was seen until then has to do.
    let _ = run.stop_all_faults().await;
    let _ = monitor.poll_cloud(true).await;
    let _ = monitor.poll_controller(None).await;
    run.judge(unrest);
    run.write_timeline();
}

struct Run<'a> {
    scenario: &'a Scenario,
    monitor: &'a Monitor<'a>,
    progress: &'a dyn Progress,
    objects: Objects,
    /// The controller's settings at its next start.
    env: Labels,
    faults: Vec<ActiveFault>,
    meddling: Meddling,
    record: &'a mut RunRecord,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Failed,
}

impl<'a> Run<'a> {
    /// What is still wrong after settling, or `None` if an expectation failed before that.
    async fn play_through(&mut self, lists: usize) -> Result<Option<Vec<Finding>>> {
        let scenario = self.scenario;
        let mut patience = self.patience(Duration::from_secs(60));
        while self.monitor.observed.lock().lists < lists {
            ensure!(patience.wait().await, "cannot list the cluster's objects");
        }
        self.apply(&scenario.manifests).await?;
        for fault in &scenario.faults {
            self.start_fault(fault).await?;
        }
        let passed = (!scenario.controller.start || self.start_controller().await? == Outcome::Passed)
            && self.steps(&scenario.steps, None).await? == Outcome::Passed
            && self.end_holds(true).await == Outcome::Passed;
        if !passed {
            return Ok(None);
        }
        self.progress.update(Update::Settling { at: self.monitor.now() });
        self.settle().await.map(Some)
    }

    async fn start_controller(&mut self) -> Result<Outcome> {
        self.control(ControllerAction::Start).await?;
        let count = Count::Exactly(self.scenario.controller.replicas as usize);
        let ready = [Condition::Probe(ProbeQuery {
            path: ProbePath::Readyz,
            status: 200,
            matching: Vec::new(),
            count,
        })];
        // A controller that refuses its settings ends at once, and is not waited for.
        let mut patience = self.patience(READY_DEADLINE.duration());
        loop {
            self.monitor.refresh(&ready).await;
            let decided = {
                let observed = self.monitor.observed.lock();
                observed.miss(&ready[0]).is_none() || observed.replicas.iter().any(observed::has_crashed)
            };
            if decided || !patience.wait().await {
                let expect = Expect { that: ready.to_vec(), ..Expect::default() };
                return Ok(self.expect("the controller is ready".to_owned(), &expect).await);
            }
        }
    }

    fn cloud(&self) -> Result<&'a CloudControl> {
        self.monitor.environment.cloud().context("this controller does not use the fake cloud")
    }

    fn check(&mut self, name: String, kind: CheckKind, verdict: Verdict, detail: String) {
        self.add(Check { name, kind, verdict, at: self.monitor.now(), detail, subjects: Vec::new() });
    }

    fn add(&mut self, check: Check) {
        self.progress.update(Update::Check(&check));
        self.record.checks.push(check);
    }

    fn write_timeline(self) {
        let (record, mut observed) = (self.record, std::mem::take(&mut *self.monitor.observed.lock()));
        record.started_at = self.monitor.start;
        record.duration = self.monitor.now();
        record.samples = observed.timeline.samples(&observed.machines, record.duration);
        record.faults.sort_by(|a, b| a.from.total_cmp(&b.from));
        record.events.extend(record.steps.iter().map(|step| Event {
            at: step.at,
            source: EventSource::Scenario,
            object: String::new(),
            reason: "Step".to_owned(),
            message: step.text.clone(),
            warning: false,
        }));
        record.events.extend(Timeline::cloud_events(&observed.machines));
        record.events.append(&mut observed.timeline.events);
        record.events.append(&mut observed.events);
        record.events.sort_by(|a, b| a.at.total_cmp(&b.at));
        (record.calls, record.logs, record.pod_waits) =
            (observed.calls, observed.logs, observed.timeline.waits);
    }
}
