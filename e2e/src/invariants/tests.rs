//! Each invariant is shown a history that breaks it, and the nearest one that does not.

use serde_json::{Value, json};

use super::*;
use crate::observe::{Cluster, DISRUPTED_TAINT, Kind, Object};
use crate::scenario::Labels;

/// A history under construction. Each write comes a minute after the last, from 1970-01-01T00:00Z on.
struct History {
    evidence: Evidence,
    objects: std::collections::BTreeMap<String, Value>,
    at: f64,
}

impl History {
    /// A pool with this spec, and nodes `n0`, `n1` and so on, each with its claim and instance.
    fn new(pool: Value, nodes: usize) -> Self {
        let mut history = Self { evidence: Evidence::default(), objects: Default::default(), at: 0.0 };
        history.write("NodePool/default", json!({"spec": pool}));
        (0..nodes).for_each(|index| history.add_node(&format!("n{index}")));
        history
    }

    fn add_node(&mut self, name: &str) {
        let holds = |kind: &str| json!({"type": kind, "status": "True"});
        self.write(&format!("NodeClaim/{name}"), json!({}));
        self.launch(name);
        let status =
            json!({"providerID": name, "capacity": {"memory": "8Gi"}, "conditions": [holds("Initialized")]});
        self.write(&format!("NodeClaim/{name}"), json!({"status": status}));
        let node = json!({"spec": {"providerID": name}, "status": {"conditions": [holds("Ready")]}});
        self.write(&format!("Node/{name}"), node);
    }

    fn launch(&mut self, name: &str) -> &mut Machine {
        let (id, provider_id, pool) =
            (format!("instance/{name}"), name.to_owned(), Some("default".to_owned()));
        let machine =
            Machine { id, provider_id, pool, owned: true, vcpus: 2, launched: self.at, ..Machine::default() };
        self.evidence.machines.push(machine);
        self.evidence.machines.last_mut().unwrap()
    }

    fn write(&mut self, id: &str, patch: Value) {
        let (kind_name, name) = id.split_once('/').unwrap();
        let kind = match kind_name {
            "Pod" => Kind::Pod,
            "Node" => Kind::Node,
            "NodeClaim" => Kind::Claim,
            "NodePool" => Kind::Pool,
            _ => Kind::DisruptionBudget,
        };
        self.at += 60.0;
        let metadata = json!({
            "name": name,
            "uid": id,
            "creationTimestamp": self.evidence.time(self.at),
            "labels": {"karpenter.sh/nodepool": "default"},
        });
        let value = self.objects.entry(id.to_owned()).or_insert(json!({"metadata": metadata}));
        json_patch::merge(value, &patch);
        let object = Object::new(kind, kind_name, serde_json::from_value(value.clone()).unwrap()).into();
        self.evidence.changes.push(Change { at: self.at, version: 0, object, gone: false });
    }

    fn taint(&mut self, node: &str) {
        self.write(&format!("Node/{node}"), json!({"spec": {"taints": [{"key": DISRUPTED_TAINT}]}}));
    }

    fn delete(&mut self, id: &str) {
        self.write(id, json!({"metadata": {"deletionTimestamp": "1970-01-02T00:00:00Z"}}));
    }

    fn remove(&mut self, id: &str) {
        self.write(id, json!({}));
        self.evidence.changes.last_mut().unwrap().gone = true;
    }

    fn add_pod(&mut self, metadata: Value) {
        self.write(
            "Pod/app",
            json!({"metadata": metadata, "spec": {"nodeName": "n0"}, "status": {"phase": "Running"}}),
        );
    }

    fn evict_pod(&mut self) {
        let target = json!({"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"});
        self.write("Pod/app", json!({"status": {"conditions": [target]}}));
        self.delete("Pod/app");
    }

    fn broken(&self) -> Vec<Invariant> {
        self.evidence.findings().into_iter().map(|finding| finding.invariant).dedup().collect()
    }

    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::default();
        for change in &self.evidence.changes {
            cluster.apply(change);
        }
        cluster
    }

    fn orphans(&self, templates: &[(String, Labels)]) -> Vec<String> {
        let found = orphans(&self.cluster(), Some(&self.evidence.machines), templates, 0.0);
        found.into_iter().map(|finding| finding.detail).collect()
    }
}

fn budgets(budgets: Value) -> Value {
    json!({"disruption": {"budgets": budgets}})
}

fn protected() -> Value {
    json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}})
}

#[test]
fn a_second_instance_for_a_claim_is_found_with_or_without_its_tag() {
    for tag in [Some("n0".to_owned()), None] {
        let mut history = History::new(json!({}), 2);
        assert_eq!(history.broken(), []);
        history.launch("spare").claim = tag;
        assert_eq!(history.broken(), [Invariant::OneInstancePerClaim]);
    }
}

#[test]
fn an_instance_whose_claim_was_deleted_before_it_recorded_one_is_no_double() {
    let mut history = History::new(json!({}), 1);
    history.write("NodeClaim/short-lived", json!({}));
    history.launch("unrecorded");
    history.remove("NodeClaim/short-lived");
    assert_eq!(history.broken(), []);
    assert_eq!(history.orphans(&[]), ["instance/unrecorded has no claim"]);
    history.launch("another");
    assert_eq!(history.broken(), [Invariant::OneInstancePerClaim]);
}

#[test]
fn only_the_cloud_may_end_somebody_elses_instance() {
    for (ended_by_client, broken) in [(false, vec![]), (true, vec![Invariant::OnlyOwnedTerminated])] {
        let mut history = History::new(json!({}), 0);
        let machine = history.launch("database");
        (machine.owned, machine.ended, machine.ended_by_client) = (false, Some(90.0), ended_by_client);
        assert_eq!(history.broken(), broken);
    }
}

#[test]
fn every_kind_of_limit_bites_at_the_first_node_too_many() {
    for limits in [json!({"nodes": 2}), json!({"cpu": "5"}), json!({"memory": "16Gi"})] {
        let mut history = History::new(json!({"limits": limits}), 2);
        assert_eq!(history.broken(), [], "{limits}");
        history.add_node("extra");
        assert_eq!(history.broken(), [Invariant::PoolLimits], "{limits}");
    }
}

#[test]
fn a_replacement_or_a_lowered_limit_breaks_no_limit() {
    let mut history = History::new(json!({"limits": {"nodes": 2}}), 2);
    history.taint("n0");
    history.add_node("replacement");
    history.write("NodePool/default", json!({"spec": {"limits": {"nodes": 1}}}));
    history.write("NodeClaim/n1", json!({"metadata": {"labels": {"touched": "yes"}}}));
    assert_eq!(history.broken(), []);
}

#[test]
fn a_budget_bites_at_the_first_node_too_many() {
    let cases = [
        (json!({}), 11, 2),
        (budgets(json!([{"nodes": "10%"}])), 10, 1),
        (budgets(json!([{"nodes": "50%"}, {"nodes": "2"}])), 10, 2),
        (budgets(json!([{"nodes": "3"}, {"nodes": "0", "schedule": "0 9 * * *", "duration": "8h"}])), 5, 3),
        (budgets(json!([{"nodes": "3"}, {"nodes": "0", "schedule": "@daily", "duration": "8h"}])), 5, 0),
        (budgets(json!([{"nodes": "3"}, {"nodes": "0", "reasons": ["Drifted"]}])), 5, 3),
    ];
    for (pool, nodes, allowed) in cases {
        let mut history = History::new(pool.clone(), nodes);
        (0..allowed).for_each(|index| history.taint(&format!("n{index}")));
        assert_eq!(history.broken(), [], "{pool}");
        history.delete(&format!("NodeClaim/n{allowed}"));
        assert_eq!(history.broken(), [Invariant::DisruptionBudgets], "{pool}");
    }
}

#[test]
fn a_budget_for_one_reason_binds_that_reason() {
    let mut history = History::new(budgets(json!([{"nodes": "0", "reasons": ["Drifted"]}])), 1);
    let stated = json!({"type": "DisruptionReason", "status": "True", "reason": "Drifted"});
    let conditions = json!([{"type": "Initialized", "status": "True"}, stated]);
    history.write("NodeClaim/n0", json!({"status": {"conditions": conditions}}));
    history.delete("NodeClaim/n0");
    assert_eq!(history.broken(), [Invariant::DisruptionBudgets]);
}

#[test]
fn a_node_that_has_gone_or_been_spared_frees_its_place_in_the_budget() {
    let mut history = History::new(budgets(json!([{"nodes": "1"}])), 3);
    history.taint("n0");
    history.write("Node/n0", json!({"spec": {"taints": []}}));
    history.delete("NodeClaim/n1");
    history.remove("Node/n1");
    history.taint("n2");
    assert_eq!(history.broken(), []);
}

#[test]
fn a_node_that_goes_for_a_cause_is_outside_the_budget() {
    let causes: [fn(&mut History); 5] = [
        |history| history.evidence.meddling.deleted.push((0.0, "nodeclaim/n0".into())),
        |history| history.write("NodeClaim/n0", json!({"spec": {"expireAfter": "2m"}})),
        |history| history.write("Node/n0", json!({"status": {"conditions": []}})),
        |history| history.evidence.machines[0].warned = Some(history.at),
        |history| history.remove("NodePool/default"),
    ];
    for cause in causes {
        let mut history = History::new(budgets(json!([{"nodes": "0"}])), 1);
        history.add_pod(protected());
        cause(&mut history);
        history.delete("NodeClaim/n0");
        history.evict_pod();
        assert_eq!(history.broken(), []);
    }
}

#[test]
fn a_protected_pod_may_be_neither_evicted_nor_deleted_nor_run_over() {
    let fates: [fn(&mut History); 3] =
        [History::evict_pod, |history| history.delete("Pod/app"), |history| history.remove("Node/n0")];
    for fate in fates {
        let mut history = History::new(json!({}), 1);
        history.add_pod(protected());
        history.delete("NodeClaim/n0");
        assert_eq!(history.broken(), []);
        fate(&mut history);
        assert_eq!(history.broken(), [Invariant::DoNotDisrupt]);
    }
}

#[test]
fn a_protected_node_may_not_be_removed() {
    let mut history = History::new(json!({}), 1);
    history.write("Node/n0", json!({"metadata": protected()}));
    history.delete("NodeClaim/n0");
    assert_eq!(history.broken(), [Invariant::DoNotDisrupt]);
}

#[test]
fn a_pod_under_a_disruption_budget_must_go_by_eviction() {
    let delete: fn(&mut History) = |history| history.delete("Pod/app");
    let cases = [
        (json!({}), delete, vec![Invariant::PodDisruptionBudgets]),
        (json!({}), |history| history.remove("Node/n0"), vec![Invariant::PodDisruptionBudgets]),
        (json!({}), History::evict_pod, vec![]),
        (json!({"matchLabels": {"app": "other"}}), delete, vec![]),
        (Value::Null, delete, vec![]),
    ];
    for (selector, fate, broken) in cases {
        let mut history = History::new(json!({}), 1);
        history.write("PodDisruptionBudget/all", json!({"spec": {"selector": selector}}));
        history.add_pod(json!({}));
        history.delete("NodeClaim/n0");
        fate(&mut history);
        assert_eq!(history.broken(), broken, "{selector}");
    }
}

#[test]
fn every_kind_of_orphan_is_named() {
    let mut history = History::new(json!({}), 3);
    assert!(history.orphans(&[]).is_empty());
    history.remove("NodeClaim/n0");
    history.evidence.machines[1].ended = Some(1.0);
    history.remove("Node/n2");
    let template =
        ("old".to_owned(), Labels::from([("example.com/nodeclass".to_owned(), "gone".to_owned())]));
    assert_eq!(
        history.orphans(&[template]),
        [
            "instance/n0 has no claim",
            "node/n0 has no claim",
            "nodeclaim/n1 has no live instance",
            "nodeclaim/n2 has no node",
            "launchtemplate/old has no node class",
        ]
    );
}

#[test]
fn a_pending_pod_is_a_breach_unless_it_is_declared_unschedulable() {
    let mut history = History::new(json!({}), 0);
    history.write("Pod/big", json!({"metadata": {"labels": {"app": "big"}}}));
    let declared = |app: &str| [Labels::from([("app".to_owned(), app.to_owned())])];
    assert_eq!(waiting_pods(&history.cluster(), &declared("other"), 0.0).len(), 1);
    assert_eq!(waiting_pods(&history.cluster(), &declared("big"), 0.0), []);
}

#[test]
fn a_busy_node_may_be_terminated_only_once_it_is_drained_or_past_a_deadline() {
    let deadline =
        json!({"metadata": {"annotations": {"karpenter.sh/nodeclaim-termination-timestamp": "x"}}});
    for (is_evicted, claim, broken) in [
        (false, json!({}), vec![Invariant::DrainedFirst]),
        (true, json!({}), vec![]),
        (false, deadline, vec![]),
    ] {
        let mut history = History::new(json!({}), 1);
        history.add_pod(json!({}));
        history.write("NodeClaim/n0", claim);
        if is_evicted {
            history.evict_pod();
        }
        let machine = &mut history.evidence.machines[0];
        (machine.ended, machine.ended_by_client) = (Some(history.at + 1.0), true);
        assert_eq!(history.broken(), broken);
    }
}

#[test]
fn a_deletion_that_is_seen_late_counts_if_it_was_written_before_the_termination() {
    let terminating = json!({"status": {"conditions": [{"type": "InstanceTerminating", "status": "True"}]}});
    for (is_first, broken) in [(true, vec![]), (false, vec![Invariant::DrainedFirst])] {
        let mut history = History::new(json!({}), 1);
        history.add_pod(json!({}));
        let machine = &mut history.evidence.machines[0];
        (machine.ended, machine.ended_by_client) = (Some(history.at + 30.0), true);
        if !is_first {
            history.write("NodeClaim/n0", terminating.clone());
        }
        history.delete("Pod/app");
        history.write("NodeClaim/n0", terminating.clone());
        assert_eq!(history.broken(), broken);
    }
}

#[test]
fn a_node_that_never_initialized_goes_by_choice_if_it_runs_a_pod() {
    for (has_pod, broken) in [(false, vec![]), (true, vec![Invariant::DisruptionBudgets])] {
        let mut history = History::new(budgets(json!([{"nodes": "0"}])), 1);
        history.write("NodeClaim/n0", json!({"status": {"conditions": []}}));
        if has_pod {
            history.add_pod(json!({}));
        }
        history.delete("NodeClaim/n0");
        assert_eq!(history.broken(), broken);
    }
}

#[test]
fn effort_is_bounded_once_the_reaction_to_a_step_is_over() {
    let every = |seconds: u32| (0..1200).step_by(seconds as usize).map(f64::from).collect_vec();
    let event = |at| Event {
        at,
        source: crate::record::EventSource::Kubernetes,
        object: "pod/app".into(),
        reason: "FailedScheduling".into(),
        message: String::new(),
        warning: true,
    };
    let is_broken =
        |evidence: Evidence| evidence.findings().iter().any(|it| it.invariant == Invariant::BoundedEffort);
    let calls = |seconds| Evidence { failed_launches: every(seconds), ..Evidence::default() };
    let events =
        |seconds| Evidence { events: every(seconds).into_iter().map(event).collect(), ..Evidence::default() };
    let claims = |seconds| {
        let life = |at: f64| {
            let object: std::sync::Arc<_> =
                Object { kind: Kind::Claim, uid: at.to_string(), ..Object::default() }.into();
            [false, true].map(|gone| Change { at, version: 0, object: object.clone(), gone })
        };
        Evidence { changes: every(seconds).into_iter().flat_map(life).collect(), ..Evidence::default() }
    };
    assert_eq!([calls(12), claims(12), events(30)].map(is_broken), [false; 3]);
    assert_eq!([calls(11), claims(11), events(29)].map(is_broken), [true; 3]);
    let meddling = Meddling { steps: every(240), ..Meddling::default() };
    assert!(!is_broken(Evidence { meddling, ..calls(1) }));
}

/// Nodes `n0` and `n1` in zones of their names, with two CPUs each. Pod `first` is bound to `n0`, which is
/// then reserved, and pod `second` to the given node. Both have `spec`.
fn binding_breaks(spec: Value, node: &str) -> Option<String> {
    let mut history = History::new(json!({}), 2);
    for name in ["n0", "n1"] {
        let labels = json!({"zone": name, "kubernetes.io/hostname": name, "region": "one"});
        let status = json!({"allocatable": {"cpu": "2", "pods": "10"}});
        history.write(&format!("Node/{name}"), json!({"metadata": {"labels": labels}, "status": status}));
    }
    for (pod, node) in [("Pod/first", "n0"), ("Pod/second", node)] {
        history.write(pod, json!({"spec": spec}));
        history.write(pod, json!({"spec": {"nodeName": node}}));
        let taints = json!([{"key": "tenon.sh/reserved", "effect": "NoSchedule"}]);
        ["Node/n0", "Node/n1"]
            .iter()
            .for_each(|node| history.write(node, json!({"spec": {"taints": taints}})));
    }
    for change in history.evidence.changes.iter_mut().filter(|change| change.object.kind == Kind::Pod) {
        let pod = std::sync::Arc::make_mut(&mut change.object);
        pod.shape = Some(crate::observe::Shape::of(&pod.spec, &pod.labels, "").into());
    }
    bindings::broken(&history.evidence).pop().map(|finding| finding.detail)
}

#[test]
fn a_binding_that_breaks_a_rule_or_overfills_its_node_is_found() {
    let term = |key: &str| json!({"topologyKey": key, "labelSelector": {}});
    let required = |kind: &str, key| json!({"affinity": {kind: {crate::pod_spec::REQUIRED: [term(key)]}}});
    let spread = json!({"topologyKey": "zone", "labelSelector": {}, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    for (spec, wrong, right, flaw) in [
        (
            json!({"containers": [{"resources": {"requests": {"cpu": "1500m"}}}]}),
            "n0",
            "n1",
            "too little cpu",
        ),
        (json!({"containers": [{"ports": [{"hostPort": 80}]}]}), "n0", "n1", "host port"),
        (json!({"nodeSelector": {"zone": "n0"}}), "n1", "n0", "node selector"),
        (required("podAntiAffinity", "kubernetes.io/hostname"), "n0", "n1", "anti-affinity"),
        (required("podAntiAffinity", "zone"), "n0", "n1", "anti-affinity"),
        (required("podAffinity", "zone"), "n1", "n0", "its affinity by zone"),
        (json!({"topologySpreadConstraints": [spread]}), "n0", "n1", "spread by zone"),
    ] {
        let found = binding_breaks(spec.clone(), wrong).unwrap_or_default();
        assert!(found.contains(flaw), "{spec}: {found}");
        assert_eq!(binding_breaks(spec, right), None);
    }
}
