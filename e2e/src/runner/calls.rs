//! Reads the fake cloud's journal into a run's calls.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_fake::{Call, Delivery};

use crate::record::{CallRecord, FaultTarget, FaultWindow};

#[derive(Default)]
pub struct JournalReader {
    last: u64,
    /// The entries whose replies were still held, each with its place among the run's calls.
    held: BTreeMap<u64, usize>,
}

impl JournalReader {
    /// The entries after this one are new, or may have changed.
    pub fn cursor(&self) -> u64 {
        self.held.keys().next().map_or(self.last, |first| first - 1)
    }

    pub fn read(
        &mut self,
        entries: Vec<Call>,
        start: Timestamp,
        faults: &[FaultWindow],
        calls: &mut Vec<CallRecord>,
    ) {
        let held = std::mem::take(&mut self.held);
        for entry in entries {
            let index = if entry.sequence > self.last {
                Some(calls.len())
            } else {
                held.get(&entry.sequence).copied()
            };
            let Some(index) = index else { continue };
            self.last = self.last.max(entry.sequence);
            self.held.extend((entry.delivery == Delivery::Held).then_some((entry.sequence, index)));
            let call = record(entry, start, faults);
            match calls.get_mut(index) {
                Some(known) => *known = call,
                None => calls.push(call),
            }
        }
    }
}

fn record(call: Call, start: Timestamp, faults: &[FaultWindow]) -> CallRecord {
    let error = match call.delivery {
        // A dry run reports its success as an error.
        Delivery::Sent => call.error.filter(|code| code != "DryRunOperation"),
        Delivery::Held => Some("NoReply".to_owned()),
        Delivery::Dropped => Some("ConnectionDropped".to_owned()),
        Delivery::Abandoned => Some("TimedOut".to_owned()),
    };
    let is_ordinary = |code: &String| {
        let is_lookup = ["NoSuchEntity", "NotFound", "AlreadyExists"].iter().any(|word| code.contains(word));
        is_lookup && call.action != "CreateFleet" || call.dry_run && code == "InvalidParameterValue"
    };
    let is_injected = |fault: &FaultWindow| {
        fault.delay.is_none() && matches!(fault.target, FaultTarget::Cloud(id) if call.faults.contains(&id))
    };
    let is_answered = call.delivery == Delivery::Sent && (error.is_some() || !call.refused.is_empty());
    CallRecord {
        at: call.at.duration_since(start).as_secs_f64(),
        service: call.service.to_string(),
        latency: Duration::from_millis(call.delay_ms).as_secs_f64(),
        routine: error.as_ref().is_some_and(is_ordinary) && !faults.iter().any(is_injected),
        error,
        message: call.message.filter(|_| is_answered),
        dry_run: call.dry_run,
        action: call.action,
        refused: call.refused,
        faults: call.faults,
    }
}
