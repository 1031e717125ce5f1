//! An irreversible step rests on a fresh read: a cache can say "present", but only the API server
//! can say "gone" or "unchanged".
//!
//! A task calls [`Engine::confirm`] just before such a step. That ends its turn with the reads. The
//! answers go into the cluster state, and the task's next turn decides again from the start. They
//! count for that turn alone, so a step that has to be repeated is confirmed again.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::ControlFlow::{Break, Continue};

use tenon_provider_api::SmolStr;

use super::{Effect, Engine, Step, Task};
use crate::api::keys::condition;
use crate::state::{Claim, Kind, Observation};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    Object(Kind, SmolStr),
    All(Kind),
    PodsOn(SmolStr),
    UnregisteredNodes,
}

#[derive(Default)]
pub struct Freshness {
    /// What each task has just read.
    answered: BTreeMap<Task, BTreeSet<Read>>,
    /// Whether a watch is silent, or has yet to list again for this leader.
    watches_behind: bool,
    /// The tasks that hold something back until the watches have caught up.
    held: BTreeSet<Task>,
}

impl Freshness {
    pub fn forget_reads(&mut self, task: &Task) {
        self.answered.remove(task);
    }
}

impl Engine {
    /// Goes on only if the current task has just made these reads.
    pub(super) fn confirm(&self, reads: impl IntoIterator<Item = Read>) -> Step {
        let answered = self.freshness.answered.get(&self.current);
        let missing: BTreeSet<_> =
            reads.into_iter().filter(|read| answered.is_none_or(|it| !it.contains(read))).collect();
        if missing.is_empty() { Continue(()) } else { Break(Some(Effect::Read(missing))) }
    }

    pub(super) fn reads_answered(&mut self, task: &Task, answers: Vec<(Read, Vec<Observation>)>) {
        for (read, mut found) in answers {
            if let (Read::Object(kind, key), true) = (&read, found.is_empty()) {
                found.push(self.cluster.not_found(*kind, key));
            }
            found.into_iter().for_each(|observation| self.observe(observation, self.now));
            self.freshness.answered.entry(task.clone()).or_default().insert(read);
        }
    }

    /// The read that shows a claim's Node, or that it has none.
    pub(super) fn node_read(&self, claim: &Claim) -> Read {
        match self.cluster.node_of(claim).map(|node| &node.meta.name).or(claim.status.node_name.as_ref()) {
            Some(name) => Read::Object(Kind::Node, name.clone()),
            None if claim.is(condition::REGISTERED) => Read::All(Kind::Node),
            None => Read::UnregisteredNodes,
        }
    }

    /// The reads that show a claim, its Node and the Node's pods.
    pub(super) fn machine_reads(&self, claim: &Claim) -> Vec<Read> {
        let mut reads = vec![Read::Object(Kind::NodeClaim, claim.meta.name.clone())];
        reads.extend(claim.provider_id().map(|_| self.node_read(claim)));
        reads.extend(self.cluster.node_of(claim).map(|node| Read::PodsOn(node.meta.name.clone())));
        reads
    }

    /// While the watches are behind, no node is disrupted by choice or for its age.
    pub fn set_watches_behind(&mut self, behind: bool) {
        self.freshness.watches_behind = behind;
        if !behind {
            mem::take(&mut self.freshness.held).into_iter().for_each(|task| self.agenda.wake(task));
        }
    }

    pub(super) fn watches_are_behind(&self) -> bool {
        self.freshness.watches_behind
    }

    /// Ends the current task's turn until the watches have caught up.
    pub(super) fn await_watches(&mut self) -> Step {
        if self.freshness.watches_behind {
            self.freshness.held.insert(self.current.clone());
            return Break(None);
        }
        Continue(())
    }
}
