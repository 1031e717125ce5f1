use super::*;

#[test]
fn a_plan_has_the_documented_form() {
    let pods = [deployment("web", 3, "500m", json!({})), deployment("big", 1, "500", json!({}))];
    let plan = plan(&pods).json(1);
    let [node] = &plan["nodes"].as_array().unwrap()[..] else { panic!("{plan}") };
    for (field, expected) in [
        ("/nodePool", json!("default")),
        ("/instanceType", json!("m5.large")),
        ("/capacityType", json!("on-demand")),
        ("/pricePerHour", json!(0.096)),
        ("/allocatable/cpu", json!("1930m")),
        ("/allocatable/memory", json!("6903Mi")),
        ("/allocatable/pods", json!("29")),
        ("/pods", json!(["default/web-0", "default/web-1", "default/web-2"])),
    ] {
        assert_eq!(node.pointer(field), Some(&expected), "{field}");
    }
    assert!(node["zone"].as_str().unwrap().starts_with("us-east-1"), "AWS_REGION must not count");
    assert_eq!(plan["costPerHour"], 0.096);
    assert_eq!(each(&plan["unschedulable"], "pod"), ["default/big-0"]);
    assert_eq!(each(&plan["unschedulable"], "reason"), ["TooLarge"]);

    let table = in_world(M5, &["plan"], &stream(POOL, &pods)).stdout;
    for expected in [
        "default/web ×3",
        "1 new node for 3 pods: an estimated $0.0960 an hour, $70.08 a month",
        "big-0: TooLarge",
    ] {
        assert!(table.contains(expected), "{table}");
    }
}

#[test]
fn the_real_catalogue_needs_no_world_and_follows_the_zones_of_the_input() {
    let in_ireland =
        json!({"nodeSelector": {"topology.kubernetes.io/zone": "eu-west-1b", "kubernetes.io/arch": "arm64"}});
    let plan =
        tenon(&["plan", "-f", "-", "-o", "json"], &stream(POOL, &[deployment("web", 1, "1", in_ireland)]))
            .json(0);
    assert_eq!(each(&plan["nodes"], "zone"), ["eu-west-1b"]);
}

#[test]
fn every_kind_of_workload_gets_its_pods() {
    let kinds = [
        "Pod",
        "Deployment",
        "ReplicaSet",
        "StatefulSet",
        "ReplicationController",
        "Job",
        "CronJob",
        "DaemonSet",
    ];
    let mut objects = kinds.map(|kind| workload(kind, &kind.to_lowercase(), 1, "10m", json!({}))).to_vec();
    let mut short_job = workload("Job", "short", 9, "10m", json!({}));
    short_job["spec"]["completions"] = 2.into();
    let mut suspended = workload("CronJob", "suspended", 9, "10m", json!({}));
    suspended["spec"]["suspend"] = true.into();
    let target = json!({"scaleTargetRef": {"kind": "Deployment", "name": "deployment"}, "minReplicas": 2, "maxReplicas": 9});
    objects.extend([
        short_job,
        suspended,
        deployment("idle", 0, "10m", json!({})),
        json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"}, "spec": target}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}),
    ]);
    let plan = plan(&objects).json(0);
    let names = each(&plan["nodes"], "pods").join(" ").replace("default/", "");
    assert_eq!(
        names,
        "cronjob-0 deployment-0 deployment-1 job-0 pod replicaset-0 replicationcontroller-0 short-0 short-1 statefulset-0"
    );
    assert_eq!(plan["nodes"][0]["requests"]["cpu"], "110m", "ten pods and the daemon's");
    assert_eq!(plan["skipped"], json!({"Service": 1}));
}

#[test]
fn admission_changes_what_pods_ask_for() {
    let range = json!({"limits": [{"type": "Container", "default": {"memory": "1Gi", "cpu": "9"}}]});
    let plan = plan(&[
        deployment("web", 1, "1", json!({"runtimeClassName": "vm"})),
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": range}),
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}, "overhead": {"podFixed": {"cpu": "250m"}}}),
    ]);
    let requests = &plan.json(0)["nodes"][0]["requests"];
    assert_eq!((&requests["cpu"], &requests["memory"]), (&json!("1250m"), &json!("1Gi")));
}

#[test]
fn a_folder_of_untidy_files_plans_like_a_clean_stream() {
    let web = include_str!("web.yaml");
    let clean = in_world(M5, &["plan", "-o", "json"], &format!("{POOL}---\n{web}")).json(0);
    let folder = tempfile::tempdir().unwrap();
    let nulls = POOL
        .replace("@latest", "@${ALIAS_VERSION}")
        .replace("      expireAfter: 720h", "      expireAfter: null\n      taints:");
    std::fs::write(folder.path().join("pool.yml"), format!("\u{feff}{}", nulls.replace('\n', "\r\n")))
        .unwrap();
    std::fs::write(folder.path().join("values.yaml"), "replicas: 7").unwrap();
    let helm_output = format!("---\n# Source: chart/templates/empty.yaml\n---\n{web}status:\n");
    assert_eq!(
        in_world(M5, &["plan", "-o", "json", "-f", folder.path().to_str().unwrap()], &helm_output).json(0),
        clean
    );
}

#[test]
fn a_pool_without_its_class_is_not_reported_as_a_lack_of_room() {
    let input =
        stream(&POOL.replace("name: default}", "name: other}"), &[deployment("web", 1, "1", json!({}))]);
    let plan = in_world(M5, &["plan", "-o", "json"], &input).json(1);
    assert_eq!(each(&plan["unschedulable"], "reason"), ["NodePoolNotReady"]);
    assert!(each(&plan["unschedulable"], "message")[0].contains("other"));
}

#[test]
fn static_pools_overlays_and_buffers_count() {
    let only =
        |kind: &str| json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [kind]}]);
    let mut requirements = only("m5.xlarge");
    requirements
        .as_array_mut()
        .unwrap()
        .push(json!({"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}));
    let fixed = pool("fixed", json!({"replicas": 2, "template": {"spec": {"requirements": requirements}}}));
    let web = deployment("web", 2, "3", json!({}));
    let with_static = plan(&[fixed, web.clone()]).json(0);
    assert_eq!(each(&with_static["nodes"], "nodePool"), ["fixed", "fixed"]);
    assert_eq!(each(&with_static["nodes"], "pods").len(), 2);

    let spec = json!({"requirements": only("m5.8xlarge"), "price": "0.01"});
    let overlay = json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "deal"}, "spec": spec});
    assert_eq!(each(&plan(&[overlay, web.clone()]).json(0)["nodes"], "instanceType"), ["m5.8xlarge"]);

    let spec =
        json!({"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}, "percentage": 100});
    let buffer = json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": {"name": "spare"}, "spec": spec});
    assert_eq!(plan(&[buffer, web]).json(0)["costPerHour"], 0.768, "room for four pods of 3 CPUs");
}

#[test]
fn the_catalogue_lists_what_each_pool_allows() {
    let cpus = |operator, count| {
        json!({"template": {"spec": {"requirements": [
            {"key": "karpenter.k8s.aws/instance-cpu", "operator": operator, "values": [count]},
            {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-east-1b"]},
        ]}}})
    };
    let input = stream(POOL, &[pool("big", cpus("Gt", "16"))]);
    let catalog = in_world(M5, &["catalog", "-o", "json"], &input).json(0);
    assert_eq!(each(&catalog, "nodePool"), ["big", "default", "default", "default", "default", "default"]);
    assert_eq!(each(&catalog[0]["offerings"], "capacityType"), ["on-demand", "spot"]);
    assert_eq!(each(&catalog[0]["offerings"], "zone"), ["us-east-1b", "us-east-1b"]);
    assert_eq!(catalog[1]["labels"]["karpenter.k8s.aws/instance-family"], "m5");
    assert_eq!(catalog[1]["allocatable"]["cpu"], "1930m");
    assert_eq!(
        catalog[1]["offerings"][0],
        json!({"zone": "us-east-1a", "capacityType": "on-demand", "pricePerHour": 0.096})
    );

    let table = in_world(M5, &["catalog"], &stream(POOL, &[pool("huge", cpus("Gt", "999"))]));
    assert_eq!(table.code, 1);
    assert!(table.stdout.contains("NodePool default can launch 5 instance types"), "{}", table.stdout);
    assert!(
        table.stdout.contains("NodePool huge can launch nothing: ")
            && table.stdout.contains("instance-cpu Gt 999")
    );
}

#[test]
fn each_makers_accelerators_are_in_the_real_catalogue() {
    for (device, family) in
        [("nvidia.com/gpu", "g"), ("amd.com/gpu", "g4ad."), ("aws.amazon.com/neuron", "inf")]
    {
        let limits = json!({"containers": [{"name": "main", "resources": {"limits": {device: 1}}}]});
        let input = stream(POOL, &[deployment("model", 1, "1", limits)]);
        let plan = tenon(&["plan", "-f", "-", "-o", "json"], &input).json(0);
        assert!(each(&plan["nodes"], "instanceType")[0].starts_with(family), "{plan}");
    }
}

#[test]
fn a_saved_refusal_is_replayed() {
    use tenon_planner::verify::Case;
    use tenon_planner::{Node, Pod, Snapshot};

    let replay = |pods: i64| {
        let allocatable = [("pods", pods)].into_iter().collect();
        let nodes = vec![Node { name: "small".into(), allocatable, ..Node::default() }.into()];
        let (snapshot, pod) =
            (Snapshot { nodes, ..Snapshot::default() }, Pod::new("default/web", Default::default()));
        let case = serde_json::to_string(&Case::Binding { snapshot, pod, node: "small".into() }).unwrap();
        crate::tenon(&["plan", "--snapshot", "/dev/stdin"], &case)
    };
    let refused = replay(0);
    assert_eq!((refused.code, replay(1).code), (1, 0));
    assert!(
        refused.stdout.contains("default/web does not pass the scheduler's NodeResourcesFit"),
        "{}",
        refused.stdout
    );
    let other = crate::tenon(&["plan", "--snapshot", "/dev/stdin"], "{}");
    assert!(other.code == 2 && other.stderr.contains("is not a snapshot"), "{}", other.stderr);
}
