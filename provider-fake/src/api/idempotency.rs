//! Client tokens. The world chooses a reading for whatever AWS leaves undocumented.

use std::{
    collections::{HashMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Request,
    error::{ApiError, Outcome},
    fail,
    xml::Xml,
};
use crate::{
    InstanceState,
    state::{State, journal::Refusals, machines::Serial},
};

/// Beyond this many, the oldest token is forgotten early.
const MAX_TOKENS: usize = 200_000;

/// What a call did, kept so that a replay can say it again.
#[derive(Default)]
pub(super) struct Done {
    /// The reply, but for any instances.
    pub xml: String,
    /// A fleet's list of instances.
    pub listing: String,
    pub instances: Vec<Serial>,
    pub refusals: Refusals,
}

impl Done {
    pub fn reply(write: impl FnOnce(&mut Xml) -> &mut Xml) -> Self {
        let mut xml = Xml::ec2();
        write(&mut xml);
        Self { xml: xml.finish(), ..Self::default() }
    }
}

/// The operation, the zone if tokens are zonal, and the token.
type Key = (&'static str, String, String);

struct Entry {
    fingerprint: u64,
    outcome: Outcome<Arc<Done>>,
}

#[derive(Default)]
pub(crate) struct Replays {
    entries: HashMap<Key, Entry>,
    ages: VecDeque<(Timestamp, Key)>,
}

/// Runs `act` unless the request's token has been used. Also says whether this is a replay.
pub(super) fn once(
    state: &mut State,
    request: &Request,
    zone: &str,
    act: impl FnOnce(&mut State) -> Outcome<Done>,
) -> Outcome<(Arc<Done>, bool)> {
    let action = request.operation.name;
    let Some(token) = request.params().text("ClientToken").filter(|token| !token.is_empty()) else {
        return Ok((Arc::new(act(state)?), false));
    };
    let longest = if action.starts_with("CreateLaunchTemplate") { 128 } else { 64 };
    if token.len() > longest || !token.is_ascii() {
        return Err(fail!(
            "InvalidParameterValue",
            "A client token is limited to {longest} ASCII characters."
        ));
    }
    let reading = state.world.client_tokens.clone();
    let Replays { entries, ages } = &mut state.replays;
    while let Some((_, key)) =
        ages.pop_front_if(|(at, _)| *at + reading.lifetime <= state.now || entries.len() >= MAX_TOKENS)
    {
        entries.remove(&key);
    }

    let key = (action, if reading.zonal { zone.into() } else { String::new() }, token.into());
    let mut hasher = DefaultHasher::new();
    request.parameters.hash(&mut hasher);
    let fingerprint = hasher.finish();
    let uses_token = !request.is_dry_run() || reading.dry_run_uses_token;
    if let Some(entry) = state.replays.entries.get(&key).filter(|_| uses_token) {
        if entry.fingerprint != fingerprint {
            return Err(ApiError::plain("IdempotentParameterMismatch"));
        }
        let done = entry.outcome.clone()?;
        let is_gone = |&serial: &Serial| {
            state.machines.get(serial).is_none_or(|m| m.record.state == InstanceState::Terminated)
        };
        if reading.refuse_after_termination
            && !done.instances.is_empty()
            && done.instances.iter().all(is_gone)
        {
            return Err(fail!(
                "IdempotentInstanceTerminated",
                "The instances of client token {token} have been terminated."
            ));
        }
        if !(reading.retry_empty_fleet && done.refusals.error.is_some()) {
            return Ok((done, true));
        }
    }

    let outcome = act(state).map(Arc::new);
    let is_kept = outcome.is_ok() || reading.failure_uses_token || request.is_dry_run();
    let entry = Entry { fingerprint, outcome: outcome.clone() };
    if uses_token && is_kept && state.replays.entries.insert(key.clone(), entry).is_none() {
        state.replays.ages.push_back((state.now, key));
    }
    Ok((outcome?, false))
}
