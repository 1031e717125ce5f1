use std::collections::BTreeMap;
use std::net::TcpListener;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use tenon_e2e::harness::Environment;
use tenon_e2e::local::{Sandbox, free_port};
use tenon_provider_fake::Service;

use crate::{TENON, eventually, name, sandbox, yaml};

struct Report(Vec<Value>);

/// Runs it as an administrator, with the fake cloud's settings and then `env`.
async fn doctor(sandbox: &Sandbox, env: &[(&str, &str)]) -> Report {
    let fake = sandbox.fake_cloud().unwrap();
    let mut command = tokio::process::Command::new(TENON);
    command.args(["doctor", "-o", "json", "--bind-address=127.0.0.1"]).env_clear().envs(fake.env()).envs([
        ("KUBECONFIG", sandbox.cluster().kubeconfig().display().to_string()),
        ("SYSTEM_NAMESPACE", "kube-system".to_owned()),
        ("CLUSTER_NAME", "tenon".to_owned()),
        ("AWS_ENDPOINT_URL_EC2", fake.service_endpoint(Service::Ec2)),
        ("DNS_SERVER", fake.dns_address().unwrap().to_string()),
        ("METRICS_PORT", free_port().unwrap().to_string()),
        ("HEALTH_PROBE_PORT", free_port().unwrap().to_string()),
    ]);
    let output = command.envs(env.iter().copied()).output().await.unwrap();
    let findings = serde_json::from_slice(&output.stdout);
    let report = Report(findings.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))));
    assert_eq!(output.status.code(), Some(i32::from(!report.with("failed").is_empty())));
    report
}

impl Report {
    /// The text of the findings that have this status, by check.
    fn with(&self, status: &str) -> BTreeMap<&str, String> {
        let mut texts = BTreeMap::<_, String>::new();
        for finding in self.0.iter().filter(|finding| finding["status"] == status) {
            let text = texts.entry(finding["check"].as_str().unwrap()).or_default();
            text.extend(
                ["message", "advice"]
                    .map(|field| format!("{}\n", finding[field].as_str().unwrap_or_default())),
            );
        }
        texts
    }

    fn says(&self, status: &str, check: &str, words: &[&str]) -> Result<(), String> {
        let holds =
            self.with(status).get(check).is_some_and(|text| words.iter().all(|word| text.contains(word)));
        if holds { Ok(()) } else { Err(format!("no {status} {check} with {words:?} in {:#}", json!(self.0))) }
    }
}

#[tokio::test]
async fn it_finds_each_fault_of_a_running_controller() {
    let (sandbox, objects) = sandbox().await;
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port().to_string();
    let before = doctor(&sandbox, &[("METRICS_PORT", &port)]).await;
    before.says("failed", "ports", &["METRICS_PORT", &port]).unwrap();
    before
        .says("failed", "controller", &["nobody holds the Lease kube-system/karpenter-leader-election"])
        .unwrap();
    before.says("warning", "node-classes", &["default", "not judged"]).unwrap();
    let fake = sandbox.fake_cloud().unwrap();
    assert!(
        fake.calls_since(0)
            .iter()
            .all(|call| call.service == Service::Dns || call.action.starts_with("Describe")),
        "it must only read"
    );

    sandbox.start_controller(&Default::default()).await.unwrap();
    eventually(async || {
        let report = doctor(&sandbox, &[]).await;
        if report.with("ok").len() == 10 && report.0.len() == 10 {
            Ok(())
        } else {
            Err(format!("{:#}", json!(report.0)))
        }
    })
    .await;

    for (fault, check, words) in [
        ("{match: {host: '*'}, dns: timeout}", "dns", ["ec2.us-east-1", "dnsPolicy"]),
        ("{match: {service: ec2}, error: AuthFailure}", "credentials", ["AuthFailure", "credentials"]),
        (
            "{match: {action: DescribeInstances}, error: UnauthorizedOperation}",
            "cloud-access",
            ["ec2:DescribeInstances", "policy"],
        ),
    ] {
        let fault = fake.inject(serde_json::from_value(yaml(fault)).unwrap()).unwrap();
        doctor(&sandbox, &[]).await.says("failed", check, &words).unwrap();
        fake.remove_fault(fault);
    }

    let nowhere = yaml("spec: {subnetSelectorTerms: [{tags: {network: mistyped}}]}");
    objects.patch(&name("ec2nodeclass/default"), &nowhere).await.unwrap();
    eventually(async || doctor(&sandbox, &[]).await.says("failed", "node-classes", &["default", "mistyped"]))
        .await;
}

#[tokio::test]
async fn from_outside_it_finds_what_is_wrong_with_a_deployment() {
    let (sandbox, mut objects) = sandbox().await;
    let deployment = yaml(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: karpenter, namespace: kube-system}, spec: {\
           replicas: 1, selector: {matchLabels: {app: tenon}}, template: {metadata: {labels: {app: tenon}}, spec: {\
             serviceAccountName: karpenter, nodeName: host, \
             containers: [{name: controller, image: tenon, env: [{name: TENON_CHART_VERSION, value: 0.0.1}]}]}}}}",
    );
    objects.apply([&deployment]).await.unwrap();
    objects.delete(&name("customresourcedefinition/nodeclaims.karpenter.sh")).await.unwrap();
    let unversioned = yaml("metadata: {annotations: {tenon.sh/version: '0.0.1'}}");
    objects.patch(&name("customresourcedefinition/nodepools.karpenter.sh"), &unversioned).await.unwrap();
    let laptop = [("CLUSTER_NAME", "")];
    doctor(&sandbox, &laptop).await.says("ok", "rbac", &["kube-system/karpenter"]).unwrap();

    let rules = Api::<k8s_openapi::api::rbac::v1::ClusterRole>::all(sandbox.client());
    let mut role = rules.get("tenon").await.unwrap();
    for resources in role.rules.iter_mut().flatten().flat_map(|rule| &mut rule.resources) {
        resources.retain(|resource| resource != "pods/binding");
    }
    rules.replace("tenon", &Default::default(), &role).await.unwrap();
    eventually(async || {
        doctor(&sandbox, &laptop).await.says("warning", "rbac", &["pods/binding", "further nodes"])
    })
    .await;

    let no_dns = yaml(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: tenon-dns, namespace: kube-system}, rules: []}",
    );
    objects.apply([&no_dns]).await.unwrap();
    let pods = Api::<Pod>::namespaced(sandbox.client(), "kube-system");
    let pod =
        eventually(async || pods.list(&Default::default()).await.unwrap().items.pop().ok_or("no pod".into()))
            .await;
    let crashing = yaml(
        "status: {containerStatuses: [{name: controller, image: tenon, imageID: '', ready: false, restartCount: 3, \
           state: {waiting: {reason: CrashLoopBackOff}}, \
           lastState: {terminated: {exitCode: 2, reason: Error, message: 'cannot listen on port 8080; choose another with METRICS_PORT'}}}]}",
    );
    pods.patch_status(&pod.metadata.name.unwrap(), &PatchParams::default(), &Patch::Merge(crashing))
        .await
        .unwrap();

    eventually(async || {
        let report = doctor(&sandbox, &laptop).await;
        report.says("failed", "crds", &["nodeclaims.karpenter.sh is not installed", "kubectl apply"])?;
        report.says("warning", "crds", &["nodepools.karpenter.sh"])?;
        report.says("failed", "rbac", &["may not get services kube-dns in kube-system\n"])?;
        report.says("failed", "ports", &["8080", "controller.metrics.port"])?;
        report.says("failed", "controller", &["0 of 1 replicas"])?;
        report.says("warning", "controller", &["chart is of version 0.0.1"])?;
        report.says("warning", "dns", &["dnsPolicy"])?;
        report.says("skipped", "cloud-access", &["kubectl exec"])
    })
    .await;

    let lost = doctor(&sandbox, &[("KUBECONFIG", "/nonexistent")]).await;
    lost.says("failed", "cluster", &["KUBECONFIG"]).unwrap();
    lost.says("ok", "credentials", &[]).unwrap();
}
