//! Where pods are planned to go, so that no pod gets two nodes and no node is removed under it.
//!
//! A **seat** is room for one pod on a **host**: a claim, or a Node that has none. Any pod of the same
//! [`Class`] will do for it, and the seat of an evicted pod passes to its successor.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_planner::PodShape;
use tenon_provider_api::SmolStr;

use crate::state::{Map, Pod};

/// Pods that can take each other's place. The cluster state keeps one copy of each shape.
#[derive(PartialEq, Eq, Hash)]
pub struct Class<'a>(*const PodShape, &'a [SmolStr]);

impl<'a> Class<'a> {
    pub fn of(pod: &'a Pod) -> Self {
        Self(Arc::as_ptr(pod.shape()), &pod.volume_claims)
    }
}

pub struct Seat {
    /// Its holder, or its last one, as it was when it got the seat.
    pub pod: Arc<Pod>,
    pub stage: Stage,
    pub since: Timestamp,
    pub of_move: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    /// Tenon could not bind its holder, and leaves that to the scheduler.
    Declined,
    /// Its binding is on its way, or has yet to show in the watch.
    Sent,
    /// Its holder was evicted, and it waits for a successor until then.
    Vacant(Timestamp),
}

impl Seat {
    pub fn holder(&self) -> Option<&SmolStr> {
        (!matches!(self.stage, Stage::Vacant(_))).then(|| self.pod.key())
    }

    /// Whether a pod could take it.
    pub fn suits(&self, pod: &Pod) -> bool {
        self.stage != Stage::Sent && Class::of(&self.pod) == Class::of(pod)
    }
}

#[derive(Default)]
pub struct Seats {
    by_host: Map<Vec<Seat>>,
    /// By holder.
    hosts: Map<SmolStr>,
    /// Hosts that are safe from disruption for a while, although they have no seat now.
    held_until: Map<Timestamp>,
}

impl Seats {
    pub fn give(&mut self, pod: &Arc<Pod>, host: &SmolStr, of_move: Option<u64>, now: Timestamp) {
        self.withdraw(pod.key());
        self.put(host, Seat { pod: Arc::clone(pod), stage: Stage::Waiting, since: now, of_move });
    }

    fn put(&mut self, host: &SmolStr, seat: Seat) {
        self.hosts.extend(seat.holder().map(|pod| (pod.clone(), host.clone())));
        self.by_host.entry(host.clone()).or_default().push(seat);
    }

    fn take(&mut self, host: &str, is_wanted: impl Fn(&Seat) -> bool) -> Option<Seat> {
        let seats = self.by_host.get_mut(host)?;
        let seat = seats.remove(seats.iter().position(is_wanted)?);
        if seats.is_empty() {
            self.by_host.remove(host);
        }
        seat.holder().inspect(|pod| _ = self.hosts.remove(*pod));
        Some(seat)
    }

    pub fn withdraw(&mut self, pod: &SmolStr) -> Option<(SmolStr, Seat)> {
        let host = self.hosts.get(pod)?.clone();
        self.take(&host, |seat| seat.holder() == Some(pod)).map(|seat| (host, seat))
    }

    pub fn set_stage(&mut self, pod: &SmolStr, stage: Stage) {
        if let Some((host, seat)) = self.withdraw(pod) {
            self.put(&host, Seat { stage, ..seat });
        }
    }

    /// Gives a new pod a vacant seat of its class, if there is one.
    pub fn succeed(&mut self, pod: &Arc<Pod>, now: Timestamp) {
        if self.hosts.len() == self.by_host.values().map(Vec::len).sum::<usize>() {
            return;
        }
        let suits = |seat: &Seat| seat.holder().is_none() && seat.suits(pod);
        let host = self.hosts().find(|host| self.on(host).iter().any(suits)).cloned();
        if let Some((seat, host)) = host.and_then(|host| Some((self.take(&host, suits)?, host))) {
            self.give(pod, &host, seat.of_move, now);
        }
    }

    /// Moves a pod to the seat on `host` that `is_wanted`. Its holder gets the pod's own, and is
    /// returned if the pod had none.
    pub fn trade(
        &mut self,
        pod: &Arc<Pod>,
        host: &SmolStr,
        is_wanted: impl Fn(&Seat) -> bool,
    ) -> Option<Seat> {
        if self.host_of(pod.key()) == Some(host) {
            return None;
        }
        let other = self.take(host, is_wanted)?;
        let own = self.withdraw(pod.key());
        self.give(pod, host, None, other.since);
        let Some((own_host, _)) = own else { return Some(other) };
        self.put(&own_host, other);
        None
    }

    /// Removes the seats on a host that `is_over`, and returns whether there were any.
    pub fn remove_if(&mut self, host: &str, is_over: impl Fn(&Seat) -> bool) -> bool {
        std::iter::from_fn(|| self.take(host, &is_over)).count() > 0
    }

    pub fn host_gone(&mut self, host: &str) {
        self.remove_if(host, |_| true);
    }

    /// Removes the seats of the pods that a move has not evicted.
    pub fn end_move(&mut self, number: u64, has_stayed: impl Fn(&SmolStr) -> bool) {
        let is_over = |seat: &Seat| seat.of_move == Some(number) && seat.holder().is_some_and(&has_stayed);
        for host in self.hosts().cloned().collect::<Vec<_>>() {
            self.remove_if(&host, is_over);
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = &SmolStr> {
        self.by_host.keys()
    }

    pub fn on(&self, host: &str) -> &[Seat] {
        self.by_host.get(host).map_or(&[], Vec::as_slice)
    }

    pub fn host_of(&self, pod: &str) -> Option<&SmolStr> {
        self.hosts.get(pod)
    }

    pub fn of(&self, pod: &SmolStr) -> Option<&Seat> {
        self.on(self.host_of(pod)?).iter().find(|seat| seat.holder() == Some(pod))
    }

    pub fn any_on(&self, host: &str) -> bool {
        self.by_host.contains_key(host)
    }

    pub fn hold(&mut self, host: &SmolStr, until: Timestamp) {
        self.held_until.insert(host.clone(), until);
    }

    /// Until when pods are expected on a host, if any are.
    pub fn awaited_until(&self, host: &SmolStr, now: Timestamp) -> Option<Timestamp> {
        let seated = self.any_on(host).then_some(Timestamp::MAX);
        seated.or_else(|| self.held_until.get(host).copied().filter(|until| *until > now))
    }

    pub fn tidy(&mut self, now: Timestamp) {
        self.held_until.retain(|_, until| *until > now);
    }
}
