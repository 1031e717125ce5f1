//! Instant fleets: strategies, limits and errors inside a 200.

use crate::support::{Aws, fleet, wait};

async fn small(world: &str) -> Aws {
    Aws::small(world).with_template("").await
}

#[tokio::test]
async fn each_strategy_picks_its_pool() {
    let world = "prices: [{instanceType: m1.small, zone: us-east-1b, perHour: 0.001}]\npools: [{zone: us-east-1b, capacity: 1}]";
    let pools = "big/a,Priority=0.5 small/a,Priority=2 small/b";
    for (capacity_type, strategy, expected) in [
        ("on-demand", "OnDemandOptions.AllocationStrategy=prioritized", ["big/a", "big/a", "big/a"]),
        ("spot", "", ["small/a", "small/a", "small/b"]),
        ("spot", "SpotOptions.AllocationStrategy=diversified", ["big/a", "small/a", "small/b"]),
        (
            "spot",
            "SpotOptions.AllocationStrategy=price-capacity-optimized",
            ["small/a", "small/a", "small/a"],
        ),
        (
            "spot",
            "SpotOptions.AllocationStrategy=capacity-optimized-prioritized",
            ["big/a", "big/a", "big/a"],
        ),
    ] {
        let aws = small(world).await;
        aws.call(&fleet(3, capacity_type, pools, strategy)).await.ok();
        assert_eq!(aws.placed(), expected, "{strategy}");
    }
}

#[tokio::test]
async fn a_finite_pool_gives_a_partial_fleet_that_echoes_its_override() {
    let aws = small("pools: [{instanceType: m1.small, capacity: 2}]").await;
    let reply = aws.call(&fleet(5, "on-demand", "small/a,Priority=0.25", "")).await.ok();
    assert_eq!(aws.placed(), ["small/a", "small/a"]);
    assert_eq!(reply.all("errorCode"), ["InsufficientInstanceCapacity"]);
    assert_eq!((reply.all("subnetId"), reply.all("priority")), (vec!["subnet-a"; 2], vec!["0.25"; 2]));
    let instance = &aws.cloud.instances()[0];
    assert_eq!(instance.tag("aws:ec2:fleet-id"), Some(reply.one("fleetId")));
    assert_eq!(instance.tag("aws:ec2launchtemplate:version"), Some("1"));
}

#[tokio::test]
async fn a_minimum_makes_it_all_or_nothing_and_weights_round_up() {
    let aws = small("pools: [{zone: us-east-1a, capacity: 2}, {zone: us-east-1b, capacity: 3}]").await;
    let single = |least| {
        format!("OnDemandOptions.SingleAvailabilityZone=true OnDemandOptions.MinTargetCapacity={least}")
    };
    let refused = aws.call(&fleet(4, "on-demand", "small/a small/b", &single(4))).await.ok();
    assert!(refused.all("errorCode").contains(&"UnfulfillableCapacity") && aws.placed().is_empty());
    aws.call(&fleet(4, "on-demand", "small/a big/b", &single(3))).await.ok();
    aws.call(&fleet(5, "on-demand", "small/c,WeightedCapacity=4", "")).await.ok();
    assert_eq!(aws.placed(), ["big/b", "big/b", "big/b", "small/c", "small/c"]);
}

#[tokio::test(start_paused = true)]
async fn quotas_and_addresses_run_out_and_come_back() {
    let aws = small("quotas: {spot: {standard: 5}, onDemand: {standard: 26}}").await;
    let errors = async |count, capacity_type, pools| {
        aws.call(&fleet(count, capacity_type, pools, "")).await.all("errorCode").join(" ")
    };
    assert_eq!(errors(3, "spot", "small/a").await, "MaxSpotInstanceCountExceeded");
    assert_eq!(errors(12, "on-demand", "small/c").await, "InsufficientFreeAddressesInSubnet");
    assert_eq!(errors(3, "on-demand", "small/b").await, "VcpuLimitExceeded");
    assert_eq!(aws.placed().len(), 2 + 11 + 2);
    aws.call(&format!("TerminateInstances InstanceId.1={}", aws.cloud.instances()[5].id)).await.ok();
    wait(1).await;
    assert_eq!(errors(1, "on-demand", "small/c").await, "");
}

#[tokio::test]
async fn faults_of_configuration_arrive_inside_the_200() {
    let other_vpc = "securityGroups: [{id: sg-1, name: far, vpc: vpc-2}]";
    for (data, pool, code, fragment) in [
        (
            "IamInstanceProfile.Name=nobody",
            "small/a",
            "InvalidParameterValue",
            "Invalid IAM Instance Profile name",
        ),
        ("SecurityGroupId.1=sg-1", "small/a", "InvalidParameter", "belong to different networks"),
        ("SecurityGroupId.1=sg-2", "small/a", "InvalidGroup.NotFound", "sg-2"),
        ("", "big/c", "InvalidFleetConfiguration", "us-east-1c"),
        ("", "small/z", "InvalidSubnetID.NotFound", "subnet-z"),
        ("", "small/a,ImageId=ami-00000000", "InvalidAMIID.NotFound", "ami-00000000"),
    ] {
        let reply =
            Aws::small(other_vpc).with_template(data).await.call(&fleet(1, "on-demand", pool, "")).await.ok();
        assert_eq!(reply.one("errorCode"), code);
        assert!(reply.one("errorMessage").contains(fragment), "{}", reply.body);
    }
}

#[tokio::test]
async fn some_faults_fail_the_whole_call_and_a_dry_run_misses_duplicates() {
    let missing = Aws::small("").call(&fleet(1, "spot", "small/a", "")).await;
    assert_eq!(missing.error(), (400, "InvalidLaunchTemplateName.NotFoundException"));
    let aws = small("").await;
    assert_eq!(aws.call(&fleet(1, "spot", "small/a small/a", "")).await.error(), (400, "InvalidFleetConfig"));
    assert_eq!(
        aws.call(&fleet(1, "spot", "small/a small/a", "DryRun=true")).await.error(),
        (412, "DryRunOperation")
    );
    let unsupported = aws.call(&fleet(1, "spot", "small/a,InstanceRequirements.VCpuCount.Min=1", "")).await;
    assert!(unsupported.one("Message").contains("InstanceRequirements") && aws.placed().is_empty());
}

#[tokio::test]
async fn reservations_hold_capacity_that_a_sold_out_zone_does_not_touch() {
    let world = "capacityReservations: [{id: cr-1, instanceType: m1.small, zone: us-east-1a, count: 2},
                                        {id: cr-2, instanceType: m1.small, zone: us-east-1b, count: 1, open: true}]";
    let aws = Aws::small(world)
        .with_template(
            "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId=cr-1",
        )
        .await;
    aws.inject("{match: {zone: us-east-1a}, error: InsufficientInstanceCapacity}");
    assert_eq!(
        aws.call(&fleet(3, "on-demand", "small/a", "")).await.all("errorCode"),
        ["ReservationCapacityExceeded"]
    );
    aws.run(2, "SubnetId=subnet-b").await;
    let used: Vec<_> =
        aws.cloud.instances().into_iter().map(|it| it.capacity_reservation_id.unwrap_or_default()).collect();
    assert_eq!(used, ["cr-1", "cr-1", "cr-2", ""]);
    assert_eq!(aws.call("DescribeCapacityReservations").await.all("availableInstanceCount"), ["0", "0"]);
}

#[tokio::test]
async fn a_spread_group_holds_seven_in_a_zone() {
    let aws = Aws::small("placementGroups: [{name: apart, strategy: spread}]")
        .with_template("Placement.GroupName=apart")
        .await;
    let reply = aws.call(&fleet(15, "on-demand", "small/a small/b", "")).await;
    assert_eq!(aws.placed().len(), 14);
    assert!(reply.one("errorMessage").contains("limit of instances in this spread placement group"));
}
