//! The container engine, and the other programs that the `kind` and `container` clusters drive.

mod image;

use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tokio::process::Command;

pub use image::Harness;
pub(crate) use image::Image;

/// Long enough to pull kind's node image over a slow line.
const COMMAND_DEADLINE: Duration = Duration::from_mins(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    pub(crate) fn command(self) -> Command {
        Command::new(self.program())
    }

    /// The first of `candidates` that is installed and answers.
    pub(crate) async fn find(candidates: &[Self]) -> Result<Self> {
        let mut problems = Vec::new();
        for &engine in candidates {
            if which::which(engine.program()).is_err() {
                problems.push(format!("{engine} is not on PATH"));
            } else if let Err(error) = run(engine.command().args(["ps", "--quiet"])).await {
                problems.push(format!("{engine} is not running ({error:#})"));
            } else {
                return Ok(engine);
            }
        }
        anyhow::bail!(
            "{}. Install or start it, or use `--cluster local`, which needs none",
            problems.join("; ")
        )
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.program())
    }
}

/// Finds a program, or says where to get it.
pub(crate) fn require(program: &str, instructions: &str) -> Result<PathBuf> {
    which::which(program).ok().with_context(|| format!("{program} is not on PATH; see {instructions}"))
}

/// Runs a command to its end, and returns its output. A failure quotes the end of its errors.
pub(crate) async fn run(command: &mut Command) -> Result<String> {
    let words = std::iter::once(command.as_std().get_program()).chain(command.as_std().get_args().take(2));
    let name = words.map(|word| word.display()).join(" ");
    let output =
        tokio::time::timeout(COMMAND_DEADLINE, command.stdin(Stdio::null()).kill_on_drop(true).output())
            .await
            .with_context(|| format!("`{name}` did not finish"))?
            .with_context(|| format!("cannot start `{name}`"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{name}` failed: {}", errors.trim().lines().tail(15).join("\n"));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a shell script when it is dropped, or when this process ends in any other way, SIGKILL
/// included. Containers belong to their engine, and would otherwise outlive the run.
pub(crate) struct Cleanup(Child);

impl Cleanup {
    /// The script finds `args` in `$1` and on.
    pub fn new(script: &str, args: &[&str]) -> Result<Self> {
        let waiting = std::process::Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "tenon-cleanup"])
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Self(waiting.context("cannot start /bin/sh")?))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Waiting closes the script's input first.
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleanup_waits_for_the_drop_and_keeps_its_arguments_as_text() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a b; $(false)");
        let cleanup = Cleanup::new(r#"touch -- "$1""#, &[file.to_str().unwrap()]).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        assert!(!file.exists());
        drop(cleanup);
        assert!(file.exists());
    }

    #[tokio::test]
    async fn a_failed_command_is_named_with_its_errors() {
        let error = run(Command::new("sh").args(["-c", "echo no luck >&2; exit 3"])).await.unwrap_err();
        assert!(error.to_string().ends_with("failed: no luck"), "{error}");
    }
}
