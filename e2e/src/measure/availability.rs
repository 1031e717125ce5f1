//! How many replicas of each workload were ready, over time.
//!
//! A workload is held to what it has reached. So its first start, or a scale-up that waits for nodes,
//! shows as a wait and not as an outage.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{History, Window, overlap};
use crate::observe::{Change, Cluster, Kind, Object, Replicas};
use crate::record::Availability;
use crate::scenario::State;

/// A workload's figures, and the pods that tell why.
#[derive(Default)]
pub struct Measured {
    pub figures: Availability,
    /// When it first fell to its worst, and the pod whose loss took it there.
    pub loss: Option<(f64, String)>,
    /// When its longest wait ended, and whose it was.
    pub waiter: Option<(f64, String)>,
}

#[derive(Default)]
struct Track<'a> {
    replicas: Option<Replicas>,
    /// By uid.
    ready: BTreeSet<&'a str>,
    /// The most that have been ready at once, but no more than are wanted now.
    reached: usize,
    /// Since when all this has held.
    since: f64,
    last_lost: Option<(f64, &'a str)>,
    /// Whether it has had a pod, and whether it has had or wanted one inside the window.
    has_had_pod: bool,
    is_in_window: bool,
    /// Whether it was down or degraded at `measured.loss`.
    worst: (bool, bool),
    measured: Measured,
}

impl Track<'_> {
    /// Counts the time up to `at`, before something changes.
    fn advance(&mut self, at: f64, window: &Window) {
        let seconds = overlap(&(std::mem::replace(&mut self.since, at)..at), window);
        let wanted = self.replicas.filter(|replicas| replicas.wanted > 0);
        self.is_in_window |= seconds > 0.0 && (wanted.is_some() || !self.ready.is_empty());
        let Some(replicas) = wanted.filter(|_| seconds > 0.0 && self.reached > 0) else { return };
        let (figures, ready) = (&mut self.measured.figures, self.ready.len());
        figures.fewest_ready = Some(figures.fewest_ready.map_or(ready, |fewest| fewest.min(ready)));
        let state @ (is_down, is_degraded) = (ready == 0, ready < replicas.floor.min(self.reached));
        figures.down += if is_down { seconds } else { 0.0 };
        figures.degraded += if is_degraded { seconds } else { 0.0 };
        if state > self.worst {
            (self.worst, self.measured.loss) = (state, self.last_lost.map(|(at, pod)| (at, pod.to_owned())));
        }
    }

    fn settle(&mut self) {
        self.reached = self.reached.max(self.ready.len()).min(self.replicas.map_or(0, |it| it.wanted));
    }
}

struct Replay<'a> {
    window: &'a Window,
    cluster: Cluster,
    tracks: BTreeMap<&'a str, Track<'a>>,
    /// Each pod as it was first seen, by uid. It stays in that workload if its owner lets go of it.
    pods: BTreeMap<&'a str, &'a Object>,
    /// The pods whose instance has ended. The API server takes a minute to learn that.
    dead: BTreeSet<&'a str>,
}

impl<'a> Replay<'a> {
    fn change(&mut self, at: f64, change: &'a Change) {
        let (object, before) = (&*change.object, self.cluster.apply(change));
        if object.replicas.is_some() {
            let track = self.tracks.entry(&object.id).or_default();
            track.advance(at, self.window);
            track.replicas = object.replicas.filter(|_| !change.gone && !object.deleting);
            track.settle();
        }
        if object.kind != Kind::Pod || object.daemon || self.cluster.is_own_pod(object) {
            return;
        }
        let first = *self.pods.entry(&object.uid).or_insert(object);
        let is_ready = !change.gone && object.state() == State::Running && object.is("Ready");
        let (is_in_window, is_alive) = (self.window.contains(&at), !self.dead.contains(&*object.uid));
        let track = self.set_ready(at, first, is_ready && is_alive);
        track.has_had_pod = true;
        track.is_in_window |= is_in_window;
        let is_evicted = object.is_evicted() && !before.is_some_and(|before| before.is_evicted());
        track.measured.figures.evictions += usize::from(is_evicted && is_in_window);
    }

    fn instance_ended(&mut self, at: f64, provider_id: &str) {
        let nodes = self.cluster.on(Kind::Node, provider_id);
        let pods = nodes.flat_map(|node| self.cluster.on(Kind::Pod, &node.name));
        for pod in pods.filter_map(|pod| self.pods.get(&*pod.uid).copied()).collect_vec() {
            self.dead.insert(&pod.uid);
            self.set_ready(at, pod, false);
        }
    }

    fn set_ready(&mut self, at: f64, pod: &'a Object, is_ready: bool) -> &mut Track<'a> {
        let track = self.tracks.entry(&pod.workload).or_default();
        track.advance(at, self.window);
        if is_ready {
            track.ready.insert(&pod.uid);
        } else if track.ready.remove(&*pod.uid) {
            track.last_lost = Some((at, &pod.id));
        }
        track.settle();
        track
    }
}

impl History<'_> {
    /// Each workload that had or wanted pods in the window, the most harmed first. Daemons are left out.
    pub fn availability(&self, window: &Window) -> Vec<Measured> {
        let (cluster, tracks, pods, dead) = Default::default();
        let mut replay = Replay { window, cluster, tracks, pods, dead };
        let ends = self.machines.iter().filter_map(|machine| Some((machine.ended?, &machine.provider_id)));
        let mut ends = ends.sorted_by(|a, b| a.0.total_cmp(&b.0)).peekable();
        for (at, change) in
            self.changes.iter().map(|(at, change)| (*at, Some(*change))).chain([(window.end, None)])
        {
            while let Some((ended, provider_id)) = ends.next_if(|(ended, _)| *ended < at) {
                replay.instance_ended(ended, provider_id);
            }
            change.into_iter().for_each(|change| replay.change(at, change));
        }
        for wait in self.waits {
            let seconds = wait.within(window.start, window.end);
            let Some((track, seconds)) = replay.tracks.get_mut(&*wait.workload).zip(seconds) else {
                continue;
            };
            track.is_in_window = true;
            if seconds > track.measured.figures.longest_wait {
                track.measured.figures.longest_wait = seconds;
                track.measured.waiter = Some((wait.at.max(window.start) + seconds, wait.pod.clone()));
            }
        }

        let finish = |(workload, mut track): (&str, Track)| {
            track.advance(window.end, window);
            let figures = &mut track.measured.figures;
            figures.workload = workload.to_owned();
            let never_ready =
                track.replicas.filter(|replicas| replicas.wanted > 0).map(|_| track.ready.len());
            figures.fewest_ready = figures.fewest_ready.or(never_ready);
            for seconds in [&mut figures.down, &mut figures.degraded, &mut figures.longest_wait] {
                *seconds = (*seconds * 10.0).round() / 10.0;
            }
            (track.has_had_pod && track.is_in_window).then_some(track.measured)
        };
        let harm = |it: &Measured| {
            (it.figures.down, it.figures.degraded, it.figures.longest_wait, it.figures.evictions)
        };
        let all = replay.tracks.into_iter().filter_map(finish);
        all.sorted_by(|a, b| harm(b).partial_cmp(&harm(a)).unwrap_or(std::cmp::Ordering::Equal)).collect()
    }
}
