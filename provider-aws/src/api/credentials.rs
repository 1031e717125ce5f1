//! Keeps credentials ready, so that a call never starts without them and their failure is named.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_sts::operation::assume_role_with_web_identity::AssumeRoleWithWebIdentityError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use futures::FutureExt;
use tenon_provider_api::{Clock, ErrorKind, Step};
use tokio::time::{Instant, timeout};

use super::error::{CallError, find_cause, root_cause};
use super::transport::TransportError;
use crate::cache::{Held, Refreshed};

const DEADLINE: Duration = Duration::from_secs(10);
/// How often credentials without an expiry are read again, in case their file has changed.
const REREAD: Duration = Duration::from_mins(15);
/// Credentials are not used this close to their expiry.
const MARGIN: Duration = Duration::from_secs(10);

/// Credentials are renewed in the background half-way through their life, which leaves the other
/// half to ride out an outage of STS.
#[derive(Clone)]
pub struct Keeper {
    source: SharedCredentialsProvider,
    clock: Clock,
    current: Arc<Refreshed<Credentials>>,
}

impl Keeper {
    pub fn new(source: SharedCredentialsProvider, clock: Clock) -> Self {
        Self { source, clock, current: Arc::default() }
    }

    pub async fn ready(&self) -> Result<Credentials, CallError> {
        self.current.get(|| load(self.source.clone(), self.clock).boxed()).await
    }

    /// Call when AWS refuses the credentials.
    pub fn discard(&self) {
        self.current.discard();
    }
}

async fn load(source: SharedCredentialsProvider, clock: Clock) -> Result<Held<Credentials>, CallError> {
    let loaded = timeout(DEADLINE, source.provide_credentials()).await.map_err(|_| timed_out(DEADLINE))?;
    let value = loaded.map_err(|error| explain(&error))?;
    let Some(expiry) = value.expiry() else { return Ok(Held::refreshed_after(value, REREAD)) };
    // A source may hand out credentials that look expired by our clock. AWS is the judge of those.
    let life = expiry.duration_since(SystemTime::from(clock.now())).unwrap_or_default().max(MARGIN * 3);
    Ok(Held { expires_at: Some(Instant::now() + life - MARGIN), ..Held::refreshed_after(value, life / 2) })
}

pub fn timed_out(after: Duration) -> CallError {
    let advice = "check that STS, or the Pod Identity agent, can be reached and is not slow";
    CallError::new(
        ErrorKind::Unreachable(Step::Credentials),
        format!("no AWS credentials after {after:?}; {advice}"),
    )
}

fn explain(error: &(dyn Error + 'static)) -> CallError {
    let (step, problem) = if let Some(transport) = find_cause::<TransportError>(error) {
        let step = if transport.step == Step::Reply { Step::Credentials } else { transport.step };
        (step, transport.message.clone())
    } else if let Some(refusal) = find_cause::<AssumeRoleWithWebIdentityError>(error) {
        let (code, detail) = (refusal.code().unwrap_or("no code"), refusal.message().unwrap_or_default());
        let advice = "check AWS_ROLE_ARN, the role's trust policy and the cluster's OIDC provider in IAM";
        let problem = format!("sts:AssumeRoleWithWebIdentity refused the token ({code}: {detail}); {advice}");
        (Step::Credentials, problem)
    } else if let Some(unreadable) = find_cause::<std::io::Error>(error) {
        let advice = "check AWS_WEB_IDENTITY_TOKEN_FILE or AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
        (Step::Credentials, format!("a file cannot be read ({unreadable}); {advice}"))
    } else {
        let advice = "give the service account a role, through IRSA or Pod Identity";
        // The SDK gives each source that it tried a line, and says this on all of them.
        let tried = root_cause(error).replace("the credential provider was not enabled: ", "");
        (Step::Credentials, format!("{}; {advice}", tried.replace(":\n  ", ": ").replace("\n  ", ". ")))
    };
    CallError::new(ErrorKind::Unreachable(step), format!("no AWS credentials: {problem}"))
}

impl ProvideCredentials for Keeper {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.ready().await.map_err(CredentialsError::provider_error)
        })
    }
}

impl fmt::Debug for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keeper")
    }
}

/// Web identity from a token in memory. The SDK's own reads the token from a file.
pub struct WebIdentity {
    pub sts: aws_sdk_sts::Client,
    pub role_arn: String,
    pub token: String,
}

impl WebIdentity {
    async fn assume_role(&self) -> provider::Result {
        let request = self.sts.assume_role_with_web_identity().role_arn(&self.role_arn);
        let request = request.role_session_name("tenon").web_identity_token(&self.token);
        let reply = request.send().await.map_err(CredentialsError::provider_error)?;
        let keys = reply.credentials.ok_or_else(|| CredentialsError::unhandled("STS sent no credentials"))?;
        let expiry = SystemTime::try_from(keys.expiration).ok();
        Ok(Credentials::new(
            keys.access_key_id,
            keys.secret_access_key,
            Some(keys.session_token),
            expiry,
            "tenon",
        ))
    }
}

impl ProvideCredentials for WebIdentity {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.assume_role())
    }
}

impl fmt::Debug for WebIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WebIdentity({})", self.role_arn)
    }
}
