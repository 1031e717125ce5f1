//! Writes that happen only if they would change something, and only to the version that was read.

use std::ops::ControlFlow::{Break, Continue};

use serde::Serialize;
use serde_json::{Map, Value, json};
use tenon_provider_api::{Labels, SmolStr};

use super::{Effect, Engine, Request, Step, Verb};
use crate::state::{Kind, Meta};

/// The metadata that an object lacks, as a merge patch.
pub struct MetaPatch<'a> {
    held: &'a Meta,
    patch: Value,
}

impl<'a> MetaPatch<'a> {
    pub fn new(held: &'a Meta) -> Self {
        Self { held, patch: Value::Null }
    }

    pub fn held_labels(&self) -> &Labels {
        &self.held.labels
    }

    pub fn label(&mut self, key: &str, value: &str) -> &mut Self {
        if self.held.label(key) != Some(value) {
            self.patch["metadata"]["labels"][key] = value.into();
        }
        self
    }

    pub fn remove_label(&mut self, key: &str) -> &mut Self {
        if self.held.label(key).is_some() {
            self.patch["metadata"]["labels"][key] = Value::Null;
        }
        self
    }

    /// `None` removes the annotation.
    pub fn annotation(&mut self, key: &str, value: Option<&str>) -> &mut Self {
        if self.held.annotation(key) != value {
            self.patch["metadata"]["annotations"][key] = value.into();
        }
        self
    }

    pub fn finalizer(&mut self, finalizer: &str, wanted: bool) -> &mut Self {
        // The API server refuses a new finalizer on an object that is being deleted.
        if self.held.has_finalizer(finalizer) != wanted && !(wanted && self.held.is_deleting()) {
            let others = self.held.finalizers.iter().map(SmolStr::as_str).filter(|held| *held != finalizer);
            self.patch["metadata"]["finalizers"] = others.chain(wanted.then_some(finalizer)).collect();
        }
        self
    }

    pub fn owner(&mut self, kind: &str, owner: &Meta) -> &mut Self {
        let held = &self.held.owner_references;
        if !held.iter().any(|reference| reference["uid"] == owner.uid.as_str()) {
            self.patch["metadata"]["ownerReferences"] =
                held.iter().cloned().chain([owner_reference(kind, owner)]).collect();
        }
        self
    }

    /// Null if nothing is lacking.
    pub fn take(&mut self) -> Value {
        self.patch.take()
    }
}

pub fn owner_reference(kind: &str, owner: &Meta) -> Value {
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": kind,
        "name": owner.name,
        "uid": owner.uid,
        "blockOwnerDeletion": true,
    })
}

/// The merge patch that turns `held` into `wanted`, or `None` if they are equal.
fn difference(held: &Value, wanted: &Value) -> Option<Value> {
    let (Value::Object(held), Value::Object(wanted)) = (held, wanted) else {
        return (held != wanted).then(|| wanted.clone());
    };
    let removed = held.keys().filter(|key| !wanted.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = wanted.iter().filter_map(|(key, value)| {
        Some((key.clone(), difference(held.get(key).unwrap_or(&Value::Null), value)?))
    });
    let patch: Map<_, _> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(patch.into())
}

impl Engine {
    pub(super) fn request(kind: Kind, key: &SmolStr, verb: Verb) -> Step {
        Break(Some(Effect::Api(Request { kind, key: key.clone(), verb })))
    }

    fn at_held_version(&self, kind: Kind, key: &SmolStr, mut patch: Value) -> Value {
        if let Some(version) = self.cluster.version(kind, key) {
            patch["metadata"]["resourceVersion"] = version.to_string().into();
        }
        patch
    }

    /// Goes on if `patch` is null.
    pub(super) fn patch(&self, kind: Kind, key: &SmolStr, patch: Value) -> Step {
        if patch.is_null() {
            return Continue(());
        }
        Self::request(kind, key, Verb::Patch(self.at_held_version(kind, key, patch)))
    }

    /// Goes on if the status is as wanted.
    pub(super) fn write_status<S: Serialize + PartialEq>(
        &self,
        kind: Kind,
        key: &SmolStr,
        held: &S,
        wanted: &S,
    ) -> Step {
        match (held != wanted).then(|| difference(&json!(held), &json!(wanted))).flatten() {
            Some(status) => {
                let patch = self.at_held_version(kind, key, json!({"status": status}));
                Self::request(kind, key, Verb::PatchStatus(patch))
            }
            None => Continue(()),
        }
    }

    /// Goes on if the object is already being deleted.
    pub(super) fn delete(kind: Kind, meta: &Meta) -> Step {
        if meta.is_deleting() {
            return Continue(());
        }
        Self::request(kind, &meta.name, Verb::Delete { uid: meta.uid.clone(), grace_period: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_only_what_differs() {
        let held = json!({"same": 1, "gone": 1, "nested": {"same": 1, "changed": 1}, "list": [1]});
        let wanted = json!({"same": 1, "nested": {"same": 1, "changed": 2}, "list": [1, 2], "absent": null});
        let patch = json!({"gone": null, "nested": {"changed": 2}, "list": [1, 2]});
        assert_eq!(difference(&held, &wanted), Some(patch));
        assert_eq!(difference(&held, &held), None);
    }

    #[test]
    fn lifting_a_finalizer_keeps_the_others_and_never_carries_the_spec() {
        let meta = Meta { finalizers: vec!["theirs".into(), "ours".into()], ..Meta::default() };
        let patch = MetaPatch::new(&meta).finalizer("ours", false).annotation("absent", None).take();
        assert_eq!(patch, json!({"metadata": {"finalizers": ["theirs"]}}));
    }
}
