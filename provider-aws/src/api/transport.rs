//! Carries the SDK's requests, and notes at which step one fails.

use std::cell::RefCell;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
    http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tenon_provider_api::Step;

use super::dns::{Dns, Lookup};
use super::error::{find_cause, root_cause};

/// For DNS, TCP and TLS together.
const CONNECT_DEADLINE: Duration = Duration::from_millis(3100);

tokio::task_local! {
    /// The host that the current call went to, which the SDK works out and does not tell.
    pub static HOST: RefCell<String>;
}

type Reply = Result<http::Response<Bytes>, RouteError>;
type Handler = Arc<dyn Fn(http::Request<Bytes>) -> BoxFuture<'static, Reply> + Send + Sync>;

/// Where requests go in an explicit [`Environment`](super::Environment).
#[derive(Clone)]
pub enum Route {
    /// Over the network, to this URL for every service.
    Endpoint(String),
    /// To a function, with no sockets. Requests carry AWS's real host names.
    InProcess { handler: Handler, lookup: Option<Lookup> },
}

impl Route {
    pub fn in_process<F>(handler: impl Fn(http::Request<Bytes>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        Self::InProcess { handler: Arc::new(move |request| handler(request).boxed()), lookup: None }
    }

    /// Makes each in-process request look its host up first, with the deadline and the last known
    /// addresses that a real lookup has. An error's text completes a sentence, like "was refused".
    #[must_use]
    pub fn with_lookup<F>(mut self, look_up: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        if let Self::InProcess { lookup, .. } = &mut self {
            *lookup = Some(Arc::new(move |host| look_up(host).map_ok(|()| Vec::new()).boxed()));
        }
        self
    }
}

/// How an in-process request failed. Each text completes a sentence, like "timed out".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RouteError {
    /// The host name did not resolve.
    Dns(String),
    /// No connection was made.
    Connect(String),
    /// The request may have arrived, and no reply came.
    Lost(String),
}

/// At every step before [`Step::Reply`], nothing was sent.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct TransportError {
    pub step: Step,
    pub message: String,
}

impl TransportError {
    fn connect(host: &str, detail: &str) -> Self {
        let advice = "check routes, security groups and proxy settings, or the service's VPC endpoint";
        Self { step: Step::Connect, message: format!("could not connect to {host} ({detail}); {advice}") }
    }

    fn lost(host: &str, detail: &str) -> Self {
        Self { step: Step::Reply, message: format!("the connection to {host} was lost ({detail})") }
    }

    fn explain(host: &str, error: &(dyn Error + 'static)) -> Self {
        let connecting = find_cause(error).is_some_and(hyper_util::client::legacy::Error::is_connect);
        if let Some(dns) = find_cause::<Self>(error) {
            dns.clone()
        } else if !connecting {
            Self::lost(host, &root_cause(error))
        } else if let Some(tls) = find_cause::<rustls::Error>(error) {
            let advice =
                "check for a proxy that intercepts TLS, and the trusted certificates (SSL_CERT_FILE)";
            Self { step: Step::Tls, message: format!("TLS handshake with {host} failed ({tls}); {advice}") }
        } else {
            Self::connect(host, &root_cause(error))
        }
    }
}

enum Transport {
    Network(Connector),
    InProcess(Handler, Option<Dns>),
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let uri = request.uri().parse::<http::Uri>().unwrap_or_default();
        let host = uri.host().unwrap_or_default().to_owned();
        _ = HOST.try_with(|noted| noted.replace(host.clone()));
        let reply = match self {
            Self::Network(connector) => {
                let reply = connector.call(request);
                async move { reply.await.map_err(|error| TransportError::explain(&host, &error)) }.boxed()
            }
            Self::InProcess(handler, dns) => {
                call_in_process(Arc::clone(handler), dns.clone(), host, request).boxed()
            }
        };
        HttpConnectorFuture::new(async { reply.await.map_err(|error| ConnectorError::io(error.into())) })
    }
}

async fn call_in_process(
    handler: Handler,
    dns: Option<Dns>,
    host: String,
    request: HttpRequest,
) -> Result<HttpResponse, TransportError> {
    if let Some(dns) = dns {
        dns.resolve(&host).await?;
    }
    let request =
        request.try_into_http1x().map_err(|error| TransportError::connect(&host, &error.to_string()))?;
    let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
    let response = handler(request).await.map_err(|error| match error {
        RouteError::Dns(problem) => TransportError::dns(&host, &problem),
        RouteError::Connect(detail) => TransportError::connect(&host, &detail),
        RouteError::Lost(detail) => TransportError::lost(&host, &detail),
    })?;
    HttpResponse::try_from(response.map(SdkBody::from))
        .map_err(|error| TransportError::lost(&host, &error.to_string()))
}

/// One pool of connections for every service and for the credential chain.
pub fn network(dns: Dns, proxy: ProxyConfig) -> SharedHttpClient {
    let connector = Connector::builder()
        .connector_settings(HttpConnectorSettings::builder().connect_timeout(CONNECT_DEADLINE).build())
        .sleep_impl(TokioSleep::new())
        .proxy_config(proxy)
        .pool_max_idle_per_host(8)
        .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
        .build_with_resolver(dns);
    client(Transport::Network(connector))
}

pub fn in_process(handler: Handler, lookup: Option<Lookup>) -> SharedHttpClient {
    client(Transport::InProcess(handler, lookup.map(|lookup| Dns::with_lookup(lookup, "127.0.0.1:53"))))
}

fn client(transport: Transport) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(transport);
    http_client_fn(move |_, _| connector.clone())
}
