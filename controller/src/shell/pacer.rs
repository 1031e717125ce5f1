//! The pace of requests to the API server.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A token bucket.
pub struct Pacer {
    interval: Duration,
    burst: Duration,
    /// When the bucket is full again.
    full_at: Mutex<Instant>,
    /// Those that give way queue here, so that only one of them at a time has a token on order.
    slow_lane: tokio::sync::Mutex<()>,
}

impl Pacer {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self {
            interval,
            burst: interval * burst,
            full_at: Mutex::new(Instant::now()),
            slow_lane: Default::default(),
        }
    }

    pub async fn take_giving_way(&self) {
        let _turn = self.slow_lane.lock().await;
        self.take().await;
    }

    pub async fn take(&self) {
        let (now, full_at) = (Instant::now(), {
            let mut full_at = self.full_at.lock();
            *full_at = Instant::now().max(*full_at) + self.interval;
            *full_at
        });
        if full_at > now + self.burst {
            sleep_until(full_at - self.burst).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_backlog_that_gives_way_keeps_the_rate_and_delays_nothing_else() {
        let (pacer, start) = (Pacer::new(10, 1), Instant::now());
        let backlog = join_all((0..100).map(|_| pacer.take_giving_way()));
        let other = async {
            tokio::time::sleep(Duration::from_millis(1050)).await;
            pacer.take().await;
            start.elapsed()
        };
        let (_, served) = tokio::join!(backlog, other);
        assert_eq!([served, start.elapsed()], [1200, 10_000].map(Duration::from_millis));
    }
}
