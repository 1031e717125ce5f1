//! Resolves AWS's host names within a deadline, and rides out an outage on the last answer.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_runtime_api::client::dns::{DnsFuture, ResolveDns, ResolveDnsError};
use futures::FutureExt;
use futures::future::BoxFuture;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::system_conf::read_system_conf;
use itertools::Itertools;
use parking_lot::Mutex;
use tenon_provider_api::Step;
use tokio::time::{Instant, timeout};

use super::transport::TransportError;

const DEADLINE: Duration = Duration::from_secs(2);
/// The deadline when there are known addresses to fall back on.
const SHORT_DEADLINE: Duration = Duration::from_secs(1);
/// How long into an outage the last known addresses are used. TLS still verifies the host.
const RIDE_OUT: Duration = Duration::from_mins(15);

/// An error's text completes "DNS lookup of HOST at resolver ADDRESS ...".
pub type Lookup = Arc<dyn Fn(String) -> BoxFuture<'static, Result<Vec<IpAddr>, String>> + Send + Sync>;

#[derive(Clone)]
pub struct Dns {
    lookup: Lookup,
    /// For messages.
    servers: Arc<str>,
    known: Arc<Mutex<BTreeMap<String, Known>>>,
}

struct Known {
    addresses: Vec<IpAddr>,
    failing_since: Option<Instant>,
}

impl Dns {
    /// Asks `server`, or else the system's servers.
    pub fn new(server: Option<SocketAddr>) -> Result<Self, NetError> {
        let (config, mut options) = match server {
            Some(address) => {
                let mut server = NameServerConfig::udp_and_tcp(address.ip());
                server.connections.iter_mut().for_each(|connection| connection.port = address.port());
                (ResolverConfig::from_name_servers(vec![server]), ResolverOpts::default())
            }
            None => read_system_conf()?,
        };
        let address = |server: &NameServerConfig| {
            SocketAddr::new(server.ip, server.connections.first().map_or(53, |connection| connection.port))
        };
        let servers = config.name_servers().iter().map(address).join(", ");
        // A pod's `ndots:5` would try every search domain before each of AWS's names.
        options.ndots = 1;
        options.timeout = Duration::from_millis(1500);
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.cache_size = 32;
        options.negative_max_ttl = Some(Duration::ZERO);
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let resolver = Arc::new(builder.with_options(options).build()?);
        let lookup = move |host: String| {
            let resolver = Arc::clone(&resolver);
            async move { Ok(resolver.lookup_ip(host).await.map_err(describe)?.iter().collect()) }.boxed()
        };
        Ok(Self::with_lookup(Arc::new(lookup), &servers))
    }

    pub fn with_lookup(lookup: Lookup, servers: &str) -> Self {
        Self { lookup, servers: servers.into(), known: Arc::default() }
    }

    pub async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, TransportError> {
        let fallback = self.known.lock().get(host).and_then(|known| {
            known
                .failing_since
                .is_none_or(|since| since.elapsed() < RIDE_OUT)
                .then(|| known.addresses.clone())
        });
        let deadline = if fallback.is_some() { SHORT_DEADLINE } else { DEADLINE };
        let problem = match timeout(deadline, (self.lookup)(host.to_owned())).await {
            Ok(Ok(addresses)) => {
                let known = Known { addresses: addresses.clone(), failing_since: None };
                self.known.lock().insert(host.to_owned(), known);
                return Ok(addresses);
            }
            Ok(Err(problem)) => problem,
            Err(_) => format!("timed out after {deadline:?}"),
        };
        let error = TransportError::dns(host, &format!("at resolver {} {problem}", self.servers));
        if let Some(known) = self.known.lock().get_mut(host).filter(|known| known.failing_since.is_none()) {
            known.failing_since = Some(Instant::now());
            let minutes = RIDE_OUT.as_secs() / 60;
            tracing::warn!("{error}. Its last known addresses stay in use for up to {minutes} minutes");
        }
        fallback.ok_or(error)
    }
}

fn describe(error: NetError) -> String {
    match error {
        NetError::Timeout => "timed out".to_owned(),
        _ if error.is_nx_domain() => "found no such host (NXDOMAIN)".to_owned(),
        _ if error.is_no_records_found() => "found no address".to_owned(),
        _ => format!("failed ({error})"),
    }
}

impl fmt::Debug for Dns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dns({})", self.servers)
    }
}

impl ResolveDns for Dns {
    fn resolve_dns<'a>(&'a self, host: &'a str) -> DnsFuture<'a> {
        DnsFuture::new(async move { self.resolve(host).await.map_err(ResolveDnsError::new) })
    }
}

impl TransportError {
    pub(super) fn dns(host: &str, problem: &str) -> Self {
        let advice = "check the pod's dnsPolicy, and that security groups and network policies let \
                      UDP and TCP port 53 reach the resolver";
        Self { step: Step::Dns, message: format!("DNS lookup of {host} {problem}; {advice}") }
    }
}
