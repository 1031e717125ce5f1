//! Machine images.

use super::{
    filters::{Filters, IMAGE},
    network::check_room,
};
use crate::{
    api::{Request, error::Outcome, fail, paging::Page, tags, xml::Xml},
    state::{State, resources::Image},
    world::Architecture,
};

impl Image {
    pub(super) fn platform(&self) -> Option<&'static str> {
        self.windows.then_some("windows")
    }

    pub(super) fn platform_details(&self) -> &'static str {
        if self.windows { "Windows" } else { "Linux/UNIX" }
    }

    pub(super) fn root_device(&self) -> &'static str {
        if self.windows { "/dev/sda1" } else { "/dev/xvda" }
    }

    fn owner_alias(&self) -> Option<&'static str> {
        self.public.then_some("amazon")
    }
}

pub(super) fn describe(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (page, params) = (Page::of(state, request, 5..=1000, usize::MAX)?, request.params());
    let filters = Filters::<Image>::parse(
        params,
        Some(|image| &image.tags),
        &[
            ("image-id", |image, f| f.is(&image.id)),
            ("name", |image, f| f.is(&image.name)),
            ("architecture", |image, f| f.is(image.architecture.name())),
            ("owner-id", |image, f| f.is(&image.owner)),
            ("owner-alias", |image, f| f.is_some(image.owner_alias())),
            ("is-public", |image, f| f.is_shown(image.public)),
            ("platform", |image, f| f.is_some(image.platform())),
            ("state", |_, f| f.is("available")),
            ("image-type", |_, f| f.is("machine")),
            ("root-device-type", |_, f| f.is("ebs")),
            ("virtualization-type", |_, f| f.is("hvm")),
        ],
    )?;
    let account = state.world.account.as_str();
    let owners: Vec<&str> =
        params.texts("Owner").map(|owner| if owner == "self" { account } else { owner }).collect();
    let wanted = |image: &&Image| {
        let is_owned = owners.is_empty()
            || owners.iter().any(|&owner| owner == image.owner || Some(owner) == image.owner_alias());
        // An image's owner, and anyone who names its id, sees it after its deprecation.
        let is_hidden = image.deprecated.is_some_and(|at| at <= state.now) && image.owner != account;
        is_owned && (!is_hidden || params.is_true("IncludeDeprecated") || params.has("ImageId"))
    };
    let found = IMAGE.select(&state.resources.images, params.texts("ImageId"), &filters)?;
    let (images, token) = page.cut_by_id(found.into_iter().filter(wanted), |image| &image.id);
    xml.list("imagesSet", images, |xml, image| {
        xml.put("imageId", &image.id)
            .put("name", &image.name)
            .put("imageState", "available")
            .put("imageType", "machine")
            .put("imageOwnerId", &image.owner)
            .maybe("imageOwnerAlias", image.owner_alias())
            .put("isPublic", image.public)
            .put("architecture", image.architecture.name())
            .time("creationDate", image.created)
            .time("deprecationTime", image.deprecated)
            .maybe("platform", image.platform())
            .put("platformDetails", image.platform_details())
            .put("rootDeviceType", "ebs")
            .put("rootDeviceName", image.root_device())
            .list("blockDeviceMapping", [image.root_device()], |xml, device| {
                xml.put("deviceName", device)
                    .node("ebs", |xml| xml.put("volumeSize", 20).put("volumeType", "gp3"))
            })
            .put("virtualizationType", "hvm")
            .put("enaSupport", true)
            .tags(&image.tags)
    })
    .maybe("nextToken", token);
    Ok(())
}

pub(super) fn register(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    check_room(state.resources.images.len())?;
    let (params, owner) = (request.params(), state.world.account.clone());
    let name = params.required("Name")?;
    if let Some(taken) =
        state.resources.images.values().find(|image| image.name == name && image.owner == owner)
    {
        return Err(fail!(
            "InvalidAMIName.Duplicate",
            "AMI name {name} is already in use by AMI {}",
            taken.id
        ));
    }
    let image = Image {
        architecture: Architecture::named(params.choice("Architecture", &["x86_64", "arm64"])?)
            .unwrap_or_default(),
        tags: tags::for_new(params, &["image"])?,
        id: state.ids.id("ami"),
        name: name.into(),
        owner,
        public: false,
        created: state.now,
        deprecated: None,
        windows: false,
        never_joins: false,
    };
    xml.put("imageId", &image.id);
    state.resources.images.insert(image.id.clone(), image);
    Ok(())
}

pub(super) fn deregister(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let id = request.params().required("ImageId")?;
    if IMAGE.find(&state.resources.images, id)?.owner != state.world.account {
        return Err(fail!("AuthFailure", "Not authorized for images: [{id}]"));
    }
    state.resources.images.remove(id);
    xml.put("return", true);
    Ok(())
}
