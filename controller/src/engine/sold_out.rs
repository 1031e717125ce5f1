//! Offerings that failed to launch. Each is avoided for a while, and for longer if it fails again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::OfferingScope;

use crate::time::{after, backoff};

const FIRST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_mins(3);
/// An offering that has not failed for this long starts again from the first wait.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct SoldOut {
    marks: BTreeMap<OfferingScope, Mark>,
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

    /// Lifts the marks whose time is up, so that the next launch probes them. Returns whether any was.
    pub fn lift(&mut self, now: Timestamp) -> bool {
        let mut lifted = false;
        self.marks.retain(|_, mark| {
            lifted |= mark.active && mark.until <= now;
            mark.active = mark.until > now;
            after(mark.until, MEMORY) > now
        });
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
