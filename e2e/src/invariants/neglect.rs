//! No pod stays pending while an offering that its pool allows could run it.
//!
//! This shares no code with the planner, and judges only what it is sure of: pods with nothing but
//! requests, a node selector and tolerations, on nodes that would hold them twice over.

use std::collections::BTreeMap;

use serde_json::Value;
use tenon_provider_api::labels::{ARCH, CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, OS, ZONE};
use tenon_provider_api::resources::{CPU, MEMORY, NODES, parse_amount};
use tenon_provider_fake::Launchable;
use tenon_provider_fake::world::Architecture;

use super::{Finding, Invariant};
use crate::objects::text;
use crate::observe::{Change, Cluster, Kind, Machine, Object, quantity};
use crate::scenario::Labels;

/// How long a pod may wait, in seconds.
const PATIENCE: f64 = 300.0;
/// How long the controller may be wary after a node has failed, in seconds.
const WARY_FOR: f64 = 900.0;
const LOOK_INTERVAL: f64 = 30.0;
const MIB: i64 = 1 << 20;

#[derive(Default)]
pub struct Neglect {
    /// Since when each pod, by uid, could have had a node at every look.
    since: BTreeMap<String, f64>,
    next_look: f64,
    wary_until: f64,
    pub findings: Vec<Finding>,
}

impl Neglect {
    pub fn note(&mut self, change: &Change) {
        let claim = &change.object;
        if claim.kind == Kind::Claim && claim.provider_id.is_some() && !claim.is("Initialized") {
            self.since.clear();
            self.wary_until = if change.gone { change.at + WARY_FOR } else { self.wary_until };
        }
    }

    /// `launchable` is empty while the scenario keeps the controller from launching.
    pub fn look(
        &mut self,
        at: f64,
        cluster: &Cluster,
        machines: &[Machine],
        unschedulable: &[Labels],
        launchable: impl FnOnce() -> Vec<Launchable>,
    ) {
        if at < self.next_look {
            return;
        }
        self.next_look = at + LOOK_INTERVAL;
        let earlier = std::mem::take(&mut self.since);
        let is_excused =
            |pod: &Object| pod.daemon || unschedulable.iter().any(|labels| pod.has_labels(labels));
        let pods = cluster.pods().filter(|pod| pod.is_unschedulable() && !pod.deleting && !is_excused(pod));
        let mut pods = pods.peekable();
        let mut lost = machines.iter().filter(|machine| !machine.ended_by_client).filter_map(|it| it.ended);
        let is_booting = |claim: &Object| claim.provider_id.is_some() && !claim.is("Initialized");
        if pods.peek().is_none()
            || at < self.wary_until
            || lost.any(|ended| at < ended + WARY_FOR)
            || cluster.all(Kind::Claim).any(|claim| is_booting(claim))
        {
            return;
        }
        let launchable = launchable();
        let options: Vec<_> =
            cluster.all(Kind::Pool).flat_map(|pool| options(cluster, pool, &launchable)).collect();
        for pod in pods {
            let Some(wish) = Wish::of(&pod.spec) else { continue };
            let Some(option) = options.iter().find(|option| wish.suits(option)) else { continue };
            let since = *earlier.get(&pod.uid).unwrap_or(&at);
            self.since.insert(pod.uid.clone(), since);
            if at - since >= PATIENCE && self.findings.is_empty() {
                let Launchable { instance_type, zone, capacity_type } = option.offering;
                let detail = format!(
                    "{} waited {PATIENCE} s, while {} could launch {capacity_type} {} in {zone}",
                    pod.id, option.pool.id, instance_type.name
                );
                self.findings.push(Invariant::PodsGetNodes.finding(at, detail, &[&pod.id, &option.pool.id]));
            }
        }
    }
}

/// A node that a pool could launch.
struct NodeOption<'a> {
    pool: &'a Object,
    offering: &'a Launchable,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn options<'a>(cluster: &Cluster, pool: &'a Object, launchable: &'a [Launchable]) -> Vec<NodeOption<'a>> {
    let spec = &pool.spec["template"]["spec"];
    let class = cluster.all(Kind::NodeClass).find(|class| class.name == text(spec, "/nodeClassRef/name"));
    let is_plain =
        |class: &Object| ["placementGroupSelector", "kubelet"].iter().all(|it| class.spec[it].is_null());
    let Some(class) = class.filter(|class| class.is("Ready") && is_plain(class)) else { return Vec::new() };
    if !pool.is("Ready") || pool.deleting || !pool.spec["replicas"].is_null() {
        return Vec::new();
    }
    let staying =
        || cluster.all(Kind::Claim).filter(|claim| claim.pool() == Some(&pool.name) && !claim.deleting);
    let amount = |resource: &str, text: &str| parse_amount(resource, text).unwrap_or(0);
    let left = entries(&pool.spec["limits"]).map(|(resource, limit)| {
        let used = staying().map(|claim| match resource.as_str() {
            NODES => 1,
            _ => claim.capacity.get(resource).map_or(0, |text| amount(resource, text)),
        });
        (resource, amount(resource, &quantity(limit)) - used.sum::<i64>())
    });
    let left: Vec<_> = left.collect();
    let is_allowed = |option: &NodeOption| {
        let kind = &option.offering.instance_type;
        kind.price.is_some()
            && (kind.gpu.is_none() && kind.neuron.is_none() && kind.ena && kind.hypervisor.is_some())
            && items(&class.status["subnets"]).any(|subnet| subnet["zone"] == option.offering.zone)
            && items(&class.status["amis"]).any(|image| {
                items(&image["requirements"]).all(|it| it["operator"] == "DoesNotExist" || option.meets(it))
            })
            && items(&spec["requirements"]).all(|it| it["minValues"].is_null() && option.meets(it))
            && left.iter().all(|(resource, left)| option.amount(resource).is_some_and(|it| it <= *left))
    };
    launchable.iter().map(|offering| NodeOption { pool, offering }).filter(is_allowed).collect()
}

impl NodeOption<'_> {
    fn amount(&self, resource: &str) -> Option<i64> {
        let kind = &self.offering.instance_type;
        match resource {
            CPU => Some(i64::from(kind.vcpus) * 1000),
            MEMORY => Some(i64::try_from(kind.memory_mib).ok()? * MIB),
            NODES => Some(1),
            _ => None,
        }
    }

    /// `None` for a label that is not known here.
    fn label(&self, key: &str) -> Option<&str> {
        let Launchable { instance_type: kind, zone, capacity_type } = self.offering;
        let (category, rest) = kind.name.split_at(kind.name.find(|it: char| it.is_ascii_digit())?);
        Some(match (key, kind.architecture) {
            (ARCH, Architecture::X86_64) => "amd64",
            (ARCH, Architecture::Arm64) => "arm64",
            (OS, _) => "linux",
            (ZONE, _) => zone,
            (CAPACITY_TYPE, _) if *capacity_type == tenon_provider_fake::CapacityType::Spot => "spot",
            (CAPACITY_TYPE, _) => "on-demand",
            (INSTANCE_TYPE, _) => &kind.name,
            (NODE_POOL, _) => &self.pool.name,
            ("karpenter.k8s.aws/instance-category", _) => category,
            ("karpenter.k8s.aws/instance-family", _) => kind.name.split('.').next()?,
            ("karpenter.k8s.aws/instance-generation", _) => &rest[..1],
            _ => self.pool.spec["template"]["metadata"]["labels"][key].as_str()?,
        })
    }

    fn meets(&self, requirement: &Value) -> bool {
        let Some(label) = self.label(text(requirement, "/key")) else { return false };
        let is_listed = items(&requirement["values"]).any(|value| value == label);
        let numbers = label.parse::<i64>().ok().zip(text(requirement, "/values/0").parse::<i64>().ok());
        match text(requirement, "/operator") {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => true,
            "Gt" => numbers.is_some_and(|(label, bound)| label > bound),
            "Lt" => numbers.is_some_and(|(label, bound)| label < bound),
            _ => false,
        }
    }
}

/// What a plain pod asks for.
struct Wish<'a> {
    spec: &'a Value,
    requests: BTreeMap<&'a String, i64>,
}

impl<'a> Wish<'a> {
    fn of(spec: &'a Value) -> Option<Self> {
        let rules = [
            "affinity",
            "topologySpreadConstraints",
            "initContainers",
            "overhead",
            "resourceClaims",
            "resources",
            "schedulingGates",
        ];
        let is_plain = rules.iter().all(|rule| spec[rule].is_null())
            && items(&spec["volumes"])
                .all(|it| it["persistentVolumeClaim"].is_null() && it["ephemeral"].is_null());
        let mut requests = BTreeMap::new();
        for container in items(&spec["containers"]) {
            for (resource, amount) in entries(&container["resources"]["requests"]) {
                *requests.entry(resource).or_default() += parse_amount(resource, &quantity(amount)).ok()?;
            }
        }
        let mut ports = items(&spec["containers"]).flat_map(|container| items(&container["ports"]));
        (is_plain && ports.all(|port| port["hostPort"].is_null())).then_some(Self { spec, requests })
    }

    fn suits(&self, option: &NodeOption) -> bool {
        let is_tolerated = |taint: &Value| {
            let tolerates = |it: &Value| {
                it["key"] == taint["key"]
                    && (it["effect"].is_null() || it["effect"] == taint["effect"])
                    && (it["operator"] == "Exists" || it["value"] == taint["value"])
            };
            items(&self.spec["tolerations"]).any(tolerates)
        };
        self.requests
            .iter()
            .all(|(resource, amount)| option.amount(resource).is_some_and(|it| it / 2 >= *amount))
            && entries(&self.spec["nodeSelector"]).all(|(key, value)| option.label(key) == value.as_str())
            && items(&option.pool.spec["template"]["spec"]["taints"]).all(is_tolerated)
    }
}
