//! Plays a move as kube-scheduler would, to see whether it strands a pod.
//!
//! The scheduler knows nothing of the plan. It takes evicted pods as they come and spreads them over
//! the emptiest nodes, so small pods can use up the gap that a large one was meant for.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Mover, Trial};
use crate::cluster::{Change, Cluster};

/// Up to this many pairs of a pod and a host, all the moves so far are played together on the whole
/// cluster. Beyond it, a move is played alone on the hosts that it is planned on.
const WHOLE_CLUSTER_PAIRS: usize = 200_000;

#[derive(Clone, Copy)]
struct Arrival {
    planned_host: usize,
    class: usize,
}

impl Mover<'_> {
    /// Whether every pod finds a node: in order of workload, in the reverse, and mixed.
    pub(super) fn rehearse(&mut self, trial: &Trial) -> bool {
        let cluster = &mut self.scheduler.cluster;
        let whole = (cluster.journal.len() - self.first_change) * cluster.hosts.len() <= WHOLE_CLUSTER_PAIRS;
        let arrival = |change: &Change| match *change {
            Change::Entered { host, class, .. } => Some(Arrival { planned_host: host, class }),
            _ => None,
        };
        let changes = &cluster.journal[if whole { self.first_change } else { trial.start }..];
        let planned = changes.iter().filter_map(arrival).collect_vec();
        let mut hosts = planned.iter().map(|it| it.planned_host).collect_vec();
        if whole {
            hosts.extend(cluster.open.ones().chain(self.first_new_host..cluster.hosts.len()));
        }
        hosts.sort_unstable();
        hosts.dedup();

        let headroom = std::mem::take(&mut cluster.headroom);
        planned.iter().rev().for_each(|it| cluster.unsettle(it.planned_host));
        let orders: [fn(usize, usize) -> usize; 3] =
            [|_, class| class, |_, class| !class, |at, _| (at + 1).wrapping_mul(0x9e37_79b9) & 0xffff_ffff];
        let holds = orders.iter().all(|order| {
            self.scheduler.spent += 2 * (planned.len() * hosts.len()) as u64;
            let arrivals = planned.iter().enumerate().sorted_by_key(|(at, it)| order(*at, it.class));
            play(cluster, arrivals.map(|(_, it)| *it).collect(), &hosts)
        });
        planned.iter().for_each(|it| cluster.settle(it.planned_host, it.class));
        cluster.headroom = headroom;
        holds
    }
}

/// Whether each pod finds one of `hosts`. It leaves the cluster as it was.
fn play(cluster: &mut Cluster, mut waiting: Vec<Arrival>, hosts: &[usize]) -> bool {
    let classes = &cluster.classes.all;
    let mut bound = Vec::new();
    // By class, its pods on each host. Equal requests stand in for a common owner.
    let mut siblings: FxHashMap<usize, Vec<u32>> = FxHashMap::default();
    loop {
        let before = bound.len();
        waiting.retain(|&Arrival { planned_host, class: index }| {
            let class = &classes[index];
            let siblings = siblings.entry(index).or_insert_with(|| {
                let is_sibling = |other: &&usize| classes[**other].request[..2] == class.request[..2];
                hosts
                    .iter()
                    .map(|host| cluster.hosts[*host].residents.iter().filter(is_sibling).count() as u32)
                    .collect()
            });
            // Rules about domains are met by keeping the pod in those of its planned host.
            let in_domains = |host: usize| {
                let [own, planned] = [host, planned_host].map(|host| &cluster.hosts[host].domains);
                !class.sequenced || class.keys.iter().all(|key| own[*key] == planned[*key])
            };
            let feasible = hosts
                .iter()
                .positions(|host| cluster.admits(*host, class) && in_domains(*host))
                .collect_vec();

            // `PodTopologySpread`, by the constraints that a pod gets if it states none.
            let weight = if class.example.shape.rules.spreads.is_empty() {
                (feasible.len() as f64 + 2.0).ln()
            } else {
                0.0
            };
            let most = feasible.iter().map(|at| siblings[*at]).max().unwrap_or(0);
            let spread =
                |at: usize| 2.0 - 2.0 * f64::from(siblings[at]) * weight / (f64::from(most) * weight + 6.0);
            let best = feasible
                .into_iter()
                .max_by_key(|&at| (spread(at) + fit_score(cluster, hosts[at], &class.request)).to_bits());
            let Some(at) = best else { return true };
            siblings[at] += 1;
            cluster.settle(hosts[at], index);
            bound.push(hosts[at]);
            false
        });
        // Only a pod that waits for another can fare better later.
        if bound.len() == before || waiting.iter().all(|it| classes[it.class].companions.is_empty()) {
            break;
        }
    }
    bound.into_iter().rev().for_each(|host| cluster.unsettle(host));
    waiting.is_empty()
}

/// `NodeResourcesFit`, which favours the least allocated, and `NodeResourcesBalancedAllocation`.
fn fit_score(cluster: &Cluster, host: usize, request: &[i64]) -> f64 {
    let free = |at: usize| {
        (cluster.free(host)[at] - request[at]).max(0) as f64 / cluster.size(host)[at].max(1) as f64
    };
    let [cpu, memory] = [0, 1].map(free);
    (cpu + memory) / 2.0 + 1.0 - (cpu - memory).abs() / 2.0
}
