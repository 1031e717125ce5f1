//! The DNS server, asked over real sockets.

use std::time::{Duration, Instant};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::RecordType,
};
use tenon_provider_fake::{FakeCloud, Service};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

const STS: &str = "sts.us-east-1.amazonaws.com.";

async fn ask(cloud: &FakeCloud, over_tcp: bool, name: &str, kind: RecordType) -> (ResponseCode, Vec<String>) {
    let mut query = Message::query();
    query.add_query(Query::query(name.parse().unwrap(), kind));
    let (query, server, mut buffer) = (query.to_vec().unwrap(), cloud.dns_address().unwrap(), [0; 512]);
    let length = if over_tcp {
        let mut stream = TcpStream::connect(server).await.unwrap();
        stream.write_u16(query.len() as u16).await.unwrap();
        stream.write_all(&query).await.unwrap();
        let length = stream.read_u16().await.unwrap().into();
        stream.read_exact(&mut buffer[..length]).await.unwrap()
    } else {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket.send_to(&query, server).await.unwrap();
        socket.recv(&mut buffer).await.unwrap()
    };
    let reply = Message::from_vec(&buffer[..length]).unwrap();
    (
        reply.metadata.response_code,
        reply.answers.iter().map(|record| format!("{} {}", record.ttl, record.data)).collect(),
    )
}

#[tokio::test]
async fn it_answers_its_own_names_and_fails_on_demand_over_both_transports() {
    let cloud = FakeCloud::start().await.unwrap();
    let found = (ResponseCode::NoError, vec!["0 127.0.0.1".to_owned()]);
    let only = |fault: &str| {
        cloud.clear_faults();
        cloud.inject(format!("{{match: {{host: 'sts.*'}}, {fault}}}").parse().unwrap()).unwrap();
    };
    for tcp in [false, true] {
        cloud.clear_faults();
        assert_eq!(ask(&cloud, tcp, STS, RecordType::A).await, found);
        assert_eq!(ask(&cloud, tcp, STS, RecordType::AAAA).await, (ResponseCode::NoError, vec![]));
        assert_eq!(ask(&cloud, tcp, "example.test.", RecordType::A).await.0, ResponseCode::NXDomain);
        for (name, code) in [
            ("nxdomain", ResponseCode::NXDomain),
            ("servfail", ResponseCode::ServFail),
            ("refused", ResponseCode::Refused),
        ] {
            only(&format!("dns: {name}"));
            assert_eq!(ask(&cloud, tcp, STS, RecordType::A).await, (code, vec![]));
            assert_eq!(ask(&cloud, tcp, "EC2.us-east-1.fake-aws.test.", RecordType::A).await, found);
        }
        only("dns: timeout");
        assert!(timeout(Duration::from_millis(300), ask(&cloud, tcp, STS, RecordType::A)).await.is_err());
        only("latency: 200ms");
        let start = Instant::now();
        assert_eq!(ask(&cloud, tcp, STS, RecordType::A).await, found);
        assert!(start.elapsed() >= Duration::from_millis(200));
    }
}

#[tokio::test]
async fn a_call_by_name_closes_its_connection_so_that_the_next_one_asks_again() {
    let cloud = FakeCloud::start().await.unwrap();
    let client = reqwest::Client::builder()
        .no_proxy()
        .resolve("ec2.us-east-1.fake-aws.test", cloud.address())
        .build()
        .unwrap();
    for (endpoint, closes) in [(cloud.service_endpoint(Service::Ec2), true), (cloud.endpoint(), false)] {
        let reply = client.post(endpoint).body("Action=DescribeVpcs").send().await.unwrap();
        assert_eq!((reply.status().as_u16(), reply.headers().contains_key("connection")), (200, closes));
    }
}
