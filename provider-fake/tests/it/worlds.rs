//! World files, adopted manifests and imports.

use serde_json::{Value, json};
use tenon_provider_fake::{FakeCloud, World};

use crate::support::{Aws, SMALL};

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let clean: World = SMALL.parse().unwrap();
    let nulls =
        "prices:\npools: null\ncluster:\nparameters: ~\ntiming:\nquotas: {spot: null}\npolicy:\nroles:\n";
    let as_json = serde_json::to_string_pretty(&clean).unwrap();
    for text in [
        SMALL.replace('\n', "\r\n"),
        format!("\u{feff}{SMALL}"),
        format!("---\n---{SMALL}---\n"),
        format!("{SMALL}{nulls}"),
        as_json,
    ] {
        assert_eq!(text.parse::<World>().unwrap(), clean, "{text}");
    }
    assert_eq!("# nothing\n".parse::<World>().unwrap(), World::default());
    let unquoted: World = "account: 012345678901\ncluster: {version: 1.30}\nsubnets: [{zone: us-east-1a, tags: {elb: 1, x: true}}]".parse().unwrap();
    assert_eq!((unquoted.account.as_str(), unquoted.cluster.version.as_str()), ("012345678901", "1.30"));
}

#[test]
fn a_bad_world_is_refused_with_its_cause() {
    for (text, cause) in [
        ("subnet: []", "subnet"),
        ("subnets: [{zone: eu-west-1a}]", "no zone matches `eu-west-1a`"),
        ("subnets: [{zone: us-east-1a, cidr: 10.0.0.0/30}]", "/16 to /28"),
        ("subnets: [{zone: us-east-1a, cidr: 10.0.0.0/28, freeAddresses: 12}]", "freeAddresses"),
        ("subnets: [{id: s, zone: us-east-1a}, {id: s, zone: us-east-1b}]", "twice"),
        ("catalog: [m5.larg]", "no instance type matches"),
        ("instanceTypes: [{name: a.b}]", "vcpus"),
        ("prices: [{perHour: -1}]", "above 0"),
        ("instanceProfiles: [{name: p, role: nobody}]", "no role `nobody`"),
        ("policy: {Statement: {Effect: Allow, Action: '*', Resource: '${AWS::Region}'}}", "${AWS::Region}"),
        (
            "policy: {Statement: {Effect: Allow, Action: '*', Resource: '*', Condition: {IpAddress: {k: v}}}}",
            "IpAddress",
        ),
        (r#"{"Subnets": [],}"#, "trailing comma"),
        (r#"{"Volumes": []}"#, "cannot import `Volumes`"),
        (r#"{"Subnets": [{"SubnetId": "s"}]}"#, "Subnets[0]"),
    ] {
        let refusal =
            text.parse().and_then(|world| FakeCloud::builder().world(world).build()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

#[test]
fn the_documented_worlds_build() {
    let page = include_str!("../../../docs/fake-cloud.md");
    let blocks: Vec<&str> =
        page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        FakeCloud::builder().world(block.parse().unwrap()).build().unwrap();
    }
}

#[test]
fn the_manual_lists_every_operation() {
    let page = include_str!("../../../docs/fake-cloud.md");
    for action in tenon_provider_fake::Service::ALL.into_iter().flat_map(|service| service.actions()) {
        assert!(page.contains(&format!("`{action}`")), "{action}");
    }
}

fn production() -> [Value; 2] {
    let zones = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-west-2d"]});
    [
        json!({"kind": "NodePool", "spec": {"template": {"spec": {"requirements": [zones], "startupTaints": [{"key": "cilium"}]}}}}),
        json!({"kind": "EC2NodeClass", "spec": {
            "instanceProfile": "prod-nodes",
            "role": null,
            "subnetSelectorTerms": [{"tags": {"Name": "prod-private-*", "tier": "*"}}, {"id": "subnet-123"}],
            "securityGroupSelectorTerms": [{"name": "prod-*"}, {"id": "sg-1", "tags": {}}],
            "amiSelectorTerms": [{"name": "golden-*", "owner": "999999999999"}, {"ssmParameter": "/prod/ami"}, {"alias": "al2023@latest"}],
            "capacityReservationSelectorTerms": [{"tags": {"team": "ml"}}],
            "placementGroupSelector": {"name": "racks"},
        }}),
    ]
}

#[tokio::test]
async fn manifests_get_all_that_they_select_and_only_once() {
    let world = World::for_manifests(&production());
    let aws = Aws::of(FakeCloud::builder().world(world.clone()));
    aws.cloud.adopt(&production()).unwrap();
    assert_eq!(aws.cloud.world(), world);
    assert!(world.nodes.startup_taints.contains_key("cilium"));

    let subnets = aws.call("DescribeSubnets Filter.1.Name=tag:Name Filter.1.Value.1=prod-private-* Filter.2.Name=tag-key Filter.2.Value.1=tier").await;
    let mut zones = subnets.all("availabilityZone");
    zones.sort_unstable();
    assert_eq!(zones, ["us-west-2a", "us-west-2b", "us-west-2c", "us-west-2d"]);
    let images =
        aws.call("DescribeImages Owner.1=999999999999 Filter.1.Name=name Filter.1.Value.1=golden-*").await;
    assert_eq!(images.all("architecture").len(), 2);
    assert_eq!(
        aws.call("DescribeSecurityGroups Filter.1.Name=group-name Filter.1.Value.1=prod-*")
            .await
            .all("groupId")
            .len(),
        1
    );
    assert_eq!(
        aws.call("DescribeCapacityReservations Filter.1.Name=tag:team Filter.1.Value.1=ml")
            .await
            .all("state"),
        ["active"]
    );
    let launch = "RunInstances MinCount=1 MaxCount=1 InstanceType=m6g.large ImageId=resolve:ssm:/prod/ami SubnetId=subnet-123 \
                  SecurityGroupId.1=sg-1 IamInstanceProfile.Name=prod-nodes Placement.GroupName=racks";
    aws.call(launch).await.ok();
}

#[tokio::test]
async fn a_running_world_can_change_without_losing_its_instances() {
    let aws = Aws::small("");
    aws.run(3, "SubnetId=subnet-c").await;
    let free = async || {
        aws.call("DescribeSubnets SubnetId.1=subnet-c").await.one("availableIpAddressCount").to_owned()
    };
    let set_free =
        |free| aws.cloud.update_world(|world| world.subnets.as_mut().unwrap()[2].free_addresses = free);
    set_free(Some(0)).unwrap();
    assert_eq!(free().await, "0");
    assert!(set_free(Some(99)).is_err());
    set_free(None).unwrap();
    assert_eq!((free().await.as_str(), aws.placed().len()), ("8", 3));
    aws.cloud.update_world(|world| world.images.clear()).unwrap();
    assert_eq!(aws.call("DescribeImages Owner.1=self").await.all("imageId").len(), 0);
    aws.cloud.reset().unwrap();
    assert_eq!((aws.cloud.calls().len(), free().await.as_str(), aws.placed().len()), (0, "11", 0));
}

#[test]
fn a_world_adopts_manifests_unless_it_lists_what_they_select() {
    for (text, adopts) in [
        ("prices: [{instanceType: m5.large, perHour: 1}]", true),
        ("catalog: [m5.large]", true),
        ("subnets: [{zone: us-east-1a}]", false),
        ("{subnets: [{zone: us-east-1a}], adoptManifests: true}", true),
        ("adoptManifests: false", false),
    ] {
        let mut world: World = text.parse().unwrap();
        assert_eq!(world.adopts(), adopts, "{text}");
        world.adopt(&production());
        assert_eq!(world.adopts(), adopts, "{text}, once it has adopted");
    }
}

#[test]
fn an_empty_file_is_refused() {
    for text in ["", "\u{feff}", "# nothing\r\n", "---\n---\n"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let refusals = [World::load(&file).map(drop), tenon_provider_fake::Fault::load_all(&file).map(drop)];
        assert!(
            refusals.iter().all(|it| it.as_ref().is_err_and(|it| it.to_string().ends_with("is empty"))),
            "{text:?}: {refusals:?}"
        );
    }
}
