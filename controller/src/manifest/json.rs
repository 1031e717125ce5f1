//! JSON: one value, or several in a row as `jq` prints them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;
use serde_json::value::RawValue;

use super::{Error, Location, Parsed, Role, Sink, Source};

/// The top-level values of a JSON file, or `None` if the file is YAML.
pub(super) fn split(source: &Source) -> Option<Result<Vec<&RawValue>, Error>> {
    let text = &source.text;
    let opening = text.trim_start().strip_prefix(['{', '['])?;
    // YAML may also start with a bracket, or separate JSON values with `---`.
    if !opening.trim_start_matches(|c: char| c == '{' || c.is_whitespace()).starts_with('"')
        || text.contains("\n---")
    {
        return None;
    }
    let values: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    Some(values.map_err(|error| invalid(source, 0, &error)))
}

pub(super) fn parse(
    source: &Source,
    documents: &[&RawValue],
    split_lists: bool,
    sink: Sink<Parsed>,
) -> Result<(), Error> {
    let tree = |raw: &RawValue| {
        serde_json::from_str::<Value>(raw.get())
            .map_err(|error| invalid(source, range(source, raw).start, &error))
    };
    for document in documents {
        let bytes = range(source, document);
        let Some((items, rest)) = split_lists.then(|| as_list(document)).flatten() else {
            sink(Parsed { value: tree(document)?, bytes, role: Role::Document })?;
            continue;
        };
        for item in items {
            sink(Parsed { value: tree(item)?, bytes: range(source, item), role: Role::Item })?;
        }
        let value = rest.into_iter().map(|(key, raw)| Ok((key, tree(raw)?))).collect::<Result<_, Error>>()?;
        sink(Parsed { value, bytes, role: Role::List })?;
    }
    Ok(())
}

/// The items of an array or of an object's `items`, and the object's other fields.
fn as_list(document: &RawValue) -> Option<(Vec<&RawValue>, BTreeMap<String, &RawValue>)> {
    if document.get().starts_with('[') {
        return Some((serde_json::from_str(document.get()).ok()?, BTreeMap::new()));
    }
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(document.get()).ok()?;
    Some((serde_json::from_str(fields.remove("items")?.get()).ok()?, fields))
}

/// Where a value that borrows from the source lies in it.
fn range(source: &Source, raw: &RawValue) -> Range<usize> {
    let start = raw.get().as_ptr().addr() - source.text.as_ptr().addr();
    start..start + raw.get().len()
}

fn invalid(source: &Source, offset: usize, error: &serde_json::Error) -> Error {
    let Location { file, line } = source.location(offset);
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    Error {
        location: Location { file, line: line.map(|line| line + error.line().saturating_sub(1)) },
        message: format!("not valid JSON: {cause}"),
    }
}
