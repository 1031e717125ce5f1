//! What `tenon chaos run` prints and writes of its runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use console::{StyledObject, style};
use itertools::Itertools;
use tenon_e2e::html::{self, Entry};
use tenon_e2e::junit::Junit;
use tenon_e2e::record::{RunRecord, Verdict};
use tenon_e2e::scenario::Scenario;
use tenon_e2e::summary::{FIGURES, Figure, Summary, problems};
use tenon_e2e::words::{count, printable, stopwatch};

use super::offline::Page;

/// One line of JSON for each run that was reported to a folder, by any command. The index is made from it.
const RUNS: &str = "runs.jsonl";
/// How many runs the closing table ranks.
const MOST_RANKED: usize = 15;
const LINE_WIDTH: usize = 300;

pub struct Results {
    folder: Option<PathBuf>,
    /// In a sweep, only the runs that fail are printed and get files of their own.
    is_sweep: bool,
    entries: Vec<Entry>,
    junit: Junit,
}

impl Results {
    pub fn new(folder: Option<PathBuf>, is_sweep: bool) -> Result<Self> {
        if let Some(folder) = &folder {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(Self { folder, is_sweep, entries: Vec::new(), junit: Junit::default() })
    }

    pub fn add(&mut self, run: &RunRecord) -> Result<()> {
        let mut entry = Entry { report: None, summary: Summary::of(run) };
        if !self.is_sweep || run.verdict() == Verdict::Failed {
            say(&describe(run));
            if self.folder.is_some() && run.verdict() != Verdict::Skipped {
                let stem = format!("{}-{}", file_stem(&run.scenario), run.seed);
                self.write(&format!("{stem}.json"), &serde_json::to_string(run)?)?;
                self.write(entry.report.insert(format!("{stem}.html")), &html::run(run)?)?;
            }
        } else if (self.entries.len() + 1).is_multiple_of(100) {
            eprintln!("{} runs so far", self.entries.len() + 1);
        }
        self.entries.push(entry);
        self.junit.add(run);
        Ok(())
    }

    /// Saves a shrunk scenario with the reports, or prints it if there are none.
    pub fn add_scenario(&self, scenario: &Scenario) -> Result<()> {
        let (name, yaml) =
            (format!("{}.yaml", file_stem(&scenario.name)), serde_saphyr::to_string(scenario)?);
        say(&match &self.folder {
            Some(folder) => format!(
                "Shrunk to {}: {}\n",
                count(scenario.steps.len(), "step"),
                folder.join(&name).display()
            ),
            None => format!("---\n{yaml}\n"),
        });
        self.write(&name, &yaml)
    }

    /// Returns the verdict of each run.
    pub fn finish(mut self) -> Result<Vec<Verdict>> {
        self.entries.sort_by(|a, b| a.summary.by_harm(&b.summary));
        let verdicts = self.entries.iter().map(|entry| entry.summary.verdict).collect_vec();
        if self.entries.len() > 1 {
            say(&format!("\n{}\n{}\n", self.ranking(), tally(&verdicts)));
        }
        let junit = std::mem::take(&mut self.junit).render()?;
        self.write("junit.xml", &junit)?;
        if let Some(folder) = &self.folder {
            let runs = folder.join(RUNS);
            let all =
                merge(&runs, &self.entries).with_context(|| format!("cannot update {}", runs.display()))?;
            self.write("index.html", &html::index(&all)?)?;
            say(&format!("Reports start at {}\n", folder.join("index.html").display()));
        }
        ensure!(verdicts.iter().any(|verdict| *verdict != Verdict::Skipped), "no scenario ran");
        Ok(verdicts)
    }

    fn ranking(&self) -> String {
        let figures = &FIGURES[..Figure::IN_RANKING];
        let names = figures.iter().map(|figure| format!(">{}", figure.name.to_uppercase())).collect_vec();
        let headings =
            ["MOST HARMFUL FIRST", ">SEED", "VERDICT"].into_iter().chain(names.iter().map(String::as_str));
        let rows = self.entries.iter().take(MOST_RANKED).map(|Entry { summary: run, .. }| {
            let about = [printable(&run.scenario), run.seed.to_string(), run.verdict.to_string()];
            about.into_iter().chain(figures.iter().map(|figure| figure.of(run))).collect()
        });
        let mut page = Page::default();
        page.table(&headings.collect_vec(), rows);
        page.text()
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(name)) else { return Ok(()) };
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A closed pipe must not keep the reports from being written.
fn say(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}

/// Adds runs to a folder's list, and returns the latest of each scenario and seed.
fn merge(path: &std::path::Path, new: &[Entry]) -> Result<Vec<Entry>> {
    let mut file = File::options().create(true).read(true).append(true).open(path)?;
    file.lock()?;
    let earlier: Vec<Entry> =
        serde_json::Deserializer::from_str(&io::read_to_string(&file)?).into_iter().try_collect()?;
    let lines: String =
        new.iter().map(|entry| serde_json::to_string(entry).map(|line| line + "\n")).try_collect()?;
    file.write_all(lines.as_bytes())?;
    let keyed = |entry: Entry| ((file_stem(&entry.summary.scenario), entry.summary.seed), entry);
    let latest: BTreeMap<_, _> = earlier.into_iter().chain(new.iter().cloned()).map(keyed).collect();
    Ok(latest.into_values().collect())
}

fn tally(verdicts: &[Verdict]) -> String {
    let runs = |wanted| verdicts.iter().filter(|verdict| **verdict == wanted).count();
    let usual = [Verdict::Passed, Verdict::Failed, Verdict::Skipped]
        .map(|verdict| format!("{} {verdict}", runs(verdict)));
    let rare = [(Verdict::Outage, "with an outage"), (Verdict::Untested, "untested")].into_iter();
    let rare = rare
        .filter(|(verdict, _)| runs(*verdict) > 0)
        .map(|(verdict, words)| format!("{} {words}", runs(verdict)));
    usual.into_iter().chain(rare).join(", ")
}

fn mark(verdict: Verdict) -> StyledObject<&'static str> {
    match verdict {
        Verdict::Failed => style("FAILED ").red().bold(),
        Verdict::Outage => style("OUTAGE ").yellow().bold(),
        Verdict::Untested => style("untested").magenta().bold(),
        Verdict::Passed => style("passed ").green(),
        Verdict::Skipped => style("skipped").yellow(),
    }
}

/// A run's verdict, what was left out of it, what went wrong and why, and its figures.
pub fn describe(run: &RunRecord) -> String {
    let passed = run.checks.iter().filter(|check| check.verdict == Verdict::Passed).count();
    let about = format!("{}, seed {}, {}", run.cluster, run.seed, stopwatch(run.duration));
    let about = match run.verdict() {
        Verdict::Skipped => run.skipped.clone().unwrap_or_default(),
        Verdict::Passed => format!("{}, {about}", count(passed, "check")),
        _ => about,
    };
    let short = |text: String| console::truncate_str(&printable(text), LINE_WIDTH, "…").into_owned();
    let mut lines = vec![format!(
        "{} {} {}",
        mark(run.verdict()),
        printable(&run.scenario),
        style(format!("({about})")).dim()
    )];
    lines.extend(run.notes.iter().map(|note| format!("  {} {}", style("note:").yellow(), printable(note))));
    lines.extend(run.untested.iter().map(|why| format!("  It tested nothing: {}", printable(why))));
    for problem in problems(run) {
        lines.extend(
            problem.cause.map(|cause| format!("  {}", style(short(format!("Cause: {cause}"))).bold())),
        );
        let sign = if problem.check.is_some() { style("✗").red() } else { style("!").yellow() };
        lines.push(format!("  {sign} {}", printable(&problem.title)));
        lines.extend(problem.detail.lines().map(|line| format!("    {}", printable(line))));
        let story = match (problem.cause, problem.check) {
            (Some(cause), _) => {
                cause.trail.iter().map(|link| format!("→ {} {}", link.object, link.text)).collect()
            }
            (_, Some(check)) => run.events_before(check, 6).into_iter().map(ToString::to_string).collect(),
            _ => Vec::new(),
        };
        lines.extend(story.into_iter().map(|line| format!("      {}", style(short(line)).dim())));
    }
    if !run.samples.is_empty() {
        let since = (run.measured_from >= 1.0)
            .then(|| format!("From the first fault, at {}: ", stopwatch(run.measured_from)));
        lines.push(format!("  {}", style(since.unwrap_or_default() + &Summary::of(run).in_words()).cyan()));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// A scenario's name as part of a file's name.
pub fn file_stem(name: &str) -> String {
    name.chars()
        .take(60)
        .map(|letter| if letter.is_alphanumeric() || letter == '_' { letter } else { '-' })
        .collect()
}
