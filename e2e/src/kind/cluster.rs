//! A kind cluster that holds our image, and the programs that act on it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Resource, ResourceExt};
use serde_json::Value;
use tenon_controller::{manifest, patient};
use tokio::process::Command;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::reset::State;
use super::{KindOptions, charts, wait};
use crate::engine::{Cleanup, Engine, Harness, Image, require, run};
use crate::harness::CONTROLLER_NAMESPACE;
use crate::local::{Supervisor, connect};

const DELETE: &str =
    r#"KIND_EXPERIMENTAL_PROVIDER="$1" kind delete cluster --name "$2" --kubeconfig /dev/null"#;

pub struct KindCluster {
    pub client: kube::Client,
    /// For what the API server passes on to a pod, whose own 503 is an answer and is not retried.
    pub proxy_client: kube::Client,
    pub crds: Vec<Value>,
    /// The names of the real nodes, which are also those of their containers.
    pub nodes: Vec<String>,
    pub image: Image,
    engine: Engine,
    turn: Arc<Mutex<State>>,
    _deletion: Option<Cleanup>,
    /// Its folder holds the kubeconfig and the charts. The user's own kubeconfig is never opened.
    files: Supervisor,
}

impl KindCluster {
    pub async fn open(options: &KindOptions, harness: &Harness, crds: Vec<Value>) -> Result<Self> {
        require("kind", "https://kind.sigs.k8s.io/docs/user/quick-start/")?;
        require("helm", "https://helm.sh/docs/intro/install/")?;
        let engine = match options.engine {
            Some(engine) => Engine::find(&[engine]).await?,
            None => Engine::find(&[Engine::Docker, Engine::Podman]).await?,
        };
        let image = harness.image(engine).await?;
        let files = Supervisor::new()?;
        let file = |name: &str| files.folder().join(name);
        charts::unpack(files.folder(), &crds)?;

        let new_name = || format!("tenon-{:08x}", rand::random::<u32>());
        let name = options.kind_cluster.clone().unwrap_or_else(new_name);
        let kind = |words: &[&str]| {
            let mut command = Command::new("kind");
            command.args(words).env("KIND_EXPERIMENTAL_PROVIDER", engine.to_string());
            command.env("KIND_CLUSTER_NAME", &name).env("KUBECONFIG", file("kubeconfig"));
            command
        };
        let deletion =
            options.kind_cluster.is_none().then(|| Cleanup::new(DELETE, &[&engine.to_string(), &name]));
        let deletion = deletion.transpose()?;
        let exists = run(&mut kind(&["get", "clusters"])).await?.lines().any(|existing| existing == name);
        if !exists {
            eprintln!("creating the kind cluster {name}");
            fs::write(file("kind.yaml"), include_str!("../../kind.yaml"))?;
            let config = options.kind_config.clone().unwrap_or_else(|| file("kind.yaml"));
            let node_image = options.kind_image.iter().flat_map(|image| ["--image", image]);
            run(kind(&["create", "cluster", "--name", &name, "--wait=3m", "--config"])
                .arg(config)
                .args(node_image))
            .await?;
        }
        let kubeconfig = run(&mut kind(&["get", "kubeconfig"])).await?;
        fs::write(file("kubeconfig"), &kubeconfig)?;
        let proxy_client = connect(manifest::parse_typed("kind's kubeconfig", &kubeconfig)?).await?;
        let client = patient(proxy_client.clone());
        let nodes = run(&mut kind(&["get", "nodes"])).await?;
        let nodes = nodes.lines().filter(|node| !node.ends_with("-external-load-balancer"));

        // `kind load docker-image` would call Docker, whichever engine is in use.
        let archive = file("image.tar");
        run(engine.command().args(["save", "--output"]).arg(&archive).arg(image.to_string())).await?;
        run(kind(&["load", "image-archive"]).arg(&archive)).await?;
        fs::remove_file(archive)?;

        let nodes = nodes.map(str::to_owned).collect();
        let turn = Arc::new(Mutex::new(if exists { State::Used } else { State::Clean }));
        Ok(Self { client, proxy_client, crds, nodes, image, engine, turn, _deletion: deletion, files })
    }

    /// Waits until no other scenario has the cluster.
    pub async fn take_turn(&self) -> OwnedMutexGuard<State> {
        self.turn.clone().lock_owned().await
    }

    /// Installs or upgrades a chart's release, and does not wait for its pods.
    pub async fn install(&self, chart: &str, values: &Value) -> Result<()> {
        let file = self.file("values.json");
        fs::write(&file, values.to_string())?;
        let mut helm = self.helm(&["upgrade", "--install", &charts::release(chart)]);
        run(helm.arg(self.file(chart)).arg("--values").arg(file).arg("--disable-openapi-validation"))
            .await
            .map(drop)
    }

    /// Removes a chart's release, if it is there, and waits for its pods to end.
    pub async fn uninstall(&self, chart: &str) -> Result<()> {
        run(&mut self.helm(&["uninstall", &charts::release(chart), "--ignore-not-found"])).await?;
        wait(|| async { Ok(self.pods(chart).await?.first().map(|pod| format!("{} to end", pod.name_any()))) })
            .await
    }

    /// The pods of a chart's release, those on their way out included.
    pub async fn pods(&self, chart: &str) -> Result<Vec<Pod>> {
        Ok(self.api::<Pod>().list(&charts::selector(chart)).await?.items)
    }

    /// Objects in the releases' namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), CONTROLLER_NAMESPACE)
    }

    fn helm(&self, words: &[&str]) -> Command {
        let mut helm = Command::new("helm");
        // Variables such as HELM_KUBEAPISERVER would lead it to another cluster.
        helm.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", self.files.folder());
        helm.env("KUBECONFIG", self.file("kubeconfig"))
            .args(words)
            .args(["--namespace", CONTROLLER_NAMESPACE]);
        helm
    }

    /// Signals a container's process, behind the kubelet's back. `id` is as in a pod's status.
    pub async fn signal(&self, node: &str, id: &str, signal: &str) -> Result<()> {
        let id = id.strip_prefix("containerd://").with_context(|| format!("{id} is not containerd's"))?;
        let kill = ["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal", signal, id];
        run(self.engine.command().args(["exec", node]).args(kill)).await.map(drop)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.folder().join(name)
    }
}
