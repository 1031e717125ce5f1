//! Which nodes a pod may use, going by their labels and taints alone.

use tenon_provider_api::{Requirement, SmolStr, Taint, TaintEffect, labels};

use crate::{NODE_NAME_FIELD, Node, NodeTerm, Rules, Spread, Toleration, Vocabulary};

/// The default reaches every node.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Reach<'a> {
    pub selector: &'a [Requirement],
    /// Alternatives, unless there are none.
    pub terms: &'a [NodeTerm],
    pub preferred: Option<&'a NodeTerm>,
    /// For each volume, its alternatives.
    pub volumes: &'a [Vec<NodeTerm>],
    /// Topology keys that the node must have.
    pub labels: Vec<&'a str>,
    /// `None` disregards taints.
    pub tolerations: Option<&'a [Toleration]>,
    pub avoids_soft_taints: bool,
    /// Daemons that must run on the node.
    pub with_daemons: Vec<usize>,
    /// Daemons that must not run on a new node. On an existing one, its pods are counted instead.
    pub without_daemons: Vec<usize>,
}

impl<'a> Reach<'a> {
    pub fn of(rules: &'a Rules) -> Self {
        Self {
            selector: &rules.node_selector,
            terms: &rules.node_affinity,
            tolerations: Some(&rules.tolerations),
            ..Self::default()
        }
    }

    /// The nodes whose pods count for `spread`, which is one of `rules`.
    pub fn counted_by(rules: &'a Rules, spread: &'a Spread) -> Self {
        let mut nodes = if spread.honors_node_affinity { Self::of(rules) } else { Self::default() };
        nodes.tolerations = spread.honors_taints.then_some(&rules.tolerations);
        let hard = rules.spreads.iter().filter(|spread| spread.required);
        hard.chain([spread]).for_each(|spread| nodes.needs_label(&spread.key));
        nodes
    }

    pub fn needs_label(&mut self, key: &'a str) {
        if key != labels::HOSTNAME && !self.labels.contains(&key) {
            self.labels.push(key);
        }
    }

    pub fn term_count(&self) -> usize {
        self.terms.len().max(1)
    }

    /// All that one alternative requires, volumes aside.
    pub fn requirements(&self, term: usize) -> impl Iterator<Item = &'a Requirement> + Clone {
        self.selector.iter().chain(self.terms.get(term).into_iter().chain(self.preferred).flatten())
    }

    pub fn untolerated<'t>(&self, taints: &'t [Taint]) -> Option<&'t Taint> {
        let tolerations = self.tolerations?;
        taints.iter().find(|taint| {
            (self.avoids_soft_taints || taint.effect != TaintEffect::PreferNoSchedule)
                && !tolerations.iter().any(|toleration| toleration.tolerates(taint))
        })
    }

    /// Whether it reaches `node`, daemons aside.
    pub fn admits(&self, node: &Node, vocabulary: &Vocabulary) -> bool {
        let holds =
            |requirement: &Requirement| requirement.allows(label_of(node, &requirement.key, vocabulary));
        self.untolerated(&node.taints).is_none()
            && (0..self.term_count()).any(|term| self.requirements(term).all(holds))
            && self.volumes.iter().all(|terms| terms.iter().any(|term| term.iter().all(holds)))
            && self.labels.iter().all(|key| label_of(node, key, vocabulary).is_some())
    }
}

/// A node's label. One that is still starting may have it only under its well-known name.
pub(crate) fn label_of<'n>(node: &'n Node, key: &str, vocabulary: &Vocabulary) -> Option<&'n str> {
    let label = node.labels.get(key).or_else(|| node.labels.get(vocabulary.aliases.get(key)?));
    label.map(SmolStr::as_str).or(match key {
        NODE_NAME_FIELD | labels::HOSTNAME => Some(&node.name),
        labels::REGISTERED | labels::INITIALIZED if node.starting => Some("true"),
        _ => None,
    })
}
