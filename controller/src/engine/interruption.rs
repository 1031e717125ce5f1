//! The provider's news of instances that are failing. It overrides budgets.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{Interruption, Notice, OfferingScope, SmolStr, Urgency};

use super::agenda::Agenda;
use super::{Call, Engine, Severity, Step, Task, WAIT, call};

/// A provider that returns at once, with nothing, is not asked in a tight loop.
const SHORTEST_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Inbox {
    polled: Timestamp,
    received: u64,
    /// News to acknowledge, once the claim that it dooms is on record as deleted, with any deadline.
    unacknowledged: BTreeMap<u64, (Interruption, Option<SmolStr>)>,
}

impl Inbox {
    pub fn forget(&mut self, number: u64) {
        self.unacknowledged.remove(&number);
    }

    pub fn wake_acknowledgements(&self, agenda: &mut Agenda) {
        self.unacknowledged.keys().for_each(|number| agenda.wake(Task::Acknowledge(*number)));
    }
}

impl Engine {
    pub(super) fn poll_interruptions(&mut self) -> Step {
        if !self.provider.abilities.interruptions {
            return WAIT;
        }
        self.wait_after(self.interruptions.polled, SHORTEST_POLL)?;
        self.interruptions.polled = self.now;
        call(Call::Interruptions)
    }

    pub(super) fn interrupt(&mut self, news: Interruption) {
        // More may be queued behind it.
        self.interruptions.polled = Timestamp::UNIX_EPOCH;
        let concerned = self
            .claims_and_drafts()
            .find(|claim| self.instance_id(claim).is_some_and(|id| id.short() == news.instance));
        let mut doomed = None;
        // The end of an instance that is being terminated is no news.
        if let Some(claim) =
            concerned.cloned().filter(|claim| self.memory(&claim.meta.name).terminate_asked.is_none())
        {
            let name = &claim.meta.name;
            let severity =
                if news.urgency == Urgency::Advisory { Severity::Normal } else { Severity::Warning };
            self.tell_both(&claim, severity, &news.reason, &news.message);
            if news.sold_out
                && let Some((instance_type, offering)) = self.type_of(&claim).zip(self.offering_of(&claim))
                && self.setbacks.shortages.mark(
                    &OfferingScope::single(&instance_type.name, &offering),
                    &news.message,
                    self.now,
                )
            {
                self.catalogs_changed();
            }
            if news.urgency == Urgency::Force {
                let now = self.now;
                self.memory(name).forced_deadline.get_or_insert(now);
                self.agenda.wake(Task::Claim(name.clone()));
            }
            if news.urgency != Urgency::Advisory {
                self.tell_both(
                    &claim,
                    Severity::Warning,
                    "TerminatingOnInterruption",
                    "The node is being replaced",
                );
                self.lose(&claim, Notice::new(&news.reason, &news.message));
                self.list_within(Duration::from_secs(5));
                doomed = Some(name.clone());
            }
        }
        self.interruptions.received += 1;
        self.interruptions.unacknowledged.insert(self.interruptions.received, (news, doomed));
        self.agenda.wake(Task::Acknowledge(self.interruptions.received));
    }

    pub(super) fn acknowledge(&mut self, number: u64) -> Step {
        let Some((news, doomed)) = self.interruptions.unacknowledged.get(&number) else { return WAIT };
        // Unacknowledged news comes again, so giving up loses nothing.
        if self.agenda.failures(&Task::Acknowledge(number)) > 2 {
            self.interruptions.forget(number);
            return WAIT;
        }
        match doomed.as_ref().and_then(|name| self.cluster.claims.get(name)) {
            Some(claim) if !claim.meta.is_deleting() => WAIT,
            Some(claim) if news.urgency == Urgency::Force && claim.meta.termination_deadline().is_none() => {
                WAIT
            }
            _ => call(Call::Acknowledge(news.clone())),
        }
    }
}
