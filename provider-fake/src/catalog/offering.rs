//! What can be bought, and the labels by which pools and pods choose among it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CapacityType, InstanceType};

/// An instance type in one zone, as one capacity type.
#[derive(Clone, Debug)]
pub struct Offering {
    pub instance_type: Arc<InstanceType>,
    pub zone: String,
    pub capacity_type: CapacityType,
}

/// What an offering says about one label of its nodes.
#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Is(String),
    Absent,
    /// The offering does not decide it.
    Unknown,
}

impl Offering {
    /// One of the well-known labels of Kubernetes and Karpenter.
    pub fn label(&self, key: &str) -> Label {
        let kind = &*self.instance_type;
        let (family, size) = kind.name.split_once('.').unwrap_or((&kind.name, ""));
        let is_digit = |letter: char| letter.is_ascii_digit();
        let lower = |text: &str| text.to_lowercase().replace(' ', "-");
        let (gpu, neuron) = (kind.gpu.as_ref(), kind.neuron.as_ref());
        let value = match key.strip_prefix("karpenter.k8s.aws/instance-").unwrap_or(key) {
            "kubernetes.io/arch" => Some(kind.kubernetes_arch().into()),
            "node.kubernetes.io/instance-type" => Some(kind.name.clone()),
            "topology.kubernetes.io/zone" => Some(self.zone.clone()),
            "karpenter.sh/capacity-type" => Some(self.capacity_type.name().into()),
            _ if !key.starts_with("karpenter.k8s.aws/") => return Label::Unknown,
            "family" => Some(family.into()),
            "size" => Some(size.into()),
            "category" => family.split(|letter| is_digit(letter) || letter == '-').next().map(Into::into),
            "generation" => {
                family.split(|letter| !is_digit(letter)).rfind(|it| !it.is_empty()).map(Into::into)
            }
            "cpu" => Some(kind.vcpus.to_string()),
            "cpu-manufacturer" => Some(lower(&kind.cpu_manufacturer)),
            "memory" => Some(kind.memory_mib.to_string()),
            "hypervisor" => Some(kind.hypervisor.clone().unwrap_or_default()),
            "network-bandwidth" => Some(kind.network_mbps.to_string()),
            "local-nvme" => {
                (kind.local_nvme && kind.local_storage_gb > 0).then(|| kind.local_storage_gb.to_string())
            }
            "gpu-name" => gpu.map(|gpu| lower(&gpu.name)),
            "gpu-manufacturer" => gpu.map(|gpu| lower(&gpu.manufacturer)),
            "gpu-count" => gpu.map(|gpu| gpu.count.to_string()),
            "gpu-memory" => gpu.map(|gpu| gpu.memory_mib.to_string()),
            "accelerator-name" => neuron.map(|chip| lower(&chip.name)),
            "accelerator-count" => neuron.map(|chip| chip.count.to_string()),
            _ => return Label::Unknown,
        };
        value.map_or(Label::Absent, Label::Is)
    }
}

/// A condition on one label, as node affinities, pools and overlays write it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    /// Whether a node meets it whose label has this value, or is absent.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let ordering = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => ordering().is_some_and(|ordering| ordering.is_gt()),
            "Gte" => ordering().is_some_and(|ordering| ordering.is_ge()),
            "Lt" => ordering().is_some_and(|ordering| ordering.is_lt()),
            "Lte" => ordering().is_some_and(|ordering| ordering.is_le()),
            _ => false,
        }
    }

    /// `None` if the label is unknown.
    pub fn verdict(&self, label: &Label) -> Option<bool> {
        match label {
            Label::Is(value) => Some(self.accepts(Some(value))),
            Label::Absent => Some(self.accepts(None)),
            Label::Unknown => None,
        }
    }
}
