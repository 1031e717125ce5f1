//! Finds what would make every launch of a class fail, before a pod has to wait for it.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use tenon_provider_api::{
    CapacityType, ErrorKind, Labels, LaunchOption, LaunchRequest, Notice, Resources, Taint,
};

use crate::api::CallError;
use crate::cache::BRIEFLY;
use crate::class::Spec;
use crate::discovery::Unresolved;
use crate::provider::AwsProvider;
use crate::resolve::Resolved;
use crate::tags;
use crate::user_data::{self, Node};

/// EC2 takes 50 tags, and five are ours from the launch.
const MAX_TAGS: usize = 45;
/// A permission that is taken away sooner shows in the errors of launches.
const RECHECK: Duration = Duration::from_hours(6);

/// The checks that need only the spec. Returns notes on what will be ignored.
pub fn spec(spec: &Spec) -> Result<Vec<Notice>, Notice> {
    if let Some(problem) = tag_problem(spec) {
        return Err(Notice::new("TagValidationFailed", format!("spec.tags {problem}")));
    }
    let mut notices = spec.kubelet.validate(spec.family())?;
    notices.extend(user_data::notices(spec));
    if spec.stripes_local_disks() && spec.family().is_windows() {
        let message = "Windows images ignore spec.instanceStorePolicy; stripe the disks in spec.userData";
        notices.push(Notice::new("InstanceStorePolicyNotApplied", message));
    }
    Ok(notices)
}

fn tag_problem(spec: &Spec) -> Option<String> {
    if spec.tags.len() > MAX_TAGS {
        return Some(format!(
            "has {} tags, and EC2 has room for {MAX_TAGS} beside the controller's",
            spec.tags.len()
        ));
    }
    spec.tags.iter().find_map(|(key, value)| {
        let ours = [tags::CLUSTER, tags::NODE_POOL, tags::NODE_CLASS, tags::NODE_CLAIM, tags::TOKEN];
        if ours.contains(&key.as_str()) || key.starts_with(tags::OWNER_PREFIX) || key.starts_with("aws:") {
            Some(format!("sets {key}, which is the controller's or AWS's to set; remove it"))
        } else {
            let too_long = key.chars().count() > 128 || value.chars().count() > 256;
            too_long.then(|| format!("sets {key}, but EC2 takes keys of 128 characters and values of 256"))
        }
    })
}

impl AwsProvider {
    /// The checks that need what the class resolved to.
    pub(crate) async fn validate(&self, class: &Resolved) -> Result<Option<Notice>, Unresolved> {
        let node =
            Node { labels: &Labels::new(), taints: &[Taint::UNREGISTERED], max_pods: 110, image_name: "" };
        user_data::render(&class.spec, &class.cluster, &node).map_err(Unresolved::Problem)?;

        let vpcs = class.security_groups.iter().map(|group| &group.vpc).sorted().dedup().collect_vec();
        if !class.subnets.iter().any(|subnet| vpcs.iter().all(|vpc| vpc.is_empty() || **vpc == subnet.vpc)) {
            let subnet_vpcs = class.subnets.iter().map(|subnet| &subnet.vpc).sorted().dedup().join(", ");
            let message = format!(
                "the security groups are in {} and the subnets in {subnet_vpcs}; \
                 narrow both selectors to one VPC",
                vpcs.iter().join(", ")
            );
            return Err(Unresolved::Problem(Notice::new("SecurityGroupSubnetVPCMismatch", message)));
        }
        if self.options.disable_dry_run {
            return Ok(None);
        }

        let groups = class.security_groups.iter().map(|group| &group.id).collect_vec();
        let subnets = class.subnets.iter().map(|subnet| &subnet.id).collect_vec();
        let images = class.images.iter().map(|image| &image.id).collect_vec();
        let key = json!([class.name, class.spec_hash, class.profile, groups, subnets, images]).to_string();
        let lookup = async {
            let refusal = self.dry_run(class).await?;
            let lifetime = if refusal.as_ref().is_some_and(|(_, error)| is_conclusive(error)) {
                BRIEFLY
            } else {
                RECHECK
            };
            Ok((refusal, lifetime))
        };
        match self.dry_runs.get(&key, Box::pin(lookup)).await {
            Ok(Some((reason, error))) if is_conclusive(&error) => {
                let message = format!("a dry run failed: {error}. DISABLE_DRY_RUN skips this check");
                Err(Unresolved::Problem(Notice::new(reason, message)))
            }
            Ok(Some((_, error))) => {
                Ok(Some(Notice::new("DryRunFailed", format!("launches may fail: {error}"))))
            }
            // A real launch is the better test, and nothing is gained by holding it up.
            Ok(None) | Err(_) => Ok(None),
        }
    }

    /// The first step of a launch that EC2 refuses, as a condition's reason with the error.
    async fn dry_run(&self, class: &Resolved) -> Result<Option<(&'static str, CallError)>, CallError> {
        let Some(request) = trial_request(class) else { return Ok(None) };
        let launcher = &self.launcher;
        let (reason, error) = match launcher.prepare(class, &request).await {
            Err(error) => ("CreateLaunchTemplateAuthCheckFailed", CallError::new(error.kind, error.message)),
            Ok(launch) => {
                let (fleet, instance) =
                    tokio::join!(biased; launcher.dry_run_fleet(&launch), launcher.dry_run_instance(&launch));
                let names = launch.templates.into_iter().map(|template| template.name).collect();
                if let Err(error) = launcher.templates.delete_all(names, Duration::ZERO).await {
                    tracing::debug!("the dry run's launch template is left to the sweep: {error}");
                }
                match (fleet, instance) {
                    (Err(error), _) => ("CreateFleetAuthCheckFailed", error),
                    (_, Err(error)) => ("RunInstancesAuthCheckFailed", error),
                    _ => return Ok(None),
                }
            }
        };
        // EC2 takes a moment to learn of a new template or instance profile.
        let too_early = error.code.starts_with("InvalidLaunchTemplate")
            || error.message.contains("Instance Profile name");
        if error.is_final() && !too_early { Ok(Some((reason, error))) } else { Err(error) }
    }
}

/// An explicit deny is typically a rule about instance types or tags, which the trial launch may
/// break while the pools' own launches keep it.
fn is_conclusive(error: &CallError) -> bool {
    error.kind == ErrorKind::NotAuthorized && !error.message.contains("explicit deny")
}

/// One ordinary on-demand node: a general-purpose one if the class can launch that.
fn trial_request(class: &Resolved) -> Option<LaunchRequest> {
    let options = class.instance_types.iter().filter_map(|instance_type| {
        let mut offerings = instance_type.offerings.iter();
        let offering = offerings
            .find(|offering| offering.is_available() && offering.capacity_type == CapacityType::OnDemand)?;
        Some(LaunchOption { instance_type: Arc::clone(instance_type), offering: offering.clone() })
    });
    let option =
        options.min_by_key(|option| (option.instance_type.name != "m5.large", option.offering.price))?;
    Some(LaunchRequest {
        node_pool: "dry-run".into(),
        count: 1,
        options: vec![option],
        labels: Labels::new(),
        taints: vec![Taint::UNREGISTERED],
        requests: Resources::new(),
        custom_prices: false,
    })
}
