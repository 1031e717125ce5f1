//! What the scheduler and the workload controllers read from pods and nodes.

use kube::core::{Expression, Selector};
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Value};
use smol_str::SmolStr;
use tenon_provider_api::Resources;
use tenon_provider_fake::Requirement;

use super::api::object::{Labels, Object};
use crate::json::Json;
use crate::pod_spec::{REQUIRED, Taint, Toleration, amounts, requests, selector};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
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

/// The `labelSelector` of an affinity term or a spread constraint, narrowed by the pod's own labels.
fn peer_selector(term: &Value, labels: &Value) -> Result<Option<Selector>, Error> {
    let Some(mut selector) = selector(&term["labelSelector"])? else { return Ok(None) };
    let own = |keys: &str| {
        let keys = term[keys].items().iter().map(Json::text);
        keys.filter_map(|key| Some((key.to_owned(), labels[key].as_str()?.to_owned())))
    };
    selector.extend(own("matchLabelKeys").map(|(key, value)| Expression::Equal(key, value)));
    selector.extend(own("mismatchLabelKeys").map(|(key, value)| Expression::NotEqual(key, value)));
    Ok(Some(selector))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pull {
    Together,
    Apart,
    /// A preference: positive for affinity and negative for anti-affinity.
    Weight(i64),
}

/// One term of a pod's affinity or anti-affinity to other pods.
#[derive(Debug, PartialEq)]
pub struct PeerTerm {
    pub pull: Pull,
    pub topology_key: String,
    pub selector: Option<Selector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
}

impl PeerTerm {
    fn parse(term: &Value, pull: Pull, metadata: &Value) -> Result<Self, Error> {
        let mut namespaces = list(&term["namespaces"], |name| String::deserialize(name))?;
        let namespace_selector = selector(&term["namespaceSelector"])?;
        if namespaces.is_empty() && namespace_selector.is_none() {
            namespaces.push(metadata["namespace"].text().into());
        }
        let selector = peer_selector(term, &metadata["labels"])?;
        Ok(Self {
            pull,
            topology_key: term["topologyKey"].text().into(),
            selector,
            namespaces,
            namespace_selector,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spread {
    pub required: bool,
    pub topology_key: String,
    pub selector: Option<Selector>,
    pub max_skew: usize,
    pub min_domains: usize,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl Spread {
    pub fn parse(constraint: &Value, labels: &Value) -> Result<Self, Error> {
        Ok(Self {
            required: constraint["whenUnsatisfiable"] == "DoNotSchedule",
            topology_key: constraint["topologyKey"].text().into(),
            selector: peer_selector(constraint, labels)?,
            max_skew: constraint["maxSkew"].count().unwrap_or(1),
            min_domains: constraint["minDomains"].count().unwrap_or(1),
            honours_affinity: constraint["nodeAffinityPolicy"] != "Ignore",
            honours_taints: constraint["nodeTaintsPolicy"] == "Honor",
        })
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HostPort {
    #[serde(rename = "hostPort")]
    port: u16,
    #[serde(rename = "hostIP")]
    address: SmolStr,
    protocol: SmolStr,
}

impl HostPort {
    pub fn clashes(&self, other: &Self) -> bool {
        let is_wildcard = |port: &Self| matches!(port.address.as_str(), "" | "0.0.0.0");
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address == other.address || is_wildcard(self) || is_wildcard(other))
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
        let weight = |preference: &Value| preference["weight"].as_i64().unwrap_or(0).clamp(0, 100);

        let mut peers = Vec::new();
        for (kind, pull, sign) in [("podAffinity", Pull::Together, 1), ("podAntiAffinity", Pull::Apart, -1)] {
            let terms = &spec["affinity"][kind];
            peers.extend(list(&terms[REQUIRED], |term| PeerTerm::parse(term, pull, metadata))?);
            peers.extend(list(&terms[PREFERRED], |preference| {
                PeerTerm::parse(
                    &preference["podAffinityTerm"],
                    Pull::Weight(sign * weight(preference)),
                    metadata,
                )
            })?);
        }

        let sidecars = spec["initContainers"].items().iter().filter(|init| init["restartPolicy"] == "Always");
        let ports = spec["containers"].items().iter().chain(sidecars).flat_map(|it| it["ports"].items());
        let host_ports = ports.filter(|port| port["hostPort"].count().is_some_and(|port| port > 0));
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
            spreads: list(&spec["topologySpreadConstraints"], |it| Spread::parse(it, &metadata["labels"]))?,
            host_ports: host_ports.map(HostPort::deserialize).collect::<Result<_, _>>()?,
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

fn list<T>(value: &Value, parse: impl Fn(&Value) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    value.items().iter().map(parse).collect()
}
