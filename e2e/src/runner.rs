//! Plays a scenario on a backend.

mod calls;
mod conditions;
mod faults;
mod load;
mod monitor;
mod observed;
mod report;
mod settle;
mod steps;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use self::faults::ActiveFault;
use self::load::Loads;
use self::monitor::Monitor;
use crate::cloud::{self, CloudControl};
use crate::harness::{Backend, Environment};
use crate::invariants::{Finding, Meddling};
use crate::objects::Objects;
use crate::observe::{self, Machine};
use crate::record::{CallRecord, Check, CheckKind, LogLine, RunRecord, Sample, Verdict};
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
    /// What an `expect` waited for has come true, and now has to last.
    Holding {
        at: f64,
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
    Log(&'a LogLine),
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
        controller: backend.controller(),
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
        let check = Check::new(
            what.to_owned(),
            CheckKind::Harness,
            Verdict::Failed,
            record.duration,
            format!("{error:#}"),
        );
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
        loads: Loads::new(record.seed),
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
    run.loads.stop();
    run.end_holds(false).await;
    // After a failure these can fail too, and what was seen until then has to do.
    let _ = run.stop_all_faults().await;
    let _ = monitor.poll_cloud().await;
    let _ = monitor.poll_controller(None).await;
    run.judge(unrest);
    run.write_record();
}

struct Run<'a> {
    scenario: &'a Scenario,
    monitor: &'a Monitor<'a>,
    progress: &'a dyn Progress,
    objects: Objects,
    /// The controller's settings at its next start.
    env: Labels,
    faults: Vec<ActiveFault>,
    loads: Loads,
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
        if let Some(cloud) = self.monitor.environment.cloud() {
            let world = cloud.world().await?;
            self.env = cloud::with_queue(&world, self.env.clone());
            self.monitor.observed.lock().world = Some(world);
        }
        self.apply(&scenario.manifests).await?;
        for fault in &scenario.faults {
            self.start_fault(fault).await?;
        }
        let passed = (!scenario.controller.start || self.start_controller().await? == Outcome::Passed)
            && self.steps(&scenario.steps, None).await? == Outcome::Passed
            && self.finish_load().await? == Outcome::Passed
            && self.end_holds(true).await == Outcome::Passed;
        if !passed {
            return Ok(None);
        }
        self.progress.update(Update::Settling { at: self.monitor.now() });
        let unrest = self.settle().await?;
        for condition in &scenario.finally {
            let expect = Expect { that: vec![condition.clone()], ..Expect::default() };
            self.expect(condition.to_string(), &expect).await;
        }
        Ok(Some(unrest))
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
                observed.miss(&ready[0], self.monitor.now()).is_none()
                    || observed.replicas.iter().any(observed::has_crashed)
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
        self.add(Check::new(name, kind, verdict, self.monitor.now(), detail));
    }

    fn add(&mut self, check: Check) {
        self.progress.update(Update::Check(&check));
        self.record.checks.push(check);
    }
}
