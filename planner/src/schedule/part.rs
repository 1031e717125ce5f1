//! Packs one problem, and then gives up a little of its price to keep the limits.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_provider_api::SmolStr;
use tenon_provider_api::resources::NODES;

use super::Scheduler;
use crate::pack::{self, Bin, Pattern, Problem};

/// What one more node costs beyond its price, in dollars an hour: an address, the agents that are paid
/// for by the host, and a launch and a drain. It is twice the price of a public IPv4 address in a large cloud.
pub const NODE_COST: f64 = 0.01;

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
        let cheapest = self.pack_at(&part.problem, steps, |_, bin| bin.cost);
        self.keep_limits(part, cheapest, steps)
    }

    /// Packs with these prices, and [`NODE_COST`].
    fn pack_at(&mut self, problem: &Problem, steps: u64, price: impl Fn(usize, &Bin) -> f64) -> Vec<Pattern> {
        let (repriced, origins) = problem.with_costs(|at, bin| price(at, bin) + NODE_COST);
        let (patterns, spent) = pack::pack(&repriced, steps);
        self.spent += spent;
        patterns.into_iter().map(|pattern| Pattern { bin: origins[pattern.bin], ..pattern }).collect()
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
            let price = |at: usize, bin: &Bin| bin.cost + usages[at] * going_rate * weight;
            thrifty = Some(self.pack_at(&part.problem, steps / 4, price));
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
