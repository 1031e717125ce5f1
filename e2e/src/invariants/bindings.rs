//! No pod that the controller binds breaks a hard scheduling rule or overfills its node.
//!
//! The controller binds only on reserved nodes, where the scheduler puts no ordinary pod. What others
//! did just before a binding cannot be held against it, so such changes count only in its favour.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::core::{Selector, SelectorExt};
use tenon_provider_api::Resources;
use tenon_provider_api::labels::HOSTNAME;
use tenon_provider_fake::Label;

use super::{Evidence, Finding, Invariant};
use crate::observe::{Change, Cluster, Kind, Object, Shape};
use crate::pod_spec::{Neighbours, PeerTerm, Pull, Spread, Taint};
use crate::scenario::{Labels, State};

pub const RESERVED: &str = "tenon.sh/reserved";
/// How long the controller may take to hear of a change, in seconds, and how long if its watches are held up.
const HEARD_WITHIN: [f64; 2] = [5.0, 90.0];

/// A pod that is bound, or was.
struct Resident {
    pod: Arc<Object>,
    /// Its node, when the pod came.
    node: Arc<Object>,
    rules: Neighbours,
    /// From when the controller must know of it.
    known_from: f64,
    /// When it was deleted or finished.
    left: Option<f64>,
}

#[derive(Default)]
struct Record<'a> {
    cluster: Cluster,
    /// By namespace and labels, and then by uid.
    groups: BTreeMap<(&'a str, &'a Labels), BTreeMap<&'a str, Resident>>,
    group_of: BTreeMap<&'a str, (&'a str, &'a Labels)>,
    /// The topology keys of every required anti-affinity so far.
    repelling_keys: BTreeSet<String>,
    /// By name: when each node was first seen, and what it was when it was last reserved.
    nodes: BTreeMap<&'a str, (f64, &'a Object)>,
    now: f64,
    lag: f64,
}

pub fn broken(evidence: &Evidence) -> Vec<Finding> {
    let lag = HEARD_WITHIN[usize::from(evidence.meddling.has_api_faults)];
    let mut record = Record { lag, ..Record::default() };
    evidence.changes.iter().filter_map(|change| record.take_in(change)).collect()
}

fn suits_node(shape: &Shape, node: &Object, taints: &[Taint]) -> bool {
    let label = |key: &str| node.labels.get(key).map_or(Label::Absent, |value| Label::Is(value.clone()));
    shape.suits(label, taints, false)
}

/// Namespaces' labels are not recorded, so a selector on them gives `if_unknown`.
fn selects(term: &PeerTerm, namespace: &str, labels: &Labels, if_unknown: bool) -> bool {
    let by_labels = |selector: &Selector| selector.selects_all() || if_unknown;
    (term.namespaces.iter().any(|it| it == namespace)
        || term.namespace_selector.as_ref().is_some_and(by_labels))
        && term.selector.as_ref().is_some_and(|selector| selector.matches(labels))
}

impl<'a> Record<'a> {
    fn take_in(&mut self, change: &'a Change) -> Option<Finding> {
        let (object, before) = (&change.object, self.cluster.apply(change));
        self.now = self.now.max(change.at);
        if object.kind == Kind::Node {
            let known = self.nodes.entry(&object.name).or_insert((change.at, object));
            if object.has_taint(RESERVED) && !before.as_ref().is_some_and(|it| it.has_taint(RESERVED)) {
                known.1 = object;
            }
        }
        let (shape, node) = (object.shape.as_ref()?, Arc::clone(self.cluster.node(object.node.as_ref()?)?));
        let uid = object.uid.as_str();
        if let Some(group) = self.group_of.get(uid) {
            let resident = self.groups.get_mut(group)?.get_mut(uid)?;
            if change.gone
                || object.deleting
                || object.state() == State::Finished
                || object.labels != *group.1
            {
                resident.left.get_or_insert(change.at);
            }
            return None;
        }
        let reservation: Vec<_> = node.taints.iter().filter(|taint| taint.key == RESERVED).cloned().collect();
        let is_ours = before.is_some_and(|it| it.node.is_none())
            && !reservation.is_empty()
            && !shape.tolerates(&reservation);
        let rules = shape.neighbours(&object.namespace, &object.labels);
        let flaw = is_ours.then(|| self.flaw(object, shape, &rules, &node)).flatten();
        let finding = flaw.map(|flaw| {
            let detail = format!("{} was bound to {}, {flaw}", object.id, node.id);
            Invariant::BindingsHold.finding(change.at, detail, &[&object.id, &node.id])
        });

        let apart = rules.peers.iter().filter(|term| term.pull == Pull::Apart);
        self.repelling_keys.extend(apart.map(|term| term.topology_key.clone()));
        let known_from = if is_ours { f64::MIN } else { change.at + self.lag };
        let group = (object.namespace.as_str(), &object.labels);
        let residents = self.groups.entry(group).or_default();
        if residents.len().is_power_of_two() {
            residents.retain(|_, it| it.left.is_none_or(|left| left + self.lag > change.at));
        }
        residents.insert(uid, Resident { pod: Arc::clone(object), node, rules, known_from, left: None });
        self.group_of.insert(uid, group);
        finding
    }

    fn flaw(&self, pod: &Object, shape: &Shape, rules: &Neighbours, node: &Object) -> Option<String> {
        let suits = |node: &Object| {
            let taints: Vec<_> = node.taints.iter().filter(|taint| taint.key != RESERVED).cloned().collect();
            suits_node(shape, node, &taints)
        };
        if !suits(node) && !suits(self.nodes[node.name.as_str()].1) {
            return Some("against its node selector, affinity or tolerations".into());
        }
        let mut requested = shape.requests.clone();
        let on_node = || self.certainly_on(node);
        on_node().filter_map(|it| it.pod.shape.as_ref()).for_each(|shape| requested += &shape.requests);
        if let Some(resource) = lacking(&shape.requests, &requested, &node.allocatable) {
            return Some(format!("which has too little {resource} left"));
        }
        let mut taken = on_node().flat_map(|it| &it.rules.host_ports);
        if taken.any(|port| rules.host_ports.iter().any(|own| own.clashes(port))) {
            return Some("where its host port is taken".into());
        }
        if let Some(other) = self.repelling(pod, rules, node) {
            return Some(format!("against the anti-affinity between it and {}", other.pod.id));
        }
        let mut together = rules.peers.iter().filter(|term| term.pull == Pull::Together);
        if let Some(term) = together.find(|term| !self.has_company(pod, term, node)) {
            return Some(format!("against its affinity by {}", term.topology_key));
        }
        let skewed = rules.spreads.iter().find(|it| it.required && self.is_skewed(pod, shape, it, node))?;
        Some(format!("against its spread by {}", skewed.topology_key))
    }

    /// Terminating pods too, since they keep their room.
    fn certainly_on(&self, node: &Object) -> impl Iterator<Item = &Resident> {
        let pods = self.cluster.on(Kind::Pod, &node.name).filter(|pod| pod.state() != State::Finished);
        let resident =
            |pod: &Arc<Object>| self.groups.get(self.group_of.get(pod.uid.as_str())?)?.get(pod.uid.as_str());
        pods.filter_map(resident).filter(|it| it.known_from <= self.now)
    }

    fn is_certain(&self, resident: &Resident) -> bool {
        resident.known_from <= self.now && resident.left.is_none()
    }

    fn is_possible(&self, resident: &Resident) -> bool {
        let is_there =
            || self.cluster.get(Kind::Pod, &resident.pod.id).is_some_and(|it| it.uid == resident.pod.uid);
        resident.left.is_none_or(|left| left + self.lag > self.now) || is_there()
    }

    fn selected(&self, is_wanted: impl Fn(&str, &Labels) -> bool) -> impl Iterator<Item = &Resident> {
        let groups = self.groups.iter().filter(move |((namespace, labels), _)| is_wanted(namespace, labels));
        groups.flat_map(|(_, residents)| residents.values())
    }

    fn repelling(&self, pod: &Object, rules: &Neighbours, node: &Object) -> Option<&Resident> {
        let repels = |rules: &Neighbours, key: &str, other: &Object| {
            let mut terms = rules.peers.iter().filter(|it| it.pull == Pull::Apart && it.topology_key == key);
            terms.any(|term| selects(term, &other.namespace, &other.labels, false))
        };
        let own_keys = rules.peers.iter().map(|term| &term.topology_key);
        self.repelling_keys.iter().chain(own_keys).find_map(|key| {
            let domain = node.labels.get(key)?;
            let conflicts = |it: &&Resident| repels(rules, key, &it.pod) || repels(&it.rules, key, pod);
            if key == HOSTNAME {
                return self.certainly_on(node).find(conflicts);
            }
            let near = |it: &&Resident| self.is_certain(it) && it.node.labels.get(key) == Some(domain);
            self.selected(|_, _| true).filter(near).find(conflicts)
        })
    }

    /// The first pod of a set that attracts itself may go anywhere.
    fn has_company(&self, pod: &Object, term: &PeerTerm, node: &Object) -> bool {
        let Some(domain) = node.labels.get(&term.topology_key) else { return false };
        let peers =
            |if_unknown| self.selected(move |namespace, labels| selects(term, namespace, labels, if_unknown));
        peers(true).any(|it| self.is_possible(it) && it.node.labels.get(&term.topology_key) == Some(domain))
            || selects(term, &pod.namespace, &pod.labels, true) && !peers(false).any(|it| self.is_certain(it))
    }

    fn is_skewed(&self, pod: &Object, shape: &Shape, spread: &Spread, node: &Object) -> bool {
        let (key, Some(selector)) = (&spread.topology_key, &spread.selector) else { return false };
        let Some(own) = node.labels.get(key) else { return true };
        // Whether a node's taints count depends on the moment, so only nodes that suit the pod are domains.
        let counts =
            |node: &Object| suits_node(shape, node, if spread.honours_taints { &node.taints } else { &[] });
        let nodes =
            self.cluster.all(Kind::Node).filter(|it| self.nodes[it.name.as_str()].0 + self.lag <= self.now);
        let mut domains: BTreeMap<_, usize> =
            nodes.filter(|it| counts(it)).filter_map(|it| Some((it.labels.get(key)?, 0))).collect();
        let mut with_pod = usize::from(selector.matches(&pod.labels));
        for peer in self.selected(|namespace, labels| namespace == pod.namespace && selector.matches(labels))
        {
            let Some(domain) = peer.node.labels.get(key) else { continue };
            domains.entry(domain).and_modify(|pods| *pods += usize::from(self.is_possible(peer)));
            let is_counted =
                || self.cluster.node(&peer.node.name).is_some_and(|it| it.name == node.name || counts(it));
            with_pod += usize::from(domain == own && self.is_certain(peer) && is_counted());
        }
        domains.values().any(|pods| with_pod > pods + spread.max_skew)
    }
}

/// A resource that the pod asks for, and that the node's pods then want more of than there is.
fn lacking<'r>(own: &'r Resources, all: &Resources, allocatable: &Resources) -> Option<&'r str> {
    own.iter()
        .find(|(name, amount)| *amount > 0 && all.get(name) > allocatable.get(name))
        .map(|(name, _)| name.as_str())
}
