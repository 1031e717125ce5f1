//! Checks and defaults objects against their OpenAPI schemas, as the API server would.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use kube::core::cel::{ErrorKind, Validator, apply_defaults};
use regex::Regex;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

use super::findings::{Findings, each_scalar, join, unexpanded};
use crate::manifest::{Manifest, closest};

/// In a workload, a slip in one of these would change the plan. Elsewhere it earns only a note.
const DECIDING_SECTIONS: [&str; 5] =
    ["resources", "affinity", "tolerations", "topologySpreadConstraints", "ephemeral"];
const DECIDING_FIELDS: [&str; 26] = [
    "spec",
    "metadata",
    "namespace",
    "labels",
    "template",
    "jobTemplate",
    "replicas",
    "parallelism",
    "completions",
    "suspend",
    "containers",
    "initContainers",
    "restartPolicy",
    "requests",
    "limits",
    "nodeSelector",
    "nodeAffinity",
    "podAffinity",
    "podAntiAffinity",
    "runtimeClassName",
    "hostNetwork",
    "hostPort",
    "volumes",
    "volumeClaimTemplates",
    "persistentVolumeClaim",
    "storageClassName",
];

/// The schema of one kind.
pub(super) struct Schema {
    root: Value,
    /// Built-in kinds are checked for their field names alone; deserializing checks their types.
    built_in: bool,
    /// The fields at every depth, to tell one that is misplaced from one that is unknown.
    field_names: BTreeSet<String>,
    patterns: BTreeMap<String, Option<Regex>>,
}

impl Schema {
    pub fn built_in<T: JsonSchema>() -> Self {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        Self::new(settings.into_generator().into_root_schema_for::<T>().to_value(), true)
    }

    pub fn custom(root: Value) -> Self {
        Self::new(root, false)
    }

    fn new(root: Value, built_in: bool) -> Self {
        fn collect(schema: &Value, names: &mut BTreeSet<String>) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                names.insert(name.clone());
                collect(field, names);
            }
            if let Some(items) = schema.get("items") {
                collect(items, names);
            }
        }
        let mut field_names = BTreeSet::new();
        collect(&root["properties"]["spec"], &mut field_names);
        Self { root, built_in, field_names, patterns: BTreeMap::new() }
    }

    /// Reports what is wrong with `manifest`, fills in its defaults, and says whether it is sound.
    pub fn admit(&mut self, manifest: &mut Manifest, findings: &mut Findings) -> bool {
        let before = findings.count();
        if !self.built_in {
            // A default may itself be an object with defaults.
            loop {
                let defaulted = apply_defaults(&self.root, &manifest.value);
                if defaulted == manifest.value {
                    break;
                }
                manifest.value = defaulted;
            }
        }
        let Self { root, built_in, field_names, patterns } = self;
        let mut walk = Walk { manifest, findings, built_in: *built_in, field_names, patterns };
        walk.value(root, &manifest.value, "");
        if !self.built_in && findings.count() == before {
            self.rules(manifest, findings);
        }
        findings.count() == before
    }

    fn rules(&self, manifest: &Manifest, findings: &mut Findings) {
        for error in Validator::new().validate(&self.root, &manifest.value, None).err().into_iter().flatten()
        {
            let path = &error.field_path;
            let mut variable = None;
            each_scalar(&manifest.value, "", &mut |at, text| {
                if variable.is_none() && !path.is_empty() && path != "spec" && at.starts_with(path) {
                    variable = unexpanded(text).map(|message| (at.to_owned(), message));
                }
            });
            match (variable, &error.kind) {
                (Some((at, message)), _) => findings.error(manifest, &at, message),
                (None, ErrorKind::ValidationFailure) => findings.error(manifest, path, &error.message),
                // The API server also refuses a value that a rule cannot read, such as `int("four")`.
                (None, ErrorKind::EvaluationError) => {
                    findings.error(manifest, path, self.message_of(&error.rule).unwrap_or(&error.message));
                }
                (None, _) => {
                    findings.warn(manifest, path, format!("a rule was not checked: {}", error.message))
                }
            }
        }
    }

    fn message_of(&self, rule: &str) -> Option<&str> {
        fn search<'a>(schema: &'a Value, rule: &str) -> Option<&'a str> {
            match schema {
                Value::Object(_) if schema["rule"] == rule => schema["message"].as_str(),
                Value::Object(fields) => fields.values().find_map(|field| search(field, rule)),
                Value::Array(items) => items.iter().find_map(|item| search(item, rule)),
                _ => None,
            }
        }
        search(&self.root, rule)
    }
}

struct Walk<'a> {
    manifest: &'a Manifest,
    findings: &'a mut Findings,
    built_in: bool,
    field_names: &'a BTreeSet<String>,
    patterns: &'a mut BTreeMap<String, Option<Regex>>,
}

impl Walk<'_> {
    fn value(&mut self, schema: &Value, value: &Value, path: &str) {
        if path == "status" {
            return;
        }
        if !self.built_in
            && let Some(fault) = self.fault(schema, value)
        {
            let message = value.as_str().and_then(unexpanded).unwrap_or(fault);
            return self.findings.error(self.manifest, path, message);
        }
        match value {
            Value::Object(fields) => self.object(schema, fields, path),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(&schema["items"], item, &format!("{path}[{index}]"));
                }
            }
            _ => {}
        }
    }

    fn object(&mut self, schema: &Value, fields: &Map<String, Value>, path: &str) {
        let known = schema["properties"].as_object().filter(|known| !known.is_empty());
        let open = schema["x-kubernetes-preserve-unknown-fields"] == true;
        let mut misspelt = Vec::new();
        for (name, field) in fields {
            let at = join(path, name);
            match (known.and_then(|known| known.get(name)), known) {
                (Some(schema), _) => self.value(schema, field, &at),
                _ if matches!(&*at, "apiVersion" | "kind" | "metadata") => {}
                (None, Some(known)) if !open => misspelt.extend(self.unknown(name, known, &at)),
                (None, _) => self.value(&schema["additionalProperties"], field, &at),
            }
        }
        let required = schema["required"].as_array().filter(|_| !self.built_in).into_iter().flatten();
        for name in required.filter_map(Value::as_str) {
            if !fields.contains_key(name) && !misspelt.contains(&name) {
                self.findings.error(self.manifest, path, format!("needs the field `{name}`"));
            }
        }
    }

    /// Reports a field that the schema lacks, and returns the one that was probably meant.
    fn unknown<'k>(&mut self, name: &str, known: &'k Map<String, Value>, path: &str) -> Option<&'k str> {
        let meant = closest(name, known.keys().map(String::as_str));
        let message = match meant {
            Some(meant) => format!("unknown field; write `{meant}`"),
            None if self.field_names.contains(name) => {
                "this field does not belong here; check its indentation".into()
            }
            // A later Kubernetes or Karpenter than ours may know it.
            None if self.built_in || super::input::is_stored(self.manifest) => {
                self.findings.warn(self.manifest, path, "unknown field, which was ignored");
                return None;
            }
            None => format!("unknown field; the fields here are {}", known.keys().join(", ")),
        };
        let place = path.split(['.', '[']).rev().skip(1).any(|part| DECIDING_SECTIONS.contains(&part));
        let is_workload = self.field_names.contains("containers");
        if is_workload
            && !place
            && !DECIDING_SECTIONS.iter().chain(&DECIDING_FIELDS).any(|field| *field == meant.unwrap_or(name))
        {
            self.findings.warn(self.manifest, path, message);
        } else {
            self.findings.error(self.manifest, path, message);
        }
        meant
    }

    /// What is wrong with the value itself, apart from what it contains.
    fn fault(&mut self, schema: &Value, value: &Value) -> Option<String> {
        let (fits, expected) = match schema["type"].as_str() {
            Some("object") => (value.is_object(), "a mapping"),
            Some("array") => (value.is_array(), "a list"),
            Some("string") => (value.is_string(), "a string"),
            Some("integer") => (value.is_i64(), "a whole number"),
            Some("number") => (value.is_number(), "a number"),
            Some("boolean") => (value.is_boolean(), "true or false"),
            _ if schema["x-kubernetes-int-or-string"] == true => {
                (value.is_i64() || value.is_string(), "a whole number or a string")
            }
            _ => (true, ""),
        };
        if !fits {
            return Some(match value {
                Value::Object(_) => format!("expected {expected}, found a mapping"),
                Value::Array(_) => format!("expected {expected}, found a list"),
                Value::Number(_) | Value::Bool(_) if expected.ends_with("string") => {
                    format!("expected {expected}; put it in quotes: \"{value}\"")
                }
                _ => format!("expected {expected}, found {value}"),
            });
        }
        if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
            let meant = closest(value.as_str().unwrap_or_default(), allowed.iter().filter_map(Value::as_str));
            let advice = meant.map_or_else(
                || format!("one of {}", allowed.iter().join(", ")),
                |meant| format!("`{meant}`"),
            );
            return Some(format!("{value} is not allowed; write {advice}"));
        }
        bounds(schema, value).or_else(|| self.mismatch(schema["pattern"].as_str()?, value.as_str()?))
    }

    fn mismatch(&mut self, pattern: &str, text: &str) -> Option<String> {
        let regex =
            self.patterns.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok()).as_ref()?;
        if regex.is_match(text) {
            return None;
        }
        // Most patterns are easier to show than to read. A sample describes a pattern that
        // accepts it and that refuses the counter-example beside it.
        let samples = [
            ("720h", "7d", "a duration in h, m or s, such as 720h"),
            ("10%", "10m", "a count or a percentage, such as \"5\" or \"10%\""),
            ("100Gi", "100GB", "a quantity, such as 100Gi"),
            ("any text", "a/b", "it without a slash"),
        ];
        let sample = samples.iter().find(|(good, bad, _)| regex.is_match(good) && !regex.is_match(bad));
        let quantity = regex.is_match("500m") && regex.is_match("100Gi") && !regex.is_match("100GB");
        Some(match sample {
            _ if quantity => format!("{text:?} is not valid; write a quantity, such as 500m, 64 or 100Gi"),
            Some((_, _, advice)) => format!("{text:?} is not valid; write {advice}"),
            None => format!("{text:?} is not valid; it must match {pattern}"),
        })
    }
}

fn bounds(schema: &Value, value: &Value) -> Option<String> {
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"], ""),
        Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"], " characters long"),
        Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"], " items long"),
        Value::Object(fields) => (fields.len() as f64, ["minProperties", "maxProperties"], " entries long"),
        Value::Bool(_) | Value::Null => return None,
    };
    let too_small = schema[least].as_f64().filter(|least| size < *least).map(|least| ("least", least));
    let (side, bound) =
        too_small.or(schema[most].as_f64().filter(|most| size > *most).map(|most| ("most", most)))?;
    Some(format!("is {size}{unit}, and must be at {side} {bound}"))
}
