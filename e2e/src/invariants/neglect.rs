//! No pod stays pending while an offering that its pool allows could run it.
//!
//! This shares no code with the planner, and judges only what it is sure of: pods with nothing but
//! requests, a node selector and tolerations, on nodes that would hold them twice over.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tenon_provider_api::resources::{CPU, MEMORY, NODES, PODS, parse_amount};
use tenon_provider_fake::{Offering, Requirement};

use super::{Finding, Invariant};
use crate::json::Json;
use crate::observe::{Change, Cluster, Kind, Machine, Object, Shape, Template, quantity};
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

    /// Stands for a look at a cluster in which no pod waits.
    pub fn rest(&mut self) {
        self.since.clear();
    }

    /// `launchable` is empty while the scenario keeps the controller from launching.
    pub fn look(
        &mut self,
        at: f64,
        cluster: &Cluster,
        machines: &[Machine],
        unschedulable: &[Labels],
        launchable: impl FnOnce() -> Vec<Offering>,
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
        let templates: Vec<_> = cluster.all(Kind::Pool).map(|pool| Template::of(pool)).collect();
        let options: Vec<_> = templates.iter().flat_map(|it| options(cluster, it, &launchable)).collect();
        for pod in pods {
            let Some(shape) = pod.shape.as_ref().filter(|shape| shape.is_plain) else { continue };
            let Some(option) = options.iter().find(|option| option.holds(shape)) else { continue };
            let since = *earlier.get(&pod.uid).unwrap_or(&at);
            self.since.insert(pod.uid.clone(), since);
            if at - since >= PATIENCE && self.findings.is_empty() {
                let (pool, Offering { instance_type, zone, capacity_type }) =
                    (option.template.pool, option.offering);
                let detail = format!(
                    "{} waited {PATIENCE} s, while {} could launch {capacity_type} {} in {zone}",
                    pod.id, pool.id, instance_type.name
                );
                self.findings.push(Invariant::PodsGetNodes.finding(at, detail, &[&pod.id, &pool.id]));
            }
        }
    }
}

/// A node that a pool could launch.
struct NodeOption<'a> {
    template: &'a Template<'a>,
    offering: &'a Offering,
}

fn options<'a>(cluster: &Cluster, template: &'a Template, launchable: &'a [Offering]) -> Vec<NodeOption<'a>> {
    let pool = template.pool;
    let class = cluster.all(Kind::NodeClass).find(|class| class.name == template.class());
    let is_plain =
        |class: &Object| ["placementGroupSelector", "kubelet"].iter().all(|it| class.spec[it].is_null());
    let Some(class) = class.filter(|class| class.is("Ready") && is_plain(class)) else { return Vec::new() };
    let has_min_values =
        pool.spec["template"]["spec"]["requirements"].items().iter().any(|it| !it["minValues"].is_null());
    if !pool.is("Ready") || pool.deleting || !pool.spec["replicas"].is_null() || has_min_values {
        return Vec::new();
    }
    let staying =
        || cluster.all(Kind::Claim).filter(|claim| claim.pool() == Some(&pool.name) && !claim.deleting);
    let amount = |resource: &str, text: &str| parse_amount(resource, text).unwrap_or(0);
    let left = pool.spec["limits"].as_object().into_iter().flatten().map(|(resource, limit)| {
        let used = staying().map(|claim| match resource.as_str() {
            NODES => 1,
            _ => claim.capacity.get(resource).map_or(0, |text| amount(resource, text)),
        });
        (resource, amount(resource, &quantity(limit)) - used.sum::<i64>())
    });
    let left: Vec<_> = left.collect();
    let requirements =
        |image: &Value| Vec::<Requirement>::deserialize(&image["requirements"]).unwrap_or_default();
    let images: Vec<_> = class.status["amis"].items().iter().map(requirements).collect();
    let is_allowed = |option: &NodeOption| {
        let (offering, kind) = (option.offering, &option.offering.instance_type);
        let is_met = |it: &Requirement| {
            it.operator == "DoesNotExist" || it.verdict(&template.label(offering, &it.key)) == Some(true)
        };
        kind.price.is_some()
            && (kind.gpu.is_none() && kind.neuron.is_none() && kind.ena && kind.hypervisor.is_some())
            && class.status["subnets"].items().iter().any(|subnet| subnet["zone"] == offering.zone)
            && images.iter().any(|requirements| requirements.iter().all(is_met))
            && template.allows(offering, false)
            && left.iter().all(|(resource, left)| option.amount(resource).is_some_and(|it| it <= *left))
    };
    launchable.iter().map(|offering| NodeOption { template, offering }).filter(is_allowed).collect()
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

    fn holds(&self, shape: &Shape) -> bool {
        let mut requests = shape.requests.iter().filter(|(resource, _)| *resource != PODS);
        requests.all(|(resource, amount)| self.amount(resource).is_some_and(|it| it / 2 >= amount))
            && shape.suits(|key| self.template.label(self.offering, key), &self.template.taints, false)
    }
}
