//! What the scheduler and the workload controllers read from pods and nodes.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Value};
use smol_str::SmolStr;
use tenon_provider_api::Resources;
use tenon_provider_fake::Requirement;

use super::api::object::{Labels, Object};
use crate::json::Json;
use crate::pod_spec::{
    HostPort, Neighbours, PREFERRED, PeerTerm, REQUIRED, Spread, Taint, Toleration, amounts, list, requests,
    weight,
};

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

#[derive(Debug, PartialEq)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub allocatable: Resources,
}

impl NodeSpec {
    pub fn parse(node: &Value) -> Result<Self, Error> {
        Ok(Self {
            taints: list(&node["spec"]["taints"], |taint| Taint::deserialize(taint))?,
            unschedulable: node["spec"]["unschedulable"] == true,
            allocatable: amounts(&node["status"]["allocatable"])?,
        })
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl NodeTerm {
    /// The alternatives of a `NodeSelector`.
    pub fn parse_all(selector: &Value) -> Result<Vec<Self>, Error> {
        list(&selector["nodeSelectorTerms"], |term| Self::deserialize(term))
    }

    /// Whether a node meets one of the alternatives, if there are any.
    pub fn any(terms: &[Self], node: &Object) -> bool {
        terms.is_empty() || terms.iter().any(|term| term.matches(node))
    }

    pub fn matches(&self, node: &Object) -> bool {
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_fields.iter().all(|field| field.accepts(Some(&node.key.name)))
            && self.match_expressions.iter().all(|label| label.accepts(node.label(&label.key)))
    }
}

#[derive(Debug, PartialEq)]
pub struct PodSpec {
    /// With one of `pods`.
    pub requests: Resources,
    pub priority: i64,
    pub tolerations: Vec<Toleration>,
    node_selector: Labels,
    node_terms: Vec<NodeTerm>,
    pub preferred_nodes: Vec<(i64, NodeTerm)>,
    pub peers: Vec<PeerTerm>,
    pub spreads: Vec<Spread>,
    pub host_ports: Vec<HostPort>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<SmolStr>,
}

impl PodSpec {
    /// Reads a pod or a pod template.
    pub fn parse(pod: &Value) -> Result<Self, Error> {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        if spec["containers"].items().is_empty() {
            return Err(Error::custom("spec.containers: Required value"));
        }
        let Neighbours { peers, spreads, host_ports } = Neighbours::parse(metadata, spec)?;
        let claims = spec["volumes"].items().iter().filter_map(|volume| match volume.get("ephemeral") {
            Some(_) => Some(format!("{}-{}", metadata["name"].text(), volume["name"].text()).into()),
            None => volume["persistentVolumeClaim"]["claimName"].as_str().map(SmolStr::from),
        });
        let node_affinity = &spec["affinity"]["nodeAffinity"];
        Ok(Self {
            requests: requests(spec)?,
            priority: spec["priority"].as_i64().unwrap_or(0),
            tolerations: list(&spec["tolerations"], |toleration| Toleration::deserialize(toleration))?,
            node_selector: Option::deserialize(&spec["nodeSelector"])?.unwrap_or_default(),
            node_terms: NodeTerm::parse_all(&node_affinity[REQUIRED])?,
            preferred_nodes: list(&node_affinity[PREFERRED], |preference| {
                Ok((weight(preference), NodeTerm::deserialize(&preference["preference"])?))
            })?,
            peers,
            spreads,
            host_ports,
            claims: claims.collect(),
        })
    }

    /// The one node that it may run on, if it names one as a daemon pod does.
    pub fn only_node(&self) -> Option<&str> {
        let [NodeTerm { match_fields, .. }] = &self.node_terms[..] else { return None };
        let named = match_fields.iter().find(|field| field.operator == "In" && field.values.len() == 1)?;
        Some(&named.values[0])
    }

    pub fn selects_any_node(&self) -> bool {
        self.node_selector.is_empty() && self.node_terms.is_empty()
    }

    pub fn selects(&self, node: &Object) -> bool {
        self.node_selector.iter().all(|(key, value)| node.label(key) == Some(value))
            && NodeTerm::any(&self.node_terms, node)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// The first of a node's taints that keeps this pod off it.
    pub fn repelled_by<'a>(&self, node: &'a Object) -> Option<&'a Taint> {
        let taints = &node.node.as_ref()?.taints;
        taints.iter().find(|taint| taint.effect != "PreferNoSchedule" && !self.tolerates(taint))
    }
}
