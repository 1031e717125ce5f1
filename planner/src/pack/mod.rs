//! Variable-sized vector bin packing: the cheapest bins that hold a set of items.
//!
//! A small problem is solved exactly. A larger one gets a greedy packing, a rounded linear programme
//! if it has few kinds of item, and then local repacking, for as many steps as it is allowed.

mod columns;
mod exact;
mod fill;
mod greedy;
mod polish;
mod simplex;

use std::cell::Cell;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::tally::Bound;
use fill::Load;
use simplex::{Column, Cover};

/// Identical pods.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub request: Vec<f64>,
    pub count: u32,
    /// Which bins accept it.
    pub menu: usize,
    pub bounds: Vec<Bound>,
}

/// A kind of node, of which there are any number.
#[derive(Clone, Debug)]
pub(crate) struct Bin {
    /// Above zero.
    pub cost: f64,
    pub room: Vec<f64>,
    pub menus: FixedBitSet,
}

impl Bin {
    pub fn takes(&self, item: &Item) -> bool {
        self.menus.contains(item.menu) && self.holds(&item.request)
    }

    fn holds(&self, amounts: &[f64]) -> bool {
        self.room.iter().zip(amounts).all(|(room, amount)| amount <= room)
    }
}

/// Each item fits some bin, and bins are in order of cost.
#[derive(Clone, Debug, Default)]
pub(crate) struct Problem {
    pub items: Vec<Item>,
    pub bins: Vec<Bin>,
    /// One more than the highest rule of any bound.
    pub rules: usize,
}

/// Items, each with a count above zero.
pub(crate) type Contents = Vec<(usize, u32)>;

/// Equal bins with equal contents.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub bin: usize,
    pub contents: Contents,
    pub copies: u32,
}

/// A packing this close to the lower bound is not worth improving.
const GOOD_ENOUGH: f64 = 1.003;
const FEW_ITEMS: usize = 16;
/// What the linear programme may always spend.
const LEAST_STEPS: u64 = 100_000;

/// Packs every item, and says how many steps it took. A first packing is made whatever `steps` is.
pub(crate) fn pack(problem: &Problem, steps: u64) -> (Vec<Pattern>, u64) {
    let demand = problem.demand();
    let mut packer = Packer::new(problem);
    if problem.is_small(steps) {
        return (packer.exact(&demand), packer.spent());
    }
    packer.appraise_alone();
    let target = problem.lower_bound() * GOOD_ENOUGH;
    let greedy = match problem.items.len() {
        // With few items and few steps, the programme alone makes better use of them.
        ..=FEW_ITEMS if steps < 1_000_000 => None,
        ..=columns::MOST_ROWS => Some(packer.greedy_passes(&demand, steps / 4, target)),
        _ => Some(packer.greedy_passes(&demand, steps / 4 * 3, target)),
    };
    let rounded = match &greedy {
        Some(greedy) if problem.cost(greedy) <= target => None,
        known => {
            packer.round_relaxation(known.as_deref().unwrap_or_default(), (steps / 4 * 3).max(LEAST_STEPS))
        }
    };
    let cheapest =
        greedy.into_iter().chain(rounded).min_by(|a, b| problem.cost(a).total_cmp(&problem.cost(b)));
    let mut best = cheapest.unwrap_or_else(|| packer.greedy(&demand, 4));
    packer.polish(&mut best, steps, target);
    (best, packer.spent())
}

impl Problem {
    fn demand(&self) -> Contents {
        self.items.iter().enumerate().map(|(index, item)| (index, item.count)).collect()
    }

    /// Whether it is solved exactly within `steps`.
    fn is_small(&self, steps: u64) -> bool {
        exact::work(&self.demand()) <= steps.max(exact::ALWAYS_AFFORDABLE) as f64
    }

    /// The problem with other costs, and where each of its bins came from.
    pub fn with_costs(&self, cost: impl Fn(usize, &Bin) -> f64) -> (Self, Vec<usize>) {
        let priced =
            self.bins.iter().enumerate().map(|(at, bin)| (Bin { cost: cost(at, bin), ..bin.clone() }, at));
        let (bins, origins) = priced.sorted_by(|a, b| a.0.cost.total_cmp(&b.0.cost)).unzip();
        (Self { items: self.items.clone(), bins, rules: self.rules }, origins)
    }

    fn dimensions(&self) -> usize {
        self.bins[0].room.len()
    }

    pub fn cost(&self, patterns: &[Pattern]) -> f64 {
        patterns.iter().map(|pattern| self.bins[pattern.bin].cost * f64::from(pattern.copies)).sum()
    }

    fn total(&self, contents: &[(usize, u32)]) -> Vec<f64> {
        let mut total = vec![0.0; self.dimensions()];
        for &(item, count) in contents {
            add(&mut total, &self.items[item].request, f64::from(count));
        }
        total
    }

    /// What the items would cost if they could be cut up and put in fractions of any bin.
    pub fn lower_bound(&self) -> f64 {
        let total = self.total(&self.demand());
        dot(&resource_prices(self.bins.iter(), &total), &total)
    }
}

/// What one more unit of each resource would cost, if `total` were bought in fractions of `bins`.
pub(crate) fn resource_prices<'a>(bins: impl Iterator<Item = &'a Bin>, total: &[f64]) -> Vec<f64> {
    let wanted: Vec<usize> = (0..total.len()).filter(|&dimension| total[dimension] > 0.0).collect();
    // Rows are scaled to a demand of one, and no bin counts for more than the whole demand.
    let share = |bin: &Bin, dimension: usize| (bin.room[dimension] / total[dimension]).min(1.0);
    let bins: Vec<&Bin> = bins.collect();
    let shares: Vec<f64> = bins.iter().flat_map(|bin| wanted.iter().map(|&at| share(bin, at))).collect();
    let mut prices = vec![0.0; total.len()];
    if shares.is_empty() {
        return prices;
    }
    let columns = || bins.iter().zip(shares.chunks(wanted.len()));
    let start = (0..wanted.len()).map(|row| {
        let cheapest = columns().map(|(bin, shares)| bin.cost / shares[row]).fold(f64::INFINITY, f64::min);
        (if cheapest.is_finite() { cheapest } else { 0.0 }, 1.0, ())
    });
    let mut cover = Cover::new(&vec![1.0; wanted.len()], start);
    for _ in 0..8 * wanted.len() {
        cover.drop_negative_duals();
        let worth = columns().map(|(bin, shares)| (dot(cover.duals(), shares) / bin.cost, bin.cost, shares));
        let Some((_, cost, shares)) = worth.filter(|it| it.0 > 1.0 + 1e-7).max_by(|a, b| a.0.total_cmp(&b.0))
        else {
            break;
        };
        cover.enter(Column { cost, entries: shares.iter().copied().enumerate().collect(), tag: Some(()) });
    }
    for (dimension, dual) in wanted.iter().zip(cover.duals()) {
        prices[*dimension] = dual.max(0.0) / total[*dimension];
    }
    prices
}

/// The working state that the methods share. Vectors are indexed by item.
struct Packer<'a> {
    problem: &'a Problem,
    load: Load<'a>,
    /// How many are still to be packed.
    remaining: Vec<u32>,
    /// What packing one is worth.
    values: Vec<f64>,
    /// What one costs in a bin that is full of its like.
    alone: Vec<f64>,
    /// Above one for items that earlier passes left to wasteful bins.
    urgency: Vec<f64>,
    steps: Cell<u64>,
    random: u64,
}

impl<'a> Packer<'a> {
    fn new(problem: &'a Problem) -> Self {
        let items = problem.items.len();
        Self {
            problem,
            load: Load::new(problem),
            remaining: vec![0; items],
            values: vec![0.0; items],
            alone: vec![0.0; items],
            urgency: vec![1.0; items],
            steps: Cell::new(0),
            random: 0x9e37_79b9_7f4a_7c15,
        }
    }

    fn spend(&self, steps: usize) {
        self.steps.set(self.steps.get() + steps as u64);
    }

    fn spent(&self) -> u64 {
        self.steps.get()
    }

    /// A number below `end`, from a fixed xorshift sequence.
    fn pick(&mut self, end: usize) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (self.random >> 16) as usize % end
    }

    fn appraise_alone(&mut self) {
        let problem = self.problem;
        let mut known = FxHashMap::default();
        for (index, item) in problem.items.iter().enumerate() {
            let key = (item.menu, item.request.iter().map(|amount| amount.to_bits()).collect::<Vec<_>>());
            self.alone[index] = *known.entry(key).or_insert_with(|| {
                let bins = problem.bins.iter().filter(|bin| bin.takes(item));
                bins.map(|bin| bin.cost / f64::from(copies(&bin.room, &item.request)))
                    .fold(f64::INFINITY, f64::min)
            });
        }
        self.spend(known.len() * problem.bins.len());
    }

    /// The cheapest bin before `end` that takes `contents`, whose requests add up to `total`.
    fn cheapest_bin(&self, contents: &[(usize, u32)], total: &[f64], end: usize) -> Option<usize> {
        let accepts =
            |bin: &Bin| contents.iter().all(|(item, _)| bin.menus.contains(self.problem.items[*item].menu));
        let found = self.problem.bins[..end].iter().position(|bin| bin.holds(total) && accepts(bin));
        self.spend(found.unwrap_or(end) / 2);
        found
    }
}

/// How many times `request` fits in `room`.
fn copies(room: &[f64], request: &[f64]) -> u32 {
    let mut least = f64::INFINITY;
    for (room, amount) in room.iter().zip(request) {
        if *amount > 0.0 && room / amount < least {
            least = room / amount;
        }
    }
    least as u32
}

fn add(total: &mut [f64], amounts: &[f64], times: f64) {
    total.iter_mut().zip(amounts).for_each(|(total, amount)| *total += amount * times);
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
