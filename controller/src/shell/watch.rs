//! One list-and-watch for each kind, which never gives up and knows when it has fallen silent.
//!
//! A quiet watch and a dead one look alike. So each watch asks the API server to end it after a set
//! time. One that ends on time has delivered all that there was, and one that does not is silent.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::api_server::ApiServer;
use crate::lean::Lean;
use crate::state::{Kind, Observation};
use crate::time::backoff;

/// A page takes several times the memory of what is kept of it.
const PAGE_SIZE: u32 = 250;
const PAGE_DEADLINE: Duration = Duration::from_mins(1);
/// With [`TOLERATED_LAG`], under a minute.
const WATCH_LENGTH: Duration = Duration::from_secs(45);
/// The length of a watch that follows a list or a failure, and has yet to show that watching works.
const TRIAL_LENGTH: Duration = Duration::from_secs(5);
const TOLERATED_LAG: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub enum Watched {
    /// The list waits for the answer, so that it holds every write whose reply came before.
    ListBegins(Kind, oneshot::Sender<()>),
    Object(Observation),
    ListEnds(Kind, Listing),
    /// A list has failed, for this reason.
    Failed(String),
    /// Changes to the kind are not coming through, for this reason.
    Silent(Kind, String),
    CaughtUp(Kind),
}

/// When a kind was listed.
#[derive(Clone, Copy)]
pub struct Listing {
    began: Instant,
    ended: Instant,
}

impl Listing {
    /// Whether a leader whose term began then may go by it. What the last leader wrote must be read
    /// after its last write. For the rest, a list that is no older than a sound watch may be will do.
    pub fn serves(self, kind: Kind, term: Instant) -> bool {
        if kind.is_written_by_the_leader() { self.began >= term } else { self.ended + TOLERATED_LAG >= term }
    }
}

enum Problem {
    /// The API server no longer has the changes since the version asked for.
    Expired,
    Overdue,
    Failed(String),
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 410 => Self::Expired,
            kube::Error::Api(status) if status.code == 404 => {
                Self::Failed("its CustomResourceDefinition is not installed".into())
            }
            error => Self::Failed(error.to_string()),
        }
    }
}

struct Source {
    kind: Kind,
    objects: Api<Lean>,
    inbox: mpsc::Sender<Watched>,
}

/// Lists again whenever `terms` announces a term of office that the last list does not serve.
pub async fn watch(
    api: ApiServer,
    kind: Kind,
    mut terms: watch::Receiver<Instant>,
    inbox: mpsc::Sender<Watched>,
) {
    let resource = kind.resource(&api.provider);
    let source = Source { kind, objects: Api::all_with(api.client, &resource), inbox };
    let mut position: Option<(Listing, String)> = None;
    let (mut length, mut failures) = (TRIAL_LENGTH, 0);
    // When the state was last known to be current, and whether it has been reported not to be.
    let (mut current, mut is_silent) = (Instant::now(), false);
    loop {
        let problem = match &mut position {
            None => match source.list().await {
                Ok(listed) => {
                    (position, length, current) = (Some(listed), TRIAL_LENGTH, Instant::now());
                    continue;
                }
                Err(problem) => problem,
            },
            Some((listing, version)) => {
                let new_term = async { drop(terms.wait_for(|term| !listing.serves(kind, *term)).await) };
                let followed = tokio::select! {
                    biased;
                    () = new_term => {
                        position = None;
                        continue;
                    }
                    followed = source.follow(version, length) => followed,
                };
                let Err(problem) = followed else {
                    (length, failures, current) = (WATCH_LENGTH, 0, Instant::now());
                    if std::mem::take(&mut is_silent) {
                        tracing::info!("the watch of {} has caught up", resource.plural);
                        source.send(Watched::CaughtUp(kind)).await;
                    }
                    continue;
                };
                problem
            }
        };
        length = TRIAL_LENGTH;
        let is_behind = matches!(problem, Problem::Overdue) || current.elapsed() > WATCH_LENGTH;
        let why = match problem {
            Problem::Expired if position.take().is_some() && failures == 0 => {
                failures += 1;
                continue;
            }
            Problem::Expired => "the API server keeps forgetting its place".to_owned(),
            Problem::Overdue => "the API server's stream is silent or late".to_owned(),
            Problem::Failed(why) => why,
        };
        let why = format!("cannot watch {}: {why}", resource.plural);
        if position.is_none() {
            source.send(Watched::Failed(why.clone())).await;
        }
        if is_behind || position.is_none() {
            tracing::error!("{why}");
        }
        if is_behind {
            // A new connection is tried first. While that does not help, lists keep the state usable.
            position.take_if(|_| is_silent && current.elapsed() > WATCH_LENGTH);
            is_silent = true;
            source.send(Watched::Silent(kind, why)).await;
        }
        sleep(backoff(FIRST_RETRY, LONGEST_RETRY, failures)).await;
        failures += 1;
    }
}

impl Source {
    async fn send(&self, watched: Watched) {
        // The main loop ends only with the process.
        _ = self.inbox.send(watched).await;
    }

    /// A consistent read of every object. Returns the version to watch from.
    async fn list(&self) -> Result<(Listing, String), Problem> {
        let (answer, answered) = oneshot::channel();
        self.send(Watched::ListBegins(self.kind, answer)).await;
        _ = answered.await;
        let (began, mut parameters) = (Instant::now(), ListParams::default().limit(PAGE_SIZE));
        loop {
            let page =
                timeout(PAGE_DEADLINE, self.objects.list(&parameters)).await.or(Err(Problem::Overdue))??;
            for object in page.items {
                self.send(Watched::Object(Observation::present(self.kind, &object.json))).await;
            }
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                let listing = Listing { began, ended: Instant::now() };
                self.send(Watched::ListEnds(self.kind, listing)).await;
                return Ok((listing, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    /// Passes changes on for `length`, and moves `version` along.
    async fn follow(&self, version: &mut String, length: Duration) -> Result<(), Problem> {
        let (began, parameters) = (Instant::now(), WatchParams::default().timeout(length.as_secs() as u32));
        let follow = async {
            let from = version.clone();
            let mut events = pin!(self.objects.watch(&parameters, &from).await?);
            while let Some(event) = events.try_next().await? {
                let observation = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                        Observation::present(self.kind, &object.json)
                    }
                    WatchEvent::Deleted(object) => Observation::deleted(self.kind, &object.json),
                    WatchEvent::Bookmark(bookmark) => {
                        *version = bookmark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                };
                let reached = observation.version.ok_or(Problem::Expired)?;
                self.send(Watched::Object(observation)).await;
                *version = reached.to_string();
            }
            Ok::<_, Problem>(())
        };
        timeout(length + TOLERATED_LAG, follow).await.or(Err(Problem::Overdue))??;
        // An earlier end may be a proxy's, which drops what it has not passed on. Clocks differ a little.
        let is_whole = began.elapsed() + Duration::from_secs(1) >= length;
        is_whole.then_some(()).ok_or_else(|| Problem::Failed("the connection keeps closing".into()))
    }
}
