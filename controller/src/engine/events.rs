//! Kubernetes events. Each is also a line in the log, and neither repeats for two minutes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::time::Duration;

use jiff::Timestamp;
use tenon_provider_api::SmolStr;

use super::Engine;
use crate::state::{Claim, Kind, Meta, Pod};
use crate::time::after;

const QUIET: Duration = Duration::from_mins(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: Kind,
    pub key: SmolStr,
    pub uid: SmolStr,
    pub severity: Severity,
    pub reason: SmolStr,
    pub message: String,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Default)]
pub struct Outbox {
    unsent: Vec<Event>,
    /// By a digest of what was said.
    quiet_until: BTreeMap<u64, Timestamp>,
}

impl Outbox {
    pub fn take(&mut self) -> Vec<Event> {
        mem::take(&mut self.unsent)
    }

    pub fn tidy(&mut self, now: Timestamp) {
        self.quiet_until.retain(|_, until| *until > now);
    }

    /// Whether this has not been said for `quiet`. It then counts as said.
    pub fn is_news(&mut self, saying: impl Hash, now: Timestamp, quiet: Duration) -> bool {
        let mut digest = DefaultHasher::new();
        saying.hash(&mut digest);
        let until = self.quiet_until.entry(digest.finish()).or_insert(now);
        let news = *until <= now;
        if news {
            *until = after(now, quiet);
        }
        news
    }
}

impl Engine {
    fn emit(
        &mut self,
        kind: Kind,
        key: &SmolStr,
        uid: &SmolStr,
        severity: Severity,
        reason: &str,
        message: &str,
    ) {
        if !self.events.is_news((uid, reason, message), self.now, QUIET) {
            return;
        }
        // A thousand pods with one cause are one line.
        if severity == Severity::Warning && self.events.is_news((reason, message), self.now, QUIET) {
            tracing::warn!(?kind, name = %key, reason, "{message}");
        }
        let (key, uid, reason, message) = (key.clone(), uid.clone(), reason.into(), message.into());
        self.events.unsent.push(Event { kind, key, uid, severity, reason, message, at: self.now });
    }

    pub(super) fn tell(&mut self, kind: Kind, meta: &Meta, severity: Severity, reason: &str, message: &str) {
        self.emit(kind, &meta.name, &meta.uid, severity, reason, message);
    }

    pub(super) fn warn(&mut self, kind: Kind, meta: &Meta, reason: &str, message: &str) {
        self.tell(kind, meta, Severity::Warning, reason, message);
    }

    /// An event on a claim and on its node.
    pub(super) fn tell_both(&mut self, claim: &Claim, severity: Severity, reason: &str, message: &str) {
        self.tell(Kind::NodeClaim, &claim.meta, severity, reason, message);
        if let Some(node) = self.cluster.node_of(claim).cloned() {
            self.tell(Kind::Node, &node.meta, severity, reason, message);
        }
    }

    pub(super) fn tell_pod(&mut self, pod: &Pod, reason: &str, message: &str) {
        self.emit(Kind::Pod, pod.key(), &pod.uid, Severity::Normal, reason, message);
    }

    pub(super) fn warn_pod(&mut self, pod: &Pod, reason: &str, message: &str) {
        self.emit(Kind::Pod, pod.key(), &pod.uid, Severity::Warning, reason, message);
    }

    pub(super) fn report_malformed(&mut self, kind: Kind, key: &SmolStr) {
        if let Some(malformed) = self.cluster.malformed.get(&(kind, key.clone())).cloned() {
            let message = format!("Tenon cannot read this object, and leaves it alone: {}", malformed.error);
            self.emit(kind, key, &malformed.uid, Severity::Warning, "Malformed", &message);
        }
    }
}
