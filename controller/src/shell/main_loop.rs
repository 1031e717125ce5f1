//! The one place where the engine meets the outside: messages in, effects out.

use std::collections::BTreeMap;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tenon_provider_api::Clock;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::executor::Executor;
use super::health::Cloud;
use super::recorder::Recorder;
use super::refusals::Refusals;
use super::watch::{Listing, Watched};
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
    /// Tells the watches when a term of office began, so that they list again. Each has its own channel,
    /// since one that is shared wakes them in a random order, and a simulation must repeat exactly.
    pub terms: Vec<watch::Sender<Instant>>,
    /// The latest list of each kind.
    pub listings: BTreeMap<Kind, Listing>,
    pub scrapes: mpsc::Receiver<Scrape>,
    pub recorder: Recorder,
    pub refusals: Refusals,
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
                reign = self.take_office(term.began);
            }
            let alarm = reign.as_mut().and_then(|reign| self.act(reign));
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

    /// The kinds that have yet to be listed for the term that began then.
    fn not_reread(&self, began: Instant) -> impl Iterator<Item = Kind> {
        self.listings.iter().filter(move |(kind, it)| !it.serves(**kind, began)).map(|(kind, _)| *kind)
    }

    /// A standby's watches may lag, so a new leader reads everything again. It starts once it has what
    /// the last leader wrote. Pods can take much longer, and only disruption waits for them.
    fn take_office(&mut self, began: Instant) -> Option<Reign> {
        for term in &self.terms {
            term.send_if_modified(|known| std::mem::replace(known, began) != began);
        }
        if self.not_reread(began).any(Kind::is_written_by_the_leader) {
            return None;
        }
        tracing::info!("leading");
        self.engine.restart(self.clock.now());
        Some(Reign { began, effects: JoinSet::new() })
    }

    /// Returns when the engine next has something to do.
    fn act(&mut self, reign: &mut Reign) -> Option<Instant> {
        let is_behind =
            self.not_reread(reign.began).next().is_some() || self.executor.health.has_silent_watch();
        self.engine.set_watches_behind(is_behind);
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
        self.engine.take_refused().into_iter().for_each(|case| self.refusals.save(case));
        Some(
            Instant::now()
                + between(self.clock.now(), self.engine.next_alarm()?).min(Duration::from_hours(1)),
        )
    }

    fn take_in(&mut self, watched: Watched, leading: bool) {
        match watched {
            Watched::ListBegins(kind, answer) => {
                self.engine.cluster.begin_list(kind);
                _ = answer.send(());
            }
            Watched::Failed(why) => self.executor.health.note_watch_problem(why),
            Watched::Silent(kind, why) => self.executor.health.note_silent(kind, why),
            Watched::CaughtUp(kind) => self.executor.health.note_caught_up(kind),
            Watched::Object(observation) => self.observe(observation, leading),
            Watched::ListEnds(kind, listing) => {
                self.listings.insert(kind, listing);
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
