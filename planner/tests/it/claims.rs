//! What a new node's claim allows.

use itertools::Itertools;
use tenon_planner::{MinValuesPolicy, NodeSpec, Pool};
use tenon_provider_api::labels::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE};
use tenon_provider_api::resources::CPU;
use tenon_provider_api::{CapacityType, Operator, Price, Requirement, Resources};

use crate::support::build::*;
use crate::support::workloads::services;
use crate::{checked, placed};

fn listed<'s>(spec: &'s NodeSpec, key: &str) -> Vec<&'s str> {
    spec.requirements
        .iter()
        .find(|it| it.key == key)
        .unwrap()
        .values
        .iter()
        .map(|value| value.as_str())
        .collect()
}

fn families(least: u32) -> Requirement {
    Requirement { min_values: Some(least), ..Requirement::new::<&str>(FAMILY, Operator::Exists, []) }
}

#[test]
fn alternatives_are_near_priced_and_cheapest_first() {
    let plan = placed(&snapshot([pool("default", catalog())], app("web", 3000, 1024).pods(1)));
    let spec = &plan.new_nodes[0].spec;
    assert_eq!(listed(spec, INSTANCE_TYPE), ["c1.4", "c2.4", "m1.4"]);
    assert_eq!((listed(spec, ZONE), spec.price_ceiling), (ZONES.into(), Price::from_dollars(0.172)));
}

#[test]
fn spot_is_diversified_and_never_falls_back_to_on_demand_unasked() {
    let mut types = catalog();
    for machine in &mut types {
        machine.offerings.extend(offerings(
            &ZONES,
            CapacityType::Spot,
            machine.offerings[0].price.dollars() / 3.0,
        ));
    }
    let plan = placed(&snapshot([pool("default", types)], app("web", 3000, 1024).pods(1)));
    assert_eq!(listed(&plan.new_nodes[0].spec, CAPACITY_TYPE), ["spot"]);
    assert_eq!(listed(&plan.new_nodes[0].spec, INSTANCE_TYPE), ["c1.4", "c2.4", "m1.4", "m2.4"]);
}

#[test]
fn nodes_of_one_type_share_their_requirements() {
    let plan = placed(&snapshot([pool("default", catalog())], services(1, 40, 25, false)));
    assert_eq!(
        plan.new_nodes.iter().map(|node| &node.spec.requirements).unique().count(),
        crate::types(&plan).iter().dedup().count()
    );
}

#[test]
fn a_surcharge_favours_fewer_nodes() {
    let mut pool = pool("default", [machine("small", 2000, 8192, 0.10), machine("large", 4000, 8192, 0.21)]);
    assert_eq!(placed(&snapshot([pool.clone()], app("web", 2000, 64).pods(2))).new_nodes.len(), 2);
    pool.catalog.as_mut().unwrap().surcharge = Price::from_dollars(0.02);
    assert_eq!(placed(&snapshot([pool], app("web", 2000, 64).pods(2))).price(), Price::from_dollars(0.23));
}

#[test]
fn min_values_keeps_nodes_small_enough_for_several_families() {
    let types = catalog()
        .into_iter()
        .filter(|machine| machine.name.starts_with("m1") || machine.capacity.get(CPU) <= 8000);
    let pool = Pool { requirements: vec![families(4)], ..pool("default", types) };
    let plan = placed(&snapshot([pool.clone()], app("web", 1000, 1024).pods(60)));
    assert!(plan.new_nodes.iter().all(|node| node.pods.len() < 8 && !node.spec.min_values_relaxed));

    let limited = Pool { remaining_limits: Resources::from_iter([(CPU, 20_000)]), ..pool };
    assert_eq!(
        checked(&snapshot([limited], app("web", 1000, 1024).pods(60))).unplaced[0].why.reason(),
        "LimitReached"
    );
}

#[test]
fn min_values_that_cannot_be_met_fails_or_is_lowered() {
    let mut snapshot = snapshot(
        [Pool { requirements: vec![families(10)], ..pool("default", catalog()) }],
        app("web", 100, 64).pods(1),
    );
    let message = checked(&snapshot).unplaced[0].why.to_string();
    assert_eq!(
        message,
        "NodePool default: minValues asks for 10 values of example.com/family, but the types that fit span 9"
    );
    snapshot.min_values_policy = MinValuesPolicy::BestEffort;
    let spec = placed(&snapshot).new_nodes.remove(0).spec;
    assert!(spec.min_values_relaxed && spec.requirements.contains(&families(9)));
}
