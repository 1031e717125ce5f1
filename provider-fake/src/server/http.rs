//! The HTTP listener, and who may use it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Redirect, Response},
};
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use sha2::{Digest, Sha256};
use tokio::{net::TcpStream, time::timeout};
use tower::ServiceExt;

use super::{
    Shared,
    calls::host_of,
    control::{self, Refusal},
};
use crate::{ConnectionDropped, Service, api::fail};

const MAX_REQUEST_BYTES: usize = 4 << 20;
/// For a request's head, or its body. Longer than any client keeps an idle connection.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Server {
    shared: Arc<Shared>,
    control: Router,
    is_loopback: bool,
    token: Option<String>,
}

fn text<'a>(request: &'a Request<Incoming>, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Server {
    pub fn new(shared: &Arc<Shared>, address: SocketAddr, token: Option<String>) -> Self {
        let (is_loopback, token) = (address.ip().is_loopback(), token.filter(|token| !token.is_empty()));
        Self { shared: shared.clone(), control: control::router(shared), is_loopback, token }
    }

    /// With hyper and not `axum::serve`, because only a failing service can drop its connection.
    pub async fn serve(self: Arc<Self>, stream: TcpStream) {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT);
        let connection =
            builder.serve_connection(TokioIo::new(stream), service_fn(|request| self.answer(request)));
        if let Err(error) = connection.await {
            tracing::debug!(%error, "a connection to the fake cloud ended");
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response, ConnectionDropped> {
        let (path, is_get) = (request.uri().path(), request.method() == Method::GET);
        if path.starts_with("/_fake/") {
            return Ok(match self.check_control(&request) {
                Ok(()) => self.control.clone().oneshot(request).await.into_response(),
                Err(refusal) => refusal.into_response(),
            });
        }
        let is_browser = text(&request, "origin").or(text(&request, "sec-fetch-site")).is_some();
        if is_get && (path == "/_fake" || (is_browser && request.uri() == "/")) {
            return Ok(Redirect::temporary("/_fake/").into_response());
        }
        if is_browser {
            return Ok(Refusal(StatusCode::FORBIDDEN, "web pages may not call the AWS endpoint".into())
                .into_response());
        }
        let (head, body) = request.into_parts();
        let response = match timeout(READ_TIMEOUT, Limited::new(body, MAX_REQUEST_BYTES).collect()).await {
            Ok(Ok(body)) => self.shared.handle(Request::from_parts(head, body.to_bytes())).await?,
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                fail!("RequestEntityTooLarge", "A request is limited to {} MiB.", MAX_REQUEST_BYTES >> 20)
                    .to_response(Service::Ec2, "none")
            }
            _ => return Err(ConnectionDropped),
        };
        Ok(response.map(Body::from))
    }

    fn check_control(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
        if request.method() == Method::GET && control::is_public(request.uri().path()) {
            return Ok(());
        }
        let forbid = |why: &str| Err(Refusal(StatusCode::FORBIDDEN, why.into()));
        let own_origin = text(request, header::HOST.as_str());
        let is_cross_site = text(request, "sec-fetch-site")
            .is_some_and(|site| !matches!(site, "same-origin" | "none"))
            || text(request, "origin")
                .is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != own_origin);
        if is_cross_site {
            return forbid("cross-site requests are refused");
        }
        let Some(token) = &self.token else {
            // Any other name could be a web site that has pointed its DNS at loopback.
            let is_local = |host: String| {
                host == "localhost"
                    || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
                    || host.ends_with(".fake-aws.test")
            };
            return match self.is_loopback {
                true if host_of(request).is_some_and(is_local) => Ok(()),
                true => forbid("without a token, the control API answers only to localhost or an IP address"),
                false => forbid(
                    "off loopback the control API needs a token: start the cloud with TENON_FAKE_TOKEN set",
                ),
            };
        };
        let given =
            text(request, "x-fake-token").or_else(|| text(request, "authorization")?.strip_prefix("Bearer "));
        // Digests, so that the time of the comparison says nothing about the token.
        match given.is_some_and(|given| Sha256::digest(given) == Sha256::digest(token)) {
            true => Ok(()),
            false => Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "send the cloud's token as `Authorization: Bearer` or `X-Fake-Token`".into(),
            )),
        }
    }
}
