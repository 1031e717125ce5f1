//! Follows what went wrong from a pod to its claim, to the cloud's reply, and to the fault behind that.

use std::collections::BTreeMap;

use itertools::Itertools;
use tenon_provider_fake::FaultId;

use crate::measure::{History, Window};
use crate::observe::{Kind, Machine, Object};
use crate::record::{CallRecord, Cause, Event, EventSource, FaultTarget, FaultWindow, Link};
use crate::scenario::State;
use crate::words::{count, seconds, stopwatch};

/// A delay of fewer seconds explains nothing.
const NOTICEABLE: f64 = 1.0;
/// The subject that stands for the calls of one action, as in `call/CreateFleet`.
pub const CALL: &str = "call/";

/// What a cause is sought in.
pub struct Records<'a> {
    pub history: &'a History<'a>,
    pub events: &'a [Event],
    pub calls: &'a [CallRecord],
    pub faults: &'a [FaultWindow],
}

/// An object as it last was.
#[derive(Clone, Copy)]
struct Life<'a> {
    object: &'a Object,
    born: f64,
    /// When it was initialized, or went without that.
    settled: Option<f64>,
    deleted: Option<f64>,
    is_gone: bool,
}

/// The records as they stood at one moment, and the trail so far.
struct Inquiry<'a> {
    records: &'a Records<'a>,
    at: f64,
    lives: BTreeMap<&'a str, Life<'a>>,
    trail: Vec<Link>,
}

type Found<'a> = Option<&'a FaultWindow>;

/// How well a call explains why a node did not come, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    /// It failed with no fault on it, and no such call has worked since.
    Unresolved,
    Touched,
    LaunchFailed,
    FailedByFault,
    PoolsRefused,
    LaunchFailedByFault,
}

impl<'a> Records<'a> {
    /// Why a pod was lost, or why it waited until `at`.
    pub fn explain_pod(&'a self, pod: &str, at: f64) -> Option<Cause> {
        Inquiry::new(self, at).cause_of(pod)
    }

    /// Why a check failed. If its own subjects lead to no fault, whatever else was amiss may.
    pub fn explain_failure(&'a self, subjects: &[String], at: f64) -> Option<Cause> {
        let mut inquiry = Inquiry::new(self, at);
        let amiss = inquiry.amiss();
        let causes = subjects.iter().map(String::as_str).chain(amiss).filter_map(|it| inquiry.cause_of(it));
        let (blaming, others): (Vec<_>, Vec<_>) = causes.partition(|cause| cause.fault.is_some());
        blaming.into_iter().next().or_else(|| {
            let mut cause = others.into_iter().next().unwrap_or_default();
            // Some faults leave no mark on the calls that they make fail.
            let is_suspect = |it: &&FaultWindow| it.from <= at && at <= it.to && it.is_harmful();
            if let Some(fault) = self.faults.iter().rfind(is_suspect) {
                let text = "was in force, though no record ties it to this".to_owned();
                cause.trail.push(Link { object: "the fault".to_owned(), text });
                cause.fault = Some(fault.label.clone());
            }
            Some(cause).filter(|cause| !cause.trail.is_empty())
        })
    }

    fn cloud_faults(&self, ids: &'a [FaultId]) -> impl Iterator<Item = &'a FaultWindow> + use<'a> {
        self.faults.iter().filter(|it| matches!(it.target, FaultTarget::Cloud(id) if ids.contains(&id)))
    }

    /// The fault that made a call go as it did. A delay is to blame only if it was noticed.
    fn blame(&self, call: &'a CallRecord) -> Found<'a> {
        let was_refused = call.message.is_some();
        let harmful = self
            .cloud_faults(&call.faults)
            .filter(|it| it.is_harmful() && !(was_refused && it.delay.is_some()));
        let severity = |fault: &FaultWindow| fault.delay.unwrap_or(f64::INFINITY);
        harmful.max_by(|a, b| severity(a).total_cmp(&severity(b)))
    }
}

impl FaultWindow {
    fn is_harmful(&self) -> bool {
        self.hit && self.delay.is_none_or(|delay| delay >= NOTICEABLE)
    }
}

impl<'a> Inquiry<'a> {
    fn new(records: &'a Records<'a>, at: f64) -> Self {
        let mut lives = BTreeMap::new();
        for &(time, change) in records.history.changes.iter().take_while(|(time, _)| *time <= at) {
            let object = &*change.object;
            let new = Life { object, born: time, settled: None, deleted: None, is_gone: false };
            let life = lives.entry(object.id.as_str()).or_insert(new);
            *life = Life {
                object,
                is_gone: change.gone,
                ..if life.object.uid == object.uid { *life } else { new }
            };
            life.settled = life.settled.or((change.gone || object.is("Initialized")).then_some(time));
            life.deleted = life.deleted.or((change.gone || object.deleting).then_some(time));
        }
        Self { records, at, lives, trail: Vec::new() }
    }

    /// The pod that has waited longest, and the first object of each kind that is not as it should be.
    fn amiss(&self) -> Vec<&'a str> {
        let waits = self.records.history.waits.iter();
        let waiting =
            waits.filter(|wait| wait.within(self.at, self.at).is_some()).map(|wait| wait.pod.as_str());
        let unwell = [Kind::Node, Kind::Claim, Kind::NodeClass, Kind::Pool].into_iter().filter_map(|kind| {
            let mut lives = self.lives.values();
            lives.find(|it| it.object.kind == kind && !it.is_gone && it.object.state() != State::Running)
        });
        waiting.take(1).chain(unwell.map(|life| life.object.id.as_str())).collect()
    }

    /// `None` if there is nothing to tell.
    fn cause_of(&mut self, subject: &str) -> Option<Cause> {
        let fault = self.follow(subject).map(|fault| fault.label.clone());
        Some(Cause { fault, trail: std::mem::take(&mut self.trail) }).filter(|cause| !cause.trail.is_empty())
    }

    fn tell(&mut self, object: &str, text: String) {
        self.trail.push(Link { object: object.to_owned(), text });
    }

    fn follow(&mut self, subject: &str) -> Found<'a> {
        if let Some(action) = subject.strip_prefix(CALL) {
            let so_far = 0.0..self.at;
            let mut calls = self.calls(&so_far).filter(|call| action.is_empty() || call.action == action);
            return self.call(calls.rfind(|call| self.records.blame(call).is_some())?, &so_far);
        }
        if let Some(machine) = self.records.history.machines.iter().find(|machine| machine.id == subject) {
            return self.instance(machine);
        }
        let life = *self.lives.get(subject)?;
        match life.object.kind {
            Kind::Pod => self.pod(life),
            Kind::Node => self.node(life),
            Kind::Claim => {
                self.claim(life, life.deleted.filter(|_| life.object.is("Initialized")).unwrap_or(life.born))
            }
            _ => {
                let problem = life.object.problem().filter(|_| !life.object.is("Ready"))?;
                self.tell(subject, format!("is not ready: {problem}"));
                self.obstacle(&(life.born..self.at))
            }
        }
    }

    fn pod(&mut self, life: Life<'a>) -> Found<'a> {
        let pod = life.object;
        let wait = self.records.history.waits.iter().rfind(|wait| wait.pod == pod.id && wait.at <= self.at);
        let node = pod.node.as_ref().and_then(|name| self.lives.get(&*format!("node/{name}")).copied());
        let is_well = life.deleted.is_none() && node.is_some_and(|node| node.object.is("Ready"));
        let is_recent = |until: f64| until >= self.at || is_well && until > self.at - NOTICEABLE;
        if let Some(wait) = wait.filter(|wait| pod.node.is_none() || wait.until.is_some_and(is_recent)) {
            return self.waiting_pod(pod, &(wait.at..wait.until.map_or(self.at, |until| until.min(self.at))));
        }
        let node = node?;
        let fate = match life.deleted {
            Some(at) if pod.is_evicted() => format!("was evicted at {} from", stopwatch(at)),
            Some(at) => format!("was deleted at {} from", stopwatch(at)),
            None if pod.is("Ready") => "was on".to_owned(),
            None => "was not ready on".to_owned(),
        };
        self.tell(&pod.id, format!("{fate} {}", node.object.id));
        let found = self.node(node);
        if self.trail.len() == 1 && life.deleted.is_none() && pod.is("Ready") {
            self.trail.clear();
        }
        found
    }

    fn waiting_pod(&mut self, pod: &'a Object, wait: &Window) -> Found<'a> {
        let events =
            self.records.events.iter().filter(|event| event.object == pod.id && event.at <= wait.end);
        let events = events.filter(|event| event.source != EventSource::Scheduler).collect_vec();
        self.tell(&pod.id, format!("waited {} for a node", seconds(wait.end - wait.start)));

        // The records tie a pod to its claim only by naming the claim in one of its events.
        let is_named = |claim: &Object| events.iter().any(|event| event.message.contains(&claim.name));
        let claims = self.lives.values().filter(|it| it.object.kind == Kind::Claim && it.born <= wait.end);
        let claims = claims.filter(|it| it.settled.is_none_or(|at| at >= wait.start) && is_named(it.object));
        let interest = |life: &&Life| {
            let is_flawed = self.machine_of(life.object).is_some_and(|machine| !machine.faults.is_empty());
            (is_flawed, !life.object.is("Initialized"), life.object.created)
        };
        // A claim that became a node with no trouble explains a wait only if it took most of it.
        let explains = |life: &&Life| {
            let (is_flawed, is_unfinished, _) = interest(life);
            let took = life.settled.unwrap_or(wait.end) - life.born;
            is_flawed || is_unfinished || 2.0 * took >= wait.end - wait.start
        };
        let found = match claims.max_by_key(interest).filter(explains).copied() {
            Some(claim) => self.claim(claim, wait.start),
            None => self.obstacle(wait),
        };
        let complaint = events.iter().rfind(|event| event.warning).filter(|_| self.trail.len() == 1);
        complaint.inspect(|event| self.tell(&pod.id, format!("was told: {}", event.message)));
        found
    }

    fn machine_of(&self, object: &Object) -> Option<&'a Machine> {
        let id = object.provider_id.as_ref()?;
        self.records.history.machines.iter().find(|machine| machine.provider_id == *id)
    }

    /// `since` is when the wait for it began.
    fn claim(&mut self, life: Life<'a>, since: f64) -> Found<'a> {
        let (claim, machine) = (life.object, self.machine_of(life.object));
        let state = match (machine, life.deleted, life.settled) {
            (None, ..) => "got no instance".to_owned(),
            _ if !claim.is("Registered") => "got an instance, which did not join the cluster".to_owned(),
            _ if !claim.is("Initialized") => "got a node, which did not become ready".to_owned(),
            (_, Some(at), _) if !life.is_gone => format!("has been going since {}", stopwatch(at)),
            (_, _, ready) => {
                format!("took {} to become a node", seconds(ready.unwrap_or(self.at) - life.born))
            }
        };
        self.tell(&claim.id, state);
        machine.and_then(|machine| self.instance(machine)).or_else(|| self.obstacle(&(since..self.at)))
    }

    fn node(&mut self, life: Life<'a>) -> Found<'a> {
        let node = life.object;
        if !node.is("Ready") {
            self.tell(&node.id, "was not ready".to_owned());
        }
        let mut claims = self.lives.values().filter(|it| it.object.kind == Kind::Claim);
        let claim = claims.find(|it| it.object.provider_id == node.provider_id).map(|it| it.object);
        let chosen = claim.and_then(|claim| Some((claim, claim.condition("DisruptionReason")?)));
        if let Some((claim, why)) = chosen {
            self.tell(&claim.id, format!("was disrupted by the controller as {}", why.reason));
            if why.reason != "Unhealthy" {
                return None;
            }
        }
        self.instance(self.machine_of(node)?)
    }

    /// Tells of it only if a fault has touched it.
    fn instance(&mut self, machine: &'a Machine) -> Found<'a> {
        let fault =
            self.records.cloud_faults(&machine.faults).filter(|fault| fault.from <= self.at).last()?;
        let Machine { instance_type, capacity_type, zone, .. } = machine;
        let ended = machine.ended.filter(|_| !machine.ended_by_client);
        let fate = match [ended, machine.warned].map(|time| time.filter(|time| *time <= self.at)) {
            [Some(at), _] => format!("was ended by the cloud at {}", stopwatch(at)),
            [_, Some(at)] => format!("had a warning from the cloud at {}", stopwatch(at)),
            _ => format!("was launched at {}, and hit by the fault", stopwatch(machine.launched)),
        };
        self.tell(&machine.id, format!("({capacity_type} {instance_type} in {zone}) {fate}"));
        Some(fault)
    }

    fn calls(&self, window: &Window) -> impl DoubleEndedIterator<Item = &'a CallRecord> + use<'a> {
        let (from, to) = (window.start, window.end);
        self.records.calls.iter().filter(move |call| from <= call.at && call.at <= to)
    }

    /// What held the controller up in a window: the cloud, the API server, or its own absence.
    fn obstacle(&mut self, window: &Window) -> Found<'a> {
        let worked = self.calls(window).filter(|call| call.error.is_none());
        let last_success: BTreeMap<_, _> = worked.map(|call| (&call.action, call.at)).collect();
        let weight = |call: &'a CallRecord| {
            let is_launch = call.action == "CreateFleet" && !call.dry_run;
            Some(match (call.failed() || !call.refused.is_empty(), self.records.blame(call).is_some()) {
                (true, true) if is_launch => Weight::LaunchFailedByFault,
                (true, false) if call.failed() && !call.refused.is_empty() => Weight::PoolsRefused,
                (true, true) => Weight::FailedByFault,
                (true, false) if is_launch && call.failed() => Weight::LaunchFailed,
                (false, true) => Weight::Touched,
                _ if call.failed() && last_success.get(&call.action).is_none_or(|at| *at < call.at) => {
                    Weight::Unresolved
                }
                _ => return None,
            })
        };
        let heaviest = self
            .calls(window)
            .filter_map(|call| Some((weight(call)?, call)))
            .max_by_key(|(weight, _)| *weight);

        let overlaps = |it: &&FaultWindow| it.is_harmful() && it.from <= window.end && window.start <= it.to;
        let elsewhere =
            self.records.faults.iter().filter(overlaps).rev().find_map(|fault| match fault.target {
                FaultTarget::Cloud(_) => None,
                FaultTarget::ApiServer => Some((fault, "was hindered on its way to the API server")),
                FaultTarget::Provider => Some((fault, "was hindered in its calls to the provider")),
                FaultTarget::Controller => Some((fault, "was not running")),
            });
        match (heaviest, elsewhere) {
            (Some((weight, call)), _) if weight >= Weight::LaunchFailed || elsewhere.is_none() => {
                self.call(call, window)
            }
            (_, elsewhere) => elsewhere.map(|(fault, text)| {
                self.tell("the controller", format!("{text} from {}", stopwatch(fault.from)));
                fault
            }),
        }
    }

    fn call(&mut self, call: &'a CallRecord, window: &Window) -> Found<'a> {
        let code =
            |call: &'a CallRecord| call.error.as_ref().or(call.refused.first().map(|pools| &pools.code));
        let times =
            self.calls(window).filter(|it| it.action == call.action && code(it) == code(call)).count();
        let text = match (code(call), &call.message) {
            (Some(code), Some(message)) => format!("answered {code}, {}: {message}", count(times, "time")),
            (Some(code), None) => format!("ended in {code}, {}", count(times, "time")),
            _ if call.latency >= NOTICEABLE => format!("took {}", seconds(call.latency)),
            _ => "was hit by the fault".to_owned(),
        };
        self.tell(&format!("{}:{}", call.service, call.action), text);
        self.records.blame(call)
    }
}
