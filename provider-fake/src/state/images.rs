//! Amazon's public node images, and the SSM parameters that name them.

use super::{State, ids::stable_id, populate::LONG_AGO, resources::Image};
use crate::{Tags, world::Architecture};

/// The account that owns the EKS images in most regions.
pub(super) const AMAZON: &str = "602401143452";

const LATEST_RELEASE: &str = "v20260101";
const LATEST_BOTTLEROCKET: &str = "1.52.0";

impl State {
    /// The id of the public image that an SSM path names. Any release exists, from when it is asked for.
    pub(crate) fn public_image(&mut self, path: &str) -> Option<String> {
        let (name, architecture) = image_name(path)?;
        let id = stable_id("ami", &[&self.world.region, &name]);
        self.resources.images.entry(id.clone()).or_insert_with(|| Image {
            id: id.clone(),
            windows: name.starts_with("Windows"),
            name,
            architecture,
            owner: AMAZON.into(),
            public: true,
            created: LONG_AGO,
            deprecated: None,
            never_joins: false,
            tags: Tags::new(),
        });
        Some(id)
    }

    /// Makes the latest images for the cluster's version findable by name.
    pub(super) fn publish_images(&mut self) {
        let version = self.world.cluster.version.clone();
        for arch in ["x86_64", "arm64"] {
            for variant in ["standard", "nvidia"] {
                let folder =
                    format!("/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{arch}/{variant}");
                self.public_image(&format!("{folder}/recommended/image_id"));
            }
            self.public_image(&format!("/aws/service/bottlerocket/aws-k8s-{version}/{arch}/latest/image_id"));
        }
    }
}

fn image_name(path: &str) -> Option<(String, Architecture)> {
    use Architecture::{Arm64, X86_64};
    let parts: Vec<&str> =
        path.strip_prefix("/aws/service/")?.strip_suffix("/image_id")?.split('/').collect();
    let release = |stem: String, release: &str| match release {
        "recommended" => Some(format!("{stem}-{LATEST_RELEASE}")),
        pinned => pinned.strip_prefix(&stem)?.starts_with("-v").then(|| pinned.to_owned()),
    };
    let linux = |arch: &str| Architecture::named(arch).filter(|arch| matches!(arch, X86_64 | Arm64));
    match parts[..] {
        ["eks", "optimized-ami", version, "amazon-linux-2023", arch, variant, name] => {
            let exists = matches!((variant, arch), ("standard" | "nvidia", _) | ("neuron", "x86_64"));
            let stem = format!("amazon-eks-node-al2023-{arch}-{variant}-{version}");
            Some((release(stem, name).filter(|_| exists)?, linux(arch)?))
        }
        ["eks", "optimized-ami", version, family, name] => {
            let flavour =
                family.strip_prefix("amazon-linux-2").filter(|f| matches!(*f, "" | "-arm64" | "-gpu"))?;
            let architecture = if flavour == "-arm64" { Arm64 } else { X86_64 };
            Some((release(format!("amazon-eks{flavour}-node-{version}"), name)?, architecture))
        }
        ["bottlerocket", variant, arch, version] if variant.starts_with("aws-k8s-") => {
            let version = if version == "latest" { LATEST_BOTTLEROCKET } else { version };
            let machine = if arch == "arm64" { "aarch64" } else { arch };
            Some((format!("bottlerocket-{variant}-{machine}-v{version}"), linux(arch)?))
        }
        ["ami-windows-latest", name]
            if name.starts_with("Windows_Server-") && name.contains("EKS_Optimized") =>
        {
            Some((format!("{name}-2026.01.01"), X86_64))
        }
        _ => None,
    }
}
