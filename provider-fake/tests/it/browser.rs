//! The live page in headless Chromium, driven through chromedriver.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use futures::FutureExt;
use serde_json::{Value, json};
use tenon_provider_fake::{FakeCloud, Listen, Service, fault::Phase};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::tool;

const MARKUP: &str = "<img src=x onerror=\"document.title='ran'\">&amp;";

struct Browser {
    http: reqwest::Client,
    session: String,
    _driver: Child,
}

impl Browser {
    async fn start(chromium: &Path, chromedriver: &Path, profile: &Path) -> Self {
        let mut driver = Command::new(chromedriver)
            .arg("--port=0")
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().expect("chromedriver ended");
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
        let mut flags: Vec<String> = quiet.split(' ').map(String::from).collect();
        flags.extend(["--window-size=1500,900".into(), format!("--user-data-dir={}", profile.display())]);
        // Chromium does not start as root with its sandbox on.
        flags.extend((profile.metadata().unwrap().uid() == 0).then(|| "--no-sandbox".into()));
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut browser = Self { http, session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let options = json!({"goog:chromeOptions": {"binary": chromium, "args": flags}, "timeouts": {"implicit": 20_000}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": options}})).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let mut reply: Value = self
            .http
            .post(format!("{}{path}", self.session))
            .json(&body)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        assert!(reply["value"].get("error").is_none(), "{path} {body}: {reply}");
        reply["value"].take()
    }

    async fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{action}"), body).await;
    }

    async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    async fn await_text(&self, selector: &str, wanted: &str) {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            let script = json!({"script": "return document.querySelector(arguments[0]).innerText", "args": [selector]});
            let text = self.post("/execute/sync", script).await;
            if text.as_str().unwrap().contains(wanted) {
                return;
            }
            assert!(Instant::now() < deadline, "{selector} has no `{wanted}`: {text}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn use_the_page(browser: &Browser, cloud: &FakeCloud) {
    let launch = async || {
        let form = "Action=RunInstances&ImageId=ami-1&InstanceType=m5.large&MinCount=2&MaxCount=2&Placement.AvailabilityZone=us-east-1a";
        browser.http.post(cloud.endpoint()).body(form).send().await.unwrap().status().as_u16()
    };
    browser.post("/url", json!({"url": cloud.endpoint()})).await;
    browser.await_text("#trouble", "token").await;
    browser.act("#token", "value", json!({"text": "open sesame\n"})).await;

    browser.click("#examples button").await;
    browser.click("#inject > button").await;
    browser.await_text("#faults", "never matched").await;
    assert_eq!(launch().await, 500);
    browser.await_text("#calls", "InsufficientInstanceCapacity").await;
    browser.click("#faults input").await;
    browser.await_text("#faults", "off").await;
    assert_eq!((cloud.faults()[0].phase, launch().await), (Phase::Off, 200));
    browser.await_text("#cost", "$0.19").await;

    let tag = json!({"ResourceId": [cloud.instances()[1].id], "Tag": [{"Key": "note", "Value": MARKUP}]});
    cloud.call(Service::Ec2, "CreateTags", tag).unwrap();
    browser.click("#instances summary").await;
    browser.await_text("#instances", MARKUP).await;
    browser.act("#fault", "value", json!({"text": "\ntimse: 2"})).await;
    browser.click("#inject > button").await;
    browser.await_text("#refusal", "timse").await;
    browser.click("#faults button").await;
    browser.await_text("#faults", "Nothing is going wrong").await;
    assert!(cloud.faults().is_empty());
}

#[tokio::test]
async fn the_page_shows_the_cloud_and_switches_faults() {
    let (Some(chromium), Some(chromedriver)) = (tool("chromium"), tool("chromedriver")) else { return };
    let listen = Listen { token: Some("open sesame".into()), ..Listen::default() };
    let cloud = FakeCloud::builder()
        .world("images: [{id: ami-1}]".parse().unwrap())
        .listen(listen)
        .start()
        .await
        .unwrap();
    let profile = tempfile::tempdir().unwrap();
    let browser = Browser::start(&chromium, &chromedriver, profile.path()).await;
    // The browser outlives its driver unless the session is ended.
    let outcome = std::panic::AssertUnwindSafe(use_the_page(&browser, &cloud)).catch_unwind().await;
    browser.http.delete(&browser.session).send().await.unwrap();
    outcome.unwrap();
}
