//! The cloud as a synchronous machine: it owns no socket and no clock, and is handed `now`.

pub(crate) mod blueprint;
pub(crate) mod capacity;
mod events;
pub(crate) mod ids;
mod images;
mod injection;
pub(crate) mod journal;
mod launch;
mod lifecycle;
pub(crate) mod machines;
mod populate;
pub(crate) mod queues;
pub(crate) mod resources;
pub(crate) mod target;
pub(crate) mod templates;
pub(crate) mod times;

use std::collections::BTreeMap;

use jiff::Timestamp;

use self::{
    capacity::Usage,
    ids::Dice,
    journal::Journal,
    machines::{Machines, Serial},
    queues::Queue,
    resources::{Resources, Session},
    templates::Templates,
    times::Times,
};
use crate::{
    Error, FaultId, Profile, World,
    api::{idempotency::Replays, policy::Policy},
    catalog::Catalog,
    fault::active::{Faults, Tokens},
};

pub(crate) struct State {
    pub now: Timestamp,
    pub world: World,
    /// What `reset` returns to.
    initial: World,
    pub profile: Profile,
    seed: u64,
    pub times: Times,
    pub catalog: Catalog,
    pub policy: Option<Policy>,
    pub ids: Dice,
    pub chatter: Dice,
    boots: Dice,
    pub resources: Resources,
    pub templates: Templates,
    pub machines: Machines,
    pub usage: Usage,
    pub queues: BTreeMap<String, Queue>,
    /// By access key.
    pub sessions: BTreeMap<String, Session>,
    pub replays: Replays,
    /// The profile's token buckets, by operation and bucket.
    pub buckets: BTreeMap<(&'static str, &'static str), Tokens>,
    pub faults: Faults,
    pub journal: Journal,
    /// Whether simulated kubelets have a cluster.
    pub attached: bool,
    /// Whether clients can look names up here.
    pub serves_dns: bool,
    /// Ties fire in the order in which they were set.
    timers: BTreeMap<(Timestamp, u64), Timer>,
    timers_set: u64,
}

/// Something that happens by itself at a known time.
pub(crate) enum Timer {
    /// `pending` becomes `running`.
    Run(Serial),
    /// `shutting-down` or `stopping` ends.
    Settle(Serial),
    /// A terminated instance is no longer described.
    Forget(Serial),
    Reclaim(Serial),
    Retire(Serial),
    FaultStarts(FaultId),
    FaultEnds(FaultId),
    /// Changes nothing, but long polls should look again.
    Wake,
}

impl State {
    pub fn new(mut world: World, profile: Profile, seed: u64, now: Timestamp) -> Result<Self, Error> {
        world.adopt_manifests = Some(world.adopts());
        let (catalog, policy) = populate::validate(&world).map_err(Error::World)?;
        let mut state = Self {
            now,
            times: Times::new(&world, profile),
            initial: world.clone(),
            world,
            profile,
            seed,
            catalog,
            policy,
            ids: Dice::new(seed, Dice::RESOURCES),
            chatter: Dice::new(seed, Dice::CHATTER),
            boots: Dice::new(seed, Dice::BOOTS),
            resources: Resources::default(),
            templates: Templates::default(),
            machines: Machines::default(),
            usage: Usage::default(),
            queues: BTreeMap::new(),
            sessions: BTreeMap::new(),
            replays: Replays::default(),
            buckets: BTreeMap::new(),
            faults: Faults::default(),
            journal: Journal::default(),
            attached: false,
            serves_dns: true,
            timers: BTreeMap::new(),
            timers_set: 0,
        };
        state.populate(None);
        Ok(state)
    }

    pub fn reset(&mut self) -> Result<(), Error> {
        let mut fresh = Self::new(self.initial.clone(), self.profile, self.seed, self.now)?;
        (fresh.attached, fresh.serves_dns) = (self.attached, self.serves_dns);
        fresh.machines = self.machines.successor();
        *self = fresh;
        Ok(())
    }

    pub fn update_world(&mut self, change: impl FnOnce(&mut World)) -> Result<(), Error> {
        let mut world = self.world.clone();
        change(&mut world);
        if world == self.world {
            return Ok(());
        }
        if (&world.region, &world.account) != (&self.world.region, &self.world.account) {
            return Err(Error::World("the region and account of a running cloud cannot change".into()));
        }
        (self.catalog, self.policy) = populate::validate(&world).map_err(Error::World)?;
        self.times = Times::new(&world, self.profile);
        let before = std::mem::replace(&mut self.world, world);
        self.populate(Some(&before));
        Ok(())
    }

    /// Whether names that only the controller's settings hold, such as its queue's, are taken on trust.
    pub fn is_adopting(&self) -> bool {
        self.attached && self.world.adopts()
    }

    pub fn set_timer(&mut self, at: Timestamp, timer: Timer) {
        self.timers_set += 1;
        self.timers.insert((at, self.timers_set), timer);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.first_key_value().map(|((at, _), _)| *at)
    }

    /// Moves to `now`, doing what fell due on the way, each at its own time.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(entry) = self.timers.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((at, _), timer) = entry.remove_entry();
            self.now = self.now.max(at);
            match timer {
                Timer::Run(serial) => self.run(serial),
                Timer::Settle(serial) => self.settle(serial),
                Timer::Forget(serial) => self.machines.forget(serial),
                Timer::Reclaim(serial) => self.reclaim(serial),
                Timer::Retire(serial) => self.retire(serial),
                Timer::FaultStarts(id) => self.start_fault(id),
                Timer::FaultEnds(id) => self.lift_fault(id),
                Timer::Wake => {}
            }
        }
        self.now = self.now.max(now);
        self.faults.recent.clear();
    }

    pub fn partition(&self) -> &'static str {
        match &self.world.region {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        }
    }

    /// The ARN of one of the account's resources, such as `instance/i-123`.
    pub fn arn(&self, service: &str, resource: impl std::fmt::Display) -> String {
        let region = if matches!(service, "iam" | "sts") { "" } else { &self.world.region };
        format!("arn:{}:{service}:{region}:{}:{resource}", self.partition(), self.world.account)
    }
}
