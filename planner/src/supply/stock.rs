//! What is left of the pools' limits, and of offerings that have only so many instances.

use std::cell::OnceCell;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use tenon_provider_api::resources::NODES;
use tenon_provider_api::{Labels, Resources, SmolStr};

use super::Supply;
use crate::Pool;

pub(super) struct Stock<'a> {
    /// By pool.
    limits: Vec<Resources>,
    /// By type and labels, since several node classes may list one reservation.
    taken: FxHashMap<(&'a str, &'a Labels), u32>,
    /// By pool, as of the last [`Supply::restock`].
    launchable: Vec<OnceCell<FixedBitSet>>,
    changed: Vec<bool>,
}

impl Stock<'_> {
    pub fn new(pools: &[Pool]) -> Self {
        Self {
            limits: pools.iter().map(|pool| pool.remaining_limits.clone()).collect(),
            taken: FxHashMap::default(),
            launchable: vec![OnceCell::new(); pools.len()],
            changed: vec![false; pools.len()],
        }
    }
}

/// How much of a limit a node with this capacity uses.
pub(super) fn usage(capacity: &Resources, resource: &str) -> i64 {
    if resource == NODES { 1 } else { capacity.get(resource) }
}

pub(super) fn within(limits: &Resources, capacity: &Resources) -> bool {
    limits.iter().all(|(resource, left)| usage(capacity, resource) <= left.max(0))
}

impl Supply<'_> {
    pub fn limits(&self, template: usize) -> &Resources {
        &self.stock.limits[self.templates[template].pool]
    }

    pub fn usage(&self, template: usize, offering: usize, resource: &str) -> i64 {
        usage(&self.instance_type(template, offering).capacity, resource)
    }

    fn is_used_up(&self, pool: usize, at: usize) -> bool {
        let index = self.pool_index(pool);
        let offering = index.offerings[at].offering;
        let taken = || self.stock.taken.get(&(index.type_of(at).name.as_str(), &*offering.labels)).copied();
        offering.remaining.is_some_and(|remaining| taken().unwrap_or(0) >= remaining)
    }

    /// The offerings that are available and not used up.
    pub(super) fn in_stock(&self, pool: usize) -> FixedBitSet {
        let index = self.pool_index(pool);
        let mut offerings = index.available.clone();
        index.finite.iter().filter(|&&at| self.is_used_up(pool, at)).for_each(|&at| offerings.remove(at));
        offerings
    }

    /// The offerings in stock of which one more node would keep the pool's limits.
    pub(super) fn launchable_now(&self, pool: usize) -> FixedBitSet {
        let (index, limits) = (self.pool_index(pool), &self.stock.limits[pool]);
        let mut offerings = self.in_stock(pool);
        for (at, _) in index
            .types
            .iter()
            .enumerate()
            .filter(|(_, it)| !limits.is_empty() && !within(limits, &it.capacity))
        {
            offerings.remove_range(index.of_type(at));
        }
        offerings
    }

    pub(super) fn launchable(&self, template: usize) -> &FixedBitSet {
        let pool = self.templates[template].pool;
        self.stock.launchable[pool].get_or_init(|| self.launchable_now(pool))
    }

    pub fn can_afford(&self, template: usize, offering: usize, capacity: &Resources) -> bool {
        within(self.limits(template), capacity) && !self.is_used_up(self.templates[template].pool, offering)
    }

    /// Counts a node against the limits, or with a `sign` of -1 gives it back.
    pub fn charge(&mut self, template: usize, at: usize, capacity: &Resources, sign: i32) {
        let (pool, index) = (self.templates[template].pool, self.index(template));
        let (instance_type, offering) = (index.type_of(at), index.offerings[at].offering);
        if offering.remaining.is_some() {
            let taken = self.stock.taken.entry((&instance_type.name, &offering.labels)).or_default();
            *taken = taken.saturating_add_signed(sign);
            self.stock.changed.fill(true);
        }
        let limits = &mut self.stock.limits[pool];
        let less = |(resource, left): (_, i64)| {
            (resource, left.saturating_sub(usage(capacity, resource) * i64::from(sign)))
        };
        *limits = limits.iter().map(|(resource, left)| less((resource.as_str(), left))).collect();
        self.stock.changed[pool] |= !limits.is_empty();
    }

    /// Adds to what is left of a pool's limits, or with a `sign` of -1 takes from it.
    pub fn credit(&mut self, pool: usize, amounts: &Resources, sign: i64) {
        let limits = &mut self.stock.limits[pool];
        let more = |(resource, left): (&SmolStr, i64)| {
            (resource.clone(), left.saturating_add(amounts.get(resource) * sign))
        };
        *limits = limits.iter().map(more).collect();
        self.stock.changed[pool] = true;
    }

    pub fn limits_of_pool(&self, pool: usize) -> &Resources {
        &self.stock.limits[pool]
    }

    /// Brings offers up to date with the charges, and says whether any offering came or went.
    pub fn restock(&mut self) -> bool {
        let mut differs = false;
        for pool in 0..self.stock.changed.len() {
            if std::mem::take(&mut self.stock.changed[pool])
                && let Some(before) = self.stock.launchable[pool].take()
            {
                let now = self.launchable_now(pool);
                differs |= now != before;
                self.stock.launchable[pool] = now.into();
            }
        }
        if differs {
            self.menus.get_mut().forget_offers();
        }
        differs
    }
}
