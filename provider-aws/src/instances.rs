//! Instances that exist: finding, naming and terminating them, in batches.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::operation::describe_instances::builders::DescribeInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    self as ec2, CapacityReservationPreference, InstanceLifecycleType, InstanceStateName,
};
use futures::FutureExt;
use itertools::Itertools;
use parking_lot::Mutex;
use smol_str::{SmolStr, format_smolstr};
use tenon_provider_api::{
    CapacityType, ErrorKind, Instance, InstanceState, LaunchToken, ProviderError, ProviderId, Termination,
    labels,
};
use tokio::time::Instant;

use crate::api::operation::{TERMINATE_INSTANCES, TERMINATED_INSTANCES};
use crate::api::{Api, Bucket, CallError, each_page, send, timestamp, unless};
use crate::batch::{Batcher, Limits, Results};
use crate::catalog::offering_labels;
use crate::discovery::{Discovery, ReservationTerms};
use crate::info::{LISTING_LAG, label};
use crate::options::Options;
use crate::tags::{self, Tags, filter};

/// The keys of [`Instance::attributes`].
pub const SUBNET: &str = "subnet";
pub const SECURITY_GROUPS: &str = "securityGroups";
pub const PLACEMENT_GROUP_NAME: &str = "placementGroupName";

/// EC2 takes 200 values in the filters of one request.
const BATCH: Limits = Limits { size: 190, spacing: Duration::from_millis(500) };
/// Nothing waits for a name, and nodes join in a trickle.
const NAMING_BATCH: Limits = Limits { spacing: Duration::from_secs(5), ..BATCH };
const NOT_TERMINATED: [&str; 5] = ["pending", "running", "stopping", "stopped", "shutting-down"];

pub fn provider_id(zone: &str, instance: &str) -> ProviderId {
    ProviderId(format_smolstr!("aws:///{zone}/{instance}"))
}

/// What drift needs to know of an instance, beyond its labels. An empty value is unknown.
pub struct Notes<'a> {
    pub subnet: &'a str,
    pub security_groups: Vec<&'a str>,
    pub placement_group: &'a str,
}

impl Notes<'_> {
    pub fn attributes(&self) -> BTreeMap<SmolStr, SmolStr> {
        let groups = self.security_groups.iter().sorted().dedup().join(",");
        let all =
            [(SUBNET, self.subnet), (SECURITY_GROUPS, &groups), (PLACEMENT_GROUP_NAME, self.placement_group)];
        labels::from_pairs(all.into_iter().filter(|(_, value)| !value.is_empty()))
    }
}

/// An instance as EC2 described it, whoever owns it.
pub struct Described {
    pub instance: Instance,
    pub profile: SmolStr,
    terminated: bool,
    owned: bool,
    has_name: bool,
    has_claim: bool,
}

type Lookups = Batcher<Result<Arc<Described>, CallError>>;

pub struct Instances {
    reader: Reader,
    discovery: Arc<Discovery>,
    lookups: Lookups,
    naming_lookups: Lookups,
    terminations: Batcher<Result<(), CallError>>,
    /// Our launches that listings may not show yet, oldest first.
    expected: Mutex<VecDeque<(SmolStr, Instant)>>,
}

#[derive(Clone)]
struct Reader {
    api: Arc<Api>,
    options: Arc<Options>,
}

impl Instances {
    pub fn new(api: &Arc<Api>, options: &Arc<Options>, discovery: &Arc<Discovery>) -> Self {
        let reader = Reader { api: Arc::clone(api), options: Arc::clone(options) };
        let [lookups, naming_lookups] = [BATCH, NAMING_BATCH].map(|limits| {
            let reader = reader.clone();
            Batcher::new(limits, move |ids| reader.clone().look_up(ids).boxed())
        });
        let api = Arc::clone(api);
        let allowance = Arc::new(Bucket::new(TERMINATED_INSTANCES));
        Self {
            reader,
            discovery: Arc::clone(discovery),
            lookups,
            naming_lookups,
            terminations: Batcher::new(BATCH, move |ids| {
                terminate_all(Arc::clone(&api), Arc::clone(&allowance), ids).boxed()
            }),
            expected: Mutex::default(),
        }
    }

    pub fn expect(&self, ids: &[String]) {
        let mut expected = self.expected.lock();
        while expected.pop_front_if(|(_, since)| since.elapsed() > LISTING_LAG).is_some() {}
        expected.extend(ids.iter().map(|id| (id.into(), Instant::now())));
    }

    fn is_expected(&self, id: &str) -> bool {
        self.expected.lock().iter().any(|(expected, since)| expected == id && since.elapsed() <= LISTING_LAG)
    }

    pub async fn get(&self, id: &str) -> Result<Option<Instance>, CallError> {
        let described =
            describe(&self.lookups, id).await?.filter(|described| described.owned && !described.terminated);
        Ok(described.map(|described| described.instance.clone()))
    }

    /// Everything of this cluster's that is not terminated.
    pub async fn list(&self) -> Result<Vec<Described>, CallError> {
        let mut filters = tags::of_cluster(&self.reader.options.cluster_name);
        filters.extend([tags::has(tags::NODE_POOL, "*"), filter("instance-state-name", &NOT_TERMINATED)]);
        let mut listed = self.reader.matching(filters).await?;
        listed.retain(|described| described.owned && !described.terminated);
        Ok(listed)
    }

    /// Everything that a launch attempt started, in any state.
    pub async fn with_token(&self, token: &LaunchToken) -> Result<Vec<Instance>, CallError> {
        let cluster = tags::has(tags::CLUSTER, &self.reader.options.cluster_name);
        let listed = self.reader.matching(vec![cluster, tags::has(tags::TOKEN, &token.0)]).await?;
        Ok(listed.into_iter().map(|described| described.instance).collect())
    }

    pub async fn terminate(&self, id: &ProviderId) -> Result<Termination, ProviderError> {
        let described = match describe(&self.lookups, id.short()).await? {
            None if self.is_expected(id.short()) => return Ok(Termination::InProgress),
            Some(described) if !described.terminated => described,
            _ => {
                self.expected.lock().retain(|(expected, _)| expected != id.short());
                return Ok(Termination::Gone);
            }
        };
        if described.instance.state != InstanceState::Terminating {
            self.may_change(&described)?;
            if let Some(Err(error)) = self.terminations.ask(id.short()).await {
                let label = |key| described.instance.labels.get(key).map_or("", SmolStr::as_str);
                self.reader.api.metrics.termination_failure(label(labels::ZONE), label(label::ZONE_ID));
                return Err(error.into());
            }
        }
        Ok(Termination::InProgress)
    }

    /// Adds the tags that only a registered node can tell, without replacing a user's own.
    pub async fn name(&self, id: &ProviderId, claim: &str, node: &str) -> Result<(), ProviderError> {
        let described = match describe(&self.naming_lookups, id.short()).await? {
            None if self.is_expected(id.short()) => {
                return Err(ProviderError::new(ErrorKind::Transient, format!("EC2 does not list {id} yet")));
            }
            Some(described) if described.instance.state != InstanceState::Terminating => described,
            _ => return Ok(()),
        };
        let wanted = [(tags::NAME, node, described.has_name), (tags::NODE_CLAIM, claim, described.has_claim)];
        let missing: Tags = wanted
            .iter()
            .filter(|(.., has)| !has)
            .map(|(key, value, _)| (key.to_string(), value.to_string()))
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        self.may_change(&described)?;
        let api = &self.reader.api;
        send!(
            api,
            CREATE_TAGS,
            api.ec2.create_tags().resources(id.short()).set_tags(Some(tags::to_ec2(&missing)))
        )?;
        Ok(())
    }

    fn may_change(&self, described: &Described) -> Result<(), ProviderError> {
        let Instance { id, labels, .. } = &described.instance;
        if !described.owned {
            let message =
                format!("{id} does not have the tags of a node of this cluster, so it is left alone");
            Err(ProviderError::new(ErrorKind::BadConfiguration, message).with_reason("NotOwned"))
        } else if labels.get(label::ZONE_ID).is_some_and(|zone| self.discovery.is_shifted(zone)) {
            let message = format!("{id} is left alone while a zonal shift keeps the cluster out of its zone");
            Err(ProviderError::new(ErrorKind::Transient, message).with_reason("ZonalShiftActive"))
        } else {
            Ok(())
        }
    }
}

async fn describe(lookups: &Lookups, id: &str) -> Result<Option<Arc<Described>>, CallError> {
    // Anything else would fail its whole batch, or be read as a wildcard.
    let is_id = id.strip_prefix("i-").is_some_and(|digits| digits.chars().all(|c| c.is_ascii_alphanumeric()));
    if is_id { lookups.ask(id).await.transpose() } else { Ok(None) }
}

impl Reader {
    async fn look_up(self, ids: Vec<String>) -> Results<Result<Arc<Described>, CallError>> {
        self.api.metrics.batch("describe_instances", ids.len());
        // Naming IDs keeps working while another zone is down, but one unknown ID fails the call.
        let found =
            match self.run(self.api.ec2.describe_instances().set_instance_ids(Some(ids.clone()))).await {
                Err(error) if error.code.starts_with("InvalidInstanceID") && ids.len() == 1 => Ok(Vec::new()),
                Err(error) if error.code.starts_with("InvalidInstanceID") => {
                    self.matching(vec![filter("instance-id", &ids)]).await
                }
                found => found,
            };
        match found {
            Ok(found) => {
                found.into_iter().map(|one| (one.instance.id.short().into(), Ok(Arc::new(one)))).collect()
            }
            Err(error) => ids.into_iter().map(|id| (id.into(), Err(error.clone()))).collect(),
        }
    }

    async fn matching(&self, filters: Vec<ec2::Filter>) -> Result<Vec<Described>, CallError> {
        // The SDK's form of an instance takes several kilobytes, so pages are kept short.
        self.run(self.api.ec2.describe_instances().set_filters(Some(filters)).max_results(250)).await
    }

    async fn run(&self, request: DescribeInstancesFluentBuilder) -> Result<Vec<Described>, CallError> {
        let mut found = Vec::new();
        each_page!(self.api, DESCRIBE_INSTANCES, request, |page| {
            let instances = page.reservations().iter().flat_map(|reservation| reservation.instances());
            found.extend(instances.map(|instance| self.convert(instance)));
        });
        found.sort_by(|a, b| a.instance.id.cmp(&b.instance.id));
        found.dedup_by(|a, b| a.instance.id == b.instance.id);
        Ok(found)
    }

    fn convert(&self, instance: &ec2::Instance) -> Described {
        let tag = |key| tags::find(instance.tags(), key);
        let placement = instance.placement();
        let placed = |field: fn(&ec2::Placement) -> Option<&str>| {
            placement.and_then(field).filter(|text| !text.is_empty())
        };
        let zone = placed(ec2::Placement::availability_zone).unwrap_or_default();
        let is_spot = instance.spot_instance_request_id().is_some()
            || instance.instance_lifecycle() == Some(&InstanceLifecycleType::Spot);
        let mut labels = offering_labels(
            zone,
            placed(ec2::Placement::availability_zone_id).unwrap_or_default(),
            if is_spot { CapacityType::Spot } else { CapacityType::OnDemand },
            placed(ec2::Placement::group_id),
            placement.and_then(ec2::Placement::partition_number).filter(|number| *number != 0),
        );
        let tenancy = placement.and_then(ec2::Placement::tenancy).map_or("default", ec2::Tenancy::as_str);
        labels.insert(SmolStr::new_static(label::TENANCY), tenancy.into());
        labels.extend(
            reservation_of(instance)
                .filter(|_| self.options.reserved_capacity)
                .iter()
                .flat_map(ReservationTerms::labels),
        );

        let notes = Notes {
            subnet: instance.subnet_id().unwrap_or_default(),
            security_groups: instance.security_groups().iter().filter_map(|group| group.group_id()).collect(),
            placement_group: placed(ec2::Placement::group_name).unwrap_or_default(),
        };
        let state = instance.state().and_then(|state| state.name());
        let profile = instance.iam_instance_profile().and_then(|profile| profile.arn()?.rsplit('/').next());
        Described {
            instance: Instance {
                id: provider_id(zone, instance.instance_id().unwrap_or_default()),
                instance_type: instance.instance_type().map_or("", ec2::InstanceType::as_str).into(),
                labels,
                state: match state {
                    Some(InstanceStateName::Pending) => InstanceState::Starting,
                    Some(InstanceStateName::Stopping | InstanceStateName::Stopped) => InstanceState::Stopped,
                    Some(InstanceStateName::ShuttingDown | InstanceStateName::Terminated) => {
                        InstanceState::Terminating
                    }
                    _ => InstanceState::Running,
                },
                launched_at: instance.launch_time().map_or_else(|| self.api.clock.now(), timestamp),
                token: tag(tags::TOKEN).map(|token| LaunchToken(token.into())),
                image_id: instance.image_id().map(SmolStr::new),
                attributes: notes.attributes(),
            },
            profile: profile.unwrap_or_default().into(),
            terminated: state == Some(&InstanceStateName::Terminated),
            // EKS's own nodes carry the cluster's tag, and those of its Auto Mode the pool's too.
            owned: tag(tags::CLUSTER) == Some(&self.options.cluster_name)
                && tag(tags::NODE_POOL).is_some()
                && tag(tags::NODE_CLASS).is_some(),
            has_name: tag(tags::NAME).is_some(),
            has_claim: tag(tags::NODE_CLAIM).is_some(),
        }
    }
}

/// An instance that merely fell into an open reservation counts as on-demand.
fn reservation_of(instance: &ec2::Instance) -> Option<ReservationTerms> {
    let preference = instance.capacity_reservation_specification()?.capacity_reservation_preference()?;
    let lifecycle = instance.instance_lifecycle();
    (*preference == CapacityReservationPreference::CapacityReservationsOnly).then_some(ReservationTerms {
        id: instance.capacity_reservation_id()?.into(),
        capacity_block: lifecycle == Some(&InstanceLifecycleType::CapacityBlock),
        interruptible: lifecycle == Some(&InstanceLifecycleType::InterruptibleCapacityReservation),
    })
}

/// One unknown or protected instance fails a whole call, so such a batch is halved until it is found.
async fn terminate_all(
    api: Arc<Api>,
    allowance: Arc<Bucket>,
    ids: Vec<String>,
) -> Results<Result<(), CallError>> {
    api.metrics.batch("terminate_instances", ids.len());
    let mut results = Results::new();
    let mut batches = vec![&ids[..]];
    while let Some(batch) = batches.pop() {
        let result = if allowance.take(batch.len()).await {
            send!(
                api,
                TERMINATE_INSTANCES,
                api.ec2.terminate_instances().set_instance_ids(Some(batch.to_vec()))
            )
        } else {
            Err(CallError::held_back(&TERMINATE_INSTANCES))
        };
        if batch.len() > 1 && result.as_ref().is_err_and(CallError::is_final) {
            batches.extend(batch.chunks(batch.len().div_ceil(2)));
            continue;
        }
        let result = unless(result, CallError::is_not_found);
        results.extend(batch.iter().map(|id| (id.into(), result.clone())));
    }
    results
}
