//! A pod's life on a simulated node. No container runs: only its status changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{
    annotations,
    cluster::{Cluster, Done, settled},
};
use crate::{Span, state::times::PodTimes};

/// The little of a pod that a kubelet reads, since every pod's every change is parsed.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
pub(super) struct Pod {
    #[serde(deserialize_with = "lean_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub node_name: String,
    restart_policy: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    restart_policy: String,
    startup_probe: Probe,
    readiness_probe: Probe,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    initial_delay_seconds: u32,
    period_seconds: Option<u32>,
    success_threshold: u32,
}

impl Spec {
    /// How soon every probe can have passed. Each delay counts from its container's start.
    fn probes_pass_after(&self) -> Span {
        let seconds = |probe: Probe| {
            let repeats = probe.success_threshold.saturating_sub(1);
            probe
                .initial_delay_seconds
                .saturating_add(repeats.saturating_mul(probe.period_seconds.unwrap_or(10)))
        };
        let containers = self.containers.iter().chain(&self.init_containers);
        let probes = containers.flat_map(|container| [container.startup_probe, container.readiness_probe]);
        Span::seconds(probes.map(seconds).max().unwrap_or(0))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Value>,
}

/// Skips managed fields, labels and owners.
fn lean_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Lean {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        annotations: Option<BTreeMap<String, String>>,
        finalizers: Option<Vec<String>>,
        deletion_grace_period_seconds: Option<i64>,
        deletion_timestamp: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::Time>,
    }
    let lean = Lean::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: lean.name,
        namespace: lean.namespace,
        uid: lean.uid,
        resource_version: lean.resource_version,
        annotations: lean.annotations,
        finalizers: lean.finalizers,
        deletion_grace_period_seconds: lean.deletion_grace_period_seconds,
        deletion_timestamp: lean.deletion_timestamp,
        ..ObjectMeta::default()
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Run {
        ready: bool,
    },
    /// With this exit code.
    Finish(i32),
    Remove,
}

/// A pod, and what its kubelet remembers about it.
pub(super) struct Worker {
    pod: Pod,
    arrived: Timestamp,
    started: Option<Timestamp>,
    stopping_since: Option<Timestamp>,
    /// The pod has been written to, and the watch has yet to show the result.
    awaits_echo: bool,
}

impl Worker {
    pub fn new(pod: Pod, now: Timestamp) -> Self {
        let mut worker =
            Self { pod: pod.clone(), arrived: now, started: None, stopping_since: None, awaits_echo: false };
        worker.update(pod, now);
        worker
    }

    pub fn update(&mut self, pod: Pod, now: Timestamp) {
        if pod.metadata.deletion_timestamp.is_some() {
            self.stopping_since.get_or_insert(now);
        }
        if pod.status.phase == "Running" {
            self.started.get_or_insert(now);
        }
        (self.pod, self.awaits_echo) = (pod, false);
    }

    fn annotation<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        let text = self.pod.metadata.annotations.as_ref()?.get(key)?;
        text.parse().ok()
    }

    /// What is to be done next, and when.
    pub fn next(&self, node_is_ready: bool, usual: PodTimes) -> Option<(Timestamp, Action)> {
        /// A container's exit code after `SIGKILL`.
        const KILLED: i32 = 137;
        let Pod { metadata, spec, status } = &self.pod;
        let has_ended = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        if self.awaits_echo {
            return None;
        }
        if let Some(since) = self.stopping_since {
            let grace = u32::try_from(metadata.deletion_grace_period_seconds.unwrap_or(0)).unwrap_or(0);
            let lingers = if has_ended {
                Span::default()
            } else {
                self.annotation(annotations::STOP_AFTER).unwrap_or(usual.stop)
            };
            // Whoever holds a finalizer, such as the Job controller, waits for a final phase.
            let is_awaited =
                !has_ended && metadata.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty());
            let action = if is_awaited { Action::Finish(KILLED) } else { Action::Remove };
            return (grace > 0 || is_awaited).then_some((since + lingers.min(Span::seconds(grace)), action));
        }
        if has_ended || !node_is_ready {
            return None;
        }
        let is_ready = status
            .conditions
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        let Some(started) = self.started.filter(|_| is_ready) else {
            let (runs_after, ready_after) = match self.annotation::<Span>(annotations::START_AFTER) {
                Some(stated) => (stated, stated),
                None if usual.waits_for_probes => (usual.start, usual.start.max(spec.probes_pass_after())),
                None => (usual.start, usual.start),
            };
            let ready = self.started.is_some() || runs_after == ready_after;
            return Some((
                self.arrived + if ready { ready_after } else { runs_after },
                Action::Run { ready },
            ));
        };
        let run_for = self
            .annotation(annotations::RUN_FOR)
            .or(usual.job_run)
            .filter(|_| spec.restart_policy != "Always")?;
        Some((started + run_for, Action::Finish(self.annotation(annotations::EXIT_CODE).unwrap_or(0))))
    }

    /// A conflict needs no retry: the watch brings the newer pod.
    pub async fn perform(
        &mut self,
        action: Action,
        cluster: &Cluster,
        host_ip: &str,
        now: Timestamp,
    ) -> Done {
        let metadata = &self.pod.metadata;
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let path = format!("/api/v1/namespaces/{}/pods/{}", text(&metadata.namespace), text(&metadata.name));
        let (exit_code, ready) = match action {
            Action::Run { ready } => (None, ready),
            Action::Finish(code) => (Some(code), false),
            Action::Remove => {
                return cluster.delete(&path, &text(&metadata.uid)).await.map(|()| self.awaits_echo = true);
            }
        };
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": self.status(exit_code, ready, host_ip, now)});
        settled(cluster.patch(&format!("{path}/status"), &patch).await).map(|()| self.awaits_echo = true)
    }

    /// Running, or ended with this exit code.
    fn status(&self, exit_code: Option<i32>, ready: bool, host_ip: &str, now: Timestamp) -> Value {
        let (started, now) = (format!("{:.0}", self.started.unwrap_or(now)), format!("{now:.0}"));
        let container = |container: &Container, exit_code: Option<i32>| {
            let state = match exit_code {
                None => json!({"running": {"startedAt": started}}),
                Some(code) => {
                    let reason = if code == 0 { "Completed" } else { "Error" };
                    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}})
                }
            };
            let is_up = exit_code.is_none();
            json!({"name": container.name, "image": container.image, "imageID": "", "ready": is_up && ready, "started": is_up, "restartCount": 0, "state": state})
        };
        let Spec { containers, init_containers, .. } = &self.pod.spec;
        let is_sidecar = |init: &Container| init.restart_policy == "Always" && exit_code.is_none();
        let own = [
            ("PodReadyToStartContainers", exit_code.is_none()),
            ("Initialized", true),
            ("ContainersReady", ready),
            ("Ready", ready),
        ];
        let kept = self
            .pod
            .status
            .conditions
            .iter()
            .filter(|condition| own.iter().all(|(kind, _)| condition["type"] != *kind))
            .cloned();
        let set = own.map(|(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now}));
        json!({
            "phase": exit_code.map_or("Running", |code| if code == 0 { "Succeeded" } else { "Failed" }),
            "conditions": kept.chain(set).collect::<Value>(),
            "hostIP": host_ip,
            "podIP": host_ip,
            "startTime": started,
            "containerStatuses": containers.iter().map(|each| container(each, exit_code)).collect::<Value>(),
            "initContainerStatuses": init_containers.iter().map(|init| container(init, (!is_sidecar(init)).then_some(0))).collect::<Value>(),
        })
    }
}
