//! Duties of `prepare` and `launch` on a cloud that has room.

use std::future::poll_fn;
use std::slice;
use std::task::Poll;

use futures::future::join_all;

use super::Trouble;
use super::bench::{Bench, Check, answer, ensure, ids, only_instance, replay};
use crate::{CapacityType, Instance, LaunchAttempt, LaunchOption, ResolvedClass};

/// How many of a launch's first suspensions it is dropped at, one launch for each.
const DROP_POINTS: usize = 12;

pub(super) async fn no_side_effects(bench: &Bench<'_>) -> Check {
    answer("check", bench.provider.check().await)?;
    let size = bench.attempt().await?.parameters.to_string().len();
    ensure!(size <= LaunchAttempt::MAX_PARAMETER_BYTES, "`prepare` returned {size} bytes");
    bench.expect_alive(&[], "`check`, `resolve` and `prepare`").await
}

pub(super) async fn request(bench: &Bench<'_>) -> Check {
    let class = bench.class().await?;
    // Never the cheapest offering if there is another, in case the provider picks its own.
    for capacity_type in CapacityType::ALL {
        if let Some(dearest) = Bench::options_of(&class, capacity_type).pop() {
            launch_exactly(bench, &class, &[dearest], 1).await?;
        }
    }
    launch_exactly(bench, &class, &Bench::options(&class)?, bench.provider.info().max_launch_count.min(3))
        .await
}

async fn launch_exactly(
    bench: &Bench<'_>,
    class: &ResolvedClass,
    options: &[LaunchOption],
    count: u32,
) -> Check {
    let attempt = bench.prepare(class, options, count).await?;
    let outcome = answer("launch", bench.provider.launch(&attempt).await)?;
    let started = ids(&outcome.instances).len();
    ensure!(
        started == count as usize,
        "a launch of {count} gave {started}, and failures {:?}",
        outcome.failures
    );
    bench.expect_alive(&outcome.instances, "a launch").await?;
    for Instance { id, instance_type, labels, token, .. } in &outcome.instances {
        let requested = options.iter().any(|option| {
            option.instance_type.name == *instance_type
                && crate::labels::include(labels, &option.offering.labels)
        });
        ensure!(requested, "{id} is a {instance_type} labelled {labels:?}, which matches no option");
        ensure!(token.as_ref() == Some(&attempt.token), "{id} has the token {token:?}, not its attempt's");
        bench.terminate(id).await?;
    }
    Ok(())
}

async fn expect_same(bench: &Bench<'_>, first: &Instance, again: &Instance, after: &str) -> Check {
    ensure!(first.id == again.id, "one token gave {} and, after {after}, {}", first.id, again.id);
    bench.expect_alive(slice::from_ref(first), after).await
}

pub(super) async fn repeated(bench: &Bench<'_>) -> Check {
    let (attempt, first) = bench.launch().await?;
    let again = only_instance(bench.settle(&attempt).await)?;
    expect_same(bench, &first, &again, "a replay").await
}

pub(super) async fn concurrent(bench: &Bench<'_>) -> Check {
    let attempts = [bench.attempt().await?, bench.attempt().await?];
    let calls: Vec<_> =
        attempts.iter().flat_map(|attempt| [attempt.clone(), replay(attempt), replay(attempt)]).collect();
    // An old leader's call can still be under way when a new leader replays it.
    let other = bench.rig.provider().await;
    let providers = [&bench.provider, &bench.provider, &other].into_iter().cycle();
    let results = join_all(calls.iter().zip(providers).map(|(call, provider)| provider.launch(call))).await;

    let mut instances = Vec::new();
    for (attempt, results) in attempts.iter().zip(results.chunks(3)) {
        let settled = only_instance(bench.settle(attempt).await)?;
        // `Err` is no verdict, so a cloud may turn away a token that is in use.
        for outcome in results.iter().flatten() {
            let seen = ids(&outcome.instances);
            ensure!(seen == ids(slice::from_ref(&settled)), "one token gave {seen:?} and {}", settled.id);
        }
        instances.push(settled);
    }
    ensure!(ids(&instances).len() == 2, "two tokens were both given {}", instances[0].id);
    bench.expect_alive(&instances, "three calls at once with each of two tokens").await
}

pub(super) async fn after_restart(bench: &Bench<'_>) -> Check {
    let attempt = bench.attempt().await?;
    let first = only_instance(bench.settle_on(&*bench.rig.provider().await, &attempt).await)?;
    let again = only_instance(bench.settle_on(&*bench.rig.provider().await, &attempt).await)?;
    expect_same(bench, &first, &again, "a restart").await
}

pub(super) async fn lost_reply(bench: &Bench<'_>) -> Check {
    let attempt = bench.attempt().await?;
    bench.cause(Trouble::LostReply).await?;
    let first = bench.provider.launch(&attempt).await;
    bench.rig.heal().await;
    if let Ok(outcome) = first {
        ensure!(!outcome.instances.is_empty(), "the launch was reported as refused: {:?}", outcome.failures);
    }
    let instance = only_instance(bench.settle(&attempt).await)?;
    bench.expect_alive(&[instance], "a lost reply and a replay").await
}

pub(super) async fn cancellation(bench: &Bench<'_>) -> Check {
    let class = bench.class().await?;
    let options = Bench::options(&class)?;
    for suspensions in 1..=DROP_POINTS {
        let attempt = bench.prepare(&class, &options, 1).await?;
        let mut call = bench.provider.launch(&attempt);
        let mut left = suspensions;
        let finished = poll_fn(|context| {
            left -= 1;
            match call.as_mut().poll(context) {
                Poll::Pending if left > 0 => Poll::Pending,
                poll => Poll::Ready(poll.is_ready()),
            }
        })
        .await;
        drop(call);

        let instance = only_instance(bench.settle(&attempt).await)?;
        let after = format!("a launch that was dropped at its suspension {suspensions} and replayed");
        bench.expect_alive(slice::from_ref(&instance), &after).await?;
        bench.terminate(&instance.id).await?;
        if finished {
            break;
        }
    }
    Ok(())
}

pub(super) async fn spent_token(bench: &Bench<'_>) -> Check {
    let (attempt, instance) = bench.launch().await?;
    bench.terminate(&instance.id).await?;
    let outcome = answer("launch", bench.settle(&attempt).await)?;
    let other = outcome.instances.iter().find(|listed| listed.id != instance.id).map(|listed| &listed.id);
    ensure!(other.is_none(), "the token of the terminated {} started {other:?}", instance.id);
    bench.expect_alive(&[], "a termination and a replay").await
}
