//! Labels whose values the planner picks: a pool's custom keys, and its class's label choices.

use std::collections::BTreeMap;

use itertools::Itertools;
use tenon_provider_api::{Labels, Operator, Requirement, SmolStr, labels};

use crate::classes::Classes;
use crate::{Pool, Vocabulary};

/// The most labellings that one pool gets from spreading over its custom keys.
const MOST_LABELLINGS: usize = 512;

pub(super) struct CustomLabels<'a> {
    pool: &'a Pool,
    keys: BTreeMap<&'a str, Key<'a>>,
}

#[derive(Default)]
struct Key<'a> {
    requirements: Vec<&'a Requirement>,
    /// The provider's values, if it is a label choice.
    choices: Option<&'a [SmolStr]>,
}

/// A value for some keys, where `None` leaves the label off.
type Picks<'a> = BTreeMap<&'a str, Option<SmolStr>>;

impl Key<'_> {
    /// The values that the pool and `asked` allow, best first.
    fn values(&self, asked: &[&Requirement]) -> Vec<Option<SmolStr>> {
        let requirements = || self.requirements.iter().chain(asked);
        let candidates: Vec<Option<SmolStr>> = match self.choices {
            Some(choices) => choices.iter().cloned().map(Some).collect(),
            None => {
                let listed = requirements()
                    .filter(|it| it.operator == Operator::In)
                    .flat_map(|it| it.values.iter().cloned());
                // An open requirement gets a number: at its bound, or one that it does not list.
                let bounds =
                    requirements().flat_map(|it| &it.values).filter_map(|value| value.parse::<i64>().ok());
                let numbers = [0]
                    .into_iter()
                    .chain(bounds)
                    .flat_map(|it| [it, it.saturating_add(1), it.saturating_sub(1)]);
                let numbers = numbers.filter(|number| *number >= 0).map(|number| number.to_string().into());
                [None].into_iter().chain(listed.chain(numbers).map(Some)).collect()
            }
        };
        candidates
            .into_iter()
            .filter(|value| requirements().all(|it| it.allows(value.as_deref())))
            .unique()
            .collect()
    }
}

impl<'a> CustomLabels<'a> {
    pub fn of(pool: &'a Pool, vocabulary: &Vocabulary) -> Self {
        let mut keys: BTreeMap<&str, Key> = BTreeMap::new();
        for choice in pool.catalog.iter().flat_map(|catalog| &catalog.label_choices) {
            keys.entry(&choice.key).or_default().choices = Some(&choice.values);
        }
        for requirement in &pool.requirements {
            let key = requirement.key.as_str();
            if keys.contains_key(key) || !vocabulary.well_known.contains(vocabulary.canonical(key)) {
                keys.entry(key).or_default().requirements.push(requirement);
            }
        }
        keys.retain(|key, _| !pool.labels.contains_key(*key));
        Self { pool, keys }
    }

    /// The values that the pool names for a custom key.
    pub fn offered(&self, key: &str) -> Option<Vec<SmolStr>> {
        Some(self.keys.get(key)?.values(&[]).into_iter().flatten().collect())
    }

    /// The labels of a claim that has these requirements.
    pub fn for_claim(&self, requirements: &[Requirement]) -> Labels {
        let first = |(key, values): (&'a str, Vec<_>)| Some((key, values.into_iter().next()?));
        self.complete(&self.allowed(requirements.iter()).into_iter().filter_map(first).collect())
    }

    /// A few labellings, among which each class finds one that it accepts if the pool allows any.
    pub fn for_classes(&self, classes: &Classes) -> Vec<Labels> {
        let mut labellings = vec![Picks::new()];
        if self.keys.is_empty() {
            return vec![self.complete(&labellings[0])];
        }
        let mut topology_values: BTreeMap<&str, Vec<Option<SmolStr>>> = BTreeMap::new();
        for (name, key) in self.keys.iter().filter(|(name, _)| classes.keys.contains(**name)) {
            topology_values.insert(name, key.values(&[]));
        }
        let wanted = classes.all[classes.daemons..].iter().map(|class| class.reach).unique();
        for reach in wanted.filter_map(|reach| classes.reaches.get_index(reach)) {
            for term in 0..reach.term_count() {
                let mut allowed = self.allowed(reach.requirements(term));
                if allowed.values().any(Vec::is_empty) {
                    continue;
                }
                for (key, values) in &mut topology_values {
                    values.extend(allowed.remove(key).into_iter().flatten());
                }
                let suits = |picks: &Picks| {
                    allowed.iter().all(|(key, values)| picks.get(key).is_none_or(|it| values.contains(it)))
                };
                let at = labellings.iter().position(suits).unwrap_or_else(|| {
                    labellings.push(Picks::new());
                    labellings.len() - 1
                });
                for (key, values) in allowed {
                    labellings[at].entry(key).or_insert_with(|| values[0].clone());
                }
            }
        }
        for (key, values) in topology_values.into_iter().filter(|(_, values)| !values.is_empty()) {
            let most = MOST_LABELLINGS.max(labellings.len());
            let with = |(value, mut picks): (Option<SmolStr>, Picks<'a>)| {
                picks.insert(key, value);
                picks
            };
            labellings =
                values.into_iter().unique().cartesian_product(labellings).map(with).take(most).collect();
        }
        labellings.iter().map(|picks| self.complete(picks)).collect()
    }

    /// For each custom key that `requirements` name, the values that they and the pool allow.
    fn allowed<'r>(
        &self,
        requirements: impl Iterator<Item = &'r Requirement> + Clone,
    ) -> BTreeMap<&'a str, Vec<Option<SmolStr>>> {
        let values = |(name, key): (&&'a str, &Key)| {
            let asked = requirements.clone().filter(|requirement| requirement.key == *name).collect_vec();
            (!asked.is_empty()).then(|| (*name, key.values(&asked)))
        };
        self.keys.iter().filter_map(values).collect()
    }

    fn complete(&self, picks: &Picks) -> Labels {
        let mut labels = self.pool.labels.clone();
        labels.insert(labels::NODE_POOL.into(), self.pool.name.clone());
        for (name, key) in &self.keys {
            let value = picks.get(name).cloned().or_else(|| key.values(&[]).into_iter().next()).flatten();
            labels.extend(value.map(|value| (SmolStr::new(name), value)));
        }
        labels
    }
}
