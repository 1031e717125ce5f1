//! How many nodes a pool's budgets let go at once. It shares no code with the controller.

use chrono::{DateTime, Utc};
use croner::parser::CronParser;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::objects::text;

const REASONS: [&str; 3] = ["Empty", "Underutilized", "Drifted"];

/// With no `reason`, the most that any reason is allowed.
pub fn allowed(pool: &Value, reason: Option<&str>, nodes: usize, now: Timestamp) -> usize {
    let Some(budgets) = pool["disruption"]["budgets"].as_array() else { return nodes.div_ceil(10) };
    let allowed_for = |reason: &str| {
        let covers = |budget: &&Value| {
            budget["reasons"]
                .as_array()
                .is_none_or(|all| all.is_empty() || all.iter().any(|one| one == reason))
        };
        let active = budgets.iter().filter(covers).filter(|budget| is_active(budget, now));
        active.map(|budget| size(text(budget, "/nodes"), nodes)).min().unwrap_or(usize::MAX)
    };
    match reason.filter(|reason| REASONS.contains(reason)) {
        Some(reason) => allowed_for(reason),
        None => REASONS.map(allowed_for).into_iter().max().unwrap_or_default(),
    }
}

fn size(written: &str, nodes: usize) -> usize {
    match written.strip_suffix('%') {
        Some(percent) => (nodes * percent.parse().unwrap_or(10)).div_ceil(100),
        None => written.parse().unwrap_or(nodes.div_ceil(10)),
    }
}

fn is_active(budget: &Value, now: Timestamp) -> bool {
    let Some(schedule) = budget["schedule"].as_str() else { return true };
    let window_opened = || {
        let length: SignedDuration = text(budget, "/duration").parse().ok()?;
        let earliest = DateTime::<Utc>::from_timestamp(now.as_second() - length.as_secs(), 0)?;
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(schedule).ok()?;
        Some(cron.find_next_occurrence(&earliest, false).ok()?.timestamp())
    };
    window_opened().is_some_and(|opened| opened <= now.as_second())
}
