//! Custom resources against their OpenAPI schema: defaults, pruning, structure and immutability.
//!
//! Patterns are not checked, and of the CEL rules only `self == oldSelf` is.

use serde_json::Value;

use crate::json::Json;

pub fn admit(schema: &Value, object: &mut Value, old: &Value) -> Result<(), String> {
    for section in ["spec", "status"] {
        if let (Some(value), Some(schema)) = (object.get_mut(section), schema["properties"].get(section)) {
            conform(schema, value, &old[section]).map_err(|cause| format!("{section}{cause}"))?;
        }
    }
    Ok(())
}

/// `None` for a field that is pruned, and null for one that is kept unchecked.
fn field_schema<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    let is_open = !schema.is_object() || schema["x-kubernetes-preserve-unknown-fields"] == true;
    schema["properties"].get(name).or(schema.get("additionalProperties")).or(is_open.then_some(&Value::Null))
}

/// The path below `value` of a field that would be pruned.
pub fn unknown_field(schema: &Value, value: &Value) -> Option<String> {
    match value {
        Value::Object(fields) => fields.iter().find_map(|(name, field)| {
            let below = field_schema(schema, name)
                .map_or(Some(String::new()), |schema| unknown_field(schema, field))?;
            Some(format!(".{name}{below}"))
        }),
        _ => {
            value.items().iter().enumerate().find_map(|(index, item)| {
                Some(format!("[{index}]{}", unknown_field(&schema["items"], item)?))
            })
        }
    }
}

/// An error starts with the path below `value`.
fn conform(schema: &Value, value: &mut Value, old: &Value) -> Result<(), String> {
    if value == old && !old.is_null() {
        return Ok(());
    }
    let kind = schema["type"].text();
    let (length, limit) = match value {
        Value::Object(fields) if matches!(kind, "object" | "") => {
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = property.get("default") {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            fields.retain(|name, _| field_schema(schema, name).is_some());
            for (name, field) in fields.iter_mut() {
                if let Some(schema) = field_schema(schema, name).filter(|schema| schema.is_object()) {
                    conform(schema, field, &old[name]).map_err(|cause| format!(".{name}{cause}"))?;
                }
            }
            if let Some(name) =
                schema["required"].items().iter().find(|name| !fields.contains_key(name.text()))
            {
                return Err(format!(".{}: Required value", name.text()));
            }
            (fields.len(), "maxProperties")
        }
        Value::Array(items) if matches!(kind, "array" | "") => {
            for (index, item) in items.iter_mut().enumerate() {
                conform(&schema["items"], item, &Value::Null).map_err(|cause| format!("[{index}]{cause}"))?;
            }
            (items.len(), "maxItems")
        }
        Value::String(text) if matches!(kind, "string" | "") => (text.chars().count(), "maxLength"),
        Value::Number(_) if matches!(kind, "integer" | "number" | "") => (0, ""),
        Value::Bool(_) if matches!(kind, "boolean" | "") => (0, ""),
        _ => return Err(format!(": Invalid value: {value}: must be of type {kind}")),
    };
    if let Some(most) = schema[limit].count().filter(|&most| length > most) {
        return Err(format!(": Too long: {length}: {limit} is {most}"));
    }
    if schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
        return Err(format!(": Unsupported value: {value}"));
    }
    let rules = schema["x-kubernetes-validations"].items();
    match rules.iter().find(|rule| rule["rule"] == "self == oldSelf") {
        Some(rule) if !old.is_null() && value != old => {
            Err(format!(": Invalid value: {}", rule["message"].text()))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn admitted(spec: Value, old: Value) -> Result<Value, String> {
        let schema = json!({"properties": {"spec": {
            "type": "object",
            "required": ["size"],
            "properties": {
                "size": {"type": "string", "enum": ["small", "large"]},
                "zones": {"type": "array", "maxItems": 1, "items": {"type": "string"}},
                "weight": {"type": "integer", "default": 1},
            },
            "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "spec is immutable"}],
        }}});
        let mut object = json!({"spec": spec});
        admit(&schema, &mut object, &json!({"spec": old})).map(|()| object["spec"].take())
    }

    #[test]
    fn fills_defaults_and_prunes_unknown_fields() {
        let spec = admitted(json!({"size": "small", "colour": "red"}), Value::Null);
        assert_eq!(spec, Ok(json!({"size": "small", "weight": 1})));
    }

    #[test]
    fn names_the_field_that_it_refuses() {
        let stored = json!({"size": "small", "weight": 1});
        for (spec, old, cause) in [
            (json!({}), Value::Null, "spec.size: Required value"),
            (json!({"size": "huge"}), Value::Null, "spec.size: Unsupported value"),
            (json!({"size": "small", "zones": [1]}), Value::Null, "spec.zones[0]: Invalid value"),
            (json!({"size": "small", "zones": ["a", "b"]}), Value::Null, "spec.zones: Too long"),
            (json!({"size": "large"}), stored, "spec: Invalid value: spec is immutable"),
        ] {
            let error = admitted(spec, old).unwrap_err();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
