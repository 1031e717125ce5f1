//! What holds for any sequence of calls.

use std::{collections::BTreeSet, time::SystemTime};

use proptest::{prelude::*, test_runner::RngSeed};
use tenon_provider_fake::{FakeCloud, Instance, InstanceState, Service};

use crate::support::{Aws, SMALL, fleet, wait};

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

fn in_virtual_time<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(test)
}

/// Plays steps under a mix of faults and gives every reply. Limits must hold after each, and in the end
/// all that was taken must be back.
async fn play(seed: u64, steps: &[(u8, u32)]) -> Vec<String> {
    let limits = "pools: [{zone: us-east-1a, capacity: 6}]\nquotas: {spot: {standard: 20}}\ntiming: {running: 2s, shutdown: 3s}";
    let builder = FakeCloud::builder()
        .world(format!("{SMALL}{limits}").parse().unwrap())
        .seed(seed)
        .epoch(SystemTime::UNIX_EPOCH);
    let aws = Aws::of(builder).with_template("").await;
    aws.inject("{error: InsufficientInstanceCapacity, probability: 0.2}");
    aws.inject("{latency: {median: 300ms, p99: 3s}}");
    aws.inject("{reply: lose, probability: 0.2}");
    aws.inject("{instance: diesAfterLaunch, probability: 0.1}");
    aws.inject("{event: spotInterruption, notice: 5s, probability: 0.2, for: 1h}");
    let mut replies = Vec::new();
    for &(kind, number) in steps {
        let instances = aws.cloud.instances();
        let id = instances
            .get(number as usize * 7 % instances.len().max(1))
            .map_or("i-00000000", |instance| &instance.id);
        let all_or_nothing =
            format!("OnDemandOptions.SingleInstanceType=true OnDemandOptions.MinTargetCapacity={number}");
        let call = match kind {
            0 => fleet(number, "spot", "small/a big/a small/c", "SpotOptions.AllocationStrategy=diversified"),
            1 => fleet(number, "on-demand", "small/a big/a small/c", &all_or_nothing),
            2 => format!("RunInstances ImageId=ami-1 MinCount={number} MaxCount={number} SubnetId=subnet-a"),
            3 => format!("StopInstances InstanceId.1={id}"),
            4 => format!("StartInstances InstanceId.1={id}"),
            _ => format!("TerminateInstances InstanceId.1={id}"),
        };
        replies.push(format!("{:?}", aws.try_call(&call).await));

        let existing: Vec<Instance> = aws.cloud.live_instances();
        let up = || existing.iter().filter(|instance| instance.state != InstanceState::Stopped);
        assert!(up().filter(|instance| instance.zone == "us-east-1a").count() <= 6);
        assert!(
            up().filter(|instance| instance.capacity_type.name() == "spot")
                .map(|instance| instance.vcpus)
                .sum::<u32>()
                <= 20
        );
        assert_eq!(
            existing.iter().map(|instance| instance.private_ip).collect::<BTreeSet<_>>().len(),
            existing.len()
        );
    }
    aws.cloud.clear_faults();
    for instance in aws.cloud.live_instances() {
        aws.call(&format!("TerminateInstances InstanceId.1={}", instance.id)).await.ok();
    }
    wait(5).await;
    aws.call(&fleet(20, "on-demand", "small/a small/c", "")).await.ok();
    assert_eq!(aws.placed().len(), 6 + 11);
    replies
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn limits_hold_nothing_leaks_and_a_seed_replays(seed: u64, steps in prop::collection::vec((0..7u8, 1..9u32), 1..40)) {
        prop_assert_eq!(in_virtual_time(play(seed, &steps)), in_virtual_time(play(seed, &steps)));
    }
}

/// Parameter names that operations look at, and values that they may not expect.
const KEYS: &str = "InstanceId.1 InstanceId ResourceId.1 MaxResults NextToken MinCount MaxCount ImageId SubnetId VpcId CidrBlock \
    Filter.1.Name Filter.1.Value.1 Filter.99999999999 Tag.1.Key Tag.1.Value LaunchTemplateName LaunchTemplateData.UserData \
    LaunchTemplateData.é.1 LaunchTemplate.Version LaunchTemplate.LaunchTemplateName InstanceCount InstanceType AvailabilityZone \
    RoleName RoleArn RoleSessionName DurationSeconds GroupName Strategy Attribute ClientToken SourceVersion SetDefaultVersion";
const VALUES: [&str; 14] = [
    "",
    "0",
    "1",
    "-1",
    "4294967295",
    "NaN",
    "nodes",
    "ami-1",
    "m1.small",
    "tag:",
    "10.0.0.0/0",
    "é<&]]>",
    "$Latest",
    "us-east-1a",
];

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn any_parameters_get_well_formed_xml(
        pairs in prop::collection::vec((prop::sample::select(KEYS.split(' ').collect::<Vec<_>>()), prop::sample::select(&VALUES[..])), 0..4),
    ) {
        in_virtual_time(async {
            let aws = Aws::small("").with_template("").await;
            let words: String = pairs.iter().map(|(key, value)| format!(" {key}={value}")).collect();
            for action in [Service::Ec2, Service::Iam, Service::Sts].into_iter().flat_map(Service::actions) {
                let reply = aws.call(&format!("{action}{words}")).await;
                assert!(reply.status < 500, "{action}{words}: {}", reply.body);
                let mut reader = quick_xml::Reader::from_str(&reply.body);
                while reader.read_event().unwrap() != quick_xml::events::Event::Eof {}
            }
        });
    }
}
