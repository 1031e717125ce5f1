//! SQS, and the events that reach it.

use serde_json::{Value, json};
use tenon_provider_fake::{InstanceState, Terminator};
use tokio::time::Instant;

use crate::support::{Aws, wait};

const URL: &str = "http://127.0.0.1/123456789012/tenon";

async fn sqs(aws: &Aws, action: &str, mut parameters: Value) -> Value {
    parameters["QueueUrl"] = URL.into();
    aws.json(&format!("AmazonSQS.{action}"), parameters).await.ok().json()
}

async fn receive(aws: &Aws) -> Vec<Value> {
    let reply = sqs(aws, "ReceiveMessage", json!({"MaxNumberOfMessages": 10, "WaitTimeSeconds": 20})).await;
    reply["Messages"].as_array().cloned().unwrap_or_default()
}

async fn delete(aws: &Aws, message: &Value) {
    sqs(aws, "DeleteMessage", json!({"ReceiptHandle": message["ReceiptHandle"]})).await;
}

#[tokio::test(start_paused = true)]
async fn a_message_comes_back_until_its_latest_receipt_deletes_it() {
    let (aws, start) = (Aws::small(""), Instant::now());
    let send = async {
        wait(3).await;
        sqs(&aws, "SendMessage", json!({"MessageBody": "hello"})).await
    };
    let (first, sent) = tokio::join!(receive(&aws), send);
    assert_eq!(
        (start.elapsed().as_secs(), &sent["MD5OfMessageBody"]),
        (3, &json!("5d41402abc4b2a76b9719d911017c592"))
    );
    assert!(receive(&aws).await.is_empty());
    let second = receive(&aws).await;
    assert_eq!(start.elapsed().as_secs(), 33);

    delete(&aws, &first[0]).await;
    aws.inject("{quirk: duplicateMessage, times: 1}");
    delete(&aws, &second[0]).await;
    wait(30).await;
    delete(&aws, &receive(&aws).await[0]).await;
    wait(30).await;
    assert!(receive(&aws).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn events_warn_first_and_then_take_the_instance() {
    let aws = Aws::small("");
    let (on_demand, spot) =
        (aws.run(1, "").await.remove(0), aws.run(1, "InstanceMarketOptions.MarketType=spot").await.remove(0));
    sqs(&aws, "PurgeQueue", json!({})).await;
    aws.inject("event: rebalance");
    aws.inject("event: spotInterruption");
    aws.inject("{match: {capacityType: on-demand}, event: scheduledMaintenance, notice: 10m}");
    let bodies = receive(&aws)
        .await
        .into_iter()
        .map(|message| serde_json::from_str(message["Body"].as_str().unwrap()).unwrap());
    let [rebalance, warning, health]: [Value; 3] = bodies.collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(rebalance["detail-type"], "EC2 Instance Rebalance Recommendation");
    assert_eq!(warning["detail"], json!({"instance-id": spot, "instance-action": "terminate"}));
    assert_eq!(warning["resources"], json!([format!("arn:aws:ec2:us-east-1:123456789012:instance/{spot}")]));
    assert_eq!(
        (&health["source"], &health["detail"]["affectedEntities"][0]["entityValue"]),
        (&json!("aws.health"), &json!(on_demand))
    );
    assert_eq!(
        aws.call("DescribeInstanceStatus Filter.1.Name=event.code Filter.1.Value.1=instance-stop")
            .await
            .all("instanceId"),
        [&on_demand]
    );

    let newcomer = aws.run(1, "InstanceMarketOptions.MarketType=spot").await.remove(0);
    wait(119).await;
    assert_eq!(aws.placed().len(), 3);
    wait(481).await;
    let ends: Vec<_> =
        aws.cloud.instances().into_iter().map(|it| (it.id, it.state, it.terminated_by)).collect();
    let reclaimed = (spot, InstanceState::Terminated, Some(Terminator::Interruption));
    assert_eq!(
        ends,
        [(on_demand, InstanceState::Stopped, None), reclaimed, (newcomer, InstanceState::Running, None)]
    );
}
