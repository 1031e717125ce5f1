//! When to stop waiting for more pending pods.
//!
//! The two batch durations are ceilings. A batch closes sooner when nothing suggests that more pods
//! are on their way: the scheduler has tried every pod, and every workload that has just changed
//! has all its replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::SmolStr;

use super::Engine;
use crate::state::{Kind, Place};
use crate::time::after;

/// The lull that closes a batch, for each pod in it: the more have come, the likelier another.
const LULL_PER_POD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Batch {
    pods: BTreeSet<SmolStr>,
    opened: Timestamp,
    last_arrival: Timestamp,
    changed_workloads: BTreeMap<(Kind, SmolStr), Timestamp>,
}

impl Batch {
    pub fn is_open(&self) -> bool {
        !self.pods.is_empty()
    }

    pub fn holds(&self, pod: &str) -> bool {
        self.pods.contains(pod)
    }

    pub fn add(&mut self, pod: &SmolStr, now: Timestamp) {
        if !self.is_open() {
            self.opened = now;
        }
        self.pods.insert(pod.clone());
        self.last_arrival = now;
    }

    pub fn close(&mut self) {
        self.pods.clear();
    }

    pub fn workload_changed(&mut self, kind: Kind, key: &SmolStr, now: Timestamp) {
        self.changed_workloads.insert((kind, key.clone()), now);
    }
}

impl Engine {
    /// Closes the open batch if it is time to, and tells whether it did.
    pub(super) fn close_batch(&mut self) -> bool {
        let (idle, longest) = (self.options.batch_idle_duration, self.options.batch_max_duration);
        let (now, batch, cluster) = (self.now, &mut self.batch, &self.cluster);
        batch.changed_workloads.retain(|key, changed| {
            after((*changed).max(batch.last_arrival), longest) > now
                && cluster.workloads.get(key).is_some_and(|workload| !cluster.has_all_replicas(workload))
        });
        if !batch.is_open() {
            return false;
        }
        let (last_arrival, ceiling) =
            (batch.last_arrival, after(batch.opened, longest).min(after(batch.last_arrival, idle)));
        let lull = LULL_PER_POD.saturating_mul(u32::try_from(batch.pods.len()).unwrap_or(u32::MAX));
        let closes =
            self.reached(ceiling) || self.reached(after(last_arrival, lull)) && !self.expects_more_pods();
        if closes {
            self.batch.close();
        }
        closes
    }

    fn expects_more_pods(&self) -> bool {
        let is_new = |created| after(created, self.options.batch_max_duration) > self.now;
        !self.batch.changed_workloads.is_empty()
            || self.cluster.unbound_pods().any(|pod| pod.place == Place::Undecided && is_new(pod.created))
    }
}
