//! What the model accepts of a manifest and does not act on.

use serde_json::Value;

use crate::json::Json;

/// The first such thing in an object, as words that follow "leaves out".
pub fn of(object: &Value) -> Option<&'static str> {
    let (kind, spec) = (object["kind"].text(), &object["spec"]);
    let job = if kind == "CronJob" { &spec["jobTemplate"]["spec"] } else { spec };
    let pod = if kind == "Pod" { spec } else { &job["template"]["spec"] };
    let has = |value: &Value, fields: &[&str]| fields.iter().any(|field| !value[field].is_null());
    Some(match kind {
        "HorizontalPodAutoscaler" => "metrics, so an autoscaler only keeps replicas within its bounds",
        "ResourceQuota" => "quotas",
        "LimitRange" => "default requests and limits",
        "RuntimeClass" if has(object, &["overhead", "scheduling"]) => {
            "the overhead and scheduling rules of runtimes"
        }
        "CustomResourceDefinition" => "operators, so custom resources make no pods",
        "CronJob" if !["", "UTC", "Etc/UTC"].contains(&spec["timeZone"].text()) => {
            "time zones, so schedules are in UTC"
        }
        "Job" | "CronJob" if has(job, &["activeDeadlineSeconds", "podFailurePolicy", "successPolicy"]) => {
            "the deadlines and policies of Jobs"
        }
        "Deployment" | "StatefulSet" | "DaemonSet" if spec["minReadySeconds"].count() > Some(0) => {
            "minReadySeconds"
        }
        "StatefulSet" if spec["updateStrategy"]["rollingUpdate"]["partition"].count() > Some(0) => {
            "partitions of rollouts"
        }
        _ if !["", "default-scheduler"].contains(&pod["schedulerName"].text()) => {
            "other schedulers, so their pods stay pending"
        }
        _ if has(pod, &["resourceClaims"]) => "resource claims",
        _ if has(pod, &["readinessGates"]) => "readiness gates",
        _ => return None,
    })
}
