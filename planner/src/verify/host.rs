//! One node, and the filters of kube-scheduler that look at no other.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use itertools::Itertools;
use tenon_provider_api::resources::PODS;
use tenon_provider_api::{Labels, Requirement, Resources, SmolStr, TaintEffect, labels};

use crate::{Attachment, NODE_NAME_FIELD, Node, NodeTerm, Pod, PodShape, Snapshot, Toleration, Volumes};

/// What keeps a pod off a node, named after kube-scheduler's plugins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    NodeUnschedulable,
    NodeResourcesFit,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    VolumeBinding,
    NodeVolumeLimits,
    PodTopologySpread,
    InterPodAffinity,
}

impl Filter {
    pub fn name(self) -> &'static str {
        match self {
            Self::NodeUnschedulable => "NodeUnschedulable",
            Self::NodeResourcesFit => "NodeResourcesFit",
            Self::TaintToleration => "TaintToleration",
            Self::NodeAffinity => "NodeAffinity",
            Self::NodePorts => "NodePorts",
            Self::VolumeBinding => "VolumeBinding",
            Self::NodeVolumeLimits => "NodeVolumeLimits",
            Self::PodTopologySpread => "PodTopologySpread",
            Self::InterPodAffinity => "InterPodAffinity",
        }
    }

    /// Whether the pod may pass it once other pods have come or gone.
    pub fn depends_on_peers(self) -> bool {
        matches!(self, Self::PodTopologySpread | Self::InterPodAffinity)
    }

    pub(super) fn unless(self, passes: bool) -> Result<(), Self> {
        if passes { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What the filters read of a pod.
#[derive(Clone, Copy)]
pub(super) struct Resident<'a> {
    pub shape: &'a PodShape,
    pub own_labels: Option<&'a Labels>,
    pub volumes: Option<&'a Volumes>,
    pub terminating: bool,
}

impl<'a> From<&'a Pod> for Resident<'a> {
    fn from(pod: &'a Pod) -> Self {
        let (own_labels, volumes) = (pod.own_labels.as_deref(), pod.volumes.as_deref());
        Self { shape: &pod.shape, own_labels, volumes, terminating: pod.terminating }
    }
}

impl<'a> Resident<'a> {
    pub fn has_labels(&self, selector: &[Requirement]) -> bool {
        let label = |key: &str| self.own_labels.and_then(|own| own.get(key)).or(self.shape.labels.get(key));
        selector.iter().all(|it| it.allows(label(&it.key).map(SmolStr::as_str)))
    }

    pub fn attachments(self) -> impl Iterator<Item = &'a Attachment> + Clone {
        self.volumes.into_iter().flat_map(|volumes| &volumes.attachments)
    }
}

/// The requests of some pods, with their slots.
pub(super) fn requests<'a>(pods: impl Iterator<Item = Resident<'a>>) -> Resources {
    let (mut sum, mut count) = (Resources::new(), 0);
    for pod in pods {
        sum += &pod.shape.requests;
        count += 1;
    }
    sum.set(PODS, count);
    sum
}

pub(super) struct Host<'a> {
    /// Its `pods` are not read.
    pub node: Cow<'a, Node>,
    /// For a claim with no instance, which `node` is one example of: the labels that may turn out otherwise.
    pub undecided: Option<Vec<SmolStr>>,
    pods: Vec<Resident<'a>>,
    requested: OnceCell<Resources>,
    snapshot: &'a Snapshot,
}

impl<'a> Host<'a> {
    /// With `pods`, and with any daemon pods that are yet to come.
    pub fn new(snapshot: &'a Snapshot, node: Cow<'a, Node>, pods: &'a [Pod]) -> Self {
        let pods = pods.iter().map(Resident::from).collect();
        let mut host = Self { node, undecided: None, pods, requested: OnceCell::new(), snapshot };
        for shape in snapshot.daemons.iter().filter(|shape| shape.problem.is_none()) {
            let is_its = |pod: &Resident| {
                (&pod.shape.daemon_set, &pod.shape.namespace) == (&shape.daemon_set, &shape.namespace)
            };
            if !host.pods.iter().any(is_its)
                && host.is_selected_by(shape)
                && host.is_tolerated_by(&shape.rules.tolerations)
            {
                host.pods.push(Resident { shape, own_labels: None, volumes: None, terminating: false });
            }
        }
        host
    }

    pub fn pods(&self) -> &[Resident<'a>] {
        &self.pods
    }

    pub fn add(&mut self, pod: Resident<'a>) {
        self.pods.push(pod);
        if let Some(requested) = self.requested.get_mut() {
            *requested += &requests([pod].into_iter());
        }
    }

    /// Takes off one pod of this shape.
    pub fn take(&mut self, shape: &PodShape) -> Option<Resident<'a>> {
        self.requested.take();
        Some(self.pods.swap_remove(self.pods.iter().rposition(|pod| pod.shape == shape)?))
    }

    /// A node that is still starting may have a label only under its well-known name.
    pub fn label(&self, key: &str) -> Option<&SmolStr> {
        let Node { labels, name, .. } = &*self.node;
        let aliased = || labels.get(self.snapshot.vocabulary.aliases.get(key)?);
        labels
            .get(key)
            .or_else(aliased)
            .or([NODE_NAME_FIELD, labels::HOSTNAME].contains(&key).then_some(name))
    }

    /// Its value of a topology key, if that is certain.
    pub fn domain(&self, key: &str) -> Option<&SmolStr> {
        let known_as = self.snapshot.vocabulary.aliases.get(key).map_or(key, SmolStr::as_str);
        self.label(key).filter(|_| self.undecided.iter().flatten().all(|it| it != known_as))
    }

    pub fn meets(&self, term: &[Requirement]) -> bool {
        term.iter().all(|it| it.allows(self.label(&it.key).map(SmolStr::as_str)))
    }

    pub fn meets_any(&self, terms: &[NodeTerm]) -> bool {
        terms.is_empty() || terms.iter().any(|term| self.meets(term))
    }

    fn is_selected_by(&self, shape: &PodShape) -> bool {
        self.meets(&shape.rules.node_selector) && self.meets_any(&shape.rules.node_affinity)
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        let mut hard = self.node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        hard.all(|taint| tolerations.iter().any(|toleration| toleration.tolerates(taint)))
    }

    pub fn has_room_for(&self, wanted: &Resources) -> bool {
        let requested = self.requested.get_or_init(|| requests(self.pods.iter().copied()));
        let is_free =
            |name, amount: i64| requested.get(name).saturating_add(amount) <= self.node.allocatable.get(name);
        wanted.iter().all(|(name, amount)| amount == 0 || is_free(name, amount))
    }

    pub fn can_attach(&self, wanted: impl Iterator<Item = &'a Attachment> + Clone) -> bool {
        wanted.clone().map(|it| &it.driver).dedup().all(|driver| {
            let all = self.pods.iter().flat_map(|pod| pod.attachments()).chain(wanted.clone());
            let count = all.filter(|it| it.driver == *driver).unique().count();
            self.node.attach_limits.get(driver).is_none_or(|most| count <= *most as usize)
        })
    }

    pub fn check(&self, pod: Resident<'a>) -> Result<(), Filter> {
        let rules = &pod.shape.rules;
        Filter::NodeUnschedulable.unless(!self.node.closed)?;
        Filter::NodeResourcesFit.unless(self.has_room_for(&requests([pod].into_iter())))?;
        Filter::TaintToleration.unless(self.is_tolerated_by(&rules.tolerations))?;
        Filter::NodeAffinity.unless(self.is_selected_by(pod.shape))?;
        let taken = || self.pods.iter().flat_map(|other| &other.shape.rules.host_ports);
        Filter::NodePorts
            .unless(rules.host_ports.iter().all(|port| !taken().any(|it| it.conflicts_with(port))))?;
        let Some(volumes) = pod.volumes else { return Ok(()) };
        Filter::VolumeBinding
            .unless(volumes.problem.is_none() && volumes.topology.iter().all(|it| self.meets_any(it)))?;
        Filter::NodeVolumeLimits.unless(self.can_attach(pod.attachments()))
    }
}
