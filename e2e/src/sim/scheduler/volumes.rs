//! Where a pod's volumes are or can be, and how many a node can attach.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attempt::{Reason, require};
use super::{Host, Tenant};
use crate::json::Json;
use crate::sim::api::Store;
use crate::sim::api::object::{Key, Object};
use crate::sim::api::resources::{CLAIMS, CSI_NODES};
use crate::sim::control::volumes::{bind, candidates, class_of, is_bound, volume_of, waits_for_consumer};
use crate::sim::spec::NodeTerm;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn claims_of<'a>(store: &'a Store, pod: &Tenant) -> impl Iterator<Item = Result<&'a Arc<Object>, Reason>> {
    pod.spec.claims.iter().map(move |name| {
        let claim = store.get(CLAIMS, &Key::new(&pod.object.key.namespace, name));
        claim.ok_or_else(|| format!("persistentvolumeclaim {name:?} not found").into())
    })
}

fn is_reachable(volume: &Object, node: &Object) -> bool {
    NodeTerm::parse_all(&volume.json["spec"]["nodeAffinity"]["required"])
        .is_ok_and(|terms| NodeTerm::any(&terms, node))
}

fn can_provision(class: &Object, node: &Object) -> bool {
    let topologies = class.json["allowedTopologies"].items();
    let allows = |topology: &serde_json::Value| {
        topology["matchLabelExpressions"].items().iter().all(|expression| {
            let label = node.label(expression["key"].text());
            expression["values"].items().iter().any(|value| value.as_str() == label)
        })
    };
    class.json["provisioner"] != "kubernetes.io/no-provisioner"
        && (topologies.is_empty() || topologies.iter().any(allows))
}

fn driver<'a>(store: &'a Store, claim: &Object) -> Option<&'a str> {
    match volume_of(store, claim) {
        Some(volume) => volume.json["spec"]["csi"]["driver"].as_str(),
        None => class_of(store, claim)?.json["provisioner"].as_str(),
    }
}

/// A pod's claims.
pub struct Volumes<'a>(Vec<&'a Arc<Object>>);

impl<'a> Volumes<'a> {
    pub fn of(store: &'a Store, pod: &Tenant) -> Result<Self, Reason> {
        let claims: Vec<_> = claims_of(store, pod).collect::<Result<_, _>>()?;
        let can_start = claims.iter().all(|claim| is_bound(claim) || waits_for_consumer(store, claim));
        require(can_start, "pod has unbound immediate PersistentVolumeClaims")?;
        Ok(Self(claims))
    }

    pub fn filter(&self, store: &Store, host: Host) -> Result<(), Reason> {
        for claim in &self.0 {
            if let Some(volume) = volume_of(store, claim) {
                require(
                    is_reachable(volume, host.node),
                    "node(s) didn't match PersistentVolume's node affinity",
                )?;
            } else {
                let can_bind = candidates(store, claim).any(|volume| is_reachable(volume, host.node))
                    || class_of(store, claim).is_some_and(|class| can_provision(class, host.node));
                require(can_bind, "node(s) didn't find available persistent volumes to bind")?;
            }
            require(self.can_attach(store, claim, host), "node(s) exceed max volume count")?;
        }
        Ok(())
    }

    fn can_attach(&self, store: &Store, claim: &Object, host: Host) -> bool {
        let name = driver(store, claim);
        let drivers =
            store.get(CSI_NODES, &host.node.key).map_or(&[][..], |csi| csi.json["spec"]["drivers"].items());
        let entry = drivers.iter().find(|entry| entry["name"].as_str() == name);
        entry.and_then(|entry| entry["allocatable"]["count"].count()).is_none_or(|limit| {
            let attached =
                host.occupancy.tenants.values().flat_map(|tenant| claims_of(store, tenant).flatten());
            let wanted = attached.chain(self.0.iter().copied()).filter(|claim| driver(store, claim) == name);
            wanted.map(|claim| &claim.key).collect::<BTreeSet<_>>().len() <= limit
        })
    }
}

/// Binds each of a pod's unbound claims to a volume that `node` can reach, or asks its driver for one.
pub fn provision(store: &mut Store, pod: &Tenant, node: &Object) {
    let unbound: Vec<_> = claims_of(store, pod).flatten().filter(|claim| !is_bound(claim)).cloned().collect();
    for claim in unbound {
        let volume = candidates(store, &claim).find(|volume| is_reachable(volume, node)).cloned();
        match volume {
            Some(volume) => bind(store, &claim, &volume),
            None => store.edit(&claim, |json| {
                json["metadata"]["annotations"][SELECTED_NODE] = node.key.name.as_str().into();
            }),
        }
    }
}

pub fn are_bound(store: &Store, pod: &Tenant) -> bool {
    claims_of(store, pod).all(|claim| claim.is_ok_and(|claim| is_bound(claim)))
}
