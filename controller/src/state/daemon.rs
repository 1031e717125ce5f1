//! Which DaemonSet a pod belongs to, and where its pods run.

use tenon_planner::PodShape;
use tenon_provider_api::{Labels, Requirement, SmolStr, Taint, TaintEffect};

/// The key of the DaemonSet that makes pods of this shape.
pub fn daemon_key(shape: &PodShape) -> Option<SmolStr> {
    Some(SmolStr::from_iter([shape.namespace.as_str(), "/", shape.daemon_set.as_ref()?]))
}

/// Whether a DaemonSet's pod would run on such a node.
pub fn runs_on(daemon: &PodShape, labels: &Labels, taints: &[Taint]) -> bool {
    let rules = &daemon.rules;
    let holds = |term: &Vec<Requirement>| {
        term.iter().all(|rule| rule.allows(labels.get(&rule.key).map(SmolStr::as_str)))
    };
    let tolerated = |taint: &Taint| {
        taint.effect == TaintEffect::PreferNoSchedule
            || rules.tolerations.iter().any(|held| held.tolerates(taint))
    };
    holds(&rules.node_selector)
        && (rules.node_affinity.is_empty() || rules.node_affinity.iter().any(holds))
        && taints.iter().all(tolerated)
}
