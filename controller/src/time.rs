//! Arithmetic on timestamps that cannot overflow, whatever durations users write.

use std::time::Duration;

use jiff::Timestamp;

pub fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Zero if `start` is later than `end`.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// The API server keeps no fractions of a second.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// `first`, doubled for each earlier failure, and at most `longest`.
pub fn backoff(first: Duration, longest: Duration, earlier_failures: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(longest)
}

/// For messages: `1h 30m`, to the second.
pub fn spoken(duration: Duration) -> String {
    let seconds = i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
    format!("{:#}", jiff::SignedDuration::from_secs(seconds))
}

/// How long to wait for the control plane, which creates and binds only so many pods a second.
pub fn patience_for(pods: usize) -> Duration {
    Duration::from_secs(5) + Duration::from_millis(50).mul_f64(pods as f64)
}
