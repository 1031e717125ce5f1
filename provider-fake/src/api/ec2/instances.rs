//! Describing instances and their status.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    filters::{Field, Filter, Filters, INSTANCE},
    templates::echo,
};
use crate::{
    CapacityType, Effect, InstanceState, Service,
    api::{
        Request,
        error::{ApiError, Outcome},
        fail, iam,
        paging::Page,
        params::{Params, missing},
        sts,
        xml::Xml,
    },
    fault::Event,
    state::{
        State,
        ids::{is_well_formed, stable_id},
        machines::{Machine, Serial},
    },
};

/// An index is used if it narrows a listing to at most this many instances.
const MAX_CANDIDATES: usize = 5000;

pub(super) fn visible<'a>(state: &'a State, id: &str) -> Option<&'a Machine> {
    state.machines.with_id(id).filter(|machine| machine.visible_at <= state.now)
}

/// The instances in `InstanceId`, in launch order.
pub(super) fn named<'a>(state: &'a State, params: Params) -> Outcome<Vec<&'a Machine>> {
    let (mut found, mut unknown) = (BTreeMap::new(), Vec::new());
    for id in params.texts("InstanceId") {
        match visible(state, id) {
            Some(machine) => _ = found.insert(machine.serial, machine),
            None if is_well_formed("i", id) => unknown.push(id),
            None => return Err(INSTANCE.unknown(id)),
        }
    }
    match unknown[..] {
        [] => Ok(found.into_values().collect()),
        [id] => Err(INSTANCE.unknown(id)),
        _ => Err(fail!(INSTANCE.not_found, "The instance IDs '{}' do not exist", unknown.join(", "))),
    }
}

/// The instances that could pass a filter, if an index can tell and they are few.
fn indexed(state: &State, filter: &Filter) -> Option<BTreeSet<Serial>> {
    let machines = &state.machines;
    let values = filter.values.iter().copied();
    let serials: Box<dyn Iterator<Item = &Serial>> = match (filter.name, filter.name.strip_prefix("tag:")) {
        (_, Some(key)) if filter.is_literal() => {
            Box::new(values.filter_map(|value| machines.tagged(key)?.get(value)).flatten())
        }
        (_, Some(key)) => Box::new(machines.tagged(key).into_iter().flat_map(BTreeMap::values).flatten()),
        ("tag-key", _) if filter.is_literal() => {
            Box::new(values.filter_map(|key| machines.tagged(key)).flat_map(BTreeMap::values).flatten())
        }
        ("instance-id", _) if filter.is_literal() => {
            Box::new(values.filter_map(|id| Some(&machines.with_id(id)?.serial)))
        }
        _ => return None,
    };
    let serials: Vec<Serial> = serials.take(MAX_CANDIDATES + 1).copied().collect();
    (serials.len() <= MAX_CANDIDATES).then(|| serials.into_iter().collect())
}

/// One page of the instances that a request's ids and filters select.
fn select<'a>(
    state: &'a State,
    request: &Request,
    page: &Page,
    filters: &Filters<Machine>,
    shown: impl Fn(&Machine) -> bool,
) -> Outcome<(Vec<&'a Machine>, Option<String>)> {
    let params = request.params();
    let named = named(state, params)?;
    if !named.is_empty() && params.has("MaxResults") {
        return Err(fail!(
            "InvalidParameterCombination",
            "The parameter instancesSet cannot be used with the parameter maxResults"
        ));
    }
    let candidates: Box<dyn Iterator<Item = &Machine>> = if !named.is_empty() {
        Box::new(named.into_iter())
    } else if let Some(serials) =
        filters.iter().filter_map(|filter| indexed(state, filter)).min_by_key(BTreeSet::len)
    {
        Box::new(serials.into_iter().filter_map(|serial| state.machines.get(serial)))
    } else {
        Box::new(state.machines.from(page.start))
    };
    let found = candidates
        .filter(|machine| machine.visible_at <= state.now && shown(machine) && filters.pass(machine));
    Ok(page.cut(found.map(|machine| (machine.serial, machine))))
}

/// During an outage a call fails if it names an instance in the zone, or names none while there is one.
fn check_outage(state: &mut State, request: &Request) -> Outcome<()> {
    let (ids, machines) = (request.params().texts("InstanceId"), &state.machines);
    let outage = state.faults.draw(state.now, |injected| {
        let matches = &injected.fault.matches;
        let is_down = |machine: &Machine| machine.record.is_live() && matches.selects(machine.subject());
        let is_touched = || match ids.clone().next() {
            Some(_) => ids.clone().filter_map(|id| machines.with_id(id)).any(is_down),
            None => machines.from(0).any(is_down),
        };
        (injected.fault.effect == Effect::Outage && matches.selects_call(request.kind()) && is_touched())
            .then_some(())
    });
    outage.map_or(Ok(()), |_| Err(ApiError::internal(Service::Ec2)))
}

const COMMON_FIELDS: [Field<Machine>; 3] = [
    ("availability-zone", |it, f| f.is(&it.record.zone)),
    ("instance-state-name", |it, f| f.is(it.record.state.name())),
    ("instance-state-code", |it, f| f.is_shown(it.record.state as u8)),
];

const INSTANCE_FIELDS: [Field<Machine>; 16] = [
    ("instance-id", |it, f| f.is(&it.record.id)),
    ("instance-type", |it, f| f.is(&it.record.instance_type)),
    ("instance-lifecycle", |it, f| f.is_some(it.lifecycle())),
    ("architecture", |it, f| f.is(it.target.kind.architecture.name())),
    ("capacity-reservation-id", |it, f| f.is_some(it.record.capacity_reservation_id.as_ref())),
    ("client-token", |it, f| f.is_some(it.record.client_token.as_ref())),
    ("image-id", |it, f| f.is(&it.record.image_id)),
    ("instance.group-id", |it, f| it.target.groups.iter().any(|(id, _)| f.is(id))),
    ("instance.group-name", |it, f| it.target.groups.iter().any(|(_, name)| f.is(name))),
    ("launch-time", |it, f| f.is(&format!("{:.3}", it.booted_at))),
    ("private-dns-name", |it, f| f.is(&it.record.node_name)),
    ("private-ip-address", |it, f| f.is_shown(it.record.private_ip)),
    ("reservation-id", |it, f| f.is(&it.reservation)),
    ("state-reason-code", |it, f| f.is_some(it.reason.map(|reason| reason.code))),
    ("subnet-id", |it, f| f.is(&it.record.subnet_id)),
    ("vpc-id", |it, f| f.is(&it.target.vpc)),
];

const STATUS_FIELDS: [Field<Machine>; 6] = [
    ("instance-status.status", |it, f| f.is(it.check(&Event::InstanceStatusFailed).0)),
    ("instance-status.reachability", |it, f| f.is(it.check(&Event::InstanceStatusFailed).1)),
    ("system-status.status", |it, f| f.is(it.check(&Event::SystemStatusFailed).0)),
    ("system-status.reachability", |it, f| f.is(it.check(&Event::SystemStatusFailed).1)),
    ("attached-ebs-status.status", |_, f| f.is("ok")),
    ("event.code", |it, f| it.retires_at.is_some() && f.is("instance-stop")),
];

impl Machine {
    fn lifecycle(&self) -> Option<&'static str> {
        (self.record.capacity_type == CapacityType::Spot).then_some("spot")
    }

    /// The status and reachability of the check that this event fails.
    fn check(&self, failure: &Event) -> (&'static str, &'static str) {
        match self.record.state {
            InstanceState::Running if self.suffers(failure) => ("impaired", "failed"),
            InstanceState::Running => ("ok", "passed"),
            _ => ("not-applicable", "insufficient-data"),
        }
    }
}

pub(super) fn describe(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 5..=1000, usize::MAX)?;
    let fields = [&COMMON_FIELDS[..], &INSTANCE_FIELDS].concat();
    let filters = Filters::<Machine>::parse(request.params(), Some(|machine| &machine.record.tags), &fields)?;
    check_outage(state, request)?;
    let (machines, token) = select(state, request, &page, &filters, |_| true)?;
    let reservations = machines.chunk_by(|a, b| a.reservation == b.reservation);
    xml.list("reservationSet", reservations, |xml, machines| write_reservation(xml, state, machines))
        .maybe("nextToken", token);
    Ok(())
}

pub(super) fn write_state<'a>(xml: &'a mut Xml, name: &str, state: InstanceState) -> &'a mut Xml {
    xml.node(name, |xml| xml.put("code", state as u8).put("name", state))
}

/// The instances of one launch; at least one.
pub(super) fn write_reservation<'a>(xml: &'a mut Xml, state: &State, machines: &[&Machine]) -> &'a mut Xml {
    xml.put("reservationId", &machines[0].reservation)
        .put("ownerId", &state.world.account)
        .put("groupSet", "")
        .list("instancesSet", machines, |xml, machine| write_instance(xml, state, machine))
}

fn write_instance<'a>(xml: &'a mut Xml, state: &State, machine: &Machine) -> &'a mut Xml {
    let Machine { record, target, .. } = machine;
    let (data, kind) = (target.blueprint.params(), &target.kind);
    let placement_group =
        target.placement_group.as_ref().and_then(|id| state.resources.placement_groups.get(id));
    let reservation =
        record.capacity_reservation_id.as_ref().and_then(|id| state.resources.reservations.get(id));
    let reserved_lifecycle = reservation.and_then(|reservation| match &reservation.spec {
        spec if spec.capacity_block => Some("capacity-block"),
        spec => spec.interruptible.then_some("interruptible-capacity-reservation"),
    });
    write_state(xml.put("instanceId", &record.id), "instanceState", record.state)
        .put("imageId", &record.image_id)
        .put("instanceType", &record.instance_type)
        .put("amiLaunchIndex", machine.launch_index)
        .time("launchTime", machine.booted_at)
        .put("architecture", kind.architecture.name())
        .put("rootDeviceType", "ebs")
        .put("rootDeviceName", target.image.root_device())
        .put("virtualizationType", "hvm")
        .maybe("platform", target.image.platform())
        .put("platformDetails", target.image.platform_details())
        .put("clientToken", record.client_token.as_deref().unwrap_or_default())
        .maybe("keyName", data.text("KeyName"))
        .maybe("instanceLifecycle", machine.lifecycle().or(reserved_lifecycle))
        .maybe("spotInstanceRequestId", machine.lifecycle().map(|_| format!("sir-{}", &record.id[11..])))
        .maybe(
            "capacityReservationId",
            reservation.filter(|it| it.state(state.now) == "active").map(|it| &it.id),
        )
        .node("capacityReservationSpecification", |xml| {
            xml.put("capacityReservationPreference", target.blueprint.reservation_preference()).maybe_node(
                "capacityReservationTarget",
                target.blueprint.reservation(),
                |xml, id| xml.put("capacityReservationId", id),
            )
        })
        .node("placement", |xml| {
            xml.put("availabilityZone", &record.zone)
                .put("availabilityZoneId", state.catalog.zone_id(&record.zone))
                .put("tenancy", target.blueprint.placement().text("Tenancy").unwrap_or("default"))
                .put("groupName", placement_group.map_or("", |group| &group.name))
                .maybe("groupId", target.placement_group.as_ref())
                .maybe("partitionNumber", machine.partition)
        })
        .node("monitoring", |xml| {
            xml.put("state", if data.at("Monitoring").is_true("Enabled") { "enabled" } else { "disabled" })
        })
        .node("cpuOptions", |xml| {
            xml.put("coreCount", kind.cores()).put("threadsPerCore", kind.threads_per_core)
        })
        .node("metadataOptions", |xml| echo(xml.put("state", "applied"), data.at("MetadataOptions"), ""))
        .maybe_node("stateReason", machine.reason, |xml, reason| {
            xml.put("code", reason.code).put("message", format_args!("{}: {}", reason.code, reason.message))
        })
        .tags(&record.tags);
    match record.state {
        InstanceState::Terminated => {
            xml.put("privateDnsName", "").put("groupSet", "").put("networkInterfaceSet", "")
        }
        _ => write_attachments(xml, state, machine),
    }
}

/// What an instance loses when it is terminated.
fn write_attachments<'a>(xml: &'a mut Xml, state: &State, machine: &Machine) -> &'a mut Xml {
    let Machine { record, target, .. } = machine;
    let network = |xml: &mut Xml| {
        xml.put("subnetId", &record.subnet_id)
            .put("vpcId", &target.vpc)
            .put("privateIpAddress", record.private_ip)
            .put("privateDnsName", &record.node_name)
            .list("groupSet", &target.groups, |xml, (id, name)| {
                xml.put("groupId", id).put("groupName", name)
            });
    };
    let primary = [Params::NONE].into_iter().filter(|_| !target.blueprint.params().has("NetworkInterface"));
    let interfaces = target.blueprint.params().list("NetworkInterface").chain(primary);
    network(xml);
    xml.maybe_node("iamInstanceProfile", record.instance_profile.as_ref(), |xml, name| {
        xml.put("arn", iam::profile_arn(state, name)).put("id", sts::unique_id("AIPA", name))
    })
    .list("blockDeviceMapping", &target.blueprint.disks, |xml, disk| {
        xml.put("deviceName", &disk.device).node("ebs", |xml| {
            xml.put("volumeId", stable_id("vol", &[&record.id, &disk.device]))
                .put("status", "attached")
                .put("deleteOnTermination", true)
        })
    })
    .list("networkInterfaceSet", interfaces.enumerate(), |xml, (index, interface)| {
        network(xml);
        xml.put("networkInterfaceId", stable_id("eni", &[&record.id, &index.to_string()]))
            .put("status", "in-use")
            .put("interfaceType", interface.text("InterfaceType").unwrap_or("interface"))
            .node("attachment", |xml| {
                xml.put("deviceIndex", interface.text("DeviceIndex").unwrap_or("0"))
                    .put("networkCardIndex", interface.text("NetworkCardIndex").unwrap_or("0"))
                    .put("status", "attached")
            })
    })
}

pub(super) fn describe_status(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (page, params) = (Page::of(state, request, 5..=1000, usize::MAX)?, request.params());
    if params.texts("InstanceId").count() > 100 {
        return Err(fail!("InvalidParameterValue", "A call is limited to 100 instance IDs."));
    }
    let filters = Filters::parse(params, None, &[&COMMON_FIELDS[..], &STATUS_FIELDS].concat())?;
    let everything = params.is_true("IncludeAllInstances");
    let (machines, token) = select(state, request, &page, &filters, |it| {
        everything || it.record.state == InstanceState::Running
    })?;
    xml.list("instanceStatusSet", machines, |xml, machine| {
        let record = &machine.record;
        write_state(xml.put("instanceId", &record.id), "instanceState", record.state)
            .put("availabilityZone", &record.zone)
            .put("availabilityZoneId", state.catalog.zone_id(&record.zone));
        for (name, failure) in
            [("instanceStatus", Event::InstanceStatusFailed), ("systemStatus", Event::SystemStatusFailed)]
        {
            let (status, reachability) = machine.check(&failure);
            xml.node(name, |xml| {
                xml.put("status", status).list(
                    "details",
                    (status != "not-applicable").then_some(()),
                    |xml, ()| {
                        let since = machine.impaired_since.filter(|_| status == "impaired");
                        xml.put("name", "reachability")
                            .put("status", reachability)
                            .time("impairedSince", since)
                    },
                )
            });
        }
        let Some(at) = machine.retires_at else { return xml };
        xml.list("eventsSet", [at], |xml, at| {
            xml.put("instanceEventId", stable_id("instance-event", &[&record.id]))
                .put("code", "instance-stop")
                .put("description", "The instance is running on degraded hardware")
                .time("notBefore", at)
        })
    })
    .maybe("nextToken", token);
    Ok(())
}

pub(super) fn describe_attribute(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let params = request.params();
    let machine = *named(state, params)?.first().ok_or_else(|| missing("InstanceId"))?;
    params.required("Attribute")?;
    let attribute = params.choice("Attribute", &["userData", "instanceType", "disableApiTermination"])?;
    xml.put("instanceId", &machine.record.id).node(attribute, |xml| match attribute {
        "userData" => xml.maybe("value", machine.target.blueprint.params().text("UserData")),
        "instanceType" => xml.put("value", &machine.record.instance_type),
        _ => xml.put("value", machine.protected),
    });
    Ok(())
}
