//! The scheduler's view of the nodes and their pods, indexed so that placing a pod need not look at all of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;
use tenon_provider_api::Resources;
use tenon_provider_api::labels::ZONE;

use super::score;
use crate::sim::api::object::{Labels, Object};
use crate::sim::spec::PodSpec;

/// A pod, with its parsed spec at hand.
#[derive(Clone)]
pub struct Tenant {
    pub object: Arc<Object>,
    pub spec: Arc<PodSpec>,
}

impl Tenant {
    pub fn of(object: &Arc<Object>) -> Option<Self> {
        Some(Self { object: object.clone(), spec: object.pod.as_ref()?.spec.clone() })
    }
}

/// The pods that hold room on one node, by uid.
#[derive(Clone, Default)]
pub struct Occupancy {
    pub tenants: BTreeMap<SmolStr, Tenant>,
    pub requested: Resources,
    /// `requested` as scoring counts it; see [`score::weighed_requests`].
    pub weighed: [i64; 2],
}

impl Occupancy {
    pub fn insert(&mut self, tenant: Tenant) {
        self.remove(&tenant.object.meta.uid);
        self.requested += &tenant.spec.requests;
        self.weigh(&tenant, 1);
        self.tenants.insert(tenant.object.meta.uid.clone(), tenant);
    }

    pub fn remove(&mut self, uid: &str) -> Option<Tenant> {
        let tenant = self.tenants.remove(uid)?;
        self.requested -= &tenant.spec.requests;
        self.weigh(&tenant, -1);
        Some(tenant)
    }

    fn weigh(&mut self, tenant: &Tenant, sign: i64) {
        for (total, request) in self.weighed.iter_mut().zip(score::weighed_requests(&tenant.spec)) {
            *total = total.saturating_add(sign * request);
        }
    }
}

/// A node and what runs on it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub node: &'a Object,
    pub occupancy: &'a Occupancy,
}

/// Placed pods that every selector treats alike, and that have the same terms about other pods.
pub struct Group {
    pub example: Tenant,
    /// How many are on each node, by its slot.
    members: BTreeMap<usize, usize>,
    /// How many are in each zone, which every replica's default spread asks.
    pub by_zone: BTreeMap<String, usize>,
}

/// The namespace, the labels, and whether the pods are being deleted.
type GroupKey = (SmolStr, Labels, bool);

fn group_key(Tenant { object, .. }: &Tenant) -> GroupKey {
    (object.key.namespace.clone(), object.meta.labels.clone(), object.is_deleting())
}

/// A node's pods can outlast it.
#[derive(Default)]
struct Slot {
    node: Option<Arc<Object>>,
    occupancy: Occupancy,
}

impl Slot {
    fn zone(&self) -> Option<&str> {
        self.node.as_ref()?.label(ZONE)
    }
}

#[derive(Default)]
pub struct Cache {
    slots: Vec<Slot>,
    by_name: BTreeMap<SmolStr, usize>,
    /// The slots of the nodes that exist, in order of name.
    present: Vec<usize>,
    /// Those without terms about other pods, and those with.
    groups: [BTreeMap<GroupKey, Vec<Group>>; 2],
}

impl Cache {
    fn slot(&mut self, name: &SmolStr) -> usize {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        })
    }

    /// `None` for a node that has gone.
    pub fn set_node(&mut self, name: &SmolStr, node: Option<Arc<Object>>) {
        let slot = self.slot(name);
        let name_at = |slot: &usize| self.slots[*slot].node.as_ref().map(|node| &node.key.name);
        match (self.present.binary_search_by_key(&Some(name), name_at), &node) {
            (Err(position), Some(_)) => self.present.insert(position, slot),
            (Ok(position), None) => _ = self.present.remove(position),
            _ => {}
        }
        let is_rezoned = self.slots[slot].zone() != node.as_ref().and_then(|node| node.label(ZONE));
        let moved: Vec<_> =
            self.slots[slot].occupancy.tenants.values().filter(|_| is_rezoned).cloned().collect();
        moved.iter().for_each(|tenant| self.remove(name, &tenant.object.meta.uid));
        self.slots[slot].node = node;
        moved.into_iter().for_each(|tenant| self.place(name, tenant));
    }

    pub fn place(&mut self, node: &SmolStr, tenant: Tenant) {
        self.remove(node, &tenant.object.meta.uid);
        let slot = self.slot(node);
        let alike =
            self.groups[usize::from(!tenant.spec.peers.is_empty())].entry(group_key(&tenant)).or_default();
        let position =
            alike.iter().position(|it| it.example.spec.peers == tenant.spec.peers).unwrap_or_else(|| {
                alike.push(Group {
                    example: tenant.clone(),
                    members: BTreeMap::new(),
                    by_zone: BTreeMap::new(),
                });
                alike.len() - 1
            });
        *alike[position].members.entry(slot).or_default() += 1;
        if let Some(zone) = self.slots[slot].zone() {
            *alike[position].by_zone.entry(zone.to_owned()).or_default() += 1;
        }
        self.slots[slot].occupancy.insert(tenant);
    }

    pub fn remove(&mut self, node: &SmolStr, uid: &str) {
        let slot = self.slot(node);
        let Some(tenant) = self.slots[slot].occupancy.remove(uid) else { return };
        let (groups, key) =
            (&mut self.groups[usize::from(!tenant.spec.peers.is_empty())], group_key(&tenant));
        let Some(alike) = groups.get_mut(&key) else { return };
        for group in alike.iter_mut().filter(|it| it.example.spec.peers == tenant.spec.peers) {
            if let Some(count) = group.members.remove(&slot).filter(|count| *count > 1) {
                group.members.insert(slot, count - 1);
            }
            if let Some(count) = self.slots[slot].zone().and_then(|zone| group.by_zone.get_mut(zone)) {
                *count -= 1;
            }
        }
        alike.retain(|group| !group.members.is_empty());
        if alike.is_empty() {
            groups.remove(&key);
        }
    }

    fn host_at(&self, slot: usize) -> Option<Host<'_>> {
        let Slot { node, occupancy } = &self.slots[slot];
        Some(Host { node: node.as_ref()?, occupancy })
    }

    pub fn host(&self, name: &str) -> Option<Host<'_>> {
        self.host_at(*self.by_name.get(name)?)
    }

    pub fn count(&self) -> usize {
        self.present.len()
    }

    /// Every node in order of name, from this position on and round to the one before it.
    pub fn hosts_from(&self, position: usize) -> impl Iterator<Item = Host<'_>> {
        let (before, after) = self.present.split_at(position % self.count().max(1));
        after.iter().chain(before).filter_map(|slot| self.host_at(*slot))
    }

    /// With `only_with_terms`, those that have terms about other pods.
    pub fn groups(&self, only_with_terms: bool) -> impl Iterator<Item = &Group> {
        self.groups[usize::from(only_with_terms)..].iter().flat_map(BTreeMap::values).flatten()
    }

    /// The nodes that have some of a group's pods, each with how many.
    pub fn nodes_of<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = (&'a Object, usize)> {
        group.members.iter().filter_map(|(slot, count)| Some((self.host_at(*slot)?.node, *count)))
    }
}
