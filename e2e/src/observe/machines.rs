//! Every instance of a run, kept up to date from those that change.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::Machine;

/// In launch order.
#[derive(Default)]
pub struct Machines {
    all: Vec<Machine>,
    positions: BTreeMap<String, usize>,
    pub live: usize,
    /// Of the live ones, in dollars.
    pub cost_per_hour: f64,
    /// When one was last launched or ended.
    pub last_change: f64,
}

impl Machines {
    pub fn update(&mut self, machine: Machine) {
        self.count(machine.is_live(), 1, machine.price_per_hour);
        self.last_change = self.last_change.max(machine.ended.unwrap_or(machine.launched));
        let position = *self.positions.entry(machine.id.clone()).or_insert(self.all.len());
        match self.all.get_mut(position) {
            Some(known) => {
                let earlier = std::mem::replace(known, machine);
                self.count(earlier.is_live(), -1, earlier.price_per_hour);
            }
            None => self.all.push(machine),
        }
    }

    fn count(&mut self, is_live: bool, change: isize, price: f64) {
        if is_live {
            self.live = self.live.saturating_add_signed(change);
            // Prices are whole millionths, so rounding keeps errors from adding up.
            self.cost_per_hour = ((self.cost_per_hour + change as f64 * price) * 1e6).round().abs() / 1e6;
        }
    }
}

impl Deref for Machines {
    type Target = [Machine];

    fn deref(&self) -> &[Machine] {
        &self.all
    }
}
