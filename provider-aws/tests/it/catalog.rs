use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tenon_provider_api::CapacityType::{OnDemand, Spot};
use tenon_provider_api::resources::MIB;
use tenon_provider_api::{CloudProvider, Price, ResolvedClass};
use tenon_provider_fake::Profile;
use tokio::time::{Instant, sleep};

use crate::rig::{Rig, class, ready, request, world, yaml};

#[tokio::test(start_paused = true)]
async fn allocatable_follows_the_family_and_the_kubelet() {
    let rig = Rig::new(
        "{catalog: [m5.large, m6g.4xlarge, i3.large, inf2.xlarge, g5.12xlarge], instanceTypes: [
            {name: g4ad.xlarge, vcpus: 4, memoryMiB: 16384, price: 1, gpu: {manufacturer: AMD, count: 1}},
            {name: dl1.24xlarge, vcpus: 96, memoryMiB: 786432, price: 9, gpu: {manufacturer: Habana,
              count: 8}}]}",
    );
    let bottlerocket = "amiSelectorTerms: [{alias: bottlerocket@latest}]";
    let reservations = "kubelet: {kubeReserved: {cpu: 200m}, systemReserved: {memory: 1Gi},
        evictionHard: {memory.available: 100%, nodefs.available: 5%}}";
    for (patch, name, wanted) in [
        (
            "{}",
            "m5.large",
            "{cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi,
              vpc.amazonaws.com/pod-eni: '9'}",
        ),
        ("{}", "m6g.4xlarge", "{cpu: 15890m, memory: 57632Mi, pods: '234'}"),
        ("{}", "inf2.xlarge", "{aws.amazon.com/neuron: '1', aws.amazon.com/neuroncore: '2'}"),
        ("{}", "g4ad.xlarge", "{amd.com/gpu: '1', nvidia.com/gpu: null}"),
        ("{}", "dl1.24xlarge", "{habana.ai/gaudi: '8'}"),
        ("{}", "g5.12xlarge", "{nvidia.com/gpu: '4', vpc.amazonaws.com/efa: '1'}"),
        ("kubelet: {maxPods: 110}", "m5.large", "{memory: 6903Mi, pods: '110'}"),
        ("kubelet: {podsPerCore: 4, reservedSystemCPUs: '0'}", "m5.large", "{cpu: '1', pods: '8'}"),
        (reservations, "m5.large", "{cpu: 1800m, memory: 5979Mi, ephemeral-storage: 18Gi}"),
        ("kubelet: {systemReserved: {memory: 9Ei}}", "m5.large", "{memory: '0'}"),
        (
            &format!("{{{bottlerocket}, kubelet: {{maxPods: 110, podsPerCore: 4}}}}"),
            "m5.large",
            "{memory: 6012Mi, pods: '110'}",
        ),
        (
            "amiSelectorTerms: [{alias: windows2022@latest}]",
            "m5.large",
            "{pods: '110', ephemeral-storage: 44Gi, vpc.amazonaws.com/PrivateIPv4Address: '9'}",
        ),
        ("instanceStorePolicy: RAID0", "i3.large", "{ephemeral-storage: '426426258176'}"),
        ("instanceStorePolicy: RAID0", "m5.large", "{ephemeral-storage: 17Gi}"),
        (
            "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 50Gi}},
              {deviceName: /dev/xvdb, rootVolume: true, ebs: {volumeSize: 100Gi}}]",
            "m5.large",
            "{ephemeral-storage: 89Gi}",
        ),
        (
            "blockDeviceMappings: [{deviceName: /dev/xvdz, ebs: {volumeSize: 50Gi}}, {rootVolume: true}]",
            "m5.large",
            "{ephemeral-storage: 17Gi}",
        ),
    ] {
        let allocatable = json!(rig.ready(patch).await.instance_type(name).unwrap().allocatable);
        for (resource, amount) in yaml(wanted).as_object().unwrap() {
            assert_eq!(&allocatable[resource], amount, "{resource} of {name} with {patch}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn settings_change_the_estimate() {
    let rig = Rig::with(world("{}"), Profile::Instant, |options| {
        options.reserved_enis = 1;
        options.vm_memory_overhead_percent = 0.05;
    });
    let class = rig.ready("{}").await;
    let allocatable = &class.instance_type("m5.large").unwrap().allocatable;
    assert_eq!((allocatable.get("pods"), allocatable.get("memory") / MIB), (20, 8192 - 410 - 574 - 100));
}

#[tokio::test(start_paused = true)]
async fn labels_have_karpenters_values() {
    let rig = Rig::new(
        "catalog: [g5.xlarge, inf2.xlarge, m7i-flex.large, u-6tb1.56xlarge, m5.metal, t2.large,
          c6in.32xlarge]",
    );
    let class = rig.ready("{}").await;
    let labels = |name: &str| {
        let labels = class.instance_type(name).unwrap().labels.iter();
        json!(
            labels
                .map(|(key, value)| (key.trim_start_matches("karpenter.k8s.aws/instance-"), value))
                .collect::<BTreeMap<_, _>>()
        )
    };
    let g5 = "{node.kubernetes.io/instance-type: g5.xlarge, kubernetes.io/arch: amd64,
        kubernetes.io/os: linux,
        topology.kubernetes.io/region: us-east-1, category: g, family: g5, generation: '5', size: xlarge,
          cpu: '4',
        cpu-manufacturer: amd, cpu-sustained-clock-speed-mhz: '3300', memory: '16384', local-nvme: '250',
          ebs-bandwidth: '3500',
        network-bandwidth: '2500', gpu-name: a10g, gpu-manufacturer: nvidia, gpu-count: '1',
          gpu-memory: '22888',
        hypervisor: nitro, encryption-in-transit-supported: 'true', capability-flex: 'false'}";
    assert_eq!(labels("g5.xlarge"), yaml(g5));
    for (name, wanted) in [
        (
            "inf2.xlarge",
            "{category: inf, accelerator-name: inferentia2, accelerator-manufacturer: aws,
              accelerator-count: '1'}",
        ),
        ("m7i-flex.large", "{family: m7i-flex, generation: '7', capability-flex: 'true'}"),
        ("u-6tb1.56xlarge", "{category: u, generation: '1'}"),
        ("m5.metal", "{hypervisor: '', size: metal}"),
        ("t2.large", "{network-bandwidth: null, ebs-bandwidth: null}"),
        ("c6in.32xlarge", "{network-bandwidth: '200000'}"),
    ] {
        for (key, value) in yaml(wanted).as_object().unwrap() {
            assert_eq!(&labels(name)[key], value, "{key} of {name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn types_that_a_class_cannot_launch_say_why() {
    let rig = Rig::new(
        "{catalog: [m4.large, m5.large, m6g.large],
          instanceTypes: [{name: a1.large, vcpus: 2, memoryMiB: 4096, price: 1, architecture: arm64}]}",
    );
    for (patch, name, why) in [
        ("{}", "a1.large", "AL2023"),
        ("connectionTracking: {udpTimeout: 40}", "m4.large", "Nitro"),
        ("cpuOptions: {nestedVirtualization: enabled}", "m5.large", "nested"),
        ("enclaveOptions: {enabled: true}", "m5.large", "enclaves"),
        (
            "networkInterfaces: [{networkCardIndex: 1, deviceIndex: 0, interfaceType: interface}]",
            "m5.large",
            "interfaces",
        ),
    ] {
        let class = rig.ready(patch).await;
        let offerings = &class.instance_type(name).unwrap().offerings;
        assert!(
            offerings.iter().all(|offering| offering.unavailable.as_ref().unwrap().contains(why)),
            "{patch}"
        );
    }
    assert!(
        rig.ready("amiSelectorTerms: [{alias: windows2019@latest}]")
            .await
            .instance_type("m6g.large")
            .is_none()
    );
}

fn prices(class: &ResolvedClass) -> [Price; 2] {
    [OnDemand, Spot]
        .map(|capacity_type| request(class, capacity_type, &["m5.large"]).options[0].offering.price)
}

const PRICED: &str = "prices: [{instanceType: m5.large, perHour: 0.5},
    {instanceType: m5.large, capacityType: spot, perHour: 0.2}]";

#[tokio::test(start_paused = true)]
async fn estimates_stand_in_until_prices_can_be_read_and_live_ones_outlast_a_failure() {
    let rig = Rig::new(PRICED);
    let break_prices = || {
        rig.inject("{match: {service: pricing}, error: AccessDeniedException}");
        rig.inject("{match: {action: DescribeSpotPriceHistory}, error: InternalError}");
    };
    let prices_after = async |minutes| {
        sleep(Duration::from_mins(minutes)).await;
        rig.ready("{}").await;
        sleep(Duration::from_secs(10)).await;
        prices(&rig.ready("{}").await)
    };
    break_prices();
    let resolution = rig.resolve(&class("{}")).await;
    assert_eq!(resolution.notices.iter().filter(|notice| notice.reason == "PricesEstimated").count(), 2);
    assert_eq!(prices(&ready(resolution)), [0.096; 2].map(Price::from_dollars));
    rig.provider.check().await.unwrap();

    rig.cloud.clear_faults();
    assert_eq!(prices_after(5).await, [0.5, 0.2].map(Price::from_dollars));
    break_prices();
    assert_eq!(prices_after(13 * 60).await, [0.5, 0.2].map(Price::from_dollars));
}

#[tokio::test(start_paused = true)]
async fn a_pricing_api_that_hangs_delays_planning_once() {
    let rig = Rig::new(PRICED);
    rig.inject("{match: {service: pricing}, connection: hang}");
    let start = Instant::now();
    for _ in 0..3 {
        assert_eq!(prices(&rig.ready("{}").await), [0.096, 0.2].map(Price::from_dollars));
    }
    assert!(start.elapsed() <= Duration::from_secs(21), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
#[ignore = "needs KARPENTER_CORPUS"]
async fn upstream_allocatable_is_ours_for_the_whole_catalogue() {
    let corpus = std::env::var_os("KARPENTER_CORPUS").expect("KARPENTER_CORPUS is not set");
    let table =
        std::fs::read_to_string(std::path::Path::new(&corpus).join("ec2-cmr-allocatable.csv")).unwrap();
    let zones = "[us-east-1a, us-east-1b, us-east-1c, us-east-1d, us-east-1e, us-east-1f]";
    let class = Rig::new(&format!("{{catalog: null, zones: {zones}}}")).ready("{}").await;
    let mut compared = 0;
    for row in table.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()) {
        let Some(instance_type) = class.instance_type(row[0]) else { continue };
        let amount = |name| instance_type.allocatable.get(name);
        assert_eq!(
            [amount("cpu"), amount("memory") / MIB, amount("pods")].map(|n| n.to_string()),
            row[2..],
            "{}",
            row[0]
        );
        compared += 1;
    }
    eprintln!("compared {compared} of {} types", table.lines().count() - 1);
    assert!(compared > 650);
}
