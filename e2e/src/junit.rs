//! Run records as JUnit XML: a suite for each run, and a case for each check.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::record::{Check, RunRecord, Verdict};
use crate::summary::{Summary, problems};
use crate::words::printable;

/// Collects runs as they end, and keeps only what it will write.
pub struct Junit(Report);

impl Default for Junit {
    fn default() -> Self {
        Self(Report::new("tenon"))
    }
}

impl Junit {
    pub fn add(&mut self, run: &RunRecord) {
        let name = printable(format_args!("{} ({}, seed {})", run.scenario, run.cluster, run.seed));
        let mut suite = TestSuite::new(name.as_str());
        suite.set_time(Duration::try_from_secs_f64(run.duration).unwrap_or_default());
        suite.add_property(("verdict", run.verdict().to_string().as_str()));
        let mut add = |case: &str, status| {
            let mut case = TestCase::new(printable(case), status);
            case.set_classname(name.as_str());
            suite.add_test_case(case);
        };
        match (&run.skipped, &run.untested) {
            (Some(reason), _) => add(&run.scenario, not_run(Verdict::Skipped, reason)),
            (_, Some(reason)) => {
                add(&run.scenario, not_run(Verdict::Untested, &format!("it tested nothing: {reason}")))
            }
            _ => {}
        }
        for check in &run.checks {
            let status = match check.verdict {
                Verdict::Failed => failure(run, check),
                Verdict::Passed if run.untested.is_none() => TestCaseStatus::success(),
                Verdict::Passed => not_run(Verdict::Untested, "it held, in a run that tested nothing"),
                verdict => not_run(verdict, &check.detail),
            };
            add(&check.name, status);
        }
        if run.skipped.is_none() {
            let harms = problems(run).into_iter().filter(|it| it.check.is_none()).map(|it| it.title);
            let lines = run.notes.iter().cloned().chain(harms).chain([Summary::of(run).in_words()]);
            suite.set_system_out(printable(itertools::join(lines, "\n")));
        }
        self.0.add_test_suite(suite);
    }

    pub fn render(mut self) -> anyhow::Result<String> {
        self.0.test_suites.sort_by(|a, b| a.name.as_str().cmp(b.name.as_str()));
        Ok(self.0.to_string()?)
    }
}

fn not_run(verdict: Verdict, why: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_type(verdict.to_string()).set_message(printable(why));
    status
}

fn failure(run: &RunRecord, check: &Check) -> TestCaseStatus {
    let cause = check.cause.as_ref().map(|cause| format!("Cause: {cause}. "));
    let trail = check
        .cause
        .iter()
        .flat_map(|cause| &cause.trail)
        .map(|link| format!("{} {}", link.object, link.text));
    let lines = trail.chain(run.events_before(check, 20).into_iter().map(ToString::to_string));
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status.set_message(printable(cause.unwrap_or_default() + &check.detail));
    status.set_description(printable(itertools::join(lines, "\n")));
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::CheckKind;

    #[test]
    fn failures_are_counted_and_text_stays_text() {
        let check = |verdict| {
            Check::new(
                "<a> & \"b\"\u{fffe}".into(),
                CheckKind::Expectation,
                verdict,
                1.0,
                "]]>\u{0}\u{1b}[31m\u{ffff}".into(),
            )
        };
        let mut junit = Junit::default();
        junit.add(&RunRecord {
            checks: vec![check(Verdict::Passed), check(Verdict::Failed)],
            ..RunRecord::default()
        });

        let xml = junit.render().unwrap();

        assert!(xml.contains(r#"tests="2""#) && xml.contains(r#"failures="1""#), "{xml}");
        assert!(xml.contains("&lt;a&gt; &amp; &quot;b&quot;"), "{xml}");
        assert!(!xml.contains(['\u{0}', '\u{1b}', '\u{fffe}', '\u{ffff}']), "{xml}");
    }
}
