//! A pod's rules about other pods.

use kube::core::{Expression, Selector};
use serde::Deserialize;
use serde_json::{Error, Value};
use smol_str::SmolStr;

use super::{PREFERRED, REQUIRED, list, selector, weight};
use crate::json::Json;

#[derive(Debug, Default)]
pub struct Neighbours {
    pub peers: Vec<PeerTerm>,
    pub spreads: Vec<Spread>,
    pub host_ports: Vec<HostPort>,
}

impl Neighbours {
    pub fn parse(metadata: &Value, spec: &Value) -> Result<Self, Error> {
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
        Ok(Self {
            peers,
            spreads: list(&spec["topologySpreadConstraints"], |it| Spread::parse(it, &metadata["labels"]))?,
            host_ports: host_ports.map(HostPort::deserialize).collect::<Result<_, _>>()?,
        })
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
