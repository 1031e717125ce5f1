//! The control API and the live page, under `/_fake/`.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Shared, overview::overview};
use crate::{Call, Error, FakeCloud, Fault, FaultId, FaultStatus, Service, World, world::documents};

const MAX_BODY_BYTES: usize = 16 << 20;

/// The page's files: path, media type and text.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/_fake/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/_fake/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/_fake/page.js", "text/javascript; charset=utf-8", include_str!("page/page.js")),
];

type Cloud = State<FakeCloud>;
type Reply<T> = Result<Json<T>, Refusal>;

/// An error, sent as `{"error": "..."}`.
pub(super) struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

/// Whether a path tells nothing about the cloud's contents, and so needs no token.
pub(super) fn is_public(path: &str) -> bool {
    path == "/_fake/health" || ASSETS.iter().any(|(asset, ..)| *asset == path)
}

pub(super) fn router(shared: &Arc<Shared>) -> Router {
    let policy = "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'";
    let assets = ASSETS.into_iter().fold(Router::new(), |router, (path, media_type, text)| {
        router.route(
            path,
            get(([(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, policy)], text)),
        )
    });
    assets
        .route("/_fake/health", get(Json(json!({"status": "ok", "version": env!("CARGO_PKG_VERSION")}))))
        .route("/_fake/overview", get(overview))
        .route("/_fake/faults", get(async |cloud: Cloud| Json(cloud.faults())).post(inject))
        .route("/_fake/faults", delete(async |cloud: Cloud| Json(cloud.clear_faults())))
        .route("/_fake/faults/{id}", delete(remove_fault).patch(switch_fault))
        .route("/_fake/instances", get(async |cloud: Cloud| Json(cloud.instances())))
        .route("/_fake/launch-templates", get(async |cloud: Cloud| Json(cloud.launch_templates())))
        .route("/_fake/calls", get(calls))
        .route("/_fake/call", post(call))
        .route(
            "/_fake/world",
            get(async |cloud: Cloud| Json(cloud.world())).put(put_world).patch(patch_world),
        )
        .route("/_fake/adopt", post(adopt))
        .route(
            "/_fake/reset",
            post(async |cloud: Cloud| -> Reply<Value> { Ok(cloud.reset().map(|()| Json(json!({})))?) }),
        )
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "the control API has no such path".into()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(FakeCloud::without_listeners(shared.clone()))
}

/// Parses JSON whatever its declared type, since `curl -d` calls everything a form.
fn parse<T: DeserializeOwned>(body: &str) -> Result<T, Refusal> {
    let json = &mut serde_json::Deserializer::from_str(body);
    serde_path_to_error::deserialize(json)
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.to_string()))
}

fn found(id: FaultId, status: Option<FaultStatus>) -> Reply<FaultStatus> {
    status.map(Json).ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("there is no fault {id}")))
}

/// Takes one fault and gives its record, or takes a fault file and gives a list of them.
async fn inject(cloud: Cloud, body: String) -> Reply<Value> {
    let is_file = documents::<Value>(&body).is_ok_and(|all| all.iter().any(|it| it.get("faults").is_some()));
    let faults = if is_file { Fault::parse_all(&body)? } else { vec![body.parse()?] };
    let ids = cloud.shared.with(|state| state.inject_all(faults))?;
    let statuses: Vec<_> = cloud.faults().into_iter().filter(|status| ids.contains(&status.id)).collect();
    Ok(Json(if is_file { json!(statuses) } else { json!(statuses.first()) }))
}

async fn remove_fault(cloud: Cloud, Path(id): Path<FaultId>) -> Reply<FaultStatus> {
    found(id, cloud.remove_fault(id))
}

async fn switch_fault(cloud: Cloud, Path(id): Path<FaultId>, body: String) -> Reply<FaultStatus> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Switch {
        enabled: bool,
    }
    found(id, cloud.switch_fault(id, parse::<Switch>(&body)?.enabled))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Since {
    #[serde(default)]
    since: u64,
}

async fn calls(cloud: Cloud, Query(Since { since }): Query<Since>) -> Json<Vec<Call>> {
    Json(cloud.calls_since(since))
}

async fn call(cloud: Cloud, body: String) -> Reply<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct OwnersCall {
        service: Service,
        action: String,
        #[serde(default)]
        parameters: Value,
    }
    let OwnersCall { service, action, parameters } = parse(&body)?;
    Ok(Json(json!({"body": cloud.call(service, &action, parameters)?})))
}

async fn put_world(cloud: Cloud, body: String) -> Reply<World> {
    let new: World = body.parse()?;
    cloud.update_world(|world| *world = new)?;
    Ok(Json(cloud.world()))
}

/// Takes a JSON merge patch.
async fn patch_world(cloud: Cloud, body: String) -> Reply<World> {
    let mut world = json!(cloud.world());
    json_patch::merge(&mut world, &parse(&body)?);
    put_world(cloud, world.to_string()).await
}

async fn adopt(cloud: Cloud, body: String) -> Reply<World> {
    cloud.adopt(&parse::<Vec<Value>>(&body)?)?;
    Ok(Json(cloud.world()))
}
