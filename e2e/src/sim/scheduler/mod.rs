//! A model of kube-scheduler with its default plugins. It shares no code with the planner, whose
//! plans it puts to the test.

mod attempt;
mod cache;
mod queue;
mod score;
mod topology;
mod volumes;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Either, Itertools};
use jiff::Timestamp;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use smol_str::SmolStr;

use self::attempt::Attempt;
use self::cache::{Cache, Host, Tenant};
use self::queue::Queue;
use super::api::object::{Key, Object, set_condition};
use super::api::resources::{CLAIMS, CSI_NODES, NODES, PODS, STORAGE_CLASSES, VOLUMES};
use super::api::{Change, Store};
use super::pace::RateLimit;
use crate::json::Json;

enum Decision {
    Bind(Arc<Object>),
    Preempt { node: SmolStr, victims: Vec<Arc<Object>>, message: String },
    Unschedulable(String),
}

pub struct Scheduler {
    queue: Queue,
    cache: Cache,
    /// Of its writes to pods.
    pub rate: RateLimit,
    /// Pods that hold room on a node while their volumes are provisioned, by uid.
    awaiting_volumes: BTreeMap<SmolStr, SmolStr>,
    /// Pods that hold room on a node while their victims end, by uid.
    preemptors: BTreeMap<SmolStr, SmolStr>,
    /// Where the next search for nodes starts.
    cursor: usize,
    ties: ChaCha8Rng,
}

impl Scheduler {
    /// How many pods one pass binds, which sets the scheduler's speed.
    const BINDINGS_PER_PASS: usize = 5;

    pub fn new(seed: u64) -> Self {
        Self {
            queue: Queue::default(),
            cache: Cache::default(),
            rate: RateLimit::NONE,
            awaiting_volumes: BTreeMap::new(),
            preemptors: BTreeMap::new(),
            cursor: 0,
            ties: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    pub fn observe(&mut self, change: &Change) {
        let Some(object) = change.sides().next() else { return };
        match (object.resource.id.as_str(), &change.old, &change.new) {
            (PODS, ..) => self.observe_pod(object, change),
            (NODES, Some(old), Some(new)) if old.node == new.node && old.meta.labels == new.meta.labels => {}
            (NODES, _, new) => {
                self.cache.set_node(&object.key.name, new.clone());
                self.queue.wake(|_| true);
            }
            (CLAIMS | VOLUMES | STORAGE_CLASSES | CSI_NODES, ..) => {
                self.queue.wake(|spec| !spec.claims.is_empty())
            }
            _ => {}
        }
    }

    fn observe_pod(&mut self, pod: &Arc<Object>, change: &Change) {
        let Some(tenant) = Tenant::of(pod) else { return };
        let uid = &pod.meta.uid;
        let is_gone = change.new.is_none() || pod.is_finished_pod();
        if !is_gone && pod.bound_to().is_none() {
            let spec = &pod.json["spec"];
            let is_ours =
                spec["schedulerName"] == "default-scheduler" && spec["schedulingGates"].items().is_empty();
            if is_ours && !pod.is_deleting() && !self.awaiting_volumes.contains_key(uid) {
                self.queue.add(tenant);
            }
            return;
        }
        self.queue.remove(uid);
        if self.release_preemptor(uid) {
            self.queue.wake(|_| true);
        }
        let assumed = self.awaiting_volumes.remove(uid);
        if let Some(assumed) = assumed.filter(|node| Some(node) != pod.bound_to()) {
            self.cache.remove(&assumed, uid);
            self.queue.wake(|_| true);
        }
        let Some(node) = pod.bound_to().cloned() else { return };
        if is_gone {
            self.cache.remove(&node, uid);
            self.queue.wake(|_| true);
        } else {
            self.cache.place(&node, tenant);
            let placement =
                |pod: &Object| (pod.bound_to().is_some(), pod.is_deleting(), pod.meta.labels.clone());
            if change.old.as_ref().is_none_or(|old| placement(old) != placement(pod)) {
                self.queue.wake(|spec| !spec.peers.is_empty() || !spec.spreads.is_empty());
            }
        }
    }

    /// Returns whether the pod held any room.
    fn release_preemptor(&mut self, uid: &SmolStr) -> bool {
        let node = self.preemptors.remove(uid);
        node.map(|node| self.cache.remove(&node, uid)).is_some()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.queue.next_deadline()
    }

    pub fn run(&mut self, store: &mut Store) {
        self.finish_volume_bindings(store);
        // Replicas of a pod that has just failed fail for the same reasons.
        let mut failed: Vec<(Tenant, String)> = Vec::new();
        let mut bindings = 0;
        while bindings < Self::BINDINGS_PER_PASS
            && self.rate.next() <= store.now()
            && let Some(uid) = self.queue.pop(store.now())
        {
            let Some(pod) = store.by_uid(&uid).and_then(Tenant::of) else { continue };
            self.release_preemptor(&uid);
            let twin = failed.iter().find(|(other, _)| {
                let [ours, theirs] =
                    [&pod, other].map(|it| (&it.object.key.namespace, &it.object.meta.labels, &it.spec));
                ours == theirs
            });
            let decision = match twin {
                Some((_, message)) => Decision::Unschedulable(message.clone()),
                None => self.decide(store, &pod),
            };
            let version = store.version();
            match decision {
                Decision::Bind(node) => {
                    self.rate.take(store.now());
                    self.cache.place(&node.key.name, pod.clone());
                    self.queue.remove(&uid);
                    volumes::provision(store, &pod, &node);
                    self.awaiting_volumes.insert(uid, node.key.name.clone());
                    failed.clear();
                    bindings += 1;
                }
                Decision::Preempt { node, victims, message } => {
                    victims
                        .iter()
                        .for_each(|victim| store.disrupt(victim, "PreemptionByScheduler", &Value::Null));
                    mark_unschedulable(store, &pod.object, &message, Some(&node));
                    self.cache.place(&node, pod);
                    self.preemptors.insert(uid, node);
                }
                Decision::Unschedulable(message) => {
                    mark_unschedulable(store, &pod.object, &message, None);
                    if store.version() != version {
                        self.rate.take(store.now());
                    }
                    if twin.is_none() {
                        failed.push((pod, message));
                    }
                }
            }
        }
        self.finish_volume_bindings(store);
    }

    /// Binds each placed pod whose volumes exist, and places again one whose node has gone.
    fn finish_volume_bindings(&mut self, store: &mut Store) {
        for (uid, node) in self.awaiting_volumes.clone() {
            let Some(pod) = store.by_uid(&uid).and_then(Tenant::of) else { continue };
            if store.get(NODES, &Key::global(&node)).is_none() {
                self.awaiting_volumes.remove(&uid);
                self.cache.remove(&node, &uid);
                self.queue.add(pod);
            } else if volumes::are_bound(store, &pod) {
                // A conflict means that another client has bound it.
                _ = store.bind(&pod.object, &node);
            }
        }
    }

    fn decide(&mut self, store: &Store, pod: &Tenant) -> Decision {
        let count = self.cache.count();
        if count == 0 {
            return Decision::Unschedulable("no nodes available to schedule pods".into());
        }
        let unschedulable = |reasons: &str| format!("0/{count} nodes are available: {reasons}.");
        let attempt = match Attempt::new(store, pod, &self.cache) {
            Ok(attempt) => attempt,
            Err(reason) => return Decision::Unschedulable(unschedulable(&reason)),
        };
        let only = pod.spec.only_node();
        let hosts = |from| match only {
            Some(name) => Either::Left(self.cache.host(name).into_iter()),
            None => Either::Right(self.cache.hosts_from(from)),
        };

        // In a large cluster the search stops at a share of the nodes, and the next goes on from there.
        let enough = (count * 50usize.saturating_sub(count / 125).max(5) / 100).max(100);
        let (mut feasible, mut reasons) = (Vec::new(), BTreeMap::<_, usize>::new());
        for host in hosts(self.cursor) {
            self.cursor += 1;
            match attempt.filter(host) {
                Ok(()) => feasible.push(host),
                Err(reason) => *reasons.entry(reason).or_default() += 1,
            }
            if feasible.len() == enough {
                break;
            }
        }
        let scores = score::rank(&attempt, &feasible);
        let best = feasible.iter().zip(scores).max_set_by_key(|(_, score)| *score);
        if let Some(node) =
            best.choose(&mut self.ties).and_then(|(host, _)| store.by_uid(&host.node.meta.uid))
        {
            return Decision::Bind(node.clone());
        }
        let message =
            unschedulable(&reasons.iter().map(|(reason, count)| format!("{count} {reason}")).join(", "));
        match attempt.preemption(hosts(0)) {
            Some((host, victims)) => Decision::Preempt { node: host.node.key.name.clone(), victims, message },
            None => Decision::Unschedulable(message),
        }
    }
}

fn mark_unschedulable(store: &mut Store, pod: &Object, message: &str, nominated: Option<&str>) {
    if pod.json.condition("PodScheduled")["message"] == message
        && pod.json["status"]["nominatedNodeName"].as_str() == nominated
    {
        return;
    }
    let now = store.now();
    store.edit(pod, |json| {
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        set_condition(json, condition, now);
        json_patch::merge(json, &json!({"status": {"nominatedNodeName": nominated}}));
    });
}
