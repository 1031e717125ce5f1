//! Resources as dense vectors, over just the resources that some pod asks for.

use tenon_provider_api::resources::{CPU, MEMORY, PODS};
use tenon_provider_api::{Resources, SmolStr};

use crate::{Attachment, Interner, Pod, attach_limit_resource};

/// Every vector starts with CPU and memory, the resources that kube-scheduler scores.
pub(crate) const SCORED: usize = 2;
const POD_SLOTS: usize = 2;
/// Amounts are cut off where floating point is still exact. No node is that large.
const MOST_ROOM: i64 = 1 << 51;
const NO_ATTACH_LIMIT: i64 = 1 << 20;

pub(crate) struct Dimensions {
    names: Interner<SmolStr>,
    /// Each CSI driver with its dimension.
    drivers: Vec<(SmolStr, usize)>,
}

impl Dimensions {
    pub fn new() -> Self {
        Self {
            names: [CPU, MEMORY, PODS].into_iter().map(SmolStr::new_static).collect(),
            drivers: Vec::new(),
        }
    }

    pub fn include(&mut self, requests: &Resources) {
        self.names.extend(requests.iter().map(|(name, _)| name.clone()));
    }

    pub fn include_drivers(&mut self, pod: &Pod) {
        for Attachment { driver, .. } in attachments(pod) {
            if self.of_driver(driver).is_none() {
                let dimension = self.names.insert_full(attach_limit_resource(driver).into()).0;
                self.drivers.push((driver.clone(), dimension));
            }
        }
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, dimension: usize) -> &SmolStr {
        &self.names[dimension]
    }

    fn of_driver(&self, driver: &str) -> Option<usize> {
        self.drivers.iter().find(|(known, _)| known == driver).map(|(_, dimension)| *dimension)
    }

    pub fn request(&self, pod: &Pod) -> Vec<i64> {
        let amount = |name: &SmolStr| pod.shape.requests.get(name).clamp(0, 2 * MOST_ROOM);
        let mut request: Vec<i64> = self.names.iter().map(amount).collect();
        request[POD_SLOTS] = 1;
        for dimension in attachments(pod).iter().filter_map(|attachment| self.of_driver(&attachment.driver)) {
            request[dimension] += 1;
        }
        request
    }

    /// Appends a node's room. `attach_limit` is given each driver and what `allocatable` states for it.
    pub fn push_room(
        &self,
        room: &mut Vec<i64>,
        allocatable: &Resources,
        attach_limit: impl Fn(&str, Option<i64>) -> Option<i64>,
    ) {
        let start = room.len();
        room.extend(self.names.iter().map(|name| allocatable.get(name).clamp(0, MOST_ROOM)));
        for (driver, dimension) in &self.drivers {
            let stated = allocatable.stated(self.name(*dimension));
            room[start + dimension] = attach_limit(driver, stated).unwrap_or(NO_ATTACH_LIMIT);
        }
    }

    /// A request as a claim states it, which is without attachments.
    pub fn resources(&self, request: &[i64]) -> Resources {
        let stated = |dimension: &usize| {
            request[*dimension] > 0 && self.drivers.iter().all(|(_, attachments)| attachments != dimension)
        };
        (0..self.len()).filter(stated).map(|dimension| (self.name(dimension), request[dimension])).collect()
    }
}

pub(crate) fn attachments(pod: &Pod) -> &[Attachment] {
    pod.volumes.as_ref().map_or(&[], |volumes| &volumes.attachments)
}

/// Whether `room` has `amounts` of everything. Daemon pods that do not fit leave less than none.
pub(crate) fn holds(room: &[i64], amounts: &[i64]) -> bool {
    room.iter().zip(amounts).all(|(room, amount)| amount <= room)
}

pub(crate) fn add(total: &mut [i64], amounts: &[i64], times: i64) {
    for (total, amount) in total.iter_mut().zip(amounts) {
        *total = total.saturating_add(amount.saturating_mul(times));
    }
}

/// The least share of any requested resource that `room` covers.
pub(crate) fn coverage(room: &[i64], request: &[i64]) -> f64 {
    let requested = room.iter().zip(request).filter(|(_, amount)| **amount > 0);
    requested.map(|(room, amount)| *room as f64 / *amount as f64).fold(f64::INFINITY, f64::min)
}
