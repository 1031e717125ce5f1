//! What a cluster looks like once it has come to rest.

use std::collections::BTreeSet;

use super::bindings::RESERVED;
use super::{Finding, Invariant};
use crate::observe::{Cluster, Kind, Machine, Object};
use crate::scenario::{Labels, State};

pub fn waiting_pods(cluster: &Cluster, unschedulable: &[Labels], at: f64) -> Vec<Finding> {
    let pending = cluster.pods().filter(|pod| pod.state() == State::Pending);
    pending
        .filter(|pod| !unschedulable.iter().any(|labels| pod.has_labels(labels)))
        .map(|pod| {
            let refusal = pod.conditions.iter().find(|it| it.kind == "PodScheduled" && !it.holds);
            let why = refusal.map(|refusal| format!(" ({})", refusal.message)).unwrap_or_default();
            Invariant::PodsRun.finding(at, format!("{} is pending{why}", pod.id), &[&pod.id])
        })
        .collect()
}

pub fn reserved_nodes(cluster: &Cluster, at: f64) -> impl Iterator<Item = Finding> {
    let reserved = cluster.pool_nodes().filter(|node| node.has_taint(RESERVED));
    reserved.map(move |node| {
        Invariant::ComesToRest.finding(at, format!("{} is still reserved", node.id), &[&node.id])
    })
}

/// `machines` is `None` without the cloud's records. `templates` are names, each with its tags.
pub fn orphans(
    cluster: &Cluster,
    machines: Option<&[Machine]>,
    templates: &[(String, Labels)],
    at: f64,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut orphan = |id: &String, lacks: &str| {
        findings.push(Invariant::NoOrphans.finding(at, format!("{id} has no {lacks}"), &[id]));
    };
    let instances_of = |kind| cluster.all(kind).filter_map(|object| object.provider_id.as_ref()).collect();
    let (claimed, joined): (BTreeSet<_>, BTreeSet<_>) = (instances_of(Kind::Claim), instances_of(Kind::Node));
    let live = || machines.into_iter().flatten().filter(|machine| machine.is_live());
    let live_ids: BTreeSet<_> = live().map(|machine| &machine.provider_id).collect();
    let among = |object: &Object, ids: &BTreeSet<&String>| {
        object.provider_id.as_ref().is_some_and(|id| ids.contains(id))
    };

    for machine in live().filter(|machine| machine.owned && !claimed.contains(&machine.provider_id)) {
        orphan(&machine.id, "claim");
    }
    for node in cluster.pool_nodes().filter(|node| !among(node, &claimed)) {
        orphan(&node.id, "claim");
    }
    for claim in cluster.all(Kind::Claim) {
        if machines.is_some() && !among(claim, &live_ids) {
            orphan(&claim.id, "live instance");
        } else if !among(claim, &joined) {
            orphan(&claim.id, "node");
        }
    }
    for (name, tags) in templates {
        let class = tags.iter().find(|(key, _)| key.ends_with("nodeclass")).map(|(_, class)| class);
        if class.is_some_and(|class| cluster.all(Kind::NodeClass).all(|existing| existing.name != *class)) {
            orphan(&format!("launchtemplate/{name}"), "node class");
        }
    }
    findings
}

/// Instances that a provider lists and no claim has, and the reverse.
pub fn unmatched(cluster: &Cluster, listed: &[String], at: f64) -> Vec<Finding> {
    let claimed: BTreeSet<_> =
        cluster.all(Kind::Claim).filter_map(|claim| claim.provider_id.as_ref()).collect();
    let finding = |id: &&String| {
        let lacks = if claimed.contains(id) { "is claimed but not listed" } else { "has no claim" };
        Invariant::NoOrphans.finding(at, format!("{id} {lacks}"), &[id])
    };
    claimed.symmetric_difference(&listed.iter().collect()).map(finding).collect()
}

/// The latest launch or eviction, as a breach of `comes-to-rest`. Both lists are in order of time.
pub fn last_activity(machines: &[Machine], evictions: &[(f64, std::sync::Arc<Object>)]) -> Option<Finding> {
    let launch = machines.last().map(|machine| (machine.launched, &machine.id, "launched"));
    let eviction = evictions.last().map(|(at, pod)| (*at, &pod.id, "evicted"));
    let (at, id, what) = launch.into_iter().chain(eviction).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Invariant::ComesToRest.finding(
        at,
        format!("{id} was {what} long after the faults had stopped"),
        &[id],
    ))
}
