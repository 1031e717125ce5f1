//! The order in which pods are tried. One that fails waits for a change in the cluster, and for its
//! back-off to end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::Tenant;
use crate::sim::spec::PodSpec;

const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(10);

struct Entry {
    spec: Arc<PodSpec>,
    backoff: SignedDuration,
    not_before: Timestamp,
    /// When it was added or last tried, as a count of such times. Among equals the earliest goes first.
    turn: u64,
}

impl Entry {
    fn place(&self, uid: &SmolStr) -> (Reverse<i64>, u64, SmolStr) {
        (Reverse(self.spec.priority), self.turn, uid.clone())
    }
}

/// Pods by uid.
#[derive(Default)]
pub struct Queue {
    entries: BTreeMap<SmolStr, Entry>,
    parked: BTreeSet<SmolStr>,
    backing_off: BTreeSet<(Timestamp, SmolStr)>,
    active: BTreeSet<(Reverse<i64>, u64, SmolStr)>,
    turns: u64,
}

impl Queue {
    pub fn add(&mut self, pod: Tenant) {
        let uid = &pod.object.meta.uid;
        if !self.entries.contains_key(uid) {
            self.turns += 1;
            let (backoff, turn) = (SignedDuration::from_secs(1), self.turns);
            let entry = Entry { spec: pod.spec, backoff, not_before: Timestamp::MIN, turn };
            self.active.insert(entry.place(uid));
            self.entries.insert(uid.clone(), entry);
        }
    }

    pub fn remove(&mut self, uid: &SmolStr) {
        if let Some(entry) = self.entries.remove(uid) {
            self.parked.remove(uid);
            self.backing_off.remove(&(entry.not_before, uid.clone()));
            self.active.remove(&entry.place(uid));
        }
    }

    /// Gives another try to the failed pods that a change may have helped.
    pub fn wake(&mut self, may_help: impl Fn(&PodSpec) -> bool) {
        for uid in self.parked.extract_if(.., |uid| may_help(&self.entries[uid].spec)) {
            self.backing_off.insert((self.entries[&uid].not_before, uid));
        }
    }

    /// The next pod to try. It counts as failed unless it is removed.
    pub fn pop(&mut self, now: Timestamp) -> Option<SmolStr> {
        while self.backing_off.first().is_some_and(|(until, _)| *until <= now) {
            let (_, uid) = self.backing_off.pop_first()?;
            self.active.insert(self.entries[&uid].place(&uid));
        }
        let (.., uid) = self.active.pop_first()?;
        let entry = self.entries.get_mut(&uid)?;
        self.turns += 1;
        (entry.not_before, entry.turn) = (now + entry.backoff, self.turns);
        entry.backoff = (entry.backoff * 2).min(LONGEST_BACKOFF);
        self.parked.insert(uid.clone());
        Some(uid)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let backoff_ends = self.backing_off.first().map(|(until, _)| *until);
        if self.active.is_empty() { backoff_ends } else { Some(Timestamp::MIN) }
    }
}
