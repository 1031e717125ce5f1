//! Offerings that failed to launch. Each is avoided for a while, and for longer if it fails again.
//!
//! One launch tries only a few of the hundreds of types in a **place**, such as spot in one zone. So
//! a place that keeps failing is doubted as a whole: plans use it only where nothing else will do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{Labels, OfferingScope, SmolStr, labels};

use crate::time::{after, backoff};

const FIRST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_mins(3);
/// An offering that has not failed for this long starts again from the first wait.
const MEMORY: Duration = Duration::from_mins(10);
/// How many launches must fail in a place, one after another, before it is doubted.
const MISSES_TO_DOUBT: u32 = 3;

#[derive(Default)]
pub struct SoldOut {
    marks: BTreeMap<OfferingScope, Mark>,
    /// By place: the launches that failed there since one succeeded, and when the last did.
    misses: BTreeMap<Labels, (u32, Timestamp)>,
}

struct Mark {
    until: Timestamp,
    strikes: u32,
    cause: Arc<str>,
    active: bool,
}

impl SoldOut {
    /// Returns whether the scope was available until now.
    pub fn mark(&mut self, scope: &OfferingScope, cause: &str, now: Timestamp) -> bool {
        let strikes = match self.marks.get(scope) {
            // Launches that were in flight together fail together, and count once.
            Some(mark) if mark.active => return false,
            Some(mark) => mark.strikes,
            None => 0,
        };
        let until = after(now, backoff(FIRST_WAIT, LONGEST_WAIT, strikes));
        self.marks
            .insert(scope.clone(), Mark { until, strikes: strikes + 1, cause: cause.into(), active: true });
        true
    }

    /// Counts the failure of a launch that began at `began`.
    pub fn missed(&mut self, scope: &OfferingScope, began: Timestamp, now: Timestamp) {
        if !scope.instance_types.is_empty() {
            let (misses, last) = self.misses.entry(scope.offering_labels.clone()).or_default();
            if began >= *last {
                (*misses, *last) = (*misses + 1, now);
            }
        }
    }

    /// Clears the places of an instance with these labels. Returns whether one was doubted.
    pub fn launched(&mut self, labels: &Labels) -> bool {
        let cleared = self.misses.extract_if(.., |place, _| labels::include(labels, place));
        cleared.filter(|(_, (misses, _))| *misses >= MISSES_TO_DOUBT).count() > 0
    }

    /// The doubted places, each with the types that are sold out there.
    pub fn doubted(&self) -> BTreeMap<&Labels, BTreeSet<&SmolStr>> {
        let mut places = BTreeMap::<_, BTreeSet<_>>::new();
        for (scope, _) in self.active() {
            if self.misses.get(&scope.offering_labels).is_some_and(|(misses, _)| *misses >= MISSES_TO_DOUBT) {
                places.entry(&scope.offering_labels).or_default().extend(&scope.instance_types);
            }
        }
        places
    }

    /// Lifts the marks whose time is up, so that the next launch probes them. Returns whether any was.
    pub fn lift(&mut self, now: Timestamp) -> bool {
        let mut lifted = false;
        self.marks.retain(|_, mark| {
            lifted |= mark.active && mark.until <= now;
            mark.active = mark.until > now;
            after(mark.until, MEMORY) > now
        });
        self.misses.retain(|_, (_, last)| after(*last, MEMORY) > now);
        lifted
    }

    /// The scopes to avoid, each with its cause.
    pub fn active(&self) -> impl Iterator<Item = (&OfferingScope, &Arc<str>)> {
        self.marks.iter().filter(|(_, mark)| mark.active).map(|(scope, mark)| (scope, &mark.cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_doubted_after_three_failures_in_turn_and_until_a_launch_there() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let place = labels::from_pairs([("zone", "a")]);
        let mut sold_out = SoldOut::default();
        let mut doubted_after = |name: &str, began, ended| {
            let instance_types = [name.into()].into();
            let scope = OfferingScope { instance_types, offering_labels: place.clone(), node_class: None };
            sold_out.mark(&scope, "none left", at(ended));
            sold_out.missed(&scope, at(began), at(ended));
            sold_out.doubted().len()
        };
        let launches = [("a", 0, 1), ("together", 0, 1), ("b", 1, 2), ("c", 2, 3)];
        assert_eq!(launches.map(|(name, began, ended)| doubted_after(name, began, ended)), [0, 0, 0, 1]);
        assert!(!sold_out.launched(&labels::from_pairs([("zone", "b")])));
        assert!(sold_out.launched(&place));
        assert!(sold_out.doubted().is_empty());
    }

    #[test]
    fn a_failed_probe_doubles_the_wait_and_a_quiet_spell_resets_it() {
        let (mut sold_out, scope) = (SoldOut::default(), OfferingScope::default());
        let mut now = Timestamp::UNIX_EPOCH;
        let mut wait_after_failure = |pause: Duration| {
            now = after(now, pause);
            sold_out.lift(now);
            assert!(sold_out.mark(&scope, "none left", now));
            assert!(!sold_out.mark(&scope, "none left", now));
            let start = now;
            while !sold_out.lift(now) {
                now = after(now, Duration::from_secs(1));
            }
            now.as_second() - start.as_second()
        };
        assert_eq!([Duration::ZERO; 5].map(&mut wait_after_failure), [30, 60, 120, 180, 180]);
        assert_eq!(wait_after_failure(MEMORY), 30);
    }
}
