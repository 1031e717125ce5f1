//! The cluster as the planner should see it: as it will be once all that is under way has happened.

use std::sync::Arc;

use tenon_planner::{self as planner, PodShape, Snapshot, UnlaunchedClaim};
use tenon_provider_api::{SmolStr, Taint, labels};

use super::Engine;
use super::binding::{RESERVED, is_cordoned};
use super::disruption::AVOID;
use super::startup::{is_startup_taint, is_undeclared};
use crate::options::{MinValuesPolicy, PreferencePolicy};
use crate::state::{Claim, Node, Pod, Pool};

impl Engine {
    /// With every pod that needs a place and has none in prospect, and then the buffers' pods.
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_with(self.homeless_pods().into_iter())
    }

    pub(super) fn snapshot_with<'a>(&'a self, pending: impl Iterator<Item = &'a Arc<Pod>>) -> Snapshot {
        let pools = self.our_pools().filter(|pool| !pool.is_static() && !pool.meta.is_deleting());
        let mut snapshot = Snapshot {
            pools: pools.map(|pool| self.planner_pool(pool)).collect(),
            daemons: self.daemon_shapes(),
            nodes: Vec::new(),
            unlaunched: Vec::new(),
            pending: pending.map(|pod| self.planner_pod(pod)).chain(self.buffer_pods()).collect(),
            namespace_labels: self.cluster.namespaces.clone(),
            vocabulary: self.provider.as_ref().into(),
            preference_policy: match self.options.preference_policy {
                PreferencePolicy::Respect => planner::PreferencePolicy::Respect,
                PreferencePolicy::Ignore => planner::PreferencePolicy::Ignore,
            },
            min_values_policy: match self.options.min_values_policy {
                MinValuesPolicy::Strict => planner::MinValuesPolicy::Strict,
                MinValuesPolicy::BestEffort => planner::MinValuesPolicy::BestEffort,
            },
        };
        for node in self.cluster.nodes.values() {
            let claim = self.cluster.claim_of(&node.meta.name);
            // A node whose claim is yet to record it is there already, as that claim.
            if claim.is_some() || !node.has_taint(&Taint::UNREGISTERED) {
                snapshot.nodes.push(Arc::new(self.planner_node(Some(node), claim.map(Arc::as_ref))));
            }
        }
        for claim in self
            .claims_and_drafts()
            .filter(|claim| !self.is_doomed(claim) && self.cluster.node_of(claim).is_none())
        {
            if self.instance_id(claim).is_some() {
                snapshot.nodes.push(Arc::new(self.planner_node(None, Some(claim))));
            } else if let Some(pool) = claim.pool() {
                snapshot.unlaunched.push(UnlaunchedClaim {
                    name: claim.meta.name.clone(),
                    pool: pool.clone(),
                    requirements: claim.spec.node.requirements.clone(),
                    pods: self.pods_expected_on(&claim.meta.name).map(|pod| self.planner_pod(pod)).collect(),
                });
            }
        }
        snapshot
    }

    /// Pending pods, oldest first, and then those that a drain is about to evict.
    pub(super) fn homeless_pods(&self) -> Vec<&Arc<Pod>> {
        let mut pods: Vec<_> = self.cluster.unbound_pods().filter(|pod| pod.is_pending()).collect();
        pods.sort_by_key(|pod| pod.created);
        let doomed = self.claims_and_drafts().filter(|claim| self.is_doomed(claim));
        let on_doomed = doomed
            .filter_map(|claim| self.cluster.node_of(claim))
            .flat_map(|node| self.cluster.pods_on(&node.meta.name));
        pods.extend(on_doomed.filter(|pod| self.will_move(pod)));
        pods.retain(|pod| self.seats.host_of(pod.key()).is_none());
        pods
    }

    /// Whether a drain would get the pod off its node, and it would then need another.
    fn will_move(&self, pod: &Pod) -> bool {
        let mut budgets = self.cluster.budgets_of(pod);
        let can_be_evicted =
            budgets.next().is_none_or(|(_, budget)| !budget.never_allows && budgets.next().is_none());
        pod.is_movable() && pod.protected_until(self.now).is_none() && can_be_evicted
    }

    pub(super) fn planner_pod(&self, pod: &Pod) -> planner::Pod {
        planner::Pod { volumes: self.cluster.storage.resolve(&pod.volume_claims), ..pod.planned.clone() }
    }

    /// Works for a static pool too, although none is in a snapshot.
    pub fn planner_pool(&self, pool: &Arc<Pool>) -> planner::Pool {
        let template = &pool.spec.template;
        let mut labels = template.metadata.labels.clone();
        labels.insert(self.provider.node_class.label().into(), pool.class().clone());
        planner::Pool {
            name: pool.meta.name.clone(),
            weight: pool.spec.weight.unwrap_or(0),
            requirements: template.spec.requirements.clone(),
            labels,
            taints: template.spec.taints.clone(),
            startup_taints: template.spec.startup_taints.clone(),
            remaining_limits: self.remaining_limits(pool),
            catalog: self.planning_catalog(pool, None),
        }
    }

    pub(super) fn daemon_shapes(&self) -> Vec<Arc<PodShape>> {
        self.cluster.daemons.iter().map(|(key, shape)| self.daemon_shape(key, shape)).collect()
    }

    /// Admission may add to a pod, so a live one tells more than its template.
    fn daemon_shape(&self, key: &str, template: &Arc<PodShape>) -> Arc<PodShape> {
        let mut shape = Arc::clone(template);
        if let Some(pod) = self
            .cluster
            .newest_pod_of_daemon(key)
            .filter(|pod| !pod.shape().requests.fits_in(&shape.requests))
        {
            Arc::make_mut(&mut shape).requests.raise_to(&pod.shape().requests);
        }
        shape
    }

    /// One of `node` and `claim` may be absent.
    fn planner_node(&self, node: Option<&Arc<Node>>, claim: Option<&Claim>) -> planner::Node {
        let meta = node.map(|node| &node.meta).or(claim.map(|claim| &claim.meta));
        let name = meta.map(|meta| meta.name.clone()).unwrap_or_default();
        let host = claim.map_or(&name, |claim| &claim.meta.name);
        let doomed = claim.is_some_and(|claim| self.is_doomed(claim));
        let is_elsewhere =
            |pod: &Pod| self.seats.host_of(pod.key()).is_some() || doomed && self.will_move(pod);
        let closed = claim.is_some_and(|claim| self.is_leaving(claim))
            || node.is_some_and(|node| node.meta.is_deleting());
        let staying = self.cluster.pods_on(&name).filter(|pod| !closed || !is_elsewhere(pod));
        let heading = self.cluster.pods_heading_for(&name).filter(|pod| !pod.is_pending());
        let mut planned = planner::Node {
            pods: staying
                .chain(heading)
                .chain(self.pods_expected_on(host))
                .map(|pod| self.planner_pod(pod))
                .collect(),
            attach_limits: self.cluster.attach_limits.get(&name).cloned().unwrap_or_default(),
            starting: self.is_reserved(host),
            closed,
            name,
            ..planner::Node::default()
        };
        if let Some(node) = node {
            (planned.labels, planned.taints) = (node.meta.labels.clone(), node.taints.clone());
            planned.allocatable = node.allocatable.clone();
            let is_ours = |taint: &Taint| {
                [AVOID, RESERVED].contains(taint) || *taint == Taint::CORDON && is_cordoned(node)
            };
            planned.taints.retain(|taint| !is_ours(taint));
        }
        match claim {
            Some(claim) if self.is_starting(claim) => self.as_initialized(&mut planned, claim),
            Some(claim) => planned.taints.retain(|taint| !self.is_known_to_pass(taint, claim)),
            None => {}
        }
        planned
    }

    /// Fills in what a starting node will have.
    fn as_initialized(&self, node: &mut planner::Node, claim: &Claim) {
        node.starting = true;
        node.labels.extend(self.launched_labels(claim));
        node.labels.entry(labels::HOSTNAME.into()).or_insert_with(|| node.name.clone());
        node.labels.extend(
            [labels::REGISTERED, labels::INITIALIZED].map(|key| (key.into(), SmolStr::new_static("true"))),
        );
        node.taints.retain(|taint| {
            !is_startup_taint(taint, claim)
                && !is_undeclared(taint, claim)
                && !claim.spec.node.taints.contains(taint)
        });
        node.taints.extend(claim.spec.node.taints.iter().cloned());
        let instance_type = self.type_of(claim);
        for (name, amount) in
            instance_type.as_ref().map_or(&claim.status.allocatable, |held| &held.allocatable).iter()
        {
            if let Some(driver) = name.strip_prefix(&planner::attach_limit_resource("")) {
                node.attach_limits.entry(driver.into()).or_insert(amount.try_into().unwrap_or(0));
            } else if node.allocatable.get(name) <= 0 {
                node.allocatable.set(name, amount);
            }
        }
    }
}
