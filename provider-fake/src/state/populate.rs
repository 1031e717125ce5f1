//! Checks a world, and turns it into resources.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use ipnet::Ipv4Net;
use jiff::Timestamp;

use super::{
    State,
    ids::stable_id,
    queues::Queue,
    resources::{self, Addresses, usable_addresses},
};
use crate::{World, api::policy::Policy, catalog::Catalog, error::suggestion, glob, world};

/// When the world's own resources were made: the start of 2026.
pub(super) const LONG_AGO: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// Reports every problem at once.
pub(super) fn validate(world: &World) -> Result<(Catalog, Option<Policy>), String> {
    let catalog = Catalog::new(world)?;
    let mut check = Checks { catalog: &catalog, problems: Vec::new() };
    check.names(world);
    check.types(world);
    check.places(world);
    let policy = world.policy.as_ref().and_then(|document| check.policy("policy", document));
    for role in world.roles.iter().flatten() {
        role.policy.as_ref().and_then(|document| check.policy(&format!("roles: {}", role.name), document));
    }
    let problems = check.problems;
    if problems.is_empty() { Ok((catalog, policy)) } else { Err(problems.join("; ")) }
}

struct Checks<'a> {
    catalog: &'a Catalog,
    problems: Vec<String>,
}

impl Checks<'_> {
    fn require(&mut self, holds: bool, complaint: std::fmt::Arguments) {
        if !holds {
            self.problems.push(complaint.to_string());
        }
    }

    fn policy(&mut self, field: &str, document: &serde_json::Value) -> Option<Policy> {
        Policy::parse(document).map_err(|problem| self.problems.push(format!("{field}: {problem}"))).ok()
    }

    fn unique(&mut self, field: &str, names: impl IntoIterator<Item = String>) {
        let mut seen = BTreeSet::new();
        for name in names {
            self.require(!seen.contains(&name), format_args!("{field}: `{name}` is listed twice"));
            seen.insert(name);
        }
    }

    fn known(&mut self, field: &str, zone: Option<&String>, instance_type: Option<&String>) {
        let problem = self.catalog.unmatched(zone.map(String::as_str), instance_type.map(String::as_str));
        self.problems.extend(problem.map(|problem| format!("{field}: {problem}")));
    }

    fn names(&mut self, world: &World) {
        let World { region, account, .. } = world;
        let is_label = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        self.require(is_label(region), format_args!("region: `{region}` is not a name such as us-east-1"));
        let digits = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
        self.require(digits, format_args!("account: `{account}` is not twelve digits"));
        self.require(!self.catalog.zones.is_empty(), format_args!("zones: at least one is needed"));
        for zone in world.zones.iter().flatten() {
            let inside = is_label(zone) && zone.starts_with(region.as_str());
            self.require(inside, format_args!("zones: `{zone}` is not in the region {region}"));
        }
        let cidr = &world.cluster.service_cidr;
        self.require(
            cidr.parse::<ipnet::IpNet>().is_ok(),
            format_args!("cluster.serviceCidr: `{cidr}` is not a CIDR"),
        );
        self.unique("zones", world.zones.iter().flatten().cloned());
        self.unique("instanceTypes", world.instance_types.iter().map(|kind| kind.name.clone()));
        self.unique("subnets", subnets(world).into_iter().map(|(id, _)| id));
        self.unique("securityGroups", groups(world).into_iter().map(|(id, _)| id));
        self.unique("images", images(world).into_iter().map(|(id, _)| id));
        self.unique("capacityReservations", reservations(world).into_iter().map(|(id, _)| id));
        self.unique("placementGroups", placement_groups(world).into_iter().map(|(id, _)| id));
        let roles = world.listed_roles();
        self.unique("roles", roles.iter().map(|role| role.name.clone()));
        for role in world.instance_profiles.iter().filter_map(|profile| profile.role.as_ref()) {
            let near = suggestion(role, roles.iter().map(|role| role.name.as_str()));
            let exists = roles.iter().any(|known| known.name == *role);
            self.require(exists, format_args!("instanceProfiles: there is no role `{role}`{near}"));
        }
    }

    fn types(&mut self, world: &World) {
        let is_amount = |amount: Option<f64>| amount.is_none_or(|amount| amount > 0.0 && amount < 1e6);
        for kind in &world.instance_types {
            let name = &kind.name;
            let named =
                name.contains('.') && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b));
            self.require(named, format_args!("instanceTypes: `{name}` is not a name such as m5.large"));
            let sized = (1..=1 << 16).contains(&kind.vcpus) && (1..=1 << 30).contains(&kind.memory_mib);
            self.require(
                sized,
                format_args!("instanceTypes: {name} needs plausible `vcpus` and `memoryMiB`"),
            );
            self.require(
                is_amount(kind.price),
                format_args!("instanceTypes: {name}: `price` must be above 0"),
            );
            self.require(
                !kind.network_cards.is_empty(),
                format_args!("instanceTypes: {name} has no network card"),
            );
            kind.zones.iter().flatten().for_each(|zone| self.known("instanceTypes", Some(zone), None));
        }
        world.catalog.iter().flatten().for_each(|pattern| self.known("catalog", None, Some(pattern)));
        for price in &world.prices {
            self.known("prices", price.zone.as_ref(), price.instance_type.as_ref());
            let one = price.per_hour.is_some() != price.factor.is_some()
                && is_amount(price.per_hour.or(price.factor));
            self.require(one, format_args!("prices: each needs either `perHour` or `factor`, above 0"));
            let regional = price.capacity_type.is_some_and(|kind| kind != crate::CapacityType::Spot);
            self.require(
                !regional || price.zone.is_none(),
                format_args!("prices: only spot prices differ by zone"),
            );
        }
        let overhead =
            world.nodes.memory_overhead_percent.is_none_or(|percent| (0.0..100.0).contains(&percent));
        self.require(overhead, format_args!("nodes.memoryOverheadPercent must be from 0 up to 100"));
    }

    fn places(&mut self, world: &World) {
        for pool in &world.pools {
            self.known("pools", pool.zone.as_ref(), pool.instance_type.as_ref());
        }
        for reservation in &world.capacity_reservations {
            self.known("capacityReservations", Some(&reservation.zone), Some(&reservation.instance_type));
        }
        for (id, subnet) in subnets(world) {
            self.known("subnets", Some(&subnet.zone), None);
            self.require(glob::is_literal(&subnet.zone), format_args!("subnets: {id} must be in one zone"));
            match subnet.cidr.filter(|cidr| (16..=28).contains(&cidr.prefix_len())) {
                Some(cidr) => self.require(
                    subnet.free_addresses.is_none_or(|free| free <= usable_addresses(cidr)),
                    format_args!("subnets: {id} has more `freeAddresses` than {cidr} holds"),
                ),
                None => self.problems.push(format!("subnets: the `cidr` of {id} must be from /16 to /28")),
            }
        }
    }
}

/// Gives each item its id, or one made from its name and from how many before it had that name.
fn keyed<T>(prefix: &str, items: Vec<T>, identify: fn(&T) -> (&Option<String>, &str)) -> Vec<(String, T)> {
    let mut seen: BTreeMap<String, u32> = BTreeMap::new();
    let mut key = |item: &T| {
        let (id, name) = identify(item);
        let nth = *seen.entry(name.into()).and_modify(|count| *count += 1).or_default();
        id.clone().unwrap_or_else(|| stable_id(prefix, &[prefix, name, &nth.to_string()]))
    };
    items.into_iter().map(|item| (key(&item), item)).collect()
}

fn subnets(world: &World) -> Vec<(String, world::Subnet)> {
    let mut subnets = world.listed_subnets();
    for (index, subnet) in subnets.iter_mut().enumerate() {
        subnet.cidr.get_or_insert(Ipv4Net::new_assert(Ipv4Addr::new(10, index as u8, 0, 0), 16));
    }
    keyed("subnet", subnets, |subnet| (&subnet.id, &subnet.zone))
}

fn groups(world: &World) -> Vec<(String, world::SecurityGroup)> {
    keyed("sg", world.listed_security_groups(), |group| (&group.id, &group.name))
}

fn images(world: &World) -> Vec<(String, world::Image)> {
    keyed("ami", world.images.clone(), |image| (&image.id, &image.name))
}

fn reservations(world: &World) -> Vec<(String, world::CapacityReservation)> {
    keyed("cr", world.capacity_reservations.clone(), |reservation| {
        (&reservation.id, &reservation.instance_type)
    })
}

fn placement_groups(world: &World) -> Vec<(String, world::PlacementGroup)> {
    keyed("pg", world.placement_groups.clone(), |group| (&group.id, &group.name))
}

/// The worlds before and after a change.
#[derive(Clone, Copy)]
struct Change<'a>(Option<&'a World>, &'a World);

impl Change<'_> {
    /// Removes what the world no longer lists and builds what is new or changed, from what was there.
    fn apply<S: PartialEq, R>(
        self,
        store: &mut BTreeMap<String, R>,
        list: fn(&World) -> Vec<(String, S)>,
        mut build: impl FnMut(String, S, Option<R>) -> R,
    ) {
        let mut before: BTreeMap<String, S> = self.0.map(list).into_iter().flatten().collect();
        for (key, spec) in list(self.1) {
            if before.remove(&key).as_ref() != Some(&spec) {
                let built = build(key.clone(), spec, store.remove(&key));
                store.insert(key, built);
            }
        }
        store.retain(|key, _| !before.contains_key(key));
    }
}

impl State {
    pub(crate) fn default_vpc() -> String {
        stable_id("vpc", &["default"])
    }

    pub(super) fn populate(&mut self, before: Option<&World>) {
        self.populate_network(before);
        self.populate_compute(before);
        self.populate_services(before);
        self.publish_images();
    }

    fn populate_network(&mut self, before: Option<&World>) {
        let (change, resources) = (Change(before, &self.world), &mut self.resources);
        change.apply(&mut resources.subnets, subnets, |id, spec, old| {
            let cidr = spec.cidr.unwrap_or_default().trunc();
            let addresses = old.map_or_else(Addresses::default, |old| old.addresses);
            let unheld = usable_addresses(cidr).saturating_sub(addresses.held.len() as u32);
            resources::Subnet {
                id,
                vpc: spec.vpc.unwrap_or_else(Self::default_vpc),
                zone: spec.zone,
                cidr,
                free: spec.free_addresses.unwrap_or(unheld).min(unheld),
                public: spec.public,
                tags: spec.tags.unwrap_or_default(),
                addresses,
            }
        });
        change.apply(&mut resources.groups, groups, |id, spec, _| resources::Group {
            id,
            description: spec.name.clone(),
            name: spec.name,
            vpc: spec.vpc.unwrap_or_else(Self::default_vpc),
            tags: spec.tags.unwrap_or_default(),
            visible_at: LONG_AGO.min(self.now),
        });
        let used = resources.subnets.values().map(|subnet| &subnet.vpc);
        for id in used.chain(resources.groups.values().map(|group| &group.vpc)) {
            resources.vpcs.entry(id.clone()).or_insert_with(|| resources::Vpc {
                id: id.clone(),
                cidr: Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 8),
                is_default: *id == Self::default_vpc(),
                tags: BTreeMap::new(),
            });
        }
    }

    fn populate_compute(&mut self, before: Option<&World>) {
        let (change, resources) = (Change(before, &self.world), &mut self.resources);
        change.apply(&mut resources.images, images, |id, spec, _| {
            let public = spec.owner.as_deref() == Some("amazon");
            let owner = if public { Some(super::images::AMAZON.into()) } else { spec.owner };
            resources::Image {
                id,
                name: spec.name,
                architecture: spec.architecture,
                owner: owner.unwrap_or_else(|| self.world.account.clone()),
                public,
                created: spec.created.unwrap_or(LONG_AGO),
                deprecated: spec.deprecated,
                windows: spec.windows,
                never_joins: spec.never_joins,
                tags: spec.tags,
            }
        });
        change.apply(&mut resources.reservations, reservations, |id, spec, old| {
            let used = old.map_or(0, |old| old.used);
            resources::Reservation { id, spec, created: LONG_AGO, cancelled: false, used }
        });
        change.apply(&mut resources.placement_groups, placement_groups, |id, spec, _| {
            resources::PlacementGroup {
                id,
                name: spec.name,
                strategy: spec.strategy,
                partitions: spec.partitions.unwrap_or(2).max(1),
                tags: spec.tags,
            }
        });
    }

    fn populate_services(&mut self, before: Option<&World>) {
        let (change, resources) = (Change(before, &self.world), &mut self.resources);
        let roles =
            |world: &World| world.listed_roles().into_iter().map(|role| (role.name.clone(), role)).collect();
        change.apply(&mut resources.roles, roles, |name, spec, _| {
            let policy = spec.policy.and_then(|document| Policy::parse(&document).ok());
            resources::Role {
                name,
                path: "/".into(),
                trusts: vec![spec.trusts],
                document: None,
                policies: policy.map(|policy| ("world".into(), Arc::new(policy))).into_iter().collect(),
                max_session_seconds: 3600,
                created: LONG_AGO,
                tags: BTreeMap::new(),
            }
        });
        let profiles = |world: &World| {
            world
                .instance_profiles
                .iter()
                .map(|profile| (profile.name.clone(), profile.role.clone()))
                .collect()
        };
        change.apply(&mut resources.profiles, profiles, |name, role, _| resources::Profile {
            name,
            path: "/".into(),
            role,
            created: LONG_AGO,
            visible_at: LONG_AGO.min(self.now),
            tags: BTreeMap::new(),
        });
        let parameters = |world: &World| world.parameters.clone().into_iter().collect();
        change.apply(&mut resources.parameters, parameters, |_, value, old| resources::Parameter {
            value,
            kind: "String".into(),
            version: old.map_or(1, |old| old.version + 1),
            modified: self.now,
        });
        let queues = |world: &World| world.listed_queues().into_iter().map(|name| (name, ())).collect();
        change
            .apply(&mut self.queues, queues, |_, (), old| old.unwrap_or_else(|| Queue::for_events(self.now)));
    }
}
