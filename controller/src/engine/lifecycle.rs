//! From a launched claim to an initialized node, and the claim's status all the way.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};
use tenon_provider_api::{CapacityType, Labels, Notice, Resources, SmolStr, Taint, labels};

use super::binding::{RESERVED, is_cordoned};
use super::disruption::AVOID;
use super::writes::MetaPatch;
use super::{Call, Engine, Step, Task, WAIT, call};
use crate::api::keys::{self, condition};
use crate::api::{ConditionStatus, NodeClaimStatus};
use crate::state::{Claim, Kind, Node};
use crate::time::{after, whole_seconds};

const POD_EVENT_INTERVAL: Duration = Duration::from_secs(10);

/// Adds to a Node's patch the taints that it lacks, and removes those that it should not have.
pub fn patch_taints(patch: &mut Value, node: &Node, add: &[Taint], remove: &[Taint]) {
    let is =
        |held: &core::Taint, taint: &Taint| held.key == taint.key && held.effect == taint.effect.as_str();
    let kept: Vec<_> =
        node.stored_taints.iter().filter(|held| !remove.iter().any(|taint| is(held, taint))).collect();
    let added: Vec<_> = add.iter().filter(|taint| !kept.iter().any(|held| is(held, taint))).collect();
    if kept.len() < node.stored_taints.len() || !added.is_empty() {
        patch["spec"]["taints"] =
            kept.iter().map(|held| json!(held)).chain(added.iter().map(|new| json!(new))).collect();
    }
}

/// An instance type also states its attach limits as resources, which no node reports.
fn as_a_node_reports(resources: &Resources) -> Resources {
    resources
        .iter()
        .filter(|(name, amount)| *amount != 0 && !name.starts_with("attachable-volumes-"))
        .collect()
}

impl Engine {
    /// The labels that a launched claim's node has, as far as they are known.
    pub(super) fn launched_labels(&self, claim: &Claim) -> Labels {
        let mut labels =
            self.type_of(claim).map(|instance_type| instance_type.labels.clone()).unwrap_or_default();
        labels.extend(self.labels_to_launch_with(claim));
        labels.extend(self.instance_of(claim).into_iter().flat_map(|instance| instance.labels.clone()));
        labels
    }

    pub(super) fn write_claim_metadata(&mut self, claim: &Claim) -> Step {
        let mut patch = MetaPatch::new(&claim.meta);
        if claim.meta.annotation(keys::LAUNCH_ATTEMPT).is_some() {
            // After a restart, the first listing and the first resolution bring what is missing.
            let Some(instance) =
                self.instance_of(claim).filter(|_| self.awaited_since(claim.class()).is_none())
            else {
                return WAIT;
            };
            patch
                .label(labels::INSTANCE_TYPE, &instance.instance_type)
                .annotation(keys::LAUNCH_ATTEMPT, None);
            self.launched_labels(claim).iter().for_each(|(key, value)| _ = patch.label(key, value));
        }
        self.relabel_ended_reservation(&mut patch, claim);
        self.restamp(&mut patch, claim);
        if self.claims.get(&claim.meta.name).is_some_and(|memory| memory.named) {
            patch.annotation(&self.named_annotation(), Some("true"));
        }
        self.patch(Kind::NodeClaim, &claim.meta.name, patch.take())?;
        self.memory(&claim.meta.name).planned = None;
        Continue(())
    }

    /// An instance whose reservation has ended runs on as an on-demand one.
    fn relabel_ended_reservation(&self, patch: &mut MetaPatch, claim: &Claim) {
        let capacity_type = |labels: &Labels| CapacityType::from_label(labels.get(labels::CAPACITY_TYPE)?);
        let Some(instance) = self.instance_of(claim) else { return };
        if capacity_type(&instance.labels) != Some(CapacityType::OnDemand)
            || capacity_type(patch.held_labels()) != Some(CapacityType::Reserved)
        {
            return;
        }
        patch.label(labels::CAPACITY_TYPE, CapacityType::OnDemand.as_str());
        let described =
            self.type_of(claim).map(|instance_type| instance_type.labels.clone()).unwrap_or_default();
        let choices = self
            .last_good_class(claim.class())
            .map(|class| class.label_choices.as_slice())
            .unwrap_or_default();
        for key in self
            .provider
            .well_known_labels
            .iter()
            .filter(|key| key.starts_with(&*self.provider.node_class.group))
        {
            let still_true = instance.labels.contains_key(key) || described.contains_key(key);
            if !still_true && !described.is_empty() && !choices.iter().any(|choice| choice.key == *key) {
                patch.remove_label(key);
            }
        }
    }

    pub(super) fn tend_node(&mut self, claim: &Claim) -> Step {
        let Some(node) = self.cluster.node_of(claim).cloned() else { return Continue(()) };
        let mut patch = MetaPatch::new(&node.meta);
        let (mut add, mut remove, mut cordon) = (Vec::new(), Vec::new(), None);
        if !claim.is(condition::REGISTERED) && !is_owned_by(&node, claim) {
            claim.meta.labels.iter().for_each(|(key, value)| _ = patch.label(key, value));
            for (key, value) in claim.meta.annotations.iter().filter(|(key, _)| !key.starts_with("tenon.sh/"))
            {
                patch.annotation(key, Some(value));
            }
            patch
                .label(labels::REGISTERED, "true")
                .finalizer(keys::FINALIZER, true)
                .owner("NodeClaim", &claim.meta);
            if node.meta.label(labels::DO_NOT_SYNC_TAINTS) != Some("true") {
                add.extend(claim.spec.node.taints.iter().chain(&claim.spec.node.startup_taints).cloned());
            }
            remove.push(Taint::UNREGISTERED);
            cordon = self.needs_cordon(claim, &node).then_some(true);
            if !node.has_taint(&Taint::UNREGISTERED) {
                let message = format!(
                    "Its Node joined without the taint {}, so pods could land on it too early",
                    Taint::UNREGISTERED
                );
                self.warn(Kind::NodeClaim, &claim.meta, "UnregisteredTaintMissing", &message);
            }
        } else if !is_cordoned(&node) || self.may_uncordon(claim, &node) {
            cordon = is_cordoned(&node).then_some(false);
            patch.annotation(keys::CORDONED, None);
            if self.lack(claim, &node).is_none() {
                patch.label(labels::INITIALIZED, "true");
                if is_cordoned(&node) && !self.is_reserved(&claim.meta.name) {
                    self.reserve(&claim.meta.name, true);
                }
            }
        }
        self.relabel_ended_reservation(&mut patch, claim);
        let is_closed =
            self.is_leaving(claim) || node.has_taint(&Taint::DISRUPTED) && !self.take_back_room(claim);
        if is_closed { &mut add } else { &mut remove }.push(Taint::DISRUPTED);
        if self.repels_pods(&claim.meta.name) { &mut add } else { &mut remove }.push(AVOID);
        if self.is_reserved(&claim.meta.name) { &mut add } else { &mut remove }.push(RESERVED);
        let mut patch = patch.take();
        if let Some(cordon) = cordon {
            patch["metadata"]["annotations"][keys::CORDONED] = cordon.then_some("true").into();
            patch["spec"]["unschedulable"] = cordon.then_some(true).into();
            // The node lifecycle controller would see to the taint, but at its own pace.
            if cordon { &mut add } else { &mut remove }.push(Taint::CORDON);
        }
        patch_taints(&mut patch, &node, &add, &remove);
        self.patch(Kind::Node, &node.meta.name, patch)?;

        self.gate_is_written(&claim.meta.name);
        let (now, leaving) = (self.now, self.is_leaving(claim));
        let memory = self.memory(&claim.meta.name);
        let was_tainted = memory.tainted_at.is_some();
        memory.tainted_at = leaving.then(|| memory.tainted_at.unwrap_or(now));
        if leaving && !was_tainted {
            self.wake_launch_and_move_of(&claim.meta.name);
        }
        self.learn_from(claim, &node);
        self.agenda.wake(Task::NameInstance(claim.meta.name.clone()));
        Continue(())
    }

    pub(super) fn write_claim_status(&mut self, claim: &Claim) -> Step {
        let status = self.wanted_status(claim);
        self.write_status(Kind::NodeClaim, &claim.meta.name, &claim.status, &status)
    }

    pub(super) fn wanted_status(&mut self, claim: &Claim) -> NodeClaimStatus {
        let mut status = claim.status.clone();
        self.note_launch(claim, &mut status);
        if !claim.meta.is_deleting() && status.provider_id.is_some() {
            self.note_node(claim, &mut status);
            self.note_drift(claim, &mut status.conditions);
            self.note_quiet(claim, &mut status);
            match self.claims.get(&claim.meta.name).and_then(|memory| memory.leaves_in) {
                Some((_, reason)) => {
                    let reason = reason.to_string();
                    status.conditions.set(
                        condition::DISRUPTION_REASON,
                        ConditionStatus::True,
                        &reason,
                        &reason,
                        self.now,
                    );
                }
                None => status.conditions.remove(condition::DISRUPTION_REASON),
            }
        }
        let stages = [condition::LAUNCHED, condition::REGISTERED, condition::INITIALIZED];
        // Deletion raises the generation, which is no reason for a write.
        let generation =
            claim.status.conditions.get(condition::READY).and_then(|ready| ready.observed_generation);
        status.conditions.conclude(&stages, generation.or(claim.meta.generation), self.now);
        status
    }

    fn note_launch(&self, claim: &Claim, status: &mut NodeClaimStatus) {
        let Some(id) = self.instance_id(claim) else {
            if let Some(problem) =
                self.claims.get(&claim.meta.name).and_then(|memory| memory.launch_problem.as_ref())
            {
                status.conditions.set_waiting(condition::LAUNCHED, problem, self.now);
            }
            return;
        };
        status.provider_id = Some(id.clone());
        status.conditions.set_true(condition::LAUNCHED, self.now);
        if status.image_id.is_none() {
            status.image_id = self.instance_of(claim).and_then(|instance| instance.image_id.clone());
        }
        if status.capacity.is_empty()
            && let Some(instance_type) = self.type_of(claim)
        {
            status.capacity = as_a_node_reports(&instance_type.capacity);
            status.allocatable = as_a_node_reports(&instance_type.allocatable);
        }
    }

    fn note_node(&mut self, claim: &Claim, status: &mut NodeClaimStatus) {
        let (now, name, conditions) = (self.now, &claim.meta.name, &mut status.conditions);
        if claim.is_initialized() {
            return;
        }
        let registered =
            |node: &&std::sync::Arc<Node>| claim.is(condition::REGISTERED) || is_owned_by(node, claim);
        let Some(node) = self.cluster.node_of(claim).filter(registered).cloned() else {
            let message = "its instance has not joined the cluster; if it never does, check its image, user data, role and network";
            if !claim.is(condition::REGISTERED) {
                conditions.set_waiting(condition::REGISTERED, &Notice::new("NodeNotFound", message), now);
            }
            return;
        };
        status.node_name = Some(node.meta.name.clone());
        conditions.set_true(condition::REGISTERED, now);
        let cordoned = || {
            let message = "its Node is cordoned until its daemon pods are there";
            is_cordoned(&node).then(|| Notice::new("NodeCordoned", message))
        };
        if let Some(lack) = self.lack(claim, &node).map(|lack| lack.notice()).or_else(cordoned) {
            return conditions.set_waiting(condition::INITIALIZED, &lack, now);
        }
        conditions.set_true(condition::INITIALIZED, now);
        let shortfall = claim.spec.resources.requests.iter().find_map(|(resource, _)| {
            let short = node.capacity.get(resource) < claim.status.capacity.get(resource) / 10 * 9;
            short.then(|| {
                Notice::new(
                    "ConsistencyCheckFailed",
                    format!("its Node has less than 90% of the expected {resource}"),
                )
            })
        });
        conditions.set_checked(condition::CONSISTENT_STATE_FOUND, shortfall.as_ref(), now);
        if self.memory(name).initialized_at.replace(now).is_none() {
            tracing::info!(claim = %name, node = %node.meta.name, "initialized a node");
            self.note_initialized(claim);
            self.bind_soon();
        }
    }

    /// When a pod last came to the node or left it, or else when it was initialized.
    pub(super) fn quiet_since(&self, claim: &Claim) -> Option<Timestamp> {
        let remembered = self.claims.get(&claim.meta.name).and_then(|memory| memory.last_pod_event);
        remembered
            .max(claim.status.last_pod_event_time)
            .max(claim.status.conditions.true_since(condition::INITIALIZED))
    }

    fn note_quiet(&mut self, claim: &Claim, status: &mut NodeClaimStatus) {
        let pool = self.cluster.pool_of(claim).filter(|pool| !pool.is_static());
        let wait = pool.and_then(|pool| pool.spec.disruption.consolidate_after.get());
        let (Some(wait), Some(initialized)) = (wait, status.conditions.true_since(condition::INITIALIZED))
        else {
            return status.conditions.remove(condition::CONSOLIDATABLE);
        };
        // It is stored so that a restart does not cut the wait short.
        let last_event = self.memory(&claim.meta.name).last_pod_event.map(whole_seconds);
        if !wait.is_zero()
            && last_event > status.last_pod_event_time
            && self.reached(after(status.last_pod_event_time.unwrap_or_default(), POD_EVENT_INTERVAL))
        {
            status.last_pod_event_time = last_event;
        }
        if self.reached(after(self.quiet_since(claim).unwrap_or(initialized), wait)) {
            status.conditions.set_true(condition::CONSOLIDATABLE, self.now);
        } else {
            status.conditions.remove(condition::CONSOLIDATABLE);
        }
    }

    pub(super) fn pod_came_or_left(&mut self, node: &str, left: bool) {
        if let Some(name) = self.cluster.claim_of(node).map(|claim| claim.meta.name.clone()) {
            self.memory(&name).last_pod_event = Some(self.now);
            if left {
                self.memory(&name).settled_until = Timestamp::UNIX_EPOCH;
            }
            self.agenda.wake(Task::Claim(name));
        }
        self.pods_stirred();
    }

    fn named_annotation(&self) -> String {
        format!("{}/tagged", self.provider.node_class.group)
    }

    pub(super) fn name_instance(&mut self, name: &SmolStr) -> Step {
        let Some(claim) = self.cluster.claims.get(name).filter(|claim| !self.is_doomed(claim)) else {
            return WAIT;
        };
        let named = self.claims.get(name).is_some_and(|memory| memory.named);
        match (claim.provider_id(), self.cluster.node_of(claim)) {
            (Some(id), Some(node)) if !named && claim.meta.annotation(&self.named_annotation()).is_none() => {
                call(Call::NameInstance { id: id.clone(), claim: name.clone(), node: node.meta.name.clone() })
            }
            _ => WAIT,
        }
    }

    pub(super) fn instance_named(&mut self, name: &SmolStr) {
        if let Some(memory) = self.claims.get_mut(name) {
            memory.named = true;
            self.agenda.wake(Task::Claim(name.clone()));
        }
    }
}

fn is_owned_by(node: &Node, claim: &Claim) -> bool {
    node.meta.owner_references.iter().any(|owner| owner["uid"] == claim.meta.uid.as_str())
}
