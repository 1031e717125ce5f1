//! The handle that tests and the command hold.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::SystemTime,
};

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Call, DnsFault, Error, Fault, FaultId, FaultStatus, Instance, InstanceType, KubeletOptions, Kubelets,
    LaunchTemplate, Listen, Offering, Profile, Service, World,
    server::{Listeners, Shared},
    state::State,
};

/// A running fake AWS. Clones share it, and its listeners close when the last one is dropped.
#[derive(Clone)]
pub struct FakeCloud {
    pub(crate) shared: Arc<Shared>,
    listeners: Option<Arc<Listeners>>,
}

/// Sets up a [`FakeCloud`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    world: World,
    faults: Vec<Fault>,
    profile: Profile,
    seed: u64,
    epoch: Option<SystemTime>,
    listen: Listen,
}

/// The cloud closed the connection without a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the connection closed before a reply came")]
pub struct ConnectionDropped;

impl Builder {
    pub fn world(self, world: World) -> Self {
        Self { world, ..self }
    }

    pub fn faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.faults.extend(faults);
        self
    }

    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// The same seed and calls give the same outcomes. Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The wall time at which the cloud is built; from then on it follows tokio's clock. Default: now.
    pub fn epoch(self, epoch: impl Into<SystemTime>) -> Self {
        Self { epoch: Some(epoch.into()), ..self }
    }

    /// Where [`start`](Self::start) listens. Default: free loopback ports.
    pub fn listen(self, listen: Listen) -> Self {
        Self { listen, ..self }
    }

    /// A cloud with no sockets and no tasks, reached through [`FakeCloud::handle`] and [`FakeCloud::resolve`].
    pub fn build(self) -> Result<FakeCloud, Error> {
        self.assemble(true).map(FakeCloud::without_listeners)
    }

    fn assemble(self, serves_dns: bool) -> Result<Arc<Shared>, Error> {
        let epoch = Timestamp::try_from(self.epoch.unwrap_or_else(SystemTime::now))
            .map_err(|error| Error::World(format!("the epoch is out of range: {error}")))?;
        let mut state = State::new(self.world, self.profile, self.seed, epoch)?;
        state.serves_dns = serves_dns;
        state.inject_all(self.faults)?;
        Ok(Arc::new(Shared::new(state)))
    }

    /// A cloud that serves HTTP and DNS.
    pub async fn start(self) -> Result<FakeCloud, Error> {
        let listen = self.listen.clone();
        let shared = self.assemble(listen.dns.is_some())?;
        let listeners = Listeners::start(&shared, listen).await?;
        Ok(FakeCloud { shared, listeners: Some(Arc::new(listeners)) })
    }
}

/// Starting and reaching the cloud.
impl FakeCloud {
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn without_listeners(shared: Arc<Shared>) -> Self {
        Self { shared, listeners: None }
    }

    /// Serves the default world on free loopback ports.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// Where HTTP is served. Port 0 for a cloud without sockets.
    pub fn address(&self) -> SocketAddr {
        self.listeners.as_ref().map_or((Ipv4Addr::LOCALHOST, 0).into(), |listeners| listeners.http)
    }

    /// Where DNS is served, over UDP and TCP.
    pub fn dns_address(&self) -> Option<SocketAddr> {
        self.listeners.as_ref()?.dns
    }

    /// The value for `AWS_ENDPOINT_URL`, such as `http://127.0.0.1:4566`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address())
    }

    /// An endpoint that only this cloud's DNS resolves, such as `http://ec2.us-east-1.fake-aws.test:4566`.
    pub fn service_endpoint(&self, service: Service) -> String {
        let port = self.listeners.as_ref().map_or(80, |listeners| listeners.http.port());
        format!("http://{service}.{}.fake-aws.test:{port}", self.region())
    }

    /// The variables that point an AWS client here and nowhere else.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_REGION", self.region()),
            ("AWS_DEFAULT_REGION", self.region()),
            ("AWS_ACCESS_KEY_ID", "fake".into()),
            ("AWS_SECRET_ACCESS_KEY", "fake".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]
    }

    /// Answers one AWS request in process, faults included. The reply has `Connection: close` when the
    /// client should look the host up again.
    pub async fn handle(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, ConnectionDropped> {
        self.shared.handle(request).await
    }

    /// Answers one DNS lookup in process, after any latency. [`DnsFault::Timeout`] comes back at once: how
    /// long to wait for nothing is the caller's choice.
    pub async fn resolve(&self, host: &str) -> Result<IpAddr, DnsFault> {
        self.shared.resolve(host).await.map(|()| Ipv4Addr::LOCALHOST.into())
    }

    /// Attaches a cluster: instances join it as Nodes until the result is dropped. If the world adopts
    /// manifests, it also creates what the cluster's node classes select, before any call looks for it.
    pub fn run_kubelets(&self, client: kube::Client, options: KubeletOptions) -> Kubelets {
        Kubelets::start(&self.shared, client, options)
    }
}

/// Steering the cloud.
impl FakeCloud {
    /// Starts a fault's clock. One that could never match in this world is refused.
    pub fn inject(&self, fault: Fault) -> Result<FaultId, Error> {
        self.shared.with(|state| state.inject(fault))
    }

    /// Ends a fault and gives its record, if it exists.
    pub fn remove_fault(&self, id: FaultId) -> Option<FaultStatus> {
        self.shared.with(|state| state.remove_fault(id))
    }

    /// Switches a fault off or back on, and gives its record. Its window keeps running.
    pub fn switch_fault(&self, id: FaultId, on: bool) -> Option<FaultStatus> {
        self.shared.with(|state| state.switch_fault(id, on))
    }

    /// Ends every fault and gives their records.
    pub fn clear_faults(&self) -> Vec<FaultStatus> {
        self.shared.with(State::clear_faults)
    }

    /// Changes the world of a running cloud. Listed resources are added, replaced or removed; instances
    /// and whatever clients created stay.
    pub fn update_world(&self, change: impl FnOnce(&mut World)) -> Result<(), Error> {
        self.shared.with(|state| state.update_world(change))
    }

    /// Adds what these manifests select, as [`World::adopt`] does.
    pub fn adopt<'a>(&self, manifests: impl IntoIterator<Item = &'a Value>) -> Result<(), Error> {
        self.update_world(|world| world.adopt(manifests))
    }

    /// Makes a call as the account's owner, past faults, policy and the journal, and gives the reply's
    /// body. `parameters` has the form of [`Call::parameters`].
    pub fn call(&self, service: Service, action: &str, parameters: Value) -> Result<String, Error> {
        self.shared.with(|state| crate::api::call_as_owner(state, service, action, parameters))
    }

    /// Returns to the world as it was built, with no instances, calls or faults.
    pub fn reset(&self) -> Result<(), Error> {
        self.shared.with(State::reset)
    }
}

/// Looking at the cloud.
impl FakeCloud {
    /// The cloud's wall time.
    pub fn now(&self) -> Timestamp {
        self.shared.with(|state| state.now)
    }

    pub fn world(&self) -> World {
        self.shared.with(|state| state.world.clone())
    }

    pub fn region(&self) -> String {
        self.shared.with(|state| state.world.region.clone())
    }

    pub fn instance_types(&self) -> Vec<InstanceType> {
        self.shared.with(|state| state.catalog.types().map(|kind| InstanceType::clone(kind)).collect())
    }

    /// Where a fleet would get an instance now, given capacity, quotas and faults. Empty while a fault
    /// of any other kind is on, since then no launch is sure to work.
    pub fn launchable(&self) -> Vec<Offering> {
        self.shared.with(|state| state.launchable())
    }

    /// Every instance in launch order, terminated ones included.
    pub fn instances(&self) -> Vec<Instance> {
        self.shared.with(|state| state.machines.history().cloned().collect())
    }

    /// A number to pass next time, and the instances that have changed since the call that gave `revision`.
    /// Start from 0. An instance drops out an hour after it was terminated.
    pub fn instances_changed_since(&self, revision: u64) -> (u64, Vec<Instance>) {
        self.shared.with(|state| state.machines.changed_since(revision))
    }

    /// The instances that are neither terminated nor shutting down.
    pub fn live_instances(&self) -> Vec<Instance> {
        self.shared.with(|state| state.machines.live().cloned().collect())
    }

    /// The estimated US dollars an hour of the live instances, without disks.
    pub fn cost_per_hour(&self) -> f64 {
        self.shared.with(|state| state.machines.cost_per_hour())
    }

    pub fn launch_templates(&self) -> Vec<LaunchTemplate> {
        self.shared.with(|state| state.templates.records())
    }

    /// The journal, oldest first. It keeps the last 50,000 entries.
    pub fn calls(&self) -> Vec<Call> {
        self.calls_since(0)
    }

    /// The journal after the entry with this sequence number.
    pub fn calls_since(&self, sequence: u64) -> Vec<Call> {
        self.shared.with(|state| state.journal.since(sequence).cloned().collect())
    }

    /// How often each supported operation was called, including what the journal has dropped.
    pub fn call_counts(&self) -> BTreeMap<String, u64> {
        self.shared.with(|state| state.journal.counts.clone())
    }

    pub fn faults(&self) -> Vec<FaultStatus> {
        self.shared.with(|state| state.faults.statuses(state.now))
    }

    /// Waits until a fault has taken effect, or is gone. For a held reply, that is the gap in which the
    /// call has happened and its caller does not know.
    pub async fn fault_hit(&self, id: FaultId) {
        self.shared
            .until(|state| state.faults.get(id).is_none_or(|fault| fault.hits > 0).then_some(()))
            .await;
    }
}

impl std::fmt::Debug for FakeCloud {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FakeCloud").field("address", &self.address()).finish_non_exhaustive()
    }
}
