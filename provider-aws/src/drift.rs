//! Whether an instance is still what its node class would launch. What is unknown has not drifted.

use itertools::Itertools;
use smol_str::SmolStr;
use tenon_provider_api::{Drift, Instance};

use crate::info::label;
use crate::instances::{PLACEMENT_GROUP_NAME, SECURITY_GROUPS, SUBNET};
use crate::resolve::Resolved;

type Check = fn(&Resolved, &Instance) -> Option<String>;

const CHECKS: [(&str, Check); 5] = [
    ("AMIDrift", image),
    ("SecurityGroupDrift", security_groups),
    ("SubnetDrift", subnet),
    ("CapacityReservationDrift", reservation),
    ("PlacementGroupDrift", placement_group),
];

pub fn drift(class: &Resolved, instance: &Instance) -> Option<Drift> {
    CHECKS.iter().find_map(|(reason, check)| {
        Some(Drift { message: check(class, instance)?, reason: SmolStr::new(reason) })
    })
}

fn image(class: &Resolved, instance: &Instance) -> Option<String> {
    let held = instance.image_id.as_ref()?;
    match class.image_for(&class.instance_type(&instance.instance_type)?.labels) {
        Some(wanted) => {
            (wanted.id != *held).then(|| format!("it runs {held}, and the class selects {}", wanted.id))
        }
        None => {
            let is_selected = class.images.iter().any(|image| image.id == *held);
            (!is_selected).then(|| format!("it runs {held}, and the class selects no image for its type"))
        }
    }
}

fn security_groups(class: &Resolved, instance: &Instance) -> Option<String> {
    let held = instance.attributes.get(SECURITY_GROUPS)?;
    let wanted = class.security_groups.iter().map(|group| &group.id).join(",");
    (wanted != *held).then(|| format!("it has the security groups {held}, and the class selects {wanted}"))
}

fn subnet(class: &Resolved, instance: &Instance) -> Option<String> {
    let held = instance.attributes.get(SUBNET)?;
    let is_selected = class.subnets.iter().any(|subnet| subnet.id == *held);
    (!is_selected).then(|| format!("it is in {held}, which the class does not select"))
}

fn reservation(class: &Resolved, instance: &Instance) -> Option<String> {
    let held = instance.labels.get(label::RESERVATION_ID)?;
    let is_selected = class.reservations.contains(held);
    (!is_selected).then(|| format!("it uses {held}, which the class does not select"))
}

fn placement_group(class: &Resolved, instance: &Instance) -> Option<String> {
    let held =
        instance.labels.get(label::PLACEMENT_GROUP).or_else(|| instance.attributes.get(PLACEMENT_GROUP_NAME));
    let wanted = class.placement_group.as_ref();
    let agrees = match (held, wanted) {
        (Some(held), Some(wanted)) => [&wanted.id, &wanted.name].contains(&held),
        (held, wanted) => held.is_none() && wanted.is_none(),
    };
    let (held, wanted) = (held.map_or("none", SmolStr::as_str), wanted.map_or("none", |group| &group.id));
    (!agrees).then(|| format!("its placement group is {held}, and the class selects {wanted}"))
}
