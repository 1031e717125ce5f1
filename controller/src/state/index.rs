use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use tenon_provider_api::SmolStr;

/// The keys of the objects that share some value, such as the pods on each node.
#[derive(Debug)]
pub struct Index<V>(BTreeMap<V, BTreeSet<SmolStr>>);

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V: Ord + Clone> Index<V> {
    /// Notes that the object `key` went from one value to another.
    pub fn update(&mut self, key: &SmolStr, before: Option<&V>, after: Option<&V>) {
        if before == after {
            return;
        }
        if let Some(value) = before
            && let Some(keys) = self.0.get_mut(value)
            && keys.remove(key)
            && keys.is_empty()
        {
            self.0.remove(value);
        }
        if let Some(value) = after {
            self.0.entry(value.clone()).or_default().insert(key.clone());
        }
    }

    pub fn get<Q: Ord + ?Sized>(&self, value: &Q) -> impl Iterator<Item = &SmolStr> + use<'_, Q, V>
    where
        V: Borrow<Q>,
    {
        self.0.get(value).into_iter().flatten()
    }

    pub fn count(&self, value: &V) -> usize {
        self.0.get(value).map_or(0, BTreeSet::len)
    }
}
