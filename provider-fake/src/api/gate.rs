//! What stands between a request and its operation: faults, credentials, token buckets and policy.

use std::time::Duration;

use super::{
    Request, access,
    ec2::launch_subjects,
    error::{ApiError, Outcome, is_capacity_code, is_pool_error},
};
use crate::{
    Effect, Fault, FaultId, Profile, Service,
    fault::{Bucket, ConnectionFault, Quirk, ReplyFault, active::Injected},
    state::State,
};

/// Whether a fault matches the call, and one of the instances or pools that it names.
fn selects(state: &State, request: &Request, fault: &Fault) -> bool {
    let matches = &fault.matches;
    if fault.is_for_lookups() || !matches.selects_call(request.kind()) {
        return false;
    }
    let params = request.params();
    let mut named = params
        .texts("InstanceId")
        .chain(params.texts("ResourceId"))
        .filter_map(|id| state.machines.with_id(id));
    !matches.has_subject()
        || named.any(|machine| matches.selects(machine.subject()))
        || (request.is_launch()
            && launch_subjects(state, request).into_iter().any(|pool| matches.selects(pool)))
}

fn matching(state: &State, request: &Request) -> Vec<FaultId> {
    let active = state.faults.active(state.now);
    active.filter(|injected| selects(state, request, &injected.fault)).map(|injected| injected.id).collect()
}

/// The first fault that matches the request and that `pick` accepts.
fn draw<T>(
    state: &mut State,
    request: &Request,
    mut pick: impl FnMut(&mut Injected) -> Option<T>,
) -> Option<(FaultId, T)> {
    let ids = matching(state, request);
    state.faults.draw(state.now, |injected| if ids.contains(&injected.id) { pick(injected) } else { None })
}

/// The sum of the latencies that hit the request.
pub(crate) fn latency(state: &mut State, request: &Request) -> Duration {
    let ids = matching(state, request);
    let delays = state.faults.draw_all(state.now, |injected| match injected.fault.effect {
        Effect::Latency(latency) if ids.contains(&injected.id) => Some(injected.sample(latency)),
        _ => None,
    });
    delays.into_iter().sum()
}

pub(crate) fn connection_fault(state: &mut State, request: &Request) -> Option<(FaultId, ConnectionFault)> {
    draw(state, request, |injected| match injected.fault.effect {
        Effect::Connection(fault) => Some(fault),
        _ => None,
    })
}

/// For a call that has taken effect.
pub(crate) fn reply_fault(state: &mut State, request: &Request) -> Option<(FaultId, ReplyFault)> {
    draw(state, request, |injected| match injected.fault.effect {
        Effect::Reply(fault) => Some(fault),
        _ => None,
    })
}

pub(super) fn has_quirk(state: &mut State, request: &Request, quirk: Quirk) -> bool {
    draw(state, request, |injected| (injected.fault.effect == Effect::Quirk(quirk)).then_some(())).is_some()
}

pub(crate) fn admit(state: &mut State, request: &Request) -> Outcome<()> {
    check_credentials(state, request)?;
    let now = state.now;
    let refusal = draw(state, request, |injected| match &injected.fault.effect {
        // Launches draw these pool by pool, and no other call gets them unless it is named.
        Effect::Error { .. } if request.is_launch() && is_pool_error(&injected.fault) => None,
        Effect::Error { code, .. } if is_capacity_code(code) && injected.fault.matches.action.is_none() => {
            None
        }
        Effect::Throttle(bucket) => {
            (!injected.tokens.take(*bucket, 1, now)).then(|| ApiError::throttled(request.service))
        }
        _ => ApiError::injected(&injected.fault, None),
    });
    if let Some((_, error)) = refusal {
        return Err(error);
    }
    if state.profile != Profile::Instant && request.service == Service::Ec2 {
        take_tokens(state, request)?;
    }
    access::authorize(state, request)
}

/// Keys that STS did not issue never expire.
fn check_credentials(state: &State, request: &Request) -> Outcome<()> {
    let session = request.access_key.as_ref().and_then(|key| state.sessions.get(key));
    if session.is_none_or(|session| state.now < session.expires) {
        return Ok(());
    }
    Err(ApiError::plain(match request.service {
        Service::Ec2 => "RequestExpired",
        Service::Sts | Service::Iam | Service::Sqs => "ExpiredToken",
        _ => "ExpiredTokenException",
    }))
}

/// EC2's documented buckets, one set for each operation.
fn take_tokens(state: &mut State, request: &Request) -> Outcome<()> {
    let (action, params) = (request.operation.name, request.params());
    let bucket = |burst, per_second| Bucket { burst, per_second };
    let unfiltered = ["Filter", "MaxResults", "InstanceId", "GroupId"].iter().all(|key| !params.has(key));
    let requests = match action {
        "DescribeInstances" | "DescribeInstanceStatus" | "DescribeSecurityGroups" if unfiltered => {
            ("unfiltered", bucket(50, 10.0))
        }
        _ if action.starts_with("Describe") => ("requests", bucket(100, 20.0)),
        "CreateTags" | "DeleteTags" => ("requests", bucket(100, 10.0)),
        "RunInstances" | "StartInstances" => ("requests", bucket(5, 2.0)),
        "TerminateInstances" => ("requests", bucket(100, 5.0)),
        _ => ("requests", bucket(50, 5.0)),
    };
    let named = params.texts("InstanceId").count() as u32;
    let instances = match action {
        _ if request.is_dry_run() => None,
        "RunInstances" => Some((bucket(1000, 2.0), params.parsed("MaxCount")?.unwrap_or(1).min(1000))),
        "StartInstances" => Some((bucket(1000, 2.0), named)),
        "TerminateInstances" | "StopInstances" => Some((bucket(1000, 20.0), named)),
        _ => None,
    };
    let mut take =
        |name, bucket, count| state.buckets.entry((action, name)).or_default().take(bucket, count, state.now);
    let admitted = take(requests.0, requests.1, 1)
        && instances.is_none_or(|(bucket, count)| take("instances", bucket, count));
    if admitted { Ok(()) } else { Err(ApiError::throttled(Service::Ec2)) }
}
