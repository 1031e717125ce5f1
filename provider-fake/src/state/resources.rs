//! Everything in the account but instances, launch templates and queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use ipnet::Ipv4Net;
use jiff::Timestamp;

use crate::{
    Tags,
    api::policy::Policy,
    world::{self, Architecture, PlacementStrategy, Trust},
};

/// EC2's are keyed by id, the others by name.
#[derive(Default)]
pub(crate) struct Resources {
    pub vpcs: BTreeMap<String, Vpc>,
    pub subnets: BTreeMap<String, Subnet>,
    pub groups: BTreeMap<String, Group>,
    pub images: BTreeMap<String, Image>,
    pub reservations: BTreeMap<String, Reservation>,
    pub placement_groups: BTreeMap<String, PlacementGroup>,
    pub roles: BTreeMap<String, Role>,
    pub profiles: BTreeMap<String, Profile>,
    pub parameters: BTreeMap<String, Parameter>,
}

pub(crate) struct Vpc {
    pub id: String,
    pub cidr: Ipv4Net,
    pub is_default: bool,
    pub tags: Tags,
}

pub(crate) struct Subnet {
    pub id: String,
    pub vpc: String,
    pub zone: String,
    pub cidr: Ipv4Net,
    pub free: u32,
    pub public: bool,
    pub tags: Tags,
    pub addresses: Addresses,
}

/// The addresses that instances hold in a subnet.
#[derive(Default)]
pub(crate) struct Addresses {
    pub held: BTreeSet<Ipv4Addr>,
    /// Moves round the subnet, so that an address, and with it a node name, is reused as late as possible.
    cursor: u32,
}

/// AWS keeps the first four addresses of a subnet, and the last.
pub(crate) fn usable_addresses(cidr: Ipv4Net) -> u32 {
    (1u32 << (32 - cidr.prefix_len())) - 5
}

impl Subnet {
    /// The caller has counted it out of `free`.
    pub fn take_address(&mut self) -> Ipv4Addr {
        let usable = usable_addresses(self.cidr);
        let first = self.cidr.network().to_bits() + 4;
        let Addresses { held, cursor } = &mut self.addresses;
        let unheld = (0..usable)
            .map(|step| (*cursor + step) % usable)
            .find(|&offset| held.insert((first + offset).into()));
        let offset = unheld.unwrap_or_default();
        *cursor = offset + 1;
        (first + offset).into()
    }

    pub fn return_address(&mut self, address: Ipv4Addr) {
        if self.addresses.held.remove(&address) {
            self.free = (self.free + 1).min(usable_addresses(self.cidr));
        }
    }
}

pub(crate) struct Group {
    pub id: String,
    pub name: String,
    pub description: String,
    pub vpc: String,
    pub tags: Tags,
    pub visible_at: Timestamp,
}

#[derive(Clone)]
pub(crate) struct Image {
    pub id: String,
    pub name: String,
    pub architecture: Architecture,
    pub owner: String,
    /// One of Amazon's.
    pub public: bool,
    pub created: Timestamp,
    pub deprecated: Option<Timestamp>,
    pub windows: bool,
    pub never_joins: bool,
    pub tags: Tags,
}

pub(crate) struct Reservation {
    pub id: String,
    pub spec: world::CapacityReservation,
    pub created: Timestamp,
    pub cancelled: bool,
    pub used: u32,
}

impl Reservation {
    pub fn state(&self, now: Timestamp) -> &'static str {
        match self.spec.ends {
            _ if self.cancelled => "cancelled",
            Some(ends) if ends <= now => "expired",
            _ => "active",
        }
    }

    pub fn available(&self, now: Timestamp) -> u32 {
        if self.state(now) == "active" { self.spec.count.saturating_sub(self.used) } else { 0 }
    }
}

pub(crate) struct PlacementGroup {
    pub id: String,
    pub name: String,
    pub strategy: PlacementStrategy,
    pub partitions: u32,
    pub tags: Tags,
}

pub(crate) struct Role {
    pub name: String,
    pub path: String,
    pub trusts: Vec<Trust>,
    /// The trust policy as a client gave it.
    pub document: Option<String>,
    /// Inline policies by name. With none, the world's policy applies.
    pub policies: BTreeMap<String, Arc<Policy>>,
    pub max_session_seconds: u32,
    pub created: Timestamp,
    pub tags: Tags,
}

/// An IAM instance profile.
pub(crate) struct Profile {
    pub name: String,
    pub path: String,
    pub role: Option<String>,
    pub created: Timestamp,
    /// When EC2 learns of it.
    pub visible_at: Timestamp,
    pub tags: Tags,
}

#[derive(Clone)]
pub(crate) struct Parameter {
    pub value: String,
    pub kind: String,
    pub version: u64,
    pub modified: Timestamp,
}

/// Credentials that STS issued.
pub(crate) struct Session {
    pub role: String,
    pub name: String,
    pub expires: Timestamp,
}
