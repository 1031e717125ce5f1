//! How kube-scheduler's default profile ranks the nodes that a pod fits.

/// `NodeResourcesFit`, which favours the least allocated node, and `NodeResourcesBalancedAllocation`.
/// The arguments are the shares of CPU and memory that would be free with the pod on the node.
pub(crate) fn resource_score(cpu: f64, memory: f64) -> f64 {
    (cpu + memory) / 2.0 + 1.0 - (cpu - memory).abs() / 2.0
}

/// `PodTopologySpread`: the fewer matching pods a node has, against the most that any has, the better.
pub(crate) struct SpreadScore(f64);

impl SpreadScore {
    /// A pod that states no constraint gets the defaults, whose skews of 3 and 5 soften the score.
    pub fn new(most: u32, nodes: usize, by_default: bool) -> Self {
        let weight = (nodes as f64 + 2.0).ln();
        Self(2.0 * weight / (f64::from(most.max(1)) * weight + if by_default { 6.0 } else { 0.0 }))
    }

    pub fn of(&self, count: u32) -> f64 {
        2.0 - f64::from(count) * self.0
    }
}
