//! The node labels that every provider shares.

use std::collections::BTreeMap;

use smol_str::SmolStr;

pub type Labels = BTreeMap<SmolStr, SmolStr>;

pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const REGISTERED: &str = "karpenter.sh/registered";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
/// `"true"` on a node that registers with its own taints, so that the core does not add them again.
pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";

pub const WELL_KNOWN: [&str; 8] =
    [ARCH, OS, INSTANCE_TYPE, WINDOWS_BUILD, ZONE, REGION, CAPACITY_TYPE, NODE_POOL];

/// Deprecated keys, each with the key that it stands for.
pub const ALIASES: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", ARCH),
    ("beta.kubernetes.io/os", OS),
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
];

/// Builds labels from any pairs of strings.
pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Labels {
    pairs.into_iter().map(|(key, value)| (SmolStr::new(key), SmolStr::new(value))).collect()
}

/// Whether `held` has each of the `wanted` labels, with its value.
pub fn include(held: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| held.get(key) == Some(value))
}
