//! For every kind of fault, a run that it breaks names it first.

use std::collections::BTreeSet;

use super::{CLUSTER, Chaos};

const GROWS: &str = "scale: {object: deployment/web, replicas: 4}, expect: {within: 2m, that: [pods: {state: running, count: 4}]}";
const STAYS_UP: &str = "wait: 10m, expect: {that: [workloads: {maxDown: 0s}]}";
const KEEPS_ITS_NODES: &str = "wait: 10m, expect: {that: [instances: {state: terminated, count: 0}]}";

/// Each fault, the steps that it breaks, and the kinds of object that lead from there to it.
#[rustfmt::skip]
const IN_THE_CLOUD: [(&str, &str, &str); 32] = [
    ("error: InsufficientInstanceCapacity", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("match: {action: CreateFleet, dryRun: false}, error: UnauthorizedOperation", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("match: {service: ec2}, error: RequestLimitExceeded", GROWS, "pod nodeclaim ec2:"),
    ("match: {action: CreateFleet}, latency: 10m", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("dns: servfail", "wait: 30m, scale: {object: deployment/web, replicas: 4}, expect: {within: 2m, that: [pods: {state: running, count: 4}]}", "pod nodeclaim dns:"),
    ("match: {action: CreateFleet}, connection: drop", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("match: {action: CreateFleet}, connection: hang", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("match: {service: ec2}, reply: lose", GROWS, "pod nodeclaim ec2:"),
    ("match: {service: ec2}, reply: hold", GROWS, "pod nodeclaim ec2:"),
    ("match: {service: ec2}, reply: fail", GROWS, "pod nodeclaim ec2:"),
    ("match: {action: CreateFleet}, throttle: {burst: 0, perSecond: 0}", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("capacity: 2", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("quota: 4", GROWS, "pod nodeclaim ec2:CreateFleet"),
    ("match: {zone: '*'}, outage: true", STAYS_UP, "pod node instance"),
    ("match: {service: iam}, lag: 1h", "patch: {object: ec2nodeclass/default, merge: {spec: {role: other}}}, wait: 30s, scale: {object: deployment/web, replicas: 4}, expect: {within: 2m, that: [pods: {state: running, count: 4}]}", "pod"),
    ("priceFactor: 10", "scale: {object: deployment/web, replicas: 4}, wait: 2m, expect: {that: [cost: {max: 0.5}]}", "instance"),
    ("match: {action: DescribeInstances}, quirk: emptyPage", "mark: now, wait: 10m, expect: {that: [calls: {action: DescribeInstances, since: now, count: 1}]}", "ec2:DescribeInstances"),
    ("event: spotInterruption", STAYS_UP, "pod instance"),
    ("event: terminate", STAYS_UP, "pod instance"),
    ("event: stop", STAYS_UP, "pod instance"),
    ("event: notReady", STAYS_UP, "pod node instance"),
    ("event: kubeletSilent", STAYS_UP, "pod node instance"),
    ("event: scheduledMaintenance", KEEPS_ITS_NODES, "instance"),
    ("event: {nodeCondition: KernelReady}", "wait: 1m, expect: {that: [nodes: {condition: {type: KernelReady, status: false}, count: 0}]}", "instance"),
    ("event: systemStatusFailed", KEEPS_ITS_NODES, "instance"),
    ("instance: diesAfterLaunch", GROWS, "pod nodeclaim instance"),
    ("instance: neverJoins", GROWS, "pod nodeclaim instance"),
    ("instance: neverReady", GROWS, "pod nodeclaim instance"),
    ("instance: {joinsAfter: 10m}", GROWS, "pod nodeclaim instance"),
    ("instance: {memoryFactor: 0.1}", GROWS, "pod nodeclaim instance"),
    ("instance: {allocatable: {cpu: 100m}}", GROWS, "pod nodeclaim instance"),
    ("instance: stuckInShutdown", "delete: deployment/web, expect: {within: 5m, that: [claims: {count: 0}]}", "nodeclaim instance"),
];

/// Each step, and what its label has in it.
const ELSEWHERE: [(&str, &str); 6] = [
    ("apiFault: {request: POST .*/nodeclaims, status: 500}", "status 500"),
    ("apiFault: {latency: 10m}", "latency 10m"),
    ("apiFault: {cut: true}", "cut true"),
    ("apiFault: {stall: true}", "stall true"),
    ("apiFault: {lag: 10m}", "lag 10m"),
    ("controller: kill", "the controller is killed"),
];

/// Two faults that do no harm are on as well, one from before the culprit and one from after it.
fn scenario(culprit: &str, steps: &str) -> String {
    format!(
        "profile: production
world: {{catalog: [m6a.large]}}
manifests: [../cluster.yaml]
steps: [
  fault: {{name: bystander, latency: 20ms}},
  deploy: {{name: web, replicas: 2, requests: {{cpu: 1, memory: 2Gi}}}},
  expect: {{within: 5m, that: [pods: {{state: running, count: 2}}]}},
  wait: 1m,
  {culprit},
  fault: {{name: bystander, match: {{service: sts}}, error: ServiceUnavailable}},
  {steps}]"
    )
}

#[test]
fn a_run_names_the_fault_that_broke_it_first() {
    let in_cloud = IN_THE_CLOUD.map(|(fault, steps, trail)| {
        (scenario(&format!("fault: {{name: culprit, {fault}}}"), steps), "culprit", trail)
    });
    let elsewhere = ELSEWHERE.map(|(step, label)| (scenario(step, GROWS), label, "pod the"));
    let cases = [&in_cloud[..], &elsewhere].concat();
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("cases")).unwrap();
    let names: Vec<_> = (0..cases.len()).map(|index| format!("cases/case{index}.yaml")).collect();
    let pool = CLUSTER.1.replace("[on-demand]", "[spot]");
    let files = names.iter().zip(&cases).map(|(name, (text, ..))| (name.as_str(), text.as_str()));
    let files: Vec<_> = files.chain([(CLUSTER.0, pool.as_str())]).collect();

    let chaos = Chaos::run_in(folder, &files, "run cases --cluster=sim --report=out").exits(1);

    let (records, mut mistakes) = (chaos.records(), Vec::new());
    for (index, (text, label, trail)) in cases.iter().enumerate() {
        let name = format!("case{index}");
        let printed = chaos.text.split_once(&format!("FAILED  {name} (")).map_or("", |(_, rest)| rest);
        let page = &chaos.reports(&format!("{name}-0.html"))[0];
        let firsts =
            [printed.lines().nth(1), page.split("<h2>").nth(1).and_then(|it| it.split("</h2>").next())];
        let is_named = |first: &Option<&str>| {
            first.is_some_and(|it| it.trim().starts_with("Cause: the fault") && it.contains(label))
        };

        let run = records.iter().find(|run| run.scenario == name).unwrap();
        let cause = run.failures().next().and_then(|check| check.cause.clone()).unwrap_or_default();
        let mut links = cause.trail.iter();
        if !firsts.iter().all(is_named)
            || !trail.split(' ').all(|kind| links.any(|it| it.object.starts_with(kind)))
        {
            mistakes.push(format!("{name}, {}\n{firsts:?}\n{cause:?}", text.lines().nth(8).unwrap()));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n\n"));
}

#[test]
fn no_effect_is_left_out() {
    let refusal = "{}".parse::<tenon_provider_fake::Fault>().unwrap_err().to_string();
    let (_, effects) = refusal.split_once("one of: ").unwrap();
    let effects: BTreeSet<_> = effects.split(", ").filter_map(|it| it.split_whitespace().next()).collect();
    assert_eq!(effects.len(), 14, "{refusal}");
    for effect in effects {
        assert!(IN_THE_CLOUD.iter().any(|(fault, ..)| fault.contains(&format!("{effect}:"))), "{effect}");
    }
}

#[test]
fn with_no_fault_the_cause_is_the_clouds_reply_or_the_controllers_word() {
    let steps = |cpu| {
        format!(
            "steps: [deploy: {{name: web, requests: {{cpu: {cpu}}}}}, expect: {{within: 1m, that: [pods: {{state: running}}]}}]"
        )
    };
    let no_quota = format!(
        "profile: aws\nmanifests: [cluster.yaml]\nworld: {{catalog: [m6a.large], quotas: {{onDemand: {{standard: 0}}}}}}\n{}",
        steps(1)
    );
    let chaos = Chaos::run(&[("it.yaml", &no_quota), CLUSTER], "it.yaml").exits(1);
    let chaos = chaos.says("Cause: ec2:CreateFleet answered VcpuLimitExceeded");
    let (_, result) = chaos.text.split_once("FAILED").unwrap();
    assert!(!result.contains("IAM Instance Profile"), "an error that has passed is no cause: {result}");
    Chaos::play(&steps(9000), "").exits(1).says("was told: No node can be launched");
}
