//! Carrying out a move: taint, launch, wait, look again, and only then delete.
//!
//! A move lives in memory alone. If the process ends, the next one lifts the taints, and the
//! replacements are ordinary nodes that a later pass uses or removes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner as planner;
use tenon_provider_api::resources::NODES;
use tenon_provider_api::{Notice, Price, Resources, SmolStr};

use super::budget::Allowances;
use crate::api::DisruptionReason;
use crate::api::keys::condition;
use crate::engine::binding::TAINT_SETTLING;
use crate::engine::{Engine, Read, Severity, Step, Task, WAIT};
use crate::state::{Claim, Kind};
use crate::time::{after, backoff};

/// How long a move waits for the taints that reserve its hosts.
const LONGEST_CLOSING: Duration = Duration::from_secs(10);
const CLOSING_POLL: Duration = Duration::from_millis(100);
const LONGEST_PREPARATION: Duration = Duration::from_hours(1);
/// A drain that takes longer no longer keeps room reserved for its pods.
const LONGEST_RESERVATION: Duration = Duration::from_mins(2);
const FIRST_BACKOFF: Duration = Duration::from_secs(20);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Move {
    reason: DisruptionReason,
    /// Claims.
    old: Vec<SmolStr>,
    new: Vec<SmolStr>,
    /// The hosts that exist already and are to take pods.
    receivers: Vec<SmolStr>,
    saving: Price,
    started: Timestamp,
    /// When the nodes that take its pods were all ready, and were reserved.
    reserved: Option<Timestamp>,
    committed: Option<Timestamp>,
}

impl Engine {
    /// Starts a move unless the cluster has changed under it, in which case a later pass decides.
    pub(super) fn start_move(
        &mut self,
        reason: DisruptionReason,
        found: &planner::Move,
        budgets: &mut Allowances,
    ) {
        let old: Option<Vec<Arc<Claim>>> =
            found.remove.iter().map(|node| self.cluster.claim_of(node).cloned()).collect();
        let receivers: Vec<SmolStr> =
            found.placements.iter().map(|placement| self.host_named(&placement.node)).collect();
        let is_sound = |old: &Vec<_>| self.may_start(reason, old, found) && self.are_open(&receivers);
        let Some(old) = old.filter(|old| is_sound(old) && budgets.take(self, reason, old)) else {
            return found.remove.iter().for_each(|node| self.back_off_moving(&self.host_named(node)));
        };

        let number = self.next_move_number();
        let why = reason.to_string().to_lowercase();
        let new: Vec<SmolStr> = found.launch.iter().filter_map(|node| self.draft_claim(node, &why)).collect();
        let onto_new = new.iter().zip(found.launch.iter().map(|node| &node.pods));
        for (host, pods) in
            receivers.iter().zip(found.placements.iter().map(|placement| &placement.pods)).chain(onto_new)
        {
            for pod in pods.iter().filter_map(|pod| self.cluster.pods.get(&pod.name)) {
                self.seats.give(pod, host, Some(number), self.now);
            }
        }
        self.begin(number, reason, &old, new, receivers, found.saving);
    }

    pub(super) fn replace_static_node(&mut self, reason: DisruptionReason, claim: &Arc<Claim>) {
        let Some(pool) = self.cluster.pool_of(claim).cloned() else { return };
        let one_node = [(NODES, 1)].into_iter().collect();
        if self.pool_problem(&pool).is_none()
            && self.has_room_in_place_of(&pool, &one_node, std::slice::from_ref(claim))
        {
            let (number, new) = (self.next_move_number(), self.draft_static_claim(&pool));
            self.begin(number, reason, std::slice::from_ref(claim), vec![new], Vec::new(), Price::ZERO);
        }
    }

    fn next_move_number(&mut self) -> u64 {
        self.disruption.moves_begun += 1;
        self.disruption.moves_begun
    }

    fn begin(
        &mut self,
        number: u64,
        reason: DisruptionReason,
        old: &[Arc<Claim>],
        new: Vec<SmolStr>,
        receivers: Vec<SmolStr>,
        saving: Price,
    ) {
        let old: Vec<SmolStr> = old.iter().map(|claim| claim.meta.name.clone()).collect();
        tracing::info!(%reason, remove = ?old, launch = ?new, saving_per_hour = saving.dollars(), "starting a move");
        self.metrics.move_started(reason, old.len(), new.len());
        for name in &old {
            self.memory(name).leaves_in = Some((number, reason));
            self.agenda.wake(Task::Claim(name.clone()));
        }
        new.iter().for_each(|name| self.memory(name).arrives_in = Some(number));
        let started = self.now;
        self.disruption.moves.insert(
            number,
            Move { reason, old, new, receivers, saving, started, reserved: None, committed: None },
        );
        self.agenda.wake(Task::Move(number));
    }

    fn may_start(&self, reason: DisruptionReason, old: &[Arc<Claim>], found: &planner::Move) -> bool {
        let still_candidate = |claim: &Arc<Claim>| {
            self.cluster.node_of(claim).is_some_and(|node| self.check_candidate(claim, node, reason).is_ok())
        };
        let mut added: BTreeMap<&SmolStr, Resources> = BTreeMap::new();
        for node in &found.launch {
            let sum = added.entry(&node.spec.pool).or_default();
            *sum += &node.spec.largest_capacity;
            *sum += &[(NODES, 1)].into_iter().collect();
        }
        let within_limits = |(pool, added): (&&SmolStr, &Resources)| {
            self.cluster.pools.get(*pool).is_some_and(|pool| self.has_room_in_place_of(pool, added, old))
        };
        old.iter().all(still_candidate) && added.iter().all(within_limits)
    }

    /// Counts only the nodes that go for certain.
    fn within_budgets(&self, reason: DisruptionReason, old: &[Arc<Claim>]) -> bool {
        let is_going = |claim: &Claim| self.is_doomed(claim);
        let pools: BTreeSet<_> = old.iter().filter_map(|claim| claim.pool()).collect();
        pools.into_iter().all(|name| {
            let wanted = old.iter().filter(|claim| claim.pool() == Some(name)).count();
            self.cluster
                .pools
                .get(name)
                .is_some_and(|pool| self.allowance_beside(pool, reason, is_going) as usize >= wanted)
        })
    }

    /// The old and the new claims of each move that may yet be called off.
    pub(in crate::engine) fn undecided_moves(&self) -> impl Iterator<Item = [&[SmolStr]; 2]> {
        let undecided = self.disruption.moves.values().filter(|state| state.committed.is_none());
        undecided.map(|state| [state.old.as_slice(), state.new.as_slice()])
    }

    fn are_open(&self, hosts: &[SmolStr]) -> bool {
        hosts.iter().all(|host| match self.claim_or_draft(host) {
            Some(claim) => !self.is_leaving(claim) && !self.is_stalled(claim),
            None => self.cluster.nodes.get(host).is_some_and(|node| !node.meta.is_deleting()),
        })
    }

    pub(in crate::engine) fn advance_move(&mut self, number: u64) -> Step {
        let Some(state) = self.disruption.moves.get(&number).cloned() else { return WAIT };
        let old: Vec<Arc<Claim>> =
            state.old.iter().filter_map(|name| self.cluster.claims.get(name).cloned()).collect();
        if let Some(committed) = state.committed {
            if old.is_empty() || self.reached(after(committed, LONGEST_RESERVATION)) {
                self.finish_move(number);
            }
            return WAIT;
        }
        let old: Vec<_> = old.into_iter().filter(|claim| !self.is_doomed(claim)).collect();
        if !self.are_open(&state.new) || !self.are_open(&state.receivers) {
            return self.roll_back(number, &old, "a node that was to take its pods has failed or gone");
        }
        if self.reached(after(state.started, LONGEST_PREPARATION)) {
            return self.roll_back(number, &old, "its replacement took too long");
        }
        let is_ready = |host: &SmolStr| self.claim_or_draft(host).is_none_or(|claim| claim.is_initialized());
        // The reason is on record first, since a repair's drain takes its deadline from it.
        let marked_at = |claim: &Arc<Claim>| {
            self.claims.get(&claim.meta.name)?.tainted_at.filter(|_| claim.is(condition::DISRUPTION_REASON))
        };
        let tainted: Option<Vec<_>> = old.iter().map(marked_at).collect();
        let Some(tainted) = tainted.filter(|_| state.new.iter().chain(&state.receivers).all(is_ready)) else {
            for claim in
                state.new.iter().filter_map(|name| self.cluster.claims.get(name).cloned()).collect::<Vec<_>>()
            {
                if self.events.is_news((&claim.meta.uid, "launching"), self.now, LONGEST_PREPARATION) {
                    let message = format!("Replaces {} ({})", state.old.join(", "), state.reason);
                    self.tell(
                        Kind::NodeClaim,
                        &claim.meta,
                        Severity::Normal,
                        "DisruptionLaunching",
                        &message,
                    );
                }
            }
            // Unlike a replacement, a receiver does not wake the move.
            self.reached(after(self.now, Duration::from_secs(10)));
            return WAIT;
        };
        self.reserve_hosts(number, &state, &old)?;
        self.wait_after(tainted.into_iter().max().unwrap_or_default(), TAINT_SETTLING)?;
        self.await_watches()?;
        self.confirm(self.reads_before_commit(&state, &old))?;
        if let Some(objection) = self.objection(&state, &old) {
            return self.roll_back(number, &old, &objection);
        }
        self.commit(number, &state, &old);
        self.wait_after(self.now, LONGEST_RESERVATION)
    }

    /// Keeps the scheduler off the nodes that take a move's pods, so that each pod gets its own seat.
    fn reserve_hosts(&mut self, number: u64, state: &Move, old: &[Arc<Claim>]) -> Step {
        let hosts = || state.new.iter().chain(&state.receivers);
        let since = state.reserved.unwrap_or(self.now);
        if state.reserved.is_none() {
            self.disruption.moves.entry(number).and_modify(|state| state.reserved = Some(since));
            // The scheduler would turn none of them down, and put them where they are evicted again.
            if self.next_nodes_have_room_for(old) {
                state.new.iter().for_each(|host| self.open(host));
            } else {
                hosts().for_each(|host| self.reserve(host, false));
            }
        }
        let is_closing =
            hosts().any(|host| self.is_closing(host)) && after(since, LONGEST_CLOSING) > self.now;
        self.wait_after(self.now, if is_closing { CLOSING_POLL } else { Duration::ZERO })
    }

    /// What goes, the pools that allow it, and the new nodes that take its pods.
    fn reads_before_commit(&self, state: &Move, old: &[Arc<Claim>]) -> Vec<Read> {
        let pools = old.iter().filter_map(|claim| Some(Read::Object(Kind::NodePool, claim.pool()?.clone())));
        let new = state.new.iter().filter_map(|name| Some(self.node_read(self.cluster.claims.get(name)?)));
        old.iter().flat_map(|claim| self.machine_reads(claim)).chain(pools).chain(new).collect()
    }

    /// What speaks against a move now that no more pods can land on its nodes.
    fn objection(&self, state: &Move, old: &[Arc<Claim>]) -> Option<String> {
        for (claim, node) in old.iter().filter_map(|claim| Some((claim, self.cluster.node_of(claim)?))) {
            // A budget that is only used up for now is the drain's business.
            let mut protections = self.protections(claim, node, state.reason);
            let lasting = protections.find(|blocker| !matches!(blocker, super::Blocker::Budget { .. }));
            if let Some(blocker) = lasting.or_else(|| self.inbound(node, state.reason)) {
                return Some(blocker.to_string());
            }
            let mut pods =
                self.cluster.pods_on(&node.meta.name).filter(|pod| pod.is_movable() && pod.deleted.is_none());
            match state.reason {
                DisruptionReason::Drifted if !self.is_still_drifted(claim) => {
                    return Some("it has not drifted after all".into());
                }
                DisruptionReason::Unhealthy if self.ailment(node).is_none() => {
                    return Some("it has recovered".into());
                }
                DisruptionReason::Drifted | DisruptionReason::Unhealthy => {}
                DisruptionReason::Empty | DisruptionReason::Underutilized => {
                    if let Some(pod) =
                        pods.find(|pod| pod.eviction_cost > 0.0 && self.seats.host_of(pod.key()).is_none())
                    {
                        return Some(format!("pod {} landed on it after the move was planned", pod.key()));
                    }
                }
            }
        }
        let is_ready = |name: &SmolStr| {
            let node = self.cluster.claims.get(name).and_then(|claim| self.cluster.node_of(claim));
            node.is_some_and(|node| node.is_ready() && !node.meta.is_deleting())
        };
        if !state.new.iter().all(is_ready) {
            return Some("a node that was to take its pods is no longer Ready".into());
        }
        let allowed = self.within_budgets(state.reason, old);
        (!allowed).then(|| "its NodePool's budget no longer allows it".into())
    }

    fn commit(&mut self, number: u64, state: &Move, old: &[Arc<Claim>]) {
        let message = match state.reason {
            DisruptionReason::Empty => "it is empty".to_owned(),
            DisruptionReason::Underutilized => {
                format!("its pods can run elsewhere for {} an hour less", state.saving)
            }
            DisruptionReason::Drifted => "it has drifted".to_owned(),
            DisruptionReason::Unhealthy => "it is unhealthy".to_owned(),
        };
        for claim in old {
            self.memory(&claim.meta.name).pods_read = true;
            self.tell_both(
                claim,
                Severity::Normal,
                "DisruptionTerminating",
                &format!("Removing the node: {message}"),
            );
            self.doom(&claim.meta.name, Notice::new(&state.reason.to_string(), &message));
        }
        self.disruption.moves.entry(number).and_modify(|state| state.committed = Some(self.now));
    }

    fn roll_back(&mut self, number: u64, old: &[Arc<Claim>], why: &str) -> Step {
        let Some(state) = self.disruption.moves.get(&number).cloned() else { return WAIT };
        tracing::warn!(reason = %state.reason, remove = ?state.old, "calling off a move: {why}");
        self.metrics.move_failed(state.reason, state.old.len(), state.new.len());
        self.finish_move(number);
        for claim in old {
            self.tell_both(claim, Severity::Normal, "DisruptionBlocked", &format!("The node stays: {why}"));
            self.back_off_moving(&claim.meta.name);
        }
        for name in &state.new {
            let Some(claim) = self.claim_or_draft(name) else { continue };
            let is_spare =
                self.cluster.node_of(claim).is_none() && self.pods_expected_on(name).next().is_none();
            let has_no_room = self.cluster.pool_of(claim).is_some_and(|pool| self.is_over_limits(pool));
            if is_spare || has_no_room && !self.cluster.runs_workloads(claim) {
                self.doom(name, Notice::new("MoveCalledOff", why));
                self.memory(name).goes_after.clone_from(&state.old);
            }
        }
        WAIT
    }

    pub(super) fn back_off_moving(&mut self, claim: &SmolStr) {
        if let Some(memory) = self.claims.get_mut(claim) {
            memory.unmovable_until =
                after(self.now, backoff(FIRST_BACKOFF, LONGEST_BACKOFF, memory.failed_moves));
            memory.failed_moves += 1;
        }
    }

    fn finish_move(&mut self, number: u64) {
        let Some(state) = self.disruption.moves.remove(&number) else { return };
        let pods = &self.cluster.pods;
        self.seats.end_move(number, |pod| pods.get(pod).is_none_or(|pod| pod.node().is_some()));
        let cooling_until = after(self.now, self.options.consolidation_cool_down);
        for name in state.old.iter().chain(&state.new).chain(&state.receivers) {
            let Some(memory) = self.claims.get_mut(name) else { continue };
            memory.leaves_in.take_if(|(leaves_in, _)| *leaves_in == number);
            memory.arrives_in.take_if(|arrives_in| *arrives_in == number);
            if state.committed.is_some() {
                memory.cooling_until = memory.cooling_until.max(cooling_until);
            }
            self.agenda.wake(Task::Claim(name.clone()));
        }
        self.plan_soon();
        self.hurry_disruption();
    }
}
