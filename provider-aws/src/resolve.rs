//! Resolves a node class: what its selectors match, whether it can launch, and with which types.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use serde_json::{Map, Value, json};
use smol_str::SmolStr;
use tenon_provider_api::{
    ClassCondition, ClusterFacts, InstanceType, LabelChoice, Labels, NodeClass, Notice, Resolution,
    ResolvedClass,
};

use crate::api::CallError;
use crate::catalog::{InstanceTypes, Layout, Zone, disk_cost};
use crate::class::{Spec, status};
use crate::digest::digest;
use crate::discovery::{
    Image, PlacementGroup, Reservation, SecurityGroup, Subnet, Unresolved, selector_text,
};
use crate::info::label;
use crate::provider::AwsProvider;
use crate::user_data::Cluster;
use crate::validate;

const VALIDATION: &str = "ValidationSucceeded";
const PROFILE_ANNOTATION: &str = "karpenter.k8s.aws/instance-profile-name";

/// All that a launch needs of a class, and all that its nodes are held to.
pub struct Resolved {
    pub name: SmolStr,
    pub spec: Spec,
    pub spec_hash: u64,
    pub cluster: Cluster,
    pub subnets: Arc<[Subnet]>,
    pub security_groups: Arc<[SecurityGroup]>,
    pub images: Arc<[Image]>,
    /// The IDs of the reservations that the class selects, or did until lately.
    pub reservations: Vec<SmolStr>,
    pub placement_group: Option<PlacementGroup>,
    pub profile: String,
    /// In order of name.
    pub instance_types: InstanceTypes,
}

impl Resolved {
    pub fn instance_type(&self, name: &str) -> Option<&Arc<InstanceType>> {
        let index = self.instance_types.binary_search_by(|held| held.name.as_str().cmp(name)).ok()?;
        self.instance_types.get(index)
    }

    /// The image for the instance type that has these labels.
    pub fn image_for(&self, labels: &Labels) -> Option<&Image> {
        self.images.iter().find(|image| image.fits(labels))
    }
}

/// What a class's lookups found. Each is `None` where its condition is false.
struct Found {
    subnets: Option<Arc<[Subnet]>>,
    security_groups: Option<Arc<[SecurityGroup]>>,
    images: Option<Arc<[Image]>>,
    profile: Option<String>,
    placement_group: Option<Option<PlacementGroup>>,
    reservations: Option<Arc<[Reservation]>>,
}

impl AwsProvider {
    pub(crate) async fn resolve_class(
        &self,
        class: &NodeClass,
        facts: &ClusterFacts,
    ) -> Result<Resolution, CallError> {
        let mut resolution = Resolution::default();
        let Resolution { conditions, notices, .. } = &mut resolution;
        let spec = match Spec::parse(&class.spec) {
            Ok(spec) => spec,
            Err(problem) => {
                conditions.push(ClassCondition::failed(VALIDATION, "InvalidSpec", problem));
                return Ok(resolution);
            }
        };
        let (found, cluster, hardware, shifts) = tokio::join!(
            biased;
            Box::pin(self.look_up(class, &spec, facts, conditions)),
            Box::pin(self.discovery.cluster(spec.family(), facts)),
            self.catalog.hardware(),
            Box::pin(self.discovery.refresh_zonal_shifts()),
        );
        hardware?;
        if let Err(error) = shifts {
            notices
                .push(Notice::new("ZonalShiftUnknown", format!("zonal shifts cannot be followed: {error}")));
        }
        let found = found?;
        let status = found.status();
        let resolved = Box::pin(self.complete(&class.name, spec, cluster, found, notices)).await;
        let class = judge(conditions, VALIDATION, resolved)?.map(|resolved| self.publish(resolved));
        Ok(Resolution { status, class, ..resolution })
    }

    async fn look_up(
        &self,
        class: &NodeClass,
        spec: &Spec,
        facts: &ClusterFacts,
        conditions: &mut Vec<ClassCondition>,
    ) -> Result<Found, CallError> {
        let discovery = &self.discovery;
        let images = async { discovery.images(spec, &discovery.kubernetes_version(facts).await?).await };
        let (subnets, groups, images, profile, placement_group, reservations) = tokio::join!(
            biased;
            Box::pin(self.subnets(spec)),
            Box::pin(self.security_groups(spec)),
            Box::pin(images),
            Box::pin(self.profiles.resolve(class, spec)),
            Box::pin(self.placement_group(spec)),
            Box::pin(self.reservations(spec)),
        );
        Ok(Found {
            subnets: judge(conditions, "SubnetsReady", subnets)?,
            security_groups: judge(conditions, "SecurityGroupsReady", groups)?,
            images: judge(conditions, "AMIsReady", images)?,
            profile: judge(conditions, "InstanceProfileReady", profile)?,
            placement_group: judge(conditions, "PlacementGroupReady", placement_group)?,
            reservations: match self.options.reserved_capacity {
                true => judge(conditions, "CapacityReservationsReady", reservations)?,
                false => Some(Arc::default()),
            },
        })
    }

    /// Builds the class's instance types and validates it, if all that it needs was found.
    async fn complete(
        &self,
        name: &SmolStr,
        spec: Spec,
        cluster: Result<Cluster, Unresolved>,
        found: Found,
        notices: &mut Vec<Notice>,
    ) -> Result<Resolved, Unresolved> {
        notices.extend(validate::spec(&spec).map_err(Unresolved::Problem)?);
        let cluster = cluster?;
        let Found {
            subnets: Some(subnets),
            security_groups: Some(security_groups),
            images: Some(images),
            profile: Some(profile),
            placement_group: Some(placement_group),
            reservations: Some(reservations),
        } = found
        else {
            let message = "the class is validated once its other conditions are true";
            return Err(Unresolved::Problem(Notice::new("DependenciesNotReady", message)));
        };
        let layout = Layout {
            spec: &spec,
            zones: &self.zones(&subnets),
            images: &images,
            reservations: &reservations,
            placement_group: placement_group.as_ref(),
        };
        let (instance_types, price_notices) = self.catalog.instance_types(&layout).await?;
        notices.extend(price_notices);
        let authority = cluster.ca_bundle.as_ref().and_then(|bundle| BASE64_STANDARD.decode(bundle).ok());
        let resolved = Resolved {
            name: name.clone(),
            spec_hash: spec.hash(&authority.unwrap_or_default()),
            reservations: self.discovery.recent_reservations(&spec.capacity_reservation_selector_terms),
            spec,
            cluster,
            subnets,
            security_groups,
            images,
            placement_group,
            profile,
            instance_types,
        };
        notices.extend(self.validate(&resolved).await?);
        Ok(resolved)
    }

    async fn subnets(&self, spec: &Spec) -> Result<Arc<[Subnet]>, Unresolved> {
        let terms = &spec.subnet_selector_terms;
        let found = self.discovery.subnets(terms).await?;
        let problem =
            || self.no_match("SubnetsNotFound", "subnetSelectorTerms", &selector_text(terms), "subnet");
        if found.is_empty() { Err(problem()) } else { Ok(found) }
    }

    async fn security_groups(&self, spec: &Spec) -> Result<Arc<[SecurityGroup]>, Unresolved> {
        let terms = &spec.security_group_selector_terms;
        let found = self.discovery.security_groups(terms).await?;
        let problem = || {
            self.no_match(
                "SecurityGroupsNotFound",
                "securityGroupSelectorTerms",
                &selector_text(terms),
                "security group",
            )
        };
        if found.is_empty() { Err(problem()) } else { Ok(found) }
    }

    async fn placement_group(&self, spec: &Spec) -> Result<Option<PlacementGroup>, Unresolved> {
        let Some(selector) = &spec.placement_group_selector else { return Ok(None) };
        let problem = || {
            self.no_match(
                "PlacementGroupNotFound",
                "placementGroupSelector",
                &selector_text(selector),
                "placement group",
            )
        };
        Ok(Some(self.discovery.placement_group(selector).await?.ok_or_else(problem)?))
    }

    async fn reservations(&self, spec: &Spec) -> Result<Arc<[Reservation]>, Unresolved> {
        let terms =
            if self.options.reserved_capacity { &spec.capacity_reservation_selector_terms[..] } else { &[] };
        let found = self.discovery.reservations(terms).await?;
        self.interruptions.watch_blocks(&found);
        Ok(found)
    }

    fn no_match(&self, reason: &str, field: &str, selector: &str, what: &str) -> Unresolved {
        let region = &self.api.region;
        let message = format!(
            "spec.{field} {selector} matches no {what} in {region}; correct the selector or the {what}'s tags"
        );
        Unresolved::Problem(Notice::new(reason, message))
    }

    fn zones(&self, subnets: &[Subnet]) -> Vec<Zone> {
        let by_zone = subnets
            .iter()
            .sorted_by_key(|subnet| &subnet.zone)
            .chunk_by(|subnet| (&subnet.zone, &subnet.zone_id));
        let zones = by_zone.into_iter().map(|((name, id), subnets)| {
            let ids = subnets.map(|subnet| subnet.id.as_str()).collect_vec();
            let unavailable = if self.discovery.is_shifted(id) {
                Some(format!("a zonal shift keeps the cluster out of {name}"))
            } else {
                let is_full = ids.iter().all(|id| self.discovery.addresses.free(id) == 0);
                is_full.then(|| format!("no free addresses in {name} ({})", ids.join(", ")))
            };
            Zone { name: name.clone(), id: id.clone(), unavailable: unavailable.map(Arc::from) }
        });
        zones.collect()
    }

    fn publish(&self, resolved: Resolved) -> ResolvedClass {
        let spec = &resolved.spec;
        let images = resolved.images.iter().map(|image| &image.id).collect_vec();
        let fingerprint = digest(json!([
            [json!(spec.family()), json!(images), json!(spec.user_data), json!(spec.kubelet.fields())],
            [json!(spec.disks()), json!(spec.instance_store_policy), json!(spec.network_interfaces)],
            [json!(spec.enclave_options), json!(self.options.reserved_enis)],
        ]));
        let (name, hash, surcharge) = (resolved.name.clone(), resolved.spec_hash, disk_cost(&spec.disks()));
        let claim_annotations = BTreeMap::from([(PROFILE_ANNOTATION.to_owned(), resolved.profile.clone())]);
        let mut class = ResolvedClass::new(&name, resolved.instance_types.to_vec(), resolved);
        class.label_choices = vec![LabelChoice {
            key: label::TENANCY.into(),
            values: vec!["default".into(), "dedicated".into()],
        }];
        class.surcharge = surcharge;
        class.spec_hash = Some(hash.to_string());
        class.node_fingerprint = format!("{fingerprint:016x}");
        class.claim_annotations = claim_annotations;
        class
    }
}

/// Adds the condition that a lookup decides. Fails if AWS gave no answer to decide it by.
fn judge<T>(
    conditions: &mut Vec<ClassCondition>,
    name: &str,
    lookup: Result<T, Unresolved>,
) -> Result<Option<T>, CallError> {
    let (found, problem) = match lookup {
        Ok(found) => (Some(found), None),
        Err(Unresolved::Problem(problem)) => (None, Some(problem)),
        Err(Unresolved::Call(error)) if error.is_final() => {
            (None, Some(Notice::new(error.kind.name(), error.message)))
        }
        Err(Unresolved::Call(error)) => return Err(error),
    };
    conditions.push(ClassCondition { name: name.into(), problem });
    Ok(found)
}

impl Found {
    fn status(&self) -> Map<String, Value> {
        fn listed<T, S>(found: &Option<Arc<[T]>>, entry: fn(&T) -> S) -> Option<Vec<S>> {
            Some(found.as_ref().filter(|found| !found.is_empty())?.iter().map(entry).collect())
        }
        let status = status::Status {
            subnets: listed(&self.subnets, |subnet| status::Subnet {
                id: subnet.id.to_string(),
                zone: subnet.zone.to_string(),
                zone_id: (!subnet.zone_id.is_empty()).then(|| subnet.zone_id.to_string()),
            }),
            security_groups: listed(&self.security_groups, |group| status::SecurityGroup {
                id: group.id.to_string(),
                name: Some(group.name.to_string()),
            }),
            amis: listed(&self.images, |image| status::Image {
                id: image.id.to_string(),
                name: Some(image.name.clone()),
                deprecated: image.deprecated.then_some(true),
                requirements: serde_json::from_value(json!(image.requirements())).unwrap_or_default(),
            }),
            capacity_reservations: listed(&self.reservations, |reservation| status::Reservation {
                id: reservation.terms.id.to_string(),
                availability_zone: reservation.zone.to_string(),
                instance_type: reservation.instance_type.to_string(),
                instance_match_criteria: reservation.match_criteria.to_string(),
                owner_id: reservation.owner.to_string(),
                reservation_type: Some(reservation.terms.type_name().to_owned()),
                interruptible: Some(reservation.terms.interruptible),
                state: Some(if reservation.expiring { "expiring" } else { "active" }.to_owned()),
                end_time: reservation.ends_at.map(|end| format!("{end:.0}")),
            }),
            instance_profile: self.profile.clone(),
        };
        let Value::Object(mut fields) = json!(status) else { return Map::new() };
        // The stored name is the only record of a profile that Karpenter created.
        fields.retain(|name, value| name != "instanceProfile" || !value.is_null());
        fields
    }
}
