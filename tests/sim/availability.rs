//! What a run records of each workload and of money, and the conditions and thresholds on that.

use tenon_e2e::record::{Availability, RunRecord, Verdict};
use tenon_e2e::summary::Summary;

use super::{CLUSTER, Chaos};

/// Two pods on two nodes, both of which end at once. New nodes take two minutes, and pods half of one.
const BLACKOUT: &str = "
steps:
  - deploy: {name: web, replicas: 2, requests: {cpu: 1}, annotations: {fake-aws.test/start-after: 30s}}
  - expect: {within: 2m, that: [pods: {state: running, count: 2}]}
  - wait: 10m
  - fault: {instance: {joinsAfter: 2m}}
  - fault: {event: terminate}
  - wait: 10m
";

fn only(chaos: &Chaos) -> RunRecord {
    let [run] = chaos.records().try_into().unwrap();
    run
}

#[test]
fn an_outage_is_measured_from_the_instances_end_and_is_no_pass() {
    let chaos = Chaos::play(BLACKOUT, "")
        .exits(0)
        .says("OUTAGE  it")
        .says("deployment/default/web had no ready pod for 2m");
    let run = only(&chaos);
    let [Availability { fewest_ready, down, degraded, longest_wait, .. }] = run.workloads[..] else {
        panic!("{run:?}")
    };
    assert_eq!((run.verdict(), fewest_ready, degraded), (Verdict::Outage, Some(0), down));
    assert!(longest_wait >= 120.0 && (30.0..31.0).contains(&(down - longest_wait)), "{down} {longest_wait}");
    assert!(run.measured_from > 630.0);
}

#[test]
fn each_threshold_fails_a_run_beyond_it_and_no_other() {
    let within =
        "--max-down=3m --max-degraded=3m --min-ready=0 --max-evictions=2 --max-wait=3m --max-over-bound=2";
    Chaos::play(BLACKOUT, within).exits(0);
    for (threshold, found) in [
        ("--max-down=2m", "had no ready pod for 2m"),
        ("--max-degraded=2m", "was below its strategy for 2m"),
        ("--min-ready=1", "had 0 ready pods at its fewest"),
        ("--max-wait=1m", "had a pod wait 2m"),
        ("--max-over-bound=1.01", "times the cheapest plan"),
    ] {
        let chaos = Chaos::play(BLACKOUT, threshold).exits(1).says(found);
        assert!(chaos.reports("junit.xml")[0].contains(r#"failures="1""#));
    }
    let drained = "steps: [deploy: {name: web, replicas: 3}, wait: 1m, delete: node/*, wait: 1m]";
    Chaos::play(drained, "--max-evictions=2").exits(1).says("had 3 evictions");
}

#[test]
fn a_first_start_a_scale_up_a_rollout_and_a_scale_down_harm_nobody() {
    let scenario = "
profile: production
steps:
  - patch: {object: nodepool/default, merge: {spec: {disruption: {consolidateAfter: Never}}}}
  - always: [workloads: {maxDown: 0s, maxDegraded: 0s, maxEvictions: 0}]
  - deploy: {name: web, replicas: 4, requests: {cpu: 400m}}
  - wait: 5m
  - scale: {object: deployment/web, replicas: 12}
  - wait: 5m
  - mark: rollout
  - rollOut: {object: deployment/web}
  - wait: 10m
  - expect: {that: [workloads: {since: rollout, minReady: 9}, pods: {since: rollout, count: 12}]}
  - scale: {object: deployment/web, replicas: 1}
  - wait: 1m
  - delete: deployment/web
  - wait: 1m
";
    assert_eq!(only(&Chaos::play(scenario, "").exits(0)).verdict(), Verdict::Passed);
}

#[test]
fn a_limit_on_a_workload_that_does_not_exist_fails() {
    let scenario = "steps: [deploy: {name: web}, expect: {that: [workloads: {name: wbe, maxDown: 0s}]}]";
    Chaos::play(scenario, "").exits(1).says("there is no such workload");
}

#[test]
fn the_bound_is_what_the_pods_that_have_a_node_need() {
    // A node has 1,930m, which the daemon's 500m brings down to two pods of 600m. Five need two and a half.
    let scenario = "
steps:
  - deploy: {name: agent, kind: DaemonSet, requests: {cpu: 500m}}
  - deploy: {name: web, replicas: 5, requests: {cpu: 600m}}
  - wait: 1m
  - fault: {latency: 1ms}
  - wait: 50m
  - expect: {that: [cost: {overBound: 1.201}, spend: {overBound: 1.201}]}
  - expect: {that: [cost: {overBound: 1.199}]}
";
    let chaos = Chaos::play(scenario, "").exits(1).says("1.200 times the cheapest plan");
    let (run, node_hours) = (only(&chaos), 3.0 * 50.0 / 60.0);
    let spend = run.spend.unwrap();
    let price = run.samples.last().unwrap().cost_per_hour / 3.0;
    assert!(
        (spend.dollars - node_hours * price).abs() < 1e-4 && (spend.dollars / spend.bound - 1.2).abs() < 1e-6,
        "{spend:?}"
    );
}

#[test]
fn pods_that_never_got_a_node_and_calls_that_got_no_reply_count() {
    let scenario = "
steps:
  - deploy: {name: web, requests: {cpu: 1}}
  - wait: 1m
  - fault: {match: {action: CreateFleet, dryRun: false}, connection: drop}
  - scale: {object: deployment/web, replicas: 4}
  - wait: 30m
  - scale: {object: deployment/web, replicas: 1}
";
    let run = only(&Chaos::play(scenario, "").exits(0).says("longest wait 30m"));
    let summary = Summary::of(&run);
    let dropped =
        run.calls.iter().filter(|call| call.action == "CreateFleet" && !call.faults.is_empty()).count();
    assert_eq!((summary.unserved_pods, summary.failed_calls), (3, dropped));
    assert!(dropped > 10);
}

#[test]
fn a_run_that_tests_nothing_says_so_everywhere() {
    let idle = "steps: [deploy: {name: web}, fault: {event: spotInterruption}, wait: 1m]";
    let chaos =
        Chaos::play(idle, "").exits(0).says("untested it").says("It tested nothing: no fault took effect");
    for page in ["it-0.html", "index.html"] {
        assert!(chaos.reports(page)[0].contains(r#"class="verdict untested""#), "{page}");
    }
    let junit = &chaos.reports("junit.xml")[0];
    assert_eq!(junit.matches("<testcase").count(), junit.matches(r#"type="untested""#).count(), "{junit}");
    Chaos::play(idle, "--fail-untested").exits(1);

    let pool = CLUSTER.1.replace("  disruption:", "  replicas: 2\n  disruption:");
    Chaos::run(&[("it.yaml", "steps: [wait: 5m]"), ("pool.yaml", &pool)], "it.yaml -f pool.yaml")
        .says("It tested nothing: no node was asked for")
        .says("StaticCapacity");
}
