//! `explain`, on a real control plane with the controller and the fake cloud.

use std::time::{Duration, Instant};

use tenon_e2e::harness::Environment;
use tenon_e2e::local::{ControllerCommand, Sandbox};
use tenon_e2e::objects::Objects;
use tenon_e2e::scenario::{Manifest, Scenario};

use super::*;

fn pod(name: &str, cpu: &str, more: Value) -> Value {
    let mut pod = workload("Pod", name, 1, cpu, more);
    pod["spec"]["containers"][0]["image"] = "pause".into();
    pod
}

#[tokio::test(flavor = "multi_thread")]
async fn says_why_pods_wait_and_nodes_stay() {
    let mut guarded = pod("guarded", "1", json!({}));
    guarded["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    let pool = tenon_controller::manifest::parse("pool", &POOL.replace("${CLUSTER_NAME}", "tenon")).unwrap();
    let mut objects: Vec<_> = pool.into_iter().map(|manifest| manifest.value).collect();
    objects.extend([
        guarded,
        pod("huge", "5000", json!({})),
        pod("gated", "1", json!({"schedulingGates": [{"name": "example.com/quota"}]})),
    ]);
    let crds = tenon_controller::api::crds(&tenon_provider_aws::info());
    let scenario = Scenario {
        manifests: objects.iter().cloned().map(Manifest::Object).collect(),
        ..Scenario::default()
    };
    let controller = ControllerCommand::tenon(env!("CARGO_BIN_EXE_tenon"), crds.clone());
    let sandbox = Sandbox::start(controller, &scenario, 0).await.unwrap();
    Objects::new(sandbox.client(), &crds).apply(&objects).await.unwrap();

    let explain = |args: &[&str]| {
        run(command(&["explain"]).args(args).env("KUBECONFIG", sandbox.cluster().kubeconfig()), "")
    };
    let await_reason = |object: &str, reason: &str| {
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            let answer = explain(&[object, "-o", "json"]).json(0);
            if answer["reason"] == reason {
                return answer;
            }
            assert!(Instant::now() < deadline, "expected {reason}: {answer:#}");
            std::thread::sleep(Duration::from_secs(1));
        }
    };

    await_reason("pod/guarded", "AwaitingLaunch");
    await_reason("pod/default/gated", "Gated");
    sandbox.start_controller(&Default::default()).await.unwrap();
    let scheduled = await_reason("pod/guarded", "Scheduled");
    let node = scheduled["message"].as_str().unwrap().rsplit(' ').next().unwrap().trim_end_matches('.');
    let stays = await_reason(&format!("node/{node}"), "DoNotDisrupt");
    assert_eq!(stays["message"], "Pod default/guarded has the annotation karpenter.sh/do-not-disrupt.");

    // The command and the controller's event give the same cause.
    let huge = await_reason("pod/huge", "TooLarge");
    let cause = huge["message"].as_str().unwrap().trim_end_matches('.');
    assert!(each(&huge["events"], "message").iter().any(|event| event.ends_with(cause)), "{huge:#}");
    let table = explain(&["pod/huge"]).stdout;
    assert!(
        table.starts_with("pod/default/huge: TooLarge\n") && table.contains("FailedScheduling"),
        "{table}"
    );

    let apply = async |object: Value| Objects::new(sandbox.client(), &crds).apply(&[object]).await.unwrap();
    let edit = |index: usize, patch: Value| {
        let mut object = objects[index].clone();
        json_patch::merge(&mut object, &patch);
        apply(object)
    };
    let protection =
        |value: &str| json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}});
    let node = format!("node/{node}");
    edit(0, json!({"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "0"}]}}})).await;
    edit(2, protection("false")).await;
    await_reason(&node, "NoCheaperLayout");

    edit(0, json!({"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})).await;
    assert!(await_reason(&node, "Budget")["message"].as_str().unwrap().contains("drifted"));

    edit(2, protection("true")).await;
    await_reason(&node, "DoNotDisrupt");
    Objects::new(sandbox.client(), &crds).delete(&node.clone().try_into().unwrap()).await.unwrap();
    await_reason(&node, "Terminating");

    // A fault in the node class is never told as a lack of resources.
    edit(
        1,
        json!({"spec": {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "userData": "[settings"}}),
    )
    .await;
    let broken = await_reason("pod/huge", "NodePoolNotReady");
    assert!(broken["message"].as_str().unwrap().to_lowercase().contains("user"), "{broken:#}");

    let absent = explain(&["pod/huge", "-n", "kube-system"]);
    assert_eq!(absent.code, 2);
    assert!(absent.stderr.contains("there is no pod/kube-system/huge"), "{}", absent.stderr);
}

#[test]
fn needs_an_object_and_a_cluster() {
    let refusal = |object| run(command(&["explain", object]).env("KUBECONFIG", "/nonexistent"), "");
    assert!(refusal("deployment/web").stderr.contains("write pod/NAME"));
    assert!(refusal("pod/web").stderr.contains("set KUBECONFIG"));
    assert_eq!(refusal("pod/web").code, 2);
}
