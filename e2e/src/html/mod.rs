//! Reports as HTML pages that need nothing else: no script, no font and no request.

mod chart;
mod figures;

use askama::Template;
use itertools::Itertools;

use self::chart::{Band, Chart, Tick};
use self::figures::{CallRow, Summary, dollars, elapsed, seconds};
use crate::record::{Check, Event, LogLine, RunRecord, Verdict};

/// How many events are shown before a failed check.
const LEAD_UP: usize = 25;
/// How many events and log lines a page holds. The run's JSON has them all.
const MOST_LINES: usize = 2000;

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage<'a> {
    run: &'a RunRecord,
    summary: Summary,
    failures: Vec<(&'a Check, Vec<&'a Event>)>,
    faults: Vec<Band<'a>>,
    /// The fault windows, with overlaps joined.
    shades: Vec<Band<'a>>,
    marks: Vec<Tick>,
    times: Vec<Tick>,
    charts: Vec<Chart>,
    calls: Vec<CallRow>,
    events: &'a [Event],
    logs: &'a [LogLine],
}

/// The report of one run.
pub fn run(run: &RunRecord) -> anyhow::Result<String> {
    let axis = chart::TimeAxis::of(run);
    let page = RunPage {
        run,
        summary: Summary::of(run),
        failures: run.failures().map(|check| (check, run.events_before(check, LEAD_UP))).collect(),
        faults: run.faults.iter().map(|fault| axis.band(fault)).collect(),
        shades: axis.shades(&run.faults),
        marks: run.failures().map(|check| axis.tick(check.at)).collect(),
        times: axis.ticks(),
        charts: axis.charts(run),
        calls: CallRow::all(run),
        events: last_lines(&run.events),
        logs: last_lines(&run.logs),
    };
    Ok(page.render()?)
}

/// One line of an [`index`].
pub struct Entry {
    file: String,
    scenario: String,
    seed: u64,
    verdict: Verdict,
    summary: Summary,
}

impl Entry {
    /// `file` is the name of the run's report, in the same folder as the index.
    pub fn new(file: String, run: &RunRecord) -> Self {
        Self {
            file,
            scenario: run.scenario.clone(),
            seed: run.seed,
            verdict: run.verdict(),
            summary: Summary::of(run),
        }
    }
}

#[derive(Template)]
#[template(path = "index.html")]
struct IndexPage<'a> {
    entries: Vec<&'a Entry>,
}

/// A table of several runs, those that failed first, with a link to each report.
pub fn index(entries: &[Entry]) -> anyhow::Result<String> {
    let entries =
        entries.iter().sorted_by_key(|entry| (entry.verdict != Verdict::Failed, &entry.scenario, entry.seed));
    Ok(IndexPage { entries: entries.collect() }.render()?)
}

fn last_lines<T>(lines: &[T]) -> &[T] {
    &lines[lines.len().saturating_sub(MOST_LINES)..]
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Failed => "failed",
        Verdict::Skipped => "skipped",
    }
}
