//! A claim's turn, and what the engine remembers of a claim beyond what is stored.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::{NodeSpec, Stage};
use tenon_provider_api::{Instance, LaunchToken, Notice, ProviderId, SmolStr};

use super::collect::Fate;
use super::termination::Asked;
use super::writes::MetaPatch;
use super::{Engine, Failure, Step, Task, WAIT};
use crate::api::DisruptionReason;
use crate::api::keys::{self, condition};
use crate::state::{Claim, Kind};
use crate::time::{after, spoken};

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
    pub launch_failures: u32,
    pub launch_problem: Option<Notice>,
    pub throttled: bool,
    /// Its instance, from the verdict on. The claim's status follows.
    pub instance: Option<ProviderId>,
    pub launched_at: Option<Timestamp>,
    pub named: bool,
    /// The round whose nodes open together with it.
    pub cohort: Option<u64>,
    /// Since when only its cordon has kept it from being initialized.
    pub ready_at: Option<Timestamp>,
    /// Whether it waits for nothing but its cohort.
    pub can_open: bool,
    pub initialized_at: Option<Timestamp>,
    pub last_pod_event: Option<Timestamp>,
    pub fate: Fate,

    /// The move that removes it, or that waits for it as a replacement.
    pub leaves_in: Option<(u64, DisruptionReason)>,
    pub arrives_in: Option<u64>,
    /// The stage of that move until which it repels pods.
    pub turn: Option<Stage>,
    pub cooling_until: Timestamp,
    pub settled_until: Timestamp,
    pub unmovable_until: Timestamp,
    pub failed_moves: u32,

    /// Why it is about to be deleted.
    pub doom: Option<Notice>,
    /// A drain deadline sooner than its own `terminationGracePeriod` gives.
    pub forced_deadline: Option<Timestamp>,
    pub tainted_at: Option<Timestamp>,
    /// Whether the API server itself has shown its node to be drained.
    pub drain_confirmed: bool,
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
        self.nominations.host_gone(name);
        self.plan_now();
    }

    /// Dooms a claim that never became a working node, and holds that against its pool.
    pub(super) fn give_up(&mut self, claim: &Claim, cause: Notice) {
        if !self.is_doomed(claim) {
            self.warn(Kind::NodeClaim, &claim.meta, &cause.reason, &cause.message);
            self.note_failed(claim, &cause);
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
        self.patch(
            Kind::NodeClaim,
            name,
            MetaPatch::new(&claim.meta).finalizer(keys::FINALIZER, true).take(),
        )?;
        self.enforce_deadlines(&claim);
        if self.is_doomed(&claim) {
            self.write_drain_deadline(&claim)?;
            return Self::delete(Kind::NodeClaim, &claim.meta);
        }
        if claim.provider_id().is_none() {
            return self.await_instance(&claim);
        }
        self.write_claim_metadata(&claim)?;
        self.tend_node(&claim)?;
        self.write_claim_status(&claim)
    }

    fn enforce_deadlines(&mut self, claim: &Claim) {
        let name = &claim.meta.name;
        if let Some(lifetime) = claim.spec.node.expire_after.get()
            && self.reached(after(claim.meta.created, lifetime))
        {
            let message = format!("it is older than its expireAfter, {}", claim.spec.node.expire_after);
            return self.doom(name, Notice::new("Expired", message));
        }
        let node_is_unreadable = claim
            .status
            .node_name
            .as_ref()
            .is_some_and(|node| self.cluster.malformed.contains_key(&(Kind::Node, node.clone())));
        let node_deleted = match self.cluster.node_of(claim) {
            Some(node) => node.meta.is_deleting(),
            None => claim.is(condition::REGISTERED) && !node_is_unreadable,
        };
        if node_deleted {
            return self.doom(name, Notice::new("NodeDeleted", "its Node was deleted"));
        }

        let conditions = &claim.status.conditions;
        let memory = self.claims.entry(name.clone()).or_default();
        let (stage, reason, start, limit) = if claim.provider_id().is_none() {
            // Another claim would stand in the same queue, and an open attempt must be settled anyway.
            if memory.throttled || memory.launch.is_some() || memory.launch_problem.is_none() {
                return;
            }
            (condition::LAUNCHED, "LaunchTimeout", claim.meta.created, self.options.launch_timeout)
        } else if let Some(registered) = conditions.true_since(condition::REGISTERED) {
            (condition::INITIALIZED, "InitializationTimeout", registered, self.options.initialization_timeout)
        } else {
            let launched = conditions.true_since(condition::LAUNCHED).unwrap_or(claim.meta.created);
            (condition::REGISTERED, "RegistrationTimeout", launched, self.options.registration_timeout)
        };
        let overdue = !claim.is(stage) && self.reached(after(start, limit));
        if overdue && !self.is_about_to_pass(claim, stage) {
            let cause = conditions.get(stage).map_or("", |condition| &condition.message);
            let message = format!(
                "NodeClaim {name} was not {} within {}: {cause}",
                stage.to_lowercase(),
                spoken(limit)
            );
            self.give_up(claim, Notice::new(reason, message));
        }
    }

    /// Whether only the controller's own writes are missing, as after it was down for a while.
    fn is_about_to_pass(&self, claim: &Claim, stage: &str) -> bool {
        self.cluster.node_of(claim).is_some_and(|node| {
            stage == condition::REGISTERED || super::lifecycle::not_initialized(claim, node).is_none()
        })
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

    pub(super) fn write_drain_deadline(&mut self, claim: &Claim) -> Step {
        let Some(deadline) = self.drain_deadline(claim) else { return Continue(()) };
        let text = deadline.to_string();
        let patch = MetaPatch::new(&claim.meta).annotation(keys::TERMINATION_DEADLINE, Some(&text)).take();
        self.patch(Kind::NodeClaim, &claim.meta.name, patch)
    }

    pub(super) fn drain_deadline(&self, claim: &Claim) -> Option<Timestamp> {
        let grace_period = claim.spec.node.termination_grace_period.as_ref().and_then(|period| period.get());
        let own = claim.meta.deleted.zip(grace_period).map(|(deleted, period)| after(deleted, period));
        let forced = self.claims.get(&claim.meta.name).and_then(|memory| memory.forced_deadline);
        [claim.meta.termination_deadline(), own, forced]
            .into_iter()
            .flatten()
            .min()
            .map(crate::time::whole_seconds)
    }
}
