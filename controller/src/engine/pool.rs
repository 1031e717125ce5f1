//! NodePools: validation and status.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::resources::NODES;
use tenon_provider_api::{CapacityType, Notice, Operator, SmolStr, labels};

use super::class::Unusable;
use super::disruption::schedule;
use super::drift::Stamp;
use super::writes::MetaPatch;
use super::{Engine, Step, Task, WAIT};
use crate::api::keys::KUBELET_CONVERSION;
use crate::api::keys::condition::{NODE_CLASS_READY, REGISTRATION_HEALTHY, VALIDATION_SUCCEEDED};
use crate::state::{Kind, Pool};

/// How often a busy pool's capacity is added up.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);
/// Registration is unhealthy once half of this many launches have failed.
const RECENT_LAUNCHES: usize = 4;

#[derive(Default)]
pub struct PoolMemory {
    /// Why each recent launch did not become a node, if it did not. The latest is first.
    recent: VecDeque<Option<Notice>>,
    counted: Timestamp,
}

impl PoolMemory {
    pub fn note_launch(&mut self, failure: Option<Notice>) {
        self.recent.push_front(failure);
        self.recent.truncate(RECENT_LAUNCHES);
    }
}

impl Engine {
    pub(super) fn our_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.cluster.pools.values().filter(|pool| self.is_ours(&pool.spec.template.spec.node_class_ref))
    }

    pub(super) fn pool_edited(&mut self, name: &SmolStr) {
        self.pools.remove(name);
        self.setbacks.failed_nodes.remove(name);
        self.forget_missing_resources(Some(name));
        for claim in self.cluster.claims_in(name) {
            self.agenda.wake(Task::Claim(claim.meta.name.clone()));
        }
        self.overlays_changed();
    }

    /// A class was edited, so what failed before may work now.
    pub(super) fn give_class_another_chance(&mut self, class: &SmolStr) {
        let is_of_another =
            |pool: &SmolStr| self.cluster.pools.get(pool).is_some_and(|it| it.class() != class);
        self.pools.retain(|pool, _| is_of_another(pool));
        self.setbacks.failed_nodes.retain(|pool, _| is_of_another(pool));
        self.provisioning.forgive_pods();
        self.retry_launches_of(class);
    }

    /// Why the pool cannot launch now, if it cannot.
    pub(super) fn pool_problem(&self, pool: &Pool) -> Option<String> {
        if let Some(problem) = self.validate(pool) {
            return Some(problem.message);
        }
        self.usable_class(pool.class()).err().map(|unusable| unusable.notice().message.clone())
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
        } else if pool.meta.annotation(KUBELET_CONVERSION).is_some_and(|it| !["", "{}", "null"].contains(&it))
        {
            format!(
                "Tenon does not read the annotation {KUBELET_CONVERSION}; move its settings to spec.kubelet of \
                 the pool's node class, and then remove it"
            )
        } else if pool.meta.name.len() > 63 {
            "its name is longer than the 63 characters of a label's value".to_owned()
        } else {
            return None;
        };
        Some(Notice::new("NodePoolValidationFailed", problem))
    }

    pub(super) fn tend_pool(&mut self, name: &SmolStr) -> Step {
        let Some(pool) = self.our_pools().find(|pool| pool.meta.name == *name).cloned() else {
            self.pools.remove(name);
            return WAIT;
        };
        if pool.meta.is_deleting() {
            return WAIT;
        }
        if let Some(replicas) = pool.spec.replicas.filter(|_| self.options.feature_gates.static_capacity) {
            self.hold_replicas(&pool, usize::try_from(replicas).unwrap_or(0))?;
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
        let failures = || memory.recent.iter().flatten();
        if failures().count() * 2 >= RECENT_LAUNCHES {
            conditions.set_checked(REGISTRATION_HEALTHY, failures().next(), now);
        } else if memory.recent.contains(&None) {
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
}
