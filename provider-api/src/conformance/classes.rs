//! Duties of `info` and `resolve`.

use std::collections::BTreeSet;

use serde_json::json;

use super::bench::{Bench, Check, answer, broken, ensure};
use crate::{InstanceType, Labels, NodeClass, ProviderInfo, labels, resources};

pub(super) fn description(bench: &Bench<'_>) -> Check {
    let info = bench.provider.info();
    let kind = &info.node_class;
    let crd = (kind.crd)();
    for (pointer, expected) in [
        ("/metadata/name", &*format!("{}.{}", kind.plural, kind.group)),
        ("/spec/group", &*kind.group),
        ("/spec/names/kind", &*kind.kind),
        ("/spec/names/plural", &*kind.plural),
        ("/spec/scope", "Cluster"),
    ] {
        let found = crd.pointer(pointer).and_then(|value| value.as_str()).unwrap_or_default();
        ensure!(found == expected, "the definition has {found:?} at {pointer}, and should have {expected:?}");
    }
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let version = versions
        .find(|version| version["name"] == *kind.version && version["served"] == true)
        .ok_or_else(|| broken(format!("the definition does not serve {}", kind.version)))?;
    ensure!(version["subresources"]["status"].is_object(), "the definition has no status subresource");
    let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
    ensure!(
        status["properties"]["conditions"].is_object()
            || status["x-kubernetes-preserve-unknown-fields"] == true,
        "the API server would prune `status.conditions`"
    );
    ensure!(info.max_launch_count > 0, "`max_launch_count` is zero");
    ensure!(!info.refresh.is_zero(), "`refresh` is zero");
    for (alias, key) in &info.label_aliases {
        ensure!(info.well_known_labels.contains(key), "{alias} stands for {key}, which is not well known");
    }
    Ok(())
}

pub(super) async fn catalog(bench: &Bench<'_>) -> Check {
    let info = bench.provider.info();
    let class = bench.class().await?;
    let mut names = BTreeSet::new();
    for instance_type in &class.instance_types {
        ensure!(names.insert(&instance_type.name), "{} is listed twice", instance_type.name);
        sizes(instance_type)?;
        offerings(info, instance_type)?;
    }
    for choice in &class.label_choices {
        ensure!(info.well_known_labels.contains(&choice.key), "the choice {} is not well known", choice.key);
        ensure!(!choice.values.is_empty(), "the choice {} has no value", choice.key);
    }
    Bench::options(&class).map(drop)
}

fn sizes(InstanceType { name, capacity, allocatable, .. }: &InstanceType) -> Check {
    for resource in [resources::CPU, resources::MEMORY] {
        ensure!(capacity.get(resource) > 0, "{name} has no {resource}");
    }
    ensure!(capacity.stated(resources::PODS).is_some(), "{name} does not say how many pods it holds");
    ensure!(
        allocatable.fits_in(capacity),
        "{name} can allocate ({allocatable}) more than it has ({capacity})"
    );
    Ok(())
}

fn offerings(info: &ProviderInfo, instance_type: &InstanceType) -> Check {
    let name = &instance_type.name;
    node_labels(info, name, &instance_type.labels)?;
    let labelled = instance_type.labels.get(labels::INSTANCE_TYPE);
    ensure!(labelled == Some(name), "{name} has {labelled:?} as its {} label", labels::INSTANCE_TYPE);
    let mut seen = BTreeSet::new();
    for offering in &instance_type.offerings {
        node_labels(info, name, &offering.labels)?;
        ensure!(seen.insert(&offering.labels), "{name} has two offerings labelled {:?}", offering.labels);
        let labelled = offering.labels.get(labels::CAPACITY_TYPE).map(|value| value.as_str());
        let actual = offering.capacity_type;
        ensure!(
            labelled == Some(actual.as_str()),
            "an offering of {name} is {actual}, but labelled {labelled:?}"
        );
        for key in [labels::ARCH, labels::OS] {
            ensure!(instance_type.label(offering, key).is_some(), "{name} has no {key} label");
        }
    }
    Ok(())
}

fn node_labels(info: &ProviderInfo, name: &str, labels: &Labels) -> Check {
    for (key, value) in labels {
        ensure!(info.well_known_labels.contains(key), "{name} has {key}, which `well_known_labels` lacks");
        let valid = value.len() <= 63
            && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && value.trim_matches(['-', '_', '.']) == value;
        ensure!(valid, "{name} has {key}={value:?}, a value that the API server refuses");
    }
    Ok(())
}

pub(super) async fn stable_digests(bench: &Bench<'_>) -> Check {
    let first = bench.class().await?;
    let second = bench.resolve(&*bench.rig.provider().await, &bench.rig.class()).await?;
    ensure!(
        first.spec_hash == second.spec_hash,
        "`spec_hash` changes on a restart, which replaces every node"
    );
    ensure!(
        first.node_fingerprint == second.node_fingerprint,
        "`node_fingerprint` changes on a restart, which forgets learned sizes"
    );
    Ok(())
}

pub(super) async fn broken_class(bench: &Bench<'_>) -> Check {
    // What a definition that is older or newer than the controller could let through.
    let malformed = NodeClass { spec: json!(["not", "a", "spec"]), ..bench.rig.broken_class() };
    for class in [bench.rig.broken_class(), malformed] {
        let resolution = answer("resolve", bench.provider.resolve(&class, &bench.rig.cluster()).await)?;
        let spec = &class.spec;
        ensure!(resolution.class.is_none(), "a class with the spec {spec} is ready");
        let problem = resolution.conditions.iter().find_map(|condition| condition.problem.as_ref());
        let problem = problem.ok_or_else(|| broken(format!("no condition is false for the spec {spec}")))?;
        explained(&problem.reason, &problem.message)?;
    }
    Ok(())
}

/// Whether a reason and a message are fit for a condition or an event.
pub(super) fn explained(reason: &str, message: &str) -> Check {
    let one_word = reason.starts_with(|c: char| c.is_ascii_uppercase())
        && reason.chars().all(|c| c.is_ascii_alphanumeric());
    ensure!(one_word, "the reason {reason:?} is not one word in UpperCamelCase");
    ensure!(!message.is_empty(), "the reason {reason} comes with no message");
    Ok(())
}
