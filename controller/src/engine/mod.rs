//! Every decision that the controller makes, as synchronous code with no I/O and no clock.
//!
//! The shell feeds in what it observes and what its effects returned, and calls [`Engine::step`]
//! for the next effects. Each [`Task`] looks at the present state and asks for at most one effect,
//! so a restart at any point only repeats a question.

mod agenda;
mod batch;
mod binding;
mod buffer;
mod catalog;
mod claim;
mod class;
mod collect;
mod deadlines;
pub mod disruption;
mod drain;
mod drift;
mod effect;
mod events;
mod exposition;
mod gauges;
mod guard;
mod interruption;
mod launch;
mod launch_group;
mod launch_request;
mod learned;
mod lifecycle;
mod limits;
mod overlay;
mod pool;
mod provision;
mod react;
mod reads;
mod setbacks;
mod snapshot;
mod startup;
mod static_pool;
mod termination;
mod transitions;
mod writes;

use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tenon_provider_api::{
    CloudProvider, ClusterFacts, Drift, Instance, ProviderInfo, ResolvedClass, SmolStr,
};

use agenda::Agenda;
pub use agenda::Task;
pub use binding::{Binding, Bindings, Bound};
pub use effect::{ApiError, Call, Effect, Failure, Job, Reply, Request, Verb};
pub use events::{Event, Severity};
pub use gauges::ProcessState;
pub use reads::Read;

use crate::Options;
use crate::metrics::Metrics;
use crate::state::{Cluster, Kind, Map, Observation};
use crate::time::{after, backoff};

/// `Break` ends a task's turn, with the effect that it needs or with none if it must wait.
type Step<T = ()> = ControlFlow<Option<Effect>, T>;
const WAIT: Step = Break(None);

fn call(call: Call) -> Step {
    Break(Some(Effect::Cloud(call)))
}

/// Longer than any request to the API server can last.
const TIDY_INTERVAL: Duration = Duration::from_mins(2);

/// A provider's `drift`, the one method of its that is a pure function.
type DriftRule = Arc<dyn Fn(&ResolvedClass, &Instance) -> Option<Drift> + Send + Sync>;

pub struct Engine {
    pub cluster: Cluster,
    provider: Arc<ProviderInfo>,
    drift_rule: DriftRule,
    options: Arc<Options>,
    namespace: SmolStr,
    metrics: Arc<Metrics>,
    rng: ChaCha8Rng,
    now: Timestamp,
    /// The task whose turn it is.
    current: Task,
    agenda: Agenda,
    events: events::Outbox,
    freshness: reads::Freshness,

    facts: Option<(ClusterFacts, Timestamp)>,
    classes: Map<class::ClassMemory>,
    pools: Map<pool::PoolMemory>,
    claims: Map<claim::ClaimMemory>,
    catalogs: catalog::Catalogs,
    setbacks: setbacks::Setbacks,
    learned: learned::Learning,
    batch: batch::Batch,
    provisioning: provision::Provisioning,
    seats: binding::Seats,
    binder: binding::Binder,
    refused: Vec<tenon_planner::verify::Case>,
    launches: launch::Launches,
    evictions: Map<drain::Eviction>,
    inventory: collect::Inventory,
    interruptions: interruption::Inbox,
    disruption: disruption::Disruption,
    tidied: Timestamp,
}

impl Engine {
    /// `seed` draws names, tokens and jitter, so no two processes may share one.
    pub fn new(provider: Arc<ProviderInfo>, options: Arc<Options>, seed: u64) -> Self {
        let mut cluster = Cluster::default();
        cluster.storage.driver_aliases = provider.volume_driver_aliases.clone();
        cluster.default_spreads = options.scheduler_config.default_spreads.clone();
        Self {
            cluster,
            provider,
            drift_rule: Arc::new(|_, _| None),
            namespace: options.namespace("default").into(),
            options,
            metrics: Arc::default(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            now: Timestamp::UNIX_EPOCH,
            current: Task::Tidy,
            agenda: Agenda::default(),
            events: Default::default(),
            freshness: Default::default(),
            facts: None,
            classes: Map::new(),
            pools: Map::new(),
            claims: Map::new(),
            catalogs: Default::default(),
            setbacks: Default::default(),
            learned: Default::default(),
            batch: Default::default(),
            provisioning: Default::default(),
            seats: Default::default(),
            binder: Default::default(),
            refused: Vec::new(),
            launches: Default::default(),
            evictions: Map::new(),
            inventory: Default::default(),
            interruptions: Default::default(),
            disruption: Default::default(),
            tidied: Timestamp::UNIX_EPOCH,
        }
    }

    #[must_use]
    pub fn with_drift_of(self, provider: Arc<dyn CloudProvider>) -> Self {
        Self { drift_rule: Arc::new(move |class, instance| provider.drift(class, instance)), ..self }
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.metrics
    }

    /// Whether every watched kind has been listed.
    pub fn is_synced(&self) -> bool {
        Kind::watched(&self.options.feature_gates).into_iter().all(|kind| self.cluster.is_listed(kind))
    }

    /// Forgets all that is not in the cluster, as a restart would, and looks at everything afresh.
    pub fn restart(&mut self, now: Timestamp) {
        let fresh = Self::new(Arc::clone(&self.provider), Arc::clone(&self.options), self.rng.random());
        let old = mem::replace(self, fresh);
        (self.cluster, self.metrics, self.drift_rule) = (old.cluster, old.metrics, old.drift_rule);
        (self.now, self.tidied) = (now, now);
        self.wake_everything();
    }

    /// Takes in an object as the leader, which goes on to act on it.
    pub fn observe(&mut self, observation: Observation, now: Timestamp) {
        self.now = now;
        let (kind, key) = (observation.kind, observation.key.clone());
        if let Some(change) = self.cluster.apply(observation) {
            self.react(kind, &key, change);
        }
    }

    /// Takes in an object only to keep the state warm.
    pub fn observe_as_standby(&mut self, observation: Observation, now: Timestamp) {
        self.cluster.apply(observation);
        if after(self.tidied, TIDY_INTERVAL) <= now {
            self.cluster.tidy();
            self.tidied = now;
        }
    }

    /// Runs every task that is due.
    pub fn step(&mut self, now: Timestamp) -> Vec<Job> {
        self.now = now;
        let mut jobs = Vec::new();
        while let Some(task) = self.agenda.pop(now) {
            self.current = task.clone();
            let step = self.decide(&task);
            if !matches!(step, Break(Some(Effect::Read(_)))) {
                self.freshness.forget_reads(&task);
            }
            match step {
                Break(Some(effect)) => {
                    self.agenda.start(task.clone());
                    jobs.push(Job { is_routine: self.is_routine(&task), task, effect });
                }
                Break(None) | Continue(()) => self.agenda.forgive(&task),
            }
        }
        jobs
    }

    fn is_routine(&self, task: &Task) -> bool {
        let Task::Claim(name) = task else { return false };
        let has_gate = |claim| {
            self.is_reserved(name)
                || self.cluster.node_of(claim).is_some_and(|it| it.has_taint(&binding::RESERVED))
        };
        self.cluster
            .claims
            .get(name)
            .is_some_and(|it| it.is_initialized() && !self.is_leaving(it) && !has_gate(it))
    }

    /// When [`step`](Self::step) next has something to do, if nothing comes in before.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.agenda.next_alarm()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.events.take()
    }

    fn decide(&mut self, task: &Task) -> Step {
        match task {
            Task::ReadFacts => self.read_facts(),
            Task::Learn => self.store_learned(),
            Task::Resolve(class) => self.resolve_class(class),
            Task::Class(class) => self.tend_class(class),
            Task::Overlay(overlay) => self.tend_overlay(overlay),
            Task::Create(claim) => self.create_claim(claim),
            Task::Claim(claim) => self.tend_claim(claim),
            Task::Node(node) => self.tend_unclaimed_node(node),
            Task::Pool(pool) => self.tend_pool(pool),
            Task::Bind => self.bind(),
            Task::Evict(pod) => self.evict(pod),
            Task::ForceOut(pod) => self.force_out(pod),
            Task::Gather => self.gather_launches(),
            Task::Launch(token) => self.launch(token),
            Task::NameInstance(claim) => self.name_instance(claim),
            Task::List => self.list_instances(),
            Task::FindOrphans => self.find_orphans(),
            Task::Orphan(id) => self.terminate_orphan(id),
            Task::Interruptions => self.poll_interruptions(),
            Task::Acknowledge(number) => self.acknowledge(*number),
            Task::Move(number) => self.advance_move(*number),
            Task::Provision => self.provision(),
            Task::Buffer(buffer) => self.tend_buffer(buffer),
            Task::Disrupt => self.disrupt(),
            Task::Sweep => self.sweep(),
            Task::Tidy => self.tidy(),
        }
    }

    /// Takes in the result of a [`Job`].
    pub fn complete(&mut self, task: Task, result: Result<Reply, Failure>, now: Timestamp) {
        self.now = now;
        // A read only prepares a step, so it does not end the back-off of a step that keeps failing.
        let is_read = matches!(result, Ok(Reply::Read(_)));
        match result.and_then(|reply| self.accept(&task, reply)) {
            Ok(()) if is_read => self.agenda.resume(task),
            Ok(()) => self.agenda.succeed(task),
            Err(failure) => self.retry_later(task, &failure),
        }
    }

    fn accept(&mut self, task: &Task, reply: Reply) -> Result<(), Failure> {
        match (task, reply) {
            (Task::Learn, Reply::Api { object, .. }) => self.learned_stored(&object),
            (Task::Evict(pod), Reply::Api { .. }) => self.evicted(pod),
            (Task::ForceOut(pod), Reply::Api { .. }) => self.forced_out(pod),
            (_, Reply::Api { kind, key, object }) => self.written(task, kind, &key, &object),
            (_, Reply::Read(answers)) => self.reads_answered(task, answers),
            (_, Reply::Facts(facts)) => self.facts_read(facts),
            (Task::Resolve(class), Reply::Resolved(resolution)) => self.set_resolution(class, *resolution),
            (Task::Launch(token), Reply::Prepared(parameters)) => self.prepared(token, parameters),
            (Task::Launch(token), Reply::Launched(outcome)) => self.settle(token, outcome),
            (Task::Claim(claim), Reply::Instance(instance)) => self.instance_checked(claim, instance),
            (Task::Node(node), Reply::Instance(instance)) => self.node_checked(node, instance.is_some()),
            (_, Reply::Instances(instances)) => self.listed(instances),
            (Task::Claim(claim), Reply::Termination(progress)) => self.terminating(claim, progress),
            (Task::Orphan(id), Reply::Termination(progress)) => self.orphan_terminating(id, progress),
            (_, Reply::Interruptions(news)) => news.into_iter().for_each(|news| self.interrupt(news)),
            (_, Reply::Bound(results)) => self.bindings_answered(results),
            (_, Reply::Answer(answer)) => self.start_moves(answer),
            (Task::Class(class), Reply::Done) => self.class_released(class),
            (Task::NameInstance(claim), Reply::Done) => self.instance_named(claim),
            (Task::Acknowledge(number), Reply::Done) => self.interruptions.forget(*number),
            (_, Reply::Done) => {}
            (_, reply) => return Err(Failure::Internal(format!("{task:?} cannot use {reply:?}"))),
        }
        Ok(())
    }

    fn written(&mut self, task: &Task, kind: Kind, key: &SmolStr, object: &serde_json::Value) {
        let observation = match object.is_null() {
            true => self.cluster.not_found(kind, key),
            false => Observation::present(kind, object),
        };
        self.observe(observation, self.now);
        if let Task::Create(claim) = task {
            self.claim_created(claim);
        }
    }

    fn retry_later(&mut self, task: Task, failure: &Failure) {
        self.freshness.forget_reads(&task);
        let earlier = self.agenda.failures(&task);
        let conflict = matches!(failure, Failure::Api(error) if error.is_conflict());
        let (first, longest) = match (&task, failure) {
            // The watch is about to bring the newer version.
            _ if conflict => (Duration::from_millis(20), Duration::from_secs(10)),
            (Task::Evict(_), _) => (Duration::from_millis(100), Duration::from_secs(10)),
            (_, Failure::Api(_)) => (Duration::from_millis(250), Duration::from_secs(30)),
            _ => (Duration::from_secs(1), Duration::from_secs(30)),
        };
        let retry_at = self.jittered(backoff(first, longest, earlier));
        self.agenda.fail(task.clone(), retry_at);
        match (&task, failure) {
            (Task::Create(claim), Failure::Api(error)) => self.creation_failed(claim, error),
            (Task::Evict(pod), Failure::Api(error)) => self.eviction_refused(pod, error),
            (Task::Learn, Failure::Api(error)) => self.learned_not_stored(error),
            _ if conflict => {}
            (Task::Resolve(class), Failure::Cloud(error)) => self.resolution_failed(class, error),
            (Task::Launch(token), Failure::Cloud(error)) => self.launch_failed(token, error),
            (Task::Claim(claim), _) => self.claim_stuck(claim, failure),
            _ => tracing::warn!(?task, error = %failure, "failed, and will be tried again"),
        }
    }

    /// Whether `time` has come. If not, the current task runs again then.
    fn reached(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.agenda.wake_at(self.current.clone(), time);
        }
        time <= self.now
    }

    /// Ends the current task's turn until `wait` has passed since `start`.
    fn wait_after(&mut self, start: Timestamp, wait: Duration) -> Step {
        if self.reached(after(start, wait)) { Continue(()) } else { WAIT }
    }

    /// A time between half of `wait` and all of it from now, so that retries spread out.
    fn jittered(&mut self, wait: Duration) -> Timestamp {
        after(self.now, wait.mul_f64(self.rng.random_range(0.5..1.0)))
    }

    /// Letters and digits as Kubernetes uses in generated names, which spell no words.
    fn random_text(&mut self, length: usize) -> String {
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        (0..length).map(|_| char::from(ALPHABET[self.rng.random_range(0..ALPHABET.len())])).collect()
    }

    fn tidy(&mut self) -> Step {
        self.wait_after(self.tidied, TIDY_INTERVAL)?;
        let last = mem::replace(&mut self.tidied, self.now);
        self.cluster.tidy();
        self.events.tidy(self.now);
        self.seats.tidy(self.now);
        self.disruption.lineage.tidy(self.now);
        self.expire_learned(last);
        self.wait_after(self.now, TIDY_INTERVAL)
    }
}
