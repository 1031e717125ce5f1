//! Making plans come true: Tenon binds pods to the nodes that were planned for them.
//!
//! It binds only pods that kube-scheduler has turned down, and only on nodes that are [reserved](gates),
//! so the two never hand out the same room. The verifier judges each binding on the real Node.

mod cordon;
mod follow;
mod gates;
mod pass;
mod seats;

use std::ops::ControlFlow::Break;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::k8s;
use tenon_provider_api::SmolStr;

pub(super) use cordon::is_cordoned;
pub(super) use gates::{RESERVED, TAINT_SETTLING};
pub(super) use seats::Seats;
use seats::Stage;

use super::{ApiError, Effect, Engine, Step, Task, WAIT};
use crate::state::{Map, Pod};
use crate::time::after;

/// A pass reads the whole cluster, so changes that come together share one.
const GATHERING: Duration = Duration::from_millis(50);
const GATHERING_PER_POD: Duration = Duration::from_micros(5);
/// Nearly any change in the cluster can let a held pod be bound, so they are not told apart.
const POLL: Duration = Duration::from_secs(1);
/// How long the scheduler is left to itself once the API server has forbidden every binding.
const FORBIDDEN_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Debug)]
pub struct Binding {
    /// `NAMESPACE/NAME`.
    pub pod: SmolStr,
    pub uid: SmolStr,
    pub node: SmolStr,
}

/// Bindings in steps. Those of a step are sent together, and a step only if all before it succeeded.
pub type Bindings = Vec<Vec<Binding>>;

/// A binding's result. `None` if it was not sent.
pub type Bound = (Binding, Option<Result<(), ApiError>>);

#[derive(Default)]
pub struct Binder {
    /// By claim.
    gates: Map<gates::Gate>,
    forbidden_until: Timestamp,
    /// The pods of the effect that is under way.
    in_flight: Vec<SmolStr>,
}

impl Engine {
    /// Whether Tenon binds pods at all just now.
    pub(super) fn binds(&self) -> bool {
        self.options.bind_pods && self.binder.forbidden_until <= self.now && !self.watches_are_behind()
    }

    /// Whether a binding is all that the pod needs.
    fn may_bind(&self, pod: &Pod) -> bool {
        let is_shared = |claim: &SmolStr| {
            matches!(
                self.cluster.storage.claims.get(claim),
                Some(k8s::Claim::Bound { is_exclusive: false, .. })
            )
        };
        !pod.needs_scheduler && pod.volume_claims.iter().all(is_shared)
    }

    pub(super) fn bind_soon(&mut self) {
        let wait = GATHERING + GATHERING_PER_POD.mul_f64(self.cluster.pods.len() as f64);
        self.agenda.wake_at(Task::Bind, after(self.now, wait));
    }

    pub(super) fn bind(&mut self) -> Step {
        // They are left only by an effect that failed as a whole.
        std::mem::take(&mut self.binder.in_flight)
            .iter()
            .for_each(|pod| self.seats.set_stage(pod, Stage::Declined));
        self.open_finished_gates();
        if self.release_stranded_pods() || !self.binder.gates.is_empty() {
            self.reached(after(self.now, POLL));
        }
        let hosts = self.hosts_to_bind_on()?;
        let bindings = self.choose_bindings(&hosts);
        if bindings.is_empty() {
            return WAIT;
        }
        self.binder.in_flight = bindings.iter().flatten().map(|binding| binding.pod.clone()).collect();
        Break(Some(Effect::Bind(bindings)))
    }

    pub(super) fn bindings_answered(&mut self, results: Vec<Bound>) {
        self.binder.in_flight.clear();
        let mut sent = results.iter().filter_map(|(_, result)| result.as_ref());
        if let Some(Err(error)) = sent.clone().next()
            && sent.all(|result| result.as_ref().is_err_and(ApiError::is_forbidden))
        {
            tracing::warn!(%error, "cannot bind pods, so kube-scheduler places them, which takes more nodes");
            self.binder.forbidden_until = after(self.now, FORBIDDEN_FOR);
        }
        for (Binding { pod, uid, node }, result) in results {
            let held = self.cluster.pods.get(&pod).filter(|held| held.uid == uid).cloned();
            let stage = match &result {
                None => Stage::Waiting,
                Some(Ok(())) => Stage::Sent,
                // It may have taken effect, so its room stays counted.
                Some(Err(error)) if error.status.is_none_or(|status| status >= 500) => Stage::Sent,
                Some(Err(_)) => Stage::Declined,
            };
            let Some(held) = held else { continue };
            self.seats.set_stage(&pod, stage);
            let Some(result) = result else { continue };
            self.metrics.pod_bound(&result);
            self.note_progress(&self.host_named(&node));
            if result.is_ok() {
                self.tell_pod(&held, "Scheduled", &format!("Successfully assigned {pod} to {node}"));
            }
        }
    }

    /// The host that the planner knows by this name.
    pub(super) fn host_named(&self, name: &SmolStr) -> SmolStr {
        self.cluster.claim_of(name).map_or(name, |claim| &claim.meta.name).clone()
    }

    pub(super) fn pods_expected_on<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.seats.on(host).iter().filter_map(|seat| self.cluster.pods.get(seat.holder()?))
    }

    pub(super) fn hold_host(&mut self, host: &SmolStr) {
        let length = self.options.batch_max_duration.saturating_mul(2).max(Duration::from_secs(10));
        self.seats.hold(host, after(self.now, length));
    }
}
