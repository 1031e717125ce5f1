//! Estimates a node's capacity and allocatable, as its image and kubelet will work them out.

use tenon_provider_api::Resources;
use tenon_provider_api::resources::{CPU, EPHEMERAL_STORAGE, GIB, MEMORY, MIB, PODS};

use super::Hardware;
use crate::class::{BlockDeviceMapping, Family, Spec, Threshold};
use crate::info::resource;
use crate::options::Options;

const BRANCH_INTERFACES: &str = include_str!("../../data/branch-interfaces.txt");
/// The planner's name for the number of EBS volumes that pods can attach.
const EBS_ATTACHMENTS: &str = "attachable-volumes-csi-ebs.csi.aws.com";

/// What sizing takes from a node class, worked out once for all types.
pub struct Sizing<'a> {
    spec: &'a Spec,
    options: &'a Options,
    family: Family,
    disk_count: i64,
    disk_bytes: i64,
    kube_reserved: Resources,
    system_reserved: Resources,
    thresholds: [(&'static str, Threshold); 2],
}

impl<'a> Sizing<'a> {
    /// `spec.kubelet` must have been validated.
    pub fn new(spec: &'a Spec, options: &'a Options) -> Self {
        let defaults = [(MEMORY, Threshold::Bytes(100 * MIB)), (EPHEMERAL_STORAGE, Threshold::Percent(10.0))];
        Self {
            spec,
            options,
            family: spec.family(),
            disk_count: spec.disks().len().max(1) as i64,
            disk_bytes: kubelet_disk_bytes(spec),
            kube_reserved: Resources::parse(&spec.kubelet.kube_reserved).unwrap_or_default(),
            system_reserved: Resources::parse(&spec.kubelet.system_reserved).unwrap_or_default(),
            thresholds: defaults
                .map(|(name, default)| (name, spec.kubelet.threshold(name).unwrap_or(default))),
        }
    }

    pub fn capacity(&self, hardware: &Hardware) -> Resources {
        // Graviton's kernel sets 64 MiB aside for contiguous allocations.
        let memory_mib = hardware.memory_mib - if hardware.arch == "arm64" { 64 } else { 0 };
        let overhead_mib = (memory_mib as f64 * self.options.vm_memory_overhead_percent).ceil() as i64;
        let local_disk = hardware.local_disk_gb.filter(|_| self.spec.stripes_local_disks());
        let basics = [
            (CPU, hardware.vcpus * 1000),
            (MEMORY, (memory_mib - overhead_mib) * MIB),
            (PODS, self.pods(hardware)),
            (EPHEMERAL_STORAGE, local_disk.map_or(self.disk_bytes, |gb| gb * 1_000_000_000)),
        ];
        let network = &hardware.network;
        let efa = match self.spec.network_interfaces[..] {
            [] => network.efa_interfaces,
            _ => self.spec.efa_only_interfaces().count() as i64,
        };
        let extended = [
            (resource::POD_ENI, branch_interfaces(hardware).unwrap_or(0)),
            (resource::EFA, efa),
            (
                resource::WINDOWS_ADDRESS,
                if self.family.is_windows() { network.addresses_per_interface - 1 } else { 0 },
            ),
            (EBS_ATTACHMENTS, hardware.ebs_attachments.map_or(0, |limit| i64::from(limit) - self.disk_count)),
        ];
        let extended = extended.into_iter().filter(|(_, amount)| *amount > 0);
        basics.into_iter().chain(extended).chain(hardware.devices.iter().copied()).collect()
    }

    pub fn allocatable(&self, hardware: &Hardware, capacity: &Resources) -> Resources {
        let pods_reserved_for = match self.family {
            Family::Al2 | Family::Al2023 | Family::Custom => self.addressable_pods(hardware, 0),
            _ => capacity.get(PODS),
        };
        let defaults = [
            (CPU, reserved_millicores(hardware.vcpus)),
            (MEMORY, (11 * pods_reserved_for + 255) * MIB),
            (EPHEMERAL_STORAGE, GIB),
        ];
        let mut allocatable = capacity.clone();
        for (name, default) in defaults {
            let whole = capacity.get(name);
            let reserved = match self.spec.kubelet.reserved_cpus().filter(|_| name == CPU) {
                Some(cpus) => cpus * 1000,
                None => self
                    .kube_reserved
                    .stated(name)
                    .unwrap_or(default)
                    .saturating_add(self.system_reserved.get(name)),
            };
            let threshold =
                self.thresholds.iter().find(|(of, _)| *of == name).map_or(0, |(_, at)| at.of(whole));
            allocatable.set(name, (whole - reserved.saturating_add(threshold)).max(0));
        }
        allocatable
    }

    fn pods(&self, hardware: &Hardware) -> i64 {
        let kubelet = &self.spec.kubelet;
        let pods = match kubelet.max_pods {
            Some(pods) => pods.into(),
            None if self.family.is_windows() => 110,
            None => self.addressable_pods(hardware, self.options.reserved_enis.into()),
        };
        let per_core = kubelet.pods_per_core.filter(|pods| *pods > 0 && self.family != Family::Bottlerocket);
        per_core.map_or(pods, |per_core| pods.min(i64::from(per_core) * hardware.vcpus))
    }

    /// Each interface keeps one address for itself, and two pods share the host's.
    fn addressable_pods(&self, hardware: &Hardware, reserved_interfaces: i64) -> i64 {
        let network = &hardware.network;
        let efa_only =
            self.spec.efa_only_interfaces().filter(|interface| interface.network_card_index == 0).count();
        let interfaces = network.cards.get(network.default_card).copied().unwrap_or(0);
        match i64::from(interfaces) - reserved_interfaces - efa_only as i64 {
            ..=0 => 0,
            interfaces => interfaces * (network.addresses_per_interface - 1) + 2,
        }
    }
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(vcpus: i64) -> i64 {
    60 + (vcpus - 1).clamp(0, 1) * 10 + (vcpus - 2).clamp(0, 2) * 5 + (vcpus - 4).max(0) * 5 / 2
}

fn kubelet_disk_bytes(spec: &Spec) -> i64 {
    let size = |disk: Option<&BlockDeviceMapping>| disk?.ebs.as_ref()?.bytes();
    let (mappings, default) = (&spec.block_device_mappings, spec.family().default_disks().pop());
    let usual = match &default {
        Some(default) => mappings.iter().find(|mapping| mapping.device_name == default.device_name),
        None => mappings.last(),
    };
    let root = mappings.iter().find(|mapping| mapping.root_volume);
    [root, usual, default.as_ref()].into_iter().find_map(size).unwrap_or(20 * GIB)
}

fn branch_interfaces(hardware: &Hardware) -> Option<i64> {
    let (family, size) = hardware.family_and_size();
    let sizes = BRANCH_INTERFACES.lines().find_map(|line| line.strip_prefix(family)?.strip_prefix(' '))?;
    sizes.split(' ').find_map(|entry| entry.strip_prefix(size)?.strip_prefix('='))?.parse().ok()
}
