//! The namespace, label selector and field selector of a list or a watch.

use kube::core::{Expression, Selector, SelectorExt};
use smol_str::SmolStr;

use super::object::Object;
use crate::json::Json;

pub struct Filter {
    /// Empty for all namespaces.
    pub namespace: SmolStr,
    labels: Selector,
    /// A JSON pointer, a value, and whether the two must be equal.
    fields: Vec<(String, String, bool)>,
}

impl Filter {
    pub fn parse(namespace: &str, labels: &str, fields: &str) -> Self {
        let fields = terms(fields).filter_map(comparison);
        let pointer = |path: &str| format!("/{}", path.replace('.', "/"));
        Self {
            namespace: namespace.into(),
            labels: terms(labels).map(expression).collect(),
            fields: fields.map(|(path, value, equal)| (pointer(path), value.into(), equal)).collect(),
        }
    }

    /// The node that it asks for the pods of.
    pub fn node(&self) -> Option<&str> {
        let mut fields = self.fields.iter();
        let (_, name, _) = fields
            .find(|(pointer, name, equal)| *equal && pointer == "/spec/nodeName" && !name.is_empty())?;
        Some(name)
    }

    pub fn matches(&self, object: &Object) -> bool {
        (self.namespace.is_empty() || self.namespace == object.key.namespace)
            && self.labels.matches(&object.meta.labels)
            && self.fields.iter().all(|(pointer, value, equal)| {
                (object.json.pointer(pointer).map_or("", Json::text) == value) == *equal
            })
    }
}

/// Splits at the commas that are outside parentheses.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |character| {
        inside = (inside || character == '(') && character != ')';
        character == ',' && !inside
    };
    selector.split(separates).map(str::trim).filter(|term| !term.is_empty())
}

fn comparison(term: &str) -> Option<(&str, &str, bool)> {
    let (key, value) = term.split_once('=')?;
    Some((key.trim_end_matches('!').trim(), value.trim_start_matches('=').trim(), !key.ends_with('!')))
}

fn expression(term: &str) -> Expression {
    let set =
        |values: &str| values.trim_matches([' ', '(', ')']).split(',').map(|it| it.trim().into()).collect();
    if let Some((key, value, equal)) = comparison(term) {
        let compare = if equal { Expression::Equal } else { Expression::NotEqual };
        compare(key.into(), value.into())
    } else if let Some((key, values)) = term.split_once(" notin ") {
        Expression::NotIn(key.into(), set(values))
    } else if let Some((key, values)) = term.split_once(" in ") {
        Expression::In(key.into(), set(values))
    } else if let Some(key) = term.strip_prefix('!') {
        Expression::DoesNotExist(key.into())
    } else {
        Expression::Exists(term.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_selector_that_the_client_writes() {
        let selector = Selector::from_iter([
            Expression::In("a".into(), ["x".into(), "y".into()].into()),
            Expression::NotIn("b".into(), ["z".into()].into()),
            Expression::Equal("c".into(), "1".into()),
            Expression::NotEqual("d".into(), "2".into()),
            Expression::Exists("e".into()),
            Expression::DoesNotExist("f".into()),
        ]);
        assert_eq!(Filter::parse("", &selector.to_string(), "").labels, selector);
    }
}
