//! What the API server and the cloud have shown so far. Nothing here comes from the controller's own account.

mod object;
mod timeline;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use object::*;
pub(crate) use timeline::Timeline;
pub(crate) use watch::{Sighting, watch};

/// The objects that exist at one moment.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    objects: BTreeMap<Kind, BTreeMap<String, Arc<Object>>>,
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
        if change.gone {
            objects.remove(&change.object.id)
        } else {
            objects.insert(change.object.id.clone(), change.object.clone())
        }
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
