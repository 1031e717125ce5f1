//! A stored object: its JSON, and the parts of it that the model reads often.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::Refusal;
use super::resources::{NODES, PODS, Resource};
use crate::json::Json;
use crate::pod_spec;
use crate::sim::spec::{NodeSpec, PodSpec};

pub type Labels = BTreeMap<String, String>;

/// A time as the API server writes it, in whole seconds.
pub fn stamp(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

/// Replaces the condition of the same type, and keeps its transition time if its status is unchanged.
pub fn set_condition(object: &mut Value, mut condition: Value, now: Timestamp) {
    let mut conditions = object["status"]["conditions"].items().to_vec();
    condition["lastTransitionTime"] = stamp(now);
    match conditions.iter_mut().find(|old| old["type"] == condition["type"]) {
        Some(old) => {
            if old["status"] == condition["status"] {
                condition["lastTransitionTime"] = old["lastTransitionTime"].take();
            }
            *old = condition;
        }
        None => conditions.push(condition),
    }
    object["status"]["conditions"] = conditions.into();
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: &str) -> Self {
        Self::new("", name)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub uid: SmolStr,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<SmolStr>,
    pub owner_references: Vec<Owner>,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub uid: SmolStr,
    pub kind: SmolStr,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

#[derive(Debug)]
pub struct Pod {
    pub spec: Arc<PodSpec>,
    /// Empty until the pod is bound.
    pub node: SmolStr,
    pub ready: bool,
    /// Succeeded or failed.
    pub finished: bool,
}

#[derive(Debug)]
pub struct Object {
    pub resource: Arc<Resource>,
    pub key: Key,
    pub meta: Meta,
    pub json: Value,
    pub pod: Option<Pod>,
    pub node: Option<NodeSpec>,
    selector: OnceLock<Option<Selector>>,
    text: OnceLock<String>,
}

impl Object {
    pub fn parse(resource: Arc<Resource>, json: Value, old: Option<&Object>) -> Result<Self, Refusal> {
        let metadata = &json["metadata"];
        let key = Key::new(metadata["namespace"].text(), metadata["name"].text());
        let invalid = |error: serde_json::Error| Refusal::invalid(&resource.kind, &key.name, error);
        let meta = Meta::deserialize(metadata).map_err(invalid)?;
        let node = (resource.id == NODES).then(|| NodeSpec::parse(&json)).transpose().map_err(invalid)?;
        let mut pod = None;
        if resource.id == PODS {
            let unchanged =
                old.filter(|old| old.json["spec"] == json["spec"]).and_then(|old| old.pod.as_ref());
            pod = Some(Pod {
                spec: match unchanged {
                    Some(pod) => pod.spec.clone(),
                    None => Arc::new(PodSpec::parse(&json).map_err(invalid)?),
                },
                node: json["spec"]["nodeName"].text().into(),
                ready: json.condition("Ready")["status"] == "True",
                finished: matches!(json["status"]["phase"].text(), "Succeeded" | "Failed"),
            });
        }
        Ok(Self { resource, key, meta, json, pod, node, selector: OnceLock::new(), text: OnceLock::new() })
    }

    /// The object as it is sent, serialized once however many clients watch it.
    pub fn text(&self) -> &str {
        self.text.get_or_init(|| serde_json::to_string(&self.json).unwrap_or_default())
    }

    /// The `spec.selector` of a workload or a budget.
    pub fn selector(&self) -> Option<&Selector> {
        self.selector
            .get_or_init(|| pod_spec::selector(&self.json["spec"]["selector"]).ok().flatten())
            .as_ref()
    }

    pub fn is_deleting(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.meta.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.meta.labels.get(key).map(String::as_str)
    }

    /// The node that a pod is bound to.
    pub fn bound_to(&self) -> Option<&SmolStr> {
        self.pod.as_ref().map(|pod| &pod.node).filter(|node| !node.is_empty())
    }

    pub fn is_finished_pod(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.finished)
    }

    /// A pod that has neither finished nor been deleted.
    pub fn is_active_pod(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| !pod.finished) && !self.is_deleting()
    }

    pub fn is_ready_pod(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.ready) && self.is_active_pod()
    }
}
