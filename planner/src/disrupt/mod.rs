//! Taking nodes away: each move is tried on the cluster with the scheduler, and kept or rolled back.

mod consolidate;
mod standing;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_provider_api::{Price, Resources};

pub use consolidate::consolidate;
use standing::{Loss, Standing};

use crate::classes::Classes;
use crate::cluster::{Change, Site};
use crate::schedule::{Allowance, Outcome, Scheduler, TooDear, batch};
use crate::supply::Leeway;
use crate::{Candidate, Move, PACKING_STEPS, Plan, Pod, Snapshot, Stay, Unplaced, daemon_pods};

/// Packing steps for each pod that a move evicts.
const STEPS_PER_POD: u64 = 8_000;

/// For each group of nodes that must go whatever the price, the move that gives their pods a
/// place, or why there is none. The moves can all run at once.
///
/// Pods keep their pool's weight and their preferences, and wait for a shortage to pass rather than
/// lose them. They take what there is if their node is urgent, or if waiting would not help.
pub fn rehome(snapshot: &Snapshot, groups: &[Vec<Candidate>]) -> Vec<Result<Move, Stay>> {
    let candidates: Vec<&Candidate> = groups.iter().flatten().collect();
    let daemons = daemon_pods(snapshot);
    let classes = Classes::new(snapshot, &daemons, &wanted(snapshot, &candidates));
    let mut mover = Mover::new(snapshot, &classes, candidates, true);
    let mut next = 0;
    let rehome_group = |group: &Vec<Candidate>| {
        let members: Vec<usize> = (next..next + group.len()).collect();
        next += group.len();
        let place = |mover: &mut Mover, keeps_standing| {
            mover.keeps_standing = keeps_standing;
            mover.try_move(&members, f64::INFINITY)
        };
        let trial = place(&mut mover, true).or_else(|obstacle| {
            let is_passing = match &obstacle {
                Obstacle::Unplaced(unplaced) => mover.is_passing(&unplaced.why, mover.weight(&members)),
                Obstacle::Loss(loss) => loss.is_passing,
                Obstacle::TooDear(_) => false,
            };
            if is_passing && !group.iter().any(|it| it.urgent) {
                Err(obstacle)
            } else {
                place(&mut mover, false)
            }
        });
        match trial {
            Ok(trial) => {
                let outcome = mover.scheduler.outcome(trial.start, Leeway::FREE, groups.len());
                Ok(mover.keep(&members, &trial, outcome))
            }
            Err(Obstacle::Unplaced(unplaced)) => Err(Stay::Unplaced(unplaced)),
            Err(Obstacle::Loss(loss)) => Err(loss.stay),
            Err(Obstacle::TooDear(replacement)) => {
                Err(Stay::NoCheaperLayout { price: mover.price(&members), replacement })
            }
        }
    };
    groups.iter().map(rehome_group).collect()
}

/// The pending pods, and then each candidate's.
fn wanted<'a>(snapshot: &'a Snapshot, candidates: &[&'a Candidate]) -> Vec<&'a Pod> {
    snapshot.pending.iter().chain(candidates.iter().flat_map(|candidate| &candidate.pods)).collect()
}

/// A move that is applied to the cluster, but not yet kept.
struct Trial {
    /// Where it starts in the journal.
    start: usize,
    first_new_host: usize,
    /// Of its new nodes.
    price: Price,
    /// The pools that its old nodes were credited to, each with what was left of its limits before.
    limits_before: Vec<(usize, Resources)>,
}

enum Obstacle {
    Unplaced(Unplaced),
    Loss(Loss),
    /// New nodes would cost at least this.
    TooDear(Price),
}

struct Mover<'a> {
    scheduler: Scheduler<'a>,
    candidates: Vec<&'a Candidate>,
    /// By candidate.
    hosts: Vec<Option<usize>>,
    pod_classes: Vec<&'a [usize]>,
    standings: Vec<Standing<'a>>,
    /// Whether a move is held to its members' standings.
    keeps_standing: bool,
    /// By weight, the nodes of pools that weigh less.
    hosts_below: FxHashMap<i32, fixedbitset::FixedBitSet>,
    /// By host: whether pods are expected on it.
    receiving: fixedbitset::FixedBitSet,
    assumed: Arc<Plan>,
}

impl<'a> Mover<'a> {
    /// Starts from the cluster as it will be once the pending pods have their nodes.
    fn new(
        snapshot: &'a Snapshot,
        classes: &'a Classes<'a>,
        candidates: Vec<&'a Candidate>,
        all_leaving: bool,
    ) -> Self {
        let mut scheduler = Scheduler::new(snapshot, classes);
        let nodes = || {
            scheduler
                .cluster
                .hosts
                .iter()
                .map(|host| if let Site::Node(node) = host.site { Some(node) } else { None })
        };
        let by_name: FxHashMap<_, _> =
            nodes().enumerate().filter_map(|(host, node)| Some((&node?.name, host))).collect();
        let ready: Vec<bool> = nodes().map(|node| node.is_some_and(|node| !node.starting)).collect();
        let hosts: Vec<_> =
            candidates.iter().map(|candidate| by_name.get(&candidate.node).copied()).collect();
        if all_leaving {
            hosts.iter().flatten().for_each(|host| scheduler.cluster.open.remove(*host));
        }

        let (of_pending, of_candidates) = classes.of_wanted.split_at(snapshot.pending.len());
        let mut rest = of_candidates;
        let pod_classes: Vec<_> =
            candidates.iter().map(|it| rest.split_off(..it.pods.len()).unwrap_or_default()).collect();
        let standing =
            |at: usize| Standing::of(&mut scheduler.cluster, candidates[at], hosts[at], pod_classes[at]);
        let standings = (0..candidates.len()).map(standing).collect();
        let pending = batch(of_pending.iter().copied().zip(&snapshot.pending));
        // Pods that find no place are provisioning's to report.
        let _ = scheduler.schedule(pending, Allowance { steps: 0, dollars: f64::INFINITY });
        let Outcome { placements, new_nodes, order } =
            scheduler.outcome(0, Leeway { most_markup: 1.0, wanted_types: 1 }, 1);
        let assumed = Arc::new(Plan { placements, new_nodes, order, unplaced: Vec::new() });
        for host in (0..scheduler.cluster.hosts.len()).filter(|host| ready.get(*host) != Some(&true)) {
            scheduler.cluster.open.remove(host);
        }
        scheduler.refusals = Some(FxHashMap::default());
        let mut mover = Self {
            pod_classes,
            standings,
            keeps_standing: true,
            hosts_below: FxHashMap::default(),
            receiving: Default::default(),
            assumed,
            scheduler,
            candidates,
            hosts,
        };
        mover.note_receivers(0);
        mover
    }

    fn note_receivers(&mut self, start: usize) {
        for change in &self.scheduler.cluster.journal[start..] {
            if let Change::Entered { host, .. } = change {
                self.receiving.grow_and_insert(*host);
            }
        }
    }

    fn price(&self, members: &[usize]) -> Price {
        members.iter().map(|member| self.candidates[*member].price).sum()
    }

    fn pods(&self, members: &[usize]) -> impl Iterator<Item = (usize, &'a Pod)> {
        members
            .iter()
            .flat_map(|&member| self.pod_classes[member].iter().copied().zip(&self.candidates[member].pods))
    }

    /// Removes the members and places their pods, on new nodes that cost at most `dollars` an hour.
    fn try_move(&mut self, members: &[usize], dollars: f64) -> Result<Trial, Obstacle> {
        let pods = batch(self.pods(members));
        let steps = (STEPS_PER_POD * self.pods(members).count() as u64).min(PACKING_STEPS);
        let cluster = &mut self.scheduler.cluster;
        let (start, first_new_host) = (cluster.journal.len(), cluster.hosts.len());
        let mut limits_before: Vec<(usize, Resources)> = Vec::new();
        for &member in members {
            self.hosts[member].inspect(|host| cluster.vacate(*host));
            let is_limited = |pool: &usize| dollars > 0.0 && !cluster.supply.limits_of_pool(*pool).is_empty();
            if let Some(pool) = self.standings[member].pool.filter(is_limited) {
                if limits_before.iter().all(|(known, _)| *known != pool) {
                    limits_before.push((pool, cluster.supply.limits_of_pool(pool).clone()));
                }
                cluster.credit(pool, &self.candidates[member].capacity);
            }
        }
        let lighter =
            self.open_hosts_below(if self.keeps_standing { self.weight(members) } else { i32::MIN });
        let scheduler = &mut self.scheduler;
        scheduler.touched.clear();
        scheduler.cluster.open.difference_with(&lighter);
        let left = scheduler.schedule(pods, Allowance { steps, dollars });
        scheduler.cluster.open.union_with(&lighter);
        let price = scheduler.price_from(first_new_host);
        let obstacle = match left.as_ref().map(|left| left.first()) {
            Err(TooDear(dollars)) => Obstacle::TooDear(Price::from_dollars(*dollars)),
            Ok(Some((class, pods))) => {
                Obstacle::Unplaced(Unplaced { pod: pods[0].clone(), why: scheduler.why(*class).into() })
            }
            Ok(None) if price.dollars() > dollars.max(0.0) => Obstacle::TooDear(price),
            Ok(None) => match self.keeps_standing.then(|| self.loss(members, start)).flatten() {
                Some(loss) => Obstacle::Loss(loss),
                None => return Ok(Trial { start, first_new_host, price, limits_before }),
            },
        };
        self.scheduler.cluster.roll_back(start);
        Err(obstacle)
    }

    fn keep(&mut self, members: &[usize], trial: &Trial, outcome: Outcome) -> Move {
        self.note_receivers(trial.start);
        // The move may be called off, so no other may count on the room that it frees.
        let supply = &mut self.scheduler.cluster.supply;
        for (pool, before) in &trial.limits_before {
            let left = supply.limits_of_pool(*pool).iter();
            let freed =
                left.map(|(name, left)| (name, left.saturating_sub(before.get(name)).max(0))).collect();
            supply.credit(*pool, &freed, -1);
        }
        // A later move must not depend on this one's nodes.
        self.scheduler.cluster.open.remove_range(trial.first_new_host..);
        Move {
            remove: members.iter().map(|member| self.candidates[*member].node.clone()).collect(),
            launch: outcome.new_nodes,
            placements: outcome.placements,
            order: outcome.order,
            saving: self.price(members) - trial.price,
            empty: members.iter().all(|member| self.candidates[*member].eviction_cost <= 0.0),
            assumed: Arc::clone(&self.assumed),
        }
    }
}
