//! EC2.

mod catalog;
mod filters;
mod fleet;
mod images;
mod instances;
mod lifecycle;
mod network;
mod reservations;
mod run;
mod tagging;
mod templates;

pub(super) use self::tagging::{resource_type, tags_of};
use super::{Operation, Request, params::Params};
use crate::{CapacityType, fault::active::Subject, state::State};

#[rustfmt::skip]
pub(super) const OPERATIONS: &[Operation] = &[
    Operation::xml("CancelCapacityReservation", reservations::cancel, "CapacityReservationId"),
    Operation::xml("CreateCapacityReservation", reservations::create, "ClientToken InstanceType InstancePlatform AvailabilityZone InstanceCount EndDate EndDateType InstanceMatchCriteria TagSpecifications"),
    Operation::xml("CreateFleet", fleet::create, "ClientToken Type Context LaunchTemplateConfigs TargetCapacitySpecification SpotOptions OnDemandOptions ReservedCapacityOptions TagSpecification"),
    Operation::xml("CreateLaunchTemplate", templates::create, "ClientToken LaunchTemplateName VersionDescription LaunchTemplateData TagSpecification"),
    Operation::xml("CreateLaunchTemplateVersion", templates::create_version, "ClientToken LaunchTemplateId LaunchTemplateName SourceVersion VersionDescription LaunchTemplateData"),
    Operation::xml("CreatePlacementGroup", reservations::create_placement_group, "GroupName Strategy PartitionCount SpreadLevel TagSpecification"),
    Operation::xml("CreateSecurityGroup", network::create_group, "GroupName GroupDescription VpcId TagSpecification"),
    Operation::xml("CreateSubnet", network::create_subnet, "VpcId CidrBlock AvailabilityZone AvailabilityZoneId TagSpecification"),
    Operation::xml("CreateTags", tagging::create, "ResourceId Tag"),
    Operation::xml("CreateVpc", network::create_vpc, "CidrBlock TagSpecification"),
    Operation::xml("DeleteLaunchTemplate", templates::delete, "LaunchTemplateId LaunchTemplateName"),
    Operation::xml("DeletePlacementGroup", reservations::delete_placement_group, "GroupName"),
    Operation::xml("DeleteSecurityGroup", network::delete_group, "GroupId"),
    Operation::xml("DeleteSubnet", network::delete_subnet, "SubnetId"),
    Operation::xml("DeleteTags", tagging::delete, "ResourceId Tag"),
    Operation::xml("DeleteVpc", network::delete_vpc, "VpcId"),
    Operation::xml("DeregisterImage", images::deregister, "ImageId"),
    Operation::xml("DescribeAvailabilityZones", catalog::describe_zones, "ZoneName ZoneId AllAvailabilityZones Filter"),
    Operation::xml("DescribeCapacityReservations", reservations::describe, "CapacityReservationId Filter MaxResults NextToken"),
    Operation::xml("DescribeImages", images::describe, "ImageId Owner IncludeDeprecated IncludeDisabled Filter MaxResults NextToken"),
    Operation::xml("DescribeInstanceAttribute", instances::describe_attribute, "InstanceId Attribute"),
    Operation::xml("DescribeInstanceStatus", instances::describe_status, "InstanceId IncludeAllInstances Filter MaxResults NextToken"),
    Operation::xml("DescribeInstanceTypeOfferings", catalog::describe_offerings, "LocationType Filter MaxResults NextToken"),
    Operation::xml("DescribeInstanceTypes", catalog::describe_types, "InstanceType Filter MaxResults NextToken"),
    Operation::xml("DescribeInstances", instances::describe, "InstanceId Filter MaxResults NextToken"),
    Operation::xml("DescribeLaunchTemplateVersions", templates::describe_versions, "LaunchTemplateId LaunchTemplateName LaunchTemplateVersion MaxResults NextToken"),
    Operation::xml("DescribeLaunchTemplates", templates::describe, "LaunchTemplateId LaunchTemplateName Filter MaxResults NextToken"),
    Operation::xml("DescribePlacementGroups", reservations::describe_placement_groups, "GroupId GroupName Filter"),
    Operation::xml("DescribeRegions", catalog::describe_regions, "AllRegions"),
    Operation::xml("DescribeSecurityGroups", network::describe_groups, "GroupId GroupName Filter MaxResults NextToken"),
    Operation::xml("DescribeSpotPriceHistory", catalog::describe_spot_prices, "StartTime EndTime InstanceType ProductDescription AvailabilityZone AvailabilityZoneId Filter MaxResults NextToken"),
    Operation::xml("DescribeSubnets", network::describe_subnets, "SubnetId Filter MaxResults NextToken"),
    Operation::xml("DescribeTags", tagging::describe, "Filter MaxResults NextToken"),
    Operation::xml("DescribeVpcs", network::describe_vpcs, "VpcId Filter MaxResults NextToken"),
    Operation::xml("ModifyInstanceAttribute", lifecycle::modify_attribute, "InstanceId DisableApiTermination Attribute Value"),
    Operation::xml("ModifyLaunchTemplate", templates::modify, "ClientToken LaunchTemplateId LaunchTemplateName SetDefaultVersion"),
    Operation::xml("RegisterImage", images::register, "Name Architecture Description RootDeviceName BlockDeviceMapping VirtualizationType EnaSupport TagSpecification"),
    Operation::xml("RunInstances", run::run_instances, run::PARAMETERS),
    Operation::xml("StartInstances", lifecycle::start, "InstanceId"),
    Operation::xml("StopInstances", lifecycle::stop, "InstanceId Force SkipOsShutdown"),
    Operation::xml("TerminateInstances", lifecycle::terminate, "InstanceId Force SkipOsShutdown"),
];

/// One template of a launch, as far as it can be read without checking it.
pub(super) struct LaunchData<'a> {
    pub template: Option<&'a str>,
    pub data: Params<'a>,
    /// A fleet's overrides, or the parameters of `RunInstances`.
    pub overrides: Vec<Params<'a>>,
}

pub(super) fn launch_data<'a>(state: &'a State, request: &'a Request) -> Vec<LaunchData<'a>> {
    let read = |specification: Params, overrides: Vec<Params<'a>>| {
        let template = state.templates.named_by(specification).ok();
        let version = specification.text("Version").unwrap_or("$Default");
        let data =
            template.and_then(|template| Some(&template.versions[template.resolve(version).ok()? - 1].data));
        let overrides = if overrides.is_empty() { vec![Params::NONE] } else { overrides };
        LaunchData {
            template: template.map(|template| template.id.as_str()),
            data: data.map_or(Params::NONE, Params),
            overrides,
        }
    };
    let params = request.params();
    if request.operation.name == "RunInstances" {
        return vec![read(params.at("LaunchTemplate"), vec![params])];
    }
    let configs = params.list("LaunchTemplateConfigs");
    configs
        .map(|config| read(config.at("LaunchTemplateSpecification"), config.list("Overrides").collect()))
        .collect()
}

/// The pool that an override of this template data asks for. What it leaves open is empty.
fn subject<'a>(state: &'a State, data: Params<'a>, choice: Params<'a>, spot: bool) -> Subject<'a> {
    let find = |read: fn(Params<'a>) -> Option<&'a str>| read(choice).or(read(data));
    let subnet =
        find(|it| it.text("SubnetId").or_else(|| it.list("NetworkInterface").next()?.text("SubnetId")));
    let by_id = choice
        .text("AvailabilityZoneId")
        .and_then(|id| state.catalog.zones.iter().find(|zone| zone.id == id));
    let zone = (subnet.and_then(|id| state.resources.subnets.get(id)).map(|subnet| subnet.zone.as_str()))
        .or(by_id.map(|zone| zone.name.as_str()))
        .or(find(|it| it.text("AvailabilityZone").or(it.at("Placement").text("AvailabilityZone"))));
    let reserved = find(|it| {
        it.at("CapacityReservationSpecification")
            .at("CapacityReservationTarget")
            .text("CapacityReservationId")
    });
    let capacity_type = match reserved {
        _ if spot => CapacityType::Spot,
        Some(_) => CapacityType::Reserved,
        None => CapacityType::OnDemand,
    };
    Subject {
        image_id: find(|it| it.text("ImageId")).unwrap_or_default(),
        ..Subject::pool(
            find(|it| it.text("InstanceType")).unwrap_or_default(),
            zone.unwrap_or_default(),
            capacity_type,
        )
    }
}

/// The pools that a launch asks for.
pub(super) fn launch_subjects<'a>(state: &'a State, request: &'a Request) -> Vec<Subject<'a>> {
    let params = request.params();
    let spot = params.at("TargetCapacitySpecification").text("DefaultTargetCapacityType") == Some("spot")
        || run::is_spot(params);
    let each = |LaunchData { data, overrides, .. }: LaunchData<'a>| {
        overrides.into_iter().map(move |choice| subject(state, data, choice, spot || run::is_spot(data)))
    };
    launch_data(state, request).into_iter().flat_map(each).collect()
}
