//! How many of a pool's nodes may be disrupted at once.

use std::sync::Arc;

use chrono::DateTime;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use itertools::Itertools;
use jiff::Timestamp;
use tenon_provider_api::Taint;

use crate::api::keys::condition;
use crate::api::{Budget, DisruptionReason};
use crate::engine::Engine;
use crate::state::{Claim, Map, Pool};

/// A budget's schedule, if it has one, or what is wrong with it.
pub fn schedule(budget: &Budget) -> Result<Option<Cron>, String> {
    let parser =
        CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    let parse = |text: &str| {
        let parsed = parser.parse(if text == "@midnight" { "@daily" } else { text });
        parsed.map_err(|error| {
            format!("The budget's schedule {text:?} cannot be read, so it allows no disruption: {error}")
        })
    };
    budget.schedule.as_deref().map(parse).transpose()
}

fn is_active(budget: &Budget, now: Timestamp) -> Option<bool> {
    let Some(cron) = schedule(budget).ok()? else { return Some(true) };
    let length = i64::try_from(budget.duration.as_ref()?.get()?.as_secs()).ok()?;
    let window_start = DateTime::from_timestamp(now.as_second().saturating_sub(length).max(0), 0)?;
    Some(cron.find_next_occurrence(&window_start, false).is_ok_and(|hit| hit.timestamp() <= now.as_second()))
}

/// What the budgets allow in a pool of `nodes` with none under way. One that cannot be read allows nothing.
fn allowed(budgets: &[Budget], reason: DisruptionReason, nodes: u32, now: Timestamp) -> u32 {
    let size = |budget: &Budget| match budget.nodes.strip_suffix('%') {
        Some(percent) => Some(nodes.saturating_mul(percent.parse().ok()?).div_ceil(100)),
        None => budget.nodes.parse::<u128>().ok().map(|count| count.try_into().unwrap_or(u32::MAX)),
    };
    let applying =
        budgets.iter().filter(|budget| budget.reasons.is_empty() || budget.reasons.contains(&reason));
    let limit = |budget| if is_active(budget, now)? { size(budget) } else { Some(u32::MAX) };
    applying.map(|budget| limit(budget).unwrap_or(0)).min().unwrap_or(u32::MAX)
}

/// What is left of each pool's budgets while one pass starts its moves. Each pool is counted once.
#[derive(Default)]
pub(super) struct Allowances(Map<[u32; DisruptionReason::ALL.len()]>);

impl Allowances {
    /// Takes a place for each claim, or none if any pool lacks them.
    pub fn take(&mut self, engine: &Engine, reason: DisruptionReason, claims: &[Arc<Claim>]) -> bool {
        let wanted = claims.iter().filter_map(|claim| claim.pool()).counts();
        let are_allowed = wanted.iter().all(|(&name, &count)| {
            let Some(pool) = engine.cluster.pools.get(name) else { return false };
            let fresh = || DisruptionReason::ALL.map(|reason| engine.allowance(pool, reason));
            self.0.entry(name.clone()).or_insert_with(fresh)[reason as usize] as usize >= count
        });
        for (name, count) in wanted.into_iter().filter(|_| are_allowed) {
            self.0
                .get_mut(name)
                .into_iter()
                .flatten()
                .for_each(|left| *left = left.saturating_sub(count as u32));
        }
        are_allowed
    }
}

impl Engine {
    /// How many more of a pool's nodes may be chosen for this reason.
    pub(in crate::engine) fn allowance(&self, pool: &Pool, reason: DisruptionReason) -> u32 {
        self.allowance_beside(pool, reason, |claim| self.is_marked(claim))
    }

    /// A move that is called off keeps its place in the budget until its taint is lifted.
    pub(super) fn is_marked(&self, claim: &Claim) -> bool {
        self.is_leaving(claim)
            || self.cluster.node_of(claim).is_some_and(|node| node.has_taint(&Taint::DISRUPTED))
    }

    /// Whether the move that a claim was launched for, and that is called off, still has its taint.
    pub(in crate::engine) fn awaits_place_in_budget(&self, name: &str) -> bool {
        let old = self.claims.get(name).into_iter().flat_map(|memory| &memory.goes_after);
        old.filter_map(|old| self.cluster.claims.get(old))
            .any(|old| self.is_marked(old) && !self.is_leaving(old))
    }

    pub(super) fn allowance_beside(
        &self,
        pool: &Pool,
        reason: DisruptionReason,
        is_going: impl Fn(&Claim) -> bool,
    ) -> u32 {
        let (mut nodes, mut disrupted) = (0, 0);
        let claims = self.cluster.claims_in(&pool.meta.name);
        for claim in
            claims.filter(|claim| claim.is_initialized() && !claim.is(condition::INSTANCE_TERMINATING))
        {
            let is_down = !self.cluster.node_of(claim).is_some_and(|node| node.is_ready());
            nodes += 1;
            // A broken node must not use up the budget for its own repair.
            disrupted += u32::from(is_going(claim) || is_down && reason != DisruptionReason::Unhealthy);
        }
        allowed(&pool.spec.disruption.budgets, reason, nodes, self.now).saturating_sub(disrupted)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn drift_allowed(budgets: Value, nodes: u32, time: &str) -> u32 {
        let budgets: Vec<Budget> = serde_json::from_value(budgets).unwrap();
        allowed(&budgets, DisruptionReason::Drifted, nodes, format!("2027-01-04T{time}Z").parse().unwrap())
    }

    #[test]
    fn percentages_round_up_and_the_smallest_budget_for_the_reason_wins() {
        assert_eq!(drift_allowed(json!([{"nodes": "10%"}]), 10, "00:00:00"), 1);
        assert_eq!(drift_allowed(json!([{"nodes": "10%"}]), 11, "00:00:00"), 2);
        let budgets = json!([{"nodes": "5"}, {"nodes": "3", "reasons": ["Drifted"]}, {"nodes": "0", "reasons": ["Empty"]}]);
        assert_eq!(drift_allowed(budgets, 100, "00:00:00"), 3);
    }

    #[test]
    fn a_schedule_is_active_from_its_hit_for_its_duration() {
        let office_hours =
            json!([{"nodes": "7"}, {"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}]);
        let allowed = ["08:59:59", "09:00:00", "16:59:59", "17:00:00"]
            .map(|time| drift_allowed(office_hours.clone(), 10, time));
        assert_eq!(allowed, [7, 0, 0, 7]);
        for schedule in ["@midnight", "@daily", "0/10 * * * *"] {
            let budget = json!([{"nodes": "2", "schedule": schedule, "duration": "5m"}]);
            assert_eq!(
                ["00:04:00", "00:06:00"].map(|time| drift_allowed(budget.clone(), 10, time)),
                [2, u32::MAX]
            );
        }
    }

    #[test]
    fn a_budget_that_cannot_be_read_allows_nothing() {
        assert_eq!(
            drift_allowed(json!([{"nodes": "9", "schedule": "a b c d e", "duration": "1h"}]), 10, "00:00:00"),
            0
        );
    }
}
