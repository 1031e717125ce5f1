//! Client tokens, under both readings of what AWS leaves open.

use crate::support::{Aws, fleet, wait};

async fn reading(setting: &str) -> Aws {
    Aws::small(&format!("clientTokens: {{{setting}}}")).with_template("").await
}

fn launch(count: u32, more: &str) -> String {
    fleet(count, "on-demand", "small/a", &format!("ClientToken=t {more}"))
}

#[tokio::test(start_paused = true)]
async fn a_replay_creates_nothing_until_the_token_is_forgotten() {
    let aws = reading("lifetime: 1h").await;
    let (first, replay) = (aws.call(&launch(2, "")).await, aws.call(&launch(2, "")).await);
    assert_eq!(
        (first.one("fleetId"), first.one("instanceIds")),
        (replay.one("fleetId"), replay.one("instanceIds"))
    );
    assert_eq!(aws.call(&launch(3, "")).await.error(), (400, "IdempotentParameterMismatch"));
    assert_eq!(
        aws.call("DescribeInstances Filter.1.Name=client-token Filter.1.Value.1=t")
            .await
            .all("instanceId")
            .len(),
        2
    );
    wait(3600).await;
    aws.call(&launch(2, "")).await.ok();
    assert_eq!(aws.placed().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn each_open_question_has_both_answers() {
    for on in [false, true] {
        let aws = reading(&format!("retryEmptyFleet: {on}")).await;
        aws.inject("{error: InsufficientInstanceCapacity, times: 1}");
        for _ in 0..3 {
            aws.call(&launch(1, "")).await.ok();
        }
        assert_eq!(aws.placed().len(), usize::from(on));

        let aws = reading(&format!("replayListsInstances: {on}")).await;
        assert_eq!(aws.call(&launch(1, "")).await.all("instanceIds").len(), 1);
        assert_eq!(aws.call(&launch(1, "")).await.all("instanceIds").len(), usize::from(on));

        let aws = Aws::small(&format!("clientTokens: {{failureUsesToken: {on}}}"));
        assert_eq!(aws.call(&launch(1, "")).await.status, 400);
        assert_eq!(aws.with_template("").await.call(&launch(1, "")).await.status, if on { 400 } else { 200 });

        let aws = reading(&format!("dryRunUsesToken: {on}")).await;
        assert_eq!(aws.call(&launch(1, "DryRun=true")).await.status, 412);
        assert_eq!(aws.call(&launch(1, "")).await.status, if on { 400 } else { 200 });

        let aws = reading(&format!("zonal: {on}")).await;
        aws.run(1, "ClientToken=t SubnetId=subnet-a").await;
        let elsewhere = aws
            .call("RunInstances ImageId=ami-1 MinCount=1 MaxCount=1 ClientToken=t SubnetId=subnet-b")
            .await;
        assert_eq!(elsewhere.status, if on { 200 } else { 400 });

        let aws = reading(&format!("refuseAfterTermination: {on}")).await;
        let id = aws.run(1, "ClientToken=t").await.remove(0);
        aws.call(&format!("TerminateInstances InstanceId.1={id}")).await.ok();
        let replay = aws.call("RunInstances ImageId=ami-1 MinCount=1 MaxCount=1 ClientToken=t").await;
        assert!(replay.body.contains(if on { "IdempotentInstanceTerminated" } else { "<name>terminated" }));
    }
}
