//! The controller's rights, made from the same rules as the chart's roles.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{CONTROLLER_NAMESPACE, SERVICE_ACCOUNT};
use crate::objects::text;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rules {
    cluster: Vec<Value>,
    namespace: Vec<Value>,
    kube_system: Vec<Value>,
}

/// Roles and bindings for the controller's service account. The node class of another provider,
/// found in `crds`, gets the rights that the chart gives to its own.
pub fn objects(crds: &[Value]) -> Result<Vec<Value>> {
    let mut rules: Rules = tenon_controller::manifest::parse_typed(
        "rbac.yaml",
        include_str!("../charts/tenon/files/rbac.yaml"),
    )?;
    for crd in crds {
        let (group, plural) = (text(crd, "/spec/group"), text(crd, "/spec/names/plural"));
        if !rules.cluster.iter().any(|rule| rule["apiGroups"][0] == group) {
            rules.cluster.extend([
                json!({"apiGroups": [group], "resources": [plural], "verbs": ["get", "list", "watch", "patch"]}),
                json!({"apiGroups": [group], "resources": [format!("{plural}/status")], "verbs": ["patch"]}),
                json!({
                    "apiGroups": ["apiextensions.k8s.io"],
                    "resources": ["customresourcedefinitions"],
                    "resourceNames": [crd["metadata"]["name"]],
                    "verbs": ["get"],
                }),
            ]);
        }
    }
    let grants = [
        grant("ClusterRole", json!({"name": "tenon"}), rules.cluster),
        grant("Role", json!({"name": "tenon", "namespace": CONTROLLER_NAMESPACE}), rules.namespace),
        grant("Role", json!({"name": "tenon-dns", "namespace": "kube-system"}), rules.kube_system),
    ];
    Ok(grants.concat())
}

fn grant(kind: &str, metadata: Value, rules: Vec<Value>) -> [Value; 2] {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let version = format!("{GROUP}/v1");
    [
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": GROUP, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": SERVICE_ACCOUNT, "namespace": CONTROLLER_NAMESPACE}],
        }),
    ]
}
