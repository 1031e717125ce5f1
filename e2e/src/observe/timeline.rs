//! The samples, waits and events of a run's record, worked out from its changes.

use std::collections::{BTreeMap, VecDeque};

use super::{Change, Cluster, Kind, Machine, Machines, Object};
use crate::record::{Event, EventSource, PodWait, Sample};
use crate::scenario::{Labels, State};

/// Enough for a chart as wide as a screen.
const MOST_SAMPLES: f64 = 2000.0;

#[derive(Default)]
pub struct Timeline {
    /// The counts after each change. Instances and cost come from the cloud, at the end.
    counts: Vec<Sample>,
    /// What each object adds to the counts.
    shares: BTreeMap<String, Counter>,
    /// The place in `waits` of each pod that is still waiting, by uid.
    waiting: BTreeMap<String, usize>,
    /// Evicted pods that have no successor yet, by namespace and labels, oldest first.
    vacancies: BTreeMap<(String, Labels), VecDeque<String>>,
    pub waits: Vec<PodWait>,
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, PartialEq)]
enum Counter {
    PendingPods,
    RunningPods,
    Claims,
    ReadyNodes,
}

impl Counter {
    fn of(object: &Object, cluster: &Cluster) -> Option<Self> {
        match (object.kind, object.state()) {
            (Kind::Pod, _) if object.daemon || cluster.is_own_pod(object) => None,
            (Kind::Pod, State::Pending) => Some(Self::PendingPods),
            (Kind::Pod, State::Running) => Some(Self::RunningPods),
            (Kind::Claim, _) => Some(Self::Claims),
            (Kind::Node, State::Running) => object.pool().map(|_| Self::ReadyNodes),
            _ => None,
        }
    }

    fn field(self, sample: &mut Sample) -> &mut usize {
        match self {
            Self::PendingPods => &mut sample.pending_pods,
            Self::RunningPods => &mut sample.running_pods,
            Self::Claims => &mut sample.claims,
            Self::ReadyNodes => &mut sample.ready_nodes,
        }
    }
}

impl Timeline {
    /// `cluster` already has the change, which replaced `before`.
    pub fn note(&mut self, change: &Change, before: Option<&Object>, cluster: &Cluster) {
        let Change { at, object, gone, .. } = change;
        let share = Counter::of(object, cluster).filter(|_| !gone);
        let earlier = match share {
            Some(share) => self.shares.insert(object.id.clone(), share),
            None => self.shares.remove(&object.id),
        };
        if share != earlier {
            let mut sample = self.counts(*at);
            earlier.into_iter().for_each(|counter| *counter.field(&mut sample) -= 1);
            share.into_iter().for_each(|counter| *counter.field(&mut sample) += 1);
            self.counts.push(sample);
        }

        if object.kind == Kind::Pod
            && !object.daemon
            && !crate::kind::brings(&object.namespace, &object.labels)
        {
            self.note_wait(change);
        }

        let mut news = news(change, before);
        if object.kind == Kind::Pod && !object.daemon {
            news.extend(self.succession(object, before).map(|evicted| ("Replaces".to_owned(), evicted)));
        }
        for (reason, message) in news {
            let (at, source, object) = (*at, EventSource::Watch, object.id.clone());
            self.events.push(Event { at, source, object, reason, message, warning: false });
        }
    }

    fn note_wait(&mut self, Change { at, object: pod, gone, .. }: &Change) {
        let is_over = *gone || pod.deleting || pod.node.is_some();
        if !is_over && pod.is_unschedulable() && !self.waiting.contains_key(&pod.uid) {
            self.waiting.insert(pod.uid.clone(), self.waits.len());
            let (pod, workload) = (pod.id.clone(), pod.workload.clone());
            self.waits.push(PodWait { pod, workload, at: *at, seconds: None, until: None });
        } else if is_over && let Some(index) = self.waiting.remove(&pod.uid) {
            let wait = &mut self.waits[index];
            (wait.seconds, wait.until) = (pod.node.as_ref().map(|_| at - wait.at), Some(*at));
        }
    }

    pub fn any_pod_is_pending(&self) -> bool {
        self.counts(0.0).pending_pods > 0
    }

    /// The evicted pod that this one replaces: the earliest with its labels, if it is new.
    fn succession(&mut self, pod: &Object, before: Option<&Object>) -> Option<String> {
        let kin = || (pod.namespace.clone(), pod.labels.clone());
        if pod.is_evicted() && !before.is_some_and(Object::is_evicted) {
            self.vacancies.entry(kin()).or_default().push_back(pod.id.clone());
        }
        let is_new = before.is_none() && !pod.is_evicted();
        is_new.then(|| self.vacancies.get_mut(&kin())?.pop_front())?
    }

    fn counts(&self, at: f64) -> Sample {
        Sample { at, ..self.counts.last().copied().unwrap_or_default() }
    }

    pub fn now(&self, at: f64, machines: &Machines) -> Sample {
        Sample { instances: machines.live, cost_per_hour: machines.cost_per_hour, ..self.counts(at) }
    }

    pub fn samples(&self, machines: &[Machine], duration: f64) -> Vec<Sample> {
        let launches = machines.iter().map(|machine| (machine.launched, 1, machine.price_per_hour));
        let ends = machines.iter().filter_map(|machine| Some((machine.ended?, -1, -machine.price_per_hour)));
        let mut bills: Vec<(f64, isize, f64)> = launches.chain(ends).collect();
        bills.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut bills, mut counts) = (bills.into_iter().peekable(), self.counts.iter().peekable());

        let step = (duration / MOST_SAMPLES).max(0.1);
        let mut samples = vec![Sample::default()];
        let mut now = Sample::default();
        while now.at < duration {
            let earlier = now;
            let at = (now.at + step).min(duration);
            while let Some(count) = counts.next_if(|count| count.at <= at) {
                now = Sample { instances: now.instances, cost_per_hour: now.cost_per_hour, ..*count };
            }
            while let Some((_, instances, price)) = bills.next_if(|bill| bill.0 <= at) {
                now.instances = now.instances.saturating_add_signed(instances);
                now.cost_per_hour = if now.instances == 0 { 0.0 } else { now.cost_per_hour + price };
            }
            now.at = at;
            if now != (Sample { at, ..earlier }) || at == duration {
                samples.push(now);
            }
        }
        samples
    }

    /// Launches, warnings and ends.
    pub fn cloud_events(machines: &[Machine]) -> impl Iterator<Item = Event> {
        machines.iter().flat_map(|machine| {
            let Machine { instance_type, capacity_type, zone, .. } = machine;
            let ender = if machine.ended_by_client { "by an API call" } else { "by the cloud" };
            [
                (Some(machine.launched), "Launched", format!("{instance_type}, {capacity_type}, in {zone}")),
                (machine.warned, "Warned", "an interruption notice or a failed status check".to_owned()),
                (machine.ended, "Terminated", ender.to_owned()),
            ]
            .into_iter()
            .filter_map(|(at, reason, message)| {
                let (source, object, reason) = (EventSource::Cloud, machine.id.clone(), reason.to_owned());
                Some(Event { at: at?, source, object, reason, message, warning: false })
            })
        })
    }
}

/// What is worth telling of a change. Pods are many, so only their evictions are.
fn news(change: &Change, before: Option<&Object>) -> Vec<(String, String)> {
    let object = &*change.object;
    let began = |test: fn(&Object) -> bool| test(object) && !before.is_some_and(test);
    let mut news = Vec::new();
    let mut tell = |happened: bool, reason: &str, message: &str| {
        if happened {
            news.push((reason.to_owned(), message.to_owned()));
        }
    };
    if matches!(object.kind, Kind::Pod | Kind::Workload) {
        tell(began(Object::is_evicted), "Evicted", object.node.as_deref().unwrap_or_default());
        return news;
    }
    tell(before.is_none(), "Created", "");
    for condition in &object.conditions {
        let was = before.is_some_and(|before| before.is(&condition.kind));
        let words = if condition.holds { condition.kind.clone() } else { format!("Not{}", condition.kind) };
        tell(condition.holds != was && object.kind != Kind::DisruptionBudget, &words, &condition.message);
    }
    tell(began(Object::is_tainted_for_disruption), "Tainted", "for disruption");
    tell(began(|object| object.deleting), "Deleting", "");
    tell(change.gone, "Gone", "");
    news
}
