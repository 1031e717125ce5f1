//! The probes. They answer from what is known, and never wait on the cloud or the API server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use parking_lot::Mutex;
use tenon_provider_api::CloudProvider;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::state::Kind;

/// A little longer than a provider may take, so that its own, better message comes first.
const CHECK_DEADLINE: Duration = Duration::from_millis(4500);
const HEALTHY_INTERVAL: Duration = Duration::from_secs(30);
const FAILING_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Health {
    known: Mutex<Known>,
    doubt: Notify,
}

#[derive(Default)]
struct Known {
    synced: bool,
    watch_problem: Option<String>,
    /// Since when each silent watch has been so, and why.
    silent: BTreeMap<Kind, (Instant, String)>,
    /// Another autoscaler, which keeps this one from leading.
    rival: Option<String>,
    cloud: Cloud,
}

#[derive(Clone, Default)]
pub enum Cloud {
    #[default]
    Unchecked,
    Reachable,
    Failing {
        since: Instant,
        why: String,
    },
}

impl Health {
    pub fn note_synced(&self) {
        self.known.lock().synced = true;
    }

    pub fn is_synced(&self) -> bool {
        self.known.lock().synced
    }

    pub fn note_watch_problem(&self, problem: String) {
        self.known.lock().watch_problem = Some(problem);
    }

    pub fn note_silent(&self, kind: Kind, why: String) {
        self.known.lock().silent.entry(kind).or_insert((Instant::now(), String::new())).1 = why;
    }

    pub fn note_caught_up(&self, kind: Kind) {
        self.known.lock().silent.remove(&kind);
    }

    pub fn has_silent_watch(&self) -> bool {
        !self.known.lock().silent.is_empty()
    }

    pub fn note_rival(&self, rival: Option<String>) {
        self.known.lock().rival = rival;
    }

    /// Since when this replica has been cut off from the cloud, or from changes in the cluster.
    pub fn impaired_since(&self) -> Option<Instant> {
        let known = self.known.lock();
        let cloud = if let Cloud::Failing { since, .. } = known.cloud { Some(since) } else { None };
        known.silent.values().map(|(since, _)| *since).chain(cloud).min()
    }

    pub fn cloud(&self) -> Cloud {
        self.known.lock().cloud.clone()
    }

    /// Some call could not reach the cloud, so the next check should not wait.
    pub fn doubt_cloud(&self) {
        self.doubt.notify_one();
    }

    fn readiness(&self) -> (StatusCode, String) {
        let known = self.known.lock();
        let cluster = (!known.synced)
            .then(|| known.watch_problem.as_deref().unwrap_or("the cluster has not been read yet"));
        let cloud = match &known.cloud {
            Cloud::Unchecked => Some("the cloud has not answered yet"),
            Cloud::Reachable => None,
            Cloud::Failing { why, .. } => Some(why.as_str()),
        };
        let silent = known.silent.values().filter(|_| known.synced).map(|(_, why)| why.as_str());
        let problems: Vec<&str> =
            cloud.into_iter().chain(cluster).chain(silent).chain(known.rival.as_deref()).collect();
        match problems.as_slice() {
            [] => (StatusCode::OK, "ok\n".into()),
            _ => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", problems.join("\n"))),
        }
    }

    pub fn probes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async move || self.readiness()))
    }

    pub async fn check_cloud(&self, provider: &dyn CloudProvider) {
        let mut last_logged: Option<(Instant, String)> = None;
        loop {
            let problem = match timeout(CHECK_DEADLINE, provider.check()).await {
                Ok(checked) => checked.err().map(|error| error.message),
                Err(_) => Some(format!("the cloud's API is slow: it gave no answer in {CHECK_DEADLINE:?}")),
            };
            let Some(why) = problem else {
                if last_logged.take().is_some() {
                    tracing::info!("the cloud answers again");
                }
                self.known.lock().cloud = Cloud::Reachable;
                sleep(FAILING_INTERVAL).await;
                _ = timeout(HEALTHY_INTERVAL - FAILING_INTERVAL, self.doubt.notified()).await;
                continue;
            };
            if last_logged
                .as_ref()
                .is_none_or(|(at, logged)| *logged != why || at.elapsed() > HEALTHY_INTERVAL)
            {
                tracing::error!("not ready: {why}");
                last_logged = Some((Instant::now(), why.clone()));
            }
            let since = if let Cloud::Failing { since, .. } = self.cloud() { since } else { Instant::now() };
            self.known.lock().cloud = Cloud::Failing { since, why };
            sleep(FAILING_INTERVAL).await;
        }
    }
}
