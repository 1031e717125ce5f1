//! Jobs.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::pods::{self, owned};
use crate::json::Json;
use crate::sim::api::object::{Object, set_condition, stamp};
use crate::sim::api::resources::PODS;
use crate::sim::api::{Change, Store};

/// How a Job's pods have ended, which outlives the pods.
#[derive(Default)]
pub struct Tally {
    succeeded: usize,
    failed: usize,
    /// Until when the latest failure holds back new pods.
    backoff: Timestamp,
}

impl Tally {
    /// A pod that is deleted before it finishes counts as failed.
    pub fn observe(&mut self, change: &Change, now: Timestamp) {
        let is_active = |pod: &Option<Arc<Object>>| pod.as_ref().is_some_and(|pod| pod.is_active_pod());
        if !is_active(&change.old) || is_active(&change.new) {
            return;
        }
        if change.new.as_ref().is_some_and(|pod| pod.json["status"]["phase"] == "Succeeded") {
            self.succeeded += 1;
        } else {
            self.backoff = now + SignedDuration::from_secs((10 << self.failed.min(6)).min(600));
            self.failed += 1;
        }
    }

    pub fn reconcile(&self, store: &mut Store, job: &Object) -> Option<Timestamp> {
        let (spec, now) = (&job.json["spec"], store.now());
        let ended = ["Complete", "Failed"]
            .iter()
            .find_map(|kind| job.json.condition(kind)["lastTransitionTime"].time());
        if let Some(ended) = ended {
            let kept = SignedDuration::from_secs(spec["ttlSecondsAfterFinished"].as_i64()?);
            let expiry = ended.checked_add(kept).ok()?;
            if expiry > now {
                return Some(expiry);
            }
            store.discard(job);
            return None;
        }

        let mut active = owned(store, job, PODS);
        active.retain(|pod| pod.is_active_pod());
        let parallelism = spec["parallelism"].count().unwrap_or(1);
        // With no count of completions, the first success ends the need for pods.
        let remaining = match spec["completions"].count() {
            Some(completions) => completions.saturating_sub(self.succeeded),
            None if self.succeeded > 0 => 0,
            None => usize::MAX,
        };
        let outcome = if self.failed > spec["backoffLimit"].count().unwrap_or(6) {
            active.iter().for_each(|pod| store.discard(pod));
            Some("Failed")
        } else {
            (remaining == 0 && active.is_empty()).then_some("Complete")
        };
        store.edit(job, |json| {
            let started = json["status"].get("startTime").cloned().unwrap_or(stamp(now));
            json["status"] =
                json!({"active": active.len(), "succeeded": self.succeeded, "failed": self.failed, "startTime": started});
            if let Some(outcome) = outcome {
                set_condition(json, json!({"type": outcome, "status": "True"}), now);
            }
        });

        let missing = parallelism.min(remaining).saturating_sub(active.len());
        if outcome.is_some() || missing == 0 || spec["suspend"] == true {
            return None;
        }
        if self.backoff > now {
            return Some(self.backoff);
        }
        let labels = json!({"job-name": job.key.name, "batch.kubernetes.io/job-name": job.key.name});
        pods::create(store, job, missing, &json!({"metadata": {"labels": labels}}))
    }
}
