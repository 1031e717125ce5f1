//! The contents of a launch template.

use aws_sdk_ec2::types::{
    CapacityReservationPreference, CapacityReservationTarget, ConnectionTrackingSpecificationRequest,
    LaunchTemplateBlockDeviceMappingRequest, LaunchTemplateCapacityReservationSpecificationRequest,
    LaunchTemplateCpuOptionsRequest, LaunchTemplateEbsBlockDeviceRequest,
    LaunchTemplateEnclaveOptionsRequest, LaunchTemplateIamInstanceProfileSpecificationRequest,
    LaunchTemplateInstanceMarketOptionsRequest, LaunchTemplateInstanceMetadataOptionsRequest,
    LaunchTemplateInstanceMetadataTagsState,
    LaunchTemplateInstanceNetworkInterfaceSpecificationRequest as Interface, LaunchTemplatePlacementRequest,
    LaunchTemplateTagSpecificationRequest, LaunchTemplatesMonitoringRequest, MarketType,
    RequestLaunchTemplateData, ResourceType,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::json;
use smol_str::SmolStr;
use tenon_provider_api::resources::PODS;
use tenon_provider_api::{CapacityType, ErrorKind, LaunchOption, LaunchRequest, ProviderError, labels};

use super::Parameters;
use crate::class::{BlockDeviceMapping, NetworkInterface};
use crate::digest::digest;
use crate::discovery::ReservationTerms;
use crate::info::resource;
use crate::options::Options;
use crate::resolve::Resolved;
use crate::tags::{self, Tags};
use crate::user_data::{self, Node};

/// Karpenter's, so that either autoscaler cleans up after the other.
pub const NAME_PREFIX: &str = "karpenter.k8s.aws/";

/// What can differ between the templates of one fleet.
#[derive(Debug, PartialEq, Serialize)]
pub struct Shape {
    pub image: SmolStr,
    max_pods: i32,
    efa_interfaces: i32,
    pub reservation: Option<ReservationTerms>,
}

impl Shape {
    pub fn of(class: &Resolved, request: &LaunchRequest, option: &LaunchOption) -> Option<Self> {
        // The option's own copy may hold what the core has learned from real nodes.
        let instance_type = class.instance_type(&option.instance_type.name)?;
        let capacity = &instance_type.capacity;
        let wants_efa = request.requests.get(resource::EFA) > 0 && class.spec.network_interfaces.is_empty();
        Some(Self {
            image: class.image_for(&instance_type.labels)?.id.clone(),
            max_pods: class.spec.kubelet.max_pods.unwrap_or(capacity.get(PODS) as i32),
            efa_interfaces: if wants_efa { capacity.get(resource::EFA) as i32 } else { 0 },
            reservation: ReservationTerms::from_labels(&option.offering.labels),
        })
    }
}

pub struct Blueprint<'a> {
    class: &'a Resolved,
    parameters: &'a Parameters,
    shape: &'a Shape,
    user_data: String,
    enclave: bool,
    targets_reservations: bool,
    /// The isolated partitions refuse the setting, whatever its value.
    metadata_over_ipv6: bool,
}

impl<'a> Blueprint<'a> {
    pub fn new(
        class: &'a Resolved,
        request: &LaunchRequest,
        parameters: &'a Parameters,
        shape: &'a Shape,
        options: &Options,
        region: &str,
    ) -> Result<Self, ProviderError> {
        let mut labels = request.labels.clone();
        labels.insert(labels::CAPACITY_TYPE.into(), parameters.capacity_type.as_str().into());
        let image = class.images.iter().find(|image| image.id == shape.image);
        let image_name = image.map_or("", |image| &image.name);
        let node = Node { labels: &labels, taints: &request.taints, max_pods: shape.max_pods, image_name };
        let user_data = user_data::render(&class.spec, &class.cluster, &node).map_err(|problem| {
            ProviderError::new(ErrorKind::BadConfiguration, problem.message).with_reason(&problem.reason)
        })?;
        Ok(Self {
            class,
            parameters,
            shape,
            user_data,
            enclave: class.spec.enclave_options.enabled == Some(true)
                || request.requests.get(resource::ENCLAVE_SLOTS) > 0,
            targets_reservations: options.reserved_capacity,
            metadata_over_ipv6: !region.starts_with("us-iso"),
        })
    }

    /// Follows from the contents, so a template that exists under this name is this one.
    pub fn name(&self) -> String {
        let (class, launch) = (self.class, self.parameters);
        let contents = json!([
            env!("CARGO_PKG_VERSION"),
            [json!(class.spec_hash), json!(class.spec.ip_prefix_count), json!(class.profile)],
            [
                json!(launch.capacity_type),
                json!(launch.tags),
                json!(launch.tenancy),
                json!(launch.security_groups)
            ],
            [
                json!(launch.placement_group),
                json!(launch.partition),
                json!(self.shape),
                json!(self.user_data)
            ],
            [self.enclave, self.targets_reservations, class.cluster.is_ipv6()],
        ]);
        format!("{NAME_PREFIX}{}", digest(contents))
    }

    pub fn tags(&self) -> &Tags {
        &self.parameters.tags
    }

    pub fn data(&self) -> RequestLaunchTemplateData {
        let (spec, launch) = (&self.class.spec, self.parameters);
        let disks: Vec<_> = spec.disks().iter().map(block_device).collect();
        let mut tagged = vec![ResourceType::NetworkInterface];
        tagged.extend(
            (launch.capacity_type == CapacityType::Spot).then_some(ResourceType::SpotInstancesRequest),
        );
        let tagging = |resource| {
            let builder = LaunchTemplateTagSpecificationRequest::builder().resource_type(resource);
            builder.set_tags(Some(tags::to_ec2(&launch.tags))).build()
        };
        let placement = LaunchTemplatePlacementRequest::builder()
            .tenancy(launch.tenancy.as_str().into())
            .set_group_id(launch.placement_group.as_ref().map(SmolStr::to_string))
            .set_partition_number(launch.partition_number());
        let nesting = spec.cpu_options.nested_virtualization.as_deref();
        let profile =
            LaunchTemplateIamInstanceProfileSpecificationRequest::builder().name(&self.class.profile);
        RequestLaunchTemplateData::builder()
            .image_id(self.shape.image.as_str())
            .set_user_data((!self.user_data.is_empty()).then(|| BASE64_STANDARD.encode(&self.user_data)))
            .iam_instance_profile(profile.build())
            .set_block_device_mappings((!disks.is_empty()).then_some(disks))
            .set_network_interfaces(Some(self.interfaces()))
            .metadata_options(self.metadata_options())
            .monitoring(
                LaunchTemplatesMonitoringRequest::builder()
                    .enabled(spec.detailed_monitoring == Some(true))
                    .build(),
            )
            .enclave_options(LaunchTemplateEnclaveOptionsRequest::builder().enabled(self.enclave).build())
            .set_cpu_options(nesting.map(|state| {
                LaunchTemplateCpuOptionsRequest::builder().nested_virtualization(state.into()).build()
            }))
            .placement(placement.build())
            .set_capacity_reservation_specification(
                self.targets_reservations.then(|| self.reservation_target()),
            )
            .set_instance_market_options(self.shape.reservation.as_ref().and_then(market))
            .set_tag_specifications(Some(tagged.into_iter().map(tagging).collect()))
            .build()
    }

    fn metadata_options(&self) -> LaunchTemplateInstanceMetadataOptionsRequest {
        let options = &self.class.spec.metadata_options;
        LaunchTemplateInstanceMetadataOptionsRequest::builder()
            .http_endpoint(options.http_endpoint.as_str().into())
            .set_http_protocol_ipv6(
                self.metadata_over_ipv6.then(|| options.http_protocol_ipv6.as_str().into()),
            )
            .http_put_response_hop_limit(options.http_put_response_hop_limit as i32)
            .http_tokens(options.http_tokens.as_str().into())
            // An account may turn these on by default, and they cannot hold our keys' slashes.
            .instance_metadata_tags(LaunchTemplateInstanceMetadataTagsState::Disabled)
            .build()
    }

    /// Other launches say `none`, so that they use up no open reservation by accident.
    fn reservation_target(&self) -> LaunchTemplateCapacityReservationSpecificationRequest {
        let builder = LaunchTemplateCapacityReservationSpecificationRequest::builder();
        let builder = match &self.shape.reservation {
            None => builder.capacity_reservation_preference(CapacityReservationPreference::None),
            Some(terms) => builder
                .capacity_reservation_preference(CapacityReservationPreference::CapacityReservationsOnly)
                .capacity_reservation_target(
                    CapacityReservationTarget::builder().capacity_reservation_id(&*terms.id).build(),
                ),
        };
        builder.build()
    }

    fn interfaces(&self) -> Vec<Interface> {
        let listed = &self.class.spec.network_interfaces;
        if !listed.is_empty() {
            let build = |listed: &NetworkInterface| {
                self.interface(listed.device_index, Some((listed.network_card_index, &listed.interface_type)))
            };
            listed.iter().map(build).collect()
        } else if self.shape.efa_interfaces > 0 {
            // Only the first card has a device 0, which is the instance's primary interface.
            (0..self.shape.efa_interfaces)
                .map(|card| self.interface(card.min(1), Some((card, "efa"))))
                .collect()
        } else {
            vec![self.interface(0, None)]
        }
    }

    fn interface(&self, device: i32, card_and_kind: Option<(i32, &str)>) -> Interface {
        let spec = &self.class.spec;
        let (card, kind) = card_and_kind.unzip();
        let interface = Interface::builder()
            .device_index(device)
            .set_network_card_index(card)
            .set_interface_type(kind.map(str::to_owned))
            .set_groups(Some(self.parameters.security_groups.iter().map(SmolStr::to_string).collect()));
        if kind == Some("efa-only") {
            return interface.build();
        }
        let tracking = spec.connection_tracking.as_ref().map(|timeouts| {
            ConnectionTrackingSpecificationRequest::builder()
                .set_tcp_established_timeout(timeouts.tcp_established_timeout)
                .set_udp_stream_timeout(timeouts.udp_stream_timeout)
                .set_udp_timeout(timeouts.udp_timeout)
                .build()
        });
        let interface = interface
            .set_associate_public_ip_address(spec.associate_public_ip_address)
            .set_connection_tracking_specification(tracking);
        if self.class.cluster.is_ipv6() {
            interface
                .primary_ipv6(true)
                .ipv6_address_count(1)
                .set_ipv6_prefix_count(spec.ip_prefix_count)
                .build()
        } else {
            interface.set_ipv4_prefix_count(spec.ip_prefix_count).build()
        }
    }
}

fn market(terms: &ReservationTerms) -> Option<LaunchTemplateInstanceMarketOptionsRequest> {
    let market = match terms {
        ReservationTerms { capacity_block: true, .. } => MarketType::CapacityBlock,
        ReservationTerms { interruptible: true, .. } => MarketType::InterruptibleCapacityReservation,
        _ => return None,
    };
    Some(LaunchTemplateInstanceMarketOptionsRequest::builder().market_type(market).build())
}

fn block_device(mapping: &BlockDeviceMapping) -> LaunchTemplateBlockDeviceMappingRequest {
    let amount = |amount: Option<i64>| {
        amount.filter(|amount| *amount != 0).map(|amount| amount.try_into().unwrap_or(i32::MAX))
    };
    let volume = mapping.ebs.as_ref().map(|volume| {
        LaunchTemplateEbsBlockDeviceRequest::builder()
            .set_volume_size(amount(volume.gibibytes()))
            .set_volume_type(volume.volume_type.as_deref().map(Into::into))
            .set_iops(amount(volume.iops))
            .set_throughput(amount(volume.throughput))
            .set_encrypted(volume.encrypted)
            .set_kms_key_id(volume.kms_key_id.clone())
            .set_snapshot_id(volume.snapshot_id.clone())
            .set_delete_on_termination(volume.delete_on_termination)
            .set_volume_initialization_rate(volume.volume_initialization_rate)
            .build()
    });
    LaunchTemplateBlockDeviceMappingRequest::builder()
        .set_device_name(mapping.device_name.clone())
        .set_ebs(volume)
        .build()
}
