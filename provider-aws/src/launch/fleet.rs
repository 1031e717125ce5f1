//! The `CreateFleet` request, and what its reply means.

use aws_sdk_ec2::operation::create_fleet::CreateFleetOutput;
use aws_sdk_ec2::operation::create_fleet::builders::CreateFleetFluentBuilder;
use aws_sdk_ec2::types::{
    DefaultTargetCapacityType, FleetLaunchTemplateConfigRequest, FleetLaunchTemplateOverridesRequest,
    FleetLaunchTemplateSpecificationRequest, FleetOnDemandAllocationStrategy, FleetReservationType,
    FleetType, InstanceNetworkInterfaceSpecification, InstanceType, LaunchTemplateAndOverridesResponse,
    LaunchTemplateSpecification, OnDemandOptionsRequest, ReservedCapacityOptionsRequest, ResourceType,
    SpotAllocationStrategy, SpotOptionsRequest, TagSpecification, TargetCapacitySpecificationRequest,
};
use tenon_provider_api::{CapacityType, Instance, InstanceState, LaunchAttempt, LaunchOutcome};

use super::Launcher;
use super::failures::Refusal;
use super::parameters::{Parameters, Partition, Pool, Template};
use crate::api::operation::CREATE_FLEET;
use crate::api::{CallError, send, unless};
use crate::discovery::ReservationTerms;
use crate::info::label;
use crate::instances::{Notes, provider_id};
use crate::tags::{self, Tags};

/// One reply to `CreateFleet`.
pub struct Reply {
    /// How many instances it names.
    pub started: usize,
    /// Without the instances whose labels the reply does not tell.
    pub outcome: LaunchOutcome,
}

impl Launcher {
    pub(super) async fn create_fleet(
        &self,
        attempt: &LaunchAttempt,
        launch: &Parameters,
    ) -> Result<Reply, CallError> {
        let mut instance_tags = launch.tags.clone();
        instance_tags.insert(tags::TOKEN.to_owned(), attempt.token.to_string());
        let request =
            self.fleet_request(launch, attempt.count, &instance_tags).client_token(attempt.token.to_string());
        self.api.metrics.batch("create_fleet", attempt.count as usize);
        let reply = send!(self.api, CREATE_FLEET, request)?;

        let refusals = reply.errors().iter().map(|error| {
            let (code, detail) =
                (error.error_code().unwrap_or_default(), error.error_message().unwrap_or_default());
            Refusal {
                error: CallError::refusal(&CREATE_FLEET, 200, code, detail),
                pool: find_pool(launch, error.launch_template_and_overrides(), None, None),
            }
        });
        let failures = self.explain(launch, refusals.collect()).await;
        Ok(Reply {
            started: reply.instances().iter().map(|group| group.instance_ids().len()).sum(),
            outcome: LaunchOutcome { instances: self.started_instances(attempt, launch, &reply), failures },
        })
    }

    fn started_instances(
        &self,
        attempt: &LaunchAttempt,
        launch: &Parameters,
        reply: &CreateFleetOutput,
    ) -> Vec<Instance> {
        let mut instances = Vec::new();
        for group in reply.instances() {
            self.instances.expect(group.instance_ids());
            let echo = group.launch_template_and_overrides();
            let Some(pool) = find_pool(launch, echo, group.instance_type(), group.subnet_id()) else {
                continue;
            };
            self.discovery
                .addresses
                .take(&pool.subnet.id, launch.addresses * group.instance_ids().len() as i64);
            // Only a listing tells which partition EC2 chose.
            if launch.partition == Some(Partition::Any) {
                continue;
            }
            let mut labels = launch.labels(pool);
            labels.insert(label::TENANCY.into(), launch.tenancy.clone());
            let security_groups = launch.security_groups.iter().map(|id| id.as_str()).collect();
            let attributes =
                Notes { subnet: &pool.subnet.id, security_groups, placement_group: "" }.attributes();
            instances.extend(group.instance_ids().iter().map(|id| Instance {
                id: provider_id(&pool.subnet.zone, id),
                instance_type: pool.instance_type.clone(),
                labels: labels.clone(),
                state: InstanceState::Starting,
                launched_at: self.api.clock.now(),
                token: Some(attempt.token.clone()),
                image_id: Some(pool.template.image.clone()),
                attributes: attributes.clone(),
            }));
        }
        instances
    }

    fn fleet_request(
        &self,
        launch: &Parameters,
        count: u32,
        instance_tags: &Tags,
    ) -> CreateFleetFluentBuilder {
        let configs = launch.templates.iter().map(|template| template_config(launch, template));
        let request = self
            .api
            .ec2
            .create_fleet()
            .r#type(FleetType::Instant)
            .set_context(launch.context.clone())
            .set_launch_template_configs(Some(configs.collect()))
            .tag_specifications(tagging(ResourceType::Instance, instance_tags))
            .tag_specifications(tagging(ResourceType::Volume, &launch.tags))
            .tag_specifications(tagging(ResourceType::Fleet, &launch.tags));
        let reservation = launch.templates.first().and_then(|template| template.reservation.as_ref());
        let (market, request) = match (launch.capacity_type, reservation) {
            (CapacityType::Spot, _) => {
                let strategy = match launch.prioritized {
                    true => SpotAllocationStrategy::CapacityOptimizedPrioritized,
                    false => SpotAllocationStrategy::PriceCapacityOptimized,
                };
                let options = SpotOptionsRequest::builder().allocation_strategy(strategy);
                (DefaultTargetCapacityType::Spot, request.spot_options(options.build()))
            }
            (_, Some(ReservationTerms { capacity_block: true, .. })) => {
                (DefaultTargetCapacityType::CapacityBlock, request)
            }
            (_, Some(ReservationTerms { interruptible: true, .. })) => {
                let options = ReservedCapacityOptionsRequest::builder()
                    .reservation_types(FleetReservationType::InterruptibleCapacityReservation);
                (
                    DefaultTargetCapacityType::ReservedCapacity,
                    request.reserved_capacity_options(options.build()),
                )
            }
            _ => {
                let strategy = match launch.prioritized {
                    true => FleetOnDemandAllocationStrategy::Prioritized,
                    false => FleetOnDemandAllocationStrategy::LowestPrice,
                };
                let options = OnDemandOptionsRequest::builder().allocation_strategy(strategy);
                (DefaultTargetCapacityType::OnDemand, request.on_demand_options(options.build()))
            }
        };
        let target = TargetCapacitySpecificationRequest::builder().default_target_capacity_type(market);
        request.target_capacity_specification(target.total_target_capacity(count as i32).build())
    }

    /// Asks whether we may create this fleet.
    pub async fn dry_run_fleet(&self, launch: &Parameters) -> Result<(), CallError> {
        let request = self.fleet_request(launch, 1, &launch.tags).dry_run(true);
        unless(send!(self.api, CREATE_FLEET, request), CallError::is_dry_run_success)
    }

    /// Asks whether we may run the fleet's first instance. A real fleet runs it with our
    /// permissions, `iam:PassRole` among them, which a fleet's own dry run does not test.
    pub async fn dry_run_instance(&self, launch: &Parameters) -> Result<(), CallError> {
        let Some(pool) = launch.pools().next() else { return Ok(()) };
        let template = LaunchTemplateSpecification::builder()
            .launch_template_name(&pool.template.name)
            .version("$Latest");
        let interface = InstanceNetworkInterfaceSpecification::builder()
            .device_index(0)
            .subnet_id(pool.subnet.id.as_str());
        let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface];
        let request = self
            .api
            .ec2
            .run_instances()
            .dry_run(true)
            .min_count(1)
            .max_count(1)
            .launch_template(template.build())
            .instance_type(pool.instance_type.as_str().into())
            .network_interfaces(interface.build())
            .set_tag_specifications(Some(tagged.map(|resource| tagging(resource, &launch.tags)).into()));
        unless(send!(self.api, RUN_INSTANCES, request), CallError::is_dry_run_success)
    }
}

fn template_config(launch: &Parameters, template: &Template) -> FleetLaunchTemplateConfigRequest {
    let overrides = launch.pools().filter(|pool| pool.template.name == template.name).map(|pool| {
        FleetLaunchTemplateOverridesRequest::builder()
            .instance_type(pool.instance_type.as_str().into())
            .subnet_id(pool.subnet.id.as_str())
            .availability_zone(pool.subnet.zone.as_str())
            .set_priority(launch.prioritized.then_some(pool.priority as f64))
            .build()
    });
    let specification =
        FleetLaunchTemplateSpecificationRequest::builder().launch_template_name(&template.name);
    FleetLaunchTemplateConfigRequest::builder()
        .launch_template_specification(specification.version("$Latest").build())
        .set_overrides(Some(overrides.collect()))
        .build()
}

/// The pool that an entry of the reply is about. Entries echo their override, and newer ones also
/// name the type and subnet themselves.
fn find_pool<'a>(
    launch: &'a Parameters,
    echo: Option<&LaunchTemplateAndOverridesResponse>,
    instance_type: Option<&InstanceType>,
    subnet: Option<&str>,
) -> Option<Pool<'a>> {
    let echo = echo.and_then(|echo| echo.overrides());
    let instance_type = instance_type.or_else(|| echo?.instance_type())?.as_str();
    let (subnet, zone) =
        (subnet.or_else(|| echo?.subnet_id()), echo.and_then(|echo| echo.availability_zone()));
    launch.pools().find(|pool| {
        pool.instance_type == instance_type
            && (subnet == Some(&pool.subnet.id) || zone == Some(&pool.subnet.zone))
    })
}

pub(super) fn tagging(resource: ResourceType, tags: &Tags) -> TagSpecification {
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags::to_ec2(tags))).build()
}
