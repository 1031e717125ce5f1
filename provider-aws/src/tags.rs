//! The tags that mark what Tenon owns. All but `TOKEN` are Karpenter's, whose IAM policy needs them.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{Filter, Tag};

pub type Tags = BTreeMap<String, String>;

pub const CLUSTER: &str = "eks:eks-cluster-name";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const NODE_CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";
pub const NODE_CLAIM: &str = "karpenter.sh/nodeclaim";
pub const NAME: &str = "Name";
/// On an instance: the launch attempt that started it.
pub const TOKEN: &str = "tenon/launch-token";
pub const OWNER_PREFIX: &str = "kubernetes.io/cluster/";

/// A node class's own tags, and those that tie a resource to the class and the cluster.
pub fn owned(custom: &Tags, cluster: &str, class: &str) -> Tags {
    let mut tags = custom.clone();
    tags.insert(format!("{OWNER_PREFIX}{cluster}"), "owned".to_owned());
    tags.insert(CLUSTER.to_owned(), cluster.to_owned());
    tags.insert(NODE_CLASS.to_owned(), class.to_owned());
    tags
}

pub fn to_ec2(tags: &Tags) -> Vec<Tag> {
    tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect()
}

pub fn find<'a>(tags: &'a [Tag], key: &str) -> Option<&'a str> {
    tags.iter().find(|tag| tag.key() == Some(key)).map(|tag| tag.value().unwrap_or_default())
}

pub fn filter(name: &str, values: &[impl AsRef<str>]) -> Filter {
    let values = values.iter().map(|value| value.as_ref().to_owned()).collect();
    Filter::builder().name(name).set_values(Some(values)).build()
}

/// Matches resources with this tag. The value `*` stands for any.
pub fn has(key: &str, value: &str) -> Filter {
    if value == "*" { filter("tag-key", &[key]) } else { filter(&format!("tag:{key}"), &[value]) }
}

/// Matches what an autoscaler of this cluster created for any node class.
pub fn of_cluster(cluster: &str) -> Vec<Filter> {
    vec![has(CLUSTER, cluster), has(NODE_CLASS, "*")]
}
