//! The Node that an instance becomes. It is worked out from the instance alone, never from a NodeClaim.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    bootstrap::Settings,
    quantity::{self, GI, KI, MI},
};
use crate::{
    InstanceType, Span,
    fault::InstanceFault,
    state::{State, machines::Machine},
    world::Architecture,
};

pub(super) const EBS_DRIVER: &str = "ebs.csi.aws.com";
pub(super) const EBS_ZONE_LABEL: &str = "topology.ebs.csi.aws.com/zone";

type Amounts = BTreeMap<String, String>;

/// All that stays the same in a node's life.
pub(super) struct NodePlan {
    pub name: String,
    pub provider_id: String,
    pub instance_id: String,
    pub address: String,
    /// The Node, with no conditions.
    pub object: Value,
    /// Advertised after the rest.
    pub devices: Amounts,
    pub volume_limit: u32,
    /// All from boot.
    pub joins_after: Span,
    pub ready_after: Option<Span>,
    pub devices_after: Span,
    pub startup_taints: Vec<(String, Span)>,
    /// From termination.
    pub removed_after: Span,
}

impl NodePlan {
    /// An error is why the instance never joins.
    pub fn new(state: &State, machine: &Machine) -> Result<Self, String> {
        let Machine { record, target, flaws, .. } = machine;
        if flaws.contains(&InstanceFault::NeverJoins) {
            return Err("a fault or its image says so".into());
        }
        if !state.has_node_role(machine) {
            return Err("its instance profile has no role that EC2 can assume".into());
        }
        let settings = Settings::parse(&record.user_data)?;
        let (capacity, allocatable) = resources(state, machine, &settings);
        let (os, arch) =
            (if target.image.windows { "windows" } else { "linux" }, kubernetes_arch(&target.kind));
        let object = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": record.node_name,
                "labels": labels(state, machine, &settings, os, arch),
                "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
            },
            "spec": {"providerID": record.provider_id(), "taints": settings.taints},
            "status": {
                "capacity": capacity,
                "allocatable": allocatable,
                "addresses": [
                    {"type": "InternalIP", "address": record.private_ip},
                    {"type": "InternalDNS", "address": record.node_name},
                    {"type": "Hostname", "address": record.node_name},
                ],
                "nodeInfo": {
                    "architecture": arch,
                    "operatingSystem": os,
                    "osImage": target.image.name,
                    "kubeletVersion": format!("v{}.0-fake", state.world.cluster.version),
                    "containerRuntimeVersion": "fake://0",
                    "kernelVersion": "",
                    "kubeProxyVersion": "",
                    "machineID": record.id,
                    "systemUUID": record.id,
                    "bootID": record.id,
                },
            },
        });

        let times = state.times;
        let late = flaws
            .iter()
            .filter_map(|flaw| if let InstanceFault::JoinsAfter(wait) = flaw { Some(*wait) } else { None });
        let joins_after = late.fold(times.join, Span::max);
        let delayed =
            |usual: Span| Span::from(usual.duration() + (joins_after.duration() - times.join.duration()));
        let removed = settings
            .taints
            .iter()
            .filter_map(|taint| state.world.nodes.startup_taints.get_key_value(&taint.key));
        Ok(Self {
            name: record.node_name.clone(),
            provider_id: record.provider_id(),
            instance_id: record.id.clone(),
            address: record.private_ip.to_string(),
            object,
            devices: if flaws.contains(&InstanceFault::NoDevices) {
                Amounts::new()
            } else {
                devices(machine)
            },
            volume_limit: state.world.nodes.volume_attach_limit.unwrap_or_else(|| volume_limit(machine)),
            joins_after,
            ready_after: (!flaws.contains(&InstanceFault::NeverReady)).then(|| delayed(times.ready)),
            devices_after: delayed(times.devices),
            startup_taints: removed.map(|(key, after)| (key.clone(), delayed(*after))).collect(),
            removed_after: times.node_removal,
        })
    }
}

fn kubernetes_arch(kind: &InstanceType) -> &'static str {
    if matches!(kind.architecture, Architecture::Arm64 | Architecture::Arm64Mac) { "arm64" } else { "amd64" }
}

/// Those of the user data, under those that the kubelet, the cloud controller and the CSI driver set.
fn labels(state: &State, machine: &Machine, settings: &Settings, os: &str, arch: &str) -> Amounts {
    let (record, region) = (&machine.record, state.world.region.as_str());
    let builds = [("2019", "10.0.17763"), ("2022", "10.0.20348"), ("2025", "10.0.26100")];
    let build = builds
        .into_iter()
        .find(|(year, _)| machine.target.image.name.starts_with(&format!("Windows_Server-{year}")));
    let own = [
        ("kubernetes.io/hostname", record.node_name.as_str()),
        ("kubernetes.io/os", os),
        ("kubernetes.io/arch", arch),
        ("beta.kubernetes.io/os", os),
        ("beta.kubernetes.io/arch", arch),
        ("beta.kubernetes.io/instance-type", &record.instance_type),
        ("node.kubernetes.io/instance-type", &record.instance_type),
        ("topology.kubernetes.io/region", region),
        ("topology.kubernetes.io/zone", &record.zone),
        ("failure-domain.beta.kubernetes.io/region", region),
        ("failure-domain.beta.kubernetes.io/zone", &record.zone),
        ("topology.k8s.aws/zone-id", state.catalog.zone_id(&record.zone)),
        (EBS_ZONE_LABEL, &record.zone),
    ];
    let own = own.into_iter().chain(build.map(|(_, build)| ("node.kubernetes.io/windows-build", build)));
    settings.labels.clone().into_iter().chain(own.map(|(key, value)| (key.into(), value.into()))).collect()
}

/// The bytes that the kernel reports: what is advertised, less a fixed and a proportional share for
/// firmware, hypervisor and page tables.
fn memory(state: &State, machine: &Machine) -> f64 {
    let kind = &machine.target.kind;
    let advertised = kind.memory_mib as f64 * MI;
    let fixed = if kubernetes_arch(kind) == "arm64" { 112.0 * MI } else { 56.0 * MI };
    let usual = state
        .world
        .nodes
        .memory_overhead_percent
        .map_or(advertised * 0.954 - fixed, |percent| advertised * (1.0 - percent / 100.0));
    let factors = machine
        .flaws
        .iter()
        .filter_map(|flaw| if let InstanceFault::MemoryFactor(by) = flaw { Some(by) } else { None });
    (usual * factors.product::<f64>()).max(0.0)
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

/// Capacity and allocatable, with the EKS images' default reservations.
fn resources(state: &State, machine: &Machine, settings: &Settings) -> (Amounts, Amounts) {
    let (kind, windows) = (&machine.target.kind, machine.target.image.windows);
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
        let threshold =
            eviction.map(|(signal, usual)| settings.eviction_hard.get(signal).map_or(usual, String::as_str));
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
    let (memory, storage) = (memory(state, machine), storage(machine, settings));
    let mut capacity = write(kind.vcpus.to_string(), memory, storage);
    let mut allocatable = write(
        format!("{}m", (left("cpu", vcpus, reserved_millicores / 1000.0, None) * 1000.0).round()),
        left(
            "memory",
            memory,
            (255.0 + 11.0 * reserved_for as f64) * MI,
            Some(("memory.available", "100Mi")),
        ),
        left("ephemeral-storage", storage, GI, Some(("nodefs.available", "10%"))),
    );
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

/// What device plugins and the VPC's controllers advertise.
fn devices(machine: &Machine) -> Amounts {
    let (target, kind) = (&machine.target, &machine.target.kind);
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
    let all = gpu.into_iter().chain(neuron).chain(network).filter(|(_, count)| *count > 0);
    all.map(|(name, count)| (name.into(), count.to_string())).collect()
}

/// The attachments that the instance's own disks leave.
fn volume_limit(machine: &Machine) -> u32 {
    machine.target.kind.ebs_attachments.saturating_sub(machine.target.blueprint.disks.len() as u32).max(1)
}
