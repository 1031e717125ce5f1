//! The model's parts, put together.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon_provider_api::Clock;
use tenon_provider_fake::Profile;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::api::resources::{CRDS, NAMESPACES, PRIORITY_CLASSES};
use super::api::{ApiServer, Store};
use super::control::Controllers;
use super::pace::RateLimit;
use super::scheduler::Scheduler;

/// How long the control plane takes to react to a change.
const REACTION: Duration = Duration::from_millis(50);

/// A model of a Kubernetes control plane, which runs on the current tokio runtime until dropped.
pub struct Cluster {
    server: ApiServer,
    control_plane: AbortOnDropHandle<()>,
}

impl Cluster {
    /// The seed decides generated names and how the scheduler breaks ties.
    /// Under `production`, the scheduler and the controllers keep to their stock request rates.
    pub fn start(clock: Clock, seed: u64, profile: Profile, crds: &[Value]) -> anyhow::Result<Self> {
        let changed = Arc::new(Notify::new());
        let (mut store, mut scheduler) = (Store::new(clock, seed, changed.clone()), Scheduler::new(seed));
        if profile == Profile::Production {
            (store.controller_rate, scheduler.rate) =
                (RateLimit::STOCK_CONTROLLER, RateLimit::STOCK_SCHEDULER);
        }
        for name in ["default", "kube-system", "kube-public", "kube-node-lease"] {
            store.create(NAMESPACES, json!({"metadata": {"name": name}}))?;
        }
        for (name, value) in
            [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)]
        {
            store.create(PRIORITY_CLASSES, json!({"metadata": {"name": name}, "value": value}))?;
        }
        for crd in crds {
            store.create(CRDS, crd.clone())?;
        }
        let store = Arc::new(Mutex::new(store));
        let control_plane = tokio::spawn(run_control_plane(store.clone(), changed, clock, scheduler));
        Ok(Self { server: ApiServer(store), control_plane: AbortOnDropHandle::new(control_plane) })
    }

    pub fn client(&self) -> kube::Client {
        kube::Client::new(self.server.clone(), "default")
    }

    /// Fails once the model has panicked, or has run into its limit on pods.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.control_plane.is_finished(), "the model of the control plane has crashed");
        self.server.0.lock().overflow.clone().map_or(Ok(()), |overflow| Err(anyhow::anyhow!(overflow)))
    }
}

async fn run_control_plane(
    store: Arc<Mutex<Store>>,
    changed: Arc<Notify>,
    clock: Clock,
    mut scheduler: Scheduler,
) {
    let mut controllers = Controllers::default();
    loop {
        let deadline = controllers.next_deadline().into_iter().chain(scheduler.next_deadline()).min();
        let idle = clock.now().duration_until(deadline.unwrap_or(Timestamp::MAX));
        let _ = timeout(idle.try_into().unwrap_or(Duration::ZERO), changed.notified()).await;
        sleep(REACTION).await;

        let mut store = store.lock();
        for change in store.take_journal() {
            controllers.observe(&store, &change);
            scheduler.observe(&change);
        }
        scheduler.run(&mut store);
        controllers.run(&mut store);
    }
}
