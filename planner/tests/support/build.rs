//! Short ways to write instance types, pods and nodes.

use std::sync::Arc;

use tenon_planner::{Node, Pod, PodSelector, PodShape, PodTerm, Pool, Snapshot, Spread};
use tenon_provider_api::resources::{CPU, MEMORY, MIB, PODS};
use tenon_provider_api::{
    CapacityType, InstanceType, Offering, Operator, Price, Requirement, Resources, labels,
};

pub const ZONES: [&str; 3] = ["a", "b", "c"];
pub const FAMILY: &str = "example.com/family";
pub const CORES: &str = "example.com/cores";
pub const GPU: &str = "example.com/gpu";

pub fn resources(millicores: i64, mebibytes: i64) -> Resources {
    Resources::from_iter([(CPU, millicores), (MEMORY, mebibytes * MIB)])
}

/// A type that is offered on demand in every zone, and whose whole capacity is allocatable.
pub fn machine(name: &str, millicores: i64, mebibytes: i64, dollars: f64) -> InstanceType {
    let mut capacity = resources(millicores, mebibytes);
    capacity.set(PODS, 110);
    let cores = ((millicores + 999) / 1000).to_string();
    let family = name.split('.').next().unwrap();
    InstanceType {
        name: name.into(),
        labels: labels::from_pairs([
            (labels::INSTANCE_TYPE, name),
            (labels::ARCH, "amd64"),
            (labels::OS, "linux"),
            (FAMILY, family),
            (CORES, &cores),
        ]),
        allocatable: capacity.clone(),
        capacity,
        offerings: offerings(&ZONES, CapacityType::OnDemand, dollars),
    }
}

/// The offerings share their labels with those of other types, as a provider's do.
pub fn offerings(zones: &[&str], capacity_type: CapacityType, dollars: f64) -> Vec<Offering> {
    thread_local!(static KNOWN: std::cell::RefCell<Vec<Offering>> = const { std::cell::RefCell::new(Vec::new()) });
    let offering = |zone: &&str| {
        let new = Offering::new(Some(zone), capacity_type, Price::ZERO);
        let shared = KNOWN.with_borrow_mut(|known| {
            known.extend((!known.contains(&new)).then(|| new.clone()));
            known.iter().find(|known| **known == new).cloned().unwrap()
        });
        Offering { price: Price::from_dollars(dollars), ..shared }
    };
    zones.iter().map(offering).collect()
}

/// Nine families of 2, 4 or 8 GiB a core, in sizes of 2 to 64 cores, with some of each node reserved.
pub fn catalog() -> Vec<InstanceType> {
    let mut types = Vec::new();
    for (generation, markup) in [(1, 1.0), (2, 1.07), (3, 1.3)] {
        for (letter, gibibytes, per_core) in [('c', 2, 0.038), ('m', 4, 0.043), ('r', 8, 0.057)] {
            for cores in [2, 4, 8, 16, 32, 48, 64] {
                let name = format!("{letter}{generation}.{cores}");
                let mut machine =
                    machine(&name, cores * 1000, cores * gibibytes * 1024, per_core * markup * cores as f64);
                machine.allocatable -= &resources(60 + cores * 3, 500 + cores * gibibytes * 80);
                machine.allocatable.set(PODS, (cores * 12).min(234));
                types.push(machine);
            }
        }
    }
    types
}

pub fn pool(name: &str, types: impl IntoIterator<Item = InstanceType>) -> Pool {
    Pool::new(name, types.into_iter().map(Arc::new).collect())
}

pub fn snapshot(pools: impl IntoIterator<Item = Pool>, pending: impl IntoIterator<Item = Pod>) -> Snapshot {
    let mut snapshot = Snapshot {
        pools: pools.into_iter().collect(),
        pending: pending.into_iter().collect(),
        ..Snapshot::default()
    };
    snapshot.vocabulary.well_known.extend([FAMILY.into(), CORES.into()]);
    snapshot
}

pub fn one_of(key: &str, values: &[&str]) -> Requirement {
    Requirement::new(key, Operator::In, values)
}

/// Pods of the app `name`.
#[derive(Clone)]
pub struct App(pub PodShape);

pub fn app(name: &str, millicores: i64, mebibytes: i64) -> App {
    let labels = labels::from_pairs([("app", name)]);
    App(PodShape {
        namespace: "default".into(),
        labels,
        requests: resources(millicores, mebibytes),
        ..PodShape::default()
    })
}

pub fn term(key: &str, app: &str) -> PodTerm {
    PodTerm {
        key: key.into(),
        pods: PodSelector::in_namespace("default", vec![one_of("app", &[app])]),
        weight: None,
    }
}

impl App {
    fn name(&self) -> String {
        self.0.labels["app"].to_string()
    }

    pub fn with(mut self, change: impl FnOnce(&mut PodShape)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn on(self, key: &str, values: &[&str]) -> Self {
        self.with(|shape| shape.rules.node_selector.push(one_of(key, values)))
    }

    pub fn spread(self, key: &str, max_skew: u32) -> Self {
        let selector = vec![one_of("app", &[&self.name()])];
        self.with(|shape| shape.rules.spreads.push(Spread::new(key, max_skew, selector)))
    }

    pub fn apart(self, key: &str) -> Self {
        let name = self.name();
        self.avoiding(key, &name)
    }

    pub fn avoiding(self, key: &str, other: &str) -> Self {
        self.with(|shape| shape.rules.anti_affinities.push(term(key, other)))
    }

    pub fn beside(self, key: &str, other: &str) -> Self {
        self.with(|shape| shape.rules.affinities.push(term(key, other)))
    }

    pub fn pods(self, count: usize) -> Vec<Pod> {
        self.named(&self.name(), count)
    }

    pub fn named(&self, prefix: &str, count: usize) -> Vec<Pod> {
        let shape = Arc::new(self.0.clone());
        (0..count).map(|index| Pod::new(format!("default/{prefix}-{index}"), shape.clone())).collect()
    }

    pub fn daemon(mut self) -> Arc<PodShape> {
        self.0.daemon_set = Some(self.name().into());
        Arc::new(self.0)
    }
}

/// An empty node of a type, in a zone.
pub fn node(name: &str, machine: &InstanceType, zone: &str) -> Node {
    let offering = machine.offerings.iter().find(|offering| offering.zone() == Some(zone)).unwrap();
    let mut labels = machine.labels.clone();
    labels.extend((*offering.labels).clone());
    labels.insert(labels::HOSTNAME.into(), name.into());
    Node { name: name.into(), labels, allocatable: machine.allocatable.clone(), ..Node::default() }
}
