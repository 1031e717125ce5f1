//! Writes Kubernetes events, slowly enough that they never crowd out real work.

use serde_json::json;
use tokio::sync::mpsc;

use super::executor::{Executor, Pacer};
use crate::engine::{Event, Request, Verb};
use crate::state::Kind;
use crate::time::whole_seconds;

/// Events beyond this many are dropped. What still holds is said again two minutes later.
pub const BACKLOG: usize = 1000;

pub async fn record(executor: &Executor, mut events: mpsc::Receiver<Event>) {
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
