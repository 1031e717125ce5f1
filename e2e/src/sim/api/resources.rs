//! The kinds of object that the model serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use smol_str::{SmolStr, format_smolstr};

use crate::json::Json;

pub const AUTOSCALERS: &str = "horizontalpodautoscalers.autoscaling";
pub const BUDGETS: &str = "poddisruptionbudgets.policy";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const CLUSTER_ROLE_BINDINGS: &str = "clusterrolebindings.rbac.authorization.k8s.io";
pub const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
pub const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub const CRON_JOBS: &str = "cronjobs.batch";
pub const CSI_NODES: &str = "csinodes.storage.k8s.io";
pub const DAEMON_SETS: &str = "daemonsets.apps";
pub const DEPLOYMENTS: &str = "deployments.apps";
pub const EVENTS: &str = "events";
pub const JOBS: &str = "jobs.batch";
pub const LEASES: &str = "leases.coordination.k8s.io";
pub const NAMESPACES: &str = "namespaces";
pub const NODES: &str = "nodes";
pub const PODS: &str = "pods";
pub const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";
pub const REPLICA_SETS: &str = "replicasets.apps";
pub const STATEFUL_SETS: &str = "statefulsets.apps";
pub const STORAGE_CLASSES: &str = "storageclasses.storage.k8s.io";
pub const VOLUMES: &str = "persistentvolumes";

/// API version, then its namespaced kinds, then its cluster-scoped kinds.
const BUILT_IN: &[(&str, &str, &str)] = &[
    (
        "v1",
        "ConfigMap Event LimitRange PersistentVolumeClaim Pod PodTemplate ResourceQuota Secret Service \
         ServiceAccount",
        "Namespace Node PersistentVolume",
    ),
    ("apiextensions.k8s.io/v1", "", "CustomResourceDefinition"),
    ("apps/v1", "DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("autoscaling/v2", "HorizontalPodAutoscaler", ""),
    ("batch/v1", "CronJob Job", ""),
    ("coordination.k8s.io/v1", "Lease", ""),
    ("discovery.k8s.io/v1", "EndpointSlice", ""),
    ("networking.k8s.io/v1", "Ingress NetworkPolicy", "IngressClass"),
    ("node.k8s.io/v1", "", "RuntimeClass"),
    ("policy/v1", "PodDisruptionBudget", ""),
    ("rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("scheduling.k8s.io/v1", "", "PriorityClass"),
    ("storage.k8s.io/v1", "", "CSIDriver CSINode StorageClass VolumeAttachment"),
];

#[derive(Debug)]
pub struct Resource {
    /// `plural.group`, as kubectl writes it.
    pub id: SmolStr,
    pub api_version: SmolStr,
    pub kind: SmolStr,
    pub namespaced: bool,
    /// Whether `status` is written through its own subresource.
    pub has_status: bool,
    /// The OpenAPI schema of a custom resource.
    pub schema: Option<Value>,
}

pub fn resource_id(api_version: &str, plural: &str) -> SmolStr {
    match api_version.split_once('/') {
        Some((group, _)) => format_smolstr!("{plural}.{group}"),
        None => plural.into(),
    }
}

pub struct Registry(BTreeMap<SmolStr, Arc<Resource>>);

impl Registry {
    pub fn built_in() -> Self {
        let mut resources = Self(BTreeMap::new());
        for &(api_version, namespaced_kinds, cluster_kinds) in BUILT_IN {
            for (kinds, namespaced) in [(namespaced_kinds, true), (cluster_kinds, false)] {
                for kind in kinds.split_whitespace() {
                    let gvk = kube::core::GroupVersionKind::gvk("", "", kind);
                    let plural = kube::core::ApiResource::from_gvk(&gvk).plural;
                    resources.insert(Resource {
                        id: resource_id(api_version, &plural),
                        api_version: api_version.into(),
                        kind: kind.into(),
                        namespaced,
                        has_status: true,
                        schema: None,
                    });
                }
            }
        }
        resources
    }

    /// Serves the storage version of a CustomResourceDefinition.
    pub fn define(&mut self, crd: &Value) {
        let spec = &crd["spec"];
        let Some(version) = spec["versions"].items().iter().find(|version| version["storage"] == true) else {
            return;
        };
        let api_version = format_smolstr!("{}/{}", spec["group"].text(), version["name"].text());
        let plural = spec["names"]["plural"].text();
        self.insert(Resource {
            id: resource_id(&api_version, plural),
            api_version,
            kind: spec["names"]["kind"].text().into(),
            namespaced: spec["scope"] == "Namespaced",
            has_status: version["subresources"]["status"].is_object(),
            schema: Some(version["schema"]["openAPIV3Schema"].clone()),
        });
    }

    fn insert(&mut self, resource: Resource) {
        self.0.insert(resource.id.clone(), Arc::new(resource));
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Resource>> {
        self.0.get(id)
    }
}
