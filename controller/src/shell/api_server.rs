//! Requests to the API server. Each has a deadline and is tried once: the engine owns retries.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use kube::Resource;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use tenon_provider_api::{ProviderInfo, SmolStr, labels};
use tokio::time::{Instant, timeout};

use crate::engine::{ApiError, Binding, Read, Request, Verb};
use crate::metrics::Metrics;
use crate::state::{Kind, Observation};

const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct ApiServer {
    pub client: kube::Client,
    pub provider: Arc<ProviderInfo>,
    pub metrics: Arc<Metrics>,
}

impl ApiServer {
    /// Returns the object as it now is, or null if it does not exist.
    pub async fn send(&self, request: Request) -> Result<Value, ApiError> {
        let Request { kind, key, verb } = request;
        let resource = kind.resource(&self.provider);
        let (namespace, name) =
            key.split_once('/').map_or((None, key.as_str()), |(namespace, name)| (Some(namespace), name));
        let collection = DynamicObject::url_path(&resource, namespace);
        let (method, path, body) = match verb {
            Verb::Get => (Method::GET, format!("{collection}/{name}"), Value::Null),
            Verb::Create(mut object) => {
                (object["apiVersion"], object["kind"]) = (resource.api_version.into(), resource.kind.into());
                return self.call(Method::POST, &collection, &object).await;
            }
            Verb::Patch(patch) => (Method::PATCH, format!("{collection}/{name}"), patch),
            Verb::PatchStatus(patch) => (Method::PATCH, format!("{collection}/{name}/status"), patch),
            Verb::Delete { uid, grace_period } => {
                let grace_period = grace_period.map(|period| period.as_secs());
                let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_period});
                (Method::DELETE, format!("{collection}/{name}"), options)
            }
            Verb::Evict { uid } => {
                let eviction = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": name, "namespace": namespace},
                    "deleteOptions": {"preconditions": {"uid": uid}},
                });
                (Method::POST, format!("{collection}/{name}/eviction"), eviction)
            }
        };
        let object = match self.call(method.clone(), &path, &body).await {
            Err(error) if error.is_not_found() => return Ok(Value::Null),
            reply => reply?,
        };
        let metadata = &object["metadata"];
        let is_deleting = !metadata["deletionTimestamp"].is_null();
        if object["kind"] == "Status" || method == Method::DELETE && !is_deleting {
            return Ok(Value::Null);
        }
        // Left unnoticed, a write that is accepted and dropped would be repeated in a tight loop.
        let finalized = is_deleting && metadata["finalizers"][0].is_null();
        if method == Method::PATCH
            && !finalized
            && metadata["resourceVersion"] == body["metadata"]["resourceVersion"]
        {
            let message = format!(
                "the API server dropped a change to {} {key}; is its definition up to date?",
                resource.kind
            );
            return Err(ApiError { status: Some(200), message });
        }
        Ok(object)
    }

    pub async fn bind(&self, Binding { pod, uid, node }: &Binding) -> Result<(), ApiError> {
        let (namespace, name) = pod.split_once('/').unwrap_or_default();
        // With the uid, a new pod of the same name is not bound in its place.
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, "namespace": namespace, "uid": uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/binding");
        self.call(Method::POST, &path, &binding).await.map(drop)
    }

    pub async fn get(&self, kind: Kind, key: impl Into<SmolStr>) -> Result<Value, ApiError> {
        self.send(Request { kind, key: key.into(), verb: Verb::Get }).await
    }

    /// A consistent read, past any lag of the watches.
    pub async fn read(&self, read: &Read) -> Result<Vec<Observation>, ApiError> {
        let (kind, query) = match read {
            Read::Object(kind, key) => {
                let object = Some(self.get(*kind, key.clone()).await?).filter(|object| !object.is_null());
                return Ok(object.iter().map(|object| Observation::present(*kind, object)).collect());
            }
            Read::All(kind) => (*kind, String::new()),
            Read::PodsOn(node) => (Kind::Pod, format!("?fieldSelector=spec.nodeName%3D{node}")),
            Read::UnregisteredNodes => (Kind::Node, format!("?labelSelector=!{}", labels::REGISTERED)),
        };
        let objects = self.items(kind, None, &query).await?;
        Ok(objects.iter().map(|object| Observation::present(kind, object)).collect())
    }

    /// The objects of this name in every namespace, from the API server's cache.
    pub async fn list_named(&self, kind: Kind, name: &str) -> Result<Vec<Value>, ApiError> {
        self.items(kind, None, &format!("?resourceVersion=0&fieldSelector=metadata.name%3D{name}")).await
    }

    /// A namespace's pods whose field has this value, from the API server's cache.
    pub async fn pods_in(&self, namespace: &str, field: &str, value: &str) -> Result<Vec<Value>, ApiError> {
        self.items(Kind::Pod, Some(namespace), &format!("?resourceVersion=0&fieldSelector={field}%3D{value}"))
            .await
    }

    /// Whether a service account may create objects of a cluster-scoped kind.
    pub async fn may_create(&self, namespace: &str, account: &str, kind: Kind) -> Result<bool, ApiError> {
        let resource = kind.resource(&self.provider);
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
            "user": format!("system:serviceaccount:{namespace}:{account}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
            "resourceAttributes": {"group": resource.group, "resource": resource.plural, "verb": "create"},
        }});
        let reply =
            self.call(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
        Ok(reply["status"]["allowed"] == true)
    }

    async fn items(&self, kind: Kind, namespace: Option<&str>, query: &str) -> Result<Vec<Value>, ApiError> {
        let path = DynamicObject::url_path(&kind.resource(&self.provider), namespace) + query;
        let mut list = self.call(Method::GET, &path, &Value::Null).await?;
        Ok(list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default())
    }

    /// Such as `1.34`.
    pub async fn minor_version(&self) -> Result<String, ApiError> {
        let version = self.call(Method::GET, "/version", &Value::Null).await?;
        let [major, minor] =
            ["major", "minor"].map(|part| version[part].as_str().unwrap_or_default().trim_end_matches('+'));
        Ok(format!("{major}.{minor}"))
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        let failed = |status, cause: &str| ApiError { status, message: format!("{method} {path}: {cause}") };
        let media_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            http::Request::builder().method(&method).uri(path).header(http::header::CONTENT_TYPE, media_type);
        let request = request.body(bytes).map_err(|error| failed(None, &error.to_string()))?;
        let started = Instant::now();
        let result = match timeout(DEADLINE, self.client.request::<Value>(request)).await {
            Ok(Ok(object)) => Ok(object),
            Ok(Err(kube::Error::Api(status))) => Err(failed(Some(status.code), &status.message)),
            Ok(Err(error)) => Err(failed(None, &format!("{:#}", anyhow::Error::from(error)))),
            Err(_) => Err(failed(None, &format!("no reply in {DEADLINE:?}"))),
        };
        self.metrics.api_called(
            method.as_str(),
            result.as_ref().map_or_else(|error| error.status, |_| Some(200)),
            started.elapsed(),
        );
        result
    }
}
