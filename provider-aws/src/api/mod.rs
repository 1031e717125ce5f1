//! The one way to AWS: credentials, pacing, a deadline and a named failure for every call.

pub mod config;
mod credentials;
mod dns;
mod error;
pub mod operation;
mod pacing;
mod transport;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use futures::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tenon_provider_api::{Clock, ErrorKind, ProviderError, Step};
use tokio::time::{Instant, sleep, timeout_at};

pub use config::{Environment, Identity};
use credentials::Keeper;
pub use error::{CallError, unless};
use operation::Operation;
pub use pacing::Bucket;
use transport::HOST;
pub use transport::{Route, RouteError};

use crate::metrics::Metrics;

/// Sends one of the SDK's request builders: `send!(api, DESCRIBE_SUBNETS, request)`.
macro_rules! send {
    ($api:expr, $operation:ident, $request:expr) => {{
        let (operation, request) = (&$crate::api::operation::$operation, $request);
        $api.call(operation, &|| {
            let reply = request.clone().send();
            Box::pin(async move {
                reply.await.map_err(|error| $crate::api::CallError::from_sdk(operation, &error))
            })
        })
        .await
    }};
}

/// Runs a block on each page of a listing, so that no page outlives its conversion.
macro_rules! each_page {
    ($api:expr, $operation:ident, $request:expr, |$page:ident| $body:block) => {{
        let (request, mut token) = ($request, None);
        loop {
            let mut $page = $crate::api::send!($api, $operation, request.clone().set_next_token(token))?;
            token = $page.next_token.take().filter(|token| !token.is_empty());
            $body
            if token.is_none() {
                break;
            }
        }
    }};
}

pub(crate) use {each_page, send};

type Request<'a, T> = &'a (dyn Fn() -> BoxFuture<'static, Result<T, CallError>> + Sync);

pub struct Api {
    pub region: SmolStr,
    pub clock: Clock,
    pub metrics: Metrics,
    pub ec2: aws_sdk_ec2::Client,
    pub eks: aws_sdk_eks::Client,
    pub iam: aws_sdk_iam::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub ssm: aws_sdk_ssm::Client,
    pub zonal_shift: aws_sdk_arczonalshift::Client,
    /// `None` in partitions that have no Pricing API.
    pub pricing: Option<aws_sdk_pricing::Client>,
    credentials: Keeper,
    buckets: Mutex<BTreeMap<&'static str, Arc<Bucket>>>,
}

impl Api {
    pub fn new(config: SdkConfig, clock: Clock) -> Result<Self, ProviderError> {
        let missing = |what: &str| ProviderError::new(ErrorKind::BadConfiguration, what);
        let region = config.region().map(SmolStr::new).filter(|region| !region.is_empty());
        let region = region.ok_or_else(|| missing("no AWS region is configured; set AWS_REGION"))?;
        let source =
            config.credentials_provider().ok_or_else(|| missing("no AWS credentials are configured"))?;
        let credentials = Keeper::new(source, clock);
        let config = config
            .into_builder()
            .credentials_provider(SharedCredentialsProvider::new(credentials.clone()))
            .build();
        let pricing = pricing_region(&region).map(|region| {
            aws_sdk_pricing::Client::new(&config.to_builder().region(Region::new(region)).build())
        });
        Ok(Self {
            region,
            clock,
            metrics: Metrics::default(),
            ec2: aws_sdk_ec2::Client::new(&config),
            eks: aws_sdk_eks::Client::new(&config),
            iam: aws_sdk_iam::Client::new(&config),
            sqs: aws_sdk_sqs::Client::new(&config),
            ssm: aws_sdk_ssm::Client::new(&config),
            zonal_shift: aws_sdk_arczonalshift::Client::new(&config),
            pricing,
            credentials,
            buckets: Mutex::default(),
        })
    }

    /// Use [`send!`].
    pub async fn call<T>(&self, operation: &Operation, request: Request<'_, T>) -> Result<T, CallError> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let deadline = self.admit(operation).await?;
            let sent_at = Instant::now();
            let reply = async {
                timeout_at(deadline, request())
                    .await
                    .map_err(|_| CallError::timed_out(operation, &HOST.with(RefCell::take)))
            };
            let reply = HOST.scope(RefCell::default(), reply).await;
            let result = reply.inspect_err(|error| self.observe(operation, Some(error), sent_at))?;
            self.observe(operation, result.as_ref().err(), sent_at);
            match result {
                Err(error) if attempt < operation.attempts && passes_quickly(&error) => {
                    sleep(Duration::from_millis(50) * 4_u32.pow(attempt - 1)).await;
                }
                result => return result,
            }
        }
    }

    /// Waits for a token and for credentials, and returns the call's deadline.
    async fn admit(&self, operation: &Operation) -> Result<Instant, CallError> {
        if !self.bucket(operation).take(1).await {
            return Err(CallError::held_back(operation));
        }
        let deadline = Instant::now() + operation.deadline;
        let credentials = timeout_at(deadline, self.credentials.ready()).await;
        credentials.map_err(|_| credentials::timed_out(operation.deadline))??;
        Ok(deadline)
    }

    fn observe(&self, operation: &Operation, error: Option<&CallError>, sent_at: Instant) {
        let status = error.map_or(200, |error| error.status);
        self.metrics.request(operation.service.names().0, operation.action, status, sent_at.elapsed());
        match error.map(|error| &error.kind) {
            Some(ErrorKind::Throttled) => self.bucket(operation).throttled(),
            Some(ErrorKind::Unreachable(Step::Credentials)) => self.credentials.discard(),
            _ if (200..500).contains(&status) => self.bucket(operation).succeeded(),
            _ => {}
        }
    }

    pub fn bucket(&self, operation: &Operation) -> Arc<Bucket> {
        let mut buckets = self.buckets.lock();
        Arc::clone(
            buckets.entry(operation.action).or_insert_with(|| Arc::new(Bucket::new(operation.allowance))),
        )
    }

    /// Shows that EC2 can be reached and accepts our credentials.
    pub async fn probe(&self) -> Result<(), CallError> {
        let request = self.ec2.describe_instance_types().dry_run(true).instance_types("m5.large".into());
        unless(send!(self, PROBE, request), |error| {
            error.is_dry_run_success()
                || error.code == "InvalidInstanceType"
                || error.kind == ErrorKind::Throttled
        })
    }
}

fn passes_quickly(error: &CallError) -> bool {
    matches!(error.kind, ErrorKind::Transient | ErrorKind::Throttled | ErrorKind::Unreachable(Step::Reply))
}

/// The nearest of the few regions that serve the Pricing API.
fn pricing_region(region: &str) -> Option<&'static str> {
    match region.split('-').collect::<Vec<_>>()[..] {
        ["eusc", ..] => None,
        [_, partition, ..] if partition == "gov" || partition.starts_with("iso") => None,
        ["cn", ..] => Some("cn-northwest-1"),
        ["ap", ..] => Some("ap-south-1"),
        ["eu", ..] => Some("eu-central-1"),
        _ => Some("us-east-1"),
    }
}

pub fn timestamp(time: &aws_smithy_types::DateTime) -> Timestamp {
    Timestamp::new(time.secs(), time.subsec_nanos() as i32).unwrap_or_default()
}
