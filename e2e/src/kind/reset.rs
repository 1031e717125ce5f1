//! Lending a cluster to a scenario, and taking out again what the scenario put in.

use anyhow::{Result, bail};
use futures::future::try_join_all;
use http::Method;
use http_body_util::BodyExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{
    ConfigMap, Event, Node, PersistentVolume, PersistentVolumeClaim, Pod, Taint,
};
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::client::Body;
use kube::{Discovery, Resource, ResourceExt};
use serde_json::{Value, json};
use tenon_provider_api::labels::NODE_POOL;

use super::cluster::KindCluster;
use super::{charts, wait};
use crate::harness::LEASE;

/// On every object that a scenario creates, so that even a run that was killed can be cleaned up.
const LABEL: &str = "tenon.sh/scenario";

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// It may hold what a scenario left.
    Used,
    Clean,
}

/// Keeps a scenario's pods off the real nodes. Both charts tolerate it.
fn taint() -> Taint {
    Taint {
        key: "CriticalAddonsOnly".into(),
        value: Some("tenon".into()),
        effect: "NoSchedule".into(),
        time_added: None,
    }
}

/// A client that labels whatever it creates.
pub fn labelling(client: kube::Client) -> kube::Client {
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let client = client.clone();
        async move {
            let (head, body) = request.into_parts();
            let mut body = body.collect().await?.to_bytes();
            if head.method == Method::POST
                && let Ok(mut object @ Value::Object(_)) = serde_json::from_slice(&body)
            {
                json_patch::merge(&mut object, &json!({"metadata": {"labels": {LABEL: "true"}}}));
                body = object.to_string().into();
            }
            client.send(http::Request::from_parts(head, body.into())).await
        }
    });
    kube::Client::new(service, "default")
}

/// Readies the cluster for a scenario. Refuses one that somebody else's autoscaler works in.
pub async fn lend(cluster: &KindCluster, state: &mut State) -> Result<()> {
    let foreign = ListParams::default().labels(&format!("!{LABEL}"));
    let pools = all(cluster, &karpenter("NodePool")).list_metadata(&foreign).await;
    if let Some(pool) = found(pools)?.iter().flatten().next() {
        bail!("the cluster has a NodePool of its own, {}; name one that has none", pool.name_any());
    }
    if *state != State::Clean {
        take_back(cluster, state).await?;
    }
    // An add-on that the taint kept waiting would be given a simulated node.
    let (pods, unbound) =
        (Api::<Pod>::all(cluster.client.clone()), ListParams::default().fields("spec.nodeName="));
    wait(|| async {
        let waiting = pods.list_metadata(&unbound).await?;
        Ok(waiting.iter().next().map(|pod| format!("the cluster's own pod {} to get a node", pod.name_any())))
    })
    .await?;
    *state = State::Used;
    set_taint(cluster, true).await
}

pub async fn take_back(cluster: &KindCluster, state: &mut State) -> Result<()> {
    empty(cluster).await?;
    set_taint(cluster, false).await?;
    *state = State::Clean;
    Ok(())
}

async fn empty(cluster: &KindCluster) -> Result<()> {
    tokio::try_join!(cluster.uninstall(charts::CONTROLLER), cluster.uninstall(charts::CLOUD))?;
    let discovery = Discovery::new(cluster.client.clone()).run_aggregated().await?;
    let kinds: Vec<_> = (discovery.groups().flat_map(|group| group.resources_by_stability()))
        .filter(|(_, abilities)| {
            abilities.supports_operation("list") && abilities.supports_operation("delete")
        })
        .map(|(resource, _)| resource)
        .collect();
    wait(|| async {
        let left = try_join_all(kinds.iter().map(|kind| sweep(cluster, kind))).await?;
        let leftovers = [sweep_pods(cluster).await?, sweep_volumes(cluster).await?];
        Ok(left.into_iter().chain(leftovers).flatten().next().map(|what| format!("{what} to be deleted")))
    })
    .await?;

    let at_once = DeleteParams::default();
    for name in [LEASE, "tenon-standby"] {
        found(cluster.api::<Lease>().delete(name, &at_once).await)?;
    }
    found(cluster.api::<ConfigMap>().delete("tenon-learned", &at_once).await)?;
    // The next scenario may use the same names, and must not find this one's events.
    let events = Api::<Event>::namespaced(cluster.client.clone(), "default");
    events.delete_collection(&at_once, &ListParams::default()).await?;
    Ok(())
}

/// Deletes the scenario's objects of one kind, and names one if any was still there.
async fn sweep(cluster: &KindCluster, kind: &ApiResource) -> Result<Option<String>> {
    // The controller and the fake cloud, which made these and would release them, are gone.
    let is_machine = ["Node", "NodeClaim"].contains(&kind.kind.as_str());
    let is_custom = cluster.crds.iter().any(|crd| crd["spec"]["names"]["kind"] == kind.kind);
    let selector = ListParams::default().labels(if is_machine { NODE_POOL } else { LABEL });
    let objects =
        found(all(cluster, kind).list_metadata(&selector).await)?.map(|list| list.items).unwrap_or_default();
    for object in &objects {
        let api = match object.namespace() {
            Some(namespace) => Api::namespaced_with(cluster.client.clone(), &namespace, kind),
            None => all(cluster, kind),
        };
        if object.meta().deletion_timestamp.is_none() {
            let policy =
                if is_machine || is_custom { DeleteParams::background() } else { DeleteParams::foreground() };
            found(api.delete(&object.name_any(), &policy).await)?;
        }
        if is_machine || is_custom {
            let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
            found(api.patch_metadata(&object.name_any(), &PatchParams::default(), &release).await)?;
        }
    }
    Ok(objects.first().map(|object| format!("{} {}", kind.kind, object.name_any())))
}

/// Ends the pods of nodes that are gone, which Kubernetes would do only after a minute.
async fn sweep_pods(cluster: &KindCluster) -> Result<Option<String>> {
    let nodes = Api::<Node>::all(cluster.client.clone()).list_metadata(&ListParams::default()).await?;
    let elsewhere: String = nodes.iter().map(|node| format!("spec.nodeName!={},", node.name_any())).collect();
    let selector = ListParams::default().fields(&format!("{elsewhere}spec.nodeName!="));
    let pods = Api::<Pod>::all(cluster.client.clone()).list_metadata(&selector).await?;
    for pod in &pods {
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &pod.namespace().unwrap_or_default());
        found(api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await)?;
    }
    Ok(pods.iter().next().map(|pod| format!("Pod {}", pod.name_any())))
}

/// Deletes the volumes that the fake cloud provisioned, and their claims.
async fn sweep_volumes(cluster: &KindCluster) -> Result<Option<String>> {
    let api = Api::<PersistentVolume>::all(cluster.client.clone());
    let mut volumes = api.list(&ListParams::default()).await?.items;
    volumes.retain(|volume| volume.annotations().contains_key("fake-aws.test/provisioned"));
    for volume in &volumes {
        let claim = volume.spec.clone().and_then(|spec| spec.claim_ref).unwrap_or_default();
        if let Some((namespace, name)) = claim.namespace.zip(claim.name) {
            let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client.clone(), &namespace);
            found(claims.delete(&name, &DeleteParams::default()).await)?;
        }
        found(api.delete(&volume.name_any(), &DeleteParams::default()).await)?;
    }
    Ok(volumes.first().map(|volume| format!("PersistentVolume {}", volume.name_any())))
}

async fn set_taint(cluster: &KindCluster, wanted: bool) -> Result<()> {
    let nodes = Api::<Node>::all(cluster.client.clone());
    for name in &cluster.nodes {
        wait(|| async {
            let Some(node) = nodes.get_opt(name).await? else {
                return Ok(Some(format!("{name} to register")));
            };
            let version = node.resource_version();
            let mut taints = node.spec.unwrap_or_default().taints.unwrap_or_default();
            taints.retain(|held| *held != taint());
            taints.extend(wanted.then(taint));
            let patch =
                Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}}));
            match nodes.patch(name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {
                    Ok(Some(format!("{name} to stop changing")))
                }
                patched => Ok(patched.map(|_| None)?),
            }
        })
        .await?;
    }
    Ok(())
}

fn karpenter(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("karpenter.sh", "v1", kind))
}

fn all(cluster: &KindCluster, kind: &ApiResource) -> Api<DynamicObject> {
    Api::all_with(cluster.client.clone(), kind)
}

/// `None` for an object, or a kind, that does not exist.
pub fn found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}
