use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tenon_planner::{PodShape, k8s};
use tenon_provider_api::resources::PODS;
use tenon_provider_api::{Resources, SmolStr, Taint};

use crate::api::{keys, parse_go_duration};
use crate::time::after;

/// A pod that has not finished.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// What the planner needs, but for the volumes, which are looked up for each snapshot.
    pub planned: tenon_planner::Pod,
    pub uid: SmolStr,
    pub place: Place,
    /// Whether placing it takes more than a binding, whatever its volume claims are.
    pub needs_scheduler: bool,
    pub priority: i32,
    pub owner: Owner,
    pub created: Timestamp,
    /// When its grace period ends, once it is deleted.
    pub deleted: Option<Timestamp>,
    pub grace_period: Duration,
    pub running: bool,
    pub ready: bool,
    pub critical: bool,
    pub protection: Protection,
    /// What evicting it costs: 1 for an ordinary pod, and from -10 to 10.
    pub eviction_cost: f64,
    /// The sum of its containers' limits, for metrics alone.
    pub limits: Arc<Resources>,
    pub volume_claims: Vec<SmolStr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// The scheduler has not tried yet.
    Undecided,
    /// Held by a scheduling gate, or by an error of the scheduler's.
    Held,
    /// The scheduler has chosen this node, and waits for the pods that it preempted to end.
    Nominated(SmolStr),
    Unschedulable,
    On(SmolStr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    ReplicaSet {
        uid: SmolStr,
    },
    StatefulSet {
        uid: SmolStr,
    },
    DaemonSet,
    /// A mirror of a static pod.
    Node,
    Other,
}

/// What `karpenter.sh/do-not-disrupt` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    None,
    Until(Timestamp),
    Invalid,
}

impl Pod {
    /// `None` for a pod that has finished, and so holds nothing.
    pub fn new(pod: &core::Pod) -> Option<Self> {
        let (meta, spec, status) = (&pod.metadata, pod.spec.as_ref()?, pod.status.as_ref());
        let phase = status.and_then(|status| status.phase.as_deref());
        if matches!(phase, Some("Succeeded" | "Failed")) {
            return None;
        }
        let annotation = |key: &str| meta.annotations.as_ref()?.get(key).map(String::as_str);
        let condition = |name: &str| status?.conditions.as_ref()?.iter().find(|held| held.type_ == name);
        let named = |name: Option<&String>| name.filter(|name| !name.is_empty()).map(SmolStr::new);

        let nominated = named(status.and_then(|status| status.nominated_node_name.as_ref()));
        let chosen = named(spec.node_name.as_ref()).map(Place::On).or(nominated.map(Place::Nominated));
        let place = match (chosen, condition("PodScheduled")) {
            (Some(place), _) => place,
            (None, Some(verdict)) if verdict.reason.as_deref() == Some("Unschedulable") => {
                Place::Unschedulable
            }
            (None, Some(_)) => Place::Held,
            (None, None) => Place::Undecided,
        };
        let owner = meta.owner_references.iter().flatten().find_map(|owner| match owner.kind.as_str() {
            "ReplicaSet" => Some(Owner::ReplicaSet { uid: owner.uid.as_str().into() }),
            "StatefulSet" => Some(Owner::StatefulSet { uid: owner.uid.as_str().into() }),
            "DaemonSet" => Some(Owner::DaemonSet),
            "Node" => Some(Owner::Node),
            _ => None,
        });
        let started = status.and_then(|status| status.start_time.as_ref()).map(|time| time.0);
        let stated_cost = [keys::DISRUPTION_COST, keys::POD_DELETION_COST]
            .into_iter()
            .find_map(|key| annotation(key)?.parse::<i32>().ok());
        let cost = 1.0
            + f64::from(stated_cost.unwrap_or(0)) / f64::from(1 << 27)
            + f64::from(spec.priority.unwrap_or(0)) / f64::from(1 << 25);
        let mut limits = Resources::new();
        for stated in spec.containers.iter().filter_map(|container| container.resources.as_ref()) {
            limits += &k8s::resources(stated.limits.as_ref()).unwrap_or_default();
        }
        let planned = k8s::pod(pod, Arc::new);
        let name = meta.name.as_deref().unwrap_or_default();
        Some(Self {
            volume_claims: k8s::claim_names(&planned.shape.namespace, name, spec),
            planned,
            limits: Arc::new(limits),
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            needs_scheduler: needs_scheduler(pod, spec),
            priority: spec.priority.unwrap_or(0),
            place,
            owner: owner.unwrap_or(Owner::Other),
            created: meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            deleted: meta.deletion_timestamp.as_ref().map(|time| time.0),
            grace_period: Duration::from_secs(
                spec.termination_grace_period_seconds.unwrap_or(30).unsigned_abs(),
            ),
            running: phase == Some("Running"),
            ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            critical: matches!(
                spec.priority_class_name.as_deref(),
                Some("system-cluster-critical" | "system-node-critical")
            ),
            protection: Protection::read(annotation(keys::DO_NOT_DISRUPT), started),
            eviction_cost: cost.clamp(-10.0, 10.0),
        })
    }

    /// `NAMESPACE/NAME`.
    pub fn key(&self) -> &SmolStr {
        &self.planned.name
    }

    pub fn shape(&self) -> &Arc<PodShape> {
        &self.planned.shape
    }

    pub fn node(&self) -> Option<&SmolStr> {
        match &self.place {
            Place::On(node) => Some(node),
            _ => None,
        }
    }

    pub fn nominated_node(&self) -> Option<&SmolStr> {
        match &self.place {
            Place::Nominated(node) => Some(node),
            _ => None,
        }
    }

    /// Whether it lives and dies with its node.
    pub fn belongs_to_node(&self) -> bool {
        matches!(self.owner, Owner::DaemonSet | Owner::Node)
    }

    /// Whether it waits for a node that does not exist yet.
    pub fn is_pending(&self) -> bool {
        self.place == Place::Unschedulable && self.deleted.is_none() && !self.belongs_to_node()
    }

    /// Whether it would need another place if its node went. A StatefulSet's pod is replaced only
    /// once it is gone, so it counts while it terminates.
    pub fn is_movable(&self) -> bool {
        !self.belongs_to_node() && (self.deleted.is_none() || matches!(self.owner, Owner::StatefulSet { .. }))
    }

    /// Whether a drain evicts it and waits for it.
    pub fn is_drained(&self) -> bool {
        let tolerations = &self.shape().rules.tolerations;
        self.owner != Owner::Node
            && !tolerations.iter().any(|toleration| toleration.tolerates(&Taint::DISRUPTED))
    }

    /// When its protection from eviction ends, if it has any now.
    pub fn protected_until(&self, now: Timestamp) -> Option<Timestamp> {
        match self.protection {
            Protection::Until(end) if end > now && self.deleted.is_none() => Some(end),
            _ => None,
        }
    }

    /// The workload whose replica count it takes up, once the scheduler has tried it.
    pub fn counts_for(&self) -> Option<&SmolStr> {
        let (Owner::ReplicaSet { uid } | Owner::StatefulSet { uid }) = &self.owner else { return None };
        (self.place != Place::Undecided && self.deleted.is_none()).then_some(uid)
    }
}

/// Another scheduler's pod, or one that some plugin of kube-scheduler has work to do for.
fn needs_scheduler(pod: &core::Pod, spec: &core::PodSpec) -> bool {
    const POD_GROUPS: [&str; 3] =
        ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "scheduling.k8s.io/group-name"];
    let mut keys =
        [&pod.metadata.labels, &pod.metadata.annotations].into_iter().flatten().flat_map(|it| it.keys());
    // Any other source is a disk that is named in the pod itself, which two pods may conflict over.
    let is_plain = |it: &core::Volume| {
        let files =
            [it.config_map.is_some(), it.secret.is_some(), it.projected.is_some(), it.downward_api.is_some()];
        let folders = [it.empty_dir.is_some(), it.host_path.is_some(), it.nfs.is_some(), it.image.is_some()];
        let claims = [it.persistent_volume_claim.is_some(), it.ephemeral.is_some(), it.csi.is_some()];
        files.contains(&true) || folders.contains(&true) || claims.contains(&true)
    };
    spec.scheduler_name.as_deref().is_some_and(|name| !matches!(name, "" | "default-scheduler"))
        || spec.scheduling_gates.iter().flatten().next().is_some()
        || spec.resource_claims.iter().flatten().next().is_some()
        || !spec.volumes.iter().flatten().all(is_plain)
        || keys.any(|key| POD_GROUPS.contains(&key.as_str()))
}

/// A pod's requests, and the one of a node's `pods` that it takes.
pub fn with_its_slot(requests: &Resources) -> Resources {
    let mut requests = requests.clone();
    requests.set(PODS, 1);
    requests
}

impl Protection {
    fn read(annotation: Option<&str>, started: Option<Timestamp>) -> Self {
        match annotation {
            None | Some("false") => Self::None,
            Some("true") => Self::Until(Timestamp::MAX),
            Some(text) => match parse_go_duration(text) {
                Ok(length) if !length.is_zero() => {
                    Self::Until(started.map_or(Timestamp::MAX, |at| after(at, length)))
                }
                _ => Self::Invalid,
            },
        }
    }
}
