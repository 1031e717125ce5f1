//! Strategic merge patch and server-side apply.

use serde_json::Value;

use crate::json::Json;

/// Lists that merge entry by entry, and the field that names an entry. Other lists are replaced.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "conditions" => Some("type"),
        "containers" | "initContainers" | "volumes" | "env" => Some("name"),
        "ownerReferences" => Some("uid"),
        _ => None,
    }
}

pub fn strategic_merge(target: &mut Value, patch: &Value) {
    let (Value::Object(fields), Value::Object(changes)) = (&mut *target, patch) else {
        *target = patch.clone();
        return;
    };
    for (name, change) in changes {
        match (fields.entry(name).or_insert(Value::Null), change, merge_key(name)) {
            (Value::Array(entries), Value::Array(changes), Some(key)) => {
                for change in changes {
                    match entries.iter_mut().find(|entry| entry[key] == change[key]) {
                        Some(entry) => strategic_merge(entry, change),
                        None => entries.push(change.clone()),
                    }
                }
            }
            (field, ..) => strategic_merge(field, change),
        }
    }
}

/// Merges `config`, and removes what the same manager set in `previous` and no longer sets.
/// Managers never conflict: every apply is forced.
pub fn apply(target: &mut Value, previous: &Value, config: &Value) {
    withdraw(target, previous, config);
    strategic_merge(target, config);
}

fn withdraw(target: &mut Value, previous: &Value, config: &Value) {
    let (Value::Object(fields), Value::Object(previous)) = (target, previous) else { return };
    for (name, was) in previous {
        let now = &config[name];
        match (fields.get_mut(name), merge_key(name)) {
            (Some(Value::Array(entries)), Some(key)) => entries.retain_mut(|entry| {
                let [was, now] = [was, now].map(|list| list.items().iter().find(|it| it[key] == entry[key]));
                if let (Some(was), Some(now)) = (was, now) {
                    withdraw(entry, was, now);
                }
                was.is_none() || now.is_some()
            }),
            (Some(field), _) => {
                withdraw(field, was, now);
                if now.is_null() && field.as_object().is_none_or(|others| others.is_empty()) {
                    fields.remove(name);
                }
            }
            (None, _) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn apply_withdraws_only_its_own_fields() {
        let previous = json!({"labels": {"mine": "1"}, "limits": {"cpu": 4}, "conditions": [{"type": "A"}]});
        let mut object = json!({
            "labels": {"mine": "1", "theirs": "2"},
            "limits": {"cpu": 4},
            "conditions": [{"type": "A"}, {"type": "B"}],
        });
        apply(&mut object, &previous, &json!({"conditions": [{"type": "C"}]}));
        assert_eq!(object, json!({"labels": {"theirs": "2"}, "conditions": [{"type": "B"}, {"type": "C"}]}));
    }
}
