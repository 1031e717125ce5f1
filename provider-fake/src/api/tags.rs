//! Reading and checking tags.

use super::{error::Outcome, fail, params::Params};
use crate::Tags;

const MAX_TAGS: usize = 50;
const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 256;

pub(super) fn is_reserved(key: &str) -> bool {
    key.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("aws:"))
}

/// Reads a list of `Key` and `Value` pairs.
pub(super) fn read<'a>(list: impl Iterator<Item = Params<'a>>) -> Outcome<Tags> {
    let mut tags = Tags::new();
    for tag in list {
        let (key, value) = (tag.text("Key").unwrap_or_default(), tag.text("Value").unwrap_or_default());
        let problem = match () {
            () if key.is_empty() => "Tag keys cannot be empty".into(),
            () if is_reserved(key) => "Tag keys starting with 'aws:' are reserved for internal use".into(),
            () if key.chars().count() > MAX_KEY => {
                format!("Tag key exceeds the maximum length of {MAX_KEY} characters")
            }
            () if value.chars().count() > MAX_VALUE => {
                format!("Tag value exceeds the maximum length of {MAX_VALUE} characters")
            }
            () if tags.insert(key.into(), value.into()).is_some() => {
                format!("Duplicate tag key '{key}' specified.")
            }
            () => continue,
        };
        return Err(fail!("InvalidParameterValue", "{problem}"));
    }
    check_count(&tags)?;
    Ok(tags)
}

pub(super) fn check_count(tags: &Tags) -> Outcome<()> {
    if tags.keys().filter(|key| !is_reserved(key)).count() > MAX_TAGS {
        return Err(fail!("TagLimitExceeded", "The maximum number of Tags for a resource has been reached."));
    }
    Ok(())
}

/// Both of EC2's spellings.
pub(super) fn specifications(params: Params<'_>) -> impl Iterator<Item = Params<'_>> {
    params.list("TagSpecification").chain(params.list("TagSpecifications"))
}

/// The tags that a request gives to one type of resource.
pub(crate) fn specified(params: Params, resource_type: &str) -> Outcome<Tags> {
    let wanted = specifications(params)
        .filter(|specification| specification.text("ResourceType") == Some(resource_type));
    read(wanted.flat_map(|specification| specification.list("Tag")))
}

/// Checks every specification of a request, and gives the tags for the first of the types that it may tag.
pub(super) fn for_new(params: Params, resource_types: &[&str]) -> Outcome<Tags> {
    for specification in specifications(params) {
        let given = specification.required("ResourceType")?;
        if !resource_types.contains(&given) {
            return Err(fail!(
                "InvalidParameterValue",
                "'{given}' is not a valid taggable resource type for this operation."
            ));
        }
        specified(params, given)?;
    }
    specified(params, resource_types[0])
}
