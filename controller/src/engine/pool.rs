//! NodePools: validation, status, limits, back-off after failed nodes, and static replica counts.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, NODES, PODS};
use tenon_provider_api::{CapacityType, Notice, Operator, Resources, SmolStr, labels};

use super::class::Unusable;
use super::disruption::schedule;
use super::drift::Stamp;
use super::writes::MetaPatch;
use super::{Engine, Step, Task, WAIT};
use crate::api::keys::condition::{NODE_CLASS_READY, REGISTRATION_HEALTHY, VALIDATION_SUCCEEDED};
use crate::state::{Claim, Kind, Pool};
use crate::time::{after, backoff, spoken};

/// How often a busy pool's capacity is added up.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// Registration is unhealthy once half of this many launches have failed.
const RECENT_LAUNCHES: usize = 4;

#[derive(Default)]
pub struct PoolMemory {
    /// Rounds of failed claims since a node last registered.
    failed_rounds: u32,
    last_failure: Option<(Timestamp, Notice)>,
    paused_until: Timestamp,
    /// Whether each recent launch registered.
    recent: VecDeque<bool>,
    counted: Timestamp,
}

impl PoolMemory {
    fn note(&mut self, registered: bool) {
        self.recent.push_front(registered);
        self.recent.truncate(RECENT_LAUNCHES);
    }
}

impl Engine {
    pub(super) fn our_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.cluster.pools.values().filter(|pool| self.is_ours(&pool.spec.template.spec.node_class_ref))
    }

    pub(super) fn pool_edited(&mut self, name: &SmolStr) {
        self.pools.remove(name);
        for claim in self.cluster.claims_in(name) {
            self.agenda.wake(Task::Claim(claim.meta.name.clone()));
        }
        self.overlays_changed();
    }

    /// A class was edited, so what failed before may work now.
    pub(super) fn give_class_another_chance(&mut self, class: &SmolStr) {
        self.pools.retain(|pool, _| self.cluster.pools.get(pool).is_some_and(|pool| pool.class() != class));
        self.provisioning.forgive_pods();
        self.retry_launches_of(class);
    }

    pub(super) fn note_registered(&mut self, claim: &Claim) {
        let Some(pool) = claim.pool() else { return };
        let memory = self.pools.entry(pool.clone()).or_default();
        memory.note(true);
        (memory.failed_rounds, memory.paused_until) = (0, Timestamp::UNIX_EPOCH);
    }

    /// Pauses the pool of a claim that never became a node, so that other pools get its pods.
    pub(super) fn note_failed(&mut self, claim: &Claim, cause: &Notice) {
        let Some(pool) = claim.pool() else { return };
        let memory = self.pools.entry(pool.clone()).or_default();
        memory.note(false);
        // Claims that were created together fail together, and count once.
        if memory.last_failure.as_ref().is_some_and(|(at, _)| claim.meta.created.as_second() < at.as_second())
        {
            return;
        }
        memory.paused_until = after(self.now, backoff(FIRST_PAUSE, LONGEST_PAUSE, memory.failed_rounds));
        memory.failed_rounds += 1;
        memory.last_failure = Some((self.now, cause.clone()));
    }

    /// Why the pool cannot launch now, if it cannot.
    pub(super) fn pool_problem(&self, pool: &Pool) -> Option<String> {
        if let Some(problem) = self.validate(pool) {
            return Some(problem.message);
        }
        if let Err(unusable) = self.usable_class(pool.class()) {
            return Some(unusable.notice().message.clone());
        }
        let memory = self.pools.get(&pool.meta.name).filter(|memory| memory.paused_until > self.now)?;
        let (failed_at, cause) = memory.last_failure.as_ref()?;
        let pause = spoken(crate::time::between(*failed_at, memory.paused_until));
        Some(format!("it is paused for {pause}, because its last NodeClaim failed: {}", cause.message))
    }

    /// What the definition's own rules cannot check.
    pub(crate) fn validate(&self, pool: &Pool) -> Option<Notice> {
        let spec = &pool.spec.template.spec;
        let mut slots = BTreeSet::new();
        let mut taints = spec.taints.iter().chain(&spec.startup_taints);
        let mut capacity_types = spec.requirements.iter().filter(|requirement| {
            requirement.key == labels::CAPACITY_TYPE && requirement.operator == Operator::In
        });
        let problem = if let Some(taint) = taints.find(|taint| !slots.insert((&taint.key, taint.effect))) {
            format!("the taint {taint} stands twice in taints and startupTaints")
        } else if let Some(requirement) = capacity_types.find(|requirement| {
            !requirement.values.iter().any(|value| CapacityType::from_label(value).is_some())
        }) {
            format!("{requirement} names no capacity type; write on-demand, spot or reserved")
        } else if pool.is_static() && !self.options.feature_gates.static_capacity {
            "spec.replicas needs the feature gate StaticCapacity".to_owned()
        } else if pool.meta.name.len() > 63 {
            "its name is longer than the 63 characters of a label's value".to_owned()
        } else {
            return None;
        };
        Some(Notice::new("NodePoolValidationFailed", problem))
    }

    /// The capacity that counts against the pool's limits: every claim's, until it is gone.
    pub(super) fn usage(&self, pool: &SmolStr) -> Resources {
        let mut usage: Resources =
            [CPU, MEMORY, PODS, EPHEMERAL_STORAGE, NODES].map(|name| (name, 0)).into_iter().collect();
        let mut nodes = 0;
        for claim in self.claims_and_drafts_in(pool) {
            let mut capacity = match self.claims.get(&claim.meta.name).and_then(|held| held.planned.as_ref())
            {
                _ if !claim.status.capacity.is_empty() => claim.status.capacity.clone(),
                Some(planned) => planned.largest_capacity.clone(),
                None => self.largest_capacity(claim),
            };
            // What the node reports is the truth, but a device shows only once its plugin runs.
            for (name, amount) in self.cluster.node_of(claim).iter().flat_map(|node| node.capacity.iter()) {
                if amount > 0 {
                    capacity.set(name, amount);
                }
            }
            usage += &capacity;
            nodes += 1;
        }
        usage.set(NODES, nodes);
        usage
    }

    pub(super) fn remaining_limits(&self, pool: &Pool) -> Resources {
        if pool.spec.limits.is_empty() {
            return Resources::new();
        }
        let usage = self.usage(&pool.meta.name);
        pool.spec.limits.iter().map(|(name, limit)| (name, limit.saturating_sub(usage.get(name)))).collect()
    }

    pub(super) fn tend_pool(&mut self, name: &SmolStr) -> Step {
        let Some(pool) = self.our_pools().find(|pool| pool.meta.name == *name).cloned() else {
            self.pools.remove(name);
            return WAIT;
        };
        if pool.meta.is_deleting() {
            return WAIT;
        }
        if let Some(paused_until) = self.pools.get(name).map(|memory| memory.paused_until) {
            self.reached(paused_until);
        }
        if let Some(replicas) = pool.spec.replicas.filter(|_| self.options.feature_gates.static_capacity) {
            self.hold_replicas(&pool, usize::try_from(replicas).unwrap_or(0));
        }
        for problem in pool.spec.disruption.budgets.iter().filter_map(|budget| schedule(budget).err()) {
            self.warn(Kind::NodePool, &pool.meta, "InvalidBudget", &problem);
        }
        let mut patch = MetaPatch::new(&pool.meta);
        Stamp::of_pool(&pool).apply(&mut patch);
        self.patch(Kind::NodePool, name, patch.take())?;
        self.write_pool_status(&pool)
    }

    fn write_pool_status(&mut self, pool: &Pool) -> Step {
        let (name, now) = (&pool.meta.name, self.now);
        let mut status = pool.status.clone();
        let conditions = &mut status.conditions;
        conditions.set_checked(VALIDATION_SUCCEEDED, self.validate(pool).as_ref(), now);
        match self.usable_class(pool.class()) {
            Ok(_) => conditions.set_true(NODE_CLASS_READY, now),
            // A restart is no news.
            Err(_) if self.awaited_since(pool.class()).is_some() => {}
            Err(Unusable::Unresolved(cause)) => conditions.set_waiting(NODE_CLASS_READY, &cause, now),
            Err(Unusable::Broken(cause)) => conditions.set_checked(NODE_CLASS_READY, Some(&cause), now),
        }
        let memory = self.pools.entry(name.clone()).or_default();
        let failures = memory.recent.iter().filter(|registered| !**registered).count();
        if failures * 2 >= RECENT_LAUNCHES {
            conditions.set_checked(
                REGISTRATION_HEALTHY,
                memory.last_failure.as_ref().map(|(_, cause)| cause),
                now,
            );
        } else if memory.recent.contains(&true) {
            conditions.set_true(REGISTRATION_HEALTHY, now);
        }
        let counted = memory.counted;
        conditions.conclude(&[VALIDATION_SUCCEEDED, NODE_CLASS_READY], pool.meta.generation, now);
        if status.conditions == pool.status.conditions {
            self.wait_after(counted, STATUS_INTERVAL)?;
        }
        status.resources = self.usage(name);
        status.nodes = status.resources.get(NODES);
        status.node_class_observed_generation =
            self.cluster.classes.get(pool.class()).and_then(|class| class.meta.generation);
        self.pools.entry(name.clone()).or_default().counted = now;
        self.write_status(Kind::NodePool, name, &pool.status, &status)
    }

    /// Creates or removes claims until a static pool has as many as it should.
    fn hold_replicas(&mut self, pool: &Pool, replicas: usize) {
        let name = &pool.meta.name;
        let staying = self.claims_and_drafts_in(name).filter(|claim| !self.is_leaving(claim));
        let mut staying: Vec<Arc<Claim>> = staying.cloned().collect();
        if let Some(surplus) = staying.len().checked_sub(replicas) {
            staying.sort_by_cached_key(|claim| self.reluctance_to_remove(claim));
            let cause = Notice::new("Deprovisioned", format!("NodePool {name} wants {replicas} nodes"));
            staying[..surplus].iter().for_each(|claim| self.doom(&claim.meta.name, cause.clone()));
        } else if self.pool_problem(pool).is_none() {
            let room = self
                .remaining_limits(pool)
                .stated(NODES)
                .map_or(usize::MAX, |room| room.try_into().unwrap_or(0));
            // The rest follow as these are created.
            const MOST_DRAFTS: usize = 500;
            let wanted = (replicas - staying.len())
                .min(room)
                .min(MOST_DRAFTS.saturating_sub(self.provisioning.drafts.len()));
            (0..wanted).for_each(|_| _ = self.draft_static_claim(pool));
        }
    }

    /// Orders claims for a scale-down: the unlaunched first, the protected last, else by their pods.
    fn reluctance_to_remove(&self, claim: &Claim) -> (bool, bool, i64) {
        let pods =
            || self.cluster.node_of(claim).into_iter().flat_map(|node| self.cluster.pods_on(&node.meta.name));
        let protected = pods().any(|pod| pod.protected_until(self.now).is_some());
        let cost: f64 = pods().filter(|pod| pod.is_movable()).map(|pod| pod.eviction_cost.max(0.0)).sum();
        (claim.provider_id().is_some(), protected, (cost * 1000.0) as i64)
    }
}
