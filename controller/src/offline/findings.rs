//! What is wrong with the input, and what had to be assumed about it.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::manifest::{Error, Manifest};

/// How many errors, and how many notes, are worth showing at once.
const MOST: usize = 20;

/// Every fault in the input, so that one run shows all that must be mended.
#[derive(Debug, Default)]
pub struct BadInput {
    pub errors: Vec<Error>,
    /// How many more there are.
    pub omitted: usize,
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = (self.omitted > 0).then(|| format!("and {} more", self.omitted));
        f.write_str(&self.errors.iter().map(Error::to_string).chain(more).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for BadInput {}

#[derive(Default)]
pub(super) struct Findings {
    pub bad: BadInput,
    pub notes: Vec<String>,
}

impl Findings {
    /// How many errors there have been.
    pub fn count(&self) -> usize {
        self.bad.errors.len() + self.bad.omitted
    }

    pub fn error(&mut self, manifest: &Manifest, path: &str, message: impl fmt::Display) {
        self.push(|| manifest.error(path, message));
    }

    /// Takes a closure because finding an error's line means reading its file again.
    pub fn push(&mut self, error: impl FnOnce() -> Error) {
        if self.bad.errors.len() < MOST {
            self.bad.errors.push(error());
        } else {
            self.bad.omitted += 1;
        }
    }

    pub fn warn(&mut self, manifest: &Manifest, path: &str, message: impl fmt::Display) {
        if self.notes.len() < MOST {
            self.notes.push(manifest.error(path, message).to_string());
        }
    }

    pub fn typed<T: DeserializeOwned>(&mut self, manifest: &Manifest) -> Option<T> {
        if self.count() >= MOST {
            return T::deserialize(&manifest.value).inspect_err(|_| self.bad.omitted += 1).ok();
        }
        manifest.deserialize().map_err(|error| self.bad.errors.push(error)).ok()
    }
}

pub(super) fn join(path: &str, field: &str) -> String {
    if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") }
}

/// Calls `each` with the path and the text of every string and number in `value`, which is at `path`.
pub(super) fn each_scalar(value: &Value, path: &str, each: &mut dyn FnMut(&str, &str)) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| each_scalar(field, &join(path, key), each))
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                each_scalar(item, &format!("{path}[{index}]"), each);
            }
        }
        Value::String(text) => each(path, text),
        Value::Number(number) => each(path, &number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}

/// The complaint about a shell variable in `text`, if it holds one.
pub(super) fn unexpanded(text: &str) -> Option<String> {
    let start = text.find("${")?;
    let variable = text[start..].split_inclusive('}').next()?;
    Some(format!("{variable} is not expanded; write its value, or pipe the file through envsubst"))
}
