//! Each step on the way to AWS names itself when it fails: over real sockets, then in paused time.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::PrivateKeyDer;
use tenon_provider_api::{Clock, CloudProvider, ErrorKind, ProviderError, Step};
use tenon_provider_aws::{AwsProvider, Environment, Identity, Options, Route};
use tenon_provider_fake::{FakeCloud, Service};
use tokio::time::{Instant, sleep};

use crate::rig::{
    Rig, assert_mentions, attempt, class, connect, facts, keys, m5_large, ready, web_identity, world,
};

fn over_network(cloud: &FakeCloud, endpoint: String, identity: Identity) -> AwsProvider {
    let options = Options { dns_server: cloud.dns_address(), ..Options::for_cluster("tenon") };
    let environment = Environment {
        region: cloud.region(),
        identity,
        clock: Clock::system(),
        route: Route::Endpoint(endpoint),
    };
    AwsProvider::with_environment(options, environment).unwrap()
}

async fn served() -> FakeCloud {
    FakeCloud::builder().world(world("{}")).start().await.unwrap()
}

#[track_caller]
fn assert_stopped_at(result: Result<(), ProviderError>, step: Step, mentions: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unreachable(step), "{error}");
    assert_mentions(&error.message, mentions);
    assert!(!error.message.contains("secret.web.token"));
}

#[tokio::test]
async fn each_dns_failure_names_the_host_and_the_resolver_and_passes_without_a_restart() {
    let cases = [
        ("timeout", "timed out"),
        ("nxdomain", "NXDOMAIN"),
        ("servfail", "Server Failure"),
        ("refused", "Refused"),
    ];
    let case = async |(fault, mention): (&str, &str)| {
        let cloud = served().await;
        let provider = over_network(&cloud, cloud.service_endpoint(Service::Sts), web_identity());
        cloud.inject(format!("dns: {fault}").parse().unwrap()).unwrap();
        let resolver = cloud.dns_address().unwrap().to_string();
        let mentions = ["sts.us-east-1.fake-aws.test", &resolver, "dnsPolicy", "port 53", mention];
        assert_stopped_at(provider.check().await, Step::Dns, &mentions);
        cloud.clear_faults();
        provider.check().await.unwrap();
    };
    futures::future::join_all(cases.map(case)).await;
}

#[tokio::test]
async fn a_running_provider_launches_through_a_dns_outage() {
    let cloud = served().await;
    let provider = over_network(&cloud, cloud.service_endpoint(Service::Ec2), keys());
    let class = ready(provider.resolve(&class("{}"), &facts()).await.unwrap());
    let outage = cloud.inject("dns: servfail".parse().unwrap()).unwrap();
    // Until the answer has expired and a new connection needs another.
    while cloud.faults().iter().all(|fault| fault.id != outage || fault.hits == 0) {
        provider.check().await.unwrap();
        sleep(Duration::from_millis(200)).await;
    }
    let attempt = attempt(&provider, Clock::system(), &class, &m5_large(&class)).await;
    assert_eq!(provider.launch(&attempt).await.unwrap().instances.len(), 1);
}

#[tokio::test]
async fn a_closed_port_and_an_untrusted_certificate_are_told_apart() {
    let cloud = served().await;
    let bound = tokio::net::TcpSocket::new_v4().unwrap();
    bound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let provider = over_network(&cloud, format!("http://{}", bound.local_addr().unwrap()), keys());
    assert_stopped_at(provider.check().await, Step::Connect, &["127.0.0.1", "refused", "VPC endpoint"]);

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("https://ec2.fake-aws.test:{}", listener.local_addr().unwrap().port());
    let server = std::thread::spawn(move || {
        let issued = rcgen::generate_simple_self_signed(["ec2.fake-aws.test".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
        rustls::ServerConnection::new(Arc::new(config))
            .unwrap()
            .complete_io(&mut listener.accept().unwrap().0)
            .is_err()
    });
    assert_stopped_at(
        over_network(&cloud, endpoint, keys()).check().await,
        Step::Tls,
        &["ec2.fake-aws.test", "certificate"],
    );
    assert!(server.join().unwrap(), "the handshake must fail");
}

#[tokio::test(start_paused = true)]
async fn check_names_each_failure_within_four_seconds() {
    for (fault, kind, mention) in [
        (
            "{match: {host: 'sts.*'}, dns: timeout}",
            ErrorKind::Unreachable(Step::Dns),
            "sts.us-east-1.amazonaws.com",
        ),
        (
            "{match: {service: sts}, error: InvalidIdentityToken}",
            ErrorKind::Unreachable(Step::Credentials),
            "InvalidIdentityToken",
        ),
        (
            "{match: {service: sts}, error: AccessDenied}",
            ErrorKind::Unreachable(Step::Credentials),
            "trust policy",
        ),
        ("{match: {service: sts}, connection: hang}", ErrorKind::Unreachable(Step::Credentials), "STS"),
        (
            "{match: {service: ec2}, error: AuthFailure}",
            ErrorKind::Unreachable(Step::Credentials),
            "AuthFailure",
        ),
        (
            "{match: {service: ec2}, error: UnauthorizedOperation}",
            ErrorKind::NotAuthorized,
            "ec2:DescribeInstanceTypes",
        ),
        (
            "{match: {service: ec2}, latency: 10s}",
            ErrorKind::Unreachable(Step::Reply),
            "ec2.us-east-1.amazonaws.com timed out",
        ),
    ] {
        let rig = Rig::new("{}");
        let (provider, start) =
            (connect(&rig.cloud, &rig.options, rig.clock, web_identity()), Instant::now());
        rig.inject(fault);
        let error = provider.check().await.unwrap_err();
        assert_eq!(error.kind, kind, "{error}");
        assert_mentions(&error.message, &[mention]);
        assert!(start.elapsed() < Duration::from_secs(4));
        rig.cloud.clear_faults();
        sleep(Duration::from_secs(1)).await;
        provider.check().await.unwrap();
    }
}

/// The minute in which checks, made twice a minute, first fail.
async fn minutes_until_failure(provider: &AwsProvider) -> (u64, ProviderError) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_hours(3) {
        if let Err(error) = provider.check().await {
            return (start.elapsed().as_secs() / 60, error);
        }
        sleep(Duration::from_secs(30)).await;
    }
    panic!("no check failed");
}

#[tokio::test(start_paused = true)]
async fn last_known_addresses_serve_for_fifteen_minutes() {
    let rig = Rig::new("{}");
    rig.provider.check().await.unwrap();
    rig.inject("dns: timeout");
    let (minutes, error) = minutes_until_failure(&rig.provider).await;
    assert_eq!((minutes, error.kind), (15, ErrorKind::Unreachable(Step::Dns)));
}

#[tokio::test(start_paused = true)]
async fn credentials_are_renewed_early_and_serve_to_their_end_while_sts_is_down() {
    let rig = Rig::new("{}");
    let provider = connect(&rig.cloud, &rig.options, rig.clock, web_identity());
    provider.check().await.unwrap();
    rig.inject("{match: {service: sts}, error: InternalFailure, after: 45m}");
    // Renewed at 30 minutes, for an hour.
    let (minutes, error) = minutes_until_failure(&provider).await;
    assert_eq!((minutes, error.kind), (90, ErrorKind::Unreachable(Step::Credentials)));
}

#[tokio::test(start_paused = true)]
async fn reads_survive_scattered_errors_and_the_catalogue_survives_an_impatient_caller() {
    let rig = Rig::new("catalog: ['m*']");
    rig.inject("{match: {action: 'Describe*'}, error: InternalError, probability: 0.1}");
    rig.inject("{match: {action: DescribeInstanceTypes}, latency: 8s}");
    let (class, facts) = (class("{}"), facts());
    let mut tries = 1;
    while tokio::time::timeout(Duration::from_secs(10), rig.provider.resolve(&class, &facts)).await.is_err() {
        tries += 1;
        assert!(tries < 10, "each try starts the listing again");
    }
    assert!(tries > 1);
    assert_mentions(
        &rig.provider.metrics(),
        &["aws_sdk_go_request_total{service=\"EC2\",action=\"DescribeSubnets\",code=\"200\"}"],
    );
}
