//! Consolidation and rehoming.

use std::sync::Arc;

use itertools::Itertools;
use rand::RngExt;
use tenon_planner::{
    Candidate, Consolidated, Consolidation, ConsolidationPolicy, Node, Pod, PodTerm, Pool, PoolAllowance,
    Snapshot, Stay, consolidate, rehome, verify,
};
use tenon_provider_api::labels::{CAPACITY_TYPE, HOSTNAME, NODE_POOL, ZONE};
use tenon_provider_api::resources::CPU;
use tenon_provider_api::{CapacityType, InstanceType, Price, Resources};

use crate::support::bound::lower_bound;
use crate::support::build::*;
use crate::support::settle::Cluster;
use crate::support::workloads::{daemons, rng, services, two_shapes};

fn sizes() -> Vec<InstanceType> {
    [(2, 0.11), (4, 0.2), (8, 0.4), (16, 1.2)]
        .map(|(cores, dollars)| machine(&format!("box.{cores}"), cores * 1000, 65536, dollars))
        .into()
}

/// Nodes `n0`, `n1` and so on, with so many cores and these pods. All are candidates.
fn cluster(nodes: impl IntoIterator<Item = (i64, Vec<Pod>)>) -> (Snapshot, Consolidation) {
    let mut snapshot = snapshot([pool("default", sizes())], []);
    let allowance = PoolAllowance { empty: 100, underutilized: 100, ..PoolAllowance::default() };
    let mut request =
        Consolidation { pools: [("default".into(), allowance)].into(), ..Consolidation::default() };
    for (index, (cores, pods)) in nodes.into_iter().enumerate() {
        let machine = sizes().into_iter().find(|machine| machine.name == format!("box.{cores}")).unwrap();
        let node = Node { pods: pods.clone(), ..node(&format!("n{index}"), &machine, ZONES[index % 3]) };
        let (price, eviction_cost) = (machine.offerings[0].price, pods.len() as f64);
        request.candidates.push(Candidate {
            node: node.name.clone(),
            pool: "default".into(),
            price,
            eviction_cost,
            pods,
            ..Candidate::default()
        });
        snapshot.nodes.push(Arc::new(node));
    }
    (snapshot, request)
}

fn cores(name: &str, cores: i64, count: usize) -> Vec<Pod> {
    app(name, cores * 1000, 64).pods(count)
}

#[track_caller]
fn pass(snapshot: &Snapshot, request: &Consolidation) -> Consolidated {
    let found = consolidate(snapshot, request);
    verify::moves(snapshot, &request.candidates, &found.moves).unwrap();
    found
}

/// Such as `n0 n1 -> box.8`.
fn moves(found: &Consolidated) -> Vec<String> {
    let describe = |it: &tenon_planner::Move| {
        format!(
            "{} -> {}",
            it.remove.iter().sorted().join(" "),
            it.launch.iter().map(|node| &node.spec.instance_type.name).sorted().join(" ")
        )
    };
    found.moves.iter().map(describe).collect()
}

#[test]
fn a_node_goes_if_its_pods_fit_elsewhere() {
    let (snapshot, mut request) = cluster([(8, cores("a", 1, 6)), (8, cores("b", 1, 2))]);
    let found = pass(&snapshot, &request);
    assert_eq!((moves(&found), found.moves[0].saving), (vec!["n1 -> ".into()], Price::from_dollars(0.4)));
    assert_eq!(found.stays["n0"], Stay::Receiving);

    request.candidates.remove(0);
    request.not_receiving.insert("n0".into());
    assert_eq!(moves(&pass(&snapshot, &request)), ["n1 -> box.2"]);
}

#[test]
fn one_becomes_two_and_many_become_fewer() {
    let (snapshot, request) = cluster([(16, cores("a", 1, 12))]);
    assert_eq!(moves(&pass(&snapshot, &request)), ["n0 -> box.4 box.8"]);
    let (snapshot, request) = cluster((0..3).map(|index| (4, app(&format!("a{index}"), 2500, 64).pods(1))));
    assert_eq!(moves(&pass(&snapshot, &request)), ["n0 n1 n2 -> box.8"]);
}

#[test]
fn budgets_and_policies_hold_nodes_back() {
    let (snapshot, mut request) =
        cluster([(4, vec![]), (8, vec![]), (16, cores("a", 1, 1)), (16, cores("b", 1, 16))]);
    let mut with = |allowance| {
        request.pools.insert("default".into(), allowance);
        let found = pass(&snapshot, &request);
        (moves(&found), found.stays.values().map(Stay::reason).collect_vec())
    };
    let when_empty = PoolAllowance {
        policy: ConsolidationPolicy::WhenEmpty,
        empty: 1,
        underutilized: 9,
        ..PoolAllowance::default()
    };
    assert_eq!(with(when_empty), (vec!["n1 -> ".into()], vec!["Budget", "NotEmpty", "NotEmpty"]));
    let (made, stays) = with(PoolAllowance { empty: 2, underutilized: 2, ..PoolAllowance::default() });
    assert_eq!((made.len(), stays), (2, vec!["Budget", "Budget"]));
}

#[test]
fn a_move_must_pay_for_its_evictions() {
    let (snapshot, mut request) = cluster([(4, cores("a", 1, 2))]);
    request.min_saving.per_eviction = Price::from_dollars(0.05);
    let too_small =
        Stay::SavingTooSmall { saving: Price::from_dollars(0.09), needed: Price::from_dollars(0.1) };
    assert_eq!(pass(&snapshot, &request).stays["n0"], too_small);

    request.min_saving = Default::default();
    for (pool_dollars, made) in [(1.7, 1), (1.9, 0)] {
        let policy = ConsolidationPolicy::Balanced {
            pool_price: Price::from_dollars(pool_dollars),
            pool_disruption_cost: 30.0,
        };
        request.pools.get_mut("default").unwrap().policy = policy;
        assert_eq!(pass(&snapshot, &request).moves.len(), made);
    }
    let (snapshot, request) = cluster([(4, cores("a", 1, 4))]);
    assert_eq!(pass(&snapshot, &request).stays["n0"].reason(), "NoCheaperLayout");
}

#[test]
fn alternatives_never_cost_more_than_the_move_saves() {
    let (mut snapshot, request) = cluster([(4, cores("a", 1, 2))]);
    snapshot.pools =
        vec![pool("default", [machine("cheap", 2000, 512, 0.17), machine("near", 2000, 512, 0.19)])];
    assert_eq!(pass(&snapshot, &request).moves[0].launch[0].spec.price_ceiling, Price::from_dollars(0.17));
}

#[test]
fn spot_replaces_spot_only_behind_the_gate_and_with_enough_types() {
    let (mut snapshot, mut request) = cluster([(8, cores("a", 1, 1))]);
    Arc::make_mut(&mut snapshot.nodes[0]).labels.insert(CAPACITY_TYPE.into(), "spot".into());
    let spot = |index: usize| InstanceType {
        offerings: offerings(&ZONES, CapacityType::Spot, 0.1 + index as f64 / 100.0),
        ..machine(&format!("spot.{index}"), 2000, 512, 0.0)
    };
    snapshot.pools = vec![pool("default", (0..14).map(spot))];
    assert_eq!(pass(&snapshot, &request).stays["n0"], Stay::SpotToSpot);
    request.spot_to_spot = true;
    assert_eq!(pass(&snapshot, &request).stays["n0"], Stay::TooFewSpotTypes { found: 14, needed: 15 });
    snapshot.pools = vec![pool("default", (0..20).map(spot))];
    assert_eq!(pass(&snapshot, &request).moves[0].launch[0].spec.requirements[0].values.len(), 15);
}

#[test]
fn preferences_and_spreads_are_not_consolidated_away() {
    let soft_spread = app("a", 100, 64).spread(ZONE, 1).with(|shape| shape.rules.spreads[0].required = false);
    let soft_apart =
        app("a", 100, 64).apart(HOSTNAME).with(|shape| shape.rules.anti_affinities[0].weight = Some(1));
    for app in [soft_spread, soft_apart] {
        let (snapshot, request) = cluster(app.pods(3).into_iter().map(|pod| (2, vec![pod])));
        assert_eq!(pass(&snapshot, &request).moves, []);
    }
}

#[test]
fn room_that_pending_pods_need_is_not_given_away() {
    let (mut snapshot, request) = cluster([(4, vec![])]);
    snapshot.pending = cores("new", 1, 1);
    assert_eq!(pass(&snapshot, &request).stays["n0"], Stay::Receiving);
}

#[test]
fn a_move_may_use_every_bit_of_room() {
    let moving = [cores("large", 3, 1), cores("small", 1, 1)].concat();
    let (mut snapshot, mut request) =
        cluster([(4, moving), (4, app("x", 999, 64).pods(1)), (4, app("y", 2999, 64).pods(1))]);
    snapshot.pools.clear();
    request.candidates.truncate(1);
    assert_eq!(pass(&snapshot, &request).moves[0].placements.len(), 2);
}

#[test]
fn no_node_is_launched_to_save_a_trifle_of_what_the_pools_nodes_cost() {
    let (snapshot, mut request) = cluster([(4, cores("small", 1, 1)), (4, cores("full", 1, 4))]);
    assert_eq!(pass(&snapshot, &request).moves.len(), 1);

    request.pools.get_mut("default").unwrap().mean_price = Price::from_dollars(1.0);
    assert_eq!(pass(&snapshot, &request).stays["n0"].reason(), "SavingTooSmall");
}

#[test]
fn rehoming_launches_whatever_it_takes_or_says_why_not() {
    let stuck = app("c", 100, 64).on(HOSTNAME, &["n2"]).pods(1);
    let (snapshot, request) =
        cluster([(4, cores("a", 1, 4)), (4, cores("b", 1, 1)), (2, stuck), (2, cores("d", 1, 1))]);
    let groups = request.candidates[..3].iter().map(|candidate| vec![candidate.clone()]).collect_vec();
    let answers = rehome(&snapshot, &groups);
    verify::moves(&snapshot, &request.candidates, &answers.iter().flatten().cloned().collect_vec()).unwrap();
    assert_eq!(answers.iter().flatten().map(|it| it.launch.len()).collect_vec(), [1, 1]);
    assert!(matches!(&answers[2], Err(Stay::Unplaced(it)) if it.pod.name == "default/c-0"));
}

#[test]
fn after_a_scale_in_the_bill_falls_and_then_holds_still() {
    let snapshot = Snapshot { daemons: daemons(), ..snapshot([pool("default", catalog())], []) };
    // The bound leaves zones out, so spread pods rest further above it.
    let cases =
        [(two_shapes(200, None), 1.1), (services(1, 15, 25, false), 1.1), (services(2, 15, 25, true), 1.15)];
    for (seed, (pods, most)) in cases.into_iter().enumerate() {
        let (mut cluster, mut rng) = (Cluster::new(&snapshot), rng(seed as u64));
        cluster.provision(pods);
        cluster.scale_in(|_| rng.random_bool(0.7));
        let passes = cluster.settle(20);
        let ratio = cluster.bill() / lower_bound(&snapshot, &cluster.pods());
        let evictions: u32 = cluster.evictions.values().sum();
        assert!(
            passes < 20 && ratio < most && (evictions as usize) < cluster.pods().len(),
            "{seed}: {passes} {ratio} {evictions}"
        );
    }
}

/// Puts the first `heavy` nodes into a pool of that name, which has no room for one more core.
fn with_heavy_pool(snapshot: &mut Snapshot, request: &mut Consolidation, heavy: usize) {
    let remaining_limits = Resources::from_iter([(CPU, 0)]);
    snapshot.pools.push(Pool { weight: 10, remaining_limits, ..pool("heavy", sizes()) });
    request.pools.insert("heavy".into(), request.pools["default"]);
    for (index, (node, candidate)) in snapshot.nodes.iter_mut().zip(&mut request.candidates).enumerate() {
        candidate.pool = if index < heavy { "heavy" } else { "default" }.into();
        candidate.capacity = node.allocatable.clone();
        Arc::make_mut(node).labels.insert(NODE_POOL.into(), candidate.pool.clone());
    }
}

#[test]
fn a_pool_at_its_limit_replaces_a_node_in_the_room_that_it_frees() {
    let (mut snapshot, mut request) = cluster([(16, cores("a", 1, 3)), (8, cores("b", 1, 1))]);
    with_heavy_pool(&mut snapshot, &mut request, 1);
    request.candidates.truncate(1);
    let found = consolidate(&snapshot, &request);
    assert_eq!(moves(&found), ["n0 -> box.4"], "the lighter node has room, and is not used");
    assert_eq!(found.moves[0].launch[0].spec.pool, "heavy");
}

#[test]
fn no_move_lowers_a_pods_weight_or_grows_a_pool_at_its_limit() {
    let mut launches = 0;
    for seed in 0..200 {
        let mut rng = rng(seed);
        let node = |index| {
            let size = [2, 4, 8, 16][rng.random_range(0..4)];
            (size, cores(&format!("app{index}"), 1, rng.random_range(1..size as usize)))
        };
        let (mut snapshot, mut request) = cluster((0..8).map(node).collect_vec());
        with_heavy_pool(&mut snapshot, &mut request, 4);
        let candidate = |node: &str| request.candidates.iter().find(|it| it.node == node).unwrap();
        let is_heavy = |pod: &Pod| request.candidates[..4].iter().any(|it| it.pods.contains(pod));
        let consolidation = consolidate(&snapshot, &request).moves;
        for found in &consolidation {
            let onto_old = found.placements.iter().map(|it| (&candidate(&it.node).pool, &it.pods));
            for (pool, pods) in onto_old.chain(found.launch.iter().map(|it| (&it.spec.pool, &it.pods))) {
                assert!(pool == "heavy" || !pods.iter().any(is_heavy), "seed {seed}");
            }
        }
        let groups = request.candidates.iter().map(|it| vec![it.clone()]).collect_vec();
        for found in consolidation.iter().chain(rehome(&snapshot, &groups).iter().flatten()) {
            let old = found.remove.iter().map(|node| candidate(node)).filter(|it| it.pool == "heavy");
            let new = found.launch.iter().filter(|it| it.spec.pool == "heavy").collect_vec();
            let added: i64 = new.iter().map(|it| it.spec.largest_capacity.get(CPU)).sum();
            assert!(added <= old.map(|it| it.capacity.get(CPU)).sum(), "seed {seed}");
            launches += new.len();
        }
    }
    assert!(launches > 200, "the seeds exercise too little: {launches}");
}

#[test]
fn a_move_keeps_the_preferences_that_are_met_and_no_others() {
    let apart = PodTerm { weight: Some(100), ..term(HOSTNAME, "web") };
    let web = app("web", 100, 64).with(|shape| shape.rules.anti_affinities.push(apart));
    for (layout, expected) in [([1, 1], vec![]), ([2, 3], vec!["n0 -> "])] {
        let nodes =
            layout.iter().enumerate().map(|(index, pods)| (2, web.named(&format!("n{index}"), *pods)));
        let (mut snapshot, request) = cluster(nodes);
        snapshot.pools[0].remaining_limits = Resources::from_iter([(CPU, 0)]);
        let found = pass(&snapshot, &request);
        assert_eq!(moves(&found), expected);
        assert!(!expected.is_empty() || found.stays["n0"].reason() == "PodPreference");
    }
}
