//! What has failed to launch or to come up, each held against its own scope.
//!
//! Plans treat an offering that is held as unavailable, so pods go at once to the next best, in any
//! pool. For pods that have nowhere else to go, a [`Probe`] tries one node at a slow pace. A hold ends
//! when a launch within it works, or when nothing has renewed it for a while.

mod failed_nodes;
mod probe;
mod shortages;
mod suspicion;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{InstanceType, Offering, SmolStr};

use failed_nodes::FailedNodes;
pub use probe::{Probe, pools_in_trouble};
use shortages::Shortages;

use super::Engine;
use crate::state::Map;
use crate::time::{after, between};

/// A hold lasts twice as long as its trouble has, within these bounds.
const SHORTEST_HOLD: Duration = Duration::from_mins(3);
const LONGEST_HOLD: Duration = Duration::from_mins(15);
/// A failure this soon after a hold has ended continues the same trouble.
const MEMORY: Duration = Duration::from_mins(15);

#[derive(Default)]
pub struct Setbacks {
    pub shortages: Shortages,
    /// By pool.
    pub failed_nodes: Map<FailedNodes>,
    /// When each way of probing was last tried.
    probed: probe::History,
}

/// For how long something is avoided, and why.
#[derive(Clone)]
struct Hold {
    since: Timestamp,
    until: Timestamp,
    is_active: bool,
    cause: Arc<str>,
}

impl Hold {
    /// Not yet active.
    fn new(since: Timestamp) -> Self {
        Self { since, until: since, is_active: false, cause: "".into() }
    }

    /// Returns whether it was not active. While it is, it keeps its cause, so that messages hold still.
    fn renew(&mut self, cause: &str, now: Timestamp) -> bool {
        self.until = after(now, (between(self.since, now) * 2).clamp(SHORTEST_HOLD, LONGEST_HOLD));
        let is_new = !std::mem::replace(&mut self.is_active, true);
        if is_new {
            self.cause = cause.into();
        }
        is_new
    }

    /// Returns whether it has just ended.
    fn lapse(&mut self, now: Timestamp) -> bool {
        let has_ended = self.is_active && self.until <= now;
        self.is_active &= !has_ended;
        has_ended
    }

    fn is_remembered(&self, now: Timestamp) -> bool {
        after(self.until, MEMORY) > now
    }

    /// Makes a type's offerings unavailable where `covers` holds. A type that has none stays shared.
    fn apply(&self, instance_type: &mut Arc<InstanceType>, covers: impl Fn(&Offering) -> bool) {
        let is_hit = |offering: &Offering| offering.unavailable.is_none() && covers(offering);
        if instance_type.offerings.iter().any(is_hit) {
            for offering in Arc::make_mut(instance_type).offerings.iter_mut().filter(|it| is_hit(it)) {
                offering.unavailable = Some(Arc::clone(&self.cause));
            }
        }
    }
}

impl Setbacks {
    fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.shortages.holds().chain(self.failed_nodes.values().filter_map(FailedNodes::hold))
    }

    /// How many groups of offerings are avoided.
    pub fn count(&self) -> usize {
        self.holds().count()
    }

    pub fn causes(&self) -> BTreeSet<Arc<str>> {
        self.holds().map(|hold| Arc::clone(&hold.cause)).collect()
    }

    pub fn apply_failed_nodes(&self, pool: &SmolStr, types: &mut [Arc<InstanceType>], probe: Option<Probe>) {
        self.failed_nodes.get(pool).inspect(|failed| failed.apply(types, probe));
    }
}

impl Engine {
    pub(super) fn lift_lapsed_holds(&mut self) {
        let mut lifted = self.setbacks.shortages.lapse(self.now);
        self.setbacks.failed_nodes.retain(|_, failed| {
            lifted |= failed.lapse(self.now);
            failed.is_remembered(self.now)
        });
        if lifted {
            self.catalogs.clear();
        }
    }
}
