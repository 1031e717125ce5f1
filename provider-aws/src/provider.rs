//! The provider itself, which hands each of the trait's duties to the module that has it.

use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use serde_json::{Value, json};
use tenon_provider_api::{
    Clock, CloudProvider, ClusterFacts, Drift, ErrorKind, Instance, Interruption, LaunchAttempt,
    LaunchOutcome, LaunchRequest, NodeClass, ProviderError, ProviderId, ProviderInfo, Resolution,
    ResolvedClass, Termination, async_trait,
};

use crate::api::{Api, CallError, Environment, config};
use crate::cache::Cache;
use crate::catalog::Catalog;
use crate::discovery::Discovery;
use crate::instances::Instances;
use crate::interruptions::Interruptions;
use crate::launch::{Launcher, Parameters};
use crate::options::Options;
use crate::profiles::Profiles;

/// Launches nodes on EC2. Dropping it ends all that it has under way.
pub struct AwsProvider {
    info: ProviderInfo,
    pub(crate) api: Arc<Api>,
    pub(crate) options: Arc<Options>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) profiles: Arc<Profiles>,
    pub(crate) launcher: Launcher,
    pub(crate) interruptions: Interruptions,
    pub(crate) dry_runs: Cache<Option<(&'static str, CallError)>>,
    instances: Arc<Instances>,
}

impl AwsProvider {
    /// Takes the region, credentials, endpoints and proxies from the AWS SDK's usual places.
    ///
    /// It calls no AWS service. Only if no region is configured does it ask the instance metadata
    /// service for one.
    pub async fn new(options: Options) -> Result<Self, ProviderError> {
        let options = options.checked()?;
        let config = Box::pin(config::from_process(options.dns_server)).await?;
        Self::assemble(options, config, Clock::system())
    }

    /// Takes all of those from `environment`, and none from the process.
    pub fn with_environment(options: Options, environment: Environment) -> Result<Self, ProviderError> {
        let (options, clock) = (options.checked()?, environment.clock);
        let config = config::explicit(environment, options.dns_server)?;
        Self::assemble(options, config, clock)
    }

    fn assemble(options: Options, config: SdkConfig, clock: Clock) -> Result<Self, ProviderError> {
        let mut info = crate::info();
        if options.enable_zonal_shift {
            info.refresh = Duration::from_secs(30);
        }
        let (api, options) = (Arc::new(Api::new(config, clock)?), Arc::new(options));
        let catalog = Arc::new(Catalog::new(&api, &options));
        let discovery = Arc::new(Discovery::new(&api, &options));
        let profiles = Arc::new(Profiles::new(&api, &options));
        let instances = Arc::new(Instances::new(&api, &options, &discovery));
        Ok(Self {
            launcher: Launcher::new(&api, &options, &catalog, &discovery, &instances, &profiles),
            interruptions: Interruptions::new(&api, &options, &instances),
            dry_runs: Cache::default(),
            info,
            api,
            options,
            catalog,
            discovery,
            profiles,
            instances,
        })
    }
}

#[async_trait]
impl CloudProvider for AwsProvider {
    fn info(&self) -> &ProviderInfo {
        &self.info
    }

    async fn check(&self) -> Result<(), ProviderError> {
        Ok(self.api.probe().await?)
    }

    async fn resolve(&self, class: &NodeClass, cluster: &ClusterFacts) -> Result<Resolution, ProviderError> {
        Ok(self.resolve_class(class, cluster).await?)
    }

    async fn prepare(&self, class: &ResolvedClass, request: &LaunchRequest) -> Result<Value, ProviderError> {
        let foreign =
            || ProviderError::new(ErrorKind::BadConfiguration, "the node class is another provider's");
        Ok(json!(self.launcher.prepare(class.detail().ok_or_else(foreign)?, request).await?))
    }

    async fn launch(&self, attempt: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError> {
        self.launcher.launch(attempt).await
    }

    async fn get(&self, id: &ProviderId) -> Result<Option<Instance>, ProviderError> {
        Ok(self.instances.get(id.short()).await?)
    }

    async fn list(&self) -> Result<Vec<Instance>, ProviderError> {
        Ok(self.instances.list().await?.into_iter().map(|described| described.instance).collect())
    }

    async fn terminate(&self, id: &ProviderId) -> Result<Termination, ProviderError> {
        self.instances.terminate(id).await
    }

    fn drift(&self, class: &ResolvedClass, instance: &Instance) -> Option<Drift> {
        crate::drift::drift(class.detail()?, instance)
    }

    async fn name_instance(&self, id: &ProviderId, claim: &str, node: &str) -> Result<(), ProviderError> {
        self.instances.name(id, claim, node).await
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, ProviderError> {
        Ok(self.interruptions.next().await?)
    }

    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), ProviderError> {
        Ok(self.interruptions.acknowledge(interruption).await?)
    }

    async fn release(&self, class: &NodeClass) -> Result<(), ProviderError> {
        self.launcher.templates.release(&class.name).await?;
        Ok(self.profiles.release(class).await?)
    }

    async fn sweep(&self, classes: &[NodeClass], unsettled: &[LaunchAttempt]) -> Result<(), ProviderError> {
        self.launcher.forget_old_launches();
        let launches = unsettled.iter().flat_map(|attempt| Parameters::read(&attempt.parameters));
        let needed = launches.flat_map(|launch| launch.templates).map(|template| template.name).collect();
        let templates = self.launcher.templates.sweep(&needed).await;
        let profiles = self.profiles.sweep(classes, &self.instances).await;
        Ok(templates.and(profiles)?)
    }

    fn metrics(&self) -> String {
        self.api.metrics.text()
    }
}
