//! IAM roles and instance profiles.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    Operation, Request,
    error::{ApiError, Outcome},
    fail,
    paging::Page,
    params::{Params, invalid},
    policy::{self, Policy},
    sts::unique_id,
    tags,
    xml::Xml,
};
use crate::{
    Tags,
    state::{
        State,
        resources::{Profile, Role},
    },
    world::Trust,
};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation::xml("AddRoleToInstanceProfile", add_role, "InstanceProfileName RoleName"),
    Operation::xml("CreateInstanceProfile", create_profile, "InstanceProfileName Path Tags"),
    Operation::xml(
        "CreateRole",
        create_role,
        "RoleName Path AssumeRolePolicyDocument Description MaxSessionDuration Tags",
    ),
    Operation::xml("DeleteInstanceProfile", delete_profile, "InstanceProfileName"),
    Operation::xml("DeleteRole", delete_role, "RoleName"),
    Operation::xml("DeleteRolePolicy", delete_role_policy, "RoleName PolicyName"),
    Operation::xml("GetInstanceProfile", get_profile, "InstanceProfileName"),
    Operation::xml("GetRole", get_role, "RoleName"),
    Operation::xml("ListInstanceProfiles", list_profiles, "PathPrefix Marker MaxItems"),
    Operation::xml("ListInstanceProfilesForRole", list_profiles, "RoleName Marker MaxItems"),
    Operation::xml("ListRoles", list_roles, "PathPrefix Marker MaxItems"),
    Operation::xml("PutRolePolicy", put_role_policy, "RoleName PolicyName PolicyDocument"),
    Operation::xml("RemoveRoleFromInstanceProfile", remove_role, "InstanceProfileName RoleName"),
    Operation::xml("TagInstanceProfile", tag_profile, "InstanceProfileName Tags"),
];

/// The most roles, and the most instance profiles.
const MAX_ENTITIES: usize = 5000;

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_+=,.@-".contains(&byte)
}

/// Checks the name and path of something new.
fn new_entity<T>(
    existing: &BTreeMap<String, T>,
    params: Params,
    key: &str,
    longest: usize,
) -> Outcome<(String, String)> {
    let (name, path) = (params.required(key)?, params.text("Path").unwrap_or("/"));
    if name.len() > longest || !name.bytes().all(is_name_byte) {
        return Err(invalid(key, name));
    }
    if !path.starts_with('/') || !path.ends_with('/') || path.len() > 512 {
        return Err(invalid("Path", path));
    }
    if existing.contains_key(name) {
        return Err(fail!("EntityAlreadyExists", "{} {name} already exists.", key.trim_end_matches("Name")));
    }
    if existing.len() >= MAX_ENTITIES {
        return Err(ApiError::plain("LimitExceeded"));
    }
    Ok((name.into(), path.into()))
}

fn role<'a>(state: &'a mut State, request: &Request) -> Outcome<&'a mut Role> {
    let name = request.params().required("RoleName")?;
    state
        .resources
        .roles
        .get_mut(name)
        .ok_or_else(|| fail!("NoSuchEntity", "The role with name {name} cannot be found."))
}

fn profile<'a>(state: &'a mut State, request: &Request) -> Outcome<&'a mut Profile> {
    let name = request.params().required("InstanceProfileName")?;
    state
        .resources
        .profiles
        .get_mut(name)
        .ok_or_else(|| fail!("NoSuchEntity", "Instance Profile {name} cannot be found."))
}

fn write_tags<'a>(xml: &'a mut Xml, tags: &Tags) -> &'a mut Xml {
    match Some(tags).filter(|tags| !tags.is_empty()) {
        Some(tags) => xml.list("Tags", tags, |xml, (key, value)| xml.put("Key", key).put("Value", value)),
        None => xml,
    }
}

fn trust_document(state: &State, role: &Role) -> String {
    let statement = |trust: &Trust| {
        let (action, principal) = match trust {
            Trust::Ec2 => ("sts:AssumeRole", json!({"Service": "ec2.amazonaws.com"})),
            Trust::Account => ("sts:AssumeRole", json!({"AWS": state.arn("iam", "root")})),
            Trust::WebIdentity => (
                "sts:AssumeRoleWithWebIdentity",
                json!({"Federated": state.arn("iam", "oidc-provider/oidc.fake-aws.test")}),
            ),
        };
        json!({"Effect": "Allow", "Principal": principal, "Action": action})
    };
    let written = || json!({"Version": "2012-10-17", "Statement": role.trusts.iter().map(statement).collect::<Value>()});
    let document = role.document.clone().unwrap_or_else(|| written().to_string());
    form_urlencoded::byte_serialize(document.as_bytes()).collect::<String>().replace('+', "%20")
}

fn write_role<'a>(xml: &'a mut Xml, state: &State, role: &Role) -> &'a mut Xml {
    xml.put("Path", &role.path)
        .put("RoleName", &role.name)
        .put("RoleId", unique_id("AROA", &role.name))
        .put("Arn", state.arn("iam", format_args!("role{}{}", role.path, role.name)))
        .time("CreateDate", role.created)
        .put("AssumeRolePolicyDocument", trust_document(state, role))
        .put("MaxSessionDuration", role.max_session_seconds)
}

pub(super) fn profile_arn(state: &State, name: &str) -> String {
    let path = state.resources.profiles.get(name).map_or("/", |profile| &profile.path);
    state.arn("iam", format_args!("instance-profile{path}{name}"))
}

/// Without its tags, which IAM's listings leave out.
fn write_profile<'a>(xml: &'a mut Xml, state: &State, profile: &Profile) -> &'a mut Xml {
    let role = profile.role.as_ref().and_then(|name| state.resources.roles.get(name));
    xml.put("Path", &profile.path)
        .put("InstanceProfileName", &profile.name)
        .put("InstanceProfileId", unique_id("AIPA", &profile.name))
        .put("Arn", profile_arn(state, &profile.name))
        .time("CreateDate", profile.created)
        .list("Roles", role, |xml, role| write_role(xml, state, role))
}

fn create_role(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let params = request.params();
    let (name, path) = new_entity(&state.resources.roles, params, "RoleName", 64)?;
    let document = params.required("AssumeRolePolicyDocument")?;
    let parsed: Value =
        serde_json::from_str(document).map_err(|error| fail!("MalformedPolicyDocument", "{error}"))?;
    let role = Role {
        name: name.clone(),
        path,
        trusts: policy::trusted(Params(&parsed)),
        document: Some(document.into()),
        policies: BTreeMap::new(),
        max_session_seconds: params.number_in("MaxSessionDuration", 3600..=43_200)?.unwrap_or(3600),
        created: state.now,
        tags: tags::read(params.list("Tags"))?,
    };
    state.resources.roles.insert(name, role);
    get_role(state, request, xml)
}

fn get_role(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let name = role(state, request)?.name.clone();
    let role = &state.resources.roles[&name];
    xml.node("Role", |xml| write_tags(write_role(xml, state, role), &role.tags));
    Ok(())
}

fn list_roles(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 1..=1000, 100)?;
    let prefix = request.params().text("PathPrefix").unwrap_or("/");
    let found = state.resources.roles.values().filter(|role| role.path.starts_with(prefix));
    let (roles, marker) = page.cut_by_id(found, |role| &role.name);
    xml.list("Roles", roles, |xml, role| write_role(xml, state, role))
        .put("IsTruncated", marker.is_some())
        .maybe("Marker", marker);
    Ok(())
}

fn delete_role(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let role = role(state, request)?;
    let (name, has_policies) = (role.name.clone(), !role.policies.is_empty());
    if has_policies || state.resources.profiles.values().any(|profile| profile.role.as_ref() == Some(&name)) {
        return Err(fail!(
            "DeleteConflict",
            "Cannot delete entity, must remove its policies and instance profiles first."
        ));
    }
    state.resources.roles.remove(&name);
    Ok(())
}

fn put_role_policy(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let params = request.params();
    let policy = Policy::parse(&params.required("PolicyDocument")?.into())
        .map_err(|why| fail!("MalformedPolicyDocument", "{why}"))?;
    role(state, request)?.policies.insert(params.required("PolicyName")?.into(), Arc::new(policy));
    Ok(())
}

fn delete_role_policy(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let name = request.params().required("PolicyName")?;
    let removed = role(state, request)?.policies.remove(name);
    removed
        .map(drop)
        .ok_or_else(|| fail!("NoSuchEntity", "The role policy with name {name} cannot be found."))
}

fn create_profile(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (name, path) = new_entity(&state.resources.profiles, request.params(), "InstanceProfileName", 128)?;
    let tags = tags::read(request.params().list("Tags"))?;
    let visible_at = state.now + state.lag(request.kind(), state.times.iam_propagation);
    state
        .resources
        .profiles
        .insert(name.clone(), Profile { name, path, role: None, created: state.now, visible_at, tags });
    get_profile(state, request, xml)
}

fn get_profile(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let name = profile(state, request)?.name.clone();
    let profile = &state.resources.profiles[&name];
    xml.node("InstanceProfile", |xml| write_tags(write_profile(xml, state, profile), &profile.tags));
    Ok(())
}

fn list_profiles(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 1..=1000, 100)?;
    let for_role = request.operation.name.ends_with("ForRole");
    let role = if for_role { Some(role(state, request)?.name.clone()) } else { None };
    let prefix = request.params().text("PathPrefix").unwrap_or("/");
    let found = state
        .resources
        .profiles
        .values()
        .filter(|it| it.path.starts_with(prefix) && (!for_role || it.role == role));
    let (profiles, marker) = page.cut_by_id(found, |profile| &profile.name);
    xml.list("InstanceProfiles", profiles, |xml, profile| write_profile(xml, state, profile))
        .put("IsTruncated", marker.is_some())
        .maybe("Marker", marker);
    Ok(())
}

fn tag_profile(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let profile = profile(state, request)?;
    let mut tags = profile.tags.clone();
    tags.extend(tags::read(request.params().list("Tags"))?);
    tags::check_count(&tags).map_err(|error| fail!("LimitExceeded", "{}", error.message))?;
    profile.tags = tags;
    Ok(())
}

fn add_role(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let role = role(state, request)?.name.clone();
    let profile = profile(state, request)?;
    if profile.role.is_some() {
        return Err(fail!("LimitExceeded", "Cannot exceed quota for InstanceSessionsPerInstanceProfile: 1"));
    }
    profile.role = Some(role);
    Ok(())
}

fn remove_role(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let name = request.params().required("RoleName")?;
    let removed = profile(state, request)?.role.take_if(|role| role == name);
    removed.map(drop).ok_or_else(|| {
        fail!("NoSuchEntity", "The role with name {name} cannot be found in the instance profile.")
    })
}

fn delete_profile(state: &mut State, request: &Request, _: &mut Xml) -> Outcome<()> {
    let profile = profile(state, request)?;
    if profile.role.is_some() {
        return Err(fail!(
            "DeleteConflict",
            "Cannot delete entity, must remove roles from instance profile first."
        ));
    }
    let name = profile.name.clone();
    state.resources.profiles.remove(&name);
    Ok(())
}
