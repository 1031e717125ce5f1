//! Reading Kubernetes objects as plain JSON.

use jiff::Timestamp;
use serde_json::Value;

/// Reads loosely typed JSON as Go does: what is missing is empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn count(&self) -> Option<usize>;
    fn time(&self) -> Option<Timestamp>;
    /// The entry of `status.conditions` with this type, or null.
    fn condition(&self, kind: &str) -> &Value;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> Option<usize> {
        self.as_u64().and_then(|count| count.try_into().ok())
    }

    fn time(&self) -> Option<Timestamp> {
        self.as_str()?.parse().ok()
    }

    fn condition(&self, kind: &str) -> &Value {
        let conditions = self["status"]["conditions"].items();
        conditions.iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }
}

/// A count, or a percentage of `total` rounded up or down.
pub fn count_or_percent(value: &Value, total: usize, round_up: bool) -> Option<usize> {
    value.count().or_else(|| {
        let hundredths = value.text().strip_suffix('%')?.parse::<usize>().ok()?.saturating_mul(total);
        Some(if round_up { hundredths.div_ceil(100) } else { hundredths / 100 })
    })
}
