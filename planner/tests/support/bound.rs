//! Prices that no plan can beat, for a snapshot with one pool and no node.

use itertools::Itertools;
use microlp::{ComparisonOp, OptimizationDirection, Problem};
use tenon_planner::{Pod, Snapshot};
use tenon_provider_api::resources::PODS;
use tenon_provider_api::{Resources, labels};

/// Each type's lowest price and its room after daemons, unless another type beats it in both.
fn useful_types(snapshot: &Snapshot) -> Vec<(f64, Resources)> {
    let catalog = snapshot.pools[0].catalog.as_ref().unwrap();
    let sized = catalog.instance_types.iter().map(|machine| {
        let mut room = machine.allocatable.clone();
        snapshot.daemons.iter().for_each(|daemon| room -= &with_slot(&daemon.requests));
        (machine.offerings.iter().map(|offering| offering.price).min().unwrap() + catalog.surcharge, room)
    });
    let mut useful: Vec<(f64, Resources)> = Vec::new();
    for (price, room) in sized.sorted() {
        if room.iter().all(|(_, amount)| amount >= 0) && !useful.iter().any(|(_, kept)| room.fits_in(kept)) {
            useful.push((price.dollars(), room));
        }
    }
    useful
}

fn with_slot(requests: &Resources) -> Resources {
    let mut request = requests.clone();
    request.set(PODS, 1);
    request
}

/// The linear programme: fractional nodes of each type, summed capacity for each type, and no more
/// pods of a class on a node than fit, or than its rules on the hostname allow. Zones are left out.
pub fn lower_bound(snapshot: &Snapshot, pods: &[Pod]) -> f64 {
    let class = |pod: &Pod| {
        let rules = &pod.shape.rules;
        let apart = rules.anti_affinities.iter().filter(|term| term.key == labels::HOSTNAME).map(|_| 1);
        let spread =
            rules.spreads.iter().filter(|it| it.key == labels::HOSTNAME).map(|it| i64::from(it.max_skew));
        let most = apart.chain(spread).min();
        (with_slot(&pod.shape.requests), most, most.map(|_| pod.shape.labels.clone()))
    };
    let classes = pods.iter().map(class).sorted().dedup_with_count().collect_vec();
    let mut problem = Problem::new(OptimizationDirection::Minimize);
    let mut placed = vec![Vec::new(); classes.len()];
    for (price, room) in useful_types(snapshot) {
        let nodes = problem.add_var(price, (0.0, f64::INFINITY));
        let mut held = Vec::new();
        for (placed, (_, (request, most, _))) in placed.iter_mut().zip(&classes) {
            let asked = || request.iter().filter(|(_, amount)| *amount > 0);
            let fit = asked().map(|(name, amount)| room.get(name) / amount).chain(*most).min().unwrap();
            if fit > 0 {
                let pods = problem.add_var(0.0, (0.0, f64::INFINITY));
                problem.add_constraint([(pods, 1.0 / fit as f64), (nodes, -1.0)], ComparisonOp::Le, 0.0);
                placed.push((pods, 1.0));
                held.push((pods, request));
            }
        }
        for (name, amount) in room.iter().filter(|(_, amount)| *amount > 0) {
            let shares = held.iter().map(|(pods, request)| (*pods, request.get(name) as f64 / amount as f64));
            problem.add_constraint(shares.chain([(nodes, -1.0)]).collect_vec(), ComparisonOp::Le, 0.0);
        }
    }
    for (placed, (count, _)) in placed.into_iter().zip(&classes) {
        problem.add_constraint(placed, ComparisonOp::Ge, *count as f64);
    }
    problem.solve().unwrap().into_solution().unwrap().objective()
}

/// The cheapest of all the ways to divide a few pods, which have only requests, among nodes.
pub fn exhaustive(snapshot: &Snapshot, per_node: f64) -> f64 {
    fn search(types: &[(f64, Resources)], pods: &[Pod], loads: &mut Vec<Resources>) -> f64 {
        let Some((pod, rest)) = pods.split_first() else {
            let price = |load: &Resources| {
                types.iter().find(|(_, room)| load.fits_in(room)).map_or(f64::INFINITY, |it| it.0)
            };
            return loads.iter().map(price).sum();
        };
        let request = with_slot(&pod.shape.requests);
        loads.push(request.clone());
        let mut best = search(types, rest, loads);
        loads.pop();
        for node in 0..loads.len() {
            loads[node] += &request;
            best = best.min(search(types, rest, loads));
            loads[node] -= &request;
        }
        best
    }
    let types =
        useful_types(snapshot).into_iter().map(|(price, room)| (price + per_node, room)).collect_vec();
    search(&types, &snapshot.pending, &mut Vec::new())
}
