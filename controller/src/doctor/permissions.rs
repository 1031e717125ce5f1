//! Whether the API server would allow all that the chart means to grant.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use itertools::{Itertools, iproduct};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::PostParams;
use kube::{Api, Client};

use super::deployment::Installation;
use super::{Check, Finding, Status, unchecked};
use crate::{Options, manifest};

const CONCURRENCY: usize = 16;
const ADVICE: &str = "Upgrade the Helm release, or grant the rules of deploy/charts/tenon/files/rbac.yaml.";

pub async fn examine(
    client: &Client,
    installation: &Installation,
    rules: &str,
) -> kube::Result<Vec<Finding>> {
    let rules = match manifest::parse_typed("rbac.yaml", rules) {
        Ok(rules) => rules,
        Err(error) => return Ok(vec![unchecked(Check::Rbac, &error.to_string())]),
    };
    let account = installation.foreign_account.as_ref();
    let denied: Vec<_> = futures::stream::iter(requests(rules, installation))
        .map(|request| async {
            Ok::<_, kube::Error>((!allowed(client, account, &request).await?).then_some(request))
        })
        .buffered(CONCURRENCY)
        .try_collect()
        .await?;
    let is_binding = |request: &ResourceAttributes| request.subresource.as_deref() == Some("binding");
    let (binding, denied): (Vec<_>, Vec<_>) = denied.into_iter().flatten().partition(is_binding);

    let who = account.map_or("this user".to_owned(), |(namespace, name)| {
        format!("the service account {namespace}/{name}")
    });
    if denied.is_empty() && !binding.is_empty() {
        let cost = format!(
            "{who} may not create pods/binding, so kube-scheduler places pods on new nodes, and some of them \
             then wait for further nodes, which consolidation later removes by evicting pods"
        );
        return Ok(vec![Check::Rbac.found(Status::Warning, cost).advise(ADVICE)]);
    }
    if denied.is_empty() {
        return Ok(vec![
            Check::Rbac.found(Status::Ok, format!("{who} may do all that the controller needs")),
        ]);
    }
    let by_target = denied.iter().chunk_by(|request| target(request));
    let mut missing = by_target.into_iter().map(|(target, requests)| {
        format!("{} {target}", requests.filter_map(|request| request.verb.as_deref()).join(", "))
    });
    let failure = Check::Rbac.found(Status::Failed, format!("{who} may not {}", missing.join("; ")));
    Ok(vec![failure.advise(ADVICE)])
}

/// Each single thing that the rules allow.
fn requests(
    rules: BTreeMap<String, Vec<PolicyRule>>,
    installation: &Installation,
) -> Vec<ResourceAttributes> {
    let usual_lease = Options::default().leader_election_name;
    let mut requests = Vec::new();
    for (scope, rules) in rules {
        let namespace = match scope.as_str() {
            "cluster" => None,
            "kubeSystem" => Some("kube-system"),
            _ => Some(installation.lease_namespace.as_str()),
        };
        for rule in rules {
            let rename =
                |name| Some(if name == usual_lease { installation.lease_name.clone() } else { name });
            let names =
                rule.resource_names.map_or(vec![None], |names| names.into_iter().map(rename).collect());
            let (groups, resources) =
                (rule.api_groups.unwrap_or_default(), rule.resources.unwrap_or_default());
            requests.extend(iproduct!(&groups, &resources, &names, &rule.verbs).map(
                |(group, path, name, verb)| {
                    let mut path = path.split('/').map(str::to_owned);
                    ResourceAttributes {
                        group: Some(group.clone()),
                        resource: path.next(),
                        subresource: path.next(),
                        name: name.clone(),
                        namespace: namespace.map(str::to_owned),
                        verb: Some(verb.clone()),
                        ..ResourceAttributes::default()
                    }
                },
            ));
        }
    }
    requests
}

/// Such as `pods/eviction`, or `leases tenon-standby in kube-system`.
fn target(request: &ResourceAttributes) -> String {
    let parts = [
        ("", &request.resource),
        ("/", &request.subresource),
        (" ", &request.name),
        (" in ", &request.namespace),
    ];
    parts.into_iter().filter_map(|(prefix, part)| Some(format!("{prefix}{}", part.as_ref()?))).collect()
}

async fn allowed(
    client: &Client,
    account: Option<&(String, String)>,
    request: &ResourceAttributes,
) -> kube::Result<bool> {
    let (resource_attributes, parameters) = (Some(request.clone()), PostParams::default());
    let status = if let Some((namespace, name)) = account {
        let groups = [
            "system:authenticated",
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{namespace}"),
        ];
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{namespace}:{name}")),
            groups: Some(groups.map(str::to_owned).into()),
            resource_attributes,
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        Api::all(client.clone()).create(&parameters, &review).await?.status
    } else {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, non_resource_attributes: None };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        Api::all(client.clone()).create(&parameters, &review).await?.status
    };
    Ok(status.is_some_and(|status| status.allowed))
}
