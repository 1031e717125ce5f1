//! The testcontainers module, against the image that `TENON_FAKE_IMAGE` names.

use serde_json::Value;
use tenon_provider_fake::container::{FakeCloudImage, endpoint};
use testcontainers::{ImageExt, runners::AsyncRunner};

#[tokio::test]
#[ignore = "needs Docker, and an image in TENON_FAKE_IMAGE"]
async fn a_container_starts_with_its_world_faults_and_token() {
    let image = std::env::var("TENON_FAKE_IMAGE").expect("TENON_FAKE_IMAGE is not set");
    let (name, tag) = image.rsplit_once(':').expect("NAME:TAG");
    let module = FakeCloudImage::default()
        .with_world("region: eu-west-1")
        .with_faults("faults: [{error: Unavailable, times: 1}]");
    let container = module.with_token("token").with_name(name).with_tag(tag).start().await.unwrap();
    let (endpoint, http) =
        (endpoint(&container).await.unwrap(), reqwest::Client::builder().no_proxy().build().unwrap());

    let describe = async || http.post(&endpoint).body("Action=DescribeRegions").send().await.unwrap();
    assert_eq!(describe().await.status(), 503);
    assert!(describe().await.text().await.unwrap().contains("eu-west-1"));
    let faults = http.get(format!("{endpoint}/_fake/faults")).bearer_auth("token").send().await.unwrap();
    assert_eq!(faults.json::<Value>().await.unwrap()[0]["hits"], 1);
}
