//! Faults between the controller and the API server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::scenario::{Pattern, Span, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiFault {
    /// Looked for in `METHOD PATH`, such as `POST /apis/karpenter.sh/v1/nodeclaims`. The default is every request.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Pattern>,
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
    /// Ends after this many requests. The default is to go on until it is stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub times: Option<u32>,
}

/// The faults in force. Clones share them.
#[derive(Clone, Default)]
pub struct ApiFaults(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    faults: Vec<Option<ApiFault>>,
    cut: CancellationToken,
}

/// What is to happen to one request.
#[derive(Debug, Default)]
pub struct Treatment {
    pub latency: Duration,
    /// Answer with this instead of passing the request on; [`ApiFaults::refusal`] makes the body.
    pub status: Option<http::StatusCode>,
    pub reply_latency: Duration,
    /// End the reply's body when this is cancelled.
    pub cut: CancellationToken,
}

impl ApiFaults {
    /// Returns a number for [`Self::remove`].
    pub fn add(&self, fault: ApiFault) -> usize {
        let mut state = self.0.lock();
        if fault.cut {
            std::mem::take(&mut state.cut).cancel();
        }
        state.faults.push(Some(fault));
        state.faults.len() - 1
    }

    pub fn remove(&self, number: usize) {
        if let Some(fault) = self.0.lock().faults.get_mut(number) {
            *fault = None;
        }
    }

    /// Call this once for each of the controller's requests.
    pub fn treat(&self, method: &http::Method, path: &str) -> Treatment {
        let mut state = self.0.lock();
        let mut treatment = Treatment { cut: state.cut.clone(), ..Treatment::default() };
        for fault in state.faults.iter_mut().flatten() {
            let matches =
                fault.request.as_ref().is_none_or(|pattern| pattern.is_in(&format!("{method} {path}")));
            if !matches || fault.times == Some(0) {
                continue;
            }
            fault.times = fault.times.map(|times| times - 1);
            treatment.latency += fault.latency.duration();
            treatment.reply_latency += fault.reply_latency.duration();
            let status = fault.status.or(fault.cut.then_some(503));
            treatment.status = treatment.status.or(status.and_then(|code| code.try_into().ok()));
        }
        treatment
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
