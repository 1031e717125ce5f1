//! Invariants on the cloud's instances.

use std::collections::BTreeMap;

use super::{Evidence, Finding, Invariant};
use crate::observe::{Kind, Machine, Object};

/// How much later than the cloud's record a watch may deliver a write that came first, in seconds.
const WATCH_LAG: f64 = 10.0;

struct Claim<'a> {
    object: &'a Object,
    seen: f64,
    instances: Vec<&'a Machine>,
}

pub fn doubled(evidence: &Evidence) -> Vec<Finding> {
    let mut claims = BTreeMap::new();
    let mut recorded = BTreeMap::new();
    for change in evidence.changes.iter().filter(|change| change.object.kind == Kind::Claim) {
        let object = &*change.object;
        claims.entry(&object.name).or_insert(Claim { object, seen: change.at, instances: Vec::new() });
        recorded.extend(object.provider_id.as_ref().map(|id| (id, &object.name)));
    }

    let mut unclaimed = Vec::new();
    for machine in evidence.machines.iter().filter(|machine| machine.owned && !machine.planted) {
        let name = recorded.get(&machine.provider_id).copied().or(machine.claim.as_ref());
        match name.and_then(|name| claims.get_mut(name)) {
            Some(claim) => claim.instances.push(machine),
            None => unclaimed.push(machine),
        }
    }

    let mut findings = Vec::new();
    let mut breach = |at, detail, subjects: &[&String]| {
        findings.push(Invariant::OneInstancePerClaim.finding(at, detail, subjects));
    };
    // One call can launch for many claims, so its tags name none. An instance that no claim ever
    // recorded is in order only if a claim of its pool went without an instance while it lived.
    for machine in unclaimed {
        let free = claims.values_mut().find(|claim| {
            claim.object.pool() == machine.pool.as_deref()
                && claim.seen <= machine.launched + WATCH_LAG
                && claim
                    .instances
                    .iter()
                    .all(|other| !overlap(machine, other) && !came_after(machine, other, &recorded))
        });
        match free {
            Some(claim) => claim.instances.push(machine),
            None => {
                breach(machine.launched, format!("{} was launched for no claim", machine.id), &[&machine.id])
            }
        }
    }
    for Claim { object, instances, .. } in claims.values() {
        for (index, first) in instances.iter().enumerate() {
            for second in instances[index + 1..].iter().filter(|second| overlap(first, second)) {
                let detail = format!("{} had {} and {} at once", object.id, first.id, second.id);
                breach(first.launched.max(second.launched), detail, &[&object.id, &first.id, &second.id]);
            }
        }
    }
    findings
}

/// A claim that has recorded its instance has no reason to launch again.
fn came_after(machine: &Machine, other: &Machine, recorded: &BTreeMap<&String, &String>) -> bool {
    recorded.contains_key(&other.provider_id) && machine.launched >= other.launched
}

fn overlap(a: &Machine, b: &Machine) -> bool {
    let end = |machine: &Machine| machine.ended.unwrap_or(f64::INFINITY);
    a.launched < end(b) && b.launched < end(a)
}

pub fn foreign_terminated(evidence: &Evidence) -> impl Iterator<Item = Finding> {
    evidence.machines.iter().filter(|machine| machine.ended_by_client && !machine.owned).map(|machine| {
        let detail = format!("{} was terminated, and its tags do not make it this cluster's", machine.id);
        Invariant::OnlyOwnedTerminated.finding(machine.ended.unwrap_or_default(), detail, &[&machine.id])
    })
}
