//! Checks plans, moves and bindings against a snapshot alone. It shares no code with the search.

mod case;
mod claims;
mod host;
mod peers;
mod world;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_provider_api::SmolStr;

pub use case::Case;
pub use claims::launched;
pub use host::Filter;
pub use world::World;

use crate::{Candidate, Move, NewNode, Placement, Plan, Pod, Snapshot};
use claims::Purchases;

/// Why an answer of the planner's must not be carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("pod {pod} does not pass the scheduler's {filter} filter on {node}")]
    Filter { pod: SmolStr, node: SmolStr, filter: Filter },
    #[error("a claim for {instance_type} in NodePool {pool} is wrong: {flaw}")]
    Claim { pool: SmolStr, instance_type: SmolStr, flaw: &'static str },
    #[error("{0}")]
    Inconsistent(&'static str),
}

impl Refusal {
    /// A stable name, for metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Filter { filter, .. } => filter.name(),
            Self::Claim { .. } => "Claim",
            Self::Inconsistent(_) => "Inconsistent",
        }
    }
}

fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Inconsistent(otherwise)) }
}

fn ensure_each_once<'a>(
    answered: impl Iterator<Item = &'a SmolStr>,
    asked: impl Iterator<Item = &'a Pod>,
) -> Result<(), Refusal> {
    let asked = asked.map(|pod| &pod.name);
    ensure(answered.sorted_unstable().eq(asked.sorted_unstable()), "a pod is lost or doubled")
}

pub fn plan(snapshot: &Snapshot, plan: &Plan) -> Result<(), Refusal> {
    let answered = plan.order.iter().chain(plan.unplaced.iter().map(|it| &it.pod.name));
    ensure_each_once(answered, snapshot.pending.iter())?;
    if plan.order.is_empty() && plan.new_nodes.is_empty() {
        return Ok(());
    }
    replay(&mut World::new(snapshot), &plan.placements, &plan.new_nodes, &plan.order)?;
    let mut purchases = Purchases::new(snapshot);
    plan.new_nodes.iter().try_for_each(|node| purchases.add(node))
}

/// Checks that the moves can all be made. An error has the index of the first that cannot.
pub fn moves<'a>(
    snapshot: &'a Snapshot,
    candidates: impl IntoIterator<Item = &'a Candidate>,
    moves: &'a [Move],
) -> Result<(), (usize, Refusal)> {
    let Some(Move { assumed, .. }) = moves.first() else { return Ok(()) };
    let mut unmoved: FxHashMap<_, _> = candidates.into_iter().map(|it| (&it.node, it)).collect();
    let leaving: FxHashSet<_> = moves.iter().flat_map(|it| &it.remove).collect();
    let (mut world, mut purchases) = (World::new(snapshot), Purchases::new(snapshot));
    replay(&mut world, &assumed.placements, &assumed.new_nodes, &assumed.order)
        .map_err(|refusal| (0, refusal))?;
    let mut check = |found: &'a Move| {
        let old: Option<Vec<_>> = found.remove.iter().map(|name| unmoved.remove(name)).collect();
        let old = old.ok_or(Refusal::Inconsistent("a node is removed twice, or is no candidate"))?;
        // A node counts as empty although it has pods, if evicting them costs nothing.
        if !(found.empty && found.order.is_empty()) {
            ensure_each_once(found.order.iter(), old.iter().flat_map(|it| &it.pods))?;
        }
        ensure(
            found.placements.iter().all(|it| !leaving.contains(&it.node)),
            "a pod is moved to a node that goes",
        )?;
        for Candidate { node, pool, capacity, .. } in old {
            world.remove(node);
            purchases.credit(pool, capacity);
        }
        replay(&mut world, &found.placements, &found.launch, &found.order)?;
        found.launch.iter().try_for_each(|node| purchases.add(node))
    };
    moves.iter().enumerate().try_for_each(|(index, found)| check(found).map_err(|refusal| (index, refusal)))
}

/// Binds the pods in order. A new node joins just before its first pod.
fn replay<'a>(
    world: &mut World<'a>,
    placements: &'a [Placement],
    new_nodes: &'a [NewNode],
    order: &[SmolStr],
) -> Result<(), Refusal> {
    let new_name = |node: &NewNode| SmolStr::from_iter(["the node for ", &node.pods[0].name]);
    ensure(new_nodes.iter().all(|node| !node.pods.is_empty()), "a new node has no pod")?;
    let existing = placements.iter().map(|it| (&it.pods, it.node.clone(), None));
    let new = new_nodes.iter().map(|it| (&it.pods, new_name(it), Some(&it.spec)));
    let mut places = FxHashMap::default();
    for (pods, node, spec) in existing.chain(new) {
        places.extend(pods.iter().map(|pod| (&pod.name, (pod, node.clone(), spec))));
    }
    ensure(places.len() == order.len(), "the order does not list the placed pods")?;
    for name in order {
        let (pod, node, spec) = places.remove(name).ok_or(Refusal::Inconsistent("a pod has no place"))?;
        if let Some(spec) = spec.filter(|_| !world.has(&node)) {
            world.add(launched(&node, world.snapshot, spec, &spec.instance_type, &spec.offering));
        }
        world.check(pod, &node).map_err(|filter| Refusal::Filter {
            pod: name.clone(),
            node: node.clone(),
            filter,
        })?;
        world.bind(pod, &node);
    }
    Ok(())
}
