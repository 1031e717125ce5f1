//! How much room a pool has, and at what price.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{State, target::Target};
use crate::{
    CapacityType, Effect, Fault, FaultId, InstanceType, Match, Offering, Profile, Service,
    api::{
        error::{ApiError, is_capacity_code, is_pool_error},
        fail,
    },
    fault::active::{CallKind, Subject},
    glob,
    world::{PlacementStrategy, QuotaGroup},
};

/// The most instances that can exist at once.
const MAX_INSTANCES: u32 = 1_000_000;
/// What a spread placement group holds in one zone.
const SPREAD_LIMIT: u32 = 7;

/// The capacity in use.
#[derive(Default)]
pub(crate) struct Usage {
    instances: u32,
    /// Instances and vCPUs by type, zone and capacity type.
    pools: BTreeMap<(String, String, CapacityType), (u32, u32)>,
    /// Instances by placement group and zone.
    placed: BTreeMap<(String, String), u32>,
}

impl Usage {
    /// The instances and vCPUs of the pools that `counts`.
    fn total(&self, counts: impl Fn(Subject) -> bool) -> (u32, u32) {
        let pools = self
            .pools
            .iter()
            .filter(|((kind, zone, capacity), _)| counts(Subject::pool(kind, zone, *capacity)));
        pools.fold((0, 0), |sum, (_, used)| (sum.0 + used.0, sum.1.saturating_add(used.1)))
    }

    pub fn in_placement_group(&self, id: &str) -> impl Iterator<Item = (&str, u32)> {
        let used = self.placed.iter().filter(move |((group, _), count)| group == id && **count > 0);
        used.map(|((_, zone), count)| (zone.as_str(), *count))
    }
}

/// One call's attempt to find room. Each fault is drawn once for the call, not once for each pool.
pub(crate) struct Attempt {
    pub call: CallKind,
    /// Whether each fault that has been drawn came up.
    rolls: BTreeMap<FaultId, bool>,
    /// The room that is set aside so far.
    pub claimed: Vec<(Arc<Target>, u32)>,
}

impl Attempt {
    pub fn new(call: CallKind) -> Self {
        Self { call, rolls: BTreeMap::new(), claimed: Vec::new() }
    }
}

/// How many more instances a pool takes, and what stops the next one.
pub(crate) struct Room {
    pub count: u32,
    pub code: &'static str,
    pub fault: Option<FaultId>,
}

impl Room {
    fn limit(&mut self, count: u32, code: &'static str, fault: Option<FaultId>) {
        if count < self.count {
            *self = Self { count, code, fault };
        }
    }
}

impl State {
    /// US dollars an hour, after faults.
    pub(crate) fn price(&self, kind: &InstanceType, zone: &str, capacity_type: CapacityType) -> Option<f64> {
        let factor: f64 =
            self.price_faults(Subject::pool(&kind.name, zone, capacity_type)).map(|(_, by)| by).product();
        Some((self.catalog.price(kind, zone, capacity_type)? * factor * 1e6).round() / 1e6)
    }

    /// The faults that change the price of any of these pools.
    pub(crate) fn repriced<'a>(&self, pools: impl Iterator<Item = Subject<'a>>) -> BTreeSet<FaultId> {
        pools.flat_map(|pool| self.price_faults(pool)).map(|(id, _)| id).collect()
    }

    fn price_faults(&self, pool: Subject) -> impl Iterator<Item = (FaultId, f64)> {
        self.faults.active(self.now).filter_map(move |injected| match injected.fault.effect {
            Effect::PriceFactor(factor) if injected.fault.matches.selects(pool) => {
                Some((injected.id, factor))
            }
            _ => None,
        })
    }

    /// The tightest of the limits on a pool, but for addresses and faults that refuse launches outright.
    fn room(&self, target: &Target, call: CallKind) -> Room {
        let mut room = self.depth(target.subject(), call);
        if let Some(id) = &target.reservation {
            let available = self.resources.reservations.get(id).map_or(0, |found| found.available(self.now));
            room.limit(available, "ReservationCapacityExceeded", None);
        } else if target.blueprint.reservation_preference() == "capacity-reservations-only" {
            room.limit(0, "ReservationCapacityExceeded", None);
        }
        if let Some((count, code)) = self.placement_room(target) {
            room.limit(count, code, None);
        }
        self.within_quotas(room, target.subject(), target.kind.vcpus, call)
    }

    fn within_quotas(&self, mut room: Room, subject: Subject, vcpus: u32, call: CallKind) -> Room {
        let spot = subject.capacity_type == CapacityType::Spot;
        let over_quota = if spot { "MaxSpotInstanceCountExceeded" } else { "VcpuLimitExceeded" };
        let group = QuotaGroup::of(subject.instance_type);
        if let Some(quota) =
            self.quota(group, spot).filter(|_| subject.capacity_type != CapacityType::Reserved)
        {
            let shares = |pool: Subject| {
                pool.capacity_type == subject.capacity_type && QuotaGroup::of(pool.instance_type) == group
            };
            room.limit(quota.saturating_sub(self.usage.total(shares).1) / vcpus, over_quota, None);
        }
        for injected in self.faults.active(self.now) {
            let matches = &injected.fault.matches;
            if let Effect::Quota(quota) = injected.fault.effect
                && matches.selects_call(call)
                && contests(matches, subject)
            {
                let used = self.usage.total(|pool| contests(matches, pool)).1;
                room.limit(quota.saturating_sub(used) / vcpus, over_quota, Some(injected.id));
            }
        }
        room
    }

    /// Where a fleet would get an instance now. Nowhere, while a fault is on that is about more than
    /// capacity or prices.
    pub(crate) fn launchable(&self) -> Vec<Offering> {
        let call = CallKind { service: Service::Ec2, action: "CreateFleet", dry_run: false, by_owner: false };
        let faults: Vec<_> = self.faults.active(self.now).map(|injected| &injected.fault).collect();
        let is_about_capacity = |fault: &&Fault| match &fault.effect {
            Effect::Error { code, .. } => is_capacity_code(code),
            effect => matches!(effect, Effect::Capacity(_) | Effect::Quota(_) | Effect::PriceFactor(_)),
        };
        if !faults.iter().all(is_about_capacity) {
            return Vec::new();
        }
        let has_room = |offering: &Offering| {
            let Offering { instance_type: kind, zone, capacity_type } = offering;
            let pool = Subject::pool(&kind.name, zone, *capacity_type);
            self.resources.subnets.values().filter(|it| it.zone == *zone).all(|subnet| subnet.free > 0)
                && !faults.iter().any(|fault| is_pool_error(fault) && contests(&fault.matches, pool))
                && self.within_quotas(self.depth(pool, call), pool, kind.vcpus, call).count > 0
        };
        self.catalog.offerings().filter(has_room).collect()
    }

    /// What EC2 itself has left in a pool.
    pub(crate) fn depth(&self, pool: Subject, call: CallKind) -> Room {
        const SOLD_OUT: &str = "InsufficientInstanceCapacity";
        let mut room =
            Room { count: MAX_INSTANCES.saturating_sub(self.usage.instances), code: SOLD_OUT, fault: None };
        for limit in &self.world.pools {
            let covers = |other: Subject| {
                is_contested(limit.capacity_type, other)
                    && glob::allows(&limit.instance_type, other.instance_type)
                    && glob::allows(&limit.zone, other.zone)
            };
            if covers(pool) {
                room.limit(limit.capacity.saturating_sub(self.usage.total(covers).0), SOLD_OUT, None);
            }
        }
        for injected in
            self.faults.active(self.now).filter(|injected| injected.fault.matches.selects_call(call))
        {
            let (matches, id) = (&injected.fault.matches, Some(injected.id));
            match injected.fault.effect {
                Effect::Outage if matches.selects(pool) => room.limit(0, SOLD_OUT, id),
                Effect::Capacity(most) if contests(matches, pool) => {
                    room.limit(
                        most.saturating_sub(self.usage.total(|other| contests(matches, other)).0),
                        SOLD_OUT,
                        id,
                    );
                }
                _ => {}
            }
        }
        room
    }

    fn quota(&self, group: QuotaGroup, spot: bool) -> Option<u32> {
        let quotas = if spot { &self.world.quotas.spot } else { &self.world.quotas.on_demand };
        let like_aws = if group == QuotaGroup::Standard { 1152 } else { 192 };
        quotas.get(&group).copied().or((self.profile == Profile::Aws).then_some(like_aws))
    }

    fn placement_room(&self, target: &Target) -> Option<(u32, &'static str)> {
        let group = self.resources.placement_groups.get(target.placement_group.as_ref()?)?;
        let mut used = self.usage.in_placement_group(&group.id);
        match group.strategy {
            PlacementStrategy::Spread => {
                let here = used.find(|(zone, _)| *zone == target.zone).map_or(0, |(_, count)| count);
                Some((SPREAD_LIMIT.saturating_sub(here), "UnfulfillableCapacity"))
            }
            PlacementStrategy::Cluster => {
                used.any(|(zone, _)| zone != target.zone).then_some((0, "InsufficientInstanceCapacity"))
            }
            PlacementStrategy::Partition => None,
        }
    }

    /// The error of a fault that refuses this pool in this attempt.
    fn refusal(&mut self, target: &Target, attempt: &mut Attempt) -> Option<ApiError> {
        let subject = target.subject();
        let (call, now) = (attempt.call, self.now);
        let applies = |fault: &Fault| {
            is_pool_error(fault) && fault.matches.selects_call(call) && contests(&fault.matches, subject)
        };
        let drawn_before = attempt.rolls.iter().filter(|(_, came_up)| **came_up).map(|(id, _)| *id);
        let again =
            drawn_before.filter_map(|id| self.faults.get(id)).find(|injected| applies(&injected.fault));
        if let Some(injected) = again {
            return ApiError::injected(&injected.fault, Some(subject));
        }
        let rolls = &mut attempt.rolls;
        let (id, error) = self.faults.draw(now, |injected| {
            let first_time = applies(&injected.fault) && !rolls.contains_key(&injected.id);
            if first_time {
                rolls.insert(injected.id, false);
            }
            ApiError::injected(&injected.fault, Some(subject)).filter(|_| first_time)
        })?;
        rolls.insert(id, true);
        Some(error)
    }

    /// Sets room aside for up to `wanted` instances, in open reservations first. Gives how many, and the
    /// reason if that is fewer.
    pub(crate) fn claim(
        &mut self,
        target: &Target,
        wanted: u32,
        attempt: &mut Attempt,
    ) -> (u32, Option<ApiError>) {
        self.faults.aim(self.now, attempt.call, target.subject());
        let may_use_open = target.capacity_type == CapacityType::OnDemand
            && target.blueprint.reservation_preference() != "none";
        let open = self.resources.reservations.values().filter(|reservation| {
            let spec = &reservation.spec;
            may_use_open && spec.open && spec.instance_type == target.kind.name && spec.zone == target.zone
        });
        let reserved = |id: &String| Target {
            capacity_type: CapacityType::Reserved,
            reservation: Some(id.clone()),
            ..target.clone()
        };
        let choices: Vec<Target> =
            open.map(|reservation| reserved(&reservation.id)).chain([target.clone()]).collect();

        let (mut found, mut shortfall) = (0, None);
        for choice in choices {
            if let Some(error) = self.refusal(&choice, attempt) {
                shortfall = Some(error);
                continue;
            }
            let mut room = self.room(&choice, attempt.call);
            let free_addresses = self.resources.subnets.get(&choice.subnet).map_or(0, |subnet| subnet.free);
            room.limit(free_addresses, "InsufficientFreeAddressesInSubnet", None);
            let count = room.count.min(wanted - found);
            found += count;
            if found < wanted {
                room.fault.inspect(|&id| self.faults.hit(id));
                shortfall = Some(match room.code {
                    "UnfulfillableCapacity" => fail!(
                        room.code,
                        "You've reached the limit of instances in this spread placement group."
                    ),
                    code => ApiError::for_pool(code, choice.subject()),
                });
            }
            if count > 0 {
                self.account(&choice, count as i32);
                self.account_addresses(&choice, count as i32);
                attempt.claimed.push((Arc::new(choice), count));
            }
            if found == wanted {
                return (found, None);
            }
        }
        (found, shortfall)
    }

    /// Counts stopped instances back into their pools: all of them, or none. They still have their addresses.
    pub(crate) fn make_room_to_start(
        &mut self,
        targets: &[Arc<Target>],
        call: CallKind,
    ) -> Result<(), ApiError> {
        for (index, target) in targets.iter().enumerate() {
            let room = self.room(target, call);
            if room.count == 0 {
                room.fault.inspect(|&id| self.faults.hit(id));
                targets[..index].iter().for_each(|counted| self.account(counted, -1));
                return Err(ApiError::for_pool(room.code, target.subject()));
            }
            self.account(target, 1);
        }
        Ok(())
    }

    /// Gives back what an attempt set aside, from this entry on.
    pub(crate) fn abandon(&mut self, attempt: &mut Attempt, from: usize) {
        for (target, count) in attempt.claimed.drain(from..) {
            self.account(&target, -(count as i32));
            self.account_addresses(&target, -(count as i32));
        }
    }

    fn account_addresses(&mut self, target: &Target, change: i32) {
        if let Some(subnet) = self.resources.subnets.get_mut(&target.subnet) {
            subnet.free = subnet.free.saturating_add_signed(-change);
        }
    }

    /// Counts instances into or out of pools, quotas, reservations and placement groups.
    pub(super) fn account(&mut self, target: &Target, change: i32) {
        self.usage.instances = self.usage.instances.saturating_add_signed(change);
        let used = self
            .usage
            .pools
            .entry((target.kind.name.clone(), target.zone.clone(), target.capacity_type))
            .or_default();
        let count = used.0.saturating_add_signed(change);
        *used = (count, count.saturating_mul(target.kind.vcpus));
        if let Some(reservation) =
            target.reservation.as_ref().and_then(|id| self.resources.reservations.get_mut(id))
        {
            reservation.used = reservation.used.saturating_add_signed(change);
        }
        if let Some(group) = &target.placement_group {
            let placed = self.usage.placed.entry((group.clone(), target.zone.clone())).or_default();
            *placed = placed.saturating_add_signed(change);
        }
    }
}

/// Whether a limit on this capacity type, or on any, covers the pool. Reserved capacity is already set
/// aside, so only a limit that names it does.
fn is_contested(limited: Option<CapacityType>, pool: Subject) -> bool {
    limited.map_or(pool.capacity_type != CapacityType::Reserved, |limited| limited == pool.capacity_type)
}

fn contests(matches: &Match, pool: Subject) -> bool {
    matches.selects(pool) && is_contested(matches.capacity_type, pool)
}
