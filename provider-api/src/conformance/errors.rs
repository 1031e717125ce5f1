//! Duties on a cloud that is in trouble.

use std::slice;
use std::time::Duration;

use tokio::time::timeout;

use super::Trouble;
use super::bench::{Bench, Check, broken, ensure, ids, replay, skipped};
use super::classes::explained;
use crate::{ErrorKind, Termination};

const CHECK_LIMIT: Duration = Duration::from_secs(4);

pub(super) async fn refusal(bench: &Bench<'_>, trouble: Trouble) -> Check {
    let class = bench.class().await?;
    let options = Bench::options(&class)?;
    let attempt = bench.prepare(&class, &options, 1).await?;
    bench.cause(trouble).await?;
    let lacks_room = matches!(trouble, Trouble::SoldOut | Trouble::Quota);
    let failures = match bench.provider.launch(&attempt).await {
        Ok(outcome) => {
            ensure!(outcome.instances.is_empty(), "a refused launch gave {:?}", ids(&outcome.instances));
            outcome.failures
        }
        Err(error) => {
            ensure!(!lacks_room, "`launch` gave no verdict, so no other offering would be tried: {error}");
            vec![error]
        }
    };
    ensure!(!failures.is_empty(), "a refused launch gives no failure");
    for failure in &failures {
        let kind = &failure.kind;
        let right = matches!(
            (trouble, kind),
            (Trouble::SoldOut, ErrorKind::SoldOut(_))
                | (Trouble::Quota, ErrorKind::Quota(_))
                | (Trouble::Throttled, ErrorKind::Throttled)
                | (Trouble::NotAuthorized, ErrorKind::NotAuthorized)
        );
        ensure!(right, "it is reported as {}: {failure}", kind.name());
        explained(&failure.reason, &failure.message)?;
    }
    let avoided = failures.iter().filter_map(|failure| failure.scope()).any(|scope| {
        options
            .iter()
            .any(|option| scope.covers(&class.name, &option.instance_type.name, &option.offering.labels))
    });
    ensure!(avoided || !lacks_room, "no failure covers an option, so the core would ask for the same again");
    bench.rig.heal().await;
    bench.expect_alive(&[], "a refused launch").await
}

pub(super) async fn unreachable(bench: &Bench<'_>) -> Check {
    let (_, instance) = bench.launch().await?;
    let (provider, id) = (&bench.provider, &instance.id);
    bench.visible(&**provider, id).await?;
    bench.cause(Trouble::Unreachable).await?;

    let checked = timeout(CHECK_LIMIT, provider.check()).await;
    let checked = checked.map_err(|_| broken(format!("`check` takes more than {CHECK_LIMIT:?}")))?;
    let kind = checked.err().map(|error| error.kind);
    ensure!(matches!(kind, Some(ErrorKind::Unreachable(_))), "`check` fails with {kind:?}");
    // An answer from the provider's own records is fine, as long as it is true.
    if let Ok(listed) = provider.list().await {
        ensure!(listed.iter().any(|listed| listed.id == *id), "`list` succeeds without {id}");
    }
    ensure!(!matches!(provider.get(id).await, Ok(None)), "`get` says that the running {id} is gone");
    let terminated = provider.terminate(id).await;
    ensure!(terminated != Ok(Termination::Gone), "`terminate` says that the running {id} is gone");
    if let Ok(resolution) = provider.resolve(&bench.rig.class(), &bench.rig.cluster()).await {
        ensure!(resolution.class.is_some(), "`resolve` blames the class: {:?}", resolution.conditions);
    }
    Ok(())
}

pub(super) async fn refused_replay(bench: &Bench<'_>) -> Check {
    let (attempt, instance) = bench.launch().await?;
    let mut tried = false;
    for trouble in
        [Trouble::SoldOut, Trouble::Quota, Trouble::Throttled, Trouble::NotAuthorized, Trouble::Unreachable]
    {
        let provider = bench.rig.provider().await;
        if !bench.rig.cause(trouble).await {
            continue;
        }
        tried = true;
        let result = provider.launch(&replay(&attempt)).await;
        bench.rig.heal().await;
        if let Ok(outcome) = result {
            let listed = ids(&outcome.instances);
            ensure!(
                listed == ids(slice::from_ref(&instance)),
                "under `Trouble::{trouble:?}` the verdict lists {listed:?}, though the token started {}",
                instance.id
            );
        }
    }
    if tried { Ok(()) } else { Err(skipped("the rig cannot cause any trouble")) }
}
