//! Claims that never became working nodes, or that the cloud keeps ending young.
//!
//! The cause may lie in a zone, a type, a capacity type, an architecture's image or the whole pool.
//! Only what the pool's failures have in common is held.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{InstanceType, Labels, Notice, Offering, SmolStr, labels};

use super::suspicion::Suspicion;
use super::{Hold, MEMORY, Probe};
use crate::api::keys::condition::INITIALIZED;
use crate::engine::Engine;
use crate::state::Claim;
use crate::time::{after, backoff};

/// The labels that a cause may lie in.
const TELLING: [&str; 4] = [labels::ZONE, labels::CAPACITY_TYPE, labels::INSTANCE_TYPE, labels::ARCH];
/// The wait between probes. Each is an instance that is paid for, so they slow down far.
const FIRST_PROBE: Duration = Duration::from_secs(30);
const SLOWEST_PROBE: Duration = Duration::from_mins(10);
/// A node that the cloud ends this soon after it was initialized has died young.
const YOUTH: Duration = Duration::from_mins(10);
/// Young nodes die by chance too. When this many do, each launched after the last died, it is no chance.
const YOUNG_DEATHS: u32 = 3;

/// One pool's record.
pub struct FailedNodes {
    offerings: Suspicion,
    hold: Hold,
    probes: u32,
    next_probe: Timestamp,
    young_deaths: u32,
    last_young_death: Timestamp,
}

fn telling<'a>(label: impl Fn(&str) -> Option<&'a SmolStr>) -> Labels {
    TELLING.iter().filter_map(|key| Some((SmolStr::new_static(key), label(key)?.clone()))).collect()
}

impl FailedNodes {
    fn new(since: Timestamp) -> Self {
        let (offerings, hold) = (Suspicion::default(), Hold::new(since));
        Self { offerings, hold, probes: 0, next_probe: since, young_deaths: 0, last_young_death: since }
    }

    pub(super) fn hold(&self) -> Option<&Hold> {
        Some(&self.hold).filter(|hold| hold.is_active && !self.offerings.is_empty())
    }

    pub(super) fn lapse(&mut self, now: Timestamp) -> bool {
        self.hold.lapse(now)
    }

    pub(super) fn is_remembered(&self, now: Timestamp) -> bool {
        self.hold.is_remembered(now) || after(self.last_young_death, MEMORY) > now
    }

    pub(super) fn may_probe(&self, now: Timestamp) -> bool {
        self.next_probe <= now && self.hold().is_some()
    }

    /// The hold goes on until the probe has shown what it can.
    pub(super) fn probe_sent(&mut self, now: Timestamp) {
        self.probes += 1;
        self.next_probe = after(now, backoff(FIRST_PROBE, SLOWEST_PROBE, self.probes));
        self.hold.renew("", now);
    }

    /// A probe that found no capacity cost nothing and showed nothing, so it does not slow the next.
    pub(super) fn probe_void(&mut self, now: Timestamp) {
        self.probes = self.probes.saturating_sub(1);
        self.next_probe = self.next_probe.min(after(now, FIRST_PROBE));
    }

    pub(super) fn covers(&self, instance_type: &InstanceType, offering: &Offering) -> bool {
        self.offerings.covers(|key| offering.labels.get(key).or_else(|| instance_type.labels.get(key)))
    }

    pub(super) fn apply(&self, types: &mut [Arc<InstanceType>], probe: Option<Probe>) {
        let (Some(hold), probe) = (self.hold(), probe.filter(|probe| probe.failed_nodes)) else { return };
        for held in types {
            let known = Arc::clone(held);
            let has_failed = |offering: &Offering| {
                self.offerings
                    .has_failed(&telling(|key| offering.labels.get(key).or_else(|| known.labels.get(key))))
            };
            hold.apply(held, |it| {
                self.covers(&known, it) && !probe.is_some_and(|probe| probe.tries(it, has_failed(it)))
            });
        }
    }
}

impl Engine {
    /// Empty for a claim with no instance, which can only be held against its whole pool.
    fn telling_labels(&self, claim: &Claim) -> Labels {
        let labels = self.instance_id(claim).map(|_| self.launched_labels(claim)).unwrap_or_default();
        telling(|key| labels.get(key))
    }

    pub(in crate::engine) fn note_initialized(&mut self, claim: &Claim) {
        let Some(pool) = claim.pool() else { return };
        self.pools.entry(pool.clone()).or_default().note_launch(None);
        let labels = self.telling_labels(claim);
        if let Some(failed) = self.setbacks.failed_nodes.get_mut(pool)
            && failed.offerings.leave_out(&labels)
        {
            failed.next_probe = self.now;
            self.catalogs_changed();
            self.retry_launches_of(claim.class());
        }
    }

    /// Takes in a claim that never became a working node.
    pub(in crate::engine) fn note_failed(&mut self, claim: &Claim, cause: &Notice) {
        let Some(pool) = claim.pool() else { return };
        self.pools.entry(pool.clone()).or_default().note_launch(Some(cause.clone()));
        self.hold_against(pool, claim, cause);
    }

    /// Takes in a working node that the cloud has ended.
    pub(in crate::engine) fn note_lost(&mut self, claim: &Claim, cause: &Notice) {
        let (now, created) = (self.now, claim.meta.created);
        let is_young =
            claim.status.conditions.true_since(INITIALIZED).is_some_and(|at| after(at, YOUTH) > now);
        let Some(pool) = claim.pool().filter(|_| is_young) else { return };
        let failed =
            self.setbacks.failed_nodes.entry(pool.clone()).or_insert_with(|| FailedNodes::new(created));
        if after(failed.last_young_death, MEMORY) <= now {
            failed.young_deaths = 0;
        }
        if created.as_second() >= failed.last_young_death.as_second() {
            (failed.young_deaths, failed.last_young_death) = (failed.young_deaths + 1, now);
        }
        if failed.young_deaths >= YOUNG_DEATHS {
            self.hold_against(pool, claim, cause);
        }
    }

    fn hold_against(&mut self, pool: &SmolStr, claim: &Claim, cause: &Notice) {
        let (now, created, labels) = (self.now, claim.meta.created, self.telling_labels(claim));
        let came_up_since = |other: &&Arc<Claim>| {
            other.status.conditions.true_since(INITIALIZED) >= Some(created)
                && other.meta.name != claim.meta.name
                && !self.is_doomed(other)
                && !labels.is_empty()
        };
        let worked = self
            .cluster
            .claims_in(pool)
            .filter(came_up_since)
            .map(|it| telling(|key| it.meta.labels.get(key)));
        let worked: Vec<_> = worked.collect();
        let failed =
            self.setbacks.failed_nodes.entry(pool.clone()).or_insert_with(|| FailedNodes::new(created));
        failed.hold.is_active &= !failed.offerings.is_empty();
        failed.offerings.add_failure(labels);
        failed.offerings.infer(&worked);
        failed.hold.renew(&format!("such a node of this NodePool has just failed: {}", cause.message), now);
        failed.next_probe = after(now, backoff(FIRST_PROBE, SLOWEST_PROBE, failed.probes));
        self.catalogs_changed();
    }

    /// Whether a static pool may create claims, which it does whether or not they can be launched.
    /// If not, the task runs again when it may.
    pub(in crate::engine) fn may_draft_in(&mut self, pool: &SmolStr) -> bool {
        let (refused, now) = (Labels::new(), self.now);
        let is_refused =
            |failed: &&FailedNodes| failed.hold().is_some() && failed.offerings.has_failed(&refused);
        let next =
            self.setbacks.failed_nodes.get(pool).filter(is_refused).map_or(now, |failed| failed.next_probe);
        self.reached(next)
    }
}
