//! Image families, and the aliases that name EKS's images.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BlockDeviceMapping, Volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Family {
    #[serde(rename = "AL2")]
    Al2,
    #[serde(rename = "AL2023")]
    Al2023,
    Bottlerocket,
    Custom,
    Windows2019,
    Windows2022,
    Windows2025,
}

impl Family {
    /// The families that have an alias, which is the name in lower case.
    pub const ALIASED: [Self; 6] = [
        Self::Al2,
        Self::Al2023,
        Self::Bottlerocket,
        Self::Windows2019,
        Self::Windows2022,
        Self::Windows2025,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Al2 => "AL2",
            Self::Al2023 => "AL2023",
            Self::Bottlerocket => "Bottlerocket",
            Self::Custom => "Custom",
            Self::Windows2019 => "Windows2019",
            Self::Windows2022 => "Windows2022",
            Self::Windows2025 => "Windows2025",
        }
    }

    pub fn windows_build(self) -> Option<&'static str> {
        match self {
            Self::Windows2019 => Some("10.0.17763"),
            Self::Windows2022 => Some("10.0.20348"),
            Self::Windows2025 => Some("10.0.26100"),
            _ => None,
        }
    }

    pub fn is_windows(self) -> bool {
        self.windows_build().is_some()
    }

    /// The last one holds the kubelet's data. A custom image keeps its own.
    pub fn default_disks(self) -> Vec<BlockDeviceMapping> {
        let disks: &[_] = match self {
            Self::Custom => &[],
            Self::Al2 | Self::Al2023 => &[("/dev/xvda", "20Gi")],
            Self::Bottlerocket => &[("/dev/xvda", "6Gi"), ("/dev/xvdb", "20Gi")],
            Self::Windows2019 | Self::Windows2022 | Self::Windows2025 => &[("/dev/sda1", "50Gi")],
        };
        let mapping = |&(device, size): &(&str, &str)| BlockDeviceMapping {
            device_name: Some(device.to_owned()),
            ebs: Some(Volume {
                volume_size: Some(size.to_owned()),
                volume_type: Some("gp3".to_owned()),
                encrypted: Some(true),
                ..Volume::default()
            }),
            root_volume: false,
        };
        disks.iter().map(mapping).collect()
    }
}

/// `family@version`.
#[derive(Clone, Copy, Debug)]
pub struct Alias<'a> {
    pub family: Family,
    pub version: &'a str,
}

impl<'a> Alias<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, version) = text.split_once('@').filter(|(_, version)| !version.is_empty())?;
        let family = Family::ALIASED.into_iter().find(|family| family.name().to_lowercase() == name)?;
        Some(Self { family, version })
    }

    pub fn is_latest(self) -> bool {
        self.version == "latest"
    }
}
