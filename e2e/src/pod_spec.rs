//! The parts of a pod's spec that both the simulator and the judges of a run read.

mod neighbours;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Value};
use smol_str::SmolStr;
use tenon_provider_api::Resources;

pub use neighbours::{HostPort, Neighbours, PeerTerm, Pull, Spread};

use crate::json::Json;

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn list<T>(value: &Value, parse: impl Fn(&Value) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    value.items().iter().map(parse).collect()
}

pub fn weight(preference: &Value) -> i64 {
    preference["weight"].as_i64().unwrap_or(0).clamp(0, 100)
}

pub fn amounts(list: &Value) -> Result<Resources, Error> {
    Ok(Option::deserialize(list)?.unwrap_or_default())
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: SmolStr,
    pub value: SmolStr,
    pub effect: SmolStr,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    key: SmolStr,
    operator: SmolStr,
    value: SmolStr,
    effect: SmolStr,
    pub toleration_seconds: Option<i32>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

/// Reads a `LabelSelector`. An absent one selects nothing and an empty one everything.
pub fn selector(value: &Value) -> Result<Option<Selector>, Error> {
    let selector = Option::<LabelSelector>::deserialize(value)?;
    selector.map(|selector| selector.try_into().map_err(Error::custom)).transpose()
}

/// The larger of what a pod needs while it starts and once it runs, with one of `pods`.
pub fn requests(spec: &Value) -> Result<Resources, Error> {
    let requested = |container: &Value| amounts(&container["resources"]["requests"]);
    let (mut running, mut starting) = (Resources::default(), Resources::default());
    for container in spec["initContainers"].items() {
        let mut with_sidecars = requested(container)?;
        with_sidecars += &running;
        starting.raise_to(&with_sidecars);
        if container["restartPolicy"] == "Always" {
            running = with_sidecars;
        }
    }
    for container in spec["containers"].items() {
        running += &requested(container)?;
    }
    running.raise_to(&starting);
    for (name, amount) in requested(spec)?.iter() {
        running.set(name, amount);
    }
    running += &amounts(&spec["overhead"])?;
    running.set("pods", 1);
    Ok(running)
}
