//! Instance profiles: those that we manage for a class's `role`, and checks on a user's own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_iam::types::{InstanceProfile, Role, Tag};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon_provider_api::{ErrorKind, NodeClass, Notice, labels};
use tokio::time::Instant;

use crate::api::{Api, CallError, send, unless};
use crate::cache::{BRIEFLY, Cache};
use crate::class::Spec;
use crate::digest::digest;
use crate::discovery::Unresolved;
use crate::instances::Instances;
use crate::options::Options;
use crate::tags;

const RECHECK: Duration = Duration::from_hours(1);
const SWEEP_INTERVAL: Duration = Duration::from_mins(30);
const ALTERNATIVE: &str = "or create the profile yourself and name it in spec.instanceProfile";

pub struct Profiles {
    api: Arc<Api>,
    options: Arc<Options>,
    /// A profile's name, or what is wrong with it.
    checked: Cache<Result<String, Notice>>,
    /// When the last sweep ran, and the unused profiles that it saw.
    swept: Mutex<Option<(Instant, BTreeSet<String>)>>,
}

fn stored_name(class: &NodeClass) -> Option<&str> {
    class.status["instanceProfile"].as_str().filter(|name| !name.is_empty())
}

impl Profiles {
    pub fn new(api: &Arc<Api>, options: &Arc<Options>) -> Self {
        Self {
            api: Arc::clone(api),
            options: Arc::clone(options),
            checked: Cache::default(),
            swept: Mutex::default(),
        }
    }

    /// The name of the profile that the class's nodes get.
    pub async fn resolve(&self, class: &NodeClass, spec: &Spec) -> Result<String, Unresolved> {
        let lookup = async {
            let checked = match (&spec.role, &spec.instance_profile) {
                (Some(role), _) => self.manage(class, spec, role).await?,
                (None, name) => self.inspect(name.as_deref().unwrap_or_default()).await,
            };
            let lifetime = if checked.is_ok() { RECHECK } else { BRIEFLY };
            Ok((checked, lifetime))
        };
        let key = json!([class.uid, class.name, spec.role, spec.instance_profile]).to_string();
        self.checked.get(&key, Box::pin(lookup)).await?.map_err(Unresolved::Problem)
    }

    /// Call when EC2 does not know a profile.
    pub fn doubt(&self) {
        self.checked.clear();
    }

    /// Private clusters use `instanceProfile` because they cannot reach IAM, so only a clear answer
    /// counts against one.
    async fn inspect(&self, name: &str) -> Result<String, Notice> {
        if self.options.isolated_vpc {
            return Ok(name.to_owned());
        }
        match self.get(name).await {
            Ok(Some(profile)) => usable(&profile),
            Ok(None) => {
                let message = format!(
                    "spec.instanceProfile names {name:?}, which IAM does not have; give a profile's name"
                );
                Err(Notice::new("InstanceProfileNotFound", message))
            }
            Err(_) => Ok(name.to_owned()),
        }
    }

    async fn manage(
        &self,
        class: &NodeClass,
        spec: &Spec,
        role: &str,
    ) -> Result<Result<String, Notice>, CallError> {
        // IAM takes a role's name without its path.
        let role = role.rsplit('/').next().unwrap_or(role);
        // The name follows from the class and the role, so a crash cannot leave a second profile.
        let name = format!(
            "{}_{}",
            self.options.cluster_name,
            digest(json!([self.api.region, class.uid, class.name, role]))
        );
        let error = match self.create(class, spec, &name, role).await {
            Ok(profile) => return Ok(usable(&profile)),
            Err(error) => error,
        };
        let advice = match &error.kind {
            ErrorKind::NotAuthorized if error.message.contains("iam:AddRoleToInstanceProfile") => {
                format!("the call also needs iam:PassRole on the role {role}, {ALTERNATIVE}")
            }
            ErrorKind::NotAuthorized => ALTERNATIVE.to_owned(),
            ErrorKind::BadConfiguration => {
                format!("check that spec.role names the nodes' IAM role, not {role:?}")
            }
            _ if stored_name(class) == Some(&name) => return Ok(Ok(name)),
            ErrorKind::Unreachable(_) if stored_name(class).is_none() => {
                format!("give the VPC a route to IAM, {ALTERNATIVE}")
            }
            _ => return Err(error),
        };
        let message = format!("cannot set up an instance profile for spec.role {role}: {error}; {advice}");
        Ok(Err(Notice::new("InstanceProfileCreationFailed", message)))
    }

    /// Keeps the stored profile while it holds the role, since Karpenter's have random names.
    async fn create(
        &self,
        class: &NodeClass,
        spec: &Spec,
        name: &str,
        role: &str,
    ) -> Result<InstanceProfile, CallError> {
        let holds_role = |profile: &InstanceProfile| {
            profile.roles.first().is_some_and(|held| held.role_name.eq_ignore_ascii_case(role))
        };
        if let Some(stored) = stored_name(class)
            && let Some(profile) = self.get(stored).await?.filter(holds_role)
        {
            return Ok(profile);
        }
        let iam = &self.api.iam;
        let mut tags = tags::owned(&spec.tags, &self.options.cluster_name, &class.name);
        tags.insert(labels::REGION.to_owned(), self.api.region.to_string());
        let tags =
            tags.iter().flat_map(|(key, value)| Tag::builder().key(key).value(value).build()).collect();
        let request = iam.create_instance_profile().instance_profile_name(name).path(self.path(Some(class)));
        unless(send!(self.api, CREATE_PROFILE, request.set_tags(Some(tags))), |error| {
            error.code == "EntityAlreadyExists"
        })?;
        let request = iam.add_role_to_instance_profile().instance_profile_name(name).role_name(role);
        // A profile holds one role, so this error means that an earlier call got through.
        unless(send!(self.api, ADD_ROLE, request), |error| error.code == "LimitExceeded")?;
        let unseen =
            || CallError::new(ErrorKind::Transient, format!("IAM does not show the role in {name} yet"));
        self.get(name).await?.filter(holds_role).ok_or_else(unseen)
    }

    async fn get(&self, name: &str) -> Result<Option<InstanceProfile>, CallError> {
        match send!(self.api, GET_PROFILE, self.api.iam.get_instance_profile().instance_profile_name(name)) {
            Ok(reply) => Ok(reply.instance_profile),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn path(&self, class: Option<&NodeClass>) -> String {
        let class = class.filter(|class| !class.uid.is_empty()).map(|class| format!("{}/", class.uid));
        format!("/karpenter/{}/{}/{}", self.api.region, self.options.cluster_name, class.unwrap_or_default())
    }

    async fn list(&self, class: Option<&NodeClass>) -> Result<Vec<InstanceProfile>, CallError> {
        let request = self.api.iam.list_instance_profiles().path_prefix(self.path(class));
        let (mut profiles, mut marker) = (Vec::new(), None);
        loop {
            let page = send!(self.api, LIST_PROFILES, request.clone().set_marker(marker))?;
            profiles.extend(page.instance_profiles);
            marker = page.marker.filter(|_| page.is_truncated);
            if marker.is_none() {
                return Ok(profiles);
            }
        }
    }

    async fn delete(&self, profile: &InstanceProfile) -> Result<(), CallError> {
        let (iam, name) = (&self.api.iam, &profile.instance_profile_name);
        self.checked.clear();
        for role in &profile.roles {
            let request = iam
                .remove_role_from_instance_profile()
                .instance_profile_name(name)
                .role_name(&role.role_name);
            unless(send!(self.api, REMOVE_ROLE, request), CallError::is_not_found)?;
        }
        let request = iam.delete_instance_profile().instance_profile_name(name);
        unless(send!(self.api, DELETE_PROFILE, request), CallError::is_not_found)
    }

    /// Deletes the profiles that were created for a class.
    pub async fn release(&self, class: &NodeClass) -> Result<(), CallError> {
        if self.options.isolated_vpc || class.uid.is_empty() {
            return Ok(());
        }
        let manages = class.spec["role"].as_str().is_some_and(|role| !role.is_empty());
        let mut profiles = match self.list(Some(class)).await {
            Err(error) if manages && !error.is_final() => return Err(error),
            listed => listed.unwrap_or_default(),
        };
        // Older releases of Karpenter created profiles outside the path, and only tags tell those.
        let unlisted = stored_name(class)
            .filter(|name| manages && profiles.iter().all(|held| held.instance_profile_name != *name));
        if let Some(name) = unlisted {
            let wanted =
                [(tags::NODE_CLASS, class.name.as_str()), (tags::CLUSTER, &self.options.cluster_name)];
            let is_ours = |profile: &InstanceProfile| {
                wanted
                    .iter()
                    .all(|wanted| profile.tags().iter().any(|tag| (tag.key(), tag.value()) == *wanted))
            };
            profiles.extend(self.get(name).await?.filter(is_ours));
        }
        for profile in &profiles {
            self.delete(profile).await?;
        }
        Ok(())
    }

    /// Deletes managed profiles that no class and no instance used, in this sweep and the last.
    pub async fn sweep(&self, classes: &[NodeClass], instances: &Instances) -> Result<(), CallError> {
        let unused_before = {
            let mut swept = self.swept.lock();
            if self.options.isolated_vpc
                || swept.as_ref().is_some_and(|(at, _)| at.elapsed() < SWEEP_INTERVAL)
            {
                return Ok(());
            }
            swept.replace((Instant::now(), BTreeSet::new())).map(|(_, unused)| unused).unwrap_or_default()
        };
        let mut unused = self.list(None).await?;
        let is_named = |name: &str| {
            classes
                .iter()
                .any(|class| stored_name(class) == Some(name) || class.spec["instanceProfile"] == name)
        };
        unused.retain(|profile| !is_named(&profile.instance_profile_name));
        if !unused.is_empty() {
            let live = instances.list().await?;
            unused.retain(|profile| {
                live.iter().all(|instance| instance.profile != profile.instance_profile_name)
            });
        }
        let names = unused.iter().map(|profile| profile.instance_profile_name.clone()).collect();
        *self.swept.lock() = Some((Instant::now(), names));
        for profile in &unused {
            if unused_before.contains(&profile.instance_profile_name) {
                self.delete(profile).await?;
            }
        }
        Ok(())
    }
}

/// The profile's name, if EC2 can give its role to an instance.
fn usable(profile: &InstanceProfile) -> Result<String, Notice> {
    let name = &profile.instance_profile_name;
    match profile.roles.first() {
        None => Err(Notice::new(
            "InstanceProfileHasNoRole",
            format!("the instance profile {name} has no role; add the nodes' role"),
        )),
        Some(role) if trusts_ec2(role) == Some(false) => {
            let message = format!(
                "EC2 cannot assume the role {}, whose trust policy does not name ec2.amazonaws.com; \
                 use the nodes' role, not the controller's, in spec.role or spec.instanceProfile",
                role.role_name
            );
            Err(Notice::new("RoleNotAssumable", message))
        }
        Some(_) => Ok(name.clone()),
    }
}

/// `None` if the trust policy cannot be read.
fn trusts_ec2(role: &Role) -> Option<bool> {
    fn one_or_many(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let (document, _) = form_urlencoded::parse(role.assume_role_policy_document()?.as_bytes()).next()?;
    let policy: Value = serde_json::from_str(&document).ok()?;
    let allows =
        one_or_many(policy.get("Statement")?).iter().filter(|statement| statement["Effect"] == "Allow");
    let mut principals = allows.flat_map(|statement| one_or_many(&statement["Principal"]["Service"]));
    Some(principals.any(|service| service.as_str().is_some_and(|service| service.starts_with("ec2."))))
}
