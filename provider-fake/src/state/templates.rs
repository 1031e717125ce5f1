//! Launch templates.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    LaunchTemplate, Tags,
    api::{error::Outcome, fail, params::Params},
    state::{blueprint, ids::is_well_formed},
};

pub(crate) struct Template {
    pub id: String,
    pub name: String,
    pub created: Timestamp,
    pub created_by: String,
    pub tags: Tags,
    pub default_version: usize,
    /// Version 1 comes first.
    pub versions: Vec<Version>,
}

pub(crate) struct Version {
    pub data: Value,
    pub description: Option<String>,
    pub created: Timestamp,
}

#[derive(Default)]
pub(crate) struct Templates {
    pub by_id: BTreeMap<String, Template>,
    ids: BTreeMap<String, String>,
}

impl Template {
    /// The number of a version given as a number, `$Latest` or `$Default`.
    pub fn resolve(&self, version: &str) -> Outcome<usize> {
        let number = match version {
            "$Latest" => Some(self.versions.len()),
            "$Default" => Some(self.default_version),
            number => number.parse().ok().filter(|number| (1..=self.versions.len()).contains(number)),
        };
        number.ok_or_else(|| {
            let id = &self.id;
            fail!(
                "InvalidLaunchTemplateId.VersionNotFound",
                "Could not find launch template version {version} for template {id}."
            )
        })
    }
}

impl Templates {
    pub fn insert(&mut self, template: Template) {
        self.ids.insert(template.name.clone(), template.id.clone());
        self.by_id.insert(template.id.clone(), template);
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(template) = self.by_id.remove(id) {
            self.ids.remove(&template.name);
        }
    }

    pub fn with_id(&self, id: &str) -> Outcome<&Template> {
        self.by_id.get(id).ok_or_else(|| match is_well_formed("lt", id) {
            true => fail!(
                "InvalidLaunchTemplateId.NotFound",
                "The specified launch template, with template ID {id}, does not exist."
            ),
            false => fail!(
                "InvalidLaunchTemplateId.Malformed",
                "The specified ID for the launch template, {id}, is not valid."
            ),
        })
    }

    pub fn with_name(&self, name: &str) -> Outcome<&Template> {
        check_name(name)?;
        self.ids.get(name).and_then(|id| self.by_id.get(id)).ok_or_else(|| {
            fail!(
                "InvalidLaunchTemplateName.NotFoundException",
                "The specified launch template, with template name {name}, does not exist."
            )
        })
    }

    /// The template that `LaunchTemplateId` or `LaunchTemplateName` names.
    pub fn named_by(&self, params: Params) -> Outcome<&Template> {
        match (params.text("LaunchTemplateId"), params.text("LaunchTemplateName")) {
            (Some(id), None) => self.with_id(id),
            (None, Some(name)) => self.with_name(name),
            (None, None) => {
                Err(fail!("MissingParameter", "The request must contain a launch template ID or name."))
            }
            _ => Err(fail!(
                "InvalidParameterCombination",
                "Specify either a launch template ID or a name, not both."
            )),
        }
    }

    pub fn named_by_mut(&mut self, params: Params) -> Outcome<&mut Template> {
        let id = self.named_by(params)?.id.clone();
        self.by_id
            .get_mut(&id)
            .ok_or_else(|| fail!("InternalError", "The launch template {id} is not indexed."))
    }

    pub fn records(&self) -> Vec<LaunchTemplate> {
        let record = |template: &Template| {
            let data = template.versions.last().map(|version| version.data.clone()).unwrap_or_default();
            LaunchTemplate {
                id: template.id.clone(),
                name: template.name.clone(),
                version: template.versions.len() as u32,
                tags: template.tags.clone(),
                created_at: template.created,
                user_data: blueprint::user_data(Params(&data), "").unwrap_or_default(),
                data,
            }
        };
        self.by_id.values().map(record).collect()
    }
}

pub(crate) fn check_name(name: &str) -> Outcome<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./()".contains(&byte);
    if (3..=128).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(fail!(
        "InvalidLaunchTemplateName.MalformedException",
        "A launch template name must be between 3 and 128 characters, and may contain letters, numbers, and the following characters: - ( ) . / _."
    ))
}
