//! What a pod asks of a node. Replicas share one of these.

use kube::core::SelectorExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_provider_api::Resources;
use tenon_provider_api::labels::HOSTNAME;
use tenon_provider_fake::{Label, Requirement};

use crate::json::Json;
use crate::pod_spec::{Neighbours, REQUIRED, Taint, Toleration, requests, selector};
use crate::scenario::Labels;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub requests: Resources,
    /// Alternatives, each with the node selector in it. There is at least one.
    node_terms: Vec<Vec<Requirement>>,
    tolerations: Vec<Toleration>,
    /// The workload, if no two of its pods may share a node.
    pub one_per_node: Option<String>,
    /// Whether it has no rule but its requests, a node selector and tolerations.
    pub is_plain: bool,
    /// The part of its spec that [`Neighbours`] reads, as JSON. Empty if it is plain.
    neighbours: String,
}

impl Shape {
    pub fn of(spec: &Value, labels: &Labels, workload: &str) -> Self {
        let wanted = Labels::deserialize(&spec["nodeSelector"]).unwrap_or_default();
        let wanted = wanted.into_iter().map(|(key, value)| Requirement {
            key,
            operator: "In".into(),
            values: vec![value],
        });
        let wanted: Vec<_> = wanted.collect();
        let terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].items();
        let terms = if terms.is_empty() { &[Value::Null] } else { terms };
        let with_selector = |term: &Value| {
            [Vec::deserialize(&term["matchExpressions"]).unwrap_or_default(), wanted.clone()].concat()
        };

        let repels_its_like = |term: &Value| {
            term["topologyKey"] == HOSTNAME
                && selector(&term["labelSelector"]).is_ok_and(|it| it.is_some_and(|it| it.matches(labels)))
        };
        let is_apart = spec["affinity"]["podAntiAffinity"][REQUIRED].items().iter().any(repels_its_like);
        Self {
            requests: requests(spec).unwrap_or_default(),
            node_terms: terms.iter().map(with_selector).collect(),
            tolerations: Vec::deserialize(&spec["tolerations"]).unwrap_or_default(),
            one_per_node: is_apart.then(|| workload.to_owned()),
            is_plain: is_plain(spec),
            neighbours: if is_plain(spec) { String::new() } else { about_neighbours(spec).to_string() },
        }
    }

    /// For a pod with this namespace and these labels.
    pub fn neighbours(&self, namespace: &str, labels: &Labels) -> Neighbours {
        let parse = |spec| Neighbours::parse(&json!({"namespace": namespace, "labels": labels}), &spec);
        serde_json::from_str(&self.neighbours).and_then(parse).unwrap_or_default()
    }

    /// Whether it may run on a node with these labels and taints. `if_unknown` is what a requirement
    /// on an unknown label counts as.
    pub fn suits(&self, label: impl Fn(&str) -> Label, taints: &[Taint], if_unknown: bool) -> bool {
        let is_met = |it: &Requirement| it.verdict(&label(&it.key)).unwrap_or(if_unknown);
        self.node_terms.iter().any(|term| term.iter().all(is_met)) && self.tolerates(taints)
    }

    pub fn tolerates(&self, taints: &[Taint]) -> bool {
        let mut hard = taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        hard.all(|taint| self.tolerations.iter().any(|it| it.tolerates(taint)))
    }
}

fn about_neighbours(spec: &Value) -> Value {
    let ports = |containers: &Value| -> Value {
        let ports = |it: &Value| json!({"ports": it["ports"], "restartPolicy": it["restartPolicy"]});
        containers.items().iter().map(ports).collect()
    };
    json!({
        "affinity": {"podAffinity": spec["affinity"]["podAffinity"], "podAntiAffinity": spec["affinity"]["podAntiAffinity"]},
        "topologySpreadConstraints": spec["topologySpreadConstraints"],
        "containers": ports(&spec["containers"]),
        "initContainers": ports(&spec["initContainers"]),
    })
}

fn is_plain(spec: &Value) -> bool {
    let rules = ["affinity", "topologySpreadConstraints", "resourceClaims", "schedulingGates"];
    let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
    rules.iter().all(|rule| spec[rule].is_null())
        && containers.flat_map(|container| container["ports"].items()).all(|port| port["hostPort"].is_null())
        && (spec["volumes"].items().iter())
            .all(|it| it["persistentVolumeClaim"].is_null() && it["ephemeral"].is_null())
}
