//! The same calls against moto, so that our own fake is not the provider's only witness.

use std::process::Stdio;
use std::time::Duration;

use aws_sdk_ec2::config::{BehaviorVersion, Credentials, Region, SharedCredentialsProvider};
use serde_json::json;
use tenon_provider_api::CapacityType::{OnDemand, Spot};
use tenon_provider_api::{Clock, CloudProvider, LaunchRequest, labels};
use tenon_provider_aws::{AwsProvider, Environment, Options, Route};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::rig::{attempt, class, facts, keys, ready, request, settle, terminate, tool};

async fn start_moto(program: std::path::PathBuf) -> (Child, String) {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let endpoint = format!("http://{address}");
    let server = Command::new(program)
        .args(["--host", "127.0.0.1", "--port", &address.port().to_string()])
        .envs([
            ("AWS_ENDPOINT_URL", &*endpoint),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
        .envs([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    for _ in 0..600 {
        if tokio::net::TcpStream::connect(address).await.is_ok() {
            return (server, endpoint);
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("moto did not start");
}

/// Creates a cluster, a role and a queue, and returns a subnet's and an image's ID and the queue's URL.
async fn set_up(config: &aws_config::SdkConfig) -> [String; 3] {
    let ec2 = aws_sdk_ec2::Client::new(config);
    let subnets = ec2.describe_subnets().send().await.unwrap().subnets.unwrap();
    let subnet = subnets.iter().find(|subnet| subnet.availability_zone() == Some("us-east-1b")).unwrap();
    let images = ec2.describe_images().owners("amazon").send().await.unwrap().images.unwrap();
    let image = images.into_iter().find(|image| image.architecture() == Some(&"x86_64".into())).unwrap();

    let trust = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"},
    ]});
    let role = aws_sdk_iam::Client::new(config).create_role().role_name("KarpenterNodeRole-tenon");
    let role = role.assume_role_policy_document(trust.to_string()).send().await.unwrap().role.unwrap();
    let network =
        aws_sdk_eks::types::KubernetesNetworkConfigRequest::builder().service_ipv4_cidr("10.100.0.0/16");
    let cluster = aws_sdk_eks::Client::new(config).create_cluster().name("tenon").role_arn(role.arn);
    let cluster = cluster.resources_vpc_config(aws_sdk_eks::types::VpcConfigRequest::builder().build());
    cluster.kubernetes_network_config(network.build()).send().await.unwrap();
    let queue = aws_sdk_sqs::Client::new(config).create_queue().queue_name("tenon").send().await.unwrap();
    [subnet.subnet_id.clone(), image.image_id, queue.queue_url].map(Option::unwrap)
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_nodes_whole_life_works_against_moto() {
    let (_server, endpoint) = start_moto(tool("moto_server")).await;
    let config = aws_config::SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url(&endpoint)
        .http_client(aws_smithy_http_client::Builder::new().build_http())
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "test", "test", None, None, "test",
        )))
        .build();
    let [subnet, image, queue] = set_up(&config).await;
    let connect = || {
        let options = Options { interruption_queue: Some("tenon".into()), ..Options::for_cluster("tenon") };
        let route = Route::Endpoint(endpoint.clone());
        let environment =
            Environment { region: "us-east-1".into(), identity: keys(), clock: Clock::system(), route };
        AwsProvider::with_environment(options, environment).unwrap()
    };
    let provider = connect();
    let mut stored = class(&format!(
        "{{amiFamily: AL2023, amiSelectorTerms: [{{id: {image}}}], subnetSelectorTerms: [{{id: {subnet}}}],
           securityGroupSelectorTerms: [{{name: default}}]}}"
    ));
    let resolution = provider.resolve(&stored, &facts()).await.unwrap();
    assert_eq!(resolution.notices[0].reason, "PricesEstimated", "moto has no Pricing API");
    stored.status = json!(resolution.status);
    let class = ready(resolution);
    provider.check().await.unwrap();
    assert_eq!(class.instance_type("m5.large").unwrap().allocatable.get("pods"), 29);

    let wanted = LaunchRequest { count: 2, ..request(&class, OnDemand, &["m5.large"]) };
    let first = attempt(&provider, Clock::system(), &class, &wanted).await;
    let instances = provider.launch(&first).await.unwrap().instances;
    assert_eq!((instances.len(), &*instances[0].labels[labels::ZONE]), (2, "us-east-1b"));
    // Moto ignores client tokens, so only the tag can stop a second launch.
    assert_eq!(settle(&connect(), &first).await.instances.len(), 2);
    let spot = attempt(&provider, Clock::system(), &class, &request(&class, Spot, &[])).await;
    assert_eq!(provider.launch(&spot).await.unwrap().instances.len(), 1);
    let listed = provider.list().await.unwrap();
    assert_eq!(listed.len(), 3);
    provider.name_instance(&instances[0].id, "claim", "node").await.unwrap();

    let warning = json!({"version": "0", "source": "aws.ec2",
        "detail-type": "EC2 Spot Instance Interruption Warning",
                         "detail": {"instance-id": instances[0].id.short()}});
    let sqs = aws_sdk_sqs::Client::new(&config);
    sqs.send_message().queue_url(queue).message_body(warning.to_string()).send().await.unwrap();
    assert_eq!(provider.interruptions().await.unwrap(), [], "status checks find nothing");
    let news = provider.interruptions().await.unwrap();
    provider.acknowledge(&news[0]).await.unwrap();
    assert!(provider.metrics().contains("karpenter_interruption_deleted_messages_total 1"));

    futures::future::join_all(listed.iter().map(|instance| terminate(&provider, &instance.id))).await;
    assert_eq!(provider.list().await.unwrap(), []);
    provider.release(&stored).await.unwrap();
    let templates = aws_sdk_ec2::Client::new(&config).describe_launch_templates().send().await.unwrap();
    let profiles = aws_sdk_iam::Client::new(&config).list_instance_profiles().send().await.unwrap();
    assert_eq!((templates.launch_templates().len(), profiles.instance_profiles.len()), (0, 0));
}
