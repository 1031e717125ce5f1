//! Faults that a schema cannot see, reported where they are written.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::Value;
use tenon_planner::{PodProblem, k8s};
use tenon_provider_api::resources::{MEMORY, parse_amount};

use super::findings::{Findings, each_scalar, join, unexpanded};
use super::input::is_stored;
use crate::engine::Engine;
use crate::engine::disruption::schedule;
use crate::manifest::Manifest;

/// The fields of a pod's spec that decide where it runs. Elsewhere, `${VAR}` may be meant for a shell.
const PLACEMENT: [&str; 4] = ["nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"];

fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, field| &value[field])
}

/// Reports each unexpanded variable under `path`.
pub(super) fn variables(manifest: &Manifest, path: &str, findings: &mut Findings) {
    each_scalar(at(&manifest.value, path), path, &mut |path, text| {
        if let Some(message) = unexpanded(text) {
            findings.error(manifest, path, message);
        }
    });
}

/// Checks the pod template of a workload, whose pod spec is written at `path`.
pub(super) fn pod_spec(manifest: &Manifest, path: &str, template: &PodTemplateSpec, findings: &mut Findings) {
    let before = findings.count();
    if template.spec.as_ref().is_none_or(|spec| spec.containers.is_empty()) {
        return findings.error(manifest, path, "needs at least one entry in `containers`");
    }
    for field in PLACEMENT {
        variables(manifest, &join(path, field), findings);
    }
    let spec = at(&manifest.value, path);
    each_scalar(spec, path, &mut |path, text| quantity(manifest, path, text, findings));
    if findings.count() == before
        && let Some(problem @ PodProblem::Invalid { value, .. }) = &k8s::template("", template).problem
    {
        let mut place = None;
        for field in PLACEMENT {
            each_scalar(&spec[field], &join(path, field), &mut |path, text| {
                place = place.take().or_else(|| (text == value).then(|| path.to_owned()));
            });
        }
        let place = place.as_deref().unwrap_or(path);
        findings.error(manifest, place, format!("{problem}{}", advice(place)));
    }
}

fn advice(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("operator") if path.contains("tolerations") => "; write Equal or Exists",
        Some("operator") => "; write In, NotIn, Exists or DoesNotExist (for nodes, also Gt or Lt)",
        Some("effect") => "; write NoSchedule, PreferNoSchedule or NoExecute",
        Some("whenUnsatisfiable") => "; write DoNotSchedule or ScheduleAnyway",
        Some("nodeAffinityPolicy" | "nodeTaintsPolicy") => "; write Honor or Ignore",
        Some("maxSkew" | "minDomains") => "; write 1 or more",
        _ => "",
    }
}

fn quantity(manifest: &Manifest, path: &str, text: &str, findings: &mut Findings) {
    let lists = [".resources.requests.", ".resources.limits.", ".overhead."];
    let Some((_, resource)) = lists.iter().find_map(|list| path.split_once(list)) else { return };
    let is_known = matches!(resource, "cpu" | "memory" | "ephemeral-storage" | "storage")
        || resource.starts_with("hugepages-")
        || resource.contains('/');
    match parse_amount(resource, text) {
        _ if !is_known => {
            let message =
                "not a resource; write cpu, memory, ephemeral-storage, or a name such as nvidia.com/gpu";
            findings.error(manifest, path, message);
        }
        Err(_) => {
            let advice = format!(
                "{text:?} is not a quantity; write a number with an optional suffix, such as 500m or 4Gi"
            );
            findings.error(manifest, path, unexpanded(text).unwrap_or(advice));
        }
        Ok(amount) if amount < 0 => findings.error(manifest, path, "cannot be negative"),
        Ok(0..=1_000_000) if resource == MEMORY && text.ends_with('m') => {
            findings.warn(
                manifest,
                path,
                format!("{text} is thousandths of a byte; {}Mi is likely meant", text.trim_end_matches('m')),
            );
        }
        Ok(_) => {}
    }
}

/// Reports what the controller itself would refuse in a pool that its definition accepts.
pub(super) fn pool(engine: &Engine, name: &str, manifest: &Manifest, findings: &mut Findings) {
    let Some(pool) = engine.cluster.pools.get(name) else { return };
    // A cluster may hold a broken pool, and the rest of its dump is still worth planning.
    let mut report = |path: &str, message: String| match is_stored(manifest) {
        true => findings.warn(manifest, path, message),
        false => findings.error(manifest, path, message),
    };
    if let Some(problem) = engine.validate(pool) {
        let field =
            [("taint", "spec.template.spec.taints"), ("capacity type", "spec.template.spec.requirements")];
        let path =
            field.into_iter().find(|(word, _)| problem.message.contains(word)).map_or("", |(_, path)| path);
        report(path, problem.message);
    }
    for (index, budget) in pool.spec.disruption.budgets.iter().enumerate() {
        if let Err(problem) = schedule(budget) {
            report(&format!("spec.disruption.budgets[{index}].schedule"), problem);
        }
    }
}

/// What to do about an object whose API version is not the one that is served.
pub(super) fn outdated(manifest: &Manifest, served: &str) -> String {
    let advice = match manifest.kind() {
        "NodePool" => {
            ". In v1, nodeClassRef has a group in place of an apiVersion, kubelet belongs to the node class, \
             expireAfter to template.spec, and WhenUnderutilized is WhenEmptyOrUnderutilized"
        }
        _ => "",
    };
    format!("{} is not served; convert the object to {served}{advice}", manifest.api_version())
}
