//! A model of kube-apiserver and etcd.

mod access;
mod admission;
mod filter;
mod http;
pub mod object;
mod patch;
pub mod resources;
mod schema;
mod store;
mod verbs;
mod watch;

use std::fmt::Display;

use serde_json::{Value, json};

pub use self::http::ApiServer;
pub use store::{Change, Store};
pub use verbs::FOREGROUND;

/// A request that failed, as a `Status` describes it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: u16,
    reason: &'static str,
    message: String,
}

impl Refusal {
    fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into() }
    }

    fn bad_request(cause: impl Display) -> Self {
        Self::new(400, "BadRequest", cause.to_string())
    }

    fn not_found(resource: &str, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{resource} {name:?} not found"))
    }

    fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    fn invalid(kind: &str, name: &str, cause: impl Display) -> Self {
        Self::new(422, "Invalid", format!("{kind} {name:?} is invalid: {cause}"))
    }

    fn status(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": self.code,
            "reason": self.reason,
            "message": self.message,
        })
    }
}
