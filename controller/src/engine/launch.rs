//! Launching: like claims are gathered, their attempt is prepared and recorded on each of
//! them, and only then is the cloud called. The same attempt is replayed until it has a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_provider_api::{
    ErrorKind, InstanceState, LaunchAttempt, LaunchOutcome, LaunchRequest, LaunchToken, Notice,
    ProviderError, ResolvedClass, SmolStr,
};

use super::catalog::position;
use super::class::Unusable;
use super::launch_group::{Group, join};
use super::writes::MetaPatch;
use super::{Call, Engine, Step, Task, WAIT, call};
use crate::api::keys;
use crate::state::{Claim, Kind};
use crate::time::{backoff, whole_seconds};

/// How long claims wait for the rest of their plan to be created, so as to share a launch.
const GATHERING: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(1);
const REPORT_INTERVAL: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Launches {
    /// Claims that need an instance and are in no launch, with the time from which they may join one.
    waiting: BTreeMap<SmolStr, Timestamp>,
    open: BTreeMap<LaunchToken, Launch>,
}

struct Launch {
    claims: BTreeSet<SmolStr>,
    began: Timestamp,
    phase: Phase,
}

enum Phase {
    Preparing(Arc<ResolvedClass>, LaunchRequest),
    /// With the annotations that each claim must have before the call.
    Recording(LaunchAttempt, Vec<(SmolStr, String)>),
    /// The cloud may have heard of it, so only a verdict can end it.
    Calling(LaunchAttempt),
}

impl Launches {
    pub fn is_open(&self, token: &LaunchToken) -> bool {
        self.open.contains_key(token)
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &LaunchAttempt> {
        self.open.values().filter_map(|launch| match &launch.phase {
            Phase::Preparing(..) => None,
            Phase::Recording(attempt, _) | Phase::Calling(attempt) => Some(attempt),
        })
    }
}

impl Engine {
    /// Takes up an attempt that an earlier process recorded.
    pub(super) fn resume_launch(&mut self, claim: &Claim) {
        let name = &claim.meta.name;
        if self.instance_id(claim).is_some() || self.memory(name).launch.is_some() {
            return;
        }
        let spent = &self.memory(name).spent_tokens;
        let Some(attempt) = claim.recorded_attempt().filter(|attempt| !spent.contains(&attempt.token)) else {
            return;
        };
        let token = attempt.token.clone();
        let resumed =
            || Launch { claims: BTreeSet::new(), began: attempt.recorded_at, phase: Phase::Calling(attempt) };
        self.launches.open.entry(token.clone()).or_insert_with(resumed).claims.insert(name.clone());
        self.memory(name).launch = Some(token.clone());
        self.agenda.wake(Task::Launch(token));
    }

    /// The turn of a claim that has no instance.
    pub(super) fn await_instance(&mut self, claim: &Claim) -> Step {
        let name = &claim.meta.name;
        match self.memory(name).launch.clone().and_then(|token| self.launches.open.get(&token)) {
            Some(Launch { phase: Phase::Recording(_, annotations), .. }) => {
                let mut patch = MetaPatch::new(&claim.meta);
                annotations.iter().for_each(|(key, value)| _ = patch.annotation(key, Some(value)));
                return self.patch(Kind::NodeClaim, name, patch.take());
            }
            Some(_) => {}
            None => {
                let from = *self.launches.waiting.entry(name.clone()).or_insert(self.now);
                self.agenda.wake_at(Task::Gather, from);
            }
        }
        if self.memory(name).launch_problem.is_some() { self.write_claim_status(claim) } else { WAIT }
    }

    pub(super) fn retry_launches_of(&mut self, class: &SmolStr) {
        for claim in self.cluster.claims.values().filter(|claim| claim.class() == class) {
            if let Some(memory) = self.claims.get_mut(&claim.meta.name) {
                memory.launch_failures = 0;
                self.launches.waiting.entry(claim.meta.name.clone()).and_modify(|from| *from = self.now);
            }
        }
        self.agenda.wake(Task::Gather);
    }

    pub(super) fn gather_launches(&mut self) -> Step {
        let Some(longest_waiting) = self.launches.waiting.values().min().copied() else { return WAIT };
        self.wait_after(
            longest_waiting,
            if self.provisioning.drafts.is_empty() { Duration::ZERO } else { GATHERING },
        )?;
        let now = self.now;
        let due: Vec<_> = self.launches.waiting.extract_if(.., |_, from| *from <= now).collect();
        if let Some(next) = self.launches.waiting.values().min().copied() {
            self.reached(next);
        }
        self.lift_lapsed_holds();
        // Claims of one spec ask for the same, so each spec is worked out once.
        let mut asked: Vec<(Arc<Claim>, Result<usize, Notice>)> = Vec::new();
        let mut groups: Vec<Group> = Vec::new();
        for (name, _) in due {
            // While it waited, the watch may have shown an earlier leader's attempt or instance.
            let in_launch = self.claims.get(&name).is_some_and(|memory| memory.launch.is_some());
            let needy = |claim: &&Arc<Claim>| {
                !in_launch && self.instance_id(claim).is_none() && !self.is_doomed(claim)
            };
            let Some(claim) = self.cluster.claims.get(&name).filter(needy).cloned() else {
                continue;
            };
            let class = match self.usable_class(claim.class()) {
                Ok(class) => Arc::clone(class),
                // The claim is woken when the answer comes.
                Err(Unusable::Unresolved(_)) => continue,
                Err(Unusable::Broken(cause)) => {
                    self.cannot_launch(&claim, cause);
                    continue;
                }
            };
            let probe = self.memory(&name).probe;
            let is_twin = |other: &Claim| {
                (&other.spec, &other.meta.labels) == (&claim.spec, &claim.meta.labels)
                    && self.claims.get(&other.meta.name).and_then(|memory| memory.probe) == probe
            };
            let group = asked.iter().find(|(other, _)| is_twin(other)).map(|(_, group)| group.clone());
            let group = group.unwrap_or_else(|| {
                let request = self.launch_request(&claim, &class, probe);
                let group = request.map(|request| join(&mut groups, Group::new(&claim, &class, request)));
                asked.push((Arc::clone(&claim), group.clone()));
                group
            });
            match group {
                Ok(index) => groups[index].claims.push(name),
                Err(cause) if self.can_be_replanned(&claim) => {
                    self.note_no_capacity(&claim);
                    self.cannot_launch(&claim, cause);
                }
                Err(cause) => match self.probe_with(&claim, &class) {
                    Some(request) => groups.push(Group::alone(&claim, &class, request)),
                    None => self.cannot_launch(&claim, cause),
                },
            }
        }
        for Group { class, request, claims, .. } in groups {
            // A claim whose writes fail must not hold up the others again.
            let (troubled, sound): (Vec<_>, Vec<_>) =
                claims.into_iter().partition(|name| self.claims[name].is_unwritable);
            for batch in
                sound.chunks(self.provider.max_launch_count.max(1) as usize).chain(troubled.chunks(1))
            {
                let token = LaunchToken(self.random_text(22).into());
                batch.iter().for_each(|name| self.memory(name).launch = Some(token.clone()));
                let request = LaunchRequest { count: batch.len() as u32, ..request.clone() };
                let launch = Launch {
                    claims: batch.iter().cloned().collect(),
                    began: now,
                    phase: Phase::Preparing(Arc::clone(&class), request),
                };
                self.launches.open.insert(token.clone(), launch);
                self.agenda.wake(Task::Launch(token));
            }
        }
        WAIT
    }

    fn can_be_replanned(&self, claim: &Claim) -> bool {
        self.cluster.pool_of(claim).is_some_and(|pool| !pool.is_static())
    }

    /// A claim that was planned for pods makes way for a new plan. Any other has no better form,
    /// and waits.
    fn cannot_launch(&mut self, claim: &Claim, cause: Notice) {
        self.warn(Kind::NodeClaim, &claim.meta, &cause.reason, &cause.message);
        if self.can_be_replanned(claim) {
            self.doom(&claim.meta.name, cause);
        } else {
            self.launch_later(std::slice::from_ref(&claim.meta.name), &cause, true);
        }
    }

    /// The claims try again at one moment, so that they still share a launch.
    fn launch_later(&mut self, claims: &[SmolStr], problem: &Notice, is_queued: bool) {
        let failures = claims.iter().map(|name| self.memory(name).launch_failures).max().unwrap_or(0);
        let retry_at = self.jittered(backoff(FIRST_RETRY, LONGEST_RETRY, failures));
        for name in claims {
            self.memory(name).launch_failures = failures + 1;
            self.launches.waiting.insert(name.clone(), retry_at);
            self.agenda.wake_at(Task::Gather, retry_at);
            self.report_launch_problem(name, problem, is_queued);
        }
    }

    fn report_launch_problem(&mut self, name: &SmolStr, problem: &Notice, is_queued: bool) {
        // A message may hold a request's id, and so differ each time although nothing has changed.
        if !self.events.is_news((name, &problem.reason), self.now, REPORT_INTERVAL) {
            return;
        }
        let message = format!("The node for this pod has not launched yet: {}", problem.message);
        for pod in self.pods_expected_on(name).cloned().collect::<Vec<_>>() {
            self.warn_pod(&pod, "FailedScheduling", &message);
        }
        let memory = self.memory(name);
        (memory.launch_problem, memory.is_queued) = (Some(problem.clone()), is_queued);
        self.agenda.wake(Task::Claim(name.clone()));
    }

    pub(super) fn launch(&mut self, token: &LaunchToken) -> Step {
        let Some(launch) = self.launches.open.get(token) else { return WAIT };
        let members = || launch.claims.iter().map(|name| self.cluster.claims.get(name));
        let all_wanted = members().all(|claim| claim.is_some_and(|claim| !self.is_doomed(claim)));
        let attempt = match &launch.phase {
            // Without a claim to come back to, whatever it started is collected as an orphan.
            Phase::Calling(_) if members().all(|claim| claim.is_none()) => {
                self.launches.open.remove(token);
                self.list_within(Duration::from_secs(1));
                return WAIT;
            }
            Phase::Calling(attempt) => return call(Call::Launch(attempt.clone())),
            Phase::Preparing(class, request) if all_wanted => {
                return call(Call::Prepare(Arc::clone(class), request.clone()));
            }
            Phase::Recording(attempt, annotations) if all_wanted => {
                let (key, record) = &annotations[0];
                let unrecorded =
                    members().flatten().filter(|claim| claim.meta.annotation(key) != Some(record));
                let unrecorded: Vec<_> = unrecorded.map(|claim| claim.meta.name.clone()).collect();
                let unwritable =
                    unrecorded.iter().find(|name| self.agenda.failures(&Task::Claim((*name).clone())) > 2);
                match unwritable {
                    None if unrecorded.is_empty() => Some(attempt.clone()),
                    Some(name) if launch.claims.len() > 1 => {
                        self.memory(name).is_unwritable = true;
                        None
                    }
                    _ => return WAIT,
                }
            }
            Phase::Preparing(..) | Phase::Recording(..) => None,
        };
        let (Some(attempt), Some(launch)) = (attempt, self.launches.open.get_mut(token)) else {
            self.close_launch(token);
            return WAIT;
        };
        launch.phase = Phase::Calling(LaunchAttempt { replay: true, ..attempt.clone() });
        call(Call::Launch(attempt))
    }

    /// Ends an attempt that was never sent, or that has its verdict. Returns the claims that remain.
    fn close_launch(&mut self, token: &LaunchToken) -> Vec<SmolStr> {
        let claims = self.launches.open.remove(token).into_iter().flat_map(|launch| launch.claims);
        let claims: Vec<_> = claims.filter(|name| self.cluster.claims.contains_key(name)).collect();
        for name in &claims {
            let memory = self.memory(name);
            memory.launch = None;
            memory.spent_tokens.push(token.clone());
            self.agenda.wake(Task::Claim(name.clone()));
        }
        claims
    }

    pub(super) fn prepared(&mut self, token: &LaunchToken, parameters: Value) {
        let Some(Launch { phase: Phase::Preparing(class, request), claims, .. }) =
            self.launches.open.get(token)
        else {
            return;
        };
        let attempt = LaunchAttempt {
            token: token.clone(),
            count: request.count,
            recorded_at: whole_seconds(self.now),
            parameters,
            replay: false,
        };
        let mut annotations = vec![
            (keys::LAUNCH_ATTEMPT.into(), json!(attempt).to_string()),
            (keys::NODE_FINGERPRINT.into(), class.node_fingerprint.clone()),
        ];
        annotations.extend(self.class_stamp(class).iter().flat_map(|stamp| stamp.annotations()));
        annotations.extend(class.claim_annotations.iter().map(|(key, value)| (key.into(), value.clone())));
        claims.iter().for_each(|name| self.agenda.wake(Task::Claim(name.clone())));
        self.launches
            .open
            .entry(token.clone())
            .and_modify(|launch| launch.phase = Phase::Recording(attempt, annotations));
    }

    /// `prepare` failed, or `launch` gave no verdict.
    pub(super) fn launch_failed(&mut self, token: &LaunchToken, error: &ProviderError) {
        match self.launches.open.get(token) {
            Some(Launch { phase: Phase::Calling(_), claims, .. }) => {
                tracing::warn!(%token, reason = %error.reason, "a launch has no verdict yet, and will be replayed: {error}");
                for name in claims
                    .clone()
                    .iter()
                    .filter(|name| self.cluster.claims.contains_key(*name))
                    .collect::<Vec<_>>()
                {
                    self.report_launch_problem(
                        name,
                        &Notice::new(&error.reason, &error.message),
                        error.kind == ErrorKind::Throttled,
                    );
                }
            }
            Some(_) => self.settle(token, LaunchOutcome::refused(error.clone())),
            None => {}
        }
    }

    /// Hands a verdict's instances to the attempt's claims, and decides when the rest try again.
    pub(super) fn settle(&mut self, token: &LaunchToken, outcome: LaunchOutcome) {
        let began = self.launches.open.get(token).map_or(self.now, |launch| launch.began);
        let mut claims = self.close_launch(token);
        let class = claims.first().map(|name| self.cluster.claims[name].class().clone());
        claims.sort_by_key(|name| self.is_doomed(&self.cluster.claims[name]));
        let mut claims = claims.into_iter();
        // A replay also lists the instances that were handed out before.
        let unowned = |id| self.cluster.claim_of_instance(id).is_none() && !self.is_promised(id);
        let fresh = outcome
            .instances
            .iter()
            .filter(|held| held.state != InstanceState::Terminating && unowned(&held.id));
        for instance in fresh.cloned().collect::<Vec<_>>() {
            let (id, now) = (instance.id.clone(), self.now);
            let Some(name) = claims.next() else {
                self.inventory.add(instance);
                self.agenda.wake(Task::FindOrphans);
                continue;
            };
            tracing::info!(claim = %name, instance = %id, instance_type = %instance.instance_type, "launched an instance");
            self.inventory.add(instance);
            self.inventory.promised.insert(id.clone());
            let memory = self.memory(&name);
            (memory.instance, memory.launched_at, memory.launch_problem) = (Some(id), Some(now), None);
        }
        self.agenda.wake(Task::List);

        outcome.failures.iter().for_each(|failure| self.metrics.launch_failed(failure));
        let newly_sold_out = self.note_capacity(&class.unwrap_or_default(), &outcome, began);
        let lacks_capacity = outcome.failures.iter().any(|failure| failure.scope().is_some());
        let cause = outcome.failures.iter().min_by_key(|failure| failure.scope().is_some());
        if let Some(cause) = cause.filter(|_| claims.len() > 0) {
            tracing::warn!(claims = claims.len(), reason = %cause.reason, "a launch failed: {cause}");
        }
        // What is sold out is now left out, so the next attempt differs and need not wait. A provider
        // that keeps reporting the same gets the usual back-off.
        let must_wait = |name: &SmolStr| {
            let memory = self.memory(name);
            memory.probe = memory.probe.map(|probe| if lacks_capacity { probe.refused() } else { probe });
            memory.repeats = if newly_sold_out { 0 } else { memory.repeats + 1 };
            !lacks_capacity || memory.repeats > 2
        };
        let waiting: Vec<_> = claims.filter(must_wait).collect();
        let problem = cause.map_or_else(
            || Notice::new("LaunchFailed", "its instance ended as soon as it had launched"),
            |cause| Notice::new(&cause.reason, &cause.message),
        );
        self.launch_later(&waiting, &problem, cause.is_some_and(|cause| cause.kind == ErrorKind::Throttled));
    }

    /// Takes in what a launch, which began at `began`, has shown of the cloud's capacity. Returns
    /// whether anything is held that was not.
    fn note_capacity(&mut self, class: &SmolStr, outcome: &LaunchOutcome, began: Timestamp) -> bool {
        let types =
            self.last_good_class(class).map(|class| self.corrected_types(class, None)).unwrap_or_default();
        let (shortages, now) = (&mut self.setbacks.shortages, self.now);
        let (mut eased, mut tightened) = (false, false);
        for instance in &outcome.instances {
            if let Some(at) = position(&types, &instance.instance_type) {
                eased |= shortages.launched(class, &types[at], &instance.labels, now);
            }
        }
        for failure in &outcome.failures {
            if let Some(scope) = failure.scope() {
                tightened |= shortages.mark(scope, &failure.message, now);
            }
            if let ErrorKind::SoldOut(scope) = &failure.kind {
                tightened |= shortages.missed(scope, &types, &failure.message, began, now);
            }
        }
        if eased || tightened {
            self.catalogs_changed();
        }
        if eased {
            self.retry_launches_of(class);
        }
        tightened
    }
}
