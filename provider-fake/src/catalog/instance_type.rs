//! One kind of machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::world::Architecture;

/// An instance type. In a world file only `name`, `vcpus`, `memoryMiB` and `price` are needed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct InstanceType {
    /// `FAMILY.SIZE`, such as `m5.large`.
    pub name: String,
    pub vcpus: u32,
    pub threads_per_core: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    pub architecture: Architecture,
    /// On demand, in US dollars an hour. Pricing does not list a type without one.
    pub price: Option<f64>,
    /// The zones that offer it. Default: all.
    pub zones: Option<Vec<String>>,
    pub on_demand: bool,
    pub spot: bool,
    pub capacity_block: bool,
    pub current_generation: bool,
    pub burstable: bool,
    pub free_tier: bool,
    pub cpu_manufacturer: String,
    #[serde(rename = "clockGHz")]
    pub clock_ghz: Option<f64>,
    pub cpu_features: Vec<String>,
    /// `nitro` or `xen`; none for bare metal.
    pub hypervisor: Option<String>,
    pub enclaves: bool,
    pub cluster_placement: bool,
    pub network_performance: String,
    pub network_mbps: u32,
    /// The most network interfaces on each network card.
    pub network_cards: Vec<u32>,
    pub addresses_per_interface: u32,
    pub ena: bool,
    pub encryption_in_transit: bool,
    pub efa_interfaces: u32,
    pub ebs_optimized: bool,
    pub ebs_mbps: u32,
    pub ebs_attachments: u32,
    /// Network interfaces and local disks do not count against `ebsAttachments`.
    pub dedicated_attachments: bool,
    #[serde(rename = "localStorageGB")]
    pub local_storage_gb: u64,
    pub local_nvme: bool,
    pub gpu: Option<Accelerator>,
    pub neuron: Option<Accelerator>,
}

/// The GPUs or Neuron devices of an instance type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Accelerator {
    pub manufacturer: String,
    pub name: String,
    pub count: u32,
    /// Of each device.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    /// Neuron cores on each device.
    pub cores: u32,
}

impl Default for Accelerator {
    fn default() -> Self {
        Self { manufacturer: "NVIDIA".into(), name: "T4".into(), count: 1, memory_mib: 16_384, cores: 2 }
    }
}

/// An ordinary Nitro type whose network allows 58 pods, with no name, size or price.
impl Default for InstanceType {
    fn default() -> Self {
        Self {
            name: String::new(),
            vcpus: 0,
            threads_per_core: 2,
            memory_mib: 0,
            architecture: Architecture::X86_64,
            price: None,
            zones: None,
            on_demand: true,
            spot: true,
            capacity_block: false,
            current_generation: true,
            burstable: false,
            free_tier: false,
            cpu_manufacturer: "Intel".into(),
            clock_ghz: Some(3.1),
            cpu_features: Vec::new(),
            hypervisor: Some("nitro".into()),
            enclaves: false,
            cluster_placement: true,
            network_performance: "Up to 10 Gigabit".into(),
            network_mbps: 1250,
            network_cards: vec![4],
            addresses_per_interface: 15,
            ena: true,
            encryption_in_transit: false,
            efa_interfaces: 0,
            ebs_optimized: true,
            ebs_mbps: 4750,
            ebs_attachments: 27,
            dedicated_attachments: false,
            local_storage_gb: 0,
            local_nvme: true,
            gpu: None,
            neuron: None,
        }
    }
}

impl InstanceType {
    pub fn new(name: impl Into<String>, vcpus: u32, memory_mib: u64, price: f64) -> Self {
        Self { name: name.into(), vcpus, memory_mib, price: Some(price), ..Self::default() }
    }

    pub(crate) fn kubernetes_arch(&self) -> &'static str {
        if matches!(self.architecture, Architecture::Arm64 | Architecture::Arm64Mac) {
            "arm64"
        } else {
            "amd64"
        }
    }

    pub(crate) fn is_bare_metal(&self) -> bool {
        self.hypervisor.is_none()
    }

    pub(crate) fn cores(&self) -> u32 {
        (self.vcpus / self.threads_per_core.max(1)).max(1)
    }

    /// The pods that the VPC's network plugin can address: each interface keeps one address for itself,
    /// and two pods use the host's network.
    pub(crate) fn addressable_pods(&self) -> u64 {
        let interfaces = u64::from(self.network_cards.first().copied().unwrap_or_default());
        interfaces * u64::from(self.addresses_per_interface.saturating_sub(1)) + 2
    }
}
