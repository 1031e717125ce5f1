//! A compact copy of the cluster, kept up to date from watches and from the replies to writes.

mod custom;
mod daemon;
mod index;
mod kind;
mod ledger;
mod meta;
mod node;
mod observation;
mod pod;
mod workload;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use tenon_planner::{PodShape, Spread, k8s};
use tenon_provider_api::{Labels, Operator, ProviderId, Requirement, Resources, SmolStr};

pub use custom::{Buffer, Claim, Class, Overlay, Pool};
pub use daemon::{daemon_key, runs_on};
pub(crate) use index::Index;
pub use kind::Kind;
use ledger::Ledger;
pub use meta::{Meta, Stored};
pub use node::{Node, NodeCondition};
use observation::Object;
pub use observation::{Malformed, Observation};
pub(crate) use pod::with_its_slot;
pub use pod::{Owner, Place, Pod, Protection};
pub use workload::{PodDisruptionBudget, VolumeAttachment, Workload};

use crate::api::keys;

/// Objects by `NAME` or `NAMESPACE/NAME`.
pub type Map<T> = BTreeMap<SmolStr, T>;

#[derive(Debug, Default)]
pub struct Cluster {
    pub pools: Map<Arc<Pool>>,
    pub claims: Map<Arc<Claim>>,
    pub classes: Map<Arc<Class>>,
    pub overlays: Map<Arc<Overlay>>,
    pub buffers: Map<Arc<Buffer>>,
    pub nodes: Map<Arc<Node>>,
    pub pods: Map<Arc<Pod>>,
    pub daemons: Map<Arc<PodShape>>,
    pub workloads: BTreeMap<(Kind, SmolStr), Workload>,
    pub namespaces: Map<Labels>,
    pub budgets: Map<PodDisruptionBudget>,
    pub storage: k8s::Storage,
    pub attach_limits: Map<BTreeMap<SmolStr, u32>>,
    pub attachments: Map<VolumeAttachment>,
    pub malformed: BTreeMap<(Kind, SmolStr), Malformed>,
    /// What the scheduler applies to replicas that state no spread of their own.
    pub default_spreads: Vec<Spread>,

    ledgers: BTreeMap<Kind, Ledger>,
    shapes: HashSet<Arc<PodShape>>,
    limits: HashSet<Arc<Resources>>,
    unbound_pods: BTreeSet<SmolStr>,
    /// The pods themselves, since a pass over the cluster reads them all.
    pods_by_node: Map<Map<Arc<Pod>>>,
    pods_by_nominated_node: Index<SmolStr>,
    unbound_pods_by_volume_claim: Index<SmolStr>,
    /// By PersistentVolumeClaim, the node that its volume is being made for.
    selected_nodes: Map<SmolStr>,
    volume_claims_by_selected_node: Index<SmolStr>,
    pods_by_workload: Index<SmolStr>,
    pods_by_daemon: Index<SmolStr>,
    /// How many bound pods have each priority.
    priorities: BTreeMap<i32, usize>,
    nodes_by_instance: Index<ProviderId>,
    claims_by_instance: Index<ProviderId>,
    claims_by_pool: Index<SmolStr>,
    attachments_by_node: Index<SmolStr>,
}

/// An object that changed in a way that matters, with what it was before where that is needed.
#[derive(Debug)]
pub enum Change {
    Pod(Option<Arc<Pod>>),
    Node(Option<Arc<Node>>),
    Claim(Option<Arc<Claim>>),
    Pool(Option<Arc<Pool>>),
    Class(Option<Arc<Class>>),
    Attachment(Option<VolumeAttachment>),
    /// With the node that its volume was being made for.
    VolumeClaim(Option<SmolStr>),
    Malformed,
    Other,
}

impl Cluster {
    pub fn apply(&mut self, observation: Observation) -> Option<Change> {
        let Observation { kind, key, version, object } = observation;
        if !self.ledgers.entry(kind).or_default().admit(&key, version, object.is_some()) {
            return None;
        }
        match object {
            Some(Object::Malformed(malformed)) => {
                self.store(kind, &key, None);
                swap(&mut self.malformed, &(kind, key), Some(malformed)).map(|_| Change::Malformed)
            }
            object => {
                self.malformed.remove(&(kind, key.clone()));
                self.store(kind, &key, object)
            }
        }
    }

    fn store(&mut self, kind: Kind, key: &SmolStr, object: Option<Object>) -> Option<Change> {
        /// Stores the observed object, or removes its key, and yields what was there before.
        macro_rules! put {
            ($map:expr, $key:expr, $variant:ident) => {
                swap(
                    &mut $map,
                    $key,
                    if let Some(Object::$variant(object)) = object { Some(object) } else { None },
                )?
            };
        }
        match kind {
            Kind::Pod => return self.store_pod(key, object),
            Kind::Node => {
                let before = put!(self.nodes, key, Node);
                let [was, is] = [before.as_ref(), self.nodes.get(key)].map(|node| node?.provider_id.as_ref());
                self.nodes_by_instance.update(key, was, is);
                return Some(Change::Node(before));
            }
            Kind::NodeClaim => {
                let before = put!(self.claims, key, Claim);
                let both = [before.as_ref(), self.claims.get(key)];
                let [was, is] = both.map(|claim| claim?.provider_id());
                self.claims_by_instance.update(key, was, is);
                let [was, is] = both.map(|claim| claim?.pool());
                self.claims_by_pool.update(key, was, is);
                return Some(Change::Claim(before));
            }
            Kind::VolumeAttachment => {
                let before = put!(self.attachments, key, Attachment);
                let [was, is] =
                    [before.as_ref(), self.attachments.get(key)].map(|held| Some(&held?.node_name));
                self.attachments_by_node.update(key, was, is);
                return Some(Change::Attachment(before));
            }
            Kind::NodePool => return Some(Change::Pool(put!(self.pools, key, Pool))),
            Kind::NodeClass => return Some(Change::Class(put!(self.classes, key, Class))),
            Kind::NodeOverlay => _ = put!(self.overlays, key, Overlay),
            Kind::CapacityBuffer => _ = put!(self.buffers, key, Buffer),
            Kind::DaemonSet => _ = put!(self.daemons, key, Daemon),
            Kind::ReplicaSet | Kind::StatefulSet | Kind::Deployment | Kind::PodTemplate => {
                put!(self.workloads, &(kind, key.clone()), Workload);
            }
            Kind::Namespace => _ = put!(self.namespaces, key, Namespace),
            Kind::PodDisruptionBudget => _ = put!(self.budgets, key, Budget),
            Kind::PersistentVolume => _ = put!(self.storage.volumes, key, Volume),
            Kind::PersistentVolumeClaim => return self.store_volume_claim(key, object),
            Kind::StorageClass => _ = put!(self.storage.classes, key, StorageClass),
            Kind::CsiNode => _ = put!(self.attach_limits, key, AttachLimits),
            Kind::ConfigMap | Kind::Service | Kind::Lease | Kind::Event | Kind::CustomResourceDefinition => {
                return None;
            }
        }
        Some(Change::Other)
    }

    fn store_volume_claim(&mut self, key: &SmolStr, object: Option<Object>) -> Option<Change> {
        let (claim, node) = if let Some(Object::VolumeClaim(claim, node)) = object {
            (Some(claim), node)
        } else {
            (None, None)
        };
        let was = self.selected_nodes.get(key).cloned();
        self.volume_claims_by_selected_node.update(key, was.as_ref(), node.as_ref());
        let changed = swap(&mut self.storage.claims, key, claim).is_some();
        (swap(&mut self.selected_nodes, key, node).is_some() || changed).then_some(Change::VolumeClaim(was))
    }

    fn store_pod(&mut self, key: &SmolStr, object: Option<Object>) -> Option<Change> {
        let mut pod = if let Some(Object::Pod(pod)) = object { Some(pod) } else { None };
        if let Some(pod) = &mut pod {
            self.add_default_spreads(pod);
            let pod = Arc::make_mut(pod);
            share(&mut self.shapes, &mut pod.planned.shape);
            share(&mut self.limits, &mut pod.limits);
        }
        let before = swap(&mut self.pods, key, pod.clone())?;
        let both = [before.as_deref(), pod.as_deref()];
        let [was, is] = both.map(|pod| pod?.node());
        if let Some(node) = was
            && self
                .pods_by_node
                .get_mut(node)
                .is_some_and(|pods| pods.remove(key).is_some() && pods.is_empty())
        {
            self.pods_by_node.remove(node);
        }
        if let Some((node, pod)) = is.zip(pod.clone()) {
            self.pods_by_node.entry(node.clone()).or_default().insert(key.clone(), pod);
        }
        if pod.is_some() && is.is_none() {
            self.unbound_pods.insert(key.clone());
        } else {
            self.unbound_pods.remove(key);
        }
        let [was, is] = both.map(|pod| pod?.nominated_node());
        self.pods_by_nominated_node.update(key, was, is);
        let [was, is] =
            both.map(|pod| pod.filter(|pod| pod.node().is_none()).map_or(&[][..], |pod| &pod.volume_claims));
        was.iter().for_each(|claim| self.unbound_pods_by_volume_claim.update(key, Some(claim), None));
        is.iter().for_each(|claim| self.unbound_pods_by_volume_claim.update(key, None, Some(claim)));
        let [was, is] = both.map(|pod| pod?.counts_for());
        self.pods_by_workload.update(key, was, is);
        let [was, is] = both.map(|pod| daemon_key(pod?.shape()));
        self.pods_by_daemon.update(key, was.as_ref(), is.as_ref());
        let [was, is] = both.map(|pod| pod.filter(|pod| pod.node().is_some()).map(|pod| pod.priority));
        was.inspect(|priority| _ = self.priorities.entry(*priority).and_modify(|pods| *pods -= 1));
        is.inspect(|priority| *self.priorities.entry(*priority).or_default() += 1);
        Some(Change::Pod(before))
    }

    fn add_default_spreads(&self, pod: &mut Arc<Pod>) {
        let is_replica = matches!(pod.owner, Owner::ReplicaSet { .. } | Owner::StatefulSet { .. });
        if self.default_spreads.is_empty() || !is_replica || !pod.shape().rules.spreads.is_empty() {
            return;
        }
        let shape = Arc::make_mut(&mut Arc::make_mut(pod).planned.shape);
        let siblings: Vec<_> =
            shape.labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value])).collect();
        let among_siblings = |spread: &Spread| Spread { selector: siblings.clone(), ..spread.clone() };
        shape.rules.spreads = self.default_spreads.iter().map(among_siblings).collect();
    }

    pub fn begin_list(&mut self, kind: Kind) {
        self.ledgers.entry(kind).or_default().begin_list();
    }

    /// The deletions that the list reveals. They are yet to be applied.
    pub fn end_list(&mut self, kind: Kind) -> Vec<Observation> {
        let missing = self.ledgers.entry(kind).or_default().end_list();
        let deletion = |(key, version)| Observation { kind, key, version: Some(version), object: None };
        missing.into_iter().map(deletion).collect()
    }

    pub fn is_listed(&self, kind: Kind) -> bool {
        self.ledgers.get(&kind).is_some_and(|ledger| ledger.listed)
    }

    pub fn version(&self, kind: Kind, key: &str) -> Option<u64> {
        self.ledgers.get(&kind)?.version(key)
    }

    /// The news that an object which the state holds turned out not to exist.
    pub fn not_found(&self, kind: Kind, key: &SmolStr) -> Observation {
        Observation { kind, key: key.clone(), version: self.version(kind, key), object: None }
    }

    /// Frees what is no longer needed. Calls must be further apart than a request can last.
    pub fn tidy(&mut self) {
        self.ledgers.values_mut().for_each(Ledger::tidy);
        self.shapes.retain(|shape| Arc::strong_count(shape) > 1);
        self.limits.retain(|limits| Arc::strong_count(limits) > 1);
    }

    fn pods_named<'a>(
        &'a self,
        keys: impl Iterator<Item = &'a SmolStr>,
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        keys.filter_map(|key| self.pods.get(key))
    }

    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods_named(self.unbound_pods.iter())
    }

    pub fn unbound_count(&self) -> usize {
        self.unbound_pods.len()
    }

    pub fn pods_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.pods_by_node.get(node).into_iter().flat_map(Map::values)
    }

    /// Pods that the scheduler has chosen the node for and not bound yet. They wait for their volumes,
    /// or for the pods that they preempted.
    pub fn pods_heading_for(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> {
        let claims = self.volume_claims_by_selected_node.get(node);
        let awaiting_volumes = claims.flat_map(|claim| self.unbound_pods_by_volume_claim.get(claim));
        let keys: BTreeSet<_> = self.pods_by_nominated_node.get(node).chain(awaiting_volumes).collect();
        self.pods_named(keys.into_iter()).filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node())
    }

    /// Whether any pod is on a claim's node, or on its way there, that does not belong to the node.
    pub fn runs_workloads(&self, claim: &Claim) -> bool {
        self.node_of(claim).is_some_and(|node| {
            let name = &node.meta.name;
            self.pods_on(name).chain(self.pods_heading_for(name)).any(|pod| !pod.belongs_to_node())
        })
    }

    /// Whether a claim or its node has `karpenter.sh/do-not-disrupt`.
    pub fn is_protected(&self, claim: &Claim) -> bool {
        let mut both = self.node_of(claim).map(|node| &node.meta).into_iter().chain([&claim.meta]);
        both.any(|meta| meta.annotation(keys::DO_NOT_DISRUPT) == Some("true"))
    }

    pub fn newest_pod_of_daemon(&self, daemon: &str) -> Option<&Arc<Pod>> {
        self.pods_named(self.pods_by_daemon.get(daemon)).max_by_key(|pod| pod.created)
    }

    /// Whether the scheduler has tried as many pods as the workload wants.
    pub fn has_all_replicas(&self, workload: &Workload) -> bool {
        self.pods_by_workload.count(&workload.uid) >= workload.replicas as usize
    }

    /// Of the pods that are bound.
    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.iter().find(|(_, pods)| **pods > 0).map(|(priority, _)| *priority)
    }

    pub fn node_of_instance(&self, id: &ProviderId) -> Option<&Arc<Node>> {
        self.nodes.get(self.nodes_by_instance.get(id).next()?)
    }

    pub fn claim_of_instance(&self, id: &ProviderId) -> Option<&Arc<Claim>> {
        self.claims.get(self.claims_by_instance.get(id).next()?)
    }

    pub fn node_of(&self, claim: &Claim) -> Option<&Arc<Node>> {
        self.node_of_instance(claim.provider_id()?)
    }

    pub fn claim_of(&self, node: &str) -> Option<&Arc<Claim>> {
        self.claim_of_instance(self.nodes.get(node)?.provider_id.as_ref()?)
    }

    pub fn pool_of(&self, claim: &Claim) -> Option<&Arc<Pool>> {
        self.pools.get(claim.pool()?)
    }

    pub fn claims_in<'a>(&'a self, pool: &str) -> impl Iterator<Item = &'a Arc<Claim>> + use<'a> {
        self.claims_by_pool.get(pool).filter_map(|name| self.claims.get(name))
    }

    pub fn attachments_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a VolumeAttachment> + use<'a> {
        self.attachments_by_node.get(node).filter_map(|name| self.attachments.get(name))
    }

    /// The PodDisruptionBudgets that cover a pod, each with its key.
    pub fn budgets_of<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a SmolStr, &'a PodDisruptionBudget)> {
        let prefix = SmolStr::from_iter([pod.shape().namespace.as_str(), "/"]);
        let from_namespace = self.budgets.range(prefix.clone()..);
        from_namespace
            .take_while(move |(key, _)| key.starts_with(&*prefix))
            .filter(|(_, budget)| budget.selects(pod))
    }
}

/// Makes `value` the one copy of itself.
fn share<T: Eq + Hash>(copies: &mut HashSet<Arc<T>>, value: &mut Arc<T>) {
    match copies.get(value) {
        Some(shared) => *value = Arc::clone(shared),
        None => _ = copies.insert(Arc::clone(value)),
    }
}

/// Sets or removes an entry. Returns the one before, or `None` if nothing changed.
fn swap<K: Ord + Clone, V: PartialEq>(
    map: &mut BTreeMap<K, V>,
    key: &K,
    value: Option<V>,
) -> Option<Option<V>> {
    if map.get(key) == value.as_ref() {
        return None;
    }
    Some(match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    })
}
