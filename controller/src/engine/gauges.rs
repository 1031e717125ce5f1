//! Metrics that are read off the state at each scrape, and so cost nothing in between.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;
use tenon_provider_api::resources::{CPU, MEMORY};
use tenon_provider_api::{Resources, SmolStr, labels};

use super::Engine;
use super::exposition::{Gauges, Labels};
use crate::api::DisruptionReason;
use crate::metrics::snake_case;
use crate::state::{Node, Pod};
use crate::time::between;

/// What the shell knows and the engine does not.
pub struct ProcessState {
    pub leading: bool,
    pub cloud_reachable: bool,
    pub started: Timestamp,
}

impl Engine {
    /// The text of each family. A standby leaves out those of the cluster, which dashboards would
    /// count twice.
    pub fn gauges(&mut self, process: &ProcessState, now: Timestamp) -> Vec<String> {
        self.now = now;
        let (mut gauges, synced) = (Gauges::default(), self.is_synced());
        let unsynced = if synced { 0.0 } else { between(process.started, now).as_secs_f64() };
        let build = [("version", crate::VERSION), ("goarch", std::env::consts::ARCH)];
        let lease = [("name", self.options.leader_election_name.as_str())];
        gauges.set("karpenter_build_info", "The running release", &build, 1.0);
        gauges.set(
            "karpenter_cluster_state_synced",
            "Whether every kind has been listed",
            &[],
            f64::from(synced),
        );
        gauges.set(
            "karpenter_cluster_state_unsynced_time_seconds",
            "How long that has taken so far",
            &[],
            unsynced,
        );
        gauges.set(
            "karpenter_cluster_state_node_count",
            "Nodes in the cluster",
            &[],
            self.cluster.nodes.len() as f64,
        );
        gauges.set(
            "leader_election_master_status",
            "Whether this replica leads",
            &lease,
            f64::from(process.leading),
        );
        gauges.set(
            "tenon_cloud_reachable",
            "Whether the cloud answers",
            &[],
            f64::from(process.cloud_reachable),
        );
        if process.leading {
            self.pool_gauges(&mut gauges);
            self.catalog_gauges(&mut gauges);
            if !self.options.disable_cluster_state_observability {
                let short = |key: &SmolStr| key.rsplit('/').next().unwrap_or_default().replace('-', "_");
                let well_known =
                    self.provider.well_known_labels.iter().map(|key| (short(key), key)).collect();
                self.cluster.nodes.values().for_each(|node| self.node_gauges(&mut gauges, node, &well_known));
                self.cluster.pods.values().for_each(|pod| self.pod_gauge(&mut gauges, pod));
                for claim in self.cluster.claims.values() {
                    gauges.set_conditions("nodeclaim", &claim.meta, &claim.status.conditions, now);
                }
            }
        }
        gauges.into_families().collect()
    }

    fn pool_gauges(&self, gauges: &mut Gauges) {
        let provisioner = [("controller", "provisioner")];
        let (unplaced, waiting) = (self.provisioning.unplaced as f64, self.homeless_pods().len() as f64);
        gauges.set(
            "karpenter_scheduler_unschedulable_pods_count",
            "Pods that can get no node",
            &provisioner,
            unplaced,
        );
        gauges.set(
            "karpenter_scheduler_queue_depth",
            "Pods that have no node in prospect",
            &provisioner,
            waiting,
        );
        gauges.set(
            "tenon_sold_out_marks",
            "Groups of offerings being avoided",
            &[],
            self.setbacks.count() as f64,
        );
        for (reason, count) in &self.disruption.eligible {
            let labels = [("reason", &*snake_case(&reason.to_string()))];
            gauges.set(
                "karpenter_voluntary_disruption_eligible_nodes",
                "Nodes that may be disrupted",
                &labels,
                *count as f64,
            );
        }
        for pool in self.our_pools() {
            let name = &pool.meta.name;
            let of_pool = [("nodepool", name.as_str())];
            gauges.set_resources(
                "karpenter_nodepools_usage",
                "A pool's capacity",
                &Labels::of(&of_pool),
                &self.usage(name),
            );
            gauges.set_resources(
                "karpenter_nodepools_limit",
                "A pool's limits",
                &Labels::of(&of_pool),
                &pool.spec.limits,
            );
            gauges.set_conditions("nodepool", &pool.meta, &pool.status.conditions, self.now);
            let price: tenon_provider_api::Price =
                self.cluster.claims_in(name).filter_map(|claim| self.price_of(claim)).sum();
            gauges.set(
                "tenon_nodepool_price_per_hour_estimate",
                "What a pool's nodes cost",
                &of_pool,
                price.dollars(),
            );
            for reason in DisruptionReason::ALL {
                let labels = [of_pool[0], ("reason", &reason.to_string())];
                let allowed = f64::from(self.allowance(pool, reason));
                gauges.set(
                    "karpenter_nodepools_allowed_disruptions",
                    "What a pool's budgets allow now",
                    &labels,
                    allowed,
                );
            }
        }
        for class in self.cluster.classes.values() {
            gauges.set_conditions(
                &self.provider.node_class.kind.to_lowercase(),
                &class.meta,
                &class.conditions(),
                self.now,
            );
        }
    }

    fn catalog_gauges(&self, gauges: &mut Gauges) {
        let mut done = BTreeSet::new();
        for class in self.cluster.classes.keys().filter_map(|name| self.last_good_class(name)) {
            for held in self.corrected_types(class, None).iter().filter(|held| done.insert(held.name.clone()))
            {
                let name = ("instance_type", held.name.as_str());
                let (cores, memory) =
                    (held.capacity.get(CPU) as f64 / 1000.0, held.capacity.get(MEMORY) as f64);
                gauges.set(
                    "karpenter_cloudprovider_instance_type_cpu_cores",
                    "A type's CPUs",
                    &[name],
                    cores,
                );
                gauges.set(
                    "karpenter_cloudprovider_instance_type_memory_bytes",
                    "A type's memory",
                    &[name],
                    memory,
                );
                // Reservations can share a zone, and the one that would be launched speaks for all.
                let offerings = held.offerings.iter().sorted_by_key(|it| (!it.is_available(), it.price));
                for offering in offerings.unique_by(|it| (it.capacity_type, it.zone())) {
                    let labels = [
                        name,
                        ("capacity_type", offering.capacity_type.as_str()),
                        ("zone", offering.zone().unwrap_or_default()),
                    ];
                    let (available, price) = (f64::from(offering.is_available()), offering.price.dollars());
                    gauges.set(
                        "karpenter_cloudprovider_instance_type_offering_available",
                        "Whether it can launch",
                        &labels,
                        available,
                    );
                    gauges.set(
                        "karpenter_cloudprovider_instance_type_offering_price_estimate",
                        "Its hourly price",
                        &labels,
                        price,
                    );
                }
            }
        }
    }

    /// `well_known` has each label's key by its name in a metric.
    fn node_gauges(&self, gauges: &mut Gauges, node: &Node, well_known: &BTreeMap<String, &SmolStr>) {
        let name = node.meta.name.as_str();
        let managed = self.cluster.claim_of(name).is_some().to_string();
        let mut labels = vec![("node_name", name), ("managed", &managed)];
        labels.extend(well_known.iter().filter_map(|(short, key)| Some((&**short, node.meta.label(key)?))));
        let labels = Labels::of(&labels);

        let mut overhead = node.capacity.clone();
        overhead -= &node.allocatable;
        gauges.set_resources(
            "karpenter_nodes_allocatable",
            "What a node offers to pods",
            &labels,
            &node.allocatable,
        );
        gauges.set_resources(
            "karpenter_nodes_system_overhead",
            "What a node keeps for itself",
            &labels,
            &overhead,
        );
        for (whose, only_daemons) in [("pod", false), ("daemon", true)] {
            let (mut requests, mut limits) = (Resources::new(), Resources::new());
            for pod in self.cluster.pods_on(name).filter(|pod| !only_daemons || pod.belongs_to_node()) {
                requests += &pod.shape().requests;
                limits += &pod.limits;
            }
            gauges.set_resources(
                &format!("karpenter_nodes_total_{whose}_requests"),
                "Their requests",
                &labels,
                &requests,
            );
            gauges.set_resources(
                &format!("karpenter_nodes_total_{whose}_limits"),
                "Their limits",
                &labels,
                &limits,
            );
        }
    }

    fn pod_gauge(&self, gauges: &mut Gauges, pod: &Pod) {
        let (namespace, name) = pod.key().split_once('/').unwrap_or_default();
        let node = pod.node().and_then(|node| self.cluster.nodes.get(node));
        let of_node = |key| node.and_then(|node| node.meta.label(key)).unwrap_or_default();
        let text = |flag: bool| if flag { "true" } else { "false" };
        let labels = [
            ("name", name),
            ("namespace", namespace),
            ("node", pod.node().map_or("", |node| node)),
            ("scheduled", text(pod.node().is_some())),
            ("nodepool", of_node(labels::NODE_POOL)),
            ("zone", of_node(labels::ZONE)),
            ("arch", of_node(labels::ARCH)),
            ("capacity_type", of_node(labels::CAPACITY_TYPE)),
            ("instance_type", of_node(labels::INSTANCE_TYPE)),
            ("phase", if pod.running { "Running" } else { "Pending" }),
            ("ready", text(pod.ready)),
            ("managed", text(!of_node(labels::NODE_POOL).is_empty())),
        ];
        gauges.set("karpenter_pods_state", "One for each pod that has not finished", &labels, 1.0);
    }
}
