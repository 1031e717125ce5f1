//! Carrying out a scenario's steps.

use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::{Value, json};
use tenon_provider_fake::Profile;
use tokio::time::{Instant, sleep};

use super::conditions::{Miss, Source};
use super::observed::Hold;
use super::{Outcome, Run, Update};
use crate::harness::{Replicas, Stop};
use crate::observe::PLANTED_TAG;
use crate::record::{Check, CheckKind, StepRecord, Verdict};
use crate::scenario::{
    Condition, ControllerAction, Expect, Faults, Load, Manifest, Patch, Rest, Scale, Step, Workload,
};

impl Run<'_> {
    /// `round` counts the turns of the innermost `repeat`, from 1.
    pub(super) async fn steps(&mut self, steps: &[Step], round: Option<u32>) -> Result<Outcome> {
        for step in steps {
            let outcome = match step {
                Step::Repeat(repeat) => self.repeat(repeat.times, &repeat.steps).await?,
                Step::Deploy(workload) => {
                    let workload = self.fill_in(workload, round.unwrap_or(1))?;
                    self.step(&Step::Deploy(workload)).await?
                }
                _ => self.step(step).await?,
            };
            self.loads.reap()?;
            if outcome == Outcome::Failed || self.a_hold_is_broken() {
                return Ok(Outcome::Failed);
            }
        }
        Ok(Outcome::Passed)
    }

    fn fill_in(&self, workload: &Workload, round: u32) -> Result<Workload> {
        let mut workload =
            Workload { name: workload.name.replace("{n}", &round.to_string()), ..workload.clone() };
        if !workload.bind_to.is_empty() {
            let observed = self.monitor.observed.lock();
            let node = observed.cluster.pool_nodes().find(|node| node.has_labels(&workload.bind_to));
            let node =
                node.with_context(|| format!("deploy {}: no node has the labels of bindTo", workload.name))?;
            workload.pod_spec.insert("nodeName".to_owned(), json!(node.name));
        }
        Ok(if self.scenario.profile == Profile::Production { workload.with_usual_grace() } else { workload })
    }

    async fn repeat(&mut self, times: u32, steps: &[Step]) -> Result<Outcome> {
        for round in 1..=times {
            if Box::pin(self.steps(steps, Some(round))).await? == Outcome::Failed {
                return Ok(Outcome::Failed);
            }
        }
        Ok(Outcome::Passed)
    }

    async fn step(&mut self, step: &Step) -> Result<Outcome> {
        let at = self.monitor.now();
        self.progress.update(Update::Step { at, step });
        let outcome = self.carry_out(step, at).await.with_context(|| step.to_string());
        self.record.steps.push(StepRecord { at, duration: self.monitor.now() - at, text: step.to_string() });
        outcome
    }

    async fn carry_out(&mut self, step: &Step, at: f64) -> Result<Outcome> {
        if matches!(
            step,
            Step::Apply(_)
                | Step::Deploy(_)
                | Step::Services(_)
                | Step::Scale(_)
                | Step::Patch(_)
                | Step::Delete(_)
        ) {
            self.meddling.writes.push(at);
        }
        if !matches!(
            step,
            Step::Say(_) | Step::Mark(_) | Step::Wait(_) | Step::Rest(_) | Step::Expect(_) | Step::Always(_)
        ) {
            self.meddling.steps.push(at);
        }
        match step {
            Step::Say(_) | Step::Repeat(_) => {}
            Step::Mark(name) => {
                let _ = self.monitor.read_logs().await;
                self.monitor.observed.lock().marks.insert(name.clone(), self.monitor.now());
                sleep(Duration::from_millis(1)).await;
            }
            Step::Apply(manifests) => self.apply(manifests).await?,
            Step::Deploy(workload) => self.apply(&[Manifest::Object(workload.manifest())]).await?,
            Step::Services(services) => {
                let workloads = self.loads.services(services);
                self.apply(&workloads.iter().map(|it| Manifest::Object(it.manifest())).collect_vec()).await?;
            }
            Step::Ramp(ramp) => self.start_load(Load::Ramp(ramp)).await?,
            Step::Swing(swing) => self.start_load(Load::Swing(swing)).await?,
            Step::RollOut(rollout) => self.start_load(Load::RollOut(rollout)).await?,
            Step::Jobs(jobs) => self.start_load(Load::Jobs(jobs)).await?,
            Step::Scale(Scale { object, replicas: Some(replicas), .. }) => {
                self.objects.patch(object, &json!({"spec": {"replicas": replicas}})).await?;
            }
            Step::Scale(Scale { object, factor, .. }) => {
                self.objects.multiply(object, factor.unwrap_or(1.0)).await?
            }
            Step::Patch(patch) => self.objects.patch(&patch.object, &merge_patch(patch)).await?,
            Step::Delete(object) => {
                self.meddling.deleted.push((at, object.to_string()));
                self.objects.delete(object).await?;
            }
            Step::Fault(fault) => self.start_fault(fault).await?,
            Step::ProviderFault(fault) => self.start_provider_fault(fault)?,
            Step::ApiFault(fault) => self.start_api_fault(fault).await?,
            Step::StopFaults(Faults::All) => self.stop_all_faults().await?,
            Step::StopFaults(Faults::Last) => self.stop_last_fault().await?,
            Step::World(patch) => {
                self.cloud()?.patch_world(&Value::Object(patch.clone())).await?;
                let world = self.cloud()?.world().await?;
                self.monitor.observed.lock().world = Some(world);
            }
            Step::Launch(launch) => {
                let mut tags = launch.tags.clone();
                tags.insert(PLANTED_TAG.to_owned(), "true".to_owned());
                self.cloud()?.launch(&tags).await?;
            }
            Step::Controller(action) => self.control(*action).await?,
            Step::SetEnv(env) => self.env.extend(env.clone()),
            Step::Wait(span) => self.pause(span.duration()).await,
            Step::Rest(rest) => self.rest(rest, at).await,
            Step::Expect(expect) => return Ok(self.expect(expect.to_string(), expect).await),
            Step::Always(conditions) => self.begin_hold(conditions).await,
        }
        Ok(Outcome::Passed)
    }

    pub(super) async fn apply(&mut self, manifests: &[Manifest]) -> Result<()> {
        let mut notes =
            self.objects.apply(manifests.iter().filter_map(Manifest::object).collect_vec()).await?;
        let left_out =
            manifests.iter().filter_map(|it| Some((self.monitor.environment.leaves_out(it.object()?)?, it)));
        for (what, objects) in left_out.into_group_map().into_iter().sorted_by_key(|(what, _)| *what) {
            let more = objects.len().checked_sub(4).map(|more| format!("{} more", more + 1));
            let names = objects.iter().take(3).map(ToString::to_string).chain(more).join(", ");
            notes.push(format!("{} leaves out {what}: {names}", self.record.cluster));
        }
        notes.retain(|note| !self.record.notes.contains(note));
        self.record.notes.extend(notes);
        Ok(())
    }

    pub(super) async fn control(&self, action: ControllerAction) -> Result<()> {
        let environment = self.monitor.environment;
        // A replica that has only just started may have yet to take the Lease.
        if matches!(action, ControllerAction::KillLeader | ControllerAction::StopLeader) {
            _ = self.leader().await;
        }
        let is_alone = self.scenario.controller.replicas == 1;
        match action {
            ControllerAction::Start | ControllerAction::Restart => self.note_controller_outage(None),
            ControllerAction::KillLeader | ControllerAction::StopLeader if !is_alone => {}
            ControllerAction::Stop | ControllerAction::StopLeader => {
                self.note_controller_outage(Some("the controller is stopped"))
            }
            ControllerAction::Kill | ControllerAction::KillLeader => {
                self.note_controller_outage(Some("the controller is killed"))
            }
            ControllerAction::OccupyMetricsPort => {}
        }
        match action {
            ControllerAction::Start => environment.start_controller(&self.env).await,
            ControllerAction::Stop => environment.stop_controller(Replicas::All, Stop::Gracefully).await,
            ControllerAction::Kill => environment.stop_controller(Replicas::All, Stop::Kill).await,
            ControllerAction::Restart => {
                environment.stop_controller(Replicas::All, Stop::Gracefully).await?;
                environment.start_controller(&self.env).await
            }
            ControllerAction::KillLeader => environment.stop_controller(Replicas::Leader, Stop::Kill).await,
            ControllerAction::StopLeader => {
                environment.stop_controller(Replicas::Leader, Stop::Gracefully).await
            }
            ControllerAction::OccupyMetricsPort => environment.occupy_metrics_port().await,
        }
    }

    pub(super) async fn expect(&mut self, name: String, expect: &Expect) -> Outcome {
        let mut patience = self.patience(expect.within.duration());
        let mut miss = loop {
            let miss = self.first_miss(&expect.that).await;
            if miss.is_none() || !patience.wait().await {
                break miss;
            }
            if self.a_hold_is_broken() {
                return Outcome::Failed;
            }
        };
        let met_at = self.monitor.now();
        if miss.is_none() && !expect.hold.duration().is_zero() {
            self.progress.update(Update::Holding { at: met_at });
            self.begin_hold(&expect.that).await;
            self.pause(expect.hold.duration()).await;
            self.monitor.refresh(&expect.that).await;
            let hold = self.monitor.observed.lock().holds.pop();
            miss = hold.and_then(|hold| self.last_test(hold));
            if miss.is_none() && self.a_hold_is_broken() {
                return Outcome::Failed;
            }
        }
        let _ = self.monitor.poll_cloud().await;
        let _ = self.monitor.read_logs().await;
        self.progress.update(Update::Status(self.monitor.status()));
        self.conclude(name, miss)
    }

    async fn first_miss(&self, conditions: &[Condition]) -> Option<Miss> {
        self.monitor.refresh(conditions).await;
        let observed = self.monitor.observed.lock();
        conditions.iter().find_map(|condition| observed.miss(condition, self.monitor.now()))
    }

    async fn begin_hold(&self, conditions: &[Condition]) {
        let momentary =
            conditions.iter().filter(|it| Source::of(it) != Source::History).cloned().collect_vec();
        let broken = self.first_miss(&momentary).await;
        self.monitor.observed.lock().holds.push(Hold { conditions: conditions.to_vec(), broken });
    }

    /// What broke a hold that is ending, if anything did.
    fn last_test(&self, hold: Hold) -> Option<Miss> {
        let mut cumulative = hold.conditions.iter().filter(|it| Source::of(it) == Source::History);
        hold.broken
            .or_else(|| cumulative.find_map(|it| self.monitor.observed.lock().miss(it, self.monitor.now())))
    }

    /// Ends the `always` steps, and records their checks. Unless the steps were `finished`, one
    /// that has not broken has proved nothing.
    pub(super) async fn end_holds(&mut self, finished: bool) -> Outcome {
        let _ = self.monitor.poll_cloud().await;
        let holds = std::mem::take(&mut self.monitor.observed.lock().holds);
        let mut outcome = Outcome::Passed;
        for hold in holds.into_iter().filter(|hold| finished || hold.broken.is_some()) {
            let name = format!("always {}", hold.conditions.iter().join(", "));
            if self.conclude(name, self.last_test(hold)) == Outcome::Failed {
                outcome = Outcome::Failed;
            }
        }
        outcome
    }

    pub(super) fn a_hold_is_broken(&self) -> bool {
        self.monitor.observed.lock().holds.iter().any(|hold| hold.broken.is_some())
    }

    /// Waits, but not beyond the moment when a hold breaks.
    async fn pause(&self, length: Duration) {
        let mut patience = self.patience(length);
        while patience.wait().await && !self.a_hold_is_broken() {}
    }

    async fn rest(&self, rest: &Rest, began: f64) {
        let mut patience = self.patience(rest.at_most.duration());
        while patience.wait().await && !self.a_hold_is_broken() {
            let observed = self.monitor.observed.lock();
            let last_eviction = observed.evictions.last().map_or(began, |(at, _)| *at);
            let last = observed.machines.last_change.max(last_eviction).max(began);
            if self.monitor.now() - last >= rest.quiet_for.duration().as_secs_f64() {
                return;
            }
        }
    }

    fn conclude(&mut self, name: String, miss: Option<Miss>) -> Outcome {
        let Some(Miss { at, detail, subjects }) = miss else {
            self.check(name, CheckKind::Expectation, Verdict::Passed, String::new());
            return Outcome::Passed;
        };
        self.add(Check { subjects, ..Check::new(name, CheckKind::Expectation, Verdict::Failed, at, detail) });
        Outcome::Failed
    }

    pub(super) fn patience(&self, length: Duration) -> Patience {
        let longest =
            Duration::from_millis(if self.monitor.environment.virtual_time() { 30_000 } else { 200 });
        Patience { began: Instant::now(), length, longest }
    }
}

/// Paces the looks at something awaited: often at first, then at a twentieth of the time so far.
pub(super) struct Patience {
    began: Instant,
    length: Duration,
    longest: Duration,
}

impl Patience {
    /// False, at once, if the time is up.
    pub async fn wait(&mut self) -> bool {
        let elapsed = self.began.elapsed();
        let left = self.length.saturating_sub(elapsed);
        if !left.is_zero() {
            sleep((elapsed / 20).clamp(Duration::from_millis(100), self.longest).min(left)).await;
        }
        !left.is_zero()
    }
}

/// A scenario file cannot hold the nulls that remove fields, since a null reads as an absent field.
fn merge_patch(patch: &Patch) -> Value {
    let mut merged = Value::Object(patch.merge.clone());
    for pointer in &patch.remove {
        let mut place = &mut merged;
        for key in pointer.split('/').skip(1) {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[key.replace("~1", "/").replace("~0", "~")];
        }
        *place = Value::Null;
    }
    merged
}
