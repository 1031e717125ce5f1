//! The async shell around the engine: watches, effects, leader election and the HTTP endpoints.

mod api_server;
mod election;
mod executor;
mod health;
mod lease;
mod logging;
mod main_loop;
mod pacer;
mod process;
mod recorder;
mod refusals;
mod rivals;
mod watch;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::routing::get;
use futures::stream;
use tenon_provider_api::{Clock, CloudProvider};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use api_server::ApiServer;
use election::{Election, Leadership};
use executor::Executor;
use health::Health;
use main_loop::{MainLoop, Scrape};
use pacer::Pacer;
pub use process::{StartError, run};
use recorder::Recorder;
use refusals::Refusals;

use crate::Options;
use crate::api::keys;
use crate::engine::Engine;
use crate::state::Kind;

/// A controller inside a program of your own, such as a test. Binaries call [`run`].
///
/// Its endpoints answer from the moment that it is made, before there is a client or a provider.
pub struct Controller {
    options: Options,
    clock: Clock,
    seed: u64,
    simulated: bool,
    ca_bundle: Option<String>,
    health: Arc<Health>,
    refusals: Refusals,
    scrapes: (mpsc::Sender<Scrape>, mpsc::Receiver<Scrape>),
}

impl Controller {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            clock: Clock::system(),
            seed: rand::random(),
            simulated: false,
            ca_bundle: None,
            health: Arc::default(),
            refusals: Refusals::default(),
            scrapes: mpsc::channel(4),
        }
    }

    /// For virtual time: all happens on the calling thread, and the same seed gives the same run.
    /// Launch tokens come from the seed, so give each restart another.
    #[must_use]
    pub fn simulated(self, clock: Clock, seed: u64) -> Self {
        Self { clock, seed, simulated: true, ..self }
    }

    /// The API server's certificate authority, for new nodes: PEM, in base64.
    #[must_use]
    pub fn with_ca_bundle(self, ca_bundle: Option<String>) -> Self {
        Self { ca_bundle, ..self }
    }

    /// `/healthz` and `/readyz`.
    pub fn probes(&self) -> Router {
        Arc::clone(&self.health).probes()
    }

    /// `/metrics`.
    pub fn metrics(&self) -> Router {
        let scrapes = self.scrapes.0.clone();
        let scrape = async move || {
            let (sender, text) = oneshot::channel();
            _ = scrapes.send(sender).await;
            let media_type =
                [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
            let pieces = text.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
            let body = Body::from_stream(stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)));
            Ok::<_, StatusCode>((media_type, body))
        };
        Router::new().route("/metrics", get(scrape))
    }

    /// Runs until `stop`, and then hands over the Lease. Dropping the future is a crash.
    ///
    /// Turn the client's own retries off: they would stall on each eviction that a budget refuses.
    pub async fn run(
        self,
        client: kube::Client,
        provider: Arc<dyn CloudProvider>,
        stop: impl Future<Output = ()>,
    ) {
        let Self { mut options, clock, seed, simulated, ca_bundle, health, refusals, scrapes: (_, scrapes) } =
            self;
        options.leader_election_namespace = options.namespace(client.default_namespace()).to_owned();
        let (options, info, leadership) =
            (Arc::new(options), Arc::new(provider.info().clone()), Arc::<Leadership>::default());
        let engine =
            Engine::new(Arc::clone(&info), Arc::clone(&options), seed).with_drift_of(Arc::clone(&provider));
        let api = ApiServer { client, provider: info, metrics: Arc::clone(engine.metrics()) };
        let executor = Arc::new(Executor {
            api: api.clone(),
            provider,
            leadership: Arc::clone(&leadership),
            health: Arc::clone(&health),
            pacer: Pacer::new(options.kube_client_qps, options.kube_client_burst),
            ca_bundle,
            thinks_in_place: simulated,
        });

        let mut background = JoinSet::new();
        let (inbox, watched) = mpsc::channel(1024);
        let (mut terms, started) = (Vec::new(), Instant::now());
        if options.disable_leader_election {
            leadership.lead_until(None);
        }
        for kind in Kind::watched(&options.feature_gates) {
            let (announce, announced) = tokio::sync::watch::channel(started);
            terms.push(announce);
            background.spawn(watch::watch(api.clone(), kind, announced, inbox.clone()));
        }
        let (recorder, recording) = Recorder::new(Arc::clone(&executor));
        let shared = Arc::clone(&executor);
        background.spawn(async move {
            let checks = shared.health.check_cloud(shared.provider.as_ref());
            tokio::join!(biased; checks, recording, warn_of_other_definitions(&shared.api));
        });
        let main_loop = MainLoop {
            engine,
            executor,
            clock,
            watched,
            terms,
            listings: BTreeMap::new(),
            scrapes,
            recorder,
            refusals,
        };
        background.spawn(main_loop.run());

        let host = if simulated {
            None
        } else {
            std::env::var("POD_NAME").or_else(|_| std::env::var("HOSTNAME")).ok()
        };
        let identity = format!("{}_{seed:016x}", host.as_deref().unwrap_or("tenon"));
        let (namespace, name) = (&options.leader_election_namespace, &options.leader_election_name);
        let mut election =
            Election::new(api, clock, identity, Arc::clone(&leadership), health, namespace, name);
        let ended = tokio::select! {
            biased;
            () = stop => None,
            ended = background.join_next() => ended,
            () = election.run(), if !options.disable_leader_election => None,
        };
        background.shutdown().await;
        if !options.disable_leader_election {
            election.resign().await;
        }
        // A controller that has lost a part of itself must not look alive.
        if let Some(Err(error)) = ended
            && let Ok(panic) = error.try_into_panic()
        {
            std::panic::resume_unwind(panic);
        }
    }
}

async fn warn_of_other_definitions(api: &ApiServer) {
    for kind in [Kind::NodePool, Kind::NodeClaim, Kind::NodeClass] {
        let resource = kind.resource(&api.provider);
        let name = format!("{}.{}", resource.plural, resource.group);
        let Ok(definition) = api.get(Kind::CustomResourceDefinition, name.as_str()).await else { continue };
        if let Some(version) = definition["metadata"]["annotations"][keys::VERSION]
            .as_str()
            .filter(|held| *held != crate::VERSION)
        {
            tracing::warn!(
                "the definition {name} is from Tenon {version}, and this controller is {}",
                crate::VERSION
            );
        }
    }
}
