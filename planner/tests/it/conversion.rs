//! From Kubernetes objects to the planner's types.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, from_value, json};
use tenon_planner::k8s::{self, Storage};
use tenon_planner::{Pod, PodProblem};
use tenon_provider_api::labels::ZONE;

use crate::placed;
use crate::support::build::*;

fn pod(object: Value) -> Pod {
    k8s::pod(&from_value(object).unwrap(), Arc::new)
}

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn requests(spec: Value, status: Value) -> String {
    pod(json!({"metadata": {}, "spec": spec, "status": status})).shape.requests.to_string()
}

#[test]
fn the_effective_request_follows_kubernetes() {
    let mut sidecar = container("sidecar", "1");
    sidecar["restartPolicy"] = "Always".into();
    let app = [container("app", "2")];
    for (spec, expected) in [
        (json!({"containers": app, "initContainers": [container("init", "2500m"), sidecar]}), "cpu 3"),
        (json!({"containers": app, "initContainers": [sidecar, container("init", "2500m")]}), "cpu 3500m"),
        (
            json!({"containers": app, "overhead": {"cpu": "250m"}, "resources": {"requests": {"cpu": "5"}}}),
            "cpu 5250m",
        ),
        (
            json!({"containers": app, "resources": {"limits": {"cpu": "5", "memory": "1Gi"}}}),
            "cpu 2, memory 1Gi",
        ),
        (
            json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "0"}, "limits": {"cpu": "4", "gpu": "1"}}}]}),
            "gpu 1",
        ),
    ] {
        assert_eq!(requests(spec, Value::Null), expected);
    }
}

#[test]
fn a_resize_holds_the_greater_amount_unless_it_is_refused() {
    let status = |held: &str, conditions: Value| {
        let own = json!({"name": "app", "image": "", "imageID": "", "ready": true, "restartCount": 0, "resources": {"requests": {"cpu": held}}});
        json!({"containerStatuses": [own], "conditions": conditions})
    };
    let spec = json!({"containers": [container("app", "2")]});
    assert_eq!(requests(spec.clone(), status("3", json!([]))), "cpu 3");
    assert_eq!(requests(spec.clone(), status("1", json!([]))), "cpu 2");
    assert_eq!(
        requests(
            spec,
            status("1", json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]))
        ),
        "cpu 1"
    );
}

#[test]
fn replicas_with_their_own_labels_share_a_shape() {
    let replica = |index: &str| {
        let labels = json!({"app": "db", "apps.kubernetes.io/pod-index": index, "statefulset.kubernetes.io/pod-name": index});
        pod(
            json!({"metadata": {"name": index, "labels": labels}, "spec": {"containers": [container("app", "1")]}}),
        )
    };
    assert_eq!(replica("0").shape, replica("1").shape);
    assert_eq!(replica("1").label("apps.kubernetes.io/pod-index"), Some("1"));
}

#[test]
fn match_label_keys_narrow_a_spread_and_an_empty_selector_counts_nothing() {
    let spread = |selector: Value, keys: Value| {
        let constraint = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector, "matchLabelKeys": keys});
        let replica = |(index, hash)| {
            let metadata = json!({"name": format!("web-{index}"), "labels": {"app": "web", "hash": hash}});
            pod(
                json!({"metadata": metadata, "spec": {"containers": [], "topologySpreadConstraints": [constraint]}}),
            )
        };
        placed(&snapshot(
            [pool("default", catalog())],
            ["old", "new", "new"].into_iter().enumerate().map(replica),
        ))
        .new_nodes
        .len()
    };
    assert_eq!(spread(json!({"matchLabels": {"app": "web"}}), Value::Null), 3);
    assert_eq!(spread(json!({"matchLabels": {"app": "web"}}), json!(["hash"])), 2);
    assert_eq!(spread(json!({}), Value::Null), 1);
}

#[test]
fn a_bad_value_becomes_the_pods_problem() {
    for (spec, message) in [
        (json!({"containers": [container("app", "2 cores")]}), "cpu: \"2 cores\" is not a quantity"),
        (
            json!({"containers": [], "tolerations": [{"operator": "Equals"}]}),
            "\"Equals\" is not a valid toleration operator",
        ),
        (json!({"containers": [], "resourceClaims": [{"name": "gpu"}]}), "it claims devices"),
    ] {
        let problem = pod(json!({"metadata": {}, "spec": spec})).shape.problem.clone().unwrap();
        assert!(problem.to_string().starts_with(message), "{problem}");
    }
}

#[test]
fn claims_resolve_to_zones_attachments_or_a_problem() {
    let mut storage =
        Storage { driver_aliases: [("in-tree".into(), "disks".into())].into(), ..Storage::default() };
    let bound = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    for (name, metadata, spec) in [
        ("default/bound", bound, json!({"volumeName": "disk"})),
        ("default/db-0-scratch", json!({}), json!({"storageClassName": "late"})),
        ("default/early", json!({}), json!({"storageClassName": "early"})),
        ("default/typo", json!({}), json!({"storageClassName": "typo"})),
    ] {
        let claim: PersistentVolumeClaim = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        storage.claims.insert(name.into(), (&claim).into());
    }
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]}});
    let volume = json!({"metadata": {}, "spec": {"csi": {"driver": "disks", "volumeHandle": "x"}, "nodeAffinity": affinity}});
    storage.volumes.insert("disk".into(), (&from_value::<PersistentVolume>(volume).unwrap()).into());
    for (name, mode) in [("late", "WaitForFirstConsumer"), ("early", "Immediate")] {
        let allowed = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["b", "c"]}]}]);
        let class = json!({"metadata": {}, "provisioner": "in-tree", "volumeBindingMode": mode, "allowedTopologies": allowed});
        storage.classes.insert(name.into(), (&from_value::<StorageClass>(class).unwrap()).into());
    }

    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "bound"}}, {"name": "scratch", "ephemeral": {}}, {"name": "tmp", "emptyDir": {}}]);
    let claims = k8s::claim_names(
        "default",
        "db-0",
        &from_value(json!({"containers": [], "volumes": volumes})).unwrap(),
    );
    let resolved = storage.resolve(&claims).unwrap();
    assert_eq!(resolved.topology, [[[one_of(ZONE, &["b"])]], [[one_of(ZONE, &["b", "c"])]]]);
    assert_eq!(resolved.attachments.iter().filter(|it| it.driver == "disks").count(), 2);

    let problem = |claim: &str| storage.resolve(&[claim.into()]).unwrap().problem.clone().unwrap();
    assert_eq!(problem("default/early"), PodProblem::ClaimUnbound { claim: "default/early".into() });
    assert_eq!(problem("default/gone"), PodProblem::ClaimMissing { claim: "default/gone".into() });
    assert_eq!(
        problem("default/typo").to_string(),
        "the StorageClass typo of its claim default/typo does not exist"
    );
}
