//! Leader election on Karpenter's Lease, so that the two never act at once.
//!
//! Every write to the Lease names the version that was read, and expiry is measured on this
//! process's own clock from when it last saw the Lease change. No two clocks are compared.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon_provider_api::{Clock, SmolStr};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::api_server::ApiServer;
use super::health::{Cloud, Health};
use crate::engine::{ApiError, Request, Verb};
use crate::state::Kind;

/// How long others wait for a silent leader, and the shorter time for which it may go on acting.
const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const STANDBY_INTERVAL: Duration = Duration::from_secs(1);
const ROUND_DEADLINE: Duration = Duration::from_secs(8);

/// Standbys that can reach the cloud keep renewing this second Lease.
const STANDBY_LEASE: &str = "tenon-standby";
const ADVERTISE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a leader is cut off from the cloud before it yields, and leads before it may.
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

/// One Lease, and when this process last saw it change.
struct Lease {
    key: SmolStr,
    object: Value,
    changed: Instant,
    read: bool,
}

impl Lease {
    fn new(namespace: &str, name: &str) -> Self {
        Self {
            key: format!("{namespace}/{name}").into(),
            object: Value::Null,
            changed: Instant::now(),
            read: false,
        }
    }

    fn note(&mut self, object: Value) {
        if object["spec"] != self.object["spec"] {
            self.changed = Instant::now();
        }
        (self.object, self.read) = (object, true);
    }

    fn holder(&self) -> Option<&str> {
        let duration =
            self.object["spec"]["leaseDurationSeconds"].as_u64().map_or(LEASE_DURATION, Duration::from_secs);
        self.object["spec"]["holderIdentity"]
            .as_str()
            .filter(|holder| !holder.is_empty() && self.changed.elapsed() < duration)
    }

    async fn refresh(&mut self, api: &ApiServer) -> Result<(), ApiError> {
        self.note(api.get(Kind::Lease, self.key.clone()).await?);
        Ok(())
    }

    /// An empty `holder` gives the Lease up.
    async fn write(&mut self, api: &ApiServer, holder: &str, clock: Clock) -> Result<(), ApiError> {
        let now = format!("{:.6}", clock.now());
        let seconds = if holder.is_empty() { 1 } else { LEASE_DURATION.as_secs() };
        let mut spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now});
        if !holder.is_empty() && self.object["spec"]["holderIdentity"] != holder {
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] =
                self.object["spec"]["leaseTransitions"].as_u64().map_or(0, |count| count + 1).into();
        }
        let verb = match &self.object["metadata"]["resourceVersion"] {
            Value::Null => {
                Verb::Create(json!({"metadata": {"name": self.key.rsplit('/').next()}, "spec": spec}))
            }
            version => Verb::Patch(json!({"metadata": {"resourceVersion": version}, "spec": spec})),
        };
        self.read = false;
        self.note(api.send(Request { kind: Kind::Lease, key: self.key.clone(), verb }).await?);
        Ok(())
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
        Self { api, clock, identity, leadership, health, lease, standbys }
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
            return self.advertise().await;
        }
        if let Cloud::Failing { since, .. } = self.health.cloud()
            && self.standbys.refresh(&self.api).await.is_ok()
            && self.standbys.holder().is_some_and(|standby| standby != self.identity)
            && term.is_none_or(|term| since.max(term.began).elapsed() > YIELD_AFTER)
        {
            if term.is_some() {
                tracing::warn!("yielding to a standby that can reach the cloud");
                self.resign().await;
            }
            return Ok(());
        }
        let asked = Instant::now();
        self.lease.write(&self.api, &self.identity, self.clock).await?;
        if self.lease.holder() == Some(&self.identity) {
            self.leadership.lead_until(Some(asked + RENEW_DEADLINE));
        }
        Ok(())
    }

    async fn advertise(&mut self) -> Result<(), ApiError> {
        let is_due = !self.standbys.read || self.standbys.changed.elapsed() >= ADVERTISE_INTERVAL;
        if is_due && matches!(self.health.cloud(), Cloud::Reachable) {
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
