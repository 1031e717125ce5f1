//! Packs one problem, and then gives up a little of its price to suit kube-scheduler or the limits.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_provider_api::SmolStr;
use tenon_provider_api::resources::{GIB, NODES};

use super::Scheduler;
use crate::pack::{self, Bin, Pattern, Problem};

/// How much dearer a packing may be if it is forecast to cost less in the end.
const MOST_MARKUP: f64 = 1.04;
/// The same, for a problem that is too large to forecast.
const BLIND_MARKUP: f64 = 1.02;
/// With fewer steps than this, or more kinds of pod, the steps are better spent on one packing.
const LEAST_STEADY_STEPS: u64 = 400_000;
const MOST_STEADY_ITEMS: usize = 200;

/// Pods that share no kind of node with any others.
#[derive(Default)]
pub(super) struct Part {
    pub problem: Problem,
    /// By the problem's item.
    pub wants: Vec<usize>,
    /// By the problem's bin: its template and offering.
    pub sources: Vec<(usize, usize)>,
}

impl Scheduler<'_> {
    pub(super) fn pack(&mut self, part: &Part, steps: u64) -> Vec<Pattern> {
        let problem = &part.problem;
        let is_mixed = (2..=MOST_STEADY_ITEMS).contains(&problem.items.len())
            && steps >= LEAST_STEADY_STEPS
            && !problem.is_small(steps / 2);
        let (mut best, spent) = pack::pack(problem, if is_mixed { steps / 2 } else { steps });
        self.spent += spent;
        if is_mixed {
            best = self.steadiest(problem, best, steps / 4);
        }
        self.keep_limits(part, best, steps)
    }

    /// Of `cheapest` and two packings on fewer and more even nodes, the one with the lowest forecast.
    ///
    /// kube-scheduler gives every node much the same mix of pods, and leaves a gap on each. So it
    /// strands fewest pods on few nodes of one shape and of about one size.
    fn steadiest(&mut self, problem: &Problem, cheapest: Vec<Pattern>, steps: u64) -> Vec<Pattern> {
        let nodes: u32 = cheapest.iter().map(|pattern| pattern.copies).sum();
        if nodes < 3 {
            return cheapest;
        }
        let (cost, bound) = (problem.cost(&cheapest), problem.lower_bound());
        let mean = cost / f64::from(nodes);
        let bound_within = |suits: &dyn Fn(&Bin) -> bool| {
            let (narrowed, _) = problem.with_costs(|_, bin| suits(bin).then_some(bin.cost))?;
            Some(narrowed.lower_bound()).filter(|narrowed| *narrowed <= bound * MOST_MARKUP)
        };

        // Where rules fix the number of nodes, they are evened out. Elsewhere each takes any pod.
        let is_forced = problem.rules > 0 && nodes >= 20;
        let takes_any =
            |bin: &Bin| problem.items.iter().all(|item| !bin.menus.contains(item.menu) || bin.takes(item));
        let is_even =
            |bin: &Bin| if is_forced { (mean / 3.0..mean * 4.0).contains(&bin.cost) } else { takes_any(bin) };
        let can_be_even = bound_within(&is_even).is_some();
        let is_even = |bin: &Bin| !can_be_even || is_even(bin);

        // A shape is the memory for each core, to the nearest power of two.
        let shape = |bin: &Bin| (bin.room[1] / GIB as f64 / (bin.room[0] / 1000.0)).log2().round() as i32;
        let shapes = cheapest.iter().map(|pattern| shape(&problem.bins[pattern.bin])).unique();
        let bounds =
            shapes.filter_map(|only| Some((bound_within(&|bin| is_even(bin) && shape(bin) == only)?, only)));
        let best_shape = bounds.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, only)| only);

        let mut packings = vec![cheapest];
        for (only, bias) in [(None, 0.1), (best_shape, 0.025)] {
            let suits = |bin: &Bin| is_even(bin) && only.is_none_or(|only| shape(bin) == only);
            let packing = self.pack_at(problem, steps, |_, bin| suits(bin).then_some(bin.cost + mean * bias));
            packings.extend(packing.filter(|packing| problem.cost(packing) <= cost * MOST_MARKUP));
        }
        let work: u64 = packings.iter().map(|packing| problem.forecast_work(packing)).sum();
        let chosen = if packings.len() > 1 && work <= 2 * steps {
            self.spent += work;
            packings.iter().position_min_by_key(|packing| problem.forecast(packing).to_bits())
        } else {
            packings.iter().rposition(|packing| problem.cost(packing) <= cost * BLIND_MARKUP)
        };
        packings.swap_remove(chosen.unwrap_or(0))
    }

    /// Packs with other costs, in just the bins that are given one.
    fn pack_at(
        &mut self,
        problem: &Problem,
        steps: u64,
        cost: impl Fn(usize, &Bin) -> Option<f64>,
    ) -> Option<Vec<Pattern>> {
        let (repriced, origins) = problem.with_costs(cost)?;
        let (patterns, spent) = pack::pack(&repriced, steps);
        self.spent += spent;
        Some(patterns.into_iter().map(|pattern| Pattern { bin: origins[pattern.bin], ..pattern }).collect())
    }

    /// `cheapest`, unless it breaks a limit that a dearer packing keeps.
    fn keep_limits(&mut self, part: &Part, cheapest: Vec<Pattern>, steps: u64) -> Vec<Pattern> {
        let Some(resource) = self.exceeded_limit(part, &cheapest) else { return cheapest };

        // The resource gets a rising price of its own, in every pool, so that none is shunned for it.
        let usage = |&(template, offering): &(usize, usize)| {
            self.cluster.supply.usage(template, offering, &resource) as f64
        };
        let usages = part.sources.iter().map(usage).collect_vec();
        let used: f64 = cheapest.iter().map(|pattern| usages[pattern.bin] * f64::from(pattern.copies)).sum();
        let going_rate = part.problem.cost(&cheapest) / used;
        let mut thrifty = None;
        for weight in [0.5, 4.0, 100.0] {
            thrifty = self.pack_at(&part.problem, steps / 4, |at, bin| {
                Some(bin.cost + usages[at] * going_rate * weight)
            });
            if let Some(within) = thrifty.take_if(|patterns| self.exceeded_limit(part, patterns).is_none()) {
                return within;
            }
        }
        // Some pods will go without. Larger nodes serve more of them only under a limit on nodes.
        thrifty.filter(|_| resource == NODES).unwrap_or(cheapest)
    }

    fn exceeded_limit(&self, part: &Part, patterns: &[Pattern]) -> Option<SmolStr> {
        let supply = &self.cluster.supply;
        let mut used: FxHashMap<(usize, &SmolStr), i64> = FxHashMap::default();
        for pattern in patterns {
            let (template, offering) = part.sources[pattern.bin];
            for (resource, left) in supply.limits(template).iter() {
                let used = used.entry((supply.templates[template].pool, resource)).or_default();
                *used = used.saturating_add(
                    supply.usage(template, offering, resource).saturating_mul(pattern.copies.into()),
                );
                if *used > left.max(0) {
                    return Some(resource.clone());
                }
            }
        }
        None
    }
}
