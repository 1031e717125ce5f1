//! The operator's file: machines, their types, and the commands that switch them.
//!
//! Commands are kept here and not in the node class, so that the right to edit a Kubernetes
//! object is not the right to run programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;
use tenon_provider_api::{ErrorKind, ProviderError, Resources, Step};

const COMMAND_LIMIT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub commands: Commands,
    pub state_folder: PathBuf,
    pub types: BTreeMap<String, MachineType>,
    /// Each machine's type, by its name.
    pub machines: BTreeMap<String, String>,
    #[serde(skip)]
    folder: PathBuf,
}

/// Programs with their arguments. Each must be safe to repeat.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Commands {
    /// Returns once `status` no longer says `off`. The machine may take minutes more to boot.
    pub power_on: Vec<String>,
    pub power_off: Vec<String>,
    /// Prints `on` or `off`.
    pub status: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MachineType {
    pub capacity: Resources,
    /// What the kubelet holds back from pods.
    #[serde(default)]
    pub reserved: Resources,
    pub price_per_hour: f64,
    pub arch: Option<String>,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let mut config: Self = tenon_controller::manifest::read_typed(path)?;
        let file = path.display();
        for (machine, kind) in &config.machines {
            ensure!(config.types.contains_key(kind), "{file}: {machine} is a {kind}, which `types` lacks");
        }
        for name in config.machines.keys().chain(config.types.keys()) {
            let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
            let valid = plain && (1..64).contains(&name.len()) && name.trim_matches(['-', '.']) == name;
            ensure!(
                valid,
                "{file}: {name:?} is not a name; use letters and digits, with - or . between them"
            );
        }
        for (name, kind) in &config.types {
            let sized = ["cpu", "memory", "pods"].iter().all(|resource| kind.capacity.get(resource) > 0);
            ensure!(sized, "{file}: the capacity of {name} needs cpu, memory and pods");
        }
        let Commands { power_on, power_off, status } = &config.commands;
        ensure!(
            [power_on, power_off, status].iter().all(|words| !words.is_empty()),
            "{file}: a command is empty"
        );
        ensure!(!config.machines.is_empty(), "{file}: `machines` is empty");
        config.folder = std::path::absolute(path)?.with_file_name("");
        config.state_folder = config.folder.join(&config.state_folder);
        Ok(config)
    }

    /// Runs a command for one machine, without a shell, and returns what it prints.
    pub async fn run(
        &self,
        words: &[String],
        machine: &str,
        env: &[(&str, &str)],
    ) -> Result<String, ProviderError> {
        let mut command = tokio::process::Command::new(&words[0]);
        command.args(&words[1..]).arg(machine).envs(env.iter().copied()).current_dir(&self.folder);
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let cause = match tokio::time::timeout(COMMAND_LIMIT, output).await {
            Ok(Ok(output)) if output.status.success() => {
                return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
            }
            Ok(Ok(output)) => {
                format!("{}: {:.300}", output.status, String::from_utf8_lossy(&output.stderr).trim())
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {COMMAND_LIMIT:?}"),
        };
        // Arguments may hold a password, so only the program is named.
        let message = format!("{} failed for {machine}: {cause}", words[0]);
        Err(ProviderError::new(ErrorKind::Unreachable(Step::Connect), message))
    }

    pub async fn is_on(&self, machine: &str) -> Result<bool, ProviderError> {
        match self.run(&self.commands.status, machine, &[]).await?.as_str() {
            "on" => Ok(true),
            "off" => Ok(false),
            other => {
                let message =
                    format!("the status command printed {other:.40} for {machine}; print on or off");
                Err(ProviderError::new(ErrorKind::BadConfiguration, message))
            }
        }
    }
}
