//! What EC2's refusals of a launch mean for the core, and for our own caches.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use smol_str::SmolStr;
use tenon_provider_api::{CapacityType, ErrorKind, Labels, OfferingScope, ProviderError, labels};

use super::Launcher;
use super::parameters::{Parameters, Pool};
use crate::api::CallError;
use crate::api::operation::CREATE_FLEET;
use crate::catalog::quota_group;
use crate::info::label;

/// An error for one pool of a fleet, or for all of them.
pub struct Refusal<'a> {
    pub error: CallError,
    pub pool: Option<Pool<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    SoldOut,
    SpreadGroupFull,
    SubnetFull,
    VcpuQuota,
    FleetQuota,
    NoSpotRole,
    TemplateMissing,
    ProfileUnknown,
    Other,
}

impl Cause {
    fn of(error: &CallError) -> Self {
        let says = |fragment| error.message.contains(fragment);
        match error.code.as_str() {
            "InsufficientFreeAddressesInSubnet" => Self::SubnetFull,
            _ if says("limit of instances in this spread placement group") => Self::SpreadGroupFull,
            "InsufficientInstanceCapacity"
            | "InsufficientCapacity"
            | "InsufficientReservedInstanceCapacity"
            | "InsufficientVolumeCapacity"
            | "UnfulfillableCapacity"
            | "ReservationCapacityExceeded"
            | "InvalidCapacityReservationId.NotFound"
            | "InvalidCapacityReservationState.Unavailable"
            | "SpotMaxPriceTooLow"
            | "Unsupported" => Self::SoldOut,
            // Inside a reply, this means that the zone lacks the type.
            "InvalidFleetConfiguration" if error.status == 200 => Self::SoldOut,
            _ if says("not eligible for Free Tier") => Self::SoldOut,
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => Self::VcpuQuota,
            "MaxFleetCountExceeded" => Self::FleetQuota,
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => Self::NoSpotRole,
            code if code.starts_with("InvalidLaunchTemplate") && error.is_not_found() => {
                Self::TemplateMissing
            }
            _ if says("Invalid IAM Instance Profile name") || says("iamInstanceProfile.name") => {
                Self::ProfileUnknown
            }
            _ => Self::Other,
        }
    }
}

/// Whether the call may have started instances. EC2 gives a lack of capacity as a server error.
pub fn is_in_doubt(error: &CallError) -> bool {
    error.kind == ErrorKind::OutcomeUnknown && Cause::of(error) == Cause::Other
}

impl Launcher {
    /// One error for each cause and place, however many pools share it.
    pub(super) async fn explain(
        &self,
        launch: &Parameters,
        refusals: Vec<Refusal<'_>>,
    ) -> Vec<ProviderError> {
        let mut groups = BTreeMap::<_, (&CallError, Vec<Pool>)>::new();
        for Refusal { error, pool } in &refusals {
            let cause = Cause::of(error);
            for pool in pool.map_or_else(|| launch.pools().collect(), |pool| vec![pool]) {
                let (place, quota) = match cause {
                    Cause::SoldOut | Cause::SpreadGroupFull | Cause::SubnetFull => (launch.labels(pool), ""),
                    Cause::VcpuQuota => (Labels::new(), quota_group(pool.instance_type)),
                    _ => (Labels::new(), ""),
                };
                groups.entry((cause, &error.code, place, quota)).or_insert((error, Vec::new())).1.push(pool);
            }
        }
        let mut failures = Vec::new();
        for ((cause, ..), (error, pools)) in groups {
            let subnet = pools[0].subnet;
            self.api.metrics.launch_failure(
                &subnet.zone,
                &subnet.zone_id,
                launch.capacity_type.as_str(),
                &error.code,
            );
            self.learn(cause, error, launch, pools[0]).await;
            failures.push(self.failure(cause, error, launch, &pools));
        }
        failures
    }

    async fn learn(&self, cause: Cause, error: &CallError, launch: &Parameters, pool: Pool<'_>) {
        match cause {
            Cause::SubnetFull => self.discovery.addresses.reset(&pool.subnet.id, 0),
            Cause::ProfileUnknown => self.profiles.doubt(),
            Cause::TemplateMissing => {
                for template in &launch.templates {
                    self.templates.doubt(&template.name).await;
                }
            }
            Cause::Other if error.is_not_found() || error.code.starts_with("InvalidAMIID") => {
                self.discovery.forget()
            }
            Cause::Other if error.kind == ErrorKind::Throttled && error.status == 200 => {
                self.api.bucket(&CREATE_FLEET).throttled();
            }
            _ => {}
        }
    }

    /// `pools` is not empty.
    fn failure(&self, cause: Cause, error: &CallError, launch: &Parameters, pools: &[Pool]) -> ProviderError {
        let (pool, capacity_type, code) = (pools[0], launch.capacity_type, &error.code);
        let (zone, subnet) = (&pool.subnet.zone, &pool.subnet.id);
        let types: BTreeSet<SmolStr> = pools.iter().map(|pool| pool.instance_type.clone()).collect();
        let scope = |instance_types, keys: &[&str]| {
            let mut offering_labels = launch.labels(pool);
            offering_labels.retain(|key, _| keys.is_empty() || keys.contains(&key.as_str()));
            OfferingScope { instance_types, offering_labels, node_class: None }
        };
        let whole_capacity_type = || ErrorKind::quota(scope(BTreeSet::new(), &[labels::CAPACITY_TYPE]));
        match cause {
            Cause::SoldOut => {
                let more =
                    if types.len() > 3 { format!(" and {} more", types.len() - 3) } else { String::new() };
                let what = format!("{capacity_type} {}{more} in {zone}", types.iter().take(3).join(", "));
                let message = match code.as_str() {
                    "InsufficientInstanceCapacity" | "UnfulfillableCapacity" => {
                        format!("EC2 has no capacity for {what} ({code})")
                    }
                    _ => format!("no capacity for {what}: {error}"),
                };
                ProviderError::new(ErrorKind::sold_out(scope(types, &[])), message)
            }
            Cause::SpreadGroupFull => {
                let kind =
                    ErrorKind::sold_out(scope(BTreeSet::new(), &[labels::ZONE, label::PLACEMENT_GROUP]));
                ProviderError::new(
                    kind,
                    format!("the spread placement group holds no more instances in {zone}"),
                )
            }
            Cause::SubnetFull => {
                let zone_of_class = OfferingScope {
                    node_class: Some(launch.node_class.clone()),
                    ..scope(BTreeSet::new(), &[labels::ZONE])
                };
                let kind = if pool.subnet.has_spare {
                    ErrorKind::Transient
                } else {
                    ErrorKind::sold_out(zone_of_class)
                };
                let message = format!(
                    "subnet {subnet} in {zone} has no free addresses ({code}); free some or add a subnet"
                );
                ProviderError::new(kind, message).with_reason("InsufficientFreeAddresses")
            }
            Cause::VcpuQuota => {
                let group = quota_group(pool.instance_type);
                let hardware = self.catalog.known_hardware();
                // What is left of the quota may still hold a smaller instance.
                let refused = hardware.iter().filter(|hardware| types.contains(&hardware.name));
                let too_many = refused.map(|hardware| hardware.vcpus).min().unwrap_or(0);
                let members = (hardware.iter().filter(|hardware| hardware.vcpus >= too_many))
                    .map(|hardware| &hardware.name)
                    .filter(|name| quota_group(name) == group);
                let kind = ErrorKind::quota(scope(
                    members.cloned().chain(types).collect(),
                    &[labels::CAPACITY_TYPE],
                ));
                let quota = if capacity_type == CapacityType::Spot { "spot" } else { "on-demand" };
                let message =
                    format!("the account's {quota} vCPU quota for {group} instances is used up ({code})");
                ProviderError::new(kind, format!("{message}; raise it in Service Quotas"))
            }
            Cause::FleetQuota => {
                ProviderError::new(whole_capacity_type(), format!("a quota is used up: {error}"))
            }
            Cause::NoSpotRole => {
                let advice = "run: aws iam create-service-linked-role --aws-service-name spot.amazonaws.com";
                let message =
                    format!("the account lacks the service-linked role for spot ({code}); {advice}");
                ProviderError::new(whole_capacity_type(), message).with_reason("SpotRoleMissing")
            }
            Cause::TemplateMissing => {
                ProviderError::new(ErrorKind::Transient, &error.message).with_reason("LaunchTemplateNotFound")
            }
            Cause::ProfileUnknown => {
                let message = format!("{error}; a new instance profile takes some seconds to reach EC2");
                ProviderError::new(ErrorKind::Transient, message).with_reason("InstanceProfileNameInvalid")
            }
            Cause::Other => other_failure(error),
        }
    }
}

fn other_failure(error: &CallError) -> ProviderError {
    let says = |fragment| error.message.contains(fragment);
    let failure = ProviderError::from(error.clone());
    if error.code.starts_with("InvalidAMIID") || says("Not authorized for images") {
        failure.with_reason("AMINotFound")
    } else if says("belong to different networks") {
        failure.with_reason("SecurityGroupSubnetVPCMismatch")
    } else if ["InternalError", "InternalFailure", "Unavailable", "ServiceUnavailable"]
        .contains(&error.code.as_str())
    {
        ProviderError::new(ErrorKind::Transient, failure.message)
    } else {
        failure
    }
}
