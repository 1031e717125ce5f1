//! `AwsProvider::new` reads the process's environment, so each case runs in a process of its own.

use std::fs;

use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;
use tenon_provider_api::CloudProvider;
use tenon_provider_aws::{AwsProvider, Options};
use tenon_provider_fake::{FakeCloud, Service};
use tokio::process::Command;

use crate::rig::{assert_mentions, world};

#[tokio::test]
#[ignore = "the other tests here run it, each time with its own environment"]
async fn print_check() {
    let Ok(dns_server) = std::env::var("TEST_DNS_SERVER") else { return };
    let options = Options { dns_server: dns_server.parse().ok(), ..Options::for_cluster("tenon") };
    let result = async { AwsProvider::new(options).await?.check().await }.await;
    println!("check: {result:?}");
}

/// What `check` gives with only these variables, and those that keep it from leaving the machine.
async fn check(cloud: &FakeCloud, variables: &[(&str, &str)]) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "credentials::print_check", "--ignored", "--nocapture"])
        .env_clear()
        .envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "us-east-1")])
        .envs([("AWS_CONFIG_FILE", "/nonexistent"), ("AWS_SHARED_CREDENTIALS_FILE", "/nonexistent")])
        .env("AWS_ENDPOINT_URL", cloud.endpoint())
        .env("TEST_DNS_SERVER", cloud.dns_address().unwrap().to_string())
        .envs(variables.iter().copied())
        .output();
    let printed = String::from_utf8(output.await.unwrap().stdout).unwrap();
    printed.split_once("check: ").unwrap().1.lines().next().unwrap().to_owned()
}

#[tokio::test]
async fn the_sdks_chain_works_and_its_failures_are_named() {
    let cloud = FakeCloud::builder().world(world("{}")).start().await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = |name, text| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let token = file("token", "secret.web.token");
    let profile = file("credentials", "[default]\naws_access_key_id = test\naws_secret_access_key = test\n");

    let agent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let agent_url = format!("http://{}/v1/credentials", agent.local_addr().unwrap());
    let issue = async |headers: HeaderMap| {
        assert_eq!(headers["authorization"], "secret.web.token");
        Json(json!({"AccessKeyId": "test", "SecretAccessKey": "test", "Token": "test",
                "Expiration": "2100-01-01T00:00:00Z"}))
    };
    tokio::spawn(axum::serve(agent, Router::new().route("/v1/credentials", get(issue))).into_future());

    let sts = cloud.service_endpoint(Service::Sts);
    let web_identity = [
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/controller"),
        ("AWS_ENDPOINT_URL_STS", &sts),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &token),
    ];
    for variables in [
        &[("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")][..],
        &[("AWS_SHARED_CREDENTIALS_FILE", &profile)],
        &[
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent_url),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token),
        ],
        &web_identity,
    ] {
        assert_eq!(check(&cloud, variables).await, "Ok(())", "{variables:?}");
    }

    let no_file = [&web_identity[..], &[("AWS_WEB_IDENTITY_TOKEN_FILE", "/nonexistent")]].concat();
    assert_mentions(
        &check(&cloud, &no_file).await,
        &["Unreachable(Credentials)", "AWS_WEB_IDENTITY_TOKEN_FILE"],
    );
    assert_mentions(&check(&cloud, &[]).await, &["Unreachable(Credentials)", "IRSA or Pod Identity"]);
    for (fault, mentions) in [
        ("{match: {host: 'sts.*'}, dns: timeout}", ["Unreachable(Dns)", "sts.us-east-1.fake-aws.test"]),
        ("{match: {service: sts}, error: InvalidIdentityToken}", ["InvalidIdentityToken", "OIDC provider"]),
    ] {
        cloud.inject(fault.parse().unwrap()).unwrap();
        let printed = check(&cloud, &web_identity).await;
        assert_mentions(&printed, &mentions);
        assert!(!printed.contains("secret.web.token"));
        cloud.clear_faults();
    }
}
