//! The CRDs, and the pools and classes that are defined with them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, DynamicObject, ListParams};
use kube::{Client, ResourceExt};
use tenon_provider_api::ProviderInfo;

use super::{Check, Finding, Status};
use crate::VERSION;
use crate::api::keys::condition::READY;
use crate::api::{ConditionStatus, Conditions, keys};
use crate::options::FeatureGates;
use crate::state::Kind;

const APPLY: &str = "kubectl apply --server-side --force-conflicts -f deploy/charts/tenon/crds";

pub async fn crds(client: &Client, info: &ProviderInfo, gates: &FeatureGates) -> kube::Result<Vec<Finding>> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let needed = Kind::watched(gates);
    let (mut findings, mut foreign) = (Vec::new(), Vec::new());
    for kind in [Kind::NodePool, Kind::NodeClaim, Kind::NodeClass, Kind::NodeOverlay, Kind::CapacityBuffer] {
        let resource = kind.resource(info);
        let name = format!("{}.{}", resource.plural, resource.group);
        let serves = |crd: &CustomResourceDefinition| {
            crd.spec.versions.iter().any(|version| version.served && version.name == resource.version)
        };
        match api.get_opt(&name).await? {
            _ if !needed.contains(&kind) => {}
            None => findings.push(
                Check::Crds
                    .found(Status::Failed, format!("{name} is not installed"))
                    .advise(format!("Run `{APPLY}`.")),
            ),
            Some(crd) if !serves(&crd) => findings.push(
                Check::Crds
                    .found(Status::Failed, format!("{name} does not serve {}", resource.version))
                    .advise("Migrate the cluster's objects with Karpenter 1.0 before Tenon takes over."),
            ),
            Some(crd) if crd.annotations().get(keys::VERSION).is_none_or(|version| version != VERSION) => {
                foreign.push(name);
            }
            Some(_) => {}
        }
    }
    if !foreign.is_empty() {
        let message = format!("not those of Tenon {VERSION}: {}", foreign.join(", "));
        let advice =
            format!("Helm does not upgrade CRDs, and fields that they lack are dropped. Run `{APPLY}`.");
        findings.push(Check::Crds.found(Status::Warning, message).advise(advice));
    }
    if findings.is_empty() {
        findings.push(Check::Crds.found(Status::Ok, format!("those of Tenon {VERSION}")));
    }
    Ok(findings)
}

pub async fn node_classes(client: &Client, info: &ProviderInfo) -> kube::Result<Vec<Finding>> {
    readiness(client, Check::NodeClasses, Kind::NodeClass, info).await
}

pub async fn node_pools(client: &Client, info: &ProviderInfo) -> kube::Result<Vec<Finding>> {
    readiness(client, Check::NodePools, Kind::NodePool, info).await
}

/// Reads the controller's verdicts. Resolving a class anew could create things in the cloud.
async fn readiness(
    client: &Client,
    check: Check,
    kind: Kind,
    info: &ProviderInfo,
) -> kube::Result<Vec<Finding>> {
    let resource = kind.resource(info);
    let objects =
        match Api::<DynamicObject>::all_with(client.clone(), &resource).list(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                return Ok(vec![check.found(Status::Skipped, "the CRD is missing")]);
            }
            listed => listed?.items,
        };
    if objects.is_empty() {
        let none = check
            .found(Status::Warning, format!("there is no {}, so no node will be launched", resource.kind));
        return Ok(vec![none.advise("Create one; `tenon plan -f FILE` checks it first.")]);
    }
    let (mut findings, mut ready) = (Vec::new(), Vec::new());
    for object in &objects {
        match problem(check, object) {
            Some(finding) => findings.push(finding),
            None => ready.push(object.name_any()),
        }
    }
    if !ready.is_empty() {
        findings.push(check.found(Status::Ok, format!("ready: {}", ready.join(", "))));
    }
    Ok(findings)
}

fn problem(check: Check, object: &DynamicObject) -> Option<Finding> {
    let name = object.name_any();
    let conditions: Conditions =
        serde_json::from_value(object.data["status"]["conditions"].clone()).unwrap_or_default();
    let current =
        conditions.get(READY).filter(|ready| ready.observed_generation == object.metadata.generation);
    if current.is_none() {
        let unseen =
            check.found(Status::Warning, format!("{name}: the controller has not judged its latest form"));
        return Some(unseen.advise("If that lasts, mend the failures above."));
    }
    let causes = conditions.iter().filter(|condition| condition.name != READY);
    let failed = causes.into_iter().find(|condition| condition.status == ConditionStatus::False);
    let cause = failed.or(current.filter(|ready| ready.status != ConditionStatus::True))?;
    let status = if conditions.is_true(READY) { Status::Warning } else { Status::Failed };
    Some(check.found(status, format!("{name}: {}: {}", cause.reason, cause.message)))
}
