//! The kubelets' calls to the API server: plain JSON, a deadline on each, and no reply parsed unless needed.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use http::{Method, header::CONTENT_TYPE};
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

const DEADLINE: Duration = Duration::from_secs(15);
/// So that a burst of nodes does not crowd out the scheduler and the controller.
const MAX_IN_FLIGHT: usize = 16;
pub(super) const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("not found")]
    Gone,
    #[error("it already exists, or has changed")]
    Conflict,
    #[error("{0}")]
    Other(String),
}

pub(super) type Done<T = ()> = Result<T, Failure>;

/// For a write that has nothing left to do if the object is gone, exists already or has changed.
pub(super) fn settled<T>(result: Done<T>) -> Done {
    match result {
        Ok(_) | Err(Failure::Gone | Failure::Conflict) => Ok(()),
        Err(other) => Err(other),
    }
}

#[derive(Clone)]
pub(super) struct Cluster {
    pub client: kube::Client,
    permits: Arc<Semaphore>,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self { client, permits: Arc::new(Semaphore::new(MAX_IN_FLIGHT)) }
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Done<String> {
        let other = |error: &dyn std::fmt::Display| Failure::Other(format!("{path}: {error}"));
        let media_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, media_type);
        let request = request
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|e| other(&e))?;
        let _permit = self.permits.acquire().await;
        match timeout(DEADLINE, self.client.request_text(request)).await.map_err(|elapsed| other(&elapsed))? {
            Ok(text) => Ok(text),
            Err(kube::Error::Api(status)) if status.code == 404 => Err(Failure::Gone),
            Err(kube::Error::Api(status)) if status.code == 409 => Err(Failure::Conflict),
            Err(error) => Err(other(&error)),
        }
    }

    pub async fn get(&self, path: &str) -> Done<Value> {
        parse(&self.send(Method::GET, path, None).await?)
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Done<Value> {
        parse(&self.send(Method::POST, collection, Some(object)).await?)
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Done {
        self.send(Method::PATCH, path, Some(patch)).await.map(drop)
    }

    /// Deletes at once, unless another object has taken the name.
    pub async fn delete(&self, path: &str, uid: &str) -> Done {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        settled(self.send(Method::DELETE, path, Some(&options)).await)
    }
}

fn parse(text: &str) -> Done<Value> {
    serde_json::from_str(text).map_err(|error| Failure::Other(error.to_string()))
}

/// A watch that never ends, and waits a fixed time after an error, since jitter would break replay.
pub(super) fn watch<K>(api: kube::Api<K>, config: watcher::Config) -> impl Stream<Item = Event<K>> + Send
where
    K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher::watcher(api, config).filter_map(async |event| match event {
        Ok(event) => Some(event),
        Err(error) => {
            tracing::warn!(%error, "a simulated kubelet's watch failed");
            sleep(RETRY).await;
            None
        }
    })
}
