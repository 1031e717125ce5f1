//! One list-and-watch for each kind, which never gives up.

use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::api_server::ApiServer;
use super::health::Health;
use crate::lean::Lean;
use crate::state::{Kind, Observation};
use crate::time::backoff;

/// A page takes several times the memory of what is kept of it.
const PAGE_SIZE: u32 = 250;
const PAGE_DEADLINE: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub enum Watched {
    ListBegins(Kind),
    Object(Observation),
    ListEnds(Kind),
}

pub async fn watch(api: ApiServer, kind: Kind, health: &Health, inbox: mpsc::Sender<Watched>) {
    let resource = kind.resource(&api.provider);
    let start = || {
        let objects = Api::<Lean>::all_with(api.client.clone(), &resource);
        watcher::watcher(objects, watcher::Config::default().page_size(PAGE_SIZE)).boxed()
    };
    let (mut events, mut listing, mut failures) = (start(), true, 0);
    let mut last_failure = Instant::now();
    loop {
        // A watch has its own idle timeout. A list has none.
        let next = if listing {
            timeout(PAGE_DEADLINE, events.next()).await.ok().flatten()
        } else {
            events.next().await
        };
        let problem = match next {
            Some(Ok(event)) => {
                listing = matches!(event, Event::Init | Event::InitApply(_));
                let watched = match event {
                    Event::Init => Watched::ListBegins(kind),
                    Event::InitDone => Watched::ListEnds(kind),
                    Event::InitApply(object) | Event::Apply(object) => {
                        Watched::Object(Observation::present(kind, &object.json))
                    }
                    Event::Delete(object) => Watched::Object(Observation::deleted(kind, &object.json)),
                };
                if inbox.send(watched).await.is_err() {
                    return;
                }
                continue;
            }
            Some(Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))) if status.code == 404 => {
                "its CustomResourceDefinition is not installed".to_owned()
            }
            Some(Err(error)) => error.to_string(),
            None => {
                events = start();
                format!("no reply in {PAGE_DEADLINE:?}")
            }
        };
        if last_failure.elapsed() > LONGEST_RETRY * 2 {
            failures = 0;
        }
        let problem = format!("cannot watch {}: {problem}", resource.plural);
        // A watch that has merely fallen behind ends with one error, and then lists again.
        if failures > 0 || listing {
            tracing::error!("{problem}");
        }
        health.note_watch_problem(problem);
        sleep(backoff(FIRST_RETRY, LONGEST_RETRY, failures)).await;
        (failures, last_failure) = (failures + 1, Instant::now());
    }
}
