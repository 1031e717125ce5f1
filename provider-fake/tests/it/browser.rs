//! The live page in headless Chromium, driven through chromedriver.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use serde_json::{Value, json};
use tenon_provider_fake::{FakeCloud, Listen, Service, fault::Phase};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::tool;

const PATIENCE: Duration = Duration::from_secs(60);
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
        flags.extend([format!("--user-data-dir={}", profile.display())]);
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

    async fn find(&self, selector: &str) -> Value {
        self.post("/element", json!({"using": "css selector", "value": selector})).await
    }

    async fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.find(selector).await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{action}"), body).await;
    }

    async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    async fn run(&self, script: &str, argument: Value) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": [argument]})).await
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    /// With as long between the clicks as a slow hand takes, so that the page has changed by the second.
    async fn double_click(&self, selector: &str) {
        let middle = "arguments[0].scrollIntoView(); const box = arguments[0].getBoundingClientRect();
                      return [box.x + box.width / 2, box.y + box.height / 2]";
        let at = self.run(middle, self.find(selector).await).await;
        for count in 1..=2 {
            for kind in ["mousePressed", "mouseReleased"] {
                let event =
                    json!({"type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": count});
                self.devtools("Input.dispatchMouseEvent", event).await;
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    async fn resize(&self, width: u32) {
        let screen = json!({"width": width, "height": 1500, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
    }

    /// Nothing is off screen, and no text is squeezed into a narrow column. With `TENON_SCREENSHOTS`, a
    /// picture is saved in that folder.
    async fn assert_readable(&self, name: &str) {
        if let Some(folder) = std::env::var_os("TENON_SCREENSHOTS") {
            let shot = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true})).await;
            let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
            std::fs::write(Path::new(&folder).join(name).with_extension("png"), png).unwrap();
        }
        let script = "return [...document.querySelectorAll('body *')].filter(it => {
            const box = it.getBoundingClientRect();
            const isSqueezed = it.matches('li > *') && box.width < 150 && box.height > 45;
            return isSqueezed || box.right > document.documentElement.clientWidth || it.matches('ul') && it.scrollWidth > it.clientWidth;
        }).map(it => it.outerHTML.slice(0, 80))";
        assert_eq!(self.run(script, Value::Null).await, json!([]), "{name}");
    }

    async fn until(&self, what: &str, script: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.run(script, Value::Null).await != true {
            assert!(
                Instant::now() < deadline,
                "never: {what}\n{}",
                self.run("return document.body.innerText", Value::Null).await
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Returns all of the element's text.
    async fn await_text(&self, selector: &str, wanted: &str) -> String {
        let text = format!("return document.querySelector({})?.innerText", json!(selector));
        self.until(&format!("{selector} has `{wanted}`"), &format!("{text}.includes({})", json!(wanted)))
            .await;
        self.run(&text, Value::Null).await.as_str().unwrap().to_owned()
    }
}

fn launch_form(count: u32) -> String {
    format!(
        "Action=RunInstances&ImageId=ami-1&InstanceType=m5.large&MinCount={count}&MaxCount={count}&Placement.AvailabilityZone=us-east-1a"
    )
}

/// A fleet that tries us-east-1a first, and then us-east-1b.
fn fleet_form() -> String {
    let config = "LaunchTemplateConfigs.1";
    let pool = |number, zone| {
        format!(
            "{config}.Overrides.{number}.InstanceType=m5.large&{config}.Overrides.{number}.AvailabilityZone={zone}&{config}.Overrides.{number}.Priority={number}"
        )
    };
    format!(
        "Action=CreateFleet&Type=instant&OnDemandOptions.AllocationStrategy=prioritized\
         &TargetCapacitySpecification.TotalTargetCapacity=1&TargetCapacitySpecification.DefaultTargetCapacityType=on-demand\
         &{config}.LaunchTemplateSpecification.LaunchTemplateName=nodes&{config}.LaunchTemplateSpecification.Version=1&{}&{}",
        pool(1, "us-east-1a"),
        pool(2, "us-east-1b"),
    )
}

async fn use_the_page(browser: &Browser, width: u32) {
    let listen = Listen { token: Some("open sesame".into()), ..Listen::default() };
    let world = "images: [{id: ami-1}]".parse().unwrap();
    let cloud = FakeCloud::builder().world(world).listen(listen).start().await.unwrap();
    let template = json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": {"ImageId": "ami-1"}});
    cloud.call(Service::Ec2, "CreateLaunchTemplate", template).unwrap();
    let request = |form: String| browser.http.post(cloud.endpoint()).body(form);
    let send = async |form: String| request(form).send().await.unwrap().status().as_u16();
    browser.resize(width).await;
    browser.post("/url", json!({"url": cloud.endpoint()})).await;
    browser.await_text("#trouble", "token").await;
    browser.act("#token", "value", json!({"text": "open sesame\n"})).await;

    browser.click("#examples button").await;
    browser.double_click("#inject > button").await;
    browser.await_text("#faults", "never matched").await;
    assert_eq!(send(launch_form(2)).await, 500);
    browser.await_text("#calls", "We currently do not have sufficient m5.large capacity").await;
    assert_eq!(cloud.faults().len(), 1, "a double click adds one fault");
    assert_eq!(send(fleet_form()).await, 200);
    browser.await_text("#calls", "1 pool refused").await;
    browser.await_text("#calls", "1 × on-demand m5.large in us-east-1b").await;
    browser.await_text("#pools", "on-demand m5.large in us-east-1a").await;
    browser.click("#faults input").await;
    browser.await_text("#faults", "off").await;
    assert_eq!((cloud.faults()[0].phase, send(launch_form(2)).await), (Phase::Off, 200));
    browser.await_text("#cost", "$0.29").await;

    let list = "faults:\n  - {match: {action: DescribeVpcs}, reply: hold}\n  - {event: notReady, times: 1}";
    browser.act("#fault", "clear", json!({})).await;
    browser.act("#fault", "value", json!({"text": list})).await;
    browser.click("#inject > button").await;
    browser.await_text("#instances li", "notReady").await;
    let impatient = request("Action=DescribeVpcs".into()).timeout(Duration::from_secs(2)).send().await;
    assert!(impatient.is_err());
    browser.await_text("#calls li", "the client gave up").await;

    let tag =
        json!({"ResourceId": [cloud.instances()[0].id], "Tag": [{"Key": "note", "Value": MARKUP.repeat(3)}]});
    cloud.call(Service::Ec2, "CreateTags", tag).unwrap();
    browser.await_text("#instances li", "4 tags").await;
    browser.click("#instances summary").await;
    browser.await_text("#instances", MARKUP).await;
    browser.assert_readable(&format!("live-{width}")).await;

    cloud.resolve("ec2.us-east-1.fake-aws.test").await.unwrap();
    assert_eq!(send("Action=DescribeRegions".into()).await, 200);
    assert!(!browser.await_text("#calls", "DescribeRegions").await.contains("fake-aws.test"));
    browser.click("#pause").await;
    assert_eq!(send("Action=DescribeSubnets".into()).await, 200);
    browser.await_text("#call-count", "6").await;
    assert!(!browser.await_text("#calls", "DescribeRegions").await.contains("DescribeSubnets"));
    browser.act("#words", "value", json!({"text": "1B fleet"})).await;
    browser.until("the filter leaves one row", "return document.querySelector('#calls').innerText.match(/ec2 \\w+/g).join() == 'ec2 CreateFleet'").await;

    browser.act("#fault", "value", json!({"text": "\ntimse: 2"})).await;
    browser.click("#inject > button").await;
    browser.await_text("#refusal", "timse").await;
    browser.double_click("#faults button").await;
    browser.until("a fault goes", "return document.querySelectorAll('#faults li').length < 3").await;
    assert_eq!(cloud.faults().len(), 2, "a double click removes one fault");

    // In the cloud's place, a socket that accepts connections and never answers.
    let address = cloud.address();
    drop(cloud);
    let deadline = Instant::now() + PATIENCE;
    let _silent = loop {
        match tokio::net::TcpListener::bind(address).await {
            Ok(listener) => break listener,
            Err(error) => assert!(Instant::now() < deadline, "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    };
    browser.await_text("#trouble", "does not answer").await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_page_shows_the_cloud_and_switches_faults_on_a_phone_and_a_laptop() {
    let profile = tempfile::tempdir().unwrap();
    let browser = Browser::start(&tool("chromium"), &tool("chromedriver"), profile.path()).await;
    let at_both_widths = async {
        use_the_page(&browser, 360).await;
        use_the_page(&browser, 1280).await;
    };
    // The browser outlives its driver unless the session is ended.
    let outcome = std::panic::AssertUnwindSafe(at_both_widths).catch_unwind().await;
    browser.http.delete(&browser.session).send().await.unwrap();
    outcome.unwrap();
}
