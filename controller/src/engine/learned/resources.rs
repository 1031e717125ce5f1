//! Every other resource that nodes offer, such as GPUs that are shared out in slices.
//!
//! Device plugins choose their nodes by labels and taints, so readings are kept by pool too. A reading
//! that falls short can stop the very launches that would correct it. So it is believed only for a
//! while, which grows each time that another node agrees.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_planner::PodShape;
use tenon_provider_api::{InstanceType, ResolvedClass, SmolStr};

use super::sizes::MEASURED;
use super::{KEPT_FOR, REFRESH_INTERVAL, YOUTH};
use crate::api::keys::{self, condition};
use crate::engine::Engine;
use crate::engine::catalog::position;
use crate::state::{Claim, Node};
use crate::time::{after, between, whole_seconds};

/// A shortfall is believed for this many times as long as it has been seen, within these bounds.
const BELIEF_FACTOR: u32 = 8;
const SHORTEST_BELIEF: Duration = Duration::from_mins(10);
const LONGEST_BELIEF: Duration = Duration::from_hours(24);
/// Keeps the ConfigMap well under its limit of one MiB.
const MOST_READINGS: usize = 800;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    fingerprint: SmolStr,
    node_pool: SmolStr,
    /// Absent if the pool's nodes never offered the resource, whatever their type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instance_type: Option<SmolStr>,
    resource: SmolStr,
    amount: i64,
    /// The last claim that showed it.
    witness: SmolStr,
    first_seen: Timestamp,
    seen: Timestamp,
}

impl Reading {
    pub fn shortfall_believed_until(&self) -> Timestamp {
        let belief = between(self.first_seen, self.seen).saturating_mul(BELIEF_FACTOR);
        after(self.seen, belief.clamp(SHORTEST_BELIEF, LONGEST_BELIEF))
    }

    pub fn kept_until(&self) -> Timestamp {
        after(self.seen, KEPT_FOR)
    }

    fn is_about_the_same_resource(&self, other: &Self) -> bool {
        (&self.fingerprint, &self.node_pool, &self.resource)
            == (&other.fingerprint, &other.node_pool, &other.resource)
    }

    pub fn is_about_the_same(&self, other: &Self) -> bool {
        self.is_about_the_same_resource(other) && self.instance_type == other.instance_type
    }
}

impl Engine {
    fn reading(
        &self,
        claim: &Claim,
        instance_type: Option<SmolStr>,
        resource: &SmolStr,
        amount: i64,
    ) -> Option<Reading> {
        Some(Reading {
            fingerprint: claim.meta.annotation(keys::NODE_FINGERPRINT)?.into(),
            node_pool: claim.pool()?.clone(),
            instance_type,
            resource: resource.clone(),
            amount,
            witness: claim.meta.name.clone(),
            first_seen: whole_seconds(self.now),
            seen: whole_seconds(self.now),
        })
    }

    pub(super) fn learn_resources(&mut self, claim: &Claim, node: &Node) {
        let initialized = claim.status.conditions.true_since(condition::INITIALIZED);
        let is_young = initialized.map_or(self.is_young(claim), |at| after(at, YOUTH) > self.now);
        let Some(expected) = is_young.then(|| self.type_of(claim)).flatten() else { return };
        for (resource, amount) in node.allocatable.iter() {
            if amount > 0
                && !MEASURED.contains(&resource.as_str())
                && let Some(reading) = self.reading(claim, Some(expected.name.clone()), resource, amount)
            {
                self.add_reading(reading, amount != expected.allocatable.get(resource));
            }
        }
    }

    /// Takes in that a node never offered a resource which its pods need. Returns whether that is taken
    /// to hold for its whole pool, which it is not while other nodes there have offered it.
    pub(in crate::engine) fn learn_missing_resource(&mut self, claim: &Claim, resource: &SmolStr) -> bool {
        let Some(missing) = self.reading(claim, None, resource, 0) else { return false };
        let offers_it = |other: &Arc<Claim>| {
            self.cluster.node_of(other).is_some_and(|it| it.allocatable.get(resource) > 0)
        };
        if MEASURED.contains(&resource.as_str()) || self.cluster.claims_in(&missing.node_pool).any(offers_it)
        {
            return false;
        }
        // Nodes that have gone offered it, so this may be one bad node. The next one decides.
        let is_contrary = |held: &mut Reading| held.amount > 0 && held.is_about_the_same_resource(&missing);
        if self.learned.resources.extract_if(.., is_contrary).count() > 0 {
            self.store_soon();
            return false;
        }
        self.add_reading(missing, true);
        true
    }

    fn add_reading(&mut self, mut reading: Reading, is_unexpected: bool) {
        let readings = &mut self.learned.resources;
        if let Some(held) =
            readings.iter().find(|held| held.is_about_the_same(&reading) && held.amount == reading.amount)
        {
            let is_stale = after(held.seen, REFRESH_INTERVAL) < reading.seen;
            if held.witness == reading.witness || !is_unexpected && !is_stale {
                return;
            }
            reading.first_seen = held.first_seen;
        }
        readings.retain(|held| {
            let is_disproved = held.amount == 0 && held.is_about_the_same_resource(&reading);
            !is_disproved && !held.is_about_the_same(&reading)
        });
        // The oldest are first.
        readings.drain(..readings.len().saturating_sub(MOST_READINGS - 1));
        readings.push(reading);
        self.store_soon();
        if is_unexpected {
            self.catalogs_changed();
        }
    }

    /// Something has changed that may bring the devices of one pool, or of all.
    pub(in crate::engine) fn forget_missing_resources(&mut self, pool: Option<&SmolStr>) {
        let is_missing =
            |held: &mut Reading| held.amount == 0 && pool.is_none_or(|pool| held.node_pool == *pool);
        if self.learned.resources.extract_if(.., is_missing).count() > 0 {
            self.store_soon();
        }
        self.catalogs_changed();
    }

    /// `types` are in order of name.
    pub(in crate::engine) fn apply_learned_resources(
        &self,
        class: &ResolvedClass,
        pool: &SmolStr,
        types: &mut [Arc<InstanceType>],
    ) {
        let readings = self.learned.resources.iter();
        for reading in readings.filter(|it| it.node_pool == *pool && it.fingerprint == class.node_fingerprint)
        {
            let concerned = match &reading.instance_type {
                Some(name) => position(types, name).map_or(0..0, |at| at..at + 1),
                None => 0..types.len(),
            };
            let (resource, amount) = (&reading.resource, reading.amount);
            for held in &mut types[concerned] {
                let estimate = held.allocatable.get(resource);
                if amount > estimate || amount < estimate && reading.shortfall_believed_until() > self.now {
                    let held = Arc::make_mut(held);
                    held.allocatable.set(resource, amount);
                    held.capacity.set(resource, amount.max(held.capacity.get(resource)));
                }
            }
        }
    }

    /// For a pod's event: the resource that it asks for and that nodes turned out not to offer.
    pub(in crate::engine) fn missing_resource_of(&self, pod: &PodShape) -> Option<String> {
        let is_lacked = |it: &&Reading| {
            it.amount == 0 && pod.requests.get(&it.resource) > 0 && it.shortfall_believed_until() > self.now
        };
        let Reading { node_pool, resource, .. } = self.learned.resources.iter().find(is_lacked)?;
        Some(format!(
            "the nodes of NodePool {node_pool} never offered {resource}, so check its device plugin"
        ))
    }
}
