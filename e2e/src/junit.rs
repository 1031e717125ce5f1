//! Run records as JUnit XML: a suite for each run, and a case for each check.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::record::{RunRecord, Verdict};

pub fn render(runs: &[RunRecord]) -> anyhow::Result<String> {
    let mut report = Report::new("tenon");
    report.add_test_suites(runs.iter().map(suite));
    Ok(report.to_string()?)
}

fn suite(run: &RunRecord) -> TestSuite {
    let name = format!("{} ({}, seed {})", run.scenario, run.cluster, run.seed);
    let mut suite = TestSuite::new(name.as_str());
    suite.set_time(Duration::try_from_secs_f64(run.duration).unwrap_or_default());
    let mut add = |case: &str, status| {
        let mut case = TestCase::new(case, status);
        case.set_classname(name.as_str());
        suite.add_test_case(case);
    };
    let with = |mut status: TestCaseStatus, message: &str| {
        status.set_message(message);
        status
    };
    if let Some(reason) = &run.skipped {
        add(&run.scenario, with(TestCaseStatus::skipped(), reason));
    }
    for check in &run.checks {
        let status = match check.verdict {
            Verdict::Passed => TestCaseStatus::success(),
            Verdict::Skipped => with(TestCaseStatus::skipped(), &check.detail),
            Verdict::Failed => {
                let mut status = with(TestCaseStatus::non_success(NonSuccessKind::Failure), &check.detail);
                status.set_description(itertools::join(run.events_before(check, 20), "\n"));
                status
            }
        };
        add(&check.name, status);
    }
    suite
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Check, CheckKind};

    #[test]
    fn failures_are_counted_and_text_stays_text() {
        let check = |verdict| Check {
            name: "<a> & \"b\"".into(),
            kind: CheckKind::Expectation,
            verdict,
            at: 1.0,
            detail: "]]>\u{0}\u{1b}[31m".into(),
            subjects: Vec::new(),
        };
        let run = RunRecord {
            checks: vec![check(Verdict::Passed), check(Verdict::Failed)],
            ..RunRecord::default()
        };

        let xml = render(&[run]).unwrap();

        assert!(xml.contains(r#"tests="2""#) && xml.contains(r#"failures="1""#), "{xml}");
        assert!(xml.contains("&lt;a&gt; &amp; &quot;b&quot;"), "{xml}");
        assert!(!xml.contains(['\u{0}', '\u{1b}']), "{xml}");
    }
}
