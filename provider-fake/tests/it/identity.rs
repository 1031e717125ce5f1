//! Credentials, trust and policies.

use serde_json::json;

use crate::support::{Aws, fleet, wait};

fn web_identity(role: &str) -> String {
    format!(
        "AssumeRoleWithWebIdentity RoleArn=arn:aws:iam::123456789012:role/{role} RoleSessionName=me WebIdentityToken=secret"
    )
}

#[tokio::test(start_paused = true)]
async fn credentials_expire_in_each_services_words() {
    let mut aws = Aws::small("timing: {credentials: 1m}");
    assert_eq!(aws.call(&web_identity("KarpenterNodeRole-tenon")).await.error(), (403, "AccessDenied"));
    aws.access_key = aws.call(&web_identity("controller")).await.ok().one("AccessKeyId").into();
    assert_eq!(
        aws.call("GetCallerIdentity").await.one("Arn"),
        "arn:aws:sts::123456789012:assumed-role/controller/me"
    );
    wait(60).await;
    assert_eq!(aws.call("DescribeVpcs").await.error(), (400, "RequestExpired"));
    assert_eq!(aws.call("ListRoles").await.error(), (403, "ExpiredToken"));
    assert_eq!(
        aws.json("AmazonSSM.GetParameter", json!({"Name": "x"})).await.json()["__type"],
        "ExpiredTokenException"
    );
    assert!(!format!("{:?}", aws.cloud.calls()).contains("secret"));
}

const SCOPED: &str = "
instanceProfiles: [{name: node, role: KarpenterNodeRole-tenon}]
policy:
  Statement:
    - {Effect: Allow, Action: ['ec2:Describe*', 'ec2:CreateLaunchTemplate'], Resource: '*'}
    - {Effect: Deny, Action: 'ec2:DescribeVpcs', Resource: '*'}
    - Effect: Allow
      Action: [ec2:CreateFleet, ec2:RunInstances]
      NotResource: 'arn:aws:ec2:*:*:instance/*'
    - Effect: Allow
      Action: [ec2:CreateFleet, ec2:RunInstances]
      Resource: 'arn:aws:ec2:*:*:instance/*'
      Condition: {StringEquals: {aws:RequestTag/owner: us}}
    - {Effect: Allow, Action: ec2:CreateTags, Resource: '*', Condition: {StringEquals: {ec2:CreateAction: [CreateFleet, RunInstances]}}}
    - {Effect: Allow, Action: ec2:TerminateInstances, Resource: '*', Condition: {StringEquals: {aws:ResourceTag/owner: us}}}
";

#[tokio::test]
async fn a_policy_scopes_calls_by_their_tags() {
    let aws = Aws::small(SCOPED).with_template("").await;
    let owned = "TagSpecification.1.ResourceType=instance TagSpecification.1.Tag.1.Key=owner TagSpecification.1.Tag.1.Value=us";
    let denial = async |call: &str| {
        let reply = aws.call(call).await;
        assert_eq!(reply.error(), (403, "UnauthorizedOperation"), "{call}");
        reply.one("Message").to_owned()
    };
    assert!(denial("DescribeVpcs").await.contains("with an explicit deny"));
    assert!(
        denial(&fleet(1, "spot", "small/a", "DryRun=true"))
            .await
            .contains("ec2:CreateFleet on resource: arn:aws:ec2:us-east-1:123456789012:instance/*")
    );
    assert_eq!(aws.call(&fleet(1, "spot", "small/a", &format!("{owned} DryRun=true"))).await.status, 412);
    let run =
        format!("RunInstances ImageId=ami-1 MinCount=1 MaxCount=1 IamInstanceProfile.Name=node {owned}");
    assert!(denial(&run).await.contains("iam:PassRole"));

    aws.call(&fleet(1, "spot", "small/a", owned)).await.ok();
    let bystander = json!({"ImageId": "ami-1", "MinCount": 1, "MaxCount": 1});
    aws.cloud.call(tenon_provider_fake::Service::Ec2, "RunInstances", bystander).unwrap();
    let ids: Vec<String> = aws.cloud.instances().into_iter().map(|instance| instance.id).collect();
    denial(&format!("CreateTags ResourceId.1={} Tag.1.Key=owner Tag.1.Value=us", ids[1])).await;
    denial(&format!("TerminateInstances InstanceId.1={} InstanceId.2={}", ids[0], ids[1])).await;
    aws.call(&format!("TerminateInstances InstanceId.1={}", ids[0])).await.ok();
    assert_eq!(
        aws.call("TerminateInstances InstanceId.1=i-00000000").await.error().1,
        "InvalidInstanceID.NotFound"
    );
    denial("StopInstances InstanceId.1=i-00000000 DryRun=true").await;
    denial("DeleteLaunchTemplate LaunchTemplateName=gone").await;
    assert_eq!(aws.call("ListRoles").await.error(), (403, "AccessDenied"));
    assert_eq!(aws.get("/clusters/tenon").await.status, 403);
}
