//! The third stage: the assignments are replayed, in order, against real nodes, limits and counts.

use itertools::Itertools;

use super::shopping::{Order, OrderedNode};
use super::{Assignment, Scheduler, Target};
use crate::Pod;
use crate::amounts::add;
use crate::classes::Class;
use crate::cluster::{Planned, Site};
use crate::supply::Choice;

#[derive(Clone, Copy)]
enum Status {
    Unopened,
    Open(usize),
    Unaffordable,
}

impl<'a> Scheduler<'a> {
    /// Undoes the journal from `start` and replays it. Returns the pods that it turns down.
    pub(super) fn commit(
        &mut self,
        start: usize,
        assignments: Vec<Assignment<'a>>,
        mut order: Order,
    ) -> Vec<(usize, &'a Pod)> {
        self.cluster.roll_back(start);
        let mut statuses = vec![Status::Unopened; order.nodes.len()];
        let (mut refused, mut thresholds) = (Vec::new(), Vec::new());
        for (Assignment { class: index, pod, target }, item) in assignments.into_iter().zip(order.items) {
            let class = &self.cluster.classes.all[index];
            self.cluster.topology.thresholds(class, &mut thresholds);
            let host = match (target, item) {
                (Target::Host(host), _) => Some(host).filter(|host| self.accepts(*host, class, &thresholds)),
                (_, item) => item.and_then(|it| {
                    self.seat(class, &thresholds, &mut order.seats[it], &order.nodes, &mut statuses)
                }),
            };
            match host {
                Some(host) => self.cluster.enter(host, index, pod),
                None => refused.push((index, pod)),
            }
        }
        for (node, status) in order.nodes.iter().zip(statuses) {
            if let Status::Open(host) = status
                && self.load(host) != *node.load
            {
                self.loose.push(host);
            }
        }
        refused
    }

    fn accepts(&self, host: usize, class: &Class, thresholds: &[u32]) -> bool {
        let cluster = &self.cluster;
        cluster.has_room(host, &class.request)
            && cluster.welcomes(host, class)
            && cluster.topology.crowding(class, thresholds, &cluster.hosts[host].domains).is_ok()
    }

    /// The host of an item's next seat, which is planned now if the pod is its first.
    fn seat(
        &mut self,
        class: &Class,
        thresholds: &[u32],
        seats: &mut Vec<usize>,
        nodes: &[OrderedNode],
        statuses: &mut [Status],
    ) -> Option<usize> {
        loop {
            let node = *seats.last()?;
            let mark = self.cluster.journal.len();
            let status = match statuses[node] {
                Status::Unopened => self.open(&nodes[node]).map_or(Status::Unaffordable, Status::Open),
                known => known,
            };
            match status {
                Status::Open(host) if !self.accepts(host, class, thresholds) => {
                    self.cluster.roll_back(mark);
                    return None;
                }
                _ => statuses[node] = status,
            }
            seats.pop();
            if let Status::Open(host) = status {
                return Some(host);
            }
        }
    }

    fn open(
        &mut self,
        &OrderedNode { template, offering, ref menus, ref load }: &OrderedNode,
    ) -> Option<usize> {
        let supply = &self.cluster.supply;
        let charged = supply.capacity_to_charge(template, offering, menus, load)?;
        supply
            .can_afford(template, offering, &charged)
            .then(|| self.cluster.plan_node(Planned { template, offering, charged }))
    }

    /// What the pods on a planned node request.
    pub(super) fn load(&self, host: usize) -> Vec<i64> {
        let classes = self.cluster.classes;
        let mut load = vec![0; classes.dimensions.len()];
        self.cluster.hosts[host]
            .residents
            .iter()
            .for_each(|class| add(&mut load, &classes.all[*class].request, 1));
        load
    }

    pub(super) fn choice(&self, host: usize, planned: &Planned) -> Choice {
        let classes =
            self.cluster.hosts[host].residents.iter().dedup().map(|class| &self.cluster.classes.all[*class]);
        let keys = classes.clone().filter(|class| class.sequenced).flat_map(|class| &class.keys);
        Choice {
            template: planned.template,
            offering: planned.offering,
            reaches: classes.map(|class| class.reach).sorted_unstable().dedup().collect(),
            keys: keys.copied().sorted_unstable().dedup().collect(),
        }
    }

    /// Gives a planned node the cheapest offering that holds its pods.
    pub(super) fn shrink(&mut self, host: usize) {
        let Site::Planned(planned) = &self.cluster.hosts[host].site else { return };
        let (planned, mut choice, load) = (planned.clone(), self.choice(host, planned), self.load(host));
        if self.cluster.supply.insists_on_min_values(planned.template) {
            return;
        }
        choice.keys = (0..self.cluster.classes.keys.len()).collect();
        self.spent += 4096;
        let supply = &mut self.cluster.supply;
        supply.charge(planned.template, planned.offering, &planned.charged, -1);
        let cheapest = supply.cheapest(&choice, &load);
        supply.charge(planned.template, planned.offering, &planned.charged, 1);
        let Some(offering) = cheapest else { return };
        let charged = supply.instance_type(planned.template, offering).capacity.clone();
        self.cluster.refit(host, Planned { offering, charged, ..planned });
    }
}
