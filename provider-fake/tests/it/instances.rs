//! An instance's life, and how it is described, filtered, paged and tagged.

use base64::{Engine, prelude::BASE64_STANDARD};
use tenon_provider_fake::{FakeCloud, Profile};

use crate::support::{Aws, SMALL, wait};

async fn state(aws: &Aws, id: &str) -> String {
    let reply = aws.call(&format!("DescribeInstances InstanceId.1={id}")).await;
    reply.one(if reply.status == 200 { "name" } else { "Code" }).into()
}

fn tags(pairs: &[&str]) -> String {
    let tag = |(number, pair): (u32, &&str)| {
        let (key, value) = pair.split_once('=').unwrap();
        format!(" TagSpecification.1.Tag.{number}.Key={key} TagSpecification.1.Tag.{number}.Value={value}")
    };
    (1..).zip(pairs).map(tag).fold("TagSpecification.1.ResourceType=instance".into(), |all, tag| all + &tag)
}

#[tokio::test(start_paused = true)]
async fn an_instance_passes_through_every_state_and_is_forgotten() {
    let aws = Aws::of(FakeCloud::builder().world(SMALL.parse().unwrap()).profile(Profile::Aws));
    let id = aws.run(1, "").await.remove(0);
    for (action, seconds, expected) in [
        ("", 0, "InvalidInstanceID.NotFound"),
        ("", 2, "pending"),
        ("", 3, "running"),
        ("StopInstances", 0, "stopping"),
        ("", 45, "stopped"),
        ("StartInstances", 0, "pending"),
        ("TerminateInstances", 10, "shutting-down"),
        ("TerminateInstances", 35, "terminated"),
        ("", 3600, "InvalidInstanceID.NotFound"),
    ] {
        if !action.is_empty() {
            aws.call(&format!("{action} InstanceId.1={id}")).await.ok();
        }
        wait(seconds).await;
        assert_eq!(state(&aws, &id).await, expected);
    }
    assert_eq!((aws.cloud.instances().len(), aws.cloud.cost_per_hour()), (1, 0.0));
}

#[tokio::test]
async fn one_unknown_id_terminates_nothing_but_protection_saves_only_its_zone() {
    let aws = Aws::small("");
    let ids = [
        aws.run(1, "SubnetId=subnet-a DisableApiTermination=true").await.remove(0),
        aws.run(1, "SubnetId=subnet-a").await.remove(0),
        aws.run(1, "SubnetId=subnet-b").await.remove(0),
    ];
    let terminate = async |first: &str| {
        aws.call(&format!(
            "TerminateInstances InstanceId.1={first} InstanceId.2={} InstanceId.3={}",
            ids[1], ids[2]
        ))
        .await
    };
    assert_eq!(terminate("i-00000000").await.error(), (400, "InvalidInstanceID.NotFound"));
    assert_eq!(terminate("i-xyz").await.error(), (400, "InvalidInstanceID.Malformed"));
    assert_eq!(aws.placed().len(), 3);
    assert_eq!(terminate(&ids[0]).await.error(), (400, "OperationNotPermitted"));
    assert_eq!(aws.placed(), ["small/a", "small/a"]);
}

#[tokio::test]
async fn run_instances_gives_what_it_can_or_nothing_and_looks_for_a_zone() {
    let aws = Aws::small("pools: [{zone: us-east-1a, capacity: 3}, {zone: us-east-1b, capacity: 0}]");
    let run = async |more: &str| aws.call(&format!("RunInstances ImageId=ami-1 MaxCount=5 {more}")).await;
    assert_eq!(run("MinCount=4 SubnetId=subnet-a").await.error(), (500, "InsufficientInstanceCapacity"));
    assert_eq!(run("MinCount=2 SubnetId=subnet-a").await.all("instanceId").len(), 3);
    assert_eq!(run("MinCount=5").await.all("availabilityZone"), ["us-east-1c"; 5]);
    assert_eq!(
        run("MinCount=1 DryRun=true IamInstanceProfile.Name=nobody").await.error(),
        (400, "InvalidParameterValue")
    );
}

#[tokio::test]
async fn filters_combine_as_documented() {
    let aws = Aws::small("");
    let both = aws.run(1, &tags(&["pool=web", "claim=*"])).await.remove(0);
    let one = aws.run(1, &tags(&["pool=webs"])).await.remove(0);
    let (both, one) = (both.as_str(), one.as_str());
    for (filters, expected) in [
        (
            "Filter.1.Name=tag-key Filter.1.Value.1=pool Filter.2.Name=tag-key Filter.2.Value.1=claim",
            vec![both],
        ),
        ("Filter.1.Name=tag:pool Filter.1.Value.1=webs Filter.1.Value.2=web", vec![both, one]),
        ("Filter.1.Name=tag:pool Filter.1.Value.1=web?", vec![both, one]),
        ("Filter.1.Name=tag:pool Filter.1.Value.1=WEB", vec![]),
        ("Filter.1.Name=tag:claim Filter.1.Value.1=\\*", vec![both]),
        ("Filter.1.Name=instance-id Filter.1.Value.1=i-00000000", vec![]),
        (&format!("InstanceId.1={one} Filter.1.Name=tag:pool Filter.1.Value.1=web"), vec![]),
    ] {
        assert_eq!(
            aws.call(&format!("DescribeInstances {filters}")).await.ok().all("instanceId"),
            expected,
            "{filters}"
        );
    }
}

#[tokio::test]
async fn what_is_wrong_or_unsupported_is_refused_by_name() {
    let aws = Aws::small("");
    let id = aws.run(1, "").await.remove(0);
    let too_much = BASE64_STANDARD.encode([b'x'; 16_385]);
    let many_values: String = (1..=201).map(|n| format!(" Filter.1.Value.{n}=x")).collect();
    let many_tags: String = (1..=51).map(|n| format!(" Tag.{n}.Key=k{n}")).collect();
    for (call, code, fragment) in [
        ("DescribeVolumes", "InvalidAction", "DescribeVolumes"),
        ("DescribeSubnets Filter.1.Name=colour Filter.1.Value.1=x", "InvalidParameterValue", "colour"),
        ("DescribeSubnets Colour=red", "UnknownParameter", "Colour"),
        ("DescribeSubnets Filter=x Filter.1.Name=y", "MalformedQueryString", "Filter"),
        ("DescribeSubnets MaxResults=4", "InvalidParameterValue", "5 to 1000"),
        ("DescribeSubnets NextToken=abc", "InvalidPaginationToken", "abc"),
        (&format!("DescribeSubnets Filter.1.Name=state{many_values}"), "FilterLimitExceeded", "200"),
        (
            &format!("DescribeInstances InstanceId.1={id} MaxResults=5"),
            "InvalidParameterCombination",
            "maxResults",
        ),
        (&format!("CreateTags ResourceId.1={id} Tag.1.Key=aws:x"), "InvalidParameterValue", "reserved"),
        (&format!("CreateTags ResourceId.1={id} Tag.1.Key=a\u{1}"), "InvalidCharacter", "control"),
        (&format!("CreateTags ResourceId.1={id}{many_tags}"), "TagLimitExceeded", "Tags"),
        (
            &format!("RunInstances ImageId=ami-1 MinCount=1 MaxCount=1 UserData={too_much}"),
            "InvalidParameterValue",
            "User data is limited to",
        ),
        (
            &format!("CreateLaunchTemplate LaunchTemplateName=big LaunchTemplateData.UserData={too_much}"),
            "InvalidUserData.Malformed",
            "16384",
        ),
        (
            "CreateLaunchTemplate LaunchTemplateName=a:b",
            "InvalidLaunchTemplateName.MalformedException",
            "128",
        ),
        (
            "DeleteLaunchTemplate LaunchTemplateId=lt-00000000",
            "InvalidLaunchTemplateId.NotFound",
            "lt-00000000",
        ),
        ("DeleteSubnet SubnetId=subnet-b SubnetId=subnet-a", "MalformedQueryString", "SubnetId"),
    ] {
        let reply = aws.call(call).await;
        assert_eq!(reply.error(), (400, code));
        assert!(reply.one("Message").contains(fragment), "{}", reply.body);
    }
}

#[tokio::test]
async fn paging_skips_nothing_when_items_are_deleted_or_a_page_is_empty() {
    let aws = Aws::small("");
    for number in 0..23 {
        aws.call(&format!(
            "CreateLaunchTemplate LaunchTemplateName=lt-{number} LaunchTemplateData.ImageId=ami-1"
        ))
        .await
        .ok();
    }
    aws.inject("quirk: emptyPage");
    let (mut token, mut sizes) = (Some(String::new()), Vec::new());
    while let Some(next) = token {
        let page = aws.call(&format!("DescribeLaunchTemplates MaxResults=10 NextToken={next}")).await.ok();
        for id in page.all("launchTemplateId") {
            aws.call(&format!("DeleteLaunchTemplate LaunchTemplateId={id}")).await.ok();
        }
        sizes.push(page.all("launchTemplateId").len());
        token = page.all("nextToken").pop().map(String::from);
    }
    assert_eq!((sizes, aws.cloud.launch_templates().len()), (vec![0, 10, 10, 3], 0));
}

#[tokio::test(start_paused = true)]
async fn the_aws_profile_has_a_bucket_for_each_operation() {
    let aws = Aws::of(FakeCloud::builder().world(SMALL.parse().unwrap()).profile(Profile::Aws));
    let admitted = async |call: &str| {
        let mut count = 0;
        while aws.call(call).await.status == 200 {
            count += 1;
        }
        count
    };
    assert_eq!(admitted("RunInstances ImageId=ami-1 MinCount=1 MaxCount=1").await, 5);
    assert_eq!((admitted("DescribeVpcs").await, admitted("DescribeSubnets").await), (100, 100));
    assert_eq!(admitted("DescribeInstances").await, 50);
    assert_eq!(aws.call("DescribeVpcs").await.error(), (503, "RequestLimitExceeded"));
    wait(1).await;
    assert_eq!(admitted("DescribeVpcs").await, 20);
}
