//! What the pools can launch, and which of it each pod may use.
//!
//! Everything is worked out when it is first needed, so a lone pod pays for one pool.

mod custom_labels;
mod diagnose;
mod index;
mod menu;
mod min_values;
mod spec;
mod stock;

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_provider_api::{InstanceType, Labels, Operator, Price, Requirement, SmolStr, labels};

pub(crate) use index::Mask;
pub(crate) use menu::{Offer, Place};
pub(crate) use spec::{Choice, Leeway};

use crate::amounts::add;
use crate::classes::Classes;
use crate::{NODE_NAME_FIELD, NodeTerm, Pool, Snapshot};
use custom_labels::CustomLabels;
use index::{Column, Index};
use menu::Menus;
use stock::Stock;

/// Stands for the name of a node that does not exist yet. No selector can list it.
const NEW_NAME: &str = "(new)";

/// A pool with one value for each of its custom labels.
pub(crate) struct Template {
    pub pool: usize,
    pub labels: Labels,
    allowed: OnceCell<Mask>,
    sizes: OnceCell<Sizes>,
}

/// Runs of offerings that have the same type and the same daemons.
struct Sizes {
    runs: Vec<Range<usize>>,
    /// By offering.
    run_of: Vec<u32>,
    /// By run: what daemon pods request, and what they leave.
    overhead: Vec<i64>,
    room: Vec<i64>,
}

/// Where a new node's label comes from.
enum Source<'s, 'a> {
    Fixed(Option<&'s str>),
    Offering(Rc<Column<'a>>),
}

/// A reach, a template and a term.
type MaskKey = (usize, usize, Option<usize>);

pub(crate) struct Supply<'a> {
    snapshot: &'a Snapshot,
    classes: &'a Classes<'a>,
    pub templates: Vec<Template>,
    /// The templates that may launch, by falling weight. On a tie in price the earlier wins.
    tiers: Vec<Vec<usize>>,
    /// By pool: the first pool that has the same instance types, and that pool's index.
    indexes: Vec<(usize, OnceCell<Index<'a>>)>,
    masks: RefCell<FxHashMap<MaskKey, Option<Mask>>>,
    menus: RefCell<Menus>,
    stock: Stock<'a>,
    attach_limits: OnceCell<FxHashMap<(&'a str, Option<&'a str>), u32>>,
}

impl<'a> Supply<'a> {
    pub fn new(snapshot: &'a Snapshot, classes: &'a Classes<'a>) -> Self {
        let pools = &snapshot.pools;
        let same_types = |a: &Pool, b: &Pool| {
            types(a).len() == types(b).len() && types(a).iter().zip(types(b)).all(|(a, b)| Arc::ptr_eq(a, b))
        };
        let sharer =
            |at: usize| pools[..at].iter().position(|other| same_types(other, &pools[at])).unwrap_or(at);
        let mut supply = Self {
            snapshot,
            classes,
            templates: Vec::new(),
            tiers: Vec::new(),
            indexes: (0..pools.len()).map(|at| (sharer(at), OnceCell::new())).collect(),
            masks: RefCell::default(),
            menus: RefCell::default(),
            stock: Stock::new(pools),
            attach_limits: OnceCell::new(),
        };
        let ranked = (0..pools.len()).sorted_by_key(|&at| Reverse((pools[at].weight, &pools[at].name)));
        for (_, tier) in &ranked.chunk_by(|&at| pools[at].weight) {
            let first = supply.templates.len();
            for pool in tier {
                for labels in CustomLabels::of(&pools[pool], &snapshot.vocabulary).for_classes(classes) {
                    supply.add_template(pool, labels);
                }
            }
            supply.tiers.push((first..supply.templates.len()).collect());
        }
        supply
    }

    fn add_template(&mut self, pool: usize, labels: Labels) -> usize {
        self.templates.push(Template { pool, labels, allowed: OnceCell::new(), sizes: OnceCell::new() });
        self.templates.len() - 1
    }

    /// What a claim with these requirements may become, unless its pool no longer offers that.
    pub fn options_of_claim(&mut self, pool: &str, requirements: &[Requirement]) -> Option<(usize, Mask)> {
        let pool = self.snapshot.pools.iter().position(|known| known.name == pool)?;
        let labels =
            CustomLabels::of(&self.snapshot.pools[pool], &self.snapshot.vocabulary).for_claim(requirements);
        let known = self.templates.iter().position(|template| template.labels == labels);
        let template = known.unwrap_or_else(|| self.add_template(pool, labels));
        let mut options = FixedBitSet::clone(self.allowed(template));
        requirements
            .iter()
            .all(|it| self.narrow(template, &mut options, it))
            .then(|| (template, Rc::new(options)))
    }

    pub fn pool(&self, template: usize) -> &'a Pool {
        &self.snapshot.pools[self.templates[template].pool]
    }

    fn pool_index(&self, pool: usize) -> &Index<'a> {
        self.indexes[self.indexes[pool].0].1.get_or_init(|| Index::new(types(&self.snapshot.pools[pool])))
    }

    fn index(&self, template: usize) -> &Index<'a> {
        self.pool_index(self.templates[template].pool)
    }

    pub fn instance_type(&self, template: usize, offering: usize) -> &'a Arc<InstanceType> {
        self.index(template).type_of(offering)
    }

    /// With the class's surcharge.
    pub fn price(&self, template: usize, offering: usize) -> Price {
        let surcharge = self.pool(template).catalog.as_ref().map_or(Price::ZERO, |catalog| catalog.surcharge);
        self.index(template).offerings[offering].offering.price + surcharge
    }

    fn source(&self, template: usize, key: &str) -> Source<'_, 'a> {
        let vocabulary = &self.snapshot.vocabulary;
        let (fixed, canonical) = (&self.templates[template].labels, vocabulary.canonical(key));
        match (fixed.get(key).or_else(|| fixed.get(canonical)), canonical) {
            (Some(value), _) => Source::Fixed(Some(value)),
            (None, labels::HOSTNAME | NODE_NAME_FIELD) => Source::Fixed(Some(NEW_NAME)),
            (None, labels::REGISTERED | labels::INITIALIZED) => Source::Fixed(Some("true")),
            (None, key) if vocabulary.well_known.contains(key) => {
                Source::Offering(self.index(template).column(key))
            }
            (None, _) => Source::Fixed(None),
        }
    }

    /// The values that a label takes over some offerings.
    pub fn values(
        &self,
        template: usize,
        offerings: impl Iterator<Item = usize>,
        key: &str,
    ) -> Vec<Option<&str>> {
        match self.source(template, key) {
            Source::Fixed(value) => vec![value],
            Source::Offering(column) => {
                offerings.map(|at| column.ids[at]).unique().map(|id| column.values[id as usize]).collect()
            }
        }
    }

    /// Keeps the offerings that meet `requirement`, and says whether any are left.
    fn narrow(&self, template: usize, offerings: &mut FixedBitSet, requirement: &Requirement) -> bool {
        match self.source(template, &requirement.key) {
            Source::Fixed(value) if requirement.allows(value) => {}
            Source::Fixed(_) => offerings.clear(),
            Source::Offering(_) => {
                let key = self.snapshot.vocabulary.canonical(&requirement.key);
                offerings.intersect_with(&self.index(template).meeting(requirement, key));
            }
        }
        !offerings.is_clear()
    }

    fn narrow_to_any(&self, template: usize, offerings: &mut FixedBitSet, terms: &[NodeTerm]) -> bool {
        let mut any = self.index(template).nothing();
        for term in terms {
            let mut meeting = offerings.clone();
            if term.iter().all(|requirement| self.narrow(template, &mut meeting, requirement)) {
                any.union_with(&meeting);
            }
        }
        *offerings = any;
        !offerings.is_clear()
    }

    /// The offerings that the pool allows, or the requirement that leaves none.
    fn check_pool(&self, template: usize) -> Result<FixedBitSet, Option<Requirement>> {
        let (pool, index, vocabulary) =
            (self.pool(template), self.index(template), &self.snapshot.vocabulary);
        let mut allowed = index.everything();
        if allowed.is_clear() {
            return Err(None);
        }
        // A pool's label on a key that instance types define selects among them.
        for (key, value) in &pool.labels {
            let key = vocabulary.canonical(key);
            if vocabulary.well_known.contains(key) && index.column(key).values.iter().any(Option::is_some) {
                let requirement = Requirement::new(key, Operator::In, [value]);
                allowed.intersect_with(&index.meeting(&requirement, key));
                if allowed.is_clear() {
                    return Err(Some(requirement));
                }
            }
        }
        match pool.requirements.iter().find(|requirement| !self.narrow(template, &mut allowed, requirement)) {
            Some(requirement) => Err(Some(requirement.clone())),
            None => Ok(allowed),
        }
    }

    fn allowed(&self, template: usize) -> &Mask {
        let check = || self.check_pool(template).unwrap_or_else(|_| self.index(template).nothing());
        self.templates[template].allowed.get_or_init(|| Rc::new(check()))
    }

    /// The offerings, available or not, that a reach allows by one of its terms, or by any.
    pub fn reachable(&self, reach: usize, template: usize, term: Option<usize>) -> Option<Mask> {
        let term = term.filter(|_| self.classes.reaches[reach].terms.len() > 1);
        if let Some(known) = self.masks.borrow().get(&(reach, template, term)) {
            return known.clone();
        }
        let mask = self.find_reachable(reach, template, term).map(Rc::new);
        self.masks.borrow_mut().insert((reach, template, term), mask.clone());
        mask
    }

    fn find_reachable(&self, reach: usize, template: usize, term: Option<usize>) -> Option<FixedBitSet> {
        let reach = &self.classes.reaches[reach];
        let fixed = &self.templates[template].labels;
        let contradicted = |it: &Requirement| fixed.get(&it.key).is_some_and(|value| !it.allows(Some(value)));
        if reach.untolerated(&self.pool(template).taints).is_some() || reach.selector.iter().any(contradicted)
        {
            return None;
        }
        let mut mask = FixedBitSet::clone(self.allowed(template));
        let terms = term.map_or(reach.terms, |term| &reach.terms[term..=term]);
        let mut plain = reach.selector.iter().chain(reach.preferred.into_iter().flatten());
        let reached = plain.all(|requirement| self.narrow(template, &mut mask, requirement))
            && (terms.is_empty() || self.narrow_to_any(template, &mut mask, terms))
            && reach.volumes.iter().all(|terms| self.narrow_to_any(template, &mut mask, terms))
            && reach.labels.iter().all(|key| self.narrow(template, &mut mask, &exists(key)));
        if !reached {
            return None;
        }
        for &daemon in &reach.with_daemons {
            mask.intersect_with(&*self.running(daemon, template)?);
        }
        for running in reach.without_daemons.iter().filter_map(|&daemon| self.running(daemon, template)) {
            mask.difference_with(&running);
        }
        (!mask.is_clear()).then_some(mask)
    }

    /// The offerings whose nodes would run a daemon.
    fn running(&self, daemon: usize, template: usize) -> Option<Mask> {
        self.reachable(self.classes.all[daemon].reach, template, None)
    }

    /// The most volumes of a driver that a node without a CSINode will attach: the lower of what its
    /// type states and what nodes of its type report, or else the least that any node reports.
    pub fn expected_attach_limit(
        &self,
        driver: &str,
        instance_type: Option<&str>,
        stated: Option<i64>,
    ) -> Option<i64> {
        let seen = self.attach_limits.get_or_init(|| {
            let mut seen = FxHashMap::default();
            for node in &self.snapshot.nodes {
                let types = [node.labels.get(labels::INSTANCE_TYPE).map(SmolStr::as_str), None];
                for ((driver, &limit), of_type) in node.attach_limits.iter().cartesian_product(types) {
                    seen.entry((driver.as_str(), of_type))
                        .and_modify(|it: &mut u32| *it = limit.min(*it))
                        .or_insert(limit);
                }
            }
            seen
        });
        let reported = |of_type| seen.get(&(driver, of_type)).copied().map(i64::from);
        let by_type = instance_type.and_then(|name| reported(Some(name)));
        stated.into_iter().chain(by_type).min().or_else(|| reported(None))
    }

    fn sizes(&self, template: usize) -> &Sizes {
        self.templates[template].sizes.get_or_init(|| {
            let (index, allowed, dimensions) =
                (self.index(template), self.allowed(template), &self.classes.dimensions);
            let mut everywhere = vec![0; dimensions.len()];
            let mut in_places = Vec::new();
            for (daemon, class) in self.classes.all[..self.classes.daemons].iter().enumerate() {
                match self.running(daemon, template) {
                    Some(running) if running == *allowed => add(&mut everywhere, &class.request, 1),
                    Some(running) => in_places.push((running, &class.request)),
                    None => {}
                }
            }
            let run_of = vec![0; index.offerings.len()];
            let mut sizes = Sizes { runs: Vec::new(), run_of, overhead: Vec::new(), room: Vec::new() };
            for at in allowed.ones() {
                let continues = |run: &&mut Range<usize>| {
                    index.offerings[run.start].instance_type == index.offerings[at].instance_type
                        && in_places.iter().all(|(running, _)| running[run.start] == running[at])
                };
                if let Some(run) = sizes.runs.last_mut().filter(continues) {
                    run.end = at + 1;
                } else {
                    let (start, instance_type) = (sizes.room.len(), index.type_of(at));
                    sizes.runs.push(at..at + 1);
                    sizes.overhead.extend(&everywhere);
                    for (_, request) in in_places.iter().filter(|(running, _)| running[at]) {
                        add(&mut sizes.overhead[start..], request, 1);
                    }
                    dimensions.push_room(&mut sizes.room, &instance_type.allocatable, |driver, stated| {
                        self.expected_attach_limit(driver, Some(&instance_type.name), stated)
                    });
                    add(&mut sizes.room[start..], &sizes.overhead[start..], -1);
                }
                sizes.run_of[at] = sizes.runs.len() as u32 - 1;
            }
            sizes
        })
    }

    /// What a node of an offering that the pool allows has left after its daemon pods.
    pub fn room(&self, template: usize, offering: usize) -> &[i64] {
        let (sizes, length) = (self.sizes(template), self.classes.dimensions.len());
        &sizes.room[sizes.run_of[offering] as usize * length..][..length]
    }

    /// What its daemon pods request.
    pub fn overhead(&self, template: usize, offering: usize) -> &[i64] {
        let (sizes, length) = (self.sizes(template), self.classes.dimensions.len());
        &sizes.overhead[sizes.run_of[offering] as usize * length..][..length]
    }

    /// Keeps the offerings that have room for `load`.
    fn keep_holding(&self, template: usize, offerings: &mut FixedBitSet, load: &[i64]) {
        let sizes = self.sizes(template);
        for (run, room) in sizes.runs.iter().zip(sizes.room.chunks(load.len())) {
            if !crate::amounts::holds(room, load) {
                offerings.remove_range(run.clone());
            }
        }
    }
}

fn types(pool: &Pool) -> &[Arc<InstanceType>] {
    pool.catalog.as_ref().map_or(&[], |catalog| &catalog.instance_types)
}

fn exists(key: &str) -> Requirement {
    Requirement::new::<&str>(key, Operator::Exists, [])
}

/// The requirement that a label has just this value, or is absent.
fn pin(key: &str, value: Option<&str>) -> Requirement {
    Requirement::new(key, if value.is_some() { Operator::In } else { Operator::DoesNotExist }, value)
}
