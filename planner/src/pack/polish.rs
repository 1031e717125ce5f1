//! Local search: a wasteful bin and a few others are emptied and packed again.

use itertools::Itertools;

use super::{Contents, Packer, Pattern, exact};

impl Packer<'_> {
    /// Lowers the cost of `patterns` until it meets `target`, stalls, or `deadline` steps are spent.
    pub(super) fn polish(&mut self, patterns: &mut Vec<Pattern>, deadline: u64, target: f64) {
        let problem = self.problem;
        if self.spent() >= deadline {
            return;
        }
        self.value(&problem.demand());
        let values = self.values.clone();
        let waste = |pattern: &Pattern| {
            let worth = pattern.contents.iter().map(|&(item, count)| values[item] * f64::from(count));
            1.0 - worth.sum::<f64>() / problem.bins[pattern.bin].cost
        };
        let mut cost = problem.cost(patterns);
        let mut failures = 0;
        while self.spent() < deadline && cost > target && failures < 24 + 8 * patterns.len() {
            let contenders = [(); 4].map(|()| self.pick(patterns.len()));
            let worst =
                contenders.into_iter().max_by(|a, b| waste(&patterns[*a]).total_cmp(&waste(&patterns[*b])));
            let mut chosen: Vec<usize> = worst.into_iter().collect();
            for _ in 0..=self.pick(3) {
                let other = self.pick(patterns.len());
                if chosen.iter().filter(|index| **index == other).count() < patterns[other].copies as usize {
                    chosen.push(other);
                }
            }
            chosen.sort_unstable();

            let before: f64 = chosen.iter().map(|&index| problem.bins[patterns[index].bin].cost).sum();
            let mut repacked = self.repack(chosen.iter().flat_map(|&index| &patterns[index].contents));
            let gain = before - problem.cost(&repacked);
            if gain < before * 1e-9 {
                failures += 1;
                continue;
            }
            let times =
                chosen.iter().dedup_with_count().map(|(used, &index)| patterns[index].copies / used as u32);
            let times = times.min().unwrap_or(1);
            chosen.iter().for_each(|&index| patterns[index].copies -= times);
            patterns.retain(|pattern| pattern.copies > 0);
            repacked.iter_mut().for_each(|pattern| pattern.copies *= times);
            patterns.extend(repacked);
            cost -= gain * f64::from(times);
            failures = 0;
        }
    }

    fn repack<'c>(&mut self, contents: impl Iterator<Item = &'c (usize, u32)>) -> Vec<Pattern> {
        let merge =
            |a: (usize, u32), b: (usize, u32)| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) };
        let demand: Contents = contents.copied().sorted_unstable().coalesce(merge).collect();
        if exact::work(&demand) <= exact::ALWAYS_AFFORDABLE as f64 * 2.0 {
            return self.exact(&demand);
        }
        // Noise makes a second try at the same bins come out differently.
        for &(item, _) in &demand {
            self.urgency[item] = 0.95 + self.pick(100) as f64 / 1000.0;
        }
        self.greedy(&demand, 6)
    }
}
