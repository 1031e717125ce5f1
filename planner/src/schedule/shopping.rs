//! The second stage: the pods that need new nodes become packing problems.

use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_provider_api::Price;

use super::part::Part;
use super::{Allowance, Assignment, Launch, Scheduler, Target, TooDear};
use crate::Interner;
use crate::amounts::add;
use crate::pack::{self, Bin, Item, Pattern};
use crate::tally::Bound;

/// In dollars an hour. The packer divides by costs, and a reserved instance may have no price.
const LEAST_COST: f64 = 0.000_01;

/// The nodes to launch, and which pods go on each.
#[derive(Default)]
pub(super) struct Order {
    pub nodes: Vec<OrderedNode>,
    /// By item, the node of each of its pods, next last.
    pub seats: Vec<Vec<usize>>,
    /// By assignment, unless it has a host.
    pub items: Vec<Option<usize>>,
}

impl Order {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }
}

#[derive(Clone)]
pub(super) struct OrderedNode {
    pub template: usize,
    pub offering: usize,
    pub menus: Rc<[usize]>,
    pub load: Rc<[i64]>,
}

/// Pods that can change places in any packing.
struct Want<'l> {
    launch: &'l Launch,
    bounds: Vec<Bound>,
    pods: u32,
}

fn bin(price: Price, room: &[i64], menus: FixedBitSet) -> Bin {
    Bin { cost: price.dollars().max(LEAST_COST), room: floats(room), menus }
}

fn floats(amounts: &[i64]) -> Vec<f64> {
    amounts.iter().map(|amount| *amount as f64).collect()
}

impl Scheduler<'_> {
    /// By class, what one of these pods would cost an hour if all were packed on ideal new nodes.
    /// It is zero for a pod that no pool would launch.
    pub fn appraise(&self, pods: impl Iterator<Item = usize>) -> Vec<f64> {
        let (classes, supply) = (&self.cluster.classes.all, &self.cluster.supply);
        let mut by_menu: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
        for (pods, index) in pods.sorted_unstable().dedup_with_count() {
            let class = &classes[index];
            if let Some(offer) =
                supply.offer(class.reach, &class.request, &supply.places(class.reach, &[])[0])
            {
                by_menu.entry(offer.menu).or_default().push((index, pods));
            }
        }
        let mut values = vec![0.0; classes.len()];
        for (menu, members) in by_menu {
            let mut total = vec![0; self.cluster.classes.dimensions.len()];
            members.iter().for_each(|(class, pods)| add(&mut total, &classes[*class].request, *pods as i64));
            let bins = supply
                .shelves(&[menu])
                .iter()
                .map(|it| bin(it.price, &it.room, it.menus.clone()))
                .collect_vec();
            let prices = pack::resource_prices(bins.iter(), &floats(&total));
            members.iter().for_each(|(class, _)| {
                values[*class] = pack::dot(&prices, &floats(&classes[*class].request))
            });
        }
        values
    }

    pub(super) fn shop(
        &mut self,
        assignments: &[Assignment],
        allowance: Allowance,
    ) -> Result<Order, TooDear> {
        let (wants, items) = self.wants(assignments);
        let dearest = wants.iter().map(|want| want.launch.offer.price).max();
        match dearest.map(Price::dollars) {
            None => return Ok(Order::default()),
            Some(dollars) if dollars > allowance.dollars => return Err(TooDear(dollars)),
            Some(_) => {}
        }
        let parts = self.parts(&wants);
        if allowance.dollars.is_finite() {
            let least: f64 = parts.iter().map(|part| part.problem.lower_bound()).sum();
            if least > allowance.dollars {
                return Err(TooDear(least));
            }
        }

        let mut order = Order { nodes: Vec::new(), seats: vec![Vec::new(); wants.len()], items };
        for part in parts {
            let mut patterns =
                self.pack(&part, allowance.steps * part.wants.len() as u64 / wants.len() as u64);
            // If limits leave room for only some nodes, those with most pods are opened first.
            patterns.sort_by_key(|pattern| pattern.contents.iter().map(|(_, pods)| pods).sum::<u32>());
            for Pattern { bin, contents, copies } in patterns {
                let (template, offering) = part.sources[bin];
                let contents =
                    contents.into_iter().map(|(item, pods)| (part.wants[item], pods)).collect_vec();
                let mut load = vec![0; self.cluster.classes.dimensions.len()];
                contents
                    .iter()
                    .for_each(|(want, pods)| add(&mut load, &wants[*want].launch.request, i64::from(*pods)));
                let menus = contents
                    .iter()
                    .map(|(want, _)| wants[*want].launch.offer.menu)
                    .sorted_unstable()
                    .dedup()
                    .collect();
                let node = OrderedNode { template, offering, menus, load: load.into() };
                for node in std::iter::repeat_n(node, copies as usize) {
                    for &(want, pods) in &contents {
                        order.seats[want].extend(std::iter::repeat_n(order.nodes.len(), pods as usize));
                    }
                    order.nodes.push(node);
                }
            }
        }
        Ok(order)
    }

    /// The wants, and the want of each assignment.
    fn wants<'l>(&self, assignments: &'l [Assignment]) -> (Vec<Want<'l>>, Vec<Option<usize>>) {
        let classes = &self.cluster.classes.all;
        let launched = |it: &'l Assignment| {
            if let Target::New(launch) = &it.target { Some((it.class, launch)) } else { None }
        };

        // A rule matters only if it has an owner here, and enough pods match it to break it.
        let mut tallies = FxHashMap::default();
        for (class, _) in assignments.iter().filter_map(launched) {
            classes[class]
                .bounds
                .iter()
                .for_each(|bound| bound.record(tallies.entry(bound.rule).or_default(), 1));
        }
        let matters = |bound: &Bound| {
            tallies.get(&bound.rule).is_some_and(|it| it.owners > 0 && it.matching > bound.most)
        };

        let mut wants: Vec<Want> = Vec::new();
        let (mut by_class, mut by_content) = (FxHashMap::default(), FxHashMap::default());
        let mut want_of = |(class, launch): (usize, &'l Launch)| {
            let want =
                *by_class.entry((class, Rc::as_ptr(&launch.domains).cast::<()>())).or_insert_with(|| {
                    let bounds = classes[class].bounds.iter().copied().filter(matters).collect_vec();
                    *by_content.entry((launch.offer.menu, &launch.request, bounds.clone())).or_insert_with(
                        || {
                            wants.push(Want { launch, bounds, pods: 0 });
                            wants.len() - 1
                        },
                    )
                });
            wants[want].pods += 1;
            want
        };
        let items = assignments.iter().map(|assignment| launched(assignment).map(&mut want_of)).collect();
        (wants, items)
    }

    fn parts(&mut self, wants: &[Want]) -> Vec<Part> {
        let menus = wants.iter().map(|want| want.launch.offer.menu).sorted_unstable().dedup().collect_vec();
        let shelves = self.cluster.supply.shelves(&menus);
        self.spent += 16 * (wants.len() + shelves.len()) as u64;

        // Menus that share a shelf end up with one leader.
        let mut leaders = (0..menus.len()).collect_vec();
        for (a, b) in shelves.iter().flat_map(|shelf| shelf.menus.ones().tuple_windows()) {
            let (kept, merged) = (leaders[a], leaders[b]);
            if kept != merged {
                leaders.iter_mut().filter(|leader| **leader == merged).for_each(|leader| *leader = kept);
            }
        }
        let mut parts = menus.iter().map(|_| Part::default()).collect_vec();
        for shelf in shelves.iter() {
            let part = &mut parts[leaders[shelf.menus.minimum().unwrap_or(0)]];
            part.problem.bins.push(bin(shelf.price, &shelf.room, shelf.menus.clone()));
            part.sources.push((shelf.template, shelf.offering));
        }

        let mut rules = vec![Interner::default(); menus.len()];
        for (want, Want { launch, bounds, pods }) in wants.iter().enumerate() {
            let offer = launch.offer;
            let menu = menus.partition_point(|menu| *menu < offer.menu);
            let (part, rules) = (&mut parts[leaders[menu]], &mut rules[leaders[menu]]);
            let bounds = bounds
                .iter()
                .map(|bound| Bound { rule: rules.insert_full(bound.rule).0, ..*bound })
                .collect();
            let item = Item { request: floats(&launch.request), count: *pods, menu, bounds };
            // `minValues` can shrink every bin below a pod that does fit a node alone.
            if !part.problem.bins.iter().rev().any(|bin| bin.takes(&item)) {
                let own = bin(offer.price, &launch.request, FixedBitSet::from_iter([menu]));
                let at = part.problem.bins.partition_point(|bin| bin.cost <= own.cost);
                part.problem.bins.insert(at, own);
                part.sources.insert(at, (offer.template, offer.offering));
            }
            part.problem.rules = rules.len();
            part.problem.items.push(item);
            part.wants.push(want);
        }
        parts.retain(|part| !part.wants.is_empty());
        parts
    }
}
