//! Loopback addresses for a fake cloud that runs in a pod.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use http::{StatusCode, header};
use http_body_util::BodyExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// Passes each connection on, for ever. It runs beside the controller, whose AWS endpoints are
/// therefore loopback addresses in kind as on every other cluster.
pub async fn relay(listen: SocketAddr, to: SocketAddr) -> Result<std::convert::Infallible> {
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut server = TcpStream::connect(to).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

/// The control API of a fake cloud in the cluster, on a port of this machine. It goes through the API
/// server, so the cluster needs no port mapping.
pub struct ControlPort {
    pub endpoint: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl ControlPort {
    /// `service` is the API server's proxy path for the fake cloud's Service.
    pub async fn open(client: kube::Client, service: String) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        let route =
            axum::routing::any(async |State((client, service)): State<(kube::Client, String)>, request| {
                let reply = forward(&client, &service, request).await;
                reply.map_err(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")))
            });
        // Only these paths: the requests go on with an administrator's rights.
        let router =
            axum::Router::new().route("/_fake/{name}", route.clone()).route("/_fake/faults/{id}", route);
        let router = router.with_state((client, service));
        let server = tokio::spawn(async { axum::serve(listener, router).await });
        Ok(Self { endpoint, _server: AbortOnDropHandle::new(server) })
    }
}

async fn forward(client: &kube::Client, service: &str, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let mut request = http::Request::builder().method(head.method).uri(format!("{service}{}", head.uri));
    // The API server keeps `Authorization` for itself.
    let authorization = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if let Some(token) = authorization.and_then(|value| value.strip_prefix("Bearer ")) {
        request = request.header("x-fake-token", token);
    }
    let request = request.header(header::CONTENT_TYPE, "application/json");
    let reply = client.send(request.body(body.collect().await?.to_bytes().into())?).await?;
    Ok(reply.map(Body::new))
}
