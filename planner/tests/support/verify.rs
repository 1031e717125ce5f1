//! Checks a plan against the snapshot alone.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tenon_planner::{MinValuesPolicy, Move, NewNode, Placement, Plan, Pod, Snapshot};
use tenon_provider_api::resources::NODES;
use tenon_provider_api::{Resources, SmolStr};

use super::build::launched;
use super::world::World;

type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

pub fn verify(snapshot: &Snapshot, plan: &Plan) -> Verdict {
    let answered = plan.order.iter().chain(plan.unplaced.iter().map(|it| &it.pod.name));
    ensure!(
        answered.sorted().eq(snapshot.pending.iter().map(|pod| &pod.name).sorted()),
        "a pod is lost or doubled"
    );
    replay(&mut World::new(snapshot), &plan.placements, &plan.new_nodes, &plan.order)?;
    check_claims(snapshot, plan.new_nodes.iter())
}

/// Checks that the moves can all be made, and that none needs another's nodes.
pub fn verify_moves<'m>(snapshot: &Snapshot, moves: impl Iterator<Item = &'m Move> + Clone) -> Verdict {
    let removed: Vec<&SmolStr> = moves.clone().flat_map(|it| &it.remove).collect();
    ensure!(removed.iter().all_unique(), "a node is removed twice");
    let mut world = World::new(snapshot);
    for it in moves.clone() {
        let evicted = it.remove.iter().flat_map(|name| world.remove(name)).map(|pod| pod.name);
        ensure!(evicted.sorted().eq(it.order.iter().cloned().sorted()), "a pod is lost or doubled");
        ensure!(
            it.placements.iter().all(|it| !removed.contains(&&it.node)),
            "a pod is moved to a node that goes"
        );
        replay(&mut world, &it.placements, &it.launch, &it.order)?;
    }
    check_claims(snapshot, moves.flat_map(|it| &it.launch))
}

/// Binds the pods in order. A new node joins just before its first pod.
fn replay(world: &mut World, placements: &[Placement], new_nodes: &[NewNode], order: &[SmolStr]) -> Verdict {
    let existing =
        placements.iter().flat_map(|it| it.pods.iter().map(|pod| (&pod.name, (pod, Ok(&it.node)))));
    let new = new_nodes
        .iter()
        .enumerate()
        .flat_map(|(at, it)| it.pods.iter().map(move |pod| (&pod.name, (pod, Err(at)))));
    let mut places: BTreeMap<&SmolStr, (&Pod, Result<&SmolStr, usize>)> = existing.chain(new).collect();
    ensure!(places.len() == order.len(), "the order does not list the placed pods");
    let mut joined = BTreeMap::new();
    for name in order {
        let (pod, place) = places.remove(name).ok_or(format!("{name} has no place"))?;
        let node = match place {
            Ok(name) => world.position(name),
            Err(at) => *joined.entry(at).or_insert_with(|| {
                let (spec, name) = (&new_nodes[at].spec, format!("for-{name}"));
                world.add(launched(&name, world.snapshot, spec, &spec.instance_type, &spec.offering))
            }),
        };
        world
            .check(pod, node)
            .map_err(|filter| format!("{name} fails on {filter} at {}", world.nodes[node].name))?;
        world.bind(pod.clone(), node);
    }
    ensure!(joined.len() == new_nodes.len(), "a new node has no pod");
    Ok(())
}

/// Whatever each claim is launched as, its pods and daemons fit and its pool's rules are kept.
fn check_claims<'n>(snapshot: &Snapshot, nodes: impl Iterator<Item = &'n NewNode>) -> Verdict {
    let bare = Snapshot { nodes: Vec::new(), pending: Vec::new(), ..snapshot.clone() };
    let mut used: BTreeMap<&SmolStr, Resources> = BTreeMap::new();
    let mut reserved = BTreeMap::new();
    for NewNode { spec, pods } in nodes {
        let pool = snapshot.pools.iter().find(|pool| pool.name == spec.pool).ok_or("no such pool")?;
        let catalog = pool.catalog.as_ref()?;
        let (mut largest, mut options) = (Resources::new(), Vec::new());
        let listed = |machine: &&std::sync::Arc<tenon_provider_api::InstanceType>| {
            spec.requirements
                .iter()
                .all(|it| machine.labels.get(&it.key).is_none_or(|value| it.allows(Some(value))))
        };
        for machine in catalog.instance_types.iter().filter(listed) {
            for offering in &machine.offerings {
                let (mut world, node) =
                    (World::new(&bare), launched("new", snapshot, spec, machine, offering));
                if !world.meets(&node, &spec.requirements) {
                    continue;
                }
                ensure!(world.meets(&node, &pool.requirements), "{} is outside its pool", machine.name);
                world.add(node);
                for pod in pods {
                    world
                        .check_node(pod, 0)
                        .map_err(|filter| format!("{} fails on {filter} at {}", pod.name, machine.name))?;
                    world.bind(pod.clone(), 0);
                }
                ensure!(
                    world.used(0).fits_in(&machine.allocatable),
                    "a daemon is crowded out of {}",
                    machine.name
                );
                largest.raise_to(&machine.capacity);
                options.push((machine, offering));
            }
        }
        ensure!(
            options.contains(&(&spec.instance_type, &spec.offering)),
            "the claim rules out its own choice"
        );
        ensure!(spec.offering.is_available(), "{} is sold out", spec.instance_type.name);
        ensure!(spec.price == spec.offering.price + catalog.surcharge, "the price is wrong");
        ensure!(largest == spec.largest_capacity, "the largest capacity is wrong");
        let strict =
            snapshot.min_values_policy == MinValuesPolicy::Strict && spec.offering.remaining.is_none();
        for requirement in pool.requirements.iter().filter(|_| strict) {
            let values: BTreeSet<_> =
                options.iter().filter_map(|(machine, it)| machine.label(it, &requirement.key)).collect();
            ensure!(
                values.len() as u32 >= requirement.min_values.unwrap_or(0),
                "minValues of {} is not met",
                requirement.key
            );
        }
        largest.set(NODES, 1);
        let used = used.entry(&pool.name).or_default();
        *used += &largest;
        ensure!(
            pool.remaining_limits.iter().all(|(name, left)| used.get(name) <= left.max(0)),
            "{} is over a limit",
            pool.name
        );
        let taken = reserved.entry((&spec.instance_type.name, &spec.offering.labels)).or_insert(0);
        *taken += 1;
        ensure!(
            spec.offering.remaining.is_none_or(|remaining| *taken <= remaining),
            "a reservation is overbooked"
        );
    }
    Ok(())
}
