//! Counts of pods by zone, or by any other domain that is wider than a node, and the rules on them.

use tenon_provider_api::SmolStr;

use crate::classes::{Class, Classes};
use crate::supply::Place;
use crate::{Cause, Interner};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Spread,
    Affinity,
    AntiAffinity,
}

/// Pods that are counted by the values of one key.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Group {
    pub key: usize,
    /// A pod must match them all.
    pub selectors: Vec<usize>,
    pub purpose: Purpose,
    /// For a spread.
    pub scope: Option<usize>,
}

/// The nodes that a spread looks at.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    pub key: usize,
    /// A reach.
    pub nodes: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum DomainRule {
    /// `allowed_lead` is how far a domain may be ahead of the emptiest before the pod joins it.
    Spread { group: usize, max_skew: u32, allowed_lead: u32, min_domains: u32 },
    /// Affinity. A pod that `opens` matches the group itself, so it may go first.
    Join { group: usize, opens: bool },
    /// The pod's own anti-affinity.
    Avoid { group: usize },
    /// The anti-affinity of others, which the pod matches.
    Repelled { group: usize },
}

impl DomainRule {
    pub fn group(&self) -> usize {
        let (Self::Spread { group, .. }
        | Self::Join { group, .. }
        | Self::Avoid { group }
        | Self::Repelled { group }) = self;
        *group
    }
}

/// A node's value for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Domain {
    Is(usize),
    Absent,
    /// The launch will decide.
    Undecided,
}

/// Numbers by domain.
#[derive(Clone, Default)]
struct Counts(Vec<u32>);

impl Counts {
    fn get(&self, domain: usize) -> u32 {
        self.0.get(domain).copied().unwrap_or(0)
    }

    fn add(&mut self, domain: Domain, change: i32) {
        if let Domain::Is(domain) = domain {
            self.0.resize(self.0.len().max(domain + 1), 0);
            self.0[domain] = self.0[domain].saturating_add_signed(change);
        }
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(|count| *count == 0)
    }
}

#[derive(Clone, Default)]
struct GroupCounts {
    matching: Counts,
    repelling: Counts,
    /// Domains that have no node yet, but where one can be launched for the group's pods.
    promised: Counts,
}

pub(crate) struct Topology<'a> {
    classes: &'a Classes<'a>,
    /// By key.
    values: Vec<Interner<SmolStr>>,
    groups: Vec<GroupCounts>,
    /// By scope.
    nodes: Vec<Counts>,
    promising: Vec<usize>,
}

impl<'a> Topology<'a> {
    pub fn new(classes: &'a Classes<'a>) -> Self {
        Self {
            classes,
            values: vec![Interner::default(); classes.keys.len()],
            groups: vec![GroupCounts::default(); classes.groups.len()],
            nodes: vec![Counts::default(); classes.scopes.len()],
            promising: Vec::new(),
        }
    }

    pub fn domain(&mut self, key: usize, value: Option<&str>) -> Domain {
        value.map_or(Domain::Absent, |value| Domain::Is(self.values[key].insert_full(value.into()).0))
    }

    /// A place's domains, where `keys` are those that it has values for.
    pub fn locate(&mut self, keys: &[usize], place: &Place) -> Vec<Domain> {
        let mut domains = vec![Domain::Undecided; self.values.len()];
        for (&key, value) in keys.iter().zip(&place.values) {
            domains[key] = self.domain(key, value.as_deref());
        }
        domains
    }

    pub fn count_node(&mut self, scope: usize, domains: &[Domain], change: i32) {
        self.nodes[scope].add(domains[self.classes.scopes[scope].key], change);
    }

    pub fn count_pod(
        &mut self,
        class: &Class,
        domains: &[Domain],
        in_scope: impl Fn(usize) -> bool,
        change: i32,
    ) {
        for &index in &class.counted_in {
            let group = &self.classes.groups[index];
            if group.scope.is_none_or(&in_scope) {
                self.groups[index].matching.add(domains[group.key], change);
            }
        }
        for &index in &class.repels {
            self.groups[index].repelling.add(domains[self.classes.groups[index].key], change);
        }
    }

    /// Makes the class's spreads count domains in which a node could be launched for it.
    pub fn promise(&mut self, class: &Class, domains: &[Domain]) {
        for rule in &class.rules {
            if let DomainRule::Spread { group, .. } = *rule {
                self.groups[group].promised.add(domains[self.classes.groups[group].key], 1);
                self.promising.push(group);
            }
        }
    }

    pub fn forget_promises(&mut self) {
        self.promising.drain(..).for_each(|group| self.groups[group].promised.0.clear());
    }

    /// The domains that a spread compares.
    fn spread_domains(&self, index: usize) -> impl Iterator<Item = usize> {
        let (group, counts) = (&self.classes.groups[index], &self.groups[index]);
        let has_nodes = move |domain| group.scope.is_some_and(|scope| self.nodes[scope].get(domain) > 0);
        (0..self.values[group.key].len())
            .filter(move |&domain| has_nodes(domain) || counts.promised.get(domain) > 0)
    }

    /// Works out, for each of the class's rules, what does not depend on the domain: the most
    /// matching pods that a spread allows in it, or whether an affinity may open one.
    pub fn thresholds(&self, class: &Class, thresholds: &mut Vec<u32>) {
        thresholds.clear();
        thresholds.extend(class.rules.iter().map(|rule| match *rule {
            DomainRule::Spread { group, allowed_lead, min_domains, .. } => {
                let counts = self.spread_domains(group).map(|domain| self.groups[group].matching.get(domain));
                let (domains, least) =
                    counts.fold((0, u32::MAX), |(seen, least), count| (seen + 1, least.min(count)));
                allowed_lead.saturating_add(if domains < min_domains.max(1) { 0 } else { least })
            }
            DomainRule::Join { group, opens } => u32::from(opens && self.groups[group].matching.is_empty()),
            DomainRule::Avoid { .. } | DomainRule::Repelled { .. } => 0,
        }));
    }

    /// How many pods the class's spreads count in these domains, or the first rule that bars them.
    pub fn crowding(&self, class: &Class, thresholds: &[u32], domains: &[Domain]) -> Result<u32, DomainRule> {
        let mut crowding = 0;
        for (rule, &threshold) in class.rules.iter().zip(thresholds) {
            let counts = &self.groups[rule.group()];
            let allowed = match (rule, domains[self.classes.groups[rule.group()].key]) {
                (DomainRule::Spread { .. }, Domain::Is(domain)) => {
                    crowding += counts.matching.get(domain);
                    counts.matching.get(domain) <= threshold
                }
                (DomainRule::Join { .. }, Domain::Is(domain)) => {
                    threshold > 0 || counts.matching.get(domain) > 0
                }
                (DomainRule::Avoid { .. }, Domain::Is(domain)) => counts.matching.get(domain) == 0,
                (DomainRule::Repelled { .. }, Domain::Is(domain)) => counts.repelling.get(domain) == 0,
                (DomainRule::Avoid { .. } | DomainRule::Repelled { .. }, Domain::Absent) => true,
                _ => false,
            };
            if !allowed {
                return Err(*rule);
            }
        }
        Ok(crowding)
    }

    /// Says how `rule` bars each of the `offered` places.
    pub fn cause(&self, rule: DomainRule, offered: &[&[Domain]]) -> Cause {
        let (key_index, counts) = (self.classes.groups[rule.group()].key, &self.groups[rule.group()]);
        let (key, values) = (SmolStr::new(self.classes.keys[key_index]), &self.values[key_index]);
        let named = |keep: &dyn Fn(usize) -> bool| {
            let mut names: Vec<SmolStr> =
                (0..values.len()).filter(|it| keep(*it)).map(|it| values[it].clone()).collect();
            names.sort();
            names
        };
        let is_offered = |domain| offered.iter().any(|domains| domains[key_index] == Domain::Is(domain));
        match rule {
            DomainRule::Spread { group, max_skew, .. } => {
                let count = |domain: usize| (values[domain].clone(), counts.matching.get(domain));
                let mut counts: Vec<_> = self.spread_domains(group).map(count).collect();
                counts.sort();
                Cause::Spread { key, max_skew, counts, offered: named(&is_offered) }
            }
            DomainRule::Join { .. } => {
                Cause::Affinity { key, matching: named(&|it| counts.matching.get(it) > 0) }
            }
            DomainRule::Avoid { .. } | DomainRule::Repelled { .. } => {
                Cause::AntiAffinity { key, taken: named(&is_offered) }
            }
        }
    }
}
