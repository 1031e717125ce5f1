//! Planning nodes for pods that have none, and creating their claims.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use tenon_planner::verify::Case;
use tenon_planner::{self as planner, Cause, NewNode, Plan, Unplaced, Why};
use tenon_provider_api::{Labels, Notice, Operator, Requirement, SmolStr, labels};

use super::buffer::buffer_of;
use super::drift::Stamp;
use super::guard::{Guarded, plan_guarded};
use super::limits::WRITE_POLL;
use super::setbacks::pools_in_trouble;
use super::writes::owner_reference;
use super::{ApiError, Engine, Step, Task, Verb, WAIT};
use crate::api::{ClaimResources, NodeClaimSpec, keys};
use crate::state::{Claim, Kind, Map, Meta, Pod, Pool};
use crate::time::{after, backoff, spoken};

/// How often pods that are still pending are looked at again.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// The scheduler may give the room that a pod was counted into to another.
const FIRST_RETRY: Duration = Duration::from_secs(3);
const SOON: Duration = Duration::from_millis(200);
/// How long a plan waits for a node class's first resolution, lest a worse pool get its pods.
const CLASS_PATIENCE: Duration = Duration::from_secs(15);
/// After this long, a pod that fits a ready node and is still pending is worth a warning.
const SCHEDULER_PATIENCE: Duration = Duration::from_mins(2);
const FIRST_HOLD: Duration = Duration::from_secs(30);
const LONGEST_HOLD: Duration = Duration::from_mins(10);
/// How often a pod is told again of a cause that has not changed.
const REPORT_INTERVAL: Duration = Duration::from_mins(2);
/// `Nominated` events for one plan. More would only load the API server.
const MOST_ANNOUNCED: usize = 20;

#[derive(Default)]
pub struct Provisioning {
    /// Claims that are planned, and not yet known to be created.
    pub drafts: Map<Arc<Claim>>,
    /// Why each buffer that lacks room does.
    pub buffer_shortfalls: Map<String>,
    /// Set when pods that have waited already need a new plan, whatever batch is open.
    urgent: bool,
    due: Option<Timestamp>,
    pods: Map<Waiting>,
    pub unplaced: usize,
}

#[derive(Default)]
struct Waiting {
    /// Nodes that came up for the pod and got no pod at all.
    launches_in_vain: u32,
    held_until: Timestamp,
    /// Since when plans have put it on a node that is ready.
    fits_since: Option<Timestamp>,
}

impl Provisioning {
    pub fn forget_pod(&mut self, pod: &str) {
        self.pods.remove(pod);
    }

    pub fn forgive_pods(&mut self) {
        self.pods.clear();
    }

    /// The first such node teaches its real size. After the second, the cause is something else.
    pub fn launched_in_vain(&mut self, pod: &SmolStr, now: Timestamp) {
        let waiting = self.pods.entry(pod.clone()).or_default();
        if let Some(earlier) = waiting.launches_in_vain.checked_sub(1) {
            waiting.held_until = after(now, backoff(FIRST_HOLD, LONGEST_HOLD, earlier));
        }
        waiting.launches_in_vain += 1;
    }
}

impl Engine {
    pub(super) fn plan_now(&mut self) {
        self.provisioning.urgent = true;
        self.agenda.wake(Task::Provision);
    }

    /// A plan looks at every claim, so idle ones that go together share one.
    pub(super) fn plan_without(&mut self, claim: &Claim) {
        let name = &claim.meta.name;
        let has_pods = self.seats.any_on(name) || self.cluster.runs_workloads(claim);
        self.seats.host_gone(name);
        if has_pods || self.cluster.unbound_count() > 0 { self.plan_now() } else { self.plan_soon() }
    }

    pub(super) fn plan_soon(&mut self) {
        self.plan_within(SOON);
    }

    fn plan_within(&mut self, wait: Duration) {
        let by = after(self.now, wait);
        let due = self.provisioning.due.map_or(by, |earlier| earlier.min(by));
        self.provisioning.due = Some(due);
        self.agenda.wake_at(Task::Provision, due);
    }

    pub(super) fn provision(&mut self) -> Step {
        self.provisioning.urgent |= self.close_batch();
        let is_due = self.provisioning.due.is_some_and(|due| self.reached(due)) && !self.batch.is_open();
        if !(self.provisioning.urgent || is_due) || self.is_loading_learned() {
            return WAIT;
        }
        if let Some(asked) = self.our_pools().filter_map(|pool| self.awaited_since(pool.class())).min() {
            self.wait_after(asked, CLASS_PATIENCE)?;
        }
        (self.provisioning.urgent, self.provisioning.due) = (false, None);
        self.lift_lapsed_holds();

        let mut pods: Vec<_> = self.homeless_pods().into_iter().cloned().collect();
        if pods.is_empty() && self.cluster.buffers.is_empty() {
            self.provisioning.unplaced = 0;
            return WAIT;
        }
        pods.retain(|pod| !self.batch.holds(pod.key()) && !self.report_if_held(pod));
        let started = Instant::now();
        let Guarded { plan, left_out, refused } =
            plan_guarded(self.snapshot_with(pods.iter()), planner::plan);
        self.metrics.planned("provisioner", started.elapsed());
        if let Some((refusal, snapshot)) = refused {
            self.note_refusal(&refusal, Case::Plan { snapshot });
        }
        self.carry_out(&plan);
        self.probe_for(&plan.unplaced);
        for pod in
            left_out.iter().filter_map(|pod| self.cluster.pods.get(&pod.name)).cloned().collect::<Vec<_>>()
        {
            let message =
                "Tenon's planner fails on this pod, which is a fault in Tenon; its log has the details";
            self.warn_pod(&pod, "FailedScheduling", message);
        }
        self.plan_within(RETRY_INTERVAL);
        WAIT
    }

    fn report_if_held(&mut self, pod: &Pod) -> bool {
        let held = self.provisioning.pods.get(pod.key()).filter(|waiting| waiting.held_until > self.now);
        let Some(launches) = held.map(|waiting| waiting.launches_in_vain) else { return false };
        let message = format!(
            "{launches} nodes were launched for this pod and kube-scheduler used none, so further launches \
             are slowed down; the scheduler's own events say why"
        );
        self.warn_pod(pod, "FailedScheduling", &message);
        true
    }

    fn carry_out(&mut self, plan: &Plan) {
        let mut hosts: Vec<(SmolStr, &[planner::Pod])> = Vec::new();
        for placement in &plan.placements {
            hosts.push((self.host_named(&placement.node), &placement.pods));
        }
        for node in &plan.new_nodes {
            if let Some(claim) = self.draft_claim(node, "provisioned") {
                hosts.push((claim, &node.pods));
            }
        }
        if !plan.new_nodes.is_empty() {
            let pods: usize = plan.new_nodes.iter().map(|node| node.pods.len()).sum();
            tracing::info!(
                pods,
                nodes = plan.new_nodes.len(),
                price_per_hour = plan.price().dollars(),
                "planned new nodes"
            );
        }

        let mut shortfalls = Map::new();
        let mut announced = 0;
        for (host, pods) in hosts {
            let is_starting = self.claim_or_draft(&host).is_some_and(|claim| self.is_starting(claim));
            for planned in pods {
                if let Some(buffer) = buffer_of(planned).filter(|_| is_starting) {
                    shortfalls.insert(buffer.into(), "nodes are being launched for it".to_owned());
                }
                let Some(pod) = self.cluster.pods.get(&planned.name).cloned() else { continue };
                if is_starting || self.is_reserved(&host) {
                    self.seats.give(&pod, &host, None, self.now);
                    self.bind_soon();
                } else {
                    self.expect_on_ready_node(&pod, &host);
                }
                announced += 1;
                if announced <= MOST_ANNOUNCED {
                    self.tell_pod(&pod, "Nominated", &format!("Expected to be scheduled on {host}"));
                }
            }
        }
        self.report_unplaced(&plan.unplaced, &mut shortfalls);
        self.provisioning.buffer_shortfalls = shortfalls;
        self.wake_buffers();
    }

    fn expect_on_ready_node(&mut self, pod: &Pod, host: &SmolStr) {
        self.hold_host(host);
        let since =
            *self.provisioning.pods.entry(pod.key().clone()).or_default().fits_since.get_or_insert(self.now);
        if since == self.now {
            self.plan_within(FIRST_RETRY);
        }
        if pod.is_pending() && after(since, SCHEDULER_PATIENCE) < self.now {
            let message = format!(
                "By every rule that Tenon knows this pod fits on {host}, so no node is launched, yet it has been \
                 pending for over {}; the scheduler's own events say why",
                spoken(SCHEDULER_PATIENCE)
            );
            self.warn_pod(pod, "FailedScheduling", &message);
        }
    }

    fn report_unplaced(&mut self, unplaced: &[Unplaced], buffer_shortfalls: &mut Map<String>) {
        self.provisioning.unplaced = 0;
        for alike in unplaced
            .chunk_by(|one, other| Arc::ptr_eq(&one.why, &other.why))
            .filter(|alike| *alike[0].why != Why::OptedOut)
        {
            let Unplaced { pod, why } = &alike[0];
            let mut message = format!("No node can be launched ({}): {why}", why.reason());
            message.extend(self.missing_resource_of(&pod.shape).map(|note| format!("; {note}")));
            // What is held changes with every probe, which is no news to each pod.
            let is_held = pools_in_trouble(why).next().is_some();
            self.report_empty_pools(why);
            for Unplaced { pod, .. } in alike {
                buffer_shortfalls.extend(buffer_of(pod).map(|buffer| (buffer.into(), message.clone())));
                if let Some(pod) = self.cluster.pods.get(&pod.name).cloned() {
                    self.provisioning.unplaced += 1;
                    if !is_held || self.events.is_news((&pod.uid, why.reason()), self.now, REPORT_INTERVAL) {
                        self.warn_pod(&pod, "FailedScheduling", &message);
                    }
                }
            }
        }
    }

    fn report_empty_pools(&mut self, why: &Why) {
        let Why::Pools(causes) = why else { return };
        for (pool, cause) in causes.iter().filter(|(_, cause)| matches!(cause, Cause::NoInstanceTypes { .. }))
        {
            if let Some(pool) = self.cluster.pools.get(pool).cloned() {
                self.warn(Kind::NodePool, &pool.meta, "NoCompatibleInstanceTypes", &cause.to_string());
            }
        }
    }

    /// Starts creating a claim for a planned node, and returns its name.
    pub(super) fn draft_claim(&mut self, node: &NewNode, reason: &str) -> Option<SmolStr> {
        let planned = &node.spec;
        let pool = Arc::clone(self.cluster.pools.get(&planned.pool)?);
        let mut claim = self.claim_from_template(&pool, planned.labels.clone());
        claim.spec.node.requirements.clone_from(&planned.requirements);
        claim.spec.resources.requests = planned.requests.clone();
        let (priced, enlarged) = self.overlays_touch(&pool, &planned.instance_type);
        let notes = [
            (keys::MIN_VALUES_RELAXED, planned.min_values_relaxed),
            (keys::PRICE_OVERLAY_APPLIED, priced),
            (keys::CAPACITY_OVERLAY_APPLIED, enlarged),
        ];
        claim
            .meta
            .annotations
            .extend(notes.into_iter().filter(|(_, is)| *is).map(|(key, _)| (key.into(), "true".into())));
        self.memory(&claim.meta.name).planned = Some(Arc::clone(planned));
        Some(self.add_draft(claim, reason))
    }

    pub(super) fn draft_static_claim(&mut self, pool: &Pool) -> SmolStr {
        let claim = self.claim_from_template(pool, pool.spec.template.metadata.labels.clone());
        self.add_draft(claim, "provisioned")
    }

    fn claim_from_template(&mut self, pool: &Pool, mut labels: Labels) -> Claim {
        let template = &pool.spec.template;
        labels.insert(labels::NODE_POOL.into(), pool.meta.name.clone());
        labels.insert(self.provider.node_class.label().into(), pool.class().clone());
        let name = loop {
            let name = format!(
                "{}-{}",
                &pool.meta.name[..pool.meta.name.floor_char_boundary(57)],
                self.random_text(5)
            );
            if self.claim_or_draft(&name).is_none() {
                break name;
            }
        };
        let annotations =
            template.metadata.annotations.iter().map(|(key, value)| (key.into(), value.clone()));
        let meta = Meta {
            name: name.into(),
            created: self.now,
            labels,
            annotations: annotations.chain(Stamp::of_pool(pool).annotations()).collect(),
            finalizers: vec![keys::FINALIZER.into()],
            owner_references: vec![owner_reference("NodePool", &pool.meta)],
            ..Meta::default()
        };
        let spec = NodeClaimSpec { node: template.spec.clone(), resources: ClaimResources::default() };
        Claim { meta, spec, status: Default::default() }
    }

    fn add_draft(&mut self, mut claim: Claim, reason: &str) -> SmolStr {
        let name = claim.meta.name.clone();
        // Karpenter reads a claim's pool from its requirements too.
        let requirements = &mut claim.spec.node.requirements;
        if !requirements.iter().any(|requirement| requirement.key == labels::NODE_POOL) {
            requirements.push(Requirement::new(
                labels::NODE_POOL,
                Operator::In,
                claim.meta.labels.get(labels::NODE_POOL),
            ));
        }
        self.metrics.claim_created(&claim, reason);
        self.provisioning.drafts.insert(name.clone(), Arc::new(claim));
        self.agenda.wake(Task::Create(name.clone()));
        name
    }

    pub(super) fn create_claim(&mut self, name: &SmolStr) -> Step {
        let Some(draft) = self.provisioning.drafts.get(name).cloned() else { return WAIT };
        // An earlier request took effect, although its reply was lost.
        if self.cluster.claims.contains_key(name) {
            self.claim_created(name);
            return WAIT;
        }
        if self.is_doomed(&draft) && self.agenda.failures(&Task::Create(name.clone())) == 0 {
            self.discard_draft(name);
            return WAIT;
        }
        if self.awaits_room(&draft) {
            self.wait_after(self.now, WRITE_POLL)?;
        }
        let Claim { meta, spec, .. } = &*draft;
        let metadata = json!({
            "name": name,
            "labels": meta.labels,
            "annotations": meta.annotations,
            "finalizers": meta.finalizers,
            "ownerReferences": meta.owner_references,
        });
        Self::request(Kind::NodeClaim, name, Verb::Create(json!({"metadata": metadata, "spec": spec})))
    }

    pub(super) fn claim_created(&mut self, name: &SmolStr) {
        if self.cluster.claims.contains_key(name) {
            self.provisioning.drafts.remove(name);
        } else {
            self.discard_draft(name);
        }
        self.agenda.wake(Task::Gather);
    }

    fn discard_draft(&mut self, name: &SmolStr) {
        self.wake_launch_and_move_of(name);
        self.provisioning.drafts.remove(name);
        self.claims.remove(name);
        self.seats.host_gone(name);
        self.plan_now();
    }

    pub(super) fn creation_failed(&mut self, name: &SmolStr, error: &ApiError) {
        let Some(draft) = self.provisioning.drafts.get(name).cloned() else { return };
        if !matches!(error.status, Some(400 | 403 | 404 | 422)) {
            return tracing::warn!(claim = %name, %error, "cannot create a NodeClaim yet");
        }
        let cause = Notice::new("NodeClaimRefused", format!("the API server refused it: {error}"));
        if let Some(pool) = self.cluster.pool_of(&draft).cloned() {
            self.warn(
                Kind::NodePool,
                &pool.meta,
                &cause.reason,
                &format!("A NodeClaim failed: {}", cause.message),
            );
        }
        self.note_failed(&draft, &cause);
        self.wake_pools();
        self.discard_draft(name);
    }
}
