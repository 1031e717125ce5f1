//! A model of kube-controller-manager. Changes to objects queue work, and nothing is polled.

mod autoscalers;
pub mod budgets;
pub mod cron_jobs;
mod daemon_sets;
mod deployments;
mod garbage;
mod jobs;
mod nodes;
mod pods;
mod stateful_sets;
pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::api::object::{Key, Object};
use super::api::resources::*;
use super::api::{Change, Store};

/// A controller looks at all of a workload's pods each time, which takes this long for each.
const SYNC_PER_POD: SignedDuration = SignedDuration::from_micros(100);
/// A sync of fewer pods is over before the next pass.
const FEW_PODS: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    /// Runs the controller of the object's kind.
    Reconcile,
    Collect,
}

/// A task, and the uid of its object.
type Work = (Task, SmolStr);

#[derive(Default)]
pub struct Controllers {
    ready: BTreeSet<Work>,
    timers: BTreeSet<(Timestamp, Work)>,
    /// Until when a large workload's last sync lasts, by uid.
    busy: BTreeMap<SmolStr, Timestamp>,
    jobs: BTreeMap<SmolStr, jobs::Tally>,
    displaced: nodes::Displaced,
}

impl Controllers {
    pub fn observe(&mut self, store: &Store, change: &Change) {
        let Some(object) = change.sides().next() else { return };
        let namespace = object.key.namespace.as_str();
        let mut affected: Vec<Arc<Object>> = Vec::new();
        let all = |resource, namespace| store.list(resource, namespace).cloned();
        let is_respecified = change.old.as_ref().zip(change.new.as_ref()).is_none_or(|(old, new)| {
            old.json["metadata"]["generation"] != new.json["metadata"]["generation"]
        });
        match object.resource.id.as_str() {
            EVENTS => return,
            PODS => {
                affected.extend(
                    all(BUDGETS, namespace)
                        .filter(|budget| change.sides().any(|pod| budgets::covers(budget, pod))),
                );
                if let Some(job) = object.controller().filter(|owner| owner.kind == "Job") {
                    self.jobs.entry(job.uid.clone()).or_default().observe(change, store.now());
                }
            }
            NODES => {
                let same = change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| {
                    old.meta.labels == new.meta.labels
                        && old.json["spec"]["taints"] == new.json["spec"]["taints"]
                });
                if !same {
                    affected.extend(all(DAEMON_SETS, "").chain(store.pods_on(&object.key.name)));
                }
            }
            LEASES if namespace == nodes::LEASE_NAMESPACE => {
                affected.extend(store.get(NODES, &Key::global(&object.key.name)).cloned());
            }
            DEPLOYMENTS | STATEFUL_SETS if is_respecified => {
                affected.extend(all(BUDGETS, namespace).chain(all(AUTOSCALERS, namespace)));
            }
            VOLUMES | STORAGE_CLASSES => {
                affected.extend(all(CLAIMS, "").filter(|claim| !volumes::is_bound(claim)))
            }
            CLAIMS if change.new.is_none() => affected.extend(volumes::volume_of(store, object).cloned()),
            JOBS if change.new.is_none() => drop(self.jobs.remove(&object.meta.uid)),
            _ => {}
        }
        let owners = change.sides().flat_map(|side| &side.meta.owner_references).map(|owner| &owner.uid);
        let affected = affected.iter().chain([object]).map(|object| &object.meta.uid);
        self.ready.extend(affected.chain(owners.clone()).map(|uid| (Task::Reconcile, uid.clone())));

        let waits_for_dependents =
            |uid: &&SmolStr| store.by_uid(uid).is_some_and(|it| garbage::awaits_dependents(it));
        let mut suspects: Vec<_> =
            owners.chain([&object.meta.uid]).filter(waits_for_dependents).cloned().collect();
        match &change.new {
            Some(new) if garbage::is_orphan(store, new) => suspects.push(new.meta.uid.clone()),
            Some(_) => {}
            None => suspects.extend(store.dependents(&object.meta.uid).iter().map(|it| it.meta.uid.clone())),
        }
        if change.new.is_none() && object.resource.id == NAMESPACES {
            let contents = store.all().filter(|content| content.key.namespace == object.key.name);
            suspects.extend(contents.map(|content| content.meta.uid.clone()));
        }
        self.ready.extend(suspects.into_iter().map(|uid| (Task::Collect, uid)));
    }

    pub fn run(&mut self, store: &mut Store) {
        while self.next_deadline().is_some_and(|deadline| deadline <= store.now()) {
            self.ready.extend(self.timers.pop_first().map(|(_, work)| work));
        }
        self.busy.retain(|_, until| *until > store.now());
        for (task, uid) in std::mem::take(&mut self.ready) {
            let Some(object) = store.by_uid(&uid).cloned() else { continue };
            if task == Task::Collect {
                garbage::collect(store, &object);
            } else if let Some(again) =
                self.busy.get(&uid).copied().or_else(|| self.reconcile(store, &object))
            {
                self.timers.insert((again, (task, uid)));
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    /// Returns when to look at the object again even if nothing changes.
    fn reconcile(&mut self, store: &mut Store, object: &Arc<Object>) -> Option<Timestamp> {
        let pods = if object.resource.id == BUDGETS {
            store.count(PODS)
        } else {
            store.count_dependents(&object.meta.uid)
        };
        let pods = if object.resource.id == DAEMON_SETS { pods.max(store.count(NODES)) } else { pods };
        if pods >= FEW_PODS {
            self.busy.insert(object.meta.uid.clone(), store.now() + SYNC_PER_POD * pods as i32);
        }
        match object.resource.id.as_str() {
            NODES => return nodes::reconcile(store, object),
            PODS if object.bound_to().is_none() => volumes::create_ephemeral_claims(store, object),
            PODS => return self.displaced.reconcile(store, object),
            _ if object.is_deleting() => {}
            JOBS => return self.jobs.entry(object.meta.uid.clone()).or_default().reconcile(store, object),
            DEPLOYMENTS => deployments::reconcile(store, object),
            REPLICA_SETS => return deployments::reconcile_replica_set(store, object),
            STATEFUL_SETS => return stateful_sets::reconcile(store, object),
            DAEMON_SETS => return daemon_sets::reconcile(store, object),
            CRON_JOBS => return cron_jobs::reconcile(store, object),
            AUTOSCALERS => autoscalers::reconcile(store, object),
            BUDGETS => budgets::reconcile(store, object),
            CLAIMS => volumes::reconcile_claim(store, object),
            VOLUMES => volumes::reconcile_volume(store, object),
            _ => {}
        }
        None
    }
}
