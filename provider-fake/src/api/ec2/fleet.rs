//! `CreateFleet`, of type `instant`: one attempt, and a 200 even if nothing launches.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    subject,
    templates::{echo, origin_tags},
};
use crate::{
    CapacityType,
    api::{
        Request,
        error::{ApiError, Outcome},
        fail,
        idempotency::{Done, once},
        params::{Params, missing},
        tags,
        xml::Xml,
    },
    fault::active::Subject,
    state::{State, blueprint::Blueprint, capacity::Attempt, ids::stable_hash, target::Wish},
};

const MAX_CONFIGS: usize = 50;
const MAX_TARGET: u32 = 10_000;
const SPOT_STRATEGIES: [&str; 5] = [
    "lowest-price",
    "diversified",
    "capacity-optimized",
    "capacity-optimized-prioritized",
    "price-capacity-optimized",
];

/// One launch template config.
struct Config {
    template_id: String,
    version: usize,
    blueprint: Arc<Blueprint>,
}

/// One override.
struct Pool<'a> {
    config: &'a Config,
    choice: Params<'a>,
    instance_type: String,
    /// Empty if the request leaves it to EC2.
    zone: String,
    weight: f64,
    priority: f64,
    max_price: Option<f64>,
}

/// The on-demand or the spot part of a fleet.
struct Demand<'a> {
    spot: bool,
    units: u32,
    strategy: &'static str,
    options: Params<'a>,
}

/// What a fleet has found so far.
struct Progress<'a> {
    attempt: Attempt,
    /// The pool of each of the attempt's claims.
    sources: Vec<&'a Pool<'a>>,
    errors: Vec<(&'a Pool<'a>, bool, ApiError)>,
}

pub(super) fn create(state: &mut State, request: &Request, xml: &mut Xml) -> Outcome<()> {
    let (done, is_replay) = once(state, request, "", |state| attempt(state, request))?;
    let lists = !is_replay || state.world.client_tokens.replay_lists_instances;
    xml.splice(&done.xml).splice(if lists { &done.listing } else { "<fleetInstanceSet/>" });
    state.journal.notes.refusals.clone_from(&done.refusals);
    Ok(())
}

fn attempt(state: &mut State, request: &Request) -> Outcome<Done> {
    let params = request.params();
    if params.text("Type") != Some("instant") {
        let given = params.text("Type").unwrap_or("maintain");
        return Err(fail!(
            "InvalidParameterValue",
            "The fake cloud supports fleets of type instant, and not {given}."
        ));
    }
    let demands = demands(params)?;
    let mut tags = tags::for_new(params, &["instance", "fleet", "volume", "network-interface"])?;
    let configs = configs(state, params, &tags)?;
    let pools = pools(state, params, &configs)?;
    request.stop_if_dry()?;
    let mut seen = BTreeSet::new();
    if !pools
        .iter()
        .all(|pool| seen.insert((&pool.instance_type, &pool.zone, pool.config.blueprint.reservation())))
    {
        return Err(fail!(
            "InvalidFleetConfig",
            "The fleet configuration contains duplicate instance pools."
        ));
    }

    let mut progress =
        Progress { attempt: Attempt::new(request.kind()), sources: Vec::new(), errors: Vec::new() };
    for demand in demands.iter().filter(|demand| demand.units > 0) {
        progress.satisfy(state, demand, &pools)?;
    }
    let fleet_id = format!("fleet-{}", state.ids.uuid());
    tags.insert("aws:ec2:fleet-id".into(), fleet_id.clone());
    Ok(progress.finish(state, &fleet_id, &tags, params.text("ClientToken")))
}

fn demands(params: Params<'_>) -> Outcome<[Demand<'_>; 2]> {
    let target = params.at("TargetCapacitySpecification");
    target.choice("TargetCapacityUnitType", &["units"])?;
    let total = target
        .number_in("TotalTargetCapacity", 0..=MAX_TARGET)?
        .ok_or_else(|| missing("TotalTargetCapacity"))?;
    let on_demand = target.number_in("OnDemandTargetCapacity", 0..=total)?.unwrap_or(0);
    let spot = target.number_in("SpotTargetCapacity", 0..=total - on_demand)?.unwrap_or(0);
    let default = target
        .choice("DefaultTargetCapacityType", &["on-demand", "spot", "capacity-block", "reserved-capacity"])?;
    let spot = if default == "spot" { total - on_demand } else { spot };
    let demand = |spot, units, key, strategies: &[&'static str]| {
        let options: Params = params.at(key);
        options.only(&["AllocationStrategy SingleInstanceType SingleAvailabilityZone MinTargetCapacity InstanceInterruptionBehavior CapacityReservationOptions"])?;
        options.choice("InstanceInterruptionBehavior", &["terminate"])?;
        let is_single = options.is_true("SingleInstanceType") || options.is_true("SingleAvailabilityZone");
        if options.number_in("MinTargetCapacity", 1..=MAX_TARGET)?.is_some() && !is_single {
            return Err(fail!(
                "InvalidParameterCombination",
                "MinTargetCapacity needs SingleAvailabilityZone or SingleInstanceType."
            ));
        }
        Ok(Demand { spot, units, strategy: options.choice("AllocationStrategy", strategies)?, options })
    };
    Ok([
        demand(false, total - spot, "OnDemandOptions", &["lowest-price", "prioritized"])?,
        demand(true, spot, "SpotOptions", &SPOT_STRATEGIES)?,
    ])
}

fn configs(state: &State, params: Params, instance_tags: &crate::Tags) -> Outcome<Vec<Config>> {
    let given = params.list("LaunchTemplateConfigs");
    match given.clone().count() {
        0 => return Err(missing("LaunchTemplateConfigs")),
        1..=MAX_CONFIGS => {}
        _ => {
            return Err(fail!(
                "InvalidParameterValue",
                "A fleet is limited to {MAX_CONFIGS} launch template configs."
            ));
        }
    }
    let read = |config: Params| {
        let specification = config.at("LaunchTemplateSpecification");
        let template = state.templates.named_by(specification)?;
        let version = template.resolve(specification.required("Version")?)?;
        let mut blueprint = Blueprint::new(template.versions[version - 1].data.clone())?;
        blueprint.tags.extend(instance_tags.clone().into_iter().chain(origin_tags(&template.id, version)));
        tags::check_count(&blueprint.tags)?;
        Ok(Config { template_id: template.id.clone(), version, blueprint: Arc::new(blueprint) })
    };
    given.map(read).collect()
}

fn pools<'a>(state: &State, params: Params<'a>, configs: &'a [Config]) -> Outcome<Vec<Pool<'a>>> {
    let mut pools = Vec::new();
    for (config, given) in configs.iter().zip(params.list("LaunchTemplateConfigs")) {
        let bare = (!given.has("Overrides")).then_some(Params::NONE);
        for choice in given.list("Overrides").chain(bare) {
            choice.only(&["InstanceType SubnetId AvailabilityZone AvailabilityZoneId ImageId Priority WeightedCapacity MaxPrice"])?;
            let Subject { instance_type, zone, .. } =
                subject(state, config.blueprint.params(), choice, false);
            if instance_type.is_empty() {
                return Err(missing("InstanceType"));
            }
            if choice.text("SubnetId").is_some_and(|subnets| subnets.contains(',')) {
                return Err(fail!(
                    "InvalidParameterValue",
                    "An instant fleet takes one subnet in each override."
                ));
            }
            pools.push(Pool {
                config,
                choice,
                instance_type: instance_type.into(),
                zone: zone.into(),
                weight: choice.number_in("WeightedCapacity", 0.1..=1e6)?.unwrap_or(1.0),
                priority: choice.number_in("Priority", 0.0..=f64::MAX)?.unwrap_or(f64::INFINITY),
                max_price: choice.number_in("MaxPrice", 0.0..=1e6)?,
            });
        }
    }
    Ok(pools)
}

impl Pool<'_> {
    fn subject(&self, spot: bool) -> Subject<'_> {
        Subject::pool(
            &self.instance_type,
            &self.zone,
            if spot { CapacityType::Spot } else { CapacityType::OnDemand },
        )
    }

    fn price(&self, state: &State, spot: bool) -> f64 {
        let listing = state.catalog.listing(&self.instance_type);
        let price = listing
            .and_then(|listing| state.price(&listing.kind, &self.zone, self.subject(spot).capacity_type));
        price.unwrap_or(f64::INFINITY)
    }

    /// The override as it was sent, with the template named by id and version number.
    fn write<'x>(&self, xml: &'x mut Xml, lifecycle: &str) -> &'x mut Xml {
        xml.node("launchTemplateAndOverrides", |xml| {
            xml.node("launchTemplateSpecification", |xml| {
                xml.put("launchTemplateId", &self.config.template_id).put("version", self.config.version)
            })
            .node("overrides", |xml| echo(xml, self.choice, ""))
        })
        .put("lifecycle", lifecycle)
    }
}

impl<'a> Progress<'a> {
    /// The pools in the order in which the strategy tries them. AWS does not publish how deep a pool is:
    /// here a pool is deep if it has room for the whole demand.
    fn rank(&self, state: &mut State, demand: &Demand, pools: &'a [Pool<'a>]) -> Vec<&'a Pool<'a>> {
        let mut demoted_by = BTreeSet::new();
        let mut rank = |pool: &Pool| {
            let price = pool.price(state, demand.spot) / pool.weight;
            let depth = demand
                .strategy
                .contains("capacity")
                .then(|| state.depth(pool.subject(true), self.attempt.call));
            let shallow =
                depth.filter(|depth| f64::from(depth.count) * pool.weight < f64::from(demand.units));
            demoted_by.extend(shallow.as_ref().and_then(|depth| depth.fault));
            let arbitrary = stable_hash(&[&pool.instance_type, &pool.zone]) as f64;
            let (first, second) = match demand.strategy {
                "prioritized" | "capacity-optimized-prioritized" => (pool.priority, price),
                "capacity-optimized" => (arbitrary, price),
                _ => (price, arbitrary),
            };
            [if shallow.is_some() { 1.0 } else { 0.0 }, first, second]
        };
        let mut ranked: Vec<_> = pools.iter().map(|pool| (rank(pool), pool)).collect();
        ranked.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        demoted_by.into_iter().for_each(|id| state.faults.hit(id));
        ranked.into_iter().map(|(_, pool)| pool).collect()
    }

    /// With `SingleInstanceType` or `SingleAvailabilityZone`, takes the first group of pools that gives
    /// at least the minimum.
    fn satisfy(&mut self, state: &mut State, demand: &Demand, pools: &'a [Pool<'a>]) -> Outcome<()> {
        let ranked = self.rank(state, demand, pools);
        let (by_type, by_zone) =
            (demand.options.is_true("SingleInstanceType"), demand.options.is_true("SingleAvailabilityZone"));
        let group_of =
            |pool: &'a Pool<'a>| (by_type.then_some(&pool.instance_type), by_zone.then_some(&pool.zone));
        let least: Option<f64> = demand.options.parsed("MinTargetCapacity")?;
        let mut tried = BTreeSet::new();
        for group in ranked.iter().map(|pool| group_of(pool)).filter(|group| tried.insert(*group)) {
            let members: Vec<_> = ranked.iter().copied().filter(|pool| group_of(pool) == group).collect();
            let before = self.sources.len();
            let found = self.fill(state, demand, members);
            if found > 0.0 && least.is_none_or(|least| found >= least) {
                return Ok(());
            }
            state.abandon(&mut self.attempt, before);
            self.sources.truncate(before);
        }
        if let (Some(_), Some(pool)) = (least, ranked.first()) {
            let error = fail!(
                "UnfulfillableCapacity",
                "Unable to fulfill request due to MinTargetCapacity constraints."
            );
            self.errors.push((pool, demand.spot, error));
        }
        Ok(())
    }

    /// Gives the units found. A pool that falls short is listed among the errors and not asked again.
    fn fill(&mut self, state: &mut State, demand: &Demand, mut open: Vec<&'a Pool<'a>>) -> f64 {
        let (wanted, mut found) = (f64::from(demand.units), 0.0);
        while found < wanted && !open.is_empty() {
            let round = std::mem::take(&mut open);
            for (index, &pool) in round.iter().enumerate() {
                if found >= wanted {
                    break;
                }
                let sharers = if demand.strategy == "diversified" { round.len() - index } else { 1 };
                let count = ((wanted - found) / sharers as f64 / pool.weight)
                    .ceil()
                    .min(f64::from(MAX_TARGET)) as u32;
                let (claimed, shortfall) = self.claim(state, demand, pool, count);
                found += f64::from(claimed) * pool.weight;
                match shortfall {
                    Some(error) => self.errors.push((pool, demand.spot, error)),
                    None => open.push(pool),
                }
            }
        }
        found
    }

    fn claim(
        &mut self,
        state: &mut State,
        demand: &Demand,
        pool: &'a Pool<'a>,
        count: u32,
    ) -> (u32, Option<ApiError>) {
        let wish = Wish {
            blueprint: &pool.config.blueprint,
            instance_type: &pool.instance_type,
            image: pool.choice.text("ImageId"),
            subnet: pool.choice.text("SubnetId"),
            zone: pool
                .choice
                .text("AvailabilityZone")
                .or(Some(pool.zone.as_str()).filter(|zone| !zone.is_empty())),
            spot: demand.spot,
        };
        let target = match state.target(&wish) {
            Ok(target) => target,
            Err(error) if error.code == "Unsupported" => {
                return (0, Some(fail!("InvalidFleetConfiguration", "{}", error.message)));
            }
            Err(error) => return (0, Some(error)),
        };
        let price = pool.price(state, demand.spot);
        if let Some(most) = pool.max_price.filter(|&most| demand.spot && most < price) {
            let message = format!(
                "Your Spot request price of {most} is lower than the minimum required Spot request fulfillment price of {price}."
            );
            return (0, Some(ApiError::new("SpotMaxPriceTooLow", message)));
        }
        let outcome = state.claim(&target, count, &mut self.attempt);
        self.sources.resize(self.attempt.claimed.len(), pool);
        outcome
    }

    fn finish(self, state: &mut State, fleet_id: &str, tags: &crate::Tags, token: Option<&str>) -> Done {
        let lifecycle = |spot: bool| if spot { "spot" } else { "on-demand" };
        let launched = state.launch(&self.attempt, tags, token);
        let mut done = Done::reply(|xml| {
            xml.put("fleetId", fleet_id).list("errorSet", &self.errors, |xml, (pool, spot, error)| {
                pool.write(xml, lifecycle(*spot))
                    .put("errorCode", &error.code)
                    .put("errorMessage", &error.message)
            })
        });
        let mut listing = Xml::ec2();
        let groups = self.sources.iter().zip(&self.attempt.claimed).zip(&launched);
        listing.list("fleetInstanceSet", groups, |xml, ((pool, (target, _)), serials)| {
            let ids = serials
                .iter()
                .filter_map(|&serial| state.machines.get(serial))
                .map(|machine| &machine.record.id);
            pool.write(xml, lifecycle(target.capacity_type == CapacityType::Spot))
                .values("instanceIds", ids)
                .put("instanceType", &target.kind.name)
                .maybe("platform", target.image.windows.then_some("Windows"))
        });
        done.listing = listing.finish();
        done.instances = launched.concat();
        self.errors.iter().for_each(|(pool, spot, error)| done.refusals.add(pool.subject(*spot), error));
        done.refusals.error =
            self.errors.first().filter(|_| done.instances.is_empty()).map(|(.., error)| error.code.clone());
        done
    }
}
