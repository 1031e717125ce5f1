//! The cluster as the planner changes it: hosts, their pods, and a journal to undo it by.

use std::cell::RefCell;

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tenon_provider_api::{Resources, SmolStr, labels};

use crate::amounts::{SCORED, add};
use crate::classes::{Class, Classes};
use crate::reach::label_of;
use crate::supply::{Mask, Supply};
use crate::tally::Tally;
use crate::topology::{Domain, Topology};
use crate::{Node, Pod, Snapshot};

pub(crate) enum Site<'a> {
    Node(&'a Node),
    /// An unlaunched claim, with its template and options unless its pool no longer offers any.
    Claim(&'a SmolStr, Option<(usize, Mask)>),
    Planned(Planned),
}

#[derive(Clone)]
pub(crate) struct Planned {
    pub template: usize,
    pub offering: usize,
    /// What it has taken of its pool's limits.
    pub charged: Resources,
}

/// Something that holds pods.
pub(crate) struct Host<'a> {
    pub site: Site<'a>,
    /// The class of each pod.
    pub residents: Vec<usize>,
    /// By topology key.
    pub domains: Vec<Domain>,
    tallies: FxHashMap<usize, Tally>,
    /// The spread scopes that it is in.
    scopes: FixedBitSet,
}

#[derive(Clone)]
pub(crate) enum Change<'a> {
    Entered {
        host: usize,
        class: usize,
        pod: &'a Pod,
    },
    /// A pod was given its domains, but not yet a node.
    Pinned {
        class: usize,
        domains: std::rc::Rc<[Domain]>,
    },
    Planned,
    Refitted {
        host: usize,
        before: Planned,
    },
    Vacated {
        host: usize,
        was_open: bool,
    },
    /// A pool's limits got back what a vacated node took of them.
    Credited {
        pool: usize,
        capacity: &'a Resources,
    },
}

pub(crate) struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    pub classes: &'a Classes<'a>,
    pub supply: Supply<'a>,
    pub topology: Topology<'a>,
    /// In the order in which they are offered to pods: fullest first, then starting, then planned.
    pub hosts: Vec<Host<'a>>,
    /// The hosts that take pods.
    pub open: FixedBitSet,
    /// The hosts of each combination of domains.
    pub lanes: IndexMap<Vec<Domain>, FixedBitSet, FxBuildHasher>,
    pub journal: Vec<Change<'a>>,
    /// By host and dimension.
    free: Vec<i64>,
    size: Vec<[i64; SCORED]>,
    /// By host rule, the matching pods on all hosts.
    matching: Vec<u32>,
    /// By reach: the nodes that have been checked, and those that it reaches.
    reached: RefCell<Vec<[FixedBitSet; 2]>>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot, classes: &'a Classes<'a>) -> Self {
        let mut cluster = Self {
            snapshot,
            classes,
            supply: Supply::new(snapshot, classes),
            topology: Topology::new(classes),
            hosts: Vec::new(),
            open: FixedBitSet::new(),
            lanes: IndexMap::default(),
            journal: Vec::new(),
            free: Vec::new(),
            size: Vec::new(),
            matching: vec![0; classes.host_rule_count()],
            reached: RefCell::new(vec![Default::default(); classes.reaches.len()]),
        };
        let (on_nodes, on_claims) = classes.of_residents.split_at(snapshot.nodes.len());
        let emptiness = |node: &Node, residents: &[usize]| {
            let left = |at: usize| {
                let used: f64 = residents.iter().map(|class| classes.all[*class].request[at] as f64).sum();
                1.0 - used / node.allocatable.get(classes.dimensions.name(at)).max(1) as f64
            };
            (left(0).min(left(1)) * 1e6) as i64
        };
        let nodes = snapshot.nodes.iter().zip(on_nodes);
        for (node, residents) in
            nodes.sorted_by_cached_key(|(node, residents)| (node.starting, emptiness(node, residents)))
        {
            cluster.add_node(node, residents);
        }

        let mut known = FxHashMap::default();
        for (claim, residents) in snapshot.unlaunched.iter().zip(on_claims) {
            let (options, room) = known.entry((&claim.pool, &claim.requirements)).or_insert_with(|| {
                let options = cluster.supply.options_of_claim(&claim.pool, &claim.requirements);
                let rooms = options.iter().flat_map(|(template, mask)| {
                    mask.ones().map(|at| cluster.supply.room(*template, at).to_vec())
                });
                let least = rooms.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a.min(b)).collect());
                (options, least.unwrap_or_else(|| vec![0; classes.dimensions.len()]))
            });
            let host = cluster.add_host(Site::Claim(&claim.name, options.clone()), room, options.is_some());
            residents.iter().for_each(|class| cluster.settle(host, *class));
        }
        cluster
    }

    fn add_node(&mut self, node: &'a Node, residents: &[usize]) {
        let mut room = Vec::new();
        self.classes.dimensions.push_room(&mut room, &node.allocatable, |driver, stated| {
            let instance_type = node.labels.get(labels::INSTANCE_TYPE).map(SmolStr::as_str);
            let expected = || {
                if node.starting {
                    self.supply.expected_attach_limit(driver, instance_type, stated)
                } else {
                    stated
                }
            };
            node.attach_limits.get(driver).copied().map(i64::from).or_else(expected)
        });
        let host = self.add_host(Site::Node(node), &room, !node.closed);
        residents.iter().for_each(|class| self.settle(host, *class));

        // Daemon pods that have yet to come keep their room.
        let owners =
            node.pods.iter().filter_map(|pod| Some((&pod.shape.namespace, pod.shape.daemon_set.as_ref()?)));
        let present = owners.collect_vec();
        for (daemon, class) in self.classes.all[..self.classes.daemons].iter().enumerate() {
            let shape = &class.example.shape;
            let is_present =
                shape.daemon_set.as_ref().is_some_and(|name| present.contains(&(&shape.namespace, name)));
            if !is_present && self.reaches(class.reach, host) {
                self.settle(host, daemon);
            }
        }
    }

    pub fn domains_of(&mut self, site: &Site) -> Vec<Domain> {
        let domain = |(key, name): (usize, &&str)| {
            let values = match site {
                Site::Node(node) => vec![label_of(node, name, &self.snapshot.vocabulary)],
                Site::Claim(_, Some((template, options))) => {
                    self.supply.values(*template, options.ones(), name)
                }
                Site::Claim(_, None) => Vec::new(),
                Site::Planned(it) => self.supply.values(it.template, [it.offering].into_iter(), name),
            };
            if let [value] = values[..] { self.topology.domain(key, value) } else { Domain::Undecided }
        };
        self.classes.keys.iter().enumerate().map(domain).collect()
    }

    fn add_host(&mut self, site: Site<'a>, room: &[i64], open: bool) -> usize {
        let (host, domains) = (self.hosts.len(), self.domains_of(&site));
        self.lanes.entry(domains.clone()).or_default().grow_and_insert(host);
        self.hosts.push(Host {
            site,
            residents: Vec::new(),
            domains,
            tallies: FxHashMap::default(),
            scopes: FixedBitSet::new(),
        });
        self.free.extend(room);
        self.size.push([room[0], room[1]]);
        self.open.grow(host + 1);
        self.open.set(host, open);
        let scopes = self.classes.scopes.iter().positions(|scope| self.reaches(scope.nodes, host));
        self.hosts[host].scopes = scopes.collect();
        self.count_host(host, 1);
        host
    }

    /// Whether a host's labels and taints suit a reach.
    pub fn reaches(&self, reach: usize, host: usize) -> bool {
        match &self.hosts[host].site {
            Site::Node(node) => {
                let [checked, reached] = &mut self.reached.borrow_mut()[reach];
                if !checked.contains(host) {
                    checked.grow_and_insert(host);
                    let reach = &self.classes.reaches[reach];
                    let daemons = reach
                        .with_daemons
                        .iter()
                        .map(|daemon| &self.classes.reaches[self.classes.all[*daemon].reach]);
                    if daemons.chain([reach]).all(|reach| reach.admits(node, &self.snapshot.vocabulary)) {
                        reached.grow_and_insert(host);
                    }
                }
                reached.contains(host)
            }
            Site::Claim(_, None) => false,
            Site::Claim(_, Some((template, options))) => {
                self.supply.reachable(reach, *template, None).is_some_and(|mask| options.is_subset(&mask))
            }
            Site::Planned(it) => {
                self.supply.reachable(reach, it.template, None).is_some_and(|mask| mask[it.offering])
            }
        }
    }

    pub fn free(&self, host: usize) -> &[i64] {
        let length = self.classes.dimensions.len();
        &self.free[host * length..][..length]
    }

    fn free_mut(&mut self, host: usize) -> &mut [i64] {
        let length = self.classes.dimensions.len();
        &mut self.free[host * length..][..length]
    }

    pub fn size(&self, host: usize) -> [i64; SCORED] {
        self.size[host]
    }

    pub fn has_room(&self, host: usize, request: &[i64]) -> bool {
        self.free(host).iter().zip(request).all(|(free, amount)| amount <= free || *amount == 0)
    }

    /// Whether the pods on a host let one of `class` join them.
    pub fn welcomes(&self, host: usize, class: &Class) -> bool {
        let tally = |rule: usize| self.hosts[host].tallies.get(&rule).copied().unwrap_or_default();
        class.bounds.iter().all(|bound| bound.room(tally(bound.rule)) > 0)
            && class
                .companions
                .iter()
                .all(|it| tally(it.rule).matching > 0 || (it.opens && self.is_unmatched(it.rule)))
    }

    /// Whether a host takes a pod, rules about wider domains aside.
    pub fn admits(&self, host: usize, class: &Class) -> bool {
        self.has_room(host, &class.request) && self.reaches(class.reach, host) && self.welcomes(host, class)
    }

    /// Whether the rules of `class` hold for a pod that is on `host` as one of the class `settled`.
    pub fn meets_rules(&mut self, host: usize, settled: usize, class: usize) -> bool {
        let (class, mut thresholds) = (&self.classes.all[class], Vec::new());
        self.occupy(host, settled, -1);
        self.topology.thresholds(class, &mut thresholds);
        let meets = self.reaches(class.reach, host)
            && self.welcomes(host, class)
            && self.topology.crowding(class, &thresholds, &self.hosts[host].domains).is_ok();
        self.occupy(host, settled, 1);
        meets
    }

    pub fn is_unmatched(&self, rule: usize) -> bool {
        self.matching[rule] == 0
    }

    fn count_host(&mut self, host: usize, change: i32) {
        let host = &self.hosts[host];
        host.scopes.ones().for_each(|scope| self.topology.count_node(scope, &host.domains, change));
    }

    /// Counts a pod in what reaches beyond its host.
    fn count_pod(&mut self, host: usize, class: &Class, change: i32) {
        let host = &self.hosts[host];
        self.topology.count_pod(class, &host.domains, |scope| host.scopes.contains(scope), change);
        for bound in class.bounds.iter().filter(|bound| bound.matches) {
            self.matching[bound.rule] = self.matching[bound.rule].saturating_add_signed(change);
        }
    }

    fn occupy(&mut self, host: usize, class: usize, change: i32) {
        let class = &self.classes.all[class];
        add(self.free_mut(host), &class.request, -i64::from(change));
        for bound in &class.bounds {
            bound.record(self.hosts[host].tallies.entry(bound.rule).or_default(), change);
        }
        self.count_pod(host, class, change);
    }

    /// Puts a pod on a host, unjournalled.
    fn settle(&mut self, host: usize, class: usize) {
        self.hosts[host].residents.push(class);
        self.occupy(host, class, 1);
    }

    /// Takes the latest pod off a host, unjournalled.
    fn unsettle(&mut self, host: usize) {
        if let Some(class) = self.hosts[host].residents.pop() {
            self.occupy(host, class, -1);
        }
    }

    pub fn enter(&mut self, host: usize, class: usize, pod: &'a Pod) {
        self.settle(host, class);
        self.journal.push(Change::Entered { host, class, pod });
    }

    pub fn pin(&mut self, class: usize, domains: std::rc::Rc<[Domain]>) {
        self.topology.count_pod(&self.classes.all[class], &domains, |_| true, 1);
        self.journal.push(Change::Pinned { class, domains });
    }

    pub fn plan_node(&mut self, planned: Planned) -> usize {
        self.supply.charge(planned.template, planned.offering, &planned.charged, 1);
        let room = self.supply.room(planned.template, planned.offering).to_vec();
        // More pods could leave too few types that hold them all.
        let open = !self.supply.insists_on_min_values(planned.template);
        self.journal.push(Change::Planned);
        self.add_host(Site::Planned(planned), &room, open)
    }

    /// Gives a planned node another offering of its template, in the same domains.
    pub fn refit(&mut self, host: usize, planned: Planned) {
        if let Some(before) = self.replace(host, planned) {
            self.journal.push(Change::Refitted { host, before });
        }
    }

    fn replace(&mut self, host: usize, after: Planned) -> Option<Planned> {
        let Site::Planned(planned) = &mut self.hosts[host].site else { return None };
        let before = std::mem::replace(planned, after.clone());
        for (planned, sign) in [(&before, -1), (&after, 1)] {
            self.supply.charge(planned.template, planned.offering, &planned.charged, sign);
            let room = self.supply.room(planned.template, planned.offering).to_vec();
            add(self.free_mut(host), &room, i64::from(sign));
            self.size[host] = [room[0], room[1]];
        }
        Some(before)
    }

    /// Takes a node and its pods out of the cluster.
    pub fn vacate(&mut self, host: usize) {
        self.journal.push(Change::Vacated { host, was_open: self.open[host] });
        self.open.remove(host);
        self.count_all(host, -1);
    }

    /// Lets new nodes of a pool take what a vacated one had of its limits.
    pub fn credit(&mut self, pool: usize, capacity: &'a Resources) {
        self.supply.credit(pool, capacity, 1);
        self.journal.push(Change::Credited { pool, capacity });
    }

    fn count_all(&mut self, host: usize, change: i32) {
        self.count_host(host, change);
        for at in 0..self.hosts[host].residents.len() {
            self.count_pod(host, &self.classes.all[self.hosts[host].residents[at]], change);
        }
    }

    /// Undoes changes until the journal has this length.
    pub fn roll_back(&mut self, length: usize) {
        for change in self.journal.split_off(length).into_iter().rev() {
            match change {
                Change::Entered { host, .. } => self.unsettle(host),
                Change::Pinned { class, domains } => {
                    self.topology.count_pod(&self.classes.all[class], &domains, |_| true, -1)
                }
                Change::Credited { pool, capacity } => self.supply.credit(pool, capacity, -1),
                Change::Planned => self.remove_last_host(),
                Change::Refitted { host, before } => _ = self.replace(host, before),
                Change::Vacated { host, was_open } => {
                    self.open.set(host, was_open);
                    self.count_all(host, 1);
                }
            }
        }
    }

    fn remove_last_host(&mut self) {
        let last = self.hosts.len() - 1;
        self.count_host(last, -1);
        self.open.remove(last);
        self.free.truncate(last * self.classes.dimensions.len());
        self.size.pop();
        if let Some(Host { site: Site::Planned(planned), domains, .. }) = self.hosts.pop() {
            self.lanes[&domains].remove(last);
            self.supply.charge(planned.template, planned.offering, &planned.charged, -1);
        }
    }
}
