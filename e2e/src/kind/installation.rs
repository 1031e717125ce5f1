//! One scenario's turn in the cluster: the two releases, and what the runner does to them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::charts::{self, CLOUD, CONTROLLER};
use super::cluster::KindCluster;
use super::pods::{self, Pods};
use super::relay::ControlPort;
use super::{reset, wait};
use crate::cloud::{self, CloudControl};
use crate::engine::Image;
use crate::harness::{
    CONTROLLER_NAMESPACE, Environment, ProbeReply, Replica, Replicas, SERVICE_ACCOUNT, Stop, lease_holder,
};
use crate::local::secret;
use crate::objects::Objects;
use crate::scenario::{ControllerSettings, Labels, Scenario};

const CLOUD_PORT: u16 = 4566;
/// The chart's default.
const METRICS_PORT: u16 = 8080;
/// Where EKS mounts a pod's web identity token.
const TOKEN_FOLDER: &str = "/var/run/secrets/eks.amazonaws.com/serviceaccount";

pub struct Installation {
    cluster: Arc<KindCluster>,
    client: kube::Client,
    pods: Pods,
    settings: ControllerSettings,
    cloud: CloudControl,
    /// The cluster IP of the fake cloud's Service.
    cloud_address: String,
    cloud_env: Labels,
    /// The scenario's variables at the last start.
    env: Mutex<Labels>,
    _control_port: ControlPort,
    turn: Mutex<OwnedMutexGuard<reset::State>>,
}

impl Installation {
    /// Installs the controller with no replicas, so that its CRDs are there for the manifests.
    pub async fn start(cluster: Arc<KindCluster>, scenario: &Scenario, seed: u64) -> Result<Self> {
        let mut turn = cluster.take_turn().await;
        reset::lend(&cluster, &mut turn).await?;

        let (world, token) = (cloud::world_of(scenario), secret());
        let Image { repository, tag } = &cluster.image;
        let values = json!({
            "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
            "world": json!(world).to_string(),
            "profile": scenario.profile,
            "seed": seed.to_string(),
            "token": token,
            "advertise": "127.0.0.1",
            "service": {"port": CLOUD_PORT},
        });
        cluster.install(CLOUD, &values).await?;
        let name = charts::release(CLOUD);
        let service = cluster.api::<Service>().get(&name).await?;
        let proxy = format!("/api/v1/namespaces/{CONTROLLER_NAMESPACE}/services/{name}:http/proxy");
        let control_port = ControlPort::open(cluster.proxy_client.clone(), proxy).await?;

        let token_file = Path::new(TOKEN_FOLDER).join("token");
        let token_file = scenario.controller.web_identity.then_some(token_file.as_path());
        let installation = Self {
            client: reset::labelling(cluster.client.clone()),
            pods: Pods::new(cluster.clone()),
            settings: scenario.controller.clone(),
            cloud: CloudControl::over_http(&control_port.endpoint, Some(token))?,
            cloud_address: service
                .spec
                .and_then(|spec| spec.cluster_ip)
                .context("a Service has an address")?,
            cloud_env: cloud::client_env(&world, CLOUD_PORT, true, token_file),
            env: Mutex::default(),
            _control_port: control_port,
            turn: Mutex::new(turn),
            cluster,
        };
        installation.scale(0).await?;
        // Helm leaves alone the CRDs that an earlier version installed.
        Objects::new(installation.cluster.client.clone(), &[]).apply(&installation.cluster.crds).await?;
        installation.await_cloud().await?;
        Ok(installation)
    }

    async fn await_cloud(&self) -> Result<()> {
        wait(|| async {
            let Some(pod) = self.cluster.pods(CLOUD).await?.pop() else {
                return Ok(Some("its pod".to_owned()));
            };
            if let Some(words) = pods::container(&pod).and_then(pods::last_words) {
                bail!("it ended: {words}");
            }
            if let Some(reason) = pods::unready(&pod) {
                return Ok(Some(reason));
            }
            Ok(self.cloud.launch_templates().await.err().map(|error| format!("its answer ({error:#})")))
        })
        .await
        .context("the fake cloud did not start")
    }

    async fn scale(&self, replicas: u32) -> Result<()> {
        let env = self.env.lock().await;
        self.cluster.install(CONTROLLER, &self.values(replicas, &env)).await
    }

    fn values(&self, replicas: u32, scenario_env: &Labels) -> Value {
        let mut env = self.cloud_env.clone();
        env.extend(scenario_env.clone());
        let Image { repository, tag } = &self.cluster.image;
        let mut values = json!({
            "replicas": replicas,
            "settings": {"clusterName": env.remove("CLUSTER_NAME")},
            "serviceAccount": {"name": SERVICE_ACCOUNT},
            "controller": {"image": {"repository": repository, "tag": tag}},
            "imagePullPolicy": "Never",
            "hostNetwork": self.settings.host_network,
            // The fake's DNS server is the pod's only one, so its faults strike where real ones do.
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": [self.cloud_address]},
            "initContainers": [self.relay("fake-cloud", CLOUD_PORT)],
            // The replicas may have to share the one real node, which is in no zone.
            "affinity": {"podAntiAffinity": null},
            "topologySpreadConstraints": [],
        });
        values["initContainers"][0]["restartPolicy"] = "Always".into();
        for (variable, listener) in [("METRICS_PORT", "metrics"), ("HEALTH_PROBE_PORT", "healthProbe")] {
            if let Some(port) = env.remove(variable) {
                values["controller"][listener] = json!({"port": port});
            }
        }
        values["controller"]["env"] =
            env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        if self.settings.web_identity {
            let token = json!({"serviceAccountToken": {"audience": "sts.amazonaws.com", "path": "token"}});
            values["extraVolumes"] = json!([{"name": "aws-iam-token", "projected": {"sources": [token]}}]);
            values["controller"]["extraVolumeMounts"] =
                json!([{"name": "aws-iam-token", "mountPath": TOKEN_FOLDER, "readOnly": true}]);
        }
        values
    }

    /// A container that listens on its pod's loopback address for the fake cloud.
    fn relay(&self, name: &str, port: u16) -> Value {
        json!({
            "name": name,
            "image": self.cluster.image.to_string(),
            "imagePullPolicy": "Never",
            "args": ["relay", format!("127.0.0.1:{port}"), format!("{}:{CLOUD_PORT}", self.cloud_address)],
            "securityContext": {"runAsUser": 65532, "readOnlyRootFilesystem": true},
        })
    }

    async fn signal(&self, victims: &[Pod], signal: &str) -> Result<()> {
        for pod in victims {
            let running = pods::container(pod).filter(|status| status.started == Some(true));
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
            if let Some((node, id)) = node.zip(running.and_then(|status| status.container_id.as_deref())) {
                self.cluster.signal(node, id, signal).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Environment for Installation {
    fn client(&self) -> kube::Client {
        self.client.clone()
    }

    fn crds(&self) -> &[Value] {
        &self.cluster.crds
    }

    fn cloud(&self) -> Option<&CloudControl> {
        Some(&self.cloud)
    }

    /// With changed variables this is a rolling update.
    async fn start_controller(&self, env: &BTreeMap<String, String>) -> Result<()> {
        env.clone_into(&mut *self.env.lock().await);
        self.scale(self.settings.replicas).await
    }

    async fn stop_controller(&self, which: Replicas, how: Stop) -> Result<()> {
        let mut victims = self.pods.live().await?;
        if which == Replicas::Leader {
            let holder = lease_holder(self.client()).await?;
            victims.retain(|pod| holder.starts_with(&pod.name_any()));
            anyhow::ensure!(!victims.is_empty(), "no replica is the leader, `{holder}`");
        }
        victims.iter().for_each(|pod| self.pods.dismiss(pod));

        // A killed container would be restarted, and a deleted pod gets SIGTERM. So the process is
        // frozen, which to everybody else is its end, until its pod has been deleted.
        if how == Stop::Kill {
            self.signal(&victims, "SIGSTOP").await?;
        }
        if which == Replicas::All {
            self.scale(0).await?;
        }
        let api = self.cluster.api::<Pod>();
        for pod in &victims {
            reset::found(api.delete(&pod.name_any(), &DeleteParams::default()).await)?;
        }
        if how == Stop::Kill {
            self.signal(&victims, "SIGKILL").await?;
        }
        for name in victims.iter().map(Pod::name_any) {
            wait(|| async { Ok(api.get_opt(&name).await?.map(|_| format!("{name} to end"))) }).await?;
        }
        Ok(())
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        Ok(self.pods.live().await?.iter().map(pods::replica).collect())
    }

    async fn probe(&self, replica: &str, path: &str) -> Result<ProbeReply> {
        self.pods.probe(replica, path).await
    }

    async fn take_logs(&self) -> Result<Vec<String>> {
        Ok(self.pods.take_log())
    }

    /// The holder declares no port, so the scheduler knows nothing of it.
    async fn occupy_metrics_port(&self) -> Result<()> {
        let api = kube::Api::<Pod>::namespaced(self.client(), CONTROLLER_NAMESPACE);
        for node in &self.cluster.nodes {
            let mut holder = self.relay("holder", METRICS_PORT);
            holder["readinessProbe"] =
                json!({"tcpSocket": {"host": "127.0.0.1", "port": METRICS_PORT}, "periodSeconds": 1});
            let pod = json!({
                "metadata": {"generateName": "port-holder-"},
                "spec": {"nodeName": node, "hostNetwork": true, "containers": [holder]},
            });
            let name = api.create(&PostParams::default(), &serde_json::from_value(pod)?).await?.name_any();
            wait(|| async { Ok(pods::unready(&api.get(&name).await?)) }).await?;
        }
        Ok(())
    }

    async fn shutdown(&self) -> Result<()> {
        reset::take_back(&self.cluster, &mut **self.turn.lock().await).await
    }
}
