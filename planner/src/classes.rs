//! Sorts pods into classes that the planner cannot tell apart, and compiles their rules.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_provider_api::{SmolStr, TaintEffect, labels};

use crate::amounts::{Dimensions, attachments};
use crate::reach::Reach;
use crate::selectors::Selectors;
use crate::tally::Bound;
use crate::topology::{DomainRule, Group, Purpose, Scope};
use crate::{
    HostPort, Interner, NodeTerm, Pod, PodProblem, PodSelector, PodShape, PodTerm, PreferencePolicy, Rules,
    Snapshot, Spread,
};

/// Pods with the same requests and rules, whose labels match the same selectors.
pub(crate) struct Class<'a> {
    pub example: &'a Pod,
    pub request: Vec<i64>,
    /// The nodes that it may use.
    pub reach: usize,
    /// Its part in rules about the pods of one node.
    pub bounds: Vec<Bound>,
    /// Hostname affinities.
    pub companions: Vec<Companion>,
    /// What it asks of wider domains, such as zones.
    pub rules: Vec<DomainRule>,
    /// The groups that count it.
    pub counted_in: Vec<usize>,
    /// The groups whose pods it keeps out of its domain.
    pub repels: Vec<usize>,
    /// The topology keys of all those groups.
    pub keys: Vec<usize>,
    /// Whether its pods are given their domains one at a time, before the others are placed.
    pub sequenced: bool,
    /// The same pods with one preference less.
    pub relaxed: Option<usize>,
    /// For each of the pods' preferences, the class that has just that one.
    pub preferences: Range<usize>,
    /// The selectors that match it, in order.
    selectors: Vec<usize>,
}

impl<'a> Class<'a> {
    pub fn problem(&self) -> Option<&'a PodProblem> {
        let pod = self.example;
        pod.shape.problem.as_ref().or_else(|| pod.volumes.as_ref()?.problem.as_ref())
    }
}

/// A pod that matches `rule` must be on the node.
#[derive(Clone, Copy)]
pub(crate) struct Companion {
    pub rule: usize,
    /// The pod matches the rule itself, so it may go first.
    pub opens: bool,
}

/// What a rule about one node counts.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Counted<'a> {
    /// Pods that match all of these selectors.
    Pods(Vec<usize>, Purpose),
    /// Pods that bind a port which conflicts with this one.
    Port(&'a HostPort),
}

/// A preference, in the order in which they are given up.
#[derive(Clone, Copy)]
enum Wish<'a> {
    Affinity(&'a PodTerm),
    AntiAffinity(&'a PodTerm),
    Nodes(&'a NodeTerm),
    Spread(&'a Spread),
    NoSoftTaint,
}

pub(crate) struct Classes<'a> {
    pub all: Vec<Class<'a>>,
    pub dimensions: Dimensions,
    pub reaches: Interner<Reach<'a>>,
    pub keys: Interner<&'a str>,
    pub groups: Interner<Group>,
    pub scopes: Interner<Scope>,
    /// The class of each pod that needs a place, in the order given.
    pub of_wanted: Vec<usize>,
    /// The class of each pod of each node, and then of each unlaunched claim.
    pub of_residents: Vec<Vec<usize>>,
    /// The class of each daemon. Daemons come first, so that a reach can name them by class.
    pub daemons: usize,
    host_rules: Interner<(Counted<'a>, u32)>,
    selectors: Selectors,
    snapshot: &'a Snapshot,
    soft_taints_exist: bool,
}

/// Finds the class of a pod that is like one seen before.
#[derive(Default)]
struct Seen<'a> {
    by_address: FxHashMap<Identity<'a>, usize>,
    by_content: FxHashMap<Likeness<'a>, usize>,
}

#[derive(PartialEq, Eq, Hash)]
struct Identity<'a> {
    shape: *const PodShape,
    terminating: bool,
    own_labels: Option<&'a tenon_provider_api::Labels>,
    drivers: Vec<&'a SmolStr>,
    volumes: Option<(&'a [Vec<NodeTerm>], Option<&'a PodProblem>)>,
}

#[derive(PartialEq, Eq, Hash)]
struct Likeness<'a> {
    request: Vec<i64>,
    selectors: Vec<usize>,
    rules: &'a Rules,
    /// Set where it decides which pods a spread counts.
    namespace: Option<&'a str>,
    terminating: bool,
    problem: Option<&'a PodProblem>,
    volumes: Option<(&'a [Vec<NodeTerm>], Option<&'a PodProblem>)>,
}

impl<'a> Classes<'a> {
    pub fn new(snapshot: &'a Snapshot, daemons: &'a [Pod], wanted: &[&'a Pod]) -> Self {
        let residents = || {
            let claims = snapshot.unlaunched.iter().map(|claim| &claim.pods);
            snapshot.nodes.iter().map(|node| &node.pods).chain(claims)
        };
        let taints = snapshot
            .pools
            .iter()
            .map(|pool| &pool.taints)
            .chain(snapshot.nodes.iter().map(|node| &node.taints));
        let mut classes = Self {
            all: Vec::new(),
            dimensions: Dimensions::new(),
            reaches: Interner::default(),
            keys: Interner::default(),
            groups: Interner::default(),
            scopes: Interner::default(),
            of_wanted: Vec::new(),
            of_residents: Vec::new(),
            daemons: daemons.len(),
            host_rules: Interner::default(),
            selectors: Selectors::default(),
            snapshot,
            soft_taints_exist: taints.flatten().any(|taint| taint.effect == TaintEffect::PreferNoSchedule),
        };

        wanted.iter().for_each(|pod| classes.dimensions.include_drivers(pod));
        for shape in shapes(wanted.iter().copied().chain(daemons)) {
            classes.dimensions.include(&shape.requests);
            for spread in &shape.rules.spreads {
                classes.selectors.intern(&spread_selector(shape, spread));
            }
            for term in shape.rules.affinities.iter().chain(&shape.rules.anti_affinities) {
                classes.selectors.intern(&term.pods);
            }
        }
        for shape in shapes(residents().flatten()) {
            for term in required(&shape.rules.anti_affinities) {
                classes.selectors.intern(&term.pods);
            }
        }

        for daemon in daemons {
            let mut class = classes.resident(daemon, classes.selectors.matching(daemon, snapshot));
            class.reach = classes.reaches.insert_full(Reach::of(&daemon.shape.rules)).0;
            classes.all.push(class);
        }
        let mut seen = Seen::default();
        classes.of_wanted = wanted.iter().map(|pod| classes.classify(pod, true, &mut seen)).collect();
        let mut seen = Seen::default();
        classes.of_residents = residents()
            .map(|pods| pods.iter().map(|pod| classes.classify(pod, false, &mut seen)).collect())
            .collect();
        classes.enrol();
        classes
    }

    /// The same pods, with only what they require.
    pub fn without_preferences(&self, mut class: usize) -> &Class<'a> {
        while let Some(relaxed) = self.all[class].relaxed {
            class = relaxed;
        }
        &self.all[class]
    }

    pub fn host_rule_count(&self) -> usize {
        self.host_rules.len()
    }

    fn classify(&mut self, pod: &'a Pod, wanted: bool, seen: &mut Seen<'a>) -> usize {
        let volumes = pod.volumes.as_ref().filter(|_| wanted).map(|it| (&*it.topology, it.problem.as_ref()));
        let terminating = pod.terminating && !wanted;
        let identity = Identity {
            shape: Arc::as_ptr(&pod.shape),
            terminating,
            own_labels: pod.own_labels.as_deref().filter(|labels| self.selectors.read_any(labels)),
            drivers: attachments(pod).iter().map(|attachment| &attachment.driver).collect(),
            volumes,
        };
        *seen.by_address.entry(identity).or_insert_with(|| {
            let shape = &*pod.shape;
            let selectors = self.selectors.matching(pod, self.snapshot);
            let likeness = Likeness {
                request: self.dimensions.request(pod),
                selectors: selectors.clone(),
                rules: &shape.rules,
                namespace: (!shape.rules.spreads.is_empty()).then_some(&shape.namespace),
                terminating,
                problem: shape.problem.as_ref(),
                volumes,
            };
            *seen.by_content.entry(likeness).or_insert_with(|| {
                if !wanted {
                    let class = self.resident(pod, selectors);
                    self.all.push(class);
                    return self.all.len() - 1;
                }
                let wishes = self.wishes(&shape.rules);
                let preferences = self.all.len()..self.all.len() + wishes.len();
                for wish in &wishes {
                    let class = self.newcomer(pod, selectors.clone(), &[*wish]);
                    self.all.push(class);
                }
                for given_up in (0..=wishes.len()).rev() {
                    let mut class = self.newcomer(pod, selectors.clone(), &wishes[given_up..]);
                    class.relaxed = (given_up < wishes.len()).then(|| self.all.len() - 1);
                    class.preferences = preferences.clone();
                    self.all.push(class);
                }
                self.all.len() - 1
            })
        })
    }

    fn wishes(&self, rules: &'a Rules) -> Vec<Wish<'a>> {
        let heaviest_first = |terms: &'a [PodTerm]| {
            terms
                .iter()
                .filter(|term| term.weight.is_some())
                .sorted_by_key(|term| std::cmp::Reverse(term.weight))
        };
        let mut wishes = Vec::new();
        if self.snapshot.preference_policy == PreferencePolicy::Respect {
            wishes.extend(heaviest_first(&rules.affinities).map(Wish::Affinity));
            wishes.extend(heaviest_first(&rules.anti_affinities).map(Wish::AntiAffinity));
            let nodes =
                rules.preferred_nodes.iter().sorted_by_key(|preferred| std::cmp::Reverse(preferred.weight));
            wishes.extend(nodes.map(|preferred| Wish::Nodes(&preferred.term)));
            wishes.extend(rules.spreads.iter().filter(|spread| !spread.required).map(Wish::Spread));
        }
        wishes.extend(self.soft_taints_exist.then_some(Wish::NoSoftTaint));
        wishes
    }

    /// A pod that has its node. Of its rules, only those that bind later pods still matter.
    fn resident(&mut self, pod: &'a Pod, selectors: Vec<usize>) -> Class<'a> {
        let mut class = Class {
            example: pod,
            request: self.dimensions.request(pod),
            reach: UNPLACEABLE,
            bounds: Vec::new(),
            companions: Vec::new(),
            rules: Vec::new(),
            counted_in: Vec::new(),
            repels: Vec::new(),
            keys: Vec::new(),
            sequenced: false,
            relaxed: None,
            preferences: 0..0,
            selectors,
        };
        for term in required(&pod.shape.rules.anti_affinities) {
            let group = self.keep_apart(&mut class, term);
            class.repels.extend(group);
        }
        for port in &pod.shape.rules.host_ports {
            self.own(&mut class, Counted::Port(port), 1);
        }
        class
    }

    /// A pod that needs a node, and treats `wishes` as rules.
    fn newcomer(&mut self, pod: &'a Pod, selectors: Vec<usize>, wishes: &[Wish<'a>]) -> Class<'a> {
        let rules = &pod.shape.rules;
        let mut class = self.resident(pod, selectors);
        let mut reach = Reach::of(rules);
        reach.volumes = pod.volumes.as_ref().map_or(&[], |volumes| &volumes.topology);
        class.rules.extend(class.repels.iter().map(|&group| DomainRule::Avoid { group }));
        self.keep_together(&mut class, &mut reach, &required(&rules.affinities).collect_vec());
        for spread in rules.spreads.iter().filter(|spread| spread.required) {
            self.spread(&mut class, &mut reach, spread);
        }
        let mut apart = required(&rules.anti_affinities).collect_vec();
        for wish in wishes {
            match *wish {
                Wish::Affinity(term) => self.keep_together(&mut class, &mut reach, &[term]),
                Wish::AntiAffinity(term) => {
                    let group = self.keep_apart(&mut class, term);
                    class.rules.extend(group.map(|group| DomainRule::Avoid { group }));
                    apart.push(term);
                }
                Wish::Nodes(term) => reach.preferred = reach.preferred.or(Some(term)),
                Wish::Spread(spread) => self.spread(&mut class, &mut reach, spread),
                Wish::NoSoftTaint => reach.avoids_soft_taints = true,
            }
        }
        for (index, daemon) in self.all[..self.daemons].iter().enumerate() {
            let theirs = &daemon.example.shape.rules;
            let repels = |term: &PodTerm, other: &Class| {
                term.key == labels::HOSTNAME && other.selectors.contains(&self.selectors.id(&term.pods))
            };
            if rules
                .host_ports
                .iter()
                .any(|port| theirs.host_ports.iter().any(|held| held.conflicts_with(port)))
                || apart.iter().any(|term| repels(term, daemon))
                || required(&theirs.anti_affinities).any(|term| repels(term, &class))
            {
                reach.without_daemons.push(index);
            }
        }
        class.reach = self.reaches.insert_full(reach).0;
        class
    }

    fn own(&mut self, class: &mut Class<'a>, counted: Counted<'a>, most: u32) {
        let rule = self.host_rules.insert_full((counted, most)).0;
        class.bounds.push(Bound { rule, most, owns: true, matches: false });
    }

    fn key(&mut self, key: &'a str) -> usize {
        self.keys.insert_full(self.snapshot.vocabulary.canonical(key)).0
    }

    /// Compiles an anti-affinity. Returns its group, unless it is about one node.
    fn keep_apart(&mut self, class: &mut Class<'a>, term: &'a PodTerm) -> Option<usize> {
        let selector = self.selectors.id(&term.pods);
        if term.key == labels::HOSTNAME {
            let itself = u32::from(class.selectors.contains(&selector));
            self.own(class, Counted::Pods(vec![selector], Purpose::AntiAffinity), itself);
            return None;
        }
        let key = self.key(&term.key);
        Some(
            self.groups
                .insert_full(Group {
                    key,
                    selectors: vec![selector],
                    purpose: Purpose::AntiAffinity,
                    scope: None,
                })
                .0,
        )
    }

    /// Compiles affinity terms. As in kube-scheduler, only a pod that matches them all meets any.
    fn keep_together(&mut self, class: &mut Class<'a>, reach: &mut Reach<'a>, terms: &[&'a PodTerm]) {
        let selectors = terms.iter().map(|term| self.selectors.id(&term.pods)).sorted().dedup().collect_vec();
        let matches = |class: &Class| selectors.iter().all(|selector| class.selectors.contains(selector));
        let daemon = self.all[..self.daemons].iter().position(matches);
        let opens = matches(class);
        for term in terms {
            reach.needs_label(&term.key);
            if let Some(daemon) = daemon {
                reach.with_daemons.push(daemon);
            } else if term.key == labels::HOSTNAME {
                let rule = self
                    .host_rules
                    .insert_full((Counted::Pods(selectors.clone(), Purpose::Affinity), u32::MAX))
                    .0;
                class.companions.push(Companion { rule, opens });
            } else {
                let key = self.key(&term.key);
                let group =
                    Group { key, selectors: selectors.clone(), purpose: Purpose::Affinity, scope: None };
                class.rules.push(DomainRule::Join { group: self.groups.insert_full(group).0, opens });
            }
        }
    }

    fn spread(&mut self, class: &mut Class<'a>, reach: &mut Reach<'a>, spread: &'a Spread) {
        let shape = &*class.example.shape;
        let selector = self.selectors.id(&spread_selector(shape, spread));
        if spread.key == labels::HOSTNAME {
            // A new node is an empty domain, so the skew is measured from zero.
            return self.own(class, Counted::Pods(vec![selector], Purpose::Spread), spread.max_skew.max(1));
        }
        reach.needs_label(&spread.key);
        let key = self.key(&spread.key);
        let nodes = self.reaches.insert_full(Reach::counted_by(&shape.rules, spread)).0;
        let scope = Some(self.scopes.insert_full(Scope { key, nodes }).0);
        let group = self
            .groups
            .insert_full(Group { key, selectors: vec![selector], purpose: Purpose::Spread, scope })
            .0;
        let allowed_lead = spread.max_skew.saturating_sub(u32::from(class.selectors.contains(&selector)));
        class.rules.push(DomainRule::Spread {
            group,
            max_skew: spread.max_skew,
            allowed_lead,
            min_domains: spread.min_domains,
        });
    }

    /// Enters each class in the rules and groups that count it, now that they are all known.
    fn enrol(&mut self) {
        let mut rules_of = vec![Vec::new(); self.selectors.len()];
        let mut port_rules: FxHashMap<i32, Vec<_>> = FxHashMap::default();
        for (rule, (counted, most)) in self.host_rules.iter().enumerate() {
            match counted {
                Counted::Pods(selectors, purpose) => {
                    rules_of[selectors[0]].push((rule, *most, selectors, *purpose))
                }
                Counted::Port(port) => port_rules.entry(port.port).or_default().push((rule, *port)),
            }
        }
        let mut groups_of = vec![Vec::new(); self.selectors.len()];
        self.groups.iter().enumerate().for_each(|(index, group)| groups_of[group.selectors[0]].push(index));
        let mut repelling = vec![false; self.groups.len()];
        self.all.iter().flat_map(|class| &class.repels).for_each(|group| repelling[*group] = true);

        for class in &mut self.all {
            let leaving = class.example.terminating && class.reach == UNPLACEABLE;
            let counts = |selectors: &[usize], purpose| {
                !(leaving && purpose == Purpose::Spread)
                    && selectors.iter().all(|it| class.selectors.contains(it))
            };
            for &selector in &class.selectors {
                for &(rule, most, _, purpose) in rules_of[selector].iter().filter(|it| counts(it.2, it.3)) {
                    class.bounds.push(Bound { rule, most, owns: false, matches: true });
                    class.sequenced |= purpose == Purpose::Affinity;
                }
                for &index in &groups_of[selector] {
                    let group = &self.groups[index];
                    if counts(&group.selectors, group.purpose) {
                        class.counted_in.push(index);
                        class.sequenced |= group.purpose == Purpose::Affinity;
                        class.rules.extend(repelling[index].then_some(DomainRule::Repelled { group: index }));
                    }
                }
            }
            for port in &class.example.shape.rules.host_ports {
                let conflicting =
                    port_rules[&port.port].iter().filter(|(_, other)| other.conflicts_with(port));
                class.bounds.extend(conflicting.map(|&(rule, _)| Bound {
                    rule,
                    most: 1,
                    owns: false,
                    matches: true,
                }));
            }
            class.bounds.sort_unstable();
            class.bounds.dedup_by(|next, kept| {
                let same = next.rule == kept.rule;
                kept.owns |= same && next.owns;
                kept.matches |= same && next.matches;
                same
            });
            class.sequenced |= !class.rules.is_empty() || !class.companions.is_empty();
            let groups = class.rules.iter().map(DomainRule::group).chain(class.counted_in.iter().copied());
            class.keys = groups.map(|group| self.groups[group].key).sorted_unstable().dedup().collect();
        }
    }
}

/// The reach of a class whose pods have their nodes.
const UNPLACEABLE: usize = usize::MAX;

fn shapes<'a>(pods: impl Iterator<Item = &'a Pod>) -> impl Iterator<Item = &'a PodShape> {
    let mut seen = rustc_hash::FxHashSet::default();
    pods.filter(move |pod| seen.insert(Arc::as_ptr(&pod.shape))).map(|pod| &*pod.shape)
}

fn required(terms: &[PodTerm]) -> impl Iterator<Item = &PodTerm> {
    terms.iter().filter(|term| term.weight.is_none())
}

fn spread_selector(shape: &PodShape, spread: &Spread) -> PodSelector {
    PodSelector::in_namespace(&shape.namespace, spread.selector.clone())
}
