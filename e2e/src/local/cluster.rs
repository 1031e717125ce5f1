//! etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon_provider_fake::Profile;
use tokio::time::{Instant, sleep, timeout};

use super::binaries;
use super::process::{Process, Supervisor, free_port};
use crate::harness::{CONTROLLER_NAMESPACE, SERVICE_ACCOUNT};
use crate::objects::Objects;

const START_DEADLINE: Duration = Duration::from_secs(180);

/// A real control plane with no nodes. Dropping it ends its processes and removes its files.
///
/// ```no_run
/// # async fn example() -> anyhow::Result<()> {
/// let cluster = tenon_e2e::local::LocalCluster::start().await?;
/// let version = cluster.client().apiserver_version().await?;
/// # Ok(()) }
/// ```
pub struct LocalCluster {
    // Dropped in this order: the processes, then their folder.
    processes: Mutex<Vec<(&'static str, Process)>>,
    launcher: Box<dyn Launcher>,
    supervisor: Supervisor,
    client: kube::Client,
    access: Access,
}

/// Where the control plane's programs run. They find each other on 127.0.0.1, and the files of the
/// cluster's folder in their working directory.
#[async_trait]
pub(crate) trait Launcher: Send + Sync {
    /// The address to listen on in order to be reached at this machine's 127.0.0.1.
    fn bind_address(&self) -> &'static str;

    /// A command that prints the program's log, and ends when the program does.
    async fn launch(&self, cluster: &LocalCluster, program: &Program<'_>) -> Result<Command>;
}

pub(crate) struct Program<'a> {
    pub name: &'static str,
    pub args: &'a [&'a str],
    pub env: &'a [(&'a str, &'a str)],
}

struct ChildProcesses;

#[async_trait]
impl Launcher for ChildProcesses {
    fn bind_address(&self) -> &'static str {
        "127.0.0.1"
    }

    async fn launch(&self, cluster: &LocalCluster, program: &Program<'_>) -> Result<Command> {
        let mut command = cluster.supervisor.command(&binaries::find(program.name).await?);
        command.args(program.args).envs(program.env.iter().copied()).current_dir(cluster.folder());
        Ok(command)
    }
}

/// How to reach the API server.
struct Access {
    port: u16,
    authority: String,
    admin_token: String,
    controller_token: String,
}

impl LocalCluster {
    pub async fn start() -> Result<Self> {
        Self::with_crds(&[]).await
    }

    /// Installs the CRDs before kube-controller-manager starts. Its garbage collector would take
    /// up to 30 s to notice later ones.
    pub async fn with_crds(crds: &[Value]) -> Result<Self> {
        Self::under(Profile::Instant, crds).await
    }

    /// Under `production`, the scheduler and the controller manager keep their stock request rates.
    pub(crate) async fn under(profile: Profile, crds: &[Value]) -> Result<Self> {
        for program in binaries::CONTROL_PLANE {
            binaries::find(program).await?;
        }
        Self::launched_by(Box::new(ChildProcesses), profile, crds).await
    }

    pub(crate) async fn launched_by(
        launcher: Box<dyn Launcher>,
        profile: Profile,
        crds: &[Value],
    ) -> Result<Self> {
        let supervisor = Supervisor::new()?;
        let access = Access::create(supervisor.folder())?;
        let kubeconfig = access.kubeconfig(&access.admin_token);
        fs::write(supervisor.folder().join("kubeconfig"), kubeconfig.to_string())?;
        let client = tenon_controller::patient(connect(kubeconfig).await?);
        let cluster = Self { processes: Mutex::default(), launcher, supervisor, client, access };

        cluster.start_api_server().await?;
        cluster.await_ready("/readyz").await?;
        cluster.await_ready("/api/v1/namespaces/default").await?;
        Objects::new(cluster.client(), &[]).apply(crds).await?;
        let mut shared = vec!["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"];
        if profile != Profile::Production && std::env::var_os("TENON_STOCK_QPS").is_none() {
            shared.extend(["--kube-api-qps=1000", "--kube-api-burst=2000"]);
        }
        cluster.spawn("kube-scheduler", &shared).await?;
        cluster
            .spawn("kube-controller-manager", &[&shared[..], &["--flex-volume-plugin-dir=plugins"]].concat())
            .await?;
        // Only kube-controller-manager creates this, so it is at work by then.
        cluster.await_ready("/api/v1/namespaces/default/serviceaccounts/default").await?;
        Ok(cluster)
    }

    async fn start_api_server(&self) -> Result<()> {
        let etcd = format!("http://127.0.0.1:{}", free_port()?);
        self.spawn(
            "etcd",
            &[
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                "--heartbeat-interval=10",
                "--election-timeout=100",
                &format!("--listen-client-urls={etcd}"),
                &format!("--advertise-client-urls={etcd}"),
                "--listen-peer-urls=http://127.0.0.1:0",
            ],
        )
        .await?;
        self.spawn(
            "kube-apiserver",
            &[
                &format!("--etcd-servers={etcd}"),
                &format!("--secure-port={}", self.access.port),
                &format!("--bind-address={}", self.launcher.bind_address()),
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                "--service-cluster-ip-range=10.100.0.0/16",
                "--allow-privileged=true",
                // Simulated pods use no token, and users' manifests often leave their accounts out.
                "--disable-admission-plugins=ServiceAccount",
                "--enable-priority-and-fairness=false",
                "--profiling=false",
            ],
        )
        .await
    }

    async fn spawn(&self, name: &'static str, args: &[&str]) -> Result<()> {
        // Collecting garbage a quarter as often saves much of their CPU time.
        self.run(&Program { name, args, env: &[("GOGC", "400"), ("GOMEMLIMIT", "1500MiB")] }).await
    }

    /// Starts a program where the control plane runs. [`Self::check`] fails once it has ended.
    pub(crate) async fn run(&self, program: &Program<'_>) -> Result<()> {
        let process = self.supervisor.spawn(program.name, &mut self.launcher.launch(self, program).await?)?;
        self.processes.lock().push((program.name, process));
        Ok(())
    }

    async fn await_ready(&self, path: &str) -> Result<()> {
        let deadline = Instant::now() + START_DEADLINE;
        loop {
            self.check()?;
            let request = self.client.request_text(http::Request::get(path).body(Vec::new())?);
            let answer = timeout(Duration::from_secs(5), request).await.context("no answer");
            match answer.and_then(|answer| Ok(answer?)) {
                Ok(_) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context(format!("the control plane did not start: GET {path}")));
                }
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Fails, with the end of its log, if a part of the control plane has exited.
    pub fn check(&self) -> Result<()> {
        for (name, process) in self.processes.lock().iter_mut() {
            if let Some(status) = process.exit_status() {
                bail!("{name} ended ({status}):\n{}", process.tail(10));
            }
        }
        Ok(())
    }

    /// An administrator's client.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    /// A private folder that lasts as long as the cluster, and holds its logs.
    pub fn folder(&self) -> &Path {
        self.supervisor.folder()
    }

    /// Starts more processes that end with the cluster.
    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    pub(crate) fn port(&self) -> u16 {
        self.access.port
    }

    pub fn server(&self) -> String {
        self.access.server()
    }

    /// The API server's certificate authority, as base64 of PEM.
    pub fn authority(&self) -> &str {
        &self.access.authority
    }

    /// A kubeconfig for an administrator, or else for the controller's service account.
    pub(super) fn kubeconfig_for(&self, admin: bool) -> Value {
        self.access.kubeconfig(if admin { &self.access.admin_token } else { &self.access.controller_token })
    }
}

impl Access {
    /// Writes the keys, certificates and tokens that the API server reads.
    fn create(folder: &Path) -> Result<Self> {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "tenon local cluster");
        let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate()?)?;
        let (server_key, accounts_key) = (rcgen::KeyPair::generate()?, rcgen::KeyPair::generate()?);
        let server = rcgen::CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?
            .signed_by(&server_key, &authority)?;

        let (admin_token, controller_token) = (secret(), secret());
        let tokens = format!(
            "{admin_token},admin,admin,system:masters\n\
             {controller_token},system:serviceaccount:{CONTROLLER_NAMESPACE}:{SERVICE_ACCOUNT},controller\n"
        );
        for (name, content) in [
            ("server.crt", server.pem()),
            ("server.key", server_key.serialize_pem()),
            ("accounts.key", accounts_key.serialize_pem()),
            ("accounts.pub", accounts_key.public_key_pem()),
            ("tokens.csv", tokens),
        ] {
            fs::write(folder.join(name), content)?;
        }
        let authority = BASE64_STANDARD.encode(authority.pem());
        Ok(Self { port: free_port()?, authority, admin_token, controller_token })
    }

    fn server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    fn kubeconfig(&self, token: &str) -> Value {
        let cluster = json!({"server": self.server(), "certificate-authority-data": self.authority});
        kubeconfig(cluster, json!({"token": token}))
    }
}

pub(crate) fn secret() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

pub(super) fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "tenon",
        "clusters": [{"name": "tenon", "cluster": cluster}],
        "users": [{"name": "tenon", "user": user}],
        "contexts": [{"name": "tenon", "context": {"cluster": "tenon", "user": "tenon"}}],
    })
}

/// A client that reads nothing but this kubeconfig, goes through no proxy and never retries.
pub(crate) async fn connect(kubeconfig: Value) -> Result<kube::Client> {
    crate::install_crypto();
    let options = kube::config::KubeConfigOptions::default();
    let mut config =
        kube::Config::from_custom_kubeconfig(serde_json::from_value(kubeconfig)?, &options).await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(config.try_into()?)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod, Secret};
    use kube::Api;

    use super::*;
    use crate::scenario::Workload;

    #[tokio::test]
    async fn the_control_plane_works_limits_the_controller_and_ends_when_dropped() {
        let cluster = LocalCluster::start().await.unwrap();
        let mut objects = Objects::new(cluster.client(), &[]);
        let mut web = Workload { name: "web".into(), ..Workload::default() }.manifest();
        web["metadata"]["namespace"] = json!("absent");
        let unknown = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}});
        let notes = objects.apply([&web, &unknown, &web]).await.unwrap();
        assert_eq!(notes, ["left out Widget one: the cluster has no such kind"]);
        web["spec"]["replica"] = json!(2);
        let misspelt = objects.apply([&web]).await.unwrap_err();
        assert!(format!("{misspelt:#}").contains("spec.replica"), "{misspelt:#}");

        // kube-controller-manager creates the pod, and kube-scheduler finds no node for it.
        let pods = Api::<Pod>::namespaced(cluster.client(), "absent");
        let refused = async {
            let has_condition =
                |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.conditions.is_some());
            while !pods.list(&Default::default()).await.unwrap().iter().any(has_condition) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(START_DEADLINE, refused).await.unwrap();

        objects.apply(&crate::rbac::objects(&[]).unwrap()).await.unwrap();
        let controller = connect(cluster.kubeconfig_for(false)).await.unwrap();
        let allowed = async {
            while Api::<Node>::all(controller.clone()).list(&Default::default()).await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(START_DEADLINE, allowed).await.unwrap();
        let secrets = Api::<Secret>::all(controller.clone()).list(&Default::default()).await;
        assert!(matches!(secrets, Err(kube::Error::Api(status)) if status.code == 403));

        let (client, folder) = (cluster.client(), cluster.folder().to_owned());
        drop(cluster);
        assert!(!folder.exists());
        assert!(client.apiserver_version().await.is_err());
    }
}
