//! Filters and id lists. Filters combine with AND, and the values of one with OR.

use std::{collections::BTreeMap, fmt::Display};

use crate::{
    Tags,
    api::{error::Outcome, fail, params::Params},
    glob,
    state::ids::is_well_formed,
};

const MAX_FILTERS: usize = 50;
const MAX_VALUES: usize = 200;
const MAX_VALUE_CHARACTERS: usize = 255;

pub(super) struct Filter<'a> {
    pub name: &'a str,
    pub values: Vec<&'a str>,
}

impl Filter<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.values.iter().any(|value| glob::filter_matches(value, text))
    }

    pub fn is_shown(&self, value: impl Display) -> bool {
        self.is(&value.to_string())
    }

    pub fn is_some(&self, text: Option<impl AsRef<str>>) -> bool {
        text.is_some_and(|text| self.is(text.as_ref()))
    }

    pub fn is_literal(&self) -> bool {
        self.values.iter().all(|value| glob::is_literal(value))
    }
}

/// A filter's name, and whether an item passes it.
pub(super) type Field<T> = (&'static str, fn(&T, &Filter) -> bool);

enum Test<T> {
    Field(fn(&T, &Filter) -> bool),
    Tag(fn(&T) -> &Tags),
}

/// The filters of a request, for items of one kind.
pub(super) struct Filters<'a, T>(Vec<(Filter<'a>, Test<T>)>);

impl<'a, T> Filters<'a, T> {
    /// Refuses any name that is neither among `fields` nor, if there are `tags`, a tag filter.
    pub fn parse(params: Params<'a>, tags: Option<fn(&T) -> &Tags>, fields: &[Field<T>]) -> Outcome<Self> {
        let mut filters = Vec::new();
        for given in params.list("Filter") {
            let name = given.required("Name")?;
            let values: Vec<&str> = given.texts("Value").collect();
            if values.is_empty() {
                return Err(fail!("InvalidParameterValue", "The filter '{name}' has no value"));
            }
            if values.iter().any(|value| value.chars().count() > MAX_VALUE_CHARACTERS) {
                return Err(fail!(
                    "FilterLimitExceeded",
                    "The maximum length for a filter value is {MAX_VALUE_CHARACTERS} characters"
                ));
            }
            let field = fields.iter().find(|(known, _)| *known == name).map(|(_, test)| Test::Field(*test));
            let tag = tags
                .filter(|_| name.starts_with("tag:") || matches!(name, "tag-key" | "tag-value"))
                .map(Test::Tag);
            let test = field.or(tag).ok_or_else(|| {
                fail!(
                    "InvalidParameterValue",
                    "The filter '{name}' is invalid, or not supported by the fake cloud"
                )
            })?;
            filters.push((Filter { name, values }, test));
        }
        if filters.len() > MAX_FILTERS
            || filters.iter().map(|(filter, _)| filter.values.len()).sum::<usize>() > MAX_VALUES
        {
            return Err(fail!(
                "FilterLimitExceeded",
                "A call is limited to {MAX_FILTERS} filters and {MAX_VALUES} filter values"
            ));
        }
        Ok(Self(filters))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Filter<'a>> {
        self.0.iter().map(|(filter, _)| filter)
    }

    pub fn pass(&self, item: &T) -> bool {
        self.0.iter().all(|(filter, test)| match (test, filter.name) {
            (Test::Field(test), _) => test(item, filter),
            (Test::Tag(tags), "tag-key") => tags(item).keys().any(|key| filter.is(key)),
            (Test::Tag(tags), "tag-value") => tags(item).values().any(|value| filter.is(value)),
            (Test::Tag(tags), name) => filter.is_some(tags(item).get(&name["tag:".len()..])),
        })
    }
}

/// The errors for one kind of id.
#[derive(Clone, Copy)]
pub(super) struct IdKind {
    pub prefix: &'static str,
    pub noun: &'static str,
    pub not_found: &'static str,
    pub malformed: &'static str,
}

impl IdKind {
    pub fn unknown(self, id: &str) -> crate::api::error::ApiError {
        match is_well_formed(self.prefix, id) {
            true => fail!(self.not_found, "The {} '{id}' does not exist", self.noun),
            false => fail!(self.malformed, "Invalid id: \"{id}\" (expecting \"{}-...\")", self.prefix),
        }
    }

    pub fn find<'a, T>(self, store: &'a BTreeMap<String, T>, id: &str) -> Outcome<&'a T> {
        store.get(id).ok_or_else(|| self.unknown(id))
    }

    /// An empty id list means everything.
    pub fn named<'a, 'p, T>(
        self,
        store: &'a BTreeMap<String, T>,
        ids: impl Iterator<Item = &'p str>,
    ) -> Outcome<Vec<&'a T>> {
        let named = ids.map(|id| Ok((id, self.find(store, id)?))).collect::<Outcome<BTreeMap<_, _>>>()?;
        Ok(if named.is_empty() { store.values().collect() } else { named.into_values().collect() })
    }

    /// The items that pass the filters, out of those named.
    pub fn select<'a, 'p, T>(
        self,
        store: &'a BTreeMap<String, T>,
        ids: impl Iterator<Item = &'p str>,
        filters: &Filters<T>,
    ) -> Outcome<Vec<&'a T>> {
        Ok(self.named(store, ids)?.into_iter().filter(|item| filters.pass(item)).collect())
    }
}

macro_rules! id_kinds {
    ($($name:ident: $prefix:literal, $noun:literal, $not_found:literal, $malformed:literal;)*) => {$(
        pub(super) const $name: IdKind = IdKind { prefix: $prefix, noun: $noun, not_found: $not_found, malformed: $malformed };
    )*};
}

id_kinds! {
    INSTANCE: "i", "instance ID", "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed";
    VPC: "vpc", "vpc ID", "InvalidVpcID.NotFound", "InvalidVpcID.Malformed";
    SUBNET: "subnet", "subnet ID", "InvalidSubnetID.NotFound", "InvalidSubnetID.Malformed";
    GROUP: "sg", "security group", "InvalidGroup.NotFound", "InvalidGroupId.Malformed";
    IMAGE: "ami", "image id", "InvalidAMIID.NotFound", "InvalidAMIID.Malformed";
    TEMPLATE: "lt", "launch template", "InvalidLaunchTemplateId.NotFound", "InvalidLaunchTemplateId.Malformed";
    RESERVATION: "cr", "capacity reservation ID", "InvalidCapacityReservationId.NotFound", "InvalidCapacityReservationId.Malformed";
    PLACEMENT_GROUP: "pg", "placement group", "InvalidPlacementGroup.Unknown", "InvalidPlacementGroupId.Malformed";
}
