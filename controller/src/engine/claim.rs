//! A claim's turn, and what the engine remembers of a claim beyond what is stored.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::NodeSpec;
use tenon_provider_api::{Instance, LaunchToken, Notice, ProviderId, SmolStr, Taint};

use super::collect::Fate;
use super::limits::WRITE_POLL;
use super::setbacks::Probe;
use super::termination::Asked;
use super::writes::MetaPatch;
use super::{Engine, Failure, Step, Task, WAIT};
use crate::api::DisruptionReason;
use crate::api::keys;
use crate::state::{Claim, Kind};

#[derive(Default)]
pub struct ClaimMemory {
    /// What the planner had in mind, until the launch is recorded.
    pub planned: Option<Arc<NodeSpec>>,
    /// The launch that it is part of.
    pub launch: Option<LaunchToken>,
    /// Attempts that are over, although the claim may show one of them.
    pub spent_tokens: Vec<LaunchToken>,
    /// Whether an attempt could not be recorded on it.
    pub is_unwritable: bool,
    /// Verdicts in a row that marked nothing new as sold out.
    pub repeats: u32,
    /// What its launch may try although it has failed lately.
    pub probe: Option<Probe>,
    pub launch_failures: u32,
    pub launch_problem: Option<Notice>,
    /// Whether another claim would wait for the same thing: its turn, or capacity.
    pub is_queued: bool,
    /// Its instance, from the verdict on. The claim's status follows.
    pub instance: Option<ProviderId>,
    pub launched_at: Option<Timestamp>,
    pub named: bool,
    /// Since when only its cordon has kept it from being initialized.
    pub ready_at: Option<Timestamp>,
    /// When its node's last reservation ended.
    pub opened_at: Option<Timestamp>,
    pub initialized_at: Option<Timestamp>,
    /// The undeclared taints that its young node had when last seen.
    pub undeclared_taints: Vec<Taint>,
    pub last_pod_event: Option<Timestamp>,
    pub fate: Fate,

    /// The move that removes it, or that waits for it as a replacement.
    pub leaves_in: Option<(u64, DisruptionReason)>,
    pub arrives_in: Option<u64>,
    pub cooling_until: Timestamp,
    pub settled_until: Timestamp,
    pub unmovable_until: Timestamp,
    pub failed_moves: u32,

    /// Why it is about to be deleted.
    pub doom: Option<Notice>,
    /// The claims that it was to replace. It takes their place in the budget once they have left it.
    pub goes_after: Vec<SmolStr>,
    /// The drain deadline that an interruption sets.
    pub forced_deadline: Option<Timestamp>,
    pub tainted_at: Option<Timestamp>,
    /// Since when its node has been out of load balancers.
    pub excluded_at: Option<Timestamp>,
    /// Whether its node's pods have been read afresh for its drain.
    pub pods_read: bool,
    pub terminate_asked: Option<Asked>,
}

impl Engine {
    pub(super) fn memory(&mut self, claim: &SmolStr) -> &mut ClaimMemory {
        self.claims.entry(claim.clone()).or_default()
    }

    /// This provider's claims, and those that are planned and being created.
    pub(super) fn claims_and_drafts(&self) -> impl Iterator<Item = &Arc<Claim>> {
        let stored =
            self.cluster.claims.values().filter(|claim| self.is_ours(&claim.spec.node.node_class_ref));
        stored.chain(self.unseen_drafts())
    }

    pub(super) fn claims_and_drafts_in<'a>(
        &'a self,
        pool: &'a SmolStr,
    ) -> impl Iterator<Item = &'a Arc<Claim>> {
        self.cluster
            .claims_in(pool)
            .chain(self.unseen_drafts().filter(move |draft| draft.pool() == Some(pool)))
    }

    fn unseen_drafts(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.provisioning.drafts.values().filter(|draft| !self.cluster.claims.contains_key(&draft.meta.name))
    }

    pub(super) fn claim_or_draft(&self, name: &str) -> Option<&Arc<Claim>> {
        self.cluster.claims.get(name).or_else(|| self.provisioning.drafts.get(name))
    }

    pub(super) fn instance_id<'a>(&'a self, claim: &'a Claim) -> Option<&'a ProviderId> {
        claim.provider_id().or_else(|| self.claims.get(&claim.meta.name)?.instance.as_ref())
    }

    pub(super) fn instance_of(&self, claim: &Claim) -> Option<&Instance> {
        self.inventory.get(self.instance_id(claim)?)
    }

    /// Whether it is being deleted, or is about to be.
    pub(super) fn is_doomed(&self, claim: &Claim) -> bool {
        claim.meta.is_deleting()
            || self.claims.get(&claim.meta.name).is_some_and(|memory| memory.doom.is_some())
    }

    /// Whether it is doomed, or will be once its replacement is ready.
    pub(super) fn is_leaving(&self, claim: &Claim) -> bool {
        self.is_doomed(claim)
            || self.claims.get(&claim.meta.name).is_some_and(|memory| memory.leaves_in.is_some())
    }

    /// Has a claim deleted, and its pods planned again.
    pub(super) fn doom(&mut self, name: &SmolStr, cause: Notice) {
        let Some(claim) = self.claim_or_draft(name).filter(|claim| !self.is_doomed(claim)).cloned() else {
            return;
        };
        tracing::info!(claim = %name, reason = %cause.reason, "deleting a NodeClaim: {}", cause.message);
        self.metrics.claim_disrupted(&claim, &cause.reason);
        self.memory(name).doom = Some(cause);
        self.agenda.wake(Task::Claim(name.clone()));
        self.wake_launch_and_move_of(name);
        self.plan_without(&claim);
    }

    /// Dooms a claim that never became a working node, and holds that against nodes like it.
    pub(super) fn give_up(&mut self, claim: &Claim, cause: Notice) {
        if !self.is_doomed(claim) {
            self.warn(Kind::NodeClaim, &claim.meta, &cause.reason, &cause.message);
            self.note_failed(claim, &cause);
            self.doom(&claim.meta.name, cause);
        }
    }

    /// Dooms a claim whose instance the cloud has ended, or is about to.
    pub(super) fn lose(&mut self, claim: &Claim, cause: Notice) {
        if !claim.is_initialized() {
            self.give_up(claim, cause);
        } else if !self.is_doomed(claim) {
            self.note_lost(claim, &cause);
            self.doom(&claim.meta.name, cause);
        }
    }

    pub(super) fn wake_launch_and_move_of(&mut self, name: &str) {
        let Some(memory) = self.claims.get(name) else { return };
        let moves = memory.leaves_in.map(|(number, _)| number).into_iter().chain(memory.arrives_in);
        for task in moves.map(Task::Move).chain(memory.launch.clone().map(Task::Launch)) {
            self.agenda.wake(task);
        }
    }

    pub(super) fn tend_claim(&mut self, name: &SmolStr) -> Step {
        let Some(claim) = self.cluster.claims.get(name).cloned() else { return WAIT };
        if !self.is_ours(&claim.spec.node.node_class_ref) {
            return WAIT;
        }
        self.resume_launch(&claim);
        // Nothing matters more than that an instance's owner is on record.
        if claim.provider_id().is_none() && self.instance_id(&claim).is_some() {
            self.write_claim_status(&claim)?;
        }
        self.check_suspect_instance(&claim)?;
        if claim.meta.is_deleting() {
            return self.terminate(&claim);
        }
        // A deadline belongs to one drain. On a claim that lives, it is left from one that never began.
        let mut patch = MetaPatch::new(&claim.meta);
        patch.finalizer(keys::FINALIZER, true).annotation(keys::TERMINATION_DEADLINE, None);
        self.patch(Kind::NodeClaim, name, patch.take())?;
        if !self.is_doomed(&claim) {
            self.enforce_deadlines(&claim)?;
        }
        if self.is_doomed(&claim) {
            if claim.is_initialized() && self.awaits_place_in_budget(name) {
                return self.wait_after(self.now, WRITE_POLL);
            }
            return Self::delete(Kind::NodeClaim, &claim.meta);
        }
        if claim.provider_id().is_none() {
            return self.await_instance(&claim);
        }
        self.write_claim_metadata(&claim)?;
        self.tend_node(&claim)?;
        self.write_claim_status(&claim)
    }

    pub(super) fn claim_stuck(&mut self, name: &SmolStr, failure: &Failure) {
        self.wake_launch_and_move_of(name);
        let Some(claim) = self.cluster.claims.get(name).cloned() else { return };
        if self.agenda.failures(&Task::Claim(name.clone())) > 2 {
            self.warn(Kind::NodeClaim, &claim.meta, "ReconcileFailed", &failure.to_string());
        } else {
            tracing::debug!(claim = %name, error = %failure, "failed, and will be tried again");
        }
    }

    pub(super) fn claim_gone(&mut self, claim: &Claim) {
        let name = &claim.meta.name;
        let memory = self.claims.remove(name).unwrap_or_default();
        self.provisioning.drafts.remove(name);
        memory.instance.as_ref().inspect(|id| _ = self.inventory.promised.remove(*id));
        if let Some(id) = claim.provider_id() {
            self.metrics.claim_terminated(claim, memory.terminate_asked.map(|asked| asked.first), self.now);
            if let Some(node) = self.cluster.node_of_instance(id) {
                self.agenda.wake(Task::Node(node.meta.name.clone()));
            }
        }
        // Its finalizer was lifted by somebody else, so an instance may be left.
        if memory.fate != Fate::Terminated && (claim.provider_id().is_some() || memory.instance.is_some()) {
            self.list_within(Duration::from_secs(1));
        }
        self.agenda.wake(Task::Class(claim.class().clone()));
        self.interruptions.wake_acknowledgements(&mut self.agenda);
        self.plan_soon();
        self.hurry_disruption();
    }
}
