//! Configures the SDK, from the process's environment or from an explicit one.

use std::net::SocketAddr;
use std::time::SystemTime;

use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_async::time::TimeSource;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use tenon_provider_api::{Clock, ErrorKind, ProviderError};

use super::credentials::WebIdentity;
use super::dns::Dns;
use super::transport::{self, Route};

/// All that the SDK would otherwise read from environment variables and files.
#[derive(Clone)]
pub struct Environment {
    pub region: String,
    pub identity: Identity,
    pub clock: Clock,
    pub route: Route,
}

#[derive(Clone)]
pub enum Identity {
    Keys { access_key_id: String, secret_access_key: String },
    WebIdentity { role_arn: String, token: String },
}

/// The SDK's standard chains for the region, credentials, endpoints and proxies.
pub async fn from_process(dns_server: Option<SocketAddr>) -> Result<SdkConfig, ProviderError> {
    let loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
        .http_client(network(dns_server, ProxyConfig::from_env())?)
        .retry_config(RetryConfig::disabled());
    Ok(without_own_policies(&loader.load().await))
}

pub fn explicit(
    environment: Environment,
    dns_server: Option<SocketAddr>,
) -> Result<SdkConfig, ProviderError> {
    let mut builder = SdkConfig::builder()
        .behavior_version(BehaviorVersion::v2026_12_14())
        .region(Region::new(environment.region))
        .time_source(SdkClock(environment.clock))
        .sleep_impl(TokioSleep::new());
    builder = match environment.route {
        Route::Endpoint(url) => {
            builder.endpoint_url(url).http_client(network(dns_server, ProxyConfig::disabled())?)
        }
        Route::InProcess { handler, lookup } => builder.http_client(transport::in_process(handler, lookup)),
    };
    let config = without_own_policies(&builder.build());
    let credentials = match environment.identity {
        Identity::Keys { access_key_id, secret_access_key } => SharedCredentialsProvider::new(
            Credentials::new(access_key_id, secret_access_key, None, None, "tenon"),
        ),
        Identity::WebIdentity { role_arn, token } => SharedCredentialsProvider::new(WebIdentity {
            sts: aws_sdk_sts::Client::new(&config),
            role_arn,
            token,
        }),
    };
    Ok(config.into_builder().credentials_provider(credentials).build())
}

/// Retries, deadlines and the credential cache are ours. A retry inside the SDK would hide an
/// attempt that may have taken effect behind the refusal of the next.
fn without_own_policies(config: &SdkConfig) -> SdkConfig {
    config
        .to_builder()
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .identity_cache(IdentityCache::no_cache())
        .build()
}

fn network(dns_server: Option<SocketAddr>, proxy: ProxyConfig) -> Result<SharedHttpClient, ProviderError> {
    let dns = Dns::new(dns_server).map_err(|error| {
        let message = format!("cannot read the system's DNS settings ({error}); set --dns-server");
        ProviderError::new(ErrorKind::BadConfiguration, message)
    })?;
    Ok(transport::network(dns, proxy))
}

#[derive(Debug)]
struct SdkClock(Clock);

impl TimeSource for SdkClock {
    fn now(&self) -> SystemTime {
        self.0.now().into()
    }
}
