//! Adds to a world whatever Karpenter manifests select.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Architecture, CapacityReservation, ExtendedResources, Image, InstanceProfile, PlacementGroup, Role,
    SecurityGroup, Subnet, World,
};
use crate::{
    Tags,
    api::params::Params,
    catalog::{Catalog, zone_names},
    glob,
    state::ids::stable_id,
};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// The region of the first zone that the manifests name.
pub(super) fn region(manifests: &[&Value]) -> Option<String> {
    named_zones(manifests).iter().find_map(|zone| {
        let end = zone.find(|c: char| c.is_ascii_digit())? + 1;
        (zone[..end].matches('-').count() >= 2 && zone.len() > end).then(|| zone[..end].to_owned())
    })
}

/// The zones in requirements, selectors and affinities.
fn named_zones(manifests: &[&Value]) -> BTreeSet<String> {
    let mut zones = BTreeSet::new();
    let mut unvisited = manifests.to_vec();
    while let Some(value) = unvisited.pop() {
        match value {
            Value::Array(items) => unvisited.extend(items),
            Value::Object(fields) => {
                let params = Params(value);
                if params.text("key") == Some(ZONE_LABEL) && params.text("operator") != Some("NotIn") {
                    zones.extend(params.texts("values").map(String::from));
                }
                zones.extend(params.text(ZONE_LABEL).map(String::from));
                unvisited.extend(fields.values());
            }
            _ => {}
        }
    }
    zones
}

pub(super) fn adopt(world: &mut World, manifests: &[&Value]) {
    let mut zones = world.main_zones();
    let named = named_zones(manifests);
    zones.extend(zone_names(world).into_iter().filter(|zone| named.contains(zone)));
    zones.sort();
    zones.dedup();
    for manifest in manifests.iter().map(|manifest| Params(manifest)) {
        let spec = manifest.at("spec");
        match manifest.text("kind") {
            Some("EC2NodeClass") => {
                adopt_subnets(world, spec, &zones);
                adopt_security_groups(world, spec);
                adopt_images(world, spec);
                adopt_identity(world, spec);
                adopt_placement(world, spec);
            }
            Some("NodePool") => {
                let taints = spec.at("template").at("spec").list("startupTaints");
                for key in taints.filter_map(|taint| taint.text("key")) {
                    world.nodes.startup_taints.entry(key.into()).or_default();
                }
            }
            Some("NodeOverlay") => adopt_overlay(world, spec),
            _ => {}
        }
    }
}

/// An overlay tells the controller of resources that something on the nodes advertises.
fn adopt_overlay(world: &mut World, spec: Params) {
    let amount = |amount: &Value| amount.as_str().map_or_else(|| amount.to_string(), String::from);
    let resources = ExtendedResources {
        requirements: Vec::deserialize(spec.at("requirements").0).unwrap_or_default(),
        capacity: spec.at("capacity").fields().map(|(name, it)| (name.into(), amount(it.0))).collect(),
    };
    let known = &mut world.nodes.extended_resources;
    if !resources.capacity.is_empty() && !known.contains(&resources) {
        known.push(resources);
    }
}

/// One selector term of a node class.
#[derive(Clone, Copy)]
struct Term<'a>(Params<'a>);

impl<'a> Term<'a> {
    fn each(spec: Params<'a>, field: &str) -> impl Iterator<Item = Self> + use<'a> {
        spec.list(field).map(Self)
    }

    fn field(self, name: &str) -> Option<String> {
        self.0.text(name).filter(|text| !text.is_empty()).map(String::from)
    }

    fn tags(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.at("tags").fields().filter_map(|(key, value)| Some((key, value.0.as_str()?)))
    }

    /// Tags that the term selects.
    fn example_tags(self) -> Tags {
        self.tags().map(|(key, value)| (key.into(), glob::example(value))).collect()
    }

    fn example_name(self, otherwise: &str) -> String {
        self.field("name")
            .map_or_else(|| stable_id(otherwise, &[&self.0.0.to_string()]), |name| glob::example(&name))
    }

    fn selects(self, id: &Option<String>, name: &str, tags: Option<&Tags>) -> bool {
        let has = |(key, pattern)| {
            tags.and_then(|tags| tags.get(key)).is_some_and(|value| glob::matches(pattern, value))
        };
        (self.field("id").is_none() || self.field("id") == *id)
            && glob::allows(&self.field("name"), name)
            && self.tags().all(has)
    }
}

/// Subnets chosen by id go round the zones. A tag term gets a subnet in every zone, unless it selects
/// subnets that the world lists for itself.
fn adopt_subnets(world: &mut World, spec: Params, zones: &[String]) {
    let mut subnets = world.listed_subnets();
    let before = subnets.len();
    for (term, zone) in Term::each(spec, "subnetSelectorTerms").zip(zones.iter().cycle()) {
        let selected = subnets.iter().filter(|subnet| term.selects(&subnet.id, "", subnet.tags.as_ref()));
        let covered: Vec<String> = selected.map(|subnet| subnet.zone.clone()).collect();
        let main = world.main_zones();
        let wanted: Vec<&String> = match term.field("id") {
            Some(_) if covered.is_empty() => vec![zone],
            None if covered.is_empty() || main.iter().all(|zone| covered.contains(zone)) => {
                zones.iter().filter(|zone| !covered.contains(zone)).collect()
            }
            _ => Vec::new(),
        };
        subnets.extend(wanted.into_iter().map(|zone| Subnet {
            id: term.field("id"),
            zone: zone.clone(),
            tags: Some(term.example_tags()),
            ..Subnet::default()
        }));
    }
    if subnets.len() > before {
        world.subnets = Some(subnets);
    }
}

fn adopt_security_groups(world: &mut World, spec: Params) {
    for term in Term::each(spec, "securityGroupSelectorTerms") {
        let mut groups = world.listed_security_groups();
        if !groups.iter().any(|group| term.selects(&group.id, &group.name, group.tags.as_ref())) {
            let (id, name, tags) = (term.field("id"), term.example_name("group"), Some(term.example_tags()));
            groups.push(SecurityGroup { id, name, vpc: None, tags });
            world.security_groups = Some(groups);
        }
    }
}

fn adopt_images(world: &mut World, spec: Params) {
    use Architecture::{Arm64, X86_64};
    let windows = spec.text("amiFamily").is_some_and(|family| family.starts_with("Windows"));
    // A list of single images usually holds one for each architecture.
    let turns = [X86_64, Arm64].into_iter().cycle();
    for (mut term, turn) in Term::each(spec, "amiSelectorTerms").zip(turns) {
        let by_id;
        if let Some(name) = term.field("ssmParameter").filter(|name| !name.starts_with("/aws/service/")) {
            // A parameter can be named by its ARN.
            let name = name.split_once(":parameter").map_or(name.as_str(), |(_, path)| path);
            let id = world.parameters.entry(name.into()).or_insert_with(|| stable_id("ami", &[name]));
            by_id = serde_json::json!({"id": id});
            term = Term(Params(&by_id));
        }
        let selects_images =
            term.field("id").or(term.field("name")).is_some() || term.tags().next().is_some();
        if !selects_images
            || world.images.iter().any(|image| term.selects(&image.id, &image.name, Some(&image.tags)))
        {
            continue;
        }
        let name = term.example_name("image");
        let architectures = match () {
            () if name.contains("arm64") || name.contains("aarch64") => vec![Arm64],
            () if windows || name.contains("x86") || name.contains("amd64") => vec![X86_64],
            () if term.field("id").is_some() => vec![turn],
            () => vec![X86_64, Arm64],
        };
        world.images.extend(architectures.into_iter().map(|architecture| Image {
            id: term.field("id"),
            name: name.clone(),
            architecture,
            owner: term.field("owner").filter(|owner| owner != "self"),
            windows,
            tags: term.example_tags(),
            ..Image::default()
        }));
    }
}

fn adopt_identity(world: &mut World, spec: Params) {
    let profile = Term(spec).field("instanceProfile");
    let profile = profile.filter(|name| world.instance_profiles.iter().all(|known| known.name != *name));
    let Some(role) = Term(spec).field("role").or(profile.clone()) else { return };
    let name = role.rsplit('/').next().unwrap_or_default().to_owned();
    let mut roles = world.listed_roles();
    if roles.iter().all(|known| known.name != name) {
        roles.push(Role { name: name.clone(), ..Role::default() });
        world.roles = Some(roles);
    }
    world
        .instance_profiles
        .extend(profile.map(|profile| InstanceProfile { name: profile, role: Some(name) }));
}

/// A manifest does not say what its reservations hold, so each gets ten of a common type.
fn adopt_placement(world: &mut World, spec: Params) {
    let term = Term(spec.at("placementGroupSelector"));
    let named = term.field("id").or(term.field("name")).is_some();
    if named && !world.placement_groups.iter().any(|group| term.selects(&group.id, &group.name, None)) {
        let (id, name) = (term.field("id"), term.example_name("placement"));
        world.placement_groups.push(PlacementGroup { id, name, ..PlacementGroup::default() });
    }
    for term in Term::each(spec, "capacityReservationSelectorTerms") {
        if world.capacity_reservations.iter().any(|known| term.selects(&known.id, "", Some(&known.tags))) {
            continue;
        }
        let Ok(catalog) = Catalog::new(world) else { return };
        let Some(listing) = catalog.listing("m5.large").or(catalog.listings.first()) else { return };
        let Some(zone) = catalog.zones_offering(listing).next() else { return };
        world.capacity_reservations.push(CapacityReservation {
            id: term.field("id"),
            instance_type: listing.kind.name.clone(),
            zone: zone.name.clone(),
            count: 10,
            owner: term.field("ownerID"),
            open: term.field("instanceMatchCriteria").as_deref() == Some("open"),
            tags: term.example_tags(),
            ..CapacityReservation::default()
        });
    }
}
