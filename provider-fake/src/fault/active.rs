//! The injected faults, and the draws that decide whether one hits.

use std::{f64::consts::TAU, time::Duration};

use jiff::Timestamp;

use super::{Bucket, Effect, Event, Fault, FaultId, FaultStatus, Latency, Match, Phase};
use crate::{CapacityType, Service, glob, state::ids::Dice};

/// The call that a fault is matched against.
#[derive(Clone, Copy)]
pub(crate) struct CallKind {
    pub service: Service,
    pub action: &'static str,
    pub dry_run: bool,
    /// No fault matches the owner's calls.
    pub by_owner: bool,
}

/// The instance, or the place for one, that a fault is matched against.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub zone: &'a str,
    pub instance_type: &'a str,
    pub capacity_type: CapacityType,
    pub image_id: &'a str,
    pub instance_id: &'a str,
}

impl<'a> Subject<'a> {
    pub fn pool(instance_type: &'a str, zone: &'a str, capacity_type: CapacityType) -> Self {
        Self { zone, instance_type, capacity_type, image_id: "", instance_id: "" }
    }
}

impl Match {
    pub(crate) fn selects_call(&self, call: CallKind) -> bool {
        !call.by_owner
            && self.service.is_none_or(|service| service == call.service)
            && self.dry_run.is_none_or(|dry_run| dry_run == call.dry_run)
            && glob::allows(&self.action, call.action)
    }

    pub(crate) fn selects(&self, subject: Subject) -> bool {
        self.capacity_type.is_none_or(|capacity_type| capacity_type == subject.capacity_type)
            && glob::allows(&self.zone, subject.zone)
            && glob::allows(&self.instance_type, subject.instance_type)
            && glob::allows(&self.image_id, subject.image_id)
            && glob::allows(&self.instance_id, subject.instance_id)
    }

    pub(crate) fn selects_host(&self, host: &str) -> bool {
        let named = |service: Service| {
            service == Service::Dns || host.split('.').any(|label| label == service.name())
        };
        self.service.is_none_or(named)
            && self.host.as_ref().is_none_or(|pattern| glob::matches(&pattern.to_ascii_lowercase(), host))
    }

    pub(crate) fn is_unaimed(&self) -> bool {
        [&self.zone, &self.instance_type].iter().any(|pattern| pattern.as_deref() == Some(Self::NEXT))
    }

    pub(crate) fn has_subject(&self) -> bool {
        self.capacity_type.is_some()
            || [&self.zone, &self.instance_type, &self.image_id, &self.instance_id]
                .iter()
                .any(|f| f.is_some())
    }
}

impl Fault {
    pub(crate) fn is_for_lookups(&self) -> bool {
        match self.effect {
            Effect::Dns(_) => true,
            Effect::Latency(_) => self.matches.host.is_some() || self.matches.service == Some(Service::Dns),
            _ => false,
        }
    }
}

impl Event {
    /// The only kind of capacity that it can happen to.
    pub(crate) fn capacity_type(&self) -> Option<CapacityType> {
        match self {
            Self::SpotInterruption | Self::Rebalance => Some(CapacityType::Spot),
            Self::ReservationInterruption => Some(CapacityType::Reserved),
            _ => None,
        }
    }
}

/// The tokens missing from a bucket, which starts full.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tokens {
    spent: f64,
    at: Timestamp,
}

impl Tokens {
    pub fn take(&mut self, bucket: Bucket, count: u32, now: Timestamp) -> bool {
        self.spent = (self.spent - now.duration_since(self.at).as_secs_f64() * bucket.per_second).max(0.0);
        self.at = now;
        let enough = self.spent + f64::from(count) <= f64::from(bucket.burst) + 1e-9;
        if enough {
            self.spent += f64::from(count);
        }
        enough
    }
}

pub(crate) struct Injected {
    pub id: FaultId,
    pub fault: Fault,
    pub hits: u64,
    pub enabled: bool,
    pub starts: Timestamp,
    pub ends: Option<Timestamp>,
    pub tokens: Tokens,
    /// Its own stream, so that adding a fault leaves the others' draws alone.
    dice: Dice,
}

impl Injected {
    /// Whether it is on and inside its window. What it holds up stays held until then, whatever its count.
    pub fn in_force(&self, now: Timestamp) -> bool {
        self.enabled && self.starts <= now && self.ends.is_none_or(|ends| now < ends)
    }

    pub fn phase(&self, now: Timestamp) -> Phase {
        let used_up = self.fault.times.is_some_and(|times| self.hits >= u64::from(times));
        match self.in_force(now) {
            true if !used_up => Phase::Active,
            _ if !self.enabled => Phase::Off,
            _ if now < self.starts => Phase::Waiting,
            _ => Phase::Over,
        }
    }

    pub fn roll(&mut self) -> bool {
        self.fault.probability >= 1.0 || self.dice.fraction() < self.fault.probability
    }

    pub fn sample(&mut self, latency: Latency) -> Duration {
        /// The 99th percentile of the standard normal distribution.
        const Z99: f64 = 2.326_347_874;
        match latency {
            Latency::Fixed(span) => span.duration(),
            Latency::Spread { median, p99 } => {
                let (median, p99) = (median.duration().as_secs_f64(), p99.duration().as_secs_f64());
                let normal =
                    (-2.0 * (1.0 - self.dice.fraction()).ln()).sqrt() * (TAU * self.dice.fraction()).cos();
                Duration::from_secs_f64((median * (p99 / median).powf(normal / Z99)).min(p99 * 10.0))
            }
        }
    }

    pub fn status(&self, now: Timestamp) -> FaultStatus {
        FaultStatus { id: self.id, fault: self.fault.clone(), phase: self.phase(now), hits: self.hits }
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    injected: Vec<Injected>,
    last_id: u64,
    /// The hits that the journal has yet to collect.
    pub recent: Vec<FaultId>,
}

impl Faults {
    pub const MAX: usize = 1000;

    pub fn len(&self) -> usize {
        self.injected.len()
    }

    pub fn add(&mut self, fault: Fault, seed: u64, now: Timestamp) -> &Injected {
        self.last_id += 1;
        let starts = now + fault.after;
        self.injected.push(Injected {
            id: FaultId(self.last_id),
            hits: 0,
            enabled: true,
            starts,
            ends: fault.lasts.map(|lasts| starts + lasts),
            tokens: Tokens::default(),
            dice: Dice::new(seed, self.last_id),
            fault,
        });
        &self.injected[self.injected.len() - 1]
    }

    pub fn remove(&mut self, id: FaultId) -> Option<Injected> {
        let index = self.injected.iter().position(|injected| injected.id == id)?;
        Some(self.injected.remove(index))
    }

    pub fn get(&self, id: FaultId) -> Option<&Injected> {
        self.injected.iter().find(|injected| injected.id == id)
    }

    pub fn get_mut(&mut self, id: FaultId) -> Option<&mut Injected> {
        self.injected.iter_mut().find(|injected| injected.id == id)
    }

    pub fn in_force(&self, id: FaultId, now: Timestamp) -> bool {
        self.get(id).is_some_and(|injected| injected.in_force(now))
    }

    pub fn active(&self, now: Timestamp) -> impl Iterator<Item = &Injected> {
        self.injected.iter().filter(move |injected| injected.phase(now) == Phase::Active)
    }

    pub fn statuses(&self, now: Timestamp) -> Vec<FaultStatus> {
        self.injected.iter().map(|injected| injected.status(now)).collect()
    }

    /// Fixes each [`Match::NEXT`] whose fault would then hit this launch.
    pub fn aim(&mut self, now: Timestamp, call: CallKind, launch: Subject) {
        for injected in self.injected.iter_mut().filter(|it| it.fault.matches.is_unaimed()) {
            let mut aimed = injected.fault.matches.clone();
            for (pattern, name) in
                [(&mut aimed.zone, launch.zone), (&mut aimed.instance_type, launch.instance_type)]
            {
                if pattern.as_deref() == Some(Match::NEXT) {
                    *pattern = Some(name.into());
                }
            }
            if injected.in_force(now) && aimed.selects_call(call) && aimed.selects(launch) {
                injected.fault.matches = aimed;
            }
        }
    }

    /// Counts a hit.
    pub fn hit(&mut self, id: FaultId) {
        if let Some(injected) = self.get_mut(id) {
            injected.hits += 1;
            if !self.recent.contains(&id) {
                self.recent.push(id);
            }
        }
    }

    /// The first active fault that `pick` accepts and whose dice agree. It counts as a hit.
    pub fn draw<T>(
        &mut self,
        now: Timestamp,
        pick: impl FnMut(&mut Injected) -> Option<T>,
    ) -> Option<(FaultId, T)> {
        self.draw_up_to(1, now, pick).pop()
    }

    /// Every active fault that `pick` accepts and whose dice agree. Each counts as a hit.
    pub fn draw_all<T>(&mut self, now: Timestamp, pick: impl FnMut(&mut Injected) -> Option<T>) -> Vec<T> {
        self.draw_up_to(usize::MAX, now, pick).into_iter().map(|(_, picked)| picked).collect()
    }

    fn draw_up_to<T>(
        &mut self,
        most: usize,
        now: Timestamp,
        mut pick: impl FnMut(&mut Injected) -> Option<T>,
    ) -> Vec<(FaultId, T)> {
        let drawn: Vec<_> = (self.injected.iter_mut())
            .filter(|injected| injected.phase(now) == Phase::Active)
            .filter_map(|injected| {
                pick(injected).filter(|_| injected.roll()).map(|picked| (injected.id, picked))
            })
            .take(most)
            .collect();
        drawn.iter().for_each(|(id, _)| self.hit(*id));
        drawn
    }
}
