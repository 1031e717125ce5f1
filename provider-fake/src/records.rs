//! What the cloud has done, as tests and the control API see it.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr, sync::Arc};

use bytes::Bytes;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::FaultId;

pub type Tags = BTreeMap<String, String>;

/// An AWS service, or the DNS server that names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    Ec2,
    Sts,
    Iam,
    Ssm,
    Sqs,
    Eks,
    Pricing,
    ArcZonalShift,
    Dns,
}

impl Service {
    /// Every AWS service.
    pub const ALL: [Self; 8] = [
        Self::Ec2,
        Self::Sts,
        Self::Iam,
        Self::Ssm,
        Self::Sqs,
        Self::Eks,
        Self::Pricing,
        Self::ArcZonalShift,
    ];

    /// The name in host names, signatures and IAM actions.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Sts => "sts",
            Self::Iam => "iam",
            Self::Ssm => "ssm",
            Self::Sqs => "sqs",
            Self::Eks => "eks",
            Self::Pricing => "pricing",
            Self::ArcZonalShift => "arc-zonal-shift",
            Self::Dns => "dns",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|service| service.name() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    OnDemand,
    Spot,
    /// On-demand capacity inside a capacity reservation.
    Reserved,
}

impl CapacityType {
    pub fn name(self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
            Self::Reserved => "reserved",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstanceState {
    Pending = 0,
    Running = 16,
    ShuttingDown = 32,
    Terminated = 48,
    Stopping = 64,
    Stopped = 80,
}

impl InstanceState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

macro_rules! display_by_name {
    ($($kind:ty),*) => {$(
        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    )*};
}
display_by_name!(Service, CapacityType, InstanceState);

/// Who ended an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Terminator {
    /// A client's `TerminateInstances`.
    Client,
    /// A spot or reservation interruption.
    Interruption,
    /// Any other fault, or [`FakeCloud::call`](crate::FakeCloud::call).
    Cloud,
}

/// An instance as it truly is, whatever a lagging `DescribeInstances` says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Instance {
    pub id: String,
    pub instance_type: String,
    pub vcpus: u32,
    pub zone: String,
    pub capacity_type: CapacityType,
    pub state: InstanceState,
    /// The estimated price in US dollars at launch, without disks.
    pub price_per_hour: f64,
    /// The total size of its EBS volumes.
    #[serde(rename = "diskGiB")]
    pub disk_gib: u32,
    pub image_id: String,
    pub subnet_id: String,
    pub security_group_ids: Vec<String>,
    pub private_ip: Ipv4Addr,
    /// Its private DNS name, which is also the name of its Node.
    pub node_name: String,
    pub instance_profile: Option<String>,
    pub capacity_reservation_id: Option<String>,
    pub client_token: Option<String>,
    pub tags: Tags,
    pub launched_at: Timestamp,
    /// When the cloud announced that it would take the instance away, or that a status check failed.
    pub warned_at: Option<Timestamp>,
    /// When a fault stopped it.
    pub stopped_at: Option<Timestamp>,
    /// When it began to shut down, which is when billing ends.
    pub terminated_at: Option<Timestamp>,
    pub terminated_by: Option<Terminator>,
    /// The faults that have flawed it, struck it or set its price.
    pub faults: Vec<FaultId>,
    /// Decoded. It can hold secrets, so the control API leaves it out.
    #[serde(skip)]
    pub user_data: Arc<str>,
}

impl Instance {
    /// Whether it is neither terminated nor shutting down.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, InstanceState::ShuttingDown | InstanceState::Terminated)
    }

    /// The `spec.providerID` of its Node.
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key).map(String::as_str)
    }
}

/// The latest version of a launch template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LaunchTemplate {
    pub id: String,
    pub name: String,
    pub version: u32,
    pub tags: Tags,
    pub created_at: Timestamp,
    /// `LaunchTemplateData` as sent, in the form of [`Call::parameters`].
    #[serde(skip)]
    pub data: Value,
    /// Decoded.
    #[serde(skip)]
    pub user_data: Arc<str>,
}

/// One entry of the journal: a call or a DNS lookup. It is written when the call takes effect or fails,
/// which is before a held reply is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Call {
    /// Counts from 1.
    pub sequence: u64,
    pub at: Timestamp,
    pub service: Service,
    /// The operation, or for [`Service::Dns`] the host name.
    pub action: String,
    pub dry_run: bool,
    /// The HTTP status; none for a lookup, or when the client gets no reply.
    pub status: Option<u16>,
    /// The error code of the call, or the first one in a fleet that launched nothing.
    pub error: Option<String>,
    /// The message of that error, or of the first pool that a fleet was refused.
    pub message: Option<String>,
    /// The pools that a fleet was refused, whether or not it launched in others.
    pub refused: Vec<RefusedPools>,
    pub delivery: Delivery,
    pub client_token: Option<String>,
    /// The instances that the call launched or changed.
    pub instances: Vec<String>,
    /// The faults that hit it.
    pub faults: Vec<FaultId>,
    /// The latency that faults added.
    pub delay_ms: u64,
    #[serde(skip)]
    pub(crate) body: Bytes,
}

/// What became of a call's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Delivery {
    Sent,
    /// A fault is holding it back. The entry changes when that ends.
    Held,
    /// The cloud closed the connection.
    Dropped,
    /// The client hung up first.
    Abandoned,
}

/// The pools of one zone and capacity type that a fleet was refused for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusedPools {
    pub code: String,
    pub zone: String,
    pub capacity_type: CapacityType,
    /// The first that was tried.
    pub instance_type: String,
    pub other_types: usize,
}

impl Call {
    /// With nothing known yet of its outcome.
    pub(crate) fn new(service: Service, action: String, body: Bytes) -> Self {
        Self {
            sequence: 0,
            at: Timestamp::UNIX_EPOCH,
            service,
            action,
            dry_run: false,
            status: None,
            error: None,
            message: None,
            refused: Vec::new(),
            delivery: Delivery::Sent,
            client_token: None,
            instances: Vec::new(),
            faults: Vec::new(),
            delay_ms: 0,
            body,
        }
    }

    /// The request as a tree: `Filter.1.Value.2=x` is at `["Filter"][0]["Value"][1]`, and the values of
    /// query protocols are all strings. Null for STS, whose requests hold tokens.
    pub fn parameters(&self) -> Value {
        crate::api::parse_body(self.service, &self.body).unwrap_or_default()
    }
}
