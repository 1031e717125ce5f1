//! What consolidation would do to a cluster, pass after pass, until it rests.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::json;
use tenon_planner::{self as planner, NodeSpec};
use tenon_provider_api::{Price, SmolStr, labels};

use super::plan::{labels_of, monthly};
use super::report::{Consolidation, Move, NewNode, OldNode, Stay};
use super::settle::add_claim;
use super::{Model, some_of};
use crate::engine::disruption::{Horizon, Review};
use crate::state::{Kind, Observation, Place, Pod};

/// Passes end with the first that saves less than this share of the bill, or after the most.
const NEGLIGIBLE: f64 = 0.01;
const MOST_PASSES: usize = 8;

impl Model {
    /// Carries the moves out on the model.
    pub(super) fn consolidate(&mut self) -> Option<Consolidation> {
        let cluster = &self.engine.cluster;
        let claims = cluster.claims.values().filter(|claim| cluster.pool_of(claim).is_some());
        let priced = claims.filter_map(|claim| {
            Some((cluster.node_of(claim)?.meta.name.clone(), self.engine.price_of(claim)))
        });
        let priced = priced.collect_vec();
        if priced.is_empty() {
            return None;
        }
        let unpriced = priced.iter().filter(|(_, price)| price.is_none()).map(|(node, _)| node).collect_vec();
        if !unpriced.is_empty() {
            self.notes
                .push(format!("These nodes have no known price, and count as free: {}.", some_of(unpriced)));
        }
        if cluster.pods.values().all(|pod| pod.node().is_none()) {
            self.notes.push(
                "The input has no running pod, so every node counts as empty. Dump the pods too.".into(),
            );
        }

        let cost_per_hour: Price = priced.iter().filter_map(|(_, price)| *price).sum();
        let mut moves = Vec::new();
        let mut review = self.engine.review(Horizon::Eventually, self.now);
        for pass in 1..=MOST_PASSES {
            for (_, found) in review.answer.moves.iter().sorted_by_key(|(_, found)| Reverse(found.saving)) {
                moves.push(self.carry_out(found, pass, moves.len() + 1));
            }
            let saving: Price = review.answer.moves.iter().map(|(_, found)| found.saving).sum();
            if saving.dollars() <= cost_per_hour.dollars() * NEGLIGIBLE {
                break;
            }
            review = self.engine.review(Horizon::Eventually, self.now);
        }
        let saving_per_hour: Price = moves.iter().map(|found| found.saving_per_hour).sum();
        Some(Consolidation {
            nodes: priced.len(),
            cost_per_hour,
            saving_per_hour,
            saving_per_month: monthly(saving_per_hour),
            moves,
            stays: stays(review, &priced.iter().map(|(node, _)| node).collect()),
        })
    }

    fn carry_out(&mut self, found: &planner::Move, pass: usize, number: usize) -> Move {
        let mut hosts =
            found.placements.iter().map(|placement| (placement.node.clone(), &placement.pods)).collect_vec();
        for (index, new) in found.launch.iter().enumerate() {
            let name = SmolStr::from(format!("new-{number}-{}", index + 1));
            self.add_node(&name, &new.spec);
            hosts.push((name, &new.pods));
        }
        let cluster = &mut self.engine.cluster;
        let evictions =
            found.remove.iter().flat_map(|node| cluster.pods_on(node)).filter(|pod| pod.is_movable()).count();
        for (host, pods) in hosts {
            for pod in pods.iter().filter_map(|pod| cluster.pods.get(&pod.name)).cloned().collect_vec() {
                cluster
                    .apply(Observation::of_pod(Pod { place: Place::On(host.clone()), ..Pod::clone(&pod) }));
            }
        }
        let mut remove = Vec::new();
        for name in &found.remove {
            let instance_type =
                cluster.nodes.get(name).and_then(|node| node.meta.label(labels::INSTANCE_TYPE));
            remove.push(OldNode {
                name: name.clone(),
                instance_type: instance_type.unwrap_or_default().into(),
            });
            let claim = cluster.claim_of(name).map(|claim| (Kind::NodeClaim, claim.meta.name.clone()));
            let pods = cluster.pods_on(name).map(|pod| (Kind::Pod, pod.key().clone()));
            for (kind, key) in pods.chain(claim).chain([(Kind::Node, name.clone())]).collect_vec() {
                cluster.apply(cluster.not_found(kind, &key));
            }
        }
        let launch = found.launch.iter().map(NewNode::from).collect();
        Move { pass, remove, launch, evictions, saving_per_hour: found.saving }
    }

    fn add_node(&mut self, name: &SmolStr, spec: &NodeSpec) {
        let cluster = &mut self.engine.cluster;
        let size = &spec.instance_type;
        let node = json!({
            "metadata": {"name": name, "labels": labels_of(spec, name)},
            "spec": {
                "providerID": format!("offline:///{name}"),
                "taints": cluster.pools.get(&spec.pool).map(|pool| &pool.spec.template.spec.taints),
            },
            "status": {
                "capacity": size.capacity,
                "allocatable": size.allocatable,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        cluster.apply(Observation::present(Kind::Node, &node));
        cluster.attach_limits.insert(name.clone(), super::plan::attach_limits(spec));
        add_claim(cluster, name, self.now);
    }
}

/// Why each of the input's nodes that is left stays.
fn stays(review: Review, of_input: &BTreeSet<&SmolStr>) -> Vec<Stay> {
    let blocked =
        review.blocked.into_iter().map(|(node, why)| (node, super::explain::reason(&why), why.to_string()));
    let stays = review.answer.stays.into_iter().map(|(node, why)| (node, why.reason(), why.to_string()));
    let all = blocked.chain(stays).filter(|(node, ..)| of_input.contains(node));
    all.map(|(node, reason, message)| Stay { node, reason, message })
        .sorted_by_key(|stay| stay.reason)
        .collect()
}
