//! Ways in which autoscalers have misjudged sizes, volumes and spread in production.

use super::*;

const ZONE: &str = "topology.kubernetes.io/zone";

fn spread(app: &str) -> Value {
    json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": app}}}])
}

fn requiring(terms: &[Value]) -> Value {
    let terms: Vec<_> = terms.iter().map(|term| json!({"matchExpressions": [term]})).collect();
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}

fn term(key: &str, operator: &str, value: &str) -> Value {
    json!({"key": key, "operator": operator, "values": [value]})
}

fn bound_volume(claim: &str, zone: &str) -> [Value; 2] {
    let affinity =
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [term(ZONE, "In", zone)]}]}});
    [
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": {"volumeName": claim}}),
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": {"nodeAffinity": affinity}}),
    ]
}

fn stateful_set(name: &str, replicas: u32, cpu: &str, more: Value) -> Value {
    let mut set = workload("StatefulSet", name, replicas, cpu, more);
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {}}]);
    set
}

fn spare_node(name: &str, labels: Value) -> Value {
    let allocatable = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}})
}

#[test]
fn two_gpu_pods_get_two_small_nodes_and_not_one_big_box() {
    let world = "instanceTypes:
      - {name: g1.small, vcpus: 4, memoryMiB: 16384, price: 1.2, gpu: {count: 1}}
      - {name: g1.big, vcpus: 48, memoryMiB: 196608, price: 5.7, gpu: {count: 4}}";
    let gpu = json!({"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": 1}}}]});
    let plan =
        in_world(world, &["plan", "-o", "json"], &stream(POOL, &[deployment("train", 2, "1", gpu)])).json(0);
    assert_eq!(each(&plan["nodes"], "instanceType"), ["g1.small", "g1.small"]);
    assert_eq!(plan["costPerHour"], 2.4);
}

#[test]
fn each_type_is_charged_only_for_the_daemon_that_would_run_on_it() {
    let agent = |name, cpu, operator, bound| {
        let affinity = requiring(&[term("karpenter.k8s.aws/instance-cpu", operator, bound)]);
        workload("DaemonSet", name, 0, cpu, json!({"affinity": affinity}))
    };
    for (cpu, expected) in [("3", "m5.xlarge"), ("14", "m5.8xlarge")] {
        let objects = [
            agent("small", "200m", "Lt", "9"),
            agent("large", "3", "Gt", "8"),
            deployment("app", 1, cpu, json!({})),
        ];
        assert_eq!(each(&plan(&objects).json(0)["nodes"], "instanceType"), [expected]);
    }
}

#[test]
fn a_gpu_node_that_is_still_starting_is_not_launched_twice() {
    let warming = json!([{"key": "gpu/warming", "effect": "NoSchedule"}]);
    let pool = pool("default", json!({"template": {"spec": {"startupTaints": warming}}}));
    let labels = json!({
        "karpenter.sh/nodepool": "default", "karpenter.sh/registered": "true", "karpenter.sh/capacity-type": "on-demand",
        "node.kubernetes.io/instance-type": "g5.xlarge", ZONE: "us-east-1a",
    });
    let mut node = spare_node("warming", labels.clone());
    node["spec"] = json!({"providerID": "aws:///us-east-1a/i-1", "taints": warming});
    let met = |name| json!({"type": name, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let size = json!({"cpu": "4", "memory": "14Gi", "pods": "58", "nvidia.com/gpu": "1"});
    let claim = json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "warming", "labels": labels},
        "spec": pool["spec"]["template"]["spec"],
        "status": {"providerID": "aws:///us-east-1a/i-1", "capacity": size, "allocatable": size, "conditions": [met("Launched"), met("Registered")]},
    });
    let gpu = json!({"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": 1}}}]});
    let objects = [pool, node, claim, workload("Job", "train", 1, "1", gpu)];
    let plan = in_world("catalog: [g5.xlarge]", &["plan", "-o", "json"], &stream(POOL, &objects)).json(0);
    assert_eq!(plan["nodes"], json!([]));
    assert_eq!(each(&plan["placements"], "node"), ["warming"]);
    assert_eq!(plan["consolidation"]["moves"], json!([]));
}

#[test]
fn a_volumes_zone_applies_to_every_alternative_affinity() {
    let affinity = requiring(&[term("team", "In", "other"), term("kubernetes.io/os", "In", "linux")]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let mut objects = bound_volume("data", "us-east-1b").to_vec();
    objects.push(spare_node("roomy", json!({ZONE: "us-east-1a", "kubernetes.io/os": "linux"})));
    objects.push(deployment("db", 1, "1", json!({"affinity": affinity, "volumes": volumes})));
    let plan = plan(&objects).json(0);
    assert_eq!(each(&plan["nodes"], "zone"), ["us-east-1b"]);
    assert_eq!(plan["placements"], json!([]));
}

#[test]
fn a_stateful_set_returns_to_its_volumes() {
    let zones = ["us-east-1a", "us-east-1a", "us-east-1b", "us-east-1b", "us-east-1c"];
    let mut objects: Vec<_> =
        (0..5).flat_map(|index| bound_volume(&format!("data-db-{index}"), zones[index])).collect();
    objects.push(stateful_set("db", 5, "1", json!({"topologySpreadConstraints": spread("db")})));
    let plan = plan(&objects).json(0);
    for (index, zone) in zones.into_iter().enumerate() {
        let pod = json!(format!("default/db-{index}"));
        let node = plan["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["pods"].as_array().unwrap().contains(&pod));
        assert_eq!(node.unwrap()["zone"], zone);
    }
}

#[test]
fn a_node_at_its_attach_limit_takes_no_more_pods() {
    let mut objects = vec![stateful_set("db", 20, "10m", json!({}))];
    for name in ["a", "b", "c"] {
        let drivers = json!([{"name": "ebs.csi.aws.com", "nodeID": name, "allocatable": {"count": 5}}]);
        objects.push(spare_node(name, json!({ZONE: "us-east-1a"})));
        objects.push(json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}));
    }
    let plan = plan(&objects).json(0);
    assert!(
        plan["placements"].as_array().unwrap().iter().all(|node| node["pods"].as_array().unwrap().len() == 5)
    );
    assert_eq!(each(&plan["nodes"], "pods").len(), 5);
}

#[test]
fn the_zones_of_an_unrelated_pool_change_nothing() {
    let world = "catalog: [c5.large]\nzones: [us-east-1a, us-east-1b, us-east-1c, us-east-1d, us-east-1e, us-east-1f]";
    let three = ["us-east-1a", "us-east-1b", "us-east-1c"];
    let x = pool(
        "x",
        json!({"template": {"spec": {"requirements": [{"key": ZONE, "operator": "In", "values": three}]}}}),
    );
    let pods =
        json!({"nodeSelector": {"karpenter.sh/nodepool": "x"}, "topologySpreadConstraints": spread("web")});
    let class_alone = POOL.split_once("---\n").unwrap().1;
    for others in [class_alone, POOL] {
        let input = stream(others, &[x.clone(), deployment("web", 9, "1500m", pods.clone())]);
        let plan = in_world(world, &["plan", "-o", "json"], &input).json(0);
        assert_eq!(each(&plan["nodes"], "zone"), three.map(|zone| [zone; 3]).concat());
    }
}
