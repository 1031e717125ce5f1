//! New instances.

use std::sync::Arc;

use super::{
    State, Timer,
    capacity::Attempt,
    machines::{Machine, Serial},
    target::Target,
};
use crate::{
    Effect, Instance, InstanceState, Span, Tags,
    fault::{
        InstanceFault,
        active::{CallKind, Subject},
    },
    world::{PlacementStrategy, Trust},
};

impl State {
    /// Turns an attempt's room into instances: a list of them for each of its claims.
    pub(crate) fn launch(
        &mut self,
        attempt: &Attempt,
        tags: &Tags,
        client_token: Option<&str>,
    ) -> Vec<Vec<Serial>> {
        let mut launched = Vec::new();
        let reservation: Arc<str> = self.ids.id("r").into();
        let visible_at = self.now + self.lag(attempt.call, self.times.consistency);
        let mut launch_index = 0;
        for (target, count) in &attempt.claimed {
            let mut serials = Vec::new();
            for _ in 0..*count {
                let mut record = self.new_record(target, tags, client_token);
                let flaws = self.draw_flaws(target, &mut record, attempt.call);
                let serial = self.machines.next_serial();
                let machine = Machine {
                    serial,
                    target: target.clone(),
                    reservation: reservation.clone(),
                    launch_index,
                    partition: self.partition_for(target, serial),
                    visible_at,
                    booted_at: self.now,
                    boot_delay: self.boots.choose(&self.times.boot_delays).unwrap_or_default(),
                    holds_capacity: true,
                    protected: target.blueprint.params().is_true("DisableApiTermination"),
                    reason: None,
                    flaws,
                    struck: Vec::new(),
                    stuck: None,
                    impaired_since: None,
                    retires_at: None,
                    record,
                };
                self.journal.notes.instances.push(machine.record.id.clone());
                self.machines.insert(machine);
                self.enter(serial, InstanceState::Pending);
                self.set_timer(self.now + self.times.running, Timer::Run(serial));
                serials.push(serial);
                launch_index += 1;
            }
            launched.push(serials);
        }
        launched
    }

    fn new_record(&mut self, target: &Target, tags: &Tags, client_token: Option<&str>) -> Instance {
        let subnet = self.resources.subnets.get_mut(&target.subnet);
        let private_ip = subnet.map_or(std::net::Ipv4Addr::UNSPECIFIED, |subnet| subnet.take_address());
        let host = format!("ip-{}", private_ip.to_string().replace('.', "-"));
        let region = &self.world.region;
        let node_name = match region.as_str() {
            "us-east-1" => format!("{host}.ec2.internal"),
            _ => format!("{host}.{region}.compute.internal"),
        };
        Instance {
            id: self.ids.id("i"),
            instance_type: target.kind.name.clone(),
            vcpus: target.kind.vcpus,
            zone: target.zone.clone(),
            capacity_type: target.capacity_type,
            state: InstanceState::Pending,
            price_per_hour: self.price(&target.kind, &target.zone, target.capacity_type).unwrap_or_default(),
            disk_gib: target.blueprint.disks.iter().map(|disk| disk.gib).sum(),
            image_id: target.image.id.clone(),
            subnet_id: target.subnet.clone(),
            security_group_ids: target.groups.iter().map(|(id, _)| id.clone()).collect(),
            private_ip,
            node_name,
            instance_profile: target.blueprint.profile().map(String::from),
            capacity_reservation_id: target.reservation.clone(),
            client_token: client_token.map(String::from),
            tags: target
                .blueprint
                .tags
                .iter()
                .chain(tags)
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            launched_at: self.now,
            warned_at: None,
            stopped_at: None,
            terminated_at: None,
            terminated_by: None,
            faults: self.repriced([target.subject()].into_iter()).into_iter().collect(),
            user_data: target.blueprint.user_data.clone(),
        }
    }

    fn partition_for(&self, target: &Target, serial: Serial) -> Option<u32> {
        let group = self.resources.placement_groups.get(target.placement_group.as_ref()?)?;
        let asked = target.blueprint.placement().parsed("PartitionNumber").ok().flatten();
        let next = (serial % u64::from(group.partitions)) as u32 + 1;
        (group.strategy == PlacementStrategy::Partition).then_some(asked.unwrap_or(next))
    }

    fn draw_flaws(&mut self, target: &Target, record: &mut Instance, call: CallKind) -> Vec<InstanceFault> {
        let subject = Subject { instance_id: &record.id, ..target.subject() };
        let drawn = self.faults.draw_all(self.now, |injected| match &injected.fault.effect {
            Effect::Instance(InstanceFault::StuckInShutdown) => None,
            Effect::Instance(flaw) => {
                let matches = &injected.fault.matches;
                (matches.selects_call(call) && matches.selects(subject)).then(|| (injected.id, flaw.clone()))
            }
            _ => None,
        });
        let (faults, mut flaws): (Vec<_>, Vec<_>) = drawn.into_iter().unzip();
        record.faults.extend(faults);
        if target.image.never_joins {
            flaws.push(InstanceFault::NeverJoins);
        }
        flaws
    }

    /// Whether the instance has credentials with which a kubelet could register.
    pub(crate) fn has_node_role(&self, machine: &Machine) -> bool {
        let profile =
            machine.record.instance_profile.as_ref().and_then(|name| self.resources.profiles.get(name));
        let role = profile.and_then(|profile| self.resources.roles.get(profile.role.as_ref()?));
        role.is_some_and(|role| role.trusts.contains(&Trust::Ec2))
    }

    /// How long what this call creates stays unknown to EC2.
    pub(crate) fn lag(&mut self, call: CallKind, usual: Span) -> Span {
        let lags = self.faults.draw_all(self.now, |injected| match injected.fault.effect {
            Effect::Lag(lag) if injected.fault.matches.selects_call(call) => Some(lag),
            _ => None,
        });
        lags.into_iter().fold(usual, Span::max)
    }
}
