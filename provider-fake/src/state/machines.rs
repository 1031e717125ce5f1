//! The instances, indexed by id and by tag.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::target::Target;
use crate::{
    FaultId, Instance, Span, Tags,
    fault::{Event, InstanceFault, active::Subject},
};

/// Terminated instances that are remembered after EC2 stops describing them.
const MAX_FORGOTTEN: usize = 100_000;

/// An instance's place in launch order.
pub(crate) type Serial = u64;

/// An instance and what only the cloud knows about it.
#[derive(Clone)]
pub(crate) struct Machine {
    pub serial: Serial,
    pub record: Instance,
    pub target: Arc<Target>,
    /// The `r-` id shared by the instances of one launch.
    pub reservation: Arc<str>,
    pub launch_index: u32,
    pub partition: Option<u32>,
    pub visible_at: Timestamp,
    /// Its launch, or its last start.
    pub booted_at: Timestamp,
    /// How much later than usual its node comes up.
    pub boot_delay: Span,
    /// Whether it counts against pools and quotas.
    pub holds_capacity: bool,
    pub protected: bool,
    pub reason: Option<Reason>,
    pub flaws: Vec<InstanceFault>,
    /// The events that have struck it. Some are conditions that last as long as their fault.
    pub struck: Vec<(FaultId, Event)>,
    /// The fault that keeps it in `shutting-down`.
    pub stuck: Option<FaultId>,
    pub impaired_since: Option<Timestamp>,
    /// A scheduled stop.
    pub retires_at: Option<Timestamp>,
}

/// Why an instance left `running`.
#[derive(Clone, Copy)]
pub(crate) struct Reason {
    pub code: &'static str,
    pub message: &'static str,
}

impl Reason {
    pub const USER: Self = Self { code: "Client.UserInitiatedShutdown", message: "User initiated shutdown" };
    pub const LAUNCH_FAILED: Self = Self { code: "Client.InternalError", message: "Client error on launch" };
    pub const SERVER: Self = Self { code: "Server.InternalError", message: "Internal error" };
    pub const SPOT: Self =
        Self { code: "Server.SpotInstanceTermination", message: "Spot instance termination" };
    pub const SCHEDULED_STOP: Self =
        Self { code: "Server.ScheduledStop", message: "Stopped due to scheduled retirement" };
}

impl Machine {
    pub fn subject(&self) -> Subject<'_> {
        Subject { instance_id: &self.record.id, ..self.target.subject() }
    }

    /// What is wrong with it, in the words of the faults' syntax.
    pub fn troubles(&self) -> Vec<Value> {
        let events = self.struck.iter().map(|(_, event)| json!(event));
        let stuck = self.stuck.map(|_| json!(InstanceFault::StuckInShutdown));
        self.flaws.iter().map(|flaw| json!(flaw)).chain(events).chain(stuck).collect()
    }

    pub fn suffers(&self, event: &Event) -> bool {
        self.struck.iter().any(|(_, struck)| struck == event)
    }
}

#[derive(Default)]
pub(crate) struct Machines {
    all: BTreeMap<Serial, Machine>,
    by_id: HashMap<String, Serial>,
    by_tag: HashMap<String, BTreeMap<String, BTreeSet<Serial>>>,
    forgotten: VecDeque<(Serial, Instance)>,
    last: Serial,
    /// What the kubelets have yet to look at.
    changed: BTreeSet<Serial>,
    /// Each instance under the number of its latest change, and the reverse.
    by_revision: BTreeMap<u64, Serial>,
    revisions: HashMap<Serial, u64>,
    revision: u64,
}

impl Machines {
    /// An empty store whose kubelets learn that all of these are gone.
    pub fn successor(&self) -> Self {
        let changed = self.all.keys().copied().collect();
        Self { last: self.last, revision: self.revision, changed, ..Self::default() }
    }

    pub fn next_serial(&mut self) -> Serial {
        self.last += 1;
        self.last
    }

    pub fn insert(&mut self, mut machine: Machine) {
        let (serial, tags) = (machine.serial, std::mem::take(&mut machine.record.tags));
        self.by_id.insert(machine.record.id.clone(), serial);
        self.all.insert(serial, machine);
        self.set_tags(serial, tags);
        self.changed.insert(serial);
    }

    pub fn get(&self, serial: Serial) -> Option<&Machine> {
        self.all.get(&serial)
    }

    /// Tags change through [`set_tags`](Self::set_tags) only.
    pub fn get_mut(&mut self, serial: Serial) -> Option<&mut Machine> {
        self.revise(serial);
        self.all.get_mut(&serial).inspect(|_| _ = self.changed.insert(serial))
    }

    fn revise(&mut self, serial: Serial) {
        if self.all.contains_key(&serial) {
            self.revision += 1;
            self.revisions.insert(serial, self.revision).map(|earlier| self.by_revision.remove(&earlier));
            self.by_revision.insert(self.revision, serial);
        }
    }

    /// The latest revision, and the instances that have changed after an earlier one, in launch order.
    pub fn changed_since(&self, revision: u64) -> (u64, Vec<Instance>) {
        let serials: BTreeSet<_> = self.by_revision.range(revision + 1..).map(|(_, serial)| serial).collect();
        (self.revision, serials.into_iter().map(|serial| self.all[serial].record.clone()).collect())
    }

    pub fn with_id(&self, id: &str) -> Option<&Machine> {
        self.all.get(self.by_id.get(id)?)
    }

    /// From this serial on.
    pub fn from(&self, serial: Serial) -> impl DoubleEndedIterator<Item = &Machine> + Clone {
        self.all.range(serial..).map(|(_, machine)| machine)
    }

    /// For each value of this tag, the instances that have it.
    pub fn tagged(&self, key: &str) -> Option<&BTreeMap<String, BTreeSet<Serial>>> {
        self.by_tag.get(key)
    }

    /// Replaces an instance's tags and gives the old ones.
    pub fn set_tags(&mut self, serial: Serial, tags: Tags) -> Tags {
        self.revise(serial);
        let Some(machine) = self.all.get_mut(&serial) else { return Tags::new() };
        let old = std::mem::replace(&mut machine.record.tags, tags);
        for (key, value) in &old {
            let Some(values) = self.by_tag.get_mut(key) else { continue };
            if values.get_mut(value).is_some_and(|serials| serials.remove(&serial) && serials.is_empty()) {
                values.remove(value);
            }
            if values.is_empty() {
                self.by_tag.remove(key);
            }
        }
        for (key, value) in &machine.record.tags {
            self.by_tag.entry(key.clone()).or_default().entry(value.clone()).or_default().insert(serial);
        }
        old
    }

    pub fn forget(&mut self, serial: Serial) {
        let tags = self.set_tags(serial, Tags::new());
        let Some(machine) = self.all.remove(&serial) else { return };
        self.by_id.remove(&machine.record.id);
        self.changed.remove(&serial);
        self.revisions.remove(&serial).map(|revision| self.by_revision.remove(&revision));
        if self.forgotten.len() == MAX_FORGOTTEN {
            self.forgotten.pop_front();
        }
        self.forgotten.push_back((serial, Instance { tags, ..machine.record }));
    }

    pub fn history(&self) -> impl Iterator<Item = &Instance> {
        let forgotten = self.forgotten.iter().map(|(serial, record)| (*serial, record));
        let mut all: Vec<_> =
            forgotten.chain(self.from(0).map(|machine| (machine.serial, &machine.record))).collect();
        all.sort_by_key(|(serial, _)| *serial);
        all.into_iter().map(|(_, record)| record)
    }

    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.from(0).map(|machine| &machine.record).filter(|record| record.is_live())
    }

    pub fn cost_per_hour(&self) -> f64 {
        let billed = self.from(0).filter(|machine| machine.holds_capacity && machine.record.is_live());
        billed.fold(0.0, |sum, machine| sum + machine.record.price_per_hour)
    }

    pub fn touch_all(&mut self) {
        self.changed.extend(self.all.keys());
    }

    pub fn take_changed(&mut self) -> BTreeSet<Serial> {
        std::mem::take(&mut self.changed)
    }
}
