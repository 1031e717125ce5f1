//! Creating, patching and deleting Kubernetes objects of any kind, without discovery.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use kube::core::{ApiResource, GroupVersion};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::CONTROLLER_NAMESPACE;
use crate::scenario::ObjectName;

/// The built-in kinds that a step can name, and every built-in kind that is outside namespaces.
const BUILT_IN: [(&str, &str, Scope); 31] = {
    use Scope::{Cluster, Namespaced};
    [
        ("v1", "Pod", Namespaced),
        ("v1", "Event", Namespaced),
        ("v1", "Service", Namespaced),
        ("v1", "ConfigMap", Namespaced),
        ("v1", "PersistentVolumeClaim", Namespaced),
        ("apps/v1", "Deployment", Namespaced),
        ("apps/v1", "ReplicaSet", Namespaced),
        ("apps/v1", "StatefulSet", Namespaced),
        ("apps/v1", "DaemonSet", Namespaced),
        ("batch/v1", "Job", Namespaced),
        ("batch/v1", "CronJob", Namespaced),
        ("policy/v1", "PodDisruptionBudget", Namespaced),
        ("coordination.k8s.io/v1", "Lease", Namespaced),
        ("v1", "Node", Cluster),
        ("v1", "Namespace", Cluster),
        ("v1", "PersistentVolume", Cluster),
        ("storage.k8s.io/v1", "StorageClass", Cluster),
        ("storage.k8s.io/v1", "CSIDriver", Cluster),
        ("storage.k8s.io/v1", "CSINode", Cluster),
        ("storage.k8s.io/v1", "VolumeAttachment", Cluster),
        ("scheduling.k8s.io/v1", "PriorityClass", Cluster),
        ("node.k8s.io/v1", "RuntimeClass", Cluster),
        ("networking.k8s.io/v1", "IngressClass", Cluster),
        ("rbac.authorization.k8s.io/v1", "ClusterRole", Cluster),
        ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", Cluster),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", Cluster),
        ("apiregistration.k8s.io/v1", "APIService", Cluster),
        ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", Cluster),
        ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", Cluster),
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", Cluster),
        ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", Cluster),
    ]
};

/// Kinds that send the API server's requests to a pod, which on a simulated node answers none.
const NEED_A_REAL_POD: [&str; 3] =
    ["APIService", "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];

/// As many as Kubernetes supports in one cluster.
pub(crate) const MOST_PODS: u64 = 150_000;
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Cluster,
    Namespaced,
}

#[derive(Clone)]
pub struct Objects {
    client: kube::Client,
    kinds: Vec<(ApiResource, Scope)>,
    /// Clones share it.
    wishes: Arc<Mutex<Wishes>>,
}

/// The pods that the workloads written so far ask for.
#[derive(Default)]
struct Wishes {
    by_object: BTreeMap<ObjectName, u64>,
    total: u64,
}

impl Objects {
    /// Knows the built-in kinds and those of `crds`.
    pub fn new(client: kube::Client, crds: &[Value]) -> Self {
        let built_in =
            BUILT_IN.iter().filter_map(|(version, kind, scope)| Some((guess(version, kind)?, *scope)));
        Self {
            client,
            kinds: built_in.chain(crds.iter().filter_map(defined_by)).collect(),
            wishes: Arc::default(),
        }
    }

    /// The kinds that are known.
    pub fn kinds(&self) -> impl Iterator<Item = &ApiResource> {
        self.kinds.iter().map(|(resource, _)| resource)
    }

    /// Creates each object, or merges it into the one that exists, and creates namespaces as needed.
    /// Returns a note for each object that the cluster has no use for.
    pub async fn apply(&mut self, objects: impl IntoIterator<Item = &Value>) -> Result<Vec<String>> {
        let mut objects: Vec<_> = objects.into_iter().collect();
        self.count_pods(objects.iter().map(|object| (name_of(text(object, "/kind"), object), *object)))?;
        let first = ["Namespace", "CustomResourceDefinition", "PriorityClass", "RuntimeClass"];
        objects.sort_by_key(|object| !first.contains(&text(object, "/kind")));
        let mut notes = Vec::new();
        for object in objects {
            let (kind, name) = (text(object, "/kind"), text(object, "/metadata/name"));
            if NEED_A_REAL_POD.contains(&kind) {
                notes.push(format!("left out {kind} {name}: simulated pods cannot answer the API server"));
            } else if !self.apply_one(object).await.with_context(|| format!("cannot apply {kind} {name}"))? {
                // A pool or class in an old API version must not vanish with only a note.
                if self.kinds().any(|known| known.kind == kind) {
                    bail!(
                        "cannot apply {kind} {name}: the cluster does not serve {}",
                        text(object, "/apiVersion")
                    );
                }
                notes.push(format!("left out {kind} {name}: the cluster has no such kind"));
            }
        }
        Ok(notes)
    }

    /// False if the cluster does not serve the object's kind.
    async fn apply_one(&mut self, object: &Value) -> Result<bool> {
        let (version, kind) = (text(object, "/apiVersion"), text(object, "/kind"));
        let known = self.kinds.iter().find(|(known, _)| known.api_version == version && known.kind == kind);
        let (resource, scope) = match known {
            Some(known) => known.clone(),
            None => (guess(version, kind).context("its apiVersion is malformed")?, Scope::Namespaced),
        };
        let namespace = Some(text(object, "/metadata/namespace")).filter(|name| !name.is_empty());
        let collection = path(&resource, scope, namespace);
        let mut object = object.clone();
        if let Some(metadata) = object["metadata"].as_object_mut() {
            // What `kubectl get` adds cannot be written to another cluster.
            metadata.retain(|key, _| !["resourceVersion", "uid", "managedFields"].contains(&key.as_str()));
        }

        let mut created = self.send(Method::POST, &collection, Some(&object)).await;
        if let (Some(404), Some(namespace)) = (code(&created), namespace) {
            let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            if self.send(Method::POST, "/api/v1/namespaces", Some(&manifest)).await.is_ok() {
                created = self.send(Method::POST, &collection, Some(&object)).await;
            }
        }
        let address = format!("{collection}/{}", text(&object, "/metadata/name"));
        match code(&created) {
            Some(404) => return Ok(false),
            Some(409) => self.send(Method::PATCH, &address, Some(&object)).await.map_err(plain)?,
            _ => created.map_err(plain)?,
        };
        if let Some(defined) = defined_by(&object) {
            self.await_established(&address).await?;
            self.kinds.push(defined);
        }
        Ok(true)
    }

    async fn await_established(&self, address: &str) -> Result<()> {
        for _ in 0..600 {
            let crd = self.send(Method::GET, address, None).await.map_err(plain)?;
            let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
            if conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        bail!("it was not established within 30 s")
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, name: &ObjectName, patch: &Value) -> Result<()> {
        let found = self.find(name).await?;
        self.patch_each(found.into_iter().map(|(name, _)| (name, patch.clone())).collect()).await
    }

    /// Multiplies `spec.replicas`, and rounds up.
    pub async fn multiply(&self, name: &ObjectName, factor: f64) -> Result<()> {
        let scaled = |(name, replicas)| {
            (name, json!({"spec": {"replicas": (f64::from(replicas) * factor).ceil() as u32}}))
        };
        self.patch_each(self.replicas(name).await?.into_iter().map(scaled).collect()).await
    }

    /// Each object that a name stands for, with its `spec.replicas`.
    pub async fn replicas(&self, name: &ObjectName) -> Result<Vec<(ObjectName, u32)>> {
        let replicas = |object: &Value| object["spec"]["replicas"].as_f64().unwrap_or(1.0) as u32;
        Ok(self.find(name).await?.into_iter().map(|(name, object)| (name, replicas(&object))).collect())
    }

    /// Applies a JSON merge patch to each of these objects that still exists.
    pub async fn patch_each(&self, patches: Vec<(ObjectName, Value)>) -> Result<()> {
        self.count_pods(patches.iter().map(|(name, patch)| (name.clone(), patch)))?;
        for (name, patch) in &patches {
            self.write(Method::PATCH, name, patch).await?;
        }
        Ok(())
    }

    pub async fn delete(&self, name: &ObjectName) -> Result<()> {
        for (name, _) in self.find(name).await? {
            self.write(Method::DELETE, &name, &json!({"propagationPolicy": "Background"})).await?;
            let wishes = &mut *self.wishes.lock();
            wishes.total -= wishes.by_object.remove(&name).unwrap_or(0);
        }
        Ok(())
    }

    /// The objects that a name stands for, each with its own full name.
    async fn find(&self, name: &ObjectName) -> Result<Vec<(ObjectName, Value)>> {
        let (resource, scope) = self.kind_of(name)?;
        let everywhere = name.name == "*" && name.namespace.is_none();
        let collection =
            path(resource, if everywhere { Scope::Cluster } else { *scope }, name.namespace.as_deref());
        let found = if name.name == "*" {
            let mut list = self.send(Method::GET, &collection, None).await.map_err(plain)?;
            serde_json::from_value::<Option<Vec<Value>>>(list["items"].take())?.unwrap_or_default()
        } else {
            vec![self.send(Method::GET, &format!("{collection}/{}", name.name), None).await.map_err(plain)?]
        };
        let is_ours = |item: &Value| !everywhere || text(item, "/metadata/namespace") != CONTROLLER_NAMESPACE;
        Ok(found.into_iter().filter(is_ours).map(|item| (name_of(&name.kind, &item), item)).collect())
    }

    fn kind_of(&self, name: &ObjectName) -> Result<&(ApiResource, Scope)> {
        self.kinds.iter().find(|(known, _)| known.kind.eq_ignore_ascii_case(&name.kind)).with_context(|| {
            let known: Vec<_> = self.kinds().map(|known| known.kind.to_lowercase()).collect();
            let hint = tenon_controller::manifest::closest(&name.kind, known.iter().map(String::as_str));
            format!(
                "unknown kind `{}`{}",
                name.kind,
                hint.map(|kind| format!("; write `{kind}`")).unwrap_or_default()
            )
        })
    }

    /// An object that has gone is no error.
    async fn write(&self, method: Method, name: &ObjectName, body: &Value) -> Result<()> {
        let (resource, scope) = self.kind_of(name)?;
        let address = format!("{}/{}", path(resource, *scope, name.namespace.as_deref()), name.name);
        match self.send(method, &address, Some(body)).await {
            gone if code(&gone) == Some(404) => Ok(()),
            done => done.map(drop).map_err(plain),
        }
    }

    /// Refuses objects or patches with which the cluster's workloads would ask for more pods than it can hold.
    fn count_pods<'a>(&self, writes: impl Iterator<Item = (ObjectName, &'a Value)>) -> Result<()> {
        let wishes = &mut *self.wishes.lock();
        for (name, body) in writes {
            let field = match name.kind.as_str() {
                "deployment" | "statefulset" | "replicationcontroller" => "replicas",
                "replicaset" if body["metadata"]["ownerReferences"].is_null() => "replicas",
                "job" => "parallelism",
                "horizontalpodautoscaler" => "minReplicas",
                _ => continue,
            };
            if let Some(pods) = body["spec"][field].as_u64().map(|pods| pods.min(u32::MAX.into())) {
                wishes.total = wishes.total + pods - wishes.by_object.insert(name, pods).unwrap_or(0);
            }
        }
        let total = wishes.total;
        ensure!(
            total <= MOST_PODS,
            "the workloads ask for {total} pods, which is more than the limit of {MOST_PODS}"
        );
        Ok(())
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> kube::Result<Value> {
        let (query, content_type) = match method {
            Method::PATCH => ("?fieldValidation=Strict", "application/merge-patch+json"),
            Method::POST => ("?fieldValidation=Strict", "application/json"),
            _ => ("", "application/json"),
        };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{path}{query}"))
            .header(http::header::CONTENT_TYPE, content_type)
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(kube::Error::HttpError)?;
        let reply = tokio::time::timeout(DEADLINE, self.client.request(request)).await;
        reply.map_err(|late| kube::Error::Service(late.into()))?
    }
}

fn name_of(kind: &str, object: &Value) -> ObjectName {
    let namespace = Some(text(object, "/metadata/namespace")).filter(|name| !["", "default"].contains(name));
    let name = text(object, "/metadata/name").to_owned();
    ObjectName { kind: kind.to_lowercase(), namespace: namespace.map(str::to_owned), name }
}

pub(crate) fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn guess(api_version: &str, kind: &str) -> Option<ApiResource> {
    Some(ApiResource::from_gvk(&api_version.parse::<GroupVersion>().ok()?.with_kind(kind)))
}

fn defined_by(crd: &Value) -> Option<(ApiResource, Scope)> {
    let spec = &crd.get("spec").filter(|_| crd["kind"] == "CustomResourceDefinition")?;
    let stored = spec["versions"].as_array()?.iter().find(|version| version["storage"] == true)?;
    let kind =
        GroupVersion::gv(text(spec, "/group"), text(stored, "/name")).with_kind(text(spec, "/names/kind"));
    let scope = if spec["scope"] == "Cluster" { Scope::Cluster } else { Scope::Namespaced };
    Some((ApiResource::from_gvk_with_plural(&kind, text(spec, "/names/plural")), scope))
}

fn path(resource: &ApiResource, scope: Scope, namespace: Option<&str>) -> String {
    let root = if resource.group.is_empty() { "api" } else { "apis" };
    let (version, plural) = (&resource.api_version, &resource.plural);
    match scope {
        Scope::Cluster => format!("/{root}/{version}/{plural}"),
        Scope::Namespaced => {
            format!("/{root}/{version}/namespaces/{}/{plural}", namespace.unwrap_or("default"))
        }
    }
}

fn code(result: &kube::Result<Value>) -> Option<u16> {
    match result {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

/// The API server's own sentence, without kube's dump of the whole reply.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!(status.message),
        other => other.into(),
    }
}
