//! What the API server adds to an object, and what it refuses.

use serde::Deserialize;
use serde_json::{Value, json};

use super::object::{Key, Meta, Object, set_condition};
use super::resources::*;
use super::verbs::copy_field;
use super::{Refusal, Store, schema};
use crate::json::{Json, count_or_percent};
use crate::pod_spec::selector;
use crate::sim::control::cron_jobs;
use crate::sim::spec::{NOT_READY, PodSpec, UNREACHABLE};

/// Drops nulls, and refuses an object whose outline the rest of the model could not edit.
pub fn check_shape(resource: &Resource, json: &mut Value) -> Result<(), Refusal> {
    drop_nulls(json);
    let is_mapping = |field: &str| json.get(field).is_none_or(Value::is_object);
    if json["metadata"].is_object() && is_mapping("spec") && is_mapping("status") {
        return Ok(());
    }
    let name = json["metadata"]["name"].text();
    Err(Refusal::invalid(&resource.kind, name, "metadata, spec and status must be mappings"))
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn default(field: &mut Value, value: impl Into<Value>) {
    if field.is_null() {
        *field = value.into();
    }
}

/// The defaults and admission plugins that apply only when an object is created.
pub fn admit_new(store: &Store, resource: &Resource, json: &mut Value) -> Result<(), Refusal> {
    if resource.has_status && resource.id != NODES {
        copy_field(json, &Value::Null, "status");
    }
    match resource.id.as_str() {
        PODS => admit_pod(store, json)?,
        NODES => {
            let mut taints = json["spec"]["taints"].items().to_vec();
            if !taints.iter().any(|taint| taint["key"] == NOT_READY && taint["effect"] == "NoSchedule") {
                taints.push(json!({"key": NOT_READY, "effect": "NoSchedule"}));
            }
            json["spec"]["taints"] = taints.into();
        }
        NAMESPACES => {
            let name = json["metadata"]["name"].clone();
            json_patch::merge(json, &json!({"metadata": {"labels": {"kubernetes.io/metadata.name": name}}}));
            json["status"]["phase"] = "Active".into();
        }
        CLAIMS => {
            let is_default = "storageclass.kubernetes.io/is-default-class";
            let mut classes = store.list(STORAGE_CLASSES, "");
            if let Some(class) =
                classes.find(|class| class.json["metadata"]["annotations"][is_default] == "true")
            {
                default(&mut json["spec"]["storageClassName"], class.key.name.as_str());
            }
            json["status"]["phase"] = "Pending".into();
        }
        VOLUMES => json["status"]["phase"] = "Available".into(),
        STORAGE_CLASSES => {
            default(&mut json["volumeBindingMode"], "Immediate");
            default(&mut json["reclaimPolicy"], "Delete");
        }
        CRDS => {
            json["status"]["acceptedNames"] = json["spec"]["names"].clone();
            for kind in ["NamesAccepted", "Established"] {
                set_condition(json, json!({"type": kind, "status": "True"}), store.now());
            }
        }
        _ => {}
    }
    Ok(())
}

fn admit_pod(store: &Store, pod: &mut Value) -> Result<(), Refusal> {
    let spec = &mut pod["spec"];
    default(&mut spec["terminationGracePeriodSeconds"], 30);
    default(&mut spec["schedulerName"], "default-scheduler");
    default(&mut spec["restartPolicy"], "Always");

    let class = match spec["priorityClassName"].text() {
        "" => store.list(PRIORITY_CLASSES, "").find(|class| class.json["globalDefault"] == true),
        name => Some(store.get(PRIORITY_CLASSES, &Key::global(name)).ok_or_else(|| {
            Refusal::new(403, "Forbidden", format!("no PriorityClass with name {name} was found"))
        })?),
    };
    let class = class.map_or(&Value::Null, |class| &class.json);
    spec["priority"] = class["value"].as_i64().unwrap_or(0).into();
    spec["preemptionPolicy"] = class["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority").into();

    let mut tolerations = spec["tolerations"].items().to_vec();
    for key in [NOT_READY, UNREACHABLE] {
        let covers = |toleration: &Value| {
            [key, ""].contains(&toleration["key"].text())
                && ["NoExecute", ""].contains(&toleration["effect"].text())
        };
        if !tolerations.iter().any(covers) {
            tolerations.push(
                json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}),
            );
        }
    }
    spec["tolerations"] = tolerations.into();

    let host_network = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(resources) = container.get_mut("resources").filter(|it| it["limits"].is_object()) {
                let mut requests = resources["limits"].clone();
                json_patch::merge(&mut requests, resources.get("requests").unwrap_or(&json!({})));
                resources["requests"] = requests;
            }
            let ports = container.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
            for port in ports.filter(|port| port.is_object()) {
                default(&mut port["protocol"], "TCP");
                if host_network {
                    port["hostPort"] = port["containerPort"].clone();
                }
            }
        }
    }

    let gated = !spec["schedulingGates"].items().is_empty();
    pod["status"] = json!({"phase": "Pending"});
    if gated {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"});
        set_condition(pod, condition, store.now());
    }
    Ok(())
}

/// The defaults and rules that apply to every write.
pub fn admit(resource: &Resource, json: &mut Value, old: Option<&Object>) -> Result<(), Refusal> {
    check(resource, json, old)
        .map_err(|cause| Refusal::invalid(&resource.kind, json["metadata"]["name"].text(), cause))
}

fn check(resource: &Resource, json: &mut Value, old: Option<&Object>) -> Result<(), String> {
    if json["metadata"]["finalizers"].as_array().is_some_and(Vec::is_empty) {
        copy_field(&mut json["metadata"], &Value::Null, "finalizers");
    }
    if let Some(old) = old.filter(|old| old.is_deleting()) {
        let is_new = |name: &Value| !old.meta.finalizers.iter().any(|known| known == name.text());
        if json["metadata"]["finalizers"].items().iter().any(is_new) {
            return Err(
                "metadata.finalizers: no new finalizers can be added if the object is being deleted".into()
            );
        }
    }
    if let Some(schema) = &resource.schema {
        return schema::admit(schema, json, old.map_or(&Value::Null, |old| &old.json));
    }
    match resource.id.as_str() {
        DEPLOYMENTS | REPLICA_SETS | STATEFUL_SETS => {
            default(&mut json["spec"]["replicas"], 1);
            json["spec"]["replicas"].count().ok_or("spec.replicas: must be a whole number, 0 or more")?;
            check_template(&json["spec"]["template"])
        }
        DAEMON_SETS | JOBS => check_template(&json["spec"]["template"]),
        CRON_JOBS => {
            cron_jobs::schedule(json["spec"]["schedule"].text())?;
            check_template(&json["spec"]["jobTemplate"]["spec"]["template"])
        }
        AUTOSCALERS => {
            let least =
                json["spec"].get("minReplicas").map_or(Some(1), Json::count).filter(|least| *least > 0);
            let least = least.ok_or("spec.minReplicas: must be greater than or equal to 1")?;
            let most = json["spec"]["maxReplicas"].count().filter(|most| *most >= least);
            Ok(most.map(drop).ok_or("spec.maxReplicas: must be greater than or equal to `minReplicas`")?)
        }
        BUDGETS => check_budget(&json["spec"]),
        _ => Ok(()),
    }
}

fn check_template(template: &Value) -> Result<(), String> {
    PodSpec::parse(template).map_err(|error| format!("spec.template: {error}"))?;
    if let Some(metadata) = template.get("metadata") {
        metadata.as_object().ok_or("spec.template.metadata: must be a mapping")?;
        Meta::deserialize(metadata).map_err(|error| format!("spec.template.metadata: {error}"))?;
    }
    Ok(())
}

fn check_budget(spec: &Value) -> Result<(), String> {
    let limits = ["minAvailable", "maxUnavailable"];
    if limits.iter().all(|field| spec.get(field).is_some()) {
        return Err("spec: minAvailable and maxUnavailable cannot be both set".into());
    }
    let is_valid =
        |limit: &Value| count_or_percent(limit, 100, true).is_some_and(|it| limit.is_number() || it <= 100);
    if let Some(field) =
        limits.into_iter().find(|field| spec.get(field).is_some_and(|limit| !is_valid(limit)))
    {
        return Err(format!("spec.{field}: must be a whole number, 0 or more, or a percentage up to 100%"));
    }
    if !["", "IfHealthyBudget", "AlwaysAllow"].contains(&spec["unhealthyPodEvictionPolicy"].text()) {
        return Err("spec.unhealthyPodEvictionPolicy: must be IfHealthyBudget or AlwaysAllow".into());
    }
    selector(&spec["selector"]).map(drop).map_err(|error| format!("spec.selector: {error}"))
}
