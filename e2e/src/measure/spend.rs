//! Money spent, beside the least that the same pods could have cost.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::bound::Market;
use super::{History, Window, overlap};
use crate::observe::{Kind, Object, Shape};
use crate::record::Spend;
use crate::scenario::State;

/// The bound is solved for the average pods of each slice of the window. That is never above the
/// average of each moment's bound, and in practice equal to it.
const MOST_SLICES: f64 = 12.0;
const SHORTEST_SLICE: f64 = 600.0;

impl History<'_> {
    /// `None` without the fake cloud.
    pub fn spend(&self, window: &Window) -> Option<Spend> {
        let ours = self.machines.iter().filter(|machine| machine.owned && !machine.planted);
        let dollars = ours.fold(0.0, |sum, it| {
            sum + it.price_per_hour * overlap(&(it.launched..it.ended.unwrap_or(f64::INFINITY)), window)
                / 3600.0
        });
        let length = window.end - window.start;
        let count = (length / SHORTEST_SLICE).ceil().clamp(1.0, MOST_SLICES);
        let edge = |index: u32| window.start + length * f64::from(index) / count;
        let slices = (0..count as u32).map(|index| edge(index)..edge(index + 1)).collect_vec();
        let hours = |stay: &Window| slices.iter().map(|slice| overlap(stay, slice) / 3600.0).collect();
        Some(Spend { dollars, bound: self.bound(slices.len(), hours)? })
    }

    /// The bound for the pods that have a node now, in dollars an hour.
    pub fn bound_now(&self) -> Option<f64> {
        self.bound(1, |stay| vec![f64::from(stay.end.is_infinite())])
    }

    pub fn bound_at(&self, at: f64) -> Option<f64> {
        self.bound(1, |stay| vec![f64::from(stay.contains(&at))])
    }

    /// The sum of several bounds. `weights` says how much a pod's stay on a node counts in each.
    fn bound(&self, count: usize, weights: impl Fn(&Window) -> Vec<f64>) -> Option<f64> {
        let mut demands = BTreeMap::<&Shape, Vec<f64>>::new();
        for (shape, stay) in self.stays() {
            let weights = weights(&stay);
            if weights.iter().any(|weight| *weight > 0.0) {
                let demand = demands.entry(shape).or_insert_with(|| vec![0.0; count]);
                demand.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight);
            }
        }
        let market = Market::new(self.world?, &self.setting(), demands.keys().copied().collect())?;
        let demand = |index: usize| demands.values().map(|it| it[index]).collect_vec();
        (0..count)
            .map(demand)
            .dedup_with_count()
            .map(|(times, it)| Some(times as f64 * market.bound(&it)?))
            .sum()
    }

    /// From when to when each pod, but for daemons, held room on a node of a pool.
    fn stays(&self) -> impl Iterator<Item = (&Shape, Window)> {
        let (mut stays, mut in_pool) = (BTreeMap::new(), BTreeMap::new());
        for &(at, change) in &self.changes {
            let object = &*change.object;
            if object.kind == Kind::Node {
                in_pool.insert(&object.name, object.pool().is_some());
            }
            let Some((shape, node)) = object.shape.as_deref().zip(object.node.as_ref()) else { continue };
            if !object.daemon && in_pool.get(node) == Some(&true) {
                let (_, stay) = stays.entry(&object.uid).or_insert((shape, at..f64::INFINITY));
                if change.gone || matches!(object.state(), State::Terminating | State::Finished) {
                    stay.end = stay.end.min(at);
                }
            }
        }
        stays.into_values()
    }

    /// Every form that a pool has had, and the last form of each node class and DaemonSet.
    fn setting(&self) -> Vec<&Object> {
        let objects = || self.changes.iter().rev().map(|(_, change)| &*change.object);
        let pools =
            objects().filter(|it| it.kind == Kind::Pool).dedup_by(|a, b| a.spec == b.spec && a.id == b.id);
        let others = objects()
            .filter(|it| it.kind == Kind::NodeClass || it.kind == Kind::Workload && it.shape.is_some());
        let pools = pools.unique_by(|pool| (&pool.name, &pool.spec["template"]));
        pools.chain(others.unique_by(|it| &it.id)).collect()
    }
}
