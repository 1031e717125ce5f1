//! IAM policy documents, and whether one allows an action on a resource.

use serde_json::Value;

use super::params::Params;
use crate::{glob, world::Trust};

pub(crate) struct Policy(Vec<Statement>);

struct Statement {
    allows: bool,
    /// In lower case.
    actions: Patterns,
    resources: Patterns,
    conditions: Vec<Condition>,
}

struct Patterns {
    patterns: Vec<String>,
    /// `NotAction` or `NotResource`.
    negated: bool,
}

struct Condition {
    key: String,
    values: Vec<String>,
    test: Test,
    negated: bool,
    quantifier: Option<Quantifier>,
    if_exists: bool,
}

#[derive(Clone, Copy)]
enum Test {
    Equals,
    EqualsIgnoringCase,
    Like,
    Null,
    Numeric(fn(&f64, &f64) -> bool),
}

#[derive(Clone, Copy, PartialEq)]
enum Quantifier {
    All,
    Any,
}

/// One permission that a call needs.
#[derive(Clone, PartialEq)]
pub(super) struct Access {
    pub action: String,
    pub resource: String,
    /// Condition keys and values. A key with several values is there several times.
    pub context: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Silent,
    Allowed,
    Denied,
}

impl Policy {
    /// Takes a document, or a string that holds one. Whatever it could not enforce is refused by name.
    pub fn parse(document: &Value) -> Result<Self, String> {
        if let Value::String(text) = document {
            let inner: serde_json::Map<_, _> =
                serde_json::from_str(text).map_err(|error| error.to_string())?;
            return Self::parse(&inner.into());
        }
        let text = document.to_string();
        if let Some(start) = text.find("${") {
            let variable = text[start..].split_inclusive('}').next().unwrap_or_default();
            return Err(format!("`{variable}` is not filled in, and policy variables are not supported"));
        }
        Params(document).only(&["Version Id Statement"]).map_err(|error| error.message)?;
        let statements: Vec<_> =
            one_or_many(Params(document).at("Statement")).map(Statement::parse).collect::<Result<_, _>>()?;
        if statements.is_empty() { Err("a policy needs a `Statement`".into()) } else { Ok(Self(statements)) }
    }

    /// Whether it allows the action on anything, under any conditions.
    pub(super) fn ever_allows(&self, action: &str) -> bool {
        let action = action.to_ascii_lowercase();
        self.0.iter().any(|statement| statement.allows && statement.actions.cover(&action))
    }

    /// A deny beats an allow.
    pub(super) fn judge(&self, access: &Access) -> Verdict {
        let action = access.action.to_ascii_lowercase();
        let applies = |statement: &&Statement| {
            statement.actions.cover(&action)
                && statement.resources.cover(&access.resource)
                && statement.conditions.iter().all(|condition| condition.holds(access))
        };
        let verdict =
            |statement: &Statement| if statement.allows { Verdict::Allowed } else { Verdict::Denied };
        self.0.iter().filter(applies).map(verdict).max().unwrap_or(Verdict::Silent)
    }
}

fn one_or_many(params: Params<'_>) -> impl Iterator<Item = Params<'_>> {
    let items = params.0.as_array().map_or(std::slice::from_ref(params.0), Vec::as_slice);
    items.iter().filter(|item| !item.is_null()).map(Params)
}

fn strings(params: Params) -> Vec<String> {
    one_or_many(params).map(|item| item.0.as_str().map_or_else(|| item.0.to_string(), String::from)).collect()
}

/// Whom a role's trust policy lets in. Its conditions are not read.
pub(crate) fn trusted(document: Params) -> Vec<Trust> {
    let allowing =
        one_or_many(document.at("Statement")).filter(|statement| statement.text("Effect") == Some("Allow"));
    let principals: Vec<Params> = allowing.map(|statement| statement.at("Principal")).collect();
    let admits = |trust: &Trust| {
        principals.iter().any(|principal| match trust {
            _ if principal.0 == "*" => true,
            Trust::Ec2 => principal.texts("Service").any(|service| service.starts_with("ec2.amazonaws.com")),
            Trust::WebIdentity => principal.has("Federated"),
            Trust::Account => principal.has("AWS"),
        })
    };
    [Trust::Ec2, Trust::WebIdentity, Trust::Account].into_iter().filter(admits).collect()
}

impl Statement {
    fn parse(statement: Params) -> Result<Self, String> {
        statement
            .only(&["Sid Effect Action NotAction Resource NotResource Condition"])
            .map_err(|error| error.message)?;
        let allows = match statement.text("Effect") {
            Some("Allow") => true,
            Some("Deny") => false,
            _ => return Err("a statement's `Effect` must be Allow or Deny".into()),
        };
        let mut actions = Patterns::parse(statement, "Action")?;
        actions.patterns.iter_mut().for_each(|pattern| pattern.make_ascii_lowercase());
        let mut conditions = Vec::new();
        for (operator, keys) in statement.at("Condition").fields() {
            for (key, values) in keys.fields() {
                conditions.push(Condition::parse(operator, key, strings(values))?);
            }
        }
        Ok(Self { allows, actions, resources: Patterns::parse(statement, "Resource")?, conditions })
    }
}

impl Patterns {
    fn parse(statement: Params, key: &str) -> Result<Self, String> {
        let not = format!("Not{key}");
        match (statement.has(key), statement.has(&not)) {
            (true, false) => Ok(Self { patterns: strings(statement.at(key)), negated: false }),
            (false, true) => Ok(Self { patterns: strings(statement.at(&not)), negated: true }),
            _ => Err(format!("a statement needs either `{key}` or `{not}`")),
        }
    }

    fn cover(&self, text: &str) -> bool {
        self.patterns.iter().any(|pattern| glob::matches(pattern, text)) != self.negated
    }
}

impl Condition {
    fn parse(operator: &str, key: &str, values: Vec<String>) -> Result<Self, String> {
        let (quantifier, rest) = match operator.split_once(':') {
            Some(("ForAllValues", rest)) => (Some(Quantifier::All), rest),
            Some(("ForAnyValue", rest)) => (Some(Quantifier::Any), rest),
            _ => (None, operator),
        };
        let name = rest.strip_suffix("IfExists").unwrap_or(rest);
        let test = match name {
            "StringEquals" | "StringNotEquals" => Test::Equals,
            "StringEqualsIgnoreCase" | "StringNotEqualsIgnoreCase" | "Bool" => Test::EqualsIgnoringCase,
            "StringLike" | "StringNotLike" | "ArnEquals" | "ArnNotEquals" | "ArnLike" | "ArnNotLike" => {
                Test::Like
            }
            "NumericEquals" | "NumericNotEquals" => Test::Numeric(f64::eq),
            "NumericLessThan" => Test::Numeric(f64::lt),
            "NumericLessThanEquals" => Test::Numeric(f64::le),
            "NumericGreaterThan" => Test::Numeric(f64::gt),
            "NumericGreaterThanEquals" => Test::Numeric(f64::ge),
            "Null" => Test::Null,
            _ => return Err(format!("the condition operator `{operator}` is not supported")),
        };
        Ok(Self {
            key: key.into(),
            values,
            test,
            negated: name.contains("Not"),
            quantifier,
            if_exists: name != rest,
        })
    }

    fn holds(&self, access: &Access) -> bool {
        let present = access.context.iter().filter(|(key, _)| key.eq_ignore_ascii_case(&self.key));
        let actual: Vec<&str> = present.map(|(_, value)| value.as_str()).collect();
        let agrees = |actual: &str, wanted: &str| match self.test {
            Test::Equals => actual == wanted,
            Test::EqualsIgnoringCase | Test::Null => actual.eq_ignore_ascii_case(wanted),
            Test::Like => glob::matches(wanted, actual),
            Test::Numeric(compare) => {
                actual.parse().ok().zip(wanted.parse().ok()).is_some_and(|(a, b)| compare(&a, &b))
            }
        };
        let passes = |actual: &&str| self.values.iter().any(|wanted| agrees(actual, wanted)) != self.negated;
        match self.quantifier {
            _ if matches!(self.test, Test::Null) => passes(&if actual.is_empty() { "true" } else { "false" }),
            _ if actual.is_empty() && self.if_exists => true,
            Some(Quantifier::All) => actual.iter().all(passes),
            None if self.negated => actual.iter().all(passes),
            _ => actual.iter().any(passes),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(operator: &str, wanted: Value, actual: &[&str]) -> bool {
        let statement = json!({"Effect": "Allow", "Action": "EC2:*", "Resource": "*", "Condition": {operator: {"k": wanted}}});
        let context = actual.iter().map(|value| ("K".into(), (*value).into())).collect();
        let access = Access { action: "ec2:RunInstances".into(), resource: "r".into(), context };
        Policy::parse(&json!({"Statement": statement})).unwrap().judge(&access) == Verdict::Allowed
    }

    #[test]
    fn a_missing_key_passes_only_what_iam_lets_it() {
        for operator in ["StringNotEquals", "StringEqualsIfExists", "ForAllValues:StringEquals"] {
            assert!(holds(operator, json!("a"), &[]), "{operator}");
        }
        for operator in
            ["StringEquals", "StringLike", "ForAnyValue:StringEquals", "ForAnyValue:StringNotEquals"]
        {
            assert!(!holds(operator, json!("*"), &[]), "{operator}");
        }
        assert!(holds("Null", json!(true), &[]) && !holds("Null", json!("true"), &["a"]));
    }

    #[test]
    fn sets_and_numbers_compare() {
        assert!(!holds("ForAllValues:StringEquals", json!(["a", "b"]), &["a", "c"]));
        assert!(holds("ForAnyValue:StringEquals", json!(["a", "b"]), &["a", "c"]));
        assert!(!holds("StringNotLike", json!(["x", "a*"]), &["ab"]));
        assert!(
            holds("NumericLessThanEquals", json!(2), &["2"]) && !holds("NumericLessThan", json!(2), &["10"])
        );
    }
}
