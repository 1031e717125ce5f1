//! Plays a move as kube-scheduler would, to see whether it strands a pod.
//!
//! The scheduler knows nothing of the plan. It takes evicted pods as they come and gives each the
//! emptiest node, so small pods can use up the gap that a large one was meant for.

use itertools::Itertools;

use super::{Mover, Trial};
use crate::cluster::{Change, Cluster};

/// Up to this many pairs of a pod and a host, all the moves so far are played together on the whole
/// cluster. Beyond it, a move is played alone on the hosts that it is planned on.
const WHOLE_CLUSTER_PAIRS: usize = 400_000;

impl Mover<'_> {
    pub(super) fn rehearse(&mut self, trial: &Trial) -> bool {
        let cluster = &mut self.scheduler.cluster;
        let whole = (cluster.journal.len() - self.first_change) * cluster.hosts.len() <= WHOLE_CLUSTER_PAIRS;
        let entered = |change: &Change| {
            if let Change::Entered { host, class, .. } = *change { Some((host, class)) } else { None }
        };
        let planned = cluster.journal[if whole { self.first_change } else { trial.start }..]
            .iter()
            .filter_map(entered)
            .collect_vec();
        let mut hosts = planned.iter().map(|(host, _)| *host).collect_vec();
        if whole {
            hosts.extend(cluster.open.ones().chain(self.first_new_host..cluster.hosts.len()));
        }
        hosts.sort_unstable();
        hosts.dedup();
        self.scheduler.spent += 4 * (planned.len() * hosts.len()) as u64;

        let headroom = std::mem::take(&mut cluster.headroom);
        planned.iter().rev().for_each(|(host, _)| cluster.unsettle(*host));
        // Pods are planned largest first, so a fixed shuffle stands in for the order of eviction.
        let scramble = |(at, _): &(usize, _)| (*at as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let arrivals = planned.iter().enumerate().sorted_by_key(scramble).map(|(_, pod)| *pod);
        let holds = play(cluster, arrivals.collect(), &hosts);
        planned.iter().for_each(|(host, class)| cluster.settle(*host, *class));
        cluster.headroom = headroom;
        holds
    }
}

/// Whether each pod, given as its planned host and its class, finds one of `hosts`.
fn play(cluster: &mut Cluster, mut waiting: Vec<(usize, usize)>, hosts: &[usize]) -> bool {
    let mut bound = Vec::new();
    loop {
        let before = bound.len();
        waiting.retain(|&(planned, index)| {
            let class = &cluster.classes.all[index];
            // Rules about domains are met by keeping the pod in those of its planned host.
            let domains = |host: usize| {
                class
                    .keys
                    .iter()
                    .map(move |key| (host, *key))
                    .map(|(host, key)| cluster.hosts[host].domains[key])
            };
            let feasible = |host: &usize| {
                cluster.admits(*host, class) && (!class.sequenced || domains(*host).eq(domains(planned)))
            };
            let best = hosts
                .iter()
                .copied()
                .filter(feasible)
                .max_by_key(|host| score(cluster, *host, &class.request).to_bits());
            best.inspect(|host| cluster.settle(*host, index)).inspect(|host| bound.push(*host)).is_none()
        });
        // Only a pod that waits for another can fare better later.
        if bound.len() == before
            || waiting.iter().all(|(_, class)| cluster.classes.all[*class].companions.is_empty())
        {
            break;
        }
    }
    bound.into_iter().rev().for_each(|host| cluster.unsettle(host));
    waiting.is_empty()
}

/// The default plugins `NodeResourcesFit` (least allocated) and `NodeResourcesBalancedAllocation`.
fn score(cluster: &Cluster, host: usize, request: &[i64]) -> f64 {
    let [cpu, memory] = [0, 1].map(|at| {
        (cluster.free(host)[at] - request[at]).max(0) as f64 / cluster.size(host)[at].max(1) as f64
    });
    (cpu + memory) / 2.0 + 1.0 - (cpu - memory).abs() / 2.0
}
