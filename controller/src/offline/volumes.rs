//! Manifests seldom hold a cluster's storage objects. This supplies those that are missing, so
//! that a pod with a volume is planned as it would be in a cluster that works.

use std::collections::{BTreeMap, BTreeSet};

use tenon_planner::k8s::{Claim, Storage, StorageClass, Volume};
use tenon_provider_api::{Operator, Requirement, SmolStr, labels};

use super::some_of;
use crate::state::Cluster;

const DEFAULT_CLASS: SmolStr = SmolStr::new_static("(default)");

/// What the input says of storage, beyond what the cluster state keeps.
#[derive(Default)]
pub(super) struct Facts {
    pub default_class: Option<SmolStr>,
    /// Volumes that name their claim, by the claim's key.
    pub reserved: BTreeMap<SmolStr, SmolStr>,
    /// Claims that come from a cluster, and so are as they are.
    pub stored_claims: BTreeSet<SmolStr>,
}

/// Completes the storage objects, and returns a note on each kind of assumption.
///
/// `driver` is the CSI driver of the classes that are assumed, so that attach limits count.
pub(super) fn complete(cluster: &mut Cluster, facts: &Facts, driver: Option<&SmolStr>) -> Vec<String> {
    let Cluster { pods, nodes, storage: Storage { claims, volumes, classes, .. }, .. } = cluster;
    let anywhere = Volume { driver: driver.cloned(), topology: Vec::new() };
    let [mut missing, mut pinned, mut assumed_classes] = <[BTreeSet<SmolStr>; 3]>::default();

    for pod in pods.values() {
        for key in &pod.volume_claims {
            let node = pod.node().and_then(|name| nodes.get(name));
            match (node, claims.get(key)) {
                (_, Some(Claim::Bound { volume, .. })) if volumes.contains_key(volume) => {}
                // A running pod's volume exists, in the zone where the pod is.
                (Some(node), None | Some(Claim::Bound { .. } | Claim::Unbound { .. })) => {
                    let zone = node.meta.label(labels::ZONE);
                    let topology =
                        zone.map(|zone| vec![Requirement::new(labels::ZONE, Operator::In, [zone])]);
                    volumes.insert(
                        key.clone(),
                        Volume { topology: Vec::from_iter(topology), ..anywhere.clone() },
                    );
                    claims.insert(key.clone(), Claim::Bound { volume: key.clone(), is_exclusive: false });
                    pinned.insert(key.clone());
                }
                // If a cluster's claims were listed and this one is not among them, it is missing.
                (None, None) if !facts.stored_claims.is_empty() && !pod.uid.is_empty() => {}
                (None, None | Some(Claim::Bound { .. })) => {
                    volumes.insert(key.clone(), anywhere.clone());
                    claims.insert(key.clone(), Claim::Bound { volume: key.clone(), is_exclusive: false });
                    missing.insert(key.clone());
                }
                _ => {}
            }
        }
    }

    let classes_are_listed = !classes.is_empty();
    let mounted: BTreeSet<_> = pods.values().flat_map(|pod| &pod.volume_claims).collect();
    for (key, claim) in claims.iter_mut().filter(|(key, _)| mounted.contains(key)) {
        let Claim::Unbound { class } = claim else { continue };
        let is_new = !facts.stored_claims.contains(key);
        if let Some(volume) = facts.reserved.get(key).filter(|_| is_new) {
            *claim = Claim::Bound { volume: volume.clone(), is_exclusive: false };
            continue;
        }
        if is_new {
            class.get_or_insert_with(|| facts.default_class.clone().unwrap_or(DEFAULT_CLASS));
        }
        let Some(name) = class else { continue };
        if !classes.contains_key(name) && (!classes_are_listed || *name == DEFAULT_CLASS) {
            classes.insert(name.clone(), StorageClass { volume: anywhere.clone(), waits_for_consumer: true });
            assumed_classes.insert(name.clone());
        }
        // By the time that the pod is scheduled, a class that binds at once will have done so.
        if let Some(class) = classes.get_mut(name) {
            class.waits_for_consumer |= is_new;
        }
    }

    let notes = [
        (missing, "The input lacks the volumes of these claims, so any zone is taken to do"),
        (pinned, "The input lacks the volumes of these claims, so each is taken to be in its pod's zone"),
        (assumed_classes, "The input lacks these StorageClasses, so any zone is taken to do"),
    ];
    let notes = notes.into_iter().filter(|(names, _)| !names.is_empty());
    notes.map(|(names, note)| format!("{note}: {}.", some_of(&names))).collect()
}
