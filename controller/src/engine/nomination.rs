//! Where pods are expected to land, so that no pod gets two nodes and no node is removed under it.
//!
//! kube-scheduler binds pods as it likes, so this is only an expectation. It ends when the pod is
//! bound or gone, or when the scheduler has had its chance and left the pod stranded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{Resources, SmolStr};

use super::{Engine, Task};
use crate::state::{Index, Map, Pod, with_its_slot};
use crate::time::after;

/// The scheduler is taken to be done with a plan when it has bound none of its pods for this long.
const SCHEDULER_LULL: Duration = Duration::from_secs(2);
/// How long a stranded pod waits for the other nodes of its plan, one of which may have room.
const SIBLING_PATIENCE: Duration = Duration::from_secs(20);
/// A little over the longest that kube-scheduler holds back a pod which it has tried before.
const SCHEDULER_BACKOFF: Duration = Duration::from_secs(12);

/// A host is a claim, or a Node that has none.
#[derive(Default)]
pub struct Nominations {
    pods: Map<Nomination>,
    by_host: Index<SmolStr>,
    rounds: BTreeMap<u64, Round>,
    rounds_begun: u64,
    /// Hosts that are safe from disruption for a while, although no pod is nominated for them now.
    held_until: Map<Timestamp>,
}

struct Nomination {
    host: SmolStr,
    round: u64,
    /// When the scheduler last tried the pod in vain.
    turned_down: Timestamp,
}

/// The nominations of one plan or one move.
#[derive(Default)]
struct Round {
    hosts: BTreeSet<SmolStr>,
    last_binding: Timestamp,
    /// Whether some of its pods wait for the scheduler alone. They may need any of its hosts, since
    /// their own may have been filled with others.
    in_play: bool,
    /// A move ends its own round.
    of_move: bool,
}

impl Nominations {
    pub fn begin_round(&mut self, of_move: bool) -> u64 {
        self.rounds_begun += 1;
        self.rounds.insert(self.rounds_begun, Round { of_move, ..Round::default() });
        self.rounds_begun
    }

    pub fn end_round(&mut self, round: u64) {
        let hosts = self.rounds.remove(&round).unwrap_or_default().hosts;
        let pods: Vec<SmolStr> = hosts.iter().flat_map(|host| self.of(host, round)).cloned().collect();
        pods.iter().for_each(|pod| _ = self.withdraw(pod));
    }

    pub fn nominate(&mut self, pod: &SmolStr, host: &SmolStr, round: u64) {
        let before = self
            .pods
            .insert(pod.clone(), Nomination { host: host.clone(), round, turned_down: Timestamp::MIN });
        self.by_host.update(pod, before.as_ref().map(|before| &before.host), Some(host));
        self.rounds.entry(round).or_default().hosts.insert(host.clone());
    }

    pub fn turned_down(&mut self, pod: &str, now: Timestamp) {
        if let Some(nomination) = self.pods.get_mut(pod) {
            nomination.turned_down = now;
        }
    }

    fn withdraw(&mut self, pod: &SmolStr) -> Option<Nomination> {
        let nomination = self.pods.remove(pod)?;
        self.by_host.update(pod, Some(&nomination.host), None);
        Some(nomination)
    }

    /// The pods that one round expects on a host.
    fn of<'a>(&'a self, host: &str, round: u64) -> impl Iterator<Item = &'a SmolStr> + use<'a> {
        self.by_host.get(host).filter(move |pod| self.pods[*pod].round == round)
    }

    pub fn host_gone(&mut self, host: &str) {
        let pods: Vec<SmolStr> = self.by_host.get(host).cloned().collect();
        pods.iter().for_each(|pod| _ = self.withdraw(pod));
    }

    pub fn host_of(&self, pod: &str) -> Option<&SmolStr> {
        self.pods.get(pod).map(|nomination| &nomination.host)
    }

    pub fn count_on(&self, host: &SmolStr) -> usize {
        self.by_host.count(host)
    }

    pub fn hold(&mut self, host: &SmolStr, until: Timestamp) {
        self.held_until.insert(host.clone(), until);
    }

    /// Until when pods are expected on a host, if any are.
    pub fn awaited_until(&self, host: &SmolStr, now: Timestamp) -> Option<Timestamp> {
        let in_play = || self.rounds.values().any(|round| round.in_play && round.hosts.contains(host));
        let nominated = (self.count_on(host) > 0 || in_play()).then_some(Timestamp::MAX);
        nominated.or_else(|| self.held_until.get(host).copied().filter(|until| *until > now))
    }

    pub fn tidy(&mut self, now: Timestamp) {
        self.held_until.retain(|_, until| *until > now);
    }
}

impl Engine {
    /// The host that the planner knows by this name.
    pub(super) fn host_named(&self, name: &SmolStr) -> SmolStr {
        self.cluster.claim_of(name).map_or(name, |claim| &claim.meta.name).clone()
    }

    pub(super) fn pods_expected_on<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.nominations.by_host.get(host).filter_map(|pod| self.cluster.pods.get(pod))
    }

    pub(super) fn hold_host(&mut self, host: &SmolStr) {
        let length = self.options.batch_max_duration.saturating_mul(2).max(Duration::from_secs(10));
        self.nominations.hold(host, after(self.now, length));
    }

    /// The pod was bound, or is on its way out.
    pub(super) fn nomination_ended(&mut self, pod: &SmolStr, bound: bool) {
        let Some(Nomination { host, round, .. }) = self.nominations.withdraw(pod) else { return };
        if !bound {
            // An evicted pod's successor is about to need the room.
            self.hold_host(&host);
        } else if let Some(round) = self.nominations.rounds.get_mut(&round) {
            round.last_binding = self.now;
        }
        if self.nominations.count_on(&host) == 0 {
            self.review_rounds_soon();
            self.consider_disruption();
        }
    }

    /// A review looks at every node of a round, so those that come up together share one.
    pub(super) fn review_rounds_soon(&mut self) {
        self.agenda.wake_at(Task::Provision, after(self.now, Duration::from_millis(200)));
    }

    /// Gives up on the pods that the scheduler has left pending. They join the open batch, so that
    /// those of several nodes are planned together. A batch of one finished round has no more to wait for.
    pub(super) fn release_stranded_pods(&mut self) {
        let plans = self.nominations.rounds.iter().filter(|(_, round)| !round.of_move);
        for number in plans.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.review_round(number);
        }
    }

    fn review_round(&mut self, number: u64) {
        let round = &self.nominations.rounds[&number];
        let live = round.hosts.iter().filter(|host| {
            self.claim_or_draft(host).is_some_and(|it| !self.is_doomed(it) && !self.is_stalled(it))
        });
        let live: Vec<_> = live
            .map(|host| (host.clone(), self.claims.get(host).and_then(|memory| memory.initialized_at)))
            .collect();
        let all_ready = live.iter().all(|(_, ready_at)| ready_at.is_some());
        let last_ready = live.iter().filter_map(|(_, ready_at)| *ready_at).max().unwrap_or_default();
        let (last_binding, was_in_play, mut in_play) = (round.last_binding, round.in_play, false);
        let (mut has_stranded, batch_was_open) = (false, self.batch.is_open());
        for (host, ready_at) in live {
            let Some(ready_at) = ready_at.filter(|_| self.nominations.of(&host, number).next().is_some())
            else {
                continue;
            };
            let calm_since =
                if all_ready { last_ready } else { after(ready_at, SIBLING_PATIENCE) }.max(last_binding);
            if self.reached(after(calm_since, SCHEDULER_LULL)) {
                // A pod that still fits, and was not tried since, may only be in the scheduler's back-off.
                let room = (!self.reached(after(calm_since, SCHEDULER_BACKOFF))).then(|| self.room_on(&host));
                has_stranded |= self.release_from(&host, number, room.as_ref(), ready_at);
            }
            in_play |= self.nominations.of(&host, number).next().is_some();
        }
        self.nominations.rounds.entry(number).and_modify(|round| round.in_play = in_play);
        // Consolidation does better once it sees the stranded pods' nodes too.
        if has_stranded {
            self.nominations.rounds[&number].hosts.clone().iter().for_each(|host| self.hold_host(host));
        }
        if all_ready && !in_play {
            self.nominations.end_round(number);
            if has_stranded && !batch_was_open {
                self.batch.close();
                self.plan_now();
            }
        }
        if was_in_play && !in_play {
            self.consider_disruption();
        }
    }

    /// What the pods that are bound to a claim's node leave of it.
    fn room_on(&self, host: &str) -> Resources {
        let Some(node) = self.cluster.claims.get(host).and_then(|claim| self.cluster.node_of(claim)) else {
            return Resources::new();
        };
        let mut room = node.allocatable.clone();
        self.cluster.pods_on(&node.meta.name).for_each(|pod| room -= &with_its_slot(&pod.shape().requests));
        room
    }

    /// Withdraws a round's pods from a host, but for those that fit in `room` and have not been tried
    /// since it `opened`. Returns whether there were any.
    fn release_from(
        &mut self,
        host: &SmolStr,
        round: u64,
        room: Option<&Resources>,
        opened: Timestamp,
    ) -> bool {
        let fits = |pod: &Pod| {
            self.nominations.pods[pod.key()].turned_down <= opened
                && room.is_some_and(|room| with_its_slot(&pod.shape().requests).fits_in(room))
        };
        let nominated = self.nominations.of(host, round).filter_map(|pod| self.cluster.pods.get(pod));
        let stranded: Vec<_> = nominated.filter(|pod| !fits(pod)).cloned().collect();
        let in_vain = self.memory(host).last_pod_event.is_none();
        for pod in &stranded {
            self.nominations.withdraw(pod.key());
            self.batch.add(pod.key(), self.now);
            if in_vain && pod.is_pending() {
                self.provisioning.launched_in_vain(pod.key(), self.now);
            }
        }
        !stranded.is_empty()
    }
}
