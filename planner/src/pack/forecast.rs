//! What a packing costs once kube-scheduler, which knows nothing of it, has bound the pods.

use super::{Pattern, Problem, add, dot, resource_prices};
use crate::scoring::{SpreadScore, resource_score};
use crate::tally::Tally;

/// Stranded pods are few and awkward, so their nodes cost more than their resources are worth.
const SECOND_ROUND_MARKUP: f64 = 1.2;

impl Problem {
    /// The steps that [`Self::forecast`] takes.
    pub fn forecast_work(&self, patterns: &[Pattern]) -> u64 {
        let pods: u64 = self.items.iter().map(|item| u64::from(item.count)).sum();
        3 * pods * patterns.iter().map(|pattern| u64::from(pattern.copies)).sum::<u64>()
    }

    /// The bins' cost, plus that of the pods left over, as a mean over two orders of arrival.
    pub fn forecast(&self, patterns: &[Pattern]) -> f64 {
        let bins: Vec<usize> =
            patterns.iter().flat_map(|it| std::iter::repeat_n(it.bin, it.copies as usize)).collect();
        // Items are in order of size, which has nothing to do with the order of their workloads.
        let mut order: Vec<usize> = (0..self.items.len()).collect();
        order.sort_by_key(|item| (*item as u32).wrapping_mul(0x9e37_79b9));
        let mut stranded = self.strand(&bins, order.iter());
        add(&mut stranded, &self.strand(&bins, order.iter().rev()), 1.0);
        let prices = resource_prices(self.bins.iter(), &self.total(&self.demand()));
        self.cost(patterns) + dot(&prices, &stranded) / 2.0 * SECOND_ROUND_MARKUP
    }

    /// What the pods that find no room request.
    fn strand<'o>(&self, bins: &[usize], order: impl Iterator<Item = &'o usize>) -> Vec<f64> {
        let mut free: Vec<Vec<f64>> = bins.iter().map(|bin| self.bins[*bin].room.clone()).collect();
        let mut tallies = vec![vec![Tally::default(); self.rules]; bins.len()];
        let mut stranded = self.total(&[]);
        for item in order.map(|item| &self.items[*item]) {
            // Each node that may take the item, with the number that it has.
            let accepting = (0..bins.len()).filter(|node| self.bins[bins[*node]].menus.contains(item.menu));
            let mut open: Vec<(usize, u32)> = accepting.map(|node| (node, 0)).collect();
            for _ in 0..item.count {
                open.retain(|&(node, _)| {
                    item.request.iter().zip(&free[node]).all(|(amount, free)| amount <= free)
                        && item.bounds.iter().all(|bound| bound.room(tallies[node][bound.rule]) > 0)
                });
                let spread =
                    SpreadScore::new(open.iter().map(|(_, held)| *held).max().unwrap_or(0), open.len(), true);
                let score = |node: usize, held: u32| {
                    let left = |at: usize| {
                        (free[node][at] - item.request[at]) / self.bins[bins[node]].room[at].max(1.0)
                    };
                    (resource_score(left(0), left(1)) + spread.of(held)).to_bits()
                };
                let Some((node, held)) = open.iter_mut().max_by_key(|(node, held)| score(*node, *held))
                else {
                    add(&mut stranded, &item.request, 1.0);
                    continue;
                };
                *held += 1;
                add(&mut free[*node], &item.request, -1.0);
                item.bounds.iter().for_each(|bound| bound.record(&mut tallies[*node][bound.rule], 1));
            }
        }
        stranded
    }
}
