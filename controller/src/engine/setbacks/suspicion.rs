//! Telling from some offerings that failed, and some that worked, which others would fail.
//!
//! Offerings are known by their labels. Those that have every label which the failures share are
//! suspected. If one of those works, the label that best tells it from the failures narrows that down.

use std::collections::{BTreeMap, BTreeSet};

use tenon_provider_api::{Labels, SmolStr};

#[derive(Default)]
pub struct Suspicion {
    failed: BTreeSet<Labels>,
    /// For each label that decides, the values that are suspected.
    scope: BTreeMap<SmolStr, BTreeSet<SmolStr>>,
}

impl Suspicion {
    pub fn add_failure(&mut self, labels: Labels) {
        self.failed.insert(labels);
    }

    pub fn has_failed(&self, labels: &Labels) -> bool {
        self.failed.contains(labels)
    }

    pub fn is_empty(&self) -> bool {
        self.failed.is_empty()
    }

    pub fn covers<'a>(&self, label: impl Fn(&str) -> Option<&'a SmolStr>) -> bool {
        !self.failed.is_empty()
            && self.scope.iter().all(|(key, values)| label(key).is_some_and(|value| values.contains(value)))
    }

    /// Works the scope out anew, so that it leaves out what has worked. Returns whether it changed.
    pub fn infer<'a>(&mut self, worked: impl IntoIterator<Item = &'a Labels>) -> bool {
        let shared = self.values().into_iter().filter(|(_, values)| values.len() == 1).collect();
        let before = std::mem::replace(&mut self.scope, shared);
        worked.into_iter().for_each(|labels| _ = self.leave_out(labels));
        self.scope != before
    }

    /// Takes in a success, and returns whether it was suspected. If no label tells it from the
    /// failures, whatever caused them is over.
    pub fn leave_out(&mut self, worked: &Labels) -> bool {
        if !self.covers(|key| worked.get(key)) {
            return false;
        }
        let telling = self
            .values()
            .into_iter()
            .filter(|(key, values)| worked.get(key).is_none_or(|it| !values.contains(it)));
        match telling.min_by_key(|(_, values)| values.len()) {
            Some((key, values)) => _ = self.scope.insert(key, values),
            None => *self = Self::default(),
        }
        true
    }

    /// The values among the failures of each label that they all have.
    fn values(&self) -> BTreeMap<SmolStr, BTreeSet<SmolStr>> {
        let of_all =
            |key: &SmolStr| self.failed.iter().map(|labels| labels.get(key).cloned()).collect::<Option<_>>();
        let keys = self.failed.first().into_iter().flat_map(Labels::keys);
        keys.filter_map(|key| Some((key.clone(), of_all(key)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, iproduct};
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use tenon_provider_api::labels::from_pairs;

    use super::*;

    /// `c1` is size 1 of the family c.
    fn labels(name: &str) -> Labels {
        from_pairs([("type", name), ("family", &name[..1]), ("size", &name[1..])])
    }

    fn suspected(failed: &[&str], worked: &[&str]) -> String {
        let mut suspicion = Suspicion::default();
        failed.iter().for_each(|name| suspicion.add_failure(labels(name)));
        suspicion.infer(&worked.iter().map(|name| labels(name)).collect_vec());
        let all = iproduct!(["c", "m", "r"], 1..=3).map(|(family, size)| format!("{family}{size}"));
        let is_covered = |name: &String| {
            let labels = labels(name);
            suspicion.covers(|key| labels.get(key))
        };
        all.filter(is_covered).join(" ")
    }

    #[test]
    fn what_the_failures_share_is_suspected() {
        assert_eq!(suspected(&[], &[]), "");
        assert_eq!(suspected(&["c1"], &[]), "c1");
        assert_eq!(suspected(&["c1", "c2"], &[]), "c1 c2 c3");
        assert_eq!(suspected(&["c3", "m3"], &[]), "c3 m3 r3");
        assert_eq!(suspected(&["c1", "m2"], &[]), "c1 c2 c3 m1 m2 m3 r1 r2 r3");
    }

    #[test]
    fn no_success_stays_suspected_and_every_failure_does_unless_all_are_cleared() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..2000 {
            let mut draw = |most: usize| {
                let count = random.random_range(0..=most);
                let name = |_| {
                    format!("{}{}", ["c", "m", "r"][random.random_range(0..3)], random.random_range(1..=3))
                };
                (0..count).map(name).collect_vec()
            };
            let (failed, worked) = (draw(4), draw(2));
            let [failed, worked] =
                [&failed, &worked].map(|names| names.iter().map(String::as_str).collect_vec());
            let suspected = suspected(&failed, &worked);
            assert!(!worked.iter().any(|name| suspected.contains(name)), "{failed:?} {worked:?}");
            let is_cleared = worked.iter().any(|name| failed.contains(name));
            assert!(
                failed.iter().all(|name| suspected.contains(name) != is_cleared),
                "{failed:?} {worked:?}"
            );
        }
    }

    #[test]
    fn a_success_narrows_the_suspicion_or_ends_it() {
        assert_eq!(suspected(&["c1", "m2"], &["r1"]), "c1 c2 c3 m1 m2 m3");
        assert_eq!(suspected(&["c1", "c2"], &["m1"]), "c1 c2 c3");
        assert_eq!(suspected(&["c1", "m2"], &["m2"]), "");
    }
}
