//! Where pods are expected to land, so that no pod gets two nodes and no node is removed under it.
//!
//! kube-scheduler binds pods as it likes, so this is only an expectation. It ends when the pod is
//! bound or gone, or when the scheduler has had its chance and left the pod stranded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::SmolStr;

use super::{Engine, Task};
use crate::state::{Index, Map, Pod};
use crate::time::after;

/// The scheduler is taken to be done with a plan when it has bound none of its pods for this long.
const SCHEDULER_LULL: Duration = Duration::from_secs(2);
/// How long a stranded pod waits for the other nodes of its plan, one of which may have room.
const SIBLING_PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_PATIENCE: Duration = Duration::from_mins(1);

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
}

/// The nominations of one plan or one move.
#[derive(Default)]
struct Round {
    hosts: BTreeSet<SmolStr>,
    last_binding: Timestamp,
    /// A move ends its own round.
    of_move: bool,
}

impl Nominations {
    pub fn begin_round(&mut self, of_move: bool) -> u64 {
        self.rounds_begun += 1;
        self.rounds.insert(self.rounds_begun, Round { of_move, ..Round::default() });
        self.rounds_begun
    }

    /// Returns the hosts of the round.
    pub fn end_round(&mut self, round: u64) -> BTreeSet<SmolStr> {
        let hosts = self.rounds.remove(&round).unwrap_or_default().hosts;
        hosts.iter().for_each(|host| _ = self.withdraw_from(host, Some(round)));
        hosts
    }

    pub fn nominate(&mut self, pod: &SmolStr, host: &SmolStr, round: u64) {
        let before = self.pods.insert(pod.clone(), Nomination { host: host.clone(), round });
        self.by_host.update(pod, before.as_ref().map(|before| &before.host), Some(host));
        self.rounds.entry(round).or_default().hosts.insert(host.clone());
    }

    fn withdraw(&mut self, pod: &SmolStr) -> Option<Nomination> {
        let nomination = self.pods.remove(pod)?;
        self.by_host.update(pod, Some(&nomination.host), None);
        Some(nomination)
    }

    fn withdraw_from(&mut self, host: &str, round: Option<u64>) -> Vec<SmolStr> {
        let pods =
            self.by_host.get(host).filter(|pod| round.is_none_or(|round| self.pods[*pod].round == round));
        let pods: Vec<SmolStr> = pods.cloned().collect();
        pods.iter().for_each(|pod| _ = self.withdraw(pod));
        pods
    }

    pub fn host_gone(&mut self, host: &str) {
        self.withdraw_from(host, None);
    }

    pub fn has_host(&self, pod: &str) -> bool {
        self.pods.contains_key(pod)
    }

    pub fn hold(&mut self, host: &SmolStr, until: Timestamp) {
        self.held_until.insert(host.clone(), until);
    }

    /// Until when pods are expected on a host, if any are.
    pub fn awaited_until(&self, host: &SmolStr, now: Timestamp) -> Option<Timestamp> {
        let nominated = (self.by_host.count(host) > 0).then_some(Timestamp::MAX);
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
        let Some(Nomination { host, round }) = self.nominations.withdraw(pod) else { return };
        if !bound {
            // An evicted pod's successor is about to need the room.
            self.hold_host(&host);
        } else if let Some(round) = self.nominations.rounds.get_mut(&round) {
            round.last_binding = self.now;
        }
        if self.nominations.by_host.count(&host) == 0 {
            self.agenda.wake(Task::Provision);
            self.consider_disruption();
        }
    }

    /// Gives up on the pods that the scheduler has left pending. Returns whether there were any.
    pub(super) fn release_stranded_pods(&mut self) -> bool {
        let mut stranded = false;
        let plans = self.nominations.rounds.iter().filter(|(_, round)| !round.of_move);
        for (number, hosts, last_binding) in plans
            .map(|(number, round)| (*number, round.hosts.clone(), round.last_binding))
            .collect::<Vec<_>>()
        {
            let live: Vec<_> = hosts
                .iter()
                .filter_map(|host| self.claim_or_draft(host))
                .filter(|claim| !self.is_doomed(claim))
                .collect();
            let initialized_at = |host: &SmolStr| self.claims.get(host)?.initialized_at;
            let ready: Vec<_> = live
                .iter()
                .filter_map(|claim| Some((claim.meta.name.clone(), initialized_at(&claim.meta.name)?)))
                .collect();
            let all_ready = ready.len() == live.len();
            let last_stir = ready.iter().map(|(_, at)| *at).fold(last_binding, Timestamp::max);
            let mut waiting = !all_ready;
            for (host, ready_at) in ready {
                if self.nominations.by_host.count(&host) == 0 {
                    continue;
                }
                let siblings_done = if all_ready { ready_at } else { after(ready_at, SIBLING_PATIENCE) };
                if !self.reached(
                    after(last_stir, SCHEDULER_LULL)
                        .max(siblings_done)
                        .min(after(ready_at, LONGEST_PATIENCE)),
                ) {
                    waiting = true;
                    continue;
                }
                let in_vain = self.memory(&host).last_pod_event.is_none();
                for pod in self.nominations.withdraw_from(&host, Some(number)) {
                    stranded = true;
                    if in_vain && self.cluster.pods.get(&pod).is_some_and(|pod| pod.is_pending()) {
                        self.provisioning.launched_in_vain(&pod, self.now);
                    }
                }
            }
            if !waiting {
                self.nominations.end_round(number);
            }
        }
        stranded
    }
}
