//! `RunInstances`.

use std::sync::Arc;

use serde_json::Value;

use super::{
    instances::write_reservation,
    launch_subjects,
    templates::{LAUNCH_TAGS, origin_tags},
};
use crate::{
    api::{
        Request,
        error::Outcome,
        fail,
        idempotency::{Done, once},
        params::{Params, missing},
        tags,
        xml::Xml,
    },
    state::{State, blueprint::Blueprint, capacity::Attempt, machines::Machine, target::Wish},
};

pub(super) const PARAMETERS: &str = "BlockDeviceMapping CapacityReservationSpecification ClientToken CpuOptions CreditSpecification \
    DisableApiTermination EbsOptimized IamInstanceProfile ImageId InstanceInitiatedShutdownBehavior InstanceMarketOptions InstanceType \
    KeyName LaunchTemplate MaxCount MetadataOptions MinCount Monitoring NetworkInterface Placement SecurityGroup SecurityGroupId \
    SubnetId TagSpecification UserData";

const MAX_COUNT: u32 = 10_000;

pub(super) fn is_spot(params: Params) -> bool {
    params.at("InstanceMarketOptions").text("MarketType") == Some("spot")
}

pub(super) fn run_instances(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let zone = launch_subjects(state, request).first().map(|pool| pool.zone.to_owned()).unwrap_or_default();
    let (done, _) = once(state, request, &zone, |state| launch(state, request))?;
    let machines: Vec<&Machine> =
        done.instances.iter().filter_map(|&serial| state.machines.get(serial)).collect();
    if machines.is_empty() {
        return Err(fail!(
            "IdempotentInstanceTerminated",
            "The instances of this client token have been terminated."
        ));
    }
    write_reservation(xml, state, &machines);
    Ok(())
}

/// The request's parameters replace the template's, but for tags, which add up.
fn blueprint(state: &State, params: Params) -> Outcome<Blueprint> {
    tags::for_new(params, &LAUNCH_TAGS)?;
    let specification = params.at("LaunchTemplate");
    if specification.0.is_null() {
        return Blueprint::new(params.0.clone());
    }
    let template = state.templates.named_by(specification)?;
    let version = template.resolve(specification.text("Version").unwrap_or("$Default"))?;
    let base = Params(&template.versions[version - 1].data);
    let mut blueprint = Blueprint::new(
        base.fields().chain(params.fields()).map(|(key, value)| (key, value.0.clone())).collect::<Value>(),
    )?;
    let own = std::mem::replace(&mut blueprint.tags, tags::specified(base, "instance")?);
    blueprint.tags.extend(own.into_iter().chain(origin_tags(&template.id, version)));
    tags::check_count(&blueprint.tags)?;
    Ok(blueprint)
}

fn launch(state: &mut State, request: &Request) -> Outcome<Done> {
    let params = request.params();
    let least = params.number_in("MinCount", 1..=MAX_COUNT)?.ok_or_else(|| missing("MinCount"))?;
    let most = params.number_in("MaxCount", least..=MAX_COUNT)?.ok_or_else(|| missing("MaxCount"))?;
    let blueprint = Arc::new(blueprint(state, params)?);
    let data = blueprint.params();
    let instance_type = data.text("InstanceType").unwrap_or("m1.small");
    let wish = Wish {
        blueprint: &blueprint,
        instance_type,
        image: None,
        subnet: None,
        zone: None,
        spot: is_spot(data),
    };
    let target = state.target(&wish)?;
    request.stop_if_dry()?;

    // With no zone named, EC2 looks for one that has room.
    let is_placed = blueprint.subnet().is_some() || blueprint.placement().has("AvailabilityZone");
    let others: Vec<String> = state
        .catalog
        .zones
        .iter()
        .map(|zone| zone.name.clone())
        .filter(|zone| !is_placed && *zone != target.zone)
        .collect();
    let mut attempt = Attempt::new(request.kind());
    let (mut found, shortfall) = state.claim(&target, most, &mut attempt);
    for zone in &others {
        if found < least
            && let Ok(elsewhere) = state.target(&Wish { zone: Some(zone), ..wish })
        {
            state.abandon(&mut attempt, 0);
            found = state.claim(&elsewhere, most, &mut attempt).0;
        }
    }
    if let Some(error) = shortfall.filter(|_| found < least) {
        state.abandon(&mut attempt, 0);
        return Err(error);
    }
    let instances = state.launch(&attempt, &crate::Tags::new(), params.text("ClientToken")).concat();
    Ok(Done { instances, ..Done::default() })
}
