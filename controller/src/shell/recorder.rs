//! Writes Kubernetes events, slowly enough that they never crowd out real work.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::mpsc;

use super::executor::Executor;
use super::pacer::Pacer;
use crate::engine::{Event, Request, Verb};
use crate::state::Kind;
use crate::time::whole_seconds;

/// As many as are written in two minutes, after which what still holds is said again.
const BACKLOG: usize = 3000;

/// Pods' events come in thousands, so they queue apart from the rest. A full queue drops events.
pub struct Recorder {
    of_pods: mpsc::Sender<Event>,
    others: mpsc::Sender<Event>,
}

impl Recorder {
    /// Also returns the future that does the writing.
    pub fn new(executor: Arc<Executor>) -> (Self, impl Future<Output = ()>) {
        let ((of_pods, pod_events), (others, other_events)) =
            (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
        let write = async move {
            tokio::join!(biased; record(&executor, other_events), record(&executor, pod_events));
        };
        (Self { of_pods, others }, write)
    }

    pub fn add(&self, event: Event) {
        _ = if event.kind == Kind::Pod { &self.of_pods } else { &self.others }.try_send(event);
    }
}

async fn record(executor: &Executor, mut events: mpsc::Receiver<Event>) {
    let pacer = Pacer::new(25, 100);
    let mut last_stamp = 0;
    while let Some(Event { kind, key, uid, severity, reason, message, at }) = events.recv().await {
        pacer.take().await;
        if executor.leadership.term().is_none() {
            continue;
        }
        let resource = kind.resource(&executor.api.provider);
        let (namespace, name) =
            key.split_once('/').map_or((None, key.as_str()), |(namespace, name)| (Some(namespace), name));
        last_stamp = at.as_nanosecond().max(last_stamp + 1);
        let event_name =
            format!("{}.{last_stamp:x}", name[..name.floor_char_boundary(230)].trim_end_matches(['-', '.']));
        let event = json!({
            "metadata": {"name": event_name},
            "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": uid},
            "type": format!("{severity:?}"),
            "reason": reason,
            "message": message,
            // Users' filters and alerts select on this name.
            "source": {"component": "karpenter"},
            "reportingComponent": "karpenter",
            "count": 1,
            "firstTimestamp": whole_seconds(at),
            "lastTimestamp": whole_seconds(at),
        });
        let key = format!("{}/{event_name}", namespace.unwrap_or("default")).into();
        if let Err(error) =
            executor.api.send(Request { kind: Kind::Event, key, verb: Verb::Create(event) }).await
        {
            tracing::debug!(%error, "cannot record an event");
        }
    }
}
