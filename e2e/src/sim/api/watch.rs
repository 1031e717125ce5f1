//! Lists and watches as they go over the wire.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::Poll::Ready;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::filter::Filter;
use super::object::Object;
use super::resources::{PODS, Resource};
use super::{Change, Store};

/// The whole list at once: a server is free to ignore `limit`.
pub fn list(store: &Store, resource: &Resource, filter: &Filter) -> String {
    let candidates = match filter.node().filter(|_| resource.id == PODS) {
        Some(node) => store.pods_on(node).into_iter().sorted_by_key(|pod| pod.key.clone()).collect_vec(),
        None => store.list(&resource.id, &filter.namespace).cloned().collect(),
    };
    let objects = candidates.iter().filter(|object| filter.matches(object));
    format!(
        r#"{{"apiVersion":"{}","kind":"{}List","metadata":{{"resourceVersion":"{}"}},"items":[{}]}}"#,
        resource.api_version,
        resource.kind,
        store.version(),
        objects.map(|object| object.text()).join(",")
    )
}

/// One line for each change after `since`, and a bookmark when `timeout` ends the watch.
pub fn watch(
    store: Arc<Mutex<Store>>,
    resource: Arc<Resource>,
    filter: Filter,
    since: Option<u64>,
    timeout: Duration,
) -> impl Stream<Item = Result<String, Infallible>> + Send {
    let mut changes = match store.lock().watch(&resource.id, since) {
        Ok(changes) => changes,
        Err(refusal) => return stream::iter([Ok(line("ERROR", &refusal.status().to_string()))]).boxed(),
    };
    let mut timeout = Some(Box::pin(sleep(timeout)));
    stream::poll_fn(move |context| {
        let Some(timer) = &mut timeout else { return Ready(None) };
        while let Ready(change) = changes.poll_recv(context) {
            let Some(change) = change else { return Ready(None) };
            if let Some(line) = event(&change, &filter) {
                return Ready(Some(Ok(line)));
            }
        }
        std::task::ready!(timer.as_mut().poll(context));
        timeout = None;
        let metadata = json!({"resourceVersion": store.lock().version().to_string()});
        let bookmark =
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata});
        Ready(Some(Ok(line("BOOKMARK", &bookmark.to_string()))))
    })
    .boxed()
}

/// An object that starts or stops matching the filter appears or disappears.
fn event(change: &Change, filter: &Filter) -> Option<String> {
    let matching = |object: &&Object| filter.matches(object);
    match (change.old.as_deref().filter(matching), change.new.as_deref().filter(matching)) {
        (None, None) => None,
        (None, Some(new)) => Some(line("ADDED", new.text())),
        (Some(_), Some(new)) => Some(line("MODIFIED", new.text())),
        (Some(old), None) => {
            let mut last = old.json.clone();
            last["metadata"]["resourceVersion"] = change.version.to_string().into();
            Some(line("DELETED", &serde_json::to_string(&last).ok()?))
        }
    }
}

fn line(kind: &str, object: &str) -> String {
    [r#"{"type":""#, kind, r#"","object":"#, object, "}\n"].concat()
}
