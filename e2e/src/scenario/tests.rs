use std::path::{Path, PathBuf};

use super::*;

fn crate_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn error(steps: &str) -> String {
    format!("{:#}", Scenario::parse("test.yaml", &format!("steps:\n  - {steps}\n")).unwrap_err())
}

#[test]
fn the_committed_schema_matches_the_types() {
    let committed = std::fs::read_to_string(crate_file("scenario.schema.json")).unwrap();
    let same = serde_json::from_str::<Value>(&committed).unwrap() == Scenario::schema();
    assert!(same, "run: cargo run -- chaos schema > e2e/scenario.schema.json");
}

#[test]
fn every_scenario_of_the_suite_reads_the_same_once_written_back() {
    let files = std::fs::read_dir(crate_file("scenarios")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.is_file()).collect();
    assert!(files.len() > 27);
    for path in files {
        let scenario = Scenario::load(&path).unwrap_or_else(|error| panic!("{error:#}"));
        let written = serde_json::to_string(&scenario).unwrap();
        assert_eq!(Scenario::parse("written", &written).unwrap(), scenario, "{}", path.display());
    }
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    for (steps, cause) in [
        ("expct: {that: []}", "`expect`"),
        ("expect: {that: [pods: {cuont: 1}]}", "test.yaml:2"),
        ("expect: {that: []}", "no conditions"),
        ("expect: {that: [pods: {count: {}}]}", "always met"),
        ("expect: {that: [pods: {count: {min: 3, max: 2}}]}", "min is above max"),
        ("expect: {that: [pods: {count: -1}]}", "whole number"),
        ("expect: {that: [cost: {}]}", "min or max"),
        ("always: [instances: {since: never}]", "mark: never"),
        ("always: [events: {message: \"(\"}]", "unclosed group"),
        ("expect: {that: [workloads: {name: web}]}", "needs a limit"),
        ("expect: {that: [spend: {}]}", "max or overBound"),
        ("always: [cost: {overBound: 2}]", "use spend"),
        ("expect: {that: [nodes: {perNode: true}]}", "for pods"),
        ("jobs: {name: a, every: 0s, for: 1m}", "longer than zero"),
        ("jobs: {name: a, every: 1ms, for: 24h}", "limit of 100000"),
        ("swing: {object: deployment/*, for: 1h, low: 2}", "from 0 to 1"),
        ("services: {count: 0}", "from 1 to"),
        ("wait: soon", "length of time"),
        ("delete: web", "KIND/NAME"),
        ("scale: {object: deployment/web}", "replicas or factor"),
        ("apiFault: {times: 1}", "give latency"),
        ("apply: [{kind: Pod}]", "apiVersion and kind"),
        ("apply: [pool.yaml]", "pool.yaml"),
        (
            "repeat: {times: 4000000000, steps: [repeat: {times: 4000000000, steps: []}]}",
            "more than 100000 steps",
        ),
    ] {
        let error = error(steps);
        assert!(error.contains(cause), "{steps}: {error}");
    }
}

#[test]
fn needs_are_found_inside_repeats() {
    let text =
        "steps: [repeat: {times: 2, steps: [apiFault: {cut: true}, always: [logs: {}, cost: {max: 1}]]}]";
    let needs = Scenario::parse("test", text).unwrap().needs();
    assert_eq!(needs, BTreeSet::from([Need::FakeCloud, Need::ApiServerFaults, Need::Logs]));
}

#[test]
fn steps_read_as_sentences() {
    let text = "steps: [expect: {within: 90s, that: [pods: {state: running, labels: {app: web}, count: 2}, nodeClasses: {count: 0}]}]";
    let step = Scenario::parse("test", text).unwrap().steps[0].to_string();
    assert_eq!(step, "expect 2 pods running (app web), no node classes within 1m30s");
}
