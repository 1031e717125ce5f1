//! YAML events to JSON values, with the meaning that `kubectl` gives them.
//!
//! This works on the parser's events, below serde, to hand over a list's items one at a time.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use super::{Error, Location, Parsed, Role, Sink, Source};

const MAX_DEPTH: usize = 128;
/// Roughly the most memory that anchors and aliases may copy in one file.
const MAX_ALIAS_BYTES: usize = 256 << 20;
const TEMPLATE: &str = "this is an unrendered template; pass the output of `helm template` instead";

pub(super) fn parser(text: &str, unresolved_aliases: bool) -> Parser<'_, StrInput<'_>> {
    let mut options = Options::default();
    options.emit_comments = false;
    options.emit_unresolved_aliases = unresolved_aliases;
    Parser::new_from_str_with_options(text, options)
}

pub(super) fn parse(source: &Source, split_lists: bool, sink: Sink<Parsed>) -> Result<(), Error> {
    let events = parser(&source.text, false);
    let mut reader = Reader {
        source,
        events,
        sink,
        split_lists,
        split: false,
        anchors: HashMap::new(),
        copied: 0,
        end: 0,
    };
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(()),
            (Event::DocumentStart { .. }, _) => reader.document()?,
            _ => {}
        }
    }
}

struct Reader<'a, 's> {
    source: &'a Source,
    events: Parser<'a, StrInput<'a>>,
    sink: Sink<'s, Parsed>,
    split_lists: bool,
    /// Whether the current document's items have been handed over.
    split: bool,
    anchors: HashMap<usize, Value>,
    copied: usize,
    /// Where the last event ended.
    end: usize,
}

/// An event and the offset at which it starts.
type Placed<'a> = (Event<'a>, usize);

impl<'a> Reader<'a, '_> {
    fn next(&mut self) -> Result<Placed<'a>, Error> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, self.advance(span))),
            Some(Err(error)) => Err(self.invalid(&error)),
            None => Ok((Event::stream_end(), self.end)),
        }
    }

    fn advance(&mut self, span: Span) -> usize {
        let bytes = span.byte_range().unwrap_or(self.end..self.end);
        self.end = self.end.max(bytes.end);
        bytes.start
    }

    fn invalid(&self, error: &ScanError) -> Error {
        let line = error.marker().line();
        let text = self.source.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let message = if text.contains("{{") {
            TEMPLATE.to_owned()
        } else if text.trim_start_matches(' ').starts_with('\t') {
            "not valid YAML: this line is indented with a tab; use spaces".to_owned()
        } else if text.contains("${") {
            format!("not valid YAML: {}; expand its variables first, for example with envsubst", error.kind())
        } else {
            format!("not valid YAML: {}", error.kind())
        };
        Error { location: Location { file: self.source.name.clone(), line: Some(line) }, message }
    }

    fn document(&mut self) -> Result<(), Error> {
        self.split = false;
        self.anchors.clear();
        let (event, start) = self.next()?;
        let value = match event {
            Event::SequenceStart { .. } if self.split_lists => self.items().map(|()| Value::Null)?,
            event => self.value((event, start), 0)?,
        };
        let role = if self.split { Role::List } else { Role::Document };
        (self.sink)(Parsed { value, bytes: start..self.end, role })
    }

    fn items(&mut self) -> Result<(), Error> {
        self.split = true;
        loop {
            let (event, start) = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok(());
            }
            let value = self.value((event, start), 1)?;
            (self.sink)(Parsed { value, bytes: start..self.end, role: Role::Item })?;
        }
    }

    fn value(&mut self, (event, start): Placed<'a>, depth: usize) -> Result<Value, Error> {
        self.check_depth(depth, start)?;
        let (value, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let text_only = match tag.as_deref().and_then(Tag::core_suffix) {
                    Some(suffix) => suffix == "str",
                    None => !matches!(style, ScalarStyle::Plain { .. }),
                };
                let typed = if text_only { None } else { resolve(&value) };
                (typed.unwrap_or_else(|| Value::String(value.into_owned())), anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => (self.sequence(depth)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.mapping(depth)?, anchor_id),
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).cloned();
                let value = anchored.ok_or_else(|| self.source.error(start, "this alias contains itself"))?;
                self.charge(&value, depth, start)?;
                (value, 0)
            }
            _ => return Err(self.source.error(start, "not valid YAML: expected a value")),
        };
        if anchor != 0 {
            self.charge(&value, depth, start)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::Array(items)),
                item => items.push(self.value(item, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, Error> {
        let mut fields = Map::new();
        loop {
            let (event, start) = self.next()?;
            let key = match event {
                Event::MappingEnd { .. } => return Ok(Value::Object(fields)),
                Event::Scalar { value, anchor_id: 0, .. } => value.into_owned(),
                event => match self.value((event, start), depth + 1)? {
                    Value::String(key) => key,
                    // `{{ .Values.name }}` parses as a mapping whose key is a mapping.
                    Value::Object(_) | Value::Array(_) => return Err(self.source.error(start, TEMPLATE)),
                    scalar => scalar.to_string(),
                },
            };
            let next = self.next()?;
            if depth == 0
                && self.split_lists
                && key == "items"
                && matches!(next.0, Event::SequenceStart { .. })
            {
                self.items()?;
            } else if key == "<<" {
                let merged = self.value(next, depth + 1)?;
                merge(&mut fields, merged)
                    .ok_or_else(|| self.source.error(start, "`<<` takes a mapping or a list of mappings"))?;
            } else if depth == 0 && self.split_lists && key == "kind" && fields.contains_key(&key) {
                return Err(self.source.error(start, "a second `kind`; put a `---` line between objects"));
            } else {
                // Charts often repeat a key, and `kubectl` keeps the last.
                let value = self.value(next, depth + 1)?;
                if fields.insert(key, value).is_some() && !self.split_lists && depth == 0 {
                    return Err(self.source.error(start, "this key is given twice; keep one"));
                }
            }
        }
    }

    fn check_depth(&self, depth: usize, start: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(self
                .source
                .error(start, format!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        Ok(())
    }

    /// Counts a copy of `value` against the limits.
    fn charge(&mut self, value: &Value, depth: usize, start: usize) -> Result<(), Error> {
        self.check_depth(depth, start)?;
        self.copied += size_of::<Value>() + value.as_str().map_or(0, str::len);
        if self.copied > MAX_ALIAS_BYTES {
            let limit = MAX_ALIAS_BYTES >> 20;
            return Err(self.source.error(start, format!("aliases expand past the limit of {limit} MiB")));
        }
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.charge(item, depth + 1, start)),
            Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
                self.copied += size_of::<String>() + key.len();
                self.charge(field, depth + 1, start)
            }),
            _ => Ok(()),
        }
    }
}

/// Applies a merge key: fields that are already there win.
fn merge(fields: &mut Map<String, Value>, merged: Value) -> Option<()> {
    match merged {
        Value::Array(mappings) => return mappings.into_iter().try_for_each(|mapping| merge(fields, mapping)),
        Value::Object(mapping) => {
            for (key, value) in mapping {
                fields.entry(key).or_insert(value);
            }
        }
        _ => return None,
    }
    Some(())
}

/// What an unquoted scalar means in YAML 1.1, unless it is text.
fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" | "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => {
            Some(true.into())
        }
        "false" | "False" | "FALSE" | "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            number(&text.replace('_', ""))
        }
        _ => None,
    }
}

fn number(text: &str) -> Option<Value> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', b'o', ..] => (8, &digits[2..]),
        [b'0', b'b', ..] => (2, &digits[2..]),
        [b'0', _, ..] => (8, digits),
        _ => (10, digits),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    if let Ok(magnitude) = i64::from_str_radix(digits, radix) {
        return Some(if text.starts_with('-') { -magnitude } else { magnitude }.into());
    }
    text.parse::<f64>().ok().filter(|float| float.is_finite()).map(Value::from)
}
