//! The nodes that a cluster lacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use tenon_planner::{self as planner, NodeSpec, PodShape, Rules, Snapshot, Toleration, Why};
use tenon_provider_api::resources::NODES;
use tenon_provider_api::{Labels, Price, Resources, SmolStr, labels};

use super::Model;
use super::report::{NewNode, Placement, Plan, Unschedulable};

/// The most nodes that a static pool is planned with: twice what Kubernetes supports.
const MOST_STATIC_NODES: usize = 10_000;

impl Model {
    pub fn plan(mut self) -> Plan {
        let mut snapshot = self.engine.snapshot();
        let mut static_nodes = self.add_static_nodes(&mut snapshot);
        let planned = planner::plan(&snapshot);
        drop(snapshot);

        let mut placements = Vec::new();
        for planner::Placement { node, pods } in planned.placements {
            match static_nodes.get_mut(&node) {
                Some(new) => {
                    pods.iter().for_each(|pod| new.requests += &pod.shape.requests);
                    new.pods = names(&pods);
                }
                None => placements.push(Placement { node, pods: names(&pods) }),
            }
        }
        let nodes =
            static_nodes.into_values().chain(planned.new_nodes.iter().map(NewNode::from)).collect_vec();
        let unschedulable = planned.unplaced.iter().map(|unplaced| Unschedulable {
            pod: unplaced.pod.name.clone(),
            reason: unplaced.why.reason(),
            message: unplaced.why.to_string(),
        });
        let cost_per_hour: Price = nodes.iter().map(|node| node.offering.price_per_hour).sum();
        Plan {
            unschedulable: unschedulable
                .sorted_by_cached_key(|unschedulable| natural(&unschedulable.pod))
                .collect(),
            cost_per_hour,
            cost_per_month: monthly(cost_per_hour),
            surcharge_per_hour: nodes.iter().map(|node| node.surcharge_per_hour).sum(),
            nodes,
            placements,
            consolidation: self.consolidate(),
            notes: self.notes,
            skipped: self.skipped,
        }
    }

    /// The node that `pool` would launch for no pod in particular.
    pub(super) fn cheapest_node(pool: planner::Pool, like: &Snapshot) -> Result<Arc<NodeSpec>, String> {
        let rules = Rules { tolerations: vec![Toleration::default()], ..Rules::default() };
        let mut plan = planner::plan(&Snapshot {
            pools: vec![pool],
            daemons: like.daemons.clone(),
            pending: vec![planner::Pod::new("", Arc::new(PodShape { rules, ..PodShape::default() }))],
            vocabulary: like.vocabulary.clone(),
            min_values_policy: like.min_values_policy,
            ..Snapshot::default()
        });
        plan.new_nodes.pop().map(|node| node.spec).ok_or_else(|| {
            let cause = |unplaced: &planner::Unplaced| match &*unplaced.why {
                Why::Pools(causes) => causes.iter().map(|(_, cause)| cause).join("; "),
                why => why.to_string(),
            };
            plan.unplaced.iter().map(cause).join("; ")
        })
    }

    /// Adds the nodes that static pools lack, as if they were starting.
    fn add_static_nodes(&mut self, snapshot: &mut Snapshot) -> BTreeMap<SmolStr, NewNode> {
        let mut added = BTreeMap::new();
        for (name, stored) in &self.engine.cluster.pools {
            let Some(replicas) = stored.spec.replicas else { continue };
            let pool = self.engine.planner_pool(stored);
            let lacking = replicas.saturating_sub(self.engine.cluster.claims_in(name).count() as i64);
            let lacking =
                usize::try_from(lacking.min(pool.remaining_limits.stated(NODES).unwrap_or(i64::MAX)))
                    .unwrap_or(0);
            if lacking > MOST_STATIC_NODES {
                self.notes.push(format!(
                    "NodePool {name} is planned with only {MOST_STATIC_NODES} of its replicas."
                ));
            }
            let taints = pool.taints.clone();
            let spec = match Self::cheapest_node(pool, snapshot) {
                _ if lacking == 0 => continue,
                Ok(spec) => spec,
                Err(cause) => {
                    self.notes.push(format!("The static NodePool {name} can launch nothing: {cause}."));
                    continue;
                }
            };
            let new = NewNode::from(&planner::NewNode { spec: spec.clone(), pods: Vec::new() });
            for index in 0..lacking.min(MOST_STATIC_NODES) {
                let name = SmolStr::from(format!("{name}#{index:05}"));
                let node = planner::Node {
                    name: name.clone(),
                    labels: labels_of(&spec, &name),
                    taints: taints.clone(),
                    allocatable: new.allocatable.clone(),
                    attach_limits: attach_limits(&spec),
                    starting: true,
                    ..planner::Node::default()
                };
                snapshot.nodes.push(Arc::new(node));
                added.insert(name, new.clone());
            }
        }
        added
    }
}

/// The labels of the node `name`, launched as `spec` and initialized.
pub(super) fn labels_of(spec: &NodeSpec, name: &SmolStr) -> Labels {
    let mut labels = spec.instance_type.labels.clone();
    labels.extend(Labels::clone(&spec.offering.labels));
    labels.extend(spec.labels.clone());
    labels.extend(labels::from_pairs([
        (labels::HOSTNAME, &**name),
        (labels::REGISTERED, "true"),
        (labels::INITIALIZED, "true"),
    ]));
    labels
}

pub(super) fn attach_limits(spec: &NodeSpec) -> BTreeMap<SmolStr, u32> {
    let prefix = planner::attach_limit_resource("");
    let limit =
        |(name, amount): (&SmolStr, i64)| Some((name.strip_prefix(&prefix)?.into(), amount.try_into().ok()?));
    spec.instance_type.allocatable.iter().filter_map(limit).collect()
}

impl From<&planner::NewNode> for NewNode {
    fn from(planner::NewNode { spec, pods }: &planner::NewNode) -> Self {
        Self {
            node_pool: spec.pool.clone(),
            instance_type: spec.instance_type.name.clone(),
            offering: (&spec.offering).into(),
            surcharge_per_hour: spec.price - spec.offering.price,
            allocatable: as_a_node_shows(&spec.instance_type.allocatable),
            requests: spec.requests.clone(),
            pods: names(pods),
        }
    }
}

/// Without attach limits, which a real node states in its CSINode.
pub(super) fn as_a_node_shows(resources: &Resources) -> Resources {
    let attach_limit = planner::attach_limit_resource("");
    resources.iter().filter(|(name, _)| !name.starts_with(&attach_limit)).collect()
}

fn names(pods: &[planner::Pod]) -> Vec<SmolStr> {
    pods.iter().map(|pod| pod.name.clone()).sorted_by_cached_key(natural).collect()
}

/// Orders `web-2` before `web-10`.
fn natural(name: &SmolStr) -> (SmolStr, usize, SmolStr) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()).into(), name.len(), name.clone())
}

/// To the cent.
pub(super) fn monthly(price: Price) -> f64 {
    (price.dollars_per_month() * 100.0).round() / 100.0
}
