use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tenon_provider_api::CapacityType::{OnDemand, Reserved};
use tenon_provider_api::{CloudProvider, Instance, LaunchRequest, ProviderId, Termination};
use tenon_provider_fake::{Profile, Service};
use tokio::time::sleep;

use crate::rig::{Rig, m5_large, request, terminate, world};

async fn launch_many(rig: &Rig, count: u32) -> Vec<Instance> {
    let class = rig.ready("{}").await;
    rig.launch(&class, &LaunchRequest { count, ..m5_large(&class) }).await.instances
}

#[tokio::test(start_paused = true)]
async fn many_terminations_take_few_calls() {
    let rig = Rig::new("timing: {shutdown: 1s}");
    let mut ids: Vec<_> = launch_many(&rig, 200).await.into_iter().map(|instance| instance.id).collect();
    ids.extend(
        ["aws:///us-east-1a/i-0123456789abcdef0", "aws:///us-east-1a/i-*", "kind://docker/node", ""]
            .map(ProviderId::from),
    );
    join_all(ids.iter().map(|id| terminate(&*rig.provider, id))).await;
    assert!(rig.cloud.live_instances().is_empty());
    assert!(
        rig.calls("TerminateInstances") <= 2 && rig.calls("DescribeInstances") <= 6,
        "{:?}",
        rig.cloud.call_counts()
    );
}

#[tokio::test(start_paused = true)]
async fn one_protected_instance_does_not_hold_up_its_batch() {
    let rig = Rig::new("{}");
    let instances = launch_many(&rig, 8).await;
    let protected = instances[3].id.short();
    rig.inject(&format!(
        "{{match: {{action: TerminateInstances, instanceId: {protected}}}, error: OperationNotPermitted}}"
    ));
    let results = join_all(instances.iter().map(|instance| rig.provider.terminate(&instance.id))).await;
    assert_eq!(
        results.iter().map(Result::is_err).collect::<Vec<_>>(),
        (0..8).map(|index| index == 3).collect::<Vec<_>>()
    );
    assert_eq!(
        rig.cloud.live_instances().iter().map(|instance| &instance.id).collect::<Vec<_>>(),
        [protected]
    );
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_not_listed_yet_is_not_gone() {
    let rig = Rig::new("{}");
    rig.ready("{}").await;
    rig.inject("lag: 30s");
    let id = launch_many(&rig, 1).await.remove(0).id;
    assert_eq!(rig.provider.terminate(&id).await, Ok(Termination::InProgress));
    assert!(rig.provider.name_instance(&id, "claim", "node").await.is_err());
    terminate(&*rig.provider, &id).await;
    assert!(rig.cloud.live_instances().is_empty());
}

#[tokio::test(start_paused = true)]
async fn listings_go_past_empty_pages_and_leave_out_eks_auto_mode() {
    let rig = Rig::new("{}");
    let instances = launch_many(&rig, 3).await;
    let untag =
        json!({"ResourceId": [instances[0].id.short()], "Tag": [{"Key": "karpenter.k8s.aws/ec2nodeclass"}]});
    rig.cloud.call(Service::Ec2, "DeleteTags", untag).unwrap();
    rig.inject("quirk: emptyPage");
    assert_eq!(rig.provider.list().await.unwrap().len(), 2);
    assert_eq!(rig.provider.terminate(&instances[0].id).await.unwrap_err().reason, "NotOwned");
}

#[tokio::test(start_paused = true)]
async fn naming_keeps_a_users_name_and_is_done_once() {
    let rig = Rig::new("{}");
    for (patch, name) in [("{}", "ip-10-0-0-1"), ("tags: {Name: mine}", "mine")] {
        let class = rig.ready(patch).await;
        let (instance, before) = (rig.launch_one(&class, &m5_large(&class)).await, rig.calls("CreateTags"));
        for _ in 0..2 {
            rig.provider.name_instance(&instance.id, "general-x7", "ip-10-0-0-1").await.unwrap();
        }
        let record = rig.record(&instance);
        assert_eq!(
            (record.tag("Name"), record.tag("karpenter.sh/nodeclaim")),
            (Some(name), Some("general-x7"))
        );
        assert_eq!(rig.calls("CreateTags") - before, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_join_over_ten_seconds_share_three_lookups() {
    let rig = Rig::new("{}");
    let instances = launch_many(&rig, 40).await;
    let before = rig.calls("DescribeInstances");
    let name = async |(place, instance): (u32, &Instance)| {
        sleep(Duration::from_millis(250) * place).await;
        rig.provider.name_instance(&instance.id, "claim", "node").await.unwrap();
    };
    join_all((0..).zip(&instances).map(name)).await;
    assert_eq!([rig.calls("DescribeInstances") - before, rig.calls("CreateTags")], [3, 40]);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_drift_is_found_and_clears_when_reverted() {
    let rig = Rig::new(
        "{subnets: [{id: subnet-a, zone: us-east-1a}, {id: subnet-b, zone: us-east-1b, tags: {}}],
          securityGroups: [{name: one}, {name: two, tags: {}}],
          placementGroups: [{name: near, strategy: cluster}],
          capacityReservations: [{id: cr-1, instanceType: m5.large, zone: us-east-1a, count: 1}]}",
    );
    let reserving = "capacityReservationSelectorTerms: [{id: cr-1}]";
    let class = rig.ready(reserving).await;
    let launched = rig.launch_one(&class, &request(&class, Reserved, &[])).await;
    let listed = rig.provider.list().await.unwrap().remove(0);
    for (change, reason) in [
        ("amiSelectorTerms: [{alias: al2023@v20250101}]", Some("AMIDrift")),
        ("securityGroupSelectorTerms: [{name: one}, {name: two}]", Some("SecurityGroupDrift")),
        ("subnetSelectorTerms: [{id: subnet-b}]", Some("SubnetDrift")),
        ("placementGroupSelector: {name: near}", Some("PlacementGroupDrift")),
        ("subnetSelectorTerms: [{id: subnet-a}, {id: subnet-b}]", None),
        ("ipPrefixCount: 1", None),
    ] {
        let changed = rig.ready(&format!("{reserving}\n{change}")).await;
        for instance in [&launched, &listed] {
            assert_eq!(
                rig.provider.drift(&changed, instance).map(|drift| drift.reason).as_deref(),
                reason,
                "{change}"
            );
        }
    }
    assert_eq!(
        rig.provider.drift(&rig.ready("{}").await, &listed).unwrap().reason,
        "CapacityReservationDrift"
    );
}

#[tokio::test(start_paused = true)]
async fn a_failure_to_read_one_image_parameter_is_not_drift() {
    let rig = Rig::new("{}");
    rig.inject("{match: {action: GetParameter}, error: ThrottlingException, times: 14}");
    assert!(rig.provider.resolve(&crate::rig::class("{}"), &crate::rig::facts()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_shifted_zone_launches_nothing_and_keeps_its_instances() {
    let rig = Rig::with(world("{}"), Profile::Instant, |options| options.enable_zonal_shift = true);
    let open_zones = async || {
        let class = rig.ready("{}").await;
        let options = request(&class, OnDemand, &["m5.large"]).options;
        options.iter().map(|option| option.offering.zone().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let class = rig.ready("{}").await;
    let mut wanted = m5_large(&class);
    wanted.options.truncate(1);
    let instance = rig.launch_one(&class, &wanted).await;

    rig.inject("{match: {zone: us-east-1a}, outage: true}");
    sleep(Duration::from_secs(30)).await;
    assert_eq!(open_zones().await, ["us-east-1b", "us-east-1c"]);
    rig.cloud.clear_faults();
    assert_eq!(rig.provider.terminate(&instance.id).await.unwrap_err().reason, "ZonalShiftActive");
    sleep(Duration::from_secs(30)).await;
    assert_eq!(open_zones().await.len(), 3);
    terminate(&*rig.provider, &instance.id).await;
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_reservation_is_not_drift() {
    let rig = Rig::new(
        "capacityReservations:
           [{id: cr-1, instanceType: m5.large, zone: us-east-1a, count: 1, ends: '2027-01-01T00:00:30Z'}]",
    );
    let reserving = "capacityReservationSelectorTerms: [{id: cr-1}]";
    let class = rig.ready(reserving).await;
    let launched = rig.launch_one(&class, &request(&class, Reserved, &[])).await;
    sleep(Duration::from_mins(1)).await;
    let class = rig.ready(reserving).await;
    assert_eq!(request(&class, Reserved, &[]).options, []);
    assert_eq!(rig.provider.drift(&class, &launched), None, "as it was last listed");

    sleep(Duration::from_mins(5)).await;
    let listed = rig.provider.list().await.unwrap().remove(0);
    assert_eq!(listed.labels["karpenter.sh/capacity-type"], "on-demand");
    assert_eq!(rig.provider.drift(&rig.ready(reserving).await, &listed), None);
}
