use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};
use tenon_e2e::harness::Environment;

use crate::{eventually, name, repository, sandbox, tool, yaml};

/// The PromQL of every alert and panel.
fn queries() -> Vec<String> {
    let read =
        |name: &str| yaml(&fs::read_to_string(repository("deploy/charts/tenon/files").join(name)).unwrap());
    let (alerts, dashboard) = (read("alerts.yaml"), read("dashboard.json"));
    let items = |list: &Value| list.as_array().unwrap().clone();
    let targets = items(&dashboard["panels"]).into_iter().flat_map(|panel| items(&panel["targets"]));
    let queries = items(&alerts["groups"][0]["rules"]).into_iter().chain(targets);
    queries.map(|query| query["expr"].as_str().unwrap().replace("$__rate_interval", "5m")).collect()
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_accepts_the_queries_and_the_alerts_fire_when_they_should() {
    let rules: Vec<_> = (queries().iter().enumerate())
        .map(|(index, query)| json!({"record": format!("query_{index}"), "expr": query}))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "all", "rules": rules}]}).to_string()).unwrap();
    for (verb, path) in
        [("check", file.path().to_owned()), ("test", repository("tests/deploy/alerts.test.yaml"))]
    {
        let output = tool("promtool").args([verb, "rules"]).arg(path).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}

/// Each metric that a query names, and each pair of a metric and a label that it selects or groups by.
fn wanted() -> BTreeSet<(String, Option<String>)> {
    let metric = Regex::new(r"\b((?:karpenter|tenon|operator|leader|aws|client)_\w+)(\{[^}]*\})?").unwrap();
    let selected = Regex::new(r#"(\w+)[=!~]+""#).unwrap();
    let grouped = Regex::new(r"by \(([^)]*)\)").unwrap();
    let mut wanted = BTreeSet::new();
    for query in queries() {
        let groups = grouped.captures(&query).map(|found| found[1].to_owned()).unwrap_or_default();
        let metrics: Vec<_> = metric.captures_iter(&query).collect();
        assert!(!metrics.is_empty(), "no known metric in {query}");
        for (index, found) in metrics.iter().enumerate() {
            let selector = found.get(2).map_or("", |selector| selector.as_str());
            let labels = selected.captures_iter(selector).map(|label| label[1].to_owned());
            let groups =
                groups.split(", ").filter(|label| index == 0 && !label.is_empty()).map(str::to_owned);
            wanted.extend(
                labels.chain(groups).map(Some).chain([None]).map(|label| (found[1].to_owned(), label)),
            );
        }
    }
    wanted
}

#[tokio::test]
async fn a_running_controller_exports_every_metric_and_label_that_is_queried() {
    let (sandbox, mut objects) = sandbox().await;
    let cloud = sandbox.cloud().unwrap();
    let sold_out =
        yaml("{match: {action: CreateFleet, dryRun: false}, error: InsufficientInstanceCapacity, times: 1}");
    cloud.inject(&serde_json::from_value(sold_out).unwrap()).await.unwrap();
    // Slow enough for a scrape to find the claim terminating.
    let slow = yaml("{match: {action: TerminateInstances}, latency: 2s}");
    cloud.inject(&serde_json::from_value(slow).unwrap()).await.unwrap();
    let limits = json!({"spec": {"limits": {"cpu": "100"}}});
    objects.patch(&name("nodepool/default"), &limits).await.unwrap();
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: job, annotations: {fake-aws.test/run-for: 3s}}, \
               spec: {restartPolicy: Never, containers: [{name: job, image: job, resources: {requests: {cpu: 1}}}]}}";
    objects.apply([&yaml(pod)]).await.unwrap();
    sandbox.start_controller(&Default::default()).await.unwrap();

    let mut missing = wanted();
    eventually(async || {
        let scrape =
            sandbox.probe("controller-0", "/metrics").await.map(|reply| reply.body).unwrap_or_default();
        missing.retain(|(metric, label)| {
            let mut series = scrape.lines().filter_map(|line| line.strip_prefix(metric.as_str()));
            !series.any(|rest| match label {
                Some(label) => [format!("{{{label}="), format!(",{label}=")]
                    .iter()
                    .any(|sign| rest.starts_with('{') && rest.contains(sign)),
                None => rest.starts_with(['{', ' ']),
            })
        });
        if missing.is_empty() { Ok(()) } else { Err(format!("never exported: {missing:?}")) }
    })
    .await;
}
