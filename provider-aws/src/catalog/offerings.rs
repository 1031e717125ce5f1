//! Turns hardware into the instance types and offerings of one node class.

use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;
use smol_str::{SmolStr, ToSmolStr};
use tenon_provider_api::{CapacityType, InstanceType, Labels, Offering, Price, labels};

use super::Hardware;
use super::prices::PriceList;
use super::sizing::Sizing;
use crate::class::{Family, Spec};
use crate::digest::digest;
use crate::discovery::{Image, PlacementGroup, Reservation};
use crate::info::label;
use crate::options::Options;

/// Reserved capacity is already paid for. Dividing keeps its order, and puts it before all else.
const RESERVED_DISCOUNT: u64 = 10_000_000;

/// A zone in which the class has a subnet.
#[derive(Debug, Serialize)]
pub struct Zone {
    pub name: SmolStr,
    pub id: SmolStr,
    pub unavailable: Option<Arc<str>>,
}

/// All that a class's instance types depend on, apart from hardware and prices.
pub struct Layout<'a> {
    pub spec: &'a Spec,
    pub zones: &'a [Zone],
    pub images: &'a [Image],
    pub reservations: &'a [Reservation],
    pub placement_group: Option<&'a PlacementGroup>,
}

/// A zone, or one partition of it, with the labels that all types' offerings there share.
struct Place<'a> {
    zone: &'a Zone,
    on_demand: Arc<Labels>,
    spot: Arc<Labels>,
}

impl Layout<'_> {
    pub(super) fn digest(&self) -> u64 {
        let spec = self.spec;
        digest(json!([
            [
                json!(spec.family()),
                json!(spec.kubelet),
                json!(spec.disks()),
                json!(spec.instance_store_policy)
            ],
            [json!(spec.network_interfaces), json!(spec.cpu_options), json!(spec.enclave_options)],
            spec.connection_tracking.is_some(),
            self.zones,
            self.images.iter().map(|image| (image.arch, image.variant)).sorted().collect_vec(),
            self.reservations,
            self.placement_group,
        ]))
    }

    pub(super) fn instance_types(
        &self,
        hardware: &[Hardware],
        on_demand: &PriceList,
        spot: &PriceList,
        options: &Options,
        region: &str,
    ) -> Vec<Arc<InstanceType>> {
        let family = self.spec.family();
        let mut class_labels = vec![(labels::REGION, region)];
        class_labels.push((labels::OS, if family.is_windows() { "windows" } else { "linux" }));
        class_labels.extend(family.windows_build().map(|build| (labels::WINDOWS_BUILD, build)));
        let (sizing, places) = (Sizing::new(self.spec, options), self.places());
        let unpriced = Arc::<str>::from("AWS lists no price for it");

        let instance_type = |hardware: &Hardware| {
            let labels = hardware.labels(&class_labels);
            let unfit = self.unfit(hardware, &labels).map(Arc::<str>::from);
            let list_price = on_demand.on_demand(hardware);
            let mut offerings = Vec::new();
            for Place { zone, on_demand: on_demand_labels, spot: spot_labels } in &places {
                if !hardware.zones.contains(&zone.name) {
                    continue;
                }
                let offering = |labels: &Arc<Labels>, capacity_type, price: Option<Price>| Offering {
                    labels: Arc::clone(labels),
                    capacity_type,
                    price: price.or(list_price).unwrap_or_default(),
                    remaining: None,
                    unavailable: unfit
                        .as_ref()
                        .or(zone.unavailable.as_ref())
                        .or(price.is_none().then_some(&unpriced))
                        .cloned(),
                };
                if hardware.sold_on_demand {
                    offerings.push(offering(on_demand_labels, CapacityType::OnDemand, list_price));
                }
                if hardware.sold_as_spot {
                    offerings.push(offering(
                        spot_labels,
                        CapacityType::Spot,
                        spot.spot(hardware, &zone.name, list_price),
                    ));
                }
                let is_here =
                    |held: &&Reservation| held.instance_type == hardware.name && held.zone == zone.name;
                for reservation in self.reservations.iter().filter(is_here) {
                    let price = Price((list_price.unwrap_or_default().0 / RESERVED_DISCOUNT).max(1));
                    let mut labels = Labels::clone(on_demand_labels);
                    labels.extend(reservation.terms.labels());
                    let mut reserved = offering(&Arc::new(labels), CapacityType::Reserved, Some(price));
                    reserved.remaining = Some(reservation.free);
                    if reservation.expiring {
                        reserved.unavailable = Some("its capacity block is about to end".into());
                    }
                    offerings.push(reserved);
                }
            }
            offerings.shrink_to_fit();
            let capacity = sizing.capacity(hardware);
            let allocatable = sizing.allocatable(hardware, &capacity);
            (!offerings.is_empty()).then(|| {
                Arc::new(InstanceType {
                    name: hardware.name.clone(),
                    labels,
                    capacity,
                    allocatable,
                    offerings,
                })
            })
        };
        let runs_the_os = |hardware: &&Hardware| !family.is_windows() || hardware.arch == "amd64";
        hardware.iter().filter(runs_the_os).filter_map(instance_type).collect()
    }

    fn places(&self) -> Vec<Place<'_>> {
        let group = self.placement_group;
        let partitions = match group.map_or(0, |group| group.partitions) {
            0 => vec![None],
            count => (1..=count).map(Some).collect(),
        };
        let places = self.zones.iter().cartesian_product(partitions).map(|(zone, partition)| {
            let group = group.map(|group| group.id.as_str());
            let labels = |capacity_type| {
                Arc::new(offering_labels(&zone.name, &zone.id, capacity_type, group, partition))
            };
            Place { zone, on_demand: labels(CapacityType::OnDemand), spot: labels(CapacityType::Spot) }
        });
        places.collect()
    }

    /// Why the class cannot launch this type.
    fn unfit(&self, hardware: &Hardware, labels: &Labels) -> Option<&'static str> {
        let (spec, network) = (self.spec, &hardware.network);
        let holds_interfaces = spec.network_interfaces.iter().all(|interface| {
            let card = network.cards.get(interface.network_card_index as usize);
            network.has_ena && card.is_some_and(|interfaces| interface.device_index < *interfaces)
        });
        let fits_group = |group: &PlacementGroup| {
            hardware.placement_strategies.iter().any(|strategy| strategy.as_str() == group.strategy)
        };
        let objections = [
            (
                !self.images.iter().any(|image| image.fits(labels)),
                "spec.amiSelectorTerms selects no image for its architecture and accelerators",
            ),
            (
                spec.family() == Family::Al2023 && hardware.name.starts_with("a1."),
                "AL2023 does not run on a1",
            ),
            (
                !holds_interfaces || spec.efa_only_interfaces().count() as i64 > network.efa_interfaces,
                "it cannot have the interfaces of spec.networkInterfaces",
            ),
            (
                spec.cpu_options.nested_virtualization.as_deref() == Some("enabled")
                    && !hardware.nests_virtualization,
                "it lacks the nested virtualization of spec.cpuOptions",
            ),
            (
                spec.enclave_options.enabled == Some(true) && !hardware.runs_enclaves,
                "it lacks the enclaves of spec.enclaveOptions",
            ),
            (
                spec.connection_tracking.is_some() && hardware.hypervisor != "nitro",
                "spec.connectionTracking needs the Nitro hypervisor",
            ),
            (
                !self.placement_group.is_none_or(fits_group),
                "it does not support the placement group's strategy",
            ),
        ];
        objections.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why)
    }
}

/// The labels of an offering, and of an instance that came from it, but for a reservation's.
pub fn offering_labels(
    zone: &str,
    zone_id: &str,
    capacity_type: CapacityType,
    placement_group: Option<&str>,
    partition: Option<i32>,
) -> Labels {
    let all = [
        (labels::ZONE, Some(zone.into())),
        (label::ZONE_ID, (!zone_id.is_empty()).then(|| zone_id.into())),
        (labels::CAPACITY_TYPE, Some(capacity_type.as_str().into())),
        (label::PLACEMENT_GROUP, placement_group.map(SmolStr::new)),
        (label::PARTITION, partition.map(|partition| partition.to_smolstr())),
    ];
    all.into_iter().filter_map(|(key, value)| Some((SmolStr::new_static(key), value?))).collect()
}
