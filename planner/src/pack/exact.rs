//! The cheapest packing of a few pods, by dynamic programming over their sub-multisets.

use super::{Contents, Packer, Pattern, add};

/// Enough for any eight pods.
pub(super) const ALWAYS_AFFORDABLE: u64 = 20_000;

/// The steps that [`Packer::exact`] takes.
pub(super) fn work(demand: &[(usize, u32)]) -> f64 {
    let counts = || demand.iter().map(|(_, count)| f64::from(*count));
    let splits: f64 = counts().map(|count| (count + 1.0) * (count + 2.0) / 2.0).product();
    splits + 40.0 * counts().map(|count| count + 1.0).product::<f64>()
}

impl Packer<'_> {
    /// A sub-multiset is a number in mixed radix, with one digit for each item.
    pub(super) fn exact(&mut self, demand: &[(usize, u32)]) -> Vec<Pattern> {
        self.spend(work(demand) as usize);
        let bins = &self.problem.bins;
        let full: Vec<u32> = demand.iter().map(|(_, count)| *count).collect();
        let mut strides = vec![1];
        full.iter().for_each(|count| strides.push(strides[strides.len() - 1] * (*count as usize + 1)));
        let states = strides[full.len()];

        // For each state: the cheapest single bin, and the cheapest packing with its first bin's share.
        let mut single = vec![0; states];
        let mut single_cost = vec![f64::INFINITY; states];
        let mut cheapest = vec![(0.0, 0); states];
        let (mut digits, mut part) = (vec![0; full.len()], vec![0; full.len()]);
        let mut state = 0;
        while advance(&mut digits, &full, &strides, &mut state) {
            // A bin that fails a part of the state fails the state.
            let present = (0..full.len()).filter(|&at| digits[at] > 0);
            let first_possible = present.map(|at| single[state - strides[at]]).max().unwrap_or(0);
            single[state] = self.single_bin(demand, &digits, first_possible);
            single_cost[state] = bins.get(single[state]).map_or(f64::INFINITY, |bin| bin.cost);

            let mut best = (f64::INFINITY, 0);
            let mut share = 0;
            while advance(&mut part, &digits, &strides, &mut share) {
                let cost = single_cost[share] + cheapest[state - share].0;
                if cost < best.0 {
                    best = (cost, share);
                }
            }
            cheapest[state] = best;
        }

        let mut patterns = Vec::new();
        let mut state = states - 1;
        while cheapest[state].1 > 0 {
            let share = cheapest[state].1;
            let count = |at: usize| (share % strides[at + 1] / strides[at]) as u32;
            let contents: Contents =
                (0..full.len()).map(|at| (demand[at].0, count(at))).filter(|(_, count)| *count > 0).collect();
            patterns.push(Pattern { bin: single[share], contents, copies: 1 });
            state -= share;
        }
        patterns
    }

    /// The first bin from `start` that holds `counts` of the demand's items, or the number of bins.
    fn single_bin(&mut self, demand: &[(usize, u32)], counts: &[u32], start: usize) -> usize {
        let (items, bins) = (&self.problem.items, &self.problem.bins);
        if start == bins.len() {
            return start;
        }
        let present = || demand.iter().zip(counts).filter(|(_, count)| **count > 0);
        self.load.reset(&bins[0].room);
        for (&(item, _), &count) in present() {
            if self.load.allowed(item) < count {
                return bins.len();
            }
            self.load.put(item, count as i32);
        }
        let mut total = bins[0].room.clone();
        add(&mut total, &self.load.free, -1.0);
        let accepts =
            |bin: usize| present().all(|((item, _), _)| bins[bin].menus.contains(items[*item].menu));
        (start..bins.len()).find(|&bin| bins[bin].holds(&total) && accepts(bin)).unwrap_or(bins.len())
    }
}

/// Steps an odometer whose digits go up to `limits`. It returns to zero after the last reading.
fn advance(digits: &mut [u32], limits: &[u32], strides: &[usize], number: &mut usize) -> bool {
    for ((digit, limit), stride) in digits.iter_mut().zip(limits).zip(strides) {
        if *digit < *limit {
            *digit += 1;
            *number += stride;
            return true;
        }
        *number -= *digit as usize * stride;
        *digit = 0;
    }
    false
}
