//! Requests, labels, taints, daemons, volumes, weights and limits.

use std::sync::Arc;

use tenon_planner::{
    Attachment, HostPort, Node, Pod, Pool, PreferencePolicy, PreferredNodes, Toleration, UnlaunchedClaim,
    Volumes, attach_limit_resource, plan,
};
use tenon_provider_api::labels::{ARCH, HOSTNAME, ZONE};
use tenon_provider_api::resources::{CPU, NODES};
use tenon_provider_api::{
    CapacityType, InstanceType, LabelChoice, Offering, Operator, Price, Requirement, Resources, Taint,
    TaintEffect, labels,
};

use crate::support::build::*;
use crate::{checked, placed, pools, types, zones};

fn box4() -> InstanceType {
    machine("box.4", 4000, 16384, 0.2)
}

pub fn with_volume(mut pod: Pod, zone: Option<&str>) -> Pod {
    let topology = zone.map(|zone| vec![vec![one_of(ZONE, &[zone])]]).into_iter().collect();
    let attachments = vec![Attachment { driver: "disks".into(), claim: pod.name.clone() }];
    pod.volumes = Some(Arc::new(Volumes { topology, attachments, problem: None }));
    pod
}

#[test]
fn two_gpu_pods_get_two_small_nodes() {
    let gpu_type = |name, gpus, dollars| {
        let mut machine = machine(name, gpus * 8000, gpus * 32768, dollars);
        machine.allocatable.set(GPU, gpus);
        machine
    };
    let pods = app("train", 1000, 1024).with(|shape| shape.requests.set(GPU, 1)).pods(2);
    let plan =
        placed(&snapshot([pool("gpu", [gpu_type("one", 1, 1.2), gpu_type("four", 4, 5.7), box4()])], pods));
    assert_eq!((types(&plan), plan.price()), (vec!["one", "one"], Price::from_dollars(2.4)));
}

#[test]
fn each_type_pays_only_for_the_daemons_that_run_on_it() {
    let sized = [4, 8, 16, 32]
        .map(|cores| machine(&format!("box.{cores}"), cores * 1000, cores * 4096, cores as f64 * 0.05));
    let agent = |name, millicores, operator, bound| {
        app(name, millicores, 0)
            .with(|shape| shape.rules.node_selector.push(Requirement::new(CORES, operator, [bound])))
            .daemon()
    };
    for (millicores, expected, requested) in [(3000, "box.4", 3200), (14000, "box.32", 17000)] {
        let mut snapshot = snapshot([pool("default", sized.clone())], app("web", millicores, 64).pods(1));
        snapshot.daemons =
            vec![agent("light", 200, Operator::Lt, "9"), agent("heavy", 3000, Operator::Gt, "8")];
        let plan = placed(&snapshot);
        assert_eq!((types(&plan), plan.new_nodes[0].spec.requests.get(CPU)), (vec![expected], requested));
    }
}

#[test]
fn a_node_keeps_room_for_daemon_pods_that_have_yet_to_come() {
    let mut snapshot = snapshot([pool("default", [box4()])], app("web", 3000, 64).pods(1));
    let agent = app("agent", 600, 0).daemon();
    snapshot.daemons = vec![agent.clone()];
    for (daemon_is_bound, other_millicores, launches) in [(false, 500, 1), (true, 500, 1), (true, 400, 0)] {
        let mut pods = app("other", other_millicores, 0).pods(1);
        pods.extend(daemon_is_bound.then(|| Pod::new("agent", agent.clone())));
        snapshot.nodes = vec![Arc::new(Node { pods, ..node("old", &box4(), "a") })];
        assert_eq!(placed(&snapshot).new_nodes.len(), launches);
    }
}

#[test]
fn the_heavier_pool_wins_until_its_limit_and_equals_compete_on_price() {
    let dear = Pool {
        weight: 10,
        remaining_limits: Resources::from_iter([(CPU, 8000)]),
        ..pool("dear", [machine("gold", 4000, 8192, 9.0)])
    };
    let others = [pool("cheap", [machine("tin", 4000, 8192, 0.1)]), pool("middling", [box4()])];
    let plan = placed(&snapshot([dear].into_iter().chain(others), app("web", 4000, 64).pods(3)));
    assert_eq!(pools(&plan), ["cheap", "dear", "dear"]);

    let plan =
        placed(&snapshot(["b", "c", "a"].map(|name| pool(name, [box4()])), app("web", 100, 64).pods(1)));
    assert_eq!(pools(&plan), ["c"]);
}

#[test]
fn limits_are_never_overshot() {
    for limit in [(NODES, 3), (CPU, 12_000)] {
        let pool = Pool { remaining_limits: Resources::from_iter([limit]), ..pool("default", [box4()]) };
        let plan = checked(&snapshot([pool], app("web", 100, 64).apart(HOSTNAME).pods(5)));
        assert_eq!((plan.new_nodes.len(), plan.unplaced.len()), (3, 2));
        assert!(plan.unplaced[0].why.to_string().contains(&format!("its limit on {} leaves 0", limit.0)));
    }
}

#[test]
fn a_limit_on_nodes_is_met_with_larger_ones() {
    let types = [machine("small", 2000, 8192, 0.1), machine("large", 16000, 65536, 1.6)];
    let pool = Pool { remaining_limits: Resources::from_iter([(NODES, 2)]), ..pool("default", types) };
    assert_eq!(crate::types(&placed(&snapshot([pool], app("web", 1000, 64).pods(18)))), ["large", "small"]);
}

#[test]
fn reservations_are_filled_first_and_never_overbooked() {
    let mut reserved = box4();
    let mut labels = (*Offering::new(Some("b"), CapacityType::Reserved, Price::ZERO).labels).clone();
    labels.insert("example.com/reservation".into(), "r-1".into());
    reserved.offerings.push(Offering {
        labels: Arc::new(labels),
        remaining: Some(2),
        ..Offering::new(None, CapacityType::Reserved, Price(20))
    });
    let mut snapshot =
        snapshot(["x", "y"].map(|name| pool(name, [reserved.clone()])), app("web", 1000, 64).pods(10));
    snapshot.vocabulary.well_known.insert("example.com/reservation".into());
    let plan = placed(&snapshot);
    let (held, bought): (Vec<_>, Vec<_>) =
        plan.new_nodes.iter().partition(|node| node.spec.offering.remaining.is_some());
    assert_eq!((held.len(), bought.len(), bought[0].pods.len()), (2, 1, 2));
    assert!(held[0].spec.requirements.contains(&one_of("example.com/reservation", &["r-1"])));
}

#[test]
fn taints_need_tolerations_and_soft_ones_are_a_last_resort() {
    let tainted = |name, effect, dollars| Pool {
        taints: vec![Taint::valueless("special", effect)],
        ..pool(name, [machine(name, 4000, 8192, dollars)])
    };
    let all = [
        tainted("hard", TaintEffect::NoSchedule, 0.01),
        tainted("soft", TaintEffect::PreferNoSchedule, 0.02),
        pool("plain", [box4()]),
    ];
    let web = || app("web", 100, 64);
    assert_eq!(pools(&placed(&snapshot(all.clone(), web().pods(1)))), ["plain"]);
    assert_eq!(pools(&placed(&snapshot(all[..2].to_vec(), web().pods(1)))), ["soft"]);
    let tolerant = web().with(|shape| shape.rules.tolerations.push(Toleration::default()));
    assert_eq!(pools(&placed(&snapshot(all, tolerant.pods(1)))), ["hard"]);
}

#[test]
fn the_heaviest_preference_that_can_be_met_is() {
    let mut arm = machine("arm", 4000, 8192, 0.5);
    arm.labels.insert(ARCH.into(), "arm64".into());
    let prefer =
        |weight, arch| PreferredNodes { weight, term: vec![one_of("beta.kubernetes.io/arch", &[arch])] };
    let web = app("web", 100, 64).with(|shape| {
        shape.rules.preferred_nodes = vec![prefer(1, "amd64"), prefer(90, "riscv"), prefer(50, "arm64")]
    });
    let mut snapshot = snapshot([pool("default", [arm, box4()])], web.pods(1));
    assert_eq!(types(&placed(&snapshot)), ["arm"]);
    snapshot.preference_policy = PreferencePolicy::Ignore;
    assert_eq!(types(&placed(&snapshot)), ["box.4"]);
}

#[test]
fn affinity_terms_are_tried_in_order() {
    let terms = ["x", "c", "a"].map(|zone| vec![one_of(ZONE, &[zone])]);
    let web = app("web", 100, 64).with(|shape| shape.rules.node_affinity = terms.into());
    let plan = placed(&snapshot([pool("default", [box4()])], web.pods(1)));
    assert!(plan.new_nodes[0].spec.requirements.contains(&one_of(ZONE, &["c"])));
}

#[test]
fn custom_labels_get_one_value_each() {
    let mut pool = pool("default", [box4()]);
    pool.requirements = vec![
        one_of("team", &["red", "blue"]),
        Requirement::new::<&str>("tenant", Operator::Exists, []),
        Requirement::new("tier", Operator::Gt, ["6"]),
    ];
    pool.catalog.as_mut().unwrap().label_choices =
        vec![LabelChoice { key: "rack".into(), values: vec!["1".into(), "2".into()] }];
    let pods = [
        app("a", 100, 64).on("team", &["blue"]).pods(1),
        app("b", 100, 64).on("tenant", &["acme"]).on("rack", &["2"]).pods(1),
        app("c", 100, 64).on("tenant", &["zenith"]).pods(1),
        app("d", 100, 64).on("undefined", &["x"]).pods(1),
    ];
    let plan = checked(&snapshot([pool], pods.concat()));
    assert_eq!((plan.new_nodes.len(), plan.unplaced.len()), (2, 1));
    let shared = plan.new_nodes.iter().find(|node| node.pods.len() == 2).unwrap();
    let expected =
        [(labels::NODE_POOL, "default"), ("team", "blue"), ("tenant", "acme"), ("tier", "7"), ("rack", "2")];
    assert_eq!(shared.spec.labels, labels::from_pairs(expected));
}

#[test]
fn host_ports_conflict_by_protocol_and_address() {
    let binding = |name, protocol: &str, address: Option<&str>| {
        let port = HostPort { protocol: protocol.into(), port: 80, address: address.map(Into::into) };
        app(name, 100, 64).with(|shape| shape.rules.host_ports.push(port))
    };
    let nodes = |apps: [App; 2]| {
        placed(&snapshot([pool("default", [box4()])], apps.into_iter().flat_map(|app| app.pods(1))))
            .new_nodes
            .len()
    };
    assert_eq!(nodes([binding("a", "TCP", None), binding("b", "UDP", None)]), 1);
    assert_eq!(nodes([binding("a", "TCP", Some("10.0.0.1")), binding("b", "TCP", Some("10.0.0.2"))]), 1);
    assert_eq!(nodes([binding("a", "TCP", Some("10.0.0.1")), binding("b", "TCP", None)]), 2);

    let mut snapshot = snapshot([pool("default", [box4()])], binding("a", "TCP", None).pods(1));
    snapshot.daemons = vec![binding("ingress", "TCP", None).on(ZONE, &["a", "b"]).daemon()];
    assert_eq!(zones(&placed(&snapshot)), "c");
}

#[test]
fn a_volumes_zone_applies_to_every_affinity_term() {
    let terms = vec![vec![one_of("absent", &["x"])], vec![one_of(ARCH, &["amd64"])]];
    let pod = app("db", 100, 64).with(|shape| shape.rules.node_affinity = terms).pods(1).remove(0);
    let mut snapshot = snapshot([pool("default", [box4()])], [with_volume(pod, Some("b"))]);
    snapshot.nodes = vec![Arc::new(node("roomy", &box4(), "a"))];
    assert_eq!(zones(&placed(&snapshot)), "b");
}

#[test]
fn attach_limits_hold_on_old_nodes_and_on_new() {
    let pods = || app("db", 10, 10).pods(28).into_iter().map(|pod| with_volume(pod, None));
    let mut learned = snapshot([pool("default", [box4()])], pods());
    let limited =
        |name| Arc::new(Node { attach_limits: [("disks".into(), 5)].into(), ..node(name, &box4(), "a") });
    learned.nodes = ["x", "y", "z"].map(limited).into();
    let plan = placed(&learned);
    assert_eq!(
        (plan.placements.iter().map(|it| it.pods.len()).sum::<usize>(), plan.new_nodes.len()),
        (15, 3)
    );

    let mut stated = box4();
    stated.allocatable.set(&attach_limit_resource("disks"), 7);
    learned.pools = vec![pool("default", [stated.clone()])];
    assert_eq!(placed(&learned).new_nodes.len(), 3, "what nodes report beats a higher stated limit");
    let plan = placed(&snapshot([pool("default", [stated])], pods()));
    assert_eq!(plan.new_nodes.len(), 4);
    assert_eq!(plan.new_nodes[0].spec.requests.stated(&attach_limit_resource("disks")), None);
}

#[test]
fn an_unlaunched_claim_takes_only_what_all_its_options_would() {
    let types = [machine("small", 4000, 8192, 0.2), machine("large", 8000, 8192, 0.21)];
    let first = snapshot([pool("default", types)], app("web", 1000, 64).pods(2));
    let planned = placed(&first).new_nodes.remove(0);
    let claim = UnlaunchedClaim {
        name: "claim".into(),
        pool: "default".into(),
        requirements: planned.spec.requirements.clone(),
        pods: planned.pods,
    };
    for (newcomer, is_taken) in [
        (app("a", 2000, 64), true),
        (app("b", 2001, 64), false),
        (app("c", 1, 64).on(ZONE, &["a"]), false),
        (app("d", 1, 64).apart(ZONE), false),
    ] {
        let plan = plan(&tenon_planner::Snapshot {
            unlaunched: vec![claim.clone()],
            pending: newcomer.pods(1),
            ..first.clone()
        });
        assert_eq!((plan.placements.len(), plan.new_nodes.len()), (is_taken.into(), (!is_taken).into()));
    }
}

#[test]
fn ready_nodes_come_before_starting_ones_and_closed_ones_take_nothing() {
    let mut snapshot = snapshot([], app("web", 100, 64).pods(1));
    let nodes = [
        Node { closed: true, ..node("closed", &box4(), "a") },
        Node { starting: true, ..node("starting", &box4(), "a") },
        node("ready", &box4(), "a"),
    ];
    snapshot.nodes = nodes.map(Arc::new).into();
    assert_eq!(placed(&snapshot).placements[0].node, "ready");
}

#[test]
fn absurd_amounts_do_not_overflow() {
    let mut huge = machine("huge", 4000, 8192, 1e9);
    huge.allocatable.set("memory", i64::MAX);
    let greedy = |name| app(name, 0, 0).with(|shape| shape.requests.set("memory", i64::MAX));
    let mut snapshot = snapshot(
        [pool("default", [huge.clone()])],
        [greedy("a").pods(3000), app("b", 0, 0).pods(300)].concat(),
    );
    snapshot.nodes = vec![Arc::new(Node { pods: greedy("c").pods(3000), ..node("old", &huge, "a") })];
    let plan = plan(&snapshot);
    assert_eq!((plan.unplaced.len(), plan.new_nodes.len()), (3000, 3));
}
