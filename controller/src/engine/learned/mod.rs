//! What real nodes turned out to be, so that a wrong estimate costs one launch and not a loop.
//!
//! It is kept in a ConfigMap, under one key for each format.

mod resources;
mod sizes;
mod taints;

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_provider_api::Taint;

use super::{ApiError, Engine, Step, Task, Verb};
use crate::state::{Claim, Kind, Node};

const CONFIG_MAP: &str = "tenon-learned";
/// The ConfigMap's keys, each of a JSON list. Another format takes another key, and leaves these as they are.
const SIZES: &str = "readings.v1.json";
const RESOURCES: &str = "resources.v1.json";
const TAINTS: &str = "taints.v1.json";
/// How long what has been learned is kept without being seen again.
const KEPT_FOR: Duration = Duration::from_hours(60 * 24);
/// What is seen again is stored again this often.
const REFRESH_INTERVAL: Duration = Duration::from_hours(24);
/// Later changes to a node, such as a label that somebody adds, say nothing of the next one.
const YOUTH: Duration = Duration::from_mins(10);
const STORE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Learning {
    sizes: Vec<sizes::Reading>,
    resources: Vec<resources::Reading>,
    taints: Vec<taints::Passing>,
    /// Whether the ConfigMap exists, once it has been looked for.
    stored: Option<bool>,
    unsaved: bool,
    written: Timestamp,
}

impl Learning {
    fn is_empty(&self) -> bool {
        self.sizes.is_empty() && self.resources.is_empty() && self.taints.is_empty()
    }

    /// Whether a node of the claim's pool has been seen to lose this taint.
    pub fn has_seen_pass(&self, claim: &Claim, taint: &Taint) -> bool {
        self.taints.iter().any(|passing| passing.is(claim, taint))
    }
}

/// Adds the entries under one key of the ConfigMap, but for those that are known already.
fn load<T: DeserializeOwned>(known: &mut Vec<T>, config_map: &Value, key: &str, is_same: fn(&T, &T) -> bool) {
    match serde_json::from_str::<Vec<T>>(config_map["data"][key].as_str().unwrap_or("[]")) {
        Ok(mut stored) => {
            stored.retain(|entry| !known.iter().any(|held| is_same(held, entry)));
            known.append(&mut stored);
        }
        Err(error) => {
            tracing::error!(%error, "{key} of the ConfigMap {CONFIG_MAP} cannot be read, and is learned afresh")
        }
    }
}

impl Engine {
    /// Notes what a young node really is.
    pub(super) fn learn_from(&mut self, claim: &Claim, node: &Node) {
        self.learn_size(claim, node);
        self.learn_resources(claim, node);
        self.learn_taints(claim, node);
    }

    fn store_soon(&mut self) {
        self.learned.unsaved = true;
        self.agenda.wake(Task::Learn);
    }

    /// Drops what is too old, and stops using what has lapsed since `last`.
    pub(super) fn expire_learned(&mut self, last: Timestamp) {
        let (Learning { sizes, resources, taints, .. }, now) = (&mut self.learned, self.now);
        let ends = sizes.iter().map(sizes::Reading::believed_until);
        let mut ends =
            ends.chain(resources.iter().flat_map(|it| [it.shortfall_believed_until(), it.kept_until()]));
        let has_lapsed = ends.any(|end| last < end && end <= now);
        sizes.retain(|reading| reading.kept_until() > now);
        resources.retain(|reading| reading.kept_until() > now);
        taints.retain(|passing| passing.kept_until() > now);
        if has_lapsed {
            self.catalogs_changed();
        }
    }

    /// Whether planning should wait a moment longer for what is stored.
    pub(super) fn is_loading_learned(&self) -> bool {
        self.learned.stored.is_none() && self.agenda.failures(&Task::Learn) == 0
    }

    pub(super) fn store_learned(&mut self) -> Step {
        let key = format!("{}/{CONFIG_MAP}", self.namespace).into();
        let Some(exists) = self.learned.stored else {
            return Self::request(Kind::ConfigMap, &key, Verb::Get);
        };
        if !self.learned.unsaved {
            return Continue(());
        }
        self.wait_after(self.learned.written, STORE_INTERVAL)?;
        (self.learned.unsaved, self.learned.written) = (false, self.now);
        let Learning { sizes, resources, taints, .. } = &self.learned;
        let data = json!({
            SIZES: json!(sizes).to_string(),
            RESOURCES: json!(resources).to_string(),
            TAINTS: json!(taints).to_string(),
        });
        let object = json!({"metadata": {"name": CONFIG_MAP}, "data": data});
        Self::request(Kind::ConfigMap, &key, if exists { Verb::Patch(object) } else { Verb::Create(object) })
    }

    /// Takes in the ConfigMap, or null if there is none.
    pub(super) fn learned_stored(&mut self, config_map: &Value) {
        let learned = &mut self.learned;
        let first_look = learned.stored.replace(!config_map.is_null()).is_none();
        learned.unsaved |= config_map.is_null() && !learned.is_empty();
        if first_look {
            load(&mut learned.sizes, config_map, SIZES, sizes::Reading::agrees_with);
            load(&mut learned.resources, config_map, RESOURCES, resources::Reading::is_about_the_same);
            load(&mut learned.taints, config_map, TAINTS, taints::Passing::is_about_the_same);
            self.expire_learned(self.now);
            self.catalogs_changed();
            self.plan_now();
        }
    }

    pub(super) fn learned_not_stored(&mut self, error: &ApiError) {
        self.learned.unsaved = !self.learned.is_empty();
        if error.is_conflict() {
            self.learned.stored = Some(true);
        } else {
            tracing::warn!(%error, "cannot use the ConfigMap {CONFIG_MAP}, so a restart would lose what was learned");
        }
        self.agenda.wake(Task::Provision);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_config_map_opens_whole() {
        let config_map: Value =
            serde_json::from_str(include_str!("../../../../tests/stored/v1/config-map.json")).unwrap();
        let mut sizes = Vec::new();
        load(&mut sizes, &config_map, SIZES, sizes::Reading::agrees_with);
        let stored: Value =
            serde_json::from_str(config_map["data"]["readings.v1.json"].as_str().unwrap()).unwrap();
        assert_eq!((sizes.len(), json!(sizes)), (1, stored));
    }
}
