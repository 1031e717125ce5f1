use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A duration in Go's syntax, or `Never`. It is written back as the user spelt it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration {
    text: String,
    length: Option<Duration>,
}

impl GoDuration {
    pub fn hours(hours: u64) -> Self {
        Self { text: format!("{hours}h"), length: Some(Duration::from_hours(hours)) }
    }

    /// `None` for `Never`.
    pub fn get(&self) -> Option<Duration> {
        self.length
    }
}

impl Default for GoDuration {
    fn default() -> Self {
        Self { text: "0s".into(), length: Some(Duration::ZERO) }
    }
}

impl TryFrom<String> for GoDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let length = if text == "Never" { None } else { Some(parse_go_duration(&text)?) };
        Ok(Self { text, length })
    }
}

impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> Self {
        duration.text
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Reads a Go duration that is not negative.
pub fn parse_go_duration(text: &str) -> Result<Duration, String> {
    match text.parse::<kube::core::Duration>() {
        Ok(duration) if !text.is_empty() && !duration.is_negative() => Ok(duration.into()),
        _ => Err(format!("{text:?} is not a duration; write one such as 30s, 10m or 1h30m")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_its_spelling() {
        for (text, seconds) in [("720h", Some(2_592_000)), ("1h30m0s", Some(5400)), ("Never", None)] {
            let duration = GoDuration::try_from(text.to_owned()).unwrap();
            assert_eq!(duration.get(), seconds.map(Duration::from_secs));
            assert_eq!(String::from(duration), text);
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "-1s", "30", "1d", "never"] {
            assert!(GoDuration::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
