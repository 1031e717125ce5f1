//! Offerings that the cloud has refused to launch, for lack of capacity or of quota.
//!
//! One launch tries only a few of the hundreds of types in a **place**, such as spot in one zone. So
//! once launches keep failing there, the types that are like the refused ones are held too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{InstanceType, Labels, OfferingScope, labels};

use super::suspicion::Suspicion;
use super::{Hold, Probe, SHORTEST_HOLD};
use crate::engine::catalog::position;
use crate::time::{after, backoff};

/// How many launches must fail in a place, one after another, before untried types are held.
const MISSES_TO_SUSPECT: u32 = 2;
/// The wait between probes, however many pods and pools wait.
const FIRST_PROBE: Duration = Duration::from_secs(5);
const SLOWEST_PROBE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Shortages {
    /// What the provider said.
    refused: BTreeMap<OfferingScope, Hold>,
    /// By the labels of their offerings.
    places: BTreeMap<Labels, Place>,
    /// Probes since one worked, and when the next may go.
    probes: u32,
    next_probe: Timestamp,
}

struct Place {
    types: Suspicion,
    /// The labels of the types that have launched here lately, and when.
    launched: BTreeMap<Labels, Timestamp>,
    misses: u32,
    last_miss: Timestamp,
    hold: Hold,
}

impl Shortages {
    /// Returns whether the scope was available until now.
    pub fn mark(&mut self, scope: &OfferingScope, cause: &str, now: Timestamp) -> bool {
        if self.holds().next().is_none() {
            (self.probes, self.next_probe) = (0, after(now, FIRST_PROBE));
        }
        self.refused.entry(scope.clone()).or_insert_with(|| Hold::new(now)).renew(cause, now)
    }

    /// Takes in that a launch, which began at `began`, found some types sold out. `types` are in order
    /// of name. Returns whether more is held now.
    pub fn missed(
        &mut self,
        scope: &OfferingScope,
        types: &[Arc<InstanceType>],
        cause: &str,
        began: Timestamp,
        now: Timestamp,
    ) -> bool {
        if scope.instance_types.is_empty() || scope.node_class.is_some() {
            return false;
        }
        let place = self.places.entry(scope.offering_labels.clone()).or_insert_with(|| Place {
            types: Suspicion::default(),
            launched: BTreeMap::new(),
            misses: 0,
            last_miss: began,
            hold: Hold::new(now),
        });
        for at in scope.instance_types.iter().filter_map(|name| position(types, name)) {
            place.launched.remove(&types[at].labels);
            place.types.add_failure(types[at].labels.clone());
        }
        place.launched.retain(|_, at| after(*at, SHORTEST_HOLD) > now);
        let widened = place.types.infer(place.launched.keys());
        // Launches that were in flight together fail together, and count once.
        if began >= place.last_miss {
            (place.misses, place.last_miss) = (place.misses + 1, now);
        }
        let cause = format!("launches of such types keep failing there: {cause}");
        place.misses >= MISSES_TO_SUSPECT && (place.hold.renew(&cause, now) | widened)
    }

    /// Takes in a launch that worked, and returns whether less is held now.
    pub fn launched(
        &mut self,
        class: &str,
        instance_type: &InstanceType,
        offering: &Labels,
        now: Timestamp,
    ) -> bool {
        let disproved =
            self.refused.extract_if(.., |scope, _| scope.covers(class, &instance_type.name, offering));
        let mut eased = disproved.filter(|(_, hold)| hold.is_active).count() > 0;
        for (_, place) in self.places.iter_mut().filter(|(place, _)| labels::include(offering, place)) {
            place.launched.insert(instance_type.labels.clone(), now);
            eased |= place.types.leave_out(&instance_type.labels) && place.hold.is_active;
        }
        self.places.retain(|_, place| !place.types.is_empty());
        if eased {
            (self.probes, self.next_probe) = (0, now);
        }
        eased
    }

    /// Ends the holds whose time is up, and returns whether there were any.
    pub fn lapse(&mut self, now: Timestamp) -> bool {
        let places = self.places.values_mut().map(|place| &mut place.hold);
        let lapsed = self.refused.values_mut().chain(places).fold(false, |any, hold| hold.lapse(now) | any);
        self.refused.retain(|_, hold| hold.is_remembered(now));
        self.places.retain(|_, place| place.hold.is_remembered(now));
        lapsed
    }

    pub(super) fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.refused
            .values()
            .chain(self.places.values().map(|place| &place.hold))
            .filter(|hold| hold.is_active)
    }

    pub(super) fn may_probe(&self, now: Timestamp) -> bool {
        self.next_probe <= now && self.holds().next().is_some()
    }

    pub(super) fn probe_sent(&mut self, now: Timestamp) {
        self.next_probe = after(now, backoff(FIRST_PROBE, SLOWEST_PROBE, self.probes));
        self.probes += 1;
    }

    /// Makes what is held unavailable, but for what `probe` may try. `types` are in order of name.
    pub fn apply(&self, class: &str, types: &mut [Arc<InstanceType>], probe: Option<Probe>) {
        let probe = probe.filter(|probe| probe.shortages);
        for (scope, hold) in self.refused.iter().filter(|(_, hold)| hold.is_active) {
            let named: Vec<_> =
                scope.instance_types.iter().filter_map(|name| position(types, name)).collect();
            let all = 0..if scope.instance_types.is_empty() { types.len() } else { 0 };
            for at in named.into_iter().chain(all) {
                let name = types[at].name.clone();
                hold.apply(&mut types[at], |offering| {
                    scope.covers(class, &name, &offering.labels)
                        && !probe.is_some_and(|it| it.tries(offering, true))
                });
            }
        }
        for (labels, place) in self.places.iter().filter(|(_, place)| place.hold.is_active) {
            for held in types.iter_mut().filter(|held| place.types.covers(|key| held.labels.get(key))) {
                let has_failed = probe.is_some() && place.types.has_failed(&held.labels);
                place.hold.apply(held, |offering| {
                    labels::include(&offering.labels, labels)
                        && !probe.is_some_and(|it| it.tries(offering, has_failed))
                });
            }
        }
    }
}
