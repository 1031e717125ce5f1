//! A cluster to which pods are bound one by one, as kube-scheduler's filters see it.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use tenon_provider_api::SmolStr;

use super::claims;
use super::host::{Filter, Host};
use super::peers::Peers;
use crate::{Node, Pod, Snapshot};

pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    /// Those that were removed too, since `peers` refers to them.
    hosts: Vec<Host<'a>>,
    by_name: FxHashMap<SmolStr, usize>,
    peers: Peers<'a>,
}

impl<'a> World<'a> {
    /// With the snapshot's nodes and unlaunched claims, and their pods.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut world =
            Self { snapshot, hosts: Vec::new(), by_name: FxHashMap::default(), peers: Peers::new(snapshot) };
        for node in &snapshot.nodes {
            world.insert(Host::new(snapshot, Cow::Borrowed(node), &node.pods));
        }
        let mut examples = FxHashMap::default();
        for claim in &snapshot.unlaunched {
            let example = examples.entry((&claim.pool, &claim.requirements));
            if let Some((node, undecided)) = example.or_insert_with(|| claims::example(snapshot, claim)) {
                let node = Node { name: claim.name.clone(), ..node.clone() };
                let mut host = Host::new(snapshot, Cow::Owned(node), &claim.pods);
                host.undecided = Some(undecided.clone());
                world.insert(host);
            }
        }
        world
    }

    /// Adds a node that has only its daemon pods.
    pub fn add(&mut self, node: Node) {
        self.insert(Host::new(self.snapshot, Cow::Owned(node), &[]));
    }

    fn insert(&mut self, host: Host<'a>) {
        self.peers.count_host(self.hosts.len(), &host, 1);
        self.by_name.insert(host.node.name.clone(), self.hosts.len());
        self.hosts.push(host);
    }

    pub fn has(&self, node: &str) -> bool {
        self.by_name.contains_key(node)
    }

    /// Removes a node with its pods.
    pub fn remove(&mut self, node: &str) {
        if let Some(at) = self.by_name.remove(node) {
            self.peers.count_host(at, &self.hosts[at], -1);
        }
    }

    pub fn bind(&mut self, pod: &'a Pod, node: &str) {
        if let Some(&at) = self.by_name.get(node) {
            self.hosts[at].add(pod.into());
            self.peers.count_pod(pod.into(), at, 1);
        }
    }

    /// The filter that keeps a pod off a node. Of an unlaunched claim, only the domains are known.
    pub fn check(&mut self, pod: &'a Pod, node: &str) -> Result<(), Filter> {
        let host = &self.hosts[*self.by_name.get(node).ok_or(Filter::NodeUnschedulable)?];
        if host.undecided.is_none() {
            host.check(pod.into())?;
        }
        self.peers.check(pod.into(), host, &self.hosts)
    }

    /// The same for a pod that is counted on the node already, as if it came last.
    pub fn recheck(&mut self, pod: &'a Pod, node: &str) -> Result<(), Filter> {
        let at = *self.by_name.get(node).ok_or(Filter::NodeUnschedulable)?;
        let Some(counted) = self.hosts[at].take(&pod.shape) else { return self.check(pod, node) };
        self.peers.count_pod(counted, at, -1);
        let verdict = self.check(pod, node);
        self.hosts[at].add(counted);
        self.peers.count_pod(counted, at, 1);
        verdict
    }
}
