//! Spread, affinity and anti-affinity.

use std::sync::Arc;

use itertools::Itertools;
use tenon_planner::{Node, Plan, Pod, PodTerm, Pool, Snapshot};
use tenon_provider_api::labels::{HOSTNAME, NODE_POOL, ZONE};
use tenon_provider_api::{CapacityType, labels};

use crate::rules::with_volume;
use crate::support::build::*;
use crate::{checked, placed, zones};

fn cluster(nodes: impl IntoIterator<Item = (&'static str, Vec<Pod>)>, pending: Vec<Pod>) -> Snapshot {
    let full = machine("full", 0, 0, 0.1);
    let node = |(index, (zone, pods))| Arc::new(Node { pods, ..node(&format!("old-{index}"), &full, zone) });
    Snapshot {
        nodes: nodes.into_iter().enumerate().map(node).collect(),
        ..snapshot([pool("default", catalog())], pending)
    }
}

fn apps_by_node(plan: &Plan) -> Vec<String> {
    plan.new_nodes
        .iter()
        .map(|node| node.pods.iter().map(|pod| pod.label("app").unwrap()).sorted().join(""))
        .sorted()
        .collect()
}

#[test]
fn a_zone_spread_evens_out_what_is_there_and_pins_its_claims() {
    let web = app("web", 500, 512).spread(ZONE, 1);
    let mut old = web.named("old", 4);
    old[3].terminating = true;
    let plan = placed(&cluster([("a", old)], web.pods(6)));
    assert_eq!(zones(&plan), "bbbccc");
    assert!(
        plan.new_nodes.iter().all(|node| node
            .spec
            .requirements
            .contains(&one_of(ZONE, &[node.spec.offering.zone().unwrap()])))
    );
}

#[test]
fn the_zones_of_an_unrelated_pool_do_not_count() {
    let mut wide = machine("box", 4000, 8192, 0.2);
    wide.offerings = offerings(&["a", "b", "c", "d", "e", "f"], CapacityType::OnDemand, 0.2);
    let x = Pool { requirements: vec![one_of(ZONE, &ZONES)], ..pool("x", [wide.clone()]) };
    let pods = app("web", 4000, 64).on(NODE_POOL, &["x"]).spread(ZONE, 1).pods(9);
    assert_eq!(zones(&placed(&snapshot([x, pool("y", [wide])], pods))), "aaabbbccc");
}

#[test]
fn a_sold_out_zone_counts_only_if_it_has_a_node() {
    let mut sold_out = machine("box", 4000, 8192, 0.2);
    sold_out.offerings[2].unavailable = Some("sold out".into());
    let mut snapshot = cluster([("c", Vec::new())], app("web", 100, 64).spread(ZONE, 1).pods(4));
    snapshot.pools = vec![pool("default", [sold_out])];
    let plan = checked(&snapshot);
    assert_eq!((zones(&plan).as_str(), plan.unplaced[0].why.reason()), ("ab", "CapacityUnavailable"));
    snapshot.nodes.clear();
    assert_eq!(zones(&placed(&snapshot)), "aabb");
}

#[test]
fn a_stateful_set_returns_to_its_volumes() {
    let pods = app("db", 500, 512).spread(ZONE, 1).pods(5).into_iter().zip(["a", "a", "b", "c", "b"]);
    assert_eq!(
        zones(&placed(&cluster([], pods.map(|(pod, zone)| with_volume(pod, Some(zone))).collect()))),
        "aabbc"
    );
}

#[test]
fn too_few_domains_hold_the_minimum_at_zero() {
    let web = app("web", 100, 64).spread(ZONE, 2).with(|shape| shape.rules.spreads[0].min_domains = 4);
    let plan = checked(&cluster([], web.pods(7)));
    assert_eq!((zones(&plan).as_str(), plan.unplaced[0].why.reason()), ("aabbcc", "TopologySpread"));
}

#[test]
fn a_soft_spread_gives_way_in_the_same_packing() {
    let web = app("web", 100, 64).spread(ZONE, 1).with(|shape| shape.rules.spreads[0].required = false);
    let mut snapshot = cluster([("c", Vec::new())], web.pods(6));
    snapshot.pools[0].requirements = vec![one_of(ZONE, &["a"])];
    assert_eq!(placed(&snapshot).new_nodes.len(), 1);
}

#[test]
fn any_key_can_be_spread_over() {
    let mut snapshot = cluster([], app("web", 100, 64).spread("slice", 1).spread(ZONE, 1).pods(6));
    snapshot.pools[0].requirements = vec![one_of("slice", &["1", "2"])];
    let plan = placed(&snapshot);
    let in_first =
        plan.new_nodes.iter().filter(|node| node.spec.labels["slice"] == "1").map(|node| node.pods.len());
    assert_eq!((in_first.sum::<usize>(), zones(&plan).as_str()), (3, "aabbcc"));
}

#[test]
fn rules_on_the_hostname_share_nodes_between_apps() {
    let pods = [app("a", 100, 64).apart(HOSTNAME).pods(3), app("b", 100, 64).spread(HOSTNAME, 2).pods(6)];
    assert_eq!(apps_by_node(&placed(&cluster([], pods.concat()))), ["abb"; 3]);
}

#[test]
fn zonal_anti_affinity_is_settled_in_one_batch_and_binds_both_sides() {
    let plan = checked(&cluster([], app("web", 100, 64).apart(ZONE).pods(4)));
    assert_eq!((zones(&plan).as_str(), plan.unplaced[0].why.reason()), ("abc", "PodAntiAffinity"));

    let hostile = app("old", 0, 0).avoiding(ZONE, "web");
    assert_eq!(
        zones(&placed(&cluster(
            [("a", hostile.named("x", 1)), ("b", hostile.pods(1))],
            app("web", 100, 64).pods(2)
        ))),
        "cc"
    );
}

#[test]
fn affinity_follows_a_pod_that_is_planned_in_the_same_batch() {
    let pods = [app("web", 2000, 64).beside(ZONE, "db").pods(2), app("db", 100, 64).on(ZONE, &["c"]).pods(1)];
    assert_eq!(zones(&placed(&cluster([], pods.concat()))), "ccc");
}

#[test]
fn a_node_is_sized_for_the_pods_that_must_join_it() {
    let pods = [
        app("w", 3000, 64).beside(HOSTNAME, "c").apart(HOSTNAME).pods(3),
        app("c", 100, 64).apart(HOSTNAME).pods(3),
    ];
    assert_eq!(apps_by_node(&placed(&cluster([], pods.concat()))), ["cw"; 3]);
    assert_eq!(
        apps_by_node(&placed(&cluster([], app("s", 3000, 64).beside(HOSTNAME, "s").pods(4)))),
        ["ssss"]
    );
}

#[test]
fn a_daemon_pod_meets_an_affinity() {
    let mut snapshot = cluster([], app("web", 100, 64).beside(HOSTNAME, "agent").pods(1));
    snapshot.daemons = vec![app("agent", 10, 10).on(ZONE, &["b"]).daemon()];
    assert_eq!(zones(&placed(&snapshot)), "b");
}

#[test]
fn only_a_pod_that_matches_every_affinity_term_counts() {
    let web = app("web", 100, 64).beside(ZONE, "db").beside(ZONE, "cache");
    let plan = checked(&cluster(
        [("a", [app("db", 0, 0).pods(1), app("cache", 0, 0).pods(1)].concat())],
        web.pods(1),
    ));
    assert_eq!(plan.unplaced[0].why.reason(), "PodAffinity");
}

#[test]
fn selectors_see_namespace_labels_and_a_pods_own_labels() {
    let mut leader = app("db", 0, 0).with(|shape| shape.namespace = "data".into()).pods(2);
    leader[1].own_labels = Some(Arc::new(labels::from_pairs([("index", "1")])));
    let mut beside: PodTerm = term(ZONE, "db");
    beside.pods.labels.push(one_of("index", &["1"]));
    beside.pods.namespace_labels = Some(vec![one_of("tier", &["gold"])]);
    let web = app("web", 100, 64).with(|shape| shape.rules.affinities.push(beside));
    let mut snapshot = cluster([("a", leader[..1].to_vec()), ("b", leader[1..].to_vec())], web.pods(1));
    assert_eq!(checked(&snapshot).unplaced.len(), 1);
    snapshot.namespace_labels.insert("data".into(), labels::from_pairs([("tier", "gold")]));
    assert_eq!(zones(&placed(&snapshot)), "b");
}
