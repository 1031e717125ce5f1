//! What the API server and the cloud have shown so far. Nothing here comes from the controller's own account.

mod machines;
mod object;
mod shape;
mod template;
mod timeline;
mod watch;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use machines::Machines;
pub use object::*;
pub use shape::Shape;
pub(crate) use template::Template;
pub(crate) use timeline::Timeline;
pub(crate) use watch::{Sighting, watch};
pub use workload::Replicas;

/// The objects that exist at one moment.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    objects: BTreeMap<Kind, BTreeMap<String, Arc<Object>>>,
    /// The ids of pods by their node's name, and of nodes and claims by their provider id.
    placed: BTreeMap<Kind, BTreeMap<String, BTreeSet<String>>>,
}

/// One version of one object.
#[derive(Clone, Debug)]
pub struct Change {
    /// When the watch delivered it, in seconds since the run began.
    pub at: f64,
    /// The API server's order of writes, which holds across kinds where the order of delivery does not.
    pub version: u64,
    pub object: Arc<Object>,
    pub gone: bool,
}

impl Cluster {
    /// Returns the version that the change replaces.
    pub fn apply(&mut self, change: &Change) -> Option<Arc<Object>> {
        let objects = self.objects.entry(change.object.kind).or_default();
        let Change { object, gone, .. } = change;
        let before = if *gone {
            objects.remove(&object.id)
        } else {
            objects.insert(object.id.clone(), object.clone())
        };
        let [from, to] = [before.as_ref(), Some(object).filter(|_| !gone)]
            .map(|object| object.and_then(|it| it.node.as_ref().or(it.provider_id.as_ref())));
        if from != to {
            let placed = self.placed.entry(object.kind).or_default();
            from.and_then(|from| placed.get_mut(from)).map(|ids| ids.remove(&object.id));
            to.map(|to| placed.entry(to.clone()).or_default().insert(object.id.clone()));
        }
        before
    }

    /// The pods on a node, by its name, or the nodes or claims of an instance, by its provider id.
    pub fn on(&self, kind: Kind, place: &str) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let ids = self.placed.get(&kind).and_then(|placed| placed.get(place));
        ids.into_iter().flatten().filter_map(move |id| self.get(kind, id))
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn get(&self, kind: Kind, id: &str) -> Option<&Arc<Object>> {
        self.objects.get(&kind)?.get(id)
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Object>> {
        self.get(Kind::Node, &format!("node/{name}"))
    }

    pub fn pool(&self, name: &str) -> Option<&Arc<Object>> {
        self.get(Kind::Pool, &format!("nodepool/{name}"))
    }

    /// Nodes that belong to a pool.
    pub fn pool_nodes(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.all(Kind::Node).filter(|node| node.pool().is_some())
    }

    /// All pods but the cluster's own.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.all(Kind::Pod).filter(|pod| !self.is_own_pod(pod))
    }

    /// Whether a pod is on a node of no pool, or is one that a scenario finds only in kind.
    pub fn is_own_pod(&self, pod: &Object) -> bool {
        let node = pod.node.as_ref().and_then(|name| self.node(name));
        node.is_some_and(|node| node.pool().is_none()) || crate::kind::brings(&pod.namespace, &pod.labels)
    }
}
