//! Each kind of fault, its window and count, and the refusal of faults that make no sense.

use std::time::Duration;

use serde_json::json;
use tenon_provider_fake::{ConnectionDropped, Fault, InstanceState, Terminator, fault::Phase};
use tokio::time::{Instant, timeout};

use crate::support::{Aws, fleet, wait};

const RUN: &str = "RunInstances ImageId=ami-1 MinCount=1 MaxCount=1";

#[tokio::test(start_paused = true)]
async fn a_fault_keeps_to_its_window_its_count_and_its_odds() {
    let aws = Aws::small("");
    aws.inject("{match: {action: DescribeVpcs}, error: Unavailable, after: 10s, for: 1m}");
    aws.inject("{match: {action: 'DescribeSub*'}, error: InternalError, times: 2}");
    aws.inject("{match: {action: DescribeRegions}, error: InternalError, probability: 0.25}");
    aws.inject("{match: {service: iam}, error: Throttling}");
    let mut statuses = Vec::new();
    for seconds in [9, 1, 59, 1] {
        wait(seconds).await;
        statuses.push((aws.call("DescribeVpcs").await.status, aws.call("DescribeSubnets").await.status));
    }
    assert_eq!(statuses, [(200, 500), (503, 500), (503, 200), (200, 200)]);
    for _ in 0..1000 {
        aws.call("DescribeRegions").await;
    }
    let records: Vec<_> = aws.cloud.faults().into_iter().map(|status| (status.phase, status.hits)).collect();
    assert!((210..290).contains(&records[2].1), "{records:?}");
    assert_eq!(
        [records[0], records[1], records[3]],
        [(Phase::Over, 2), (Phase::Over, 2), (Phase::Active, 0)]
    );
}

#[tokio::test(start_paused = true)]
async fn latency_has_the_stated_median_and_tail() {
    let aws = Aws::small("");
    aws.inject("latency: {median: 200ms, p99: 3s}");
    let mut delays = Vec::new();
    for _ in 0..4000 {
        let start = Instant::now();
        aws.call("DescribeRegions").await;
        delays.push(start.elapsed().as_millis());
    }
    delays.sort_unstable();
    assert!(
        (180..220).contains(&delays[2000]) && (2400..3700).contains(&delays[3960]),
        "{} {}",
        delays[2000],
        delays[3960]
    );
}

#[tokio::test]
async fn a_capacity_error_hits_its_pools_once_per_call_and_no_other_call() {
    let aws = Aws::small("").with_template("").await;
    aws.inject(
        "{match: {instanceType: 'm1.s*', capacityType: spot}, error: InsufficientInstanceCapacity, times: 1}",
    );
    aws.call("DescribeInstances").await.ok();
    aws.call(&fleet(1, "on-demand", "small/c", "")).await.ok();
    let reply = aws.call(&fleet(1, "spot", "small/a small/b big/a", "")).await.ok();
    assert_eq!(reply.all("errorCode"), ["InsufficientInstanceCapacity"; 2]);
    aws.call(&fleet(1, "spot", "small/b big/a", "")).await.ok();
    assert_eq!(aws.placed(), ["big/a", "small/b", "small/c"]);

    aws.inject("{match: {zone: us-east-1a}, error: RequestLimitExceeded}");
    assert_eq!(
        aws.call(&fleet(1, "spot", "small/a small/b", "")).await.error(),
        (503, "RequestLimitExceeded")
    );
    aws.call(&fleet(1, "spot", "small/b", "")).await.ok();
}

#[tokio::test(start_paused = true)]
async fn limits_count_what_exists() {
    let aws = Aws::small("").with_template("").await;
    aws.inject("{match: {zone: us-east-1a}, capacity: 2}");
    aws.inject("{match: {capacityType: spot}, quota: 6}");
    assert_eq!(
        aws.call(&fleet(3, "spot", "small/a", "")).await.all("errorCode"),
        ["InsufficientInstanceCapacity"]
    );
    assert_eq!(
        aws.call(&fleet(3, "spot", "small/b", "")).await.all("errorCode"),
        ["MaxSpotInstanceCountExceeded"]
    );
    assert_eq!(aws.placed(), ["small/a", "small/a", "small/b"]);

    aws.inject("throttle: {burst: 1, perSecond: 0.5}");
    aws.call("GetCallerIdentity").await.ok();
    assert_eq!(aws.call("GetCallerIdentity").await.error(), (400, "Throttling"));
    wait(2).await;
    aws.call("GetCallerIdentity").await.ok();
}

#[tokio::test]
async fn an_error_takes_each_protocols_form() {
    let aws = Aws::small("");
    aws.inject("{error: ServiceUnavailable, message: 'a <b> & c'}");
    let ec2 = aws.call("DescribeVpcs").await;
    assert!(
        ec2.body.contains(
            "<Response><Errors><Error><Code>ServiceUnavailable</Code><Message>a &lt;b&gt; &amp; c<"
        )
    );
    assert_eq!((ec2.status, ec2.all("RequestID").len()), (503, 1));
    assert_eq!(aws.call("GetCallerIdentity").await.one("Type"), "Receiver");
    assert_eq!(aws.json("AmazonSSM.GetParameter", json!({})).await.json()["__type"], "ServiceUnavailable");
    assert_eq!(
        aws.json("AmazonSQS.ListQueues", json!({})).await.headers["x-amzn-query-error"],
        "ServiceUnavailable;Receiver"
    );
    assert_eq!(aws.get("/clusters/tenon").await.headers["x-amzn-errortype"], "ServiceUnavailable");
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_has_no_effect_and_a_broken_reply_does() {
    for (fault, status, seconds, launched) in [
        ("connection: drop", Err(ConnectionDropped), 0, 0),
        ("{connection: hang, for: 1m}", Err(ConnectionDropped), 60, 0),
        ("reply: lose", Err(ConnectionDropped), 0, 1),
        ("reply: fail", Ok(500), 0, 1),
        ("reply: {delay: 5s}", Ok(200), 5, 1),
        ("{reply: hold, for: 1m, times: 1}", Ok(200), 60, 1),
    ] {
        let (aws, start) = (Aws::small(""), Instant::now());
        let id = aws.inject(fault);
        assert_eq!(aws.try_call(RUN).await.map(|reply| reply.status), status, "{fault}");
        assert_eq!((start.elapsed().as_secs(), aws.placed().len()), (seconds, launched), "{fault}");
        let entry = &aws.cloud.calls()[0];
        assert_eq!((&entry.faults[..], entry.instances.len()), (&[id][..], launched), "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_reply_leaves_a_gap_that_a_test_can_wait_for() {
    let aws = Aws::small("");
    let id = aws.inject("{match: {action: RunInstances}, reply: hold, times: 1}");
    assert_eq!(aws.call(&format!("{RUN} DryRun=true")).await.status, 412);
    let mut held = Box::pin(aws.call(RUN));
    tokio::select! {
        () = aws.cloud.fault_hit(id) => assert_eq!(aws.placed().len(), 1),
        _ = &mut held => panic!("the reply came"),
    }
    assert!(timeout(Duration::from_secs(3600), &mut held).await.is_err());
    aws.cloud.remove_fault(id);
    held.await.ok();
}

#[tokio::test(start_paused = true)]
async fn an_outage_breaks_its_own_zone_only() {
    let aws = Aws::small("").with_template("").await;
    let (down, up) =
        (aws.run(1, "SubnetId=subnet-a").await.remove(0), aws.run(1, "SubnetId=subnet-b").await.remove(0));
    aws.inject("{match: {zone: us-east-1a}, outage: true, for: 1m}");
    let describe = async |ids: &str| aws.call(&format!("DescribeInstances {ids}")).await.status;
    let impaired = async || {
        aws.call("DescribeInstanceStatus Filter.1.Name=system-status.status Filter.1.Value.1=impaired").await
    };
    assert_eq!(
        [
            describe("").await,
            describe(&format!("InstanceId.1={down}")).await,
            describe(&format!("InstanceId.1={up}")).await
        ],
        [500, 500, 200]
    );
    assert_eq!(
        aws.call(&fleet(1, "spot", "small/a", "")).await.one("errorCode"),
        "InsufficientInstanceCapacity"
    );
    assert_eq!(impaired().await.all("instanceId"), [&down]);
    assert_eq!(
        aws.get("/managedresources/cluster%2Ftenon").await.json()["zonalShifts"][0]["awayFrom"],
        "use1-az6"
    );
    wait(60).await;
    assert_eq!((describe("").await, impaired().await.all("instanceId").len()), (200, 0));
}

#[tokio::test(start_paused = true)]
async fn instances_die_stick_and_lag() {
    let aws = Aws::small("");
    aws.inject("{instance: diesAfterLaunch, times: 1}");
    let stuck = aws.inject("{match: {zone: us-east-1b}, instance: stuckInShutdown}");
    let (dead, doomed) =
        (aws.run(1, "SubnetId=subnet-a").await.remove(0), aws.run(1, "SubnetId=subnet-b").await.remove(0));
    aws.call(&format!("TerminateInstances InstanceId.1={doomed}")).await.ok();
    wait(600).await;
    assert!(
        aws.call(&format!("DescribeInstances InstanceId.1={dead}"))
            .await
            .body
            .contains("<code>Client.InternalError<")
    );
    let ends =
        || aws.cloud.instances().iter().map(|it| (it.state, it.terminated_by.unwrap())).collect::<Vec<_>>();
    assert_eq!(
        ends(),
        [(InstanceState::Terminated, Terminator::Cloud), (InstanceState::ShuttingDown, Terminator::Client)]
    );
    aws.cloud.remove_fault(stuck);
    assert_eq!(ends()[1].0, InstanceState::Terminated);

    aws.inject("lag: 30s");
    let tag = format!("CreateTags ResourceId.1={} Tag.1.Key=k", aws.run(1, "").await[0]);
    aws.call("CreateInstanceProfile InstanceProfileName=new").await.ok();
    let with_profile = format!("{RUN} IamInstanceProfile.Name=new DryRun=true");
    assert_eq!(
        (aws.call(&tag).await.error().1, aws.call(&with_profile).await.status),
        ("InvalidInstanceID.NotFound", 400)
    );
    wait(30).await;
    assert_eq!((aws.call(&tag).await.status, aws.call(&with_profile).await.status), (200, 412));
}

#[tokio::test]
async fn a_price_change_shows_in_the_history_and_moves_fleets() {
    let aws = Aws::small("prices: [{capacityType: spot, perHour: 0.02}]").with_template("").await;
    aws.inject("{match: {zone: us-east-1a}, priceFactor: 3}");
    let history = aws.call("DescribeSpotPriceHistory InstanceType.1=m1.big").await;
    assert_eq!(history.all("spotPrice"), ["0.060000", "0.020000"]);
    aws.call(&fleet(1, "spot", "small/a big/b", "")).await.ok();
    assert_eq!((aws.placed(), aws.cloud.cost_per_hour()), (vec!["big/b".into()], 0.02));
}

#[test]
fn a_fault_that_makes_no_sense_is_refused_with_its_cause() {
    let aws = Aws::small("");
    for (fault, cause) in [
        ("eror: Throttling", "eror"),
        ("{match: {zones: x}, error: Throttling}", "zones"),
        ("{match: {action: CreateFleets}, error: Throttling}", "did you mean `CreateFleet`"),
        ("{match: {service: sts, action: CreateFleet}, error: Throttling}", "sts has no action"),
        ("{match: {service: s3}, error: Throttling}", "s3"),
        ("error: InsuficientInstanceCapacity", "did you mean `InsufficientInstanceCapacity`"),
        ("{match: {zone: us-east-1z}, error: Throttling}", "no zone matches"),
        ("{match: {instanceType: m1.smal}, error: Throttling}", "did you mean `m1.small`"),
        ("{match: {host: 'sts.*'}, error: Throttling}", "`host` means nothing"),
        ("{match: {zone: us-east-1a}, dns: timeout}", "`zone` means nothing"),
        ("{match: {service: sts, zone: us-east-1a}, latency: 1s}", "EC2"),
        ("{match: {action: DescribeSubnets}, capacity: 1}", "launch"),
        ("dns: slow", "nxdomain"),
        ("latency: 300", "300ms"),
        ("latency: {median: 3s, p99: 1s}", "median"),
        ("{latency: 1s, error: Throttling}", "two effects"),
        ("{latency: 1s, probability: 50}", "probability"),
        ("{latency: 1s, for: soon}", "soon"),
        ("{match: {service: ec2}}", "needs an effect"),
        ("instance: {allocatable: {memory: lots}}", "lots"),
        ("", "found 0"),
    ] {
        let refusal = fault.parse().and_then(|fault| aws.cloud.inject(fault)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{fault}: {refusal}");
    }
}

#[test]
fn the_documented_faults_parse_and_print_back() {
    let page = include_str!("../../../docs/faults.md");
    let blocks = page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let faults: Vec<Fault> = blocks.flat_map(|block| Fault::parse_all(block).unwrap()).collect();
    assert!(faults.len() > 20);
    let aws = Aws::of(tenon_provider_fake::FakeCloud::builder());
    for fault in faults {
        assert_eq!(fault.to_string().parse::<Fault>().unwrap(), fault);
        aws.cloud.inject(fault).unwrap();
    }
}
