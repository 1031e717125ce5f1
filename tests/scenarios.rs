//! The `tenon` program from end to end: the demo, the sandbox and the scenario suite.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tenon_e2e::record::{RunRecord, Verdict};

/// The user's own settings lead nowhere, so a run that read them would fail.
fn tenon() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
    command.envs([
        ("KUBECONFIG", "/nonexistent/kubeconfig"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
        ("AWS_REGION", "eu-west-3"),
        ("AWS_PROFILE", "nonexistent"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    command
}

fn suite() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/scenarios")
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into_owned()
}

/// Runs scenarios, and returns what was printed and the records.
fn chaos(command: &mut Command) -> (Output, Vec<RunRecord>) {
    let reports = tempfile::tempdir().unwrap();
    let output = command.arg("--report").arg(reports.path()).output().unwrap();
    assert!(reports.path().join("junit.xml").is_file(), "{}", text(&output));
    let files = fs::read_dir(reports.path()).unwrap().map(|entry| entry.unwrap().path());
    let records = files.filter(|path| path.extension() == Some("json".as_ref()));
    (output, records.map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap()).collect())
}

/// Every run passed, and every fault that was not drawn at random took effect.
fn assert_all_pass(command: &mut Command) -> Vec<RunRecord> {
    let (output, runs) = chaos(command);
    assert!(output.status.success(), "{}", text(&output));
    for run in runs.iter().filter(|run| run.scenario != "monkey") {
        let idle = run.checks.iter().find(|check| check.verdict == Verdict::Untested);
        assert_eq!((idle, &run.untested), (None, &None), "{}", run.scenario);
    }
    runs
}

/// Real control planes, however many cores there are, run at most two at a time.
fn control_plane() -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; 2] = [Mutex::new(()), Mutex::new(())];
    let free = TURNS.iter().find_map(|turn| turn.try_lock().ok());
    free.unwrap_or_else(|| TURNS[0].lock().unwrap_or_else(PoisonError::into_inner))
}

macro_rules! on_a_real_control_plane {
    ($($name:ident),* $(,)?) => {
        mod local {
            use super::*;

            $(#[test]
            fn $name() {
                let _turn = control_plane();
                let file = suite().join(stringify!($name).replace('_', "-")).with_extension("yaml");
                assert_all_pass(tenon().args(["chaos", "run"]).arg(file));
            })*
        }
    };
}

on_a_real_control_plane![
    api_server_outage,
    crash_after_launch,
    crash_while_binding,
    disruption_keeps_budgets,
    daemons_keep_their_room,
    dns_blackhole,
    dns_outage,
    failover_with_a_stalled_watch,
    host_port_taken,
    leader_kill,
    misleading_no_instance_type,
    node_too_small,
    operators_cordon_stays,
    pods_get_their_planned_nodes,
    slow_cloud,
    sold_out_zone,
    stuck_finalizer,
    tenant_poses_as_karpenter,
    thousand_pods,
];

#[test]
fn the_suite_passes_in_virtual_time() {
    let runs = assert_all_pass(tenon().args(["chaos", "run", "--cluster", "sim"]).arg(suite()));
    let files = fs::read_dir(suite()).unwrap().map(|entry| entry.unwrap().path());
    let names = files.filter(|path| path.is_file()).map(|path| path.file_stem().unwrap().to_owned());
    // A run that is skipped leaves no record.
    let mut skipped: Vec<_> = names.filter(|name| !runs.iter().any(|run| *name == *run.scenario)).collect();
    skipped.sort();
    assert_eq!(skipped, ["host-network-update", "host-port-taken"]);
}

#[test]
fn the_demo_tells_its_whole_story() {
    let _turn = control_plane();
    let output = tenon().arg("demo").output().unwrap();
    let told = text(&output);
    assert!(output.status.success(), "{told}");
    let mut rest = told.as_str();
    for part in [
        "40 pods pending",
        "launched",
        "estimated $",
        "InsufficientInstanceCapacity",
        "AWS takes 1.5 s",
        "DNS fails",
        "58 pods running",
        "0 pods running, 0 waiting · 0 nodes · estimated $0.00",
    ] {
        rest = &rest[rest.find(part).unwrap_or_else(|| panic!("no `{part}` in its place:\n{told}"))..];
    }
}

/// Each case puts one kind of damage in on purpose, around a sound controller.
#[test]
fn damage_fails_the_matching_check() {
    #[rustfmt::skip]
    let cases = [
        ("no-orphans", "
  - launch: {tags: {kubernetes.io/cluster/tenon: owned, karpenter.sh/nodepool: default}}
settle: {within: 1s, quietFor: 1s}"),
        ("one-instance-per-claim", "
  - say: The cloud hides the launch and forgets its token, so the repeated call launches again
  - world: {clientTokens: {lifetime: 1ms}, timing: {consistency: 10m, join: 10m, ready: 10m}}
  - fault: {match: {action: CreateFleet, dryRun: false}, reply: lose, times: 1}
  - scale: {object: deployment/web, replicas: 3}
  - wait: 30s
settle: {quietFor: 1s}
waive: [pods-run, no-orphans]"),
        ("pool-limits", "
  - patch: {object: nodepool/default, merge: {spec: {limits: {nodes: '2'}}}}
  - wait: 1m
  - apply:
      - apiVersion: karpenter.sh/v1
        kind: NodeClaim
        metadata: {name: by-hand, labels: {karpenter.sh/nodepool: default}}
        spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}"),
        ("disruption-budgets", "
  - patch: {object: nodepool/default, merge: {spec: {disruption: {budgets: [{nodes: '1'}]}}}}
  - wait: 1m
  - controller: stop
  - patch: {object: node/*, merge: {spec: {taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]}}}
  - wait: 5s"),
        ("pods-get-nodes", "
  - say: A DaemonSet that no node could hold, which the invariant does not know of, keeps every pod from a new node
  - deploy: {name: hog, kind: DaemonSet, requests: {cpu: 900}}
  - deploy: {name: small, requests: {cpu: 1}}
  - wait: 7m
waive: [pods-run]"),
        ("pods-run", "
  - deploy: {name: huge, requests: {cpu: 9000}}
settle: {within: 1m}"),
        ("comes-to-rest", "
  - patch: {object: nodepool/default, merge: {spec: {template: {spec: {expireAfter: 5m}}}}}
settle: {within: 5m}
waive: [pods-run, no-orphans]"),
        ("always at most 2 claims", "
  - always: [claims: {count: {max: 2}}]
  - scale: {object: deployment/web, replicas: 3}
  - wait: 1m"),
        ("3 nodes within 1m", "
  - expect: {within: 1m, that: [nodes: {count: 3}]}"),
        ("2 nodes for 1m", "
  - delete: deployment/web
  - expect: {for: 1m, that: [nodes: {count: 2}]}"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (index, (_, damage)) in cases.iter().enumerate() {
        let scenario = format!(
            "world: {{catalog: [m5.large]}}\nsteps:\n  \
             - deploy: {{name: web, replicas: 2, requests: {{cpu: 1}}, onePerNode: true}}\n  \
             - expect: {{within: 1m, that: [pods: {{state: running, count: 2}}, claims: {{state: running, count: 2}}]}}{damage}\n"
        );
        fs::write(folder.path().join(format!("{index}.yaml")), scenario).unwrap();
    }

    let (output, runs) = chaos(
        tenon()
            .args(["chaos", "run", "--cluster", "sim"])
            .arg(folder.path())
            .arg("-f")
            .arg(suite().join("base")),
    );

    assert_eq!(output.status.code(), Some(1), "{}", text(&output));
    for (index, (check, _)) in cases.iter().enumerate() {
        let run = runs.iter().find(|run| run.scenario == index.to_string()).unwrap();
        assert_eq!(
            run.failures().map(|failed| failed.name.as_str()).collect::<Vec<_>>(),
            [*check],
            "{}",
            text(&output)
        );
    }
}

#[test]
fn a_controller_that_ends_by_itself_fails_health_with_its_last_words() {
    let _turn = control_plane();
    let arguments = ["chaos", "run", "--set", "BATCH_MAX_DURATION=nonsense"];
    let (output, runs) = chaos(tenon().args(arguments).arg(suite().join("scale-up-and-down.yaml")));

    assert_eq!(output.status.code(), Some(1), "{}", text(&output));
    let health = runs[0].failures().find(|check| check.name == "health").unwrap();
    assert!(health.detail.contains("nonsense"), "{}", health.detail);
}

/// Killed when dropped, so that a failed test leaves nothing running.
struct Up(Child);

impl Drop for Up {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !holds() {
        assert!(Instant::now() < deadline, "never: {what}");
        sleep(Duration::from_millis(500));
    }
}

/// Every process that has not ended, as its id and its parent's.
fn processes() -> Vec<(u32, u32)> {
    let listing =
        text(&Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="]).output().unwrap());
    let rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| !row[2].starts_with('Z'))
        .map(|row| (row[0].parse().unwrap(), row[1].parse().unwrap()))
        .collect()
}

#[test]
fn the_sandbox_serves_kubectl_and_leaves_nothing_behind_when_killed() {
    let _turn = control_plane();
    let (folder, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let dir = folder.path().join("it's a sandbox");
    let mut command = tenon();
    command
        .arg("up")
        .arg("--dir")
        .arg(&dir)
        .arg("-f")
        .arg(suite().join("base"))
        .env("TMPDIR", scratch.path());
    let mut up =
        Up(command.stdout(fs::File::create(folder.path().join("greeting")).unwrap()).spawn().unwrap());
    eventually("env is written", || {
        assert_eq!(up.0.try_wait().unwrap(), None);
        dir.join("env").exists()
    });
    let shell = |script: &str| {
        let output = Command::new("sh")
            .args(["-c", &format!(". \"$0\" && {script}")])
            .arg(dir.join("env"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {}", text(&output));
        String::from_utf8(output.stdout).unwrap()
    };

    assert!(
        shell("echo $CLUSTER_NAME $AWS_REGION $AWS_ENDPOINT_URL")
            .starts_with("tenon us-east-1 http://127.0.0.1:")
    );
    shell("kubectl create deployment web --image=pause --replicas=3");
    eventually("the pods run", || shell("kubectl get pods").matches("Running").count() == 3);
    let claims = shell("kubectl get nodeclaims");
    let header: Vec<_> = claims.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(header, ["NAME", "TYPE", "CAPACITY", "ZONE", "NODE", "READY", "AGE"]);
    assert!(claims.contains("on-demand"), "{claims}");
    shell(&format!("'{}' doctor", env!("CARGO_BIN_EXE_tenon")));
    let greeting = fs::read_to_string(folder.path().join("greeting")).unwrap();
    let metrics = greeting.split_once("Metrics     http://").unwrap().1.split_once("/metrics").unwrap().0;
    assert!(std::net::TcpStream::connect(metrics).is_ok() && greeting.contains("Live page"), "{greeting}");
    shell("kubectl delete deployment web");
    eventually("the nodes go", || shell("kubectl get nodes,nodeclaims -o name").is_empty());

    let second = command.stdout(Stdio::piped()).output().unwrap();
    assert!(text(&second).contains("another `tenon up`"), "{}", text(&second));

    let children: Vec<_> =
        processes().into_iter().filter(|(_, parent)| *parent == up.0.id()).map(|(id, _)| id).collect();
    assert_eq!(children.len(), 7, "the control plane, the controller, their group's leader and the watchdog");
    drop(up);
    eventually("its children end", || processes().iter().all(|(id, _)| !children.contains(id)));
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn the_sandbox_overwrites_nobody_elses_kubeconfig() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kubeconfig"), "production").unwrap();

    let output = tenon().arg("up").arg("--dir").arg(folder.path()).output().unwrap();

    assert!(!output.status.success() && text(&output).contains("did not write it"), "{}", text(&output));
    assert_eq!(fs::read_to_string(folder.path().join("kubeconfig")).unwrap(), "production");
}
