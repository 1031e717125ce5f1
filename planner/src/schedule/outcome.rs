//! Reads the journal back as placements and claims, and explains the pods that are left.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tenon_provider_api::{Price, SmolStr, labels};

use super::{Batch, Scheduler};
use crate::amounts::add;
use crate::classes::Class;
use crate::cluster::{Change, Site};
use crate::supply::{Leeway, Place};
use crate::{Cause, NewNode, NodeSpec, Placement, Pod, Unplaced, Why};

#[derive(Default)]
pub(crate) struct Outcome {
    pub placements: Vec<Placement>,
    pub new_nodes: Vec<NewNode>,
    pub order: Vec<SmolStr>,
}

impl<'a> Scheduler<'a> {
    /// What the planned nodes from host `first` on cost.
    pub fn price_from(&self, first: usize) -> Price {
        let price = |site: &Site| {
            if let Site::Planned(it) = site {
                self.cluster.supply.price(it.template, it.offering)
            } else {
                Price::ZERO
            }
        };
        self.cluster.hosts[first..].iter().map(|host| price(&host.site)).sum()
    }

    /// What the journal holds from `start` on. The claims' alternatives share what is left of the
    /// limits as if among `sharers` times as many nodes, and are charged for it.
    pub fn outcome(&mut self, start: usize, leeway: Leeway, sharers: usize) -> Outcome {
        let mut outcome = Outcome::default();
        let mut by_host: IndexMap<usize, Vec<Pod>, FxBuildHasher> = IndexMap::default();
        for change in &self.cluster.journal[start..] {
            if let Change::Entered { host, pod, .. } = *change {
                by_host.entry(host).or_default().push(pod.clone());
                outcome.order.push(pod.name.clone());
            }
        }
        by_host.sort_unstable_keys();

        // Nodes that differ only in their load get the same alternatives, to launch in one fleet.
        let supply = &self.cluster.supply;
        let mut fleets: IndexMap<_, Vec<_>, FxBuildHasher> = IndexMap::default();
        let mut nodes_in_pool = vec![0; self.cluster.snapshot.pools.len()];
        for (host, pods) in by_host {
            match &self.cluster.hosts[host].site {
                Site::Node(crate::Node { name, .. }) | &Site::Claim(name, _) => {
                    outcome.placements.push(Placement { node: name.clone(), pods });
                }
                Site::Planned(planned) => {
                    let load = self.load(host);
                    let own_load = supply.has_min_values(planned.template).then(|| load.clone());
                    nodes_in_pool[supply.templates[planned.template].pool] += sharers;
                    let fleet = (self.choice(host, planned), planned.charged.clone(), own_load);
                    fleets.entry(fleet).or_default().push((host, load, pods));
                }
            }
        }
        let mut charges = Vec::new();
        for ((choice, charged, _), nodes) in fleets {
            let most = |at: usize| nodes.iter().map(|(_, load, _)| load[at]).max().unwrap_or(0);
            let largest_load = (0..self.cluster.classes.dimensions.len()).map(most).collect_vec();
            let sharing = nodes_in_pool[supply.templates[choice.template].pool];
            let spec = supply.spec(&choice, &largest_load, &charged, sharing, leeway);
            self.spent += 8192;
            let mut by_load = FxHashMap::default();
            for (host, load, pods) in nodes {
                let spec = by_load.entry(load).or_insert_with_key(|load| {
                    let mut requests = load.clone();
                    add(&mut requests, supply.overhead(choice.template, choice.offering), 1);
                    Arc::new(NodeSpec {
                        requests: self.cluster.classes.dimensions.resources(&requests),
                        ..spec.clone()
                    })
                });
                if !supply.limits(choice.template).is_empty() {
                    let charged = spec.largest_capacity.clone();
                    charges.push((
                        host,
                        crate::cluster::Planned {
                            template: choice.template,
                            offering: choice.offering,
                            charged,
                        },
                    ));
                }
                outcome.new_nodes.push(NewNode { spec: spec.clone(), pods });
            }
        }
        charges.into_iter().for_each(|(host, planned)| self.cluster.refit(host, planned));
        outcome
    }

    pub fn unplaced(&mut self, pods: Batch<'a>) -> Vec<Unplaced> {
        let mut unplaced = Vec::new();
        for (class, pods) in pods {
            let why = Arc::new(self.why(class));
            unplaced.extend(pods.into_iter().map(|pod| Unplaced { pod: pod.clone(), why: why.clone() }));
        }
        unplaced
    }

    pub fn why(&mut self, class: usize) -> Why {
        self.what_stops(self.cluster.classes.without_preferences(class))
    }

    /// Why no node can be launched for the class, with its preferences taken as rules.
    pub fn what_stops(&mut self, class: &Class) -> Why {
        if let Some(problem) = class.problem() {
            return Why::Pod(problem.clone());
        }
        if self.cluster.supply.restock() {
            self.launches.clear();
        }
        self.spent += 4096;
        let lonely = class
            .companions
            .iter()
            .map(|it| (self.cluster.is_unmatched(it.rule), it.opens))
            .find(|it| *it != (true, true));
        let (supply, topology) = (&self.cluster.supply, &mut self.cluster.topology);
        let mut thresholds = Vec::new();
        topology.thresholds(class, &mut thresholds);
        supply.diagnose(class, &mut |places: &[&Place]| {
            if let Some((unmatched, _)) = lonely {
                let matching = (!unmatched).then(|| SmolStr::new_static("of a matching pod"));
                return Err(Cause::Affinity {
                    key: labels::HOSTNAME.into(),
                    matching: matching.into_iter().collect(),
                });
            }
            let offered = places.iter().map(|place| topology.locate(&class.keys, place)).collect_vec();
            let verdicts =
                offered.iter().map(|domains| topology.crowding(class, &thresholds, domains)).collect_vec();
            match (verdicts.iter().positions(Result::is_ok).collect_vec(), verdicts.first()) {
                (allowed, Some(Err(rule))) if allowed.is_empty() => {
                    Err(topology.cause(*rule, &offered.iter().map(Vec::as_slice).collect_vec()))
                }
                (allowed, _) => Ok(allowed),
            }
        })
    }
}
