//! The controller's pods, as their kubelet reports them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, StreamExt};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use kube::api::LogParams;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::charts;
use super::cluster::KindCluster;
use crate::harness::{CONTROLLER_NAMESPACE, ProbeReply, Replica, ReplicaState};

pub struct Pods {
    cluster: Arc<KindCluster>,
    /// Pods that the scenario has stopped, though the API server may not know yet.
    dismissed: Mutex<BTreeSet<String>>,
    /// By container ID.
    log_readers: Mutex<BTreeMap<String, AbortOnDropHandle<()>>>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Pods {
    pub fn new(cluster: Arc<KindCluster>) -> Self {
        let (dismissed, log_readers, log) = Default::default();
        Self { cluster, dismissed, log_readers, log }
    }

    /// The replicas that have not been stopped. The log of each is followed from now on.
    pub async fn live(&self) -> Result<Vec<Pod>> {
        let mut pods = self.cluster.pods(charts::CONTROLLER).await?;
        for pod in &pods {
            self.follow(pod).await;
        }
        let dismissed = self.dismissed.lock();
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none() && !dismissed.contains(&pod.name_any()));
        Ok(pods)
    }

    pub fn dismiss(&self, pod: &Pod) {
        self.dismissed.lock().insert(pod.name_any());
    }

    async fn follow(&self, pod: &Pod) {
        let Some(id) = container(pod).and_then(|status| status.container_id.clone()) else { return };
        if self.log_readers.lock().contains_key(&id) {
            return;
        }
        let parameters =
            LogParams { container: Some("controller".into()), follow: true, ..LogParams::default() };
        // A container that has not quite started is tried again on the next call.
        let Ok(stream) = self.cluster.api::<Pod>().log_stream(&pod.name_any(), &parameters).await else {
            return;
        };
        let log = self.log.clone();
        let read = async move {
            let mut lines = std::pin::pin!(stream.lines());
            while let Some(Ok(line)) = lines.next().await {
                log.lock().push(line);
            }
        };
        self.log_readers.lock().entry(id).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(read)));
    }

    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock())
    }

    /// Asks through the API server, at the port that the chart gave to the kubelet or to Prometheus.
    pub async fn probe(&self, name: &str, path: &str) -> Result<ProbeReply> {
        let port_name = if path == "/metrics" { "http-metrics" } else { "http" };
        let containers = self.cluster.api::<Pod>().get(name).await?.spec.unwrap_or_default().containers;
        let mut ports = containers.into_iter().flat_map(|container| container.ports.unwrap_or_default());
        let port = ports.find(|port| port.name.as_deref() == Some(port_name));
        let port = port.with_context(|| format!("{name} has no port {port_name}"))?.container_port;
        let uri = format!("/api/v1/namespaces/{CONTROLLER_NAMESPACE}/pods/{name}:{port}/proxy{path}");
        let reply = self
            .cluster
            .proxy_client
            .send(http::Request::get(uri).body(kube::client::Body::empty())?)
            .await?;
        let status = reply.status().as_u16();
        let body = String::from_utf8_lossy(&reply.into_body().collect().await?.to_bytes()).into_owned();
        // The API server's own 503 must not pass for the controller's.
        let own =
            serde_json::from_str::<serde_json::Value>(&body).ok().filter(|body| body["kind"] == "Status");
        ensure!(own.is_none(), "{}", own.unwrap_or_default()["message"]);
        Ok(ProbeReply { status, body })
    }
}

/// The status of a pod's one container.
pub fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

pub fn replica(pod: &Pod) -> Replica {
    let status = container(pod);
    let state = match status.and_then(|status| status.state.as_ref()) {
        Some(state) if state.running.is_some() => ReplicaState::Running,
        _ if status.and_then(last_words).is_some() => ReplicaState::Exited,
        _ => ReplicaState::Waiting,
    };
    Replica {
        name: pod.name_any(),
        state,
        restarts: status.map_or(0, |status| status.restart_count.unsigned_abs()),
    }
}

/// The end of a container's log, if it has ever exited.
pub fn last_words(status: &ContainerStatus) -> Option<String> {
    let ended = [&status.state, &status.last_state]
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())?;
    Some(ended.message.clone().unwrap_or_else(|| format!("exit code {}", ended.exit_code)))
}

/// Why a pod is not ready, or `None` if it is.
pub fn unready(pod: &Pod) -> Option<String> {
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if conditions.clone().any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        return None;
    }
    let waiting = container(pod).and_then(|status| status.state.clone()?.waiting?.message);
    let reason = waiting.or_else(|| conditions.clone().find_map(|condition| condition.message.clone()));
    Some(format!("the pod {} ({})", pod.name_any(), reason.unwrap_or_else(|| "starting".to_owned())))
}
