use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tenon_provider_api::conformance::{self, Trouble};
use tenon_provider_api::{Clock, CloudProvider, Instance, NodeClass, ProviderId, async_trait};
use tenon_provider_fake::{InstanceState, Profile, Service};

use crate::rig::{Rig, class, world};

#[async_trait]
impl conformance::Rig for Rig {
    async fn provider(&self) -> Arc<dyn CloudProvider> {
        self.restarted()
    }

    fn class(&self) -> NodeClass {
        class("{}")
    }

    fn broken_class(&self) -> NodeClass {
        class("subnetSelectorTerms: [{tags: {team: nobody}}]")
    }

    async fn alive(&self) -> Vec<String> {
        let instances = self.cloud.instances().into_iter();
        instances
            .filter(|instance| instance.state != InstanceState::Terminated)
            .map(|instance| instance.id)
            .collect()
    }

    async fn start_stranger(&self) -> Option<ProviderId> {
        let tags = [
            ("eks:eks-cluster-name", "other"),
            ("karpenter.sh/nodepool", "a"),
            ("karpenter.k8s.aws/ec2nodeclass", "a"),
        ];
        let image =
            "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id";
        let parameters = json!({
            "InstanceType": "m5.large",
            "ImageId": format!("resolve:ssm:{image}"),
            "MinCount": 1,
            "MaxCount": 1,
            "TagSpecification": [{"ResourceType": "instance", "Tag": tags.map(|(key,
                value)| json!({"Key": key, "Value": value}))}],
        });
        self.cloud.call(Service::Ec2, "RunInstances", parameters).unwrap();
        Some(self.cloud.instances().pop()?.provider_id().as_str().into())
    }

    async fn cause(&self, trouble: Trouble) -> bool {
        self.inject(match trouble {
            Trouble::SoldOut => "error: InsufficientInstanceCapacity",
            Trouble::Quota => "error: VcpuLimitExceeded",
            Trouble::Throttled => "{match: {service: ec2}, error: RequestLimitExceeded}",
            Trouble::NotAuthorized => "{match: {action: CreateFleet}, error: UnauthorizedOperation}",
            Trouble::Unreachable => "connection: hang",
            Trouble::LostReply => "{match: {action: CreateFleet}, reply: lose}",
        });
        true
    }

    async fn heal(&self) {
        self.cloud.clear_faults();
    }

    async fn cause_drift(&self) -> Option<NodeClass> {
        Some(class("amiSelectorTerms: [{alias: al2023@v20250101}]"))
    }

    async fn interrupt(&self, instance: &Instance) -> bool {
        self.inject(&format!(
            "{{match: {{instanceId: {}}}, event: scheduledMaintenance, times: 1}}",
            instance.id.short()
        ));
        true
    }

    fn clock(&self) -> Clock {
        self.clock
    }

    fn patience(&self) -> Duration {
        Duration::from_mins(5)
    }
}

async fn conforms(world_patch: &str, profile: Profile) {
    let rig =
        Rig::with(world(world_patch), profile, |options| options.interruption_queue = Some("tenon".into()));
    conformance::run(&rig).await.assert_passed();
}

#[tokio::test(start_paused = true)]
async fn on_an_instant_cloud() {
    conforms("{}", Profile::Instant).await;
}

#[tokio::test(start_paused = true)]
async fn with_aws_buckets_and_lagging_listings() {
    conforms("timing: {consistency: 45s, iamPropagation: 0s}", Profile::Aws).await;
}

#[tokio::test(start_paused = true)]
async fn with_the_least_helpful_tokens() {
    let tokens = "clientTokens: {retryEmptyFleet: true, replayListsInstances: false, failureUsesToken: true,
                                 refuseAfterTermination: true, lifetime: 3m}";
    conforms(tokens, Profile::Instant).await;
}
