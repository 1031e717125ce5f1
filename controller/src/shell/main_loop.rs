//! The one place where the engine meets the outside: messages in, effects out.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tenon_provider_api::Clock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::executor::Executor;
use super::health::Cloud;
use super::recorder::Recorder;
use super::watch::Watched;
use crate::engine::{Engine, Failure, Job, ProcessState, Reply, Task};
use crate::state::{Kind, Observation};
use crate::time::between;

/// Asks for the metrics, in pieces: a large cluster's are too long to copy into one.
pub type Scrape = oneshot::Sender<Vec<String>>;

pub struct MainLoop {
    pub engine: Engine,
    pub executor: Arc<Executor>,
    pub clock: Clock,
    pub watched: mpsc::Receiver<Watched>,
    pub scrapes: mpsc::Receiver<Scrape>,
    pub recorder: Recorder,
}

/// What exists only while this process leads. Dropping it cancels every effect.
struct Reign {
    began: Instant,
    effects: JoinSet<(Task, Result<Reply, Failure>)>,
}

async fn until(alarm: Option<Instant>) {
    match alarm {
        Some(alarm) => sleep_until(alarm).await,
        None => pending().await,
    }
}

impl MainLoop {
    pub async fn run(mut self) {
        let (started, leadership) = (self.clock.now(), Arc::clone(&self.executor.leadership));
        let mut reign: Option<Reign> = None;
        let mut batch = Vec::new();
        loop {
            let term = leadership.term().filter(|_| self.executor.health.is_synced());
            if reign.take_if(|reign| term.is_none_or(|term| term.began != reign.began)).is_some() {
                tracing::warn!("no longer the leader");
            }
            if let (Some(term), None) = (term, &reign) {
                reign = self.take_office(term.began).await;
            }
            let alarm = match &mut reign {
                Some(reign) => self.act(reign),
                None => term.map(|_| Instant::now() + Duration::from_secs(1)),
            };
            let alarm = alarm.into_iter().chain(term.and_then(|term| term.deadline)).min();
            let leading = reign.is_some();
            tokio::select! {
                biased;
                () = leadership.changed.notified() => {}
                Some(scrape) = self.scrapes.recv() => drop(scrape.send(self.metrics(leading, started))),
                1.. = self.watched.recv_many(&mut batch, 256) => {
                    batch.drain(..).for_each(|watched| self.take_in(watched, leading));
                }
                Some(Ok((task, result))) = async { reign.as_mut()?.effects.join_next().await } => {
                    self.engine.complete(task, result, self.clock.now());
                }
                () = until(alarm) => {}
            }
        }
    }

    /// A standby's watch may lag, and a claim that it has missed would make an instance look orphaned.
    async fn take_office(&mut self, began: Instant) -> Option<Reign> {
        let claims = self.executor.api.list(Kind::NodeClaim, None).await;
        let claims = claims.inspect_err(|error| tracing::error!(%error, "cannot start leading")).ok()?;
        claims.into_iter().for_each(|claim| self.observe(claim, false));
        tracing::info!("leading");
        self.engine.restart(self.clock.now());
        Some(Reign { began, effects: JoinSet::new() })
    }

    /// Returns when the engine next has something to do.
    fn act(&mut self, reign: &mut Reign) -> Option<Instant> {
        while let Some(Ok((task, result))) = reign.effects.try_join_next() {
            self.engine.complete(task, result, self.clock.now());
        }
        for Job { task, effect, is_routine } in self.engine.step(self.clock.now()) {
            let executor = Arc::clone(&self.executor);
            reign.effects.spawn(async move {
                let result = AssertUnwindSafe(executor.perform(effect, is_routine)).catch_unwind().await;
                (task, result.unwrap_or_else(|_| Err(Failure::Internal("it panicked".into()))))
            });
        }
        for event in self.engine.take_events() {
            self.recorder.add(event);
        }
        Some(
            Instant::now()
                + between(self.clock.now(), self.engine.next_alarm()?).min(Duration::from_hours(1)),
        )
    }

    fn take_in(&mut self, watched: Watched, leading: bool) {
        match watched {
            Watched::ListBegins(kind) => self.engine.cluster.begin_list(kind),
            Watched::Object(observation) => self.observe(observation, leading),
            Watched::ListEnds(kind) => {
                self.engine
                    .cluster
                    .end_list(kind)
                    .into_iter()
                    .for_each(|deletion| self.observe(deletion, leading));
                if self.engine.is_synced() {
                    self.executor.health.note_synced();
                }
            }
        }
    }

    fn observe(&mut self, observation: Observation, leading: bool) {
        if leading {
            self.engine.observe(observation, self.clock.now());
        } else {
            self.engine.observe_as_standby(observation, self.clock.now());
        }
    }

    fn metrics(&mut self, leading: bool, started: Timestamp) -> Vec<String> {
        let process = ProcessState {
            leading,
            cloud_reachable: matches!(self.executor.health.cloud(), Cloud::Reachable),
            started,
        };
        let mut text = self.executor.provider.metrics();
        // Writing to a string cannot fail.
        _ = self.engine.metrics().encode(&mut text);
        let gauges = self.engine.gauges(&process, self.clock.now());
        [text].into_iter().chain(gauges).chain(["# EOF\n".into()]).collect()
    }
}
