//! Capacity reservations and placement groups.

use super::{
    filters::{Filters, PLACEMENT_GROUP, RESERVATION},
    network::check_room,
};
use crate::{
    CapacityType,
    api::{
        Request,
        error::{ApiError, Outcome},
        fail,
        idempotency::{Done, once},
        paging::Page,
        params::{invalid, missing},
        tags,
        xml::Xml,
    },
    fault::active::Subject,
    state::{
        State,
        resources::{PlacementGroup, Reservation},
    },
    world::{CapacityReservation, PlacementStrategy},
};

impl Reservation {
    fn owner<'a>(&'a self, state: &'a State) -> &'a str {
        self.spec.owner.as_ref().unwrap_or(&state.world.account)
    }

    fn criteria(&self) -> &'static str {
        if self.spec.open { "open" } else { "targeted" }
    }
}

fn write_reservation<'a>(xml: &'a mut Xml, state: &State, reservation: &Reservation) -> &'a mut Xml {
    let Reservation { id, spec, .. } = reservation;
    xml.put("capacityReservationId", id)
        .put("capacityReservationArn", state.arn("ec2", format_args!("capacity-reservation/{id}")))
        .put("ownerId", reservation.owner(state))
        .put("instanceType", &spec.instance_type)
        .put("instancePlatform", "Linux/UNIX")
        .put("availabilityZone", &spec.zone)
        .put("availabilityZoneId", state.catalog.zone_id(&spec.zone))
        .put("tenancy", "default")
        .put("totalInstanceCount", spec.count)
        .put("availableInstanceCount", reservation.available(state.now))
        .put("state", reservation.state(state.now))
        .time("createDate", reservation.created)
        .time("startDate", reservation.created)
        .time("endDate", spec.ends)
        .put("endDateType", if spec.ends.is_some() { "limited" } else { "unlimited" })
        .put("instanceMatchCriteria", reservation.criteria())
        .put("reservationType", if spec.capacity_block { "capacity-block" } else { "default" })
        .put("interruptible", spec.interruptible)
        .tags(&spec.tags)
}

pub(super) fn describe(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 1..=1000, usize::MAX)?;
    let filters = Filters::<(&Reservation, &State)>::parse(
        request.params(),
        Some(|(it, _)| &it.spec.tags),
        &[
            ("instance-type", |(it, _), f| f.is(&it.spec.instance_type)),
            ("availability-zone", |(it, _), f| f.is(&it.spec.zone)),
            ("instance-match-criteria", |(it, _), f| f.is(it.criteria())),
            ("owner-id", |(it, state), f| f.is(it.owner(state))),
            ("state", |(it, state), f| f.is(it.state(state.now))),
            ("instance-platform", |_, f| f.is("Linux/UNIX")),
            ("tenancy", |_, f| f.is("default")),
        ],
    )?;
    let named =
        RESERVATION.named(&state.resources.reservations, request.params().texts("CapacityReservationId"))?;
    let (found, token) =
        page.cut_by_id(named.into_iter().filter(|it| filters.pass(&(it, state))), |it| &it.id);
    xml.list("capacityReservationSet", found, |xml, it| write_reservation(xml, state, it))
        .maybe("nextToken", token);
    Ok(())
}

pub(super) fn create(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (done, _) = once(state, request, "", |state| {
        check_room(state.resources.reservations.len())?;
        let params = request.params();
        params.choice("InstancePlatform", &["Linux/UNIX"])?;
        let (instance_type, zone) = (params.required("InstanceType")?, params.required("AvailabilityZone")?);
        let listing =
            state.catalog.listing(instance_type).ok_or_else(|| invalid("InstanceType", instance_type))?;
        if !state.catalog.zones_offering(listing).any(|offering| offering.name == zone) {
            return Err(ApiError::for_pool(
                "Unsupported",
                Subject::pool(instance_type, zone, CapacityType::Reserved),
            ));
        }
        let spec = CapacityReservation {
            instance_type: instance_type.into(),
            zone: zone.into(),
            count: params.number_in("InstanceCount", 1..=1000)?.ok_or_else(|| missing("InstanceCount"))?,
            open: params.choice("InstanceMatchCriteria", &["open", "targeted"])? == "open",
            ends: params.parsed("EndDate")?,
            tags: tags::for_new(params, &["capacity-reservation"])?,
            ..CapacityReservation::default()
        };
        let reservation =
            Reservation { id: state.ids.id("cr"), spec, created: state.now, cancelled: false, used: 0 };
        let done = Done::reply(|xml| {
            xml.node("capacityReservation", |xml| write_reservation(xml, state, &reservation))
        });
        state.resources.reservations.insert(reservation.id.clone(), reservation);
        Ok(done)
    })?;
    xml.splice(&done.xml);
    Ok(())
}

pub(super) fn cancel(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let id = request.params().required("CapacityReservationId")?;
    state.resources.reservations.get_mut(id).ok_or_else(|| RESERVATION.unknown(id))?.cancelled = true;
    xml.put("return", true);
    Ok(())
}

fn write_group<'a>(xml: &'a mut Xml, state: &State, group: &PlacementGroup) -> &'a mut Xml {
    xml.put("groupId", &group.id)
        .put("groupName", &group.name)
        .put("groupArn", state.arn("ec2", format_args!("placement-group/{}", group.name)))
        .put("state", "available")
        .put("strategy", group.strategy.name())
        .maybe("partitionCount", (group.strategy == PlacementStrategy::Partition).then_some(group.partitions))
        .maybe("spreadLevel", (group.strategy == PlacementStrategy::Spread).then_some("rack"))
        .tags(&group.tags)
}

fn group_named<'a>(state: &'a State, name: &str) -> Outcome<&'a PlacementGroup> {
    let found = state.resources.placement_groups.values().find(|group| group.name == name);
    found.ok_or_else(|| fail!(PLACEMENT_GROUP.not_found, "The Placement Group '{name}' is unknown."))
}

pub(super) fn describe_placement_groups(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let params = request.params();
    let filters = Filters::<PlacementGroup>::parse(
        params,
        Some(|group| &group.tags),
        &[
            ("group-name", |group, f| f.is(&group.name)),
            ("strategy", |group, f| f.is(group.strategy.name())),
            ("state", |_, f| f.is("available")),
        ],
    )?;
    let named = params
        .texts("GroupName")
        .map(|name| Ok(group_named(state, name)?.id.as_str()))
        .collect::<Outcome<Vec<_>>>()?;
    let groups = PLACEMENT_GROUP.select(
        &state.resources.placement_groups,
        params.texts("GroupId").chain(named),
        &filters,
    )?;
    xml.list("placementGroupSet", groups, |xml, group| write_group(xml, state, group));
    Ok(())
}

pub(super) fn create_placement_group(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    check_room(state.resources.placement_groups.len())?;
    let (params, name) = (request.params(), request.params().required("GroupName")?);
    params.choice("SpreadLevel", &["rack"])?;
    if group_named(state, name).is_ok() {
        return Err(fail!("InvalidPlacementGroup.Duplicate", "The placement group '{name}' already exists."));
    }
    let group = PlacementGroup {
        strategy: params.parsed("Strategy")?.ok_or_else(|| missing("Strategy"))?,
        partitions: params.number_in("PartitionCount", 1..=7)?.unwrap_or(2),
        tags: tags::for_new(params, &["placement-group"])?,
        id: state.ids.id("pg"),
        name: name.into(),
    };
    xml.node("placementGroup", |xml| write_group(xml, state, &group));
    state.resources.placement_groups.insert(group.id.clone(), group);
    Ok(())
}

pub(super) fn delete_placement_group(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let name = request.params().required("GroupName")?;
    let id = group_named(state, name)?.id.clone();
    if state.usage.in_placement_group(&id).next().is_some() {
        return Err(fail!(
            "InvalidPlacementGroup.InUse",
            "The placement group '{name}' is in use and may not be deleted."
        ));
    }
    state.resources.placement_groups.remove(&id);
    Ok(())
}
