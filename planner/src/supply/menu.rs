//! The offerings that pods may be launched on, cut down to those that could be the cheapest.

use std::cmp::Reverse;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_provider_api::{Price, Requirement, SmolStr};

use super::{Mask, Source, Supply, pin};
use crate::Interner;
use crate::amounts::holds;

/// A menu is a set of launchable offerings, for each of some templates. Equal menus have one number.
#[derive(Default)]
pub(super) struct Menus {
    all: Interner<Vec<(usize, Mask)>>,
    /// By menu, the front of each part.
    fronts: Vec<Vec<Rc<[usize]>>>,
    front_of: FxHashMap<(usize, Mask), Rc<[usize]>>,
    pins: Interner<Vec<Requirement>>,
    /// By reach and keys.
    places: FxHashMap<(usize, Vec<usize>), Rc<[Place]>>,
    /// By reach, pins and rank.
    offers: FxHashMap<(usize, usize, usize), usize>,
    shelves: FxHashMap<Vec<usize>, Rc<[Shelf]>>,
}

impl Menus {
    pub fn forget_offers(&mut self) {
        self.offers.clear();
    }
}

/// A value for each of some topology keys.
pub(crate) struct Place {
    pub values: Vec<Option<SmolStr>>,
    pub(super) pins: usize,
}

/// Where a pod can be launched.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub menu: usize,
    /// Lower for an earlier affinity term, and then for a heavier pool.
    pub rank: usize,
    /// The cheapest node for the pod alone.
    pub template: usize,
    pub offering: usize,
    pub price: Price,
}

/// A kind of node that is worth packing pods into.
pub(crate) struct Shelf {
    pub template: usize,
    pub offering: usize,
    pub price: Price,
    pub room: Vec<i64>,
    /// Positions in the list of menus that was asked about.
    pub menus: FixedBitSet,
}

impl Supply<'_> {
    /// Each combination of values for `keys` that a reach can be launched in.
    pub fn places(&self, reach: usize, keys: &[usize]) -> Rc<[Place]> {
        if let Some(known) = self.menus.borrow().places.get(&(reach, keys.to_vec())) {
            return known.clone();
        }
        let names = keys.iter().map(|key| self.classes.keys[*key]).collect_vec();
        let mut found: Vec<Vec<Option<SmolStr>>> = vec![Vec::new(); usize::from(keys.is_empty())];
        for &template in self.tiers.iter().flatten().filter(|_| !keys.is_empty()) {
            let Some(offerings) = self.reachable(reach, template, None) else { continue };
            let sources = names.iter().map(|key| self.source(template, key)).collect_vec();
            let (mut seen, mut ids) = (FxHashSet::default(), Vec::new());
            for at in offerings.ones() {
                ids.clear();
                ids.extend(
                    sources
                        .iter()
                        .map(|source| if let Source::Offering(it) = source { it.ids[at] } else { 0 }),
                );
                if !seen.contains(&ids) {
                    seen.insert(ids.clone());
                    let value = |source: &Source| match source {
                        Source::Fixed(value) => value.map(SmolStr::new),
                        Source::Offering(column) => column.value(at).map(SmolStr::new),
                    };
                    found.push(sources.iter().map(value).collect());
                }
            }
        }
        let mut menus = self.menus.borrow_mut();
        let place = |values: Vec<Option<SmolStr>>| {
            let pins = names.iter().zip(&values).map(|(key, value)| pin(key, value.as_deref())).collect();
            Place { pins: menus.pins.insert_full(pins).0, values }
        };
        let places: Rc<[Place]> = found.into_iter().sorted().dedup().map(place).collect();
        menus.places.insert((reach, keys.to_vec()), places.clone());
        places
    }

    pub(super) fn narrow_to_place(
        &self,
        template: usize,
        offerings: &mut FixedBitSet,
        place: &Place,
    ) -> bool {
        self.menus.borrow().pins[place.pins].iter().all(|pin| self.narrow(template, offerings, pin))
    }

    /// The best-ranked menu that has a node for one pod in `place`.
    pub fn offer(&self, reach: usize, request: &[i64], place: &Place) -> Option<Offer> {
        (0..self.classes.reaches[reach].term_count() * self.tiers.len()).find_map(|rank| {
            let menu = self.menu(reach, place, rank);
            let menus = self.menus.borrow();
            let cheapest = |(&(template, ref offerings), front): (&(usize, Mask), &Rc<[usize]>)| {
                let offering = *front.iter().find(|&&at| holds(self.room(template, at), request))?;
                self.check_span(template, offerings, request).ok()?;
                Some(Offer { menu, rank, template, offering, price: self.price(template, offering) })
            };
            menus.all[menu]
                .iter()
                .zip(&menus.fronts[menu])
                .filter_map(cheapest)
                .min_by_key(|offer| offer.price)
        })
    }

    fn menu(&self, reach: usize, place: &Place, rank: usize) -> usize {
        if let Some(known) = self.menus.borrow().offers.get(&(reach, place.pins, rank)) {
            return *known;
        }
        let (term, tier) = (rank / self.tiers.len(), rank % self.tiers.len());
        let part = |&template: &usize| {
            let mut offerings = FixedBitSet::clone(&*self.reachable(reach, template, Some(term))?);
            offerings.intersect_with(self.launchable(template));
            self.narrow_to_place(template, &mut offerings, place).then(|| (template, Rc::new(offerings)))
        };
        let parts = self.tiers[tier].iter().filter_map(part).collect_vec();
        let fronts = parts.iter().map(|(template, offerings)| self.front(*template, offerings)).collect();
        let mut menus = self.menus.borrow_mut();
        let (menu, is_new) = menus.all.insert_full(parts);
        if is_new {
            menus.fronts.push(fronts);
        }
        menus.offers.insert((reach, place.pins, rank), menu);
        menu
    }

    /// The cheapest of `offerings` for each size of node.
    pub(super) fn one_per_size(&self, template: usize, offerings: &FixedBitSet) -> Vec<usize> {
        let (entries, run_of) = (&self.index(template).offerings, &self.sizes(template).run_of);
        let rank = |at: usize| (entries[at].offering.price, entries[at].offering.capacity_type);
        let cheaper = |a: usize, b: usize| match run_of[a] == run_of[b] {
            true => Ok(if rank(b) < rank(a) { b } else { a }),
            false => Err((a, b)),
        };
        offerings.ones().coalesce(cheaper).collect()
    }

    /// The offerings than which none is both as cheap and as roomy, cheapest first.
    fn front(&self, template: usize, offerings: &Mask) -> Rc<[usize]> {
        let key = (template, offerings.clone());
        if let Some(known) = self.menus.borrow().front_of.get(&key) {
            return known.clone();
        }
        let entries = &self.index(template).offerings;
        let sized = self.one_per_size(template, offerings).into_iter();
        let sized = sized.map(|at| (entries[at].offering.price, Reverse(self.room(template, at)), at));
        let mut front: Vec<(&[i64], usize)> = Vec::new();
        for (_, Reverse(room), at) in sized.sorted_unstable() {
            if room.iter().all(|amount| *amount >= 0)
                && !front.iter().rev().any(|(kept, _)| holds(kept, room))
            {
                front.push((room, at));
            }
        }
        let front: Rc<[usize]> = front.into_iter().map(|(_, at)| at).collect();
        self.menus.borrow_mut().front_of.insert(key, front.clone());
        front
    }

    /// A template's offerings that are on all of `menus`.
    pub(super) fn shared_by(&self, menus: impl Iterator<Item = usize>, template: usize) -> FixedBitSet {
        let mut shared = self.index(template).everything();
        for menu in menus {
            match self.menus.borrow().all[menu].iter().find(|part| part.0 == template) {
                Some((_, offerings)) => shared.intersect_with(offerings),
                None => shared.clear(),
            }
        }
        shared
    }

    /// The nodes worth considering for pods of these menus, cheapest first. None is left out unless
    /// another is as cheap, as roomy and on as many of the menus.
    pub fn shelves(&self, menus: &[usize]) -> Rc<[Shelf]> {
        if let Some(known) = self.menus.borrow().shelves.get(menus) {
            return known.clone();
        }
        let mut shelves = Vec::new();
        for (template, cells) in self.cells(menus).into_iter().enumerate() {
            for (offerings, on_menus) in cells {
                let peers = self
                    .insists_on_min_values(template)
                    .then(|| self.shared_by(on_menus.ones().map(|at| menus[at]), template));
                for &offering in self.front(template, &Rc::new(offerings)).iter() {
                    let room = self.room(template, offering);
                    let room = peers
                        .as_ref()
                        .map_or(Some(room.to_vec()), |it| self.spanned_room(template, it, room));
                    let price = self.price(template, offering);
                    shelves.extend(room.map(|room| Shelf {
                        template,
                        offering,
                        price,
                        room,
                        menus: on_menus.clone(),
                    }));
                }
            }
        }
        shelves.sort_by_cached_key(|shelf| (shelf.price, Reverse(shelf.menus.count_ones(..))));
        let mut kept: Vec<Shelf> = Vec::new();
        let mut by_menu = vec![Vec::<usize>::new(); menus.len()];
        for shelf in shelves {
            let mut rivals = shelf
                .menus
                .ones()
                .map(|menu| &by_menu[menu])
                .min_by_key(|it| it.len())
                .into_iter()
                .flatten()
                .rev();
            if !rivals.any(|&at| holds(&kept[at].room, &shelf.room) && shelf.menus.is_subset(&kept[at].menus))
            {
                shelf.menus.ones().for_each(|menu| by_menu[menu].push(kept.len()));
                kept.push(shelf);
            }
        }
        let kept: Rc<[Shelf]> = kept.into();
        self.menus.borrow_mut().shelves.insert(menus.to_vec(), kept.clone());
        kept
    }

    /// By template, its offerings in sets that are on just the same menus, each with those menus.
    fn cells(&self, menus: &[usize]) -> Vec<Vec<(FixedBitSet, FixedBitSet)>> {
        let known = self.menus.borrow();
        let mut by_template = vec![Vec::<(FixedBitSet, FixedBitSet)>::new(); self.templates.len()];
        for (position, &menu) in menus.iter().enumerate() {
            for (template, offerings) in &known.all[menu] {
                let cells = &mut by_template[*template];
                if cells.is_empty() {
                    cells.push((self.index(*template).everything(), FixedBitSet::with_capacity(menus.len())));
                }
                for at in 0..cells.len() {
                    let (cell, on_menus) = &mut cells[at];
                    if cell.is_disjoint(offerings) {
                        continue;
                    }
                    let mut outside = (cell.clone(), on_menus.clone());
                    outside.0.difference_with(offerings);
                    cell.intersect_with(offerings);
                    on_menus.insert(position);
                    cells.extend((!outside.0.is_clear()).then_some(outside));
                }
            }
        }
        by_template.iter_mut().for_each(|cells| cells.retain(|(_, on_menus)| !on_menus.is_clear()));
        by_template
    }
}
