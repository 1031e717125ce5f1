//! Create, update, delete, bind and evict, with the API server's rules.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::object::{Key, Object, set_condition, stamp};
use super::resources::{BUDGETS, JOBS, NAMESPACES, PODS};
use super::{Refusal, Store, admission};
use crate::json::Json;
use crate::sim::control::budgets;

pub const FOREGROUND: &str = "foregroundDeletion";

/// Metadata that only the API server sets.
const SERVER_FIELDS: [&str; 8] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// The part of an object that a request may change.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Main,
    Status,
}

impl Store {
    pub fn create(&mut self, resource: &str, mut json: Value) -> Result<Arc<Object>, Refusal> {
        let resource = self.resources.get(resource).ok_or_else(Refusal::no_such_path)?.clone();
        admission::check_shape(&resource, &mut json)?;
        let namespace = if resource.namespaced { json["metadata"]["namespace"].text() } else { "" };
        let mut key = Key::new(namespace, json["metadata"]["name"].text());
        if resource.namespaced && self.get(NAMESPACES, &Key::global(namespace)).is_none() {
            return Err(Refusal::not_found(NAMESPACES, namespace));
        }
        let prefix = json["metadata"]["generateName"].text();
        if key.name.is_empty() && prefix.is_empty() {
            return Err(Refusal::invalid(&resource.kind, "", "metadata.name: Required value"));
        }
        if key.name.is_empty() {
            while key.name.is_empty() || self.get(&resource.id, &key).is_some() {
                key.name = format!("{prefix:.58}{}", self.name_suffix()).into();
            }
        } else if self.get(&resource.id, &key).is_some() {
            let message = format!("{} {:?} already exists", resource.id, key.name);
            return Err(Refusal::new(409, "AlreadyExists", message));
        }

        json["apiVersion"] = resource.api_version.as_str().into();
        json["kind"] = resource.kind.as_str().into();
        let metadata = &mut json["metadata"];
        for field in SERVER_FIELDS {
            copy_field(metadata, &Value::Null, field);
        }
        metadata["name"] = key.name.as_str().into();
        if resource.namespaced {
            metadata["namespace"] = key.namespace.as_str().into();
        }
        metadata["uid"] = self.new_uid().into();
        metadata["generation"] = 1.into();
        metadata["creationTimestamp"] = stamp(self.now());
        if resource.id == PODS {
            self.count_new_pod()?;
        }
        admission::admit_new(self, &resource, &mut json)?;
        admission::admit(&resource, &mut json, None)?;
        self.put(&resource, json, None)
    }

    /// Replaces one part of `old`, the current version of an object, as a client asks.
    pub fn update(&mut self, old: &Arc<Object>, mut json: Value, part: Part) -> Result<Arc<Object>, Refusal> {
        admission::check_shape(&old.resource, &mut json)?;
        check_preconditions(old, &json["metadata"])?;
        if part == Part::Status {
            let requested = std::mem::replace(&mut json, old.json.clone());
            copy_field(&mut json, &requested, "status");
        } else {
            for field in SERVER_FIELDS {
                copy_field(&mut json["metadata"], &old.json["metadata"], field);
            }
            copy_field(&mut json, &old.json, "apiVersion");
            copy_field(&mut json, &old.json, "kind");
            if old.resource.has_status {
                copy_field(&mut json, &old.json, "status");
            }
        }
        admission::admit(&old.resource, &mut json, Some(old))?;
        self.write(old, json)
    }

    /// Changes the current version of an object on behalf of the control plane itself.
    pub fn edit(&mut self, object: &Object, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.by_uid(&object.meta.uid).cloned() else { return };
        let mut json = old.json.clone();
        change(&mut json);
        if let Err(refusal) = self.write(&old, json) {
            tracing::error!("the cluster model refused its own write: {refusal}");
        }
    }

    pub fn set_status(&mut self, object: &Object, status: Value) {
        if object.json["status"] != status {
            self.edit(object, |json| json["status"] = status);
        }
    }

    fn write(&mut self, old: &Arc<Object>, mut json: Value) -> Result<Arc<Object>, Refusal> {
        if json == old.json {
            return Ok(old.clone());
        }
        let metadata = &json["metadata"];
        let deleting = !metadata["deletionTimestamp"].is_null();
        if deleting
            && metadata["deletionGracePeriodSeconds"] == 0
            && metadata["finalizers"].items().is_empty()
        {
            self.remove(old);
            return Ok(old.clone());
        }
        if json["spec"] != old.json["spec"] || deleting != old.is_deleting() {
            json["metadata"]["generation"] = (metadata["generation"].count().unwrap_or(0) + 1).into();
        }
        self.put(&old.resource, json, Some(old))
    }

    /// Deletes an object, or starts to. `options` is a `DeleteOptions`, or null.
    pub fn delete(&mut self, object: &Object, options: &Value) -> Result<Arc<Object>, Refusal> {
        let current = self.by_uid(&object.meta.uid).cloned();
        let old = current.ok_or_else(|| Refusal::not_found(&object.resource.id, &object.key.name))?;
        check_preconditions(&old, &options["preconditions"])?;
        let mut json = old.json.clone();

        let mut grace = 0;
        if old.bound_to().is_some() && !old.is_finished_pod() {
            let asked = options["gracePeriodSeconds"].as_i64();
            grace = asked.or(json["spec"]["terminationGracePeriodSeconds"].as_i64()).unwrap_or(0);
            grace = grace.clamp(0, i32::MAX.into());
        }
        // A second request can only shorten the grace period, which still counts from the first.
        let metadata = &mut json["metadata"];
        let granted = metadata["deletionGracePeriodSeconds"].as_i64();
        if granted.is_none_or(|granted| grace < granted) {
            let deadline = old.meta.deletion_timestamp.unwrap_or_else(|| self.now());
            let moved = SignedDuration::from_secs(grace - granted.unwrap_or(0));
            metadata["deletionTimestamp"] = stamp(deadline + moved);
            metadata["deletionGracePeriodSeconds"] = grace.into();
        }

        let by_default = if old.resource.id == JOBS { "Orphan" } else { "Background" };
        match options["propagationPolicy"].as_str().unwrap_or(by_default) {
            "Foreground" if !old.meta.finalizers.iter().any(|name| name == FOREGROUND) => {
                metadata["finalizers"] =
                    [metadata["finalizers"].items(), &[FOREGROUND.into()]].concat().into();
            }
            "Orphan" => {
                for dependent in self.dependents(&old.meta.uid) {
                    self.edit(&dependent, |json| {
                        if let Some(owners) = json["metadata"]["ownerReferences"].as_array_mut() {
                            owners.retain(|owner| owner["uid"] != old.meta.uid.as_str());
                        }
                    });
                }
            }
            _ => {}
        }
        self.write(&old, json)
    }

    /// Deletes an object on behalf of the control plane, for which one that is gone is no failure.
    pub fn discard(&mut self, object: &Object) {
        let _ = self.delete(object, &json!({"propagationPolicy": "Background"}));
    }

    /// Deletes a pod and records on it that it was disrupted, and why.
    pub fn disrupt(&mut self, pod: &Object, reason: &str, options: &Value) {
        let now = self.now();
        let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": reason});
        self.edit(pod, |json| set_condition(json, condition, now));
        let _ = self.delete(pod, options);
    }

    /// Like the API server, it does not ask whether the node exists or suits the pod.
    pub fn bind(&mut self, pod: &Object, node: &str) -> Result<(), Refusal> {
        let obstacle = match pod.bound_to() {
            _ if pod.is_deleting() => "is being deleted, cannot be assigned to a host".to_owned(),
            Some(node) => format!("is already assigned to node {node:?}"),
            None if !pod.json["spec"]["schedulingGates"].items().is_empty() => {
                "has non-empty .spec.schedulingGates".to_owned()
            }
            None => {
                let now = self.now();
                self.edit(pod, |json| {
                    json["spec"]["nodeName"] = node.into();
                    json_patch::merge(json, &json!({"status": {"nominatedNodeName": null}}));
                    set_condition(json, json!({"type": "PodScheduled", "status": "True"}), now);
                });
                return Ok(());
            }
        };
        Err(Refusal::new(409, "Conflict", format!("pod {} {obstacle}", pod.key.name)))
    }

    pub fn evict(&mut self, pod: &Arc<Object>, options: &Value) -> Result<(), Refusal> {
        check_preconditions(pod, &options["preconditions"])?;
        if pod.resource.id != PODS {
            return Err(Refusal::no_such_path());
        }
        if pod.is_active_pod() && pod.json["status"]["phase"] != "Pending" {
            let mut covering = self.list(BUDGETS, &pod.key.namespace).filter(|pdb| budgets::covers(pdb, pod));
            if let Some(budget) = covering.next() {
                if covering.next().is_some() {
                    let message = "This pod has more than one PodDisruptionBudget, which the eviction \
                                   subresource does not support.";
                    return Err(Refusal::new(500, "", message));
                }
                if !budgets::allows_eviction(self, budget, pod) {
                    let message = "Cannot evict pod as it would violate the pod's disruption budget.";
                    return Err(Refusal::new(429, "TooManyRequests", message));
                }
            }
        }
        let options = json!({"gracePeriodSeconds": options["gracePeriodSeconds"]});
        self.disrupt(pod, "EvictionByEvictionAPI", &options);
        Ok(())
    }
}

pub(super) fn check_preconditions(object: &Object, expected: &Value) -> Result<(), Refusal> {
    let differs = |field| {
        let expected = expected[field].text();
        !expected.is_empty() && object.json["metadata"][field] != expected
    };
    if differs("uid") || differs("resourceVersion") {
        let message = format!(
            "Operation cannot be fulfilled on {} {:?}: the object has been modified; please apply your \
             changes to the latest version and try again",
            object.resource.id, object.key.name
        );
        return Err(Refusal::new(409, "Conflict", message));
    }
    Ok(())
}

/// Makes a field of `to` what it is in `from`, absence included.
pub(super) fn copy_field(to: &mut Value, from: &Value, field: &str) {
    match (from.get(field), to.as_object_mut()) {
        (Some(value), Some(fields)) => fields.insert(field.into(), value.clone()),
        (None, Some(fields)) => fields.remove(field),
        (_, None) => None,
    };
}
