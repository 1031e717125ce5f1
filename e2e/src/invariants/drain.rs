//! No node that runs workloads is terminated without a drain.

use std::collections::{BTreeMap, BTreeSet};

use super::{Evidence, Finding, Invariant};
use crate::observe::{Change, Cluster, Kind, Machine};
use crate::scenario::State;

/// How long a pod must have run for its node to count as busy, in seconds. A drain allows that long
/// for a pod that was already being bound.
const SETTLED: f64 = 5.0;

pub fn undrained(evidence: &Evidence) -> Vec<Finding> {
    let terminated = evidence.machines.iter().filter(|machine| machine.ended_by_client);
    let mut ends: Vec<_> = terminated.filter_map(|machine| Some((machine.ended?, machine))).collect();
    ends.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut running_since = BTreeMap::new();
    for change in evidence.changes.iter().filter(|change| change.object.is_running_workload()) {
        running_since.entry(change.object.uid.as_str()).or_insert(change.at);
    }
    // A watch may deliver a pod's end long after the termination that waited for it. The order of
    // writes shows which came first.
    let (mut node_names, mut left) = (BTreeMap::new(), BTreeMap::<&String, Vec<&str>>::new());
    let mut terminating = BTreeSet::new();
    for Change { object, gone, .. } in &evidence.changes {
        let has_ended = *gone || matches!(object.state(), State::Terminating | State::Finished);
        match (object.kind, &object.provider_id, &object.node) {
            (Kind::Pod, ..) if object.is_evicted() => _ = running_since.remove(object.uid.as_str()),
            (Kind::Pod, _, Some(node)) if has_ended => left.entry(node).or_default().push(&object.uid),
            (Kind::Node, Some(id), _) if !gone => _ = node_names.insert(id, &object.name),
            (_, Some(id), _) if (*gone || object.is("InstanceTerminating")) && terminating.insert(id) => {
                let pods = node_names.get(id).and_then(|node| left.remove(node));
                pods.into_iter().flatten().for_each(|pod| _ = running_since.remove(pod));
            }
            _ => {}
        }
    }

    let (mut cluster, mut changes) = (Cluster::default(), evidence.changes.iter().peekable());
    let mut findings = Vec::new();
    for (at, machine) in ends {
        while let Some(change) = changes.next_if(|change| change.at <= at) {
            cluster.apply(change);
        }
        let Some(node) = node_to_drain(evidence, &cluster, machine, at) else { continue };
        let lost = cluster.on(Kind::Pod, node).find(|pod| {
            pod.is_running_workload()
                && running_since.get(pod.uid.as_str()).is_some_and(|since| since + SETTLED < at)
        });
        findings.extend(lost.map(|pod| {
            let detail = format!("{} was terminated while {} ran on it", machine.id, pod.id);
            Invariant::DrainedFirst.finding(at, detail, &[&machine.id, &pod.id])
        }));
    }
    findings
}

/// The instance's node, unless the cloud or the user ended it, or its drain has a deadline.
fn node_to_drain<'a>(
    evidence: &Evidence,
    cluster: &'a Cluster,
    machine: &Machine,
    at: f64,
) -> Option<&'a str> {
    let of_machine = |kind| cluster.on(kind, &machine.provider_id).next();
    let node = of_machine(Kind::Node)?;
    // The Node of a stopped instance stays Ready until its lease runs out.
    let is_down = machine.stopped.is_some_and(|when| when <= at)
        || !node.is("Ready") && evidence.meddling.first_strike.is_some_and(|when| when <= at);
    let is_excused = match of_machine(Kind::Claim) {
        Some(claim) => claim.has_drain_deadline,
        // Only its user takes the finalizer off a claim whose instance lives.
        None => {
            evidence.meddling.deleted.iter().any(|(when, id)| *when <= at && id.starts_with("nodeclaim/"))
        }
    };
    (!is_down && !is_excused).then_some(&node.name)
}
