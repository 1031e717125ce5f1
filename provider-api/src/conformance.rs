//! Checks a provider against the whole contract of [`CloudProvider`].
//!
//! Implement [`Rig`] over a test double of your cloud, or a scratch account, and call [`run`]:
//!
//! ```no_run
//! # use tenon_provider_api::conformance::{self, Rig};
//! # async fn test(rig: impl Rig) {
//! conformance::run(&rig).await.assert_passed();
//! # }
//! ```
//!
//! The suite needs room for three instances at once, and terminates what it launches. It waits
//! only through `tokio::time`, so it can run with time paused.

mod bench;
mod classes;
mod errors;
mod instances;
mod launches;
mod report;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use crate::{Clock, CloudProvider, ClusterFacts, Instance, NodeClass, ProviderId, async_trait};
use bench::{Bench, Check};
pub use report::{Duty, Report, Verdict};

/// A cloud under the suite's control, and a way to make providers for it.
///
/// Methods with a default are optional: the checks that need one are reported as skipped.
#[async_trait]
pub trait Rig: Send + Sync {
    /// A provider as a new process would have it: the same cloud and cluster, and nothing in memory.
    async fn provider(&self) -> Arc<dyn CloudProvider>;

    /// A node class that can launch, with its definition's defaults filled in.
    fn class(&self) -> NodeClass;

    /// A node class that its definition accepts but that cannot work, such as one that selects nothing.
    fn broken_class(&self) -> NodeClass;

    /// The [`ProviderId::short`] name of every instance that is not terminated, whoever owns it.
    /// Read it from the cloud's own records and not through the provider, whatever trouble is on.
    async fn alive(&self) -> Vec<String>;

    /// Starts an instance that belongs to another cluster, or to none.
    async fn start_stranger(&self) -> Option<ProviderId> {
        None
    }

    /// Makes the cloud misbehave until [`heal`](Self::heal). False if this rig cannot.
    async fn cause(&self, _trouble: Trouble) -> bool {
        false
    }

    /// Ends all trouble.
    async fn heal(&self) {}

    /// Changes the cloud or the class so that instances launched before have drifted, and returns
    /// the class as it is then.
    async fn cause_drift(&self) -> Option<NodeClass> {
        None
    }

    /// Has the cloud announce that it will take `instance` away. False if this rig cannot.
    async fn interrupt(&self, _instance: &Instance) -> bool {
        false
    }

    fn cluster(&self) -> ClusterFacts {
        ClusterFacts {
            kubernetes_version: "1.34".into(),
            ca_bundle: Some("Y29uZm9ybWFuY2U=".into()),
            dns_address: Some("10.96.0.10".into()),
        }
    }

    /// The clock that the rig's providers read.
    fn clock(&self) -> Clock {
        Clock::system()
    }

    /// The longest that the cloud takes to start or terminate an instance, or to deliver news.
    fn patience(&self) -> Duration {
        Duration::from_secs(30)
    }
}

/// A way for a cloud to misbehave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// No offering has capacity.
    SoldOut,
    /// The account may start no more instances.
    Quota,
    /// Every call is refused for its rate.
    Throttled,
    /// Launches are refused for lack of permission.
    NotAuthorized,
    /// No call gets to the cloud.
    Unreachable,
    /// Launches take effect, but their replies are lost.
    LostReply,
}

/// Checks every duty, one after another.
pub async fn run(rig: &dyn Rig) -> Report {
    let mut verdicts = Vec::new();
    for duty in Duty::ALL {
        verdicts.push((duty, check(rig, duty).await));
    }
    Report { verdicts }
}

/// Checks one duty, on a new provider.
pub async fn check(rig: &dyn Rig, duty: Duty) -> Verdict {
    let bench = Bench::new(rig).await;
    let limit = rig.patience() * 10;
    let result = tokio::time::timeout(limit, AssertUnwindSafe(examine(&bench, duty)).catch_unwind()).await;
    let _ = tokio::time::timeout(limit, AssertUnwindSafe(bench.clean_up()).catch_unwind()).await;
    match result {
        Ok(Ok(Ok(()))) => Verdict::Kept,
        Ok(Ok(Err(verdict))) => verdict,
        Ok(Err(panic)) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Verdict::Broken(format!("a call panicked: {text}"))
        }
        Err(_) => Verdict::Broken(format!("a call had not returned after {limit:?}")),
    }
}

async fn examine(bench: &Bench<'_>, duty: Duty) -> Check {
    match duty {
        Duty::Description => classes::description(bench),
        Duty::Catalog => classes::catalog(bench).await,
        Duty::StableDigests => classes::stable_digests(bench).await,
        Duty::BrokenClass => classes::broken_class(bench).await,
        Duty::NoSideEffects => launches::no_side_effects(bench).await,
        Duty::Request => launches::request(bench).await,
        Duty::RepeatedLaunch => launches::repeated(bench).await,
        Duty::ConcurrentLaunch => launches::concurrent(bench).await,
        Duty::LaunchAfterRestart => launches::after_restart(bench).await,
        Duty::LostReply => launches::lost_reply(bench).await,
        Duty::Cancellation => launches::cancellation(bench).await,
        Duty::SpentToken => launches::spent_token(bench).await,
        Duty::Listing => instances::listing(bench).await,
        Duty::Ownership => instances::ownership(bench).await,
        Duty::Termination => instances::termination(bench).await,
        Duty::FreshIds => instances::fresh_ids(bench).await,
        Duty::Housekeeping => instances::housekeeping(bench).await,
        Duty::SoldOut => errors::refusal(bench, Trouble::SoldOut).await,
        Duty::Quota => errors::refusal(bench, Trouble::Quota).await,
        Duty::Throttled => errors::refusal(bench, Trouble::Throttled).await,
        Duty::NotAuthorized => errors::refusal(bench, Trouble::NotAuthorized).await,
        Duty::Unreachable => errors::unreachable(bench).await,
        Duty::RefusedReplay => errors::refused_replay(bench).await,
        Duty::Drift => instances::drift(bench).await,
        Duty::Interruptions => instances::interruptions(bench).await,
    }
}
