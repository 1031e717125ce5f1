//! VPCs, subnets and security groups.

use ipnet::Ipv4Net;

use super::filters::{Filters, GROUP, SUBNET, VPC};
use crate::{
    InstanceState,
    api::{
        Request,
        error::Outcome,
        fail,
        paging::Page,
        params::{Params, invalid, missing},
        tags,
        xml::Xml,
    },
    state::{
        State,
        machines::Machine,
        resources::{Addresses, Group, Subnet, Vpc, usable_addresses},
    },
};

/// The most VPCs, subnets, groups, images, reservations or placement groups that clients can create.
const MAX_RESOURCES: usize = 10_000;

pub(super) fn check_room(count: usize) -> Outcome<()> {
    match count < MAX_RESOURCES {
        true => Ok(()),
        false => Err(fail!(
            "ResourceLimitExceeded",
            "The fake cloud holds at most {MAX_RESOURCES} resources of this kind."
        )),
    }
}

fn cidr(params: Params, code: &'static str) -> Outcome<Ipv4Net> {
    let cidr: Ipv4Net = params.parsed("CidrBlock")?.ok_or_else(|| missing("CidrBlock"))?;
    if (16..=28).contains(&cidr.prefix_len()) {
        Ok(cidr.trunc())
    } else {
        Err(fail!(code, "The CIDR '{cidr}' is invalid."))
    }
}

fn check_unused(id: &str, in_use: bool) -> Outcome<()> {
    if in_use {
        Err(fail!("DependencyViolation", "The resource '{id}' has dependencies and cannot be deleted."))
    } else {
        Ok(())
    }
}

fn existing(state: &State) -> impl Iterator<Item = &Machine> {
    state.machines.from(0).filter(|machine| machine.record.state != InstanceState::Terminated)
}

fn write_vpc<'a>(xml: &'a mut Xml, state: &State, vpc: &Vpc) -> &'a mut Xml {
    xml.put("vpcId", &vpc.id)
        .put("ownerId", &state.world.account)
        .put("state", "available")
        .put("cidrBlock", vpc.cidr)
        .put("instanceTenancy", "default")
        .put("isDefault", vpc.is_default)
        .tags(&vpc.tags)
}

pub(super) fn create_vpc(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    check_room(state.resources.vpcs.len())?;
    let (cidr, tags) =
        (cidr(request.params(), "InvalidVpc.Range")?, tags::for_new(request.params(), &["vpc"])?);
    let vpc = Vpc { id: state.ids.id("vpc"), cidr, is_default: false, tags };
    xml.node("vpc", |xml| write_vpc(xml, state, &vpc));
    state.resources.vpcs.insert(vpc.id.clone(), vpc);
    Ok(())
}

pub(super) fn describe_vpcs(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 5..=1000, usize::MAX)?;
    let filters = Filters::<Vpc>::parse(
        request.params(),
        Some(|vpc| &vpc.tags),
        &[
            ("vpc-id", |vpc, f| f.is(&vpc.id)),
            ("cidr", |vpc, f| f.is_shown(vpc.cidr)),
            ("is-default", |vpc, f| f.is_shown(vpc.is_default)),
            ("isDefault", |vpc, f| f.is_shown(vpc.is_default)),
            ("state", |_, f| f.is("available")),
        ],
    )?;
    let (vpcs, token) = page
        .cut_by_id(VPC.select(&state.resources.vpcs, request.params().texts("VpcId"), &filters)?, |vpc| {
            &vpc.id
        });
    xml.list("vpcSet", vpcs, |xml, vpc| write_vpc(xml, state, vpc)).maybe("nextToken", token);
    Ok(())
}

pub(super) fn delete_vpc(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let (id, resources) = (request.params().required("VpcId")?, &mut state.resources);
    VPC.find(&resources.vpcs, id)?;
    let users = resources.subnets.values().map(|subnet| &subnet.vpc);
    check_unused(id, users.chain(resources.groups.values().map(|group| &group.vpc)).any(|vpc| vpc == id))?;
    resources.vpcs.remove(id);
    Ok(())
}

fn write_subnet<'a>(xml: &'a mut Xml, state: &State, subnet: &Subnet) -> &'a mut Xml {
    xml.put("subnetId", &subnet.id)
        .put("subnetArn", state.arn("ec2", format_args!("subnet/{}", subnet.id)))
        .put("ownerId", &state.world.account)
        .put("state", "available")
        .put("vpcId", &subnet.vpc)
        .put("cidrBlock", subnet.cidr)
        .put("availableIpAddressCount", subnet.free)
        .put("availabilityZone", &subnet.zone)
        .put("availabilityZoneId", state.catalog.zone_id(&subnet.zone))
        .put("defaultForAz", false)
        .put("mapPublicIpOnLaunch", subnet.public)
        .put("ipv6Native", false)
        .tags(&subnet.tags)
}

pub(super) fn create_subnet(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    check_room(state.resources.subnets.len())?;
    let params = request.params();
    let vpc = VPC.find(&state.resources.vpcs, params.required("VpcId")?)?;
    let cidr = cidr(params, "InvalidSubnet.Range")?;
    if !vpc.cidr.contains(&cidr) {
        return Err(fail!("InvalidSubnet.Range", "The CIDR '{cidr}' is invalid."));
    }
    let overlaps =
        |other: &Subnet| other.vpc == vpc.id && (other.cidr.contains(&cidr) || cidr.contains(&other.cidr));
    if state.resources.subnets.values().any(overlaps) {
        return Err(fail!("InvalidSubnet.Conflict", "The CIDR '{cidr}' conflicts with another subnet"));
    }
    let asked = params.text("AvailabilityZone").or(params.text("AvailabilityZoneId"));
    let zone = state
        .catalog
        .zones
        .iter()
        .find(|zone| asked.is_none_or(|asked| zone.name == asked || zone.id == asked));
    let subnet = Subnet {
        zone: zone.ok_or_else(|| invalid("availabilityZone", asked.unwrap_or_default()))?.name.clone(),
        tags: tags::for_new(params, &["subnet"])?,
        id: state.ids.id("subnet"),
        vpc: vpc.id.clone(),
        cidr,
        free: usable_addresses(cidr),
        public: false,
        addresses: Addresses::default(),
    };
    xml.node("subnet", |xml| write_subnet(xml, state, &subnet));
    state.resources.subnets.insert(subnet.id.clone(), subnet);
    Ok(())
}

pub(super) fn describe_subnets(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 5..=1000, usize::MAX)?;
    let filters = Filters::<(&Subnet, &str)>::parse(
        request.params(),
        Some(|(subnet, _)| &subnet.tags),
        &[
            ("subnet-id", |(subnet, _), f| f.is(&subnet.id)),
            ("vpc-id", |(subnet, _), f| f.is(&subnet.vpc)),
            ("availability-zone", |(subnet, _), f| f.is(&subnet.zone)),
            ("availability-zone-id", |(_, zone_id), f| f.is(zone_id)),
            ("cidr-block", |(subnet, _), f| f.is_shown(subnet.cidr)),
            ("available-ip-address-count", |(subnet, _), f| f.is_shown(subnet.free)),
            ("map-public-ip-on-launch", |(subnet, _), f| f.is_shown(subnet.public)),
            ("state", |_, f| f.is("available")),
        ],
    )?;
    let named = SUBNET.named(&state.resources.subnets, request.params().texts("SubnetId"))?;
    let found =
        named.into_iter().filter(|subnet| filters.pass(&(subnet, state.catalog.zone_id(&subnet.zone))));
    let (subnets, token) = page.cut_by_id(found, |subnet| &subnet.id);
    xml.list("subnetSet", subnets, |xml, subnet| write_subnet(xml, state, subnet)).maybe("nextToken", token);
    Ok(())
}

pub(super) fn delete_subnet(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let id = request.params().required("SubnetId")?;
    check_unused(id, !SUBNET.find(&state.resources.subnets, id)?.addresses.held.is_empty())?;
    state.resources.subnets.remove(id);
    Ok(())
}

pub(super) fn create_group(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    check_room(state.resources.groups.len())?;
    let params = request.params();
    let (name, description) = (params.required("GroupName")?, params.required("GroupDescription")?);
    let vpc =
        VPC.find(&state.resources.vpcs, params.text("VpcId").unwrap_or(&State::default_vpc()))?.id.clone();
    if name.len().max(description.len()) > 255 || name.starts_with("sg-") {
        return Err(invalid("GroupName or GroupDescription", name));
    }
    if state.resources.groups.values().any(|group| group.vpc == vpc && group.name == name) {
        return Err(fail!(
            "InvalidGroup.Duplicate",
            "The security group '{name}' already exists for VPC '{vpc}'"
        ));
    }
    let tags = tags::for_new(params, &["security-group"])?;
    let visible_at = state.now + state.lag(request.kind(), state.times.consistency);
    let group = Group {
        id: state.ids.id("sg"),
        name: name.into(),
        description: description.into(),
        vpc,
        tags,
        visible_at,
    };
    xml.put("groupId", &group.id).tags(&group.tags);
    state.resources.groups.insert(group.id.clone(), group);
    Ok(())
}

pub(super) fn describe_groups(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (page, params) = (Page::of(state, request, 5..=1000, usize::MAX)?, request.params());
    let filters = Filters::<Group>::parse(
        params,
        Some(|group| &group.tags),
        &[
            ("group-id", |group, f| f.is(&group.id)),
            ("group-name", |group, f| f.is(&group.name)),
            ("description", |group, f| f.is(&group.description)),
            ("vpc-id", |group, f| f.is(&group.vpc)),
        ],
    )?;
    let groups = &state.resources.groups;
    let is_visible = |group: &&Group| group.visible_at <= state.now;
    let mut ids = Vec::new();
    for id in params.texts("GroupId") {
        ids.push(groups.get(id).filter(is_visible).ok_or_else(|| GROUP.unknown(id))?.id.as_str());
    }
    for name in params.texts("GroupName") {
        let found = groups.values().filter(is_visible).find(|group| group.name == name);
        ids.push(
            &found.ok_or_else(|| fail!(GROUP.not_found, "The security group '{name}' does not exist"))?.id,
        );
    }
    let found = GROUP.select(groups, ids.into_iter(), &filters)?.into_iter().filter(is_visible);
    let (groups, token) = page.cut_by_id(found, |group| &group.id);
    xml.list("securityGroupInfo", groups, |xml, group| {
        xml.put("groupId", &group.id)
            .put("groupName", &group.name)
            .put("groupDescription", &group.description)
            .put("ownerId", &state.world.account)
            .put("vpcId", &group.vpc)
            .put("ipPermissions", "")
            .put("ipPermissionsEgress", "")
            .tags(&group.tags)
    })
    .maybe("nextToken", token);
    Ok(())
}

pub(super) fn delete_group(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let id = request.params().required("GroupId")?;
    GROUP.find(&state.resources.groups, id)?;
    check_unused(
        id,
        existing(state).any(|machine| machine.record.security_group_ids.iter().any(|used| used == id)),
    )?;
    state.resources.groups.remove(id);
    xml.put("return", true).put("groupId", id);
    Ok(())
}
