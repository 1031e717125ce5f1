//! The `container` cluster: the `local` control plane and the fake cloud in containers, through
//! testcontainers. The controller stays a child process.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::json;
use testcontainers::bollard::models::PortBinding;
use testcontainers::core::{ContainerPort, IntoContainerPort};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::sync::Mutex;

use crate::cloud::{self, CloudControl};
use crate::engine::{Cleanup, Engine, Harness, Image};
use crate::harness::{Backend, Environment, Need};
use crate::local::{
    ControllerCommand, Launcher, LocalBackend, LocalCluster, Program, Sandbox, ServedCloud, binaries,
    free_port, secret,
};
use crate::scenario::Scenario;

const CLOUD: &str = "fake-cloud";
const LABEL: &str = "sh.tenon.run";
const FOLLOW: &str = r#"docker logs --follow "$1"; exit "$(docker wait "$1")""#;
const REMOVE: &str = r#"docker ps --all --quiet --filter "label=$1" | xargs docker rm --force"#;

pub struct ContainerBackend {
    command: ControllerCommand,
    images: Images,
}

#[derive(Clone)]
struct Images {
    control_plane: Image,
    cloud: Image,
}

impl ContainerBackend {
    /// Builds the two images, unless Docker has them.
    pub async fn new(command: ControllerCommand, harness: &Harness) -> Result<Self> {
        let engine = Engine::find(&[Engine::Docker]).await?;
        let mut programs = Vec::new();
        for name in binaries::CONTROL_PLANE {
            programs.push((name, binaries::for_linux(name).await?));
        }
        let cloud = harness.image(engine).await?;
        let control_plane = harness.image_with(engine, "tenon-control-plane", &programs).await?;
        Ok(Self { command, images: Images { control_plane, cloud } })
    }
}

#[async_trait]
impl Backend for ContainerBackend {
    fn name(&self) -> &'static str {
        "container"
    }

    fn supports(&self, need: Need) -> bool {
        LocalBackend::new(self.command.clone()).supports(need)
    }

    async fn start(&self, scenario: &Scenario, seed: u64) -> Result<Box<dyn Environment>> {
        let (port, dns_port) = (free_port()?, free_port()?);
        let containers =
            Containers::new(self.images.clone(), vec![port.tcp(), dns_port.tcp(), dns_port.udp()])?;
        let cluster =
            LocalCluster::launched_by(Box::new(containers), scenario.profile, &self.command.crds).await?;

        fs::write(cluster.folder().join("world.json"), json!(cloud::world_of(scenario)).to_string())?;
        let token = secret();
        let args = [
            "cloud",
            "--kubeconfig=kubeconfig",
            "--world=world.json",
            &format!("--listen=0.0.0.0:{port}"),
            &format!("--dns-listen=0.0.0.0:{dns_port}"),
            &format!("--profile={}", scenario.profile.name()),
            &format!("--seed={seed}"),
        ];
        cluster.run(&Program { name: CLOUD, args: &args, env: &[("TENON_FAKE_TOKEN", &token)] }).await?;
        let control = CloudControl::over_http(&format!("http://127.0.0.1:{port}"), Some(token))?;
        let deadline = tokio::time::Instant::now() + Duration::from_mins(1);
        while let Err(error) = control.launch_templates().await {
            cluster.check()?;
            ensure!(tokio::time::Instant::now() < deadline, "the fake cloud did not start: {error:#}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }

        let cloud =
            ServedCloud { control, port, dns: Some((Ipv4Addr::LOCALHOST, dns_port).into()), kubelets: None };
        Ok(Box::new(Sandbox::around(cluster, Some(cloud), self.command.clone(), scenario).await?))
    }
}

/// Unprivileged containers that share the first one's network, as a pod's do. Each port is published on
/// loopback under its own number, so one kubeconfig works both inside and outside.
struct Containers {
    images: Images,
    cloud_ports: Vec<ContainerPort>,
    run: String,
    started: Mutex<Vec<ContainerAsync<GenericImage>>>,
    /// testcontainers removes them when they are dropped, but not when this process is killed.
    _removal: Cleanup,
}

impl Containers {
    fn new(images: Images, cloud_ports: Vec<ContainerPort>) -> Result<Self> {
        let run = secret();
        let _removal = Cleanup::new(REMOVE, &[&format!("{LABEL}={run}")])?;
        Ok(Self { images, cloud_ports, run, started: Mutex::default(), _removal })
    }
}

#[async_trait]
impl Launcher for Containers {
    fn bind_address(&self) -> &'static str {
        "0.0.0.0"
    }

    async fn launch(&self, cluster: &LocalCluster, program: &Program<'_>) -> Result<Command> {
        let (Image { repository, tag }, entry_point) = match program.name {
            CLOUD => (&self.images.cloud, "tenon"),
            name => (&self.images.control_plane, name),
        };
        let mut request = GenericImage::new(repository, tag)
            .with_entrypoint(entry_point)
            .with_cmd(program.args.iter().copied())
            .with_label(LABEL, &self.run)
            .with_working_dir("/cluster")
            .with_user("0")
            .with_cap_drop("ALL");
        for &(name, value) in program.env {
            request = request.with_env_var(name, value);
        }
        for entry in fs::read_dir(cluster.folder())? {
            let path = entry?.path();
            if let Some(name) =
                path.file_name().filter(|_| path.extension().is_none_or(|ending| ending != "log"))
            {
                request = request.with_copy_to(format!("/cluster/{}", name.display()), fs::read(&path)?);
            }
        }

        let mut started = self.started.lock().await;
        if let Some(first) = started.first() {
            request = request.with_network(format!("container:{}", first.id()));
        } else {
            for &port in self.cloud_ports.iter().chain([&cluster.port().tcp()]) {
                request = request.with_mapped_port(port.as_u16(), port);
            }
            request = request.with_host_config_modifier(|host| {
                let bindings =
                    host.port_bindings.iter_mut().flat_map(|ports| ports.values_mut().flatten().flatten());
                bindings.for_each(|binding: &mut PortBinding| binding.host_ip = Some("127.0.0.1".to_owned()));
            });
        }
        let container = request.start().await.with_context(|| format!("cannot start {}", program.name))?;
        let mut log = Command::new("/bin/sh");
        log.args(["-c", FOLLOW, "tenon-follow", container.id()]);
        started.push(container);
        Ok(log)
    }
}
