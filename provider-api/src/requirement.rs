use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// A condition on one label, as pools, claims and node selectors write it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    pub key: SmolStr,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<SmolStr>,
    /// The fewest distinct values of the key that a claim's instance types must span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_values: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl Requirement {
    pub fn new<V: AsRef<str>>(key: &str, operator: Operator, values: impl IntoIterator<Item = V>) -> Self {
        Self {
            key: key.into(),
            operator,
            values: values.into_iter().map(SmolStr::new).collect(),
            min_values: None,
        }
    }

    /// Whether the label may have this value. `None` stands for a node without the label.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let compares = |holds: fn(&i64, &i64) -> bool| match (value.map(str::parse), self.values.as_slice()) {
            (Some(Ok(value)), [bound]) => bound.parse().is_ok_and(|bound| holds(&value, &bound)),
            _ => false,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compares(i64::gt),
            Operator::Lt => compares(i64::lt),
            Operator::Gte => compares(i64::ge),
            Operator::Lte => compares(i64::le),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.key, self.operator)?;
        match self.operator {
            Operator::Exists | Operator::DoesNotExist => Ok(()),
            Operator::In | Operator::NotIn => write!(f, " [{}]", self.values.join(", ")),
            _ => write!(f, " {}", self.values.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_negative_operators_allow_a_missing_label() {
        use Operator::*;
        for operator in [In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte, Lte] {
            let allowed = Requirement::new("size", operator, ["4"]).allows(None);
            assert_eq!(allowed, matches!(operator, NotIn | DoesNotExist), "{operator:?}");
        }
    }

    #[test]
    fn comparisons_are_numeric() {
        let above_nine = Requirement::new("size", Operator::Gt, ["9"]);
        assert!(above_nine.allows(Some("10")));
        assert!(!above_nine.allows(Some("9")));
        assert!(!above_nine.allows(Some("large")));
        assert!(Requirement::new("size", Operator::Lte, ["9"]).allows(Some("9")));
    }
}
