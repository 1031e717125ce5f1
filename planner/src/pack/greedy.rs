//! Packing bin by bin, in time linear in the pods.
//!
//! Items are valued at the marginal prices of their resources. Each bin is built around the hardest
//! item that is left, and is the one, of a few promising kinds, that gives most value for its cost.

use std::collections::BTreeMap;

use super::{Contents, Packer, Pattern, add, dot, resource_prices};

/// How many items one fill chooses among.
const WINDOW: usize = 32;
/// Values are worked out again when what is left has shrunk to this share.
const REVALUE_AT: f64 = 0.8;
/// The weight in an item's value of what it costs alone, which favours awkward shapes.
const ALONE_WEIGHT: f64 = 0.2;
/// Where rules fix the number of bins, a pod that only fills a gap counts for a little less than it
/// would cost elsewhere, so that bins grow only to waste less.
const FILLER_DISCOUNT: f64 = 0.97;

/// What the remaining items are worth, and which bins suit them.
#[derive(Default)]
struct Market {
    /// By menu.
    rankings: BTreeMap<usize, Ranking>,
    worth: f64,
}

#[derive(Default)]
struct Ranking {
    /// Bins by the value of their room for their cost.
    by_yield: Vec<usize>,
    /// Bins by their cost less the value of their room.
    by_waste: Vec<usize>,
}

/// The items that a rule keeps apart, hardest last, and how many of their pods remain.
struct Crowd {
    items: Vec<usize>,
    pods: u32,
    most: u32,
}

impl Crowd {
    fn bins_needed(&self) -> u32 {
        self.pods.div_ceil(self.most.max(1))
    }
}

impl Packer<'_> {
    /// The best of several passes, each of which learns from the last which items to hurry.
    pub(super) fn greedy_passes(&mut self, demand: &[(usize, u32)], steps: u64, target: f64) -> Vec<Pattern> {
        const MOST_PASSES: usize = 12;
        let pods: u64 = demand.iter().map(|(_, count)| u64::from(*count).min(WINDOW as u64)).sum();
        let breadth = (steps / (pods * 8 * WINDOW as u64)).clamp(2, 16) as usize;
        let before = self.spent();
        let mut best = self.greedy(demand, breadth);
        let pass_steps = self.spent() - before;
        let mut last = best.clone();
        for _ in 1..MOST_PASSES {
            if self.spent() + pass_steps > steps || self.problem.cost(&best) <= target {
                break;
            }
            self.learn_urgency(demand, &last);
            last = self.greedy(demand, breadth);
            if self.problem.cost(&last) < self.problem.cost(&best) {
                best.clone_from(&last);
            }
        }
        self.urgency.fill(1.0);
        best
    }

    fn learn_urgency(&mut self, demand: &[(usize, u32)], patterns: &[Pattern]) {
        self.value(demand);
        let markup = self.problem.cost(patterns) / self.worth(demand);
        let mut paid = vec![0.0; self.values.len()];
        for pattern in patterns {
            let own_markup = self.problem.bins[pattern.bin].cost / self.worth(&pattern.contents);
            for &(item, count) in &pattern.contents {
                paid[item] += own_markup / markup * f64::from(count * pattern.copies);
            }
        }
        for &(item, count) in demand {
            self.urgency[item] *= (paid[item] / f64::from(count)).clamp(0.7, 1.4).sqrt();
        }
    }

    pub(super) fn worth(&self, contents: &[(usize, u32)]) -> f64 {
        contents.iter().map(|&(item, count)| self.values[item] * f64::from(count)).sum()
    }

    /// Sets the values of the demand's items, and returns each menu's total request and prices.
    pub(super) fn value(&mut self, demand: &[(usize, u32)]) -> BTreeMap<usize, (Vec<f64>, Vec<f64>)> {
        let problem = self.problem;
        let mut menus: BTreeMap<usize, (Vec<f64>, Vec<f64>)> = BTreeMap::new();
        for &(item, count) in demand {
            let item = &problem.items[item];
            let (total, _) = menus.entry(item.menu).or_insert_with(|| (problem.total(&[]), Vec::new()));
            add(total, &item.request, f64::from(count));
        }
        for (menu, (total, prices)) in &mut menus {
            *prices = resource_prices(problem.bins.iter().filter(|bin| bin.menus.contains(*menu)), total);
        }
        for &(index, _) in demand {
            let item = &problem.items[index];
            let marginal = dot(&menus[&item.menu].1, &item.request);
            self.values[index] =
                (marginal * (1.0 - ALONE_WEIGHT) + self.alone[index] * ALONE_WEIGHT) * self.urgency[index];
        }
        self.spend(4 * demand.len() + 24 * menus.len() * problem.bins.len());
        menus
    }

    fn survey(&mut self, demand: &[(usize, u32)]) -> Market {
        let bins = &self.problem.bins;
        let everything = self.problem.total(demand);
        let rank = |(menu, (_, prices)): (usize, (Vec<f64>, Vec<f64>))| {
            let usable = |bin: usize| {
                let room = bins[bin].room.iter().zip(&everything).map(|(room, wanted)| room.min(*wanted));
                (bin, room.zip(&prices).map(|(room, price)| room * price).sum::<f64>())
            };
            let offered: Vec<_> =
                (0..bins.len()).filter(|&bin| bins[bin].menus.contains(menu)).map(usable).collect();
            let sorted = |key: &dyn Fn(f64, f64) -> f64| {
                let mut keyed: Vec<_> =
                    offered.iter().map(|&(bin, value)| (key(bins[bin].cost, value), bin)).collect();
                keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
                keyed.into_iter().map(|(_, bin)| bin).collect()
            };
            let by_waste = if self.problem.rules > 0 {
                sorted(&|cost, value| cost - value * FILLER_DISCOUNT)
            } else {
                Vec::new()
            };
            (menu, Ranking { by_waste, by_yield: sorted(&|cost, value| cost / value) })
        };
        let menus = self.value(demand);
        let rankings = menus.into_iter().map(rank).collect();
        Market { rankings, worth: self.worth(demand) }
    }

    /// One pass, which tries `breadth` kinds of bin for each that it fills.
    pub(super) fn greedy(&mut self, demand: &[(usize, u32)], breadth: usize) -> Vec<Pattern> {
        let problem = self.problem;
        demand.iter().for_each(|&(item, count)| self.remaining[item] = count);
        let mut market = self.survey(demand);
        let mut left = market.worth;
        let mut active: Vec<usize> = demand.iter().map(|(item, _)| *item).collect();
        active.sort_by(|a, b| {
            (self.alone[*a] * self.urgency[*a]).total_cmp(&(self.alone[*b] * self.urgency[*b]))
        });
        let mut crowds = self.crowds(&active);

        let mut patterns: Vec<Pattern> = Vec::new();
        let mut cost = 0.0;
        // The cheapest way seen to end early, with everything that was left in one bin.
        let mut ending: Option<(f64, usize, Pattern)> = None;
        let mut finished = 0;
        while let Some(&hardest) = active.last() {
            if self.remaining[hardest] == 0 {
                active.pop();
                continue;
            }
            if left < market.worth * REVALUE_AT || patterns.is_empty() {
                let rest = self.rest(&active);
                if !patterns.is_empty() {
                    market = self.survey(&rest);
                    left = market.worth;
                }
                if let Some(last) = self.in_one_bin(rest)
                    && ending.as_ref().is_none_or(|best| cost + problem.bins[last.bin].cost < best.0)
                {
                    ending = Some((cost + problem.bins[last.bin].cost, patterns.len(), last));
                }
            }

            let roomiest = &problem.bins[market.rankings[&problem.items[hardest].menu].by_yield[0]];
            let crowded = self.crowded_core(&mut crowds, &market, left / roomiest.cost);
            let mut pattern = match crowded {
                Some(core) => self.best_around(&core, true, &active, &market, breadth),
                None => self.best_around(&[(hardest, 1)], false, &active, &market, breadth),
            };
            let possible = pattern.contents.iter().map(|&(item, count)| self.remaining[item] / count).min();
            pattern.copies = possible.unwrap_or(1).div_ceil(2);
            for &(item, count) in &pattern.contents {
                self.remaining[item] -= count * pattern.copies;
                finished += usize::from(self.remaining[item] == 0);
                for bound in problem.items[item].bounds.iter().filter(|bound| bound.owns && bound.matches) {
                    crowds.entry(bound.rule).and_modify(|crowd| crowd.pods -= count * pattern.copies);
                }
            }
            left -= self.worth(&pattern.contents) * f64::from(pattern.copies);
            cost += problem.bins[pattern.bin].cost * f64::from(pattern.copies);
            patterns.push(pattern);
            if finished * 8 > active.len() {
                active.retain(|item| self.remaining[*item] > 0);
                finished = 0;
            }
        }
        if let Some((_, kept, last)) = ending.filter(|ending| ending.0 < cost) {
            patterns.truncate(kept);
            patterns.push(last);
        }
        patterns
    }

    pub(super) fn rest(&self, items: &[usize]) -> Contents {
        items.iter().map(|&item| (item, self.remaining[item])).filter(|(_, count)| *count > 0).collect()
    }

    fn in_one_bin(&mut self, contents: Contents) -> Option<Pattern> {
        let bin = self.cheapest_bin(&contents, &self.problem.total(&contents), self.problem.bins.len())?;
        self.start_with(bin, &contents).then_some(Pattern { bin, contents, copies: 1 })
    }

    /// Empties the load into `bin` and puts `contents` in it, unless they do not fit.
    fn start_with(&mut self, bin: usize, contents: &[(usize, u32)]) -> bool {
        let bin = &self.problem.bins[bin];
        self.load.reset(&bin.room);
        contents.iter().all(|&(item, count)| {
            let fits =
                bin.menus.contains(self.problem.items[item].menu) && self.load.room_for(item, count) == count;
            self.load.put(item, count as i32);
            fits
        })
    }

    fn crowds(&self, items: &[usize]) -> BTreeMap<usize, Crowd> {
        let mut crowds = BTreeMap::new();
        for &item in items {
            for bound in self.problem.items[item].bounds.iter().filter(|bound| bound.owns && bound.matches) {
                let crowd = crowds.entry(bound.rule).or_insert(Crowd {
                    items: Vec::new(),
                    pods: 0,
                    most: bound.most,
                });
                crowd.items.push(item);
                crowd.pods += self.remaining[item];
            }
        }
        crowds
    }

    /// If rules call for more bins than the `by_size` that resources do, the pods that the next bin
    /// must take for that number to fall.
    fn crowded_core(
        &mut self,
        crowds: &mut BTreeMap<usize, Crowd>,
        market: &Market,
        by_size: f64,
    ) -> Option<Contents> {
        crowds.retain(|_, crowd| crowd.pods > 0);
        self.spend(2 * crowds.len());
        let needed = crowds.values().map(Crowd::bins_needed).max()?;
        if f64::from(needed) <= by_size.max(1.0) {
            return None;
        }
        let mut bin = None;
        for crowd in crowds.values_mut().filter(|crowd| crowd.bins_needed() == needed) {
            while crowd.items.pop_if(|item| self.remaining[*item] == 0).is_some() {}
            for &item in crowd.items.iter().rev().take(4) {
                let wanted = &self.problem.items[item];
                if bin.is_none() {
                    let mut ranked = market
                        .rankings
                        .get(&wanted.menu)?
                        .by_yield
                        .iter()
                        .map(|&bin| &self.problem.bins[bin]);
                    bin = ranked.find(|bin| bin.takes(wanted));
                    self.load.reset(&bin?.room);
                }
                let count = self.load.room_for(item, self.remaining[item]);
                if count > 0 && bin?.menus.contains(wanted.menu) {
                    self.load.put(item, count as i32);
                }
            }
        }
        Some(self.load.contents()).filter(|core| !core.is_empty())
    }

    /// The best bin that holds `core`: the least wasteful if it is `forced` by rules, else the one
    /// with the most value for its cost.
    fn best_around(
        &mut self,
        core: &[(usize, u32)],
        forced: bool,
        active: &[usize],
        market: &Market,
        breadth: usize,
    ) -> Pattern {
        let problem = self.problem;
        let ranking = &market.rankings[&problem.items[core[0].0].menu];
        let needed = problem.total(core);
        let mut window = Vec::new();
        let mut best: Option<(f64, Pattern)> = None;
        let mut tried = 0;
        for &bin in if forced { &ranking.by_waste } else { &ranking.by_yield } {
            if !problem.bins[bin].holds(&needed) || !self.start_with(bin, core) {
                continue;
            }
            // A roomy bin can use up one window, and the next may have what fills its last gap.
            loop {
                self.sample(bin, active, &mut window);
                if !self.fill(bin, &window) || active.len() <= WINDOW {
                    break;
                }
            }
            if breadth > 2 {
                self.trade(bin, &window, core);
            }
            let contents = self.load.contents();
            let bin = self.cheapest_bin(&contents, &problem.total(&contents), bin).unwrap_or(bin);
            let (cost, worth) = (problem.bins[bin].cost, self.worth(&contents));
            let score = if forced { cost - worth * FILLER_DISCOUNT } else { cost / worth };
            if best.as_ref().is_none_or(|(best, _)| score < *best) {
                best = Some((score, Pattern { bin, contents, copies: 1 }));
            }
            tried += 1;
            if tried == breadth {
                break;
            }
        }
        best.expect("a core is made to fit some bin").1
    }

    /// Up to a window of the items that `bin` accepts, evenly spaced from a random start.
    fn sample(&mut self, bin: usize, active: &[usize], window: &mut Vec<usize>) {
        const LAPS: usize = 4;
        window.clear();
        let stride = active.len().div_ceil(WINDOW);
        let offset = self.pick(stride);
        let menus = &self.problem.bins[bin].menus;
        for lap in 0..stride.min(LAPS) {
            let spaced = active.iter().rev().skip((offset + lap) % stride).step_by(stride);
            window.extend(
                spaced.filter(|&&item| {
                    self.remaining[item] > 0 && menus.contains(self.problem.items[item].menu)
                }),
            );
            self.spend(2 * active.len().min(WINDOW));
            if window.len() * 4 >= WINDOW * 3 {
                break;
            }
        }
    }
}
