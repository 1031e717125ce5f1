//! SubjectAccessReviews of service accounts, for rights across the whole cluster.

use serde_json::Value;

use super::Store;
use super::object::Key;
use super::resources::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES};
use crate::json::Json;

pub const REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

/// Whether a ClusterRoleBinding gives the review's user the right that it asks about.
pub fn allows(store: &Store, review: &Value) -> bool {
    let is_user = |subject: &Value| {
        let user =
            format!("system:serviceaccount:{}:{}", subject["namespace"].text(), subject["name"].text());
        review["user"] == user
    };
    let grants = |rule: &Value| {
        [("apiGroups", "group"), ("resources", "resource"), ("verbs", "verb")].iter().all(|(list, asked)| {
            rule[list].items().iter().any(|item| item == "*" || *item == review["resourceAttributes"][asked])
        })
    };
    store
        .list(CLUSTER_ROLE_BINDINGS, "")
        .filter(|binding| binding.json["subjects"].items().iter().any(is_user))
        .filter_map(|binding| store.get(CLUSTER_ROLES, &Key::global(binding.json["roleRef"]["name"].text())))
        .any(|role| role.json["rules"].items().iter().any(grants))
}
