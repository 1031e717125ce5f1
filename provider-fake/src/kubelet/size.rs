//! What a node offers to pods.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    bootstrap::Settings,
    quantity::{self, GI, KI, MI},
};
use crate::{
    InstanceType, Label, Offering, Requirement, World, api::params::Params, fault::InstanceFault,
    state::machines::Machine,
};

pub(super) type Amounts = BTreeMap<String, String>;

/// See [`World::allocatable`].
pub(crate) fn allocatable(world: &World, kind: &InstanceType, kubelet: &Value) -> Amounts {
    let mut settings = Settings::default();
    // A node class with such a mistake launches nothing.
    let _ = settings.read_kubelet_config(Params(kubelet));
    let hardware = Hardware { kind, windows: false, memory: memory(world, kind), storage: 0.0 };
    let (_, mut allocatable) = hardware.resources(&settings);
    allocatable.remove("ephemeral-storage");
    allocatable.extend(accelerators(kind).map(|(name, count)| (name.into(), count.to_string())));
    allocatable
}

/// The bytes that the kernel reports: what is advertised, less a fixed and a proportional share for
/// firmware, hypervisor and page tables.
fn memory(world: &World, kind: &InstanceType) -> f64 {
    let advertised = kind.memory_mib as f64 * MI;
    let fixed = if kind.kubernetes_arch() == "arm64" { 112.0 * MI } else { 56.0 * MI };
    let overhead = world.nodes.memory_overhead_percent;
    overhead.map_or(advertised * 0.954 - fixed, |percent| advertised * (1.0 - percent / 100.0)).max(0.0)
}

/// The bytes of the file system that holds pods.
fn storage(machine: &Machine, settings: &Settings) -> f64 {
    /// What formatting leaves.
    const USABLE: f64 = 0.996;
    let (target, disks) = (&machine.target, &machine.target.blueprint.disks);
    if settings.raid && target.kind.local_storage_gb > 0 {
        return target.kind.local_storage_gb as f64 * 1e9 * USABLE;
    }
    let devices: &[&str] = if settings.bottlerocket { &["/dev/xvdb"] } else { &["/dev/xvda", "/dev/sda1"] };
    f64::from(disks.iter().find(|disk| devices.contains(&disk.device.as_str())).map_or(20, |disk| disk.gib))
        * GI
        * USABLE
}

/// A machine as its kubelet finds it. Sizes are in bytes.
struct Hardware<'a> {
    kind: &'a InstanceType,
    windows: bool,
    memory: f64,
    storage: f64,
}

impl Hardware<'_> {
    /// Capacity and allocatable, with the EKS images' default reservations.
    fn resources(&self, settings: &Settings) -> (Amounts, Amounts) {
        let Self { kind, windows, memory, storage } = *self;
        let vcpus = f64::from(kind.vcpus);
        let most = settings.max_pods.unwrap_or(if windows { 110 } else { kind.addressable_pods() });
        let pods = settings
            .pods_per_core
            .filter(|&each| each > 0)
            .map_or(most, |each| most.min(each.saturating_mul(kind.vcpus.into())));
        // Amazon Linux sizes its reservation for the pods that the network allows, whatever the limit.
        let reserved_for = if settings.bottlerocket || windows { pods } else { kind.addressable_pods() };
        let tiers = [(0.0, 1.0, 60.0), (1.0, 1.0, 10.0), (2.0, 2.0, 5.0), (4.0, f64::MAX, 2.5)];
        let reserved_millicores: f64 =
            tiers.iter().map(|(from, width, each)| ((vcpus - from).clamp(0.0, *width) * each).floor()).sum();

        let left = |name: &str, total: f64, usual: f64, eviction: Option<(&str, &str)>| {
            let set = |amounts: &Amounts| amounts.get(name).and_then(|amount| quantity::parse(amount));
            let threshold = eviction
                .map(|(signal, usual)| settings.eviction_hard.get(signal).map_or(usual, String::as_str));
            let kept_free = threshold.and_then(|threshold| match threshold.strip_suffix('%') {
                Some("100") => None,
                Some(percent) => Some(total * percent.parse::<f64>().ok()? / 100.0),
                None => quantity::parse(threshold),
            });
            (total
                - set(&settings.kube_reserved).unwrap_or(usual)
                - set(&settings.system_reserved).unwrap_or(0.0)
                - kept_free.unwrap_or(0.0))
            .max(0.0)
        };
        let write = |cpu: String, memory: f64, storage: f64| {
            let kibibytes = |bytes: f64| format!("{}Ki", (bytes / KI) as u64);
            let amounts = [
                ("cpu", cpu),
                ("memory", kibibytes(memory)),
                ("ephemeral-storage", kibibytes(storage)),
                ("pods", pods.to_string()),
            ];
            amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect::<Amounts>()
        };
        let capacity = write(kind.vcpus.to_string(), memory, storage);
        let allocatable = write(
            format!("{}m", (left("cpu", vcpus, reserved_millicores / 1000.0, None) * 1000.0).round()),
            left(
                "memory",
                memory,
                (255.0 + 11.0 * reserved_for as f64) * MI,
                Some(("memory.available", "100Mi")),
            ),
            left("ephemeral-storage", storage, GI, Some(("nodefs.available", "10%"))),
        );
        (capacity, allocatable)
    }
}

/// The capacity and allocatable of an instance's node, flaws included.
pub(super) fn resources(world: &World, machine: &Machine, settings: &Settings) -> (Amounts, Amounts) {
    let (kind, windows) = (&*machine.target.kind, machine.target.image.windows);
    let factors = machine
        .flaws
        .iter()
        .filter_map(|flaw| if let InstanceFault::MemoryFactor(by) = flaw { Some(by) } else { None });
    let memory = memory(world, kind) * factors.product::<f64>();
    let (mut capacity, mut allocatable) =
        Hardware { kind, windows, memory, storage: storage(machine, settings) }.resources(settings);
    for flaw in &machine.flaws {
        let InstanceFault::Allocatable(amounts) = flaw else { continue };
        for (name, amount) in amounts {
            allocatable.insert(name.clone(), amount.clone());
            if name == "pods"
                || capacity.get(name).and_then(|has| quantity::parse(has)) < quantity::parse(amount)
            {
                capacity.insert(name.clone(), amount.clone());
            }
        }
    }
    (capacity, allocatable)
}

fn accelerators(kind: &InstanceType) -> impl Iterator<Item = (&'static str, u32)> {
    let gpu = kind.gpu.as_ref().and_then(|gpu| match gpu.manufacturer.as_str() {
        // A type with a fraction of a GPU lists none, and shows one.
        "NVIDIA" => Some(("nvidia.com/gpu", gpu.count.max(1))),
        "AMD" => Some(("amd.com/gpu", gpu.count)),
        "Habana" => Some(("habana.ai/gaudi", gpu.count)),
        _ => None,
    });
    let neuron = kind.neuron.iter().flat_map(|chip| {
        [
            ("aws.amazon.com/neuron", chip.count),
            ("aws.amazon.com/neuroncore", chip.count.saturating_mul(chip.cores)),
        ]
    });
    gpu.into_iter().chain(neuron)
}

/// What device plugins and the VPC's controllers advertise on a node with these labels.
pub(super) fn devices(world: &World, machine: &Machine, labels: &Amounts) -> Amounts {
    let (target, kind) = (&machine.target, &machine.target.kind);
    let trunks = kind.hypervisor.as_deref() != Some("xen") && !kind.burstable;
    let branches = [(64, 107), (16, 54), (8, 38), (4, 18), (2, 9), (0, 4)]
        .into_iter()
        .find(|(vcpus, _)| trunks && kind.vcpus >= *vcpus);
    let network = [
        ("vpc.amazonaws.com/efa", target.blueprint.efa_interfaces() as u32),
        ("vpc.amazonaws.com/pod-eni", branches.map_or(0, |(_, count)| count)),
        (
            "vpc.amazonaws.com/PrivateIPv4Address",
            if target.image.windows { kind.addresses_per_interface.saturating_sub(1) } else { 0 },
        ),
    ];
    let own = accelerators(kind).chain(network).filter(|(_, count)| *count > 0);

    let offering = Offering {
        instance_type: kind.clone(),
        zone: target.zone.clone(),
        capacity_type: target.capacity_type,
    };
    let is_met = |requirement: &Requirement| match offering.label(&requirement.key) {
        Label::Is(value) => requirement.accepts(Some(&value)),
        _ => requirement.accepts(labels.get(&requirement.key).map(String::as_str)),
    };
    let extended = world.nodes.extended_resources.iter().filter(|it| it.requirements.iter().all(is_met));
    own.map(|(name, count)| (name.into(), count.to_string()))
        .chain(extended.flat_map(|it| it.capacity.clone()))
        .collect()
}

/// The attachments that the instance's own disks leave.
pub(super) fn volume_limit(machine: &Machine) -> u32 {
    machine.target.kind.ebs_attachments.saturating_sub(machine.target.blueprint.disks.len() as u32).max(1)
}
