//! The nodes that a NodePool allows, as far as its own spec tells.

use serde::Deserialize;
use tenon_provider_api::labels::{NODE_POOL, OS};
use tenon_provider_fake::{Label, Offering, Requirement};

use super::Object;
use crate::json::Json;
use crate::pod_spec::Taint;

pub struct Template<'a> {
    pub pool: &'a Object,
    pub taints: Vec<Taint>,
    requirements: Vec<Requirement>,
}

impl<'a> Template<'a> {
    pub fn of(pool: &'a Object) -> Self {
        let spec = &pool.spec["template"]["spec"];
        Self {
            pool,
            taints: Vec::deserialize(&spec["taints"]).unwrap_or_default(),
            requirements: Vec::deserialize(&spec["requirements"]).unwrap_or_default(),
        }
    }

    pub fn class(&self) -> &'a str {
        self.pool.spec["template"]["spec"]["nodeClassRef"]["name"].text()
    }

    /// `if_unknown` is what a requirement on an unknown label counts as.
    pub fn allows(&self, offering: &Offering, if_unknown: bool) -> bool {
        self.requirements.iter().all(|it| it.verdict(&self.label(offering, &it.key)).unwrap_or(if_unknown))
    }

    /// One label of the pool's nodes of this offering.
    pub fn label(&self, offering: &Offering, key: &str) -> Label {
        let label = offering.label(key);
        if label != Label::Unknown {
            return label;
        }
        let stated = self.pool.spec["template"]["metadata"]["labels"][key].as_str();
        let requirement = self.requirements.iter().find(|it| it.key == key);
        let domain = key.split_once('/').unwrap_or_default().0;
        let is_well_known =
            ["kubernetes.io", "k8s.aws", "karpenter.sh", "aws.com"].iter().any(|it| domain.ends_with(it));
        match (key, stated) {
            (_, Some(value)) => Label::Is(value.to_owned()),
            (NODE_POOL, _) => Label::Is(self.pool.name.clone()),
            (OS, _) if requirement.is_none_or(|it| it.accepts(Some("linux"))) => {
                Label::Is("linux".to_owned())
            }
            _ if is_well_known || requirement.is_some() => Label::Unknown,
            _ => Label::Absent,
        }
    }
}
