//! Tags on existing resources.

use super::{
    filters::{Filters, GROUP, IMAGE, INSTANCE, IdKind, PLACEMENT_GROUP, RESERVATION, SUBNET, TEMPLATE, VPC},
    instances::visible,
};
use crate::{
    Tags,
    api::{Request, error::Outcome, fail, paging::Page, params::missing, tags, xml::Xml},
    state::{State, ids::stable_hash},
};

const MAX_RESOURCE_IDS: usize = 1000;

const TAGGABLE: [(IdKind, &str); 8] = [
    (INSTANCE, "instance"),
    (VPC, "vpc"),
    (SUBNET, "subnet"),
    (GROUP, "security-group"),
    (IMAGE, "image"),
    (TEMPLATE, "launch-template"),
    (RESERVATION, "capacity-reservation"),
    (PLACEMENT_GROUP, "placement-group"),
];

fn kind_of(id: &str) -> Option<(IdKind, &'static str)> {
    let (prefix, _) = id.split_once('-')?;
    TAGGABLE.into_iter().find(|(kind, _)| kind.prefix == prefix)
}

pub(in crate::api) fn resource_type(id: &str) -> Option<&'static str> {
    kind_of(id).map(|(_, name)| name)
}

/// Nothing if EC2 does not know the resource, or not yet.
pub(in crate::api) fn tags_of<'a>(state: &'a State, id: &str) -> Option<&'a Tags> {
    let resources = &state.resources;
    Some(match resource_type(id)? {
        "instance" => &visible(state, id)?.record.tags,
        "vpc" => &resources.vpcs.get(id)?.tags,
        "subnet" => &resources.subnets.get(id)?.tags,
        "security-group" => &resources.groups.get(id).filter(|group| group.visible_at <= state.now)?.tags,
        "image" => &resources.images.get(id)?.tags,
        "launch-template" => &state.templates.by_id.get(id)?.tags,
        "capacity-reservation" => &resources.reservations.get(id)?.spec.tags,
        _ => &resources.placement_groups.get(id)?.tags,
    })
}

fn set_tags(state: &mut State, id: &str, tags: Tags) -> Option<()> {
    let resources = &mut state.resources;
    let slot = match resource_type(id)? {
        "instance" => {
            state.journal.notes.instances.push(id.into());
            state.machines.set_tags(state.machines.with_id(id)?.serial, tags);
            return Some(());
        }
        "vpc" => &mut resources.vpcs.get_mut(id)?.tags,
        "subnet" => &mut resources.subnets.get_mut(id)?.tags,
        "security-group" => &mut resources.groups.get_mut(id)?.tags,
        "image" => &mut resources.images.get_mut(id)?.tags,
        "launch-template" => &mut state.templates.by_id.get_mut(id)?.tags,
        "capacity-reservation" => &mut resources.reservations.get_mut(id)?.spec.tags,
        _ => &mut resources.placement_groups.get_mut(id)?.tags,
    };
    *slot = tags;
    Some(())
}

/// Changes the tags of all the named resources, or of none.
fn retag(state: &mut State, request: &Request, xml: &mut Xml, change: impl Fn(&mut Tags)) -> Outcome<()> {
    let ids: Vec<&str> = request.params().texts("ResourceId").collect();
    match ids.len() {
        0 => return Err(missing("resourceIdSet")),
        1..=MAX_RESOURCE_IDS => {}
        _ => {
            return Err(fail!(
                "InvalidParameterValue",
                "A call is limited to {MAX_RESOURCE_IDS} resource IDs."
            ));
        }
    }
    let mut changed = Vec::new();
    for id in ids {
        let (kind, _) = kind_of(id).ok_or_else(|| {
            fail!("InvalidID", "The ID '{id}' is not valid, or not taggable in the fake cloud")
        })?;
        let mut tags = tags_of(state, id).ok_or_else(|| kind.unknown(id))?.clone();
        change(&mut tags);
        tags::check_count(&tags)?;
        changed.push((id, tags));
    }
    for (id, tags) in changed {
        set_tags(state, id, tags);
    }
    xml.put("return", true);
    Ok(())
}

pub(super) fn create(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let new = Some(tags::read(request.params().list("Tag"))?)
        .filter(|tags| !tags.is_empty())
        .ok_or_else(|| missing("tagSet"))?;
    retag(state, request, xml, |tags| tags.extend(new.clone()))
}

/// A tag that is given with a value goes only if it has that value. With none given, all go.
pub(super) fn delete(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let params = request.params();
    tags::read(params.list("Tag"))?;
    let goes = |key: &str, value: &str| {
        let mut named = params.list("Tag").filter(|tag| tag.text("Key") == Some(key));
        !params.has("Tag") || named.any(|tag| tag.text("Value").is_none_or(|given| given == value))
    };
    retag(state, request, xml, |tags| tags.retain(|key, value| tags::is_reserved(key) || !goes(key, value)))
}

pub(super) fn describe(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 5..=1000, usize::MAX)?;
    let filters = Filters::<[&str; 3]>::parse(
        request.params(),
        None,
        &[
            ("resource-id", |[id, ..], f| f.is(id)),
            ("resource-type", |[id, ..], f| f.is_some(resource_type(id))),
            ("key", |[_, key, _], f| f.is(key)),
            ("value", |[.., value], f| f.is(value)),
        ],
    )?;
    let resources = &state.resources;
    let mut ids: Vec<&str> =
        match filters.iter().find(|filter| filter.name == "resource-id" && filter.is_literal()) {
            Some(filter) => filter.values.clone(),
            None => (state.machines.from(0).map(|machine| &machine.record.id))
                .chain(resources.vpcs.keys().chain(resources.subnets.keys()).chain(resources.groups.keys()))
                .chain(
                    resources
                        .images
                        .keys()
                        .chain(resources.reservations.keys())
                        .chain(resources.placement_groups.keys()),
                )
                .chain(state.templates.by_id.keys())
                .map(String::as_str)
                .collect(),
        };
    ids.sort_unstable();
    ids.dedup();
    let all = ids
        .into_iter()
        .flat_map(|id| tags_of(state, id).into_iter().flatten().map(move |(key, value)| [id, key, value]));
    let mut found: Vec<_> =
        all.filter(|tag| filters.pass(tag)).map(|tag| (stable_hash(&tag[..2]), tag)).collect();
    found.sort_unstable();
    let (found, token) = page.cut(found);
    xml.list("tagSet", found, |xml, [id, key, value]| {
        xml.put("resourceId", id).maybe("resourceType", resource_type(id)).put("key", key).put("value", value)
    })
    .maybe("nextToken", token);
    Ok(())
}
