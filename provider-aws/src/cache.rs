//! Two ways to remember what AWS said: [`Cache`] for quick lookups, [`Refreshed`] for slow ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::api::CallError;

/// How long to remember a failure, or an answer that a user is about to put right.
pub const BRIEFLY: Duration = Duration::from_secs(1);

/// An answer, and how long it is good for.
pub type Answer<V> = Result<(V, Duration), CallError>;

type Slot<V> = Arc<tokio::sync::Mutex<Option<(Result<V, CallError>, Instant)>>>;

/// Answers by key. Callers that ask for one key at once share one lookup.
pub struct Cache<V> {
    slots: Mutex<BTreeMap<String, Slot<V>>>,
}

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self { slots: Mutex::default() }
    }
}

impl<V: Clone> Cache<V> {
    /// The remembered answer, or else that of `lookup`, which is otherwise never polled.
    pub async fn get(&self, key: &str, lookup: BoxFuture<'_, Answer<V>>) -> Result<V, CallError> {
        let slot = {
            let mut slots = self.slots.lock();
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_current(slot));
            Arc::clone(slots.entry(key.to_owned()).or_default())
        };
        let mut held = slot.lock().await;
        if let Some((answer, _)) = held.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return answer.clone();
        }
        let (answer, lifetime) = match lookup.await {
            Ok((value, lifetime)) => (Ok(value), lifetime),
            Err(error) => (Err(error), BRIEFLY),
        };
        *held = Some((answer.clone(), Instant::now() + lifetime));
        answer
    }

    pub fn forget(&self, key: &str) {
        self.slots.lock().remove(key);
    }

    pub fn clear(&self) {
        self.slots.lock().clear();
    }
}

fn is_current<V>(slot: &Slot<V>) -> bool {
    slot.try_lock().is_ok_and(|held| held.as_ref().is_some_and(|(_, until)| Instant::now() < *until))
}

/// A value that is loaded in a task of its own, so that a caller who gives up loses no progress,
/// and that stays in use while its successor loads or fails to.
pub struct Refreshed<T> {
    held: Arc<Mutex<Option<Held<T>>>>,
    loading: Mutex<Option<Loading<T>>>,
}

type Loading<T> = Shared<BoxFuture<'static, Result<T, CallError>>>;

pub struct Held<T> {
    pub value: T,
    pub refresh_at: Instant,
    pub expires_at: Option<Instant>,
}

impl<T> Held<T> {
    pub fn refreshed_after(value: T, interval: Duration) -> Self {
        Self { value, refresh_at: Instant::now() + interval, expires_at: None }
    }
}

impl<T> Default for Refreshed<T> {
    fn default() -> Self {
        Self { held: Arc::default(), loading: Mutex::default() }
    }
}

impl<T: Clone + Send + Sync + 'static> Refreshed<T> {
    const RETRY: Duration = Duration::from_secs(30);

    pub fn peek(&self) -> Option<T> {
        let held = self.held.lock();
        let usable = held.as_ref().filter(|held| held.expires_at.is_none_or(|end| Instant::now() < end));
        usable.map(|held| held.value.clone())
    }

    /// Waits for `load` only when there is no usable value.
    pub async fn get(
        &self,
        load: impl FnOnce() -> BoxFuture<'static, Result<Held<T>, CallError>>,
    ) -> Result<T, CallError> {
        let usable = self.peek();
        let due = self.held.lock().as_ref().is_none_or(|held| held.refresh_at <= Instant::now());
        if let Some(value) = usable.as_ref().filter(|_| !due) {
            return Ok(value.clone());
        }
        let loading = {
            let mut loading = self.loading.lock();
            loading.take_if(|task| task.clone().now_or_never().is_some());
            loading.get_or_insert_with(|| self.spawn(load())).clone()
        };
        match usable {
            Some(value) => Ok(value),
            None => loading.await,
        }
    }

    /// Makes the next `get` wait for a new value.
    pub fn discard(&self) {
        *self.held.lock() = None;
    }

    fn spawn(&self, load: BoxFuture<'static, Result<Held<T>, CallError>>) -> Loading<T> {
        let held = Arc::clone(&self.held);
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let loaded = load.await;
            let mut held = held.lock();
            match loaded {
                Ok(new) => Ok(held.insert(new).value.clone()),
                Err(error) => {
                    if let Some(old) = held.as_mut() {
                        tracing::warn!("a refresh failed, so the last answer stays in use: {error}");
                        old.refresh_at = Instant::now() + Self::RETRY;
                    }
                    Err(error)
                }
            }
        }));
        task.map(|joined| joined.unwrap_or_else(|error| Err(CallError::internal(&error)))).boxed().shared()
    }
}
