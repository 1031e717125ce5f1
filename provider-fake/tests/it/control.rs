//! The control API, and who may use it.

use reqwest::Method;
use serde_json::{Value, json};
use tenon_provider_fake::{FakeCloud, Listen};

async fn send(cloud: &FakeCloud, line: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
    let (method, path) = line.split_once(' ').unwrap();
    let url = format!("http://127.0.0.1:{}{path}", cloud.address().port());
    let request = reqwest::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .request(method.parse::<Method>().unwrap(), url);
    let reply = headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(body.to_owned())
        .send()
        .await
        .unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap_or_default())
}

#[tokio::test]
async fn it_steers_and_shows_the_cloud() {
    let cloud = FakeCloud::start().await.unwrap();
    let control = async |line: &str, body: &str| send(&cloud, line, &[], body).await;
    let describe = async || control("POST /", "Action=DescribeVpcs").await.0;
    assert_eq!(control("GET /_fake/health", "").await.1["status"], "ok");
    assert_eq!(control("POST /_fake/faults", r#"{"error": "Unavailable"}"#).await.1["id"], 1);
    assert_eq!(describe().await, 503);
    assert_eq!(control("PATCH /_fake/faults/1", r#"{"enabled": false}"#).await.1["phase"], "off");
    assert_eq!(describe().await, 200);
    assert_eq!(control("GET /_fake/calls", "").await.1[0]["faults"], json!([1]));
    assert_eq!(control("GET /_fake/calls?since=1", "").await.1[0]["status"], 200);
    assert_eq!(control("DELETE /_fake/faults", "").await.1[0]["hits"], 1);
    assert_eq!(control("DELETE /_fake/faults/1", "").await.0, 404);
    let (status, refusal) = control("POST /_fake/faults", r#"{"dns": "tiemout"}"#).await;
    assert!(status == 400 && refusal["error"].as_str().unwrap().contains("tiemout"));

    assert_eq!(
        control("PATCH /_fake/world", r#"{"images": [{"id": "ami-1"}]}"#).await.1["adoptManifests"],
        true
    );
    let parameters = json!({"ImageId": "ami-1", "InstanceType": "m5.large", "MinCount": 1, "MaxCount": 1, "UserData": "c2VjcmV0"});
    control(
        "POST /_fake/call",
        &json!({"service": "ec2", "action": "RunInstances", "parameters": parameters}).to_string(),
    )
    .await;
    let instances = control("GET /_fake/instances", "").await.1;
    assert!(instances[0]["pricePerHour"] == 0.096 && !instances.to_string().contains("secret"));
    control("POST /_fake/reset", "").await;
    assert_eq!(control("GET /_fake/instances", "").await.1, json!([]));
}

#[tokio::test]
async fn other_sites_and_oversized_requests_are_refused() {
    let cloud = FakeCloud::start().await.unwrap();
    for header in [
        ("origin", "http://other.test"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("host", "other.test"),
    ] {
        assert_eq!(send(&cloud, "POST /_fake/faults", &[header], "dns: timeout").await.0, 403, "{header:?}");
    }
    assert_eq!(
        send(&cloud, "POST /", &[("origin", "http://other.test")], "Action=DescribeVpcs").await.0,
        403
    );
    assert!(cloud.faults().is_empty() && cloud.calls().is_empty());
    assert_eq!(
        send(&cloud, "POST /_fake/faults", &[("origin", &cloud.endpoint())], "dns: timeout").await.0,
        200
    );
    assert_eq!(send(&cloud, "POST /", &[], &"x".repeat((4 << 20) + 1)).await.0, 413);
}

#[tokio::test]
async fn off_loopback_the_control_api_needs_a_token() {
    for (token, given, expected) in [
        (None, ("x-fake-token", ""), 403),
        (Some(""), ("x-fake-token", ""), 403),
        (Some("right"), ("x-fake-token", "wrong"), 401),
        (Some("right"), ("x-fake-token", "right"), 200),
        (Some("right"), ("authorization", "Bearer right"), 200),
    ] {
        let listen = Listen {
            http: ([0, 0, 0, 0], 0).into(),
            dns: None,
            token: token.map(String::from),
            advertise: None,
        };
        let cloud = FakeCloud::builder().listen(listen).start().await.unwrap();
        assert_eq!(
            send(&cloud, "GET /_fake/instances", &[given], "").await.0,
            expected,
            "{token:?} {given:?}"
        );
        assert_eq!(send(&cloud, "GET /_fake/health", &[], "").await.0, 200);
    }
}

#[tokio::test]
async fn a_taken_port_is_named_and_a_dropped_connection_is_really_dropped() {
    let cloud = FakeCloud::start().await.unwrap();
    let clash =
        FakeCloud::builder().listen(Listen { http: cloud.address(), ..Listen::default() }).start().await;
    assert!(clash.unwrap_err().to_string().contains(&cloud.address().to_string()));
    cloud.inject("reply: lose".parse().unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    assert!(client.post(cloud.endpoint()).body("Action=DescribeVpcs").send().await.is_err());
}

#[tokio::test]
async fn a_list_of_faults_goes_in_whole_or_not_at_all_and_each_must_be_able_to_act() {
    let cloud = FakeCloud::builder().listen(Listen { dns: None, ..Listen::default() }).start().await.unwrap();
    let inject = async |second: &str| {
        send(&cloud, "POST /_fake/faults", &[], &format!("faults: [{{latency: 1ms}}, {second}]")).await
    };
    for (fault, cause) in [
        ("{dns: timeout}", "--dns-listen"),
        ("{error: RequestLimit}", "did you mean `RequestLimitExceeded`"),
        ("{match: {zone: $next}, outage: true}", "`$next` goes with"),
    ] {
        let (status, refusal) = inject(fault).await;
        assert!(status == 400 && refusal["error"].as_str().unwrap().contains(cause), "{refusal}");
    }
    assert_eq!(cloud.faults(), []);
    let (_, records) = inject("{match: {zone: $next}, capacity: 0}").await;
    assert_eq!((&records[0]["id"], &records[1]["id"]), (&json!(1), &json!(2)));
}
