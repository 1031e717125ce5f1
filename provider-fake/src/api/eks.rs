//! EKS, and the zonal shifts of its cluster.

use serde_json::{Value, json};

use super::{Operation, Request, error::Outcome, fail};
use crate::{Effect, Span, glob, state::State};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation::json("DescribeCluster", describe_cluster, "name"),
    Operation::json("ListClusters", list_clusters, ""),
];

pub(super) const ZONAL_SHIFT_OPERATIONS: &[Operation] =
    &[Operation::json("GetManagedResource", get_managed_resource, "resourceIdentifier")];

const LONGEST_SHIFT: Span = Span::seconds(72 * 3600);

/// A world that adopts manifests answers to any name, since the controller's settings choose it.
fn cluster_arn(state: &State, name: &str) -> Outcome<String> {
    if name != state.world.cluster.name && !state.is_adopting() {
        return Err(fail!("ResourceNotFoundException", "No cluster found for name: {name}."));
    }
    Ok(state.arn("eks", format_args!("cluster/{name}")))
}

fn list_clusters(state: &mut State, _: &Request) -> Outcome<Value> {
    Ok(json!({"clusters": [state.world.cluster.name]}))
}

fn describe_cluster(state: &mut State, request: &Request) -> Outcome<Value> {
    let name = request.params().required("name")?;
    let cluster = &state.world.cluster;
    let network = match cluster.service_cidr.contains(':') {
        true => json!({"ipFamily": "ipv6", "serviceIpv6Cidr": cluster.service_cidr}),
        false => json!({"ipFamily": "ipv4", "serviceIpv4Cidr": cluster.service_cidr}),
    };
    Ok(json!({"cluster": {
        "name": name,
        "arn": cluster_arn(state, name)?,
        "version": cluster.version,
        "platformVersion": "eks.1",
        "status": "ACTIVE",
        "endpoint": cluster.endpoint,
        "certificateAuthority": {"data": cluster.certificate_authority},
        "kubernetesNetworkConfig": network,
        "resourcesVpcConfig": {"subnetIds": state.resources.subnets.keys().collect::<Vec<_>>()},
        "zonalShiftConfig": {"enabled": true},
    }}))
}

/// Traffic shifts away from each zone that has an outage.
fn get_managed_resource(state: &mut State, request: &Request) -> Outcome<Value> {
    let name = request.params().required("resourceIdentifier")?.rsplit('/').next().unwrap_or_default();
    let arn = cluster_arn(state, name)?;
    let (mut weights, mut shifts) = (serde_json::Map::new(), Vec::new());
    for zone in &state.catalog.zones {
        let mut outages =
            state.faults.active(state.now).filter(|injected| injected.fault.effect == Effect::Outage);
        let outage = outages.find(|injected| glob::allows(&injected.fault.matches.zone, &zone.name));
        weights.insert(zone.id.clone(), if outage.is_some() { 0.0 } else { 1.0 }.into());
        shifts.extend(outage.map(|outage| {
            json!({
                "zonalShiftId": format!("shift-{}-{}", outage.id, zone.id),
                "resourceIdentifier": arn,
                "appliedStatus": "APPLIED",
                "awayFrom": zone.id,
                "startTime": outage.starts.as_second(),
                "expiryTime": outage.ends.unwrap_or(state.now + LONGEST_SHIFT).as_second(),
                "comment": "a zone outage in the fake cloud",
            })
        }));
    }
    Ok(json!({
        "arn": arn,
        "name": name,
        "appliedWeights": weights,
        "zonalShifts": shifts,
    }))
}
