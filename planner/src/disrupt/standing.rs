//! What a node's pods have now and must keep in a move: their pool's weight, and each preference
//! that their node meets.

use std::iter::zip;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_provider_api::labels;

use super::Mover;
use crate::cluster::{Change, Cluster, Site};
use crate::{Candidate, Pod, Stay, Why};

#[derive(Default)]
pub(super) struct Standing<'a> {
    /// The node's pool, unless it launches no nodes for pods.
    pub pool: Option<usize>,
    /// Each pod with each preference that is met, as the class that has just that preference.
    enjoyed: Vec<(usize, &'a Pod)>,
}

/// What a move would take from a pod.
pub(super) struct Loss {
    pub stay: Stay,
    /// Whether only a passing cause keeps the pod from a node that is as good.
    pub is_passing: bool,
}

impl<'a> Standing<'a> {
    pub fn of(
        cluster: &mut Cluster<'a>,
        candidate: &'a Candidate,
        host: Option<usize>,
        classes: &[usize],
    ) -> Self {
        let pool = cluster.snapshot.pools.iter().position(|pool| pool.name == candidate.pool);
        let all = &cluster.classes.all;
        let has_preferences = classes.iter().any(|class| !all[*class].preferences.is_empty());
        let mut enjoyed = Vec::new();
        if let Some(host) = host.filter(|_| has_preferences)
            && let Site::Node(node) = cluster.hosts[host].site
        {
            let names = node.pods.iter().map(|pod| &pod.name);
            let settled: FxHashMap<_, _> = zip(names, cluster.hosts[host].residents.clone()).collect();
            for (pod, &class) in zip(&candidate.pods, classes) {
                let Some(&settled) = settled.get(&pod.name) else { continue };
                let met = all[class].preferences.clone().filter(|it| cluster.meets_rules(host, settled, *it));
                enjoyed.extend(met.map(|preference| (preference, pod)));
            }
        }
        Self { pool, enjoyed }
    }
}

impl Mover<'_> {
    /// The weight below which none of these nodes' pods may go.
    pub(super) fn weight(&self, members: &[usize]) -> i32 {
        let pools = members.iter().filter_map(|member| self.standings[*member].pool);
        pools.map(|pool| self.scheduler.cluster.snapshot.pools[pool].weight).max().unwrap_or(i32::MIN)
    }

    /// The open nodes of pools that weigh less.
    pub(super) fn open_hosts_below(&mut self, weight: i32) -> FixedBitSet {
        let Cluster { snapshot, hosts, open, .. } = &self.scheduler.cluster;
        let lighter = self.hosts_below.entry(weight).or_insert_with(|| {
            let pools = snapshot.pools.iter().filter(|pool| pool.weight < weight).map(|pool| &pool.name);
            let pools = pools.collect_vec();
            let is_lighter = |site: &Site| {
                matches!(site, Site::Node(node) if node.labels.get(labels::NODE_POOL).is_some_and(|it| pools.contains(&it)))
            };
            hosts.iter().positions(|host| is_lighter(&host.site)).collect()
        });
        &*lighter & open
    }

    /// Whether a pool of at least this weight is expected to launch for the pod before long.
    pub(super) fn is_passing(&self, why: &Why, weight: i32) -> bool {
        let Why::Pools(causes) = why else { return false };
        let pools = &self.scheduler.cluster.snapshot.pools;
        let is_heavy = |name| pools.iter().any(|pool| pool.name == name && pool.weight >= weight);
        causes.iter().any(|(pool, cause)| cause.is_passing() && is_heavy(pool.as_str()))
    }

    /// What the placements from `start` in the journal on would take from the members' pods.
    pub(super) fn loss(&mut self, members: &[usize], start: usize) -> Option<Loss> {
        let (weight, classes) = (self.weight(members), self.scheduler.cluster.classes);
        let cluster = &mut self.scheduler.cluster;
        let entered = cluster.journal[start..].iter().filter_map(|change| match *change {
            Change::Entered { host, class, pod } => Some((host, class, pod)),
            _ => None,
        });
        let entered = entered.collect_vec();

        let is_lighter = |host: usize| matches!(&cluster.hosts[host].site, Site::Planned(it) if cluster.supply.pool(it.template).weight < weight);
        if let Some(&(_, class, pod)) = entered.iter().find(|(host, ..)| is_lighter(*host)) {
            let why = self.scheduler.why(class);
            return Some(Loss {
                stay: Stay::Weight { pod: pod.name.clone() },
                is_passing: self.is_passing(&why, weight),
            });
        }

        // Pods of one class can change places, so it is enough that as many have each preference met.
        let mut owed = FxHashMap::<usize, usize>::default();
        cluster.topology.forget_promises();
        for (member, host) in members.iter().filter_map(|member| Some((*member, self.hosts[*member]?))) {
            for &(preference, _) in &self.standings[member].enjoyed {
                *owed.entry(preference).or_default() += 1;
                // A zone that the move empties still counts for a spread.
                cluster.topology.promise(&classes.all[preference], &cluster.hosts[host].domains);
            }
        }
        for (host, class, _) in entered {
            for preference in classes.all[class].preferences.clone() {
                if let Some(pods) = owed.get_mut(&preference).filter(|pods| **pods > 0) {
                    *pods -= usize::from(cluster.meets_rules(host, class, preference));
                }
            }
        }
        let mut enjoyed = members.iter().flat_map(|member| &self.standings[*member].enjoyed);
        let lost = enjoyed.find(|(preference, _)| owed.get(preference) > Some(&0)).copied();
        let loss = lost.map(|(preference, pod)| {
            let why = self.scheduler.what_stops(&classes.all[preference]);
            Loss {
                stay: Stay::Preference { pod: pod.name.clone() },
                is_passing: self.is_passing(&why, weight),
            }
        });
        self.scheduler.cluster.topology.forget_promises();
        loss
    }
}
