//! The promises that a disruption by choice must keep.
//!
//! The controller is not asked why a node goes. It goes by choice unless the records show a
//! cause: the scenario deleted it, it expired, it never ran a pod, or it or its instance failed.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use super::{Evidence, Finding, Invariant, STALE, budgets};
use crate::objects::text;
use crate::observe::{Change, Cluster, Kind, Machine, Object};
use crate::scenario::State;

/// How long after the scenario changes a workload its own controller may still be deleting pods, in seconds.
const ROLLOUT: f64 = 60.0;

pub fn broken_promises(evidence: &Evidence) -> Vec<Finding> {
    let mut replay = Replay {
        evidence,
        machines: evidence.machines.iter().map(|machine| (machine.provider_id.as_str(), machine)).collect(),
        stated_reasons: BTreeMap::new(),
        cluster: Cluster::default(),
        by_instance: BTreeMap::new(),
        leaving: BTreeMap::new(),
        sizes: BTreeMap::new(),
        former_pools: Vec::new(),
        findings: Vec::new(),
    };
    for change in evidence.changes.iter().filter(|change| change.object.kind == Kind::Claim) {
        if let Some(condition) = change.object.condition("DisruptionReason") {
            replay.stated_reasons.entry(&change.object.uid).or_default().push((change.at, &condition.reason));
        }
    }
    evidence.changes.iter().for_each(|change| replay.step(change));
    replay.findings
}

struct Replay<'a> {
    evidence: &'a Evidence,
    machines: BTreeMap<&'a str, &'a Machine>,
    /// Only chooses which budgets apply, by claim uid.
    stated_reasons: BTreeMap<&'a str, Vec<(f64, &'a str)>>,
    cluster: Cluster,
    /// The node and the claim of each provider id.
    by_instance: BTreeMap<(Kind, &'a str), &'a Arc<Object>>,
    /// The claims that are being disrupted by choice, by provider id.
    leaving: BTreeMap<&'a str, &'a Arc<Object>>,
    /// By pool.
    sizes: BTreeMap<&'a str, PoolSize>,
    /// Pools as they were, and when they changed.
    former_pools: Vec<(f64, Arc<Object>)>,
    findings: Vec<Finding>,
}

#[derive(Default)]
struct PoolSize {
    /// Its claims that are initialized.
    initialized: usize,
    /// When it lost one of those.
    losses: Vec<f64>,
}

impl<'a> Replay<'a> {
    fn step(&mut self, change: &'a Change) {
        let (object, before) = (&change.object, self.cluster.apply(change));
        match (object.kind, before) {
            (Kind::Pool, Some(before)) if before.spec != object.spec => {
                self.former_pools.push((change.at, before))
            }
            (Kind::Pod, Some(before))
                if before.state() == State::Running && (change.gone || object.deleting) =>
            {
                self.pod_ended(change.at, object);
            }
            (Kind::Node | Kind::Claim, before) => self.machine_changed(change, before.as_deref()),
            _ => {}
        }
    }

    fn machine_changed(&mut self, change: &'a Change, before: Option<&Object>) {
        let Change { at, object, gone, .. } = change;
        if let Some(pool) = object.pool().filter(|_| object.kind == Kind::Claim) {
            let size = self.sizes.entry(pool).or_default();
            size.initialized += usize::from(object.is("Initialized") && !gone);
            size.initialized =
                size.initialized.saturating_sub(before.is_some_and(|it| it.is("Initialized")).into());
            size.losses.extend((*gone && object.is("Initialized")).then_some(at));
        }
        let Some(id) = object.provider_id.as_deref() else { return };
        self.by_instance.insert((object.kind, id), object);
        let [node, claim] = [Kind::Node, Kind::Claim].map(|kind| self.by_instance.get(&(kind, id)).copied());
        if let (Some(node), Some(claim)) = (node, claim) {
            let began = |test: fn(&Object) -> bool| test(object) && !before.is_some_and(test);
            let deleted = object.kind == Kind::Claim && began(|claim| claim.deleting);
            let tainted =
                object.kind == Kind::Node && began(Object::is_tainted_for_disruption) && !claim.deleting;
            if deleted || tainted {
                if self.has_cause(*at, claim, node) {
                    self.leaving.remove(id);
                } else if self.leaving.insert(id, claim).is_none() {
                    self.check_budget(*at, claim);
                }
            }
            if deleted && node.do_not_disrupt && self.leaving.contains_key(id) {
                let detail = format!("{} was removed, though it is marked do-not-disrupt", node.id);
                self.findings.push(Invariant::DoNotDisrupt.finding(*at, detail, &[&node.id, &claim.id]));
            }
            if *gone || claim.is("InstanceTerminating") {
                self.node_ended(*at, id, node);
                self.leaving.remove(id);
            } else if !claim.deleting && !node.is_tainted_for_disruption() {
                self.leaving.remove(id);
            }
        }
        if *gone {
            self.by_instance.remove(&(object.kind, id));
        }
    }

    fn has_cause(&self, at: f64, claim: &Object, node: &Object) -> bool {
        let meddling = &self.evidence.meddling;
        let pool = claim.pool().and_then(|name| self.cluster.pool(name));
        let Some(pool) = pool.filter(|pool| !pool.deleting) else { return true };
        let deleted = meddling.deleted.iter().filter(|(when, _)| *when <= at).any(|(when, id)| {
            let all_of_kind = ["nodeclaim/*", "node/*"].contains(&id.as_str())
                && claim.created <= self.evidence.time(*when);
            all_of_kind || *id == claim.id || *id == node.id
        });
        let lifetime = text(&claim.spec, "/expireAfter").parse::<SignedDuration>();
        let expired = lifetime
            .is_ok_and(|lifetime| self.evidence.time(at + 1.0).duration_since(claim.created) >= lifetime);
        let struck =
            claim.provider_id.as_deref().and_then(|id| self.machines.get(id)).is_some_and(|machine| {
                let ended = machine.ended.filter(|_| !machine.ended_by_client);
                [machine.warned, ended].into_iter().flatten().any(|when| when <= at + 1.0)
            });
        // Neither a failed status check nor a static pool's scale-down leaves a record on the node.
        let unrecorded_cause =
            meddling.first_strike.is_some_and(|when| when <= at) || !pool.spec["replicas"].is_null();
        deleted
            || expired
            || struck
            || !(claim.is("Initialized") || self.workloads_on(node).next().is_some())
            || !node.is("Ready")
            || (unrecorded_cause && self.stated_reason(at, claim).is_none())
    }

    fn stated_reason(&self, at: f64, claim: &Object) -> Option<&'a str> {
        let stated = self.stated_reasons.get(claim.uid.as_str())?.iter();
        let nearest = stated.min_by(|a, b| (a.0 - at).abs().total_cmp(&(b.0 - at).abs()))?;
        ((nearest.0 - at).abs() <= STALE).then_some(nearest.1)
    }

    fn check_budget(&mut self, at: f64, claim: &Object) {
        let Some(pool) = claim.pool().and_then(|name| self.cluster.pool(name)) else { return };
        let in_pool = |other: &Object| other.pool() == claim.pool();
        let recent = |when: f64| when >= at - STALE;
        let nodes = self.sizes.get(pool.name.as_str()).map_or(0, |PoolSize { initialized, losses }| {
            initialized + losses.len() - losses.partition_point(|when| !recent(*when))
        });
        let former =
            self.former_pools.iter().filter(|(when, former)| recent(*when) && former.name == pool.name);
        let reason = self.stated_reason(at, claim);
        let allowed = (former.map(|(_, former)| former).chain([pool]))
            .flat_map(|pool| {
                [at - STALE, at]
                    .map(|when| budgets::allowed(&pool.spec, reason, nodes, self.evidence.time(when)))
            })
            .max()
            .unwrap_or_default();
        if self.leaving.len() <= allowed {
            return;
        }
        let leaving = self.leaving.values().filter(|other| in_pool(other)).count();
        if leaving > allowed {
            let detail = format!(
                "with {}, {leaving} of the {nodes} nodes of {} were disrupted; its budgets allow {allowed}",
                claim.id, pool.id
            );
            self.findings.push(Invariant::DisruptionBudgets.finding(at, detail, &[&claim.id, &pool.id]));
        }
    }

    fn pod_ended(&mut self, at: f64, pod: &Object) {
        let node = pod.node.as_ref().and_then(|name| self.cluster.node(name));
        let Some(claim) = node.and_then(|node| self.leaving.get(node.provider_id.as_deref()?)).copied()
        else {
            return;
        };
        let rolling_out = || {
            self.evidence.meddling.writes.iter().any(|when| (*when..when + ROLLOUT).contains(&at))
                || self.cluster.all(Kind::Pod).any(|other| is_another_revision(other, pod))
        };
        let preempted = pod.is("DisruptionTarget") && !pod.is_evicted();
        if pod.is_evicted() {
            // The API server has held the eviction to the pod's PodDisruptionBudgets.
            self.judge(at, pod, claim, "evicted", false);
        } else if !preempted && !rolling_out() && pod.state() != State::Finished && !has_deadline(claim) {
            self.judge(at, pod, claim, "deleted without an eviction", true);
        }
    }

    fn node_ended(&mut self, at: f64, id: &str, node: &Object) {
        let Some(claim) = self.leaving.get(id).copied().filter(|claim| !has_deadline(claim)) else { return };
        if self.has_cause(at, claim, node) {
            return;
        }
        for pod in self.workloads_on(node).cloned().collect::<Vec<_>>() {
            self.judge(at, &pod, claim, "still running at the end", true);
        }
    }

    fn workloads_on(&self, node: &Object) -> impl Iterator<Item = &Arc<Object>> {
        self.cluster.on(Kind::Pod, &node.name).filter(|pod| pod.is_running_workload())
    }

    fn judge(&mut self, at: f64, pod: &Object, claim: &Object, fate: &str, past_budgets: bool) {
        let what = format!("{} was {fate} when {} was disrupted", pod.id, claim.id);
        if pod.do_not_disrupt {
            let detail = format!("{what}, though it is marked do-not-disrupt");
            self.findings.push(Invariant::DoNotDisrupt.finding(at, detail, &[&pod.id, &claim.id]));
        }
        if let Some(budget) =
            self.cluster.all(Kind::DisruptionBudget).find(|budget| past_budgets && covers(budget, pod))
        {
            let detail = format!("{what}, though {} covers it", budget.id);
            self.findings.push(Invariant::PodDisruptionBudgets.finding(at, detail, &[&pod.id, &claim.id]));
        }
    }
}

/// With a `terminationGracePeriod` the user has asked for pods to be ended when it runs out.
fn has_deadline(claim: &Object) -> bool {
    !claim.spec["terminationGracePeriod"].is_null()
}

/// A rolling update that waits for nodes goes on deleting the old revision's pods for any length of time.
fn is_another_revision(one: &Object, other: &Object) -> bool {
    let is_revision = |key: &str| ["pod-template-hash", "controller-revision-hash"].contains(&key);
    let mut pairs = one.labels.iter().zip(&other.labels);
    one.namespace == other.namespace
        && one.labels != other.labels
        && one.labels.len() == other.labels.len()
        && pairs.all(|(ours, theirs)| ours == theirs || ours.0 == theirs.0 && is_revision(ours.0))
}

fn covers(budget: &Object, pod: &Object) -> bool {
    let selector = serde_json::from_value::<LabelSelector>(budget.spec["selector"].clone()).ok();
    let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
    budget.namespace == pod.namespace && selector.is_some_and(|selector| selector.matches(&pod.labels))
}
