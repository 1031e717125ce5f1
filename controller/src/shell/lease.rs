//! Reading and writing a Lease.
//!
//! Every write names the version that was read, and expiry is measured on this process's own clock
//! from when it last saw the Lease change. No two clocks are compared.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_provider_api::{Clock, SmolStr};
use tokio::time::Instant;

use super::api_server::ApiServer;
use crate::engine::{ApiError, Request, Verb};
use crate::state::Kind;

/// How long others wait for a silent holder.
const LEASE_DURATION: Duration = Duration::from_secs(15);

/// One Lease, and when this process last saw it change.
pub struct Lease {
    pub key: SmolStr,
    object: Value,
    pub changed: Instant,
    pub read: bool,
}

impl Lease {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            key: format!("{namespace}/{name}").into(),
            object: Value::Null,
            changed: Instant::now(),
            read: false,
        }
    }

    pub fn note(&mut self, object: Value) {
        if object["spec"] != self.object["spec"] {
            self.changed = Instant::now();
        }
        (self.object, self.read) = (object, true);
    }

    pub fn holder(&self) -> Option<&str> {
        let duration =
            self.object["spec"]["leaseDurationSeconds"].as_u64().map_or(LEASE_DURATION, Duration::from_secs);
        self.object["spec"]["holderIdentity"]
            .as_str()
            .filter(|holder| !holder.is_empty() && self.changed.elapsed() < duration)
    }

    pub async fn refresh(&mut self, api: &ApiServer) -> Result<(), ApiError> {
        self.note(api.get(Kind::Lease, self.key.clone()).await?);
        Ok(())
    }

    /// An empty `holder` gives the Lease up.
    pub async fn write(&mut self, api: &ApiServer, holder: &str, clock: Clock) -> Result<(), ApiError> {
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
