//! Whether what a caller wants to launch is sound, whatever room there is.

use std::sync::Arc;

use super::{
    State,
    blueprint::Blueprint,
    ids::is_well_formed,
    resources::{Group, Image, Subnet},
};
use crate::{
    CapacityType, InstanceType,
    api::{
        error::{ApiError, Outcome},
        fail,
    },
    fault::active::Subject,
};

/// Where and as what a caller wants instances.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub blueprint: &'a Arc<Blueprint>,
    pub instance_type: &'a str,
    pub image: Option<&'a str>,
    pub subnet: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub spot: bool,
}

/// A [`Wish`] that has passed every check but that of room.
#[derive(Clone)]
pub(crate) struct Target {
    pub blueprint: Arc<Blueprint>,
    pub kind: Arc<InstanceType>,
    pub image: Image,
    pub zone: String,
    pub subnet: String,
    pub vpc: String,
    /// Ids and names.
    pub groups: Vec<(String, String)>,
    pub capacity_type: CapacityType,
    pub reservation: Option<String>,
    pub placement_group: Option<String>,
}

impl Target {
    pub fn subject(&self) -> Subject<'_> {
        Subject { image_id: &self.image.id, ..Subject::pool(&self.kind.name, &self.zone, self.capacity_type) }
    }
}

impl State {
    /// Checks everything about a launch that does not depend on room.
    pub(crate) fn target(&mut self, wish: &Wish) -> Outcome<Target> {
        let image = self.launch_image(wish.image.or(wish.blueprint.params().text("ImageId")))?;
        let name = wish.instance_type;
        let listing = (self.catalog.listing(name))
            .ok_or_else(|| fail!("InvalidParameterValue", "Invalid value '{name}' for InstanceType."))?;
        let kind = &listing.kind;
        if image.architecture != kind.architecture {
            let (of_type, of_image) = (kind.architecture.name(), image.architecture.name());
            return Err(fail!(
                "InvalidParameterValue",
                "The architecture '{of_type}' of the specified instance type does not match the architecture '{of_image}' of the specified AMI."
            ));
        }
        let zone = wish.zone.or(wish.blueprint.placement().text("AvailabilityZone"));
        let offers = |zone: &str| self.catalog.zones_offering(listing).any(|offering| offering.name == zone);
        let subnet = self.launch_subnet(wish.subnet.or(wish.blueprint.subnet()), zone, offers)?;
        if !offers(&subnet.zone) || (wish.spot && !kind.spot) {
            return Err(ApiError::for_pool(
                "Unsupported",
                Subject::pool(name, &subnet.zone, CapacityType::OnDemand),
            ));
        }
        self.check_profile(wish.blueprint)?;
        let reservation = wish.blueprint.reservation().filter(|_| !wish.spot);
        let target = Target {
            blueprint: wish.blueprint.clone(),
            kind: kind.clone(),
            image,
            zone: subnet.zone.clone(),
            subnet: subnet.id.clone(),
            vpc: subnet.vpc.clone(),
            groups: self.launch_groups(wish.blueprint, subnet)?,
            capacity_type: match reservation {
                Some(_) => CapacityType::Reserved,
                None if wish.spot => CapacityType::Spot,
                None => CapacityType::OnDemand,
            },
            reservation: reservation.map(String::from),
            placement_group: self.launch_placement_group(wish.blueprint)?,
        };
        self.check_reservation(&target)?;
        Ok(target)
    }

    fn launch_image(&mut self, id: Option<&str>) -> Outcome<Image> {
        let id =
            id.ok_or_else(|| fail!("MissingParameter", "The request must contain the parameter ImageId"))?;
        let resolved = match id.strip_prefix("resolve:ssm:") {
            Some(name) => (self.resources.parameters.get(name).map(|parameter| parameter.value.clone()))
                .or_else(|| self.public_image(name))
                .ok_or_else(|| {
                    fail!(
                        "SsmInvalidParameter",
                        "The following Systems Manager parameter is not valid: {name}"
                    )
                })?,
            None => id.into(),
        };
        self.resources.images.get(&resolved).cloned().ok_or_else(|| match is_well_formed("ami", &resolved) {
            true => fail!("InvalidAMIID.NotFound", "The image id '[{resolved}]' does not exist"),
            false => fail!("InvalidAMIID.Malformed", "Invalid id: \"{resolved}\" (expecting \"ami-...\")"),
        })
    }

    /// The subnet that is named, or else one of the default VPC's.
    fn launch_subnet(
        &self,
        id: Option<&str>,
        zone: Option<&str>,
        offers: impl Fn(&str) -> bool,
    ) -> Outcome<&Subnet> {
        if let Some(zone) = zone.filter(|zone| self.catalog.zone(zone).is_none()) {
            return Err(fail!("InvalidParameterValue", "Invalid availability zone: [{zone}]"));
        }
        let in_zone = |subnet: &&Subnet| zone.is_none_or(|zone| subnet.zone == zone);
        let Some(id) = id else {
            let vpc = Self::default_vpc();
            let candidates =
                self.resources.subnets.values().filter(in_zone).filter(|subnet| subnet.vpc == vpc);
            return (candidates.max_by_key(|subnet| (offers(&subnet.zone), subnet.free))).ok_or_else(|| {
                fail!(
                    "MissingInput",
                    "No subnets found for the default VPC '{vpc}'. Please specify a subnet."
                )
            });
        };
        let subnet = (self.resources.subnets.get(id))
            .ok_or_else(|| fail!("InvalidSubnetID.NotFound", "The subnet ID '{id}' does not exist"))?;
        Some(subnet).filter(in_zone).ok_or_else(|| {
            let (wanted, actual) = (zone.unwrap_or_default(), &subnet.zone);
            fail!("InvalidParameterValue", "Value ({wanted}) for parameter availabilityZone is invalid. Subnet '{id}' is in the availability zone {actual}")
        })
    }

    fn launch_groups(&self, blueprint: &Blueprint, subnet: &Subnet) -> Outcome<Vec<(String, String)>> {
        let groups = &self.resources.groups;
        let by_id = blueprint.group_ids().map(|id| (id, groups.get(id)));
        let by_name = (blueprint.params().texts("SecurityGroup"))
            .map(|name| (name, groups.values().find(|group| group.name == name && group.vpc == subnet.vpc)));
        let check = |(asked, group): (&str, Option<&Group>)| match group {
            Some(group) if group.visible_at <= self.now && group.vpc == subnet.vpc => {
                Ok((group.id.clone(), group.name.clone()))
            }
            Some(group) if group.visible_at <= self.now => Err(fail!(
                "InvalidParameter",
                "Security group {asked} and subnet {} belong to different networks.",
                subnet.id
            )),
            _ => Err(fail!(
                "InvalidGroup.NotFound",
                "The security group '{asked}' does not exist in VPC '{}'",
                subnet.vpc
            )),
        };
        by_id.chain(by_name).map(check).collect()
    }

    fn check_profile(&self, blueprint: &Blueprint) -> Outcome<()> {
        let known = |name: &&str| {
            self.resources.profiles.get(*name).is_some_and(|found| found.visible_at <= self.now)
        };
        match blueprint.profile().filter(|name| !known(name)) {
            Some(name) => Err(fail!(
                "InvalidParameterValue",
                "Value ({name}) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name"
            )),
            None => Ok(()),
        }
    }

    fn launch_placement_group(&self, blueprint: &Blueprint) -> Outcome<Option<String>> {
        let placement = blueprint.placement();
        let Some(asked) = placement.text("GroupId").or(placement.text("GroupName")) else { return Ok(None) };
        let found =
            self.resources.placement_groups.values().find(|group| group.id == asked || group.name == asked);
        let group = found.ok_or_else(|| {
            fail!("InvalidPlacementGroup.Unknown", "The Placement Group '{asked}' is unknown.")
        })?;
        placement.number_in("PartitionNumber", 1..=group.partitions)?;
        Ok(Some(group.id.clone()))
    }

    fn check_reservation(&self, target: &Target) -> Outcome<()> {
        let Some(id) = &target.reservation else { return Ok(()) };
        match self.resources.reservations.get(id).map(|reservation| &reservation.spec) {
            None => Err(fail!(
                "InvalidCapacityReservationId.NotFound",
                "The capacity reservation ID '{id}' was not found"
            )),
            Some(spec) if spec.instance_type != target.kind.name || spec.zone != target.zone => Err(fail!(
                "InvalidParameterValue",
                "Capacity Reservation's attribute does not match with requested instance parameter for attribute: InstanceType or AvailabilityZone."
            )),
            Some(_) => Ok(()),
        }
    }
}
