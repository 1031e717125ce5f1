//! Choosing the bindings that kube-scheduler itself would accept now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_planner::verify::{Case, Filter, Refusal, World};
use tenon_planner::{self as planner, Snapshot, Vocabulary};
use tenon_provider_api::SmolStr;

use super::seats::{Class, Stage};
use super::{Binding, Bindings, RESERVED};
use crate::engine::Engine;
use crate::state::{Node, Pod};

/// Bindings in one pass, so that none rests on an old view: those sent together, and those sent in turn.
const MOST_TOGETHER: usize = 500;
const MOST_IN_TURN: usize = 50;

/// A seat whose holder is pending, on a node that can take pods.
struct Place<'a> {
    host: &'a SmolStr,
    node: &'a SmolStr,
    holder: Arc<Pod>,
}

/// The pending pods of one class, in the order in which they are served.
type Queue<'a> = VecDeque<(&'a Arc<Pod>, &'a planner::Pod)>;

/// Whether the pod's right to a place can depend on the pods that are bound before it.
fn depends_on_order(pod: &Pod) -> bool {
    let rules = &pod.shape().rules;
    rules.spreads.iter().any(|spread| spread.required)
        || rules.affinities.iter().any(|term| term.weight.is_none())
}

impl Engine {
    /// Marks the chosen pods' seats as sent. If there are none, it declines those that will not come true.
    pub(super) fn choose_bindings(&mut self, hosts: &[(SmolStr, Arc<Node>)]) -> Bindings {
        let is_ready = |pod: &&Arc<Pod>| pod.is_pending() && self.may_bind(pod);
        let mut seats = Vec::new();
        for (host, node) in hosts {
            let waiting = self.seats.on(host).iter().filter(|seat| seat.stage == Stage::Waiting);
            let holders = waiting.filter_map(|seat| self.cluster.pods.get(seat.pod.key())).filter(is_ready);
            seats.extend(holders.map(|holder| Place {
                host,
                node: &node.meta.name,
                holder: Arc::clone(holder),
            }));
        }
        if seats.is_empty() {
            return Vec::new();
        }
        let is_free =
            |pod: &&Arc<Pod>| self.seats.of(pod.key()).is_none_or(|seat| seat.stage == Stage::Waiting);
        let mut pending: Vec<_> =
            self.cluster.unbound_pods().filter(is_ready).filter(is_free).cloned().collect();
        // Creation times are whole seconds, so the order in which pods got their seats breaks ties.
        let seated = |pod: &Pod| self.seats.of(pod.key()).map_or(Timestamp::MAX, |seat| seat.since);
        pending.sort_by_cached_key(|pod| (Reverse(pod.priority), pod.created, seated(pod)));
        let snapshot = self.as_it_is(&pending);
        let (chosen, refused) = match_pods(&snapshot, &pending, &seats);
        if chosen.is_empty() {
            self.decline_lost_seats(&snapshot, &refused);
        }

        let (mut together, mut in_turn) = (Vec::new(), Vec::new());
        for (pod, Place { host, node, .. }) in chosen {
            let is_pending = |key: &SmolStr| self.cluster.pods.get(key).is_some_and(|pod| pod.is_pending());
            let displaced = self.seats.trade(pod, host, |seat| {
                seat.stage == Stage::Waiting && seat.suits(pod) && is_pending(seat.pod.key())
            });
            if let Some(seat) = displaced {
                self.plan_again_for(seat.pod.key());
            }
            self.seats.set_stage(pod.key(), Stage::Sent);
            let binding = Binding { pod: pod.key().clone(), uid: pod.uid.clone(), node: (*node).clone() };
            if depends_on_order(pod) { in_turn.push(vec![binding]) } else { together.push(binding) }
        }
        [together].into_iter().chain(in_turn).filter(|step| !step.is_empty()).collect()
    }

    /// The cluster as the scheduler would see it if no node were reserved. No label stands for another.
    fn as_it_is(&self, pending: &[Arc<Pod>]) -> Snapshot {
        let node = |node: &Arc<Node>| {
            let name = &node.meta.name;
            let sent = self.seats.on(&self.host_named(name)).iter().filter(|seat| seat.stage == Stage::Sent);
            let pods = self.cluster.pods_on(name).chain(self.cluster.pods_heading_for(name));
            Arc::new(planner::Node {
                name: name.clone(),
                labels: node.meta.labels.clone(),
                taints: node.taints.iter().filter(|taint| **taint != RESERVED).cloned().collect(),
                allocatable: node.allocatable.clone(),
                attach_limits: self.cluster.attach_limits.get(name).cloned().unwrap_or_default(),
                pods: pods.chain(sent.map(|seat| &seat.pod)).map(|pod| self.planner_pod(pod)).collect(),
                ..planner::Node::default()
            })
        };
        Snapshot {
            daemons: self.daemon_shapes(),
            nodes: self.cluster.nodes.values().map(node).collect(),
            pending: pending.iter().map(|pod| self.planner_pod(pod)).collect(),
            namespace_labels: self.cluster.namespaces.clone(),
            vocabulary: Vocabulary { aliases: BTreeMap::new(), ..Vocabulary::default() },
            ..Snapshot::default()
        }
    }

    /// A pod that only its peers keep off its node waits, if the rest of the plan will let it in.
    fn decline_lost_seats(&mut self, real: &Snapshot, refused: &[(&Place, Filter)]) {
        let holders: Vec<_> = refused.iter().map(|(place, _)| self.planner_pod(&place.holder)).collect();
        let planned = self.snapshot_with([].into_iter());
        let mut world = World::new(&planned);
        planned.nodes.iter().filter(|node| node.closed).for_each(|node| world.remove(&node.name));
        // One case for each filter tells all that is worth saving.
        let mut told = Vec::new();
        for (&(Place { node, .. }, filter), pod) in refused.iter().zip(&holders) {
            if filter.depends_on_peers() && world.recheck(pod, node).is_ok() {
                continue;
            }
            self.seats.set_stage(&pod.name, Stage::Declined);
            if told.contains(&filter) {
                self.metrics.verifier_refused("binding", filter.name());
            } else {
                told.push(filter);
                let (node, snapshot) = (SmolStr::clone(node), real.clone());
                let refusal = Refusal::Filter { pod: pod.name.clone(), node: node.clone(), filter };
                self.note_refusal(&refusal, Case::Binding { snapshot, pod: pod.clone(), node });
            }
        }
    }
}

type Chosen<'a> = Vec<(&'a Arc<Pod>, &'a Place<'a>)>;

/// Finds a pod for each place that can be taken now. `pending` is in step with the snapshot's.
fn match_pods<'a>(
    snapshot: &'a Snapshot,
    pending: &'a [Arc<Pod>],
    places: &'a [Place<'a>],
) -> (Chosen<'a>, Vec<(&'a Place<'a>, Filter)>) {
    let mut queues: HashMap<Class, Queue> = HashMap::new();
    for (pod, planned) in pending.iter().zip(&snapshot.pending) {
        queues.entry(Class::of(pod)).or_default().push_back((pod, planned));
    }
    let (mut world, mut chosen, mut refused) = (World::new(snapshot), Chosen::new(), Vec::new());
    let (in_turn, together): (Vec<_>, Vec<_>) = places.iter().partition(|it| depends_on_order(&it.holder));
    for (mut open, most) in [(together, MOST_TOGETHER), (in_turn, MOST_IN_TURN)] {
        let (most, mut filters) = (chosen.len() + most, Vec::new());
        // A place that a spread closes may open once a pod has gone to another domain.
        loop {
            let before = chosen.len();
            filters.clear();
            open.retain(|&place| {
                let Some(queue) = queues.get_mut(&Class::of(&place.holder)) else { return false };
                let Some(&(pod, planned)) = queue.front().filter(|_| chosen.len() < most) else {
                    return false;
                };
                if let Err(filter) = world.check(planned, place.node) {
                    filters.push(filter);
                    return true;
                }
                world.bind(planned, place.node);
                queue.pop_front();
                chosen.push((pod, place));
                false
            });
            if chosen.len() == before {
                break refused.extend(open.into_iter().zip(filters));
            }
        }
    }
    (chosen, refused)
}
