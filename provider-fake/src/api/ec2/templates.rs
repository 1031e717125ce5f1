//! Launch templates. Creation barely validates: a bad image or group fails at launch.

use serde_json::Value;

use super::filters::{Filters, TEMPLATE};
use crate::{
    api::{
        Request,
        error::Outcome,
        fail,
        idempotency::{Done, once},
        paging::Page,
        params::{Params, missing},
        sts, tags,
        xml::Xml,
    },
    state::{
        State,
        blueprint::{self, Blueprint},
        templates::{Template, Version, check_name},
    },
};

const MAX_TEMPLATES: usize = 5000;
const MAX_VERSIONS: usize = 10_000;

/// What a launch can tag. The instance comes first.
pub(super) const LAUNCH_TAGS: [&str; 4] =
    ["instance", "volume", "network-interface", "spot-instances-request"];

const DATA_FIELDS: &str = "BlockDeviceMapping CapacityReservationSpecification CpuOptions CreditSpecification DisableApiStop \
    DisableApiTermination EbsOptimized EnclaveOptions HibernationOptions IamInstanceProfile ImageId InstanceInitiatedShutdownBehavior \
    InstanceMarketOptions InstanceType KeyName MaintenanceOptions MetadataOptions Monitoring NetworkInterface NetworkPerformanceOptions \
    Placement PrivateDnsNameOptions SecurityGroup SecurityGroupId TagSpecification UserData";

fn write_template<'a>(xml: &'a mut Xml, template: &Template) -> &'a mut Xml {
    xml.put("launchTemplateId", &template.id)
        .put("launchTemplateName", &template.name)
        .time("createTime", template.created)
        .put("createdBy", &template.created_by)
        .put("defaultVersionNumber", template.default_version)
        .put("latestVersionNumber", template.versions.len())
        .tags(&template.tags)
}

fn write_version<'a>(xml: &'a mut Xml, template: &Template, number: usize) -> &'a mut Xml {
    let version = &template.versions[number - 1];
    xml.put("launchTemplateId", &template.id)
        .put("launchTemplateName", &template.name)
        .put("versionNumber", number)
        .maybe("versionDescription", version.description.as_ref())
        .time("createTime", version.created)
        .put("createdBy", &template.created_by)
        .put("defaultVersion", number == template.default_version)
        .node("launchTemplateData", |xml| echo(xml, Params(&version.data), ""))
}

/// Writes request fields back under their reply names: `BlockDeviceMapping` as `blockDeviceMappingSet`.
pub(super) fn echo<'a>(xml: &'a mut Xml, params: Params, parent: &str) -> &'a mut Xml {
    let is_name = |key: &str| {
        key.starts_with(|c: char| c.is_ascii_alphabetic()) && key.bytes().all(|b| b.is_ascii_alphanumeric())
    };
    params.fields().filter(|(key, _)| is_name(key)).fold(xml, |xml, (key, value)| {
        let name = key[..1].to_ascii_lowercase() + &key[1..];
        match value.0 {
            Value::Array(_) if (parent, key) == ("NetworkInterface", "SecurityGroupId") => {
                xml.node("groupSet", |xml| params.texts(key).fold(xml, |xml, id| xml.put("groupId", id)))
            }
            Value::Array(items) if items.iter().all(Value::is_string) => {
                xml.values(&(name + "Set"), params.texts(key))
            }
            Value::Array(_) => xml.list(&(name + "Set"), params.list(key), |xml, item| echo(xml, item, key)),
            Value::Object(_) => xml.node(&name, |xml| echo(xml, value, key)),
            Value::String(text) => xml.put(&name, text),
            other => xml.put(&name, other),
        }
    })
}

/// The request's data, laid over that of an older version.
fn new_version(state: &State, request: &Request, base: Option<&Value>) -> Outcome<Version> {
    let given = request.params().at("LaunchTemplateData");
    if given.fields().next().is_none() {
        return Err(missing("LaunchTemplateData"));
    }
    given.only(&[DATA_FIELDS])?;
    blueprint::user_data(given, "InvalidUserData.Malformed")?;
    tags::for_new(given, &LAUNCH_TAGS)?;
    let fields = base.map(Params).into_iter().chain([given]).flat_map(Params::fields);
    let data = Blueprint::new(fields.map(|(key, value)| (key, value.0.clone())).collect())?.data;
    Ok(Version {
        data,
        description: request.params().text("VersionDescription").map(String::from),
        created: state.now,
    })
}

pub(super) fn create(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (done, _) = once(state, request, "", |state| {
        let name = request.params().required("LaunchTemplateName")?;
        check_name(name)?;
        let (version, tags) =
            (new_version(state, request, None)?, tags::for_new(request.params(), &["launch-template"])?);
        request.stop_if_dry()?;
        if state.templates.with_name(name).is_ok() {
            return Err(fail!(
                "InvalidLaunchTemplateName.AlreadyExistsException",
                "Launch template name already in use."
            ));
        }
        if state.templates.by_id.len() >= MAX_TEMPLATES {
            return Err(fail!(
                "MaxTemplateLimitExceeded",
                "You've reached the limit of {MAX_TEMPLATES} launch templates."
            ));
        }
        let template = Template {
            id: state.ids.id("lt"),
            name: name.into(),
            created: state.now,
            created_by: sts::caller_arn(state, request),
            tags,
            default_version: 1,
            versions: vec![version],
        };
        let done = Done::reply(|xml| xml.node("launchTemplate", |xml| write_template(xml, &template)));
        state.templates.insert(template);
        Ok(done)
    })?;
    xml.splice(&done.xml);
    Ok(())
}

pub(super) fn create_version(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (done, _) = once(state, request, "", |state| {
        let template = state.templates.named_by(request.params())?;
        if template.versions.len() >= MAX_VERSIONS {
            return Err(fail!(
                "MaxTemplateVersionLimitExceeded",
                "You've reached the limit of {MAX_VERSIONS} versions."
            ));
        }
        let source =
            request.params().text("SourceVersion").map(|version| template.resolve(version)).transpose()?;
        let version = new_version(state, request, source.map(|number| &template.versions[number - 1].data))?;
        let template = state.templates.named_by_mut(request.params())?;
        template.versions.push(version);
        Ok(Done::reply(|xml| {
            xml.node("launchTemplateVersion", |xml| write_version(xml, template, template.versions.len()))
        }))
    })?;
    xml.splice(&done.xml);
    Ok(())
}

pub(super) fn modify(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let template = state.templates.named_by_mut(request.params())?;
    template.default_version = template.resolve(request.params().required("SetDefaultVersion")?)?;
    xml.node("launchTemplate", |xml| write_template(xml, template));
    Ok(())
}

pub(super) fn delete(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let template = state.templates.named_by(request.params())?;
    xml.node("launchTemplate", |xml| write_template(xml, template));
    state.templates.remove(&template.id.clone());
    Ok(())
}

pub(super) fn describe(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (page, params) = (Page::of(state, request, 1..=200, 200)?, request.params());
    let filters = Filters::<Template>::parse(
        params,
        Some(|it| &it.tags),
        &[("launch-template-name", |it, f| f.is(&it.name))],
    )?;
    let templates = &state.templates;
    let named = params
        .texts("LaunchTemplateName")
        .map(|name| Ok(templates.with_name(name)?.id.as_str()))
        .collect::<Outcome<Vec<_>>>()?;
    let found = TEMPLATE.select(&templates.by_id, params.texts("LaunchTemplateId").chain(named), &filters)?;
    let (found, token) = page.cut_by_id(found, |template| &template.id);
    xml.list("launchTemplates", found, write_template).maybe("nextToken", token);
    Ok(())
}

pub(super) fn describe_versions(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let page = Page::of(state, request, 1..=200, 200)?;
    let template = state.templates.named_by(request.params())?;
    let named = request
        .params()
        .texts("LaunchTemplateVersion")
        .map(|version| template.resolve(version))
        .collect::<Outcome<Vec<_>>>()?;
    let newest_first = (0..).zip((1..=template.versions.len()).rev());
    let (numbers, token) =
        page.cut(newest_first.filter(|(_, number)| named.is_empty() || named.contains(number)));
    xml.list("launchTemplateVersionSet", numbers, |xml, number| write_version(xml, template, number))
        .maybe("nextToken", token);
    Ok(())
}

/// The tags that mark an instance as launched from this version.
pub(super) fn origin_tags(template_id: &str, version: usize) -> [(String, String); 2] {
    [
        ("aws:ec2launchtemplate:id".into(), template_id.into()),
        ("aws:ec2launchtemplate:version".into(), version.to_string()),
    ]
}
