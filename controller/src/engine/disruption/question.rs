//! What one pass asks the planner, and the moves of its answer that the verifier accepts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_planner::verify::{self, Case, Refusal};
use tenon_planner::{self as planner, Candidate, Consolidation, Move, Snapshot, Stay};
use tenon_provider_api::SmolStr;

use crate::api::DisruptionReason;

#[derive(Debug)]
pub struct Question {
    pub(super) snapshot: Snapshot,
    /// Nodes that must go, whatever their replacements cost.
    pub(super) must_go: Vec<(DisruptionReason, Candidate)>,
    pub(super) consolidation: Consolidation,
}

#[derive(Debug, Default)]
pub struct Answer {
    pub moves: Vec<(DisruptionReason, Move)>,
    /// Nodes that must go and cannot, by name.
    pub stuck: BTreeMap<SmolStr, Stay>,
    /// By node name.
    pub stays: BTreeMap<SmolStr, Stay>,
    pub refused: Vec<Refused>,
    pub took: Duration,
}

/// A move that the verifier refused.
#[derive(Debug)]
pub struct Refused {
    pub nodes: Vec<SmolStr>,
    pub refusal: Refusal,
    pub case: Case,
}

impl Question {
    pub fn answer(self) -> Answer {
        let (started, mut answer) = (Instant::now(), Answer::default());
        if !self.must_go.is_empty() {
            self.rehome(&mut answer);
        }
        // Both searches would count on the same free room, so consolidation waits for the next pass.
        if answer.moves.is_empty() && !self.consolidation.candidates.is_empty() {
            let Self { snapshot, consolidation: request, .. } = self;
            let mut found = planner::consolidate(&snapshot, &request);
            if let Some((nodes, refusal)) = cut_at_refusal(&snapshot, &request.candidates, &mut found.moves) {
                answer.refused.push(Refused {
                    nodes,
                    refusal,
                    case: Case::Consolidation { snapshot, request },
                });
            }
            let reason = |found: &Move| {
                if found.empty { DisruptionReason::Empty } else { DisruptionReason::Underutilized }
            };
            answer.moves = found.moves.into_iter().map(|found| (reason(&found), found)).collect();
            answer.stays = found.stays;
        }
        Answer { took: started.elapsed(), ..answer }
    }

    fn rehome(&self, answer: &mut Answer) {
        let snapshot = with_starting_nodes_open(&self.snapshot);
        let groups: Vec<_> = self.must_go.iter().map(|(_, candidate)| vec![candidate.clone()]).collect();
        let (mut reasons, mut moves) = (Vec::new(), Vec::new());
        for ((reason, candidate), outcome) in self.must_go.iter().zip(planner::rehome(&snapshot, &groups)) {
            match outcome {
                Ok(found) => {
                    reasons.push(*reason);
                    moves.push(found);
                }
                Err(stay) => _ = answer.stuck.insert(candidate.node.clone(), stay),
            }
        }
        if let Some((nodes, refusal)) = cut_at_refusal(&snapshot, groups.iter().flatten(), &mut moves) {
            answer.refused.push(Refused { nodes, refusal, case: Case::Rehoming { snapshot, groups } });
        }
        answer.moves = reasons.into_iter().zip(moves).collect();
    }
}

/// Keeps the moves before the first that is refused, and returns that one's nodes. Those after it are
/// found again by the next pass.
fn cut_at_refusal<'a>(
    snapshot: &Snapshot,
    candidates: impl IntoIterator<Item = &'a Candidate>,
    moves: &mut Vec<Move>,
) -> Option<(Vec<SmolStr>, Refusal)> {
    let candidates: Vec<&Candidate> = candidates.into_iter().collect();
    let (index, refusal) = verify::moves(snapshot, candidates, moves).err()?;
    Some((moves.drain(index..).next()?.remove, refusal))
}

/// A move waits for the nodes that take its pods, so one that must happen can count on those that
/// are still starting, such as the replacements of a move that a restart called off.
fn with_starting_nodes_open(snapshot: &Snapshot) -> Snapshot {
    let mut snapshot = snapshot.clone();
    for node in snapshot.nodes.iter_mut().filter(|node| node.starting) {
        Arc::make_mut(node).starting = false;
    }
    snapshot
}
