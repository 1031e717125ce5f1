//! A request's parameters as one tree, whichever protocol brought them.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use serde_json::{Map, Value};

use super::{error::Outcome, fail, xml::is_xml_character};

const MAX_DEPTH: usize = 16;

/// Folds a form such as `Filter.1.Value.2=x` into objects and arrays.
pub(super) fn parse_form(form: &[u8]) -> Outcome<Value> {
    let mut root = Value::Object(Map::new());
    for (key, value) in form_urlencoded::parse(form) {
        if !value.chars().chain(key.chars()).all(is_xml_character) {
            return Err(fail!("InvalidCharacter", "A parameter holds a control character."));
        }
        let clash = || {
            fail!(
                "MalformedQueryString",
                "The parameter {key} clashes with another, or is nested too deeply."
            )
        };
        let mut node = &mut root;
        for (depth, segment) in key.split('.').filter(|segment| *segment != "member").enumerate() {
            if node.is_null() {
                *node = Value::Object(Map::new());
            }
            let fields = node.as_object_mut().filter(|_| depth < MAX_DEPTH).ok_or_else(clash)?;
            node = fields.entry(segment).or_insert(Value::Null);
        }
        if !node.is_null() {
            return Err(clash());
        }
        *node = Value::String(value.into_owned());
    }
    number_lists(&mut root);
    Ok(root)
}

/// Turns each object whose keys are all numbers into an array.
fn number_lists(node: &mut Value) {
    let Value::Object(fields) = node else { return };
    fields.values_mut().for_each(number_lists);
    let numbers: Option<Vec<u32>> = fields.keys().map(|key| key.parse().ok()).collect();
    if let Some(numbers) = numbers.filter(|numbers| !numbers.is_empty()) {
        let mut items: Vec<_> = numbers.into_iter().zip(std::mem::take(fields).into_values()).collect();
        items.sort_by_key(|(number, _)| *number);
        *node = items.into_iter().map(|(_, item)| item).collect();
    }
}

/// A view of a node in the tree. Whatever is absent reads as empty.
#[derive(Clone, Copy)]
pub(crate) struct Params<'a>(pub &'a Value);

impl<'a> Params<'a> {
    pub const NONE: Params<'static> = Params(&Value::Null);

    pub fn at(self, key: &str) -> Self {
        self.0.get(key).map_or(Params::NONE, Self)
    }

    pub fn has(self, key: &str) -> bool {
        !self.at(key).0.is_null()
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        self.at(key).0.as_str()
    }

    pub fn required(self, key: &str) -> Outcome<&'a str> {
        self.text(key).filter(|text| !text.is_empty()).ok_or_else(|| missing(key))
    }

    pub fn is_true(self, key: &str) -> bool {
        self.at(key)
            .0
            .as_bool()
            .unwrap_or_else(|| self.text(key).is_some_and(|text| text.eq_ignore_ascii_case("true")))
    }

    pub fn list(self, key: &str) -> impl Iterator<Item = Params<'a>> + Clone + use<'a> {
        self.at(key).0.as_array().into_iter().flatten().map(Params)
    }

    /// A list of strings. A lone string counts as a list of one.
    pub fn texts(self, key: &str) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let lone = self.text(key).filter(|text| !text.is_empty());
        self.list(key).filter_map(|item| item.0.as_str()).chain(lone)
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a str, Params<'a>)> {
        self.0.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), Params(value)))
    }

    /// A string or a number, parsed.
    pub fn parsed<T: FromStr>(self, key: &str) -> Outcome<Option<T>> {
        match self.at(key).0 {
            Value::Null => Ok(None),
            Value::String(text) => text.parse().map(Some).map_err(|_| invalid(key, text)),
            other => other.to_string().parse().map(Some).map_err(|_| invalid(key, other)),
        }
    }

    pub fn number_in<T>(self, key: &str, range: RangeInclusive<T>) -> Outcome<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        match self.parsed::<T>(key)? {
            Some(number) if !range.contains(&number) => Err(fail!(
                "InvalidParameterValue",
                "Value ({number}) for parameter {key} is invalid. Expecting a value from {} to {}.",
                range.start(),
                range.end()
            )),
            number => Ok(number),
        }
    }

    /// One of these words, or the first if none is given.
    pub fn choice(self, key: &str, words: &[&'static str]) -> Outcome<&'static str> {
        let given = self.text(key).unwrap_or(words[0]);
        words.iter().copied().find(|word| *word == given).ok_or_else(|| {
            fail!(
                "InvalidParameterValue",
                "Value ({given}) for parameter {key} is invalid. The fake cloud takes: {}.",
                words.join(", ")
            )
        })
    }

    /// Refuses, by name, any field that is not among these words.
    pub fn only(self, known: &[&str]) -> Outcome<()> {
        let is_known = |key: &str| known.iter().any(|words| words.split(' ').any(|word| word == key));
        match self.fields().find(|(key, _)| !is_known(key)) {
            Some((key, _)) => Err(fail!(
                "UnknownParameter",
                "The parameter {key} is not recognized, or not supported by the fake cloud."
            )),
            None => Ok(()),
        }
    }
}

pub(crate) fn missing(key: &str) -> super::error::ApiError {
    fail!("MissingParameter", "The request must contain the parameter {key}")
}

pub(crate) fn invalid(key: &str, value: impl Display) -> super::error::ApiError {
    fail!("InvalidParameterValue", "Value ({value}) for parameter {key} is invalid.")
}
