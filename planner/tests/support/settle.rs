//! Runs the planner against the model of kube-scheduler, to see what a cluster really ends up costing.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::seq::SliceRandom;
use tenon_planner::{
    Candidate, Consolidation, NewNode, Node, Pod, PoolAllowance, Snapshot, Stage, Stay, consolidate, plan,
};
use tenon_provider_api::resources::{CPU, MEMORY};
use tenon_provider_api::{Price, SmolStr, Taint, TaintEffect, labels};

use super::build::launched;
use super::workloads::rng;
use super::world::World;

#[derive(Clone)]
pub struct Cluster<'a> {
    pub world: World<'a>,
    pub prices: BTreeMap<SmolStr, Price>,
    /// How often each pod was evicted.
    pub evictions: BTreeMap<SmolStr, u32>,
    /// Evicted pods that found no node.
    pub stranded: usize,
    launches: usize,
}

impl<'a> Cluster<'a> {
    /// A cluster with the snapshot's pools and daemons.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            world: World::new(snapshot),
            prices: BTreeMap::new(),
            evictions: BTreeMap::new(),
            stranded: 0,
            launches: 0,
        }
    }

    pub fn bill(&self) -> f64 {
        self.prices.values().copied().sum::<Price>().dollars()
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.world.nodes.iter().flat_map(movable).collect()
    }

    pub fn snapshot(&self, pending: Vec<Pod>) -> Snapshot {
        let nodes = self.world.nodes.iter().cloned().map(Arc::new).collect();
        Snapshot { nodes, pending, ..self.world.snapshot.clone() }
    }

    pub fn launch(&mut self, NewNode { spec, .. }: &NewNode) -> usize {
        self.launches += 1;
        let name = format!("node-{}", self.launches);
        self.prices.insert(name.as_str().into(), spec.price);
        self.world.add(launched(&name, self.world.snapshot, spec, &spec.instance_type, &spec.offering))
    }

    /// Launches nodes until every pod runs. They become ready together, or else one by one.
    pub fn provision(&mut self, pods: Vec<Pod>, staggered: bool) {
        let mut pending = self.world.schedule(pods);
        while !pending.is_empty() {
            let plan = plan(&self.snapshot(pending.clone()));
            assert!(
                !plan.new_nodes.is_empty(),
                "pods are pending and no node is planned: {:?}",
                plan.unplaced.first()
            );
            let mut nodes = plan.new_nodes;
            nodes.shuffle(&mut rng(self.launches as u64));
            for wave in nodes.chunks(if staggered { nodes.len().div_ceil(8) } else { nodes.len() }) {
                wave.iter().for_each(|node| _ = self.launch(node));
                pending = self.world.schedule(pending);
            }
        }
    }

    /// Deletes the pods that `keep` turns down.
    pub fn scale_in(&mut self, mut keep: impl FnMut(&Pod) -> bool) {
        for mut node in self.world.nodes.clone() {
            self.world.remove(&node.name);
            node.pods.retain(|pod| pod.shape.daemon_set.is_some() || keep(pod));
            self.world.add(node);
        }
    }

    /// The budget is a percentage of the nodes. As in the controller, a node is no candidate once it
    /// holds a pod that has been moved twice.
    pub fn request(&self, percent: usize) -> Consolidation {
        let candidate = |node: &Node| Candidate {
            node: node.name.clone(),
            pool: node.labels[labels::NODE_POOL].clone(),
            price: self.prices[&node.name],
            eviction_cost: movable(node).count() as f64,
            pods: movable(node).collect(),
            ..Candidate::default()
        };
        let budget = (self.world.nodes.len() * percent).div_ceil(100) as u32;
        let mean_price = Price::from_dollars(self.bill() / self.prices.len() as f64);
        let allowance =
            PoolAllowance { empty: budget, underutilized: budget, mean_price, ..PoolAllowance::default() };
        let is_settled = |node: &Node| node.pods.iter().any(|pod| self.evictions.get(&pod.name) >= Some(&2));
        Consolidation {
            candidates: self.world.nodes.iter().filter(|node| !is_settled(node)).map(candidate).collect(),
            pools: self.world.snapshot.pools.iter().map(|pool| (pool.name.clone(), allowance)).collect(),
            ..Consolidation::default()
        }
    }

    /// Consolidates until no move is left, and returns the number of passes that made one.
    pub fn settle(&mut self, percent: usize) -> usize {
        (0..200).take_while(|_| self.consolidate(percent)).count()
    }

    fn consolidate(&mut self, percent: usize) -> bool {
        let found = consolidate(&self.snapshot(Vec::new()), &self.request(percent));
        let repel = || vec![Taint::valueless("repels", TaintEffect::PreferNoSchedule)];
        let leaving: Vec<_> = found.moves.iter().flat_map(|it| &it.remove).collect();
        let mut homes = BTreeMap::new();
        for (at, node) in self.world.nodes.iter_mut().enumerate() {
            node.closed = leaving.contains(&&node.name);
            homes.extend(movable(node).map(|pod| (pod.name, at)));
            if found.stays.get(&node.name) == Some(&Stay::Budget) {
                node.taints = repel();
            }
        }
        // The nodes that each stage opens, and the pods that it evicts.
        let mut stages = BTreeMap::<Stage, (Vec<usize>, Vec<Pod>)>::new();
        for pod in found.moves.iter().flat_map(|it| &it.placements).flat_map(|it| &it.pods) {
            let stage = Stage::by_size(pod.shape.requests.get(CPU), pod.shape.requests.get(MEMORY));
            stages.entry(stage).or_default().1.push(pod.clone());
        }
        let new: Vec<_> = found.moves.iter().flat_map(|it| &it.launch).collect();
        for (index, node) in new.iter().enumerate() {
            let (opened, pods) = stages.entry(Stage::turn(index, new.len())).or_default();
            let at = self.launch(node);
            self.world.nodes[at].taints = repel();
            opened.push(at);
            pods.extend(node.pods.iter().cloned());
        }
        let mut stranded = Vec::new();
        for (opened, mut pods) in stages.into_values() {
            opened.into_iter().for_each(|at| self.world.nodes[at].taints.clear());
            pods.shuffle(&mut rng(self.launches as u64));
            for pod in pods {
                *self.evictions.entry(pod.name.clone()).or_default() += 1;
                self.world.unbind(&pod, homes[&pod.name]);
                stranded.extend(self.world.schedule(vec![pod]));
            }
        }
        for name in leaving {
            self.prices.remove(name);
            assert_eq!(self.world.remove(name), []);
        }
        let stranded = self.world.schedule(stranded);
        self.world.nodes.iter_mut().for_each(|node| node.taints.clear());
        self.stranded += stranded.len();
        self.provision(stranded, false);
        !found.moves.is_empty()
    }
}

fn movable(node: &Node) -> impl Iterator<Item = Pod> {
    node.pods.iter().filter(|pod| pod.shape.daemon_set.is_none()).cloned()
}
