//! Cuts a failing scenario down to what the failure needs.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::scenario::{Scenario, Span};

/// The smallest scenario that still `fails`, of those that at most `runs` tries reach.
///
/// It drops steps, faults and manifests, in halves and then one by one, then lowers replica counts and
/// waits, until nothing more can go.
pub fn shrink(scenario: &Scenario, runs: usize, fails: impl FnMut(&Scenario) -> bool) -> Result<Scenario> {
    let mut search = Search { best: serde_json::to_value(scenario)?, runs, fails };
    loop {
        let before = search.best.clone();
        for list in ["steps", "faults", "manifests"] {
            search.thin_out(list);
        }
        for setting in ["profile", "controller"] {
            search.attempt(|scenario| scenario.as_object_mut()?.remove(setting).map(drop));
        }
        for step in 0..search.length("steps") {
            for amount in ["deploy/replicas", "scale/replicas", "repeat/times", "wait"] {
                let pointer = format!("/steps/{step}/{amount}");
                while search.attempt(|scenario| halve(scenario.pointer_mut(&pointer)?)) {}
            }
        }
        if search.best == before {
            return Ok(Scenario::deserialize(search.best)?);
        }
    }
}

struct Search<F> {
    best: Value,
    runs: usize,
    fails: F,
}

impl<F: FnMut(&Scenario) -> bool> Search<F> {
    fn length(&self, list: &str) -> usize {
        self.best[list].as_array().map_or(0, Vec::len)
    }

    /// Keeps a change if it could be made and the scenario still fails.
    fn attempt(&mut self, change: impl FnOnce(&mut Value) -> Option<()>) -> bool {
        let mut candidate = self.best.clone();
        if self.runs == 0 || change(&mut candidate).is_none() {
            return false;
        }
        self.runs -= 1;
        let fails =
            Scenario::deserialize(&candidate).is_ok_and(|it| it.validate().is_ok() && (self.fails)(&it));
        if fails {
            self.best = candidate;
        }
        fails
    }

    /// Works from the end, where steps that come after the failure are.
    fn thin_out(&mut self, list: &str) {
        let mut size = self.length(list).div_ceil(2);
        while size > 0 {
            for end in (1..=self.length(list)).rev().step_by(size) {
                self.attempt(|scenario| {
                    let mut dropped = scenario[list].as_array_mut()?.drain(end.saturating_sub(size)..end);
                    (!dropped.any(|item| provides_nodes(&item))).then_some(())
                });
            }
            size /= 2;
        }
    }
}

/// Dropping a pool or a node class would cause a failure of its own, since pods could no longer run.
fn provides_nodes(manifest: &Value) -> bool {
    manifest["kind"].as_str().is_some_and(|kind| kind == "NodePool" || kind.ends_with("NodeClass"))
}

fn halve(amount: &mut Value) -> Option<()> {
    let half = |whole: u64| (whole > 1).then_some(whole / 2);
    *amount = match amount.as_u64() {
        Some(count) => half(count)?.into(),
        None => Span::millis(half(Span::deserialize(&*amount).ok()?.duration().as_secs())? * 1000)
            .to_string()
            .into(),
    };
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scenario::Step;

    #[test]
    fn keeps_only_what_the_failure_needs() {
        let mut steps = vec![json!({"wait": "1m"}); 30];
        steps.insert(7, json!({"deploy": {"name": "web", "replicas": 40}}));
        steps.insert(21, json!({"controller": "kill"}));
        let manifests = json!([{"kind": "NodePool"}, {"kind": "Service"}]);
        let scenario = Scenario::deserialize(json!({"manifests": manifests, "steps": steps})).unwrap();
        let fails = |scenario: &Scenario| {
            let is_large = |step: &Step| matches!(step, Step::Deploy(web) if web.replicas >= Some(5));
            let mut steps = scenario.steps.iter();
            steps.any(is_large) && steps.any(|step| matches!(step, Step::Controller(_)))
        };

        let shrunk = serde_json::to_value(shrink(&scenario, 200, fails).unwrap()).unwrap();
        assert_eq!(
            shrunk["steps"],
            json!([{"deploy": {"name": "web", "replicas": 5}}, {"controller": "kill"}])
        );
        assert_eq!(shrunk["manifests"], json!([{"kind": "NodePool"}]));
        assert_eq!(shrink(&scenario, 0, fails).unwrap(), scenario);
    }
}
