use async_trait::async_trait;

use crate::{
    ClusterFacts, Drift, Instance, Interruption, LaunchAttempt, LaunchOutcome, LaunchRequest, NodeClass,
    ProviderError, ProviderId, ProviderInfo, Resolution, ResolvedClass, Termination,
};

/// A cloud, as the core sees it.
///
/// The core calls these methods concurrently, may drop a call at any `await`, and may be killed and
/// restarted between any two. It retries with back-off, so a provider reports a failure promptly
/// and does not loop on it.
#[async_trait]
pub trait CloudProvider: Send + Sync + 'static {
    /// What never changes about this provider.
    fn info(&self) -> &ProviderInfo;

    /// One cheap call that shows whether the cloud can be reached with working credentials.
    ///
    /// Readiness follows it, on standbys too, so it changes nothing, leaves optional services out,
    /// and reports an unreachable cloud within four seconds.
    async fn check(&self) -> Result<(), ProviderError>;

    /// Validates a node class and finds what it can launch.
    ///
    /// A class that cannot work is an `Ok` whose conditions say why. `Err` means that the cloud
    /// gave no answer, and the core keeps the last resolution. Called when the class changes and
    /// then every [`ProviderInfo::refresh`], sooner while it is not ready.
    async fn resolve(&self, class: &NodeClass, cluster: &ClusterFacts) -> Result<Resolution, ProviderError>;

    /// Chooses the exact parameters of a launch, without starting an instance.
    ///
    /// The core stores them on each claim before it calls [`launch`](Self::launch), so they hold
    /// no secret and stay under [`LaunchAttempt::MAX_PARAMETER_BYTES`] as JSON.
    async fn prepare(
        &self,
        class: &ResolvedClass,
        request: &LaunchRequest,
    ) -> Result<serde_json::Value, ProviderError>;

    /// Starts up to `attempt.count` instances.
    ///
    /// However often it is called with one token (at once, after a lost reply, from a new process
    /// that has resolved no class), at most `count` instances start, and every `Ok` lists them all.
    ///
    /// `Ok` is the token's final verdict: no instance beyond those listed has started or ever will.
    /// A refusal is therefore an `Ok` with [`LaunchOutcome::failures`], and earns a new token.
    /// `Err` is no verdict, and the core sends the same attempt again. Take care when
    /// [`LaunchAttempt::replay`] is set: that this call was refused says nothing of the last one.
    async fn launch(&self, attempt: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError>;

    /// One owned instance, or `None` once it is terminated. It may also be `None` for
    /// [`ProviderInfo::listing_lag`] after a launch.
    async fn get(&self, id: &ProviderId) -> Result<Option<Instance>, ProviderError>;

    /// Every instance of this cluster that is not terminated, and no other: the core terminates
    /// each one that has no claim. Fails rather than return a part.
    async fn list(&self) -> Result<Vec<Instance>, ProviderError>;

    /// Starts or continues terminating an owned instance. The core repeats it until it is `Gone`.
    async fn terminate(&self, id: &ProviderId) -> Result<Termination, ProviderError>;

    /// Why `instance` is no longer what `class` would launch, apart from
    /// [`ResolvedClass::spec_hash`], which the core compares itself.
    fn drift(&self, _class: &ResolvedClass, _instance: &Instance) -> Option<Drift> {
        None
    }

    /// Shows a registered instance's claim and node in the cloud's own console. Repeatable.
    async fn name_instance(&self, _id: &ProviderId, _claim: &str, _node: &str) -> Result<(), ProviderError> {
        Ok(())
    }

    /// Waits for news of instances that are about to fail. May return none.
    ///
    /// Called in a loop, by the leader alone. News that was not acknowledged comes again.
    async fn interruptions(&self) -> Result<Vec<Interruption>, ProviderError> {
        std::future::pending().await
    }

    /// Confirms that the core has stored its response to `interruption`.
    async fn acknowledge(&self, _interruption: &Interruption) -> Result<(), ProviderError> {
        Ok(())
    }

    /// Deletes whatever was created for a deleted class, whose instances are all gone. Repeatable.
    async fn release(&self, _class: &NodeClass) -> Result<(), ProviderError> {
        Ok(())
    }

    /// Deletes leftovers other than instances. Called every half minute by the leader, with every
    /// class that exists and the attempts that have no verdict yet, whose needs must be kept.
    async fn sweep(&self, _classes: &[NodeClass], _unsettled: &[LaunchAttempt]) -> Result<(), ProviderError> {
        Ok(())
    }

    /// The provider's own metrics in the Prometheus text format, without an end marker.
    fn metrics(&self) -> String {
        String::new()
    }
}
