//! The default scoring plugins, with their default weights.

use std::collections::BTreeSet;

use itertools::Itertools;
use tenon_provider_api::labels::{HOSTNAME, ZONE};

use super::Host;
use super::attempt::Attempt;
use super::topology::Skew;
use crate::pod_spec::Spread;
use crate::sim::spec::PodSpec;

const SCORED: [&str; 2] = ["cpu", "memory"];
const BEST: i64 = 100;

/// CPU and memory as `LeastAllocated` counts them: a pod that asks for none still weighs something.
pub fn weighed_requests(spec: &PodSpec) -> [i64; 2] {
    [("cpu", 100), ("memory", 200 << 20)]
        .map(|(name, unstated)| spec.requests.stated(name).unwrap_or(unstated))
}

/// The total score of each feasible node.
pub fn rank(attempt: &Attempt, feasible: &[Host]) -> Vec<i64> {
    if feasible.len() <= 1 {
        return vec![0; feasible.len()];
    }
    let spec = &attempt.pod.spec;
    let each = |score: &dyn Fn(&Host) -> i64| feasible.iter().map(score).collect_vec();
    let preferences = each(&|host| {
        spec.preferred_nodes
            .iter()
            .filter(|(_, term)| term.matches(host.node))
            .map(|(weight, _)| weight)
            .sum()
    });
    let soft_taints = each(&|host| {
        let taints = host.node.node.iter().flat_map(|node| &node.taints);
        taints.filter(|taint| taint.effect == "PreferNoSchedule" && !spec.tolerates(taint)).count() as i64
    });
    let attraction = each(&|host| attempt.peers.attraction(*host));
    let weakest = attraction.iter().copied().min().unwrap_or(0);
    let plugins = [
        (1, each(&|host| least_allocated(spec, host))),
        (1, each(&|host| balanced_allocation(spec, host))),
        (2, normalized(preferences, 0)),
        (-3, normalized(soft_taints, 0)),
        (2, normalized(attraction, weakest)),
        (2, spread(attempt, feasible)),
    ];
    (0..feasible.len())
        .map(|index| plugins.iter().map(|(weight, scores)| weight * scores[index]).sum())
        .collect()
}

/// Scales scores so that `floor` is 0 and the highest is 100.
fn normalized(scores: Vec<i64>, floor: i64) -> Vec<i64> {
    let range = scores.iter().max().map_or(0, |highest| highest - floor);
    scores.into_iter().map(|score| (BEST * (score - floor)).checked_div(range).unwrap_or(0)).collect()
}

fn share(host: &Host, resource: &str, used: i64, added: i64) -> f64 {
    (used.saturating_add(added) as f64 / host.allocatable(resource).max(1) as f64).min(1.0)
}

fn least_allocated(spec: &PodSpec, host: &Host) -> i64 {
    let usage = itertools::izip!(SCORED, host.occupancy.weighed, weighed_requests(spec));
    usage
        .map(|(name, used, added)| ((1.0 - share(host, name, used, added)) * BEST as f64) as i64)
        .sum::<i64>()
        / 2
}

fn balanced_allocation(spec: &PodSpec, host: &Host) -> i64 {
    if SCORED.iter().all(|name| spec.requests.get(name) == 0) {
        return 0;
    }
    let [cpu, memory] =
        SCORED.map(|name| share(host, name, host.occupancy.requested.get(name), spec.requests.get(name)));
    ((1.0 - (cpu - memory).abs() / 2.0) * BEST as f64) as i64
}

/// A pod with no constraints of its own is spread softly among the replicas of its workload.
fn default_spreads(attempt: &Attempt) -> Vec<Spread> {
    let owner = attempt
        .pod
        .object
        .controller()
        .filter(|owner| matches!(owner.kind.as_str(), "ReplicaSet" | "StatefulSet"));
    let Some(selector) = owner.and_then(|owner| attempt.store.by_uid(&owner.uid)?.selector()) else {
        return Vec::new();
    };
    let spread = |(key, max_skew): (&str, usize)| Spread {
        required: false,
        topology_key: key.into(),
        selector: Some(selector.clone()),
        max_skew,
        min_domains: 1,
        honours_affinity: true,
        honours_taints: false,
    };
    [(HOSTNAME, 3), (ZONE, 5)].map(spread).into()
}

fn spread(attempt: &Attempt, feasible: &[Host]) -> Vec<i64> {
    let stated = &attempt.pod.spec.spreads;
    let defaults = if stated.is_empty() { default_spreads(attempt) } else { Vec::new() };
    let soft = stated.iter().filter(|spread| !spread.required).collect_vec();
    let has_keys = |host: &&Host| soft.iter().all(|spread| host.node.label(&spread.topology_key).is_some());

    let mut crowding = feasible.iter().map(|host| has_keys(&host).then_some(0.0)).collect_vec();
    for spread in soft.iter().copied().chain(&defaults) {
        let skew = Skew::count(spread, &soft, attempt.pod, attempt.cache);
        let domains = feasible.iter().filter(has_keys).map(|host| host.node.label(&spread.topology_key));
        let domains = if spread.topology_key == HOSTNAME {
            domains.count()
        } else {
            domains.collect::<BTreeSet<_>>().len()
        };
        let weight = ((domains + 2) as f64).ln();
        for (host, total) in feasible.iter().zip(&mut crowding) {
            if let Some((total, count)) = total.as_mut().zip(skew.at(*host)) {
                *total += count as f64 * weight + spread.max_skew as f64 - 1.0;
            }
        }
    }
    let crowding = crowding.into_iter().map(|total| total.map(|total| total.round() as i64)).collect_vec();
    let (least, most) = crowding.iter().flatten().copied().minmax().into_option().unwrap_or_default();
    let score = |total: i64| (BEST * (most + least - total)).checked_div(most).unwrap_or(BEST);
    crowding.into_iter().map(|total| total.map_or(0, score)).collect()
}
