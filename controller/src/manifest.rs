//! The one reader of YAML and JSON: Kubernetes manifests, and Tenon's own files.
//!
//! It reads what `kubectl` reads, the way `kubectl` reads it: many documents in a file, lists of
//! objects, anchors and merge keys, YAML 1.1 scalars (`0644`, `yes`), and a null as an absent
//! field. Every object remembers where it came from, so that a fault found much later can still
//! name its file and line.
//!
//! ```
//! let objects = tenon_controller::manifest::parse("web.yaml", "apiVersion: v1\nkind: Pod\nspec: 7\n")?;
//! let error = objects[0].error("spec", "expected a mapping");
//! assert_eq!(error.to_string(), "web.yaml:3: Pod: spec: expected a mapping");
//! # Ok::<(), tenon_controller::manifest::Error>(())
//! ```

mod error;
mod json;
mod locate;
mod source;
#[cfg(test)]
mod tests;
mod yaml;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use error::{Error, Location, closest};
pub use source::MAX_FILE_BYTES;
use source::Source;

/// One Kubernetes object, with the place where it was written.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// A mapping that has `apiVersion` and `kind`, and no null field at any depth.
    pub value: Value,
    origin: Origin,
}

/// The text of one value in a file.
#[derive(Clone, Debug)]
struct Origin {
    source: Arc<Source>,
    bytes: Range<usize>,
}

/// A value as a parser hands it over. The items of a list come one by one, before their list,
/// so that a cluster dump is never in memory as one tree.
struct Parsed {
    value: Value,
    bytes: Range<usize>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Document,
    Item,
    /// What is left of a document once its items have been handed over.
    List,
}

type Sink<'a, T> = &'a mut dyn FnMut(T) -> Result<(), Error>;

/// Reads every object in these files, folders (with their subfolders) and `-`, standard input.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Vec<Manifest>, Error> {
    let mut manifests = Vec::new();
    for_each(paths, |manifest| manifests.push(manifest))?;
    Ok(manifests)
}

/// Like [`read`], but hands over each object as soon as it is parsed.
pub fn for_each(paths: &[impl AsRef<Path>], mut each: impl FnMut(Manifest)) -> Result<(), Error> {
    for path in paths {
        source::visit(path.as_ref(), &mut |source| objects(source, &mut each))?;
    }
    Ok(())
}

/// Reads every object in `text`. Errors call it `name`.
pub fn parse(name: &str, text: &str) -> Result<Vec<Manifest>, Error> {
    let mut manifests = Vec::new();
    objects(Source::new(name, text.to_owned()), &mut |manifest| manifests.push(manifest))?;
    Ok(manifests)
}

/// Reads a file (or `-`) that holds one document of type `T`, such as a scenario.
///
/// Give `T` `#[serde(deny_unknown_fields)]`, and a misspelt field is reported with its likely name.
pub fn read_typed<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T, Error> {
    let (value, origin) = only_document(Source::open(path.as_ref())?)?;
    origin.deserialize(&value, "")
}

/// Like [`read_typed`], from text. Errors call it `name`.
pub fn parse_typed<T: DeserializeOwned>(name: &str, text: &str) -> Result<T, Error> {
    let (value, origin) = only_document(Source::new(name, text.to_owned()))?;
    origin.deserialize(&value, "")
}

impl Manifest {
    /// An object that an API server returned, and that has no lines to point at.
    pub(crate) fn from_cluster(mut value: Value) -> Self {
        tidy(&mut value, false);
        Self {
            value,
            origin: Origin { source: Arc::new(Source::new("cluster", String::new())), bytes: 0..0 },
        }
    }

    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    /// The API group, which is empty for core kinds.
    pub fn group(&self) -> &str {
        self.api_version().rsplit_once('/').map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    /// Empty when the object has none.
    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
    }

    /// Where the object starts.
    pub fn location(&self) -> Location {
        self.origin.locate("")
    }

    /// An error about the field at `path` (`spec.taints[0].key`, or empty for the whole object).
    /// It points at the field's line or, if the field is absent, at its nearest ancestor's.
    pub fn error(&self, path: &str, message: impl std::fmt::Display) -> Error {
        self.origin.error(&self.subject(), path, &message.to_string())
    }

    /// The object as a `T`, or an error at the first field that does not fit.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.origin.deserialize(&self.value, &self.subject())
    }

    /// A light copy, which can still name the object and point at its fields.
    pub(crate) fn without_spec(&self) -> Self {
        let metadata = &self.value["metadata"];
        let mut value = serde_json::json!({"apiVersion": self.api_version(), "kind": self.kind()});
        for field in ["name", "namespace", "uid", "resourceVersion"]
            .into_iter()
            .filter(|field| !metadata[field].is_null())
        {
            value["metadata"][field] = metadata[field].clone();
        }
        Self { value, origin: self.origin.clone() }
    }

    fn subject(&self) -> String {
        format!("{} {}", self.kind(), self.name()).trim_end().to_owned()
    }
}

impl Origin {
    fn locate(&self, path: &str) -> Location {
        let mut location = self.source.location(self.bytes.start);
        location.line =
            location.line.map(|line| line + locate::lines_to(&self.source.text, &self.bytes, path));
        location
    }

    fn error(&self, subject: &str, path: &str, message: &str) -> Error {
        let parts: Vec<_> = [subject, path, message].into_iter().filter(|part| !part.is_empty()).collect();
        Error { location: self.locate(path), message: parts.join(": ") }
    }

    fn deserialize<T: DeserializeOwned>(&self, value: &Value, subject: &str) -> Result<T, Error> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = error.path().to_string();
            self.error(subject, path.trim_start_matches('.'), &error::reword(&error.inner().to_string()))
        })
    }
}

fn documents(source: &Source, split_lists: bool, sink: Sink<Parsed>) -> Result<(), Error> {
    match json::split(source) {
        Some(documents) => json::parse(source, &documents?, split_lists, sink),
        None => yaml::parse(source, split_lists, sink),
    }
}

fn objects(source: Source, each: &mut dyn FnMut(Manifest)) -> Result<(), Error> {
    let source = Arc::new(source);
    // The API server leaves the kind out of a `PodList`'s items, and the list's own may come last.
    let mut kindless = Vec::new();
    documents(&source, true, &mut |Parsed { mut value, bytes, role }| {
        tidy(&mut value, false);
        let manifest = Manifest { value, origin: Origin { source: source.clone(), bytes } };
        match role {
            Role::Item if manifest.value.is_object() && manifest.kind().is_empty() => kindless.push(manifest),
            Role::Item | Role::Document => accept(manifest, each)?,
            Role::List => {
                let kind = manifest.kind().strip_suffix("List").filter(|kind| !kind.is_empty());
                for mut item in kindless.drain(..) {
                    if let Some(kind) = kind {
                        item.value["kind"] = kind.into();
                        item.value["apiVersion"] = manifest.api_version().into();
                    }
                    accept(item, each)?;
                }
            }
        }
        Ok(())
    })
}

/// Passes on a Kubernetes object, skips what is empty, and refuses anything else.
fn accept(mut manifest: Manifest, each: &mut dyn FnMut(Manifest)) -> Result<(), Error> {
    let value = &manifest.value;
    let (has_kind, has_version) = (!manifest.kind().is_empty(), !manifest.api_version().is_empty());
    if has_kind && has_version {
        if !manifest.kind().ends_with("List") {
            each(manifest);
        } else if let Some(Value::Array(items)) = manifest.value.get_mut("items").map(Value::take) {
            for value in items {
                accept(Manifest { value, origin: manifest.origin.clone() }, each)?;
            }
        }
        return Ok(());
    }
    let empty = value.is_null() || value.as_object().is_some_and(|fields| fields.is_empty());
    // Folders also hold Helm values, kustomizations and the like.
    let bystander = manifest.origin.source.from_folder && value.get("metadata").is_none();
    if empty || bystander {
        return Ok(());
    }
    let problem = match (has_kind, has_version) {
        (true, _) => "has no apiVersion; add one, such as `apiVersion: apps/v1`",
        (_, true) => "has no kind; add one, such as `kind: Deployment`",
        _ => "not a Kubernetes object: expected a mapping with apiVersion and kind",
    };
    Err(manifest.error("", problem))
}

fn only_document(source: Source) -> Result<(Value, Origin), Error> {
    let mut only = None;
    documents(&source, false, &mut |parsed| {
        let start = parsed.bytes.start;
        if !parsed.value.is_null() && only.replace(parsed).is_some() {
            return Err(source.error(start, "a second document starts here, but this file takes only one"));
        }
        Ok(())
    })?;
    let Parsed { mut value, bytes, .. } = only.ok_or_else(|| Error::in_file(&source.name, "is empty"))?;
    tidy(&mut value, true);
    Ok((value, Origin { source: Arc::new(source), bytes }))
}

/// Removes null fields, and writes `2.0` as `2`. With `keep_steps`, a list item such as `- settle:` keeps its only key,
/// which names an enum's variant.
fn tidy(value: &mut Value, keep_steps: bool) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            tidy(field, keep_steps);
            !field.is_null()
        }),
        Value::Array(items) => {
            for item in items {
                let step =
                    item.as_object().is_some_and(|map| map.len() == 1 && map.values().all(Value::is_null));
                if !(keep_steps && step) {
                    tidy(item, keep_steps);
                }
            }
        }
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15);
            whole.inspect(|whole| *value = (*whole as i64).into());
        }
        _ => {}
    }
}
