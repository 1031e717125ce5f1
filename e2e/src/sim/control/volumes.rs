//! Binds PersistentVolumeClaims to volumes. As in a real cluster, provisioning is a driver's job.

use std::sync::Arc;

use serde_json::{Value, json};

use super::pods::child_metadata;
use crate::json::Json;
use crate::pod_spec::amounts;
use crate::sim::api::Store;
use crate::sim::api::object::{Key, Object};
use crate::sim::api::resources::{CLAIMS, STORAGE_CLASSES, VOLUMES};

pub fn is_bound(claim: &Object) -> bool {
    claim.json["status"]["phase"] == "Bound"
}

pub fn volume_of<'a>(store: &'a Store, claim: &Object) -> Option<&'a Arc<Object>> {
    store.get(VOLUMES, &Key::global(claim.json["spec"]["volumeName"].text()))
}

pub fn class_of<'a>(store: &'a Store, claim: &Object) -> Option<&'a Arc<Object>> {
    store.get(STORAGE_CLASSES, &Key::global(claim.json["spec"]["storageClassName"].text()))
}

pub fn waits_for_consumer(store: &Store, claim: &Object) -> bool {
    class_of(store, claim).is_some_and(|class| class.json["volumeBindingMode"] == "WaitForFirstConsumer")
}

/// The unclaimed volumes that would do for a claim.
pub fn candidates<'a>(store: &'a Store, claim: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    let size = |list: &Value| amounts(list).unwrap_or_default().get("storage");
    let wanted = &claim.json["spec"];
    store.list(VOLUMES, "").filter(move |volume| {
        let offered = &volume.json["spec"];
        offered["claimRef"].is_null()
            && offered["storageClassName"].text() == wanted["storageClassName"].text()
            && size(&offered["capacity"]) >= size(&wanted["resources"]["requests"])
    })
}

fn claim_key(volume: &Object) -> Key {
    let reference = &volume.json["spec"]["claimRef"];
    Key::new(reference["namespace"].text(), reference["name"].text())
}

pub fn create_ephemeral_claims(store: &mut Store, pod: &Object) {
    for volume in pod.json["spec"]["volumes"].items() {
        if let Some(spec) = volume.pointer("/ephemeral/volumeClaimTemplate/spec") {
            let mut metadata = child_metadata(pod);
            metadata["name"] = format!("{}-{}", pod.key.name, volume["name"].text()).into();
            // The name is taken from the second pass on.
            let _ = store.create(CLAIMS, json!({"metadata": metadata, "spec": spec}));
        }
    }
}

pub fn reconcile_claim(store: &mut Store, claim: &Object) {
    if is_bound(claim) {
        return;
    }
    let is_reserved = |volume: &&Arc<Object>| {
        claim_key(volume) == claim.key && volume.json["status"]["phase"] != "Released"
    };
    let volume = if claim.json["spec"]["volumeName"].text().is_empty() {
        let reserved = store.list(VOLUMES, "").find(is_reserved);
        reserved.or_else(|| candidates(store, claim).next().filter(|_| !waits_for_consumer(store, claim)))
    } else {
        volume_of(store, claim)
            .filter(|volume| volume.json["spec"]["claimRef"].is_null() || is_reserved(volume))
    };
    if let Some(volume) = volume.cloned() {
        bind(store, claim, &volume);
    }
}

pub fn bind(store: &mut Store, claim: &Object, volume: &Object) {
    store.edit(volume, |json| {
        let Key { namespace, name } = &claim.key;
        json["spec"]["claimRef"] =
            json!({"kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": claim.meta.uid});
        json["status"]["phase"] = "Bound".into();
    });
    store.edit(claim, |json| {
        json["spec"]["volumeName"] = volume.key.name.as_str().into();
        json["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
        json["status"]["phase"] = "Bound".into();
    });
}

pub fn reconcile_volume(store: &mut Store, volume: &Object) {
    let claim = store.get(CLAIMS, &claim_key(volume));
    let claim_is_gone =
        claim.is_none_or(|claim| volume.json["spec"]["claimRef"]["uid"] != claim.meta.uid.as_str());
    if volume.json["status"]["phase"] == "Bound" && claim_is_gone {
        store.set_status(volume, json!({"phase": "Released"}));
    }
}
