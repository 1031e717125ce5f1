use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: SmolStr,
    #[serde(default, skip_serializing_if = "SmolStr::is_empty")]
    pub value: SmolStr,
    pub effect: TaintEffect,
}

impl Taint {
    /// On a node from its boot until the core has registered it.
    pub const UNREGISTERED: Self = Self::valueless("karpenter.sh/unregistered", TaintEffect::NoExecute);
    /// On a node that is chosen for disruption, or is being deleted.
    pub const DISRUPTED: Self = Self::valueless("karpenter.sh/disrupted", TaintEffect::NoSchedule);
    /// Stands for `spec.unschedulable`. Every daemon pod tolerates it.
    pub const CORDON: Self = Self::valueless("node.kubernetes.io/unschedulable", TaintEffect::NoSchedule);

    pub const fn valueless(key: &'static str, effect: TaintEffect) -> Self {
        Self { key: SmolStr::new_static(key), value: SmolStr::new_static(""), effect }
    }

    /// A node holds at most one taint for each key and effect.
    pub fn same_slot(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

/// As kubectl and the kubelet write it: `key=value:Effect`.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl TaintEffect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute]
            .into_iter()
            .find(|effect| effect.as_str() == name)
    }
}
