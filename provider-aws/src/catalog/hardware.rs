//! What EC2 says of each instance type, cut down to what planning needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::{
    EbsOptimizedSupport, EnaSupport, EphemeralNvmeSupport, InstanceTypeInfo, LocationType, NetworkInfo,
    NitroEnclavesSupport, PlacementGroupStrategy, SupportedAdditionalProcessorFeature, UsageClassType,
};
use smol_str::{SmolStr, ToSmolStr};
use tenon_provider_api::{ErrorKind, Labels, labels};

use crate::api::{Api, CallError, each_page};
use crate::cache::Held;
use crate::info::{label, resource};
use crate::tags::filter;

const REFRESH: Duration = Duration::from_hours(12);

#[derive(Debug)]
pub struct Hardware {
    pub name: SmolStr,
    pub arch: &'static str,
    pub vcpus: i64,
    pub memory_mib: i64,
    pub local_disk_gb: Option<i64>,
    pub ebs_attachments: Option<i32>,
    /// Extended resources, with their counts.
    pub devices: Vec<(&'static str, i64)>,
    pub network: Network,
    pub zones: Vec<SmolStr>,
    pub sold_as_spot: bool,
    pub sold_on_demand: bool,
    pub hypervisor: SmolStr,
    pub nests_virtualization: bool,
    pub runs_enclaves: bool,
    pub placement_strategies: Vec<PlacementGroupStrategy>,
    cpu_manufacturer: SmolStr,
    clock_mhz: i32,
    ebs_mbps: Option<i32>,
    local_disk_is_nvme: bool,
    gpu: Option<Box<Device>>,
    accelerator: Option<Box<Device>>,
}

#[derive(Debug)]
pub struct Network {
    /// How many interfaces each card holds, by the card's index.
    pub cards: Vec<i32>,
    pub default_card: usize,
    pub addresses_per_interface: i64,
    pub efa_interfaces: i64,
    pub has_ena: bool,
    encrypts: bool,
    mbps: Option<i64>,
}

#[derive(Debug)]
struct Device {
    name: SmolStr,
    manufacturer: SmolStr,
    count: i32,
    memory_mib: i32,
}

pub async fn load(api: Arc<Api>) -> Result<Held<Arc<Vec<Hardware>>>, CallError> {
    let (mut types, mut zones) = tokio::try_join!(biased; describe_types(&api), describe_zones(&api))?;
    types.retain_mut(|hardware| {
        hardware.zones = zones.remove(&hardware.name).unwrap_or_default();
        hardware.zones.shrink_to_fit();
        !hardware.zones.is_empty()
    });
    if types.is_empty() {
        return Err(CallError::new(
            ErrorKind::Transient,
            format!("EC2 offers no instance type in {}", api.region),
        ));
    }
    types.sort_by(|a, b| a.name.cmp(&b.name));
    types.shrink_to_fit();
    Ok(Held::refreshed_after(Arc::new(types), REFRESH))
}

async fn describe_types(api: &Api) -> Result<Vec<Hardware>, CallError> {
    let request = api
        .ec2
        .describe_instance_types()
        .filters(filter("supported-virtualization-type", &["hvm"]))
        .filters(filter("processor-info.supported-architecture", &["x86_64", "arm64"]))
        .max_results(100);
    let mut types = Vec::new();
    each_page!(api, DESCRIBE_INSTANCE_TYPES, request, |page| {
        types.extend(page.instance_types().iter().filter_map(Hardware::from_ec2));
    });
    Ok(types)
}

async fn describe_zones(api: &Api) -> Result<BTreeMap<SmolStr, Vec<SmolStr>>, CallError> {
    let request = api.ec2.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    each_page!(api, DESCRIBE_OFFERINGS, request.max_results(1000), |page| {
        for offering in page.instance_type_offerings() {
            if let (Some(name), Some(zone)) = (offering.instance_type(), offering.location()) {
                zones.entry(name.as_str().into()).or_default().push(zone.into());
            }
        }
    });
    Ok(zones)
}

/// Kubernetes' name for one of EC2's architectures.
pub fn architecture(name: &str) -> Option<&'static str> {
    match name {
        "x86_64" => Some("amd64"),
        "arm64" => Some("arm64"),
        _ => None,
    }
}

fn label_value(name: Option<&str>) -> SmolStr {
    name.unwrap_or_default().to_lowercase().replace(' ', "-").into()
}

impl Device {
    fn new(name: Option<&str>, manufacturer: Option<&str>, count: Option<i32>) -> Box<Self> {
        let (name, manufacturer) = (label_value(name), label_value(manufacturer));
        Box::new(Self { name, manufacturer, count: count.unwrap_or(0), memory_mib: 0 })
    }
}

impl Hardware {
    fn from_ec2(info: &InstanceTypeInfo) -> Option<Self> {
        let processor = info.processor_info()?;
        let gpus = info.gpu_info().map_or(&[][..], |info| info.gpus());
        let neurons = info.neuron_info().map_or(&[][..], |info| info.neuron_devices());
        let inferentia = info.inference_accelerator_info().map_or(&[][..], |info| info.accelerators());
        let gpus_by = |maker| {
            gpus.iter()
                .filter(|gpu| gpu.manufacturer() == Some(maker))
                .filter_map(|gpu| gpu.count())
                .sum::<i32>()
        };
        let neuron_cores =
            neurons.iter().filter_map(|device| Some(device.count()? * device.core_info()?.count()?));
        let devices = [
            (resource::NVIDIA_GPU, gpus_by("NVIDIA")),
            (resource::AMD_GPU, gpus_by("AMD")),
            (resource::GAUDI, gpus_by("Habana")),
            (resource::NEURON, neurons.iter().filter_map(|device| device.count()).sum()),
            (resource::NEURON_CORE, neuron_cores.sum()),
        ];
        let ebs = info.ebs_info();
        let optimized_ebs =
            ebs.filter(|ebs| ebs.ebs_optimized_support() == Some(&EbsOptimizedSupport::Default));
        let local_disk = info.instance_storage_info();
        Some(Self {
            name: info.instance_type()?.as_str().into(),
            arch: processor.supported_architectures().iter().find_map(|name| architecture(name.as_str()))?,
            vcpus: info.v_cpu_info()?.default_v_cpus()?.into(),
            memory_mib: info.memory_info()?.size_in_mib()?,
            local_disk_gb: local_disk.and_then(|disk| disk.total_size_in_gb()),
            ebs_attachments: ebs.and_then(|ebs| ebs.maximum_ebs_attachments()),
            devices: devices
                .into_iter()
                .filter(|(_, count)| *count > 0)
                .map(|(name, n)| (name, n.into()))
                .collect(),
            network: Network::from_ec2(info.network_info()?)?,
            zones: Vec::new(),
            sold_as_spot: info.supported_usage_classes().contains(&UsageClassType::Spot),
            sold_on_demand: info.supported_usage_classes().contains(&UsageClassType::OnDemand),
            hypervisor: info.hypervisor().map_or("", |hypervisor| hypervisor.as_str()).into(),
            nests_virtualization: processor
                .supported_features()
                .contains(&SupportedAdditionalProcessorFeature::NestedVirtualization),
            runs_enclaves: info.nitro_enclaves_support() == Some(&NitroEnclavesSupport::Supported),
            placement_strategies: info
                .placement_group_info()
                .map_or(Vec::new(), |info| info.supported_strategies().into()),
            cpu_manufacturer: label_value(processor.manufacturer()),
            clock_mhz: (processor.sustained_clock_speed_in_ghz().unwrap_or(0.0) * 1000.0).round() as i32,
            ebs_mbps: optimized_ebs.and_then(|ebs| ebs.ebs_optimized_info()?.maximum_bandwidth_in_mbps()),
            local_disk_is_nvme: local_disk
                .is_some_and(|disk| disk.nvme_support() != Some(&EphemeralNvmeSupport::Unsupported)),
            gpu: match gpus {
                [gpu] => {
                    let mut device = Device::new(gpu.name(), gpu.manufacturer(), gpu.count());
                    device.memory_mib =
                        gpu.memory_info().and_then(|memory| memory.size_in_mib()).unwrap_or(0);
                    Some(device)
                }
                _ => None,
            },
            accelerator: match (neurons, inferentia) {
                ([device], _) => Some(Device::new(device.name(), Some("aws"), device.count())),
                ([], [device]) => Some(Device::new(device.name(), device.manufacturer(), device.count())),
                _ => None,
            },
        })
    }

    pub fn family_and_size(&self) -> (&str, &str) {
        self.name.split_once('.').unwrap_or((&self.name, ""))
    }

    /// GPUs or other accelerators, which some families are priced by.
    pub fn accelerator_count(&self) -> i32 {
        self.gpu.iter().chain(&self.accelerator).map(|device| device.count).sum()
    }

    /// The labels that do not depend on the node class, and `more`.
    pub fn labels(&self, more: &[(&'static str, &str)]) -> Labels {
        let (family, size) = self.family_and_size();
        let (gpu, accelerator) = (self.gpu.as_ref(), self.accelerator.as_ref());
        let lineage = category_and_generation(family);
        let all = [
            (labels::INSTANCE_TYPE, Some(self.name.clone())),
            (labels::ARCH, Some(self.arch.into())),
            (label::FAMILY, Some(family.into())),
            (label::SIZE, Some(size.into())),
            (label::CATEGORY, lineage.map(|(category, _)| category.into())),
            (label::GENERATION, lineage.map(|(_, generation)| generation.into())),
            (label::FLEX, Some(family.contains("-flex").to_smolstr())),
            (label::CPU, Some(self.vcpus.to_smolstr())),
            (label::CPU_MANUFACTURER, Some(self.cpu_manufacturer.clone())),
            (label::CPU_CLOCK, Some(self.clock_mhz.to_smolstr())),
            (label::MEMORY, Some(self.memory_mib.to_smolstr())),
            (label::HYPERVISOR, Some(self.hypervisor.clone())),
            (label::ENCRYPTION_IN_TRANSIT, Some(self.network.encrypts.to_smolstr())),
            (label::NETWORK_BANDWIDTH, self.network.mbps.map(|mbps| mbps.to_smolstr())),
            (label::EBS_BANDWIDTH, self.ebs_mbps.map(|mbps| mbps.to_smolstr())),
            (
                label::LOCAL_NVME,
                self.local_disk_gb.filter(|_| self.local_disk_is_nvme).map(|gb| gb.to_smolstr()),
            ),
            (label::GPU_NAME, gpu.map(|gpu| gpu.name.clone())),
            (label::GPU_MANUFACTURER, gpu.map(|gpu| gpu.manufacturer.clone())),
            (label::GPU_COUNT, gpu.map(|gpu| gpu.count.to_smolstr())),
            (label::GPU_MEMORY, gpu.map(|gpu| gpu.memory_mib.to_smolstr())),
            (label::ACCELERATOR_NAME, accelerator.map(|device| device.name.clone())),
            (label::ACCELERATOR_MANUFACTURER, accelerator.map(|device| device.manufacturer.clone())),
            (label::ACCELERATOR_COUNT, accelerator.map(|device| device.count.to_smolstr())),
        ];
        let more = more.iter().map(|(key, value)| (*key, Some(SmolStr::new(value))));
        all.into_iter()
            .chain(more)
            .filter_map(|(key, value)| Some((SmolStr::new_static(key), value?)))
            .collect()
    }
}

impl Network {
    fn from_ec2(info: &NetworkInfo) -> Option<Self> {
        let mut cards = info.network_cards().iter().collect::<Vec<_>>();
        cards.sort_by_key(|card| card.network_card_index());
        let baseline: f64 = cards.iter().filter_map(|card| card.baseline_bandwidth_in_gbps()).sum();
        // "25 Gigabit" is the figure itself. "Up to 25 Gigabit" is a burst. "Moderate" has none.
        let gigabits =
            info.network_performance().and_then(|performance| performance.strip_suffix(" Gigabit"));
        let gigabits =
            gigabits.map(|figure| figure.parse().unwrap_or(baseline)).filter(|gigabits| *gigabits > 0.0);
        Some(Self {
            cards: match cards[..] {
                [] => vec![info.maximum_network_interfaces()?],
                _ => cards.iter().map(|card| card.maximum_network_interfaces().unwrap_or(0)).collect(),
            },
            default_card: info.default_network_card_index().unwrap_or(0) as usize,
            addresses_per_interface: info.ipv4_addresses_per_interface()?.into(),
            efa_interfaces: info.efa_info().and_then(|efa| efa.maximum_efa_interfaces()).unwrap_or(0).into(),
            has_ena: info.ena_support() != Some(&EnaSupport::Unsupported),
            encrypts: info.encryption_in_transit_supported().unwrap_or(false),
            mbps: gigabits.map(|gigabits| (gigabits * 1000.0).round() as i64),
        })
    }
}

/// Splits off the leading run of characters that pass `test`.
fn leading(text: &str, test: fn(&char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !test(&c)).unwrap_or(text.len()))
}

/// `c` and `7` for `c7gn`, and `u` and `1` for `u-6tb1`.
fn category_and_generation(family: &str) -> Option<(&str, &str)> {
    let (category, rest) = leading(family, char::is_ascii_lowercase);
    let after_terabytes = || leading(rest.strip_prefix('-')?, char::is_ascii_digit).1.strip_prefix("tb");
    let (generation, _) = leading(after_terabytes().unwrap_or(rest), char::is_ascii_digit);
    (!generation.is_empty()).then_some((category, generation))
}

/// The group of families whose vCPUs count against one quota.
pub fn quota_group(instance_type: &str) -> &'static str {
    match leading(instance_type, char::is_ascii_lowercase).0 {
        "g" | "gr" | "vt" => "G and VT",
        "p" => "P",
        "inf" => "Inf",
        "trn" => "Trn",
        "dl" => "DL",
        "f" => "F",
        "x" => "X",
        "hpc" => "HPC",
        "u" => "High Memory",
        _ => "Standard",
    }
}
