//! The first thing that stops each pool from launching a node for a pod.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use tenon_provider_api::{Operator, Price, Requirement, SmolStr, labels};

use super::custom_labels::CustomLabels;
use super::stock::{usage, within};
use super::{Place, Source, Supply, exists};
use crate::amounts::coverage;
use crate::classes::Class;
use crate::reach::Reach;
use crate::{Cause, Why};

/// Picks, among the places where a pool could launch, those that the pod's topology rules allow.
pub(crate) type Judge<'j> = dyn FnMut(&[&Place]) -> Result<Vec<usize>, Cause> + 'j;

impl Supply<'_> {
    pub fn diagnose(&self, class: &Class, judge: &mut Judge) -> Why {
        let reach = &self.classes.reaches[class.reach];
        let shuns_pools =
            |it: &Requirement| it.key == labels::NODE_POOL && it.operator == Operator::DoesNotExist;
        if (0..reach.term_count()).all(|term| reach.requirements(term).any(shuns_pools)) {
            return Why::OptedOut;
        }
        let mut causes = Vec::new();
        for (_, templates) in
            &self.tiers.iter().flatten().chunk_by(|&&template| self.templates[template].pool)
        {
            let templates = templates.copied().collect_vec();
            let each = templates
                .iter()
                .map(|&template| self.first_cause(class, template, judge).err().unwrap_or(Cause::Conflict));
            let nearest = each.min_by_key(|cause| Reverse(cause.nearness()));
            causes.extend(nearest.map(|cause| (self.pool(templates[0]).name.clone(), cause)));
        }
        causes.sort_by_key(|(_, cause)| Reverse(cause.nearness()));
        if causes.is_empty() { Why::NoPool } else { Why::Pools(causes) }
    }

    fn first_cause(&self, class: &Class, template: usize, judge: &mut Judge) -> Result<(), Cause> {
        let (pool, index, reach) =
            (self.pool(template), self.index(template), &self.classes.reaches[class.reach]);
        if let Some(taint) = reach.untolerated(&pool.taints) {
            return Err(Cause::Taint(taint.clone()));
        }
        let Some(reachable) = self.reachable(class.reach, template, None) else {
            let each =
                (0..reach.term_count()).filter_map(|term| self.check_labels(reach, template, term).err());
            return Err(each.min_by_key(|cause| Reverse(cause.nearness())).unwrap_or(Cause::Conflict));
        };
        let mut fitting = FixedBitSet::clone(&reachable);
        self.keep_holding(template, &mut fitting, &class.request);
        if fitting.is_clear() {
            return Err(self.nearest_miss(template, &reachable, &class.request));
        }

        let places = self.places(class.reach, if class.sequenced { &class.keys } else { &[] });
        let in_place = |place| {
            let mut there = fitting.clone();
            self.narrow_to_place(template, &mut there, place).then_some((place, there))
        };
        let (places, parts): (Vec<&Place>, Vec<FixedBitSet>) = places.iter().filter_map(in_place).unzip();
        let allowed = judge(&places)?;
        let mut fitting = index.nothing();
        allowed.iter().for_each(|at| fitting.union_with(&parts[*at]));

        let mut in_stock = self.in_stock(self.templates[template].pool);
        in_stock.intersect_with(&fitting);
        let launchable = &in_stock & self.launchable(template);
        if launchable.is_clear()
            && let Some(cause) = self.best_is_unavailable(template, &fitting, &in_stock)
        {
            return Err(cause);
        }
        self.check_span(template, &in_stock, &class.request)?;
        if launchable.is_clear() || self.check_span(template, &launchable, &class.request).is_err() {
            in_stock.difference_with(&launchable);
            return Err(self.tightest_limit(template, &in_stock));
        }
        parts.iter().try_for_each(|part| self.check_span(template, &(part & &launchable), &class.request))
    }

    /// Why the offering that the pod would otherwise get cannot be had, unless a limit stops it anyway.
    fn best_is_unavailable(
        &self,
        template: usize,
        fitting: &FixedBitSet,
        in_stock: &FixedBitSet,
    ) -> Option<Cause> {
        let (index, passing) = (self.index(template), &self.pool(template).catalog.as_ref().ok()?.passing);
        let cause = |at: usize| index.offerings[at].offering.unavailable.as_ref();
        let is_an_option = |at: usize| cause(at).is_none_or(|cause| passing.contains(cause));
        let keeps_limits = |at: usize| within(self.limits(template), &index.type_of(at).capacity);
        let best = fitting.ones().min_by_key(|&at| {
            let price = index.offerings[at].offering.price;
            (!is_an_option(at), !keeps_limits(at), price == Price::ZERO, price)
        })?;
        let only_limits_matter = in_stock[best] || !keeps_limits(best) && !in_stock.is_clear();
        (!only_limits_matter).then(|| Cause::Unavailable {
            instance_type: index.type_of(best).name.clone(),
            offerings: fitting.count_ones(..),
            cause: cause(best).cloned().unwrap_or_else(|| "none is left".into()),
            passing: cause(best).is_some() && is_an_option(best),
        })
    }

    /// Follows one alternative of a reach, step by step.
    fn check_labels(&self, reach: &Reach, template: usize, term: usize) -> Result<(), Cause> {
        let pool = self.pool(template);
        let unmet = |requirement: &Requirement, offered| Cause::Requirement {
            requirement: requirement.clone(),
            offered,
        };
        // What the pool itself states is known even when its class is not ready.
        for requirement in reach.requirements(term) {
            let stated = |it: &&Requirement| it.key == requirement.key && it.operator == Operator::In;
            match (self.source(template, &requirement.key), pool.requirements.iter().find(stated)) {
                (Source::Fixed(value), _) if !requirement.allows(value) => {
                    let custom = CustomLabels::of(pool, &self.snapshot.vocabulary).offered(&requirement.key);
                    let value = value.filter(|value| *value != super::NEW_NAME).map(SmolStr::new);
                    return Err(unmet(requirement, custom.unwrap_or_else(|| value.into_iter().collect())));
                }
                (_, Some(stated)) if !stated.values.iter().any(|value| requirement.allows(Some(value))) => {
                    return Err(unmet(requirement, stated.values.clone()));
                }
                _ => {}
            }
        }
        pool.catalog.as_ref().map_err(|cause| Cause::NotReady(cause.clone()))?;

        let mut offerings =
            self.check_pool(template).map_err(|requirement| Cause::NoInstanceTypes { requirement })?;
        let narrow = |offerings: &mut FixedBitSet, requirement: &Requirement| {
            let before = offerings.clone();
            let offered = || self.values(template, before.ones(), &requirement.key).into_iter().flatten();
            let offered =
                || offered().filter(|value| *value != super::NEW_NAME).map(SmolStr::new).sorted().collect();
            if self.narrow(template, offerings, requirement) { Ok(()) } else { Err(offered()) }
        };
        for requirement in reach.requirements(term) {
            narrow(&mut offerings, requirement).map_err(|offered| unmet(requirement, offered))?;
        }
        for terms in reach.volumes {
            let mut before = offerings.clone();
            if !self.narrow_to_any(template, &mut offerings, terms) {
                for requirement in terms.iter().take(1).flatten() {
                    narrow(&mut before, requirement)
                        .map_err(|offered| Cause::Volume { requirement: requirement.clone(), offered })?;
                }
            }
        }
        for key in &reach.labels {
            narrow(&mut offerings, &exists(key))
                .map_err(|_| Cause::TopologyKey { key: SmolStr::new(key) })?;
        }
        for &daemon in &reach.without_daemons {
            self.running(daemon, template).inspect(|running| offerings.difference_with(running));
            if offerings.is_clear() {
                let daemon_set =
                    self.classes.all[daemon].example.shape.daemon_set.clone().unwrap_or_default();
                return Err(Cause::Daemon { daemon_set });
            }
        }
        Ok(())
    }

    fn nearest_miss(&self, template: usize, offerings: &FixedBitSet, request: &[i64]) -> Cause {
        // A node's whole allocatable against the pod and the daemons together.
        let compare = |at: usize| {
            let with_daemons = |amounts: &[i64]| {
                amounts.iter().zip(self.overhead(template, at)).map(|(a, b)| a + b).collect_vec()
            };
            (with_daemons(self.room(template, at)), with_daemons(request))
        };
        let nearness = |at: &usize| {
            let (allocatable, needed) = compare(*at);
            let short = allocatable.iter().zip(&needed).filter(|(has, needs)| has < needs).count();
            (Reverse(short), coverage(&allocatable, &needed).to_bits(), Reverse(self.price(template, *at)))
        };
        let Some(nearest) = self.one_per_size(template, offerings).into_iter().max_by_key(nearness) else {
            return Cause::Conflict;
        };
        let (allocatable, needed) = compare(nearest);
        let covered = |at: &usize| coverage(&allocatable[*at..=*at], &needed[*at..=*at]).to_bits();
        let shortest = (0..request.len()).min_by_key(covered).unwrap_or(0);
        Cause::TooLarge {
            instance_type: self.instance_type(template, nearest).name.clone(),
            resource: self.classes.dimensions.name(shortest).clone(),
            requested: request[shortest],
            allocatable: allocatable[shortest],
            daemons: self.overhead(template, nearest)[shortest],
        }
    }

    /// The limit that stops the offering which comes nearest to keeping them all.
    fn tightest_limit(&self, template: usize, offerings: &FixedBitSet) -> Cause {
        let worst_limit = |at: usize| {
            let needs = |(resource, left): (_, i64)| {
                (usage(&self.instance_type(template, at).capacity, SmolStr::as_str(resource)), resource, left)
            };
            let exceeded =
                self.limits(template).iter().map(needs).filter(|(needed, _, left)| *needed > *left.max(&0));
            exceeded.min_by_key(|(needed, _, left)| (*left.max(&0) as f64 / *needed as f64).to_bits())
        };
        let each = self.one_per_size(template, offerings).into_iter().filter_map(worst_limit);
        let nearest = each.max_by_key(|(needed, _, left)| {
            ((*left.max(&0) as f64 / *needed as f64).to_bits(), Reverse(*needed))
        });
        nearest.map_or(Cause::Conflict, |(needed, resource, remaining)| Cause::Limit {
            resource: resource.clone(),
            remaining,
            needed,
        })
    }
}
