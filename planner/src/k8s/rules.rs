//! Selectors, affinities, spreads, tolerations and host ports.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use tenon_provider_api::{Labels, Operator, Requirement, SmolStr, TaintEffect};

use super::requests::is_sidecar;
use crate::{
    HostPort, NODE_NAME_FIELD, NodeTerm, PodProblem, PodSelector, PodTerm, PreferredNodes, Rules, Spread,
    Toleration,
};

type Converted<T> = Result<T, PodProblem>;

pub(super) fn rules(namespace: &str, labels: &Labels, spec: &core::PodSpec) -> Converted<Rules> {
    let spreads = spec.topology_spread_constraints.iter().flatten();
    let mut rules = Rules {
        node_selector: spec.node_selector.iter().flatten().map(|(key, value)| equals(key, value)).collect(),
        tolerations: spec.tolerations.iter().flatten().map(toleration).collect::<Converted<_>>()?,
        spreads: spreads.map(|constraint| spread(labels, constraint)).collect::<Converted<_>>()?,
        host_ports: host_ports(spec),
        ..Rules::default()
    };
    let Some(affinity) = &spec.affinity else { return Ok(rules) };
    if let Some(nodes) = &affinity.node_affinity {
        if let Some(required) = &nodes.required_during_scheduling_ignored_during_execution {
            rules.node_affinity = node_terms(required)?;
        }
        for preferred in nodes.preferred_during_scheduling_ignored_during_execution.iter().flatten() {
            let term = node_term(&preferred.preference)?;
            rules.preferred_nodes.push(PreferredNodes { weight: preferred.weight, term });
        }
    }
    let pod_terms = |required: &Option<Vec<core::PodAffinityTerm>>,
                     preferred: &Option<Vec<core::WeightedPodAffinityTerm>>| {
        let required = required.iter().flatten().map(|term| (term, None));
        let preferred = preferred.iter().flatten().map(|term| (&term.pod_affinity_term, Some(term.weight)));
        let convert = |(term, weight)| pod_term(namespace, labels, term, weight);
        required.chain(preferred).map(convert).collect::<Converted<Vec<_>>>()
    };
    if let Some(pods) = &affinity.pod_affinity {
        rules.affinities = pod_terms(
            &pods.required_during_scheduling_ignored_during_execution,
            &pods.preferred_during_scheduling_ignored_during_execution,
        )?;
    }
    if let Some(pods) = &affinity.pod_anti_affinity {
        rules.anti_affinities = pod_terms(
            &pods.required_during_scheduling_ignored_during_execution,
            &pods.preferred_during_scheduling_ignored_during_execution,
        )?;
    }
    Ok(rules)
}

/// The requirements of a label selector. An absent selector matches nothing, an empty one everything.
pub fn label_selector(selector: Option<&LabelSelector>) -> Result<Vec<Requirement>, PodProblem> {
    let Some(selector) = selector else { return Ok(vec![never()]) };
    let labels = selector.match_labels.iter().flatten().map(|(key, value)| Ok(equals(key, value)));
    let expressions = selector.match_expressions.iter().flatten();
    labels.chain(expressions.map(|it| requirement(&it.key, &it.operator, it.values.as_deref()))).collect()
}

pub(super) fn node_terms(selector: &core::NodeSelector) -> Converted<Vec<NodeTerm>> {
    let mut terms = selector.node_selector_terms.iter().map(node_term).collect::<Converted<Vec<_>>>()?;
    // An empty term matches no node, and so does an empty list.
    terms.retain(|term| !term.is_empty());
    Ok(if terms.is_empty() { vec![vec![never()]] } else { terms })
}

fn node_term(term: &core::NodeSelectorTerm) -> Converted<NodeTerm> {
    let labels = term.match_expressions.iter().flatten().map(|it| (it.key.as_str(), it));
    let fields = term.match_fields.iter().flatten().map(|it| (NODE_NAME_FIELD, it));
    labels.chain(fields).map(|(key, it)| requirement(key, &it.operator, it.values.as_deref())).collect()
}

fn requirement(key: &str, operator: &str, values: Option<&[String]>) -> Converted<Requirement> {
    let operator = match operator {
        "In" => Operator::In,
        "NotIn" => Operator::NotIn,
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        "Gt" => Operator::Gt,
        "Lt" => Operator::Lt,
        other => return Err(invalid("selector operator", other)),
    };
    Ok(Requirement::new(key, operator, values.unwrap_or_default()))
}

fn equals(key: &str, value: &str) -> Requirement {
    Requirement::new(key, Operator::In, [value])
}

fn never() -> Requirement {
    Requirement::new::<&str>(NODE_NAME_FIELD, Operator::In, [])
}

fn invalid(field: &'static str, value: impl ToString) -> PodProblem {
    PodProblem::Invalid { field: field.into(), value: value.to_string() }
}

/// Adds `matchLabelKeys` or `mismatchLabelKeys`, unless the API server already has.
fn add_own_values(
    selector: &mut Vec<Requirement>,
    own: &Labels,
    keys: Option<&[String]>,
    operator: Operator,
) {
    for key in keys.unwrap_or_default() {
        let added = own.get(key.as_str()).map(|value| Requirement::new(key, operator, [value]));
        selector.extend(added.filter(|added| !selector.contains(added)));
    }
}

fn pod_term(
    namespace: &str,
    own: &Labels,
    term: &core::PodAffinityTerm,
    weight: Option<i32>,
) -> Converted<PodTerm> {
    let mut labels = label_selector(term.label_selector.as_ref())?;
    add_own_values(&mut labels, own, term.match_label_keys.as_deref(), Operator::In);
    add_own_values(&mut labels, own, term.mismatch_label_keys.as_deref(), Operator::NotIn);
    let namespace_labels = term.namespace_selector.as_ref().map(|it| label_selector(Some(it))).transpose()?;
    let mut namespaces: Vec<SmolStr> = term.namespaces.iter().flatten().map(SmolStr::new).collect();
    if namespaces.is_empty() && namespace_labels.is_none() {
        namespaces.push(namespace.into());
    }
    let pods = PodSelector { labels, namespaces, namespace_labels };
    Ok(PodTerm { key: SmolStr::new(&term.topology_key), pods, weight })
}

fn spread(own: &Labels, constraint: &core::TopologySpreadConstraint) -> Converted<Spread> {
    let mut selector = label_selector(constraint.label_selector.as_ref())?;
    add_own_values(&mut selector, own, constraint.match_label_keys.as_deref(), Operator::In);
    if selector.is_empty() {
        // Unlike everywhere else, kube-scheduler counts no pod for an empty selector here.
        selector.push(never());
    }
    let positive = |field, number: i32| {
        u32::try_from(number).ok().filter(|number| *number > 0).ok_or_else(|| invalid(field, number))
    };
    let honors = |policy: Option<&str>, default| match policy {
        None => Ok(default),
        Some("Honor") => Ok(true),
        Some("Ignore") => Ok(false),
        Some(other) => Err(invalid("node inclusion policy", other)),
    };
    Ok(Spread {
        key: SmolStr::new(&constraint.topology_key),
        selector,
        max_skew: positive("maxSkew", constraint.max_skew)?,
        min_domains: positive("minDomains", constraint.min_domains.unwrap_or(1))?,
        required: match constraint.when_unsatisfiable.as_str() {
            "DoNotSchedule" => true,
            "ScheduleAnyway" => false,
            other => return Err(invalid("whenUnsatisfiable", other)),
        },
        honors_node_affinity: honors(constraint.node_affinity_policy.as_deref(), true)?,
        honors_taints: honors(constraint.node_taints_policy.as_deref(), false)?,
    })
}

fn toleration(toleration: &core::Toleration) -> Converted<Toleration> {
    let value = match toleration.operator.as_deref().unwrap_or_default() {
        "Exists" => None,
        // The numeric operators, which are behind a feature gate, are honoured for no value.
        "Gt" | "Lt" => Some(SmolStr::new_static(" ")),
        "" | "Equal" => Some(toleration.value.as_deref().unwrap_or_default().into()),
        other => return Err(invalid("toleration operator", other)),
    };
    let effect = toleration.effect.as_deref().filter(|effect| !effect.is_empty());
    let effect = effect.map(|name| TaintEffect::from_name(name).ok_or_else(|| invalid("taint effect", name)));
    let key = toleration.key.as_deref().unwrap_or_default().into();
    Ok(Toleration { key, value, effect: effect.transpose()? })
}

fn host_ports(spec: &core::PodSpec) -> Vec<HostPort> {
    let sidecars = spec.init_containers.iter().flatten().filter(|container| is_sidecar(container));
    let ports = spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter().flatten());
    let convert = |port: &core::ContainerPort| {
        // On the host's network, the API server defaults the host port to the container's.
        let implied = (spec.host_network == Some(true)).then_some(port.container_port);
        Some(HostPort {
            protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
            port: port.host_port.filter(|port| *port > 0).or(implied)?,
            address: port.host_ip.as_deref().filter(|ip| !["", "0.0.0.0"].contains(ip)).map(SmolStr::new),
        })
    };
    ports.filter_map(convert).collect()
}
