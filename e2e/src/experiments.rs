//! The scenarios that are built in, to be run by name on a user's own manifests.

use anyhow::Result;
use tenon_controller::manifest;

use crate::scenario::{Manifest, Scenario};

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../experiments/", $name, ".yaml")))),*] };
}

const EXPERIMENTS: [(&str, &str); 7] = embedded!(
    "zone-sells-out",
    "spot-dries-up",
    "quota-hit",
    "throttling",
    "sts-outage",
    "dns-outage",
    "image-never-joins"
);
const MONKEY: (&str, &str) = ("monkey", include_str!("../scenarios/monkey.yaml"));

/// What stands in when the user's manifests have no object of this kind.
const SAMPLES: [(&str, &str); 2] = [
    ("NodePool", include_str!("../experiments/sample/pool.yaml")),
    ("Deployment", include_str!("../experiments/sample/workload.yaml")),
];

/// The name that stands for every experiment but the monkey.
pub const ALL: &str = "experiments";

/// Each built-in scenario's name and YAML.
pub fn sources() -> impl Iterator<Item = (&'static str, &'static str)> {
    EXPERIMENTS.into_iter().chain([MONKEY])
}

/// The built-in scenarios that `name` stands for, which may be none.
///
/// `manifests` are the user's, which the caller adds. An experiment brings a sample pool or a sample
/// Deployment if they have none.
pub fn named(name: &str, manifests: &[Manifest]) -> Result<Vec<Scenario>> {
    if name == MONKEY.0 {
        return Ok(vec![Scenario::parse(name, MONKEY.1)?]);
    }
    let mut samples = Vec::new();
    for (kind, text) in SAMPLES {
        if !manifests.iter().filter_map(Manifest::object).any(|object| object["kind"] == kind) {
            samples.extend(manifest::parse(kind, text)?.into_iter().map(|read| Manifest::Object(read.value)));
        }
    }
    let chosen = EXPERIMENTS.into_iter().filter(|(experiment, _)| [experiment, ALL].contains(&name));
    chosen
        .map(|(name, text)| Ok(Scenario { manifests: samples.clone(), ..Scenario::parse(name, text)? }))
        .collect()
}
