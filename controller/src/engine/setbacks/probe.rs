//! Finding out, with one node at a time, whether what is held can be had after all.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::iproduct;
use jiff::Timestamp;
use rand::RngExt;
use tenon_planner::{self as planner, Cause, Snapshot, Unplaced, Why};
use tenon_provider_api::{CapacityType, InstanceType, LaunchRequest, Offering, ResolvedClass, SmolStr};

use crate::engine::Engine;
use crate::engine::guard::{Guarded, plan_guarded};
use crate::state::Claim;

/// Each try is a plan, so a round of provisioning makes only so many.
const MOST_TRIES: usize = 6;

/// What one launch may try although it is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// One at a time, or the cheapest would get every probe.
    capacity_type: CapacityType,
    /// Whether it keeps to offerings that are only suspected, and so finds those that never failed.
    untried_only: bool,
    pub(super) shortages: bool,
    pub(super) failed_nodes: bool,
}

/// By pod, pool and capacity type.
pub(super) type History = BTreeMap<(SmolStr, SmolStr, CapacityType), Timestamp>;

impl Probe {
    pub(super) fn tries(self, offering: &Offering, has_failed: bool) -> bool {
        offering.capacity_type == self.capacity_type && !(self.untried_only && has_failed)
    }

    /// What is left of it once the cloud has refused its launch.
    pub fn refused(self) -> Self {
        Self { shortages: false, ..self }
    }
}

/// The pools that could take a pod if nothing were held.
pub fn pools_in_trouble(why: &Why) -> impl Iterator<Item = &SmolStr> {
    let causes = if let Why::Pools(causes) = why { causes.as_slice() } else { &[] };
    let may_be_held =
        |cause: &Cause| matches!(cause, Cause::Unavailable { passing: true, .. } | Cause::MinValues { .. });
    causes.iter().filter(move |(_, cause)| may_be_held(cause)).map(|(pool, _)| pool)
}

impl Engine {
    /// The probes that may go now in a pool, in the order to try them.
    fn due_probes(&mut self, pool: &SmolStr, capacity_type: CapacityType) -> Vec<Probe> {
        let shortages = self.setbacks.shortages.may_probe(self.now);
        let failed_nodes = self.setbacks.failed_nodes.get(pool).is_some_and(|it| it.may_probe(self.now));
        if !shortages && !failed_nodes {
            return Vec::new();
        }
        let probe = |untried_only| Probe { capacity_type, untried_only, shortages, failed_nodes };
        // Some try again what has failed, since that may be all that comes back.
        self.rng.random_ratio(2, 3).then(|| probe(true)).into_iter().chain([probe(false)]).collect()
    }

    fn probe_sent(
        &mut self,
        probe: Probe,
        pool: &SmolStr,
        instance_type: &InstanceType,
        offering: &Offering,
    ) {
        if probe.shortages {
            self.setbacks.shortages.probe_sent(self.now);
        }
        let failed = self.setbacks.failed_nodes.get_mut(pool);
        if let Some(failed) = failed.filter(|it| probe.failed_nodes && it.covers(instance_type, offering)) {
            failed.probe_sent(self.now);
        }
    }

    /// Takes in that a claim is given up for lack of capacity, and so never had an instance.
    pub(in crate::engine) fn note_no_capacity(&mut self, claim: &Claim) {
        let was_probe = self.memory(&claim.meta.name).probe.take().is_some_and(|probe| probe.failed_nodes);
        let pool = claim.pool().filter(|_| was_probe);
        if let Some(failed) = pool.and_then(|pool| self.setbacks.failed_nodes.get_mut(pool)) {
            failed.probe_void(self.now);
        }
    }

    /// Launches a node for one of the pods that only holds keep waiting, if a probe is due. Pods of
    /// each kind, their pools and the capacity types take turns.
    pub(in crate::engine) fn probe_for(&mut self, unplaced: &[Unplaced]) {
        let kinds = unplaced.chunk_by(|one, other| Arc::ptr_eq(&one.why, &other.why)).map(|alike| &alike[0]);
        let mut turns = Vec::new();
        for Unplaced { pod, why } in kinds.filter(|_| self.setbacks.count() > 0) {
            for (pool, capacity_type) in iproduct!(pools_in_trouble(why), CapacityType::ALL) {
                let key = (pod.name.clone(), pool.clone(), capacity_type);
                turns.push((self.setbacks.probed.get(&key).copied().unwrap_or_default(), key, pod));
            }
        }
        turns.sort_by_key(|(last, ..)| *last);
        self.setbacks.probed = turns.iter().map(|(last, key, _)| (key.clone(), *last)).collect();

        let (mut snapshot, mut tries) = (None, 0);
        for (_, key, pod) in turns {
            let (_, pool, capacity_type) = &key;
            let Some(stored) = self.cluster.pools.get(pool).cloned() else { continue };
            let mut requirements = stored.spec.template.spec.requirements.iter();
            if requirements.any(|it| {
                it.key == tenon_provider_api::labels::CAPACITY_TYPE
                    && !it.allows(Some(capacity_type.as_str()))
            }) {
                continue;
            }
            for probe in self.due_probes(pool, *capacity_type) {
                self.setbacks.probed.insert(key.clone(), self.now);
                let base: &Snapshot = snapshot.get_or_insert_with(|| self.snapshot_with([].into_iter()));
                let mut question = Snapshot { pending: vec![pod.clone()], ..base.clone() };
                for asked in question.pools.iter_mut().filter(|it| it.name == *pool) {
                    asked.catalog = self.planning_catalog(&stored, Some(probe));
                }
                let Guarded { plan, refused, .. } = plan_guarded(question, planner::plan_widely);
                if let Some((refusal, snapshot)) = refused {
                    self.note_refusal(&refusal, planner::verify::Case::WidePlan { snapshot });
                }
                if let Some(node) = plan.new_nodes.first()
                    && let Some(claim) = self.draft_claim(node, "provisioned")
                {
                    self.memory(&claim).probe = Some(probe);
                    self.probe_sent(probe, pool, &node.spec.instance_type, &node.spec.offering);
                    if let Some(pod) = self.cluster.pods.get(&pod.name) {
                        self.seats.give(pod, &claim, None, self.now);
                    }
                    return;
                }
                tries += 1;
            }
            if tries >= MOST_TRIES {
                return;
            }
        }
    }

    /// Makes a claim that no plan can replace, such as a static pool's, the next probe, if one is due.
    pub(in crate::engine) fn probe_with(
        &mut self,
        claim: &Claim,
        class: &ResolvedClass,
    ) -> Option<LaunchRequest> {
        let pool = claim.pool().cloned().unwrap_or_default();
        let mut capacity_types = CapacityType::ALL;
        capacity_types.rotate_left(self.rng.random_range(0..CapacityType::ALL.len()));
        for capacity_type in capacity_types {
            for probe in self.due_probes(&pool, capacity_type) {
                if let Ok(request) = self.launch_request(claim, class, Some(probe)) {
                    let first = &request.options[0];
                    self.probe_sent(probe, &pool, &first.instance_type, &first.offering);
                    return Some(request);
                }
            }
        }
        None
    }
}
