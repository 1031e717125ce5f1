//! The zones, instance types and prices of one world.

mod embedded;
mod instance_type;
mod offering;

use std::sync::Arc;

pub use self::{
    instance_type::{Accelerator, InstanceType},
    offering::{Label, Offering, Requirement},
};
use crate::{CapacityType, World, error::suggestion, glob, state::ids::stable_hash, world::Price};

#[derive(Clone, Debug)]
pub(crate) struct Zone {
    pub name: String,
    pub id: String,
}

/// An instance type and where it is offered.
pub(crate) struct Listing {
    pub kind: Arc<InstanceType>,
    /// A bit for each of the catalogue's zones.
    zones: u64,
}

pub(crate) struct Catalog {
    pub zones: Vec<Zone>,
    /// Sorted by name.
    pub listings: Vec<Listing>,
    prices: Vec<Price>,
}

impl Catalog {
    pub const MAX_ZONES: usize = u64::BITS as usize;

    pub fn new(world: &World) -> Result<Self, String> {
        let real = embedded::zones(&world.region);
        let names = zone_names(world);
        if names.len() > Self::MAX_ZONES {
            return Err(format!("zones: at most {} are allowed", Self::MAX_ZONES));
        }
        let known: Vec<_> = names.iter().map(|name| real.iter().find(|zone| zone.name == name)).collect();
        let mask = |offers: &dyn Fn(usize) -> bool| {
            (0..names.len()).filter(|&zone| offers(zone)).fold(0, |mask, zone| mask | 1 << zone)
        };

        let everything = ["*".to_owned()];
        let default_patterns = if world.instance_types.is_empty() { &everything[..] } else { &[] };
        let patterns = world.catalog.as_deref().unwrap_or(default_patterns);
        let mut listings = Vec::new();
        if !patterns.is_empty() {
            for (index, kind) in embedded::TYPES.iter().enumerate() {
                let zones = mask(&|zone| known[zone].is_none_or(|zone| zone.offers(index)));
                let wanted = patterns.iter().any(|pattern| glob::matches(pattern, &kind.name));
                if wanted && zones != 0 && world.instance_types.iter().all(|own| own.name != kind.name) {
                    listings.push(Listing { kind: kind.clone(), zones });
                }
            }
        }
        for own in &world.instance_types {
            let zones = mask(&|zone| own.zones.as_ref().is_none_or(|listed| listed.contains(&names[zone])));
            listings.push(Listing { kind: Arc::new(own.clone()), zones });
        }
        listings.sort_by(|a, b| a.kind.name.cmp(&b.kind.name));

        let zones = names.iter().enumerate().map(|(index, name)| {
            let mut subnets = world.subnets.iter().flatten().filter(|subnet| subnet.zone == *name);
            let id = subnets.find_map(|subnet| subnet.zone_id.clone());
            let usual = known[index].map(|zone| zone.id.to_owned()).filter(|id| !id.is_empty());
            let invented = || format!("{}-az{}", region_code(&world.region), real.len() + index + 1);
            Zone { name: name.clone(), id: id.or(usual).unwrap_or_else(invented) }
        });
        Ok(Self { zones: zones.collect(), listings, prices: world.prices.clone() })
    }

    pub fn types(&self) -> impl Iterator<Item = &Arc<InstanceType>> {
        self.listings.iter().map(|listing| &listing.kind)
    }

    pub fn listing(&self, name: &str) -> Option<&Listing> {
        let index = self.listings.binary_search_by(|listing| listing.kind.name.as_str().cmp(name)).ok()?;
        Some(&self.listings[index])
    }

    pub fn zone(&self, name: &str) -> Option<&Zone> {
        self.zones.iter().find(|zone| zone.name == name)
    }

    pub fn zone_id(&self, name: &str) -> &str {
        self.zone(name).map_or("", |zone| &zone.id)
    }

    pub fn zones_offering<'a>(&'a self, listing: &'a Listing) -> impl Iterator<Item = &'a Zone> {
        self.zones
            .iter()
            .enumerate()
            .filter(|(index, _)| listing.zones >> index & 1 == 1)
            .map(|(_, zone)| zone)
    }

    /// Each type in each zone that has it, on demand and as spot where it is sold so.
    pub fn offerings(&self) -> impl Iterator<Item = Offering> {
        self.listings.iter().flat_map(move |listing| {
            let kind = &listing.kind;
            let sold_as =
                [kind.on_demand.then_some(CapacityType::OnDemand), kind.spot.then_some(CapacityType::Spot)];
            self.zones_offering(listing).flat_map(move |zone| {
                sold_as.into_iter().flatten().map(move |capacity_type| Offering {
                    instance_type: kind.clone(),
                    zone: zone.name.clone(),
                    capacity_type,
                })
            })
        })
    }

    /// A complaint if either pattern matches nothing in this world.
    pub fn unmatched(&self, zone: Option<&str>, instance_type: Option<&str>) -> Option<String> {
        let zones = || self.zones.iter().map(|zone| zone.name.as_str());
        let types = || self.types().map(|kind| kind.name.as_str());
        if let Some(zone) = zone.filter(|pattern| !zones().any(|name| glob::matches(pattern, name))) {
            return Some(format!(
                "no zone matches `{zone}` (there are {})",
                zones().collect::<Vec<_>>().join(", ")
            ));
        }
        let unknown = instance_type.filter(|pattern| !types().any(|name| glob::matches(pattern, name)))?;
        Some(format!("no instance type matches `{unknown}`{}", suggestion(unknown, types())))
    }

    /// US dollars an hour, before faults. A spot price is invented: a share of the on-demand price that
    /// is fixed for each type and zone.
    pub fn price(&self, kind: &InstanceType, zone: &str, capacity_type: CapacityType) -> Option<f64> {
        let rules = || self.prices.iter().filter(|rule| glob::allows(&rule.instance_type, &kind.name));
        let apply =
            |price: Option<f64>, rule: &Price| Some(rule.per_hour.or(price)? * rule.factor.unwrap_or(1.0));
        let is_for = |rule: &Price, wanted| match (rule.capacity_type, &rule.zone) {
            (None, Some(_)) => wanted == Some(CapacityType::Spot),
            (given, _) => given == wanted,
        };
        let base = rules().filter(|rule| is_for(rule, None)).fold(kind.price, apply);
        if capacity_type != CapacityType::Spot {
            return rules().filter(|rule| is_for(rule, Some(CapacityType::OnDemand))).fold(base, apply);
        }
        let share = 0.28 + (stable_hash(&[&kind.name, zone]) % 2000) as f64 / 10_000.0;
        rules()
            .filter(|rule| is_for(rule, Some(CapacityType::Spot)) && glob::allows(&rule.zone, zone))
            .fold(base.map(|price| price * share), apply)
    }
}

/// The listed zones; or else the region's, and any other that a subnet is in.
pub(crate) fn zone_names(world: &World) -> Vec<String> {
    if let Some(zones) = &world.zones {
        return zones.clone();
    }
    let mut names: Vec<String> = embedded::zones(&world.region).iter().map(|zone| zone.name.into()).collect();
    if names.is_empty() {
        names.extend(['a', 'b', 'c'].map(|letter| format!("{}{letter}", world.region)));
    }
    for subnet in world.subnets.iter().flatten() {
        if subnet.zone.starts_with(&world.region) && !names.contains(&subnet.zone) {
            names.push(subnet.zone.clone());
        }
    }
    names
}

/// The start of a region's zone ids: `use1` for `us-east-1`.
fn region_code(region: &str) -> String {
    let initials =
        [("north", "n"), ("south", "s"), ("east", "e"), ("west", "w"), ("central", "c"), ("-", "")];
    initials.iter().fold(region.into(), |code: String, (word, initial)| code.replace(word, initial))
}
