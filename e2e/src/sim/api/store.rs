//! Versioned objects, their indexes, and the stream of changes to them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;
use serde_json::Value;
use smol_str::SmolStr;
use tenon_provider_api::Clock;
use tokio::sync::{Notify, mpsc};

use super::Refusal;
use super::object::{Key, Object};
use super::resources::{CRDS, PODS, Registry, Resource};
use crate::objects::MOST_PODS;
use crate::sim::pace::RateLimit;

/// How many changes of one kind a watch may fall behind before it must list again.
const HISTORY: usize = 1000;
/// A run remembers every pod that it has seen.
const MOST_PODS_MADE: u64 = 500_000;

/// A creation (no `old`), an update, or a removal (no `new`).
#[derive(Clone)]
pub struct Change {
    pub version: u64,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
}

impl Change {
    pub fn sides(&self) -> impl Iterator<Item = &Arc<Object>> + Clone {
        self.new.iter().chain(&self.old)
    }
}

#[derive(Default)]
struct Table {
    objects: BTreeMap<Key, Arc<Object>>,
    history: VecDeque<Change>,
    /// The newest version that has left the history.
    compacted: u64,
    watchers: Vec<mpsc::UnboundedSender<Change>>,
}

/// Objects by some name of theirs, each group in the order of creation.
type Index = FxHashMap<SmolStr, BTreeMap<SmolStr, Arc<Object>>>;

pub struct Store {
    pub resources: Registry,
    /// What each field manager last applied to each object, by the object's uid.
    pub(super) applied: FxHashMap<SmolStr, BTreeMap<String, Value>>,
    clock: Clock,
    names: ChaCha8Rng,
    version: u64,
    tables: BTreeMap<SmolStr, Table>,
    by_uid: FxHashMap<SmolStr, Arc<Object>>,
    by_owner: Index,
    by_node: Index,
    /// Changes that the control plane has yet to see.
    journal: Vec<Change>,
    changed: Arc<Notify>,
    /// What each controller's rate limit starts as.
    pub controller_rate: RateLimit,
    rates: BTreeMap<SmolStr, RateLimit>,
    pods_made: u64,
    /// Why no more pods are made.
    pub overflow: Option<String>,
}

impl Store {
    pub fn new(clock: Clock, seed: u64, changed: Arc<Notify>) -> Self {
        Self {
            resources: Registry::built_in(),
            applied: FxHashMap::default(),
            clock,
            names: ChaCha8Rng::seed_from_u64(seed),
            version: 1,
            tables: BTreeMap::new(),
            by_uid: FxHashMap::default(),
            by_owner: Index::default(),
            by_node: Index::default(),
            journal: Vec::new(),
            changed,
            controller_rate: RateLimit::NONE,
            rates: BTreeMap::new(),
            pods_made: 0,
            overflow: None,
        }
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&self, resource: &str, key: &Key) -> Option<&Arc<Object>> {
        self.tables.get(resource)?.objects.get(key)
    }

    pub fn by_uid(&self, uid: &str) -> Option<&Arc<Object>> {
        self.by_uid.get(uid)
    }

    /// The objects of one kind in a namespace, or in all of them if `namespace` is empty.
    pub fn list<'a>(
        &'a self,
        resource: &str,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let from_first =
            self.tables.get(resource).map(|table| table.objects.range(Key::new(namespace, "")..));
        let objects = from_first.into_iter().flatten().map(|(_, object)| object);
        objects.take_while(move |object| namespace.is_empty() || object.key.namespace == namespace)
    }

    /// How many objects of one kind there are.
    pub fn count(&self, resource: &str) -> usize {
        self.tables.get(resource).map_or(0, |table| table.objects.len())
    }

    pub fn count_dependents(&self, uid: &str) -> usize {
        self.by_owner.get(uid).map_or(0, BTreeMap::len)
    }

    /// Counts a new pod, unless that takes the run past one of its limits.
    pub(super) fn count_new_pod(&mut self) -> Result<(), Refusal> {
        self.pods_made += 1;
        let limits =
            [(self.count(PODS) as u64 + 1, MOST_PODS, "at once"), (self.pods_made, MOST_PODS_MADE, "in all")];
        if let Some((_, limit, when)) = limits.into_iter().find(|(pods, limit, _)| pods > limit) {
            self.overflow = Some(format!("the run needs more than the limit of {limit} pods {when}"));
        }
        self.overflow.as_ref().map_or(Ok(()), |overflow| Err(Refusal::new(403, "Forbidden", overflow)))
    }

    /// The rate limit of the controller of a workload's kind.
    pub fn rate_of(&mut self, workload: &Object) -> &mut RateLimit {
        self.rates.entry(workload.resource.id.clone()).or_insert(self.controller_rate)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.tables.values().flat_map(|table| table.objects.values())
    }

    /// The objects that name `uid` as an owner, oldest first.
    pub fn dependents(&self, uid: &str) -> Vec<Arc<Object>> {
        self.by_owner.get(uid).map(|group| group.values().cloned().collect()).unwrap_or_default()
    }

    pub fn pods_on(&self, node: &str) -> Vec<Arc<Object>> {
        self.by_node.get(node).map(|group| group.values().cloned().collect()).unwrap_or_default()
    }

    pub fn take_journal(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.journal)
    }

    /// Every change after version `since`; with no version, every object and then every change.
    pub fn watch(
        &mut self,
        resource: &SmolStr,
        since: Option<u64>,
    ) -> Result<mpsc::UnboundedReceiver<Change>, Refusal> {
        let table = self.tables.entry(resource.clone()).or_default();
        let backlog: Vec<_> = match since {
            Some(since) if since < table.compacted => {
                return Err(Refusal::new(410, "Expired", format!("too old resource version: {since}")));
            }
            Some(since) => {
                let first = table.history.partition_point(|change| change.version <= since);
                table.history.range(first..).cloned().collect()
            }
            None => {
                let created =
                    |object: &Arc<Object>| Change { version: 0, old: None, new: Some(object.clone()) };
                table.objects.values().map(created).collect()
            }
        };
        let (sender, receiver) = mpsc::unbounded_channel();
        for change in backlog {
            let _ = sender.send(change);
        }
        table.watchers.retain(|watcher| !watcher.is_closed());
        table.watchers.push(sender);
        Ok(receiver)
    }

    /// A uid that sorts after every earlier one.
    pub(super) fn new_uid(&mut self) -> String {
        let random = self.names.random::<u64>() >> 16;
        format!("{:08x}-0000-4000-8000-{random:012x}", self.version)
    }

    pub(super) fn name_suffix(&mut self) -> String {
        let alphabet = b"bcdfghjklmnpqrstvwxz2456789";
        (0..5).filter_map(|_| alphabet.choose(&mut self.names).map(|&letter| char::from(letter))).collect()
    }

    /// Stores the next version of an object.
    pub(super) fn put(
        &mut self,
        resource: &Arc<Resource>,
        mut json: Value,
        old: Option<&Arc<Object>>,
    ) -> Result<Arc<Object>, Refusal> {
        json["metadata"]["resourceVersion"] = (self.version + 1).to_string().into();
        let new = Arc::new(Object::parse(resource.clone(), json, old.map(Arc::as_ref))?);
        if resource.id == CRDS {
            self.resources.define(&new.json);
        }
        self.commit(resource, old.cloned(), Some(new.clone()));
        Ok(new)
    }

    pub(super) fn remove(&mut self, old: &Arc<Object>) {
        self.applied.remove(&old.meta.uid);
        self.commit(&old.resource, Some(old.clone()), None);
    }

    fn commit(&mut self, resource: &Resource, old: Option<Arc<Object>>, new: Option<Arc<Object>>) {
        self.version += 1;
        let table = self.tables.entry(resource.id.clone()).or_default();
        if let Some(old) = &old {
            table.objects.remove(&old.key);
            self.by_uid.remove(&old.meta.uid);
            for owner in &old.meta.owner_references {
                unindex(&mut self.by_owner, &owner.uid, old);
            }
            if let Some(node) = old.bound_to() {
                unindex(&mut self.by_node, node, old);
            }
        }
        if let Some(new) = &new {
            let uid = &new.meta.uid;
            table.objects.insert(new.key.clone(), new.clone());
            self.by_uid.insert(uid.clone(), new.clone());
            for owner in &new.meta.owner_references {
                self.by_owner.entry(owner.uid.clone()).or_default().insert(uid.clone(), new.clone());
            }
            if let Some(node) = new.bound_to() {
                self.by_node.entry(node.clone()).or_default().insert(uid.clone(), new.clone());
            }
        }
        let change = Change { version: self.version, old, new };
        table.watchers.retain(|watcher| watcher.send(change.clone()).is_ok());
        table.history.push_back(change.clone());
        if table.history.len() > HISTORY {
            table.compacted = table.history.pop_front().map_or(0, |oldest| oldest.version);
        }
        self.journal.push(change);
        self.changed.notify_one();
    }
}

fn unindex(index: &mut Index, name: &str, object: &Object) {
    if let Some(group) = index.get_mut(name) {
        group.remove(&object.meta.uid);
        if group.is_empty() {
            index.remove(name);
        }
    }
}
