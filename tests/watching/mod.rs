//! Applying manifests to a cluster and waiting for what follows.

use std::time::{Duration, Instant};

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use tenon_controller::manifest;
use tenon_e2e::objects::Objects;

pub struct Cluster(pub kube::Client);

impl Cluster {
    pub async fn apply(&self, yaml: &str) {
        let manifests = manifest::parse("test", yaml).unwrap();
        let crds = tenon_controller::api::crds(&tenon_provider_aws::info());
        Objects::new(self.0.clone(), &crds)
            .apply(manifests.iter().map(|manifest| &manifest.value))
            .await
            .unwrap();
    }

    /// Deletes `kind/name`.
    pub async fn delete(&self, name: &str) {
        Objects::new(self.0.clone(), &[]).delete(&name.to_owned().try_into().unwrap()).await.unwrap();
    }

    /// Every object of a kind, written like `Pod` or `karpenter.sh/NodeClaim`.
    pub async fn list(&self, kind: &str) -> Vec<Value> {
        let (group, kind) = kind.split_once('/').unwrap_or(("", kind));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = kube::Api::<DynamicObject>::all_with(self.0.clone(), &resource);
        api.list(&Default::default()).await.unwrap().iter().map(|object| json!(object)).collect()
    }

    /// Waits until the objects of a kind pass a check, and gives them.
    pub async fn until(&self, what: &str, kind: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let objects = self.list(kind).await;
            if holds(&objects) {
                return objects;
            }
            assert!(Instant::now() < deadline, "never: {what}\n{}", json!(objects));
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

/// How many of the pods are Running and not being deleted.
pub fn running(pods: &[Value]) -> usize {
    pods.iter()
        .filter(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null())
        .count()
}
