//! One simulated kubelet. It does one thing at a time, the most overdue first, and never polls.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    KubeletOptions,
    cluster::{Cluster, Done, Failure, RETRY, settled},
    machine::{EBS_DRIVER, EBS_ZONE_LABEL, NodePlan},
    pods::{Action, Pod, Worker},
};
use crate::{
    InstanceState, Span, api::params::Params, fault::Event, server::Shared, state::machines::Machine,
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const LEASE_SECONDS: i32 = 40;
const UNREGISTERED_TAINT: &str = "karpenter.sh/unregistered";

/// How an instance is doing, as its kubelet would feel it.
#[derive(Clone, PartialEq)]
pub(super) struct Health {
    booted_at: Timestamp,
    /// Whether the kubelet can reach the API server.
    is_up: bool,
    /// The conditions that are false, `Ready` among them.
    failing: BTreeSet<String>,
    terminated_at: Option<Timestamp>,
}

impl Health {
    pub fn of(machine: &Machine, now: Timestamp) -> Self {
        let failing = machine.struck.iter().filter_map(|(_, event)| match event {
            Event::NotReady => Some("Ready".into()),
            Event::NodeCondition(kind) => Some(kind.clone()),
            _ => None,
        });
        let state = machine.record.state;
        Self {
            booted_at: machine.booted_at,
            is_up: state == InstanceState::Running && !machine.suffers(&Event::KubeletSilent),
            failing: failing.collect(),
            terminated_at: (state == InstanceState::Terminated).then_some(now),
        }
    }
}

pub(super) enum Message {
    Health(Health),
    /// The cloud was reset.
    Vanished,
    Pod(Box<Pod>),
    /// By uid.
    PodGone(String),
    /// The watch has started again, and these are all the pods that there are.
    Relisted(Arc<BTreeSet<String>>),
}

/// What a node's status says.
#[derive(Clone, PartialEq)]
struct Report {
    failing: BTreeSet<String>,
    has_devices: bool,
}

enum Task {
    Register,
    Announce,
    Report(Report),
    Lease,
    RemoveStartupTaints,
    Pod(String, Action),
    Leave,
}

pub(super) struct Kubelet {
    shared: Arc<Shared>,
    cluster: Cluster,
    options: KubeletOptions,
    plan: NodePlan,
    health: Health,
    /// The Node's, once it is registered.
    uid: Option<String>,
    /// Whether its Lease and CSINode exist.
    is_announced: bool,
    /// Someone has deleted the Node. A kubelet does not register twice.
    is_deleted: bool,
    reported: Option<Report>,
    /// Each condition that has been reported: whether it holds, and since when.
    conditions: BTreeMap<String, (bool, Timestamp)>,
    /// When the Lease was last written, and whether the kubelet was up then.
    lease: (Timestamp, bool),
    taints_wait_until: Timestamp,
    pods: BTreeMap<String, Worker>,
}

impl Kubelet {
    pub fn new(
        shared: Arc<Shared>,
        cluster: Cluster,
        options: KubeletOptions,
        plan: NodePlan,
        health: Health,
    ) -> Self {
        let start = health.booted_at;
        Self {
            shared,
            cluster,
            options,
            plan,
            health,
            uid: None,
            is_announced: false,
            is_deleted: false,
            reported: None,
            conditions: BTreeMap::new(),
            lease: (start, true),
            taints_wait_until: start,
            pods: BTreeMap::new(),
        }
    }

    /// Ends when the instance is terminated and its Node is gone.
    pub async fn run(mut self, mut inbox: UnboundedReceiver<Message>) {
        let mut not_before = self.health.booted_at;
        loop {
            while let Ok(message) = inbox.try_recv() {
                self.receive(message);
            }
            let now = self.shared.now();
            match self.next(now).map(|(at, task)| (at.max(not_before), task)) {
                Some((at, task)) if at <= now => {
                    let is_last = matches!(task, Task::Leave);
                    match self.perform(task, now).await {
                        Ok(()) if is_last => return,
                        Ok(()) => {}
                        Err(Failure::Gone) if self.uid.is_some() => self.is_deleted = true,
                        Err(error) => {
                            tracing::warn!(node = self.plan.name, %error, "a simulated kubelet's call failed");
                            not_before = self.shared.now() + RETRY;
                        }
                    }
                }
                next => tokio::select! {
                    biased;
                    Some(message) = inbox.recv() => self.receive(message),
                    () = self.shared.sleep_until(next.map(|(at, _)| at)) => {}
                },
            }
        }
    }

    fn receive(&mut self, message: Message) {
        let now = self.shared.now();
        match message {
            Message::Health(health) => {
                // The node controller may have overwritten the status during a silence.
                if health.is_up && !self.health.is_up {
                    self.reported = None;
                }
                self.health =
                    Health { terminated_at: self.health.terminated_at.or(health.terminated_at), ..health };
            }
            Message::Vanished => {
                (self.health.is_up, self.health.terminated_at) = (false, Some(now));
                self.plan.removed_after = Span::default();
            }
            Message::Pod(pod) => {
                let uid = pod.metadata.uid.clone().unwrap_or_default();
                match self.pods.get_mut(&uid) {
                    Some(worker) => worker.update(*pod, now),
                    None => _ = self.pods.insert(uid, Worker::new(*pod, now)),
                }
            }
            Message::PodGone(uid) => _ = self.pods.remove(&uid),
            Message::Relisted(uids) => self.pods.retain(|uid, _| uids.contains(uid)),
        }
    }

    /// The status that the node should have at a time.
    fn report_at(&self, time: Timestamp) -> Report {
        let booted = self.health.booted_at;
        let mut failing = self.health.failing.clone();
        if self.plan.ready_after.is_none_or(|after| time < booted + after) {
            failing.insert("Ready".into());
        }
        Report {
            failing,
            has_devices: !self.plan.devices.is_empty() && booted + self.plan.devices_after <= time,
        }
    }

    /// The earliest task. Of those that are due, the node's own come before its pods'.
    fn next(&self, now: Timestamp) -> Option<(Timestamp, Task)> {
        let (booted, is_up) = (self.health.booted_at, self.health.is_up);
        let mut tasks = Vec::new();
        if let Some(at) = self.health.terminated_at {
            tasks.push((if self.uid.is_some() { at + self.plan.removed_after } else { now }, Task::Leave));
        }
        if self.uid.is_none() {
            tasks.extend(is_up.then_some((booted + self.plan.joins_after, Task::Register)));
        } else if !self.is_announced {
            tasks.extend((is_up && !self.is_deleted).then_some((now, Task::Announce)));
        } else if !self.is_deleted {
            let renewal =
                self.options.lease_interval.filter(|_| is_up).map(|interval| self.lease.0 + interval);
            let changeover = (self.options.lease_interval.is_none() && self.lease.1 != is_up).then_some(now);
            tasks.extend(renewal.or(changeover).map(|at| (at, Task::Lease)));
            if is_up {
                let milestones = self
                    .plan
                    .ready_after
                    .into_iter()
                    .chain([self.plan.devices_after])
                    .map(|after| (booted + after).max(now));
                let reports = [now].into_iter().chain(milestones).map(|at| (at, self.report_at(at)));
                tasks.extend(
                    reports
                        .filter(|(_, report)| self.reported.as_ref() != Some(report))
                        .map(|(at, report)| (at, Task::Report(report))),
                );
                let due = self
                    .plan
                    .startup_taints
                    .iter()
                    .map(|(_, after)| (booted + *after).max(self.taints_wait_until))
                    .min();
                tasks.extend(due.map(|at| (at, Task::RemoveStartupTaints)));
            }
        }
        if is_up {
            let is_ready = self.reported.as_ref().is_some_and(|report| !report.failing.contains("Ready"));
            let first = self
                .pods
                .iter()
                .filter_map(|(uid, worker)| Some((worker.next(is_ready, self.plan.pod_times)?, uid)))
                .min_by_key(|((at, _), _)| *at);
            tasks.extend(first.map(|((at, action), uid)| (at, Task::Pod(uid.clone(), action))));
        }
        tasks.into_iter().min_by_key(|(at, _)| *at.max(&now))
    }

    async fn perform(&mut self, task: Task, now: Timestamp) -> Done {
        match task {
            Task::Register => self.register(now).await,
            Task::Announce => self.announce(now).await,
            Task::Report(report) => self.report(report, now).await,
            Task::Lease => self.renew_lease(now).await,
            Task::RemoveStartupTaints => self.remove_startup_taints(now).await,
            Task::Pod(uid, action) => match self.pods.get_mut(&uid) {
                Some(worker) => worker.perform(action, &self.cluster, &self.plan.address, now).await,
                None => Ok(()),
            },
            Task::Leave => self.leave().await,
        }
    }

    fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.plan.name)
    }

    /// A node starts out NotReady. Like a real kubelet, this one takes over a Node that has its name, and
    /// leaves that Node's provider id and labels as they are.
    async fn register(&mut self, now: Timestamp) -> Done {
        let mut object = self.plan.object.clone();
        object["status"]["conditions"] = self.conditions(&BTreeSet::from(["Ready".into()]), now);
        let node = match self.cluster.create("/api/v1/nodes", &object).await {
            Err(Failure::Conflict) => {
                let status = json!({"status": object["status"]});
                self.cluster.patch(&format!("{}/status", self.path()), &status).await?;
                self.cluster.get(&self.path()).await?
            }
            created => created?,
        };
        self.uid = Some(Params(&node).at("metadata").text("uid").unwrap_or_default().into());
        Ok(())
    }

    /// Deletes the Node as the cloud controller manager would, unless another kubelet has taken it over.
    async fn leave(&self) -> Done {
        let Some(uid) = &self.uid else { return Ok(()) };
        match self.cluster.get(&self.path()).await {
            Ok(node) if node["status"]["nodeInfo"]["machineID"] == self.plan.instance_id.as_str() => {
                self.cluster.delete(&self.path(), uid).await
            }
            other => settled(other),
        }
    }

    async fn announce(&mut self, now: Timestamp) -> Done {
        let name = &self.plan.name;
        let metadata = json!({"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": self.uid}]});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": self.lease_spec(now)});
        match self.cluster.create(LEASES, &lease).await {
            Err(Failure::Conflict) => self.cluster.patch(&format!("{LEASES}/{name}"), &lease).await?,
            created => settled(created)?,
        }
        if self.options.volumes {
            let allocatable = json!({"count": self.plan.volume_limit});
            let driver = json!({"name": EBS_DRIVER, "nodeID": self.plan.instance_id, "topologyKeys": [EBS_ZONE_LABEL], "allocatable": allocatable});
            let csi_node = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": metadata, "spec": {"drivers": [driver]}});
            settled(self.cluster.create("/apis/storage.k8s.io/v1/csinodes", &csi_node).await)?;
        }
        (self.is_announced, self.lease) = (true, (now, true));
        Ok(())
    }

    /// Without renewals, a Lease lasts for ever until its kubelet falls silent.
    fn lease_spec(&self, now: Timestamp) -> Value {
        let seconds =
            if self.options.lease_interval.is_none() && self.health.is_up { i32::MAX } else { LEASE_SECONDS };
        json!({"holderIdentity": self.plan.name, "leaseDurationSeconds": seconds, "renewTime": format!("{now:.6}")})
    }

    async fn renew_lease(&mut self, now: Timestamp) -> Done {
        let (path, patch) = (format!("{LEASES}/{}", self.plan.name), json!({"spec": self.lease_spec(now)}));
        match self.cluster.patch(&path, &patch).await {
            // A Lease goes with its Node. If only the Lease has gone, it is made again.
            Err(Failure::Gone) => {
                return self.cluster.get(&self.path()).await.map(|_| self.is_announced = false);
            }
            result => result?,
        }
        // After a lapse the node controller may have marked the node unknown.
        if self.options.lease_interval.is_some()
            && self.lease.0 + Duration::from_secs(LEASE_SECONDS as u64) < self.shared.now()
        {
            self.reported = None;
        }
        self.lease = (now, self.health.is_up);
        Ok(())
    }

    fn conditions(&mut self, failing: &BTreeSet<String>, now: Timestamp) -> Value {
        const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];
        for kind in PRESSURES.into_iter().chain(["Ready"]).chain(failing.iter().map(String::as_str)) {
            self.conditions.entry(kind.into()).or_insert((false, now));
        }
        let describe = |(kind, (held, since)): (&String, &mut (bool, Timestamp))| {
            let is_failing = failing.contains(kind);
            let holds = if PRESSURES.contains(&kind.as_str()) { is_failing } else { !is_failing };
            if std::mem::replace(held, holds) != holds {
                *since = now;
            }
            json!({
                "type": kind,
                "status": if holds { "True" } else { "False" },
                "reason": if is_failing { "KubeletNotReady" } else { "KubeletReady" },
                "message": "reported by a simulated kubelet",
                "lastHeartbeatTime": format!("{now:.0}"),
                "lastTransitionTime": format!("{since:.0}"),
            })
        };
        self.conditions.iter_mut().map(describe).collect()
    }

    async fn report(&mut self, report: Report, now: Timestamp) -> Done {
        let mut status = json!({"conditions": self.conditions(&report.failing, now)});
        if report.has_devices {
            (status["capacity"], status["allocatable"]) =
                (json!(self.plan.devices), json!(self.plan.devices));
        }
        self.cluster
            .patch(
                &format!("{}/status", self.path()),
                &json!({"metadata": {"uid": self.uid}, "status": status}),
            )
            .await?;
        self.reported = Some(report);
        Ok(())
    }

    /// Stands in for the agents that lift such taints. Their pods cannot run before the autoscaler has
    /// registered the node, so this waits for that too, less and less eagerly.
    async fn remove_startup_taints(&mut self, now: Timestamp) -> Done {
        let (node, booted) = (self.cluster.get(&self.path()).await?, self.health.booted_at);
        let taints = Params(&node).at("spec").list("taints");
        let waited = now.duration_since(booted).unsigned_abs();
        self.taints_wait_until =
            now + (waited / 10).clamp(Duration::from_millis(250), Duration::from_secs(60));
        if taints.clone().any(|taint| taint.text("key") == Some(UNREGISTERED_TAINT)) {
            return Ok(());
        }
        let is_due = |key: &str| {
            self.plan.startup_taints.iter().any(|(due, after)| due == key && booted + *after <= now)
        };
        let kept: Vec<&Value> =
            taints.filter(|taint| !taint.text("key").is_some_and(is_due)).map(|taint| taint.0).collect();
        let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": kept}});
        match self.cluster.patch(&self.path(), &patch).await {
            Err(Failure::Conflict) => Ok(()),
            result => result.map(|()| self.plan.startup_taints.retain(|(_, after)| now < booted + *after)),
        }
    }
}
