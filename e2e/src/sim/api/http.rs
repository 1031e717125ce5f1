//! The model's REST interface.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::filter::Filter;
use super::object::{Key, Object};
use super::resources::{EVENTS, PODS, Resource, resource_id};
use super::verbs::{Part, check_preconditions, copy_field};
use super::{Refusal, Store, access, patch, schema, watch};
use crate::json::Json;

/// What every request takes. It also makes a client's busy loop move virtual time on.
const LATENCY: Duration = Duration::from_millis(2);
const DEFAULT_WATCH_SECONDS: u64 = 1800;

#[derive(Clone)]
pub struct ApiServer(pub Arc<Mutex<Store>>);

impl tower::Service<Request<kube::client::Body>> for ApiServer {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<kube::client::Body>) -> Self::Future {
        let server = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await.map_err(Refusal::bad_request);
            tokio::time::sleep(LATENCY).await;
            Ok(body.and_then(|body| server.answer(&head, &body)).map(Response::new).unwrap_or_else(
                |refusal| {
                    let mut response = Response::new(refusal.status().to_string().into());
                    *response.status_mut() =
                        StatusCode::from_u16(refusal.code).unwrap_or(StatusCode::BAD_REQUEST);
                    response
                },
            ))
        })
    }
}

/// What a path names.
struct Target<'a> {
    resource: Arc<Resource>,
    /// The name is empty for a collection.
    key: Key,
    subresource: &'a str,
}

impl<'a> Target<'a> {
    fn parse(store: &Store, path: &'a str) -> Option<Self> {
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let (api_version, rest) = match &segments[..] {
            // Both versions of Event are one resource; see `to_core_event`.
            ["api", "v1", rest @ ..] | ["apis", "events.k8s.io", "v1", rest @ ..] => ("v1".to_owned(), rest),
            // The fields that the model reads are the same in both versions.
            ["apis", "autoscaling", "v1", rest @ ..] => ("autoscaling/v2".to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let resource = store.resources.get(&resource_id(&api_version, rest.first()?))?.clone();
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default();
        let key = Key::new(namespace, segment(1));
        (resource.api_version == api_version).then(|| Self { resource, key, subresource: segment(2) })
    }
}

impl ApiServer {
    fn answer(&self, head: &Parts, body: &[u8]) -> Result<Body, Refusal> {
        if head.uri.path() == "/version" {
            return Ok(version().to_string().into());
        }
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query: BTreeMap<_, _> = query.collect();
        let parameter = |name: &str| query.get(name).map_or("", AsRef::as_ref);
        if !parameter("dryRun").is_empty() {
            return Err(Refusal::bad_request("the cluster model has no dry runs"));
        }
        let mut body = match body {
            [] => Value::Null,
            json => serde_json::from_slice(json).map_err(Refusal::bad_request)?,
        };

        let mut store = self.0.lock();
        if head.uri.path() == access::REVIEWS {
            return Ok(json!({"status": {"allowed": access::allows(&store, &body["spec"])}})
                .to_string()
                .into());
        }
        let Target { resource, key, subresource } =
            Target::parse(&store, head.uri.path()).ok_or_else(Refusal::no_such_path)?;
        let filter = || Filter::parse(&key.namespace, parameter("labelSelector"), parameter("fieldSelector"));
        let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default();
        let manager = (content_type == APPLY).then(|| format!("{}/{subresource}", parameter("fieldManager")));
        if let Some(schema) = resource.schema.as_ref().filter(|_| parameter("fieldValidation") == "Strict")
            && let Some(path) = schema::unknown_field(&schema["properties"]["spec"], &body["spec"])
        {
            return Err(Refusal::bad_request(format!("strict decoding error: unknown field \"spec{path}\"")));
        }
        if resource.id == EVENTS {
            to_core_event(&mut body);
        }

        let found = store.get(&resource.id, &key).cloned();
        let applied = manager.as_ref().map(|_| body.clone());
        let object = match (&head.method, found, subresource) {
            (&Method::GET, None, _) if key.name.is_empty() && parameter("watch") == "true" => {
                drop(store);
                let since = parameter("resourceVersion").parse().ok().filter(|&version| version > 0);
                let timeout =
                    Duration::from_secs(parameter("timeoutSeconds").parse().unwrap_or(DEFAULT_WATCH_SECONDS));
                return Ok(Body::from_stream(watch::watch(
                    self.0.clone(),
                    resource,
                    filter(),
                    since,
                    timeout,
                )));
            }
            (&Method::GET, None, _) if key.name.is_empty() => {
                return Ok(watch::list(&store, &resource, &filter()).into());
            }
            (&Method::DELETE, None, _) if key.name.is_empty() => {
                let filter = filter();
                let reply = watch::list(&store, &resource, &filter);
                let doomed: Vec<_> =
                    store.list(&resource.id, "").filter(|it| filter.matches(it)).cloned().collect();
                for object in doomed {
                    store.delete(&object, &body)?;
                }
                return Ok(reply.into());
            }
            (_, None, "") if key.name.is_empty() && head.method == Method::POST || manager.is_some() => {
                json_patch::merge(&mut body, &json!({"metadata": {"namespace": key.namespace}}));
                if !key.name.is_empty() {
                    body["metadata"]["name"] = key.name.as_str().into();
                }
                store.create(&resource.id, body)?
            }
            (_, None, _) => return Err(Refusal::not_found(&resource.id, &key.name)),
            (&Method::GET, Some(object), "" | "status") => object,
            (&Method::DELETE, Some(object), "") => store.delete(&object, &body)?,
            (&Method::POST, Some(pod), "eviction") => {
                store.evict(&pod, &body["deleteOptions"])?;
                return Ok(json!({"kind": "Status", "status": "Success", "code": 201}).to_string().into());
            }
            (&Method::POST, Some(pod), "binding") if pod.resource.id == PODS => {
                check_preconditions(&pod, &body["metadata"])?;
                store.bind(&pod, body["target"]["name"].text())?;
                return Ok(json!({"kind": "Status", "status": "Success", "code": 201}).to_string().into());
            }
            (&Method::PUT | &Method::PATCH, Some(old), "" | "status") => {
                let previous =
                    manager.as_ref().and_then(|manager| store.applied.get(&old.meta.uid)?.get(manager));
                let json = patched(&old.json, content_type, body, previous.unwrap_or(&Value::Null))?;
                store.update(&old, json, if subresource.is_empty() { Part::Main } else { Part::Status })?
            }
            (method, Some(mut object), "scale") if object.json["spec"]["replicas"].is_number() => {
                if method != Method::GET {
                    let wanted = patched(&scale(&object), content_type, body, &Value::Null)?;
                    let mut json = object.json.clone();
                    json["spec"]["replicas"] = wanted["spec"]["replicas"].count().unwrap_or(0).into();
                    copy_field(&mut json["metadata"], &wanted["metadata"], "resourceVersion");
                    object = store.update(&object, json, Part::Main)?;
                }
                return Ok(scale(&object).to_string().into());
            }
            _ => return Err(Refusal::no_such_path()),
        };
        if let Some((manager, config)) = manager.zip(applied) {
            store.applied.entry(object.meta.uid.clone()).or_default().insert(manager, config);
        }
        Ok(object.text().to_owned().into())
    }
}

const APPLY: &str = "application/apply-patch+yaml";

/// What a PUT or PATCH asks `current` to become.
fn patched(current: &Value, content_type: &str, body: Value, last_applied: &Value) -> Result<Value, Refusal> {
    let mut json = current.clone();
    match content_type {
        APPLY => patch::apply(&mut json, last_applied, &body),
        "application/merge-patch+json" => json_patch::merge(&mut json, &body),
        "application/strategic-merge-patch+json" => patch::strategic_merge(&mut json, &body),
        "application/json-patch+json" => {
            let operations = json_patch::Patch::deserialize(body).map_err(Refusal::bad_request)?;
            json_patch::patch(&mut json, &operations)
                .map_err(|error| Refusal::new(422, "Invalid", error.to_string()))?;
        }
        _ => return Ok(body),
    }
    Ok(json)
}

fn scale(object: &Object) -> Value {
    let json = &object.json;
    json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {"name": object.key.name, "resourceVersion": json["metadata"]["resourceVersion"]},
        "spec": {"replicas": json["spec"]["replicas"]},
        "status": {"replicas": json["status"]["replicas"].count().unwrap_or(0)},
    })
}

/// Gives the fields of an `events.k8s.io` Event the names that they have in the core group.
fn to_core_event(event: &mut Value) {
    let Some(fields) = event.as_object_mut() else { return };
    for (name, core_name) in [
        ("regarding", "involvedObject"),
        ("note", "message"),
        ("reportingController", "reportingComponent"),
        ("deprecatedCount", "count"),
    ] {
        if let Some(value) = fields.remove(name) {
            fields.insert(core_name.into(), value);
        }
    }
}

fn version() -> Value {
    json!({
        "major": "1", "minor": "34", "gitVersion": "v1.34.0-sim", "gitCommit": "", "gitTreeState": "",
        "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
    })
}
