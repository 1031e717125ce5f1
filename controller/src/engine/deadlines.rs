//! What ends a claim without a move: its age, the deletion of its Node, or a start that takes too long.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::Notice;

use super::startup::Lack;
use super::{Engine, Step};
use crate::api::keys::condition::{INITIALIZED, LAUNCHED, REGISTERED};
use crate::state::{Claim, Kind};
use crate::time::{after, spoken};

fn timed_out(claim: &Claim, reason: &str, stage: &str, limit: Duration) -> Notice {
    let cause = claim.status.conditions.get(stage).map_or("", |condition| &condition.message);
    let (name, stage, limit) = (&claim.meta.name, stage.to_lowercase(), spoken(limit));
    Notice::new(reason, format!("NodeClaim {name} was not {stage} within {limit}: {cause}"))
}

impl Engine {
    /// Dooms the claim if it is due. Ends the turn only for a read.
    pub(super) fn enforce_deadlines(&mut self, claim: &Claim) -> Step {
        let name = &claim.meta.name;
        if let Some(lifetime) = claim.spec.node.expire_after.get()
            && self.reached(after(claim.meta.created, lifetime))
            && self.await_watches().is_continue()
        {
            let message = format!("it is older than its expireAfter, {}", claim.spec.node.expire_after);
            self.doom(name, Notice::new("Expired", message));
        } else if self.node_is_deleted(claim)? {
            self.doom(name, Notice::new("NodeDeleted", "its Node was deleted"));
        } else if claim.provider_id().is_none() {
            self.enforce_launch_timeout(claim);
        } else if !claim.is(REGISTERED) {
            self.enforce_registration_timeout(claim)?;
        } else if !claim.is(INITIALIZED) {
            self.enforce_initialization_timeout(claim)?;
        }
        Continue(())
    }

    fn node_is_deleted(&self, claim: &Claim) -> Step<bool> {
        match self.cluster.node_of(claim) {
            Some(node) => Continue(node.meta.is_deleting()),
            None if !claim.is(REGISTERED) || self.node_is_unreadable(claim) => Continue(false),
            None => self.confirm([self.node_read(claim)]).map_continue(|()| true),
        }
    }

    pub(super) fn node_is_unreadable(&self, claim: &Claim) -> bool {
        let name = claim.status.node_name.clone();
        name.is_some_and(|name| self.cluster.malformed.contains_key(&(Kind::Node, name)))
    }

    fn enforce_launch_timeout(&mut self, claim: &Claim) {
        let (limit, memory) = (self.options.launch_timeout, self.memory(&claim.meta.name));
        // An open attempt must have its verdict anyway.
        let is_refused = memory.launch_problem.is_some() && !memory.is_queued && memory.launch.is_none();
        if is_refused && self.reached(after(claim.meta.created, limit)) {
            self.give_up(claim, timed_out(claim, "LaunchTimeout", LAUNCHED, limit));
        }
    }

    fn enforce_registration_timeout(&mut self, claim: &Claim) -> Step {
        let limit = self.options.registration_timeout;
        let launched = claim.status.conditions.true_since(LAUNCHED).unwrap_or(claim.meta.created);
        if self.reached(after(launched, limit)) && self.cluster.node_of(claim).is_none() {
            self.confirm([self.node_read(claim)])?;
            self.give_up(claim, timed_out(claim, "RegistrationTimeout", REGISTERED, limit));
        }
        Continue(())
    }

    /// A node that is of some use stays, and plans take it as it is from here on.
    fn enforce_initialization_timeout(&mut self, claim: &Claim) -> Step {
        let (name, limit) = (&claim.meta.name, self.options.initialization_timeout);
        if !self.reached(self.startup_deadline(claim).unwrap_or(Timestamp::MAX)) {
            return Continue(());
        }
        let Some(lack) = self.cluster.node_of(claim).and_then(|node| self.lack(claim, node)) else {
            return Continue(());
        };
        let cause = timed_out(claim, "InitializationTimeout", INITIALIZED, limit);
        let last_used = self.memory(name).last_pod_event.unwrap_or_default();
        if self.cluster.runs_workloads(claim)
            || self.cluster.is_protected(claim)
            || !self.reached(after(last_used, limit))
        {
            if self.events.is_news((&claim.meta.uid, "in use"), self.now, Duration::from_hours(1)) {
                let message = format!("{}. It stays while it is in use or protected", cause.message);
                self.warn(Kind::NodeClaim, &claim.meta, &cause.reason, &message);
            }
            if self.seats.any_on(name) {
                if let Lack::Resource(resource) = &lack {
                    self.learn_missing_resource(claim, resource);
                }
                self.seats.host_gone(name);
                self.wake_launch_and_move_of(name);
                self.plan_now();
            }
            return Continue(());
        }
        self.confirm(self.machine_reads(claim))?;
        // Nodes that lack a device are sound for every pod that needs none.
        if matches!(&lack, Lack::Resource(resource) if self.learn_missing_resource(claim, resource)) {
            self.warn(Kind::NodeClaim, &claim.meta, &cause.reason, &cause.message);
            self.doom(name, cause);
        } else {
            self.give_up(claim, cause);
        }
        Continue(())
    }
}
