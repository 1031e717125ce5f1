use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tenon_provider_api::CapacityType::{OnDemand, Reserved, Spot};
use tenon_provider_api::{CloudProvider, ErrorKind, LaunchAttempt, LaunchRequest, Price, labels};
use tenon_provider_fake::{Profile, Service};
use tokio::time::{Instant, sleep};

use crate::rig::{Rig, assert_mentions, class, m5_large, request, settle, world};

const PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";
const RESERVATION: &str = "karpenter.k8s.aws/capacity-reservation-id";

#[tokio::test(start_paused = true)]
async fn every_field_reaches_ec2() {
    let rig =
        Rig::new("{catalog: [m8i.xlarge], placementGroups: [{id: pg-1, name: near, strategy: cluster}]}");
    let class = rig
        .ready(
            r#"
            tags: {team: "<a&b>", empty: ""}
            context: fleet-context
            placementGroupSelector: {name: near}
            associatePublicIPAddress: false
            ipPrefixCount: 2
            detailedMonitoring: true
            connectionTracking: {udpTimeout: 45}
            cpuOptions: {nestedVirtualization: enabled}
            enclaveOptions: {enabled: true}
            metadataOptions: {httpPutResponseHopLimit: 2}
            blockDeviceMappings:
              - deviceName: /dev/xvda
                ebs: {volumeSize: 100G, volumeType: gp3, iops: 4000, throughput: 200, encrypted: true,
                  kmsKeyID: key,
                      snapshotID: snap-1, volumeInitializationRate: 150, deleteOnTermination: true}
            "#,
        )
        .await;
    let mut request = request(&class, Spot, &[]);
    request.labels.insert("karpenter.k8s.aws/instance-tenancy".into(), "dedicated".into());
    let instance = rig.launch_one(&class, &request).await;

    let (data, record) = (rig.template_of(&instance), rig.record(&instance));
    let expected = [
        ("/Placement", json!({"GroupId": "pg-1", "Tenancy": "dedicated"})),
        ("/Monitoring/Enabled", json!("true")),
        ("/EnclaveOptions/Enabled", json!("true")),
        ("/CpuOptions/NestedVirtualization", json!("enabled")),
        ("/CapacityReservationSpecification/CapacityReservationPreference", json!("none")),
        ("/MetadataOptions/HttpPutResponseHopLimit", json!("2")),
        ("/MetadataOptions/HttpTokens", json!("required")),
        ("/NetworkInterface/0/AssociatePublicIpAddress", json!("false")),
        ("/NetworkInterface/0/Ipv4PrefixCount", json!("2")),
        ("/NetworkInterface/0/ConnectionTrackingSpecification/UdpTimeout", json!("45")),
        ("/TagSpecification/1/ResourceType", json!("spot-instances-request")),
        (
            "/BlockDeviceMapping/0/Ebs",
            json!({"VolumeSize": "94", "VolumeType": "gp3", "Iops": "4000", "Throughput": "200",
                "Encrypted": "true",
                   "KmsKeyId": "key", "SnapshotId": "snap-1", "VolumeInitializationRate": "150",
                     "DeleteOnTermination": "true"}),
        ),
    ];
    for (path, value) in expected {
        assert_eq!(data.pointer(path), Some(&value), "{path} in {data}");
    }
    let fleet = rig.last_call("CreateFleet");
    assert_eq!(fleet["Context"], "fleet-context");
    assert_eq!(fleet["SpotOptions"]["AllocationStrategy"], "price-capacity-optimized");
    for (key, value) in [
        ("team", "<a&b>"),
        ("empty", ""),
        ("kubernetes.io/cluster/tenon", "owned"),
        ("eks:eks-cluster-name", "tenon"),
        ("karpenter.sh/nodepool", "general"),
        ("karpenter.k8s.aws/ec2nodeclass", "default"),
    ] {
        assert_eq!(record.tag(key), Some(value), "{key}");
    }
    // 94 GiB, 1,000 IOPS and 75 MiB/s beyond what gp3 includes.
    assert_eq!(class.surcharge, Price::from_dollars((94.0 * 0.08 + 5.0 + 3.0) / 730.0));
    assert_eq!(rig.provider.get(&instance.id).await.unwrap().unwrap().labels, instance.labels);
}

#[tokio::test(start_paused = true)]
async fn efa_interfaces_are_attached_only_on_request_or_as_listed() {
    let rig = Rig::new("catalog: [p4d.24xlarge]");
    let class = rig.ready("{}").await;
    let interfaces = async |class, request: &LaunchRequest| {
        let data = rig.template_of(&rig.launch_one(class, request).await);
        let interfaces = data["NetworkInterface"].as_array().unwrap().iter();
        json!(
            interfaces
                .map(|one| [&one["NetworkCardIndex"], &one["DeviceIndex"], &one["InterfaceType"]])
                .collect::<Vec<_>>()
        )
    };
    let mut wanted = request(&class, OnDemand, &[]);
    assert_eq!(interfaces(&class, &wanted).await, json!([[null, "0", null]]));
    wanted.requests.set("vpc.amazonaws.com/efa", 1);
    assert_eq!(
        interfaces(&class, &wanted).await,
        json!([["0", "0", "efa"], ["1", "1", "efa"], ["2", "1", "efa"], ["3", "1", "efa"]])
    );
    let listed = "networkInterfaces: [{networkCardIndex: 0, deviceIndex: 0, interfaceType: interface},
                                      {networkCardIndex: 1, deviceIndex: 1, interfaceType: efa-only}]";
    let class = rig.ready(listed).await;
    assert_eq!(class.instance_types[0].allocatable.get("vpc.amazonaws.com/efa"), 1);
    assert_eq!(interfaces(&class, &wanted).await, json!([["0", "0", "interface"], ["1", "1", "efa-only"]]));
}

#[tokio::test(start_paused = true)]
async fn a_wide_choice_stays_small_and_leaves_out_metal_and_gpus() {
    let rig = Rig::new("catalog: ['m5*', 'c5*', 'r5*', 'm6g*', 'g4dn*']");
    let class = rig.ready("{}").await;
    for (capacity_type, most_templates) in [(OnDemand, 3), (Spot, 8)] {
        let (wide, before) = (request(&class, capacity_type, &[]), rig.calls("CreateLaunchTemplate"));
        let attempt = rig.attempt(&class, &wide).await;
        let text = attempt.parameters.to_string();
        assert!(text.len() < 4096 && !text.contains("metal") && !text.contains("g4dn"), "{text}");
        assert!((2..=most_templates).contains(&(rig.calls("CreateLaunchTemplate") - before)));
        assert_eq!(attempt.parameters["choices"][0][0], wide.options[0].instance_type.name.as_str());
        assert_eq!(settle(&*rig.provider, &attempt).await.instances.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overlays_order_beats_ec2s_prices() {
    let rig = Rig::new("{}");
    let class = rig.ready("{}").await;
    let mut wanted = request(&class, OnDemand, &["m5.xlarge", "c5.large"]);
    wanted.options.reverse();
    assert_eq!(rig.launch_one(&class, &wanted).await.instance_type, "c5.large");
    wanted.custom_prices = true;
    let instance = rig.launch_one(&class, &wanted).await;
    assert_eq!((&*instance.instance_type, &*instance.labels[labels::ZONE]), ("m5.xlarge", "us-east-1c"));
}

#[tokio::test(start_paused = true)]
async fn a_sold_out_zone_is_reported_even_when_the_launch_succeeds_elsewhere() {
    let rig = Rig::new("{}");
    let class = rig.ready("{}").await;
    rig.inject("{match: {zone: us-east-1a}, error: InsufficientInstanceCapacity}");
    let wanted = LaunchRequest { custom_prices: true, ..m5_large(&class) };
    let outcome = rig.launch(&class, &wanted).await;
    assert_eq!(outcome.instances[0].labels[labels::ZONE], "us-east-1b");
    let scope = outcome.failures[0].scope().unwrap();
    let covered =
        wanted.options.iter().map(|option| scope.covers("default", "m5.large", &option.offering.labels));
    assert_eq!(covered.collect::<Vec<_>>(), [true, false, false]);
    assert!(!scope.covers_type("default", "c5.large"));
    assert_mentions(&outcome.failures[0].message, &["on-demand m5.large in us-east-1a"]);
}

#[tokio::test(start_paused = true)]
async fn a_quota_marks_its_whole_group_and_no_more() {
    let rig = Rig::new("quotas: {spot: {standard: 4}}");
    let class = rig.ready("{}").await;
    let outcome =
        rig.launch(&class, &LaunchRequest { count: 5, ..request(&class, Spot, &["m5.large"]) }).await;
    assert_eq!((outcome.instances.len(), outcome.failures.len()), (2, 1));
    let ErrorKind::Quota(scope) = &outcome.failures[0].kind else { panic!("{:?}", outcome.failures) };
    assert_eq!(
        scope.instance_types,
        ["c5.large", "m5.large", "m5.xlarge", "m6g.large"].map(Into::into).into()
    );
    assert_eq!(scope.offering_labels, labels::from_pairs([(labels::CAPACITY_TYPE, "spot")]));
}

#[tokio::test(start_paused = true)]
async fn a_quota_spares_the_sizes_below_the_one_that_it_refused() {
    let rig = Rig::new("quotas: {spot: {standard: 2}}");
    let class = rig.ready("{}").await;
    let outcome = rig.launch(&class, &request(&class, Spot, &["m5.xlarge"])).await;
    assert_eq!(outcome.failures[0].scope().unwrap().instance_types, ["m5.xlarge".into()].into());
}

#[tokio::test(start_paused = true)]
async fn refusals_are_verdicts_with_their_own_reasons() {
    let rig = Rig::new("{}");
    let class = rig.ready("{}").await;
    for (code, reason, advice) in [
        ("RequestLimitExceeded", "Throttled", "ec2:CreateFleet"),
        ("UnauthorizedOperation", "Unauthorized", "permission ec2:CreateFleet is missing"),
        (
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
            "SpotRoleMissing",
            "create-service-linked-role",
        ),
        ("SpotMaxPriceTooLow", "InsufficientCapacity", "spot m5.large"),
        ("MaxFleetCountExceeded", "QuotaExceeded", "MaxFleetCountExceeded"),
        ("InvalidAMIID.NotFound", "AMINotFound", "InvalidAMIID"),
    ] {
        rig.inject(&format!("{{match: {{action: CreateFleet}}, error: {code}}}"));
        let outcome = rig.launch(&class, &request(&class, Spot, &["m5.large"])).await;
        rig.cloud.clear_faults();
        assert_eq!((outcome.instances.len(), &*outcome.failures[0].reason), (0, reason));
        assert_mentions(&outcome.failures[0].message, &[advice]);
    }
}

#[tokio::test(start_paused = true)]
async fn subnets_are_chosen_by_their_free_addresses() {
    let rig = Rig::new(
        "subnets: [{id: subnet-a1, zone: us-east-1a, freeAddresses: 20},
          {id: subnet-a2, zone: us-east-1a, freeAddresses: 30},
                   {id: subnet-b, zone: us-east-1b, freeAddresses: 3},
                     {id: subnet-c, zone: us-east-1c, freeAddresses: 0}]",
    );
    let class = rig.ready("{}").await;
    let offerings = &class.instance_type("m5.large").unwrap().offerings;
    let full = offerings.iter().find(|offering| offering.zone() == Some("us-east-1c")).unwrap();
    assert_mentions(full.unavailable.as_ref().unwrap(), &["no free addresses", "subnet-c"]);

    // Each node needs six addresses, so zone b is passed over while a has room.
    let mut chosen = Vec::new();
    for _ in 0..4 {
        chosen.push(rig.record(&rig.launch_one(&class, &m5_large(&class)).await).subnet_id);
    }
    assert_eq!(chosen, ["subnet-a2", "subnet-a2", "subnet-a1", "subnet-a2"]);
}

#[tokio::test(start_paused = true)]
async fn a_subnet_that_fills_up_closes_its_zone_only_if_it_is_the_last() {
    let subnets = |free| {
        format!(
            "subnets: [{{id: subnet-1, zone: us-east-1a, freeAddresses: {free}}},
              {{id: subnet-2, zone: us-east-1a, freeAddresses: 1}}]"
        )
    };
    let rig = Rig::new(&subnets(90));
    let class = rig.ready("{}").await;
    rig.change_world(&subnets(0));
    assert_eq!(rig.launch(&class, &m5_large(&class)).await.failures[0].kind, ErrorKind::Transient);
    assert_eq!(rig.record(&rig.launch_one(&class, &m5_large(&class)).await).subnet_id, "subnet-2");
    let failure = rig.launch(&class, &m5_large(&class)).await.failures.remove(0);
    let scope = failure.scope().unwrap();
    assert_eq!((scope.node_class.as_deref(), scope.instance_types.len()), (Some("default"), 0));
    assert_mentions(&failure.message, &["subnet-2", "no free addresses"]);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_reservation_launches_and_is_labelled() {
    for (kind, type_name, interruptible) in [
        ("open: false", "default", "false"),
        ("capacityBlock: true", "capacity-block", "false"),
        ("interruptible: true", "default", "true"),
    ] {
        let rig = Rig::new(&format!(
            "capacityReservations: [{{id: cr-1, instanceType: m5.large, zone: us-east-1b, count: 2, {kind}}}]"
        ));
        let class =
            rig.ready("capacityReservationSelectorTerms: [{id: cr-1}, {id: cr-0123456789abcdef0}]").await;
        let wanted = LaunchRequest { count: 3, ..request(&class, Reserved, &[]) };
        assert_eq!((wanted.options.len(), wanted.options[0].offering.remaining), (1, Some(2)));
        assert!(wanted.options[0].offering.price < Price::from_dollars(0.000_001));

        let outcome = rig.launch(&class, &wanted).await;
        assert_eq!(outcome.instances.len(), 2, "{kind}: {:?}", outcome.failures);
        assert_eq!(outcome.failures[0].scope().unwrap().offering_labels[RESERVATION], "cr-1");
        let listed = rig.provider.get(&outcome.instances[0].id).await.unwrap().unwrap();
        assert_eq!(listed.labels, outcome.instances[0].labels);
        assert_eq!(listed.labels["karpenter.k8s.aws/capacity-reservation-type"], type_name);
        assert_eq!(listed.labels["karpenter.k8s.aws/capacity-reservation-interruptible"], interruptible);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_reservation_is_used_by_accident_only_with_the_gate_off() {
    for gate in [true, false] {
        let world = world(
            "capacityReservations: [{id: cr-1, instanceType: m5.large, zone: us-east-1a, count: 1,
              open: true}]",
        );
        let rig = Rig::with(world, Profile::Instant, |options| options.reserved_capacity = gate);
        let class = rig.ready("{}").await;
        let mut wanted = m5_large(&class);
        wanted.options.truncate(1);
        let instance = rig.launch_one(&class, &wanted).await;
        assert_eq!(rig.record(&instance).capacity_reservation_id.is_none(), gate);
        assert_eq!(rig.provider.list().await.unwrap()[0].labels[labels::CAPACITY_TYPE], "on-demand");
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_are_spread_by_ec2_unless_the_claim_names_some() {
    let rig = Rig::new(
        "{placementGroups: [{name: racks, strategy: partition, partitions: 3}], timing: {consistency: 5s}}",
    );
    sleep(Duration::from_secs(5)).await;
    let class = rig.ready("placementGroupSelector: {name: racks}").await;
    let mut wanted = LaunchRequest { count: 3, ..m5_large(&class) };
    let outcome = settle(&*rig.provider, &rig.attempt(&class, &wanted).await).await;
    let partitions: BTreeSet<_> =
        outcome.instances.iter().map(|instance| &*instance.labels[PARTITION]).collect();
    assert_eq!(partitions, ["1", "2", "3"].into());
    assert_eq!(rig.calls("CreateFleet"), 1);

    wanted.options.retain(|option| option.offering.labels[PARTITION] == "2");
    let instance = rig.launch_one(&class, &LaunchRequest { count: 1, ..wanted }).await;
    assert_eq!(rig.template_of(&instance)["Placement"]["PartitionNumber"], "2");
    assert_eq!((&*instance.labels[PARTITION], rig.provider.drift(&class, &instance)), ("2", None));
}

#[tokio::test(start_paused = true)]
async fn templates_are_shared_kept_while_needed_and_swept_when_idle() {
    let rig = Rig::new("{}");
    let resolved = rig.ready("{}").await;
    assert_eq!(rig.cloud.launch_templates().len(), 0, "the dry run's template is deleted");
    let (before, wanted) = (rig.calls("CreateLaunchTemplate"), m5_large(&resolved));
    let attempts = join_all((0..10).map(|_| rig.attempt(&resolved, &wanted))).await;
    assert_eq!(rig.calls("CreateLaunchTemplate") - before, 1);
    let foreign =
        json!({"LaunchTemplateName": "users-own", "LaunchTemplateData": {"InstanceType": "m5.large"}});
    rig.cloud.call(Service::Ec2, "CreateLaunchTemplate", foreign).unwrap();

    let (successor, classes) = (rig.restarted(), [class("{}")]);
    for (minutes, unsettled, left) in [(0, &[][..], 2), (16, &attempts[..1], 2), (0, &[][..], 1)] {
        sleep(Duration::from_mins(minutes)).await;
        successor.sweep(&classes, unsettled).await.unwrap();
        assert_eq!(rig.cloud.launch_templates().len(), left);
    }
    // The first provider still believes in its template.
    assert_eq!(rig.launch(&resolved, &wanted).await.failures[0].reason, "LaunchTemplateNotFound");
    rig.launch_one(&resolved, &wanted).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_lone_launches_follow_the_bucket_and_are_not_throttled() {
    let world = world("{catalog: [m5.large], zones: [us-east-1a], quotas: {onDemand: {standard: 4000}}}");
    let rig = Rig::with(world, Profile::Aws, |options| options.disable_dry_run = true);
    let class = rig.ready("{}").await;
    sleep(Duration::from_mins(1)).await;
    let (template, start) = (rig.attempt(&class, &m5_large(&class)).await, Instant::now());
    let launcher = async |worker: usize| {
        for round in 0..40 {
            let token = tenon_provider_api::LaunchToken(format!("{worker}-{round}").into());
            let outcome = rig.provider.launch(&LaunchAttempt { token, ..template.clone() }).await.unwrap();
            assert_eq!(outcome.instances.len(), 1, "{:?}", outcome.failures);
        }
    };
    join_all((0..25).map(launcher)).await;
    // A burst of 50, and then five a second.
    assert!((190..193).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    assert_eq!((rig.calls("CreateFleet"), rig.cloud.live_instances().len()), (1000, 1000));
}
