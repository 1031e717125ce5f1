//! OpenAPI schemas for the types that the resources share, and the rules that depend on the provider.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use tenon_provider_api::{ProviderInfo, labels};

const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$";
const LABEL_VALUE: &str = r"^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$";
const QUANTITY: &str =
    r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$";
const REASON: &str = "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?";

/// A CEL rule.
pub fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

pub fn timestamp(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "date-time"})
}

pub fn duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": "^([0-9]+[smh])+$"})
}

pub fn duration_or_never(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": "^(([0-9]+[smh])+|Never)$"})
}

pub fn resources(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {"x-kubernetes-int-or-string": true, "pattern": QUANTITY},
    })
}

pub fn labels(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 100,
        "x-kubernetes-map-type": "atomic",
        "additionalProperties": {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
    })
}

pub fn taints(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "atomic",
        "items": {
            "type": "object",
            "required": ["effect", "key"],
            "properties": {
                "key": {"type": "string", "minLength": 1, "pattern": LABEL_KEY},
                "value": {"type": "string", "pattern": LABEL_KEY},
                "effect": {"type": "string", "enum": ["NoSchedule", "PreferNoSchedule", "NoExecute"]},
                "timeAdded": timestamp(generator),
            },
        },
    })
}

pub fn requirements(_: &mut SchemaGenerator) -> Schema {
    let mut schema = requirement_list(rule(
        "self.all(r, r.operator != 'In' || !has(r.minValues) || r.values.size() >= r.minValues)",
        "'minValues' cannot exceed the number of 'values'",
    ));
    if let Some(items) = schema.get_mut("items") {
        items["properties"]["minValues"] = json!({
            "type": "integer", "minimum": 1, "maximum": 50,
            "description": "The fewest distinct values of the key that a claim's instance types must span.",
        });
    }
    schema
}

pub fn overlay_requirements(_: &mut SchemaGenerator) -> Schema {
    requirement_list(needs_values("NotIn"))
}

fn needs_values(operator: &str) -> Value {
    rule(
        &format!("self.all(r, r.operator != '{operator}' || has(r.values) && r.values.size() > 0)"),
        &format!("operator '{operator}' needs at least one value"),
    )
}

fn requirement_list(own_rule: Value) -> Schema {
    let compares_with_a_number = rule(
        "self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) \
         || has(r.values) && r.values.size() == 1 && int(r.values[0]) >= 0)",
        "operators 'Gt', 'Lt', 'Gte' and 'Lte' need one value, a whole number that is not negative",
    );
    json_schema!({
        "type": "array",
        "maxItems": 100,
        "x-kubernetes-list-type": "atomic",
        "x-kubernetes-validations": [needs_values("In"), compares_with_a_number, own_rule],
        "items": {
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": {"type": "string", "maxLength": 316, "pattern": LABEL_KEY},
                "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]},
                "values": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "atomic"},
            },
        },
    })
}

pub fn conditions(generator: &mut SchemaGenerator) -> Schema {
    let required = ["lastTransitionTime", "message", "reason", "status", "type"];
    condition_list(generator, &required, &format!("^{REASON}$"))
}

/// A claim's conditions may leave out the reason and the message.
pub fn claim_conditions(generator: &mut SchemaGenerator) -> Schema {
    condition_list(generator, &["lastTransitionTime", "status", "type"], &format!("^({REASON})?$"))
}

fn condition_list(generator: &mut SchemaGenerator, required: &[&str], reason: &str) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": required,
            "properties": {
                "type": {"type": "string", "maxLength": 316, "pattern": LABEL_KEY},
                "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": {"type": "string", "maxLength": 1024, "pattern": reason},
                "message": {"type": "string", "maxLength": 32768},
                "lastTransitionTime": timestamp(generator),
                "observedGeneration": {"type": "integer", "format": "int64", "minimum": 0},
            },
        },
    })
}

/// Adds to a derived definition what a type alone cannot say.
pub fn finish(mut crd: Value, provider: &ProviderInfo) -> Value {
    let is_pool = crd["spec"]["names"]["kind"] == "NodePool";
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    drop_nullable(root);
    let mut set = |pointer: &str, key: &str, value: Value| {
        if let Some(schema) = root.pointer_mut(&pointer.replace('.', "/properties/")) {
            schema[key] = value;
        }
    };
    const RULES: &str = "x-kubernetes-validations";

    let node = if is_pool { ".spec.template.spec" } else { ".spec" };
    let reserved = reserved_label_rules(provider, is_pool);
    let on_a_key = reserved.iter().map(|(test, message)| rule(&test.replace("KEY", "self"), message));
    set(&format!("{node}.requirements/items.key"), RULES, on_a_key.collect());
    if is_pool {
        let on_each_key = |(test, message): &(String, String)| {
            rule(&format!("self.all(key, {})", test.replace("KEY", "key")), message)
        };
        set(".spec.template.metadata.labels", RULES, reserved.iter().map(on_each_key).collect());
        let fixed =
            |field| rule(&format!("self.{field} == oldSelf.{field}"), &format!("'{field}' cannot change"));
        set(".spec.template.spec.nodeClassRef", RULES, ["group", "kind"].map(fixed).into());
    }
    crd
}

/// Without `nullable` the API server drops an explicit null and then applies the default, so a
/// manifest that Terraform or Helm wrote is stored like a clean one.
fn drop_nullable(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.remove("nullable");
        fields.values_mut().for_each(drop_nullable);
    }
}

/// CEL tests of a label key, written `KEY`, each with its message.
fn reserved_label_rules(provider: &ProviderInfo, in_pool: bool) -> Vec<(String, String)> {
    let class_label = provider.node_class.label();
    let mut rules = Vec::new();
    for domain in ["karpenter.sh", &provider.node_class.group] {
        let keys = provider.well_known_labels.iter().map(|key| key.as_str()).chain([class_label.as_str()]);
        let allowed: Vec<&str> = keys.filter(|key| key.split('/').next() == Some(domain)).collect();
        rules.push((
            format!("KEY in {} || !KEY.find('^[^/]+').endsWith('{domain}')", json!(allowed)),
            format!("only the well-known labels of {domain} can be used"),
        ));
    }
    for key in [labels::HOSTNAME].into_iter().chain(in_pool.then_some(labels::NODE_POOL)) {
        rules.push((format!("KEY != '{key}'"), format!("the label {key} cannot be used here")));
    }
    rules
}
