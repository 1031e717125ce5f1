//! A cluster in which plans and moves come true, to see what it ends up costing.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_planner::{
    Candidate, Consolidation, NewNode, Node, Placement, Pod, PoolAllowance, Snapshot, consolidate, plan,
    verify,
};
use tenon_provider_api::{Price, SmolStr, labels};

#[derive(Clone)]
pub struct Cluster<'a> {
    empty: &'a Snapshot,
    /// Their daemon pods are left for the planner to expect.
    pub nodes: Vec<Node>,
    pub prices: BTreeMap<SmolStr, Price>,
    /// How often each pod was evicted.
    pub evictions: BTreeMap<SmolStr, u32>,
    launches: usize,
}

impl<'a> Cluster<'a> {
    /// A cluster with the snapshot's pools and daemons.
    pub fn new(empty: &'a Snapshot) -> Self {
        Self { empty, nodes: Vec::new(), prices: BTreeMap::new(), evictions: BTreeMap::new(), launches: 0 }
    }

    pub fn bill(&self) -> f64 {
        self.prices.values().copied().sum::<Price>().dollars()
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.nodes.iter().flat_map(|node| node.pods.clone()).collect()
    }

    pub fn snapshot(&self, pending: Vec<Pod>) -> Snapshot {
        Snapshot { nodes: self.nodes.iter().cloned().map(Arc::new).collect(), pending, ..self.empty.clone() }
    }

    pub fn launch(&mut self, NewNode { spec, pods }: &NewNode) {
        self.launches += 1;
        let name = format!("node-{}", self.launches);
        self.prices.insert(name.as_str().into(), spec.price);
        let node = verify::launched(&name, self.empty, spec, &spec.instance_type, &spec.offering);
        self.nodes.push(Node { pods: pods.clone(), ..node });
    }

    fn carry_out(&mut self, placements: &[Placement], new_nodes: &[NewNode]) {
        for Placement { node, pods } in placements {
            self.nodes.iter_mut().find(|it| it.name == *node).unwrap().pods.extend_from_slice(pods);
        }
        new_nodes.iter().for_each(|node| self.launch(node));
    }

    pub fn provision(&mut self, pods: Vec<Pod>) {
        let plan = plan(&self.snapshot(pods));
        assert_eq!(plan.unplaced.first(), None);
        self.carry_out(&plan.placements, &plan.new_nodes);
    }

    /// Deletes the pods that `keep` turns down.
    pub fn scale_in(&mut self, mut keep: impl FnMut(&Pod) -> bool) {
        self.nodes.iter_mut().for_each(|node| node.pods.retain(&mut keep));
    }

    /// The budget is a percentage of the nodes. As in the controller, a node is no candidate once it
    /// holds a pod that has been moved twice.
    pub fn request(&self, percent: usize) -> Consolidation {
        let candidate = |node: &Node| Candidate {
            node: node.name.clone(),
            pool: node.labels[labels::NODE_POOL].clone(),
            price: self.prices[&node.name],
            eviction_cost: node.pods.len() as f64,
            pods: node.pods.clone(),
            ..Candidate::default()
        };
        let budget = (self.nodes.len() * percent).div_ceil(100) as u32;
        let mean_price = Price::from_dollars(self.bill() / self.prices.len() as f64);
        let allowance =
            PoolAllowance { empty: budget, underutilized: budget, mean_price, ..PoolAllowance::default() };
        let is_settled = |node: &Node| node.pods.iter().any(|pod| self.evictions.get(&pod.name) >= Some(&2));
        Consolidation {
            candidates: self.nodes.iter().filter(|node| !is_settled(node)).map(candidate).collect(),
            pools: self.empty.pools.iter().map(|pool| (pool.name.clone(), allowance)).collect(),
            ..Consolidation::default()
        }
    }

    /// Consolidates until no move is left, and returns the number of passes that made one.
    pub fn settle(&mut self, percent: usize) -> usize {
        (0..200).take_while(|_| self.consolidate(percent)).count()
    }

    fn consolidate(&mut self, percent: usize) -> bool {
        let (snapshot, request) = (self.snapshot(Vec::new()), self.request(percent));
        let moves = consolidate(&snapshot, &request).moves;
        verify::moves(&snapshot, &request.candidates, &moves).unwrap();
        for found in &moves {
            self.nodes.retain(|node| !found.remove.contains(&node.name));
            self.prices.retain(|node, _| !found.remove.contains(node));
            found.order.iter().for_each(|pod| *self.evictions.entry(pod.clone()).or_default() += 1);
            self.carry_out(&found.placements, &found.launch);
        }
        !moves.is_empty()
    }
}
