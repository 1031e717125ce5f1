//! Rules about the pods that share one node: hostname spread and anti-affinity, and host ports.
//!
//! Each has one form. On a node that holds one of the rule's owners, at most so many pods match it.
//! That holds in whatever order kube-scheduler binds them.

/// A pod's part in one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Bound {
    pub rule: usize,
    pub most: u32,
    pub owns: bool,
    pub matches: bool,
}

/// One rule's state on one node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub owners: u32,
    pub matching: u32,
}

impl Bound {
    /// How many more such pods the rule lets onto the node.
    pub fn room(&self, tally: Tally) -> u32 {
        if !self.owns && tally.owners == 0 {
            u32::MAX
        } else if self.matches {
            self.most.saturating_sub(tally.matching)
        } else if tally.matching <= self.most {
            u32::MAX
        } else {
            0
        }
    }

    pub fn record(&self, tally: &mut Tally, pods: i32) {
        tally.owners = tally.owners.saturating_add_signed(pods * i32::from(self.owns));
        tally.matching = tally.matching.saturating_add_signed(pods * i32::from(self.matches));
    }
}
