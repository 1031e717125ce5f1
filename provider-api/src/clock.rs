use jiff::Timestamp;
use tokio::time::Instant;

/// The time of day, which in a simulation follows tokio's paused time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    /// The operating system's clock.
    pub fn system() -> Self {
        Self::default()
    }

    /// A clock that reads `epoch` now, and moves on as `tokio::time` does.
    pub fn starting_at(epoch: Timestamp) -> Self {
        Self { origin: Some((epoch, Instant::now())) }
    }

    pub fn now(&self) -> Timestamp {
        match self.origin {
            Some((epoch, start)) => epoch.saturating_add(start.elapsed()).unwrap_or(Timestamp::MAX),
            None => Timestamp::now(),
        }
    }
}
