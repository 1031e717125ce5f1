//! Terminating, stopping and starting instances.

use super::instances::{named, write_state};
use crate::{
    CapacityType, InstanceState, Terminator,
    api::{
        Request,
        error::{ApiError, Outcome},
        fail,
        params::missing,
        xml::Xml,
    },
    state::{
        State,
        machines::{Machine, Reason, Serial},
    },
};

const MAX_INSTANCE_IDS: usize = 1000;

/// The instances that a call is to change. One unknown id fails it whole.
fn subjects<'a>(state: &'a State, request: &Request) -> Outcome<Vec<&'a Machine>> {
    match request.params().texts("InstanceId").count() {
        0 => Err(missing("InstanceId")),
        1..=MAX_INSTANCE_IDS => named(state, request.params()),
        _ => Err(fail!("InvalidParameterValue", "A call is limited to {MAX_INSTANCE_IDS} instance IDs.")),
    }
}

fn serials<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> Vec<Serial> {
    machines.into_iter().map(|machine| machine.serial).collect()
}

/// Acts on each instance, and reports its state before and after.
fn change(state: &mut State, serials: Vec<Serial>, xml: &mut Xml, act: impl Fn(&mut State, Serial)) {
    xml.list("instancesSet", serials, |xml, serial| {
        let Some(before) = state.machines.get(serial).map(|machine| machine.record.state) else { return xml };
        act(state, serial);
        let Some(after) = state.machines.get(serial).map(|machine| &machine.record) else { return xml };
        state.journal.notes.instances.push(after.id.clone());
        write_state(
            write_state(xml.put("instanceId", &after.id), "currentState", after.state),
            "previousState",
            before,
        )
    });
}

/// A protected instance fails the call and saves its own zone, but not the others.
pub(super) fn terminate(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let machines = subjects(state, request)?;
    let protected: Vec<_> =
        machines.iter().filter(|machine| machine.protected && machine.record.is_live()).collect();
    let refusal = protected.first().map(|machine| {
        let id = &machine.record.id;
        fail!("OperationNotPermitted", "The instance '{id}' may not be terminated. Modify its 'disableApiTermination' instance attribute and try again.")
    });
    let doomed = serials(
        machines
            .iter()
            .copied()
            .filter(|machine| protected.iter().all(|safe| safe.record.zone != machine.record.zone)),
    );
    let by = if request.by_owner { Terminator::Cloud } else { Terminator::Client };
    change(state, doomed, xml, |state, serial| state.terminate(serial, by, Reason::USER));
    refusal.map_or(Ok(()), Err)
}

fn wrong_state(machine: &Machine, verb: &str) -> ApiError {
    fail!(
        "IncorrectInstanceState",
        "The instance '{}' is not in a state from which it can be {verb}.",
        machine.record.id
    )
}

pub(super) fn stop(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let machines = subjects(state, request)?;
    for machine in &machines {
        if !machine.record.is_live() || machine.record.state == InstanceState::Pending {
            return Err(wrong_state(machine, "stopped"));
        }
        if machine.record.capacity_type == CapacityType::Spot {
            return Err(fail!(
                "UnsupportedOperation",
                "You can't stop the Spot Instance '{}' because its request is one-time.",
                machine.record.id
            ));
        }
    }
    change(state, serials(machines), xml, |state, serial| state.stop(serial, Reason::USER));
    Ok(())
}

pub(super) fn start(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let machines = subjects(state, request)?;
    if let Some(machine) =
        machines.iter().find(|it| !it.record.is_live() || it.record.state == InstanceState::Stopping)
    {
        return Err(wrong_state(machine, "started"));
    }
    let stopped = machines.iter().filter(|machine| machine.record.state == InstanceState::Stopped);
    let (targets, all): (Vec<_>, _) =
        (stopped.map(|machine| machine.target.clone()).collect(), serials(machines));
    state.make_room_to_start(&targets, request.kind())?;
    change(state, all, xml, State::start);
    Ok(())
}

pub(super) fn modify_attribute(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let params = request.params();
    let protected = match params.has("DisableApiTermination") {
        true => params.at("DisableApiTermination").is_true("Value"),
        false => params
            .required("Attribute")
            .and(params.choice("Attribute", &["disableApiTermination"]))
            .map(|_| params.is_true("Value"))?,
    };
    for serial in serials(subjects(state, request)?) {
        if let Some(machine) = state.machines.get_mut(serial) {
            machine.protected = protected;
        }
    }
    xml.put("return", true);
    Ok(())
}
