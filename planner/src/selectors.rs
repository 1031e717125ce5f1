//! The pod selectors of a snapshot, indexed so that a pod meets only those that might match it.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_provider_api::{Labels, Operator, Requirement, SmolStr};

use crate::{Interner, Pod, PodSelector, Snapshot};

/// The label that the API server puts on every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

#[derive(Default)]
pub(crate) struct Selectors {
    all: Interner<PodSelector>,
    /// Each selector stands under the values of one label that it requires, or in `unindexed`.
    by_label: FxHashMap<(SmolStr, SmolStr), Vec<usize>>,
    unindexed: Vec<usize>,
    keys: FxHashSet<SmolStr>,
}

impl Selectors {
    pub fn intern(&mut self, selector: &PodSelector) {
        if self.all.contains(selector) {
            return;
        }
        let id = self.all.insert_full(selector.clone()).0;
        self.keys.extend(selector.labels.iter().map(|requirement| requirement.key.clone()));
        let entries = |requirement: &Requirement| {
            let key = requirement.key.clone();
            requirement.values.clone().into_iter().map(move |value| (key.clone(), value))
        };
        let crowding = |requirement: &&Requirement| -> usize {
            entries(requirement).filter_map(|entry| self.by_label.get(&entry)).map(Vec::len).sum()
        };
        match selector.labels.iter().filter(|it| it.operator == Operator::In).min_by_key(crowding) {
            Some(requirement) => {
                entries(requirement).for_each(|entry| self.by_label.entry(entry).or_default().push(id))
            }
            None => self.unindexed.push(id),
        }
    }

    pub fn id(&self, selector: &PodSelector) -> usize {
        self.all.get_index_of(selector).expect("selectors are interned before classes are made")
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn read_any(&self, labels: &Labels) -> bool {
        labels.keys().any(|key| self.keys.contains(key))
    }

    /// The selectors that match a pod, in order.
    pub fn matching(&self, pod: &Pod, snapshot: &Snapshot) -> Vec<usize> {
        let namespace = &pod.shape.namespace;
        let namespace_label = |key: &str| match key {
            NAMESPACE_NAME => Some(namespace.as_str()),
            _ => snapshot.namespace_labels.get(namespace)?.get(key).map(SmolStr::as_str),
        };
        let matches = |id: &usize| {
            let selector = &self.all[*id];
            let selects_namespace =
                |labels: &Vec<Requirement>| labels.iter().all(|it| it.allows(namespace_label(&it.key)));
            (selector.namespaces.contains(namespace)
                || selector.namespace_labels.as_ref().is_some_and(selects_namespace))
                && selector.labels.iter().all(|it| it.allows(pod.label(&it.key)))
        };
        let labels = pod.shape.labels.iter().chain(pod.own_labels.iter().flat_map(|labels| labels.iter()));
        let indexed = labels.filter_map(|(key, value)| self.by_label.get(&(key.clone(), value.clone())));
        let mut matching: Vec<usize> =
            indexed.flatten().chain(&self.unindexed).copied().filter(matches).collect();
        matching.sort_unstable();
        matching.dedup();
        matching
    }
}
