//! Topology spread, and affinity between pods.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Selector, SelectorExt};
use tenon_provider_api::labels::{HOSTNAME, ZONE};

use super::attempt::{Reason, require};
use super::{Cache, Host, Tenant};
use crate::pod_spec::{PeerTerm, Pull, Spread};
use crate::sim::api::Store;
use crate::sim::api::object::{Key, Object};
use crate::sim::api::resources::NAMESPACES;

fn selects(selector: Option<&Selector>, pod: &Object) -> bool {
    selector.is_some_and(|selector| selector.matches(&pod.meta.labels))
}

/// How many of the pods that a spread constraint counts are in each of its domains.
pub struct Skew<'a> {
    spread: &'a Spread,
    pod: &'a Tenant,
    /// `None` for a preference by host name, for which a node's own pods are counted when it is scored.
    counts: Option<BTreeMap<&'a str, usize>>,
    least: usize,
}

impl<'a> Skew<'a> {
    /// Only nodes that have the key of every constraint in `group` count.
    pub fn count(spread: &'a Spread, group: &[&Spread], pod: &'a Tenant, cache: &'a Cache) -> Self {
        let skew = Self { spread, pod, counts: None, least: 0 };
        if !spread.required && spread.topology_key == HOSTNAME {
            return skew;
        }
        let groups = cache.groups(false).filter(|it| skew.counts_pod(&it.example));
        let mut counts = BTreeMap::new();
        let counts_every_node = group.is_empty() && !spread.honours_taints && pod.spec.selects_any_node();
        if !spread.required && spread.topology_key == ZONE && counts_every_node {
            for (zone, pods) in groups.flat_map(|it| &it.by_zone) {
                *counts.entry(zone.as_str()).or_default() += pods;
            }
            return Self { counts: Some(counts), ..skew };
        }
        let is_eligible = |node: &Object| {
            group.iter().all(|other| node.label(&other.topology_key).is_some())
                && (!spread.honours_affinity || pod.spec.selects(node))
                && (!spread.honours_taints || pod.spec.repelled_by(node).is_none())
        };
        // Only a hard constraint minds the domains that have no pod.
        let empty =
            cache.hosts_from(0).take(if spread.required { usize::MAX } else { 0 }).map(|host| (host.node, 0));
        let counted = groups.flat_map(|it| cache.nodes_of(it));
        for (node, pods) in empty.chain(counted).filter(|(node, _)| is_eligible(node)) {
            node.label(&spread.topology_key).inspect(|domain| *counts.entry(*domain).or_default() += pods);
        }
        let least = counts.values().copied().min().filter(|_| counts.len() >= spread.min_domains);
        Self { counts: Some(counts), least: least.unwrap_or(0), ..skew }
    }

    fn counts_pod(&self, Tenant { object, .. }: &Tenant) -> bool {
        object.key.namespace == self.pod.object.key.namespace
            && !object.is_deleting()
            && selects(self.spread.selector.as_ref().filter(|selector| !selector.selects_all()), object)
    }

    /// The count in a node's domain, if it is in one.
    pub fn at(&self, host: Host) -> Option<usize> {
        let domain = host.node.label(&self.spread.topology_key)?;
        Some(match &self.counts {
            Some(counts) => counts.get(domain).copied().unwrap_or(0),
            None => host.occupancy.tenants.values().filter(|tenant| self.counts_pod(tenant)).count(),
        })
    }

    pub fn filter(&self, host: Host) -> Result<(), Reason> {
        let itself = usize::from(selects(self.spread.selector.as_ref(), &self.pod.object));
        let fits = self.at(host).is_some_and(|count| count + itself <= self.least + self.spread.max_skew);
        require(fits, "node(s) didn't match pod topology spread constraints")
    }
}

/// A topology key and one of its values.
type Domain<'a> = (&'a str, &'a str);

/// Where other pods draw a pod to, and where they keep it from.
pub struct Peers<'a> {
    store: &'a Store,
    pod: &'a Tenant,
    required_keys: Vec<&'a str>,
    /// Domains with a pod that meets all the required affinity terms.
    joined: BTreeSet<Domain<'a>>,
    /// The first pod of a group that is drawn to itself may go anywhere.
    is_own_peer: bool,
    /// Terms by host name are not in these two, since a node's own pods decide them.
    forbidden: BTreeMap<&'a str, BTreeSet<&'a str>>,
    weights: BTreeMap<&'a str, BTreeMap<&'a str, i64>>,
}

fn weight(term: &PeerTerm) -> i64 {
    match term.pull {
        Pull::Apart => 0,
        Pull::Together => 1,
        Pull::Weight(weight) => weight,
    }
}

impl<'a> Peers<'a> {
    pub fn count(store: &'a Store, pod: &'a Tenant, cache: &'a Cache) -> Self {
        let required: Vec<_> = pod.spec.peers.iter().filter(|term| term.pull == Pull::Together).collect();
        let required_keys = required.iter().map(|term| term.topology_key.as_str()).collect();
        let (joined, forbidden, weights) = Default::default();
        let mut peers = Self { store, pod, required_keys, joined, is_own_peer: false, forbidden, weights };
        let meets_all = |peers: &Self, other: &Tenant| required.iter().all(|term| peers.matches(term, other));
        peers.is_own_peer = meets_all(&peers, pod);
        for group in cache.groups(pod.spec.peers.is_empty()) {
            if !required.is_empty() && meets_all(&peers, &group.example) {
                for (node, _) in cache.nodes_of(group) {
                    peers
                        .joined
                        .extend(peers.required_keys.iter().filter_map(|&key| Some((key, node.label(key)?))));
                }
            }
            let terms: Vec<_> = peers.terms_with(&group.example, false).collect();
            for term in terms {
                cache.nodes_of(group).for_each(|(node, pods)| peers.note(term, node, pods));
            }
        }
        peers
    }

    fn matches(&self, term: &PeerTerm, Tenant { object: other, .. }: &Tenant) -> bool {
        let namespace = &other.key.namespace;
        let is_selected = || {
            let namespace = self.store.get(NAMESPACES, &Key::global(namespace));
            namespace.is_some_and(|namespace| selects(term.namespace_selector.as_ref(), namespace))
        };
        selects(term.selector.as_ref(), other)
            && (term.namespaces.iter().any(|it| it == namespace) || is_selected())
    }

    /// The terms of each pod that match the other, but for this pod's required affinity: either those by
    /// host name, or the rest.
    fn terms_with<'t>(&self, other: &'t Tenant, by_host: bool) -> impl Iterator<Item = &'t PeerTerm>
    where
        'a: 't,
    {
        let of_kind = move |term: &&PeerTerm| (term.topology_key == HOSTNAME) == by_host;
        let ours = self.pod.spec.peers.iter().filter(of_kind);
        let theirs = other.spec.peers.iter().filter(of_kind).filter(|term| self.matches(term, self.pod));
        ours.filter(move |term| term.pull != Pull::Together && self.matches(term, other)).chain(theirs)
    }

    fn terms_on<'t>(&'t self, host: Host<'t>) -> impl Iterator<Item = &'t PeerTerm> {
        host.occupancy.tenants.values().flat_map(|tenant| self.terms_with(tenant, true))
    }

    fn note(&mut self, term: &'a PeerTerm, node: &'a Object, pods: usize) {
        let key = term.topology_key.as_str();
        let Some(value) = node.label(key) else { return };
        if term.pull == Pull::Apart {
            self.forbidden.entry(key).or_default().insert(value);
        }
        *self.weights.entry(key).or_default().entry(value).or_default() += weight(term) * pods as i64;
    }

    pub fn filter(&self, host: Host) -> Result<(), Reason> {
        let (node, is_first) = (host.node, self.joined.is_empty() && self.is_own_peer);
        let is_joined =
            |&key| node.label(key).is_some_and(|value| is_first || self.joined.contains(&(key, value)));
        require(self.required_keys.iter().all(is_joined), "node(s) didn't match pod affinity rules")?;
        let mut forbidden = self.forbidden.iter();
        let is_forbidden = forbidden
            .any(|(key, values)| node.label(key).is_some_and(|value| values.contains(value)))
            || self.terms_on(host).any(|term| term.pull == Pull::Apart);
        require(!is_forbidden, "node(s) didn't match pod anti-affinity rules")
    }

    pub fn attraction(&self, host: Host) -> i64 {
        let wider = self.weights.iter().filter_map(|(key, weights)| weights.get(host.node.label(key)?));
        wider.sum::<i64>() + self.terms_on(host).map(weight).sum::<i64>()
    }
}
