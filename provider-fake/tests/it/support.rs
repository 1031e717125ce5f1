//! A bare AWS client that talks to a cloud in process.

use std::{path::PathBuf, time::Duration};

use bytes::Bytes;
use serde_json::Value;
use tenon_provider_fake::{Builder, ConnectionDropped, FakeCloud, FaultId};

/// Two types in three zones, with names that tests can write.
pub const SMALL: &str = "
zones: [us-east-1a, us-east-1b, us-east-1c]
instanceTypes:
  - {name: m1.small, vcpus: 2, memoryMiB: 8192, price: 0.1}
  - {name: m1.big, vcpus: 8, memoryMiB: 32768, price: 0.5, zones: [us-east-1a, us-east-1b]}
subnets:
  - {id: subnet-a, zone: us-east-1a}
  - {id: subnet-b, zone: us-east-1b}
  - {id: subnet-c, zone: us-east-1c, cidr: 10.9.0.0/28}
images: [{id: ami-1, name: node}]
";

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: String,
}

impl Reply {
    /// The text of every element with this name, still escaped.
    pub fn all(&self, name: &str) -> Vec<&str> {
        let (open, close) = (format!("<{name}>"), format!("</{name}>"));
        self.body.split(&open).skip(1).map(|rest| rest.split(&close).next().unwrap()).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> &str {
        self.all(name).first().unwrap_or_else(|| panic!("no <{name}> in {}", self.body))
    }

    #[track_caller]
    pub fn error(&self) -> (u16, &str) {
        (self.status, self.one("Code"))
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{}", self.body);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Clone)]
pub struct Aws {
    pub cloud: FakeCloud,
    pub access_key: String,
}

impl Aws {
    /// [`SMALL`], with these further lines.
    pub fn small(more: &str) -> Self {
        Self::of(FakeCloud::builder().world(format!("{SMALL}{more}").parse().unwrap()))
    }

    pub fn of(builder: Builder) -> Self {
        Self { cloud: builder.build().unwrap(), access_key: "fake".into() }
    }

    #[track_caller]
    pub fn inject(&self, fault: &str) -> FaultId {
        self.cloud.inject(fault.parse().unwrap()).unwrap()
    }

    async fn send(
        &self,
        service: &str,
        request: http::request::Builder,
        body: String,
    ) -> Result<Reply, ConnectionDropped> {
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential={}/20270101/us-east-1/{service}/aws4_request",
            self.access_key
        );
        let request = request.header("host", "127.0.0.1").header("authorization", signature);
        let (head, body) = self.cloud.handle(request.body(Bytes::from(body)).unwrap()).await?.into_parts();
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: String::from_utf8(body.into()).unwrap(),
        })
    }

    /// A query call, written as the action and then `Key=value` words.
    pub async fn try_call(&self, call: &str) -> Result<Reply, ConnectionDropped> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(
            call.split(' ')
                .filter(|word| !word.is_empty())
                .map(|word| word.split_once('=').unwrap_or(("Action", word))),
        );
        let body = form.finish();
        drop(form);
        self.send("ec2", http::Request::post("/"), body).await
    }

    pub async fn call(&self, call: &str) -> Reply {
        self.try_call(call).await.unwrap()
    }

    pub async fn json(&self, target: &str, body: Value) -> Reply {
        self.send("sqs", http::Request::post("/").header("x-amz-target", target), body.to_string())
            .await
            .unwrap()
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("eks", http::Request::get(path), String::new()).await.unwrap()
    }

    /// Launches `m1.small` instances and gives their ids.
    pub async fn run(&self, count: u32, more: &str) -> Vec<String> {
        let reply = self
            .call(&format!("RunInstances ImageId=ami-1 MinCount={count} MaxCount={count} {more}"))
            .await
            .ok();
        reply.all("instanceId").into_iter().map(String::from).collect()
    }

    /// Makes the template that [`fleet`] names.
    pub async fn with_template(self, data: &str) -> Self {
        let data: String =
            data.split_whitespace().map(|word| format!(" LaunchTemplateData.{word}")).collect();
        self.call(&format!(
            "CreateLaunchTemplate LaunchTemplateName=nodes LaunchTemplateData.ImageId=ami-1{data}"
        ))
        .await
        .ok();
        self
    }

    /// The live instances, each as `type/zone letter`, sorted.
    pub fn placed(&self) -> Vec<String> {
        let describe =
            |it: tenon_provider_fake::Instance| format!("{}/{}", &it.instance_type[3..], &it.zone[9..]);
        let mut placed: Vec<_> = self.cloud.live_instances().into_iter().map(describe).collect();
        placed.sort();
        placed
    }
}

/// A `CreateFleet` call. Each pool is written as `small/a`, and may go on with `,Key=value`.
pub fn fleet(count: u32, capacity_type: &str, pools: &str, more: &str) -> String {
    let config = "LaunchTemplateConfigs.1";
    let mut call = format!(
        "CreateFleet Type=instant {config}.LaunchTemplateSpecification.LaunchTemplateName=nodes \
         {config}.LaunchTemplateSpecification.Version=$Latest TargetCapacitySpecification.TotalTargetCapacity={count} \
         TargetCapacitySpecification.DefaultTargetCapacityType={capacity_type} {more}"
    );
    for (number, pool) in (1..).zip(pools.split(' ')) {
        let (size, rest) = pool.split_once('/').unwrap();
        for field in format!("InstanceType=m1.{size},SubnetId=subnet-{rest}").split(',') {
            call += &format!(" {config}.Overrides.{number}.{field}");
        }
    }
    call
}

pub async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub fn tool(name: &str) -> PathBuf {
    which::which(name).unwrap_or_else(|_| panic!("{name} is not installed"))
}
