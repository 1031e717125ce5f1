//! Autoscalers that hold a Lease of our name in another namespace, and so would act beside us.
//!
//! Anyone who may edit a namespace can write such a Lease. So its holder counts only if it is a pod
//! that may create NodeClaims, which no tenant can grant.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tenon_provider_api::Clock;
use tokio::time::Instant;

use super::api_server::ApiServer;
use super::lease::Lease;
use crate::engine::ApiError;
use crate::state::Kind;
use crate::time::after;

/// No clock is this far out, so an older Lease need not be watched until it expires.
const ABANDONED: Duration = Duration::from_mins(10);
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);
/// However many Leases tenants write, a round of the election stays short.
const MOST_CHECKS: usize = 4;

pub struct Rivals {
    own_namespace: String,
    name: String,
    /// By namespace.
    leases: BTreeMap<String, Foreign>,
    warned: bool,
}

struct Foreign {
    lease: Lease,
    /// When its holder's rights were last looked up.
    checked: Option<Instant>,
    is_autoscaler: bool,
}

impl Rivals {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { own_namespace: namespace.into(), name: name.into(), leases: BTreeMap::new(), warned: false }
    }

    /// Who holds which Lease, if there is a rival.
    pub async fn find(&mut self, api: &ApiServer, clock: Clock) -> Result<Option<String>, ApiError> {
        let listed = match api.list_named(Kind::Lease, &self.name).await {
            Err(error) if error.is_forbidden() => {
                if !std::mem::replace(&mut self.warned, true) {
                    tracing::warn!(%error, "cannot look for a Karpenter in other namespaces");
                }
                return Ok(None);
            }
            listed => listed?,
        };
        self.note(listed, clock.now());

        let is_due = |it: &Foreign| it.checked.is_none_or(|at| at.elapsed() >= RECHECK_INTERVAL);
        let held = self.leases.iter_mut().filter(|(_, it)| it.lease.holder().is_some() && is_due(it));
        let mut due: Vec<_> = held.collect();
        due.sort_by_key(|(_, it)| it.checked);
        for (namespace, foreign) in due.into_iter().take(MOST_CHECKS) {
            let holder = foreign.lease.holder().unwrap_or_default();
            foreign.is_autoscaler = match may_create_claims(api, namespace, holder).await {
                // Two autoscalers at once are worse than none.
                Err(error) if error.is_forbidden() => {
                    tracing::warn!(%error, "cannot check who holds the Lease {}", foreign.lease.key);
                    true
                }
                verdict => verdict?,
            };
            foreign.checked = Some(Instant::now());
        }
        let mut rivals = self.leases.values().filter(|it| it.is_autoscaler).map(|it| &it.lease);
        Ok(rivals.find_map(|lease| Some(format!("{} holds the Lease {}", lease.holder()?, lease.key))))
    }

    fn note(&mut self, listed: Vec<Value>, now: Timestamp) {
        let mut known = std::mem::take(&mut self.leases);
        for object in listed {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
            let renewed =
                object["spec"]["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
            if namespace != self.own_namespace && renewed.is_none_or(|at| after(at, ABANDONED) > now) {
                let new = || Foreign {
                    lease: Lease::new(&namespace, &self.name),
                    checked: None,
                    is_autoscaler: false,
                };
                let mut foreign = known.remove(&namespace).unwrap_or_else(new);
                foreign.lease.note(object);
                self.leases.insert(namespace, foreign);
            }
        }
    }
}

/// A holder is `HOST_ID`, where the host is its pod's name or, on the host's network, its node's.
async fn may_create_claims(api: &ApiServer, namespace: &str, holder: &str) -> Result<bool, ApiError> {
    let host = holder.split('_').next().unwrap_or_default();
    if !(1..=253).contains(&host.len())
        || !host.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
    {
        return Ok(false);
    }
    let mut pods = api.pods_in(namespace, "metadata.name", host).await?;
    if pods.is_empty() {
        pods = api.pods_in(namespace, "spec.hostNetwork", "true").await?;
    }
    let accounts: BTreeSet<_> =
        pods.iter().map(|pod| pod["spec"]["serviceAccountName"].as_str().unwrap_or("default")).collect();
    for account in accounts {
        if api.may_create(namespace, account, Kind::NodeClaim).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
