//! Generated workloads.

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tenon_planner::{Pod, PodShape};
use tenon_provider_api::labels::{HOSTNAME, ZONE};

use super::build::app;

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// Four daemons that request 350m and 256Mi in all.
pub fn daemons() -> Vec<Arc<PodShape>> {
    [("proxy", 100, 0), ("network", 50, 0), ("storage", 100, 128), ("logs", 100, 128)]
        .map(|(name, millicores, mebibytes)| app(name, millicores, mebibytes).daemon())
        .into()
}

pub fn two_shapes(each: usize, hostname_skew: Option<u32>) -> Vec<Pod> {
    let apps = [app("small", 900, 3100), app("large", 3500, 28 * 1024)];
    apps.into_iter()
        .flat_map(|app| {
            hostname_skew.into_iter().fold(app, |app, skew| app.spread(HOSTNAME, skew)).pods(each)
        })
        .collect()
}

/// Services of 100m to 4 CPUs, with 1 to 8 GiB for each CPU. With `topology`, a third each are
/// spread over zones, spread and kept apart by hostname, and free.
pub fn services(seed: u64, count: usize, mean_replicas: usize, topology: bool) -> Vec<Pod> {
    let mut rng = rng(seed);
    let service = |index: usize| {
        let millicores =
            *[100, 250, 250, 500, 500, 750, 1000, 1000, 1500, 2000, 4000].choose(&mut rng).unwrap();
        let mebibytes = millicores * rng.random_range(1..=8) * rng.random_range(900..=1100) / 1000;
        let app = app(&format!("service-{index}"), millicores, mebibytes);
        let app = match index % 3 {
            1 if topology => app.spread(ZONE, 1),
            2 if topology => app.spread(ZONE, 1).apart(HOSTNAME),
            _ => app,
        };
        app.pods(rng.random_range(1..2 * mean_replicas))
    };
    (0..count).flat_map(service).collect()
}

/// The mix of Karpenter's scheduling benchmark. Fifths are plain, spread over zones, spread over
/// hosts, drawn to their kind's zone, and kept from each other's hosts.
pub fn fifths(seed: u64, count: usize) -> Vec<Pod> {
    let mut rng = rng(seed);
    let mut shapes = std::collections::HashSet::<Arc<PodShape>>::new();
    let pod = |index: usize| {
        let [own, other] = [(); 2].map(|()| rng.random_range(0..7).to_string());
        let millicores = *[100, 250, 500, 1000, 1500].choose(&mut rng).unwrap();
        let mebibytes = *[100, 256, 512, 1024, 2048, 4096].choose(&mut rng).unwrap();
        let sized = |name: &str| app(name, millicores, mebibytes);
        let relabel = |shape: &mut PodShape| _ = shape.labels.insert("app".into(), own.as_str().into());
        let app = match index * 5 / count {
            0 => sized(&own),
            1 => sized(&other).spread(ZONE, 1).with(relabel),
            2 => sized(&other).spread(HOSTNAME, 1).with(relabel),
            3 => sized(&format!("kind-{own}")).beside(ZONE, &format!("kind-{own}")),
            _ => sized("loner").apart(HOSTNAME),
        };
        let shape = shapes.get(&app.0).cloned().unwrap_or_else(|| Arc::new(app.0));
        shapes.insert(shape.clone());
        Pod::new(format!("default/pod-{index}"), shape)
    };
    (0..count).map(pod).collect()
}
