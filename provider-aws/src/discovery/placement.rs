//! Capacity reservations and placement groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::{CapacityReservation, CapacityReservationType};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tenon_provider_api::{CapacityType, Labels, labels};
use tokio::time::Instant;

use super::{Discovery, lifetime, selector_text, tag_filters, text};
use crate::api::{CallError, each_page, send, timestamp};
use crate::cache::BRIEFLY;
use crate::class::{PlacementGroupSelector, ReservationTerm};
use crate::info::label;
use crate::tags::filter;

/// EC2 starts terminating a capacity block's instances 30 minutes before its end.
pub const BLOCK_DRAIN_TIME: SignedDuration = SignedDuration::from_mins(40);

#[derive(Clone, Debug, Serialize)]
pub struct Reservation {
    pub terms: ReservationTerms,
    pub instance_type: SmolStr,
    pub zone: SmolStr,
    pub match_criteria: SmolStr,
    pub owner: SmolStr,
    pub free: u32,
    pub ends_at: Option<Timestamp>,
    /// A capacity block whose nodes should be drained by now.
    pub expiring: bool,
}

/// What a launch into a reservation, and the resulting node's labels, must know of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationTerms {
    pub id: SmolStr,
    pub capacity_block: bool,
    pub interruptible: bool,
}

impl ReservationTerms {
    pub fn type_name(&self) -> &'static str {
        if self.capacity_block { "capacity-block" } else { "default" }
    }

    pub fn labels(&self) -> Labels {
        labels::from_pairs([
            (labels::CAPACITY_TYPE, CapacityType::Reserved.as_str()),
            (label::RESERVATION_ID, &self.id),
            (label::RESERVATION_TYPE, self.type_name()),
            (label::RESERVATION_INTERRUPTIBLE, &self.interruptible.to_string()),
        ])
    }

    pub fn from_labels(labels: &Labels) -> Option<Self> {
        let is = |key, value| labels.get(key).is_some_and(|held| held == value);
        Some(Self {
            id: labels.get(label::RESERVATION_ID)?.clone(),
            capacity_block: is(label::RESERVATION_TYPE, "capacity-block"),
            interruptible: is(label::RESERVATION_INTERRUPTIBLE, "true"),
        })
    }
}

impl Reservation {
    /// `None` for a kind of reservation that the status has no word for.
    fn from_ec2(reservation: &CapacityReservation, now: Timestamp) -> Option<Self> {
        let capacity_block = match reservation.reservation_type() {
            None | Some(CapacityReservationType::Default) => false,
            Some(CapacityReservationType::CapacityBlock) => true,
            Some(_) => return None,
        };
        let criteria = reservation.instance_match_criteria()?.as_str();
        let ends_at = reservation.end_date().map(timestamp);
        ["open", "targeted"].contains(&criteria).then(|| Self {
            terms: ReservationTerms {
                id: text(reservation.capacity_reservation_id()),
                capacity_block,
                interruptible: reservation.interruptible().unwrap_or(false),
            },
            instance_type: text(reservation.instance_type()),
            zone: text(reservation.availability_zone()),
            match_criteria: criteria.into(),
            owner: text(reservation.owner_id()),
            free: reservation.available_instance_count().unwrap_or(0).max(0) as u32,
            ends_at,
            expiring: capacity_block
                && ends_at.is_some_and(|end| now.duration_until(end) <= BLOCK_DRAIN_TIME),
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct PlacementGroup {
    pub id: SmolStr,
    pub name: SmolStr,
    pub strategy: SmolStr,
    /// Zero unless the strategy is `partition`.
    pub partitions: i32,
}

impl Discovery {
    /// The active reservations, in order of ID. Their free slots change with every launch, so they
    /// are hardly cached.
    pub async fn reservations(&self, terms: &[ReservationTerm]) -> Result<Arc<[Reservation]>, CallError> {
        let selector = selector_text(&terms);
        let lookup = async {
            let active = self.api.ec2.describe_capacity_reservations().filters(filter("state", &["active"]));
            let mut requests = Vec::new();
            for term in terms {
                // One at a time, since an unknown ID fails its whole call.
                requests.extend(term.id.iter().map(|id| active.clone().capacity_reservation_ids(id)));
                let mut filters = tag_filters(&term.tags);
                filters.extend(
                    term.instance_match_criteria
                        .iter()
                        .map(|value| filter("instance-match-criteria", &[value])),
                );
                if !filters.is_empty() {
                    filters.extend(term.owner_id.iter().map(|owner| filter("owner-id", &[owner])));
                    requests.push(
                        filters
                            .into_iter()
                            .fold(active.clone().max_results(1000), |all, one| all.filters(one)),
                    );
                }
            }
            let mut found = BTreeMap::new();
            for request in requests {
                let listing = async {
                    each_page!(self.api, DESCRIBE_RESERVATIONS, request, |page| {
                        let now = self.api.clock.now();
                        let known = page
                            .capacity_reservations()
                            .iter()
                            .filter_map(|held| Reservation::from_ec2(held, now));
                        found.extend(known.map(|reservation| (reservation.terms.id.clone(), reservation)));
                    });
                    Ok(())
                };
                crate::api::unless(listing.await, CallError::is_not_found)?;
            }
            let seen = found.keys().map(|id| ((selector.clone(), id.clone()), Instant::now()));
            self.reservations_seen.lock().extend(seen);
            Ok((found.into_values().collect(), BRIEFLY))
        };
        self.reservations.get(&selector, Box::pin(lookup)).await
    }

    /// The IDs that `terms` have matched lately. When a reservation ends, its instances run on as
    /// on-demand, and must not look drifted until a listing has shown that.
    pub fn recent_reservations(&self, terms: &[ReservationTerm]) -> Vec<SmolStr> {
        let (selector, mut seen) = (selector_text(&terms), self.reservations_seen.lock());
        seen.retain(|_, at| at.elapsed() < Duration::from_mins(5));
        seen.keys().filter(|(of, _)| *of == selector).map(|(_, id)| id.clone()).collect()
    }

    pub async fn placement_group(
        &self,
        selector: &PlacementGroupSelector,
    ) -> Result<Option<PlacementGroup>, CallError> {
        let lookup = async {
            let request = self.api.ec2.describe_placement_groups().filters(filter("state", &["available"]));
            let request = match &selector.id {
                Some(id) => request.group_ids(id),
                None => request.group_names(selector.name.clone().unwrap_or_default()),
            };
            let groups = match send!(self.api, DESCRIBE_PLACEMENT_GROUPS, request) {
                Ok(reply) => reply.placement_groups.unwrap_or_default(),
                Err(error) if error.code.starts_with("InvalidPlacementGroup") => Vec::new(),
                Err(error) => return Err(error),
            };
            let group = groups.first().map(|group| {
                let strategy = text(group.strategy().map(|strategy| strategy.as_str()));
                let partitions = group.partition_count().filter(|_| strategy == "partition").unwrap_or(0);
                PlacementGroup {
                    id: text(group.group_id()),
                    name: text(group.group_name()),
                    strategy,
                    partitions,
                }
            });
            Ok((group, lifetime(!groups.is_empty(), Duration::from_mins(5))))
        };
        self.placement_groups.get(&selector_text(selector), Box::pin(lookup)).await
    }
}
