//! A question whose answer was refused, in a form that can be saved and asked again.

use serde::{Deserialize, Serialize};
use tenon_provider_api::SmolStr;

use super::{Refusal, World};
use crate::{Candidate, Consolidation, Move, Pod, Snapshot};

/// Only the release that saved a case can read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Case {
    Plan { snapshot: Snapshot },
    WidePlan { snapshot: Snapshot },
    Rehoming { snapshot: Snapshot, groups: Vec<Vec<Candidate>> },
    Consolidation { snapshot: Snapshot, request: Consolidation },
    Binding { snapshot: Snapshot, pod: Pod, node: SmolStr },
}

impl Case {
    /// What was refused: `plan`, `move` or `binding`.
    pub fn subject(&self) -> &'static str {
        match self {
            Self::Plan { .. } | Self::WidePlan { .. } => "plan",
            Self::Rehoming { .. } | Self::Consolidation { .. } => "move",
            Self::Binding { .. } => "binding",
        }
    }

    /// Asks the planner again, and then the verifier.
    pub fn replay(&self) -> Result<(), Refusal> {
        match self {
            Self::Plan { snapshot } => super::plan(snapshot, &crate::plan(snapshot)),
            Self::WidePlan { snapshot } => super::plan(snapshot, &crate::plan_widely(snapshot)),
            Self::Rehoming { snapshot, groups } => {
                let moves: Vec<Move> = crate::rehome(snapshot, groups).into_iter().flatten().collect();
                super::moves(snapshot, groups.iter().flatten(), &moves).map_err(|(_, refusal)| refusal)
            }
            Self::Consolidation { snapshot, request } => {
                let moves = crate::consolidate(snapshot, request).moves;
                super::moves(snapshot, &request.candidates, &moves).map_err(|(_, refusal)| refusal)
            }
            Self::Binding { snapshot, pod, node } => World::new(snapshot)
                .check(pod, node)
                .map_err(|filter| Refusal::Filter { pod: pod.name.clone(), node: node.clone(), filter }),
        }
    }
}
