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
pub fn named(name: &str) -> Result<Vec<Scenario>> {
    let chosen = sources().filter(|&(known, _)| known == name || name == ALL && known != MONKEY.0);
    chosen.map(|(name, text)| Scenario::parse(name, text)).collect()
}

/// Adds the samples that a scenario asks for. Call it once the scenario has all its manifests.
pub fn add_samples(scenario: &mut Scenario) -> Result<()> {
    for (kind, text) in SAMPLES.into_iter().filter(|_| scenario.samples) {
        if !scenario.manifests.iter().filter_map(Manifest::object).any(|object| object["kind"] == kind) {
            let sample = manifest::parse(kind, text)?;
            scenario.manifests.extend(sample.into_iter().map(|read| Manifest::Object(read.value)));
        }
    }
    Ok(())
}
