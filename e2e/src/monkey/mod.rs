//! Scenarios that each seed draws afresh, and the shrinking of those that fail.
//!
//! A scenario's `monkey` holds more of the scenario, in which any value may be a choice:
//!
//! | Choice | Stands for |
//! | --- | --- |
//! | `{$oneOf: [A, B]}` | One of them. A null leaves the field or list item out |
//! | `{$between: [1, 20]}` | A whole number, or a length of time if the bounds are such |
//! | `{$repeat: N, $of: [A, B]}` | In a list: A and B, drawn N times over |

mod shrink;

use anyhow::{Context, Result, bail, ensure};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::shrink::shrink;
use crate::scenario::{Scenario, Span};

/// The most values that one draw may produce.
const MOST_VALUES: usize = 1_000_000;

/// The scenario that `seed` stands for, with no choice left in it.
pub fn draw(scenario: &Scenario, seed: u64) -> Result<Scenario> {
    if scenario.monkey.is_empty() {
        return Ok(scenario.clone());
    }
    let mut dice = Dice { random: ChaCha8Rng::seed_from_u64(seed), values: 0 };
    let mut drawn = serde_json::to_value(Scenario { monkey: Map::new(), seed, ..scenario.clone() })?;
    for (field, template) in &scenario.monkey {
        match (&mut drawn[field], dice.value(template).with_context(|| format!("monkey.{field}"))?) {
            (Value::Array(fixed), Value::Array(more)) => fixed.extend(more),
            (fixed, more) => json_patch::merge(fixed, &more),
        }
    }
    drawn.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    checked(drawn).with_context(|| format!("seed {seed} draws an invalid scenario"))
}

fn checked(drawn: Value) -> Result<Scenario> {
    let scenario: Scenario = serde_path_to_error::deserialize(drawn)?;
    scenario.validate()?;
    Ok(scenario)
}

struct Dice {
    random: ChaCha8Rng,
    values: usize,
}

impl Dice {
    fn value(&mut self, template: &Value) -> Result<Value> {
        self.values += 1;
        ensure!(self.values <= MOST_VALUES, "the draw has more than {MOST_VALUES} values; lower `$repeat`");
        let fields = match template {
            Value::Object(fields) => fields,
            Value::Array(items) => return Ok(self.list(items)?.into()),
            plain => return Ok(plain.clone()),
        };
        match fields
            .iter()
            .find(|(name, _)| name.starts_with('$'))
            .map(|(name, value)| (name.as_str(), value))
        {
            Some(("$oneOf", Value::Array(options))) if fields.len() == 1 => {
                let option =
                    options.choose(&mut self.random).context("`$oneOf` has nothing to choose from")?;
                self.value(option)
            }
            Some(("$between", bounds)) if fields.len() == 1 => self.between(bounds),
            Some((name, _)) => bail!(
                "`{name}` is not a choice here; write {{$oneOf: [A, B]}}, {{$between: [LOW, HIGH]}} or, in a list, \
                 {{$repeat: N, $of: [A, B]}}"
            ),
            None => {
                let mut drawn = Map::new();
                for (name, template) in fields {
                    let value = self.value(template)?;
                    if !value.is_null() {
                        drawn.insert(name.clone(), value);
                    }
                }
                Ok(drawn.into())
            }
        }
    }

    fn list(&mut self, templates: &[Value]) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        for template in templates {
            if let Some(option) =
                template["$oneOf"].as_array().and_then(|options| options.choose(&mut self.random))
            {
                items.extend(self.list(std::slice::from_ref(option))?);
            } else if let Value::Array(_) = &template["$of"] {
                let times = self.value(template.get("$repeat").unwrap_or(&1.into()))?;
                for _ in 0..times.as_u64().context("`$repeat` must be a whole number")? {
                    items.extend(Vec::<Value>::deserialize(self.value(&template["$of"])?)?);
                }
            } else {
                items.extend(Some(self.value(template)?).filter(|item| !item.is_null()));
            }
        }
        Ok(items)
    }

    fn between(&mut self, bounds: &Value) -> Result<Value> {
        if let Ok((low, high)) = <(i64, i64)>::deserialize(bounds)
            && low <= high
        {
            return Ok(self.random.random_range(low..=high).into());
        }
        if let Ok((low, high)) = <(Span, Span)>::deserialize(bounds)
            && low <= high
        {
            let seconds = self.random.random_range(low.duration().as_secs()..=high.duration().as_secs());
            return Ok(Span::millis(seconds * 1000).clamp(low, high).to_string().into());
        }
        bail!("`$between` takes two whole numbers or two lengths of time, the lower first, not {bounds}")
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use serde_json::json;

    use super::*;

    fn drawn(monkey: &Value, seed: u64) -> Result<Value> {
        let scenario = Scenario::deserialize(json!({"steps": [{"say": "fixed"}], "monkey": monkey}))?;
        Ok(serde_json::to_value(draw(&scenario, seed)?.steps)?)
    }

    #[test]
    fn a_seed_always_draws_the_same_and_seeds_cover_every_choice() {
        let step = json!({"$oneOf": [null, {"wait": {"$between": ["1s", "2s"]}}, {"$of": [{"say": "a"}, {"say": "b"}]}]});
        let monkey = json!({"steps": [{"$repeat": {"$between": [0, 1]}, "$of": [step]}]});
        let draws = || (0..100).map(|seed| drawn(&monkey, seed).unwrap().to_string()).collect_vec();
        assert_eq!(draws(), draws());
        let expected = [
            r#"[{"say":"fixed"},{"say":"a"},{"say":"b"}]"#,
            r#"[{"say":"fixed"},{"wait":"1s"}]"#,
            r#"[{"say":"fixed"},{"wait":"2s"}]"#,
            r#"[{"say":"fixed"}]"#,
        ];
        assert_eq!(draws().into_iter().sorted().dedup().collect_vec(), expected);
    }

    #[test]
    fn a_bad_choice_is_named() {
        for (step, cause) in [
            (json!({"wait": {"$oneof": ["1s"]}}), "`$oneof` is not a choice"),
            (json!({"wait": {"$oneOf": []}}), "nothing to choose from"),
            (json!({"wait": {"$between": ["2s", "1s"]}}), "the lower first"),
            (json!({"$repeat": 1u64 << 40, "$of": []}), "lower `$repeat`"),
            (json!({"wiat": "1s"}), "steps[1]: unknown variant `wiat`"),
        ] {
            let error = format!("{:#}", drawn(&json!({"steps": [step]}), 0).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
