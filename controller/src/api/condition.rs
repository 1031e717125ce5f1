use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_provider_api::{Notice, SmolStr};

use super::keys::condition::READY;
use crate::time::whole_seconds;

/// The reason of a condition that has not been evaluated yet.
const AWAITING: &str = "AwaitingReconciliation";
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: SmolStr,
    pub status: ConditionStatus,
    #[serde(default)]
    pub reason: SmolStr,
    #[serde(default)]
    pub message: String,
    pub last_transition_time: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// An object's conditions. Setting one to what it already is changes nothing, so comparing before
/// and after tells whether a write is needed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.name == name)
    }

    /// When the condition became true, if it is.
    pub fn true_since(&self, name: &str) -> Option<Timestamp> {
        let condition = self.get(name).filter(|condition| condition.status == ConditionStatus::True)?;
        Some(condition.last_transition_time)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.true_since(name).is_some()
    }

    pub fn set(&mut self, name: &str, status: ConditionStatus, reason: &str, message: &str, now: Timestamp) {
        let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        let last_transition_time = whole_seconds(now);
        match self.0.iter_mut().find(|condition| condition.name == name) {
            Some(held) => {
                if held.status != status {
                    held.last_transition_time = last_transition_time;
                }
                (held.status, held.reason, held.message) = (status, reason.into(), message);
            }
            None => self.0.push(Condition {
                name: name.into(),
                status,
                reason: reason.into(),
                message,
                last_transition_time,
                observed_generation: None,
            }),
        }
    }

    pub fn set_true(&mut self, name: &str, now: Timestamp) {
        self.set(name, ConditionStatus::True, name, "", now);
    }

    /// Unknown, because of `cause`.
    pub fn set_waiting(&mut self, name: &str, cause: &Notice, now: Timestamp) {
        self.set(name, ConditionStatus::Unknown, &cause.reason, &cause.message, now);
    }

    /// False if there is a problem, and true otherwise.
    pub fn set_checked(&mut self, name: &str, problem: Option<&Notice>, now: Timestamp) {
        match problem {
            Some(problem) => self.set(name, ConditionStatus::False, &problem.reason, &problem.message, now),
            None => self.set_true(name, now),
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|condition| keep(&condition.name));
    }

    pub fn remove(&mut self, name: &str) {
        self.retain(|held| held != name);
    }

    /// Derives `Ready` from `parts`, and marks every condition as being about `generation`.
    pub fn conclude(&mut self, parts: &[&str], generation: Option<i64>, now: Timestamp) {
        for part in parts {
            if self.get(part).is_none() {
                self.set(part, ConditionStatus::Unknown, AWAITING, "not evaluated yet", now);
            }
        }
        let first = |status| {
            let part = parts.iter().filter_map(|part| self.get(part)).find(|part| part.status == status)?;
            Some((status, format!("{}={status:?}: {}", part.name, part.message)))
        };
        match first(ConditionStatus::False).or_else(|| first(ConditionStatus::Unknown)) {
            Some((ConditionStatus::False, why)) => {
                self.set(READY, ConditionStatus::False, "UnhealthyDependents", &why, now);
            }
            Some((status, why)) => self.set(READY, status, "ReconcilingDependents", &why, now),
            None => self.set_true(READY, now),
        }
        for condition in &mut self.0 {
            condition.observed_generation = generation;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn only_a_change_of_status_is_a_transition() {
        let mut conditions = Conditions::default();
        conditions.set_true("Launched", at(1));
        let before = conditions.clone();
        conditions.set_true("Launched", at(2));
        assert_eq!(conditions, before);
        conditions.set_checked("Launched", Some(&Notice::new("Lost", "gone")), at(3));
        assert_eq!(conditions.get("Launched").unwrap().last_transition_time, at(3));
    }

    #[test]
    fn ready_repeats_the_first_cause() {
        let mut conditions = Conditions::default();
        conditions.set_checked(
            "Subnets",
            Some(&Notice::new("SubnetsNotFound", "nothing is tagged a=b")),
            at(1),
        );
        conditions.conclude(&["Images", "Subnets"], Some(4), at(1));
        let ready = conditions.get(READY).unwrap();
        assert_eq!((ready.status, ready.observed_generation), (ConditionStatus::False, Some(4)));
        assert_eq!(ready.message, "Subnets=False: nothing is tagged a=b");
        assert_eq!(conditions.get("Images").unwrap().reason, AWAITING);
    }
}
