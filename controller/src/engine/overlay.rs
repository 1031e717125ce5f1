//! NodeOverlays: corrections to prices and extended resources.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_provider_api::{InstanceType, Notice, Offering, Price, Resources, SmolStr, labels};

use super::{Engine, Step, Task, WAIT};
use crate::api::NodeOverlaySpec;
use crate::api::keys::condition::VALIDATION_SUCCEEDED;
use crate::state::{Kind, Overlay, Pool};

fn sets_price(overlay: &NodeOverlaySpec) -> bool {
    overlay.price.is_some() || overlay.price_adjustment.is_some()
}

/// The overlay's price for an offering that costs `price`. `None` if it sets none.
fn overlaid_price(overlay: &NodeOverlaySpec, price: Price) -> Option<Price> {
    let dollars = match (&overlay.price, &overlay.price_adjustment) {
        (Some(absolute), _) => absolute.parse().ok()?,
        (None, Some(adjustment)) => match adjustment.strip_suffix('%') {
            Some(percent) => price.dollars() * (1.0 + percent.parse::<f64>().ok()? / 100.0),
            None => price.dollars() + adjustment.parse::<f64>().ok()?,
        },
        (None, None) => return None,
    };
    Some(Price::from_dollars(dollars))
}

fn applies(overlay: &Overlay, pool: &Pool, instance_type: &InstanceType, offering: &Offering) -> bool {
    overlay.spec.requirements.iter().all(|requirement| {
        let key = requirement.key.as_str();
        let from_pool = || match key {
            labels::NODE_POOL => Some(pool.meta.name.as_str()),
            _ => pool.spec.template.metadata.labels.get(key).map(SmolStr::as_str),
        };
        requirement.allows(instance_type.label(offering, key).or_else(from_pool))
    })
}

impl Engine {
    pub(super) fn overlays_changed(&mut self) {
        for overlay in self.cluster.overlays.keys() {
            self.agenda.wake(Task::Overlay(overlay.clone()));
        }
        self.catalogs_changed();
    }

    /// The overlays that apply, the strongest first, and the rest, each with the one that it lost to.
    fn sort_out_overlays(&self) -> (Vec<&Overlay>, BTreeMap<&SmolStr, &SmolStr>) {
        let mut overlays: Vec<&Overlay> = self.cluster.overlays.values().map(Arc::as_ref).collect();
        overlays.sort_by_key(|overlay| Reverse((overlay.spec.weight, &overlay.meta.name)));
        let (mut accepted, mut rejected) = (Vec::<&Overlay>::new(), BTreeMap::new());
        for overlay in overlays {
            match accepted.iter().find(|stronger| self.conflict(stronger, overlay)) {
                Some(winner) => _ = rejected.insert(&overlay.meta.name, &winner.meta.name),
                None => accepted.push(overlay),
            }
        }
        (accepted, rejected)
    }

    fn conflict(&self, one: &Overlay, other: &Overlay) -> bool {
        let both_price = sets_price(&one.spec) && sets_price(&other.spec);
        let same_resource =
            one.spec.capacity.iter().any(|(name, _)| other.spec.capacity.stated(name).is_some());
        let meet_in = |pool: &Arc<Pool>| {
            let mut types =
                self.last_good_class(pool.class()).into_iter().flat_map(|class| &class.instance_types);
            types.any(|held| {
                let meet_at =
                    |offering| applies(one, pool, held, offering) && applies(other, pool, held, offering);
                held.offerings.iter().any(meet_at)
            })
        };
        one.spec.weight == other.spec.weight && (both_price || same_resource) && self.our_pools().any(meet_in)
    }

    pub(super) fn apply_overlays(&self, pool: &Pool, types: &mut [Arc<InstanceType>]) {
        let (overlays, _) = self.sort_out_overlays();
        for instance_type in types {
            let listed = Arc::clone(instance_type);
            let mut added = Resources::new();
            for (index, offering) in listed.offerings.iter().enumerate() {
                // The weakest first, so that the strongest has the last word.
                for overlay in
                    overlays.iter().rev().filter(|overlay| applies(overlay, pool, &listed, offering))
                {
                    if let Some(price) = overlaid_price(&overlay.spec, offering.price) {
                        Arc::make_mut(instance_type).offerings[index].price = price;
                    }
                    overlay.spec.capacity.iter().for_each(|(name, amount)| added.set(name, amount));
                }
            }
            for (name, amount) in added.iter() {
                let instance_type = Arc::make_mut(instance_type);
                instance_type.capacity.set(name, amount);
                instance_type.allocatable.set(name, amount);
                if name.starts_with("hugepages-") {
                    instance_type.allocatable -= &[("memory", amount)].into_iter().collect();
                }
            }
        }
    }

    /// Whether overlays change the price, and the capacity, of any of these offerings.
    pub(super) fn overlays_touch(&self, pool: &Pool, instance_type: &InstanceType) -> (bool, bool) {
        let touching = |overlay: &&Arc<Overlay>| {
            instance_type.offerings.iter().any(|offering| applies(overlay, pool, instance_type, offering))
        };
        self.cluster.overlays.values().filter(touching).fold((false, false), |(price, capacity), overlay| {
            (price || sets_price(&overlay.spec), capacity || !overlay.spec.capacity.is_empty())
        })
    }

    pub(super) fn tend_overlay(&mut self, name: &SmolStr) -> Step {
        let Some(overlay) = self.cluster.overlays.get(name) else { return WAIT };
        let problem = self.sort_out_overlays().1.get(name).map(|winner| {
            let message = format!(
                "NodeOverlay {winner} has the same weight and sets the same thing; change one weight"
            );
            Notice::new("Conflict", message)
        });
        let mut status = overlay.status.clone();
        status.conditions.set_checked(VALIDATION_SUCCEEDED, problem.as_ref(), self.now);
        status.conditions.conclude(&[VALIDATION_SUCCEEDED], overlay.meta.generation, self.now);
        self.write_status(Kind::NodeOverlay, name, &overlay.status, &status)
    }
}
