//! A stand-in for the API server that passes the controller's requests on, faults permitting.

use std::sync::Arc;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use http::{StatusCode, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{kubeconfig, secret};
use crate::api_faults::{ApiFaults, ApiRequest};

/// One replica's way to the API server.
pub struct Proxy {
    /// Points at the proxy.
    pub kubeconfig: Value,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Proxy {
    /// Requests go on as `upstream`'s user. Go clients send no token over plain HTTP, so a secret
    /// in the path keeps other users of the machine out.
    pub async fn start(upstream: kube::Client, faults: ApiFaults, replica: &str) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let prefix = format!("/{}", secret());
        let server = format!("http://{}{prefix}", listener.local_addr()?);
        let router = axum::Router::new().nest_service(&prefix, router(upstream, faults, replica));
        Ok(Self {
            kubeconfig: kubeconfig(json!({"server": server}), json!({})),
            _server: AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, router).await })),
        })
    }
}

/// Passes every request of one replica on to `upstream`, faults permitting.
pub fn router(upstream: kube::Client, faults: ApiFaults, replica: &str) -> axum::Router {
    axum::Router::new().fallback(forward).with_state((upstream, faults, replica.into()))
}

async fn forward(
    State((upstream, faults, replica)): State<(kube::Client, ApiFaults, Arc<str>)>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let asked = ApiRequest { replica, method: head.method.clone(), path: head.uri.path().to_owned() };
    let is_watch = head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
    let treatment = faults.treat(&asked);
    let Ok(body) = body.collect().await else { return refuse(StatusCode::BAD_REQUEST) };
    sleep(treatment.latency).await;
    if let Some(status) = treatment.status {
        return refuse(status);
    }
    head.headers.remove(header::HOST);
    let request = http::Request::from_parts(head, body.to_bytes().into());
    let Ok(reply) = upstream.send(request).await else { return refuse(StatusCode::BAD_GATEWAY) };
    sleep(treatment.reply_latency).await;
    reply.map(|body| {
        let pieces = body.into_data_stream();
        let pieces = if is_watch { held_back(pieces, faults, asked).boxed() } else { pieces.boxed() };
        Body::from_stream(pieces.take_until(async move { treatment.cut.cancelled().await }))
    })
}

/// A watch's pieces, and its end, each as late as the faults make it.
fn held_back(
    mut pieces: impl Stream<Item = kube::Result<Bytes>> + Send + Unpin + 'static,
    faults: ApiFaults,
    watch: ApiRequest,
) -> impl Stream<Item = kube::Result<Bytes>> {
    // Reading goes on while a piece is held, so that lags do not add up.
    let (sender, queue) = mpsc::unbounded_channel();
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(piece) = pieces.next().await {
            _ = sender.send((Some(piece), Instant::now()));
        }
        _ = sender.send((None, Instant::now()));
    }));
    stream::unfold((queue, faults, watch, reader), async |mut state| {
        let (queue, faults, watch, _) = &mut state;
        let (piece, sent) = queue.recv().await?;
        faults.hold_back(watch, sent).await;
        Some((piece?, state))
    })
}

fn refuse(status: StatusCode) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], ApiFaults::refusal(status)).into_response()
}
