//! Our side of AWS's token buckets: wait for a token here, rather than be refused there.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::operation::Allowance;

/// A caller that would wait longer is told that it is throttled.
const MAX_WAIT: Duration = Duration::from_secs(10);
const SLOWEST_RATE: f64 = 0.2;

/// A copy of one of AWS's buckets. Others in the account draw on the real one, so the refill rate
/// halves when AWS throttles a call, and recovers as calls succeed.
pub struct Bucket {
    allowance: Allowance,
    level: Mutex<Level>,
    /// Tokio's mutex is fair, so callers are served in order.
    queue: tokio::sync::Mutex<()>,
}

struct Level {
    tokens: f64,
    per_second: f64,
    at: Instant,
    slowed_at: Option<Instant>,
}

impl Bucket {
    pub fn new(allowance: Allowance) -> Self {
        let Allowance { burst: tokens, per_second } = allowance;
        let level = Level { tokens, per_second, at: Instant::now(), slowed_at: None };
        Self { allowance, level: Mutex::new(level), queue: tokio::sync::Mutex::default() }
    }

    /// Waits for `tokens` and takes them. False if that would take too long.
    pub async fn take(&self, tokens: usize) -> bool {
        let wait = async {
            let _turn = self.queue.lock().await;
            while let Some(wait) = self.try_take(tokens as f64) {
                sleep(wait).await;
            }
        };
        timeout(MAX_WAIT, wait).await.is_ok()
    }

    fn try_take(&self, tokens: f64) -> Option<Duration> {
        let mut level = self.level.lock();
        let refill = level.at.elapsed().as_secs_f64() * level.per_second;
        level.tokens = (level.tokens + refill).min(self.allowance.burst);
        level.at = Instant::now();
        let missing = tokens - level.tokens;
        if missing > 0.0 {
            return Some(Duration::from_secs_f64(missing / level.per_second) + Duration::from_millis(1));
        }
        level.tokens -= tokens;
        None
    }

    pub fn throttled(&self) {
        let mut level = self.level.lock();
        level.tokens = 0.0;
        level.at = Instant::now();
        // Calls that were in flight together are refused together, and count as one sign.
        if level.slowed_at.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
            level.per_second = (level.per_second / 2.0).max(SLOWEST_RATE);
            level.slowed_at = Some(level.at);
        }
    }

    pub fn succeeded(&self) {
        let mut level = self.level.lock();
        let full = self.allowance.per_second;
        level.per_second = (level.per_second + full / 10.0).min(full);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_to_take(bucket: &Bucket, calls: usize) -> f64 {
        let start = Instant::now();
        for _ in 0..calls {
            assert!(bucket.take(1).await);
        }
        (start.elapsed().as_secs_f64() * 10.0).round() / 10.0
    }

    #[tokio::test(start_paused = true)]
    async fn spends_the_burst_then_follows_the_refill_rate() {
        let bucket = Bucket::new(Allowance { burst: 50.0, per_second: 5.0 });
        assert_eq!(seconds_to_take(&bucket, 50).await, 0.0);
        assert_eq!(seconds_to_take(&bucket, 100).await, 20.0);
    }

    #[tokio::test(start_paused = true)]
    async fn slows_when_throttled_and_recovers() {
        let bucket = Bucket::new(Allowance { burst: 50.0, per_second: 5.0 });
        (0..20).for_each(|_| bucket.throttled());
        assert_eq!(seconds_to_take(&bucket, 10).await, 4.0);
        (0..5).for_each(|_| bucket.succeeded());
        assert_eq!(seconds_to_take(&bucket, 10).await, 2.0);
    }

    #[tokio::test(start_paused = true)]
    async fn gives_up_on_a_long_queue() {
        let bucket = Bucket::new(Allowance { burst: 1.0, per_second: 1.0 });
        let served = futures::future::join_all((0..30).map(|_| bucket.take(1))).await;
        assert_eq!(served.iter().filter(|served| **served).count(), 10);
    }
}
