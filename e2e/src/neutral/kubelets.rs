//! The least that makes any provider's instances act as Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tenon_provider_api::{CloudProvider, Instance, InstanceState, ProviderId, ResolvedClass, Taint, labels};
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(500);
/// From the cloud's `Running` to the Node, so that the controller has to wait as it would for a real one.
const BOOT_TIME: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(10);

struct Machine {
    /// When it next registers, or reports its status.
    due: Instant,
    node: Option<String>,
}

struct Kubelets {
    client: Client,
    class: ResolvedClass,
    machines: BTreeMap<ProviderId, Machine>,
    registered: usize,
}

pub(super) async fn run(client: Client, provider: Arc<dyn CloudProvider>, class: ResolvedClass) {
    let mut kubelets = Kubelets { client, class, machines: BTreeMap::new(), registered: 0 };
    loop {
        // Objects come and go between a read and a write. The next tick starts afresh.
        if let Err(error) = kubelets.tick(&*provider).await {
            tracing::debug!("simulated kubelets: {error:#}");
        }
        sleep(TICK).await;
    }
}

impl Kubelets {
    async fn tick(&mut self, provider: &dyn CloudProvider) -> Result<()> {
        let mut running = provider.list().await?;
        running.retain(|instance| instance.state == InstanceState::Running);
        self.machines.retain(|id, _| running.iter().any(|instance| instance.id == *id));
        let nodes = Api::<Node>::all(self.client.clone());
        for instance in &running {
            let booting = Machine { due: Instant::now() + BOOT_TIME, node: None };
            let machine = self.machines.entry(instance.id.clone()).or_insert(booting);
            if machine.due > Instant::now() {
                continue;
            }
            if let Some(name) = &machine.node {
                machine.due += HEARTBEAT;
                let report = Patch::Strategic(json!({"status": {"conditions": [ready()]}}));
                nodes.patch_status(name, &Default::default(), &report).await?;
            } else {
                self.registered += 1;
                let name = format!("node-{}", self.registered);
                nodes.create(&Default::default(), &node(&name, instance, &self.class)?).await?;
                *machine = Machine { due: Instant::now() + HEARTBEAT, node: Some(name) };
            }
        }
        self.run_pods().await
    }

    async fn run_pods(&self) -> Result<()> {
        let alive: BTreeSet<_> = self.machines.values().filter_map(|machine| machine.node.as_ref()).collect();
        for pod in Api::<Pod>::all(self.client.clone()).list(&Default::default()).await? {
            if !pod
                .spec
                .as_ref()
                .and_then(|spec| spec.node_name.as_ref())
                .is_some_and(|node| alive.contains(node))
            {
                continue;
            }
            let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
            if pod.metadata.deletion_timestamp.is_some() {
                pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await?;
            } else if pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending")) {
                let conditions = ["Initialized", "ContainersReady", "Ready"]
                    .map(|name| json!({"type": name, "status": "True"}));
                let status = json!({"status": {"phase": "Running", "startTime": Timestamp::now(), "conditions": conditions}});
                pods.patch_status(&pod.name_any(), &Default::default(), &Patch::Strategic(status)).await?;
            }
        }
        Ok(())
    }
}

fn ready() -> Value {
    json!({"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": Timestamp::now()})
}

fn node(name: &str, instance: &Instance, class: &ResolvedClass) -> Result<Node> {
    let kind =
        class.instance_type(&instance.instance_type).context("an instance's type is not in its class")?;
    let mut labels = kind.labels.clone();
    labels.extend(instance.labels.clone());
    labels.insert(labels::HOSTNAME.into(), name.into());
    let mut ready = ready();
    ready["lastTransitionTime"] = json!(Timestamp::now());
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": instance.id, "taints": [Taint::UNREGISTERED]},
        "status": {"capacity": kind.capacity, "allocatable": kind.allocatable, "conditions": [ready]},
    }))?)
}
