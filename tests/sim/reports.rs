//! The HTML reports, their index and comparisons.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{CLUSTER, Chaos};

const CALM: &str = "world: {catalog: [m6a.large]}\nsteps: [deploy: {name: web}, wait: 1m]";
const STORM: &str = "world: {catalog: [m6a.large]}\nsteps: [deploy: {name: web}, wait: 1m, fault: {event: terminate}, wait: 5m]";

#[test]
fn an_index_keeps_the_runs_of_earlier_commands_and_ranks_them_by_harm() {
    let chaos =
        Chaos::run(&[("a-calm.yaml", CALM), CLUSTER], "a-calm.yaml -f cluster.yaml --seeds 0..21").exits(0);
    let again = "run z-storm.yaml -f cluster.yaml --cluster=sim --report=out";
    let chaos = chaos.then(&[("z-storm.yaml", STORM)], again).then(&[], again).exits(0);
    let index = &chaos.reports("index.html")[0];
    assert!(index.contains("1 outage, 21 passed") && index.find("z-storm") < index.find("a-calm"), "{index}");
    assert_eq!(index.matches("a-calm").count(), 21);
}

#[test]
fn two_runs_are_compared() {
    let chaos = Chaos::run(&[("it.yaml", CALM), CLUSTER], "it.yaml -f cluster.yaml")
        .then(&[("it.yaml", STORM)], "run it.yaml -f cluster.yaml --cluster=sim --report=after")
        .then(&[], "compare out after/it-0.json --html out/compare.html")
        .exits(0);
    let row = |name: &str| {
        chaos
            .text
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert_eq!(row("Verdict"), ["passed", "outage"]);
    assert_eq!(row("Workloads down"), ["0", "1", "worse"]);
    assert!(chaos.reports("compare.html")[0].contains(r#"class="worse""#));
    chaos.then(&[("other.json", "{}")], "compare out other.json").exits(2).says("not the record of a run");
}

#[test]
fn escape_codes_do_not_reach_the_terminal() {
    let code = "\u{1b}[2J\u{9b}\u{fffe}";
    let steps = json!([
        {"say": code},
        {"fault": {"name": code, "error": "InsufficientInstanceCapacity"}},
        {"deploy": {"name": "web"}},
        {"expect": {"within": "1m", "that": [{"pods": {"state": "running", "labels": {"app": code}}}]}},
    ]);
    let scenario =
        json!({"name": code, "description": code, "world": {"catalog": ["m6a.large"]}, "steps": steps});
    let scenario = scenario.to_string().replace('\u{9b}', "\\u009b").replace('\u{fffe}', "\\ufffe");
    let chaos =
        Chaos::run(&[("it.json", &scenario), CLUSTER], "it.json -f cluster.yaml").exits(1).says("\\u{1b}[2J");
    for text in [&chaos.text, &chaos.reports("junit.xml")[0]] {
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{fffe}']), "{text:?}");
    }
}

#[test]
fn a_log_line_has_its_own_time() {
    let scenario = "steps: [wait: 63s, deploy: {name: web}, wait: 1m]";
    let run = Chaos::play(scenario, "").exits(0).records().remove(0);
    let logged = run.logs.iter().find(|line| line.entry().message == "launched an instance").unwrap();
    let called = run.calls.iter().rfind(|call| call.action == "CreateFleet").unwrap();
    assert!((logged.at - called.at).abs() < 0.1, "{logged:?} {called:?}");
}

/// What `script` returns when Chromium runs it on `page` in a window of this width.
fn in_chromium(chromium: &Path, page: &str, width: u32, script: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let page = json!(page).to_string().replace('<', "\\u003c");
    let frame = format!(
        "<iframe style='width:{width}px;height:800px;border:0'></iframe><script>
         const frame = document.querySelector('iframe');
         frame.onload = () => {{
           const found = (document => {{ {script} }})(frame.contentDocument);
           document.body.textContent = '|' + encodeURIComponent(JSON.stringify(found)) + '|';
         }};
         frame.srcdoc = {page};
         </script>"
    );
    let file = folder.path().join("frame.html");
    fs::write(&file, format!("<!doctype html><meta charset=utf-8>{frame}")).unwrap();
    let output = Command::new(chromium)
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--dump-dom"])
        .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(file)
        .output()
        .unwrap();
    let dump = String::from_utf8(output.stdout).unwrap();
    let found =
        dump.split('|').nth(1).unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_str(&form_urlencoded::parse(found.as_bytes()).next().unwrap().0).unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_draws_the_reports_on_a_phone_and_a_laptop_and_shows_markup_as_text() {
    let chromium = which::which("chromium").unwrap();
    let markup = r#"<img src=x>"'&amp;</style>"#;
    let scenario = json!({
        "name": "report",
        "description": markup,
        "world": {"catalog": ["m5.large"]},
        "steps": [
            {"wait": "5m"},
            {"fault": {"name": markup, "error": "InsufficientInstanceCapacity", "match": {"capacityType": "on-demand"}}},
            {"deploy": {"name": "web", "replicas": 3, "requests": {"cpu": 1}}},
            {"expect": {"within": "5m", "that": [{"pods": {"state": "running"}}]}},
        ],
    });
    let chaos = Chaos::run(&[("report.json", &scenario.to_string()), CLUSTER], "report.json -f cluster.yaml")
        .exits(1);
    let script = "
        const all = selector => [...document.querySelectorAll(selector)];
        const share = (element, side) => {
          const [plot, box] = [element.closest('.plot'), element].map(it => it.getBoundingClientRect());
          return Math.round((box[side] - plot.left) / plot.width * 10);
        };
        return {
          back: all('nav a')[0].getAttribute('href'),
          logIsJson: all('#log')[0].textContent.includes('\"level\"'),
          foreign: all('script, img, link, [src]').length,
          verdict: all('.verdict')[0].innerText,
          texts: [all('header p')[0].innerText, all('.faults li')[0].firstChild.data.trim()],
          charts: all('figcaption b').map(title => title.innerText),
          shades: all('.shade').map(shade => [share(shade, 'left'), share(shade, 'right')]),
          pendingIsDrawn: [[25, 50], [75, 50]].map(([x, y]) => all('path')[0].isPointInFill(new DOMPoint(x, y))),
          explains: all('.problem')[0].innerText.includes('InsufficientInstanceCapacity'),
          neverServed: all('#waits dd').at(-1).innerText,
        };";
    let expected = json!({
        "back": "index.html",
        "logIsJson": false,
        "foreign": 0,
        "verdict": "failed",
        "texts": [markup, markup],
        "charts": ["Pending pods", "Nodes", "Cost per hour", "Cloud calls per 10 s"],
        "shades": [[5, 10], [5, 10], [5, 10], [5, 10]],
        "pendingIsDrawn": [false, true],
        "explains": true,
        "neverServed": "3",
    });
    let off_screen = "
        document.querySelectorAll('details').forEach(it => it.open = true);
        const edge = document.documentElement.clientWidth;
        const all = [...document.querySelectorAll('main *:not(svg *)')];
        return all.filter(it => it.getBoundingClientRect().right > edge + 1).map(it => it.outerHTML.slice(0, 80));";
    let chaos = chaos.then(&[], "compare out out --html out/compare.html").exits(0);
    for width in [360, 1280] {
        assert_eq!(
            in_chromium(&chromium, &chaos.reports("report-0.html")[0], width, script),
            expected,
            "{width} px"
        );
        for page in ["report-0.html", "index.html", "compare.html"] {
            assert_eq!(
                in_chromium(&chromium, &chaos.reports(page)[0], width, off_screen),
                json!([]),
                "{page} at {width} px"
            );
        }
    }
}
