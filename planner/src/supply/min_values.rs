//! `minValues`: how many values of a label a claim's instance types must span.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use tenon_provider_api::{Requirement, Resources};

use super::index::{Column, Index};
use super::{Source, Supply};
use crate::amounts::coverage;
use crate::{Cause, MinValuesPolicy};

/// The values that a growing set of instance types spans.
pub(super) struct Span<'s, 'a> {
    index: &'s Index<'a>,
    allowed: &'s FixedBitSet,
    keys: Vec<(&'a Requirement, Rc<Column<'a>>, FixedBitSet)>,
}

impl Span<'_, '_> {
    /// Adds an offering's type, and says whether that brought an unmet number nearer.
    pub fn add(&mut self, offering: usize) -> bool {
        let mut helped = false;
        let of_type = self.index.of_type(self.index.offerings[offering].instance_type);
        for (requirement, column, seen) in &mut self.keys {
            let unmet = Some(seen.count_ones(..) as u32) < requirement.min_values;
            for at in of_type.clone().filter(|&at| self.allowed[at] && column.value(at).is_some()) {
                helped |= !seen.put(column.ids[at] as usize) && unmet;
            }
        }
        helped
    }

    /// Each requirement that is not met, with the number of values that are spanned.
    pub fn unmet(&self) -> impl Iterator<Item = (&Requirement, u32)> {
        let found = self.keys.iter().map(|(requirement, _, seen)| (*requirement, seen.count_ones(..) as u32));
        found.filter(|(requirement, found)| Some(*found) < requirement.min_values)
    }

    /// The offerings that it takes, in the order given, to meet every number.
    fn complete(mut self, offerings: impl Iterator<Item = usize>) -> Result<Vec<usize>, Cause> {
        let mut taken = Vec::new();
        for offering in offerings {
            if self.add(offering) {
                taken.push(offering);
                if self.unmet().next().is_none() {
                    break;
                }
            }
        }
        match self.unmet().next() {
            Some((it, found)) => {
                Err(Cause::MinValues { key: it.key.clone(), required: it.min_values.unwrap_or(0), found })
            }
            None => Ok(taken),
        }
    }
}

impl<'a> Supply<'a> {
    pub fn has_min_values(&self, template: usize) -> bool {
        self.pool(template).requirements.iter().any(|requirement| requirement.min_values.is_some())
    }

    pub fn insists_on_min_values(&self, template: usize) -> bool {
        self.snapshot.min_values_policy == MinValuesPolicy::Strict && self.has_min_values(template)
    }

    pub(super) fn span(&self, template: usize) -> Span<'_, 'a> {
        let counted =
            self.pool(template).requirements.iter().filter(|requirement| requirement.min_values.is_some());
        let keys = counted.filter_map(|requirement| match self.source(template, &requirement.key) {
            Source::Offering(column) => {
                Some((requirement, column.clone(), FixedBitSet::with_capacity(column.values.len())))
            }
            Source::Fixed(_) => None,
        });
        Span { index: self.index(template), allowed: self.allowed(template), keys: keys.collect() }
    }

    /// Whether those of `offerings` that hold `load` span enough values.
    pub(super) fn check_span(
        &self,
        template: usize,
        offerings: &FixedBitSet,
        load: &[i64],
    ) -> Result<(), Cause> {
        if !self.insists_on_min_values(template) {
            return Ok(());
        }
        let mut holding = offerings.clone();
        self.keep_holding(template, &mut holding, load);
        self.span(template).complete(self.one_per_size(template, &holding).into_iter()).map(drop)
    }

    /// As much of `room` as enough of `offerings` have too.
    pub(super) fn spanned_room(
        &self,
        template: usize,
        offerings: &FixedBitSet,
        room: &[i64],
    ) -> Option<Vec<i64>> {
        let shortfall = |at: &usize| 1.0 - coverage(self.room(template, *at), room).min(1.0);
        let nearest = self
            .one_per_size(template, offerings)
            .into_iter()
            .sorted_by_cached_key(|at| shortfall(at).to_bits());
        let mut room = room.to_vec();
        for other in self.span(template).complete(nearest).ok()? {
            room.iter_mut()
                .zip(self.room(template, other))
                .for_each(|(room, other)| *room = *other.min(room));
        }
        Some(room)
    }

    /// The capacity to set aside for a node, so that whichever type it must allow keeps the limits.
    pub fn capacity_to_charge(
        &self,
        template: usize,
        offering: usize,
        menus: &[usize],
        load: &[i64],
    ) -> Option<Resources> {
        let mut capacity = self.instance_type(template, offering).capacity.clone();
        if self.insists_on_min_values(template) && !self.limits(template).is_empty() {
            let mut options = self.launchable_now(self.templates[template].pool);
            options.intersect_with(&self.shared_by(menus.iter().copied(), template));
            self.keep_holding(template, &mut options, load);
            let cheapest = self
                .one_per_size(template, &options)
                .into_iter()
                .sorted_by_key(|&at| self.price(template, at));
            for other in self.span(template).complete(cheapest).ok()? {
                capacity.raise_to(&self.instance_type(template, other).capacity);
            }
        }
        Some(capacity)
    }
}
