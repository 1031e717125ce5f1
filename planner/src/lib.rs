//! Tenon's planner: a snapshot in, the cheapest nodes out. It has no I/O and no clock.

pub mod k8s;
mod moves;
mod plan;
mod pod;
mod snapshot;
mod why;

pub use moves::*;
pub use plan::*;
pub use pod::*;
pub use snapshot::*;
pub use why::*;

/// Finds a place for each pending pod, at the lowest price that it can.
pub fn plan(snapshot: &Snapshot) -> Plan {
    let unplaced = |pod: &Pod| Unplaced { pod: pod.clone(), why: Why::NoPool.into() };
    Plan { unplaced: snapshot.pending.iter().map(unplaced).collect(), ..Plan::default() }
}

/// For each group of nodes that must go whatever the price, the move that gives their pods a
/// place, or a pod that would have none. The moves can all run at once.
pub fn rehome(_snapshot: &Snapshot, _groups: &[Vec<Candidate>]) -> Vec<Result<Move, Unplaced>> {
    Vec::new()
}

/// Finds moves that lower the bill.
pub fn consolidate(_snapshot: &Snapshot, _request: &Consolidation) -> Consolidated {
    Consolidated::default()
}
