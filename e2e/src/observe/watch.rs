//! One stream of everything that the runner watches.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt, select_all};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};

use super::{Kind, Object, object_id};
use crate::objects::{Objects, text};
use crate::record;

pub enum Sighting {
    Object {
        version: u64,
        object: Box<Object>,
        gone: bool,
    },
    /// A list has ended. Any other object of its kind went away while the watch was down.
    Listed {
        kind: Kind,
        /// What the ids of its kind start with.
        prefix: String,
        ids: BTreeSet<String>,
    },
    /// Its time is still to be filled in.
    Event(record::Event),
}

/// The stream, and how many [`Sighting::Listed`] it gives before it has caught up.
pub fn watch(client: &kube::Client, objects: &Objects) -> (BoxStream<'static, Sighting>, usize) {
    let mut streams = Vec::new();
    let mut lists = 0;
    for resource in objects.kinds() {
        let kind = match resource.kind.as_str() {
            "Pod" => Kind::Pod,
            "Node" => Kind::Node,
            "NodeClaim" => Kind::Claim,
            "NodePool" => Kind::Pool,
            "PodDisruptionBudget" => Kind::DisruptionBudget,
            "Deployment" | "StatefulSet" | "DaemonSet" => Kind::Workload,
            name if name.ends_with("NodeClass") => Kind::NodeClass,
            "Event" => {
                streams.push(raw(client, resource).filter_map(async |change| event(change)).boxed());
                continue;
            }
            _ => continue,
        };
        lists += 1;
        let (name, mut listed) = (resource.kind.clone(), BTreeSet::new());
        let sightings = raw(client, resource)
            .filter_map(move |change| std::future::ready(sighting(kind, &name, &mut listed, change)));
        streams.push(sightings.boxed());
    }
    (select_all(streams).boxed(), lists)
}

/// Retries after a fixed second: kube's own back-off draws unseeded random numbers.
fn raw(client: &kube::Client, resource: &ApiResource) -> BoxStream<'static, Event<DynamicObject>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), resource);
    let changes = watcher::watcher(api, watcher::Config::default()).filter_map(async |change| {
        if change.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        change.ok()
    });
    changes.boxed()
}

fn sighting(
    kind: Kind,
    name: &str,
    listed: &mut BTreeSet<String>,
    change: Event<DynamicObject>,
) -> Option<Sighting> {
    let (in_list, gone) = (matches!(change, Event::InitApply(_)), matches!(change, Event::Delete(_)));
    let object = match change {
        Event::Init => {
            listed.clear();
            return None;
        }
        Event::InitDone => {
            return Some(Sighting::Listed {
                kind,
                prefix: object_id(name, "", ""),
                ids: std::mem::take(listed),
            });
        }
        Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => object,
    };
    let version = object.metadata.resource_version.as_ref().and_then(|version| version.parse().ok());
    let object = Box::new(Object::new(kind, name, object));
    if in_list {
        listed.insert(object.id.clone());
    }
    Some(Sighting::Object { version: version.unwrap_or_default(), object, gone })
}

fn event(change: Event<DynamicObject>) -> Option<Sighting> {
    let (Event::InitApply(event) | Event::Apply(event)) = change else { return None };
    let field = |pointer| text(&event.data, pointer);
    let is_schedulers =
        [field("/reportingComponent"), field("/source/component")].contains(&"default-scheduler");
    Some(Sighting::Event(record::Event {
        at: 0.0,
        source: if is_schedulers { record::EventSource::Scheduler } else { record::EventSource::Kubernetes },
        object: object_id(
            field("/involvedObject/kind"),
            field("/involvedObject/namespace"),
            field("/involvedObject/name"),
        ),
        reason: field("/reason").to_owned(),
        message: field("/message").to_owned(),
        warning: field("/type") == "Warning",
    }))
}
