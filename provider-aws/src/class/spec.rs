//! An `EC2NodeClass`'s spec. Doc comments on fields become the CRD's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenon_provider_api::resources::{self, GIB};

use super::{Alias, Family, Kubelet};
use crate::digest::digest;
use crate::tags::Tags;

/// How nodes are launched on EC2.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// The subnets that nodes may start in. A subnet needs to match one term.
    pub subnet_selector_terms: Vec<SubnetTerm>,
    /// The security groups that every node gets. A group needs to match one term.
    pub security_group_selector_terms: Vec<SecurityGroupTerm>,
    /// The images to choose from. The newest for each architecture and variant is used.
    pub ami_selector_terms: Vec<ImageTerm>,
    /// The capacity reservations that nodes of capacity type `reserved` may use.
    pub capacity_reservation_selector_terms: Vec<ReservationTerm>,
    /// An existing placement group to start nodes in.
    pub placement_group_selector: Option<PlacementGroupSelector>,
    /// Decides the user data's format and the default disks. An alias implies it.
    pub ami_family: Option<Family>,
    /// The nodes' IAM role, for which the controller manages an instance profile.
    pub role: Option<String>,
    /// An existing instance profile, in place of `role`.
    pub instance_profile: Option<String>,
    /// Merged with the settings that join a node to the cluster. The family `Custom` takes it as it is.
    pub user_data: Option<String>,
    /// Tags for instances, volumes, network interfaces and launch templates.
    pub tags: Tags,
    /// Passed to CreateFleet as its `Context`.
    pub context: Option<String>,
    pub kubelet: Kubelet,
    /// The nodes' EBS volumes. The default depends on the family.
    pub block_device_mappings: Vec<BlockDeviceMapping>,
    /// `RAID0` stripes the local disks and keeps ephemeral storage on them.
    pub instance_store_policy: Option<InstanceStorePolicy>,
    pub metadata_options: MetadataOptions,
    /// The interfaces that a node starts with, in place of the single default one.
    pub network_interfaces: Vec<NetworkInterface>,
    /// Overrides the subnet's choice of whether a node gets a public address.
    #[serde(rename = "associatePublicIPAddress")]
    pub associate_public_ip_address: Option<bool>,
    /// How many address prefixes each interface starts with.
    pub ip_prefix_count: Option<i32>,
    /// Turns on CloudWatch's detailed monitoring.
    pub detailed_monitoring: Option<bool>,
    pub connection_tracking: Option<ConnectionTracking>,
    pub cpu_options: CpuOptions,
    pub enclave_options: EnclaveOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SubnetTerm {
    /// Tags that the subnet must all have. The value `*` matches any.
    pub tags: Tags,
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecurityGroupTerm {
    /// Tags that the group must all have. The value `*` matches any.
    pub tags: Tags,
    pub id: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageTerm {
    /// One of EKS's images, as `family@version`: `al2023@v20260101` or `bottlerocket@latest`.
    pub alias: Option<String>,
    /// Tags that the image must all have. The value `*` matches any.
    pub tags: Tags,
    pub id: Option<String>,
    /// May hold wildcards. Without `owner`, only your own and Amazon's images are searched.
    pub name: Option<String>,
    /// An account ID, `self`, `amazon` or `aws-marketplace`.
    pub owner: Option<String>,
    /// The name or ARN of an SSM parameter that holds an image's ID.
    pub ssm_parameter: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReservationTerm {
    /// Tags that the reservation must all have. The value `*` matches any.
    pub tags: Tags,
    pub id: Option<String>,
    /// The account that owns the reservation.
    #[serde(rename = "ownerID")]
    pub owner_id: Option<String>,
    pub instance_match_criteria: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PlacementGroupSelector {
    pub name: Option<String>,
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDeviceMapping {
    /// Such as `/dev/xvda`.
    pub device_name: Option<String>,
    pub ebs: Option<Volume>,
    /// Marks the volume that holds the kubelet's data, and so decides ephemeral storage.
    pub root_volume: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// In `Gi`, `G`, `Ti` or `T`. Rounded up to whole GiB.
    pub volume_size: Option<String>,
    pub volume_type: Option<String>,
    pub iops: Option<i64>,
    /// In MiB/s, for `gp3`.
    pub throughput: Option<i64>,
    pub encrypted: Option<bool>,
    #[serde(rename = "kmsKeyID")]
    pub kms_key_id: Option<String>,
    #[serde(rename = "snapshotID")]
    pub snapshot_id: Option<String>,
    pub delete_on_termination: Option<bool>,
    /// How fast the snapshot is copied to the volume, in MiB/s.
    pub volume_initialization_rate: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum InstanceStorePolicy {
    #[serde(rename = "RAID0")]
    Raid0,
}

/// How the instance metadata service answers. The defaults keep pods away from the node's role.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MetadataOptions {
    pub http_endpoint: String,
    #[serde(rename = "httpProtocolIPv6")]
    pub http_protocol_ipv6: String,
    pub http_put_response_hop_limit: i64,
    pub http_tokens: String,
}

impl Default for MetadataOptions {
    fn default() -> Self {
        Self {
            http_endpoint: "enabled".to_owned(),
            http_protocol_ipv6: "disabled".to_owned(),
            http_put_response_hop_limit: 1,
            http_tokens: "required".to_owned(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkInterface {
    pub network_card_index: i32,
    pub device_index: i32,
    pub interface_type: String,
}

/// How long idle connections are tracked, in seconds. Restricts nodes to Nitro types.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionTracking {
    pub tcp_established_timeout: Option<i32>,
    pub udp_stream_timeout: Option<i32>,
    pub udp_timeout: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CpuOptions {
    /// `enabled` restricts nodes to the types that support it.
    pub nested_virtualization: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct EnclaveOptions {
    /// Turns on Nitro Enclaves, and restricts nodes to the types that support them.
    pub enabled: Option<bool>,
}

/// Fields whose effect on a node is checked by looking at the node, or that replace no node.
const UNHASHED: [&str; 5] = [
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "amiSelectorTerms",
    "capacityReservationSelectorTerms",
    "ipPrefixCount",
];

impl Spec {
    /// Reads a spec in which nulls, and empty texts, lists and maps, mean the same as absence.
    pub fn parse(spec: &Value) -> Result<Self, String> {
        let mut spec = if spec.is_null() { json!({}) } else { spec.clone() };
        prune(&mut spec);
        let spec: Self = serde_path_to_error::deserialize(spec)
            .map_err(|error| format!("spec.{}: {}", error.path(), error.inner()))?;
        spec.problem().map_or(Ok(spec), Err)
    }

    /// What the CRD refuses too, for specs that never met an API server.
    fn problem(&self) -> Option<String> {
        let mut volumes = self.block_device_mappings.iter().filter_map(|mapping| mapping.ebs.as_ref());
        let unreadable = volumes.find(|volume| volume.volume_size.is_some() && volume.bytes().is_none());
        if self.role.is_some() == self.instance_profile.is_some() {
            Some("set exactly one of spec.role and spec.instanceProfile".to_owned())
        } else if let Some(alias) = self.alias_text().filter(|_| self.alias().is_none()) {
            Some(format!("spec.amiSelectorTerms: {alias:?} is not an alias, such as al2023@latest"))
        } else if self.ami_family.is_none() && self.alias().is_none() {
            Some("set spec.amiFamily, or an alias in spec.amiSelectorTerms".to_owned())
        } else {
            let size = unreadable?.volume_size.as_ref()?;
            Some(format!("spec.blockDeviceMappings: {size:?} is not a volume size, such as 100Gi"))
        }
    }

    fn alias_text(&self) -> Option<&str> {
        self.ami_selector_terms.iter().find_map(|term| term.alias.as_deref())
    }

    pub fn alias(&self) -> Option<Alias<'_>> {
        Alias::parse(self.alias_text()?)
    }

    pub fn family(&self) -> Family {
        self.ami_family.or_else(|| Some(self.alias()?.family)).unwrap_or(Family::Custom)
    }

    pub fn stripes_local_disks(&self) -> bool {
        self.instance_store_policy == Some(InstanceStorePolicy::Raid0)
    }

    /// The volumes that a node gets.
    pub fn disks(&self) -> Vec<BlockDeviceMapping> {
        if self.block_device_mappings.is_empty() {
            self.family().default_disks()
        } else {
            self.block_device_mappings.clone()
        }
    }

    pub fn efa_only_interfaces(&self) -> impl Iterator<Item = &NetworkInterface> {
        self.network_interfaces.iter().filter(|interface| interface.is_efa_only())
    }

    /// A digest of the fields whose change replaces nodes. Absent fields leave no trace in it, so
    /// adding an optional field to this type replaces nothing.
    pub fn hash(&self, certificate_authority: &[u8]) -> u64 {
        let mut fields = json!(self);
        prune(&mut fields);
        fields["amiFamily"] = json!(self.family());
        fields["certificateAuthority"] =
            json!(String::from_utf8_lossy(certificate_authority).split_whitespace().collect::<String>());
        fields.sort_all_objects();
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|name, _| !UNHASHED.contains(&name.as_str()));
            for list in fields.values_mut().filter_map(Value::as_array_mut) {
                list.sort_by_key(Value::to_string);
            }
        }
        digest(fields)
    }
}

/// Removes what is null or empty, except where an empty text is a value: in tags, and in
/// kubelet settings, where `resolvConf: ""` means something.
pub fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            match (name.as_str(), &mut *field) {
                ("tags" | "kubelet", Value::Object(entries)) => entries.retain(|_, entry| {
                    if let Value::Object(nested) = entry {
                        nested.retain(|_, value| !value.is_null());
                    }
                    entry.is_string() || !is_empty(entry)
                }),
                (_, field) => prune(field),
            }
            !is_empty(field)
        }),
        Value::Array(items) => {
            items.iter_mut().for_each(prune);
            items.retain(|item| !is_empty(item));
        }
        _ => {}
    }
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

impl Volume {
    pub fn bytes(&self) -> Option<i64> {
        let bytes = resources::parse_amount(resources::EPHEMERAL_STORAGE, self.volume_size.as_ref()?).ok();
        bytes.filter(|bytes| *bytes > 0)
    }

    pub fn gibibytes(&self) -> Option<i64> {
        Some((self.bytes()? - 1) / GIB + 1)
    }
}

impl NetworkInterface {
    pub fn is_efa_only(&self) -> bool {
        self.interface_type == "efa-only"
    }
}
