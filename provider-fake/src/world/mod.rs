//! What exists in the cloud before the first call.

mod behaviour;
mod import;
pub(crate) mod manifests;
mod resources;

use std::{collections::BTreeMap, path::Path, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::{behaviour::*, resources::*};
use crate::{
    Error, InstanceType, Offering, Tags,
    catalog::{Catalog, zone_names},
};

/// The largest world or fault file.
const MAX_FILE_BYTES: usize = 16 << 20;

/// What exists. Every field is optional in a file.
///
/// A list that is left out gets the default named on its field, and an empty list means none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct World {
    pub region: String,
    pub account: String,
    /// Create whatever the node classes and pools of the attached cluster select. Default: yes, unless
    /// the world lists some of what they select by, such as its subnets.
    pub adopt_manifests: Option<bool>,
    #[serde(deserialize_with = "null_as_default")]
    pub cluster: Cluster,
    /// Default: the region's real zones. Zones that are listed all get a default subnet.
    pub zones: Option<Vec<String>>,
    /// Patterns that narrow the real catalogue. Default: all of it, or none if there are `instanceTypes`.
    pub catalog: Option<Vec<String>>,
    /// The world's own types.
    #[serde(deserialize_with = "null_as_default")]
    pub instance_types: Vec<InstanceType>,
    /// Applied in order.
    #[serde(deserialize_with = "null_as_default")]
    pub prices: Vec<Price>,
    /// Default: one in each of the first three zones, tagged `karpenter.sh/discovery: CLUSTER`.
    pub subnets: Option<Vec<Subnet>>,
    /// Default: one, named after the cluster and tagged like the subnets.
    pub security_groups: Option<Vec<SecurityGroup>>,
    /// The account's own. The public EKS images and their SSM parameters always exist.
    #[serde(deserialize_with = "null_as_default")]
    pub images: Vec<Image>,
    /// SSM parameters, which can also override the public ones.
    #[serde(deserialize_with = "null_as_default")]
    pub parameters: BTreeMap<String, String>,
    /// Default: `KarpenterNodeRole-CLUSTER`.
    pub roles: Option<Vec<Role>>,
    #[serde(deserialize_with = "null_as_default")]
    pub instance_profiles: Vec<InstanceProfile>,
    /// SQS queues. Every queue gets every EC2 and health event. Default: one named after the cluster.
    pub queues: Option<Vec<String>>,
    #[serde(deserialize_with = "null_as_default")]
    pub capacity_reservations: Vec<CapacityReservation>,
    #[serde(deserialize_with = "null_as_default")]
    pub placement_groups: Vec<PlacementGroup>,
    /// Finite capacity. Everything else is unlimited.
    #[serde(deserialize_with = "null_as_default")]
    pub pools: Vec<Pool>,
    #[serde(deserialize_with = "null_as_default")]
    pub quotas: Quotas,
    /// An IAM policy document that authorises every call, but for those of a role with its own.
    pub policy: Option<Value>,
    #[serde(deserialize_with = "null_as_default")]
    pub timing: Timing,
    #[serde(deserialize_with = "null_as_default")]
    pub nodes: Nodes,
    #[serde(deserialize_with = "null_as_default")]
    pub client_tokens: ClientTokens,
}

impl Default for World {
    fn default() -> Self {
        Self {
            region: "us-east-1".into(),
            account: "123456789012".into(),
            adopt_manifests: None,
            cluster: Cluster::default(),
            zones: None,
            catalog: None,
            instance_types: Vec::new(),
            prices: Vec::new(),
            subnets: None,
            security_groups: None,
            images: Vec::new(),
            parameters: BTreeMap::new(),
            roles: None,
            instance_profiles: Vec::new(),
            queues: None,
            capacity_reservations: Vec::new(),
            placement_groups: Vec::new(),
            pools: Vec::new(),
            quotas: Quotas::default(),
            policy: None,
            timing: Timing::default(),
            nodes: Nodes::default(),
            client_tokens: ClientTokens::default(),
        }
    }
}

impl World {
    /// The default world, but with only what it lists.
    pub fn strict() -> Self {
        Self { adopt_manifests: Some(false), ..Self::default() }
    }

    /// Whether it creates what manifests select.
    pub fn adopts(&self) -> bool {
        self.adopt_manifests.unwrap_or_else(|| {
            (self.subnets.is_none() && self.security_groups.is_none() && self.roles.is_none())
                && (self.images.is_empty() && self.parameters.is_empty() && self.instance_profiles.is_empty())
                && (self.capacity_reservations.is_empty() && self.placement_groups.is_empty())
        })
    }

    /// The default world, in the region whose zones the manifests name, with all that they select.
    pub fn for_manifests<'a>(manifests: impl IntoIterator<Item = &'a Value>) -> Self {
        let manifests: Vec<&Value> = manifests.into_iter().collect();
        let mut world = Self::default();
        if let Some(region) = manifests::region(&manifests) {
            world.region = region;
        }
        world.adopt(manifests);
        world
    }

    /// Adds whatever these EC2NodeClasses, NodePools and NodeOverlays select and the world lacks.
    pub fn adopt<'a>(&mut self, manifests: impl IntoIterator<Item = &'a Value>) {
        self.adopt_manifests = Some(self.adopts());
        manifests::adopt(self, &manifests.into_iter().collect::<Vec<_>>());
    }

    /// What is for sale in the zones that have a subnet, each with its US dollars an hour.
    pub fn price_list(&self) -> Result<Vec<(Offering, f64)>, Error> {
        let (catalog, subnets) = (Catalog::new(self).map_err(Error::World)?, self.listed_subnets());
        let usable = catalog.offerings().filter(|it| subnets.iter().any(|subnet| subnet.zone == it.zone));
        let priced = |it: Offering| {
            catalog.price(&it.instance_type, &it.zone, it.capacity_type).map(|price| (it, price))
        };
        Ok(usable.filter_map(priced).collect())
    }

    /// The CPU, memory, pods and accelerators that a Linux node of this type offers to pods. `kubelet` is
    /// the field of an EC2NodeClass, or null.
    pub fn allocatable(&self, kind: &InstanceType, kubelet: &Value) -> BTreeMap<String, String> {
        crate::kubelet::size::allocatable(self, kind, kubelet)
    }

    /// Reads a world file, or the JSON that the AWS CLI prints for `describe` calls, one after another.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        crate::error::load(path.as_ref(), str::parse)
    }
}

/// The lists with their defaults filled in.
impl World {
    fn discovery_tags(&self) -> Option<Tags> {
        Some(Tags::from([("karpenter.sh/discovery".into(), self.cluster.name.clone())]))
    }

    /// The zones that get a default subnet.
    fn main_zones(&self) -> Vec<String> {
        self.zones.clone().unwrap_or_else(|| zone_names(self).into_iter().take(3).collect())
    }

    pub(crate) fn listed_subnets(&self) -> Vec<Subnet> {
        let default =
            || self.main_zones().into_iter().map(|zone| Subnet { zone, ..Subnet::default() }).collect();
        let tagged =
            |subnet: Subnet| Subnet { tags: subnet.tags.or_else(|| self.discovery_tags()), ..subnet };
        self.subnets.clone().unwrap_or_else(default).into_iter().map(tagged).collect()
    }

    pub(crate) fn listed_security_groups(&self) -> Vec<SecurityGroup> {
        let default = || vec![SecurityGroup { name: self.cluster.name.clone(), ..SecurityGroup::default() }];
        let tagged = |group: SecurityGroup| SecurityGroup {
            tags: group.tags.or_else(|| self.discovery_tags()),
            ..group
        };
        self.security_groups.clone().unwrap_or_else(default).into_iter().map(tagged).collect()
    }

    pub(crate) fn listed_roles(&self) -> Vec<Role> {
        let name = format!("KarpenterNodeRole-{}", self.cluster.name);
        self.roles.clone().unwrap_or_else(|| vec![Role { name, ..Role::default() }])
    }

    /// The queues that get events.
    pub fn listed_queues(&self) -> Vec<String> {
        self.queues.clone().unwrap_or_else(|| vec![self.cluster.name.clone()])
    }
}

impl FromStr for World {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if let Some(imported) = import::from_cli_output(text) {
            return imported.map_err(Error::World);
        }
        let mut worlds: Vec<Self> = documents(text).map_err(Error::World)?;
        match worlds.len() {
            0 | 1 => Ok(worlds.pop().unwrap_or_default()),
            count => Err(Error::World(format!("a file holds one world, and this has {count} documents"))),
        }
    }
}

/// Parses the documents of a YAML or JSON text, skipping empty ones.
pub(crate) fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    if text.len() > MAX_FILE_BYTES {
        return Err(format!("the text is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    serde_saphyr::from_multiple(text).map_err(|error| error.without_snippet().to_string())
}

/// Templating tools write a list or map that has no entries as null.
fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
