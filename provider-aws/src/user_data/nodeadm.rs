//! AL2023: the user's parts, then a NodeConfig, which comes last and so wins.

use serde_json::{Value, json};

use super::Bootstrap;
use super::mime::{self, Part};

const NODE_CONFIG: &str = "application/node.eks.aws";

pub(super) fn render(bootstrap: &Bootstrap) -> Result<String, String> {
    let cluster = bootstrap.cluster;
    let mut kubelet = bootstrap.kubelet.fields();
    kubelet.insert("registerWithTaints".to_owned(), json!(bootstrap.taints));
    let mut config = json!({
        "apiVersion": "node.eks.aws/v1alpha1",
        "kind": "NodeConfig",
        "spec": {
            "cluster": {
                "name": cluster.name,
                "apiServerEndpoint": cluster.endpoint,
                "cidr": cluster.service_cidr,
            },
            "kubelet": {"config": kubelet, "flags": [bootstrap.labels_flag()]},
        },
    });
    if let Some(ca_bundle) = &cluster.ca_bundle {
        config["spec"]["cluster"]["certificateAuthority"] = json!(ca_bundle);
    }
    if bootstrap.stripes_local_disks {
        config["spec"]["instance"] = json!({"localStorage": {"strategy": "RAID0"}});
    }
    config.sort_all_objects();
    let config = serde_saphyr::to_string(&config).map_err(|error| format!("cannot be merged: {error}"))?;

    let mut parts = mime::parts(&bootstrap.custom, classify)?;
    parts.push(Part::new(NODE_CONFIG, &config));
    Ok(mime::archive(&parts))
}

fn classify(text: &str) -> Result<&'static str, String> {
    if text.trim_start().starts_with("#!") {
        return Ok(mime::SHELL);
    }
    match serde_saphyr::from_str::<Value>(text) {
        Ok(Value::Object(_)) => Ok(NODE_CONFIG),
        Err(error) if text.lines().any(|line| line.trim_end() == "kind: NodeConfig") => {
            // Later lines quote the text, which may hold secrets.
            let error = error.to_string();
            Err(format!(
                "is a NodeConfig that is not valid YAML: {}",
                error.lines().next().unwrap_or_default()
            ))
        }
        _ => Ok(mime::SHELL),
    }
}
