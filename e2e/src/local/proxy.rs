//! A stand-in for the API server that passes the controller's requests on, faults permitting.

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::{StatusCode, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{kubeconfig, secret};
use crate::api_faults::ApiFaults;

pub struct Proxy {
    /// Points at the proxy.
    pub kubeconfig: Value,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Proxy {
    /// Requests go on as `upstream`'s user. Go clients send no token over plain HTTP, so a secret
    /// in the path keeps other users of the machine out.
    pub async fn start(upstream: kube::Client, faults: ApiFaults) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let prefix = format!("/{}", secret());
        let server = format!("http://{}{prefix}", listener.local_addr()?);
        let router = axum::Router::new().nest_service(&prefix, router(upstream, faults));
        Ok(Self {
            kubeconfig: kubeconfig(json!({"server": server}), json!({})),
            _server: AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, router).await })),
        })
    }
}

/// Passes every request on to `upstream`, faults permitting.
pub fn router(upstream: kube::Client, faults: ApiFaults) -> axum::Router {
    axum::Router::new().fallback(forward).with_state((upstream, faults))
}

async fn forward(State((upstream, faults)): State<(kube::Client, ApiFaults)>, request: Request) -> Response {
    let treatment = faults.treat(request.method(), request.uri().path());
    let (mut head, body) = request.into_parts();
    let Ok(body) = body.collect().await else { return refuse(StatusCode::BAD_REQUEST) };
    sleep(treatment.latency).await;
    if let Some(status) = treatment.status {
        return refuse(status);
    }
    head.headers.remove(header::HOST);
    let request = http::Request::from_parts(head, body.to_bytes().into());
    let Ok(reply) = upstream.send(request).await else { return refuse(StatusCode::BAD_GATEWAY) };
    sleep(treatment.reply_latency).await;
    reply.map(|body| Body::from_stream(body.into_data_stream().take_until(treatment.cut.cancelled_owned())))
}

fn refuse(status: StatusCode) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], ApiFaults::refusal(status)).into_response()
}
