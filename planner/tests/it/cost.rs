//! Plans against prices that are worked out another way.

use rand::RngExt;

use crate::placed;
use crate::support::bound::{exhaustive, lower_bound};
use crate::support::build::*;
use crate::support::settle::Cluster;
use crate::support::workloads::{daemons, rng, services, two_shapes};
use tenon_planner::{Pod, Snapshot};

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
        let excess = placed(&snapshot).price().dollars() - exhaustive(&snapshot);
        assert!(excess.abs() < 1e-4, "seed {seed}: {excess}");
    }
}

#[test]
fn a_tie_goes_to_fewer_nodes() {
    let types = [machine("small", 2000, 8192, 0.1), machine("large", 8000, 32768, 0.4)];
    assert_eq!(placed(&snapshot([pool("default", types)], app("web", 2000, 64).pods(8))).new_nodes.len(), 2);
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

#[test]
fn pods_that_the_scheduler_strands_get_nodes_in_later_rounds() {
    let snapshot = with_daemons(services(7, 15, 15, true));
    let mut cluster = Cluster::new(&snapshot);
    cluster.provision(snapshot.pending.clone(), true);
    assert_eq!(cluster.pods().len(), snapshot.pending.len());
    assert!(cluster.bill() < placed(&snapshot).price().dollars() * 1.35);
}
