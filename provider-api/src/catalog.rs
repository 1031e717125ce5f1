use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Labels, Price, Resources, labels};

/// A kind of machine, as one node class would configure it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceType {
    pub name: SmolStr,
    /// The labels of every such node, [`labels::INSTANCE_TYPE`] included.
    pub labels: Labels,
    pub capacity: Resources,
    /// The node's own allocatable, before daemon pods.
    pub allocatable: Resources,
    pub offerings: Vec<Offering>,
}

impl InstanceType {
    /// A label of a node of this type that is launched from `offering`.
    pub fn label<'a>(&'a self, offering: &'a Offering, key: &str) -> Option<&'a str> {
        offering.labels.get(key).or_else(|| self.labels.get(key)).map(SmolStr::as_str)
    }

    /// The offering that a node with these labels was launched from.
    pub fn offering_of(&self, node: &Labels) -> Option<&Offering> {
        let defining =
            |(key, _): &(&SmolStr, &SmolStr)| *key == labels::ZONE || *key == labels::CAPACITY_TYPE;
        let agrees = |(key, value): (&SmolStr, &SmolStr)| node.get(key) == Some(value);
        let exact = self.offerings.iter().find(|offering| labels::include(node, &offering.labels));
        exact.or_else(|| {
            self.offerings.iter().find(|offering| offering.labels.iter().filter(defining).all(agrees))
        })
    }
}

/// One way to buy an instance type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offering {
    /// What tells this offering from the type's others: always [`labels::CAPACITY_TYPE`], and
    /// [`labels::ZONE`] if the cloud has zones. Share one `Arc` among all types.
    pub labels: Arc<Labels>,
    pub capacity_type: CapacityType,
    pub price: Price,
    /// How many more instances it can start, if that is finite and known. The core counts down
    /// from this between resolutions.
    pub remaining: Option<u32>,
    /// Why it cannot be launched just now.
    pub unavailable: Option<Arc<str>>,
}

impl Offering {
    /// An available, unlimited offering with no label beyond its zone and capacity type.
    pub fn new(zone: Option<&str>, capacity_type: CapacityType, price: Price) -> Self {
        let mut labels = Labels::from([(labels::CAPACITY_TYPE.into(), capacity_type.as_str().into())]);
        labels.extend(zone.map(|zone| (labels::ZONE.into(), zone.into())));
        Self { labels: Arc::new(labels), capacity_type, price, remaining: None, unavailable: None }
    }

    pub fn zone(&self) -> Option<&str> {
        self.labels.get(labels::ZONE).map(SmolStr::as_str)
    }

    pub fn is_available(&self) -> bool {
        self.unavailable.is_none() && self.remaining != Some(0)
    }
}

/// How capacity is bought, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    Reserved,
    Spot,
    OnDemand,
}

impl CapacityType {
    pub const ALL: [Self; 3] = [Self::Reserved, Self::Spot, Self::OnDemand];

    /// The value of [`labels::CAPACITY_TYPE`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Spot => "spot",
            Self::OnDemand => "on-demand",
        }
    }

    pub fn from_label(value: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|capacity_type| capacity_type.as_str() == value)
    }
}

impl fmt::Display for CapacityType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A well-known label whose value is chosen at launch, for any instance type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelChoice {
    pub key: SmolStr,
    /// The first that a claim allows is chosen.
    pub values: Vec<SmolStr>,
}

/// A set of offerings. The default holds them all, and each field narrows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OfferingScope {
    /// Empty for every type.
    pub instance_types: BTreeSet<SmolStr>,
    /// Labels that the offering has, such as its zone and capacity type.
    pub offering_labels: Labels,
    /// Set when the cause lies in one node class, such as a network that is full.
    pub node_class: Option<SmolStr>,
}

impl OfferingScope {
    /// Just this offering of this type.
    pub fn single(instance_type: &str, offering: &Offering) -> Self {
        Self {
            instance_types: [instance_type.into()].into(),
            offering_labels: Labels::clone(&offering.labels),
            node_class: None,
        }
    }

    pub fn covers_type(&self, node_class: &str, instance_type: &str) -> bool {
        self.node_class.as_ref().is_none_or(|name| name == node_class)
            && (self.instance_types.is_empty() || self.instance_types.contains(instance_type))
    }

    /// Whether the scope holds the offering, or the node, that has these labels.
    pub fn covers(&self, node_class: &str, instance_type: &str, labels: &Labels) -> bool {
        self.covers_type(node_class, instance_type) && labels::include(labels, &self.offering_labels)
    }
}
