//! Topology spread, and affinity between pods.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Selector, SelectorExt};

use super::attempt::{Reason, require};
use super::{Host, Tenant};
use crate::sim::api::Store;
use crate::sim::api::object::{Key, Object};
use crate::sim::api::resources::NAMESPACES;
use crate::sim::spec::{PeerTerm, Pull, Spread};

fn selects(selector: Option<&Selector>, pod: &Object) -> bool {
    selector.is_some_and(|selector| selector.matches(&pod.meta.labels))
}

/// How many of the pods that a spread constraint counts are in each of its domains.
pub struct Skew<'a> {
    spread: &'a Spread,
    counts: BTreeMap<&'a str, usize>,
    least: usize,
}

impl<'a> Skew<'a> {
    /// Only nodes that have the key of every constraint in `group` count.
    pub fn count(spread: &'a Spread, group: &[&Spread], pod: &Tenant, hosts: &[Host<'a>]) -> Self {
        let selector = spread.selector.as_ref().filter(|selector| !selector.selects_all());
        let mut counts = BTreeMap::new();
        for Host { node, occupancy } in hosts {
            let is_eligible = group.iter().all(|other| node.label(&other.topology_key).is_some())
                && (!spread.honours_affinity || pod.spec.selects(node))
                && (!spread.honours_taints || pod.spec.repelled_by(node).is_none());
            if let Some(domain) = node.label(&spread.topology_key).filter(|_| is_eligible) {
                let counted = occupancy.tenants.values().filter(|Tenant { object, .. }| {
                    object.key.namespace == pod.object.key.namespace
                        && !object.is_deleting()
                        && selects(selector, object)
                });
                *counts.entry(domain).or_default() += counted.count();
            }
        }
        let least = counts.values().copied().min().filter(|_| counts.len() >= spread.min_domains);
        Self { spread, counts, least: least.unwrap_or(0) }
    }

    /// The count in a node's domain, if it is in one.
    pub fn at(&self, node: &Object) -> Option<usize> {
        Some(self.counts.get(node.label(&self.spread.topology_key)?).copied().unwrap_or(0))
    }

    pub fn filter(&self, pod: &Tenant, node: &Object) -> Result<(), Reason> {
        let itself = usize::from(selects(self.spread.selector.as_ref(), &pod.object));
        let fits = self.at(node).is_some_and(|count| count + itself <= self.least + self.spread.max_skew);
        require(fits, "node(s) didn't match pod topology spread constraints")
    }
}

/// A topology key and one of its values.
type Domain<'a> = (&'a str, &'a str);

/// Where other pods draw a pod to, and where they keep it from.
#[derive(Default)]
pub struct Peers<'a> {
    required_keys: Vec<&'a str>,
    /// Domains with a pod that meets all the required affinity terms.
    joined: BTreeSet<Domain<'a>>,
    /// The first pod of a group that is drawn to itself may go anywhere.
    is_own_peer: bool,
    forbidden: BTreeMap<&'a str, BTreeSet<&'a str>>,
    weights: BTreeMap<&'a str, BTreeMap<&'a str, i64>>,
}

impl<'a> Peers<'a> {
    pub fn count(store: &Store, pod: &'a Tenant, hosts: &[Host<'a>]) -> Self {
        let matches = |term: &PeerTerm, other: &Object| {
            let namespace = &other.key.namespace;
            let is_selected = || {
                let namespace = store.get(NAMESPACES, &Key::global(namespace));
                namespace.is_some_and(|namespace| selects(term.namespace_selector.as_ref(), namespace))
            };
            selects(term.selector.as_ref(), other)
                && (term.namespaces.iter().any(|it| it == namespace) || is_selected())
        };
        let (required, others): (Vec<_>, Vec<_>) =
            pod.spec.peers.iter().partition(|term| term.pull == Pull::Together);
        let meets_all = |other: &Object| required.iter().all(|term| matches(term, other));
        let mut peers = Self {
            required_keys: required.iter().map(|term| term.topology_key.as_str()).collect(),
            is_own_peer: meets_all(&pod.object),
            ..Self::default()
        };
        for &Host { node, occupancy } in hosts {
            for tenant in occupancy.tenants.values() {
                if pod.spec.peers.is_empty() && tenant.spec.peers.is_empty() {
                    continue;
                }
                if meets_all(&tenant.object) {
                    peers
                        .joined
                        .extend(peers.required_keys.iter().filter_map(|&key| Some((key, node.label(key)?))));
                }
                let ours = others.iter().copied().filter(|term| matches(term, &tenant.object));
                for term in ours.chain(tenant.spec.peers.iter().filter(|term| matches(term, &pod.object))) {
                    peers.note(term, node);
                }
            }
        }
        peers
    }

    fn note(&mut self, term: &'a PeerTerm, node: &'a Object) {
        let key = term.topology_key.as_str();
        let Some(value) = node.label(key) else { return };
        let weight = match term.pull {
            Pull::Apart => {
                self.forbidden.entry(key).or_default().insert(value);
                return;
            }
            Pull::Together => 1,
            Pull::Weight(weight) => weight,
        };
        *self.weights.entry(key).or_default().entry(value).or_default() += weight;
    }

    pub fn filter(&self, node: &Object) -> Result<(), Reason> {
        let is_first = self.joined.is_empty() && self.is_own_peer;
        let is_joined =
            |&key| node.label(key).is_some_and(|value| is_first || self.joined.contains(&(key, value)));
        require(self.required_keys.iter().all(is_joined), "node(s) didn't match pod affinity rules")?;
        let mut forbidden = self.forbidden.iter();
        let is_forbidden =
            forbidden.any(|(key, values)| node.label(key).is_some_and(|value| values.contains(value)));
        require(!is_forbidden, "node(s) didn't match pod anti-affinity rules")
    }

    pub fn attraction(&self, node: &Object) -> i64 {
        self.weights.iter().filter_map(|(key, weights)| weights.get(node.label(key)?)).sum()
    }
}
