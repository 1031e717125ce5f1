//! The fake cloud as the runner sees it, whether it is in this process or in a container.

use std::path::Path;

use anyhow::{Context, Result, bail};
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_provider_fake::{
    Builder, Call, FakeCloud, Fault, FaultId, FaultStatus, Instance, LaunchTemplate, Service, World,
};

use crate::scenario::{Labels, Scenario};

#[derive(Clone, Debug)]
pub enum CloudControl {
    InProcess(FakeCloud),
    Remote(RemoteCloud),
}

/// A client of the control API.
#[derive(Clone, Debug)]
pub struct RemoteCloud {
    http: reqwest::Client,
    endpoint: String,
    token: Option<String>,
}

/// The scenario's world or, if it has none, one that holds what its manifests select.
pub fn world_of(scenario: &Scenario) -> World {
    let objects = scenario.all_objects();
    match scenario.world.clone() {
        Some(mut world) if world.adopts() => {
            world.adopt(&objects);
            world
        }
        Some(world) => world,
        None => World::for_manifests(&objects),
    }
}

/// A fake cloud with the scenario's world and profile, and no faults yet.
pub fn builder(scenario: &Scenario, seed: u64) -> Builder {
    FakeCloud::builder().world(world_of(scenario)).profile(scenario.profile).seed(seed)
}

/// A controller's settings, with the world's first queue as its interruption queue unless they name one.
pub fn with_queue(world: &World, mut settings: Labels) -> Labels {
    if let Some(queue) = world.listed_queues().into_iter().next() {
        settings.entry("INTERRUPTION_QUEUE".to_owned()).or_insert(queue);
    }
    settings
}

/// The variables that lead a controller to the fake cloud at 127.0.0.1:`port`, and nowhere else.
///
/// With `by_name` it must look each service up in the fake's DNS. With a `token_file` it gets its
/// credentials by web identity.
pub(crate) fn client_env(world: &World, port: u16, by_name: bool, token_file: Option<&Path>) -> Labels {
    let World { region, account, cluster, .. } = world;
    let mut env = Labels::new();
    let mut set = |name: &str, value: &str| env.insert(name.to_owned(), value.to_owned());
    set("CLUSTER_NAME", &cluster.name);
    set("AWS_REGION", region);
    set("AWS_EC2_METADATA_DISABLED", "true");
    set("AWS_ENDPOINT_URL", &format!("http://127.0.0.1:{port}"));
    for service in Service::ALL.into_iter().filter(|_| by_name) {
        let variable = format!("AWS_ENDPOINT_URL_{}", service.name().to_uppercase().replace('-', "_"));
        set(&variable, &format!("http://{service}.{region}.fake-aws.test:{port}"));
    }
    if let Some(file) = token_file {
        set("AWS_WEB_IDENTITY_TOKEN_FILE", &file.to_string_lossy());
        set("AWS_ROLE_ARN", &format!("arn:aws:iam::{account}:role/KarpenterControllerRole-{}", cluster.name));
    } else {
        set("AWS_ACCESS_KEY_ID", "fake");
        set("AWS_SECRET_ACCESS_KEY", "fake");
    }
    env
}

impl CloudControl {
    /// `endpoint` is such as `http://127.0.0.1:4566`; `token` is the cloud's `TENON_FAKE_TOKEN`.
    pub fn over_http(endpoint: &str, token: Option<String>) -> Result<Self> {
        let http = crate::loopback_client()?;
        Ok(Self::Remote(RemoteCloud { http, endpoint: endpoint.trim_end_matches('/').to_owned(), token }))
    }

    pub async fn inject(&self, fault: &Fault) -> Result<FaultId> {
        match self {
            Self::InProcess(cloud) => Ok(cloud.inject(fault.clone())?),
            Self::Remote(cloud) => {
                let status: FaultStatus = cloud.ask(Method::POST, "faults", Some(json!(fault))).await?;
                Ok(status.id)
            }
        }
    }

    pub async fn remove_fault(&self, id: FaultId) -> Result<FaultStatus> {
        match self {
            Self::InProcess(cloud) => cloud.remove_fault(id).with_context(|| format!("fault {id} is gone")),
            Self::Remote(cloud) => cloud.ask(Method::DELETE, &format!("faults/{id}"), None).await,
        }
    }

    /// At least the instances that have changed since the call that gave `revision`, in launch order,
    /// and the revision to pass next time.
    pub async fn instances_changed_since(&self, revision: u64) -> Result<(u64, Vec<Instance>)> {
        match self {
            Self::InProcess(cloud) => Ok(cloud.instances_changed_since(revision)),
            Self::Remote(_) => Ok((0, self.instances().await?)),
        }
    }

    /// Every instance in launch order, terminated ones included.
    pub async fn instances(&self) -> Result<Vec<Instance>> {
        match self {
            Self::InProcess(cloud) => Ok(cloud.instances()),
            Self::Remote(cloud) => cloud.ask(Method::GET, "instances", None).await,
        }
    }

    pub async fn calls_since(&self, sequence: u64) -> Result<Vec<Call>> {
        match self {
            Self::InProcess(cloud) => Ok(cloud.calls_since(sequence)),
            Self::Remote(cloud) => cloud.ask(Method::GET, &format!("calls?since={sequence}"), None).await,
        }
    }

    pub async fn launch_templates(&self) -> Result<Vec<LaunchTemplate>> {
        match self {
            Self::InProcess(cloud) => Ok(cloud.launch_templates()),
            Self::Remote(cloud) => cloud.ask(Method::GET, "launch-templates", None).await,
        }
    }

    pub async fn world(&self) -> Result<World> {
        match self {
            Self::InProcess(cloud) => Ok(cloud.world()),
            Self::Remote(cloud) => cloud.ask(Method::GET, "world", None).await,
        }
    }

    /// Applies a JSON merge patch to the world.
    pub async fn patch_world(&self, patch: &Value) -> Result<()> {
        match self {
            Self::InProcess(cloud) => {
                let mut world = json!(cloud.world());
                json_patch::merge(&mut world, patch);
                let changed = serde_json::from_value(world)?;
                Ok(cloud.update_world(|world| *world = changed)?)
            }
            Self::Remote(cloud) => {
                cloud.ask::<Value>(Method::PATCH, "world", Some(patch.clone())).await.map(drop)
            }
        }
    }

    /// Starts an `m5.large` with these tags. It has no user data, so it joins no cluster.
    pub async fn launch(&self, tags: &Labels) -> Result<()> {
        const IMAGE: &str = "resolve:ssm:/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id";
        let mut parameters =
            json!({"ImageId": IMAGE, "InstanceType": "m5.large", "MinCount": "1", "MaxCount": "1"});
        if !tags.is_empty() {
            let tags: Vec<_> = tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
            parameters["TagSpecification"] = json!([{"ResourceType": "instance", "Tag": tags}]);
        }
        match self {
            Self::InProcess(cloud) => Ok(cloud.call(Service::Ec2, "RunInstances", parameters).map(drop)?),
            Self::Remote(cloud) => {
                let call =
                    json!({"service": Service::Ec2, "action": "RunInstances", "parameters": parameters});
                cloud.ask::<Value>(Method::POST, "call", Some(call)).await.map(drop)
            }
        }
    }
}

impl RemoteCloud {
    async fn ask<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> Result<T> {
        let what = format!("{method} /_fake/{path}");
        let mut request = self.http.request(method, format!("{}/_fake/{path}", self.endpoint));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let reply = request.send().await.with_context(|| what.clone())?;
        let status = reply.status();
        if !status.is_success() {
            bail!("{what}: {status}: {}", reply.text().await?);
        }
        reply.json().await.context(what)
    }
}
