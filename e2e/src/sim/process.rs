//! One replica of the controller, as a task.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::body::{Body, to_bytes};
use parking_lot::Mutex;
use tenon_controller::{Controller, Options};
use tenon_provider_api::Clock;
use tenon_provider_fake::FakeCloud;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;

use super::Simulator;
use crate::harness::{ProbeReply, Stop};

/// What a provider is made from, each time that a replica starts.
pub struct Setup {
    /// The variables that the process would have had.
    pub env: BTreeMap<String, String>,
    pub cloud: FakeCloud,
    pub clock: Clock,
    pub web_identity: bool,
}

impl Setup {
    /// Reads settings from [`Self::env`], and none from the real environment.
    pub fn options<T: clap::Args>(&self) -> Result<T> {
        let command = T::augment_args(clap::Command::new("controller").no_binary_name(true));
        let flags = command.get_arguments().filter_map(|argument| {
            let value = self.env.get(argument.get_env()?.to_str()?)?;
            Some(format!("--{}={value}", argument.get_long()?))
        });
        let flags: Vec<_> = flags.collect();
        let matches = command.mut_args(|argument| argument.env(None)).try_get_matches_from(flags);
        matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
            let text = error.to_string();
            anyhow!(
                "the controller's settings: {}",
                text.lines().next().unwrap_or_default().trim_start_matches("error: ")
            )
        })
    }
}

pub struct Process {
    seed: u64,
    pub endpoints: Endpoints,
    terminate: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Process {
    pub fn start(simulator: &Simulator, setup: &Setup, client: kube::Client, seed: u64) -> Result<Self> {
        let provider = (simulator.provider)(setup)?;
        let controller = Controller::new(setup.options::<Options>()?)
            .simulated(setup.clock, seed)
            .with_ca_bundle(Some(setup.cloud.world().cluster.certificate_authority));
        let endpoints = Endpoints(controller.probes().merge(controller.metrics()).with_state(()));
        let terminate = CancellationToken::new();
        let task = tokio::spawn(controller.run(client, provider, terminate.clone().cancelled_owned()));
        Ok(Self { seed, endpoints, terminate, task: AbortOnDropHandle::new(task) })
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// Whether this is the process that a Lease's `holderIdentity` names.
    pub fn is(&self, holder: &str) -> bool {
        holder.ends_with(&format!("{:016x}", self.seed))
    }

    pub async fn stop(self, how: Stop) {
        match how {
            Stop::Gracefully => self.terminate.cancel(),
            Stop::Kill => self.task.abort(),
        }
        let _ = self.task.await;
    }
}

#[derive(Clone)]
pub struct Endpoints(Router);

impl Endpoints {
    pub async fn get(self, path: &str) -> Result<ProbeReply> {
        let reply = self.0.oneshot(http::Request::get(path).body(Body::empty())?).await?;
        let status = reply.status().as_u16();
        let body = to_bytes(reply.into_body(), usize::MAX).await?;
        Ok(ProbeReply { status, body: String::from_utf8_lossy(&body).into_owned() })
    }
}

/// What the replicas have logged. Clones share it.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>, Arc<OnceLock<Clock>>);

impl Log {
    /// The clock that stamps the lines. It can be made only once the runtime has started.
    pub fn set_clock(&self, clock: Clock) {
        let _ = self.1.set(clock);
    }

    /// Writes the controller's JSON lines here.
    pub fn subscriber(&self, level: Level) -> impl Subscriber + Send + Sync + use<> {
        let log = self.clone();
        let lines = fmt::layer().json().flatten_event(true).with_span_list(false).with_current_span(false);
        let targets = [("tenon", level.into()), ("tenon_provider_fake", LevelFilter::OFF)];
        tracing_subscriber::registry()
            .with(lines.with_timer(self.clone()).with_writer(move || log.clone()))
            .with(Targets::new().with_targets(targets).with_default(Level::ERROR))
    }

    pub fn take_lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&std::mem::take(&mut *self.0.lock())).lines().map(Into::into).collect()
    }
}

impl FormatTime for Log {
    fn format_time(&self, writer: &mut fmt::format::Writer<'_>) -> std::fmt::Result {
        self.1.get().map_or(Ok(()), |clock| write!(writer, "{:.3}", clock.now()))
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
