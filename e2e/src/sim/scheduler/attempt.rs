//! One try at placing one pod: the filters, and preemption.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;

use super::topology::{Peers, Skew};
use super::volumes::Volumes;
use super::{Cache, Host, Tenant};
use crate::pod_spec::Taint;
use crate::sim::api::Store;
use crate::sim::api::object::Object;
use crate::sim::spec::UNSCHEDULABLE;

/// Why a node will not do, in kube-scheduler's words.
pub type Reason = Cow<'static, str>;

pub fn require(holds: bool, otherwise: &'static str) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub struct Attempt<'a> {
    pub store: &'a Store,
    pub pod: &'a Tenant,
    pub cache: &'a Cache,
    pub peers: Peers<'a>,
    skews: Vec<Skew<'a>>,
    volumes: Volumes<'a>,
}

impl<'a> Attempt<'a> {
    /// Fails if no node could do.
    pub fn new(store: &'a Store, pod: &'a Tenant, cache: &'a Cache) -> Result<Self, Reason> {
        let required = pod.spec.spreads.iter().filter(|spread| spread.required).collect_vec();
        Ok(Self {
            store,
            pod,
            cache,
            volumes: Volumes::of(store, pod)?,
            peers: Peers::count(store, pod, cache),
            skews: required.iter().map(|spread| Skew::count(spread, &required, pod, cache)).collect(),
        })
    }

    pub fn filter(&self, host: Host) -> Result<(), Reason> {
        self.filter_node(host.node)?;
        self.filter_room(host)?;
        self.volumes.filter(self.store, host)?;
        self.skews.iter().try_for_each(|skew| skew.filter(host))?;
        self.peers.filter(host)
    }

    fn filter_node(&self, node: &Object) -> Result<(), Reason> {
        let spec = &self.pod.spec;
        if node.node.as_ref().is_some_and(|node| node.unschedulable) {
            let cordon = Taint { key: UNSCHEDULABLE.into(), effect: "NoSchedule".into(), ..Taint::default() };
            require(spec.tolerates(&cordon), "node(s) were unschedulable")?;
        }
        require(spec.repelled_by(node).is_none(), "node(s) had untolerated taint(s)")?;
        require(spec.selects(node), "node(s) didn't match Pod's node affinity/selector")
    }

    fn filter_room(&self, host: Host) -> Result<(), Reason> {
        let spec = &self.pod.spec;
        let is_taken = |port| {
            let mut held = host.occupancy.tenants.values().flat_map(|tenant| &tenant.spec.host_ports);
            held.any(|held| held.clashes(port))
        };
        require(
            !spec.host_ports.iter().any(is_taken),
            "node(s) didn't have free ports for the requested pod ports",
        )?;
        let free = |name| host.allocatable(name).saturating_sub(host.occupancy.requested.get(name));
        match spec.requests.iter().find(|&(name, amount)| amount > 0 && amount > free(name)) {
            Some((name, _)) if name == "pods" => Err("Too many pods".into()),
            Some((name, _)) if name == "cpu" => Err("Insufficient cpu".into()),
            Some((name, _)) => Err(format!("Insufficient {name}").into()),
            None => Ok(()),
        }
    }

    /// The node where the least important pods would make room, and those pods.
    pub fn preemption<'h>(
        &self,
        hosts: impl Iterator<Item = Host<'h>>,
    ) -> Option<(Host<'h>, Vec<Arc<Object>>)> {
        if self.pod.object.json["spec"]["preemptionPolicy"] == "Never" {
            return None;
        }
        let options = hosts.filter_map(|host| Some((host, self.victims(host)?)));
        let (host, victims) = options.min_by_key(|(_, victims)| {
            let living = victims.iter().filter(|victim| !victim.object.is_deleting());
            (living.clone().map(|victim| victim.spec.priority).max(), living.count())
        })?;
        Some((host, victims.into_iter().map(|victim| victim.object.clone()).collect()))
    }

    /// Takes off every less important pod, then puts back those that leave enough room.
    fn victims<'h>(&self, host: Host<'h>) -> Option<Vec<&'h Tenant>> {
        let lesser =
            host.occupancy.tenants.values().filter(|tenant| tenant.spec.priority < self.pod.spec.priority);
        let mut victims = lesser.collect_vec();
        if victims.is_empty() || self.filter_node(host.node).is_err() {
            return None;
        }
        let mut occupancy = host.occupancy.clone();
        victims.iter().for_each(|victim| _ = occupancy.remove(&victim.object.meta.uid));
        self.filter(Host { occupancy: &occupancy, ..host }).ok()?;
        victims.sort_by_key(|victim| (victim.object.is_deleting(), -victim.spec.priority));
        victims.retain(|&victim| {
            occupancy.insert(victim.clone());
            let is_in_the_way = self.filter(Host { occupancy: &occupancy, ..host }).is_err();
            if is_in_the_way {
                occupancy.remove(&victim.object.meta.uid);
            }
            is_in_the_way
        });
        Some(victims)
    }
}

impl Host<'_> {
    pub fn allocatable(&self, resource: &str) -> i64 {
        self.node.node.as_ref().map_or(0, |node| node.allocatable.get(resource))
    }
}
