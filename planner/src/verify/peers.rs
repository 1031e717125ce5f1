//! The filters of kube-scheduler that count other pods: spreads, affinity and anti-affinity.
//!
//! Like pods form a group, which logs where they come and go. A count by domain is made when a rule
//! first needs it, and later reads only what its log has gained.

use std::ptr;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tenon_provider_api::{Labels, SmolStr};

use super::host::{Filter, Host, Resident};
use crate::{NodeTerm, PodSelector, PodShape, PodTerm, Rules, Snapshot, Spread, Toleration};

/// Hosts, each with 1 for an arrival or -1 for a departure.
type Log = Vec<(usize, i32)>;

/// A shape, a pod's own labels, and whether it is terminating.
type GroupKey = (*const PodShape, Option<*const Labels>, bool);

/// The nodes that a rule counts on. The default is all of them.
#[derive(Default, PartialEq, Eq, Hash)]
struct Scope<'a> {
    affinity: Option<(&'a NodeTerm, &'a [NodeTerm])>,
    tolerations: Option<&'a [Toleration]>,
    keys: Vec<&'a str>,
}

const EVERYWHERE: usize = 0;

impl<'a> Scope<'a> {
    fn of(rules: &'a Rules, spread: &Spread) -> Self {
        Self {
            affinity: spread.honors_node_affinity.then_some((&rules.node_selector, &rules.node_affinity)),
            tolerations: spread.honors_taints.then_some(&rules.tolerations),
            keys: hard(&rules.spreads).map(|spread| spread.key.as_str()).collect(),
        }
    }

    fn holds(&self, host: &Host) -> bool {
        self.affinity.is_none_or(|(selector, terms)| host.meets(selector) && host.meets_any(terms))
            && self.tolerations.is_none_or(|tolerations| host.is_tolerated_by(tolerations))
            && self.keys.iter().all(|key| host.label(key).is_some())
    }
}

/// The groups that matter to the pods of one group.
#[derive(Default)]
struct Relations<'a> {
    groups_seen: usize,
    aloof_seen: usize,
    /// Each hard spread, with its scope and the groups that it counts.
    spreads: Vec<(&'a Spread, usize, Vec<usize>)>,
    /// Those that match every term of its affinity.
    attracting: Vec<usize>,
    /// Those that it may share no domain of a key with, by its own rule or by theirs.
    repelling: Vec<(usize, &'a str)>,
}

#[derive(Default)]
struct Census {
    entries_read: usize,
    by_domain: FxHashMap<SmolStr, i32>,
}

pub(super) struct Peers<'a> {
    snapshot: &'a Snapshot,
    groups: IndexMap<GroupKey, (Resident<'a>, Log), FxBuildHasher>,
    /// The groups that have a required anti-affinity.
    aloof: Vec<usize>,
    host_log: Log,
    scopes: IndexSet<Scope<'a>, FxBuildHasher>,
    /// By group, key and scope. No group stands for the hosts themselves.
    censuses: FxHashMap<(Option<usize>, &'a str, usize), Census>,
    relations: FxHashMap<usize, Relations<'a>>,
}

fn hard(spreads: &[Spread]) -> impl Iterator<Item = &Spread> {
    spreads.iter().filter(|spread| spread.required)
}

fn required(terms: &[PodTerm]) -> impl Iterator<Item = &PodTerm> + Clone {
    terms.iter().filter(|term| term.weight.is_none())
}

impl<'a> Peers<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            groups: IndexMap::default(),
            aloof: Vec::new(),
            host_log: Log::new(),
            scopes: [Scope::default()].into_iter().collect(),
            censuses: FxHashMap::default(),
            relations: FxHashMap::default(),
        }
    }

    pub fn count_host(&mut self, at: usize, host: &Host<'a>, change: i32) {
        self.host_log.push((at, change));
        host.pods().iter().for_each(|pod| self.count_pod(*pod, at, change));
    }

    pub fn count_pod(&mut self, pod: Resident<'a>, at: usize, change: i32) {
        let group = self.group_of(pod);
        self.groups[group].1.push((at, change));
    }

    fn group_of(&mut self, pod: Resident<'a>) -> usize {
        let entry = self.groups.entry((pod.shape, pod.own_labels.map(ptr::from_ref), pod.terminating));
        let group = entry.index();
        entry.or_insert_with(|| {
            self.aloof.extend(required(&pod.shape.rules.anti_affinities).next().map(|_| group));
            (pod, Log::new())
        });
        group
    }

    pub fn check(&mut self, pod: Resident<'a>, host: &Host, hosts: &[Host]) -> Result<(), Filter> {
        let rules = &pod.shape.rules;
        let has_rules = hard(&rules.spreads).next().is_some()
            || required(&rules.affinities).chain(required(&rules.anti_affinities)).next().is_some();
        if !has_rules && self.aloof.is_empty() {
            return Ok(());
        }
        let group = self.group_of(pod);
        let mut relations = self.relations.remove(&group).unwrap_or_else(|| {
            let spread = |spread| (spread, self.scopes.insert_full(Scope::of(rules, spread)).0, Vec::new());
            Relations { spreads: hard(&rules.spreads).map(spread).collect(), ..Relations::default() }
        });
        self.meet_new_groups(pod, &mut relations, has_rules);
        let is_even = relations.spreads.iter().all(|spread| self.keeps_skew(pod, spread, host, hosts));
        let is_repelled = relations.repelling.iter().any(|&(group, key)| {
            host.domain(key).is_some_and(|domain| self.count(&[group], key, EVERYWHERE, domain, hosts) > 0)
        });
        let is_welcome = !is_repelled && self.has_company(pod, &relations.attracting, host, hosts);
        self.relations.insert(group, relations);
        Filter::PodTopologySpread.unless(is_even)?;
        Filter::InterPodAffinity.unless(is_welcome)
    }

    fn meet_new_groups(&self, pod: Resident<'a>, relations: &mut Relations<'a>, has_rules: bool) {
        let repelling = |owner: Resident<'a>, other: Resident<'a>| {
            let terms = required(&owner.shape.rules.anti_affinities);
            terms.filter(move |term| self.selects(&term.pods, other)).map(|term| term.key.as_str())
        };
        for &group in &self.aloof[relations.aloof_seen..] {
            relations.repelling.extend(repelling(self.groups[group].0, pod).map(|key| (group, key)));
        }
        for group in relations.groups_seen..if has_rules { self.groups.len() } else { 0 } {
            let (other, _) = self.groups[group];
            for (spread, _, groups) in &mut relations.spreads {
                let is_counted = !other.terminating && other.shape.namespace == pod.shape.namespace;
                groups.extend((is_counted && other.has_labels(&spread.selector)).then_some(group));
            }
            let mut terms = required(&pod.shape.rules.affinities).peekable();
            if terms.peek().is_some() && terms.all(|term| self.selects(&term.pods, other)) {
                relations.attracting.push(group);
            }
            relations.repelling.extend(repelling(pod, other).map(|key| (group, key)));
        }
        (relations.groups_seen, relations.aloof_seen) = (self.groups.len(), self.aloof.len());
    }

    fn selects(&self, selector: &PodSelector, pod: Resident) -> bool {
        let namespace = &pod.shape.namespace;
        let label = |key: &str| self.snapshot.namespace_labels.get(namespace)?.get(key).map(SmolStr::as_str);
        let by_labels = |labels: &NodeTerm| labels.iter().all(|it| it.allows(label(&it.key)));
        (selector.namespaces.contains(namespace) || selector.namespace_labels.as_ref().is_some_and(by_labels))
            && pod.has_labels(&selector.labels)
    }

    fn keeps_skew(
        &mut self,
        pod: Resident,
        (spread, scope, groups): &(&'a Spread, usize, Vec<usize>),
        host: &Host,
        hosts: &[Host],
    ) -> bool {
        let Some(own) = host.domain(&spread.key) else { return false };
        let with_pod =
            self.count(groups, &spread.key, *scope, own, hosts) + i64::from(pod.has_labels(&spread.selector));
        let least_allowed = with_pod - i64::from(spread.max_skew);
        if least_allowed <= 0 {
            return true;
        }
        let domains = self.census(None, &spread.key, *scope, hosts).iter().filter(|(_, nodes)| **nodes > 0);
        let domains = domains.map(|(domain, _)| domain.clone()).collect_vec();
        domains.len() >= spread.min_domains as usize
            && domains
                .iter()
                .all(|domain| self.count(groups, &spread.key, *scope, domain, hosts) >= least_allowed)
    }

    /// The first pod of a set that attracts itself may go anywhere.
    fn has_company(&mut self, pod: Resident<'a>, groups: &[usize], host: &Host, hosts: &[Host]) -> bool {
        let terms = required(&pod.shape.rules.affinities);
        let domains: Option<Vec<_>> =
            terms.clone().map(|term| Some((&term.key, host.domain(&term.key)?))).collect();
        let Some(domains) = domains else { return false };
        domains.iter().all(|(key, domain)| self.count(groups, key, EVERYWHERE, domain, hosts) > 0)
            || terms.clone().all(|term| self.selects(&term.pods, pod))
                && terms.cartesian_product(groups).all(|(term, group)| {
                    self.census(Some(*group), &term.key, EVERYWHERE, hosts).values().all(|pods| *pods == 0)
                })
    }

    fn count(&mut self, groups: &[usize], key: &'a str, scope: usize, domain: &str, hosts: &[Host]) -> i64 {
        let count = |group: &usize| self.census(Some(*group), key, scope, hosts).get(domain).copied();
        groups.iter().filter_map(count).map(i64::from).sum()
    }

    fn census(
        &mut self,
        group: Option<usize>,
        key: &'a str,
        scope: usize,
        hosts: &[Host],
    ) -> &FxHashMap<SmolStr, i32> {
        let log = group.map_or(&self.host_log, |group| &self.groups[group].1);
        let census = self.censuses.entry((group, key, scope)).or_default();
        for &(host, change) in &log[census.entries_read..] {
            if let Some(domain) = hosts[host].domain(key).filter(|_| self.scopes[scope].holds(&hosts[host])) {
                *census.by_domain.entry(domain.clone()).or_default() += change;
            }
        }
        census.entries_read = log.len();
        &census.by_domain
    }
}
