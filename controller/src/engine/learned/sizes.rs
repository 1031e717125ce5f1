//! The CPU, memory, storage and pods that nodes really offer, by node configuration and instance type.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_provider_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};
use tenon_provider_api::{InstanceType, ResolvedClass, Resources, SmolStr};

use super::{KEPT_FOR, Learning, REFRESH_INTERVAL, YOUTH};
use crate::api::keys::{self, condition};
use crate::engine::{Engine, Task};
use crate::state::{Claim, Kind, Node, Owner, runs_on, with_its_slot};
use crate::time::{after, whole_seconds};

pub const MEASURED: [&str; 4] = [CPU, MEMORY, EPHEMERAL_STORAGE, PODS];
/// How long one node's word counts, and how long it is kept for a second node to confirm.
const PROVISIONAL_FOR: Duration = Duration::from_hours(1);
const CONFIRMABLE_FOR: Duration = Duration::from_hours(24);
/// Keeps the ConfigMap well under its limit of one MiB.
const MOST_READINGS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    fingerprint: SmolStr,
    instance_type: SmolStr,
    /// Less what static pods take.
    allocatable: Resources,
    /// DaemonSets that run on such a node although its claim's labels and taints say otherwise.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    surprise_daemons: BTreeSet<SmolStr>,
    /// The one claim that showed it, until a second agrees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    only_witness: Option<SmolStr>,
    seen: Timestamp,
}

impl Reading {
    pub fn believed_until(&self) -> Timestamp {
        after(self.seen, if self.only_witness.is_some() { PROVISIONAL_FOR } else { KEPT_FOR })
    }

    pub fn kept_until(&self) -> Timestamp {
        after(self.seen, if self.only_witness.is_some() { CONFIRMABLE_FOR } else { KEPT_FOR })
    }

    fn is_about_the_same(&self, other: &Self) -> bool {
        (&self.fingerprint, &self.instance_type) == (&other.fingerprint, &other.instance_type)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let close = |name| {
            self.allocatable.get(name).abs_diff(other.allocatable.get(name))
                <= self.allocatable.get(name).unsigned_abs() / 100
        };
        self.is_about_the_same(other)
            && self.surprise_daemons == other.surprise_daemons
            && MEASURED.into_iter().all(close)
    }
}

impl Learning {
    /// Returns whether plans may change.
    fn add(&mut self, mut reading: Reading) -> bool {
        let witness = reading.only_witness.clone();
        if let Some(held) = self.sizes.iter_mut().find(|held| held.agrees_with(&reading)) {
            let lower =
                MEASURED.map(|name| (name, held.allocatable.get(name).min(reading.allocatable.get(name))));
            reading.allocatable = lower.into_iter().collect();
            let shrank = reading.allocatable != held.allocatable;
            if held.only_witness != witness {
                reading.only_witness = None;
            }
            if shrank
                || held.only_witness != reading.only_witness
                || after(held.seen, REFRESH_INTERVAL) < reading.seen
            {
                let confirmed = reading.only_witness.is_none().then(|| reading.clone());
                *held = reading;
                self.unsaved = true;
                // Two nodes that agree overrule the two before them.
                if let Some(new) = confirmed {
                    self.sizes.retain(|old| {
                        *old == new || old.only_witness.is_some() || !old.is_about_the_same(&new)
                    });
                }
                return true;
            }
            return false;
        }
        self.sizes.retain(|held| held.only_witness != witness);
        if self.sizes.len() >= MOST_READINGS {
            self.sizes.sort_by_key(Reading::kept_until);
            self.sizes.remove(0);
        }
        self.sizes.push(reading);
        self.unsaved = true;
        true
    }
}

impl Engine {
    pub(super) fn learn_size(&mut self, claim: &Claim, node: &Node) {
        let young = claim
            .status
            .conditions
            .true_since(condition::REGISTERED)
            .is_some_and(|at| after(at, YOUTH) > self.now);
        let (Some(fingerprint), Some(expected)) =
            (claim.meta.annotation(keys::NODE_FINGERPRINT), self.type_of(claim))
        else {
            return;
        };
        if !young
            || !node.is_ready()
            || MEASURED
                .iter()
                .any(|name| node.allocatable.get(name) <= 0 && expected.allocatable.get(name) > 0)
        {
            return;
        }
        let mut room = node.allocatable.clone();
        for pod in self.cluster.pods_on(&node.meta.name).filter(|pod| pod.owner == Owner::Node) {
            room -= &with_its_slot(&pod.shape().requests);
        }
        let taints = &claim.spec.node.taints;
        let mut foreseen = claim.meta.labels.clone();
        foreseen.extend(
            node.meta
                .labels
                .iter()
                .filter(|(key, _)| self.is_foreseeable(key))
                .map(|(key, value)| (key.clone(), value.clone())),
        );
        let surprises = self.cluster.daemons.iter().filter(|(_, daemon)| {
            runs_on(daemon, &node.meta.labels, taints) && !runs_on(daemon, &foreseen, taints)
        });
        let reading = Reading {
            fingerprint: fingerprint.into(),
            instance_type: expected.name.clone(),
            allocatable: MEASURED.into_iter().map(|name| (name, room.get(name))).collect(),
            surprise_daemons: surprises.map(|(key, _)| key.clone()).collect(),
            only_witness: Some(claim.meta.name.clone()),
            seen: whole_seconds(self.now),
        };
        let (real, daemons) = (self.room_for_pods(&reading), reading.surprise_daemons.clone());
        if !self.learned.add(reading) {
            return;
        }
        let short = |name: &&str| {
            real.get(name) < expected.allocatable.get(name) - expected.allocatable.get(name) / 100
        };
        let part = |of: &Resources| {
            MEASURED.into_iter().filter(short).map(|name| (name, of.get(name))).collect::<Resources>()
        };
        if MEASURED.iter().any(short) {
            let mut message = format!(
                "This {} offers {}, not the expected {}",
                expected.name,
                part(&real),
                part(&expected.allocatable)
            );
            if !daemons.is_empty() {
                message += &format!(
                    ", after DaemonSets that were not expected on it ({})",
                    Vec::from_iter(daemons).join(", ")
                );
            }
            self.warn(
                Kind::NodeClaim,
                &claim.meta,
                "FailedConsistencyCheck",
                &(message + ". Later plans use what was learned"),
            );
        }
        self.agenda.wake(Task::Learn);
        self.catalogs_changed();
    }

    /// Whether the planner knows that a new node will have this label, although its claim may not.
    fn is_foreseeable(&self, key: &SmolStr) -> bool {
        use tenon_provider_api::labels::{HOSTNAME, INITIALIZED, REGISTERED};
        [HOSTNAME, REGISTERED, INITIALIZED].contains(&key.as_str())
            || self.provider.label_aliases.contains_key(key)
    }

    fn room_for_pods(&self, reading: &Reading) -> Resources {
        let mut room = reading.allocatable.clone();
        for daemon in reading.surprise_daemons.iter().filter_map(|key| self.cluster.daemons.get(key)) {
            room -= &with_its_slot(&daemon.requests);
        }
        room
    }

    /// A type that has been seen gets its lowest reading. Any other is taken to fall short as the
    /// seen ones did, or the next type in the list would repeat the mistake.
    pub(in crate::engine) fn apply_learned_sizes(
        &self,
        class: &ResolvedClass,
        types: &mut [Arc<InstanceType>],
    ) {
        let mut seen: BTreeMap<&SmolStr, [i64; 4]> = BTreeMap::new();
        let believed = self.learned.sizes.iter().filter(|reading| reading.believed_until() > self.now);
        for reading in believed.filter(|reading| reading.fingerprint == class.node_fingerprint) {
            let room = self.room_for_pods(reading);
            let lowest = seen.entry(&reading.instance_type).or_insert([i64::MAX; 4]);
            *lowest = std::array::from_fn(|index| lowest[index].min(room.get(MEASURED[index])));
        }
        let measured =
            |instance_type: &InstanceType| MEASURED.map(|name| instance_type.allocatable.get(name));
        let witnesses: Vec<_> =
            types.iter().filter_map(|held| Some((measured(held), *seen.get(&held.name)?))).collect();
        for instance_type in types.iter_mut().filter(|_| !witnesses.is_empty()) {
            let estimate = measured(instance_type);
            let inferred = |index: usize| {
                let shortfalls = witnesses.iter().map(|(expected, real)| {
                    let scale = (estimate[index] as f64 / expected[index].max(1) as f64).min(1.0);
                    ((expected[index] - real[index]).max(0) as f64 * scale) as i64
                });
                estimate[index] - shortfalls.max().unwrap_or(0)
            };
            let room =
                seen.get(&instance_type.name).copied().unwrap_or_else(|| std::array::from_fn(inferred));
            if room != estimate {
                let allocatable = &mut Arc::make_mut(instance_type).allocatable;
                MEASURED
                    .into_iter()
                    .zip(room)
                    .for_each(|(name, amount)| allocatable.set(name, amount.max(0)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(witness: &str, memory: i64) -> Reading {
        Reading {
            fingerprint: "image-1".into(),
            instance_type: "large".into(),
            allocatable: MEASURED
                .into_iter()
                .map(|name| (name, if name == MEMORY { memory } else { 10 }))
                .collect(),
            surprise_daemons: BTreeSet::new(),
            only_witness: Some(witness.into()),
            seen: Timestamp::UNIX_EPOCH,
        }
    }

    #[test]
    fn one_node_is_provisional_however_often_it_reports_and_a_second_confirms() {
        let mut learning = Learning::default();
        assert!(learning.add(reading("a", 1000)));
        assert!(!learning.add(reading("a", 1000)));
        assert_eq!(learning.sizes[0].believed_until(), after(Timestamp::UNIX_EPOCH, PROVISIONAL_FOR));
        assert!(learning.add(reading("b", 995)));
        assert_eq!(learning.sizes, [Reading { only_witness: None, ..reading("b", 995) }]);
    }

    #[test]
    fn one_odd_node_does_not_displace_a_confirmed_reading() {
        let mut learning = Learning::default();
        for (witness, memory) in [("a", 1000), ("b", 1000), ("odd", 500)] {
            learning.add(reading(witness, memory));
        }
        learning.sizes.retain(|held| held.believed_until() > after(Timestamp::UNIX_EPOCH, PROVISIONAL_FOR));
        assert_eq!(learning.sizes, [Reading { only_witness: None, ..reading("a", 1000) }]);
    }

    #[test]
    fn the_first_stored_format_still_opens() {
        let stored = r#"[{"fingerprint":"image-1","instanceType":"large","onlyWitness":"a","seen":"1970-01-01T00:00:00Z",
            "allocatable":{"cpu":"10m","ephemeral-storage":"10","memory":"1Ki","pods":"10"},"surpriseDaemons":["ops/agent"]}]"#;
        let expected = Reading { surprise_daemons: ["ops/agent".into()].into(), ..reading("a", 1024) };
        assert_eq!(serde_json::from_str::<Vec<Reading>>(stored).unwrap(), [expected]);
    }
}
