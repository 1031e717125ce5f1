//! Reports as HTML pages that need nothing else: no script, no font and no request.

mod calls;
mod chart;

use askama::Template;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::calls::CallRow;
use self::chart::{Band, Plots, TimeAxis};
use crate::record::{Availability, Event, LogLine, RunRecord};
use crate::summary::{FIGURES, Figure, Problem, Summary, problems};
use crate::words::{count, dollars, elapsed, seconds, stopwatch};

/// How many events are shown before a failed check.
const LEAD_UP: usize = 25;
/// How many events, log lines or runs a page holds. The JSON files have them all.
const MOST_LINES: usize = 2000;
/// How many workloads are shown before the rest are folded away.
const MOST_WORKLOADS: usize = 8;

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage<'a> {
    run: &'a RunRecord,
    summary: Summary,
    problems: Vec<(Vec<&'a Event>, Problem<'a>)>,
    workloads: (&'a [Availability], &'a [Availability]),
    faults: Vec<Band<'a>>,
    plots: Plots<'a>,
    calls: Vec<CallRow>,
    events: &'a [Event],
    logs: &'a [LogLine],
}

/// The report of one run.
pub fn run(run: &RunRecord) -> anyhow::Result<String> {
    let axis = TimeAxis::of(&[run]);
    let lead_up =
        |problem: &Problem| problem.check.map(|check| run.events_before(check, LEAD_UP)).unwrap_or_default();
    let page = RunPage {
        run,
        summary: Summary::of(run),
        problems: problems(run).into_iter().map(|problem| (lead_up(&problem), problem)).collect(),
        workloads: run.workloads.split_at(run.workloads.len().min(MOST_WORKLOADS)),
        faults: run.faults.iter().map(|fault| axis.band(fault)).collect(),
        plots: axis.plots(run),
        calls: CallRow::all(run),
        events: last_lines(&run.events),
        logs: last_lines(&run.logs),
    };
    Ok(page.render()?)
}

/// One line of an [`index`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The name of the run's report, in the same folder as the index, if it has one.
    pub report: Option<String>,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Template)]
#[template(path = "index.html")]
struct IndexPage<'a> {
    entries: Vec<&'a Entry>,
    total: usize,
    tally: String,
    figures: &'a [Figure],
}

/// A table of several runs, the most harmful first, with a link to each report.
pub fn index(entries: &[Entry]) -> anyhow::Result<String> {
    let ranked = entries.iter().sorted_by(|a, b| a.summary.by_harm(&b.summary));
    let verdicts = ranked.clone().map(|entry| entry.summary.verdict).dedup_with_count();
    let page = IndexPage {
        tally: verdicts.map(|(runs, verdict)| format!("{runs} {verdict}")).join(", "),
        entries: ranked.take(MOST_LINES).collect(),
        total: entries.len(),
        figures: &FIGURES[..Figure::IN_RANKING],
    };
    Ok(page.render()?)
}

/// Two runs, each with the name that tells it from the other.
pub struct Pair<'a> {
    pub names: &'a [String; 2],
    pub runs: [&'a RunRecord; 2],
}

struct Sides<'a> {
    names: &'a [String; 2],
    summaries: [Summary; 2],
    /// The workloads that either run harmed most.
    workloads: Vec<(&'a str, [Option<&'a Availability>; 2])>,
    plots: Plots<'a>,
}

#[derive(Template)]
#[template(path = "compare.html")]
struct ComparePage<'a> {
    pairs: Vec<Sides<'a>>,
    figures: &'a [Figure],
}

/// Pairs of runs, side by side.
pub fn compare(pairs: &[Pair]) -> anyhow::Result<String> {
    let pairs = pairs.iter().map(|&Pair { names, runs }| {
        let worst = runs[0].workloads.iter().interleave(&runs[1].workloads).map(|it| it.workload.as_str());
        let in_each = |name| (name, runs.map(|run| run.workloads.iter().find(|it| it.workload == name)));
        Sides {
            names,
            summaries: runs.map(Summary::of),
            workloads: worst.unique().take(MOST_WORKLOADS).map(in_each).collect(),
            plots: TimeAxis::of(&runs).plots_of_both(runs, names),
        }
    });
    Ok(ComparePage { pairs: pairs.collect(), figures: &FIGURES }.render()?)
}

fn last_lines<T>(lines: &[T]) -> &[T] {
    &lines[lines.len().saturating_sub(MOST_LINES)..]
}

fn or_dash(value: &Option<f64>) -> String {
    value.map_or("–".to_owned(), seconds)
}
