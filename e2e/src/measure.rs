//! What a run did to its workloads and cost, worked out from the API server's and the cloud's records.

mod availability;
mod bound;
mod spend;

use std::ops::Range;

use itertools::Itertools;
use tenon_provider_fake::World;

pub use self::availability::Measured;
use crate::observe::{Change, Machine};
use crate::record::PodWait;

/// A stretch of a run, in seconds since it began.
pub type Window = Range<f64>;

/// The records of a run so far.
pub struct History<'a> {
    /// In the API server's order, with times that never go back.
    pub changes: Vec<(f64, &'a Change)>,
    pub machines: &'a [Machine],
    pub waits: &'a [PodWait],
    /// `None` without the fake cloud.
    pub world: Option<&'a World>,
}

impl<'a> History<'a> {
    pub fn new(
        changes: &'a [Change],
        machines: &'a [Machine],
        waits: &'a [PodWait],
        world: Option<&'a World>,
    ) -> Self {
        let in_order = changes.iter().sorted_by_key(|change| change.version);
        let timed = in_order.scan(0.0, |latest: &mut f64, change| {
            *latest = latest.max(change.at);
            Some((*latest, change))
        });
        Self { changes: timed.collect(), machines, waits, world }
    }
}

/// How many seconds two stretches share.
fn overlap(one: &Window, other: &Window) -> f64 {
    (one.end.min(other.end) - one.start.max(other.start)).max(0.0)
}
