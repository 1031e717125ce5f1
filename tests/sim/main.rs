//! The simulator from the command line: replay, sweeps, shrinking, experiments and the HTML report.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

mod availability;
mod causes;
mod load;
mod reports;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;
use tenon_e2e::record::{EventSource, RunRecord, Verdict};
use tenon_e2e::scenario::Scenario;

/// One `tenon chaos run --cluster sim`, in a folder of its own.
struct Chaos {
    folder: TempDir,
    code: Option<i32>,
    text: String,
}

impl Chaos {
    fn run(files: &[(&str, &str)], arguments: &str) -> Self {
        Self::run_in(
            tempfile::tempdir().unwrap(),
            files,
            &format!("run --cluster=sim --report=out {arguments}"),
        )
    }

    /// One scenario, on a cluster of one instance type.
    fn play(scenario: &str, arguments: &str) -> Self {
        let scenario = format!("world: {{catalog: [m6a.large]}}\nmanifests: [cluster.yaml]\n{scenario}");
        Self::run(&[("it.yaml", &scenario), CLUSTER], format!("it.yaml {arguments}").trim_end())
    }

    /// Any `tenon chaos` command, in the same folder.
    fn then(self, files: &[(&str, &str)], arguments: &str) -> Self {
        Self::run_in(self.folder, files, arguments)
    }

    fn run_in(folder: TempDir, files: &[(&str, &str)], arguments: &str) -> Self {
        for (name, content) in files {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let output = Command::new(env!("CARGO_BIN_EXE_tenon"))
            .arg("chaos")
            .args(arguments.split(' '))
            .current_dir(folder.path())
            .envs([("AWS_ENDPOINT_URL", "http://127.0.0.1:9"), ("AWS_REGION", "us-east-1")])
            .envs([("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")])
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Self { folder, code: output.status.code(), text }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.text.contains(text), "no `{text}` in:\n{}", self.text);
        self
    }

    /// The reports whose names end so, in order of name.
    fn reports(&self, ending: &str) -> Vec<String> {
        let paths = fs::read_dir(self.folder.path().join("out")).unwrap().map(|entry| entry.unwrap().path());
        let chosen = paths.filter(|path| path.to_string_lossy().ends_with(ending)).sorted();
        chosen.map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    fn records(&self) -> Vec<RunRecord> {
        self.reports(".json").iter().map(|text| serde_json::from_str(text).unwrap()).collect()
    }
}

const CLUSTER: (&str, &str) = (
    "cluster.yaml",
    concat!(
        include_str!("../../e2e/scenarios/base/pool.yaml"),
        "---\n",
        include_str!("../../e2e/scenarios/base/class.yaml")
    ),
);

/// `TENON_MONKEY_SEEDS=0..300` runs more.
#[test]
fn monkey_seeds_pass() {
    let seeds = std::env::var("TENON_MONKEY_SEEDS").unwrap_or("4..12".into());
    Chaos::run(&[], &format!("monkey --seeds {seeds}")).exits(0);
}

#[test]
fn a_seed_gives_the_same_timeline_alone_or_beside_others() {
    let together = Chaos::run(&[], "monkey --seeds 0..4").exits(0).reports(".json");
    let shards =
        ["0/3", "1/3", "2/3"].map(|shard| Chaos::run(&[], &format!("monkey --seeds 0..4 --shard {shard}")));
    let apart = shards.iter().flat_map(|shard| shard.reports(".json")).collect_vec();
    assert_eq!(together.iter().unique().count(), 4);
    assert!(together == apart, "a seed gave two timelines");
}

#[test]
fn a_failing_seed_shrinks_to_a_file_that_fails_alike() {
    let monkey = "
world: {catalog: [m5.large]}
settle: {within: 1m, quietFor: 10s}
monkey:
  steps:
    - &noise {$repeat: 3, $of: [{deploy: {name: web, replicas: {$between: [1, 3]}}}, {wait: {$between: [1s, 5s]}}]}
    - deploy: {name: huge, replicas: {$between: [4, 8]}, requests: {cpu: 9000}}
    - *noise
";
    let found = Chaos::run(&[("mine.yaml", monkey), CLUSTER], "mine.yaml -f cluster.yaml --seed 7").exits(1);
    let [shrunk] = found.reports("mine-7-shrunk.yaml").try_into().unwrap();
    let steps = Scenario::parse("shrunk", &shrunk).unwrap().steps;
    assert_eq!(json!(steps), json!([{"deploy": {"name": "huge", "replicas": 1, "requests": {"cpu": 9000}}}]));

    let replayed = Chaos::run(&[("shrunk.yaml", &shrunk)], "shrunk.yaml").exits(1).records();
    assert_eq!(replayed[0].failures().map(|check| check.name.as_str()).collect_vec(), ["pods-run"]);
}

#[test]
fn the_sweep_job_has_as_many_shards_as_pods() {
    let job: Value = serde_saphyr::from_str(include_str!("../../deploy/sweep-job.yaml")).unwrap();
    let shards = job["spec"]["completions"].as_u64().unwrap();
    let arguments = job["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let arguments = arguments.iter().map(|argument| argument.as_str().unwrap()).join(" ");
    let arguments = arguments.strip_prefix("chaos run monkey --cluster=sim ").unwrap();
    let last =
        arguments.replace("100000", &shards.to_string()).replace("$(SHARD)", &(shards - 1).to_string());
    let records = Chaos::run(&[], &format!("monkey {last}")).exits(0).records();
    assert_eq!(records.iter().map(|run| run.seed).collect_vec(), [shards - 1]);
}

#[test]
fn every_experiment_strikes_a_users_manifests_and_ends_with_twice_the_pods() {
    let pool = CLUSTER.1.replace("values: [on-demand]", "values: [spot, on-demand]");
    let shop = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      containers: [{name: cart, image: cart, resources: {limits: {cpu: 3, memory: 4Gi}}}]
      topologySpreadConstraints:
        - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: cart}}}
---
{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: cart, namespace: shop}}
";
    let chaos =
        Chaos::run(&[("pool.yaml", &pool), ("shop.yaml", shop)], "experiments -f pool.yaml -f shop.yaml")
            .exits(0);
    let records = chaos.records();
    assert_eq!(records.len(), 7);
    for run in records {
        let idle = run.checks.iter().find(|check| check.verdict != Verdict::Passed);
        assert_eq!(idle, None, "{}", run.scenario);
        let expected = if run.scenario == "dns-outage" { 10 } else { 6 };
        assert_eq!(run.samples.last().unwrap().running_pods, expected, "{}", run.scenario);
        assert!(chaos.reports("index.html")[0].contains(&format!(r#"href="{}-0.html""#, run.scenario)));
    }
}

#[test]
fn a_scale_in_under_a_budget_evicts_no_replica_more_than_twice() {
    let scenario = "
world: {catalog: [m6a.xlarge]}
steps:
  - patch: {object: nodepool/default, merge: {spec: {disruption: {budgets: [{nodes: 10%}]}}}}
  - deploy: {name: web, replicas: 210, requests: {cpu: 500m}}
  - expect: {within: 2m, that: [pods: {state: running, count: 210}, instances: {count: 30}]}
  - scale: {object: deployment/web, replicas: 84}
  - expect: {within: 1m, that: [nodes: {taint: tenon.sh/avoid}]}
  - rest: {quietFor: 20m, atMost: 2h}
  - expect: {that: [instances: {count: {max: 13}}, nodes: {taint: tenon.sh/avoid, count: 0}]}
";
    let records = Chaos::run(&[("in.yaml", scenario), CLUSTER], "in.yaml -f cluster.yaml").exits(0).records();
    let (mut evictions, mut successors) = (BTreeMap::<_, u32>::new(), 0);
    for event in records[0].events.iter().filter(|event| event.source == EventSource::Watch) {
        match event.reason.as_str() {
            "Evicted" => *evictions.entry(&event.object).or_default() += 1,
            "Replaces" => {
                evictions.insert(&event.object, evictions[&event.message]);
                successors += 1;
            }
            _ => {}
        }
    }
    assert!(successors >= 17, "only {successors} pods were moved");
    assert!(evictions.values().all(|times| *times <= 2), "{evictions:?}");
}

#[test]
fn consolidation_sorts_pods_onto_the_families_that_suit_them() {
    let scenario = "
world: {catalog: [c6a.4xlarge, r6a.4xlarge, m5.24xlarge]}
steps:
  - patch:
      object: nodepool/default
      merge:
        spec:
          disruption: {consolidateAfter: Never}
          template: {spec: {requirements: [{key: karpenter.k8s.aws/instance-family, operator: In, values: [m5]}, &on-demand {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]}}
  - deploy: {name: lean, replicas: 30, requests: {cpu: 1, memory: 1Gi}}
  - deploy: {name: heavy, replicas: 30, requests: {cpu: 1, memory: 7Gi}}
  - expect: {within: 2m, that: [pods: {state: running, count: 60}, instances: {count: 1}]}
  - mark: sorting
  - patch:
      object: nodepool/default
      merge:
        spec:
          disruption: {consolidateAfter: 3s}
          template: {spec: {requirements: [*on-demand]}}
  - rest: {quietFor: 20m, atMost: 1h}
  - expect:
      that:
        - instances: {since: sorting, state: launched, count: 4}
        - instances: {instanceType: ^c6a, count: 2}
        - evictions: {count: 60}
        - nodes: {taint: tenon.sh/avoid, count: 0}
";
    Chaos::run(&[("sort.yaml", scenario), CLUSTER], "sort.yaml -f cluster.yaml").exits(0);
}

#[test]
fn two_hundred_nodes_drift_as_fast_as_their_budget_allows() {
    let scenario = include_str!("../../e2e/scenarios/benchmarks/drift.yaml").replace("../base", CLUSTER.0);
    Chaos::run(&[("drift.yaml", &scenario), CLUSTER], "drift.yaml").exits(0);
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let misspelt = CLUSTER.1.replace("consolidateAfter", "consolidateAftr");
    for (arguments, cause) in [
        ("zone-sold-out", "zone-sells-out"),
        ("zone-sells-out -f misspelt.yaml", "misspelt.yaml:7"),
        ("monkey --seeds 0..9 --shard 3/3", "an index below a count"),
    ] {
        let text = Chaos::run(&[("misspelt.yaml", &misspelt)], arguments).exits(2).text;
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn workloads_past_the_limit_end_the_run_at_once() {
    for steps in [
        "deploy: {name: web, replicas: 1000000000}",
        "repeat: {times: 100, steps: [deploy: {name: 'web-{n}', replicas: 150000}]}",
        "deploy: {name: web, kind: Job, replicas: 150001}",
        "deploy: {name: web, replicas: 200}, scale: {object: deployment/*, factor: 1000}",
        "deploy: {name: a, replicas: 100}, deploy: {name: b, replicas: 100}, scale: {object: deployment/*, factor: 1000}",
    ] {
        let scenario = format!("steps: [{steps}]");
        let text = Chaos::run(&[("big.yaml", &scenario)], "big.yaml").exits(1).text;
        assert!(text.contains("more than the limit of 150000"), "{text}");
    }
}

/// `TENON_EXPERIMENT_SEEDS=0..20` runs more.
#[test]
fn every_experiment_hits_the_samples_and_spot_dries_up_reports_its_outage() {
    let seeds = std::env::var("TENON_EXPERIMENT_SEEDS").unwrap_or("1..2".into());
    let chaos = Chaos::run(&[], &format!("experiments --seeds {seeds} --fail-untested")).exits(0);
    let outages = chaos.records().into_iter().filter(|run| run.scenario == "spot-dries-up").collect_vec();
    assert!(!outages.is_empty());
    for run in outages {
        assert_eq!(run.verdict(), Verdict::Outage);
        assert_eq!(run.loss_cause.unwrap().fault.unwrap(), "spot instances are reclaimed");
    }
    let (_, ranking) = chaos.text.split_once("MOST HARMFUL FIRST").unwrap();
    assert!(ranking.lines().nth(1).unwrap().contains("outage"), "{ranking}");
}

#[test]
fn a_shown_experiment_runs_as_it_is() {
    let shown = Chaos::run_in(tempfile::tempdir().unwrap(), &[], "show throttling").exits(0);
    let source = shown.text.clone();
    shown.then(&[("mine.yaml", &source)], "run mine.yaml --cluster=sim --fail-untested").exits(0);
}
