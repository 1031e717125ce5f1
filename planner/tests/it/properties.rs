//! Random clusters that use every rule at once. `TENON_SEEDS` sets how many.

use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use tenon_planner::{
    HostPort, Node, Plan, Pod, Pool, PreferredNodes, Snapshot, Spread, Toleration, Why,
    attach_limit_resource, consolidate, plan,
};
use tenon_provider_api::labels::{CAPACITY_TYPE, HOSTNAME, ZONE};
use tenon_provider_api::resources::{CPU, NODES};
use tenon_provider_api::{CapacityType, Offering, Operator, Price, Requirement, Taint, TaintEffect};

use crate::rules::with_volume;
use crate::support::build::*;
use crate::support::settle::Cluster;
use crate::support::workloads::rng;
use tenon_planner::verify::{self, Case};

const APPS: [&str; 4] = ["w", "x", "y", "z"];

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TENON_SEEDS").map_or(250, |count| count.parse().unwrap())
}

fn any(rng: &mut ChaCha8Rng, values: &[&'static str]) -> &'static str {
    values.choose(rng).unwrap()
}

fn requirement(rng: &mut ChaCha8Rng) -> Requirement {
    match rng.random_range(0..6) {
        0 => one_of(ZONE, &[any(rng, &ZONES), any(rng, &ZONES)]),
        1 => Requirement::new(ZONE, Operator::NotIn, [any(rng, &ZONES)]),
        2 => one_of(CAPACITY_TYPE, &[any(rng, &["spot", "on-demand"])]),
        3 => Requirement::new(CORES, *[Operator::Gt, Operator::Lt].choose(rng).unwrap(), ["8"]),
        4 => Requirement::new(FAMILY, Operator::NotIn, [any(rng, &["c1", "m1"])]),
        _ => one_of("team", &[any(rng, &["red", "blue"]), "green"]),
    }
}

fn random_pool(rng: &mut ChaCha8Rng, name: usize) -> Pool {
    let mut types = catalog();
    types.retain(|_| rng.random_bool(0.3));
    for machine in &mut types {
        let dollars = machine.offerings[0].price.dollars();
        machine.offerings.extend(offerings(&ZONES, CapacityType::Spot, dollars * rng.random_range(0.4..1.1)));
        if rng.random_bool(0.03) {
            let reserved = Offering::new(Some(any(rng, &ZONES)), CapacityType::Reserved, Price(10));
            machine.offerings.push(Offering { remaining: Some(2), ..reserved });
        }
        machine.offerings.retain(|_| rng.random_bool(0.9));
        machine
            .offerings
            .iter_mut()
            .for_each(|it| it.unavailable = rng.random_bool(0.1).then(|| "sold out".into()));
        machine.allocatable.set(&attach_limit_resource("disks"), 4);
    }
    let mut pool = Pool { weight: rng.random_range(0..2), ..pool(&format!("pool-{name}"), types) };
    pool.requirements = (0..rng.random_range(0..3)).map(|_| requirement(rng)).collect();
    match rng.random_range(0..10) {
        0 => pool.taints.push(Taint::valueless("special", TaintEffect::NoSchedule)),
        1 => pool.taints.push(Taint::valueless("special", TaintEffect::PreferNoSchedule)),
        2 => pool.catalog = Err("broken".into()),
        3 | 4 => pool.requirements.push(Requirement {
            min_values: Some(2),
            ..Requirement::new::<&str>(FAMILY, Operator::Exists, [])
        }),
        _ => {}
    }
    match rng.random_range(0..6) {
        0 => pool.remaining_limits.set(CPU, rng.random_range(-1..40) * 1000),
        1 => pool.remaining_limits.set(NODES, rng.random_range(0..5)),
        _ => {}
    }
    pool
}

fn random_pods(rng: &mut ChaCha8Rng, prefix: &str) -> Vec<Pod> {
    let mut pods = Vec::new();
    for index in 0..rng.random_range(1..7) {
        let name = any(rng, &APPS);
        let mut app = app(name, rng.random_range(0..30) * 100, rng.random_range(0..30) * 200);
        for _ in 0..rng.random_range(0..4) {
            let key = any(rng, &[ZONE, ZONE, HOSTNAME, HOSTNAME, CAPACITY_TYPE, "team"]);
            let other = if rng.random_bool(0.6) { name } else { any(rng, &APPS) };
            let (rules, weight) = (&mut app.0.rules, rng.random_bool(0.3).then_some(1));
            match rng.random_range(0..11) {
                0 => rules.node_selector.push(requirement(rng)),
                1 => {
                    rules.node_affinity =
                        vec![vec![requirement(rng), requirement(rng)], vec![requirement(rng)]]
                }
                2 => rules.preferred_nodes.push(PreferredNodes { weight: 1, term: vec![requirement(rng)] }),
                3 => rules.tolerations.push(Toleration::default()),
                4 => rules.host_ports.push(HostPort {
                    protocol: "TCP".into(),
                    port: 80,
                    address: weight.map(|_| "10.0.0.1".into()),
                }),
                5 => rules.affinities.push(tenon_planner::PodTerm { weight, ..term(key, other) }),
                6 | 7 => rules.anti_affinities.push(tenon_planner::PodTerm { weight, ..term(key, other) }),
                _ => rules.spreads.push(Spread {
                    required: weight.is_none(),
                    min_domains: rng.random_range(1..4),
                    honors_node_affinity: rng.random_bool(0.8),
                    honors_taints: rng.random_bool(0.2),
                    ..Spread::new(key, rng.random_range(1..3), vec![one_of("app", &[other])])
                }),
            }
        }
        let has_volumes = rng.random_bool(0.15);
        for pod in app.named(&format!("{prefix}-{index}"), rng.random_range(1..12)) {
            pods.push(if has_volumes {
                with_volume(pod, [None, Some("a"), Some("b")][rng.random_range(0..3)])
            } else {
                pod
            });
        }
    }
    pods
}

fn random_snapshot(rng: &mut ChaCha8Rng) -> Snapshot {
    let pools: Vec<Pool> = (0..rng.random_range(1..4)).map(|name| random_pool(rng, name)).collect();
    let mut snapshot = snapshot(pools, random_pods(rng, "first"));
    for index in 0..rng.random_range(0..3) {
        let selector = rng.random_bool(0.6).then(|| requirement(rng));
        let daemon = app(&format!("daemon-{index}"), rng.random_range(1..12) * 100, 100);
        snapshot.daemons.push(daemon.with(|shape| shape.rules.node_selector.extend(selector)).daemon());
    }
    snapshot
}

/// The cluster after a plan for an empty one has come true.
fn carried_out<'a>(snapshot: &'a Snapshot, plan: &Plan) -> Cluster<'a> {
    let mut cluster = Cluster::new(snapshot);
    plan.new_nodes.iter().for_each(|new| cluster.launch(new));
    cluster
}

#[test]
fn every_plan_and_every_move_passes_the_verifier() {
    let (mut placements, mut moves) = (0, 0);
    for seed in seeds() {
        let rng = &mut rng(seed);
        let empty = random_snapshot(rng);
        let first = plan(&empty);
        verify::plan(&empty, &first).unwrap_or_else(|error| panic!("seed {seed}, first plan: {error}"));
        assert!(first == plan(&empty), "seed {seed}: the same snapshot gave another plan");

        let mut cluster = carried_out(&empty, &first);
        cluster.scale_in(|_| rng.random_bool(0.6));
        let later = cluster.snapshot(random_pods(rng, "second"));
        let second = plan(&later);
        verify::plan(&later, &second).unwrap_or_else(|error| panic!("seed {seed}, second plan: {error}"));
        placements += second.placements.len();

        let (steady, request) = (cluster.snapshot(Vec::new()), cluster.request(60));
        let found = consolidate(&steady, &request);
        verify::moves(&steady, &request.candidates, &found.moves)
            .unwrap_or_else(|(_, error)| panic!("seed {seed}, consolidation: {error}"));
        let removed: usize = found.moves.iter().map(|it| it.remove.len()).sum();
        assert_eq!(removed + found.stays.len(), request.candidates.len(), "seed {seed}");
        for it in &found.moves {
            let old: Price = it.remove.iter().map(|name| cluster.prices[name]).sum();
            let new: Price = it.launch.iter().map(|node| node.spec.price).sum();
            assert!(new < old && it.saving == old - new, "seed {seed}");
        }
        for (pool, allowance) in &request.pools {
            let gone = request
                .candidates
                .iter()
                .filter(|it| it.pool == *pool && !found.stays.contains_key(&it.node));
            assert!(gone.count() <= allowance.underutilized as usize, "seed {seed}");
        }
        moves += found.moves.iter().filter(|it| !it.empty).count();

        let groups: Vec<_> = request.candidates.chunks(2).take(2).map(<[_]>::to_vec).collect();
        let busy = [
            Case::Rehoming { snapshot: later.clone(), groups: groups.clone() },
            Case::Consolidation { snapshot: later, request: request.clone() },
        ];
        for case in busy {
            case.replay().unwrap_or_else(|error| panic!("seed {seed}, with pending pods: {error}"));
        }
        Case::Rehoming { snapshot: steady, groups }
            .replay()
            .unwrap_or_else(|error| panic!("seed {seed}, rehoming: {error}"));
    }
    assert!(placements > 100 && moves > 100, "the seeds exercise too little: {placements} {moves}");
}

#[test]
fn a_saved_case_gives_the_same_plan() {
    for seed in seeds().take(40) {
        let rng = &mut rng(seed);
        let empty = random_snapshot(rng);
        let snapshot = carried_out(&empty, &plan(&empty)).snapshot(random_pods(rng, "second"));
        let saved = serde_json::to_string(&Case::Plan { snapshot: snapshot.clone() }).unwrap();
        let Case::Plan { snapshot: read } = serde_json::from_str(&saved).unwrap() else { panic!("{saved}") };
        assert!(plan(&read) == plan(&snapshot), "seed {seed}");
    }
}

#[test]
fn a_pod_is_left_out_only_if_it_would_be_alone() {
    for seed in seeds() {
        let empty = random_snapshot(&mut rng(seed));
        let first = plan(&empty);
        let mut after = carried_out(&empty, &first).snapshot(Vec::new());
        // Limits and reservations are not carried over, so only pools without them can be compared.
        let is_finite = |pool: &Pool| {
            !pool.remaining_limits.is_empty()
                || first.new_nodes.iter().any(|node| node.spec.offering.remaining.is_some())
        };
        if empty.pools.iter().any(is_finite) {
            continue;
        }
        for unplaced in &first.unplaced {
            assert!(
                !matches!(&*unplaced.why, Why::Pools(causes) if causes[0].1.reason() == "ConflictingRules"),
                "seed {seed}: {}",
                unplaced.why
            );
            after.pending = vec![unplaced.pod.clone()];
            let spreads = !unplaced.pod.shape.rules.spreads.is_empty();
            assert!(
                spreads || plan(&after).new_nodes.is_empty(),
                "seed {seed}: {} {}",
                unplaced.pod.name,
                unplaced.why
            );
        }
    }
}

#[test]
fn the_verifier_refuses_a_spoilt_plan() {
    let snapshot = Snapshot {
        nodes: ZONES.map(|zone| Arc::new(Node { closed: true, ..node(zone, &catalog()[0], zone) })).into(),
        ..snapshot([pool("default", catalog())], app("web", 1000, 64).spread(ZONE, 1).pods(3))
    };
    type Spoiler = fn(&mut Plan);
    let spoilers: [(Spoiler, &str); 3] = [
        (|plan| _ = plan.order.pop(), "lost"),
        (|plan| plan.new_nodes[1].spec = plan.new_nodes[0].spec.clone(), "PodTopologySpread"),
        (|plan| Arc::make_mut(&mut plan.new_nodes[0].spec).requirements.clear(), "largest"),
    ];
    for (spoil, complaint) in spoilers {
        let mut plan = plan(&snapshot);
        spoil(&mut plan);
        assert!(verify::plan(&snapshot, &plan).unwrap_err().to_string().contains(complaint));
    }
}
