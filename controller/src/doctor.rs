//! What is wrong with an installation, and what to do about it. It changes nothing, in the cluster or
//! in the cloud.

mod cloud;
mod definitions;
mod deployment;
mod permissions;

use std::time::Duration;

use kube::Client;
use serde::Serialize;
use tenon_provider_api::{CloudProvider, ProviderError, ProviderInfo};

use self::deployment::Installation;
use crate::Options;

/// How long one part of the examination may take.
pub(crate) const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub check: Check,
    pub status: Status,
    pub message: String,
    /// What to do, where the message does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Cluster,
    Crds,
    Rbac,
    Controller,
    Ports,
    Dns,
    Credentials,
    CloudAccess,
    NodeClasses,
    NodePools,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Skipped,
    Warning,
    Failed,
}

impl Check {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Crds => "CRDs",
            Self::Rbac => "RBAC",
            Self::Controller => "controller",
            Self::Ports => "ports",
            Self::Dns => "DNS",
            Self::Credentials => "credentials",
            Self::CloudAccess => "cloud access",
            Self::NodeClasses => "node classes",
            Self::NodePools => "node pools",
        }
    }

    fn found(self, status: Status, message: impl Into<String>) -> Finding {
        Finding { check: self, status, message: message.into(), advice: None }
    }
}

impl Finding {
    fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

pub struct Examination<'a> {
    /// Or why there is none.
    pub client: Result<Client, String>,
    pub options: &'a Options,
    pub info: &'a ProviderInfo,
    /// `None` when the cloud's settings were not given, as on a laptop.
    pub provider: Option<Result<&'a dyn CloudProvider, ProviderError>>,
    /// The chart's `files/rbac.yaml`.
    pub rules: &'a str,
}

impl Examination<'_> {
    /// Findings in the order of [`Check`], which puts causes before their effects.
    pub async fn run(&self) -> Vec<Finding> {
        let (mut findings, cloud) = tokio::join!(self.cluster(), cloud::examine(self.provider.clone()));
        findings.extend(cloud);
        findings.sort_by_key(|finding| finding.check);
        findings
    }

    async fn cluster(&self) -> Vec<Finding> {
        let reached = match &self.client {
            Ok(client) => in_time(client.apiserver_version()).await.map(|version| (client, version)),
            Err(error) => Err(error.clone()),
        };
        let (client, version) = match reached {
            Ok(reached) => reached,
            Err(error) => {
                let failure =
                    Check::Cluster.found(Status::Failed, format!("the API server is out of reach: {error}"));
                return vec![failure.advise("Check KUBECONFIG and its current context.")];
            }
        };
        let mut findings =
            vec![Check::Cluster.found(Status::Ok, format!("Kubernetes {}", version.git_version))];
        let installation = match in_time(Installation::find(client, self.options)).await {
            Ok(installation) => installation,
            Err(error) => {
                findings.push(unchecked(Check::Controller, &error));
                Installation::of_settings(client, self.options)
            }
        };
        let parts = tokio::join!(
            part(Check::Crds, definitions::crds(client, self.info, &self.options.feature_gates)),
            part(Check::Rbac, permissions::examine(client, &installation, self.rules)),
            part(Check::Controller, installation.examine(client, self.options)),
            part(Check::NodeClasses, definitions::node_classes(client, self.info)),
            part(Check::NodePools, definitions::node_pools(client, self.info)),
        );
        findings.extend(<[_; 5]>::from(parts).concat());
        findings
    }
}

async fn part(check: Check, work: impl Future<Output = kube::Result<Vec<Finding>>>) -> Vec<Finding> {
    in_time(work).await.unwrap_or_else(|error| vec![unchecked(check, &error)])
}

/// A check that could not be made has not passed.
fn unchecked(check: Check, error: &str) -> Finding {
    check.found(Status::Failed, format!("could not be checked: {error}"))
}

async fn in_time<T>(work: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    match tokio::time::timeout(DEADLINE, work).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(status.message),
        Ok(Err(error)) => {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            Err(causes.last().map(ToString::to_string).unwrap_or_default())
        }
        Err(_) => Err(format!("no answer within {DEADLINE:?}")),
    }
}
