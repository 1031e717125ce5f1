//! What the engine asks the shell to do, and what it hears back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tenon_provider_api::{
    ClusterFacts, Instance, Interruption, LaunchAttempt, LaunchOutcome, LaunchRequest, NodeClass,
    ProviderError, ProviderId, Resolution, ResolvedClass, SmolStr, Termination,
};

use super::disruption::{Answer, Question};
use super::{Bindings, Bound, Read, Task};
use crate::state::{Kind, Observation};

#[derive(Debug)]
pub struct Job {
    pub task: Task,
    pub effect: Effect,
    /// Whether it only keeps the books of a running node, and so gives way to other requests.
    pub is_routine: bool,
}

#[derive(Debug)]
pub enum Effect {
    Api(Request),
    /// Reads from the API server, past any lag of the watches.
    Read(BTreeSet<Read>),
    ReadFacts,
    Bind(Bindings),
    Cloud(Call),
    /// A search for moves. It may take seconds, so nothing else waits for it.
    Think(Box<Question>),
}

#[derive(Debug)]
pub struct Request {
    pub kind: Kind,
    /// `NAME`, or `NAMESPACE/NAME`.
    pub key: SmolStr,
    pub verb: Verb,
}

#[derive(Debug)]
pub enum Verb {
    Get,
    /// The object, without its `apiVersion` and `kind`.
    Create(Value),
    /// A JSON merge patch, which touches only the fields that it names.
    Patch(Value),
    PatchStatus(Value),
    Delete {
        uid: SmolStr,
        grace_period: Option<Duration>,
    },
    Evict {
        uid: SmolStr,
    },
}

/// A call of a [`CloudProvider`](tenon_provider_api::CloudProvider) method.
#[derive(Debug)]
pub enum Call {
    Resolve(NodeClass, ClusterFacts),
    Prepare(Arc<ResolvedClass>, LaunchRequest),
    Launch(LaunchAttempt),
    Get(ProviderId),
    List,
    Terminate(ProviderId),
    NameInstance { id: ProviderId, claim: SmolStr, node: SmolStr },
    Interruptions,
    Acknowledge(Interruption),
    Release(NodeClass),
    Sweep(Vec<NodeClass>, Vec<LaunchAttempt>),
}

impl Call {
    /// For metrics, under the names that Karpenter gives the same calls.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Resolve(..) => "GetInstanceTypes",
            Self::Prepare(..) => "Prepare",
            Self::Launch(_) => "Create",
            Self::Get(_) => "Get",
            Self::List => "List",
            Self::Terminate(_) => "Delete",
            Self::NameInstance { .. } => "NameInstance",
            Self::Interruptions => "Interruptions",
            Self::Acknowledge(_) => "Acknowledge",
            Self::Release(_) => "Release",
            Self::Sweep(..) => "Sweep",
        }
    }
}

#[derive(Debug)]
pub enum Reply {
    /// The object as it now is. Null if it is gone, or if the request was an eviction.
    Api {
        kind: Kind,
        key: SmolStr,
        object: Value,
    },
    /// What each read found.
    Read(Vec<(Read, Vec<Observation>)>),
    Facts(ClusterFacts),
    Bound(Vec<Bound>),
    Resolved(Box<Resolution>),
    Prepared(Value),
    Launched(LaunchOutcome),
    Instance(Option<Instance>),
    Instances(Vec<Instance>),
    Termination(Termination),
    Interruptions(Vec<Interruption>),
    Answer(Answer),
    Done,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cloud(#[from] ProviderError),
    #[error("{0}")]
    Internal(String),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// Absent if no reply came, so that the request may or may not have taken effect.
    pub status: Option<u16>,
    pub message: String,
}

impl ApiError {
    pub fn is_conflict(&self) -> bool {
        self.status == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.status == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(404)
    }
}
