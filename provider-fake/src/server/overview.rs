//! What the live page shows.

use std::{cmp::Reverse, collections::BTreeMap};

use axum::{
    Json,
    extract::{Query, State as Extract},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Call, CapacityType, Delivery, FakeCloud, Instance, Service, Span,
    state::{State, machines::Machine},
};

/// How many instances and calls the page shows.
const ROWS: usize = 200;
/// How long a pool counts as in trouble after it refused a fleet.
const REFUSAL_SHOWN_FOR: Span = Span::seconds(300);

/// Which entries of the journal to show.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    show: Show,
    /// Each word must be somewhere in the entry, in any case.
    words: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Show {
    /// Everything but lookups that went well.
    #[default]
    Calls,
    Problems,
    Everything,
}

/// A call, with where its instances are.
#[derive(Serialize)]
struct CallRow<'a> {
    #[serde(flatten)]
    call: &'a Call,
    /// How many of each type, zone and capacity type.
    pools: BTreeMap<String, usize>,
    problem: bool,
}

#[derive(Serialize)]
struct InstanceRow<'a> {
    #[serde(flatten)]
    instance: &'a Instance,
    troubles: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TroubledPools<'a> {
    zone: &'a str,
    capacity_type: CapacityType,
    code: &'a str,
    /// Of the latest refusal.
    instance_type: &'a str,
    other_types: usize,
    at: Timestamp,
    fleets: usize,
}

pub(super) async fn overview(cloud: Extract<FakeCloud>, Query(filter): Query<Filter>) -> Json<Value> {
    Json(cloud.shared.with(|state| {
        json!({
            "region": state.world.region,
            "zones": state.catalog.zones.iter().map(|zone| &zone.name).collect::<Vec<_>>(),
            "servesDns": state.serves_dns,
            "liveInstances": state.machines.live().count(),
            "costPerHour": state.machines.cost_per_hour(),
            "callCount": state.journal.counts.values().sum::<u64>(),
            "instances": instances(state),
            "pools": troubled_pools(state),
            "calls": calls(state, &filter),
            "faults": state.faults.statuses(state.now),
        })
    }))
}

/// Those in trouble, then the other live ones, each with the newest first.
fn instances(state: &State) -> Vec<InstanceRow<'_>> {
    let matters = |machine: &Machine| machine.record.is_live() || machine.stuck.is_some();
    let mut machines: Vec<_> = state.machines.from(0).rev().collect();
    machines.sort_by_cached_key(|it| Reverse((matters(it), matters(it) && !it.troubles().is_empty())));
    let shown = machines.into_iter().take(ROWS);
    shown.map(|machine| InstanceRow { instance: &machine.record, troubles: machine.troubles() }).collect()
}

fn troubled_pools(state: &State) -> Vec<TroubledPools<'_>> {
    let mut pools = BTreeMap::new();
    for call in state.journal.since(0).rev().take_while(|call| state.now < call.at + REFUSAL_SHOWN_FOR) {
        for refused in &call.refused {
            let (zone, capacity_type, code) = (&*refused.zone, refused.capacity_type, &*refused.code);
            let (instance_type, other_types, at) = (&*refused.instance_type, refused.other_types, call.at);
            let latest =
                TroubledPools { zone, capacity_type, code, instance_type, other_types, at, fleets: 0 };
            pools.entry((zone, capacity_type, code)).or_insert(latest).fleets += 1;
        }
    }
    pools.into_values().collect()
}

fn calls<'a>(state: &'a State, filter: &Filter) -> Vec<CallRow<'a>> {
    let is_problem = |call: &Call| {
        call.error.as_ref().is_some_and(|code| code != "DryRunOperation")
            || call.delivery != Delivery::Sent
            || !call.refused.is_empty()
    };
    let is_shown = |call: &&Call| match filter.show {
        Show::Calls => call.service != Service::Dns || is_problem(call) || !call.faults.is_empty(),
        Show::Problems => is_problem(call),
        Show::Everything => true,
    };
    let row = |call: &'a Call| {
        let mut pools = BTreeMap::new();
        for Machine { record, .. } in call.instances.iter().filter_map(|id| state.machines.with_id(id)) {
            let pool = format!("{} {} in {}", record.capacity_type, record.instance_type, record.zone);
            *pools.entry(pool).or_default() += 1;
        }
        CallRow { call, pools, problem: is_problem(call) }
    };
    let words = filter.words.to_lowercase();
    let has_words = |row: &CallRow| {
        words.trim().is_empty() || {
            let text = row.text().to_lowercase();
            words.split_whitespace().all(|word| text.contains(word))
        }
    };
    state.journal.since(0).rev().filter(is_shown).map(row).filter(has_words).take(ROWS).collect()
}

impl CallRow<'_> {
    /// What a filter searches.
    fn text(&self) -> String {
        let Call { service, action, error, message, instances, refused, .. } = self.call;
        let refused =
            refused.iter().flat_map(|it| [&*it.code, &it.zone, it.capacity_type.name(), &it.instance_type]);
        let texts =
            [action].into_iter().chain(error).chain(message).chain(instances).chain(self.pools.keys());
        texts.map(String::as_str).chain(refused).chain([service.name()]).collect::<Vec<_>>().join(" ")
    }
}
