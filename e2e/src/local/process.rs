//! Child processes that cannot outlive this one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Blocks until its input closes, which happens however this process ends, SIGKILL included. It then
/// kills the children's process group, and only after that removes the folder: a live
/// kube-controller-manager puts back a directory that is removed.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _; kill -s KILL -- "-$2"; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;
/// Keeps that group in being for as long.
const GROUP_LEADER: &str = "read -r _";

/// Owns a private temporary folder and a process group, and ends both when it or this process ends.
#[derive(Debug)]
pub struct Supervisor {
    watchdog: Child,
    group_leader: Child,
    folder: tempfile::TempDir,
}

/// A child of a [`Supervisor`], with its output in a file. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("tenon-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary folder")?;
        let shell = |script: &str, arguments: &[&OsStr]| {
            Command::new("/bin/sh")
                .args(["-c", script, "tenon-watchdog"])
                .args(arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
                .context("cannot start /bin/sh")
        };
        let group_leader = shell(GROUP_LEADER, &[])?;
        let watchdog = shell(WATCHDOG, &[folder.path().as_ref(), group_leader.id().to_string().as_ref()])?;
        Ok(Self { watchdog, group_leader, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A command that inherits only `PATH` and has the folder as its home, so that it can find
    /// neither the user's kubeconfig nor their cloud credentials.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.folder())
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    /// Starts a command, which appends its output to `NAME.log` in the folder.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log = self.folder().join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(self.group_leader.id().cast_signed())
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Process { child, log })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Waiting closes the watchdog's input first.
        let _ = self.watchdog.wait();
        let _ = self.group_leader.wait();
    }
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> &Path {
        &self.log
    }

    /// The last lines of its output.
    pub fn tail(&self, lines: usize) -> String {
        let bytes = fs::read(&self.log).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let all: Vec<_> = text.lines().collect();
        all[all.len().saturating_sub(lines)..].join("\n")
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Sends SIGTERM and waits. `None` means that it took too long and was killed.
    pub async fn terminate(mut self, patience: Duration) -> Option<ExitStatus> {
        if self.exit_status().is_none() {
            let _ = kill(Pid::from_raw(self.id().cast_signed()), Signal::SIGTERM);
        }
        let deadline = tokio::time::Instant::now() + patience;
        while self.exit_status().is_none() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.exit_status()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A free loopback port for a child to bind. It is below the range that the kernel hands out, so
/// no outgoing connection can take it in the meantime.
pub fn free_port() -> Result<u16> {
    std::iter::repeat_with(|| rand::random_range(20_000..32_000))
        .take(100)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no loopback port is free")
}
