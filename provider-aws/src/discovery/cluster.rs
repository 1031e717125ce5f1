//! The EKS cluster: what nodes need in order to join it, and its zonal shifts.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_arczonalshift::types::{AppliedStatus, AutoshiftAppliedStatus};
use jiff::Timestamp;
use tenon_provider_api::{ClusterFacts, ErrorKind, Notice};

use super::{Discovery, Unresolved, lifetime};
use crate::api::{CallError, send, timestamp};
use crate::class::Family;
use crate::user_data::Cluster;

#[derive(Debug, Default)]
pub(super) struct EksCluster {
    arn: Option<String>,
    version: Option<String>,
    endpoint: Option<String>,
    ca_bundle: Option<String>,
    service_cidr: Option<String>,
}

impl Discovery {
    /// Asks EKS only for what the settings and the API server do not tell.
    pub async fn cluster(&self, family: Family, facts: &ClusterFacts) -> Result<Cluster, Unresolved> {
        let options = &self.options;
        let needs_cidr = family == Family::Al2023;
        let needs_endpoint = family != Family::Custom && options.cluster_endpoint.is_none();
        let problem = |cause: &str| {
            let (reason, need) = if needs_cidr {
                ("ClusterCIDRResolutionFailed", "AL2023 needs the cluster's service CIDR from EKS")
            } else {
                (
                    "ClusterEndpointResolutionFailed",
                    "without CLUSTER_ENDPOINT, nodes need the endpoint from EKS",
                )
            };
            Unresolved::Problem(Notice::new(reason, format!("{need}: {cause}")))
        };
        let eks = if needs_cidr || needs_endpoint {
            self.eks_cluster()
                .await
                .map_err(|error| if error.is_final() { problem(&error.message) } else { error.into() })?
        } else {
            Arc::default()
        };
        if (needs_cidr && eks.service_cidr.is_none()) || (needs_endpoint && eks.endpoint.is_none()) {
            return Err(problem("eks:DescribeCluster gave none"));
        }
        Ok(Cluster {
            name: options.cluster_name.clone(),
            endpoint: options.cluster_endpoint.clone().or_else(|| eks.endpoint.clone()).unwrap_or_default(),
            ca_bundle: [&options.cluster_ca_bundle, &facts.ca_bundle, &eks.ca_bundle]
                .into_iter()
                .find_map(Clone::clone),
            service_cidr: eks.service_cidr.clone(),
            dns_address: facts.dns_address.as_ref().and_then(|address| address.parse().ok()),
        })
    }

    pub async fn kubernetes_version(&self, facts: &ClusterFacts) -> Result<String, CallError> {
        let from_eks = self.options.eks_control_plane || facts.kubernetes_version.is_empty();
        let version = if from_eks { self.eks_cluster().await?.version.clone() } else { None };
        Ok(version.unwrap_or_else(|| facts.kubernetes_version.clone()))
    }

    async fn eks_cluster(&self) -> Result<Arc<EksCluster>, CallError> {
        let lookup = async {
            let name = &self.options.cluster_name;
            let reply = send!(self.api, DESCRIBE_CLUSTER, self.api.eks.describe_cluster().name(name));
            let reply = reply.map_err(|mut error| {
                if error.is_not_found() {
                    error.message.push_str("; check CLUSTER_NAME and the region");
                }
                error
            })?;
            let cluster = reply.cluster.map(|cluster| EksCluster {
                arn: cluster.arn,
                version: cluster.version,
                endpoint: cluster.endpoint,
                ca_bundle: cluster.certificate_authority.and_then(|authority| authority.data),
                service_cidr: cluster
                    .kubernetes_network_config
                    .and_then(|network| network.service_ipv4_cidr.or(network.service_ipv6_cidr)),
            });
            // Of these, only the version ever changes.
            let minutes = if self.options.eks_control_plane { 5 } else { 12 * 60 };
            Ok((Arc::new(cluster.unwrap_or_default()), Duration::from_mins(minutes)))
        };
        self.cluster.get("", Box::pin(lookup)).await
    }

    /// Brings [`is_shifted`](Self::is_shifted) up to date. After a failure the last shifts hold.
    pub async fn refresh_zonal_shifts(&self) -> Result<(), CallError> {
        let lookup = async {
            let arn = self.eks_cluster().await?.arn.clone();
            let arn = arn
                .ok_or_else(|| CallError::new(ErrorKind::Transient, "EKS gave no cluster ARN".to_owned()))?;
            let request = self.api.zonal_shift.get_managed_resource().resource_identifier(arn);
            let resource = send!(self.api, GET_MANAGED_RESOURCE, request)?;
            let manual =
                resource.zonal_shifts().iter().filter(|shift| shift.applied_status == AppliedStatus::Applied);
            let manual = manual.map(|shift| (shift.away_from().into(), timestamp(&shift.expiry_time)));
            let automatic = resource
                .autoshifts()
                .iter()
                .filter(|shift| shift.applied_status == AutoshiftAppliedStatus::Applied);
            let automatic = automatic.map(|shift| (shift.away_from().into(), Timestamp::MAX));
            *self.shifted_zones.lock() = manual.chain(automatic).collect();
            Ok(((), lifetime(true, Duration::from_secs(30))))
        };
        if self.options.enable_zonal_shift {
            self.zonal_shifts.get("", Box::pin(lookup)).await
        } else {
            Ok(())
        }
    }

    pub fn is_shifted(&self, zone_id: &str) -> bool {
        let now = self.api.clock.now();
        self.shifted_zones.lock().iter().any(|(shifted, until)| shifted == zone_id && now < *until)
    }
}
