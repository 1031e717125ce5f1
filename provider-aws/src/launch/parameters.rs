//! A launch as it is stored on its claims. Later releases must be able to read it, and to build the
//! same `CreateFleet` request from it, so fields may only be added, with defaults.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;
use tenon_provider_api::{CapacityType, ErrorKind, Labels, ProviderError};

use crate::catalog::offering_labels;
use crate::discovery::ReservationTerms;
use crate::tags::Tags;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    pub node_class: SmolStr,
    pub capacity_type: CapacityType,
    pub templates: Vec<Template>,
    pub subnets: Vec<Subnet>,
    /// Cheapest first.
    pub choices: Vec<Choice>,
    pub tags: Tags,
    pub tenancy: SmolStr,
    pub security_groups: Vec<SmolStr>,
    /// How many addresses each node is expected to take from its subnet.
    pub addresses: i64,
    /// Whether EC2 must follow the order of `choices`, and not its own prices.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prioritized: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_group: Option<SmolStr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    pub name: String,
    pub image: SmolStr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<ReservationTerms>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    pub id: SmolStr,
    pub zone: SmolStr,
    pub zone_id: SmolStr,
    /// Whether the class has another subnet with room in this zone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_spare: bool,
}

/// An instance type, the index of its template, and the indexes of the subnets that it may start in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice(pub SmolStr, pub usize, pub Vec<usize>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Partition {
    /// EC2 spreads the instances evenly.
    Any,
    Number(i32),
}

/// One override of a fleet: an instance type in a subnet.
#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub instance_type: &'a SmolStr,
    pub template: &'a Template,
    pub subnet: &'a Subnet,
    pub priority: usize,
}

impl Parameters {
    pub fn read(stored: &Value) -> Result<Self, ProviderError> {
        Self::deserialize(stored).map_err(|error| {
            ProviderError::new(
                ErrorKind::BadConfiguration,
                format!("the stored launch cannot be read: {error}"),
            )
        })
    }

    pub fn pools(&self) -> impl Iterator<Item = Pool<'_>> {
        self.choices.iter().enumerate().flat_map(
            move |(priority, Choice(instance_type, template, subnets))| {
                subnets.iter().filter_map(move |subnet| {
                    let (template, subnet) = (self.templates.get(*template)?, self.subnets.get(*subnet)?);
                    Some(Pool { instance_type, template, subnet, priority })
                })
            },
        )
    }

    pub fn partition_number(&self) -> Option<i32> {
        match self.partition? {
            Partition::Any => None,
            Partition::Number(number) => Some(number),
        }
    }

    /// The labels of the offering that `pool` stands for.
    pub fn labels(&self, pool: Pool) -> Labels {
        let (Subnet { zone, zone_id, .. }, group) = (pool.subnet, self.placement_group.as_deref());
        let mut labels = offering_labels(zone, zone_id, self.capacity_type, group, self.partition_number());
        labels.extend(pool.template.reservation.iter().flat_map(ReservationTerms::labels));
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_parameters_open_whole() {
        let claim: Value =
            serde_json::from_str(include_str!("../../../tests/stored/v1/claim-launching.json")).unwrap();
        let attempt = claim["metadata"]["annotations"]["tenon.sh/launch-attempt"].as_str().unwrap();
        let stored = &serde_json::from_str::<Value>(attempt).unwrap()["parameters"];
        let parameters = Parameters::read(stored).unwrap();
        assert_eq!((&serde_json::json!(parameters), parameters.pools().count()), (stored, 6));
    }
}
