//! Why a pod gets no node.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use tenon_provider_api::resources::format_amount;
use tenon_provider_api::{Requirement, SmolStr, Taint};

use crate::PodProblem;

/// How many pools, or label values, a message names.
const MOST_NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    Pod(PodProblem),
    NoPool,
    /// It requires a node that is in no pool. That is a wish, and deserves no event.
    OptedOut,
    /// Each pool with the first thing that stops it, the nearest miss first. Never empty.
    Pools(Vec<(SmolStr, Cause)>),
}

impl Why {
    /// A stable name in UpperCamelCase, for events and metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Pod(problem) => problem.reason(),
            Self::OptedOut => "OptedOut",
            Self::NoPool => "NoNodePool",
            Self::Pools(causes) => causes.first().map_or("NoNodePool", |(_, cause)| cause.reason()),
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(problem) => problem.fmt(f),
            Self::NoPool => f.write_str("there is no NodePool that launches nodes for pods"),
            Self::OptedOut => f.write_str("it requires a node that belongs to no NodePool"),
            Self::Pools(causes) => {
                let named = causes.iter().take(MOST_NAMED);
                let sentence = |(pool, cause): &(SmolStr, Cause)| format!("NodePool {pool}: {cause}");
                write!(f, "{}", named.map(sentence).format("; "))?;
                match causes.len().saturating_sub(MOST_NAMED) {
                    0 => Ok(()),
                    more => write!(f, "; and {more} more pools"),
                }
            }
        }
    }
}

/// The first thing that stops one pool from launching a node for a pod, in the order of checking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Taint(Taint),
    /// `offered` holds the key's values that are left after the pod's earlier requirements.
    Requirement {
        requirement: Requirement,
        offered: Vec<SmolStr>,
    },
    /// One of the pool's own requirements leaves no instance type, or its class has none.
    NoInstanceTypes {
        requirement: Option<Requirement>,
    },
    Volume {
        requirement: Requirement,
        offered: Vec<SmolStr>,
    },
    /// A daemon pod holds a host port that the pod needs, or one repels the other.
    Daemon {
        daemon_set: SmolStr,
    },
    /// The nearest miss: the type that comes closest, and the resource that it is shortest of.
    TooLarge {
        instance_type: SmolStr,
        resource: SmolStr,
        requested: i64,
        allocatable: i64,
        daemons: i64,
    },
    NotReady(String),
    /// The best of the offerings that would do is unavailable, and no other can be launched.
    Unavailable {
        instance_type: SmolStr,
        offerings: usize,
        cause: Arc<str>,
        /// Whether the cause is one of [`Catalog::passing`](crate::Catalog::passing).
        passing: bool,
    },
    Limit {
        resource: SmolStr,
        remaining: i64,
        needed: i64,
    },
    MinValues {
        key: SmolStr,
        required: u32,
        found: u32,
    },
    /// The pod needs a topology label that the pool's nodes lack.
    TopologyKey {
        key: SmolStr,
    },
    /// `counts` holds the matching pods of each domain.
    Spread {
        key: SmolStr,
        max_skew: u32,
        counts: Vec<(SmolStr, u32)>,
        offered: Vec<SmolStr>,
    },
    Affinity {
        key: SmolStr,
        matching: Vec<SmolStr>,
    },
    AntiAffinity {
        key: SmolStr,
        taken: Vec<SmolStr>,
    },
    /// Each rule can be met alone, but no one node meets them all.
    Conflict,
}

impl Cause {
    /// A stable name in UpperCamelCase.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Taint(_) => "UntoleratedTaint",
            Self::Requirement { .. } => "RequirementNotMet",
            Self::NoInstanceTypes { .. } => "NoInstanceTypes",
            Self::Volume { .. } => "VolumeTopology",
            Self::Daemon { .. } => "DaemonConflict",
            Self::TooLarge { .. } => "TooLarge",
            Self::NotReady(_) => "NodePoolNotReady",
            Self::Unavailable { .. } => "CapacityUnavailable",
            Self::Limit { .. } => "LimitReached",
            Self::MinValues { .. } => "MinValues",
            Self::TopologyKey { .. } => "TopologyKeyMissing",
            Self::Spread { .. } => "TopologySpread",
            Self::Affinity { .. } => "PodAffinity",
            Self::AntiAffinity { .. } => "PodAntiAffinity",
            Self::Conflict => "ConflictingRules",
        }
    }

    /// Whether it is expected to end with no change to the pod or the pool.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::NotReady(_) | Self::Unavailable { passing: true, .. })
    }

    /// Greater for a pool that is closer to taking the pod. What will pass with time, or with a
    /// raised limit, comes before what needs another pod.
    pub(crate) fn nearness(&self) -> u8 {
        match self {
            Self::Taint(_) => 0,
            Self::Requirement { .. } => 1,
            Self::NoInstanceTypes { .. } => 2,
            Self::Volume { .. } => 3,
            Self::Daemon { .. } => 4,
            Self::TooLarge { .. } => 5,
            Self::TopologyKey { .. } => 6,
            Self::MinValues { .. } => 7,
            Self::Conflict => 8,
            Self::Spread { .. } | Self::Affinity { .. } | Self::AntiAffinity { .. } => 9,
            Self::Limit { .. } => 10,
            Self::Unavailable { .. } => 11,
            Self::NotReady(_) => 12,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "the pod does not tolerate the taint {taint}"),
            Self::Requirement { requirement, offered } => {
                write!(f, "the pod requires {requirement}, but {}", offer(offered))
            }
            Self::NoInstanceTypes { requirement: Some(requirement) } => {
                write!(f, "no instance type is left after the pool's requirement {requirement}")
            }
            Self::NoInstanceTypes { requirement: None } => {
                f.write_str("its node class offers no instance type")
            }
            Self::Volume { requirement, offered } => {
                write!(f, "the pod's volume requires {requirement}, but {}", offer(offered))
            }
            Self::Daemon { daemon_set } => {
                write!(f, "a host port or an anti-affinity keeps the pod from DaemonSet {daemon_set}'s nodes")
            }
            Self::TooLarge { instance_type, resource, requested, allocatable, daemons } => {
                let amount = |amount: &i64| format_amount(resource, *amount);
                write!(f, "the pod requests {resource} {}, but ", amount(requested))?;
                write!(f, "the nearest type, {instance_type}, has {}", amount(allocatable))?;
                if *daemons > 0 {
                    write!(f, ", of which daemon pods take {}", amount(daemons))?;
                }
                Ok(())
            }
            Self::NotReady(cause) => write!(f, "not ready: {cause}"),
            Self::Unavailable { instance_type, offerings: 1, cause, .. } => {
                write!(f, "the one offering that fits, of {instance_type}, is unavailable: {cause}")
            }
            Self::Unavailable { instance_type, offerings, cause, .. } => {
                write!(
                    f,
                    "the best of the {offerings} offerings that fit, of {instance_type}, is unavailable: {cause}"
                )
            }
            Self::Limit { resource, remaining, needed } => write!(
                f,
                "its limit on {resource} leaves {}, and a node for the pod takes at least {}",
                format_amount(resource, *remaining.max(&0)),
                format_amount(resource, *needed)
            ),
            Self::MinValues { key, required, found } => {
                write!(
                    f,
                    "minValues asks for {required} values of {key}, but the types that fit span {found}"
                )
            }
            Self::TopologyKey { key } => write!(f, "its nodes lack the pod's topology key {key}"),
            Self::Spread { key, max_skew, counts, offered } => {
                let counts =
                    counts.iter().map(|(domain, count)| format!("{count} in {domain}")).collect_vec();
                write!(f, "the spread over {key} would exceed maxSkew {max_skew}: ")?;
                write!(f, "matching pods are {}, and for this pod {}", some_of(&counts), offer(offered))
            }
            Self::Affinity { key, matching } if matching.is_empty() => {
                write!(f, "no pod matches the pod's affinity on {key}")
            }
            Self::Affinity { key, matching } => {
                write!(f, "the pod's affinity needs {key} {}, where the pool has no room", some_of(matching))
            }
            Self::AntiAffinity { key, taken } => {
                write!(f, "anti-affinity rules out each {key} on offer: {}", some_of(taken))
            }
            Self::Conflict => f.write_str("no one node would meet all of the pod's rules"),
        }
    }
}

fn offer(values: &[SmolStr]) -> String {
    match values {
        [] => "the pool's nodes have no such label".into(),
        _ => format!("the pool offers {}", some_of(values)),
    }
}

fn some_of(values: &[impl fmt::Display]) -> String {
    let named = values.iter().take(MOST_NAMED).format(", ");
    match values.len().saturating_sub(MOST_NAMED) {
        0 => named.to_string(),
        more => format!("{named} and {more} more"),
    }
}
