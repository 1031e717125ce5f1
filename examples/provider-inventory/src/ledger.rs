//! What became of each launch token. A rack remembers nothing, so this is what makes a launch
//! idempotent, and what tells our machines from those that someone else switched on.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_provider_api::{ErrorKind, LaunchToken, ProviderError};

pub type Entries = BTreeMap<LaunchToken, Entry>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub phase: Phase,
    /// Empty, as its type is, when none was free.
    pub machine: String,
    pub machine_type: String,
    pub image: String,
    pub recorded_at: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Reserved,
    On,
    Stopping,
    Released,
    SoldOut,
    /// The machine would not start, for this reason, and is off.
    Failed(String),
}

impl Entry {
    pub fn holds_machine(&self) -> bool {
        matches!(self.phase, Phase::Reserved | Phase::On | Phase::Stopping)
    }
}

pub struct Ledger {
    pub folder: PathBuf,
}

impl Ledger {
    /// Reads or changes the entries as one step, which other processes and crashes cannot split.
    pub fn with<T>(&self, change: impl FnOnce(&mut Entries) -> T) -> Result<T, ProviderError> {
        let transact = || {
            let lock = File::create(self.folder.join("ledger.lock"))?;
            lock.lock()?;
            let (path, draft) = (self.folder.join("ledger.json"), self.folder.join("ledger.draft"));
            let before =
                if path.try_exists()? { serde_json::from_slice(&fs::read(&path)?)? } else { Entries::new() };
            let mut entries = before.clone();
            let result = change(&mut entries);
            if entries != before {
                let mut file = File::create(&draft)?;
                file.write_all(&serde_json::to_vec_pretty(&entries)?)?;
                file.sync_all()?;
                fs::rename(draft, path)?;
                File::open(&self.folder)?.sync_all()?;
            }
            Ok(result)
        };
        transact().map_err(|error| self.failed(&error))
    }

    pub fn get(&self, token: &LaunchToken) -> Result<Option<Entry>, ProviderError> {
        self.with(|entries| entries.get(token).cloned())
    }

    pub fn set_phase(&self, token: &LaunchToken, phase: Phase) -> Result<(), ProviderError> {
        self.with(|entries| entries.get_mut(token).into_iter().for_each(|entry| entry.phase = phase.clone()))
    }

    /// Keeps other calls from switching `machine` until the file is dropped.
    pub async fn hold(&self, machine: &str) -> Result<File, ProviderError> {
        let file =
            File::create(self.folder.join(format!("machine-{machine}.lock"))).map_err(|e| self.failed(&e))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await
                }
                Err(TryLockError::Error(error)) => return Err(self.failed(&error)),
            }
        }
    }

    fn failed(&self, error: &io::Error) -> ProviderError {
        ProviderError::new(ErrorKind::Transient, format!("the ledger in {}: {error}", self.folder.display()))
    }
}
