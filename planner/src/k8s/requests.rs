//! A pod's effective request, by kube-scheduler's rule.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use tenon_provider_api::resources::{CPU, MEMORY};
use tenon_provider_api::{QuantityError, Resources};

/// Reads a resource list, such as a node's allocatable.
pub fn resources(list: Option<&BTreeMap<String, Quantity>>) -> Result<Resources, QuantityError> {
    Resources::parse(list.into_iter().flatten().map(|(name, quantity)| (name, &quantity.0)))
}

pub(super) fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

pub(super) fn effective(spec: &PodSpec, status: Option<&PodStatus>) -> Result<Resources, QuantityError> {
    let mut running = Resources::new();
    let mut peak = Resources::new();
    for init in spec.init_containers.iter().flatten() {
        let mut request = container_request(init, status)?;
        request += &running;
        peak.raise_to(&request);
        if is_sidecar(init) {
            running = request;
        }
    }
    for container in &spec.containers {
        running += &container_request(container, status)?;
    }
    peak.raise_to(&running);

    if let Some(pod_level) = &spec.resources {
        let applies = |name: &str| name == CPU || name == MEMORY || name.starts_with("hugepages-");
        // The API server defaults a pod-level request to the containers' sum, or else to the limit.
        for (name, limit) in resources(pod_level.limits.as_ref())?.iter().filter(|(name, _)| applies(name)) {
            peak.set(name, peak.stated(name).unwrap_or(limit));
        }
        for (name, amount) in resources(pod_level.requests.as_ref())?.iter().filter(|(name, _)| applies(name))
        {
            peak.set(name, amount);
        }
    }
    peak += &resources(spec.overhead.as_ref())?;
    Ok(peak.iter().filter(|(_, amount)| *amount > 0).collect())
}

fn container_request(container: &Container, status: Option<&PodStatus>) -> Result<Resources, QuantityError> {
    let stated = container.resources.as_ref();
    // The API server defaults a missing request to its limit, but not in a template.
    let mut request = resources(stated.and_then(|stated| stated.limits.as_ref()))?;
    for (name, amount) in resources(stated.and_then(|stated| stated.requests.as_ref()))?.iter() {
        request.set(name, amount);
    }

    // During a resize, the container holds the most of what it has and what it asks for.
    let Some(status) = status else { return Ok(request) };
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let Some(own) = statuses.find(|own| own.name == container.name) else { return Ok(request) };
    let Some(actual) = &own.resources else { return Ok(request) };
    let mut held = resources(actual.requests.as_ref())?;
    held.raise_to(&resources(own.allocated_resources.as_ref())?);
    let refused = status.conditions.iter().flatten().any(|condition| {
        condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible")
    });
    if !refused {
        held.raise_to(&request);
    }
    Ok(held)
}
