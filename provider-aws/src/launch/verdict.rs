//! Reaches one final verdict on each launch token.
//!
//! AWS promises only that a repeated token starts nothing new. It does not say for how long, whether
//! the repeat lists the first call's instances, or whether a refused call is tried again. So every
//! instance is tagged with its token, and once a call's outcome is in doubt:
//!
//! - we look for the tag before we send the token again, and never send it once any instance is known;
//! - anything short of the full count is no verdict until listings have had time to catch up.
//!
//! A token that started instances long ago is thus found by its tag, and a recent one is still
//! honoured by EC2.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_provider_api::{ErrorKind, LaunchAttempt, LaunchOutcome, LaunchToken, ProviderError};
use tokio::time::Instant;

use super::failures::{Refusal, is_in_doubt};
use super::fleet::Reply;
use super::{Launcher, Parameters};
use crate::info::LISTING_LAG;

/// Longer than a call can wait for its turn and then for its reply.
const LONGEST_CALL: Duration = Duration::from_mins(1);
/// Losing a record is safe, since a replay of an unknown token starts out in doubt.
const KEEP_SETTLED: Duration = Duration::from_mins(3);
const KEEP_UNSETTLED: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Records(Mutex<BTreeMap<LaunchToken, Arc<tokio::sync::Mutex<Record>>>>);

struct Record {
    used_at: Instant,
    /// Until then, instances of a call that got no reply may be missing from listings.
    doubt_until: Option<Instant>,
    /// How many instances a reply named that gave no verdict, and by when they must be listed.
    reported: Option<(usize, Instant)>,
    had_blank_reply: bool,
    /// When EC2 first answered the token with an internal error.
    failing_since: Option<Instant>,
    failures: Vec<ProviderError>,
    verdict: Option<LaunchOutcome>,
}

impl Records {
    fn of(&self, attempt: &LaunchAttempt) -> Arc<tokio::sync::Mutex<Record>> {
        let now = Instant::now();
        let new = || Record {
            used_at: now,
            doubt_until: attempt.replay.then(|| now + LISTING_LAG),
            reported: None,
            had_blank_reply: false,
            failing_since: None,
            failures: Vec::new(),
            verdict: None,
        };
        Arc::clone(self.0.lock().entry(attempt.token.clone()).or_insert_with(|| Arc::new(new().into())))
    }

    fn prune(&self) {
        let is_stale = |record: &Record| {
            record.used_at.elapsed() > if record.verdict.is_some() { KEEP_SETTLED } else { KEEP_UNSETTLED }
        };
        let mut records = self.0.lock();
        records.retain(|_, record| {
            Arc::strong_count(record) > 1 || !record.try_lock().is_ok_and(|held| is_stale(&held))
        });
    }
}

impl Launcher {
    pub async fn launch(&self, attempt: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError> {
        let record = self.records.of(attempt);
        let mut record = record.lock().await;
        record.used_at = Instant::now();
        if let Some(verdict) = &record.verdict {
            return Ok(verdict.clone());
        }
        let mut verdict = match self.look_up(attempt, &mut record).await? {
            Some(verdict) => verdict,
            None => self.send(attempt, &mut record).await?,
        };
        if verdict.instances.len() < attempt.count as usize && verdict.failures.is_empty() {
            let message = format!(
                "EC2 started {} of {} instances and gave no reason",
                verdict.instances.len(),
                attempt.count
            );
            verdict.failures.push(ProviderError::new(ErrorKind::Transient, message));
        }
        Ok(record.verdict.insert(verdict).clone())
    }

    pub fn forget_old_launches(&self) {
        self.records.prune();
    }

    /// The verdict that the token's tag gives, or `None` if it is safe to send the token.
    async fn look_up(
        &self,
        attempt: &LaunchAttempt,
        record: &mut Record,
    ) -> Result<Option<LaunchOutcome>, ProviderError> {
        if record.doubt_until.is_none() && record.reported.is_none() {
            return Ok(None);
        }
        let asked_at = Instant::now();
        let instances = self.instances.with_token(&attempt.token).await?;
        record.doubt_until.take_if(|until| *until <= asked_at);
        if instances.is_empty() && record.reported.is_none() {
            // EC2 may be repeating one internal error for ever, so such a token is given up in the end.
            let is_spent = record.failing_since.is_some_and(|since| since.elapsed() > LISTING_LAG);
            if !is_spent {
                return Ok(None);
            }
        }
        let caught_up = record.reported.is_none_or(|(count, by)| instances.len() >= count || by <= asked_at);
        if instances.len() >= attempt.count as usize || (caught_up && record.doubt_until.is_none()) {
            Ok(Some(LaunchOutcome { instances, failures: record.failures.clone() }))
        } else {
            Err(undecided(record))
        }
    }

    async fn send(
        &self,
        attempt: &LaunchAttempt,
        record: &mut Record,
    ) -> Result<LaunchOutcome, ProviderError> {
        let launch = match Parameters::read(&attempt.parameters) {
            Ok(launch) => launch,
            Err(error) if record.doubt_until.is_none() => return Ok(LaunchOutcome::refused(error)),
            Err(error) => return Err(error),
        };
        // Set before the call, in case this future is dropped in the middle of it.
        let earlier_doubt = record.doubt_until.replace(Instant::now() + LONGEST_CALL + LISTING_LAG);
        let Reply { started, outcome } = match self.create_fleet(attempt, &launch).await {
            Ok(reply) => reply,
            Err(error) if is_in_doubt(&error) => {
                record.doubt_until = Some(Instant::now() + LISTING_LAG);
                if error.status >= 500 {
                    record.failing_since.get_or_insert_with(Instant::now);
                    record.failures = vec![ProviderError::new(ErrorKind::Transient, &error.message)];
                }
                return Err(error.into());
            }
            Err(error)
                if earlier_doubt.is_some()
                    && !error.is_final()
                    && error.kind != ErrorKind::OutcomeUnknown =>
            {
                record.doubt_until = earlier_doubt;
                return Err(error.into());
            }
            Err(error) => {
                let failures = self.explain(&launch, vec![Refusal { error, pool: None }]).await;
                Reply { started: 0, outcome: LaunchOutcome { instances: Vec::new(), failures } }
            }
        };
        record.doubt_until = earlier_doubt;
        // Such a reply is how EC2 might answer a token that another process has just used.
        if started == 0
            && outcome.failures.is_empty()
            && !std::mem::replace(&mut record.had_blank_reply, true)
        {
            record.doubt_until = Some(Instant::now() + LISTING_LAG);
        }
        let is_whole = started >= attempt.count as usize || record.doubt_until.is_none();
        if is_whole && outcome.instances.len() == started {
            return Ok(outcome);
        }
        record.failures = outcome.failures;
        if started == 0 {
            return Err(undecided(record));
        }
        record.reported = Some((started, Instant::now() + LISTING_LAG));
        self.look_up(attempt, record).await?.ok_or_else(|| undecided(record))
    }
}

fn undecided(record: &Record) -> ProviderError {
    let waiting = "waiting for EC2's listings to show what this launch has started";
    let message =
        record.failures.first().map_or(waiting.to_owned(), |failure| format!("{failure}; {waiting}"));
    ProviderError::new(ErrorKind::OutcomeUnknown, message)
}
