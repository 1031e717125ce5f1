//! Plans for what `kubectl get -o json` prints of a running cluster.

use super::*;

fn stored(mut object: Value) -> Value {
    let identity = json!({"resourceVersion": "7", "uid": object["metadata"]["name"], "creationTimestamp": "2026-01-01T00:00:00Z"});
    json_patch::merge(&mut object["metadata"], &identity);
    object
}

/// An m5.4xlarge of the default pool, at $0.768 an hour.
pub fn node(name: &str, zone: &str) -> Value {
    let labels = json!({
        "karpenter.sh/nodepool": "default", "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true", "karpenter.k8s.aws/ec2nodeclass": "default",
        "node.kubernetes.io/instance-type": "m5.4xlarge", "topology.kubernetes.io/zone": zone, "kubernetes.io/hostname": name,
    });
    let size = json!({"cpu": "15890m", "memory": "57000Mi", "pods": "234"});
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///{zone}/i-{name}")},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn pod(name: &str, node: &str) -> Value {
    let mut pod = workload("Pod", name, 1, "1", json!({"nodeName": node}));
    pod["metadata"]["labels"] = json!({"app": "web", "pod-template-hash": "5d4f"});
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d4f", "uid": "1"}]);
    pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    pod
}

fn dump(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items.into_iter().map(stored).collect::<Vec<_>>()})
}

/// Three large nodes, each with one small pod of the Deployment `web`.
fn wasteful() -> Vec<Value> {
    let mut items = vec![deployment("web", 3, "1", json!({}))];
    items.extend(
        ["a", "b", "c"].iter().flat_map(|name| [node(name, "us-east-1a"), pod(&format!("web-{name}"), name)]),
    );
    items
}

#[test]
fn a_dump_shows_the_moves_and_what_they_save() {
    let plan = plan(&[dump(wasteful())]).json(0);
    assert_eq!((&plan["nodes"], &plan["placements"]), (&json!([]), &json!([])), "running pods need nothing");
    let consolidation = &plan["consolidation"];
    let (before, saving) =
        (consolidation["costPerHour"].as_f64().unwrap(), consolidation["savingPerHour"].as_f64().unwrap());
    // Three m5.4xlarge become one m5.xlarge. Each node's disk adds a fifth of a cent.
    assert!((before - 3.0 * 0.768).abs() < 0.01 && (before - saving - 0.192).abs() < 0.01, "{consolidation}");
    assert!((consolidation["savingPerMonth"].as_f64().unwrap() - saving * 730.0).abs() < 0.01);

    let table = in_world(M5, &["plan"], &stream(POOL, &[dump(wasteful())])).stdout;
    assert!(table.contains("Consolidation would save $1,54"), "{table}");
}

#[test]
fn a_protected_pod_keeps_its_node() {
    let mut items = wasteful();
    items[2]["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    let plan = plan(&[dump(items)]).json(0);
    let stays = &plan["consolidation"]["stays"];
    assert_eq!(each(stays, "node"), ["a"]);
    assert!(each(stays, "message")[0].contains("default/web-a"), "{stays}");
}

#[test]
fn a_manifest_after_a_dump_asks_only_for_the_pods_that_it_adds() {
    let plan = plan(&[dump(wasteful()), deployment("web", 5, "1", json!({}))]).json(0);
    assert_eq!(each(&plan["placements"], "pods"), ["default/web-0", "default/web-1"]);
}

#[test]
fn pods_without_their_nodes_are_planned_afresh() {
    let mut finished = pod("done", "a");
    finished["status"]["phase"] = "Succeeded".into();
    let plan = plan(&[dump([pod("web-a", "a"), pod("web-b", "b"), finished])]).json(0);
    assert_eq!(each(&plan["nodes"], "pods"), ["default/web-a", "default/web-b"]);
}

#[test]
fn a_volume_that_the_dump_lacks_keeps_its_pod_in_its_zone() {
    let mut database = pod("db", "a");
    database["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let plan = plan(&[dump([node("a", "us-east-1c"), database])]).json(0);
    assert_eq!(each(&plan["consolidation"]["moves"][0]["launch"], "zone"), ["us-east-1c"]);
    assert!(plan["notes"].to_string().contains("default/data"));
}
