//! Filling one bin with as much value as it will hold: a knapsack in several dimensions.

use super::{Contents, Packer, Problem, add, copies};
use crate::tally::Tally;

/// One bin, part filled.
pub(super) struct Load<'a> {
    problem: &'a Problem,
    pub free: Vec<f64>,
    /// By item.
    counts: Vec<u32>,
    /// The items whose count is, or was, above zero.
    present: Vec<usize>,
    tallies: Vec<Tally>,
    // Scratch space for `fill`.
    live: Vec<usize>,
    scarcity: Vec<f64>,
}

impl<'a> Load<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        Self {
            problem,
            free: vec![0.0; problem.dimensions()],
            counts: vec![0; problem.items.len()],
            present: Vec::new(),
            tallies: vec![Tally::default(); problem.rules],
            live: Vec::new(),
            scarcity: vec![0.0; problem.dimensions()],
        }
    }

    /// Starts again with an empty bin that has this room.
    pub fn reset(&mut self, room: &[f64]) {
        for item in self.present.drain(..) {
            self.counts[item] = 0;
            self.problem.items[item]
                .bounds
                .iter()
                .for_each(|bound| self.tallies[bound.rule] = Tally::default());
        }
        self.free.copy_from_slice(room);
    }

    pub fn put(&mut self, index: usize, count: i32) {
        let item = &self.problem.items[index];
        if self.counts[index] == 0 && !self.present.contains(&index) {
            self.present.push(index);
        }
        self.counts[index] = self.counts[index].saturating_add_signed(count);
        add(&mut self.free, &item.request, -f64::from(count));
        item.bounds.iter().for_each(|bound| bound.record(&mut self.tallies[bound.rule], count));
    }

    /// How many more of an item the rules allow.
    pub fn allowed(&self, item: usize) -> u32 {
        let bounds = self.problem.items[item].bounds.iter();
        bounds.map(|bound| bound.room(self.tallies[bound.rule])).min().unwrap_or(u32::MAX)
    }

    /// How many more of an item fit, if there are `remaining` in all.
    pub fn room_for(&self, item: usize, remaining: u32) -> u32 {
        match copies(&self.free, &self.problem.items[item].request).min(remaining - self.counts[item]) {
            0 => 0,
            fitting => fitting.min(self.allowed(item)),
        }
    }

    pub fn contents(&self) -> Contents {
        self.present.iter().map(|&item| (item, self.counts[item])).filter(|(_, count)| *count > 0).collect()
    }

    pub fn worth(&self, values: &[f64]) -> f64 {
        self.present.iter().map(|&item| values[item] * f64::from(self.counts[item])).sum()
    }
}

impl Packer<'_> {
    /// Adds from `candidates` until none fits, and says whether it added any.
    ///
    /// Each step takes the item that gives the most value for its largest share of what is free. As
    /// one resource runs short that favours items which lean on the others, so they run out together.
    pub(super) fn fill(&mut self, bin: usize, candidates: &[usize]) -> bool {
        let (items, load) = (&self.problem.items, &mut self.load);
        let menus = &self.problem.bins[bin].menus;
        let mut live = std::mem::take(&mut load.live);
        live.extend(
            candidates.iter().filter(|&&item| self.values[item] > 0.0 && menus.contains(items[item].menu)),
        );
        let (mut steps, mut added) = (candidates.len(), false);
        while !live.is_empty() {
            steps += live.len() + 8;
            for (scarcity, free) in load.scarcity.iter_mut().zip(&load.free) {
                *scarcity = 1.0 / free.max(0.5);
            }
            let (mut best, mut best_value, mut best_share) = (0, 0.0, 1.0);
            let mut at = 0;
            while at < live.len() {
                let mut share = 0.0;
                for (amount, scarcity) in items[live[at]].request.iter().zip(&load.scarcity) {
                    share = if amount * scarcity > share { amount * scarcity } else { share };
                }
                if share > 1.0 + 1e-12 {
                    live.swap_remove(at);
                    continue;
                }
                let value = self.values[live[at]];
                if value * best_share > best_value * share {
                    (best, best_value, best_share) = (at, value, share);
                }
                at += 1;
            }
            let Some(&item) = live.get(best) else { break };
            let room = load.room_for(item, self.remaining[item]);
            let count = room.min((0.3 / best_share) as u32).max(room.min(1));
            if count > 0 {
                load.put(item, count as i32);
                added = true;
            }
            if count == room {
                live.swap_remove(best);
            }
        }
        load.live = live;
        self.spend(steps);
        added
    }

    /// Trades a pod or two for pods of another item while that adds value. One of each of `kept` stays.
    pub(super) fn trade(&mut self, bin: usize, candidates: &[usize], kept: &[(usize, u32)]) {
        const MOST_TRADES: usize = 4;
        let (items, menus) = (&self.problem.items, &self.problem.bins[bin].menus);
        for _ in 0..MOST_TRADES {
            let mut best = None;
            let mut best_gain = self.problem.bins[bin].cost * 1e-6;
            for (out, held) in self.load.contents() {
                let spare = held - kept.iter().find(|(item, _)| *item == out).map_or(0, |(_, count)| *count);
                for removed in 1..=spare.min(2) as i32 {
                    self.load.put(out, -removed);
                    let lost = self.values[out] * f64::from(removed);
                    for &item in candidates {
                        let request = &items[item].request;
                        if item == out
                            || request.iter().zip(&self.load.free).any(|(amount, free)| amount > free)
                        {
                            continue;
                        }
                        let count = self.load.room_for(item, self.remaining[item]);
                        let gain = self.values[item] * f64::from(count) - lost;
                        if gain > best_gain && menus.contains(items[item].menu) {
                            (best, best_gain) = (Some((out, removed, item, count)), gain);
                        }
                    }
                    self.load.put(out, removed);
                    self.spend(candidates.len() + 4);
                }
            }
            let Some((out, removed, item, count)) = best else { return };
            self.load.put(out, -removed);
            self.load.put(item, count as i32);
            self.fill(bin, candidates);
        }
    }
}
