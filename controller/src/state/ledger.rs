//! Orders what watches and the replies to writes say of each object, so that an old report never
//! undoes a newer one.

use std::collections::BTreeMap;
use std::mem;

use tenon_provider_api::SmolStr;

/// The resource versions of one kind. The API server's versions of one kind are ordered as numbers.
#[derive(Debug, Default)]
pub struct Ledger {
    live: BTreeMap<SmolStr, Entry>,
    /// Deleted objects, in two generations. A reply can arrive after the news of the deletion.
    tombstones: [BTreeMap<SmolStr, u64>; 2],
    pub listed: bool,
}

#[derive(Debug)]
struct Entry {
    version: u64,
    /// Not heard of since the current relist began.
    doubtful: bool,
}

impl Ledger {
    pub fn version(&self, key: &str) -> Option<u64> {
        self.live.get(key).map(|entry| entry.version)
    }

    /// Notes a report, and tells whether it is news.
    pub fn admit(&mut self, key: &SmolStr, version: Option<u64>, exists: bool) -> bool {
        let Some(version) = version else { return true };
        let outdated = match self.live.get(key) {
            // A relist is believed even if versions went back, as after etcd is restored.
            Some(held) if held.doubtful => false,
            Some(held) => version < held.version || exists && version == held.version,
            None => self.tombstones.iter().any(|dead| dead.get(key).is_some_and(|last| version <= *last)),
        };
        if outdated {
            return false;
        }
        if exists {
            self.live.insert(key.clone(), Entry { version, doubtful: false });
        } else {
            self.live.remove(key);
            self.tombstones[0].insert(key.clone(), version);
        }
        true
    }

    pub fn begin_list(&mut self) {
        self.live.values_mut().for_each(|entry| entry.doubtful = true);
    }

    /// The objects that the list did not hold, with their last versions.
    pub fn end_list(&mut self) -> Vec<(SmolStr, u64)> {
        self.listed = true;
        let missing = self.live.iter().filter(|(_, entry)| entry.doubtful);
        missing.map(|(key, entry)| (key.clone(), entry.version)).collect()
    }

    /// Forgets the older tombstones. Calls must be further apart than a request can last.
    pub fn tidy(&mut self) {
        self.tombstones[1] = mem::take(&mut self.tombstones[0]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: SmolStr = SmolStr::new_static("claim");

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let mut ledger = Ledger::default();
        assert!(ledger.admit(&KEY, Some(8), false));
        assert!(!ledger.admit(&KEY, Some(7), true));
        assert!(ledger.admit(&KEY, Some(9), true), "the name may be used again");
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        let mut ledger = Ledger::default();
        assert!(ledger.admit(&KEY, Some(8), true));
        assert!(!ledger.admit(&KEY, Some(7), true));
        assert!(!ledger.admit(&KEY, Some(7), false));
        assert_eq!(ledger.version(&KEY), Some(8));
    }

    #[test]
    fn a_relist_drops_only_what_nobody_mentioned() {
        let mut ledger = Ledger::default();
        for key in ["listed", "missing"] {
            ledger.admit(&key.into(), Some(5), true);
        }
        ledger.begin_list();
        ledger.admit(&"listed".into(), Some(5), true);
        ledger.admit(&"created".into(), Some(6), true);
        assert_eq!(ledger.end_list(), [("missing".into(), 5)]);
    }
}
