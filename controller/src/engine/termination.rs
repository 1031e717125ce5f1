//! Ending a claim: taint, drain, wait for volumes, terminate, and lift the finalizers.

use std::collections::BTreeSet;
use std::time::Duration;

use tenon_planner::k8s;
use tenon_provider_api::{Notice, SmolStr, Taint, Termination};

use super::binding::RESERVED;
use super::collect::Fate;
use super::lifecycle::patch_taints;
use super::writes::MetaPatch;
use super::{Call, Engine, Read, Severity, Step, WAIT, call};
use crate::api::Conditions;
use crate::api::keys::{self, condition};
use crate::state::{Claim, Kind, Node};
use crate::time::{after, backoff};

/// How long a node lives at least once it is tainted and excluded from load balancers. They need the
/// time to let go of it, and a pod that the scheduler had already placed may still be bound.
const SHORTEST_DRAIN: Duration = Duration::from_secs(5);
const FIRST_POLL: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(15);

impl Engine {
    pub(super) fn terminate(&mut self, claim: &Claim) -> Step {
        let name = &claim.meta.name;
        self.interruptions.wake_acknowledgements(&mut self.agenda);
        // An open attempt may yet give it an instance.
        if !claim.meta.has_finalizer(keys::FINALIZER) || self.memory(name).launch.is_some() {
            return WAIT;
        }
        let node = self.cluster.node_of(claim).cloned();
        if claim.provider_id().is_some()
            && matches!(self.memory(name).fate, Fate::Alive | Fate::Suspect)
            && self.memory(name).terminate_asked.is_none()
        {
            match &node {
                Some(node) => self.empty_node(claim, node)?,
                None if self.node_is_unreadable(claim) => self.wait_after(self.now, LONGEST_POLL)?,
                None => self.confirm([self.node_read(claim)])?,
            }
        }
        if claim.provider_id().is_some() && self.memory(name).fate != Fate::Terminated {
            return self.terminate_instance(claim);
        }
        if let Some(node) = &node {
            self.remove_node(node)?;
        }
        self.patch(
            Kind::NodeClaim,
            name,
            MetaPatch::new(&claim.meta).finalizer(keys::FINALIZER, false).take(),
        )
    }

    pub(super) fn remove_node(&self, node: &Node) -> Step {
        Self::delete(Kind::Node, &node.meta)?;
        self.patch(
            Kind::Node,
            &node.meta.name,
            MetaPatch::new(&node.meta).finalizer(keys::FINALIZER, false).take(),
        )
    }

    /// Goes on once nothing on the node needs its instance any more.
    fn empty_node(&mut self, claim: &Claim, node: &Node) -> Step {
        let (name, now) = (&claim.meta.name, self.now);
        self.write_drain_deadline(claim)?;
        let mut patch =
            MetaPatch::new(&node.meta).label(keys::EXCLUDE_FROM_LOAD_BALANCERS, "karpenter").take();
        patch_taints(&mut patch, node, &[Taint::DISRUPTED], &[RESERVED]);
        self.patch(Kind::Node, &node.meta.name, patch)?;
        if node.meta.has_finalizer(keys::FINALIZER) {
            Self::delete(Kind::Node, &node.meta)?;
        }
        let excluded_at = *self.memory(name).excluded_at.get_or_insert(now);
        let pods = Read::PodsOn(node.meta.name.clone());
        // A protection that the watch has yet to bring must hold too.
        if !self.memory(name).pods_read {
            self.confirm([pods.clone()])?;
            self.memory(name).pods_read = true;
        }

        let deadline = self.drain_deadline(claim);
        if let Some(deadline) = deadline {
            let message = format!("Pods that remain at {deadline} are deleted, whatever protects them");
            self.tell_both(claim, Severity::Warning, "TerminationGracePeriodExpiring", &message);
        }
        let overdue = deadline.is_some_and(|deadline| self.reached(deadline));
        if let Some(waiting) = self.drain(node, deadline) {
            return self.write_progress(claim, |conditions| {
                conditions.set_waiting(condition::DRAINED, &waiting, now)
            });
        }
        if overdue || !claim.is(condition::REGISTERED) {
            return self.confirm([pods]);
        }
        self.wait_after(excluded_at, SHORTEST_DRAIN)?;
        let Some(volume) = self.volume_to_detach(node) else { return self.confirm([pods]) };
        let waiting =
            Notice::new("AwaitingVolumeDetachment", format!("the volume {volume} is still attached"));
        self.tell(Kind::Node, &node.meta, Severity::Normal, &waiting.reason, &waiting.message);
        self.write_progress(claim, |conditions| {
            conditions.set_true(condition::DRAINED, now);
            conditions.set_waiting(condition::VOLUMES_DETACHED, &waiting, now);
        })
    }

    /// The volumes of pods that stay to the end never detach, and are not waited for.
    fn volume_to_detach(&self, node: &Node) -> Option<SmolStr> {
        let claims = self.cluster.pods_on(&node.meta.name).flat_map(|pod| &pod.volume_claims);
        let volume_of = |claim| match self.cluster.storage.claims.get(claim)? {
            k8s::Claim::Bound { volume, .. } => Some(volume),
            _ => None,
        };
        let staying: BTreeSet<&SmolStr> = claims.filter_map(volume_of).collect();
        let attached = self.cluster.attachments_on(&node.meta.name);
        attached
            .filter_map(|held| held.source.persistent_volume_name.clone())
            .find(|volume| !staying.contains(volume))
    }

    /// Ends the turn, with a write if the conditions change.
    fn write_progress(&self, claim: &Claim, update: impl FnOnce(&mut Conditions)) -> Step {
        let mut status = claim.status.clone();
        update(&mut status.conditions);
        self.write_status(Kind::NodeClaim, &claim.meta.name, &claim.status, &status)?;
        WAIT
    }

    fn terminate_instance(&mut self, claim: &Claim) -> Step {
        let (name, now) = (&claim.meta.name, self.now);
        let memory = self.memory(name);
        let Some(asked) = memory.terminate_asked else {
            memory.terminate_asked = Some(Asked { first: now, last: now, times: 0 });
            return claim.provider_id().map_or(WAIT, |id| call(Call::Terminate(id.clone())));
        };
        if asked.times == 0
            || self.reached(after(asked.last, backoff(FIRST_POLL, LONGEST_POLL, asked.times - 1)))
        {
            return claim.provider_id().map_or(WAIT, |id| call(Call::Terminate(id.clone())));
        }
        self.write_progress(claim, |conditions| {
            for done in [condition::DRAINED, condition::VOLUMES_DETACHED, condition::INSTANCE_TERMINATING] {
                conditions.set_true(done, now);
            }
        })
    }

    pub(super) fn terminating(&mut self, name: &SmolStr, progress: Termination) {
        let Some(memory) = self.claims.get_mut(name) else { return };
        if let Some(asked) = &mut memory.terminate_asked {
            (asked.last, asked.times) = (self.now, asked.times + 1);
        }
        if progress == Termination::Gone {
            memory.fate = Fate::Terminated;
            if let Some(id) = self.cluster.claims.get(name).and_then(|claim| claim.provider_id()) {
                tracing::info!(claim = %name, instance = %id, "terminated an instance");
                self.inventory.terminated(id, self.now);
            }
        }
    }
}

/// When the provider was asked to terminate an instance, and how often it has answered.
#[derive(Clone, Copy)]
pub struct Asked {
    pub first: jiff::Timestamp,
    last: jiff::Timestamp,
    times: u32,
}
