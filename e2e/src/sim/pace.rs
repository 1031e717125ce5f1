//! The request rates that the control plane's own clients keep to.

use jiff::{SignedDuration, Timestamp};

/// A token bucket, as client-go has. It starts full.
#[derive(Clone, Copy)]
pub struct RateLimit {
    interval: SignedDuration,
    burst: i32,
    /// When the bucket is full again.
    full_at: Timestamp,
}

impl RateLimit {
    pub const NONE: Self = Self::new(i32::MAX, i32::MAX);
    pub const STOCK_SCHEDULER: Self = Self::new(50, 100);
    /// Of each controller in kube-controller-manager.
    pub const STOCK_CONTROLLER: Self = Self::new(20, 30);

    const fn new(per_second: i32, burst: i32) -> Self {
        Self {
            interval: SignedDuration::from_nanos(1_000_000_000 / per_second as i64),
            burst,
            full_at: Timestamp::UNIX_EPOCH,
        }
    }

    /// When the next request may go.
    pub fn next(&self) -> Timestamp {
        self.full_at - self.interval * (self.burst - 1)
    }

    /// Takes a token, if there is one.
    pub fn take(&mut self, now: Timestamp) -> bool {
        let is_free = self.next() <= now;
        if is_free {
            self.full_at = self.full_at.max(now) + self.interval;
        }
        is_free
    }
}
