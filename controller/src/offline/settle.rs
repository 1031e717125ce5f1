//! Does what Kubernetes would do with the input before an autoscaler saw it: workloads get their
//! pods, and whatever a partial dump refers to is filled in.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tenon_planner::k8s;
use tenon_provider_api::{SmolStr, labels};

use super::input::Input;
use super::workloads::Workload;
use super::{some_of, volumes};
use crate::api::keys::condition;
use crate::state::{Cluster, Kind, Observation, Place, Pod, daemon_key};

/// The most pods that the workloads of one input may ask for.
pub const MAX_PODS: usize = 500_000;

impl Input {
    pub(super) fn settle(&mut self, now: Timestamp) {
        self.release_pods();
        self.add_daemons();
        self.add_replicas(now);
        for node in self.cluster.nodes.keys().cloned().collect::<Vec<_>>() {
            add_claim(&mut self.cluster, &node, now);
        }
        for pod in self.cluster.pods.values() {
            self.cluster.namespaces.entry(pod.shape().namespace.clone()).or_default();
        }
        for (name, labels) in &mut self.cluster.namespaces {
            labels.insert("kubernetes.io/metadata.name".into(), name.clone());
        }
        let driver = self.info.volume_driver_aliases.values().next();
        self.findings.notes.extend(volumes::complete(&mut self.cluster, &self.storage, driver));
    }

    /// Makes pods pending that no scheduler has seen, or whose nodes are not in the input.
    fn release_pods(&mut self) {
        let cluster = &mut self.cluster;
        let homeless = |pod: &&Arc<Pod>| match &pod.place {
            Place::On(node) => !cluster.nodes.contains_key(node),
            place => *place == Place::Undecided,
        };
        let pods: Vec<_> =
            cluster.pods.values().filter(|pod| !pod.belongs_to_node()).filter(homeless).cloned().collect();
        let moved = pods.iter().filter(|pod| pod.node().is_some()).count();
        if moved > 0 {
            let note = format!("Pods whose nodes are not in the input are planned as new: {moved}.");
            self.findings.notes.push(note);
        }
        for pod in pods {
            cluster.apply(Observation::of_pod(Pod { place: Place::Unschedulable, ..Pod::clone(&pod) }));
        }
    }

    fn add_daemons(&mut self) {
        for ((_, namespace, name), daemon) in &mut self.daemons {
            if let Some(spec) = daemon.spec.as_mut().and_then(|spec| spec.template.spec.as_mut()) {
                self.admission.apply(namespace, spec);
            }
            self.cluster.daemons.insert(format!("{namespace}/{name}").into(), Arc::new(k8s::daemon(daemon)));
        }
        let mut inferred = BTreeSet::new();
        for pod in self.cluster.pods.values() {
            if let Some(key) = daemon_key(pod.shape()).filter(|key| !self.cluster.daemons.contains_key(key)) {
                self.cluster.daemons.insert(key.clone(), pod.shape().clone());
                inferred.insert(key);
            }
        }
        if !inferred.is_empty() {
            let names = some_of(&inferred);
            self.findings.notes.push(format!(
                "These DaemonSets are known only from their pods, without node affinity: {names}."
            ));
        }
    }

    fn add_replicas(&mut self, now: Timestamp) {
        let mut wanted = Vec::new();
        let mut total = 0;
        for (identity, (workload, manifest)) in &self.workloads {
            let owner = workload.owner();
            if owner.is_some_and(|owner| owner.0 != "CronJob" && self.workloads.contains_key(&owner)) {
                continue;
            }
            let mut replicas = i64::from(workload.replicas);
            // An autoscaler leaves alone a workload that was scaled to zero.
            if let Some((least, most)) = self.scale_limits.get(identity).filter(|_| replicas > 0) {
                replicas = replicas.max(*least).min(*most);
            }
            let existing = self.replicas.get(identity).map_or(0, BTreeSet::len);
            let missing = usize::try_from(replicas).unwrap_or(0).saturating_sub(existing);
            total = missing.saturating_add(total);
            if total > MAX_PODS {
                let message = format!(
                    "with these {missing} pods, the input asks for more than the limit of {MAX_PODS}"
                );
                return self.findings.error(manifest, "spec.replicas", message);
            }
            wanted.push((workload, missing));
        }
        // Pods and StatefulSets' pods have fixed names, so they choose first.
        wanted.sort_by_key(|(workload, _)| !matches!(workload.kind, "Pod" | "StatefulSet"));
        for (workload, missing) in wanted.into_iter().filter(|(_, missing)| *missing > 0) {
            let pod = workload.prototype(&self.admission);
            let gated =
                pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten()).next().is_some();
            if gated {
                let note = format!(
                    "{} {} is planned as if its scheduling gates were lifted.",
                    workload.kind,
                    workload.name()
                );
                self.findings.notes.push(note);
            }
            let Some(prototype) = Pod::new(&pod) else { continue };
            let shared_claims = prototype.volume_claims.iter().filter(|key| {
                let ephemeral =
                    |(name, _): (String, _)| key.split_once('/').is_some_and(|(_, key)| key == name);
                !workload.own_claims(workload.name()).any(ephemeral)
            });
            let volume_claims = shared_claims.cloned().collect();
            let prototype = Pod { place: Place::Unschedulable, created: now, volume_claims, ..prototype };
            add_pods(&mut self.cluster, workload, &prototype, missing);
        }
    }
}

/// Gives a pool's node the NodeClaim that it would have, if it has none.
pub(super) fn add_claim(cluster: &mut Cluster, name: &str, now: Timestamp) {
    let Some(node) = cluster.nodes.get(name).filter(|_| cluster.claim_of(name).is_none()) else { return };
    let Some(pool) = node.meta.label(labels::NODE_POOL).and_then(|pool| cluster.pools.get(pool)) else {
        return;
    };
    let since = node.meta.created.min(now);
    let met = |name| json!({"type": name, "status": "True", "lastTransitionTime": since});
    let stages = [condition::LAUNCHED, condition::REGISTERED, condition::INITIALIZED, condition::READY];
    let claim = json!({
        "metadata": {"name": name, "labels": node.meta.labels, "creationTimestamp": since},
        "spec": pool.spec.template.spec,
        "status": {
            "nodeName": name,
            "providerID": node.provider_id,
            "capacity": node.capacity,
            "allocatable": node.allocatable,
            "conditions": stages.map(met),
        },
    });
    cluster.apply(Observation::present(Kind::NodeClaim, &claim));
}

fn add_pods(cluster: &mut Cluster, workload: &Workload, prototype: &Pod, count: usize) {
    let key = |name: &str| SmolStr::from_iter([workload.namespace(), "/", name]);
    let mut names = workload.pod_names();
    for _ in 0..count {
        let free =
            |(_, name): &(i64, String)| workload.kind == "Pod" || !cluster.pods.contains_key(&key(name));
        let Some((ordinal, name)) = names.find(free) else { return };
        let mut pod = prototype.clone();
        pod.planned.name = key(&name);
        if workload.kind == "StatefulSet" {
            let own = [
                ("statefulset.kubernetes.io/pod-name", name.clone()),
                ("apps.kubernetes.io/pod-index", ordinal.to_string()),
            ];
            pod.planned.own_labels = Some(Arc::new(labels::from_pairs(own)));
        }
        for (claim, spec) in workload.own_claims(&name) {
            let class =
                spec.and_then(|spec| spec.storage_class_name.as_deref()).filter(|class| !class.is_empty());
            cluster
                .storage
                .claims
                .entry(key(&claim))
                .or_insert(k8s::Claim::Unbound { class: class.map(SmolStr::new) });
            pod.volume_claims.push(key(&claim));
        }
        cluster.apply(Observation::of_pod(pod));
    }
}
