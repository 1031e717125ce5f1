//! The Node that an instance becomes. It is worked out from the instance alone, never from a NodeClaim.

use serde_json::{Value, json};

use super::{
    bootstrap::Settings,
    size::{Amounts, devices, resources, volume_limit},
};
use crate::{
    Span,
    fault::InstanceFault,
    state::{State, machines::Machine, times::PodTimes},
};

pub(super) const EBS_DRIVER: &str = "ebs.csi.aws.com";
pub(super) const EBS_ZONE_LABEL: &str = "topology.ebs.csi.aws.com/zone";

/// All that stays the same in a node's life.
pub(super) struct NodePlan {
    pub name: String,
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
    pub pod_times: PodTimes,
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
        let (capacity, allocatable) = resources(&state.world, machine, &settings);
        let (os, arch) =
            (if target.image.windows { "windows" } else { "linux" }, target.kind.kubernetes_arch());
        let labels = labels(state, machine, &settings, os, arch);
        let object = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": record.node_name,
                "labels": labels,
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

        let times = &state.times;
        let late = flaws
            .iter()
            .filter_map(|flaw| if let InstanceFault::JoinsAfter(wait) = flaw { Some(*wait) } else { None });
        let joins_after =
            late.fold(Span::from(times.join.duration() + machine.boot_delay.duration()), Span::max);
        let delayed =
            |usual: Span| Span::from(usual.duration() + (joins_after.duration() - times.join.duration()));
        let removed = settings
            .taints
            .iter()
            .filter_map(|taint| state.world.nodes.startup_taints.get_key_value(&taint.key));
        Ok(Self {
            name: record.node_name.clone(),
            instance_id: record.id.clone(),
            address: record.private_ip.to_string(),
            object,
            devices: if flaws.contains(&InstanceFault::NoDevices) {
                Amounts::new()
            } else {
                devices(&state.world, machine, &labels)
            },
            volume_limit: state.world.nodes.volume_attach_limit.unwrap_or_else(|| volume_limit(machine)),
            joins_after,
            ready_after: (!flaws.contains(&InstanceFault::NeverReady)).then(|| delayed(times.ready)),
            devices_after: delayed(times.devices),
            startup_taints: removed.map(|(key, after)| (key.clone(), delayed(*after))).collect(),
            removed_after: times.node_removal,
            pod_times: times.pods,
        })
    }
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
