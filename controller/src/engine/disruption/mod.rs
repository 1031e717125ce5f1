//! Voluntary disruption: repair, drift and consolidation, within each pool's budgets.
//!
//! A pass surveys the nodes and puts a [`Question`] to the planner, off the main loop. The moves in
//! its [`Answer`] are checked against the state as it then is, and each runs as a task of its own.

mod budget;
mod candidate;
mod lineage;
mod moves;
mod question;
mod steer;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::Break;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::{Snapshot, Stay};
use tenon_provider_api::SmolStr;

pub use budget::schedule;
pub use candidate::Blocker;
pub use question::{Answer, Question};
pub(super) use steer::AVOID;
use survey::Survey;

use super::{Effect, Engine, Severity, Step, Task, WAIT};
use crate::api::DisruptionReason;
use crate::time::after;

/// A pass waits for changes to pods to pause, so that it does not act on half a scale-in.
const POD_LULL: Duration = Duration::from_secs(2);
const LONGEST_WAIT_FOR_LULL: Duration = Duration::from_secs(20);
const LONGEST_PUTTING_OFF: Duration = Duration::from_secs(8);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// A pass reads every pod, so in a large cluster it must leave time for all else.
const PAUSE_PER_POD: Duration = Duration::from_micros(50);
/// An unchanged cluster is looked at again this often, and sooner while something is sold out.
const LONGEST_INTERVAL: Duration = Duration::from_mins(30);
const SOLD_OUT_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Disruption {
    /// The first change since the last pass.
    changed: Option<Timestamp>,
    pods_changed: Timestamp,
    hurry: bool,
    not_before: Timestamp,
    /// Since when passes have been put off.
    put_off_since: Option<Timestamp>,
    /// When a pass is due even if nothing changes.
    next_pass: Timestamp,
    moves: BTreeMap<u64, moves::Move>,
    moves_begun: u64,
    /// Claims that wait for a budget.
    next: BTreeSet<SmolStr>,
    pub lineage: lineage::Lineage,
    pub eligible: BTreeMap<DisruptionReason, usize>,
}

/// One pass, for a person to read. Nothing is done.
#[derive(Debug)]
pub struct Review {
    pub answer: Answer,
    /// The nodes that were not put to the planner, by name.
    pub blocked: BTreeMap<SmolStr, Blocker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Horizon {
    /// What the controller would do at this moment.
    Now,
    /// What it would do in the end: budgets and waiting times only slow it down.
    Eventually,
}

impl Engine {
    pub(super) fn consider_disruption(&mut self) {
        if self.disruption.changed.is_none() {
            self.disruption.changed = Some(self.now);
            self.agenda.wake(Task::Disrupt);
        }
    }

    /// A budget was freed or a node drifted, which no lull in pods would change.
    pub(super) fn hurry_disruption(&mut self) {
        self.disruption.hurry = true;
        self.consider_disruption();
        self.agenda.wake(Task::Disrupt);
    }

    pub(super) fn pods_stirred(&mut self) {
        self.disruption.pods_changed = self.now;
        self.consider_disruption();
    }

    pub fn review(&mut self, horizon: Horizon, now: Timestamp) -> Review {
        self.now = now;
        let Survey { must_go, consolidation, blocked, .. } = self.survey(horizon);
        Review {
            answer: Question { snapshot: self.snapshot_for_moves(), must_go, consolidation }.answer(),
            blocked,
        }
    }

    /// No pod is evicted for a node that has stalled, that has a taint to lose after its start, or whose
    /// room is kept for pods that do not exist yet.
    fn snapshot_for_moves(&self) -> Snapshot {
        let mut snapshot = self.snapshot();
        for planned in &mut snapshot.nodes {
            if self.seats.on(&self.host_named(&planned.name)).iter().any(|seat| seat.holder().is_none()) {
                Arc::make_mut(planned).closed = true;
            }
        }
        for planned in snapshot.nodes.iter_mut().filter(|node| !node.starting) {
            if let Some((claim, node)) =
                self.cluster.claim_of(&planned.name).zip(self.cluster.nodes.get(&planned.name))
                && (self.is_stalled(claim)
                    || node.taints.iter().any(|taint| self.is_known_to_pass(taint, claim)))
            {
                Arc::make_mut(planned).closed = true;
            }
        }
        snapshot
    }

    pub(super) fn disrupt(&mut self) -> Step {
        let state = &self.disruption;
        let due = state.changed.map_or(state.next_pass, |changed| {
            let lull = after(state.pods_changed, POD_LULL).min(after(changed, LONGEST_WAIT_FOR_LULL));
            let earliest = after(changed, SHORTEST_INTERVAL);
            if state.hurry { earliest } else { earliest.max(lull) }
        });
        if !self.reached(due.max(state.not_before)) {
            return WAIT;
        }
        self.await_watches()?;
        self.lift_lapsed_holds();
        let survey = self.survey(Horizon::Now);
        self.disruption.not_before = after(self.now, PAUSE_PER_POD.mul_f64(self.cluster.pods.len() as f64));
        if let Some(until) = self.more_candidates_soon(&survey) {
            self.disruption.not_before = self.disruption.not_before.max(until);
            self.reached(until);
            return WAIT;
        }
        self.report_survey(&survey);
        let interval = if self.setbacks.count() > 0 { SOLD_OUT_INTERVAL } else { LONGEST_INTERVAL };
        let next_pass = survey.next_change.min(after(self.now, interval));
        let state = &mut self.disruption;
        (state.changed, state.hurry, state.next_pass, state.eligible) =
            (None, false, next_pass, survey.eligible);
        self.reached(next_pass);

        for (reason, claim) in survey.static_must_go {
            self.replace_static_node(reason, &claim);
        }
        if survey.must_go.is_empty() && survey.consolidation.candidates.is_empty() {
            self.unmark_next_if_idle();
            return WAIT;
        }
        let question = Question {
            snapshot: self.snapshot_for_moves(),
            must_go: survey.must_go,
            consolidation: survey.consolidation,
        };
        Break(Some(Effect::Think(Box::new(question))))
    }

    /// When more nodes will be quiet, if a pass should wait for them. After a scale-in they fall quiet
    /// one by one, and a pass over just the first would make small moves that get in the way of large ones.
    fn more_candidates_soon(&mut self, survey: &Survey) -> Option<Timestamp> {
        let since = self.disruption.put_off_since.take().unwrap_or(self.now);
        let soon = after(self.now, POD_LULL).min(after(since, LONGEST_PUTTING_OFF));
        let waits = survey.blocked.values().filter_map(|blocker| match blocker {
            Blocker::NotQuiet { until, .. } | Blocker::CoolingDown { until } => Some(*until),
            _ => None,
        });
        let can_wait = survey.must_go.is_empty()
            && survey.static_must_go.is_empty()
            && survey.eligible.get(&DisruptionReason::Underutilized) > Some(&0);
        let until = waits.filter(|until| can_wait && *until <= soon).max()?;
        self.disruption.put_off_since = Some(since);
        Some(until)
    }

    fn report_survey(&mut self, survey: &Survey) {
        for (node, blocker) in survey.blocked.iter().filter(|(_, blocker)| blocker.is_a_protection()) {
            self.tell_why_it_stays(node, "DisruptionBlocked", "protected", &blocker.to_string());
        }
        for node in &survey.beyond_repair {
            if let Some(node) = self.cluster.nodes.get(node).cloned() {
                let message =
                    "Over a fifth of its NodePool is unhealthy, which new nodes are unlikely to cure";
                self.warn(crate::state::Kind::Node, &node.meta, "NodeRepairBlocked", message);
            }
        }
    }

    /// The figures in such messages keep changing, so each cause is told once in a long while.
    fn tell_why_it_stays(&mut self, node: &SmolStr, reason: &str, cause: &str, why: &str) {
        let Some(claim) = self.cluster.claim_of(node).cloned() else { return };
        if self.events.is_news((node, reason, cause), self.now, Duration::from_mins(30)) {
            self.tell_both(&claim, Severity::Normal, reason, &format!("The node stays: {why}"));
        }
    }

    pub(super) fn start_moves(&mut self, answer: Answer) {
        self.metrics.planned("disruption", answer.took);
        if self.watches_are_behind() {
            return self.consider_disruption();
        }
        for (node, stay) in &answer.stuck {
            self.tell_why_it_stays(node, "DisruptionBlocked", stay.reason(), &stay.to_string());
            // It steps back, so that the budget goes to nodes that can move.
            self.back_off_moving(&self.host_named(node));
            self.hurry_disruption();
        }
        for (node, stay) in &answer.stays {
            if !matches!(stay, Stay::NotEmpty | Stay::Receiving | Stay::NotExamined | Stay::Budget) {
                self.tell_why_it_stays(node, "Unconsolidatable", stay.reason(), &stay.to_string());
            }
        }
        for question::Refused { nodes, refusal, case } in answer.refused {
            self.note_refusal(&refusal, case);
            nodes.iter().for_each(|node| self.back_off_moving(&self.host_named(node)));
            self.consider_disruption();
        }
        let mut budgets = budget::Allowances::default();
        for (reason, found) in &answer.moves {
            self.metrics.move_evaluated(*reason, found.remove.len(), answer.took);
            self.start_move(*reason, found, &mut budgets);
            self.consider_disruption();
        }
        if answer.moves.iter().any(|(_, found)| !found.empty) {
            self.mark_next(
                answer.stays.iter().filter(|(_, stay)| **stay == Stay::Budget).map(|(node, _)| node),
            );
        }
        self.unmark_next_if_idle();
    }
}
