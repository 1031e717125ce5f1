//! What a pool can launch: the provider's catalogue, corrected by overlays, by what real nodes
//! showed and by what has failed lately.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_planner::Catalog;
use tenon_provider_api::{InstanceType, Offering, Price, ResolvedClass, SmolStr, labels};

use super::Engine;
use super::setbacks::Probe;
use crate::state::{Claim, Pool};

type Types = Arc<[Arc<InstanceType>]>;

/// Catalogues by class and pool.
#[derive(Default)]
struct Cache(RefCell<BTreeMap<(SmolStr, Option<SmolStr>), Types>>);

impl Cache {
    fn get(&self, class: &ResolvedClass, pool: Option<&Arc<Pool>>, make: impl FnOnce() -> Types) -> Types {
        let key = (class.name.clone(), pool.map(|pool| pool.meta.name.clone()));
        Arc::clone(self.0.borrow_mut().entry(key).or_insert_with(make))
    }
}

/// Most corrections hold for a whole class. They come first, so that its pools share those types, and
/// with them the planner's index.
#[derive(Default)]
pub struct Catalogs {
    of_classes: Cache,
    of_pools: Cache,
}

impl Catalogs {
    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

/// `types` are in order of name.
pub fn position(types: &[Arc<InstanceType>], name: &str) -> Option<usize> {
    types.binary_search_by(|held| held.name.as_str().cmp(name)).ok()
}

impl Engine {
    pub(super) fn catalogs_changed(&mut self) {
        self.catalogs.clear();
        self.plan_soon();
        self.consider_disruption();
    }

    /// In order of name. Types that need no correction are shared with the provider's catalogue.
    pub(super) fn corrected_types(&self, class: &ResolvedClass, pool: Option<&Arc<Pool>>) -> Types {
        self.catalogs.of_pools.get(class, pool, || {
            // An overlay can match on the pool.
            let overlaid = pool.filter(|_| !self.cluster.overlays.is_empty());
            let shared =
                self.catalogs.of_classes.get(class, overlaid, || self.of_class(class, overlaid, None));
            self.of_pool(class, pool, &shared, None)
        })
    }

    /// The same, with what a probe may try available.
    pub(super) fn types_for(
        &self,
        class: &ResolvedClass,
        pool: Option<&Arc<Pool>>,
        probe: Option<Probe>,
    ) -> Types {
        match probe {
            Some(_) => self.of_pool(class, pool, &self.of_class(class, pool, probe), probe),
            None => self.corrected_types(class, pool),
        }
    }

    fn of_class(&self, class: &ResolvedClass, pool: Option<&Arc<Pool>>, probe: Option<Probe>) -> Types {
        let mut types = class.instance_types.clone();
        types.sort_by(|one, other| one.name.cmp(&other.name));
        if let Some(pool) = pool {
            self.apply_overlays(pool, &mut types);
        }
        self.apply_learned_sizes(class, &mut types);
        self.setbacks.shortages.apply(&class.name, &mut types, probe);
        types.into()
    }

    fn of_pool(
        &self,
        class: &ResolvedClass,
        pool: Option<&Arc<Pool>>,
        shared: &Types,
        probe: Option<Probe>,
    ) -> Types {
        let Some(pool) = pool else { return Arc::clone(shared) };
        let mut types = shared.to_vec();
        self.apply_learned_resources(class, &pool.meta.name, &mut types);
        self.setbacks.apply_failed_nodes(&pool.meta.name, &mut types, probe);
        types.into()
    }

    /// The catalogue for planning, in which every claim that may take a finite offering has taken it.
    pub(super) fn planning_catalog(&self, pool: &Arc<Pool>, probe: Option<Probe>) -> Result<Catalog, String> {
        if let Some(problem) = self.pool_problem(pool) {
            return Err(problem);
        }
        let class = self.usable_class(pool.class()).map_err(|unusable| unusable.notice().message.clone())?;
        let mut instance_types = self.types_for(class, Some(pool), probe).to_vec();
        self.count_down(&class.name, &mut instance_types, true);
        Ok(Catalog {
            instance_types,
            surcharge: class.surcharge,
            label_choices: class.label_choices.clone(),
            passing: self.setbacks.causes(),
        })
    }

    /// Takes from finite offerings the launches that the provider had not seen when it counted.
    pub(super) fn count_down(&self, class: &SmolStr, types: &mut [Arc<InstanceType>], with_unlaunched: bool) {
        let is_finite =
            |held: &InstanceType| held.offerings.iter().any(|offering| offering.remaining.is_some());
        if !types.iter().any(|instance_type| is_finite(instance_type)) {
            return;
        }
        let counted_at = self.resolved_at(class).unwrap_or_default();
        for claim in self.claims_and_drafts().filter(|claim| claim.class() == class) {
            let memory = self.claims.get(&claim.meta.name);
            let taken = match (self.instance_of(claim), memory.and_then(|memory| memory.planned.as_ref())) {
                (Some(instance), _)
                    if memory.is_some_and(|memory| memory.launched_at >= Some(counted_at)) =>
                {
                    Some((&instance.instance_type, &instance.labels))
                }
                (None, Some(planned)) if with_unlaunched => {
                    Some((&planned.instance_type.name, &*planned.offering.labels))
                }
                _ => None,
            };
            let Some((name, labels)) = taken else { continue };
            let Some(instance_type) = types.iter_mut().find(|held| held.name == *name) else { continue };
            let Some(offering) =
                instance_type.offering_of(labels).filter(|held| held.remaining.is_some()).cloned()
            else {
                continue;
            };
            for held in Arc::make_mut(instance_type)
                .offerings
                .iter_mut()
                .filter(|held| held.labels == offering.labels)
            {
                held.remaining = held.remaining.map(|remaining| remaining.saturating_sub(1));
            }
        }
    }

    /// The type that a launched claim has, as corrected.
    pub(super) fn type_of(&self, claim: &Claim) -> Option<Arc<InstanceType>> {
        let launched = self.instance_of(claim).map(|instance| instance.instance_type.as_str());
        let name = launched.or_else(|| claim.meta.label(labels::INSTANCE_TYPE))?;
        let types = self.corrected_types(self.last_good_class(claim.class())?, self.cluster.pool_of(claim));
        position(&types, name).map(|index| Arc::clone(&types[index]))
    }

    pub(super) fn offering_of(&self, claim: &Claim) -> Option<Offering> {
        self.type_of(claim)?.offering_of(&claim.meta.labels).cloned()
    }

    /// What a launched claim costs, with its class's surcharge.
    pub fn price_of(&self, claim: &Claim) -> Option<Price> {
        Some(self.offering_of(claim)?.price + self.last_good_class(claim.class())?.surcharge)
    }
}
