//! The controller itself: its pods, its Lease and its ports.

use std::net::{Ipv4Addr, TcpListener};

use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::api::{Api, ListParams};
use kube::core::Selector;
use kube::{Client, ResourceExt};

use super::{Check, Finding, Status};
use crate::{Options, VERSION};

/// The variable by which the chart's Deployment is known, whatever it is named.
const CHART_VERSION: &str = "TENON_CHART_VERSION";
const PORT_SETTINGS: [&str; 2] = ["METRICS_PORT", "HEALTH_PROBE_PORT"];
const PORT_ADVICE: &str =
    "Set the Helm values controller.metrics.port and controller.healthProbe.port to free ports.";
/// Several lease durations, so that a laptop's clock may be a little off.
const STALE: SignedDuration = SignedDuration::from_secs(60);

pub struct Installation {
    pub lease_name: String,
    pub lease_namespace: String,
    /// The namespace and name of the controller's service account, unless that is who is asking.
    pub foreign_account: Option<(String, String)>,
    deployment: Option<Deployment>,
}

impl Installation {
    /// A controller that runs, or would run, with these settings.
    pub fn of_settings(client: &Client, options: &Options) -> Self {
        Self {
            lease_name: options.leader_election_name.clone(),
            lease_namespace: options.namespace(client.default_namespace()).to_owned(),
            foreign_account: None,
            deployment: None,
        }
    }

    /// What the chart installed, if it did.
    pub async fn find(client: &Client, options: &Options) -> kube::Result<Self> {
        let mut installation = Self::of_settings(client, options);
        let deployments = Api::<Deployment>::all(client.clone()).list(&ListParams::default()).await?;
        installation.deployment =
            deployments.into_iter().find(|found| variable(found, CHART_VERSION).is_some());
        let inside = options.chart_version.is_some();
        if let Some(deployment) = installation.deployment.as_ref().filter(|_| !inside) {
            let namespace = deployment.namespace().unwrap_or_default();
            let account = pod_spec(deployment).and_then(|spec| spec.service_account_name.clone());
            installation.lease_name =
                variable(deployment, "LEADER_ELECTION_NAME").unwrap_or(installation.lease_name);
            installation.lease_namespace =
                variable(deployment, "LEADER_ELECTION_NAMESPACE").unwrap_or(namespace.clone());
            installation.foreign_account = Some((namespace, account.unwrap_or_else(|| "default".to_owned())));
        }
        Ok(installation)
    }

    pub async fn examine(&self, client: &Client, options: &Options) -> kube::Result<Vec<Finding>> {
        let leader = self.leader(client).await?;
        let mut findings = match &self.deployment {
            Some(deployment) => replicas(client, deployment).await?,
            // One that runs has its ports, wherever that is.
            None if leader.is_some() => {
                vec![Check::Ports.found(Status::Ok, "the running controller has bound them")]
            }
            None => local_ports(options),
        };
        let unelected = match &self.deployment {
            Some(deployment) => {
                variable(deployment, "DISABLE_LEADER_ELECTION").is_some_and(|value| value == "true")
            }
            None => options.disable_leader_election,
        };
        let lease = format!("the Lease {}/{}", self.lease_namespace, self.lease_name);
        findings.push(match leader {
            Some(leader) => Check::Controller.found(Status::Ok, format!("{leader} holds {lease}")),
            None if unelected => Check::Controller.found(Status::Skipped, "leader election is off"),
            None => Check::Controller
                .found(Status::Failed, format!("nobody holds {lease}, so no node is launched or removed"))
                .advise(match self.deployment {
                    Some(_) => "Mend what keeps its replicas from being ready.",
                    None => "Install the chart, or name the controller's namespace with --system-namespace.",
                }),
        });
        Ok(findings)
    }

    async fn leader(&self, client: &Client) -> kube::Result<Option<String>> {
        let lease =
            Api::<Lease>::namespaced(client.clone(), &self.lease_namespace).get_opt(&self.lease_name).await?;
        let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let fresh = spec.renew_time.is_some_and(|renewed| Timestamp::now().duration_since(renewed.0) < STALE);
        Ok(spec.holder_identity.filter(|holder| fresh && !holder.is_empty()))
    }
}

fn pod_spec(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

fn controller(spec: Option<&PodSpec>) -> Option<&Container> {
    spec?.containers.first()
}

fn variable(deployment: &Deployment, name: &str) -> Option<String> {
    let mut variables = controller(pod_spec(deployment))?.env.iter().flatten();
    variables.find(|variable| variable.name == name)?.value.clone()
}

async fn replicas(client: &Client, deployment: &Deployment) -> kube::Result<Vec<Finding>> {
    let (namespace, spec) =
        (deployment.namespace().unwrap_or_default(), deployment.spec.clone().unwrap_or_default());
    let selector = ListParams::default()
        .labels_from(&Selector::from_iter(spec.selector.match_labels.unwrap_or_default()));
    let mut pods = Api::<Pod>::namespaced(client.clone(), &namespace).list(&selector).await?.items;
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());

    let mut findings = Vec::new();
    for pod in &pods {
        findings.extend(trouble(client, pod).await);
    }
    let (wanted, ready) = (spec.replicas.unwrap_or(1), pods.len() - findings.len());
    let status = if ready == 0 { Status::Failed } else { Status::Ok };
    let summary = format!("{namespace}/{}: {ready} of {wanted} replicas are ready", deployment.name_any());
    if ready > 0 && findings.iter().all(|finding| finding.check != Check::Ports) {
        findings.push(Check::Ports.found(Status::Ok, "the ready replicas have bound them"));
    }
    findings.insert(0, Check::Controller.found(status, summary));

    if let Some(chart) = variable(deployment, CHART_VERSION).filter(|chart| chart != VERSION) {
        let message = format!("the chart is of version {chart}, and this program of {VERSION}");
        let advice = "In the pod, that means that the image's tag or digest pins another version.";
        findings.push(Check::Controller.found(Status::Warning, message).advise(advice));
    }
    if pod_spec(deployment).is_some_and(uses_cluster_dns) {
        let message = "the controller depends on cluster DNS, whose pods may be waiting for a node";
        findings.push(
            Check::Dns.found(Status::Warning, message).advise("Set the Helm value dnsPolicy to Default."),
        );
    }
    Ok(findings)
}

fn uses_cluster_dns(spec: &PodSpec) -> bool {
    match spec.dns_policy.as_deref() {
        Some("ClusterFirstWithHostNet") => true,
        Some("ClusterFirst") | None => spec.host_network != Some(true),
        Some(_) => false,
    }
}

/// Why a pod is not ready, in the words of whoever knows best: the process, the kubelet or the scheduler.
async fn trouble(client: &Client, pod: &Pod) -> Option<Finding> {
    let status = pod.status.clone().unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    if conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        return None;
    }
    let name = controller(pod.spec.as_ref()).map(|container| &container.name);
    let container = status.container_statuses.into_iter().flatten().find(|status| Some(&status.name) == name);
    let (state, last) = container.map(|status| (status.state, status.last_state)).unwrap_or_default();
    let (state, last) = (state.unwrap_or_default(), last.unwrap_or_default());
    let cause = if state.running.is_some() {
        readiness(client, pod).await.or_else(|| Some("it runs; its log has the reason".to_owned()))
    } else if let Some(ended) = state.terminated.or(last.terminated) {
        let last_line = ended.message.as_deref().and_then(|log| log.trim().lines().last());
        Some(format!(
            "it ended ({}): {}",
            ended.reason.unwrap_or_default(),
            last_line.unwrap_or("see its log")
        ))
    } else {
        let waiting = state.waiting.and_then(|waiting| waiting.message);
        waiting.or_else(|| conditions.into_iter().find_map(|condition| condition.message))
    };
    let message =
        format!("{} is not ready: {}", pod.name_any(), cause.as_deref().unwrap_or("it is starting"));
    Some(if PORT_SETTINGS.iter().chain(&["free ports"]).any(|sign| message.contains(sign)) {
        Check::Ports.found(Status::Failed, message).advise(PORT_ADVICE)
    } else {
        Check::Controller.found(Status::Failed, message)
    })
}

/// The text of the pod's `/readyz`, if this user may ask for it through the API server.
async fn readiness(client: &Client, pod: &Pod) -> Option<String> {
    let mut ports = controller(pod.spec.as_ref())?.ports.iter().flatten();
    let port = ports.find(|port| port.name.as_deref() == Some("http"))?.container_port;
    let path = format!("/api/v1/namespaces/{}/pods/{}:{port}/proxy/readyz", pod.namespace()?, pod.name_any());
    let reply = client.send(http::Request::get(path).body(kube::client::Body::empty()).ok()?).await.ok()?;
    let is_the_pods = reply.headers().get(http::header::CONTENT_TYPE)?.as_bytes().starts_with(b"text/plain");
    let body = reply.into_body().collect().await.ok()?.to_bytes();
    is_the_pods.then(|| String::from_utf8_lossy(&body).trim().to_owned())
}

/// Whether a controller could start on this machine.
fn local_ports(options: &Options) -> Vec<Finding> {
    let address = options.bind_address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let ports = PORT_SETTINGS.into_iter().zip([options.metrics_port, options.health_probe_port]);
    let check = |(setting, port)| match TcpListener::bind((address, port)) {
        Ok(_) => Check::Ports.found(Status::Ok, format!("{setting} {port} is free on this machine")),
        Err(error) => Check::Ports
            .found(Status::Failed, format!("{setting} {port} cannot be bound on this machine: {error}"))
            .advise(format!("Set {setting} to a free port.")),
    };
    ports.map(check).collect()
}
