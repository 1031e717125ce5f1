//! Reads a live cluster once, for `explain`.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::Value;
use tenon_provider_api::ProviderInfo;
use tokio::time::timeout;

use super::Subject;
use super::input::state_kinds;
use super::report::Event;
use crate::lean::Lean;
use crate::manifest::Manifest;
use crate::state::Kind;

const PAGE_SIZE: u32 = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const MOST_EVENTS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {0}")]
    NoSuchObject(Subject),
    #[error("cannot list {0}")]
    List(String, #[source] Box<kube::Error>),
    #[error("listing {0} got no answer in {PAGE_DEADLINE:?}")]
    Timeout(String),
}

/// What was seen of the subject itself.
pub struct Sighting {
    pub(super) object: Value,
    pub(super) events: Vec<Event>,
    pub(super) notes: Vec<String>,
}

/// Hands over every object that bears on `subject`.
pub async fn read(
    client: &Client,
    info: &ProviderInfo,
    subject: &Subject,
    each: &mut dyn FnMut(Manifest),
) -> Result<Sighting, Error> {
    let reader = Reader { client, info };
    let (kind, namespace, name) = subject.parts();
    let mut object = None;
    reader.list(kind, namespace, &format!("metadata.name={name}"), &mut |found| object = Some(found)).await?;
    let object = object.ok_or_else(|| Error::NoSuchObject(subject.clone()))?;

    let mut notes = if object["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty()) {
        // Nothing else bears on a pod that has its node.
        each(Manifest::from_cluster(object.clone()));
        Vec::new()
    } else {
        reader.read_state(each).await?
    };

    let mut events = Vec::new();
    let about = format!("involvedObject.kind={kind:?},involvedObject.name={name}");
    // A StatefulSet's pod has the name, and so the events, of its predecessor.
    let is_ours =
        |event: &Value| kind == Kind::Node || event["involvedObject"]["uid"] == object["metadata"]["uid"];
    if let Err(error) = reader
        .list(Kind::Event, namespace, &about, &mut |it| events.extend(is_ours(&it).then(|| event(&it))))
        .await
    {
        notes.push(format!("Events are left out: {error}."));
    }
    events.sort_by_key(|event| event.time);
    events.drain(..events.len().saturating_sub(MOST_EVENTS));
    Ok(Sighting { object, events, notes })
}

fn event(event: &Value) -> Event {
    let first = |pointers: &[&str]| {
        pointers.iter().find_map(|at| event.pointer(at)?.as_str().filter(|text| !text.is_empty()))
    };
    let time =
        first(&["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"]);
    Event {
        time: time.and_then(|time| time.parse::<Timestamp>().ok()).unwrap_or_default(),
        source: first(&["/reportingComponent", "/source/component"]).unwrap_or_default().into(),
        reason: first(&["/reason"]).unwrap_or_default().into(),
        message: first(&["/message"]).unwrap_or_default().into(),
    }
}

struct Reader<'a> {
    client: &'a Client,
    info: &'a ProviderInfo,
}

impl Reader<'_> {
    /// Returns a note for each kind that the user may not read.
    async fn read_state(&self, each: &mut dyn FnMut(Manifest)) -> Result<Vec<String>, Error> {
        let mut notes = Vec::new();
        // Workloads matter only as the shapes of capacity buffers, and ReplicaSets are many.
        let mut has_buffers = false;
        let is_workload = |kind: &Kind| {
            matches!(kind, Kind::ReplicaSet | Kind::StatefulSet | Kind::Deployment | Kind::PodTemplate)
        };
        for kind in state_kinds().into_iter().sorted_by_key(is_workload) {
            if is_workload(&kind) && !has_buffers || kind == Kind::VolumeAttachment {
                continue;
            }
            let mut hand_over = |value| {
                has_buffers |= kind == Kind::CapacityBuffer;
                each(Manifest::from_cluster(value));
            };
            match self.list(kind, None, "", &mut hand_over).await {
                Err(Error::List(plural, error)) if !matches!(kind, Kind::Pod | Kind::Node) => match *error {
                    kube::Error::Api(status) if status.code == 404 => {}
                    kube::Error::Api(status) if status.code == 403 => {
                        notes.push(format!("You may not list {plural}, so the answer may be wrong."));
                    }
                    _ => return Err(Error::List(plural, error)),
                },
                result => result?,
            }
        }
        Ok(notes)
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        fields: &str,
        each: &mut dyn FnMut(Value),
    ) -> Result<(), Error> {
        let resource = kind.resource(self.info);
        let api: Api<Lean> = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        // The next page is fetched and parsed while this one is handed over.
        let fetch = |continue_token| {
            let params =
                ListParams { continue_token, ..ListParams::default().limit(PAGE_SIZE).fields(fields) };
            let api = api.clone();
            tokio::spawn(async move { timeout(PAGE_DEADLINE, api.list(&params)).await })
        };
        let mut next = Some(fetch(None));
        while let Some(fetching) = next {
            let page = (fetching.await.expect("fetching a page does not panic"))
                .map_err(|_| Error::Timeout(resource.plural.clone()))?
                .map_err(|error| Error::List(resource.plural.clone(), Box::new(error)))?;
            next = page.metadata.continue_.filter(|token| !token.is_empty()).map(Some).map(fetch);
            for Lean { mut json, .. } in page.items {
                (json["apiVersion"], json["kind"]) =
                    (resource.api_version.clone().into(), resource.kind.clone().into());
                each(json);
            }
        }
        Ok(())
    }
}
