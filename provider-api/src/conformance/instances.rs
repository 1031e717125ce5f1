//! Duties towards instances that exist.

use std::slice;

use tokio::time::timeout;

use super::bench::{Bench, Check, Wait, answer, broken, ensure, only_instance, skipped};
use super::classes::explained;
use crate::{Instance, Termination};

pub(super) async fn listing(bench: &Bench<'_>) -> Check {
    let launched = [bench.launch().await?.1, bench.launch().await?.1];
    for provider in [bench.provider.clone(), bench.rig.provider().await] {
        for instance in &launched {
            let id = &instance.id;
            agrees("get", instance, &bench.visible(&*provider, id).await?)?;
            let mut wait = Wait::up_to(provider.info().listing_lag);
            let listed = loop {
                let mut listed = answer("list", provider.list().await)?;
                listed.retain(|listed| listed.id == *id);
                if !listed.is_empty() || !wait.again().await {
                    break listed;
                }
            };
            ensure!(
                listed.len() == 1,
                "`list` has {id} {} times once `listing_lag` has passed",
                listed.len()
            );
            agrees("list", instance, &listed[0])?;
        }
    }
    Ok(())
}

fn agrees(call: &str, launched: &Instance, found: &Instance) -> Check {
    let same = (&launched.id, &launched.instance_type, &launched.token)
        == (&found.id, &found.instance_type, &found.token)
        && crate::labels::include(&found.labels, &launched.labels);
    ensure!(same, "`launch` gave {launched:?} and `{call}` gives {found:?}");
    Ok(())
}

pub(super) async fn ownership(bench: &Bench<'_>) -> Check {
    let id = bench.rig.start_stranger().await.ok_or_else(|| skipped("the rig has no `start_stranger`"))?;
    // Once an instance that started later is visible, so would the stranger be.
    let (_, own) = bench.launch().await?;
    bench.visible(&*bench.provider, &own.id).await?;

    let listed = answer("list", bench.provider.list().await)?;
    ensure!(
        listed.iter().all(|instance| instance.id != id),
        "`list` has {id}, which the core would terminate"
    );
    ensure!(!matches!(bench.provider.get(&id).await, Ok(Some(_))), "`get` returns the stranger {id}");
    // Refusing and calling it gone are both right.
    let _ = bench.provider.terminate(&id).await;
    bench.terminate(&own.id).await?;
    let alive = bench.rig.alive().await;
    ensure!(alive.iter().any(|name| name == id.short()), "`terminate` ended the stranger {id}");
    Ok(())
}

pub(super) async fn termination(bench: &Bench<'_>) -> Check {
    let (_, spared) = bench.launch().await?;
    let id = bench.launch().await?.1.id;
    bench.terminate(&id).await?;
    let alive = bench.rig.alive().await;
    ensure!(alive.iter().all(|name| name != id.short()), "`terminate` says `Gone` while {id} is alive");
    for provider in [&bench.provider, &bench.rig.provider().await] {
        let again = answer("terminate", provider.terminate(&id).await)?;
        ensure!(again == Termination::Gone, "{id} was gone, and is now {again:?}");
        ensure!(answer("get", provider.get(&id).await)?.is_none(), "`get` returns the terminated {id}");
        let listed = answer("list", provider.list().await)?;
        ensure!(listed.iter().all(|instance| instance.id != id), "`list` has the terminated {id}");
    }
    bench.expect_alive(&[spared], "terminating one of two instances").await
}

pub(super) async fn fresh_ids(bench: &Bench<'_>) -> Check {
    let (_, old) = bench.launch().await?;
    bench.terminate(&old.id).await?;
    let (_, new) = bench.launch().await?;
    ensure!(old.id.short() != new.id.short(), "two launches were both named {}", old.id.short());
    bench.terminate(&old.id).await?;
    bench.expect_alive(&[new], "a late `terminate` of an earlier instance").await
}

pub(super) async fn housekeeping(bench: &Bench<'_>) -> Check {
    let (provider, class) = (&bench.provider, bench.rig.class());
    let (_, running) = bench.launch().await?;
    bench.visible(&**provider, &running.id).await?;
    let unsettled = bench.attempt().await?;
    for _ in 0..2 {
        answer("name_instance", provider.name_instance(&running.id, "claim", "node").await)?;
        answer("sweep", provider.sweep(slice::from_ref(&class), slice::from_ref(&unsettled)).await)?;
    }
    let instances = [running, only_instance(bench.settle(&unsettled).await)?];
    bench.expect_alive(&instances, "a sweep").await?;
    for instance in &instances {
        bench.terminate(&instance.id).await?;
    }
    for _ in 0..2 {
        answer("release", provider.release(&class).await)?;
    }
    Ok(())
}

pub(super) async fn drift(bench: &Bench<'_>) -> Check {
    if !bench.provider.info().abilities.drift {
        return Err(skipped("the provider does not declare `Abilities::drift`"));
    }
    let (_, launched) = bench.launch().await?;
    let listed = bench.visible(&*bench.provider, &launched.id).await?;
    let class = bench.class().await?;
    for instance in [&launched, &listed] {
        let drift = bench.provider.drift(&class, instance);
        ensure!(drift.is_none(), "an instance has drifted at birth: {drift:?}");
    }
    let changed = bench.rig.cause_drift().await.ok_or_else(|| skipped("the rig has no `cause_drift`"))?;
    // A new process, so that no cache hides the change.
    let provider = bench.rig.provider().await;
    let drift = provider.drift(&bench.resolve(&*provider, &changed).await?, &listed);
    let drift = drift.ok_or_else(|| broken(format!("{} has not drifted after `cause_drift`", listed.id)))?;
    explained(&drift.reason, &drift.message)
}

pub(super) async fn interruptions(bench: &Bench<'_>) -> Check {
    if !bench.provider.info().abilities.interruptions {
        return Err(skipped("the provider does not declare `Abilities::interruptions`"));
    }
    let (_, instance) = bench.launch().await?;
    if !bench.rig.interrupt(&instance).await {
        return Err(skipped("the rig has no `interrupt`"));
    }
    let news = async {
        let mut wait = Wait::up_to(bench.rig.patience());
        loop {
            let news = answer("interruptions", bench.provider.interruptions().await)?;
            if let Some(news) = news.into_iter().find(|news| news.instance == instance.id.short()) {
                explained(&news.reason, &news.message)?;
                return answer("acknowledge", bench.provider.acknowledge(&news).await);
            }
            ensure!(wait.again().await, "no news names {}", instance.id.short());
        }
    };
    timeout(bench.rig.patience(), news)
        .await
        .map_err(|_| broken(format!("no news of {} came", instance.id)))?
}
