//! Simulated kubelets, which turn running instances into Nodes of an attached cluster.

mod bootstrap;
mod cluster;
mod machine;
mod node;
mod pods;
pub(crate) mod quantity;
pub(crate) mod size;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::runtime::watcher::{Config, Event};
use serde_json::Value;
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    task::JoinSet,
    time::timeout,
};

use self::{
    cluster::{Cluster, Failure, watch},
    machine::NodePlan,
    node::{Health, Kubelet, Message},
    pods::Pod,
    volumes::{Driver, NodeZones},
};
use crate::{
    InstanceState,
    api::Request,
    server::Shared,
    state::{State, machines::Serial},
};

/// The pod annotations that steer a simulated kubelet. Times are written like `30s`.
pub mod annotations {
    /// How long after it reaches a ready node the pod turns Running and Ready. Default: the world's
    /// `timing.podStart`.
    pub const START_AFTER: &str = "fake-aws.test/start-after";
    /// How long the pod runs before it ends, unless its restart policy is `Always`. Default:
    /// `timing.jobRun`.
    pub const RUN_FOR: &str = "fake-aws.test/run-for";
    /// What it ends with. Default: 0.
    pub const EXIT_CODE: &str = "fake-aws.test/exit-code";
    /// How much of its grace period a deleted pod uses. Default: `timing.podStop`.
    pub const STOP_AFTER: &str = "fake-aws.test/stop-after";
}

#[derive(Clone, Copy, Debug)]
pub struct KubeletOptions {
    /// How often a node renews its Lease. With `None`, for virtual time, a Lease is written with the
    /// longest duration there is, and again with 40 seconds when its kubelet falls silent.
    pub lease_interval: Option<Duration>,
    /// Whether to stand in for the EBS CSI driver too.
    pub volumes: bool,
}

impl Default for KubeletOptions {
    /// Half as many renewals as a real kubelet's, which is still twice what the node controller needs.
    fn default() -> Self {
        Self { lease_interval: Some(Duration::from_secs(20)), volumes: true }
    }
}

/// The simulated kubelets of an attached cluster. Dropping this stops them, and leaves their Nodes.
#[must_use = "the kubelets stop when this is dropped"]
pub struct Kubelets {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

impl Kubelets {
    pub(crate) fn start(shared: &Arc<Shared>, client: kube::Client, options: KubeletOptions) -> Self {
        *shared.cluster.lock() = Some(client.clone());
        shared.with(|state| {
            state.attached = true;
            state.machines.touch_all();
        });
        let (cluster, zones, mut tasks) = (Cluster::new(client), NodeZones::default(), JoinSet::new());
        if options.volumes {
            tasks.spawn(
                Driver { shared: shared.clone(), cluster: cluster.clone(), nodes: zones.clone() }.run(),
            );
        }
        let fleet = Fleet {
            shared: shared.clone(),
            cluster,
            options,
            zones,
            inboxes: BTreeMap::new(),
            by_name: BTreeMap::new(),
            listed: BTreeSet::new(),
            kubelets: JoinSet::new(),
        };
        tasks.spawn(fleet.run());
        Self { shared: shared.clone(), _tasks: tasks }
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        *self.shared.cluster.lock() = None;
        self.shared.with(|state| state.attached = false);
    }
}

/// Starts a kubelet for each running instance, and hands each its own pods out of one watch.
struct Fleet {
    shared: Arc<Shared>,
    cluster: Cluster,
    options: KubeletOptions,
    zones: NodeZones,
    inboxes: BTreeMap<Serial, UnboundedSender<Message>>,
    by_name: BTreeMap<String, Serial>,
    /// The pods that the watch's current listing has shown so far.
    listed: BTreeSet<String>,
    kubelets: JoinSet<(Serial, String)>,
}

impl Fleet {
    async fn run(mut self) {
        let bound = Config::default().fields("spec.nodeName!=");
        let mut pods = pin!(watch(kube::Api::<Pod>::all(self.cluster.client.clone()), bound));
        let shared = self.shared.clone();
        loop {
            tokio::select! {
                biased;
                changed = shared.until(|state| Some(state.machines.take_changed()).filter(|changed| !changed.is_empty())) => {
                    shared.with(|state| changed.into_iter().for_each(|serial| self.follow(state, serial)));
                }
                Some(Ok((serial, name))) = self.kubelets.join_next() => {
                    self.inboxes.remove(&serial);
                    if self.by_name.get(&name) == Some(&serial) {
                        self.by_name.remove(&name);
                        self.zones.lock().remove(&name);
                    }
                }
                Some(event) = pods.next() => self.route(event),
            }
        }
    }

    /// Tells an instance's kubelet of a change, or starts it.
    fn follow(&mut self, state: &State, serial: Serial) {
        let machine = state.machines.get(serial);
        if self.inboxes.contains_key(&serial) {
            return self.send(
                serial,
                machine.map_or(Message::Vanished, |machine| Message::Health(Health::of(machine, state.now))),
            );
        }
        let Some(machine) = machine.filter(|machine| machine.record.state == InstanceState::Running) else {
            return;
        };
        let plan = match NodePlan::new(state, machine) {
            Ok(plan) => plan,
            Err(cause) => {
                return tracing::warn!(
                    instance = machine.record.id,
                    cause,
                    "the instance will not join the cluster"
                );
            }
        };
        let (name, (inbox, messages)) = (plan.name.clone(), unbounded_channel());
        self.inboxes.insert(serial, inbox);
        self.by_name.insert(name.clone(), serial);
        self.zones.lock().insert(name.clone(), machine.record.zone.clone());
        let kubelet = Kubelet::new(
            self.shared.clone(),
            self.cluster.clone(),
            self.options,
            plan,
            Health::of(machine, state.now),
        );
        self.kubelets.spawn(async move {
            kubelet.run(messages).await;
            (serial, name)
        });
    }

    fn send(&self, serial: Serial, message: Message) {
        // A kubelet that has ended needs no news.
        let _ = self.inboxes.get(&serial).map(|inbox| inbox.send(message));
    }

    fn route(&mut self, event: Event<Pod>) {
        let uid = |pod: &Pod| pod.metadata.uid.clone().unwrap_or_default();
        if let Event::InitApply(pod) = &event {
            self.listed.insert(uid(pod));
        }
        let (serial, message) = match event {
            Event::Init => return self.listed.clear(),
            Event::InitDone => {
                let uids = Arc::new(std::mem::take(&mut self.listed));
                return self
                    .inboxes
                    .keys()
                    .for_each(|&serial| self.send(serial, Message::Relisted(uids.clone())));
            }
            Event::Apply(pod) | Event::InitApply(pod) => {
                (self.by_name.get(&pod.spec.node_name), Message::Pod(Box::new(pod)))
            }
            Event::Delete(pod) => (self.by_name.get(&pod.spec.node_name), Message::PodGone(uid(&pod))),
        };
        if let Some(&serial) = serial {
            self.send(serial, message);
        }
    }
}

/// Before a call that looks for something that a manifest may select, creates what the attached cluster's
/// manifests do select. They are listed and not watched: a watch could lose the race with the caller's.
pub(crate) async fn adopt_for(shared: &Shared, request: &Request) {
    const PATIENCE: Duration = Duration::from_secs(2);
    const NODE_CLASSES: (&str, &str) = ("EC2NodeClass", "/apis/karpenter.k8s.aws/v1/ec2nodeclasses");
    const NODE_POOLS: (&str, &str) = ("NodePool", "/apis/karpenter.sh/v1/nodepools");
    const OVERLAYS: (&str, &str) = ("NodeOverlay", "/apis/karpenter.sh/v1alpha1/nodeoverlays");
    let kinds: &[(&str, &str)] = match request.operation.name {
        "DescribeSubnets" | "CreateLaunchTemplate" => &[NODE_CLASSES, NODE_POOLS],
        "CreateFleet" => &[OVERLAYS],
        "GetParameter" if request.params().text("Name").is_some_and(|name| name.starts_with("/aws/")) => {
            return;
        }
        "DescribeSecurityGroups"
        | "DescribeImages"
        | "DescribeCapacityReservations"
        | "DescribePlacementGroups"
        | "GetParameter"
        | "GetParameters"
        | "GetRole"
        | "GetInstanceProfile"
        | "AddRoleToInstanceProfile" => &[NODE_CLASSES],
        _ => return,
    };
    let client = shared.cluster.lock().clone();
    let Some(cluster) = client.filter(|_| shared.with(|state| state.is_adopting())).map(Cluster::new) else {
        return;
    };
    let mut manifests: Vec<Value> = Vec::new();
    for (kind, path) in kinds {
        match timeout(PATIENCE, cluster.get(path)).await {
            Ok(Ok(list)) => {
                let items = list["items"].as_array().into_iter().flatten();
                manifests.extend(items.map(|item| serde_json::json!({"kind": kind, "spec": item["spec"]})));
            }
            // The kind is not installed.
            Ok(Err(Failure::Gone)) => {}
            failure => tracing::warn!(kind, ?failure, "cannot list the manifests to adopt"),
        }
    }
    if let Err(error) = shared.with(|state| state.update_world(|world| world.adopt(&manifests))) {
        tracing::warn!(%error, "cannot adopt the cluster's manifests");
    }
}
