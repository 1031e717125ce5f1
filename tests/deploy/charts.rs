use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde_json::{Value, json};
use tenon_controller::manifest;
use tenon_e2e::local::LocalCluster;
use tenon_e2e::objects::Objects;

use crate::{TENON, repository, tool, yaml};

const REQUIRED: &str =
    "{settings: {clusterName: test}, controller: {image: {repository: example.com/tenon}}}";
const KARPENTER_VALUES: &str = include_str!("karpenter-values.yaml");

struct Rendered(Vec<Value>);

/// Later values override earlier ones.
fn try_render(chart: &str, release: &str, values: &[&str]) -> Result<Rendered, String> {
    let mut helm = tool("helm");
    let folder = tempfile::tempdir().unwrap();
    helm.args(["template", release, "--namespace=system", "--api-versions=monitoring.coreos.com/v1"]);
    helm.arg(repository("deploy/charts").join(chart)).env("KUBECONFIG", folder.path().join("none"));
    for (index, text) in values.iter().enumerate() {
        let file = folder.path().join(index.to_string());
        fs::write(&file, text).unwrap();
        helm.arg("--values").arg(file);
    }
    let output = helm.output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let objects = manifest::parse(chart, &String::from_utf8(output.stdout).unwrap()).unwrap();
    Ok(Rendered(objects.into_iter().map(|object| object.value).collect()))
}

fn render(release: &str, values: &str) -> Rendered {
    try_render("tenon", release, &[REQUIRED, values]).unwrap()
}

impl Rendered {
    fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("no {kind} {name}"))
    }

    fn deployment(&self) -> &Value {
        &self.0.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]
    }

    fn pod(&self) -> &Value {
        &self.deployment()["template"]["spec"]
    }

    /// The controller's literal variables. None may be there twice, which server-side apply refuses.
    fn env(&self) -> BTreeMap<&str, &str> {
        let mut env = BTreeMap::new();
        for variable in self.pod()["containers"][0]["env"].as_array().unwrap() {
            let (name, value) = (variable["name"].as_str().unwrap(), variable["value"].as_str());
            assert_eq!(env.insert(name, value.unwrap_or("from the pod")), None, "{name}");
        }
        env
    }
}

#[test]
fn the_charts_are_of_this_version() {
    for chart in ["tenon", "fake-cloud"] {
        let about: Value =
            manifest::read_typed(repository("deploy/charts").join(chart).join("Chart.yaml")).unwrap();
        assert_eq!([&about["version"], &about["appVersion"]], [tenon_controller::VERSION; 2], "{chart}");
    }
}

#[test]
#[ignore = "needs Helm"]
fn by_default_it_needs_no_cluster_dns_and_blocks_no_drain() {
    let chart = render("tenon", "");
    assert_eq!(chart.pod()["dnsPolicy"], "Default");
    assert_eq!(
        chart.get("PodDisruptionBudget", "tenon")["spec"]["unhealthyPodEvictionPolicy"],
        "AlwaysAllow"
    );
    let container = &chart.pod()["containers"][0];
    assert_eq!(container["image"], format!("example.com/tenon:{}", tenon_controller::VERSION));
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(container["securityContext"]["runAsNonRoot"], true);
    let apart =
        &chart.pod()["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0];
    assert_eq!(apart["labelSelector"], chart.deployment()["selector"]);
    assert_eq!(chart.pod()["topologySpreadConstraints"][0]["labelSelector"], chart.deployment()["selector"]);
}

#[test]
#[ignore = "needs Helm"]
fn a_release_named_karpenter_keeps_its_names_and_selector() {
    let chart = render("karpenter", KARPENTER_VALUES);
    let selector = json!({"app.kubernetes.io/name": "karpenter", "app.kubernetes.io/instance": "karpenter"});
    assert_eq!(chart.get("Deployment", "karpenter")["spec"]["selector"]["matchLabels"], selector);
    assert_eq!(chart.get("Service", "karpenter")["spec"]["ports"][0]["port"], 9090);
    assert_eq!(chart.pod()["serviceAccountName"], "karpenter");
    assert_eq!(
        chart.get("ServiceAccount", "karpenter")["metadata"]["annotations"],
        json!({"owner": "platform", "eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/karpenter"})
    );
}

#[test]
#[ignore = "needs Helm"]
fn karpenters_pod_values_carry_over() {
    let chart = render("karpenter", KARPENTER_VALUES);
    let (values, pod) = (yaml(KARPENTER_VALUES), chart.pod());
    for field in [
        "dnsConfig",
        "dnsPolicy",
        "imagePullSecrets",
        "initContainers",
        "priorityClassName",
        "schedulerName",
        "terminationGracePeriodSeconds",
        "tolerations",
        "topologySpreadConstraints",
    ] {
        assert_eq!(pod[field], values[field], "{field}");
    }
    assert_eq!(chart.deployment()["strategy"], values["strategy"]);
    assert_eq!(chart.deployment()["template"]["metadata"]["annotations"], values["podAnnotations"]);
    let near = &pod["affinity"]["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0];
    assert_eq!(near["podAffinityTerm"]["labelSelector"], chart.deployment()["selector"]);
    let [controller, sidecar] = [0, 1].map(|index| &pod["containers"][index]);
    assert_eq!(controller["resources"], values["controller"]["resources"]);
    assert_eq!(controller["securityContext"]["seLinuxOptions"]["level"], "s0:c1");
    assert_eq!(
        sidecar["volumeMounts"],
        yaml("[{name: shared, mountPath: /shared}, {name: own, mountPath: /own}]")
    );
    let monitor = &chart.get("ServiceMonitor", "karpenter")["spec"];
    assert_eq!(monitor["sampleLimit"], 50000);
    assert_eq!(monitor["endpoints"][0]["interval"], "15s");
    assert_eq!(monitor["endpoints"][0]["relabelings"], values["serviceMonitor"]["relabelings"]);
}

#[test]
#[ignore = "needs Helm"]
fn karpenters_settings_become_variables_that_the_controller_reads() {
    let chart = render("karpenter", KARPENTER_VALUES);
    let env = chart.env();
    for (name, value) in [
        ("CLUSTER_NAME", "karpenter-production"),
        ("VM_MEMORY_OVERHEAD_PERCENT", "0"),
        ("IGNORE_DRA_REQUESTS", "false"),
        ("LOG_LEVEL", "error"),
        ("METRICS_PORT", "9090"),
        ("HEALTH_PROBE_PORT", "9091"),
    ] {
        assert_eq!(env[name], value, "{name}");
    }
    let gates: tenon_controller::FeatureGates = env["FEATURE_GATES"].parse().unwrap();
    assert!(gates.node_repair && gates.node_overlay && gates.spot_to_spot_consolidation);
    assert!(gates.static_capacity && gates.capacity_buffer && !gates.reserved_capacity);

    let tenon = |flag: &str| {
        let mut command = Command::new(TENON);
        command.args(["controller", flag]).env_clear().envs(&env).envs([
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(tenon("--print-crds").contains("nodepools.karpenter.sh"));
    let help = tenon("--help").split_whitespace().collect::<String>();
    let unlisted: Vec<_> = env.keys().filter(|name| !help.contains(&format!("[env:{name}"))).collect();
    assert_eq!(unlisted, [&"AWS_REGION", &"POD_NAME", &"TENON_CHART_VERSION"]);
}

#[test]
#[ignore = "needs Helm"]
fn on_the_hosts_network_replicas_reserve_their_ports_and_updates_do_not_surge() {
    let values = "{hostNetwork: true, affinity: null, strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}, \
                  controller: {metrics: {port: 9090}, healthProbe: {port: 9091}}}";
    let chart = render("tenon", values);
    assert_eq!(chart.deployment()["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
    let container = &chart.pod()["containers"][0];
    let ports = "[{name: http, containerPort: 9091, hostPort: 9091, protocol: TCP}, \
                 {name: http-metrics, containerPort: 9090, hostPort: 9090, protocol: TCP}]";
    assert_eq!(container["ports"], yaml(ports));
    assert_eq!(container["livenessProbe"]["httpGet"], json!({"path": "/healthz", "port": "http"}));
    assert_eq!(container["readinessProbe"]["httpGet"], json!({"path": "/readyz", "port": "http"}));
}

#[test]
#[ignore = "needs Helm"]
fn the_role_follows_a_lease_that_is_moved() {
    let env = "controller: {env: [{name: LEADER_ELECTION_NAME, value: mine}, {name: LEADER_ELECTION_NAMESPACE, value: locks}]}";
    let chart = render("tenon", env);
    let role = chart.get("Role", "tenon");
    assert_eq!(role["metadata"]["namespace"], "locks");
    assert_eq!(role["rules"][0]["resourceNames"], json!(["mine", "tenon-standby"]));
    assert_eq!(chart.get("RoleBinding", "tenon")["subjects"][0]["namespace"], "system");
}

#[test]
#[ignore = "needs Helm"]
fn values_that_cannot_work_are_refused_by_name() {
    for (values, named) in [
        ("settings: {clusterName: ''}", "settings.clusterName"),
        ("controller: {image: {repository: ''}}", "controller.image.repository"),
        ("controller: {image: {repository: example.com/karpenter/controller}}", "Karpenter's image"),
        ("controller: {env: [{name: HEALTH_PROBE_PORT, value: '1'}]}", "controller.healthProbe.port"),
        ("controller: {metrics: {port: 8081}}", "must differ"),
    ] {
        let rendered = try_render("tenon", "tenon", &[REQUIRED, values]);
        let error = rendered.err().unwrap_or_else(|| panic!("{values} was accepted"));
        assert!(error.contains(named), "{error}");
    }
}

#[test]
#[ignore = "needs Helm"]
fn nulls_and_windows_line_ends_change_nothing() {
    let clean = render("tenon", "");
    let nulls = "\u{feff}podLabels: null\r\npodAnnotations: null\r\nadditionalLabels: null\r\nextraVolumes: null\r\n\
                 additionalClusterRoleRules: null\r\ninitContainers: {}\r\nsettings:\r\n  interruptionQueue: null\r\n\
                 controller:\r\n  env: null\r\n  securityContext: null\r\n  resources: null\r\n";
    assert_eq!(render("tenon", nulls).0, clean.0);
}

/// If Tenon's image cannot start, the rolling update leaves one replica of Karpenter, under the new roles.
#[tokio::test]
#[ignore = "needs Helm"]
async fn karpenter_can_work_under_the_roles_that_replace_its_own() {
    let chart = render("karpenter", "");
    let kept = chart.deployment()["replicas"].as_u64().unwrap()
        - chart.deployment()["strategy"]["rollingUpdate"]["maxUnavailable"].as_u64().unwrap();
    assert_eq!(kept, 1);
    let cluster = LocalCluster::start().await.unwrap();
    let objects = [chart.0, render("tenon", "").0].concat();
    Objects::new(cluster.client(), &[]).apply(&objects).await.unwrap();

    let reviews = kube::Api::<SubjectAccessReview>::all(cluster.client());
    for (verb, group, resource, subresource) in [
        ("update", "coordination.k8s.io", "leases", ""),
        ("update", "karpenter.sh", "nodeclaims", ""),
        ("update", "karpenter.sh", "nodeclaims", "status"),
        ("update", "karpenter.sh", "nodepools", "status"),
        ("update", "karpenter.k8s.aws", "ec2nodeclasses", "status"),
        ("update", "", "nodes", ""),
        ("get", "", "pods", ""),
        ("watch", "", "events", ""),
    ] {
        for (account, expected) in [("karpenter", true), ("tenon", false)] {
            let review = json!({"spec": {"user": format!("system:serviceaccount:system:{account}"), "resourceAttributes": {
                "verb": verb, "group": group, "resource": resource, "subresource": subresource,
                "namespace": "system", "name": "karpenter-leader-election",
            }}});
            let review = reviews.create(&Default::default(), &serde_json::from_value(review).unwrap()).await;
            assert_eq!(
                review.unwrap().status.unwrap().allowed,
                expected,
                "{account} {verb} {resource}/{subresource}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs Helm"]
async fn a_real_api_server_accepts_both_charts() {
    let defaults = render("tenon", "{hostNetwork: true, grafanaDashboard: {enabled: true}}");
    let dashboard = defaults.get("ConfigMap", "tenon-dashboard")["data"]["tenon.json"].as_str().unwrap();
    assert_eq!(yaml(dashboard)["uid"], "tenon");
    let cloud = "{image: {repository: example.com/harness}, world: {region: eu-west-1}, token: secret, seed: 12345678}";
    let cloud = try_render("fake-cloud", "fake-cloud", &[cloud]).unwrap();
    assert!(cloud.pod()["containers"][0]["args"].as_array().unwrap().contains(&json!("--seed=12345678")));

    let cluster = LocalCluster::start().await.unwrap();
    let objects = [defaults.0, cloud.0, render("karpenter", KARPENTER_VALUES).0].concat();
    let notes = Objects::new(cluster.client(), &[]).apply(&objects).await.unwrap();
    assert_eq!(notes, ["left out ServiceMonitor karpenter: the cluster has no such kind"]);
}
