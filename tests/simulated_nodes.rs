//! The fake cloud's kubelets on a real control plane, with no autoscaler.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

mod watching;

use serde_json::{Value, json};
use tenon_e2e::local::LocalCluster;
use tenon_provider_fake::{FakeCloud, Instance, KubeletOptions, Service};
use watching::{Cluster, running};

const WORLD: &str = "
images: [{id: ami-1}]
roles: [{name: node}, {name: controller, trusts: webIdentity}]
instanceProfiles: [{name: node, role: node}, {name: wrong, role: controller}]
timing: {devices: 1s, nodeRemoval: 1s}
nodes: {volumeAttachLimit: 5, startupTaints: {warming: 2s}}
";

/// `kubelet --node-labels=pool=a --register-with-taints=warming:NoSchedule --system-reserved=cpu=100m`
const USER_DATA: &str = "a3ViZWxldCAtLW5vZGUtbGFiZWxzPXBvb2w9YSAtLXJlZ2lzdGVyLXdpdGgtdGFpbnRzPXdhcm1pbmc6Tm9TY2hlZHVsZSAtLXN5c3RlbS1yZXNlcnZlZD1jcHU9MTAwbQ==";

const WORKLOADS: &str = "
{apiVersion: v1, kind: Node, metadata: {name: foreign}}
---
{apiVersion: v1, kind: Pod, metadata: {name: foreign}, spec: {nodeName: foreign, containers: [{name: c, image: i}]}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: model, annotations: {fake-aws.test/stop-after: 2s}}
spec:
  containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: 1}}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    metadata: {annotations: {fake-aws.test/run-for: 1s}}
    spec: {restartPolicy: Never, containers: [{name: c, image: i}]}
";

fn launch(cloud: &FakeCloud, profile: &str) -> Instance {
    let parameters = json!({
        "ImageId": "ami-1", "InstanceType": "g5.xlarge", "MinCount": 1, "MaxCount": 1, "UserData": USER_DATA,
        "IamInstanceProfile": {"Name": profile}, "Placement": {"AvailabilityZone": "us-east-1b"},
    });
    cloud.call(Service::Ec2, "RunInstances", parameters).unwrap();
    cloud.instances().pop().unwrap()
}

fn has(nodes: &[Value], condition: &str, status: &str) -> bool {
    let mut conditions =
        nodes.iter().flat_map(|node| node["status"]["conditions"].as_array().into_iter().flatten());
    conditions.any(|held| held["type"] == condition && held["status"] == status)
}

#[tokio::test]
async fn an_instance_becomes_a_node_runs_its_own_pods_and_leaves() {
    let control_plane = LocalCluster::start().await.unwrap();
    let cluster = Cluster(control_plane.client());
    let cloud = FakeCloud::builder().world(WORLD.parse().unwrap()).build().unwrap();
    let (instance, _never_joins) = (launch(&cloud, "node"), launch(&cloud, "wrong"));
    let kubelets = cloud.run_kubelets(control_plane.client(), KubeletOptions::default());
    cluster.apply(WORKLOADS).await;

    cluster.until("the job completes", "batch/Job", |jobs| jobs[0]["status"]["succeeded"] == 1).await;
    let pods = cluster.until("the GPU pod runs", "Pod", |pods| running(pods) == 1).await;
    assert_eq!(
        (&pods[0]["metadata"]["name"], &pods[0]["status"]["phase"]),
        (&json!("foreign"), &json!("Pending"))
    );
    let [_foreign, node] = &cluster.list("Node").await[..] else { panic!("only one instance should join") };
    assert_eq!(
        (&node["spec"]["providerID"], &node["metadata"]["labels"]["pool"]),
        (&json!(instance.provider_id()), &json!("a"))
    );
    let allocatable = &node["status"]["allocatable"];
    // 16 GiB less the model's overhead, 255 MiB and 11 MiB for each of 58 pods, and 100 MiB kept free.
    assert_eq!(
        [&allocatable["cpu"], &allocatable["memory"], &allocatable["pods"]],
        ["3820m", "14931288Ki", "58"]
    );
    assert_eq!(
        cluster.list("storage.k8s.io/CSINode").await[0]["spec"]["drivers"][0]["allocatable"]["count"],
        5
    );
    assert!(
        cluster.list("PersistentVolume").await[0]["spec"]["nodeAffinity"].to_string().contains("us-east-1b")
    );
    cluster
        .until("the volume attaches", "storage.k8s.io/VolumeAttachment", |all| {
            all.iter().any(|it| it["status"]["attached"] == true)
        })
        .await;

    // New kubelets take their Nodes over.
    drop(kubelets);
    let _kubelets = cloud.run_kubelets(control_plane.client(), KubeletOptions::default());
    cloud.inject("event: notReady".parse().unwrap()).unwrap();
    cloud.inject("event: {nodeCondition: KernelReady}".parse().unwrap()).unwrap();
    cluster
        .until("the node sickens", "Node", |nodes| {
            has(nodes, "Ready", "False") && has(nodes, "KernelReady", "False")
        })
        .await;
    cloud.clear_faults();
    cluster
        .until("the node recovers", "Node", |nodes| {
            has(nodes, "Ready", "True") && has(nodes, "KernelReady", "True")
        })
        .await;

    let deleted_at = std::time::Instant::now();
    cluster.delete("pod/model").await;
    cluster
        .until("the pod goes", "Pod", |pods| pods.iter().all(|pod| pod["metadata"]["name"] != "model"))
        .await;
    assert!(deleted_at.elapsed().as_secs() >= 2);
    cluster.delete("persistentvolumeclaim/data").await;
    cluster.until("the volume goes", "PersistentVolume", <[_]>::is_empty).await;
    cloud.inject("event: terminate".parse().unwrap()).unwrap();
    let left = cluster.until("the node goes", "Node", |nodes| nodes.len() == 1).await;
    assert_eq!(left[0]["metadata"]["name"], "foreign");
}
