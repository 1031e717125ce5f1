//! Faults between the controller and the API server.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::scenario::{Pattern, Span, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiFault {
    /// Looked for in `METHOD PATH`, such as `POST /apis/karpenter.sh/v1/nodeclaims`. The default is every request.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Pattern>,
    /// Only requests for these kinds, in the plural, such as `nodes`.
    #[serde(skip_serializing_if = "is_default")]
    pub kinds: BTreeSet<String>,
    /// Only the replicas that have this role when the fault starts. It stays with them if roles change.
    #[serde(skip_serializing_if = "is_default")]
    pub replica: Option<Role>,
    /// Holds the request back.
    #[serde(skip_serializing_if = "is_default")]
    pub latency: Span,
    /// Carries the request out, and holds the reply back.
    #[serde(skip_serializing_if = "is_default")]
    pub reply_latency: Span,
    /// Answers with this HTTP status, and does not pass the request on.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<u16>,
    /// Ends the open watches, and answers 503.
    #[serde(skip_serializing_if = "is_default")]
    pub cut: bool,
    /// Watches stay open and deliver nothing, until the fault stops.
    #[serde(skip_serializing_if = "is_default")]
    pub stall: bool,
    /// Watches deliver everything this much later.
    #[serde(skip_serializing_if = "is_default")]
    pub lag: Span,
    /// Ends after this many requests. The default is to go on until it is stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub times: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Leader,
    Standby,
}

impl ApiFault {
    pub(crate) fn acts_on_requests(&self) -> bool {
        self.cut
            || self.status.is_some()
            || !(self.latency.duration() + self.reply_latency.duration()).is_zero()
    }

    /// How long it holds things up, if that is all it does.
    pub(crate) fn delay(&self) -> Option<Duration> {
        let delay = [self.latency, self.reply_latency, self.lag].map(Span::duration).into_iter().sum();
        (!self.cut && !self.stall && self.status.is_none()).then_some(delay)
    }

    pub(crate) fn acts_on_watches(&self) -> bool {
        self.stall || !self.lag.duration().is_zero()
    }
}

/// One request of one replica.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub replica: Arc<str>,
    pub method: http::Method,
    pub path: String,
}

impl std::fmt::Display for ApiRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

impl ApiRequest {
    /// The plural in the path.
    fn kind(&self) -> Option<&str> {
        let segments: Vec<_> = self.path.split('/').skip(1).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = segments.as_slice() else { return None };
        match rest {
            ["namespaces", _, kind, ..] | [kind, ..] => Some(kind),
            [] => None,
        }
    }
}

/// The faults in force. Clones share them.
#[derive(Clone, Default)]
pub struct ApiFaults(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    fault_removed: Notify,
}

#[derive(Default)]
struct State {
    faults: Vec<Option<Injected>>,
    /// The requests whose replies may still be open, each with the token that ends it.
    open: Vec<(ApiRequest, Weak<CancellationToken>)>,
    /// The requests since [`ApiFaults::take_requests`], each as `METHOD PATH`.
    requests: Vec<(Instant, String)>,
}

struct Injected {
    fault: ApiFault,
    /// The replica that led when the fault started.
    leader: Option<String>,
    hits: u32,
}

impl Injected {
    fn matches(&self, request: &ApiRequest) -> bool {
        let ApiFault { request: pattern, kinds, replica, times, .. } = &self.fault;
        let is_leader = self.leader.as_deref() == Some(&request.replica);
        times.is_none_or(|times| self.hits < times)
            && replica.is_none_or(|role| is_leader == (role == Role::Leader))
            && (kinds.is_empty() || request.kind().is_some_and(|kind| kinds.contains(kind)))
            && pattern.as_ref().is_none_or(|it| it.is_in(&request.to_string()))
    }
}

/// What is to happen to one request.
#[derive(Debug, Default)]
pub struct Treatment {
    pub latency: Duration,
    /// Answer with this instead of passing the request on; [`ApiFaults::refusal`] makes the body.
    pub status: Option<http::StatusCode>,
    pub reply_latency: Duration,
    /// End the reply's body when this is cancelled.
    pub cut: Arc<CancellationToken>,
}

impl ApiFaults {
    /// Returns a number for [`Self::remove`]. `leader` names the replica that leads now.
    pub fn add(&self, fault: ApiFault, leader: Option<String>) -> usize {
        let mut state = self.0.state.lock();
        let injected = Injected { fault, leader, hits: 0 };
        for (_, cut) in
            state.open.iter().filter(|(request, _)| injected.fault.cut && injected.matches(request))
        {
            cut.upgrade().inspect(|cut| cut.cancel());
        }
        state.faults.push(Some(injected));
        state.faults.len() - 1
    }

    /// Returns how often the fault took effect.
    pub fn remove(&self, number: usize) -> u32 {
        let removed = self.0.state.lock().faults.get_mut(number).and_then(Option::take);
        self.0.fault_removed.notify_waiters();
        removed.map_or(0, |injected| injected.hits)
    }

    /// The requests since the last call, each as `METHOD PATH`.
    pub fn take_requests(&self) -> Vec<(Instant, String)> {
        std::mem::take(&mut self.0.state.lock().requests)
    }

    pub fn any_in_force(&self) -> bool {
        self.0.state.lock().faults.iter().any(Option::is_some)
    }

    /// Call this once for each of the controller's requests.
    pub fn treat(&self, request: &ApiRequest) -> Treatment {
        let mut state = self.0.state.lock();
        let mut treatment = Treatment::default();
        state.requests.push((Instant::now(), request.to_string()));
        state.open.retain(|(_, cut)| cut.strong_count() > 0);
        state.open.push((request.clone(), Arc::downgrade(&treatment.cut)));
        let faults = state.faults.iter_mut().flatten();
        for Injected { fault, hits, .. } in
            faults.filter(|it| it.fault.acts_on_requests() && it.matches(request))
        {
            *hits += 1;
            treatment.latency += fault.latency.duration();
            treatment.reply_latency += fault.reply_latency.duration();
            let status = fault.status.or(fault.cut.then_some(503));
            treatment.status = treatment.status.or(status.and_then(|code| code.try_into().ok()));
        }
        treatment
    }

    /// Waits until a piece of a watch, which the API server sent at `sent`, may be passed on.
    pub async fn hold_back(&self, watch: &ApiRequest, sent: Instant) {
        loop {
            let fault_removed = self.0.fault_removed.notified();
            let (mut stalled, mut due) = (false, sent);
            for injected in self.0.state.lock().faults.iter_mut().flatten() {
                if injected.fault.acts_on_watches() && injected.matches(watch) {
                    injected.hits += 1;
                    stalled |= injected.fault.stall;
                    due += injected.fault.lag.duration();
                }
            }
            if !stalled && due <= Instant::now() {
                return;
            }
            tokio::select! {
                biased;
                () = fault_removed => {}
                () = sleep_until(due), if !stalled => {}
            }
        }
    }

    /// A Kubernetes `Status`, as JSON.
    pub fn refusal(status: http::StatusCode) -> String {
        serde_json::json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": status.as_u16(),
            "reason": status.canonical_reason().unwrap_or_default().replace(' ', ""),
            "message": "refused by the scenario",
        })
        .to_string()
    }
}
