use std::time::Duration;

use serde_json::{Value, json};
use tenon_provider_api::CapacityType::{Reserved, Spot};
use tenon_provider_api::Urgency::{Advisory, Drain, Force};
use tenon_provider_api::{CloudProvider, Interruption, LaunchRequest};
use tenon_provider_fake::{Profile, Service};
use tokio::time::{Instant, sleep};

use crate::rig::{Rig, assert_mentions, m5_large, request, world};

fn with_queue(world_patch: &str, queue: &str) -> Rig {
    Rig::with(world(world_patch), Profile::Instant, |options| options.interruption_queue = Some(queue.into()))
}

/// The first news within `seconds`.
async fn news(rig: &Rig, seconds: u64) -> Vec<Interruption> {
    let end = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < end {
        let news = rig.provider.interruptions().await.unwrap();
        if !news.is_empty() {
            return news;
        }
    }
    Vec::new()
}

fn send(rig: &Rig, body: &str) {
    let reply = rig.cloud.call(Service::Sqs, "GetQueueUrl", json!({"QueueName": "tenon"})).unwrap();
    let url = serde_json::from_str::<Value>(&reply).unwrap()["QueueUrl"].take();
    rig.cloud.call(Service::Sqs, "SendMessage", json!({"QueueUrl": url, "MessageBody": body})).unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_event_has_its_reason_and_urgency() {
    for (event, capacity_type, reason, urgency, sold_out) in [
        ("spotInterruption", Spot, "SpotInterrupted", Drain, true),
        ("rebalance", Spot, "SpotRebalanceRecommendation", Advisory, false),
        ("reservationInterruption", Reserved, "CapacityReservationInstanceInterrupted", Drain, true),
        ("scheduledMaintenance", Spot, "InstanceUnhealthy", Drain, false),
        ("stop", Reserved, "InstanceStopping", Drain, false),
        ("terminate", Spot, "InstanceTerminating", Drain, false),
    ] {
        let reservation = "capacityReservations: [{id: cr-1, instanceType: m5.large, zone: us-east-1a,
            count: 1, interruptible: true}]";
        let rig = with_queue(reservation, "tenon");
        let class = rig.ready("capacityReservationSelectorTerms: [{id: cr-1}]").await;
        let instance = rig.launch_one(&class, &request(&class, capacity_type, &["m5.large"])).await;
        assert_eq!(news(&rig, 10).await, [], "a launch is no news");
        rig.inject(&format!("event: {event}"));
        let first = news(&rig, 1).await.remove(0);
        assert_eq!(
            (&*first.instance, &*first.reason, first.urgency, first.sold_out),
            (instance.id.short(), reason, urgency, sold_out)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_comes_again_until_all_its_instances_are_acknowledged() {
    let rig = with_queue("{}", "tenon");
    let entities = [json!({"entityValue": "i-1"}), json!({"entityValue": "i-2"})];
    let detail =
        json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities});
    send(
        &rig,
        &json!({"version": "0", "source": "aws.health", "detail-type": "AWS Health Event", "detail": detail})
            .to_string(),
    );
    for acknowledged in [0, 1, 2] {
        let news = news(&rig, 50).await;
        assert_eq!(news.len(), 2);
        for one in &news[..acknowledged] {
            rig.provider.acknowledge(one).await.unwrap();
        }
    }
    assert_eq!(news(&rig, 50).await, []);
}

#[tokio::test(start_paused = true)]
async fn malformed_and_unknown_messages_are_deleted() {
    let rig = with_queue("{}", "tenon");
    let spot = |version, detail| {
        json!({"version": version, "source": "aws.ec2",
        "detail-type": "EC2 Spot Instance Interruption Warning", "detail": detail})
    };
    for body in [
        "not json".into(),
        "[]".into(),
        spot("1", json!({"instance-id": "i-1"})).to_string(),
        spot("0", json!(null)).to_string(),
    ] {
        send(&rig, &body);
    }
    assert_eq!(news(&rig, 100).await, []);
    assert_mentions(
        &rig.provider.metrics(),
        &["karpenter_interruption_deleted_messages_total 4", "{message_type=\"no_op\"} 3"],
    );
}

#[tokio::test(start_paused = true)]
async fn status_checks_need_no_queue_and_tolerate_two_minutes() {
    // 300 instances are more than one page of statuses holds.
    for (count, event) in [(1, "instanceStatusFailed"), (300, "systemStatusFailed")] {
        let rig = Rig::new("{}");
        let class = rig.ready("{}").await;
        let instances = rig.launch(&class, &LaunchRequest { count, ..m5_large(&class) }).await.instances;
        sleep(Duration::from_secs(1)).await;
        let (id, start) = (instances[0].id.short(), Instant::now());
        rig.inject(&format!("{{match: {{instanceId: {id}}}, event: {event}}}"));
        let news = news(&rig, 300).await;
        assert_eq!((news.len(), &*news[0].instance, news[0].urgency), (1, id, Force));
        assert!((120..=181).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_queue_is_named_and_harms_nothing_else() {
    let rig = with_queue("{}", "absent");
    let class = rig.ready("{}").await;
    rig.launch_one(&class, &m5_large(&class)).await;
    rig.provider.interruptions().await.unwrap();
    assert_mentions(
        &rig.provider.interruptions().await.unwrap_err().message,
        &["INTERRUPTION_QUEUE", "absent"],
    );
    rig.inject("event: scheduledMaintenance");
    sleep(Duration::from_mins(1)).await;
    assert_eq!(rig.provider.interruptions().await.unwrap()[0].urgency, Drain);
    rig.provider.check().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_capacity_block_is_drained_forty_minutes_before_its_end() {
    let rig = Rig::new(
        "capacityReservations: [{id: cr-1, instanceType: m5.large, zone: us-east-1a, count: 2,
          capacityBlock: true, ends: '2027-01-01T01:00:00Z'}]",
    );
    let (selector, start) = ("capacityReservationSelectorTerms: [{id: cr-1}]", Instant::now());
    let class = rig.ready(selector).await;
    let instance = rig.launch_one(&class, &request(&class, Reserved, &[])).await;
    rig.launch_one(&class, &m5_large(&class)).await;
    let news = news(&rig, 3600).await;
    assert_eq!(
        (news.len(), &*news[0].instance, start.elapsed().as_secs() / 60),
        (1, instance.id.short(), 20)
    );

    let resolution = rig.resolve(&crate::rig::class(selector)).await;
    assert_eq!(resolution.status["capacityReservations"][0]["state"], "expiring");
    assert_eq!(request(&resolution.class.unwrap(), Reserved, &[]).options, []);
}

#[tokio::test(start_paused = true)]
async fn acknowledgements_share_a_call() {
    let rig = with_queue("{}", "tenon");
    let class = rig.ready("{}").await;
    rig.launch(&class, &LaunchRequest { count: 10, ..request(&class, Spot, &[]) }).await;
    assert_eq!(news(&rig, 10).await, []);
    rig.inject("event: rebalance");
    let (first, before) = (news(&rig, 1).await, rig.calls("DeleteMessageBatch"));
    futures::future::try_join_all(first.iter().map(|one| rig.provider.acknowledge(one))).await.unwrap();
    assert_eq!((first.len(), rig.calls("DeleteMessageBatch") - before), (10, 1));
    assert_eq!(news(&rig, 50).await, []);
}
