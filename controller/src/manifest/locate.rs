//! Finds a field's line by parsing its object again, so that sound input pays nothing for it.

use std::ops::Range;

use serde_saphyr::granit_parser::Event;

use super::yaml;

/// How many lines below the start of the value at `bytes` the field at `path` is, or its
/// nearest ancestor that was written there. JSON is parsed as the YAML that it also is.
pub(super) fn lines_to(text: &str, bytes: &Range<usize>, path: &str) -> usize {
    let (Some(before), Some(object)) = (text.get(..bytes.start), text.get(bytes.clone())) else { return 0 };
    if path.is_empty() {
        return 0;
    }
    let column =
        if object.starts_with('{') { 0 } else { before.chars().rev().take_while(|c| *c != '\n').count() };
    let object = " ".repeat(column) + object;
    let mut events = yaml::parser(&object, true)
        .map_while(Result::ok)
        .map(|(event, span)| (event, span.start.line()))
        .skip_while(|(event, _)| !event.is_node());
    events.next().and_then(|(root, _)| search(&mut events, &root, Some(path))).map_or(0, |line| line - 1)
}

/// Consumes the node that `opening` opens and returns the line of the deepest part of `path` in it.
fn search<'a>(
    events: &mut dyn Iterator<Item = (Event<'a>, usize)>,
    opening: &Event,
    path: Option<&str>,
) -> Option<usize> {
    let is_mapping = matches!(opening, Event::MappingStart { .. });
    if !is_mapping && !matches!(opening, Event::SequenceStart { .. }) {
        return None;
    }
    let mut found = None;
    for index in 0.. {
        let Some((mut child, line)) = events.next() else { break };
        if matches!(child, Event::MappingEnd { .. } | Event::SequenceEnd { .. }) {
            break;
        }
        let mut step = index.to_string();
        if is_mapping {
            step = child.scalar().map_or("", |(key, _)| key).to_owned();
            let Some((value, _)) = events.next() else { break };
            child = value;
        }
        let rest = path.and_then(|path| strip_step(path, &step));
        let deeper = search(events, &child, rest);
        if rest.is_some() {
            found = deeper.or(Some(line));
        }
    }
    found
}

/// The rest of `path`, if it starts with `step` or `[step]`. Keys may themselves hold dots.
fn strip_step<'a>(path: &'a str, step: &str) -> Option<&'a str> {
    let rest = match path.strip_prefix('[') {
        Some(path) => path.strip_prefix(step)?.strip_prefix(']')?,
        None => path.strip_prefix(step)?,
    };
    if rest.is_empty() || rest.starts_with('[') { Some(rest) } else { rest.strip_prefix('.') }
}
