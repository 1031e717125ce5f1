//! What a pod without a node is told.

use tenon_planner::{HostPort, Pod, PodProblem, Pool, Snapshot};
use tenon_provider_api::labels::{ARCH, HOSTNAME, NODE_POOL, ZONE};
use tenon_provider_api::resources::CPU;
use tenon_provider_api::{Operator, Requirement, Resources, Taint, TaintEffect};

use crate::checked;
use crate::rules::with_volume;
use crate::support::build::*;

#[track_caller]
fn told(snapshot: &Snapshot) -> String {
    let plan = checked(snapshot);
    format!("{}: {}", plan.unplaced[0].why.reason(), plan.unplaced[0].why)
}

fn web() -> App {
    app("web", 100, 64)
}

fn default() -> Pool {
    pool("default", catalog())
}

#[test]
fn each_cause_has_its_numbers() {
    let mut sold_out = machine("box", 4000, 8192, 0.2);
    sold_out
        .offerings
        .iter_mut()
        .for_each(|offering| offering.unavailable = Some("no free addresses".into()));
    let port = |app: App| {
        app.with(|shape| {
            shape.rules.host_ports.push(HostPort { protocol: "TCP".into(), port: 80, address: None })
        })
    };
    let cases: Vec<(Pool, Vec<Pod>, &str, &str)> = vec![
        (
            Pool { taints: vec![Taint::valueless("gpu", TaintEffect::NoSchedule)], ..default() },
            web().pods(1),
            "UntoleratedTaint",
            "the pod does not tolerate the taint gpu:NoSchedule",
        ),
        (
            default(),
            web().on(ARCH, &["arm64"]).pods(1),
            "RequirementNotMet",
            "the pod requires kubernetes.io/arch In [arm64], but the pool offers amd64",
        ),
        (
            default(),
            web().on("team", &["red"]).pods(1),
            "RequirementNotMet",
            "the pod requires team In [red], but the pool's nodes have no such label",
        ),
        (
            Pool { requirements: vec![one_of("team", &["x", "y"])], ..default() },
            web().on("team", &["red"]).pods(1),
            "RequirementNotMet",
            "the pod requires team In [red], but the pool offers x, y",
        ),
        (
            Pool { requirements: vec![one_of(FAMILY, &["z9"])], ..default() },
            web().pods(1),
            "NoInstanceTypes",
            "no instance type is left after the pool's requirement example.com/family In [z9]",
        ),
        (
            default(),
            vec![with_volume(web().pods(1).remove(0), Some("d"))],
            "VolumeTopology",
            "the pod's volume requires topology.kubernetes.io/zone In [d], but the pool offers a, b, c",
        ),
        (
            default(),
            port(web()).pods(1),
            "DaemonConflict",
            "a host port or an anti-affinity keeps the pod from DaemonSet agent's nodes",
        ),
        (
            default(),
            app("big", 63_700, 64).pods(1),
            "TooLarge",
            "the pod requests cpu 63700m, but the nearest type, c1.64, has 63748m, of which daemon pods take 100m",
        ),
        (
            pool("default", [sold_out]),
            web().on(ZONE, &["a"]).pods(1),
            "CapacityUnavailable",
            "the one offering that fits, of box, is unavailable: no free addresses",
        ),
        (
            Pool { remaining_limits: Resources::from_iter([(CPU, 3000)]), ..default() },
            app("web", 2500, 64).pods(1),
            "LimitReached",
            "its limit on cpu leaves 3, and a node for the pod takes at least 4",
        ),
        (
            default(),
            web().spread("rack", 1).pods(1),
            "TopologyKeyMissing",
            "its nodes lack the pod's topology key rack",
        ),
        (
            default(),
            web().beside(HOSTNAME, "db").pods(1),
            "PodAffinity",
            "no pod matches the pod's affinity on kubernetes.io/hostname",
        ),
        (
            default(),
            web().apart(ZONE).pods(4),
            "PodAntiAffinity",
            "anti-affinity rules out each topology.kubernetes.io/zone on offer: a, b, c",
        ),
    ];
    for (pool, pods, reason, message) in cases {
        let snapshot =
            Snapshot { daemons: vec![port(app("agent", 100, 0)).daemon()], ..snapshot([pool], pods) };
        assert_eq!(told(&snapshot), format!("{reason}: NodePool default: {message}"));
    }
}

#[test]
fn a_spread_names_its_counts() {
    let mut snapshot = snapshot(
        [Pool { requirements: vec![one_of(ZONE, &["a"])], ..default() }],
        web().spread(ZONE, 1).pods(2),
    );
    snapshot.nodes = vec![node("full", &machine("full", 0, 0, 0.1), "b").into()];
    assert_eq!(
        told(&snapshot),
        "TopologySpread: NodePool default: the spread over topology.kubernetes.io/zone would exceed maxSkew 1: \
         matching pods are 1 in a, 0 in b, and for this pod the pool offers a"
    );
}

#[test]
fn a_class_that_is_not_ready_is_never_a_lack_of_resources() {
    let broken = Pool {
        catalog: Err("no subnet matches".into()),
        requirements: vec![one_of(ARCH, &["amd64"])],
        ..pool("broken", [])
    };
    let tiny = pool("tiny", [machine("tiny", 10, 10, 0.01)]);
    let message = told(&snapshot([tiny, broken.clone()], web().on(ZONE, &["a"]).spread(ZONE, 1).pods(1)));
    assert!(
        message
            .starts_with("NodePoolNotReady: NodePool broken: not ready: no subnet matches; NodePool tiny: "),
        "{message}"
    );
    assert!(told(&snapshot([broken], web().on(ARCH, &["arm64"]).pods(1))).starts_with("RequirementNotMet"));
}

#[test]
fn some_pods_are_not_the_pools_concern() {
    assert!(told(&snapshot([], web().pods(1))).starts_with("NoNodePool"));
    let aloof = web().with(|shape| {
        shape.rules.node_selector.push(Requirement::new::<&str>(NODE_POOL, Operator::DoesNotExist, []))
    });
    assert!(told(&snapshot([default()], aloof.pods(1))).starts_with("OptedOut"));
    let dynamic = web().with(|shape| shape.problem = Some(PodProblem::ResourceClaims));
    assert!(told(&snapshot([default()], dynamic.pods(1))).starts_with("ResourceClaims"));
}
