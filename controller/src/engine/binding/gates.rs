//! Reserving a node for the pods that have seats on it.
//!
//! A reserved node has a taint that keeps kube-scheduler off it. A reservation lives in memory alone,
//! so the next leader lifts every such taint.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{SmolStr, Taint, TaintEffect};

use super::seats::Stage;
use crate::api::keys;
use crate::engine::{Engine, Read, Step, Task};
use crate::state::{Node, Pod};
use crate::time::after;

pub const RESERVED: Taint = Taint::valueless(keys::RESERVED, TaintEffect::NoSchedule);
/// Time for the scheduler to see a write, and to finish a binding that it began before.
pub const TAINT_SETTLING: Duration = Duration::from_secs(1);
/// A node opens when no pod has been bound to it for this long, whatever it waits for.
const LONGEST_IDLE: Duration = Duration::from_mins(2);

pub struct Gate {
    /// When it was reserved, or a pod was last bound to it.
    progress: Timestamp,
    tainted_at: Option<Timestamp>,
    /// Whether the state has every pod that the scheduler put on the node.
    is_known: bool,
}

impl Engine {
    /// Reserves a claim's node, if that serves its seats. `is_new` says that it has never been open.
    pub(in crate::engine) fn reserve(&mut self, claim: &SmolStr, is_new: bool) {
        if self.binds() && self.needs_gate(claim) {
            let gate = Gate { progress: self.now, tainted_at: None, is_known: is_new };
            self.binder.gates.entry(claim.clone()).or_insert(gate).progress = self.now;
            self.agenda.wake(Task::Claim(claim.clone()));
            self.bind_soon();
        }
    }

    pub(in crate::engine) fn open(&mut self, claim: &SmolStr) {
        if self.binder.gates.remove(claim).is_some() {
            self.claims.entry(claim.clone()).and_modify(|memory| memory.opened_at = Some(self.now));
            self.agenda.wake(Task::Claim(claim.clone()));
        }
    }

    pub(in crate::engine) fn is_reserved(&self, claim: &str) -> bool {
        self.binder.gates.contains_key(claim)
    }

    /// Takes in that a claim's node has the taint, if it is reserved.
    pub(in crate::engine) fn gate_is_written(&mut self, claim: &SmolStr) {
        if let Some(gate) = self.binder.gates.get_mut(claim) {
            gate.tainted_at.get_or_insert(self.now);
        }
    }

    /// Whether a reserved node has yet to get its taint.
    pub(in crate::engine) fn is_closing(&self, claim: &str) -> bool {
        self.binder.gates.get(claim).is_some_and(|gate| gate.tainted_at.is_none())
    }

    pub(super) fn note_progress(&mut self, claim: &SmolStr) {
        self.binder.gates.entry(claim.clone()).and_modify(|gate| gate.progress = self.now);
    }

    fn needs_gate(&self, claim: &str) -> bool {
        if self.cluster.claims.get(claim).is_none_or(|claim| self.is_leaving(claim)) {
            return false;
        }
        // Its successor would sooner preempt another pod than wait.
        let outranks = |pod: &Pod| self.cluster.lowest_priority().is_some_and(|lowest| pod.priority > lowest);
        let (mut awaits_eviction, mut needs_opening) = (false, false);
        for seat in self.seats.on(claim) {
            let pod = seat.holder().and_then(|pod| self.cluster.pods.get(pod)).unwrap_or(&seat.pod);
            let is_ours = seat.stage != Stage::Declined && self.may_bind(pod);
            match seat.holder().and(pod.node()) {
                _ if seat.stage == Stage::Sent => {}
                None if is_ours => return true,
                None => needs_opening = true,
                Some(_) if outranks(pod) => needs_opening = true,
                Some(_) => awaits_eviction |= is_ours,
            }
        }
        awaits_eviction && !needs_opening
    }

    pub(super) fn open_finished_gates(&mut self) {
        let gates = self.binder.gates.iter().map(|(claim, gate)| {
            let wait = if self.binds() && self.needs_gate(claim) { LONGEST_IDLE } else { TAINT_SETTLING };
            (claim.clone(), after(gate.progress, wait))
        });
        for (claim, opens_at) in gates.collect::<Vec<_>>() {
            if self.reached(opens_at) {
                self.open(&claim);
            }
        }
    }

    /// The reserved claims that can take pods now, with their nodes.
    pub(super) fn hosts_to_bind_on(&mut self) -> Step<Vec<(SmolStr, Arc<Node>)>> {
        let closed = self.binder.gates.iter().filter(|_| self.binds()).filter_map(|(name, gate)| {
            let claim =
                self.cluster.claims.get(name).filter(|it| it.is_initialized() && !self.is_leaving(it))?;
            let node =
                self.cluster.node_of(claim).filter(|it| it.has_taint(&RESERVED) && !it.meta.is_deleting())?;
            let is_settled = gate.is_known || after(gate.tainted_at?, TAINT_SETTLING) <= self.now;
            (is_settled && node.is_ready()).then(|| (name.clone(), Arc::clone(node)))
        });
        let closed: Vec<_> = closed.collect();
        let unknown = closed.iter().filter(|(claim, _)| !self.binder.gates[claim].is_known);
        self.confirm(unknown.map(|(_, node)| Read::PodsOn(node.meta.name.clone())))?;
        for (claim, _) in &closed {
            self.binder.gates.entry(claim.clone()).and_modify(|gate| gate.is_known = true);
        }
        Continue(closed)
    }
}
