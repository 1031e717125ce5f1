//! STS. Web identity tokens are not verified: a fault is what refuses one.

use super::{Operation, Request, error::Outcome, fail, params::invalid, xml::Xml};
use crate::{
    Span,
    state::{State, ids::stable_hash, resources::Session},
    world::Trust,
};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation::xml("AssumeRole", assume_role, "RoleArn RoleSessionName DurationSeconds ExternalId"),
    Operation::xml(
        "AssumeRoleWithWebIdentity",
        assume_role_with_web_identity,
        "RoleArn RoleSessionName DurationSeconds WebIdentityToken ProviderId",
    ),
    Operation::xml("GetCallerIdentity", get_caller_identity, ""),
];

const MAX_SESSIONS: usize = 100_000;
const HOUR: u32 = 3600;

fn session<'a>(state: &'a State, request: &Request) -> Option<&'a Session> {
    state.sessions.get(request.access_key.as_ref()?)
}

fn session_arn(state: &State, session: &Session) -> String {
    state.arn("sts", format_args!("assumed-role/{}/{}", session.role, session.name))
}

pub(super) fn caller_arn(state: &State, request: &Request) -> String {
    session(state, request)
        .map_or_else(|| state.arn("iam", "user/fake"), |session| session_arn(state, session))
}

/// An IAM unique id, such as `AROA0123456789ABCDEF0`.
pub(super) fn unique_id(prefix: &str, name: &str) -> String {
    format!("{prefix}{:017X}", stable_hash(&[prefix, name]))
}

fn user_id(session: &Session) -> String {
    format!("{}:{}", unique_id("AROA", &session.role), session.name)
}

fn get_caller_identity(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    xml.put("Arn", caller_arn(state, request))
        .put("UserId", session(state, request).map_or_else(|| unique_id("AIDA", "fake"), user_id))
        .put("Account", &state.world.account);
    Ok(())
}

fn assume_role(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    issue(state, request, Trust::Account, xml)
}

fn assume_role_with_web_identity(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    if !(4..=20_000).contains(&request.params().required("WebIdentityToken")?.len()) {
        return Err(fail!(
            "ValidationError",
            "Value at 'webIdentityToken' must have a length from 4 to 20000"
        ));
    }
    issue(state, request, Trust::WebIdentity, xml)?;
    xml.put("SubjectFromWebIdentityToken", "system:serviceaccount:fake:fake")
        .put("Audience", "sts.amazonaws.com");
    Ok(())
}

fn issue(state: &mut State, request: &Request, by: Trust, xml: &mut Xml) -> Outcome<()> {
    let params = request.params();
    let (arn, name) = (params.required("RoleArn")?, params.required("RoleSessionName")?);
    if !(2..=64).contains(&name.len()) || !name.bytes().all(super::iam::is_name_byte) {
        return Err(invalid("RoleSessionName", name));
    }
    let role_name = arn.split_once(":role/").and_then(|(_, path)| path.rsplit('/').next());
    let role_name = role_name
        .filter(|_| arn.starts_with("arn:") && arn.len() <= 2048)
        .ok_or_else(|| invalid("RoleArn", arn))?;
    let role = state.resources.roles.get(role_name);
    // A controller's own role is seldom part of a world, so an unknown one is let in by web identity.
    if !role.map_or(by == Trust::WebIdentity, |role| role.trusts.contains(&by)) {
        let action = request.operation.name;
        return Err(fail!("AccessDenied", "Not authorized to perform sts:{action} on resource: {arn}"));
    }
    let is_chained = by == Trust::Account && session(state, request).is_some();
    let longest = role.filter(|_| !is_chained).map_or(HOUR, |role| role.max_session_seconds);
    let asked = Span::seconds(params.number_in("DurationSeconds", 900..=longest)?.unwrap_or(HOUR));
    let session = Session {
        role: role_name.into(),
        name: name.into(),
        expires: state.now + state.world.timing.credentials.unwrap_or(asked),
    };

    let key = format!("ASIA{}", state.chatter.hex().to_uppercase());
    xml.node("Credentials", |xml| {
        xml.put("AccessKeyId", &key)
            .put("SecretAccessKey", format_args!("fake{}", state.chatter.uuid()))
            .put("SessionToken", format_args!("fake{}", state.chatter.uuid()))
            .time("Expiration", session.expires)
    })
    .node("AssumedRoleUser", |xml| {
        xml.put("AssumedRoleId", user_id(&session)).put("Arn", session_arn(state, &session))
    });
    if state.sessions.len() >= MAX_SESSIONS {
        state.sessions.pop_first();
    }
    state.sessions.insert(key, session);
    Ok(())
}
