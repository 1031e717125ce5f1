//! boto3 and the AWS CLI against the fake cloud.

use std::path::Path;

use tenon_provider_fake::{FakeCloud, Service, World};
use tokio::process::Command;

use crate::support::tool;

/// Runs a client that knows no endpoint, keys or configuration but the cloud's.
async fn run(cloud: &FakeCloud, program: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
        command.env_remove(name);
    }
    let no_files = [
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("NO_PROXY", "127.0.0.1"),
    ];
    let output =
        command.args(arguments).envs(cloud.env()).envs(no_files).kill_on_drop(true).output().await.unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

#[tokio::test]
#[ignore = "needs boto3"]
async fn boto3_calls_every_operation_and_every_reply_fits_its_model() {
    let python = tool("python3");
    let cloud = FakeCloud::start().await.unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/boto3_tour.py");
    run(&cloud, &python, &["-B", script]).await.unwrap_or_else(|errors| panic!("{errors}"));
    let answered: Vec<String> =
        cloud.calls().into_iter().filter(|call| call.status == Some(200)).map(|call| call.action).collect();
    let missed: Vec<_> = Service::ALL
        .into_iter()
        .flat_map(Service::actions)
        .filter(|action| !answered.contains(&action.to_string()))
        .collect();
    assert_eq!(missed, [""; 0]);
}

#[tokio::test]
#[ignore = "needs the AWS CLI"]
async fn the_cli_launches_sees_faults_and_prints_a_world_that_loads() {
    let aws = tool("aws");
    let world = "{region: eu-west-1, account: '111122223333', cluster: {name: prod, version: '1.33'}, images: [{id: ami-1, name: golden}],
                  subnets: [{zone: eu-west-1b, cidr: 10.1.0.0/24, tags: {tier: private}}]}";
    let cloud = FakeCloud::builder().world(world.parse().unwrap()).start().await.unwrap();
    let cli = async |line: &str| run(&cloud, &aws, &line.split(' ').collect::<Vec<_>>()).await;
    let launch = "ec2 run-instances --image-id ami-1 --instance-type m5.large --query Instances[0].InstanceId --output text";
    assert_eq!(cli(launch).await.unwrap().trim(), cloud.instances()[0].id);
    cloud.inject("error: VcpuLimitExceeded".parse().unwrap()).unwrap();
    assert!(cli(launch).await.unwrap_err().contains("(VcpuLimitExceeded)"));

    let commands = [
        "ec2 describe-subnets",
        "ec2 describe-security-groups",
        "ec2 describe-images --owners self",
        "iam list-roles",
        "eks describe-cluster --name prod",
    ];
    let printed = futures::future::try_join_all(commands.map(&cli)).await.unwrap();
    let copy: World = printed.concat().parse().unwrap();
    assert_eq!(
        (copy.region.as_str(), copy.account.as_str(), &copy.cluster),
        ("eu-west-1", "111122223333", &cloud.world().cluster)
    );
    let copy = FakeCloud::builder().world(copy).build().unwrap();
    for (service, action) in [
        (Service::Ec2, "DescribeSubnets"),
        (Service::Ec2, "DescribeSecurityGroups"),
        (Service::Ec2, "DescribeImages"),
        (Service::Iam, "ListRoles"),
    ] {
        let describe = |cloud: &FakeCloud| cloud.call(service, action, serde_json::Value::Null).unwrap();
        assert_eq!(describe(&copy), describe(&cloud));
    }
}
