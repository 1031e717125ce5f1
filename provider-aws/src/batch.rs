//! Merges concurrent requests about single things into one call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep_until};

/// How long a lone request waits for company.
const WINDOW: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Limits {
    pub size: usize,
    /// The least time between batches that are not full, which bounds the rate of calls under load.
    pub spacing: Duration,
}

pub type Results<V> = BTreeMap<SmolStr, V>;
type Run<V> = dyn Fn(Vec<String>) -> BoxFuture<'static, Results<V>> + Send + Sync;
/// Emptied when the batch starts, after which nobody may join.
type Members = Arc<Mutex<Option<BTreeSet<String>>>>;

/// A batch is driven by those who wait for it, so it ends when the last of them gives up.
pub struct Batcher<V> {
    limits: Limits,
    run: Arc<Run<V>>,
    newest: Mutex<Option<Batch<V>>>,
}

struct Batch<V> {
    members: Members,
    starts_at: Instant,
    results: Option<WeakShared<BoxFuture<'static, Arc<Results<V>>>>>,
}

impl<V: Clone + Send + Sync + 'static> Batcher<V> {
    pub fn new(
        limits: Limits,
        run: impl Fn(Vec<String>) -> BoxFuture<'static, Results<V>> + Send + Sync + 'static,
    ) -> Self {
        Self { limits, run: Arc::new(run), newest: Mutex::default() }
    }

    /// What the batch that holds `id` said of it, if anything.
    pub async fn ask(&self, id: &str) -> Option<V> {
        let results = {
            let mut newest = self.newest.lock();
            let joined = newest.as_ref().and_then(|batch| {
                let results = batch.results.as_ref()?.upgrade()?;
                batch
                    .members
                    .lock()
                    .as_mut()
                    .filter(|ids| ids.len() < self.limits.size)?
                    .insert(id.to_owned());
                Some(results)
            });
            joined.unwrap_or_else(|| {
                let now = Instant::now();
                let spaced = newest.as_ref().map_or(now, |last| {
                    if last.starts_at > now { last.starts_at } else { last.starts_at + self.limits.spacing }
                });
                let starts_at = spaced.max(now + WINDOW);
                let members = Members::new(Mutex::new(Some([id.to_owned()].into())));
                let (run, ids) = (Arc::clone(&self.run), Arc::clone(&members));
                let results = async move {
                    sleep_until(starts_at).await;
                    let ids = ids.lock().take().into_iter().flatten().collect();
                    Arc::new(run(ids).await)
                };
                let results = results.boxed().shared();
                *newest = Some(Batch { members, starts_at, results: results.downgrade() });
                results
            })
        };
        results.await.get(id).cloned()
    }
}
