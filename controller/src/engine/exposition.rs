//! Gauges as OpenMetrics text.
//!
//! A large cluster has a few hundred thousand series. They are written out as they are read, since a
//! registry would take many times the memory of the text.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::Timestamp;
use tenon_provider_api::Resources;
use tenon_provider_api::resources::CPU;

use crate::api::Conditions;
use crate::state::Meta;
use crate::time::between;

/// Each family's text, by name. No series may be set twice.
#[derive(Default)]
pub struct Gauges(BTreeMap<String, String>);

/// Labels as text. An empty value is the same as none to Prometheus, and is left out.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn of(labels: &[(&str, &str)]) -> Self {
        Self::default().and(labels)
    }

    pub fn and(mut self, labels: &[(&str, &str)]) -> Self {
        for (name, value) in labels.iter().filter(|(_, value)| !value.is_empty()) {
            self.0.extend([if self.0.is_empty() { "" } else { "," }, name, "=\""]);
            if value.contains(['\\', '"', '\n']) {
                self.0 += &value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            } else {
                self.0 += value;
            }
            self.0.push('"');
        }
        self
    }
}

impl Gauges {
    pub fn set(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        self.write(name, help, &Labels::of(labels), value);
    }

    fn write(&mut self, name: &str, help: &str, Labels(labels): &Labels, value: f64) {
        let text = match self.0.get_mut(name) {
            Some(text) => text,
            None => {
                self.0.entry(name.into()).or_insert(format!("# HELP {name} {help}.\n# TYPE {name} gauge\n"))
            }
        };
        text.push_str(name);
        if !labels.is_empty() {
            text.extend(["{", labels, "}"]);
        }
        // Writing to a string cannot fail.
        _ = writeln!(text, " {value:?}");
    }

    pub fn set_resources(&mut self, name: &str, help: &str, labels: &Labels, resources: &Resources) {
        for (resource, amount) in resources.iter() {
            let resource_type = resource.replace('-', "_").to_lowercase();
            let value = amount as f64 / if resource == CPU { 1000.0 } else { 1.0 };
            self.write(name, help, &labels.clone().and(&[("resource_type", &resource_type)]), value);
        }
    }

    pub fn set_conditions(&mut self, kind: &str, meta: &Meta, conditions: &Conditions, now: Timestamp) {
        let object = Labels::of(&[("name", &meta.name)]);
        let [count, age] =
            ["count", "current_status_seconds"].map(|end| format!("operator_{kind}_status_condition_{end}"));
        for condition in conditions.iter() {
            let status = format!("{:?}", condition.status);
            let state = [("type", &*condition.name), ("status", &status), ("reason", &condition.reason)];
            let labels = object.clone().and(&state);
            self.write(&count, "One for each condition", &labels, 1.0);
            let seconds = between(condition.last_transition_time, now).as_secs_f64();
            self.write(&age, "A condition's age", &labels, seconds);
        }
        if let Some(deleted) = meta.deleted {
            let name = format!("operator_{kind}_termination_current_time_seconds");
            self.write(&name, "How long a deletion has lasted", &object, between(deleted, now).as_secs_f64());
        }
    }

    pub fn into_families(self) -> impl Iterator<Item = String> {
        self.0.into_values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_written_in_one_piece_and_values_stay_text() {
        let mut gauges = Gauges::default();
        gauges.set("a", "First", &[("none", ""), ("odd", "\\\"\n"), ("plain", "x")], 1.0);
        gauges.set("b", "Second", &[], 0.5);
        gauges.set("a", "First", &[("plain", "y")], 2.0);
        let expected = r#"# HELP a First.
# TYPE a gauge
a{odd="\\\"\n",plain="x"} 1.0
a{plain="y"} 2.0
# HELP b Second.
# TYPE b gauge
b 0.5
"#;
        assert_eq!(gauges.into_families().collect::<String>(), expected);
    }
}
