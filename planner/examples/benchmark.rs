//! Measures the planner's cost and speed, and prints Markdown tables.
//!
//! `benchmark CATALOG.csv TRACE.csv [cost] [speed] [consolidation] [SEED]`
//!
//! The catalogue's columns are `instance_type,usd_per_hour,millicores,memory_mib,pods`, the last
//! three being allocatable. The trace's are `name,cpu_milli,memory_mib,num_gpu` and any more.

#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::RngExt;
use support::bound::lower_bound;
use support::build::{GPU, ZONES, app, machine, offerings, one_of, pool, snapshot};
use support::settle::Cluster;
use support::workloads::{daemons, fifths, rng, services, two_shapes};
use tenon_planner::{Pod, Pool, Snapshot, Toleration, consolidate, plan, verify};
use tenon_provider_api::resources::PODS;
use tenon_provider_api::{CapacityType, InstanceType, Taint, TaintEffect, labels};

struct Bench {
    types: Vec<InstanceType>,
    trace: Vec<Pod>,
    seed: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [catalog, trace, options @ ..] = &arguments[..] else {
        return Err("usage: benchmark CATALOG.csv TRACE.csv [cost] [speed] [consolidation] [SEED]".into());
    };
    let seed = options.iter().find_map(|option| option.parse().ok());
    let bench = Bench { types: read_catalog(catalog)?, trace: read_trace(trace)?, seed: seed.unwrap_or(0) };
    type Section = fn(&Bench);
    let sections: [(&str, Section); 3] =
        [("cost", Bench::cost), ("speed", Bench::speed), ("consolidation", Bench::consolidation)];
    for (name, run) in sections {
        if options.len() == seed.iter().len() || options.iter().any(|option| option == name) {
            run(&bench);
            println!();
        }
    }
    Ok(())
}

fn read_catalog(path: &str) -> Result<Vec<InstanceType>, Box<dyn Error>> {
    let mut types = Vec::new();
    for row in csv::Reader::from_path(path)?.deserialize() {
        let (name, dollars, millicores, mebibytes, pods): (String, f64, i64, i64, i64) = row?;
        types.push(machine(&name, millicores, mebibytes, dollars));
        types.last_mut().unwrap().allocatable.set(PODS, pods);
    }
    // Nine GPU types, as the catalogue has none.
    for (cores, gibibytes, gpus, dollars) in [
        (4, 16, 1, 0.526),
        (8, 32, 1, 0.752),
        (16, 64, 1, 1.204),
        (32, 128, 1, 2.176),
        (64, 256, 1, 4.352),
        (48, 192, 4, 3.912),
        (96, 384, 8, 7.824),
        (192, 768, 8, 16.288),
        (192, 2048, 8, 55.04),
    ] {
        types.push(machine(
            &format!("gpu.{cores}x{gibibytes}"),
            cores * 998 - 70,
            gibibytes * 930 - 500,
            dollars,
        ));
        types.last_mut().unwrap().allocatable.set(GPU, gpus);
    }
    Ok(types)
}

fn read_trace(path: &str) -> Result<Vec<Pod>, Box<dyn Error>> {
    let mut pods = Vec::new();
    for row in csv::Reader::from_path(path)?.records() {
        let row = row?;
        let number = |column| row.get(column).unwrap_or_default().parse::<i64>();
        let gpus = number(3)?;
        pods.extend(
            app("trace", number(1)?, number(2)?)
                .with(|shape| shape.requests.set(GPU, gpus))
                .named(&row[0], 1),
        );
    }
    Ok(pods)
}

/// The result, and the mean time of a run in milliseconds: CPU time on Linux, else wall time.
fn timed<T>(runs: u32, mut run: impl FnMut() -> T) -> (T, f64) {
    let start = Instant::now();
    let now = || {
        // The kernel brings the figure up to date when the thread gives way.
        std::thread::yield_now();
        let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let nanoseconds = statistics.split(' ').next().and_then(|first| first.parse().ok());
        nanoseconds.map_or_else(|| start.elapsed(), Duration::from_nanos)
    };
    let before = now();
    let results: Vec<T> = (0..runs).map(|_| run()).collect();
    let each = (now() - before) / runs;
    (results.into_iter().next().unwrap(), each.as_secs_f64() * 1e3)
}

impl Bench {
    fn on_demand(&self, pending: Vec<Pod>) -> Snapshot {
        Snapshot { daemons: daemons(), ..snapshot([pool("default", self.types.clone())], pending) }
    }

    /// Every type on demand and on spot, with spot prices that differ by zone.
    fn with_spot(&self, pending: Vec<Pod>) -> Snapshot {
        let (mut rng, mut types) = (rng(self.seed), self.types.clone());
        for machine in &mut types {
            let dollars = machine.offerings[0].price.dollars();
            for zone in ZONES {
                machine.offerings.extend(offerings(
                    &[zone],
                    CapacityType::Spot,
                    dollars * rng.random_range(0.3..0.5),
                ));
            }
        }
        Snapshot { daemons: daemons(), ..snapshot([pool("default", types)], pending) }
    }

    fn cpu_trace(&self) -> Vec<Pod> {
        self.trace.iter().filter(|pod| pod.shape.requests.get(GPU) == 0).cloned().collect()
    }

    /// Named sets of workloads.
    fn workloads(&self, seeds: u64) -> Vec<(&'static str, Vec<Vec<Pod>>)> {
        let seeded = |count, replicas, topology| {
            (0..seeds).map(|seed| services(self.seed + seed, count, replicas, topology)).collect()
        };
        vec![
            ("Two shapes, 1,000 pods", vec![two_shapes(500, None)]),
            ("The same, at most 5 of each on a node", vec![two_shapes(500, Some(5))]),
            ("10 services, about 250 pods", seeded(10, 25, false)),
            ("40 services, about 1,000 pods", seeded(40, 25, false)),
            ("The same, with zone spread and anti-affinity", seeded(40, 25, true)),
            ("Alibaba trace, CPU-only pods", vec![self.cpu_trace()]),
        ]
    }

    fn cost(&self) {
        println!(
            "| Workload | Runs | Plan / bound, mean | Worst | Nodes | Time |\n| --- | --- | --- | --- | --- | --- |"
        );
        let mut workloads = self.workloads(8);
        workloads.push((
            "120 services, about 500 pods",
            (0..2).map(|seed| services(self.seed + seed, 120, 4, false)).collect(),
        ));
        workloads.push(("Alibaba trace, all 8,152 pods", vec![self.trace.clone()]));
        for (name, runs) in workloads {
            let measure = |pods: &Vec<Pod>| {
                let snapshot = self.on_demand(pods.clone());
                let (plan, milliseconds) = timed(2, || plan(&snapshot));
                assert_eq!(plan.unplaced.first(), None);
                verify::plan(&snapshot, &plan).unwrap();
                [
                    plan.price().dollars() / lower_bound(&snapshot, pods),
                    plan.new_nodes.len() as f64,
                    milliseconds,
                ]
            };
            let results: Vec<_> = runs.iter().map(measure).collect();
            let [ratio, nodes, time] = means(&results);
            println!(
                "| {name} | {} | {ratio:.3} | {:.3} | {nodes:.0} | {time:.0} ms |",
                runs.len(),
                worst(&results, 0)
            );
        }
    }

    fn consolidation(&self) {
        println!(
            "| Workload | Budget | Bill / bound, before | Settled | Worst | Passes | Evictions | Most of one pod |"
        );
        println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
        for ((name, runs), percent) in itertools::iproduct!(self.workloads(3), [10, 100]) {
            let measure = |pods: &Vec<Pod>| {
                let snapshot = self.on_demand(Vec::new());
                let (mut cluster, mut rng) = (Cluster::new(&snapshot), rng(self.seed));
                cluster.provision(pods.clone());
                cluster.scale_in(|_| rng.random_bool(0.7));
                let (before, bound) = (cluster.bill(), lower_bound(&snapshot, &cluster.pods()));
                let passes = cluster.settle(percent) as f64;
                let evictions = || cluster.evictions.values().map(|times| f64::from(*times));
                let most = evictions().fold(0.0, f64::max);
                [before / bound, cluster.bill() / bound, passes, evictions().sum(), most]
            };
            let results: Vec<_> = runs.iter().map(measure).collect();
            let [before, after, passes, evictions, _] = means(&results);
            let (worst, most) = (worst(&results, 1), worst(&results, 4));
            println!(
                "| {name} | {percent}% | {before:.2} | {after:.3} | {worst:.3} | {passes:.0} | {evictions:.0} | {most} |"
            );
        }
    }

    fn speed(&self) {
        println!("| Case | Pods | New nodes | $ an hour | Time |\n| --- | --- | --- | --- | --- |");
        let row = |name: &str, snapshot: Snapshot| {
            let (plan, milliseconds) =
                timed(if snapshot.pending.len() < 100 { 100 } else { 5 }, || plan(&snapshot));
            assert_eq!(plan.unplaced.first(), None);
            let (pods, nodes, dollars) =
                (snapshot.pending.len(), plan.new_nodes.len(), plan.price().dollars());
            println!("| {name} | {pods} | {nodes} | {dollars:.2} | {milliseconds:.1} ms |");
        };
        row("One pod", self.with_spot(app("lone", 500, 1024).pods(1)));
        row(
            "200 services with spread and anti-affinity",
            self.with_spot(services(self.seed, 200, 100, true)),
        );
        for count in [5_000, 20_000, 80_000] {
            row("Karpenter's mix", self.with_spot(fifths(self.seed, count)));
        }
        for count in [5_000, 20_000] {
            let linear = |n: i64| {
                let mut machine = machine(&format!("linear.{n}"), n * 1000, n * 2048, n as f64 * 0.3147);
                machine.allocatable -= &support::build::resources(100, 10);
                machine.allocatable.set(PODS, n * 10);
                machine
            };
            row(
                "Karpenter's mix on its 400 types",
                snapshot([pool("default", (1..=400).map(linear))], fifths(self.seed, count)),
            );
        }
        row("5,000 shapes", self.with_spot(services(self.seed, 5_000, 4, false)));
        row(
            "5,000 shapes with spread and anti-affinity",
            self.with_spot(services(self.seed, 5_000, 4, true)),
        );
        row("50 tainted pools", self.tenants(50));
        let mut shared = self.with_spot(services(self.seed, 200, 100, true));
        shared.pools = (0..50)
            .map(|index| Pool { name: format!("pool-{index}").into(), ..shared.pools[0].clone() })
            .collect();
        row("50 pools that take any pod", shared);

        let empty = self.on_demand(Vec::new());
        let cluster = large_cluster(&empty, self.seed);
        row("One pod, beside 5,000 nodes", cluster.snapshot(app("lone", 500, 1024).pods(1)));
        row("3,000 services, beside 5,000 nodes", cluster.snapshot(services(self.seed + 1, 3_000, 50, true)));
        for percent in [10, 100] {
            let (snapshot, request) = (cluster.snapshot(Vec::new()), cluster.request(percent));
            let (found, milliseconds) = timed(2, || consolidate(&snapshot, &request));
            let count = |of: fn(&tenon_planner::Move) -> usize| found.moves.iter().map(of).sum::<usize>();
            let saving: f64 = found.moves.iter().map(|it| it.saving.dollars()).sum();
            let name =
                format!("Consolidating those nodes, {percent}% budget: {} go", count(|it| it.remove.len()));
            println!(
                "| {name} | {} | {} | -{saving:.2} | {milliseconds:.1} ms |",
                cluster.pods().len(),
                count(|it| it.launch.len())
            );
        }
    }

    /// Pools that each have their own taint and their own four services.
    fn tenants(&self, count: usize) -> Snapshot {
        let mut snapshot = self.with_spot(Vec::new());
        let template = snapshot.pools.remove(0);
        for index in 0..count {
            let name = format!("tenant-{index}");
            let taint =
                Taint { key: "tenant".into(), value: name.as_str().into(), effect: TaintEffect::NoSchedule };
            let mut shapes = std::collections::HashMap::new();
            for pod in services(self.seed + index as u64, 4, 100, true) {
                let shape = shapes.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| {
                    let mut shape = (*pod.shape).clone();
                    shape.rules.node_selector.push(one_of(labels::NODE_POOL, &[&name]));
                    shape.rules.tolerations.push(Toleration {
                        key: taint.key.clone(),
                        value: Some(taint.value.clone()),
                        effect: None,
                    });
                    shape.namespace = name.as_str().into();
                    shape
                        .rules
                        .anti_affinities
                        .iter_mut()
                        .for_each(|term| term.pods.namespaces = vec![name.as_str().into()]);
                    Arc::new(shape)
                });
                snapshot.pending.push(Pod::new(format!("{name}/{}", pod.name), shape.clone()));
            }
            snapshot.pools.push(Pool { name: name.into(), taints: vec![taint], ..template.clone() });
        }
        snapshot
    }
}

/// 5,000 nodes that hold 30 pods each, of 3,000 services, and are about 70% full.
fn large_cluster(snapshot: &Snapshot, seed: u64) -> Cluster<'_> {
    const NODES: usize = 5_000;
    let node_for = |zone| {
        plan(&Snapshot {
            pending: app("filler", 44_000, 200 * 1024).on(labels::ZONE, &[zone]).pods(1),
            ..snapshot.clone()
        })
    };
    let plans = ZONES.map(node_for);
    let mut cluster = Cluster::new(snapshot);
    (0..NODES).for_each(|index| cluster.launch(&plans[index % 3].new_nodes[0]));
    cluster.scale_in(|_| false);
    let (empty, pods) = (cluster.snapshot(Vec::new()), services(seed, 3_100, 50, true));
    let (mut world, mut next) = (verify::World::new(&empty), 0);
    for pod in pods.iter().take(30 * NODES) {
        let fits = |at: &usize| world.check(pod, &empty.nodes[*at].name).is_ok();
        let at = (next..).map(|at| at % NODES).find(fits).unwrap();
        world.bind(pod, &empty.nodes[at].name);
        cluster.nodes[at].pods.push(pod.clone());
        next = at + 1;
    }
    cluster
}

fn means<const N: usize>(rows: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|column| rows.iter().map(|row| row[column]).sum::<f64>() / rows.len() as f64)
}

fn worst<const N: usize>(rows: &[[f64; N]], column: usize) -> f64 {
    rows.iter().map(|row| row[column]).fold(0.0, f64::max)
}
