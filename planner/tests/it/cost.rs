//! Plans against prices that are worked out another way.

use rand::RngExt;

use crate::placed;
use crate::support::bound::{exhaustive, lower_bound};
use crate::support::build::*;
use crate::support::workloads::{daemons, rng, services, two_shapes};
use tenon_planner::{NODE_COST, Pod, Snapshot};

fn with_daemons(pods: Vec<Pod>) -> Snapshot {
    Snapshot { daemons: daemons(), ..snapshot([pool("default", catalog())], pods) }
}

#[test]
fn small_batches_are_optimal() {
    for seed in 0..60 {
        let mut rng = rng(seed);
        let count = rng.random_range(1..=7);
        let pod = |index| {
            app(&format!("pod-{index}"), rng.random_range(1..120) * 100, rng.random_range(1..200) * 200)
                .pods(1)
        };
        let snapshot = with_daemons((0..count).flat_map(pod).collect());
        let plan = placed(&snapshot);
        let excess = plan.price().dollars() + NODE_COST * plan.new_nodes.len() as f64
            - exhaustive(&snapshot, NODE_COST);
        assert!(excess.abs() < 1e-4, "seed {seed}: {excess}");
    }
}

#[test]
fn fewer_nodes_win_where_the_price_is_close() {
    for (large, nodes) in [(0.4, 2), (0.42, 2), (0.45, 8)] {
        let types = [machine("small", 2000, 8192, 0.1), machine("large", 8000, 32768, large)];
        let plan = placed(&snapshot([pool("default", types)], app("web", 2000, 64).pods(8)));
        assert_eq!(plan.new_nodes.len(), nodes, "at {large}");
    }
}

#[test]
fn large_batches_come_near_the_lower_bound() {
    let ratio = |pods: Vec<Pod>| {
        let snapshot = with_daemons(pods);
        placed(&snapshot).price().dollars() / lower_bound(&snapshot, &snapshot.pending)
    };
    let plain: Vec<f64> = (0..5)
        .map(|seed| ratio(services(seed, 20, 25, false)))
        .chain([ratio(two_shapes(500, None))])
        .collect();
    assert!(
        plain.iter().all(|ratio| (1.0..1.06).contains(ratio)) && plain.iter().sum::<f64>() < 1.03 * 6.0,
        "{plain:?}"
    );
    let constrained: Vec<f64> = (0..3).map(|seed| ratio(services(seed, 20, 25, true))).collect();
    assert!(constrained.iter().all(|ratio| (1.0..1.1).contains(ratio)), "{constrained:?}");
}
