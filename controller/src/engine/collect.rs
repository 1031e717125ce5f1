//! Comparing the cloud's instances with the cluster's claims, and collecting what has no partner.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::Continue;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::{Instance, InstanceState, Notice, ProviderId, SmolStr, Taint, Termination};

use super::{Call, Engine, Read, Step, Task, WAIT, call};
use crate::api::keys::condition;
use crate::state::{Claim, Kind};
use crate::time::after;

const LIST_INTERVAL: Duration = Duration::from_mins(4);
/// While something may have died or may be an orphan.
const WATCHFUL_INTERVAL: Duration = Duration::from_secs(20);
/// Another autoscaler that is handing over may still be recording a younger instance.
const ORPHAN_AGE: Duration = Duration::from_secs(30);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// What is known of a claim's instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Alive,
    /// A listing lacked it, or showed it ending. A second look decides.
    Suspect,
    /// It runs no pods any more.
    Dead,
    Terminated,
}

#[derive(Default)]
pub struct Inventory {
    instances: BTreeMap<ProviderId, Instance>,
    ever_listed: BTreeSet<ProviderId>,
    /// Instances that verdicts gave to claims which still exist.
    pub promised: BTreeSet<ProviderId>,
    /// When the latest listing was asked for, and when the latest one that came back was.
    asked: Timestamp,
    listed: Option<Timestamp>,
    wanted_by: Option<Timestamp>,
    /// Instances that this process saw to their end, and when.
    ended: BTreeMap<ProviderId, Timestamp>,
    /// Instances that are known to have no claim, and when each was last asked to terminate.
    orphans: BTreeMap<ProviderId, Option<Timestamp>>,
    /// Nodes with no claim: when their instance was last looked for, and whether it was there.
    unclaimed: BTreeMap<SmolStr, (Timestamp, bool)>,
    swept: Timestamp,
}

impl Inventory {
    pub fn get(&self, id: &ProviderId) -> Option<&Instance> {
        self.instances.get(id)
    }

    pub fn add(&mut self, instance: Instance) {
        self.instances.insert(instance.id.clone(), instance);
    }

    pub fn terminated(&mut self, id: &ProviderId, now: Timestamp) {
        self.instances.remove(id);
        self.orphans.remove(id);
        self.ended.insert(id.clone(), now);
    }
}

fn is_up(instance: &Instance) -> bool {
    matches!(instance.state, InstanceState::Starting | InstanceState::Running)
}

impl Engine {
    pub(super) fn list_within(&mut self, wait: Duration) {
        let by = after(self.now, wait);
        self.inventory.wanted_by = Some(self.inventory.wanted_by.map_or(by, |earlier| earlier.min(by)));
        self.agenda.wake(Task::List);
    }

    /// Whether a claim has an instance but no Ready node that would vouch for it.
    fn is_unvouched(&self, claim: &Claim) -> bool {
        self.instance_id(claim).is_some() && !self.cluster.node_of(claim).is_some_and(|node| node.is_ready())
    }

    pub(super) fn list_instances(&mut self) -> Step {
        if let Some(listed) = self.inventory.listed {
            let due = match self
                .claims_and_drafts()
                .filter(|claim| self.is_unvouched(claim))
                .map(|claim| claim.meta.created)
                .min()
            {
                Some(oldest) => after(listed.max(oldest), WATCHFUL_INTERVAL),
                None => after(listed, LIST_INTERVAL),
            };
            if !self.reached(self.inventory.wanted_by.map_or(due, |wanted| wanted.min(due))) {
                return WAIT;
            }
        }
        (self.inventory.asked, self.inventory.wanted_by) = (self.now, None);
        call(Call::List)
    }

    pub(super) fn listed(&mut self, instances: Vec<Instance>) {
        let asked = self.inventory.asked;
        let listed: BTreeMap<ProviderId, Instance> =
            instances.into_iter().map(|held| (held.id.clone(), held)).collect();
        let mut known = std::mem::take(&mut self.inventory.instances);
        let mut ever_listed = BTreeSet::new();
        for claim in self.claims_and_drafts().cloned().collect::<Vec<_>>() {
            let Some(id) = self.instance_id(&claim).cloned() else { continue };
            let (name, before) = (&claim.meta.name, known.remove(&id));
            let launched = claim.status.conditions.true_since(condition::LAUNCHED).unwrap_or(self.now);
            let seen = listed.contains_key(&id) || self.inventory.ever_listed.contains(&id);
            let should_show =
                seen || after(launched, self.provider.listing_lag + Duration::from_secs(1)) < asked;
            let down = listed.get(&id).map_or(should_show, |instance| !is_up(instance));
            if down && self.is_unvouched(&claim) && self.memory(name).fate == Fate::Alive {
                self.memory(name).fate = Fate::Suspect;
            }
            if down || listed.get(&id) != before.as_ref() {
                self.agenda.wake(Task::Claim(name.clone()));
            }
            ever_listed.extend(seen.then(|| id.clone()));
            self.inventory.instances.extend(before.map(|instance| (id, instance)));
        }
        // Orphans that are being terminated are seen to their end, listed or not.
        self.inventory
            .instances
            .extend(known.into_iter().filter(|(id, _)| self.inventory.orphans.contains_key(id)));
        self.agenda.wake(Task::FindOrphans);
        self.inventory.instances.extend(listed);
        self.inventory.ended.retain(|_, at| after(*at, self.provider.listing_lag + LIST_INTERVAL) > asked);
        (self.inventory.ever_listed, self.inventory.listed) = (ever_listed, Some(asked));
    }

    pub(super) fn check_suspect_instance(&mut self, claim: &Claim) -> Step {
        let memory = self.memory(&claim.meta.name);
        match claim.provider_id() {
            Some(id) if memory.fate == Fate::Suspect && memory.terminate_asked.is_none() => {
                call(Call::Get(id.clone()))
            }
            _ => Continue(()),
        }
    }

    pub(super) fn instance_checked(&mut self, name: &SmolStr, instance: Option<Instance>) {
        let Some(claim) = self.cluster.claims.get(name).cloned() else { return };
        if let Some(instance) = instance.filter(is_up) {
            self.memory(name).fate = Fate::Alive;
            return self.inventory.add(instance);
        }
        self.memory(name).fate = Fate::Dead;
        if claim.is(condition::REGISTERED) {
            self.lose(&claim, Notice::new("InstanceGone", "its instance has stopped or was terminated"));
        } else {
            let id = claim.provider_id().map_or("", ProviderId::short);
            self.give_up(
                &claim,
                Notice::new("InstanceDied", format!("the instance {id} ended before it joined the cluster")),
            );
        }
    }

    /// Whether an instance has an owner that the cluster's index does not show.
    pub(super) fn is_promised(&self, id: &ProviderId) -> bool {
        self.inventory.promised.contains(id)
            || self.cluster.malformed.values().any(|object| object.provider_id.as_ref() == Some(id))
    }

    fn has_no_owner(&self, instance: &Instance) -> bool {
        !instance.token.as_ref().is_some_and(|token| self.launches.is_open(token))
            && self.cluster.claim_of_instance(&instance.id).is_none()
            && !self.is_promised(&instance.id)
    }

    /// One read of the claims serves for all the instances that seem to have none.
    pub(super) fn find_orphans(&mut self) -> Step {
        let Inventory { instances, orphans, ended, .. } = &self.inventory;
        let unowned = instances.values().filter(|it| self.has_no_owner(it) && !orphans.contains_key(&it.id));
        let orphan_from =
            |it: &Instance| if it.token.is_some() { self.now } else { after(it.launched_at, ORPHAN_AGE) };
        let (due, young): (Vec<_>, Vec<_>) = unowned.partition(|it| orphan_from(it) <= self.now);
        if due.iter().any(|it| it.state != InstanceState::Terminating && !ended.contains_key(&it.id)) {
            self.confirm([Read::All(Kind::NodeClaim)])?;
        }
        let next = young.into_iter().map(orphan_from).min();
        for id in due.into_iter().map(|it| it.id.clone()).collect::<Vec<_>>() {
            self.inventory.orphans.insert(id.clone(), None);
            self.agenda.wake(Task::Orphan(id));
        }
        next.map_or(WAIT, |next| self.wait_after(next, Duration::ZERO))
    }

    pub(super) fn terminate_orphan(&mut self, id: &ProviderId) -> Step {
        if !self.inventory.get(id).is_some_and(|instance| self.has_no_owner(instance)) {
            self.inventory.orphans.remove(id);
        }
        let Some(&asked) = self.inventory.orphans.get(id) else { return WAIT };
        if let Some(asked) = asked {
            self.wait_after(asked, Duration::from_secs(5))?;
        }
        call(Call::Terminate(id.clone()))
    }

    pub(super) fn orphan_terminating(&mut self, id: &ProviderId, progress: Termination) {
        let first_time = self.inventory.orphans.insert(id.clone(), Some(self.now)).flatten().is_none();
        if first_time && !self.inventory.ended.contains_key(id) {
            tracing::warn!(instance = %id, "terminating an instance that has no NodeClaim");
        }
        if progress == Termination::Gone {
            self.inventory.terminated(id, self.now);
            if let Some(node) = self.cluster.node_of_instance(id) {
                self.agenda.wake(Task::Node(node.meta.name.clone()));
            }
        }
    }

    /// Removes a Node of this provider's that has neither a claim nor an instance.
    pub(super) fn tend_unclaimed_node(&mut self, name: &SmolStr) -> Step {
        let node = self
            .cluster
            .nodes
            .get(name)
            .filter(|node| node.meta.labels.contains_key(&*self.provider.node_class.label()));
        let unclaimed = node.and_then(|node| Some((node, node.provider_id.as_ref()?)));
        let unclaimed =
            unclaimed.filter(|(_, id)| self.cluster.claim_of_instance(id).is_none() && !self.is_promised(id));
        let Some((node, id)) = unclaimed.map(|(node, id)| (node.clone(), id.clone())) else {
            self.inventory.unclaimed.remove(name);
            return WAIT;
        };
        let last_look = self.inventory.unclaimed.get(name).copied();
        if self.inventory.ended.contains_key(&id) || last_look.is_some_and(|(_, found)| !found) {
            return self.remove_node(&node);
        }
        if node.is_ready() && !node.meta.is_deleting() && !node.has_taint(&Taint::UNREGISTERED) {
            return WAIT;
        }
        self.wait_after(node.meta.created, self.provider.listing_lag + WATCHFUL_INTERVAL)?;
        if let Some((looked, _)) = last_look {
            self.wait_after(looked, WATCHFUL_INTERVAL)?;
        }
        call(Call::Get(id))
    }

    pub(super) fn node_checked(&mut self, name: &SmolStr, found: bool) {
        self.inventory.unclaimed.insert(name.clone(), (self.now, found));
    }

    pub(super) fn sweep(&mut self) -> Step {
        self.wait_after(self.inventory.swept, SWEEP_INTERVAL)?;
        self.inventory.swept = self.now;
        let classes = self.cluster.classes.values().map(|class| class.for_provider()).collect();
        call(Call::Sweep(classes, self.launches.unsettled().cloned().collect()))
    }
}
