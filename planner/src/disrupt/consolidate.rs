//! One pass of consolidation: the moves that evict least for what they save are tried first.

use std::collections::BTreeMap;

use itertools::Itertools;
use tenon_provider_api::{CapacityType, Price, SmolStr, labels};

use super::{Mover, Obstacle, wanted};
use crate::amounts::SCORED;
use crate::classes::Classes;
use crate::cluster::Site;
use crate::schedule::Outcome;
use crate::supply::Leeway;
use crate::{
    Candidate, Consolidated, Consolidation, ConsolidationPolicy, Move, PoolAllowance, Snapshot, Stay,
    daemon_pods,
};

/// What a pass may spend, beyond reading the snapshot.
const PASS_STEPS: u64 = 150_000_000;
/// The most nodes, and pods, that one move replaces.
const MOST_NODES: usize = 100;
const MOST_PODS: usize = 2_000;
/// The share of their price that even new nodes waste. A node joins a group only if it wastes that and
/// the minimum saving, so that none is evicted on the strength of the others.
const PACKING_LOSS: f64 = 0.03;
/// A node whose price is this many times what its pods would be worth if it were full is likely to
/// be replaced, so pods are moved onto it only as a last resort.
const OVERPRICED: f64 = 1.25;
/// A move that launches nodes must save the minimum share of this many of its pool's mean nodes.
const WORTH_A_LAUNCH: f64 = 2.0;
/// Replacing one spot node by another takes this many cheaper types to launch from. With fewer,
/// the cluster would slide towards the cheapest pools, which are those most often reclaimed.
const SPOT_TYPES: usize = 15;

/// Finds moves that lower the bill.
pub fn consolidate(snapshot: &Snapshot, request: &Consolidation) -> Consolidated {
    let candidates: Vec<&Candidate> = request.candidates.iter().collect();
    let daemons = daemon_pods(snapshot);
    let classes = Classes::new(snapshot, &daemons, &wanted(snapshot, &candidates));
    let mut pass = Pass {
        request,
        allowances: request.pools.clone(),
        verdicts: vec![Some(Stay::NotExamined); candidates.len()],
        moves: Vec::new(),
        mover: Mover::new(snapshot, &classes, candidates, false),
    };
    let cluster = &mut pass.mover.scheduler.cluster;
    for (host, _) in
        cluster.hosts.iter().enumerate().filter(
            |(_, it)| matches!(it.site, Site::Node(node) if request.not_receiving.contains(&node.name)),
        )
    {
        cluster.open.remove(host);
    }
    let busy = pass.remove_empty();
    pass.remove_underused(busy);

    let receiving = |member: usize| pass.is_receiving(member).then_some(Stay::Receiving);
    let stays = pass.verdicts.iter().enumerate().filter_map(|(member, verdict)| {
        let stay = verdict.clone()?;
        Some((
            request.candidates[member].node.clone(),
            receiving(member).filter(|_| stay != Stay::NotEmpty).unwrap_or(stay),
        ))
    });
    Consolidated { stays: stays.collect(), moves: pass.moves }
}

struct Pass<'a> {
    request: &'a Consolidation,
    mover: Mover<'a>,
    /// What is left of the budgets.
    allowances: BTreeMap<SmolStr, PoolAllowance>,
    /// By candidate: why it stays so far, or `None` once a move removes it.
    verdicts: Vec<Option<Stay>>,
    moves: Vec<Move>,
}

impl<'a> Pass<'a> {
    fn candidate(&self, member: usize) -> &'a Candidate {
        &self.request.candidates[member]
    }

    fn allowance(&self, member: usize) -> PoolAllowance {
        self.allowances.get(&self.candidate(member).pool).copied().unwrap_or_default()
    }

    fn is_receiving(&self, member: usize) -> bool {
        self.mover.hosts[member].is_some_and(|host| self.mover.receiving.contains(host))
    }

    fn is_spot(&self, member: usize) -> bool {
        let site = self.mover.hosts[member].map(|host| &self.mover.scheduler.cluster.hosts[host].site);
        let capacity_type =
            if let Some(Site::Node(node)) = site { node.labels.get(labels::CAPACITY_TYPE) } else { None };
        capacity_type.is_some_and(|it| it == CapacityType::Spot.as_str())
    }

    /// Whether a move could still take the candidate, budgets aside.
    fn is_free(&self, member: usize) -> bool {
        self.verdicts[member].is_some()
            && !self.is_receiving(member)
            && self.mover.scheduler.spent < PASS_STEPS
    }

    fn is_allowed(&self, member: usize) -> bool {
        self.is_free(member) && self.allowance(member).underutilized > 0
    }

    /// Removes each empty node in a move of its own, dearest first. Returns the candidates that
    /// have pods and may go.
    fn remove_empty(&mut self) -> Vec<usize> {
        let mut busy = Vec::new();
        for member in
            (0..self.verdicts.len()).sorted_by_key(|member| std::cmp::Reverse(self.candidate(*member).price))
        {
            let (candidate, allowance) = (self.candidate(member), self.allowance(member));
            if candidate.eviction_cost > 0.0 && allowance.policy == ConsolidationPolicy::WhenEmpty {
                self.verdicts[member] = Some(Stay::NotEmpty);
            } else if candidate.eviction_cost > 0.0 {
                busy.push(member);
            } else if !self.is_receiving(member) {
                self.mover.hosts[member].inspect(|host| self.mover.scheduler.cluster.vacate(*host));
                self.verdicts[member] = Some(Stay::Budget);
                if allowance.empty > 0 {
                    let (remove, assumed) = (vec![candidate.node.clone()], self.mover.assumed.clone());
                    self.record(
                        &[member],
                        Move { remove, saving: candidate.price, empty: true, assumed, ..Move::default() },
                    );
                }
            }
        }
        busy
    }

    fn record(&mut self, members: &[usize], found: Move) {
        for &member in members {
            self.verdicts[member] = None;
            if let Some(allowance) = self.allowances.get_mut(&self.request.candidates[member].pool) {
                allowance.empty = allowance.empty.saturating_sub(found.empty.into());
                allowance.underutilized = allowance.underutilized.saturating_sub(1);
            }
        }
        self.moves.push(found);
    }

    fn remove_underused(&mut self, mut members: Vec<usize>) {
        if members.is_empty() {
            return;
        }
        let values = self
            .mover
            .scheduler
            .appraise(members.iter().flat_map(|member| self.mover.pod_classes[*member]).copied());
        let worth =
            |member: usize| self.mover.pod_classes[member].iter().map(|class| values[*class]).sum::<f64>();
        let worth = (0..self.verdicts.len()).map(worth).collect_vec();
        let request = self.request;
        let waste = |member: usize| request.candidates[member].price.dollars() - worth[member];
        let by_falling = |members: &mut Vec<usize>, gain: &dyn Fn(usize) -> f64| {
            let per_eviction =
                |member: &usize| gain(*member) / (1.0 + request.candidates[*member].eviction_cost);
            members.sort_by(|a, b| per_eviction(b).total_cmp(&per_eviction(a)));
        };

        let cluster = &mut self.mover.scheduler.cluster;
        let overpriced = |&member: &usize| {
            let host = self.mover.hosts[member].filter(|host| cluster.open[*host])?;
            let used = |at: usize| 1.0 - cluster.free(host)[at] as f64 / cluster.size(host)[at].max(1) as f64;
            let fullness = (0..SCORED).map(used).fold(0.0, f64::max);
            (request.candidates[member].price.dollars() * fullness > worth[member] * OVERPRICED
                && fullness > 0.3)
                .then_some(host)
        };
        let overpriced = members.iter().filter_map(overpriced).collect_vec();
        overpriced.iter().for_each(|host| cluster.open.remove(*host));

        // Nodes whose pods fit on the others save their whole price.
        by_falling(&mut members, &|member| request.candidates[member].price.dollars());
        for &member in &members {
            if self.is_allowed(member) && self.mover.scheduler.spent < PASS_STEPS / 2 {
                let _ = self.attempt(&[member], false).map(|found| self.record(&[member], found));
            }
        }

        by_falling(&mut members, &waste);
        let wasteful = |member: &usize| {
            waste(*member)
                > request.candidates[*member].price.dollars() * (request.min_saving.share + PACKING_LOSS)
        };
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for member in members.iter().copied().filter(wasteful) {
            alike.entry((self.is_spot(member), self.mover.weight(&[member]))).or_default().push(member);
        }
        alike.into_values().for_each(|members| self.replace_in_groups(members));

        let gone = members
            .iter()
            .filter(|member| self.verdicts[**member].is_none())
            .filter_map(|member| self.mover.hosts[*member]);
        let gone: fixedbitset::FixedBitSet = gone.collect();
        overpriced
            .iter()
            .filter(|host| !gone.contains(**host))
            .for_each(|host| self.mover.scheduler.cluster.open.insert(*host));
        let mut over_budget = Vec::new();
        for member in members {
            if self.is_allowed(member) {
                match self.attempt(&[member], true) {
                    Ok(found) => self.record(&[member], found),
                    Err(stay) => self.verdicts[member] = Some(stay),
                }
            } else {
                over_budget.push(member);
            }
        }
        // These moves are made only on paper, after the real ones, to tell which nodes go next.
        for member in over_budget {
            if self.is_free(member) {
                self.verdicts[member] = Some(self.attempt(&[member], true).err().unwrap_or(Stay::Budget));
            }
        }
    }

    /// Replaces many nodes at once, so that their pods can be mixed on the new ones.
    fn replace_in_groups(&mut self, mut members: Vec<usize>) {
        while members.len() > 1 && self.mover.scheduler.spent < PASS_STEPS / 4 * 3 {
            let (mut group, mut pods) = (Vec::new(), 0);
            let mut taken: BTreeMap<&SmolStr, u32> = BTreeMap::new();
            members.retain(|&member| {
                let taken = taken.entry(&self.candidate(member).pool).or_default();
                if group.len() == MOST_NODES
                    || pods >= MOST_PODS
                    || *taken >= self.allowance(member).underutilized
                {
                    return self.is_allowed(member);
                }
                if self.is_free(member) {
                    *taken += 1;
                    pods += self.candidate(member).pods.len();
                    group.push(member);
                }
                false
            });
            self.replace_or_split(&group);
        }
    }

    fn replace_or_split(&mut self, group: &[usize]) {
        let group = group.iter().copied().filter(|member| self.is_free(*member)).collect_vec();
        if group.len() < 2 || self.mover.scheduler.spent >= PASS_STEPS / 4 * 3 {
            return;
        }
        match self.attempt(&group, true) {
            Ok(found) => self.record(&group, found),
            Err(_) => group.chunks(group.len().div_ceil(2)).for_each(|half| self.replace_or_split(half)),
        }
    }

    /// What a move that removes the members must save.
    fn needed_saving(&self, members: &[usize]) -> Price {
        let (price, least) = (self.mover.price(members).dollars(), self.request.min_saving);
        let evictions: f64 = members.iter().map(|member| self.candidate(*member).eviction_cost).sum();
        let mut needed = (price * least.share).max(evictions * least.per_eviction.dollars());
        for in_pool in
            members.iter().copied().into_group_map_by(|member| &self.candidate(*member).pool).values()
        {
            if let ConsolidationPolicy::Balanced { pool_price, pool_disruption_cost } =
                self.allowance(in_pool[0]).policy
            {
                let disruption: f64 =
                    in_pool.iter().map(|member| 1.0 + self.candidate(*member).eviction_cost).sum();
                // Pools share the saving in proportion to the prices of their nodes.
                let share = self.mover.price(in_pool).dollars() / price;
                needed = needed.max(0.5 * disruption / pool_disruption_cost * pool_price.dollars() / share);
            }
        }
        Price::from_dollars(needed).max(Price(1))
    }

    /// Makes the move that removes the members, if it pays.
    fn attempt(&mut self, members: &[usize], may_launch: bool) -> Result<Move, Stay> {
        let (price, needed) = (self.mover.price(members), self.needed_saving(members));
        if price < needed {
            return Err(Stay::SavingTooSmall { saving: price, needed });
        }
        // Launching for a trifle is churn, whatever share of some small node it is.
        let typical = self.allowance(members[0]).mean_price.dollars() * WORTH_A_LAUNCH;
        let needed = needed.max(Price::from_dollars(typical * self.request.min_saving.share));
        let dollars = if may_launch { price.dollars() - needed.dollars() } else { -1.0 };
        let trial = self.mover.try_move(members, dollars);
        let trial = trial.map_err(|obstacle| match obstacle {
            Obstacle::Unplaced(unplaced) => Stay::Unplaced(unplaced),
            Obstacle::Loss(loss) => loss.stay,
            Obstacle::TooDear(replacement) if replacement >= price => {
                Stay::NoCheaperLayout { price, replacement }
            }
            Obstacle::TooDear(replacement) => Stay::SavingTooSmall { saving: price - replacement, needed },
        })?;

        // Whichever alternatives are launched, the move must still pay.
        let all_spot = members.iter().all(|member| self.is_spot(*member));
        let one_for_one =
            members.len() == 1 && self.mover.scheduler.cluster.hosts.len() == trial.first_new_host + 1;
        let wanted_types = if all_spot && one_for_one { SPOT_TYPES } else { 1 };
        let leeway = Leeway { most_markup: (dollars / trial.price.dollars()).max(1.0), wanted_types };
        let outcome = self.mover.scheduler.outcome(trial.start, leeway, 4);
        match self.check_spot(&outcome, wanted_types).filter(|_| all_spot) {
            Some(stay) => {
                self.mover.scheduler.cluster.roll_back(trial.start);
                Err(stay)
            }
            None => Ok(self.mover.keep(members, &trial, outcome)),
        }
    }

    /// Why spot nodes may not be replaced by these.
    fn check_spot(&self, outcome: &Outcome, needed: usize) -> Option<Stay> {
        let spot =
            outcome.new_nodes.iter().find(|node| node.spec.offering.capacity_type == CapacityType::Spot)?;
        let types =
            spot.spec.requirements.iter().find(|requirement| requirement.key == labels::INSTANCE_TYPE);
        let found = types.map_or(1, |types| types.values.len());
        match self.request.spot_to_spot {
            false => Some(Stay::SpotToSpot),
            true => (found < needed).then_some(Stay::TooFewSpotTypes { found, needed }),
        }
    }
}
