use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tenon_provider_api::{Labels, SmolStr};

use crate::api::keys;

/// The part of an object's metadata that the controller uses.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: SmolStr,
    pub uid: SmolStr,
    pub generation: Option<i64>,
    #[serde(rename = "creationTimestamp")]
    pub created: Timestamp,
    #[serde(rename = "deletionTimestamp")]
    pub deleted: Option<Timestamp>,
    pub labels: Labels,
    pub annotations: BTreeMap<SmolStr, String>,
    pub finalizers: Vec<SmolStr>,
    /// Kept whole, since a merge patch replaces the list.
    pub owner_references: Vec<Value>,
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(SmolStr::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.deleted.is_some()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| held == finalizer)
    }

    pub fn termination_deadline(&self) -> Option<Timestamp> {
        self.annotation(keys::TERMINATION_DEADLINE)?.parse().ok()
    }
}

/// A custom resource.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Stored<Spec, Status> {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}
