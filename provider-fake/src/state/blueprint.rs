//! What an instance is launched from.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    Tags,
    api::{error::Outcome, fail, params::Params, tags},
};

const MAX_USER_DATA_BYTES: usize = 16_384;

/// Launch template data, or the parameters of `RunInstances` laid over it: the two use the same names.
pub(crate) struct Blueprint {
    pub data: Value,
    pub user_data: Arc<str>,
    /// For the instance.
    pub tags: Tags,
    pub disks: Vec<Disk>,
}

/// An EBS volume.
pub(crate) struct Disk {
    pub device: String,
    pub gib: u32,
}

impl Blueprint {
    pub fn new(data: Value) -> Outcome<Self> {
        let params = Params(&data);
        let user_data = user_data(params, "InvalidParameterValue")?;
        let tags = tags::specified(params, "instance")?;
        let mut disks = Vec::new();
        for mapping in params.list("BlockDeviceMapping").filter(|mapping| mapping.has("Ebs")) {
            let gib = mapping.at("Ebs").number_in("VolumeSize", 1..=65_536)?.unwrap_or(20);
            disks.push(Disk { device: mapping.required("DeviceName")?.into(), gib });
        }
        if disks.is_empty() {
            disks.push(Disk { device: "/dev/xvda".into(), gib: 20 });
        }
        Ok(Self { data, user_data, tags, disks })
    }

    pub fn params(&self) -> Params<'_> {
        Params(&self.data)
    }

    fn primary_interface(&self) -> Params<'_> {
        self.params().list("NetworkInterface").next().unwrap_or(Params::NONE)
    }

    pub fn subnet(&self) -> Option<&str> {
        self.params().text("SubnetId").or(self.primary_interface().text("SubnetId"))
    }

    pub fn group_ids(&self) -> impl Iterator<Item = &str> {
        self.params().texts("SecurityGroupId").chain(self.primary_interface().texts("SecurityGroupId"))
    }

    pub fn profile(&self) -> Option<&str> {
        profile_name(self.params())
    }

    pub fn placement(&self) -> Params<'_> {
        self.params().at("Placement")
    }

    pub fn reservation(&self) -> Option<&str> {
        let specification = self.params().at("CapacityReservationSpecification");
        specification.at("CapacityReservationTarget").text("CapacityReservationId")
    }

    pub fn reservation_preference(&self) -> &str {
        self.params()
            .at("CapacityReservationSpecification")
            .text("CapacityReservationPreference")
            .unwrap_or("open")
    }

    pub fn efa_interfaces(&self) -> usize {
        let is_efa =
            |interface: &Params| interface.text("InterfaceType").is_some_and(|kind| kind.starts_with("efa"));
        self.params().list("NetworkInterface").filter(is_efa).count()
    }
}

/// The instance profile's name, from its name or its ARN.
pub(crate) fn profile_name(params: Params<'_>) -> Option<&str> {
    let profile = params.at("IamInstanceProfile");
    profile.text("Name").or_else(|| profile.text("Arn")?.rsplit('/').next())
}

/// Decodes `UserData`. Which error code refuses it depends on the operation.
pub(crate) fn user_data(params: Params, code: &'static str) -> Outcome<Arc<str>> {
    let encoded = params.text("UserData").unwrap_or_default();
    let bytes =
        BASE64_STANDARD.decode(encoded).map_err(|_| fail!(code, "Invalid BASE64 encoding of user data."))?;
    if bytes.len() > MAX_USER_DATA_BYTES {
        return Err(fail!(code, "User data is limited to {MAX_USER_DATA_BYTES} bytes"));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}
