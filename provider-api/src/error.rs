use std::fmt;

use smol_str::SmolStr;

use crate::OfferingScope;

/// A failure, with what the core should do about it and what a user should be told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ProviderError {
    pub kind: ErrorKind,
    /// One word in UpperCamelCase, for conditions and events.
    pub reason: SmolStr,
    /// What failed and what to check. It reaches logs and events, so it never holds a secret.
    pub message: String,
}

impl ProviderError {
    /// An error whose reason is the name of its kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { reason: SmolStr::new_static(kind.name()), kind, message: message.into() }
    }

    #[must_use]
    pub fn with_reason(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// The offerings that the core should avoid because of this error.
    pub fn scope(&self) -> Option<&OfferingScope> {
        match &self.kind {
            ErrorKind::SoldOut(scope) | ErrorKind::Quota(scope) => Some(scope),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// These offerings have no capacity. The core tries others at once, and these again later.
    SoldOut(Box<OfferingScope>),
    /// The account may have no more of these offerings. The core avoids the whole group.
    Quota(Box<OfferingScope>),
    /// Too many calls. The core slows down, and marks nothing as sold out.
    Throttled,
    /// The node class or a setting is wrong. The core backs off until the class changes.
    BadConfiguration,
    /// The credentials lack a permission, which the message names.
    NotAuthorized,
    /// The call did not get to the cloud.
    Unreachable(Step),
    /// The call may or may not have taken effect.
    OutcomeUnknown,
    /// A failure that is expected to pass. The core tries again soon.
    Transient,
}

impl ErrorKind {
    pub fn sold_out(scope: OfferingScope) -> Self {
        Self::SoldOut(Box::new(scope))
    }

    pub fn quota(scope: OfferingScope) -> Self {
        Self::Quota(Box::new(scope))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::SoldOut(_) => "InsufficientCapacity",
            Self::Quota(_) => "QuotaExceeded",
            Self::Throttled => "Throttled",
            Self::BadConfiguration => "BadConfiguration",
            Self::NotAuthorized => "Unauthorized",
            Self::Unreachable(_) => "Unreachable",
            Self::OutcomeUnknown => "OutcomeUnknown",
            Self::Transient => "TransientFailure",
        }
    }
}

/// Where a call stopped on its way to the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Dns,
    Connect,
    Tls,
    Credentials,
    /// A call that changes nothing was sent, and no reply came in time.
    Reply,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dns => "DNS",
            Self::Connect => "connect",
            Self::Tls => "TLS",
            Self::Credentials => "credentials",
            Self::Reply => "reply",
        })
    }
}
