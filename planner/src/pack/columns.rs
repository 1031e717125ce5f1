//! The cutting-stock linear programme, solved by column generation and rounded by diving.

use super::simplex::{Column, Cover};
use super::{Contents, Packer, Pattern, copies, exact};

/// The basis's inverse is dense, so the programme is only for problems with few items.
pub(super) const MOST_ROWS: usize = 200;
/// A column enters if it is worth this much more than it costs.
const WORTHWHILE: f64 = 1.0005;

impl Packer<'_> {
    /// A packing from the programme's solution, or `None` if the problem is too large for it.
    /// `known` patterns start it off. It stops generating columns once `deadline` steps are spent.
    pub(super) fn round_relaxation(&mut self, known: &[Pattern], deadline: u64) -> Option<Vec<Pattern>> {
        let mut demand = self.problem.demand();
        if demand.len() > MOST_ROWS || self.spent() >= deadline {
            return None;
        }
        let mut pool = known.to_vec();
        let mut fixed = Vec::new();
        while exact::work(&demand) > exact::ALWAYS_AFFORDABLE as f64 * 10.0 {
            if self.spent() >= deadline {
                fixed.extend(self.greedy(&demand, 8));
                return Some(fixed);
            }
            let allowance = (deadline - self.spent()) / if fixed.is_empty() { 2 } else { 4 };
            let mut solution = self.relax(&demand, &pool, self.spent() + allowance);
            // The whole copies are fixed, or else the pattern that is nearest to being one.
            solution.sort_by(|a, b| b.1.total_cmp(&a.1));
            for (rank, (pattern, level)) in solution.iter().enumerate() {
                let possible =
                    pattern.contents.iter().map(|&(item, count)| self.remaining[item] / count).min();
                let copies = ((level + 1e-6) as u32).max(u32::from(rank == 0)).min(possible.unwrap_or(0));
                if copies > 0 {
                    pattern.contents.iter().for_each(|&(item, count)| self.remaining[item] -= count * copies);
                    fixed.push(Pattern { copies, ..pattern.clone() });
                }
            }
            pool = solution.into_iter().map(|(pattern, _)| pattern).collect();
            demand = self.rest(&demand.iter().map(|(item, _)| *item).collect::<Vec<_>>());
        }
        fixed.extend(self.exact(&demand));
        Some(fixed)
    }

    /// Patterns with fractional levels that cover `demand`, as cheaply as can be found by `deadline`.
    fn relax(&mut self, demand: &[(usize, u32)], pool: &[Pattern], deadline: u64) -> Vec<(Pattern, f64)> {
        let problem = self.problem;
        let items: Vec<usize> = demand.iter().map(|(item, _)| *item).collect();
        self.remaining.fill(0);
        let mut row_of = vec![0; problem.items.len()];
        for (row, &(item, count)) in demand.iter().enumerate() {
            (self.remaining[item], row_of[item]) = (count, row);
        }
        let start: Vec<Pattern> = items.iter().map(|&item| self.best_alone(item)).collect();
        let start = start.into_iter().map(|it| (problem.bins[it.bin].cost, f64::from(it.contents[0].1), it));
        let counts: Vec<f64> = demand.iter().map(|(_, count)| f64::from(*count)).collect();
        let mut cover = Cover::new(&counts, start);
        let yield_of = |cover: &Cover<Pattern>, pattern: &Pattern| {
            let worth = |&(item, count): &(usize, u32)| cover.duals()[row_of[item]] * f64::from(count);
            pattern.contents.iter().map(worth).sum::<f64>() / problem.bins[pattern.bin].cost
        };
        let enter = |cover: &mut Cover<Pattern>, pattern: Pattern| {
            let entries =
                pattern.contents.iter().map(|&(item, count)| (row_of[item], f64::from(count))).collect();
            cover.enter(Column { cost: problem.bins[pattern.bin].cost, entries, tag: Some(pattern) });
            cover.drop_negative_duals();
        };

        let pool: Vec<Pattern> = pool.iter().filter_map(|pattern| self.trimmed(pattern)).collect();
        for _ in 0..2 {
            for pattern in &pool {
                if yield_of(&cover, pattern) > WORTHWHILE {
                    enter(&mut cover, pattern.clone());
                }
            }
        }

        // A bin that prices far from worthwhile sits out some sweeps.
        let mut asleep_until = vec![0; problem.bins.len()];
        let mut woken = true;
        'sweeps: for sweep in 0.. {
            let mut improved = false;
            for (bin, asleep_until) in
                asleep_until.iter_mut().enumerate().rev().filter(|(_, until)| **until <= sweep)
            {
                self.spend(std::mem::take(&mut cover.work) / 6);
                if self.spent() >= deadline {
                    break 'sweeps;
                }
                items.iter().zip(cover.duals()).for_each(|(item, dual)| self.values[*item] = *dual);
                self.load.reset(&problem.bins[bin].room);
                self.fill(bin, &items);
                let yielded = |packer: &Self| packer.load.worth(&packer.values) / problem.bins[bin].cost;
                if (0.93..1.02).contains(&yielded(self)) {
                    self.trade(bin, &items, &[]);
                }
                if yielded(self) > WORTHWHILE {
                    let pattern = self.trimmed(&Pattern { bin, contents: self.load.contents(), copies: 1 });
                    pattern.into_iter().for_each(|pattern| enter(&mut cover, pattern));
                    improved = true;
                } else {
                    *asleep_until = sweep + 1 + ((1.0 - yielded(self)) * 60.0) as usize;
                }
            }
            if !improved && woken {
                break;
            }
            woken = !improved;
            if woken {
                asleep_until.fill(0);
            }
        }
        cover.solution().map(|(pattern, level)| (pattern.clone(), level)).collect()
    }

    /// The bin of just this item that costs least for each.
    fn best_alone(&mut self, index: usize) -> Pattern {
        let (item, bins) = (&self.problem.items[index], &self.problem.bins);
        self.spend(bins.len());
        self.load.reset(&bins[0].room);
        let most = self.load.allowed(index).min(self.remaining[index]);
        let held = |bin: usize| copies(&bins[bin].room, &item.request).min(most);
        let each = |bin: &usize| bins[*bin].cost / f64::from(held(*bin));
        let bin =
            (0..bins.len()).filter(|&bin| bins[bin].takes(item)).min_by(|a, b| each(a).total_cmp(&each(b)));
        let bin = bin.expect("each item fits some bin");
        Pattern { bin, contents: vec![(index, held(bin))], copies: 1 }
    }

    /// The pattern with no more of any item than remains, in the cheapest bin that holds it.
    fn trimmed(&self, pattern: &Pattern) -> Option<Pattern> {
        let counts = pattern.contents.iter().map(|&(item, count)| (item, count.min(self.remaining[item])));
        let contents: Contents = counts.filter(|(_, count)| *count > 0).collect();
        let bin =
            self.cheapest_bin(&contents, &self.problem.total(&contents), pattern.bin).unwrap_or(pattern.bin);
        (!contents.is_empty()).then_some(Pattern { bin, contents, copies: 1 })
    }
}
