//! The small value types of a scenario file.

use std::borrow::Cow;
use std::fmt;

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A regular expression, which may match anywhere in the text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Regex);

impl Pattern {
    pub fn is_in(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        Regex::new(&text).map(Self)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl JsonSchema for Pattern {
    fn schema_name() -> Cow<'static, str> {
        "Pattern".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "A regular expression, which may match anywhere.", "type": "string"})
    }
}

/// How many there must be: a number, or `{min, max}`. The default is at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a whole number, or {min: N, max: N}")]
pub enum Count {
    Exactly(usize),
    Between {
        #[serde(default, skip_serializing_if = "super::is_default")]
        min: usize,
        #[serde(default, skip_serializing_if = "super::is_default")]
        max: Option<usize>,
    },
}

impl Default for Count {
    fn default() -> Self {
        Self::Between { min: 1, max: None }
    }
}

impl Count {
    pub fn allows(self, found: usize) -> bool {
        match self {
            Self::Exactly(count) => found == count,
            Self::Between { min, max } => found >= min && max.is_none_or(|max| found <= max),
        }
    }

    /// `no pods`, `1 pod`, `at most 3 pods`.
    pub fn of(self, noun: &str) -> String {
        let (words, last) = match self {
            Self::Exactly(0) => ("no".to_owned(), 0),
            Self::Exactly(count) => (count.to_string(), count),
            Self::Between { min, max: None } => (format!("at least {min}"), min),
            Self::Between { min: 0, max: Some(max) } => (format!("at most {max}"), max),
            Self::Between { min, max: Some(max) } => (format!("{min} to {max}"), max),
        };
        let ending = match last {
            1 => "",
            _ if noun.ends_with('s') => "es",
            _ => "s",
        };
        format!("{words} {noun}{ending}")
    }
}

/// An object in the cluster: `KIND/NAME`, or `KIND/NAMESPACE/NAME` outside the default namespace.
/// `KIND/*` is all of a kind, in every namespace but `kube-system`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct ObjectName {
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl TryFrom<String> for ObjectName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts: Vec<_> = text.split('/').collect();
        let (kind, namespace, name) = match parts[..] {
            _ if parts.contains(&"") => None,
            [kind, name] => Some((kind, None, name)),
            [kind, namespace, name] => Some((kind, Some(namespace.to_owned()), name)),
            _ => None,
        }
        .ok_or_else(|| format!("`{text}` is not KIND/NAME or KIND/NAMESPACE/NAME"))?;
        Ok(Self { kind: kind.to_lowercase(), namespace, name: name.to_owned() })
    }
}

impl From<ObjectName> for String {
    fn from(name: ObjectName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind, self.name),
            None => write!(f, "{}/{}", self.kind, self.name),
        }
    }
}
