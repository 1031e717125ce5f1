//! Why a call failed, and whether it can have taken effect.

use std::error::Error;

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use itertools::Itertools;
use smol_str::SmolStr;
use tenon_provider_api::{ErrorKind, ProviderError, Step};

use super::operation::Operation;
use super::transport::TransportError;

const THROTTLED: [&str; 6] = [
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "RequestThrottled",
    "RequestThrottledException",
    "TooManyRequestsException",
];
const DENIED: [&str; 3] = ["UnauthorizedOperation", "AccessDenied", "AccessDeniedException"];
const BAD_CREDENTIALS: [&str; 9] = [
    "AuthFailure",
    "RequestExpired",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "UnrecognizedClientException",
    "SignatureDoesNotMatch",
    "InvalidSignatureException",
    "InvalidSecurity",
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: ErrorKind,
    /// AWS's error code, or empty if AWS did not answer.
    pub code: SmolStr,
    /// The reply's HTTP status, or 0.
    pub status: u16,
    pub message: String,
}

impl CallError {
    pub fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, code: SmolStr::default(), status: 0, message }
    }

    pub fn internal(error: &dyn Error) -> Self {
        Self::new(ErrorKind::Transient, format!("internal error: {error}"))
    }

    pub fn from_sdk<E>(operation: &Operation, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let status = error.raw_response().map_or(0, |response| response.status().as_u16());
        match error {
            SdkError::ServiceError(_) if status >= 300 => Self::refusal(
                operation,
                status,
                error.code().unwrap_or_default(),
                error.message().unwrap_or_default(),
            ),
            SdkError::ConstructionFailure(_) => {
                let message = format!("{} could not be sent: {}", operation.permission(), root_cause(error));
                Self::new(ErrorKind::BadConfiguration, message)
            }
            _ => Self::from_transport(operation, error),
        }
    }

    /// An error that AWS gave, for a whole call or for a part of one.
    pub fn refusal(operation: &Operation, status: u16, code: &str, detail: &str) -> Self {
        let action = operation.permission();
        // The encoded part is a kilobyte that only `sts:DecodeAuthorizationMessage` can read.
        let detail = detail.split("Encoded authorization failure message").next().unwrap_or_default().trim();
        let said = if code.is_empty() { format!("HTTP {status}") } else { code.to_owned() };
        let said = if detail.is_empty() { said } else { format!("{said}: {detail}") };
        let (kind, message) = if THROTTLED.contains(&code) || status == 429 {
            let advice = "look for other heavy callers in the account, or ask AWS for a higher rate";
            (ErrorKind::Throttled, format!("AWS throttled {action} ({said}); {advice}"))
        } else if DENIED.contains(&code) {
            let advice = "allow it in the controller's IAM policy";
            (ErrorKind::NotAuthorized, format!("permission {action} is missing ({said}); {advice}"))
        } else if BAD_CREDENTIALS.contains(&code) && !detail.contains("Not authorized for images") {
            let advice = "check the controller's role or keys, and its host's clock";
            let message = format!("AWS refused the credentials for {action} ({said}); {advice}");
            (ErrorKind::Unreachable(Step::Credentials), message)
        } else if status >= 500 || status == 408 {
            let kind = if operation.writes { ErrorKind::OutcomeUnknown } else { ErrorKind::Transient };
            (kind, format!("{action} failed inside AWS ({said})"))
        } else {
            (ErrorKind::BadConfiguration, format!("AWS refused {action} ({said})"))
        };
        Self { kind, code: code.into(), status, message }
    }

    fn from_transport(operation: &Operation, error: &(dyn Error + 'static)) -> Self {
        let action = operation.permission();
        match find_cause::<TransportError>(error) {
            Some(TransportError { step: Step::Reply, message }) => Self::unanswered(operation, message),
            Some(TransportError { step, message }) => {
                Self::new(ErrorKind::Unreachable(*step), format!("{action} was not sent: {message}"))
            }
            None => Self::unanswered(operation, &root_cause(error)),
        }
    }

    pub fn timed_out(operation: &Operation, host: &str) -> Self {
        let advice = "the API is slow, or a firewall or proxy drops its packets, so check AWS's health page";
        Self::unanswered(operation, &format!("{host} timed out after {:?}; {advice}", operation.deadline))
    }

    fn unanswered(operation: &Operation, detail: &str) -> Self {
        let kind =
            if operation.writes { ErrorKind::OutcomeUnknown } else { ErrorKind::Unreachable(Step::Reply) };
        Self::new(kind, format!("no reply to {}: {detail}", operation.permission()))
    }

    pub fn held_back(operation: &Operation) -> Self {
        let message = format!("{} was held back, to stay within AWS's request rate", operation.permission());
        Self::new(ErrorKind::Throttled, message)
    }

    /// Whether AWS gave an answer that will stay the same until somebody changes something.
    pub fn is_final(&self) -> bool {
        matches!(self.kind, ErrorKind::BadConfiguration | ErrorKind::NotAuthorized)
    }

    pub fn is_not_found(&self) -> bool {
        self.code.contains("NotFound") || self.code == "NoSuchEntity"
    }

    pub fn is_dry_run_success(&self) -> bool {
        self.code == "DryRunOperation"
    }
}

impl From<CallError> for ProviderError {
    fn from(error: CallError) -> Self {
        Self::new(error.kind, error.message)
    }
}

/// Turns a refusal that means "already so" into a success.
pub fn unless<T>(result: Result<T, CallError>, harmless: fn(&CallError) -> bool) -> Result<(), CallError> {
    match result {
        Err(error) if !harmless(&error) => Err(error),
        _ => Ok(()),
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        // An I/O error's `source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    })
}

pub fn find_cause<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    causes(error).find_map(<dyn Error>::downcast_ref)
}

/// The last two links of an error's chain. Those above them only say "dispatch failure".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let links: Vec<String> = causes(error).map(ToString::to_string).dedup().collect();
    links[links.len().saturating_sub(2)..].join(": ")
}
