//! What a pool can launch: the provider's catalogue, corrected by overlays, by what real nodes
//! showed and by what is sold out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_planner::Catalog;
use tenon_provider_api::{InstanceType, Offering, Price, ResolvedClass, SmolStr, labels};

use super::Engine;
use crate::state::{Claim, Pool};

type Types = Arc<[Arc<InstanceType>]>;

/// How much dearer a doubted offering looks to the planner. No spot discount is this deep.
const DOUBT_MARKUP: u64 = 20;

/// Corrected catalogues by class, and by pool too if there are overlays, which can match on it.
#[derive(Default)]
pub struct Catalogs(RefCell<BTreeMap<(SmolStr, Option<SmolStr>), Types>>);

fn position(types: &[Arc<InstanceType>], name: &str) -> Option<usize> {
    types.binary_search_by(|held| held.name.as_str().cmp(name)).ok()
}

impl Engine {
    pub(super) fn catalogs_changed(&mut self) {
        self.catalogs.0.get_mut().clear();
        self.plan_soon();
        self.consider_disruption();
    }

    pub(super) fn lift_sold_out_marks(&mut self) {
        if self.sold_out.lift(self.now) {
            self.catalogs.0.get_mut().clear();
        }
    }

    /// In order of name. Types that need no correction are shared with the provider's catalogue.
    pub(super) fn corrected_types(&self, class: &ResolvedClass, pool: Option<&Arc<Pool>>) -> Types {
        let pool = pool.filter(|_| !self.cluster.overlays.is_empty());
        let key = (class.name.clone(), pool.map(|pool| pool.meta.name.clone()));
        let correct = || {
            let mut types = class.instance_types.clone();
            types.sort_by(|one, other| one.name.cmp(&other.name));
            if let Some(pool) = pool {
                self.apply_overlays(pool, &mut types);
            }
            self.apply_learned(class, &mut types);
            self.apply_sold_out(&class.name, &mut types);
            types.into()
        };
        Arc::clone(self.catalogs.0.borrow_mut().entry(key).or_insert_with(correct))
    }

    fn apply_sold_out(&self, class: &str, types: &mut [Arc<InstanceType>]) {
        for (scope, cause) in self.sold_out.active() {
            let named: Vec<_> =
                scope.instance_types.iter().filter_map(|name| position(types, name)).collect();
            let all = 0..if scope.instance_types.is_empty() { types.len() } else { 0 };
            for index in named.into_iter().chain(all) {
                let instance_type = Arc::make_mut(&mut types[index]);
                for offering in &mut instance_type.offerings {
                    if scope.covers(class, &instance_type.name, &offering.labels) {
                        offering.unavailable.get_or_insert_with(|| Arc::clone(cause));
                    }
                }
            }
        }
    }

    /// A shortage of some device casts no doubt on the types that lack it.
    fn apply_doubts(&self, types: &mut [Arc<InstanceType>]) {
        for (place, failed) in self.sold_out.doubted() {
            let mut failed = failed.into_iter().filter_map(|name| position(types, name)).map(|at| &types[at]);
            let Some(mut common) = failed.next().map(|held| held.allocatable.clone()) else { continue };
            for held in failed {
                common = common.iter().filter(|(name, _)| held.allocatable.get(name) > 0).collect();
            }
            let is_alike = |held: &InstanceType| {
                common.iter().all(|(name, amount)| amount == 0 || held.allocatable.get(name) > 0)
            };
            for held in types.iter_mut().filter(|held| is_alike(held)) {
                for offering in &mut Arc::make_mut(held).offerings {
                    if labels::include(&offering.labels, place) {
                        offering.price = offering.price * DOUBT_MARKUP;
                    }
                }
            }
        }
    }

    /// The catalogue for planning, in which every claim that may take a finite offering has taken it.
    pub(super) fn planning_catalog(&self, pool: &Arc<Pool>) -> Result<Catalog, String> {
        if let Some(problem) = self.pool_problem(pool) {
            return Err(problem);
        }
        let class = self.usable_class(pool.class()).map_err(|unusable| unusable.notice().message.clone())?;
        let mut instance_types = self.corrected_types(class, Some(pool)).to_vec();
        self.count_down(&class.name, &mut instance_types, true);
        self.apply_doubts(&mut instance_types);
        Ok(Catalog { instance_types, surcharge: class.surcharge, label_choices: class.label_choices.clone() })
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
