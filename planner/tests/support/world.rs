//! kube-scheduler's filters and scores, written plainly and slowly.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_planner::{NODE_NAME_FIELD, Node, NodeTerm, Pod, PodSelector, PodShape, PodTerm, Snapshot, Spread};
use tenon_provider_api::resources::{CPU, MEMORY, PODS};
use tenon_provider_api::{Requirement, Resources, SmolStr, TaintEffect};

#[derive(Clone)]
pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    pub nodes: Vec<Node>,
    used: Vec<Resources>,
}

/// What the filters need to know of the whole cluster, for one pod.
struct Survey<'p> {
    /// Each spread's count by domain.
    spreads: Vec<(&'p Spread, BTreeMap<SmolStr, u32>)>,
    /// Pairs of a key and a value.
    attracted: BTreeSet<(SmolStr, SmolStr)>,
    repelled: BTreeSet<(SmolStr, SmolStr)>,
}

fn required(terms: &[PodTerm]) -> impl Iterator<Item = &PodTerm> + Clone {
    terms.iter().filter(|term| term.weight.is_none())
}

impl<'a> World<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut world = Self { snapshot, nodes: Vec::new(), used: Vec::new() };
        snapshot.nodes.iter().for_each(|node| _ = world.add(Node::clone(node)));
        world
    }

    /// Adds a node with its pods, and any daemon pods that it lacks.
    pub fn add(&mut self, mut node: Node) -> usize {
        let mut pods = std::mem::take(&mut node.pods);
        for daemon in &self.snapshot.daemons {
            let present = pods.iter().any(|pod| pod.shape.daemon_set == daemon.daemon_set);
            if !present && self.selects(daemon, &node) && tolerates(daemon, &node) {
                pods.push(Pod::new("daemon", Arc::clone(daemon)));
            }
        }
        self.nodes.push(node);
        self.used.push(Resources::new());
        pods.into_iter().for_each(|pod| self.bind(pod, self.nodes.len() - 1));
        self.nodes.len() - 1
    }

    /// Removes a node, and returns its pods other than daemon pods.
    pub fn remove(&mut self, name: &str) -> Vec<Pod> {
        let at = self.position(name);
        self.used.remove(at);
        self.nodes.remove(at).pods.into_iter().filter(|pod| pod.shape.daemon_set.is_none()).collect()
    }

    pub fn position(&self, name: &str) -> usize {
        self.nodes.iter().position(|node| node.name == name).unwrap()
    }

    pub fn bind(&mut self, pod: Pod, node: usize) {
        self.used[node] += &request(&pod);
        self.nodes[node].pods.push(pod);
    }

    pub fn unbind(&mut self, pod: &Pod, node: usize) {
        self.used[node] -= &request(pod);
        self.nodes[node].pods.retain(|other| other.name != pod.name);
    }

    pub fn used(&self, node: usize) -> &Resources {
        &self.used[node]
    }

    pub fn label<'n>(&self, node: &'n Node, key: &str) -> Option<&'n SmolStr> {
        let alias = self.snapshot.vocabulary.aliases.get(key).map_or(key, SmolStr::as_str);
        node.labels.get(key).or(node.labels.get(alias)).or((key == NODE_NAME_FIELD).then_some(&node.name))
    }

    pub fn meets(&self, node: &Node, term: &[Requirement]) -> bool {
        term.iter().all(|it| it.allows(self.label(node, &it.key).map(SmolStr::as_str)))
    }

    fn meets_any(&self, node: &Node, terms: &[NodeTerm]) -> bool {
        terms.is_empty() || terms.iter().any(|term| self.meets(node, term))
    }

    fn selects(&self, shape: &PodShape, node: &Node) -> bool {
        self.meets(node, &shape.rules.node_selector) && self.meets_any(node, &shape.rules.node_affinity)
    }

    fn matches(&self, selector: &PodSelector, pod: &Pod) -> bool {
        let namespace = &pod.shape.namespace;
        let label = |key: &str| self.snapshot.namespace_labels.get(namespace)?.get(key).map(SmolStr::as_str);
        let by_labels = |labels: &Vec<Requirement>| labels.iter().all(|it| it.allows(label(&it.key)));
        (selector.namespaces.contains(namespace) || selector.namespace_labels.as_ref().is_some_and(by_labels))
            && has_labels(pod, &selector.labels)
    }

    fn survey<'p>(&self, pod: &'p Pod, soft_too: bool) -> Survey<'p> {
        let (shape, rules) = (&pod.shape, &pod.shape.rules);
        let mut survey =
            Survey { spreads: Vec::new(), attracted: BTreeSet::new(), repelled: BTreeSet::new() };
        let hard = || rules.spreads.iter().filter(|spread| spread.required);
        for spread in rules.spreads.iter().filter(|spread| spread.required || soft_too) {
            let mut counts = BTreeMap::new();
            for node in &self.nodes {
                if hard().chain([spread]).all(|it| self.label(node, &it.key).is_some())
                    && (!spread.honors_node_affinity || self.selects(shape, node))
                    && (!spread.honors_taints || tolerates(shape, node))
                {
                    let counted = |it: &&Pod| {
                        !it.terminating
                            && it.shape.namespace == shape.namespace
                            && has_labels(it, &spread.selector)
                    };
                    let domain = self.label(node, &spread.key).unwrap().clone();
                    *counts.entry(domain).or_default() += node.pods.iter().filter(counted).count() as u32;
                }
            }
            survey.spreads.push((spread, counts));
        }
        for node in &self.nodes {
            let domain = |term: &PodTerm| Some((term.key.clone(), self.label(node, &term.key)?.clone()));
            for other in &node.pods {
                if required(&rules.affinities).all(|term| self.matches(&term.pods, other)) {
                    survey.attracted.extend(required(&rules.affinities).filter_map(domain));
                }
                let own = required(&rules.anti_affinities).filter(|term| self.matches(&term.pods, other));
                let theirs =
                    required(&other.shape.rules.anti_affinities).filter(|term| self.matches(&term.pods, pod));
                survey.repelled.extend(own.chain(theirs).filter_map(domain));
            }
        }
        survey
    }

    /// The filters that look at just the one node.
    pub fn check_node(&self, pod: &Pod, at: usize) -> Result<(), &'static str> {
        let (node, shape) = (&self.nodes[at], &pod.shape);
        let check = |holds: bool, filter| if holds { Ok(()) } else { Err(filter) };
        let fits = |(name, amount): (&SmolStr, i64)| {
            amount == 0 || self.used[at].get(name) + amount <= node.allocatable.get(name)
        };
        check(!node.closed && request(pod).iter().all(fits), "resources")?;
        check(tolerates(shape, node), "taints")?;
        check(self.selects(shape, node), "node affinity")?;
        let held = || node.pods.iter().flat_map(|other| &other.shape.rules.host_ports);
        check(
            !shape.rules.host_ports.iter().any(|port| held().any(|held| held.conflicts_with(port))),
            "ports",
        )?;
        let Some(volumes) = &pod.volumes else { return Ok(()) };
        check(volumes.topology.iter().all(|terms| self.meets_any(node, terms)), "volume zone")?;
        let all = node
            .pods
            .iter()
            .chain([pod])
            .flat_map(|pod| &pod.volumes)
            .flat_map(|volumes| &volumes.attachments);
        let all: BTreeSet<_> = all.collect();
        let within = |driver: &SmolStr| {
            node.attach_limits
                .get(driver)
                .is_none_or(|most| all.iter().filter(|it| it.driver == *driver).count() <= *most as usize)
        };
        check(volumes.attachments.iter().all(|it| within(&it.driver)), "attach limit")
    }

    fn check_topology(&self, pod: &Pod, at: usize, survey: &Survey) -> Result<(), &'static str> {
        let node = &self.nodes[at];
        for (spread, counts) in survey.spreads.iter().filter(|(spread, _)| spread.required) {
            let count =
                self.label(node, &spread.key).and_then(|domain| counts.get(domain)).ok_or("spread key")?;
            let least =
                if counts.len() < spread.min_domains as usize { 0 } else { *counts.values().min().unwrap() };
            if count + u32::from(has_labels(pod, &spread.selector)) > least + spread.max_skew {
                return Err("spread");
            }
        }
        let terms = required(&pod.shape.rules.affinities);
        let goes_first =
            survey.attracted.is_empty() && terms.clone().all(|term| self.matches(&term.pods, pod));
        for term in terms {
            let domain = self.label(node, &term.key).ok_or("affinity key")?;
            if !goes_first && !survey.attracted.contains(&(term.key.clone(), domain.clone())) {
                return Err("affinity");
            }
        }
        match survey.repelled.iter().any(|(key, value)| self.label(node, key) == Some(value)) {
            true => Err("anti-affinity"),
            false => Ok(()),
        }
    }

    /// The filter that would keep a pod off a node.
    pub fn check(&self, pod: &Pod, at: usize) -> Result<(), &'static str> {
        self.check_node(pod, at)?;
        self.check_topology(pod, at, &self.survey(pod, false))
    }

    /// The node that the default profile would pick: the least allocated and best balanced, and the
    /// one with fewest of the pod's siblings.
    pub fn choose(&self, pod: &Pod) -> Option<usize> {
        let survey = self.survey(pod, true);
        let feasible =
            |at: &usize| self.check_node(pod, *at).is_ok() && self.check_topology(pod, *at, &survey).is_ok();
        let feasible: Vec<usize> = (0..self.nodes.len()).filter(feasible).collect();
        let crowding = |at: usize| self.crowding(pod, at, &survey);
        let crowdings: Vec<f64> = feasible.iter().map(|at| crowding(*at)).collect();
        let (least, most) =
            crowdings.iter().fold((f64::MAX, 0.0_f64), |(least, most), it| (least.min(*it), most.max(*it)));
        let score = |(at, crowding): (&usize, &f64)| {
            let node = &self.nodes[*at];
            let used = |name| {
                (self.used[*at].get(name) + pod.shape.requests.get(name)) as f64
                    / node.allocatable.get(name) as f64
            };
            let (cpu, memory) = (used(CPU), used(MEMORY));
            let spread = if most > 0.0 { (most + least - crowding) / most } else { 1.0 };
            let shunned = node.taints.iter().any(|taint| taint.effect == TaintEffect::PreferNoSchedule);
            let score = 2.0 - (cpu + memory) / 2.0 - (cpu - memory).abs() / 2.0
                + 2.0 * spread
                + if shunned { 0.0 } else { 3.0 };
            (score.to_bits(), *at)
        };
        feasible.iter().zip(&crowdings).map(score).max().map(|(_, at)| at)
    }

    /// The raw score of `PodTopologySpread`. A pod with no constraint gets the cluster's defaults.
    fn crowding(&self, pod: &Pod, at: usize, survey: &Survey) -> f64 {
        let weighted = |count: usize, domains: usize, max_skew: u32| {
            count as f64 * ((domains + 2) as f64).ln() + f64::from(max_skew - 1)
        };
        if pod.shape.rules.spreads.is_empty() {
            let siblings =
                |node: &Node| node.pods.iter().filter(|other| Arc::ptr_eq(&other.shape, &pod.shape)).count();
            return weighted(siblings(&self.nodes[at]), self.nodes.len(), 3) + 4.0;
        }
        let soft = survey.spreads.iter().filter(|(spread, _)| !spread.required);
        let count = |spread: &Spread, counts: &BTreeMap<SmolStr, u32>| {
            self.label(&self.nodes[at], &spread.key).and_then(|it| counts.get(it)).copied()
        };
        soft.map(|(spread, counts)| {
            weighted(count(spread, counts).unwrap_or(0) as usize, counts.len(), spread.max_skew)
        })
        .sum()
    }

    /// Binds what it can, retrying while any pod binds. Returns the rest.
    pub fn schedule(&mut self, mut pods: Vec<Pod>) -> Vec<Pod> {
        loop {
            let before = pods.len();
            // Until something binds, the replicas of a pod that has failed fail too.
            let mut failed: Option<Pod> = None;
            pods.retain(|pod| {
                let is_twin =
                    |other: &Pod| Arc::ptr_eq(&other.shape, &pod.shape) && other.volumes == pod.volumes;
                if !failed.as_ref().is_some_and(is_twin) {
                    let bound = self.choose(pod).map(|node| self.bind(pod.clone(), node));
                    failed = bound.is_none().then(|| pod.clone());
                }
                failed.is_some()
            });
            if pods.len() == before {
                return pods;
            }
        }
    }
}

fn request(pod: &Pod) -> Resources {
    let mut request = pod.shape.requests.clone();
    request.set(PODS, 1);
    request
}

fn has_labels(pod: &Pod, selector: &[Requirement]) -> bool {
    selector.iter().all(|it| it.allows(pod.label(&it.key)))
}

fn tolerates(shape: &PodShape, node: &Node) -> bool {
    let mut hard = node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    hard.all(|taint| shape.rules.tolerations.iter().any(|toleration| toleration.tolerates(taint)))
}
