//! An object of any kind as a list or a watch delivers it, parsed once and without its `managedFields`, which
//! can be most of it.

use std::borrow::Cow;
use std::fmt;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Trimmed")]
pub struct Lean {
    pub json: Value,
    /// Only the version, which is all that a watcher reads.
    meta: ObjectMeta,
}

impl From<Trimmed> for Lean {
    fn from(Trimmed(json): Trimmed) -> Self {
        let resource_version = json["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        Self { json, meta: ObjectMeta { resource_version, ..ObjectMeta::default() } }
    }
}

struct Trimmed(Value);

impl<'de> Deserialize<'de> for Trimmed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Trimmer)
    }
}

struct Trimmer;

impl<'de> Visitor<'de> for Trimmer {
    type Value = Trimmed;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Trimmed, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            match key.as_str() {
                "managedFields" => _ = entries.next_value::<IgnoredAny>()?,
                "metadata" => _ = fields.insert(key, entries.next_value::<Trimmed>()?.0),
                _ => _ = fields.insert(key, entries.next_value()?),
            }
        }
        Ok(Trimmed(fields.into()))
    }
}

impl Resource for Lean {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
