//! The Helm charts, carried in the binary so that it needs no checkout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use kube::api::ListParams;
use serde_json::Value;

use crate::objects::text;

pub const CONTROLLER: &str = "tenon";
pub const CLOUD: &str = "fake-cloud";
pub const RELEASE_LABEL: &str = "app.kubernetes.io/instance";

/// A chart's release. The name keeps it apart from any that the cluster's owner installed.
pub fn release(chart: &str) -> String {
    format!("{chart}-scenario")
}

/// Selects the pods of a chart's release.
pub fn selector(chart: &str) -> ListParams {
    ListParams::default().labels(&format!("{RELEASE_LABEL}={}", release(chart)))
}

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../charts/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "fake-cloud/Chart.yaml",
    "fake-cloud/templates/_helpers.tpl",
    "fake-cloud/templates/deployment.yaml",
    "fake-cloud/templates/rbac.yaml",
    "fake-cloud/templates/service.yaml",
    "fake-cloud/values.yaml",
    "tenon/Chart.yaml",
    "tenon/files/alerts.yaml",
    "tenon/files/dashboard.json",
    "tenon/files/karpenter-rbac.yaml",
    "tenon/files/rbac.yaml",
    "tenon/templates/NOTES.txt",
    "tenon/templates/_helpers.tpl",
    "tenon/templates/deployment.yaml",
    "tenon/templates/monitoring.yaml",
    "tenon/templates/poddisruptionbudget.yaml",
    "tenon/templates/rbac.yaml",
    "tenon/templates/service.yaml",
    "tenon/values.yaml",
];

/// Writes both charts into `folder`. The CRDs come from the types, as those in the repository do.
pub fn unpack(folder: &Path, crds: &[Value]) -> Result<()> {
    let crds =
        crds.iter().map(|crd| (format!("tenon/crds/{}.json", text(crd, "/metadata/name")), crd.to_string()));
    for (path, content) in
        FILES.iter().map(|&(path, content)| (path.to_owned(), content.to_owned())).chain(crds)
    {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        fs::write(path, content)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_charts_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("charts");
        let files: Vec<String> = walkdir::WalkDir::new(&root)
            .sort_by_file_name()
            .into_iter()
            .map(Result::unwrap)
            .filter(|entry| entry.file_type().is_file())
            .map(|entry| entry.path().strip_prefix(&root).unwrap().display().to_string())
            .filter(|path| !path.starts_with("tenon/crds/"))
            .collect();
        assert_eq!(files, FILES.iter().map(|(path, _)| *path).collect::<Vec<_>>());
    }
}
