//! `tenon cloud`: the fake AWS on its own.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tenon_provider_fake::{FakeCloud, Fault, KubeletOptions, Listen, Profile, World};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
#[command(
    after_help = "Off loopback, the control API answers only if TENON_FAKE_TOKEN is set, and asks for it."
)]
pub struct Args {
    /// Where to serve every AWS service, and the control API and live page under /_fake/
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:4566")]
    listen: SocketAddr,
    /// Also serve DNS for AWS's host names, over UDP and TCP
    #[arg(long, value_name = "ADDR:PORT")]
    dns_listen: Option<SocketAddr>,
    /// The address that DNS answers with [default: that of --listen]
    #[arg(long, value_name = "IP", requires = "dns_listen")]
    advertise: Option<IpAddr>,
    /// What exists: a world file, or JSON that the AWS CLI printed [default: the real catalogue, and
    /// whatever the cluster's manifests select]
    #[arg(long, value_name = "FILE")]
    world: Option<PathBuf>,
    /// Faults to start with
    #[arg(long, value_name = "FILE")]
    faults: Option<PathBuf>,
    /// `aws` adds AWS's rate limits, quotas, boot times and lag; `production` also uneven boots and slow pods
    #[arg(long, value_name = "NAME", default_value = "instant")]
    profile: Profile,
    /// The same seed and calls give the same outcomes
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The name of the EKS cluster, and of its default queue and discovery tag [default: the world's]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// Register instances as Nodes of this cluster. Use a test cluster: their pods only seem to run
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Like --kubeconfig, for the cluster that this process runs in
    #[arg(long, conflicts_with = "kubeconfig")]
    in_cluster: bool,
}

/// The fake cloud's warnings tell, for one, why an instance does not join the cluster.
pub(super) fn show_warnings() {
    tracing_subscriber::fmt()
        .with_env_filter("tenon_provider_fake=warn")
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    show_warnings();
    let mut world = args.world.as_ref().map(World::load).transpose()?.unwrap_or_default();
    if let Some(name) = &args.cluster_name {
        world.cluster.name.clone_from(name);
    }
    let faults = args.faults.as_ref().map(Fault::load_all).transpose()?.unwrap_or_default();
    let client = cluster(&args).await?;
    let token = std::env::var("TENON_FAKE_TOKEN").ok();
    if !args.listen.ip().is_loopback() && token.as_deref().is_none_or(str::is_empty) {
        eprintln!(
            "note: the control API and the live page are off; set TENON_FAKE_TOKEN to use them off loopback"
        );
    }
    let listen = Listen { http: args.listen, dns: args.dns_listen, advertise: args.advertise, token };
    let builder = FakeCloud::builder().world(world).faults(faults).profile(args.profile).seed(args.seed);
    let cloud = builder.listen(listen).start().await?;
    let _kubelets = client.map(|client| cloud.run_kubelets(client, KubeletOptions::default()));

    eprintln!("The fake cloud is ready; its prices are estimates. Live page: {}/_fake/", cloud.endpoint());
    if let Some(address) = cloud.dns_address() {
        eprintln!("DNS: {address}");
    }
    for (name, value) in cloud.env() {
        println!("export {name}={value}");
    }

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    for status in cloud.faults().iter().filter(|status| status.hits == 0) {
        eprintln!("warning: fault {} never matched: {}", status.id, status.fault);
    }
    Ok(ExitCode::SUCCESS)
}

/// Only a cluster that is named: never the user's current one.
async fn cluster(args: &Args) -> anyhow::Result<Option<kube::Client>> {
    let config = match &args.kubeconfig {
        Some(path) => {
            let read = async {
                kube::Config::from_custom_kubeconfig(
                    Kubeconfig::read_from(path)?,
                    &KubeConfigOptions::default(),
                )
                .await
            };
            read.await.with_context(|| format!("cannot use the kubeconfig {}", path.display()))?
        }
        None if args.in_cluster => {
            kube::Config::incluster().context("--in-cluster works only inside a pod")?
        }
        None => return Ok(None),
    };
    Ok(Some(config.try_into()?))
}
