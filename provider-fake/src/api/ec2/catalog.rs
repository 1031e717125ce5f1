//! Zones, instance types, offerings and spot prices.

use jiff::Timestamp;

use super::filters::Filters;
use crate::{
    Accelerator, CapacityType, Effect, InstanceType,
    api::{Request, error::Outcome, fail, paging::Page, params::invalid, xml::Xml},
    catalog::Zone,
    fault::active::Subject,
    state::State,
};

const LINUX: &str = "Linux/UNIX";

pub(super) fn describe_regions(state: &mut State, _: &Request, xml: &mut Xml) -> Outcome<()> {
    xml.list("regionInfo", [&state.world.region], |xml, region| {
        xml.put("regionName", region)
            .put("regionEndpoint", format_args!("ec2.{region}.amazonaws.com"))
            .put("optInStatus", "opt-in-not-required")
    });
    Ok(())
}

pub(super) fn describe_zones(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (params, region, zones) = (request.params(), &state.world.region, &state.catalog.zones);
    let filters = Filters::<(&Zone, &str)>::parse(
        params,
        None,
        &[
            ("zone-name", |(zone, _), f| f.is(&zone.name)),
            ("zone-id", |(zone, _), f| f.is(&zone.id)),
            ("region-name", |(_, region), f| f.is(region)),
            ("zone-type", |_, f| f.is("availability-zone")),
            ("state", |_, f| f.is("available")),
            ("opt-in-status", |_, f| f.is("opt-in-not-required")),
        ],
    )?;
    let named: Vec<&str> = params.texts("ZoneName").chain(params.texts("ZoneId")).collect();
    let is_called = |zone: &Zone, name: &str| zone.name == name || zone.id == name;
    if let Some(unknown) = named.iter().find(|name| !zones.iter().any(|zone| is_called(zone, name))) {
        return Err(fail!("InvalidParameterValue", "Invalid availability zone: [{unknown}]"));
    }
    let named =
        zones.iter().filter(|zone| named.is_empty() || named.iter().any(|name| is_called(zone, name)));
    xml.list("availabilityZoneInfo", named.filter(|zone| filters.pass(&(zone, region))), |xml, zone| {
        xml.put("zoneName", &zone.name)
            .put("zoneId", &zone.id)
            .put("zoneState", "available")
            .put("zoneType", "availability-zone")
            .put("regionName", region)
            .put("groupName", format_args!("{region}-zg-1"))
            .put("networkBorderGroup", region)
            .put("optInStatus", "opt-in-not-required")
            .put("messageSet", "")
    });
    Ok(())
}

fn usage_classes(kind: &InstanceType) -> impl Iterator<Item = &'static str> {
    let classes =
        [("capacity-block", kind.capacity_block), ("on-demand", kind.on_demand), ("spot", kind.spot)];
    classes.into_iter().filter_map(|(class, supported)| supported.then_some(class))
}

pub(super) fn describe_types(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 5..=100, 100)?;
    let filters = Filters::<InstanceType>::parse(
        request.params(),
        None,
        &[
            ("instance-type", |kind, f| f.is(&kind.name)),
            ("supported-virtualization-type", |_, f| f.is("hvm")),
            ("supported-root-device-type", |_, f| f.is("ebs")),
            ("supported-usage-class", |kind, f| usage_classes(kind).any(|class| f.is(class))),
            ("processor-info.supported-architecture", |kind, f| f.is(kind.architecture.name())),
            ("current-generation", |kind, f| f.is_shown(kind.current_generation)),
            ("bare-metal", |kind, f| f.is_shown(kind.is_bare_metal())),
            ("burstable-performance-supported", |kind, f| f.is_shown(kind.burstable)),
            ("free-tier-eligible", |kind, f| f.is_shown(kind.free_tier)),
            ("hypervisor", |kind, f| f.is_some(kind.hypervisor.as_ref())),
            ("instance-storage-supported", |kind, f| f.is_shown(kind.local_storage_gb > 0)),
            ("memory-info.size-in-mib", |kind, f| f.is_shown(kind.memory_mib)),
            ("network-info.efa-supported", |kind, f| f.is_shown(kind.efa_interfaces > 0)),
            ("vcpu-info.default-vcpus", |kind, f| f.is_shown(kind.vcpus)),
            ("vcpu-info.default-cores", |kind, f| f.is_shown(kind.cores())),
        ],
    )?;
    let named: Vec<&str> = request.params().texts("InstanceType").collect();
    if named.len() > 100 {
        return Err(invalid("InstanceType", "more than 100 names"));
    }
    let unknown: Vec<&str> =
        named.iter().copied().filter(|name| state.catalog.listing(name).is_none()).collect();
    if !unknown.is_empty() {
        return Err(fail!(
            "InvalidInstanceType",
            "The following supplied instance types do not exist: [{}]",
            unknown.join(", ")
        ));
    }
    let all = (0..).zip(state.catalog.types()).skip(page.start as usize);
    let (kinds, token) =
        page.cut(all.filter(|(_, kind)| {
            (named.is_empty() || named.contains(&kind.name.as_str())) && filters.pass(kind)
        }));
    xml.list("instanceTypeSet", kinds, |xml, kind| {
        write_devices(write_network(write_type(xml, kind), kind), kind)
    })
    .maybe("nextToken", token);
    Ok(())
}

fn support(supported: bool, word: &'static str) -> &'static str {
    if supported { word } else { "unsupported" }
}

fn write_type<'a>(xml: &'a mut Xml, kind: &InstanceType) -> &'a mut Xml {
    let strategies =
        ["cluster", "partition", "spread"].into_iter().skip(usize::from(!kind.cluster_placement));
    xml.put("instanceType", &kind.name)
        .put("currentGeneration", kind.current_generation)
        .put("freeTierEligible", kind.free_tier)
        .put("bareMetal", kind.is_bare_metal())
        .put("burstablePerformanceSupported", kind.burstable)
        .maybe("hypervisor", kind.hypervisor.as_ref())
        .put("nitroEnclavesSupport", support(kind.enclaves, "supported"))
        .values("supportedUsageClasses", usage_classes(kind))
        .values("supportedRootDeviceTypes", ["ebs"])
        .values("supportedVirtualizationTypes", ["hvm"])
        .node("placementGroupInfo", |xml| xml.values("supportedStrategies", strategies))
        .node("processorInfo", |xml| {
            xml.values("supportedArchitectures", [kind.architecture.name()])
                .maybe("sustainedClockSpeedInGhz", kind.clock_ghz)
                .values("supportedFeatures", &kind.cpu_features)
                .put("manufacturer", &kind.cpu_manufacturer)
        })
        .node("vCpuInfo", |xml| {
            xml.put("defaultVCpus", kind.vcpus)
                .put("defaultCores", kind.cores())
                .put("defaultThreadsPerCore", kind.threads_per_core)
        })
        .node("memoryInfo", |xml| xml.put("sizeInMiB", kind.memory_mib))
        .put("instanceStorageSupported", kind.local_storage_gb > 0)
        .maybe_node(
            "instanceStorageInfo",
            Some(kind.local_storage_gb).filter(|&size| size > 0),
            |xml, size| {
                xml.put("totalSizeInGB", size).put("nvmeSupport", support(kind.local_nvme, "required"))
            },
        )
        .node("ebsInfo", |xml| {
            xml.put(
                "ebsOptimizedSupport",
                if kind.ebs_optimized { "default" } else { support(kind.ebs_mbps > 0, "supported") },
            )
            .put("encryptionSupport", "supported")
            .maybe_node("ebsOptimizedInfo", Some(kind.ebs_mbps).filter(|&mbps| mbps > 0), |xml, mbps| {
                xml.put("maximumBandwidthInMbps", mbps)
            })
            .put("maximumEbsAttachments", kind.ebs_attachments)
            .put("attachmentLimitType", if kind.dedicated_attachments { "dedicated" } else { "shared" })
        })
}

fn write_network<'a>(xml: &'a mut Xml, kind: &InstanceType) -> &'a mut Xml {
    xml.node("networkInfo", |xml| {
        xml.put("networkPerformance", &kind.network_performance)
            .put(
                "maximumNetworkInterfaces",
                kind.network_cards.iter().map(|&most| u64::from(most)).sum::<u64>(),
            )
            .put("maximumNetworkCards", kind.network_cards.len())
            .put("defaultNetworkCardIndex", 0)
            .list("networkCards", kind.network_cards.iter().enumerate(), |xml, (index, interfaces)| {
                xml.put("networkCardIndex", index)
                    .put("maximumNetworkInterfaces", interfaces)
                    .put("baselineBandwidthInGbps", f64::from(kind.network_mbps) / 1000.0)
            })
            .put("ipv4AddressesPerInterface", kind.addresses_per_interface)
            .put("enaSupport", support(kind.ena, "required"))
            .put("efaSupported", kind.efa_interfaces > 0)
            .maybe_node("efaInfo", Some(kind.efa_interfaces).filter(|&most| most > 0), |xml, most| {
                xml.put("maximumEfaInterfaces", most)
            })
            .put("encryptionInTransitSupported", kind.encryption_in_transit)
    })
}

fn write_devices<'a>(xml: &'a mut Xml, kind: &InstanceType) -> &'a mut Xml {
    fn device<'a>(xml: &'a mut Xml, device: &Accelerator) -> &'a mut Xml {
        xml.put("name", &device.name)
            .put("count", device.count)
            .node("memoryInfo", |xml| xml.put("sizeInMiB", device.memory_mib))
    }
    let total = |device: &Accelerator| u64::from(device.memory_mib) * u64::from(device.count.max(1));
    let inferentia = kind.neuron.as_ref().filter(|neuron| neuron.name.starts_with("Inferentia"));
    xml.maybe_node("gpuInfo", kind.gpu.as_ref(), |xml, gpu| {
        xml.list("gpus", [gpu], |xml, gpu| device(xml, gpu).put("manufacturer", &gpu.manufacturer))
            .put("totalGpuMemoryInMiB", total(gpu))
    })
    .maybe_node("inferenceAcceleratorInfo", inferentia, |xml, chip| {
        // The one EC2 list here whose members are not called `item`.
        xml.node("accelerators", |xml| xml.node("member", |xml| device(xml, chip).put("manufacturer", "AWS")))
    })
    .maybe_node("neuronInfo", kind.neuron.as_ref(), |xml, chip| {
        xml.list("neuronDevices", [chip], |xml, chip| {
            device(xml, chip).node("coreInfo", |xml| xml.put("count", chip.cores))
        })
        .put("totalNeuronDeviceMemoryInMiB", total(chip))
    })
}

/// Every type in every zone that offers it, with its position, from `start` on.
fn offerings(state: &State, start: u64) -> impl Iterator<Item = (u64, (&InstanceType, &Zone))> {
    let width = crate::catalog::Catalog::MAX_ZONES as u64;
    let listings = (0..).zip(&state.catalog.listings).skip((start / width) as usize);
    listings.flat_map(move |(index, listing)| {
        (index * width..).zip(state.catalog.zones_offering(listing).map(|zone| (&*listing.kind, zone)))
    })
}

pub(super) fn describe_offerings(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 5..=1000, 1000)?;
    let by =
        request.params().choice("LocationType", &["region", "availability-zone", "availability-zone-id"])?;
    let filters = Filters::<(&str, &str)>::parse(
        request.params(),
        None,
        &[("instance-type", |(kind, _), f| f.is(kind)), ("location", |(_, location), f| f.is(location))],
    )?;
    let located = offerings(state, page.start).filter_map(|(position, (kind, zone))| {
        let is_first_zone = position % crate::catalog::Catalog::MAX_ZONES as u64 == 0;
        let location = match by {
            "region" => is_first_zone.then_some(&state.world.region)?,
            "availability-zone" => &zone.name,
            _ => &zone.id,
        };
        Some((position, (kind.name.as_str(), location.as_str())))
    });
    let (found, token) = page.cut(located.filter(|(_, offering)| filters.pass(offering)));
    xml.list("instanceTypeOfferingSet", found, |xml, (kind, location)| {
        xml.put("instanceType", kind).put("locationType", by).put("location", location)
    })
    .maybe("nextToken", token);
    Ok(())
}

/// The history holds one entry for each pool: the price in force now.
pub(super) fn describe_spot_prices(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (page, params) = (Page::of(state, request, 1..=10_000, 1000)?, request.params());
    params.parsed::<Timestamp>("StartTime")?;
    params.parsed::<Timestamp>("EndTime")?;
    let filters = Filters::<(&InstanceType, &Zone)>::parse(
        params,
        None,
        &[
            ("instance-type", |(kind, _), f| f.is(&kind.name)),
            ("availability-zone", |(_, zone), f| f.is(&zone.name)),
            ("availability-zone-id", |(_, zone), f| f.is(&zone.id)),
            ("product-description", |_, f| f.is(LINUX)),
        ],
    )?;
    let keys = ["InstanceType", "AvailabilityZone", "AvailabilityZoneId", "ProductDescription"];
    let named = keys
        .map(|key| params.texts(key).map(|text| text.trim_end_matches(" (Amazon VPC)")).collect::<Vec<_>>());
    let wanted = |(kind, zone): &(&InstanceType, &Zone)| {
        let mut pairs = named.iter().zip([&kind.name, &zone.name, &zone.id, LINUX]);
        kind.spot && pairs.all(|(named, actual)| named.is_empty() || named.contains(&actual))
    };
    let priced = offerings(state, page.start)
        .filter(|(_, offering)| wanted(offering) && filters.pass(offering))
        .filter_map(|(position, (kind, zone))| {
            Some((position, (kind, zone, state.price(kind, &zone.name, CapacityType::Spot)?)))
        });
    let (prices, token) = page.cut(priced);

    let changes = state
        .faults
        .active(state.now)
        .filter(|injected| matches!(injected.fault.effect, Effect::PriceFactor(_)));
    let hour = Timestamp::from_second(state.now.as_second() / 3600 * 3600 - 3600).unwrap_or(state.now);
    let since = format!("{:.3}", changes.map(|injected| injected.starts).fold(hour, Timestamp::max));
    xml.list("spotPriceHistorySet", &prices, |xml, (kind, zone, price)| {
        xml.put("instanceType", &kind.name)
            .put("availabilityZone", &zone.name)
            .put("availabilityZoneId", &zone.id)
            .put("productDescription", LINUX)
            .put("spotPrice", format_args!("{price:.6}"))
            .put("timestamp", &since)
    })
    .maybe("nextToken", token);
    let hits = state.repriced(
        prices.iter().map(|(kind, zone, _)| Subject::pool(&kind.name, &zone.name, CapacityType::Spot)),
    );
    hits.into_iter().for_each(|id| state.faults.hit(id));
    Ok(())
}
