//! Faults coming and going, and what they do to running instances.

use super::{
    State, Timer,
    machines::{Reason, Serial},
};
use crate::{
    Effect, Error, Fault, FaultId, FaultStatus, InstanceState, Match, Span, Terminator,
    fault::{Event, Phase, active::Faults},
};

const INTERRUPTION_NOTICE: Span = Span::seconds(120);
const MAINTENANCE_NOTICE: Span = Span::seconds(3600);

impl State {
    pub fn inject(&mut self, fault: Fault) -> Result<FaultId, Error> {
        self.check_faults(std::slice::from_ref(&fault)).map_err(Error::Fault)?;
        let injected = self.faults.add(fault, self.seed, self.now);
        let (id, starts, ends) = (injected.id, injected.starts, injected.ends);
        self.set_timer(starts, Timer::FaultStarts(id));
        if let Some(ends) = ends {
            self.set_timer(ends, Timer::FaultEnds(id));
        }
        self.advance(self.now);
        Ok(id)
    }

    /// Injects all of them, or none.
    pub fn inject_all(&mut self, faults: Vec<Fault>) -> Result<Vec<FaultId>, Error> {
        self.check_faults(&faults).map_err(Error::Fault)?;
        faults.into_iter().map(|fault| self.inject(fault)).collect()
    }

    /// Refuses faults that could never hit in this cloud, or that it has no room for.
    fn check_faults(&self, faults: &[Fault]) -> Result<(), String> {
        if self.faults.len() + faults.len() > Faults::MAX {
            return Err(format!("a cloud takes at most {} faults", Faults::MAX));
        }
        for fault in faults {
            fault.check()?;
            let [zone, instance_type] = [&fault.matches.zone, &fault.matches.instance_type]
                .map(|pattern| pattern.as_deref().filter(|pattern| *pattern != Match::NEXT));
            if let Some(problem) = self.catalog.unmatched(zone, instance_type) {
                return Err(problem);
            }
            if fault.is_for_lookups() && !self.serves_dns {
                return Err(
                    "it is for DNS, which this cloud does not serve; start it with --dns-listen".into()
                );
            }
        }
        Ok(())
    }

    pub fn remove_fault(&mut self, id: FaultId) -> Option<FaultStatus> {
        let status = self.faults.remove(id)?.status(self.now);
        self.lift_fault(id);
        Some(status)
    }

    pub fn clear_faults(&mut self) -> Vec<FaultStatus> {
        let statuses = self.faults.statuses(self.now);
        statuses.iter().filter_map(|status| self.remove_fault(status.id)).collect()
    }

    /// Switches a fault off or on. Its window keeps running.
    pub fn switch_fault(&mut self, id: FaultId, on: bool) -> Option<FaultStatus> {
        match (std::mem::replace(&mut self.faults.get_mut(id)?.enabled, on), on) {
            (false, true) => self.start_fault(id),
            (true, false) => self.lift_fault(id),
            _ => {}
        }
        Some(self.faults.get(id)?.status(self.now))
    }

    pub(super) fn start_fault(&mut self, id: FaultId) {
        let strikes = |effect: &Effect| matches!(effect, Effect::Event { .. } | Effect::Outage);
        if self.faults.get(id).is_some_and(|injected| strikes(&injected.fault.effect)) {
            let serials: Vec<Serial> = self.machines.from(0).map(|machine| machine.serial).collect();
            serials.into_iter().for_each(|serial| self.strike(serial, id));
        }
    }

    /// Ends the conditions that the fault kept up.
    pub(super) fn lift_fault(&mut self, id: FaultId) {
        let affected = (self.machines.from(0))
            .filter(|machine| machine.stuck == Some(id) || machine.struck.iter().any(|(by, _)| *by == id));
        for serial in affected.map(|machine| machine.serial).collect::<Vec<_>>() {
            let Some(machine) = self.machines.get_mut(serial) else { continue };
            machine.struck.retain(|(by, _)| *by != id);
            if machine.stuck.take_if(|by| *by == id).is_some() {
                self.settle(serial);
            }
        }
    }

    /// Offers an instance that has just started running to the faults that wait for one.
    pub(super) fn strike_newcomer(&mut self, serial: Serial) {
        let waits = |fault: &Fault| match fault.effect {
            Effect::Event { .. } => {
                fault.lasts.is_some() || fault.times.is_some() || fault.matches.instance_id.is_some()
            }
            Effect::Outage => true,
            _ => false,
        };
        let waiting = self.faults.active(self.now).filter(|injected| waits(&injected.fault));
        for id in waiting.map(|injected| injected.id).collect::<Vec<_>>() {
            self.strike(serial, id);
        }
    }

    fn strike(&mut self, serial: Serial, id: FaultId) {
        let (Some(machine), Some(injected)) = (self.machines.get(serial), self.faults.get_mut(id)) else {
            return;
        };
        let (events, notice) = match &injected.fault.effect {
            Effect::Event { event, notice } => (vec![event.clone()], *notice),
            _ => (vec![Event::KubeletSilent, Event::SystemStatusFailed], None),
        };
        let applies = injected.phase(self.now) == Phase::Active
            && machine.record.state == InstanceState::Running
            && events[0].capacity_type().is_none_or(|only| only == machine.record.capacity_type)
            && injected.fault.matches.selects(machine.subject())
            && machine.struck.iter().all(|(by, _)| *by != id);
        if applies && injected.roll() {
            self.faults.hit(id);
            events.into_iter().for_each(|event| self.suffer(serial, id, event, notice));
        }
    }

    fn suffer(&mut self, serial: Serial, id: FaultId, event: Event, notice: Option<Span>) {
        let now = self.now;
        let Some(machine) = self.machines.get_mut(serial) else { return };
        machine.struck.push((id, event.clone()));
        if !machine.record.faults.contains(&id) {
            machine.record.faults.push(id);
        }
        match event {
            Event::SpotInterruption | Event::ReservationInterruption => {
                machine.record.warned_at.get_or_insert(now);
                self.announce_interruption(serial, event == Event::SpotInterruption);
                self.set_timer(now + notice.unwrap_or(INTERRUPTION_NOTICE), Timer::Reclaim(serial));
            }
            Event::ScheduledMaintenance => {
                let at = now + notice.unwrap_or(MAINTENANCE_NOTICE);
                machine.record.warned_at.get_or_insert(now);
                machine.retires_at = Some(at);
                self.announce_maintenance(serial, at);
                self.set_timer(at, Timer::Retire(serial));
            }
            Event::Rebalance => self.announce_rebalance(serial),
            Event::InstanceStatusFailed | Event::SystemStatusFailed => {
                machine.record.warned_at.get_or_insert(now);
                machine.impaired_since = Some(now);
            }
            Event::Terminate => self.terminate(serial, Terminator::Cloud, Reason::SERVER),
            Event::Stop => {
                machine.record.stopped_at.get_or_insert(now);
                self.stop(serial, Reason::SERVER);
            }
            Event::NotReady | Event::KubeletSilent | Event::NodeCondition(_) => {}
        }
    }
}
