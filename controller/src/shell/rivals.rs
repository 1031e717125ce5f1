//! Controllers that hold a Lease of our name in another namespace, and so would act beside us.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::Clock;

use super::api_server::ApiServer;
use super::lease::Lease;
use crate::engine::ApiError;
use crate::state::Kind;
use crate::time::after;

/// No clock is this far out, so an older Lease need not be watched until it expires.
const ABANDONED: Duration = Duration::from_mins(10);

pub struct Rivals {
    own_namespace: String,
    name: String,
    /// By namespace.
    leases: BTreeMap<String, Lease>,
    warned: bool,
}

impl Rivals {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { own_namespace: namespace.into(), name: name.into(), leases: BTreeMap::new(), warned: false }
    }

    /// Who holds which Lease, if there is a rival.
    pub async fn find(&mut self, api: &ApiServer, clock: Clock) -> Result<Option<String>, ApiError> {
        let listed = match api.list_named(Kind::Lease, &self.name).await {
            Err(error) if error.status == Some(403) => {
                if !std::mem::replace(&mut self.warned, true) {
                    tracing::warn!(%error, "cannot look for a Karpenter in other namespaces");
                }
                return Ok(None);
            }
            listed => listed?,
        };
        let mut known = std::mem::take(&mut self.leases);
        for object in listed {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
            let renewed =
                object["spec"]["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
            if namespace != self.own_namespace && renewed.is_none_or(|at| after(at, ABANDONED) > clock.now())
            {
                let mut lease =
                    known.remove(&namespace).unwrap_or_else(|| Lease::new(&namespace, &self.name));
                lease.note(object);
                self.leases.insert(namespace, lease);
            }
        }
        Ok(self
            .leases
            .values()
            .find_map(|lease| Some(format!("{} holds the Lease {}", lease.holder()?, lease.key))))
    }
}
