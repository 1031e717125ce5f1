//! The controller as a whole process: ports, logs, signals and the cluster's credentials.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use tenon_provider_api::{CloudProvider, ProviderError};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::{Controller, logging};
use crate::{Options, VERSION, api};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on port {port}; free it, or choose another with {setting}")]
    Port { port: u16, setting: &'static str, source: io::Error },
    #[error("cannot open the log file {path} (LOG_OUTPUT_PATHS)")]
    LogFile { path: String, source: io::Error },
    #[error("cannot find a cluster; set KUBECONFIG, or run in a pod")]
    NoCluster(#[source] Box<kube::config::InferConfigError>),
    #[error("cannot use the cluster's credentials")]
    Client(#[source] Box<kube::Error>),
    #[error("cannot listen for signals")]
    Signals(#[source] io::Error),
    #[error(transparent)]
    Provider(#[from] ProviderError),
}

/// A complete controller for one provider. It returns on SIGTERM or SIGINT.
///
/// `provider` is awaited only once the probes answer.
pub async fn run<P: CloudProvider>(
    options: Options,
    provider: impl Future<Output = Result<P, ProviderError>>,
) -> Result<(), StartError> {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if options.print_crds {
        for crd in api::crds(provider.await?.info()) {
            println!("---\n{crd:#}");
        }
        return Ok(());
    }
    // Ports come first: a clash must not hide behind any later failure.
    let probes = listen(options.bind_address, options.health_probe_port, "HEALTH_PROBE_PORT").await?;
    let metrics = listen(options.bind_address, options.metrics_port, "METRICS_PORT").await?;
    logging::start(&options)?;
    announce(&options);
    let mut stop = pin!(stop_signal().map_err(StartError::Signals)?);

    let controller = Controller::new(options);
    let mut servers = JoinSet::new();
    servers.spawn(axum::serve(probes, controller.probes()).into_future());
    let routes = controller.metrics().merge(controller.refusals.clone().routes());
    servers.spawn(
        axum::serve(metrics, routes.into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );

    let mut config = kube::Config::infer().await.map_err(|error| StartError::NoCluster(error.into()))?;
    config.default_retry = false;
    let ca_bundle = config.root_cert.as_deref().map(as_base64_pem);
    let client = kube::Client::try_from(config).map_err(|error| StartError::Client(error.into()))?;
    let provider = tokio::select! {
        () = &mut stop => return Ok(()),
        provider = provider => provider?,
    };
    controller.with_ca_bundle(ca_bundle).run(client, Arc::new(provider), stop).await;
    tracing::info!("stopped");
    Ok(())
}

async fn listen(
    address: Option<IpAddr>,
    port: u16,
    setting: &'static str,
) -> Result<TcpListener, StartError> {
    let bound = match TcpListener::bind((address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port)).await {
        // The host has no IPv6.
        Err(error) if address.is_none() && error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
        }
        bound => bound,
    };
    bound.map_err(|source| StartError::Port { port, setting, source })
}

fn announce(options: &Options) {
    tracing::info!(version = VERSION, "starting");
    if let Some(chart) = options.chart_version.as_deref().filter(|chart| *chart != VERSION) {
        tracing::warn!(
            "the chart is version {chart} and this controller is {VERSION}; is the image pinned by digest?"
        );
    }
    if !options.ignore_dra_requests {
        tracing::warn!(
            "IGNORE_DRA_REQUESTS=false has no effect: pods with resource claims get a reason and no node"
        );
    }
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn as_base64_pem(certificates: &[Vec<u8>]) -> String {
    let blocks: Vec<_> = certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.clone())).collect();
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    BASE64_STANDARD.encode(pem::encode_many_config(&blocks, unix))
}
