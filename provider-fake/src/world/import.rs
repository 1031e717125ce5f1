//! A world from the JSON that the AWS CLI prints for a real account.

use serde_json::Value;

use super::{
    Architecture, CapacityReservation, Image, InstanceProfile, PlacementGroup, Price, Role, SecurityGroup,
    Subnet, Trust, World,
};
use crate::{
    CapacityType, Tags,
    api::{error::Outcome, fail, params::Params, policy},
};

type Reader = fn(&mut World, Params) -> Outcome<()>;

/// The top-level key of each command's output, and what reads one of its items.
const READERS: &[(&str, Reader)] = &[
    ("AvailabilityZones", zone),
    ("Subnets", subnet),
    ("SecurityGroups", security_group),
    ("Images", image),
    ("CapacityReservations", reservation),
    ("PlacementGroups", placement_group),
    ("InstanceTypes", instance_type),
    ("InstanceTypeOfferings", instance_type),
    ("SpotPriceHistory", spot_price),
    ("Roles", role),
    ("Role", role),
    ("InstanceProfiles", instance_profile),
    ("InstanceProfile", instance_profile),
    ("Parameters", parameter),
    ("Parameter", parameter),
    ("QueueUrls", queue),
    ("Vpcs", |_, _| Ok(())),
    ("cluster", cluster),
];

/// Nothing if the text is not the CLI's: a world file's keys are in lower camel case, and it has no ARNs.
pub(super) fn from_cli_output(text: &str) -> Option<Result<World, String>> {
    let text = text.trim_start_matches('\u{feff}');
    let outputs = || serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let first_key = text.trim_start().strip_prefix('{')?.trim_start().strip_prefix('"')?;
    let has_arn = |first: Value| Params(&first).at("cluster").has("arn");
    let is_cli = first_key.starts_with(char::is_uppercase) || outputs().next()?.is_ok_and(has_arn);
    is_cli.then(|| read(outputs()))
}

fn read(outputs: impl Iterator<Item = serde_json::Result<Value>>) -> Result<World, String> {
    let mut world = World::strict();
    for output in outputs {
        let output = output.map_err(|error| error.to_string())?;
        for (key, items) in
            Params(&output).fields().filter(|(key, _)| !matches!(*key, "NextToken" | "IsTruncated"))
        {
            let Some((_, reader)) = READERS.iter().find(|(known, _)| *known == key) else {
                let known: Vec<&str> = READERS.iter().map(|(known, _)| *known).collect();
                return Err(format!("cannot import `{key}`; expected one of {}", known.join(", ")));
            };
            let items = items.0.as_array().map_or(std::slice::from_ref(items.0), Vec::as_slice);
            for (index, item) in items.iter().enumerate() {
                reader(&mut world, Params(item))
                    .map_err(|error| format!("{key}[{index}]: {}", error.message))?;
            }
        }
    }
    if let Some(names) = &mut world.catalog {
        names.sort();
        names.dedup();
    }
    world.drop_unknown_types();
    Ok(world)
}

impl World {
    /// A real account may know types that are newer than the embedded catalogue, and zones with no subnet.
    fn drop_unknown_types(&mut self) {
        let Ok(all) = crate::catalog::Catalog::new(&Self { catalog: None, ..self.clone() }) else { return };
        self.catalog.iter_mut().for_each(|names| names.retain(|name| all.listing(name).is_some()));
        let Ok(kept) = crate::catalog::Catalog::new(self) else { return };
        self.prices
            .retain(|price| kept.unmatched(price.zone.as_deref(), price.instance_type.as_deref()).is_none());
    }

    /// Takes the region and account from an ARN, where it has them.
    fn learn_from(&mut self, arn: Option<&str>) {
        if let [_, _, _, region, account, ..] = arn.unwrap_or_default().split(':').collect::<Vec<_>>()[..] {
            for (field, value) in [(&mut self.region, region), (&mut self.account, account)] {
                if !value.is_empty() {
                    value.clone_into(field);
                }
            }
        }
    }
}

fn owned(item: Params, key: &str) -> Option<String> {
    item.text(key).map(String::from)
}

fn tags(item: Params) -> Tags {
    item.list("Tags").filter_map(|tag| Some((owned(tag, "Key")?, owned(tag, "Value")?))).collect()
}

fn zone(world: &mut World, item: Params) -> Outcome<()> {
    world.region = item.required("RegionName")?.into();
    world.zones.get_or_insert_default().push(item.required("ZoneName")?.into());
    Ok(())
}

fn subnet(world: &mut World, item: Params) -> Outcome<()> {
    let zone = item.required("AvailabilityZone")?;
    world.region = zone.trim_end_matches(|c: char| c.is_ascii_lowercase()).into();
    world.learn_from(item.text("SubnetArn"));
    world.subnets.get_or_insert_default().push(Subnet {
        id: owned(item, "SubnetId"),
        zone: zone.into(),
        zone_id: owned(item, "AvailabilityZoneId"),
        vpc: owned(item, "VpcId"),
        cidr: item.parsed("CidrBlock")?,
        free_addresses: item.parsed("AvailableIpAddressCount")?,
        public: item.is_true("MapPublicIpOnLaunch"),
        tags: Some(tags(item)),
    });
    Ok(())
}

fn security_group(world: &mut World, item: Params) -> Outcome<()> {
    let (id, name, vpc) = (owned(item, "GroupId"), item.required("GroupName")?.into(), owned(item, "VpcId"));
    world.security_groups.get_or_insert_default().push(SecurityGroup {
        id,
        name,
        vpc,
        tags: Some(tags(item)),
    });
    Ok(())
}

fn image(world: &mut World, item: Params) -> Outcome<()> {
    let architecture = item.required("Architecture")?;
    world.images.push(Image {
        id: owned(item, "ImageId"),
        name: owned(item, "Name").unwrap_or_default(),
        architecture: Architecture::named(architecture)
            .ok_or_else(|| fail!("", "unknown architecture `{architecture}`"))?,
        owner: owned(item, "ImageOwnerAlias").filter(|alias| alias == "amazon").or(owned(item, "OwnerId")),
        created: item.parsed("CreationDate")?,
        deprecated: item.parsed("DeprecationTime")?,
        windows: item.text("Platform") == Some("windows"),
        never_joins: false,
        tags: tags(item),
    });
    Ok(())
}

fn reservation(world: &mut World, item: Params) -> Outcome<()> {
    if item.text("State").is_none_or(|state| state == "active") {
        world.capacity_reservations.push(CapacityReservation {
            id: owned(item, "CapacityReservationId"),
            instance_type: item.required("InstanceType")?.into(),
            zone: item.required("AvailabilityZone")?.into(),
            count: item.parsed("AvailableInstanceCount")?.unwrap_or_default(),
            owner: owned(item, "OwnerId"),
            open: item.text("InstanceMatchCriteria") == Some("open"),
            capacity_block: item.text("ReservationType") == Some("capacity-block"),
            interruptible: item.is_true("Interruptible"),
            ends: item.parsed("EndDate")?,
            tags: tags(item),
        });
    }
    Ok(())
}

fn placement_group(world: &mut World, item: Params) -> Outcome<()> {
    world.placement_groups.push(PlacementGroup {
        id: owned(item, "GroupId"),
        name: item.required("GroupName")?.into(),
        strategy: item.parsed("Strategy")?.unwrap_or_default(),
        partitions: item.parsed("PartitionCount")?,
        tags: tags(item),
    });
    Ok(())
}

fn instance_type(world: &mut World, item: Params) -> Outcome<()> {
    world.catalog.get_or_insert_default().push(item.required("InstanceType")?.into());
    Ok(())
}

/// History comes newest first, and a later rule wins, so each goes in front.
fn spot_price(world: &mut World, item: Params) -> Outcome<()> {
    if item.text("ProductDescription").is_none_or(|product| product.starts_with("Linux/UNIX")) {
        let (instance_type, zone) = (owned(item, "InstanceType"), owned(item, "AvailabilityZone"));
        let (capacity_type, per_hour) = (Some(CapacityType::Spot), item.parsed("SpotPrice")?);
        world.prices.insert(0, Price { instance_type, zone, capacity_type, per_hour, factor: None });
    }
    Ok(())
}

fn role(world: &mut World, item: Params) -> Outcome<()> {
    world.learn_from(item.text("Arn"));
    let name = item.required("RoleName")?;
    let trusts =
        policy::trusted(item.at("AssumeRolePolicyDocument")).first().copied().unwrap_or(Trust::Account);
    let roles = world.roles.get_or_insert_default();
    if roles.iter().all(|known| known.name != name) {
        roles.push(Role { name: name.into(), trusts, policy: None });
    }
    Ok(())
}

fn instance_profile(world: &mut World, item: Params) -> Outcome<()> {
    item.list("Roles").try_for_each(|item| role(world, item))?;
    let role = item.list("Roles").find_map(|role| owned(role, "RoleName"));
    world
        .instance_profiles
        .push(InstanceProfile { name: item.required("InstanceProfileName")?.into(), role });
    Ok(())
}

fn parameter(world: &mut World, item: Params) -> Outcome<()> {
    world.parameters.insert(item.required("Name")?.into(), item.required("Value")?.into());
    Ok(())
}

fn queue(world: &mut World, item: Params) -> Outcome<()> {
    let name = item.0.as_str().and_then(|url| url.rsplit('/').next());
    world.queues.get_or_insert_default().extend(name.map(String::from));
    Ok(())
}

fn cluster(world: &mut World, item: Params) -> Outcome<()> {
    world.learn_from(item.text("arn"));
    let (cluster, network) = (&mut world.cluster, item.at("kubernetesNetworkConfig"));
    cluster.name = item.required("name")?.into();
    cluster.version = item.required("version")?.into();
    // The endpoint stays the fake's, so that nothing is ever pointed at the real cluster.
    if let Some(cidr) = owned(network, "serviceIpv4Cidr").or(owned(network, "serviceIpv6Cidr")) {
        cluster.service_cidr = cidr;
    }
    Ok(())
}
