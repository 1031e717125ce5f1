#![allow(clippy::unwrap_used)]

mod claims;
mod conversion;
mod cost;
mod disruption;
mod properties;
mod reasons;
mod rules;
#[path = "../support/mod.rs"]
mod support;
mod topology;

use itertools::Itertools;
use tenon_planner::{Plan, Snapshot};

/// The plan, which the verifier has accepted.
#[track_caller]
fn checked(snapshot: &Snapshot) -> Plan {
    let plan = tenon_planner::plan(snapshot);
    tenon_planner::verify::plan(snapshot, &plan).unwrap();
    plan
}

/// The same, with every pod placed.
#[track_caller]
fn placed(snapshot: &Snapshot) -> Plan {
    let plan = checked(snapshot);
    assert_eq!(plan.unplaced.first().map(|it| it.why.to_string()), None);
    plan
}

fn types(plan: &Plan) -> Vec<&str> {
    plan.new_nodes.iter().map(|node| node.spec.instance_type.name.as_str()).sorted().collect()
}

fn pools(plan: &Plan) -> Vec<&str> {
    plan.new_nodes.iter().map(|node| node.spec.pool.as_str()).sorted().collect()
}

/// The zone of each pod on a new node, in order and joined.
fn zones(plan: &Plan) -> String {
    plan.new_nodes
        .iter()
        .flat_map(|node| node.pods.iter().map(|_| node.spec.offering.zone().unwrap()))
        .sorted()
        .join("")
}
