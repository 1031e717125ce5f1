//! The controller under test, as child processes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::process::{Process, free_port};

/// A controller's program, and what it needs.
///
/// It is configured through Karpenter's variables, and inherits only `PATH`.
#[derive(Clone, Debug)]
pub struct ControllerCommand {
    /// What reports call it.
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    /// A scenario's own settings override these.
    pub env: BTreeMap<String, String>,
    pub crds: Vec<Value>,
    pub cloud: CloudAccess,
    /// Runs as a cluster administrator, and not under the rules that Tenon's chart grants.
    pub admin: bool,
}

/// How a controller finds its cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudAccess {
    /// It takes `--dns-server`, and looks the fake cloud's host names up there.
    FakeByName,
    /// It is given the fake cloud's address, so DNS faults do not touch it.
    FakeByAddress,
    /// It has a cloud of its own.
    Own,
}

impl ControllerCommand {
    /// `tenon controller`.
    pub fn tenon(program: impl Into<PathBuf>, crds: Vec<Value>) -> Self {
        Self {
            name: "tenon".to_owned(),
            args: vec!["controller".to_owned()],
            cloud: CloudAccess::FakeByName,
            ..Self::other(program, crds)
        }
    }

    /// Stock Karpenter for AWS. It listens on every interface.
    pub fn karpenter(program: impl Into<PathBuf>, crds: Vec<Value>) -> Self {
        Self {
            name: "karpenter".to_owned(),
            cloud: CloudAccess::FakeByAddress,
            admin: true,
            ..Self::other(program, crds)
        }
    }

    /// Another provider's controller.
    pub fn other(program: impl Into<PathBuf>, crds: Vec<Value>) -> Self {
        let (args, env) = Default::default();
        let program: PathBuf = program.into();
        let name = program.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Self { name, program, args, env, crds, cloud: CloudAccess::Own, admin: false }
    }
}

/// One replica's place, which outlasts its processes as a pod outlasts its containers.
pub(super) struct Slot {
    pub name: String,
    pub process: Option<Process>,
    pub default_ports: Ports,
    /// The ports of the latest process.
    pub ports: Ports,
    log: Option<BufReader<File>>,
}

#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub metrics: u16,
    pub health: u16,
}

impl Slot {
    pub fn new(index: u32) -> Result<Self> {
        let ports = Ports { metrics: free_port()?, health: free_port()? };
        Ok(Self {
            name: format!("controller-{index}"),
            process: None,
            default_ports: ports,
            ports,
            log: None,
        })
    }

    /// The replica's own variables. A scenario's ports take the place of the default ones.
    pub fn configure(&mut self, env: &BTreeMap<String, String>) -> Result<[(&'static str, String); 3]> {
        let port = |name: &str, default: u16| {
            env.get(name)
                .map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} is `{text}`")))
        };
        self.ports = Ports {
            metrics: port("METRICS_PORT", self.default_ports.metrics)?,
            health: port("HEALTH_PROBE_PORT", self.default_ports.health)?,
        };
        Ok([
            ("POD_NAME", self.name.clone()),
            ("METRICS_PORT", self.ports.metrics.to_string()),
            ("HEALTH_PROBE_PORT", self.ports.health.to_string()),
        ])
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    pub fn kubeconfig_path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.kubeconfig", self.name))
    }

    pub fn log_path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.log", self.name))
    }

    /// The whole lines that were logged since the last call.
    pub fn read_log(&mut self, folder: &Path) -> Result<Vec<String>> {
        if self.log.is_none() {
            self.log = File::open(self.log_path(folder)).ok().map(BufReader::new);
        }
        let mut lines = Vec::new();
        while let Some(log) = &mut self.log {
            let mut line = Vec::new();
            let length = log.read_until(b'\n', &mut line)?;
            if line.pop() != Some(b'\n') {
                Seek::seek_relative(log, -i64::try_from(length)?)?;
                break;
            }
            lines.push(String::from_utf8_lossy(&line).into_owned());
        }
        Ok(lines)
    }
}
