//! CronJobs, in UTC.

use chrono::DateTime;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use serde_json::json;

use super::pods::{child_metadata, owned};
use crate::json::Json;
use crate::sim::api::Store;
use crate::sim::api::object::{Object, stamp};
use crate::sim::api::resources::JOBS;

pub fn schedule(text: &str) -> Result<Cron, String> {
    let parser =
        CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    parser
        .parse(&text.replace("@midnight", "@daily").replace('?', "*"))
        .map_err(|error| format!("spec.schedule: {error}"))
}

/// Returns when the next Job is due.
pub fn reconcile(store: &mut Store, cron_job: &Object) -> Option<Timestamp> {
    let (spec, now) = (&cron_job.json["spec"], store.now());
    let mut active = owned(store, cron_job, JOBS);
    for (outcome, limit, usual) in
        [("Complete", "successfulJobsHistoryLimit", 3), ("Failed", "failedJobsHistoryLimit", 1)]
    {
        let ended: Vec<_> =
            active.extract_if(.., |job| job.json.condition(outcome)["status"] == "True").collect();
        ended.iter().rev().skip(spec[limit].count().unwrap_or(usual)).for_each(|job| store.discard(job));
    }

    let schedule = schedule(spec["schedule"].text()).ok().filter(|_| spec["suspend"] != true)?;
    let after = |time: Timestamp| {
        let next =
            schedule.find_next_occurrence(&DateTime::from_timestamp(time.as_second(), 0)?, false).ok()?;
        Timestamp::from_second(next.timestamp()).ok()
    };
    let last = cron_job.json["status"]["lastScheduleTime"].time().unwrap_or(cron_job.meta.creation_timestamp);
    // Of several times that were missed, only the latest is made up for.
    let due = std::iter::successors(after(last), |time| after(*time)).take_while(|time| *time <= now).last();
    let deadline = spec["startingDeadlineSeconds"].as_i64().unwrap_or(i64::MAX);
    let is_forbidden = spec["concurrencyPolicy"] == "Forbid" && !active.is_empty();
    if let Some(due) = due.filter(|due| !is_forbidden && now.as_second() - due.as_second() <= deadline) {
        active.iter().filter(|_| spec["concurrencyPolicy"] == "Replace").for_each(|job| store.discard(job));
        let mut job = json!({"metadata": child_metadata(cron_job), "spec": spec["jobTemplate"]["spec"]});
        job["metadata"]["name"] = format!("{}-{}", cron_job.key.name, due.as_second() / 60).into();
        // Its template was checked when the CronJob was written.
        let _ = store.create(JOBS, job);
        store.set_status(cron_job, json!({"lastScheduleTime": stamp(due)}));
    }
    after(now)
}
