//! Plays a move as kube-scheduler would, to see whether it strands a pod.
//!
//! The scheduler knows nothing of the plan. It takes evicted pods as they come and spreads them over
//! the emptiest nodes, so small pods can use up the gap that a large one was meant for. That is why
//! pods are evicted by [`Stage`], but some come late all the same.

use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Mover, Trial};
use crate::Stage;
use crate::classes::Class;
use crate::cluster::{Change, Cluster};
use crate::scoring::{SpreadScore, resource_score};

/// Up to this many pairs of a pod and a host, all the moves so far are played together on the whole
/// cluster. Beyond it, a move is played alone on the hosts that it is planned on.
const WHOLE_CLUSTER_PAIRS: usize = 200_000;
/// A small move is played more often, up to this many pairs in all. One stranded pod would undo it.
const PLAYED_PAIRS: usize = 16_000;
/// How far the real scores may be from these, as they are rounded and include other plugins.
const SCORE_NOISE: f64 = 0.04;
/// What `TaintToleration` adds for a node that has no `PreferNoSchedule` taint.
const TAINT_WEIGHT: f64 = 3.0;
/// When late pods come.
const LAST: Stage = Stage::Turn(usize::MAX);

impl Mover<'_> {
    /// Whether every pod finds a node, in each of several likely orders.
    pub(super) fn rehearse(&mut self, trial: &Trial) -> bool {
        let cluster = &mut self.scheduler.cluster;
        let whole = (cluster.journal.len() - self.first_change) * cluster.hosts.len() <= WHOLE_CLUSTER_PAIRS;
        let entered = |change: &Change| {
            if let Change::Entered { host, class, .. } = *change { Some((host, class)) } else { None }
        };
        let changes = &cluster.journal[if whole { self.first_change } else { trial.start }..];
        let planned = changes.iter().filter_map(entered).collect_vec();
        let mut hosts = planned.iter().map(|(host, _)| *host).collect_vec();
        if whole {
            hosts.extend(cluster.open.ones().chain(self.first_new_host..cluster.hosts.len()));
        }
        hosts.sort_unstable();
        hosts.dedup();
        let pairs = planned.len() * hosts.len();
        let residents: usize = hosts.iter().map(|host| cluster.hosts[*host].residents.len()).sum();
        let steps = 3 * pairs + planned.iter().map(|(_, class)| class).unique().count() * residents / 4;

        let headroom = std::mem::take(&mut cluster.headroom);
        cluster.topology.forget_promises();
        planned.iter().rev().for_each(|(host, _)| cluster.unsettle(*host));
        let plays = if whole { (PLAYED_PAIRS / pairs.max(1)).clamp(3, 32) } else { 3 };
        let new_hosts = self.first_new_host..cluster.hosts.len();
        let turn_of = |host: &usize| {
            new_hosts.contains(host).then(|| Stage::turn(host - new_hosts.start, new_hosts.len()))
        };
        let turns = hosts.iter().map(turn_of).collect_vec();
        let arrival = |(pod, &(host, class)): (usize, &(usize, usize))| {
            let request = &cluster.classes.all[class].request;
            let stage = turn_of(&host).unwrap_or_else(|| Stage::by_size(request[0], request[1]));
            Arrival { pod, class, stage: if self.late.contains(class) { LAST } else { stage } }
        };
        let mut arrivals = planned.iter().enumerate().map(arrival).collect_vec();
        let holds = (0..plays).all(|seed| {
            self.scheduler.spent += steps as u64;
            arrivals.sort_by_cached_key(|it| (it.stage, scramble(seed, it.pod) % 1024));
            let pinned = (!whole).then_some(&planned[..]);
            let (hosts, turns, sizes) = (&hosts[..], &turns[..], &self.sizes[..]);
            let play = Play { hosts, turns, sizes, pinned, seed, siblings: FxHashMap::default() };
            play.places_all(cluster, arrivals.clone())
        });
        planned.iter().for_each(|(host, class)| cluster.settle(*host, *class));
        cluster.headroom = headroom;
        holds
    }
}

#[derive(Clone, Copy)]
struct Arrival {
    /// Its place among the planned pods.
    pod: usize,
    class: usize,
    stage: Stage,
}

struct Play<'p> {
    hosts: &'p [usize],
    /// For each of those: until when it repels pods.
    turns: &'p [Option<Stage>],
    sizes: &'p [usize],
    /// By pod, its planned host, when `hosts` is too small a part of the cluster for the pod to
    /// choose other domains than that host's.
    pinned: Option<&'p [(usize, usize)]>,
    seed: usize,
    /// By class, its pods on each host. Equal requests stand in for a common owner.
    siblings: FxHashMap<usize, Vec<u32>>,
}

impl Play<'_> {
    /// Whether every pod finds a host. The cluster is left as it was.
    fn places_all(mut self, cluster: &mut Cluster, mut waiting: Vec<Arrival>) -> bool {
        let mut bound = Vec::new();
        loop {
            let before = bound.len();
            waiting.retain(|&arrival| {
                let Some(host) = self.choose(cluster, arrival) else { return true };
                cluster.settle(host, arrival.class);
                bound.push(host);
                false
            });
            // Only a pod that waits for others can fare better later.
            if bound.len() == before || waiting.iter().all(|it| !cluster.classes.all[it.class].sequenced) {
                break;
            }
        }
        bound.into_iter().rev().for_each(|host| cluster.unsettle(host));
        waiting.is_empty()
    }

    fn choose(&mut self, cluster: &Cluster, Arrival { pod, class: index, stage }: Arrival) -> Option<usize> {
        let hosts = self.hosts;
        let (class, required) = (&cluster.classes.all[index], cluster.classes.without_preferences(index));
        let siblings = self.siblings.entry(index).or_insert_with(|| {
            let is_sibling = |other: &&usize| self.sizes[**other] == self.sizes[index];
            hosts
                .iter()
                .map(|host| cluster.hosts[*host].residents.iter().filter(is_sibling).count() as u32)
                .collect()
        });
        let mut thresholds = Vec::new();
        cluster.topology.thresholds(required, &mut thresholds);
        let suits_domains = |host: usize| {
            let domains = &cluster.hosts[host].domains;
            match self.pinned {
                Some(planned) => required.keys.iter().all(|key| {
                    !required.sequenced || domains[*key] == cluster.hosts[planned[pod].0].domains[*key]
                }),
                None => cluster.topology.crowding(required, &thresholds, domains).is_ok(),
            }
        };

        // Soft spreads are scored, and hard ones are not. A pod that states neither avoids its siblings.
        let spreads = &class.example.shape.rules.spreads;
        let is_soft = spreads.iter().any(|spread| !spread.required);
        let crowding = |at: usize| match (spreads.is_empty(), is_soft) {
            (true, _) => siblings[at],
            (_, true) => cluster
                .topology
                .spread_count(class, &cluster.hosts[hosts[at]].domains)
                .unwrap_or(siblings[at]),
            (_, false) => 0,
        };
        let feasible = hosts.iter().positions(|host| cluster.admits(*host, required) && suits_domains(*host));
        let feasible = feasible.map(|at| (at, crowding(at))).collect_vec();
        let spread = SpreadScore::new(
            feasible.iter().map(|(_, count)| *count).max()?,
            feasible.len(),
            spreads.is_empty(),
        );
        let (at, _) = feasible.into_iter().max_by_key(|&(at, count)| {
            let noise = (scramble(self.seed + pod * 32, at) % 1024) as f64 / 1024.0 * SCORE_NOISE;
            // Preferences weigh as much as both of the other scores.
            let preferred = std::ptr::eq(class, required) || cluster.admits(hosts[at], class);
            let fit = fit_score(cluster, hosts[at], class) + 2.0 * f64::from(preferred);
            let is_open = self.turns[at] <= Some(stage);
            (spread.of(count) + fit + TAINT_WEIGHT * f64::from(is_open) + noise).to_bits()
        })?;
        siblings[at] += 1;
        Some(hosts[at])
    }
}

fn fit_score(cluster: &Cluster, host: usize, class: &Class) -> f64 {
    let free = |at: usize| {
        (cluster.free(host)[at] - class.request[at]).max(0) as f64 / cluster.size(host)[at].max(1) as f64
    };
    resource_score(free(0), free(1))
}

fn scramble(seed: usize, number: usize) -> usize {
    FxBuildHasher.hash_one((seed, number)) as usize
}
