//! Errors that name a file, a line and what to write.

use std::fmt;

/// A place in the input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub file: String,
    /// Counted from 1. Absent when the fault is the whole file's.
    pub line: Option<usize>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// Something wrong with the input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Error {
    pub location: Location,
    pub message: String,
}

impl Error {
    pub(super) fn in_file(file: &str, message: impl fmt::Display) -> Self {
        Self { location: Location { file: file.to_owned(), line: None }, message: message.to_string() }
    }
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 3)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 3))
        .min()
        .map(|(_, candidate)| candidate)
}

/// Turns serde's message, which speaks of Rust's types, into advice for the file's author.
pub(super) fn reword(message: &str) -> String {
    if message.starts_with("unknown field") || message.starts_with("unknown variant") {
        let mut quoted = message.split('`').skip(1).step_by(2);
        let written = quoted.next().unwrap_or_default();
        let message = message.replacen("variant", "value", 1);
        return match (closest(written, quoted), message.split_once(", expected")) {
            (Some(likely), Some((unknown, _))) => format!("{unknown}; write `{likely}`"),
            _ => message,
        };
    }
    let fault = message.strip_prefix("invalid type: ").or_else(|| message.strip_prefix("invalid value: "));
    let Some((found, expected)) = fault.and_then(|fault| fault.rsplit_once(", expected ")) else {
        return message.to_owned();
    };
    let found = match found {
        "sequence" => "a list",
        "map" => "a mapping",
        other => other,
    };
    let expected = match expected {
        "i8" | "i16" | "i32" | "i64" => "a whole number",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, zero or more",
        "f32" | "f64" => "a number",
        "a sequence" => "a list",
        "a map" => "a mapping",
        name if name.starts_with("struct ") || name.starts_with(char::is_uppercase) => "a mapping",
        other => other,
    };
    let advice = if found.contains("${") {
        "; expand the variable first, for example with envsubst"
    } else if expected == "a string" && found.ends_with('`') {
        "; put it in quotes"
    } else {
        ""
    };
    format!("expected {expected}, found {found}{advice}")
}
