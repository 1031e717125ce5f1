//! Finds what a node class's selectors match. Classes with the same selector share one lookup.

mod cluster;
mod images;
mod network;
mod placement;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::Filter;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use smol_str::SmolStr;
use tokio::time::Instant;

pub use images::{Image, Unresolved};
pub use network::{AddressLedger, SecurityGroup, Subnet};
pub use placement::{BLOCK_DRAIN_TIME, PlacementGroup, Reservation, ReservationTerms};

use crate::api::Api;
use crate::cache::{BRIEFLY, Cache};
use crate::options::Options;
use crate::tags::{self, Tags};

pub struct Discovery {
    api: Arc<Api>,
    options: Arc<Options>,
    pub addresses: AddressLedger,
    subnets: Cache<Arc<[Subnet]>>,
    security_groups: Cache<Arc<[SecurityGroup]>>,
    images: Cache<Arc<[Image]>>,
    parameters: Cache<Option<SmolStr>>,
    reservations: Cache<Arc<[Reservation]>>,
    /// When each selector last matched each reservation.
    reservations_seen: Mutex<BTreeMap<(String, SmolStr), Instant>>,
    placement_groups: Cache<Option<PlacementGroup>>,
    cluster: Cache<Arc<cluster::EksCluster>>,
    zonal_shifts: Cache<()>,
    shifted_zones: Mutex<Vec<(SmolStr, Timestamp)>>,
}

impl Discovery {
    pub fn new(api: &Arc<Api>, options: &Arc<Options>) -> Self {
        Self {
            api: Arc::clone(api),
            options: Arc::clone(options),
            addresses: AddressLedger::default(),
            subnets: Cache::default(),
            security_groups: Cache::default(),
            images: Cache::default(),
            parameters: Cache::default(),
            reservations: Cache::default(),
            reservations_seen: Mutex::default(),
            placement_groups: Cache::default(),
            cluster: Cache::default(),
            zonal_shifts: Cache::default(),
            shifted_zones: Mutex::default(),
        }
    }

    /// Call when a launch finds that something which was discovered is gone.
    pub fn forget(&self) {
        self.subnets.clear();
        self.security_groups.clear();
        self.images.clear();
        self.parameters.clear();
        self.placement_groups.clear();
    }
}

/// A selector as JSON, which is its cache key and how messages quote it.
pub fn selector_text(selector: &impl Serialize) -> String {
    let mut selector = json!(selector);
    crate::class::prune(&mut selector);
    selector.to_string()
}

/// How long to keep an answer. It ends just short of `interval`, so that the resolution which is
/// due by then asks again.
fn lifetime(found: bool, interval: Duration) -> Duration {
    if found { interval.saturating_sub(Duration::from_secs(5)) } else { BRIEFLY }
}

fn tag_filters(selector: &Tags) -> Vec<Filter> {
    selector.iter().map(|(key, value)| tags::has(key, value)).collect()
}

/// A query that matches any of `values`, or none if there are no values.
fn any_of<'a>(name: &str, values: impl Iterator<Item = &'a str>) -> Vec<Filter> {
    let values: Vec<_> = values.collect();
    if values.is_empty() { Vec::new() } else { vec![tags::filter(name, &values)] }
}

fn text(text: Option<&str>) -> SmolStr {
    text.unwrap_or_default().into()
}
