//! The user data that joins a node to the cluster, merged with the node class's own.

mod bottlerocket;
mod mime;
mod nodeadm;
mod scripts;

use std::net::IpAddr;

use itertools::Itertools;
use tenon_provider_api::{Labels, Notice, Taint, labels};

use crate::class::{Family, Kubelet, Spec};

/// EC2's limit, before base64.
const MAX_BYTES: usize = 16 * 1024;

/// What a node must know of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub name: String,
    pub endpoint: String,
    /// PEM, in base64.
    pub ca_bundle: Option<String>,
    /// Known for AL2023 alone, which needs it.
    pub service_cidr: Option<String>,
    pub dns_address: Option<IpAddr>,
}

impl Cluster {
    pub fn is_ipv6(&self) -> bool {
        let cidr_is_ipv6 = || self.service_cidr.as_ref().is_some_and(|cidr| cidr.contains(':'));
        self.dns_address.map_or_else(cidr_is_ipv6, |address| address.is_ipv6())
    }
}

/// One node's part in its user data.
pub struct Node<'a> {
    pub labels: &'a Labels,
    pub taints: &'a [Taint],
    /// Applies unless the class sets its own.
    pub max_pods: i32,
    pub image_name: &'a str,
}

/// All that each family's writer needs.
struct Bootstrap<'a> {
    cluster: &'a Cluster,
    kubelet: Kubelet,
    labels: Labels,
    taints: &'a [Taint],
    /// The class's user data, without a byte-order mark or carriage returns.
    custom: String,
    stripes_local_disks: bool,
}

pub fn render(spec: &Spec, cluster: &Cluster, node: &Node) -> Result<String, Notice> {
    let text = match spec.family() {
        Family::Custom => Ok(spec.user_data.clone().unwrap_or_default()),
        Family::Al2023 => nodeadm::render(&Bootstrap::new(spec, cluster, node)?),
        Family::Al2 => scripts::al2(&Bootstrap::new(spec, cluster, node)?),
        Family::Bottlerocket => bottlerocket::render(&Bootstrap::new(spec, cluster, node)?, node.image_name),
        Family::Windows2019 | Family::Windows2022 | Family::Windows2025 => {
            scripts::windows(&Bootstrap::new(spec, cluster, node)?)
        }
    };
    let text = text.map_err(|problem| Notice::new("InvalidUserData", format!("spec.userData {problem}")))?;
    if text.len() > MAX_BYTES {
        let message = format!(
            "the user data is {} bytes with the cluster's settings, and EC2 takes {MAX_BYTES}; \
             shorten spec.userData",
            text.len()
        );
        return Err(Notice::new("UserDataSizeLimitExceeded", message));
    }
    Ok(text)
}

/// Notes on the parts of a class's user data that nodes will not get.
pub fn notices(spec: &Spec) -> Option<Notice> {
    (spec.family() == Family::Bottlerocket).then(|| bottlerocket::dropped_settings(&custom_text(spec)))?
}

fn custom_text(spec: &Spec) -> String {
    spec.user_data.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

impl<'a> Bootstrap<'a> {
    fn new(spec: &Spec, cluster: &'a Cluster, node: &Node<'a>) -> Result<Self, Notice> {
        let mut kubelet = spec.kubelet.clone();
        kubelet.max_pods.get_or_insert(node.max_pods);
        if kubelet.cluster_dns.is_empty() {
            kubelet.cluster_dns.extend(cluster.dns_address.map(|address| address.to_string()));
        }
        let mut labels = node.labels.clone();
        labels.retain(|key, _| kubelet_may_set(key));
        labels.insert(labels::DO_NOT_SYNC_TAINTS.into(), "true".into());

        // These reach the kubelet through shells and comma-separated flags, which have no escapes
        // in common. Kubernetes allows no character in them that would need one.
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let taints = node.taints.iter().map(|taint| (&taint.key, &taint.value));
        let maps = [
            &kubelet.system_reserved,
            &kubelet.kube_reserved,
            &kubelet.eviction_hard,
            &kubelet.eviction_soft,
        ];
        let keys = maps.into_iter().chain([&kubelet.eviction_soft_grace_period]).flat_map(|map| map.keys());
        let texts = labels.iter().chain(taints).flat_map(|(key, value)| [key.as_str(), value.as_str()]);
        if let Some(text) = texts.chain(keys.map(String::as_str)).find(|text| !is_plain(text)) {
            let message = format!("{text:?} cannot be in a label, a taint or a kubelet setting's name");
            return Err(Notice::new(
                "InvalidNodeSettings",
                format!("{message}; use letters, digits and -_./"),
            ));
        }
        let (custom, stripes_local_disks) = (custom_text(spec), spec.stripes_local_disks());
        Ok(Self { cluster, kubelet, labels, taints: node.taints, custom, stripes_local_disks })
    }

    fn labels_flag(&self) -> String {
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}")).join(",");
        format!("--node-labels=\"{labels}\"")
    }
}

/// The API server refuses a node that registers with labels in Kubernetes' own domains. The core
/// adds those once it has.
fn kubelet_may_set(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_within =
        |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !is_within("kubernetes.io") && !is_within("k8s.io")
}
