//! A fake cloud and a provider in one process, for tests that pause time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tenon_provider_api::{
    CapacityType, Clock, CloudProvider, ClusterFacts, Instance, LaunchAttempt, LaunchOption, LaunchOutcome,
    LaunchRequest, LaunchToken, NodeClass, Notice, ProviderId, Resolution, ResolvedClass, Resources, Taint,
    Termination, labels,
};
use tenon_provider_aws::{AwsProvider, Environment, Identity, Options, Route, RouteError};
use tenon_provider_fake::{DnsFault, FakeCloud, FaultId, Profile, World};
use tokio::time::sleep;

/// When every in-process test starts.
pub const EPOCH: &str = "2027-01-01T00:00:00Z";

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A strict world with a few instance types, changed by a merge patch in YAML.
pub fn world(patch: &str) -> World {
    let mut world = json!({"catalog": ["m5.large", "m5.xlarge", "c5.large", "m6g.large", "g5.xlarge"]});
    json_patch::merge(&mut world, &yaml(patch));
    serde_json::from_value(world).unwrap()
}

/// The usual AL2023 class, changed by a merge patch in YAML.
pub fn class(patch: &str) -> NodeClass {
    let selector = json!([{"tags": {"karpenter.sh/discovery": "tenon"}}]);
    let mut spec = json!({
        "role": "KarpenterNodeRole-tenon",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": selector,
        "securityGroupSelectorTerms": selector,
    });
    json_patch::merge(&mut spec, &yaml(patch));
    NodeClass { name: "default".into(), uid: "1f0e".into(), generation: 1, spec, status: Value::Null }
}

pub fn facts() -> ClusterFacts {
    ClusterFacts {
        kubernetes_version: "1.34".into(),
        ca_bundle: Some("Y2VydGlmaWNhdGU=".into()),
        dns_address: Some("10.100.0.10".into()),
    }
}

pub fn keys() -> Identity {
    Identity::Keys { access_key_id: "test".into(), secret_access_key: "test".into() }
}

pub fn web_identity() -> Identity {
    Identity::WebIdentity {
        role_arn: "arn:aws:iam::123456789012:role/controller".into(),
        token: "secret.web.token".into(),
    }
}

pub struct Rig {
    pub cloud: FakeCloud,
    pub provider: Arc<AwsProvider>,
    pub options: Options,
    pub clock: Clock,
}

impl Rig {
    pub fn new(world_patch: &str) -> Self {
        Self::with(world(world_patch), Profile::Instant, |_| {})
    }

    pub fn with(world: World, profile: Profile, configure: impl FnOnce(&mut Options)) -> Self {
        let epoch: jiff::Timestamp = EPOCH.parse().unwrap();
        let cloud = FakeCloud::builder().world(world).profile(profile).epoch(epoch).build().unwrap();
        let (mut options, clock) = (Options::for_cluster("tenon"), Clock::starting_at(epoch));
        configure(&mut options);
        Self { provider: connect(&cloud, &options, clock, keys()), cloud, options, clock }
    }

    /// A provider as a new process would have it.
    pub fn restarted(&self) -> Arc<AwsProvider> {
        connect(&self.cloud, &self.options, self.clock, keys())
    }

    pub fn inject(&self, fault: &str) -> FaultId {
        self.cloud.inject(fault.parse().unwrap()).unwrap()
    }

    pub fn change_world(&self, patch: &str) {
        let mut world = json!(self.cloud.world());
        json_patch::merge(&mut world, &yaml(patch));
        self.cloud.update_world(|old| *old = serde_json::from_value(world).unwrap()).unwrap();
    }

    /// How often an action was called, dry runs aside.
    pub fn calls(&self, action: &str) -> usize {
        self.cloud.calls().iter().filter(|call| call.action == action && !call.dry_run).count()
    }

    pub fn last_call(&self, action: &str) -> Value {
        self.cloud.calls().iter().rfind(|call| call.action == action).unwrap().parameters()
    }

    pub async fn resolve(&self, class: &NodeClass) -> Resolution {
        self.provider.resolve(class, &facts()).await.unwrap()
    }

    pub async fn ready(&self, class_patch: &str) -> ResolvedClass {
        ready(self.resolve(&class(class_patch)).await)
    }

    /// The first false condition's name and problem.
    pub async fn problem(&self, class_patch: &str) -> (String, Notice) {
        let resolution = self.resolve(&class(class_patch)).await;
        assert!(resolution.class.is_none(), "{class_patch} is ready");
        resolution.conditions.into_iter().find_map(|one| Some((one.name.into(), one.problem?))).unwrap()
    }

    pub async fn attempt(&self, class: &ResolvedClass, request: &LaunchRequest) -> LaunchAttempt {
        attempt(&*self.provider, self.clock, class, request).await
    }

    pub async fn launch(&self, class: &ResolvedClass, request: &LaunchRequest) -> LaunchOutcome {
        self.provider.launch(&self.attempt(class, request).await).await.unwrap()
    }

    pub async fn launch_one(&self, class: &ResolvedClass, request: &LaunchRequest) -> Instance {
        let mut outcome = self.launch(class, request).await;
        assert_eq!(outcome.instances.len(), 1, "{:?}", outcome.failures);
        outcome.instances.remove(0)
    }

    /// The launch template data that an instance started with.
    pub fn template_of(&self, instance: &Instance) -> Value {
        let record = self.record(instance);
        let id = record.tag("aws:ec2launchtemplate:id").unwrap();
        self.cloud.launch_templates().into_iter().find(|template| template.id == id).unwrap().data
    }

    pub fn record(&self, instance: &Instance) -> tenon_provider_fake::Instance {
        self.cloud
            .instances()
            .into_iter()
            .find(|record| record.provider_id() == instance.id.as_str())
            .unwrap()
    }
}

pub fn connect(cloud: &FakeCloud, options: &Options, clock: Clock, identity: Identity) -> Arc<AwsProvider> {
    let (for_calls, for_lookups) = (cloud.clone(), cloud.clone());
    let route = Route::in_process(move |request| {
        let cloud = for_calls.clone();
        async move { cloud.handle(request).await.map_err(|error| RouteError::Lost(error.to_string())) }
    });
    let route = route.with_lookup(move |host| {
        let cloud = for_lookups.clone();
        async move {
            match cloud.resolve(&host).await {
                Err(DnsFault::Timeout) => std::future::pending().await,
                answer => answer.map(drop).map_err(|fault| format!("gave {fault}")),
            }
        }
    });
    let environment = Environment { region: cloud.region(), identity, clock, route };
    Arc::new(AwsProvider::with_environment(options.clone(), environment).unwrap())
}

pub fn ready(resolution: Resolution) -> ResolvedClass {
    resolution.class.unwrap_or_else(|| panic!("not ready: {:?}", resolution.conditions))
}

/// One node from the available offerings of these types, or of any if none is named.
pub fn request(class: &ResolvedClass, capacity_type: CapacityType, types: &[&str]) -> LaunchRequest {
    let types =
        class.instance_types.iter().filter(|held| types.is_empty() || types.contains(&held.name.as_str()));
    let options = types.flat_map(|instance_type| {
        let offerings = instance_type
            .offerings
            .iter()
            .filter(|held| held.capacity_type == capacity_type && held.is_available());
        offerings.map(|offering| LaunchOption {
            instance_type: Arc::clone(instance_type),
            offering: offering.clone(),
        })
    });
    let mut options: Vec<_> = options.collect();
    options.sort_by_key(|option| option.offering.price);
    LaunchRequest {
        node_pool: "general".into(),
        count: 1,
        options,
        labels: labels::from_pairs([(labels::NODE_POOL, "general")]),
        taints: vec![Taint::UNREGISTERED],
        requests: Resources::from_iter([("pods", 5)]),
        custom_prices: false,
    }
}

pub fn m5_large(class: &ResolvedClass) -> LaunchRequest {
    request(class, CapacityType::OnDemand, &["m5.large"])
}

pub async fn attempt(
    provider: &dyn CloudProvider,
    clock: Clock,
    class: &ResolvedClass,
    request: &LaunchRequest,
) -> LaunchAttempt {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    LaunchAttempt {
        token: LaunchToken(format!("token-{}", SERIAL.fetch_add(1, Ordering::Relaxed)).into()),
        count: request.count,
        recorded_at: clock.now(),
        parameters: provider.prepare(class, request).await.unwrap(),
        replay: false,
    }
}

/// Replays an attempt until it has a verdict, as the core does.
pub async fn settle(provider: &dyn CloudProvider, attempt: &LaunchAttempt) -> LaunchOutcome {
    let replay = LaunchAttempt { replay: true, ..attempt.clone() };
    for _ in 0..60 {
        if let Ok(outcome) = provider.launch(&replay).await {
            return outcome;
        }
        sleep(Duration::from_secs(10)).await;
    }
    panic!("no verdict in ten minutes: {:?}", provider.launch(&replay).await);
}

pub async fn terminate(provider: &dyn CloudProvider, id: &ProviderId) {
    for _ in 0..100 {
        if provider.terminate(id).await == Ok(Termination::Gone) {
            return;
        }
        sleep(Duration::from_secs(2)).await;
    }
    panic!("{id} is not gone: {:?}", provider.terminate(id).await);
}

#[track_caller]
pub fn assert_mentions(text: &str, fragments: &[&str]) {
    for fragment in fragments {
        assert!(text.contains(fragment), "{fragment:?} is not in {text:?}");
    }
}

pub fn tool(name: &str) -> std::path::PathBuf {
    which::which(name).unwrap_or_else(|_| panic!("{name} is not installed"))
}
