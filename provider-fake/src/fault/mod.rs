//! Faults as data: the same in a file, a scenario, the control API and Rust.

pub(crate) mod active;
mod syntax;

use std::{collections::BTreeMap, fmt, path::Path, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CapacityType, Error, Service, Span};

/// Something that goes wrong: what it hits, what it does, how often and when.
///
/// ```
/// # use tenon_provider_fake::{Effect, Fault, Span};
/// let typed = Fault::new(Effect::error("RequestLimitExceeded")).action("CreateFleet").lasting(Span::seconds(120));
/// let parsed: Fault = "{match: {action: CreateFleet}, error: RequestLimitExceeded, for: 2m}".parse().unwrap();
/// assert_eq!(typed, parsed);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "syntax::Written", into = "syntax::Written")]
pub struct Fault {
    /// A label for reports.
    pub name: Option<String>,
    pub matches: Match,
    pub effect: Effect,
    pub probability: f64,
    /// The wait between injection and the first hit.
    pub after: Span,
    /// How long it stays on; until removed by default.
    pub lasts: Option<Span>,
    /// The most hits.
    pub times: Option<u32>,
}

/// What a fault hits. Every field that is set must match; text fields take the wildcards `*` and `?`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Match {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    /// Selects DNS lookups instead of calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_type: Option<CapacityType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
}

impl Match {
    /// As a `zone` or an `instanceType`: whichever the next matching launch tries first.
    pub const NEXT: &str = "$next";
}

/// What a fault does. In a file, each is the key named here.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Effect {
    /// `error`, with optional `message` and `status`. A capacity code fails the matching pools inside a
    /// fleet's 200; any other code fails the call.
    Error { code: String, message: Option<String>, status: Option<u16> },
    /// `latency`: delays calls, or with `match.host` DNS answers.
    Latency(Latency),
    /// `dns`
    Dns(DnsFault),
    /// `connection`: the call never takes effect.
    Connection(ConnectionFault),
    /// `reply`: the call takes effect, and then its reply goes wrong.
    Reply(ReplyFault),
    /// `throttle`: one token bucket for all matching calls.
    Throttle(Bucket),
    /// `capacity`: the most matching instances that can exist at once.
    Capacity(u32),
    /// `quota`: the most vCPUs that matching instances can have at once.
    Quota(u32),
    /// `outage: true`: the zone launches nothing, its instances cannot be described and its nodes go silent.
    Outage,
    /// `lag`: new instances, security groups and instance profiles stay unknown to EC2 for this long.
    Lag(Span),
    /// `priceFactor`: multiplies matching prices.
    PriceFactor(f64),
    /// `quirk`
    Quirk(Quirk),
    /// `event`, with optional `notice`, the time from a warning to the instance's end. It strikes running
    /// instances when the fault starts; with `for` or `times`, also those that start running later.
    Event { event: Event, notice: Option<Span> },
    /// `instance`: drawn as each matching instance launches or shuts down.
    Instance(InstanceFault),
}

impl Effect {
    /// An AWS error code with its usual status and message.
    pub fn error(code: impl Into<String>) -> Self {
        Self::Error { code: code.into(), message: None, status: None }
    }

    /// An event with AWS's usual notice.
    pub fn event(event: Event) -> Self {
        Self::Event { event, notice: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Latency {
    Fixed(Span),
    /// Log-normal.
    Spread {
        median: Span,
        p99: Span,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(rename_all = "lowercase")]
pub enum DnsFault {
    /// No answer ever comes.
    #[error("timeout")]
    Timeout,
    #[error("NXDOMAIN")]
    Nxdomain,
    #[error("SERVFAIL")]
    Servfail,
    #[error("REFUSED")]
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ConnectionFault {
    /// Silence until the fault is removed or its window ends; then the connection closes.
    Hang,
    /// The connection closes at once.
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReplyFault {
    /// The connection closes instead.
    Lose,
    /// It is sent only once the fault is removed or its window ends.
    Hold,
    /// An internal error is sent instead.
    Fail,
    Delay(Span),
}

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Bucket {
    pub burst: u32,
    pub per_second: f64,
}

/// Something that AWS may do, and that clients forget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Quirk {
    /// A listing starts with a page that has a token and no items.
    EmptyPage,
    /// A deleted SQS message is delivered again.
    DuplicateMessage,
}

/// What can happen to a running instance. Failed checks and node troubles end with the fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// A warning, then termination two minutes later. Spot instances only.
    SpotInterruption,
    /// Spot instances only.
    Rebalance,
    /// A warning, then termination two minutes later. Reserved instances only.
    ReservationInterruption,
    /// A health event, then a stop an hour later.
    ScheduledMaintenance,
    InstanceStatusFailed,
    SystemStatusFailed,
    /// With no warning.
    Terminate,
    Stop,
    /// The kubelet reports `Ready=False`.
    NotReady,
    /// The kubelet stops talking to the API server.
    KubeletSilent,
    /// The node reports this condition, such as `KernelReady`, as `False`.
    NodeCondition(String),
}

/// What can be wrong with an instance from birth, or at its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum InstanceFault {
    /// Goes from `pending` to `terminated`, as with an unusable KMS key.
    DiesAfterLaunch,
    NeverJoins,
    NeverReady,
    JoinsAfter(Span),
    /// Multiplies the node's memory.
    MemoryFactor(f64),
    /// Replaces these of the node's allocatable resources.
    Allocatable(BTreeMap<String, String>),
    /// Never advertises its GPUs or other devices.
    NoDevices,
    /// Stays in `shutting-down` until the fault is removed or its window ends.
    StuckInShutdown,
}

/// Names an injected fault. They count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct FaultId(pub u64);

/// An injected fault and its record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FaultStatus {
    pub id: FaultId,
    pub fault: Fault,
    pub phase: Phase,
    /// How often it took effect. A fault that ends on zero tested nothing.
    pub hits: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// Its `after` has not passed.
    Waiting,
    Active,
    /// Switched off.
    Off,
    /// Its window or its count is used up.
    Over,
}

impl Fault {
    /// A fault that hits all it can, always, from now until it is removed.
    pub fn new(effect: Effect) -> Self {
        let (matches, after) = (Match::default(), Span::default());
        Self { name: None, matches, effect, probability: 1.0, after, lasts: None, times: None }
    }

    /// Parses a fault file: YAML or JSON with a list under `faults`.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            faults: Option<Vec<Fault>>,
        }
        let files: Vec<File> = crate::world::documents(text).map_err(Error::Fault)?;
        Ok(files.into_iter().flat_map(|file| file.faults.unwrap_or_default()).collect())
    }

    /// Reads a fault file.
    pub fn load_all(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        crate::error::load(path.as_ref(), Self::parse_all)
    }

    pub fn service(mut self, service: Service) -> Self {
        self.matches.service = Some(service);
        self
    }

    pub fn action(mut self, pattern: impl Into<String>) -> Self {
        self.matches.action = Some(pattern.into());
        self
    }

    pub fn host(mut self, pattern: impl Into<String>) -> Self {
        self.matches.host = Some(pattern.into());
        self
    }

    pub fn zone(mut self, pattern: impl Into<String>) -> Self {
        self.matches.zone = Some(pattern.into());
        self
    }

    pub fn instance_type(mut self, pattern: impl Into<String>) -> Self {
        self.matches.instance_type = Some(pattern.into());
        self
    }

    pub fn capacity_type(mut self, capacity_type: CapacityType) -> Self {
        self.matches.capacity_type = Some(capacity_type);
        self
    }

    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.matches.instance_id = Some(id.into());
        self
    }

    pub fn probability(self, probability: f64) -> Self {
        Self { probability, ..self }
    }

    pub fn after(self, wait: impl Into<Span>) -> Self {
        Self { after: wait.into(), ..self }
    }

    pub fn lasting(self, window: impl Into<Span>) -> Self {
        Self { lasts: Some(window.into()), ..self }
    }

    pub fn times(self, times: u32) -> Self {
        Self { times: Some(times), ..self }
    }
}

/// Parses one fault from YAML or JSON.
impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let faults: Vec<Self> = crate::world::documents(text).map_err(Error::Fault)?;
        let count = faults.len();
        let [fault] = faults.try_into().map_err(|_| Error::Fault(format!("expected one, found {count}")))?;
        Ok(fault)
    }
}

/// One line of JSON, which parses back.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Display for FaultId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
