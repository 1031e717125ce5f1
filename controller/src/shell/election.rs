//! Leader election on Karpenter's Lease, so that the two never act at once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_provider_api::Clock;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::api_server::ApiServer;
use super::health::{Cloud, Health};
use super::lease::Lease;
use super::rivals::Rivals;
use crate::engine::ApiError;

/// How long a leader that cannot renew may go on acting. Others wait longer.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const STANDBY_INTERVAL: Duration = Duration::from_secs(1);
const ROUND_DEADLINE: Duration = Duration::from_secs(8);
const COMPLAINT_INTERVAL: Duration = Duration::from_mins(1);

/// Standbys that can reach the cloud and watch the cluster keep renewing this second Lease.
const STANDBY_LEASE: &str = "tenon-standby";
const ADVERTISE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a leader is cut off from either before it yields, and leads before it may.
const YIELD_AFTER: Duration = Duration::from_secs(30);

/// Whether this process may act, shared with everything that does.
#[derive(Default)]
pub struct Leadership {
    term: Mutex<Option<Term>>,
    pub changed: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// Tells one unbroken term from the next.
    pub began: Instant,
    /// `None` without an election.
    pub deadline: Option<Instant>,
}

impl Leadership {
    pub fn term(&self) -> Option<Term> {
        self.term.lock().filter(|term| term.deadline.is_none_or(|deadline| Instant::now() < deadline))
    }

    pub fn lead_until(&self, deadline: Option<Instant>) {
        let began = self.term().map_or_else(Instant::now, |term| term.began);
        *self.term.lock() = Some(Term { began, deadline });
        self.changed.notify_one();
    }

    fn step_down(&self) {
        if self.term.lock().take().is_some() {
            self.changed.notify_one();
        }
    }
}

pub struct Election {
    api: ApiServer,
    clock: Clock,
    identity: String,
    leadership: Arc<Leadership>,
    health: Arc<Health>,
    lease: Lease,
    standbys: Lease,
    rivals: Rivals,
    /// When a rival was last logged.
    complained: Option<Instant>,
}

impl Election {
    pub fn new(
        api: ApiServer,
        clock: Clock,
        identity: String,
        leadership: Arc<Leadership>,
        health: Arc<Health>,
        namespace: &str,
        name: &str,
    ) -> Self {
        let (lease, standbys) = (Lease::new(namespace, name), Lease::new(namespace, STANDBY_LEASE));
        let rivals = Rivals::new(namespace, name);
        Self { api, clock, identity, leadership, health, lease, standbys, rivals, complained: None }
    }

    pub async fn run(&mut self) {
        loop {
            // Only a warm replica stands, so that a new leader can act at once.
            if !self.health.is_synced() {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            match timeout(ROUND_DEADLINE, self.round()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) if error.is_conflict() => {}
                Ok(Err(error)) => tracing::error!(%error, "cannot take part in leader election"),
                Err(_) => tracing::error!("cannot take part in leader election: the API server is slow"),
            }
            let renewed = self.leadership.term().is_some() && self.lease.read;
            sleep(if renewed { RENEW_INTERVAL } else { STANDBY_INTERVAL }).await;
        }
    }

    async fn round(&mut self) -> Result<(), ApiError> {
        let term = self.leadership.term();
        if term.is_none() || !self.lease.read {
            self.lease.refresh(&self.api).await?;
        }
        if self.lease.holder().is_some_and(|holder| holder != self.identity) {
            self.leadership.step_down();
            self.health.note_rival(None);
            return self.advertise().await;
        }
        if let Some(since) = self.health.impaired_since()
            && self.standbys.refresh(&self.api).await.is_ok()
            && self.standbys.holder().is_some_and(|standby| standby != self.identity)
            && term.is_none_or(|term| since.max(term.began).elapsed() > YIELD_AFTER)
        {
            if term.is_some() {
                tracing::warn!("yielding to a standby that can reach the cloud and watch the cluster");
                self.resign().await;
            }
            return Ok(());
        }
        if term.is_none() && self.has_rival().await? {
            return Ok(());
        }
        let asked = Instant::now();
        self.lease.write(&self.api, &self.identity, self.clock).await?;
        if self.lease.holder() == Some(&self.identity) {
            self.leadership.lead_until(Some(asked + RENEW_DEADLINE));
        }
        // A leader looks only once it has renewed, so that a slow answer does not cost it the Lease.
        if term.is_some() && self.has_rival().await? {
            self.resign().await;
        }
        Ok(())
    }

    async fn has_rival(&mut self) -> Result<bool, ApiError> {
        let rival = self.rivals.find(&self.api, self.clock).await?.map(|rival| {
            format!("not leading, because {rival}; stop that controller, or run Tenon in its namespace")
        });
        self.health.note_rival(rival.clone());
        let Some(rival) = rival else { return Ok(false) };
        if self.complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            tracing::error!("{rival}");
            self.complained = Some(Instant::now());
        }
        Ok(true)
    }

    async fn advertise(&mut self) -> Result<(), ApiError> {
        let is_due = !self.standbys.read || self.standbys.changed.elapsed() >= ADVERTISE_INTERVAL;
        if is_due && matches!(self.health.cloud(), Cloud::Reachable) && !self.health.has_silent_watch() {
            self.standbys.refresh(&self.api).await?;
            self.standbys.write(&self.api, &self.identity, self.clock).await?;
        }
        Ok(())
    }

    /// Hands over at once, if this process holds the Lease.
    pub async fn resign(&mut self) {
        self.leadership.step_down();
        let release = async {
            self.lease.refresh(&self.api).await?;
            if self.lease.holder() == Some(&self.identity) {
                self.lease.write(&self.api, "", self.clock).await?;
            }
            Ok::<_, ApiError>(())
        };
        if !matches!(timeout(ROUND_DEADLINE, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease, so the next leader waits for it to expire");
        }
    }
}
