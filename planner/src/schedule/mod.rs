//! Finds places for a set of pods, in rounds of three stages.
//!
//! 1. [`assign`] puts each pod on a host that has room, or else gives it its domains and a menu.
//! 2. [`pack`](crate::pack) finds the cheapest new nodes for the latter.
//! 3. [`commit`] undoes the first stage and replays it against the real nodes, limits and counts.
//!
//! The first two stages are optimistic and the third has the last word. What it turns down goes
//! into the next round.

mod assign;
mod commit;
mod outcome;
mod part;
mod shopping;

use std::cmp::Reverse;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cluster::Cluster;
use crate::supply::Offer;
use crate::topology::Domain;
use crate::{Pod, Snapshot, classes::Classes};

pub(crate) use outcome::Outcome;
pub use part::NODE_COST;

/// Each round but the last uses up a limit or a reservation, or places pods that others wait for.
const MOST_ROUNDS: usize = 256;

/// Pods by class.
pub(crate) type Batch<'a> = IndexMap<usize, Vec<&'a Pod>, FxBuildHasher>;

pub(crate) fn batch<'a>(pods: impl IntoIterator<Item = (usize, &'a Pod)>) -> Batch<'a> {
    let mut batch = Batch::default();
    pods.into_iter().for_each(|(class, pod)| batch.entry(class).or_default().push(pod));
    batch
}

/// What a call may spend.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// On improving the packing.
    pub steps: u64,
    /// On new nodes, in dollars an hour. It gives up as soon as it knows that they would cost more.
    pub dollars: f64,
}

/// New nodes would cost at least this many dollars an hour, which is beyond the allowance.
pub(crate) struct TooDear(pub f64);

/// One way to launch a pod of some class.
#[derive(Clone)]
struct Launch {
    /// By topology key.
    domains: Rc<[Domain]>,
    offer: Offer,
    /// The pod's request, and any room that is kept for pods which must join it.
    request: Rc<[i64]>,
}

/// Where the first stage put a pod.
enum Target {
    Host(usize),
    New(Launch),
}

struct Assignment<'a> {
    class: usize,
    pod: &'a Pod,
    target: Target,
}

pub(crate) struct Scheduler<'a> {
    pub cluster: Cluster<'a>,
    /// Steps so far.
    pub spent: u64,
    /// By class, the hosts that are known to turn it down for good. Worth keeping only if the same
    /// classes come again and again.
    pub refusals: Option<FxHashMap<usize, FixedBitSet>>,
    /// The hosts that have been given pods since this was last cleared, which a roll-back may undo.
    pub touched: FixedBitSet,
    launches: FxHashMap<usize, Rc<[Launch]>>,
    /// Planned nodes that may be larger than their pods need.
    loose: Vec<usize>,
}

impl<'a> Scheduler<'a> {
    pub fn new(snapshot: &'a Snapshot, classes: &'a Classes<'a>) -> Self {
        Self {
            cluster: Cluster::new(snapshot, classes),
            spent: 0,
            refusals: None,
            touched: FixedBitSet::new(),
            launches: FxHashMap::default(),
            loose: Vec::new(),
        }
    }

    /// Places what it can, and returns the rest. After an error, the caller rolls back.
    pub fn schedule(&mut self, mut pods: Batch<'a>, mut allowance: Allowance) -> Result<Batch<'a>, TooDear> {
        let classes = self.cluster.classes;
        let hopeless: Batch =
            pods.extract_if(.., |class, _| classes.all[*class].problem().is_some()).collect();
        let least_steps = allowance.steps / 8;
        self.loose.clear();
        for _ in 0..MOST_ROUNDS {
            if self.cluster.supply.restock() {
                self.launches.clear();
            }
            pods.sort_by_cached_key(|class, _| {
                Reverse((classes.all[*class].request[0], classes.all[*class].request[1]))
            });
            let start = self.cluster.journal.len();
            let (assignments, stuck) = self.assign(pods);
            pods = stuck;
            let assigned = assignments.len();
            let order = self.shop(&assignments, allowance)?;
            allowance.steps = least_steps.max(allowance.steps / 2);
            let refused = if order.is_empty() { Vec::new() } else { self.commit(start, assignments, order) };

            let mut progressed = refused.len() < assigned;
            let relax = !progressed;
            for (class, pod) in refused {
                let relaxed = classes.all[class].relaxed.filter(|_| relax);
                progressed |= relaxed.is_some();
                pods.entry(relaxed.unwrap_or(class)).or_default().push(pod);
            }
            if pods.is_empty() || !progressed {
                break;
            }
        }
        for host in std::mem::take(&mut self.loose) {
            self.shrink(host);
        }
        pods.extend(hopeless);
        Ok(pods)
    }
}
