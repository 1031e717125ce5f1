//! Tenon's planner: a snapshot in, the cheapest nodes out. It has no I/O and no clock.

mod amounts;
mod classes;
mod cluster;
mod disrupt;
pub mod k8s;
mod moves;
mod pack;
mod plan;
mod pod;
mod reach;
mod schedule;
mod selectors;
mod snapshot;
mod supply;
mod tally;
mod topology;
pub mod verify;
mod why;

pub use disrupt::{consolidate, rehome};
pub use moves::*;
pub use plan::*;
pub use pod::*;
pub use schedule::NODE_COST;
pub use snapshot::*;
pub use why::*;

use classes::Classes;
use schedule::{Allowance, Outcome, Scheduler};
use supply::Leeway;

/// Numbers distinct values in the order in which they are first seen.
type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

/// What a plan may spend on improving its packing. A step takes a few nanoseconds.
const PACKING_STEPS: u64 = 8_000_000;

/// Finds a place for each pending pod, at the lowest price that it can.
pub fn plan(snapshot: &Snapshot) -> Plan {
    plan_with(snapshot, Leeway::FREE)
}

/// The same, but each new node allows as many types as a claim can, and not only near-priced ones.
/// One launch then finds out whether any of them can be had.
pub fn plan_widely(snapshot: &Snapshot) -> Plan {
    plan_with(snapshot, Leeway::WIDEST)
}

fn plan_with(snapshot: &Snapshot, leeway: Leeway) -> Plan {
    let daemons = daemon_pods(snapshot);
    let pending: Vec<&Pod> = snapshot.pending.iter().collect();
    let classes = Classes::new(snapshot, &daemons, &pending);
    let mut scheduler = Scheduler::new(snapshot, &classes);
    let pods = schedule::batch(classes.of_wanted.iter().copied().zip(pending));
    let left = scheduler
        .schedule(pods, Allowance { steps: PACKING_STEPS, dollars: f64::INFINITY })
        .unwrap_or_default();
    let unplaced = scheduler.unplaced(left);
    let Outcome { placements, new_nodes, order } = scheduler.outcome(0, leeway, 1);
    Plan { placements, new_nodes, unplaced, order }
}

/// A pod of each daemon that can be planned for.
fn daemon_pods(snapshot: &Snapshot) -> Vec<Pod> {
    snapshot
        .daemons
        .iter()
        .filter(|shape| shape.problem.is_none())
        .map(|shape| Pod::new("", shape.clone()))
        .collect()
}
