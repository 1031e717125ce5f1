//! Lengths of time as people write them.

use std::{fmt, str::FromStr, time::Duration};

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A length of time, written like `300ms`, `10s` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Span(Duration);

impl Span {
    /// The longest span, ten years, which keeps all arithmetic on timestamps in range.
    const MAX: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

    pub const fn seconds(seconds: u32) -> Self {
        Self::millis(seconds as u64 * 1000)
    }

    pub const fn millis(millis: u64) -> Self {
        Self(if millis / 1000 < Self::MAX.as_secs() { Duration::from_millis(millis) } else { Self::MAX })
    }

    pub const fn duration(self) -> Duration {
        self.0
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.min(Self::MAX))
    }
}

impl std::ops::Add<Span> for jiff::Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        self + span.0
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let signed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
        match signed.and_then(|signed| Duration::try_from(signed).ok()) {
            Some(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Some(_) => Err(format!("`{text}` is longer than ten years")),
            None => Err(format!("`{text}` is not a length of time such as 300ms, 10s or 1h30m")),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = SignedDuration::try_from(self.0).map_err(|_| fmt::Error)?;
        f.write_str(&format!("{signed:#}").replace(' ', ""))
    }
}
