//! No launch takes a pool over its limits.

use std::collections::{BTreeMap, BTreeSet};

use tenon_provider_api::resources::{CPU, NODES, format_amount, parse_amount};

use super::{Evidence, Finding, Invariant, STALE};
use crate::observe::{Cluster, Kind, Object, quantity};

/// Nodes on their way out do not count, since a replacement has to start before they end.
pub fn exceeded(evidence: &Evidence) -> Vec<Finding> {
    let vcpus: BTreeMap<_, _> =
        evidence.machines.iter().map(|machine| (&machine.provider_id, machine.vcpus)).collect();
    let amount = |claim: &Object, resource: &str| {
        let text = match (resource, claim.provider_id.as_ref().and_then(|id| vcpus.get(id))) {
            (NODES, _) => "1".to_owned(),
            (CPU, Some(vcpus)) => vcpus.to_string(),
            _ => claim.capacity.get(resource).cloned().unwrap_or_default(),
        };
        parse_amount(resource, &text).unwrap_or(0)
    };

    let mut findings = Vec::new();
    let mut cluster = Cluster::default();
    let mut limits_changed = BTreeMap::new();
    let mut born = BTreeMap::new();
    for change in &evidence.changes {
        let (object, before) = (&change.object, cluster.apply(change));
        if object.kind == Kind::Pool
            && before.as_ref().is_some_and(|old| old.spec["limits"] != object.spec["limits"])
        {
            limits_changed.insert(object.name.as_str(), change.at);
        }
        let pool = object.pool().filter(|_| object.kind == Kind::Claim).and_then(|name| cluster.pool(name));
        let Some(pool) = pool else { continue };
        let born = *born.entry(&object.uid).or_insert(change.at);
        let decided_under_other_limits =
            limits_changed.get(pool.name.as_str()).is_some_and(|at| born < at + STALE);
        if change.gone || object.deleting || decided_under_other_limits {
            continue;
        }
        for (resource, limit) in pool.spec["limits"].as_object().into_iter().flatten() {
            let Ok(limit) = parse_amount(resource, &quantity(limit)) else { continue };
            if amount(object, resource) <= before.as_ref().map_or(0, |before| amount(before, resource)) {
                continue;
            }
            let leaving = cluster.all(Kind::Node).filter(|node| node.is_tainted_for_disruption());
            let leaving: BTreeSet<_> = leaving.filter_map(|node| node.provider_id.as_ref()).collect();
            let used: i64 = (cluster.all(Kind::Claim))
                .filter(|claim| claim.pool() == object.pool() && !claim.deleting)
                .filter(|claim| claim.provider_id.as_ref().is_none_or(|id| !leaving.contains(id)))
                .map(|claim| amount(claim, resource))
                .sum();
            if used > limit {
                let [used, limit] = [used, limit].map(|amount| format_amount(resource, amount));
                let detail =
                    format!("{} took {} to {used} {resource}, over its limit of {limit}", object.id, pool.id);
                findings.push(Invariant::PoolLimits.finding(change.at, detail, &[&object.id, &pool.id]));
            }
        }
    }
    findings
}
