//! The price below which no set of nodes holds some pods.
//!
//! It is a linear programme: fractions of nodes of each kind, the summed room of each kind, and no more
//! pods of a shape on a node than fit. Spreads, limits, weights and shortages are left out, which can only
//! make it lower. It shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use microlp::{ComparisonOp, OptimizationDirection, Problem};
use serde_json::Value;
use tenon_provider_api::Resources;
use tenon_provider_fake::World;

use crate::observe::{Kind, Object, Shape, Template};

/// The nodes that are worth buying for some shapes of pod.
pub struct Market {
    /// Of each shape, by resource.
    requests: Vec<Vec<f64>>,
    kinds: Vec<NodeKind>,
}

struct NodeKind {
    price: f64,
    /// By resource, after daemons.
    room: Vec<f64>,
    /// How many pods of each shape fit.
    fits: Vec<f64>,
}

impl NodeKind {
    /// Whether a dollar of this kind holds at least whatever a dollar of the other does.
    fn beats(&self, other: &Self) -> bool {
        let pairs = self.room.iter().zip(&other.room).chain(self.fits.iter().zip(&other.fits));
        pairs.into_iter().all(|(ours, theirs)| ours * other.price >= theirs * self.price)
    }
}

/// A type in one pool, at the lowest price at which it takes certain shapes.
struct Candidate {
    price: f64,
    room: Resources,
    suits: Vec<bool>,
}

impl Market {
    /// `setting` holds the pools, node classes and DaemonSets.
    pub fn new(world: &World, setting: &[&Object], shapes: Vec<&Shape>) -> Option<Self> {
        let candidates = if shapes.is_empty() { Vec::new() } else { candidates(world, setting, &shapes)? };
        // What an overlay adds is left out, as is what no node is known to have.
        let is_added =
            |name: &str| world.nodes.extended_resources.iter().any(|it| it.capacity.contains_key(name));
        let offered: BTreeSet<_> =
            candidates.iter().flat_map(|it| it.room.iter()).map(|(name, _)| name).collect();
        let is_asked = |name: &str| shapes.iter().any(|shape| shape.requests.get(name) > 0);
        let resources = offered.into_iter().filter(|name| is_asked(name) && !is_added(name)).collect_vec();
        let amounts = |of: &Resources| resources.iter().map(|name| of.get(name).max(0) as f64).collect_vec();
        let requests = shapes.iter().map(|shape| amounts(&shape.requests)).collect_vec();

        let mut kinds: Vec<NodeKind> = Vec::new();
        for Candidate { price, room, suits } in &candidates {
            let room = amounts(room);
            let fit = |(shape, request, suits): (&&Shape, &Vec<f64>, &bool)| {
                let most = if shape.one_per_node.is_some() { 1.0 } else { f64::INFINITY };
                let asked = room.iter().zip(request).filter(|(_, amount)| **amount > 0.0);
                if *suits {
                    asked.map(|(room, amount)| (room / amount).floor()).fold(most, f64::min)
                } else {
                    0.0
                }
            };
            let fits = itertools::izip!(&shapes, &requests, suits).map(fit).collect();
            let kind = NodeKind { price: *price, room, fits };
            if !kinds.iter().any(|kept| kept.beats(&kind)) {
                kinds.retain(|kept| !kind.beats(kept));
                kinds.push(kind);
            }
        }
        Some(Self { requests, kinds })
    }

    /// `demand` is the pods of each shape. Pods that fit on no node are left out.
    pub fn bound(&self, demand: &[f64]) -> Option<f64> {
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let mut placed = vec![Vec::new(); demand.len()];
        for NodeKind { price, room, fits } in &self.kinds {
            let nodes = problem.add_var(*price, (0.0, f64::INFINITY));
            let mut shares = vec![vec![(nodes, -1.0)]; room.len()];
            for shape in (0..demand.len()).filter(|&shape| demand[shape] > 0.0 && fits[shape] > 0.0) {
                let pods = problem.add_var(0.0, (0.0, f64::INFINITY));
                problem.add_constraint([(pods, 1.0 / fits[shape]), (nodes, -1.0)], ComparisonOp::Le, 0.0);
                placed[shape].push((pods, 1.0));
                for (shares, request, room) in itertools::izip!(&mut shares, &self.requests[shape], room) {
                    shares.extend((*request > 0.0).then(|| (pods, request / room)));
                }
            }
            shares.into_iter().for_each(|shares| _ = problem.add_constraint(shares, ComparisonOp::Le, 0.0));
        }
        for (placed, demand) in placed.into_iter().zip(demand).filter(|(placed, _)| !placed.is_empty()) {
            problem.add_constraint(placed, ComparisonOp::Ge, *demand);
        }
        Some(problem.solve().ok()?.into_solution().ok()?.objective().max(0.0))
    }
}

fn candidates(world: &World, setting: &[&Object], shapes: &[&Shape]) -> Option<Vec<Candidate>> {
    let price_list = world.price_list().ok()?;
    let daemons = setting.iter().filter_map(|it| it.shape.as_deref()).collect_vec();
    let mut candidates = Vec::new();
    for template in setting.iter().filter(|it| it.kind == Kind::Pool).map(|pool| Template::of(pool)) {
        let class = setting.iter().find(|it| it.kind == Kind::NodeClass && it.name == template.class());
        let kubelet = class.map_or(&Value::Null, |class| &class.spec["kubelet"]);
        let mut cheapest = BTreeMap::new();
        for (offering, price) in price_list.iter().filter(|(offering, _)| template.allows(offering, true)) {
            let suited = |shapes: &[&Shape], if_unknown| {
                let suits =
                    |it: &&Shape| it.suits(|key| template.label(offering, key), &template.taints, if_unknown);
                shapes.iter().map(suits).collect_vec()
            };
            let key = (&offering.instance_type.name, suited(&daemons, false), suited(shapes, true));
            let (lowest, _) = cheapest.entry(key).or_insert((*price, &offering.instance_type));
            *lowest = lowest.min(*price);
        }
        for ((_, runs, suits), (price, kind)) in cheapest {
            let mut room = Resources::parse(world.allocatable(kind, kubelet)).ok()?;
            daemons
                .iter()
                .zip(runs)
                .filter(|(_, runs)| *runs)
                .for_each(|(daemon, _)| room -= &daemon.requests);
            candidates.push(Candidate { price, room, suits });
        }
    }
    Some(candidates)
}
