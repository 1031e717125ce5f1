use jiff::Timestamp;
use tenon_provider_api::conformance::{self, Duty};
use tenon_provider_api::*;
use tenon_provider_inventory::Inventory;

use crate::rack::{INVENTORY, Rack, class};

async fn launch_small(inventory: &Inventory, token: &str, image: &str) -> LaunchOutcome {
    let class = inventory.resolve(&class(image), &ClusterFacts::default()).await.unwrap().class.unwrap();
    let small = class.instance_type("small").unwrap();
    let request = LaunchRequest {
        node_pool: "default".into(),
        count: 1,
        options: vec![LaunchOption { instance_type: small.clone(), offering: small.offerings[0].clone() }],
        labels: labels::from_pairs([("team", "a b; c"), ("node-role.kubernetes.io/worker", "")]),
        taints: vec![Taint::UNREGISTERED],
        requests: Resources::new(),
        custom_prices: false,
    };
    let parameters = inventory.prepare(&class, &request).await.unwrap();
    let token = LaunchToken(token.into());
    let attempt = LaunchAttempt { token, count: 1, recorded_at: Timestamp::now(), parameters, replay: false };
    inventory.launch(&attempt).await.unwrap()
}

#[tokio::test]
async fn keeps_the_contract() {
    let report = conformance::run(&Rack::new()).await;
    report.assert_passed();
    assert_eq!(report.skipped(), [Duty::Quota, Duty::Throttled, Duty::NotAuthorized, Duty::Interruptions]);
}

#[tokio::test]
async fn text_from_the_cluster_reaches_commands_unchanged() {
    let rack = Rack::new();
    launch_small(&rack.open().unwrap(), "one", "$(echo x) 'y'").await;
    let expected =
        ["inventory:///r1-01.one", "$(echo x) 'y'", "team=a b; c", "karpenter.sh/unregistered:NoExecute"];
    assert_eq!(rack.boot_record("r1-01").unwrap(), expected);
}

#[tokio::test]
async fn broken_machines_are_passed_over_until_none_is_left() {
    let rack = Rack::new();
    let inventory = rack.open().unwrap();
    rack.write("rack/r1-01.stuck", "");
    rack.write("rack/r1-02.dead", "");

    let failed = launch_small(&inventory, "one", "a").await;
    assert!(failed.failures[0].message.contains("the power supply of r1-01 has failed"), "{failed:?}");
    assert_eq!(launch_small(&inventory, "two", "a").await.instances[0].id.short(), "r1-03.two");
    assert_eq!(launch_small(&inventory, "three", "a").await.instances[0].id.short(), "r1-04.three");

    rack.write("rack/r1-01.dead", "");
    let refused = launch_small(&inventory, "four", "a").await;
    assert!(matches!(refused.failures[0].kind, ErrorKind::SoldOut(_)), "{refused:?}");
}

#[test]
fn a_bad_inventory_is_refused_with_its_cause() {
    let rack = Rack::new();
    for (from, to, expected) in [
        ("r2-02: large", "r2-02: huge", "r2-02 is a huge, which `types` lacks"),
        ("r2-02", "--force", "\"--force\" is not a name"),
        (
            "pricePerHour: 0.05",
            "pricePerHuor: 0.05",
            "inventory.yaml:12: types.small.pricePerHuor: unknown field",
        ),
        ("cpu: 4, ", "", "the capacity of small needs cpu, memory and pods"),
        ("[sh, simulated-rack.sh, status]", "[]", "a command is empty"),
    ] {
        rack.write("inventory.yaml", &INVENTORY.replace(from, to));
        let error = rack.open().err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
