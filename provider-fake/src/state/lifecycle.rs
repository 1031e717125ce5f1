//! An instance's way from `pending` to `terminated`.

use super::{
    State, Timer,
    machines::{Reason, Serial},
};
use crate::{
    CapacityType, Effect, InstanceState, Service, Span, Terminator,
    fault::{InstanceFault, active::CallKind},
};

/// How long a terminated instance is still described.
const AFTERLIFE: Span = Span::seconds(3600);

impl State {
    fn state_of(&self, serial: Serial) -> Option<InstanceState> {
        self.machines.get(serial).map(|machine| machine.record.state)
    }

    /// Sets the state and announces it.
    pub(super) fn enter(&mut self, serial: Serial, state: InstanceState) {
        let Some(machine) = self.machines.get_mut(serial) else { return };
        machine.record.state = state;
        self.announce_state(serial);
    }

    pub(super) fn run(&mut self, serial: Serial) {
        let Some(machine) = self.machines.get(serial) else { return };
        if machine.record.state != InstanceState::Pending {
            return;
        }
        if machine.flaws.contains(&InstanceFault::DiesAfterLaunch) {
            return self.terminate(serial, Terminator::Cloud, Reason::LAUNCH_FAILED);
        }
        self.enter(serial, InstanceState::Running);
        self.strike_newcomer(serial);
    }

    pub(crate) fn terminate(&mut self, serial: Serial, by: Terminator, reason: Reason) {
        let Some(machine) = self.machines.get_mut(serial).filter(|machine| machine.record.is_live()) else {
            return;
        };
        machine.record.terminated_at = Some(self.now);
        machine.record.terminated_by = Some(by);
        machine.reason = Some(reason);
        let call =
            CallKind { service: Service::Ec2, action: "TerminateInstances", dry_run: false, by_owner: false };
        let stuck = self.faults.draw(self.now, |injected| {
            let fault = &injected.fault;
            let sticks = fault.effect == Effect::Instance(InstanceFault::StuckInShutdown);
            (sticks && fault.matches.selects_call(call) && fault.matches.selects(machine.subject()))
                .then_some(())
        });
        machine.stuck = stuck.map(|(id, ())| id);
        machine.record.faults.extend(machine.stuck);
        self.enter(serial, InstanceState::ShuttingDown);
        self.set_timer(self.now + self.times.shutdown, Timer::Settle(serial));
    }

    pub(super) fn reclaim(&mut self, serial: Serial) {
        let is_spot =
            self.machines.get(serial).is_some_and(|it| it.record.capacity_type == CapacityType::Spot);
        self.terminate(serial, Terminator::Interruption, if is_spot { Reason::SPOT } else { Reason::SERVER });
    }

    /// A stop in the meantime has moved the instance to other hardware.
    pub(super) fn retire(&mut self, serial: Serial) {
        if self.machines.get(serial).is_some_and(|machine| machine.retires_at == Some(self.now)) {
            self.stop(serial, Reason::SCHEDULED_STOP);
        }
    }

    pub(crate) fn stop(&mut self, serial: Serial, reason: Reason) {
        let is_up = |state| matches!(state, InstanceState::Pending | InstanceState::Running);
        let Some(machine) = self.machines.get_mut(serial).filter(|machine| is_up(machine.record.state))
        else {
            return;
        };
        machine.reason = Some(reason);
        machine.retires_at = None;
        self.enter(serial, InstanceState::Stopping);
        self.set_timer(self.now + self.times.shutdown, Timer::Settle(serial));
    }

    /// The caller has made room for it.
    pub(crate) fn start(&mut self, serial: Serial) {
        if self.state_of(serial) != Some(InstanceState::Stopped) {
            return;
        }
        let Some(machine) = self.machines.get_mut(serial) else { return };
        (machine.reason, machine.booted_at, machine.holds_capacity) = (None, self.now, true);
        self.enter(serial, InstanceState::Pending);
        self.set_timer(self.now + self.times.running, Timer::Run(serial));
    }

    /// Ends `stopping` or `shutting-down`. A stopped instance keeps its address.
    pub(super) fn settle(&mut self, serial: Serial) {
        let Some(machine) = self.machines.get_mut(serial).filter(|machine| machine.stuck.is_none()) else {
            return;
        };
        let settled = match machine.record.state {
            InstanceState::Stopping => InstanceState::Stopped,
            InstanceState::ShuttingDown => InstanceState::Terminated,
            _ => return,
        };
        let (target, address) = (machine.target.clone(), machine.record.private_ip);
        if std::mem::take(&mut machine.holds_capacity) {
            self.account(&target, -1);
        }
        if settled == InstanceState::Terminated {
            if let Some(subnet) = self.resources.subnets.get_mut(&target.subnet) {
                subnet.return_address(address);
            }
            self.set_timer(self.now + AFTERLIFE, Timer::Forget(serial));
        }
        self.enter(serial, settled);
    }
}
