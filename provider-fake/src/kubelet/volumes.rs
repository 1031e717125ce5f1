//! A stand-in for the EBS CSI driver: it provisions zonal volumes, attaches them and deletes them.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{Config, Event},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, Done, Failure, RETRY, settled, watch},
    machine::{EBS_DRIVER, EBS_ZONE_LABEL},
};
use crate::{
    api::params::Params,
    server::Shared,
    state::ids::{stable_hash, stable_id},
};

const VOLUMES: &str = "/api/v1/persistentvolumes";
/// Marks the volumes that this driver made, the only ones that it deletes.
const MARK: &str = "fake-aws.test/provisioned";
const TRIES: usize = 5;

/// The zone of each simulated node.
pub(super) type NodeZones = Arc<Mutex<BTreeMap<String, String>>>;

pub(super) struct Driver {
    pub shared: Arc<Shared>,
    pub cluster: Cluster,
    pub nodes: NodeZones,
}

#[derive(Clone, Copy)]
enum Kind {
    Claim,
    Volume,
    Attachment,
}

impl Driver {
    pub async fn run(self) {
        let kinds = [
            (Kind::Claim, ApiResource::erase::<PersistentVolumeClaim>(&())),
            (Kind::Volume, ApiResource::erase::<PersistentVolume>(&())),
            (Kind::Attachment, ApiResource::erase::<VolumeAttachment>(&())),
        ];
        let mut events = stream::select_all(kinds.map(|(kind, resource)| {
            let api = Api::<DynamicObject>::all_with(self.cluster.client.clone(), &resource);
            watch(api, Config::default()).map(move |event| (kind, event)).boxed()
        }));
        while let Some((kind, event)) = events.next().await {
            let (Event::Apply(object) | Event::InitApply(object)) = event else { continue };
            let object = json!(object);
            for _ in 0..TRIES {
                let outcome = match kind {
                    Kind::Claim => self.provision(Params(&object)).await,
                    Kind::Volume => self.reclaim(Params(&object)).await,
                    Kind::Attachment => self.attach(Params(&object)).await,
                };
                let Err(Failure::Other(error)) = outcome else { break };
                tracing::warn!(error, "the simulated EBS driver's call failed");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn provision(&self, claim: Params<'_>) -> Done {
        let (metadata, spec) = (claim.at("metadata"), claim.at("spec"));
        let is_unbound =
            spec.text("volumeName").is_none_or(str::is_empty) && !metadata.has("deletionTimestamp");
        let Some(class_name) = spec.text("storageClassName").filter(|name| is_unbound && !name.is_empty())
        else {
            return Ok(());
        };
        let class = self.cluster.get(&format!("/apis/storage.k8s.io/v1/storageclasses/{class_name}")).await?;
        let (class, uid) = (Params(&class), metadata.text("uid").unwrap_or_default());
        if !matches!(class.text("provisioner"), Some(EBS_DRIVER | "kubernetes.io/aws-ebs")) {
            return Ok(());
        }
        let zone = match metadata.at("annotations").text("volume.kubernetes.io/selected-node") {
            Some(node) => self.nodes.lock().get(node).cloned(),
            None if class.text("volumeBindingMode") == Some("WaitForFirstConsumer") => None,
            None => self.any_zone(class, metadata.text("name").unwrap_or_default()),
        };
        let Some(zone) = zone else { return Ok(()) };
        let in_zone = json!({"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]}]});
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": format!("pvc-{uid}"), "annotations": {"pv.kubernetes.io/provisioned-by": EBS_DRIVER, MARK: "true"}},
            "spec": {
                "accessModes": spec.at("accessModes").0,
                "volumeMode": spec.text("volumeMode").unwrap_or("Filesystem"),
                "capacity": {"storage": spec.at("resources").at("requests").at("storage").0},
                "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": metadata.at("namespace").0, "name": metadata.at("name").0, "uid": uid},
                "storageClassName": class_name,
                "persistentVolumeReclaimPolicy": class.text("reclaimPolicy").unwrap_or("Delete"),
                "csi": {"driver": EBS_DRIVER, "volumeHandle": stable_id("vol", &[uid])},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
            },
        });
        settled(self.cluster.create(VOLUMES, &volume).await)
    }

    /// For a class that binds at once: a zone that it allows, or else one that has a subnet.
    fn any_zone(&self, class: Params, claim: &str) -> Option<String> {
        let rules = class.list("allowedTopologies").flat_map(|term| term.list("matchLabelExpressions"));
        let zonal = rules
            .filter(|rule| matches!(rule.text("key"), Some("topology.kubernetes.io/zone" | EBS_ZONE_LABEL)));
        let mut zones: Vec<String> = zonal.flat_map(|rule| rule.texts("values")).map(String::from).collect();
        if zones.is_empty() {
            zones = self
                .shared
                .with(|state| state.resources.subnets.values().map(|subnet| subnet.zone.clone()).collect());
        }
        zones.into_iter().max_by_key(|zone| stable_hash(&[claim, zone]))
    }

    async fn reclaim(&self, volume: Params<'_>) -> Done {
        let metadata = volume.at("metadata");
        let is_ours = metadata.at("annotations").has(MARK) && !metadata.has("deletionTimestamp");
        let is_unwanted = volume.at("status").text("phase") == Some("Released")
            && volume.at("spec").text("persistentVolumeReclaimPolicy") == Some("Delete");
        match (metadata.text("name"), metadata.text("uid")) {
            (Some(name), Some(uid)) if is_ours && is_unwanted => {
                self.cluster.delete(&format!("{VOLUMES}/{name}"), uid).await
            }
            _ => Ok(()),
        }
    }

    async fn attach(&self, attachment: Params<'_>) -> Done {
        let (spec, name) =
            (attachment.at("spec"), attachment.at("metadata").text("name").unwrap_or_default());
        let is_ours = spec.text("attacher") == Some(EBS_DRIVER)
            && spec.text("nodeName").is_some_and(|node| self.nodes.lock().contains_key(node));
        if !is_ours || attachment.at("status").is_true("attached") {
            return Ok(());
        }
        let attached: Value = json!({"status": {"attached": true}});
        self.cluster
            .patch(&format!("/apis/storage.k8s.io/v1/volumeattachments/{name}/status"), &attached)
            .await
    }
}
