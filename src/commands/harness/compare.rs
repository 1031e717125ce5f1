//! `tenon chaos compare`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use console::style;
use itertools::Itertools;
use tenon_e2e::html::{self, Pair};
use tenon_e2e::record::RunRecord;
use tenon_e2e::summary::{FIGURES, Summary};
use tenon_e2e::words::printable;

use super::offline::{Page, finish};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's JSON record, or a --report folder
    first: PathBuf,
    /// Another. The runs of two folders are paired by scenario and seed
    second: PathBuf,
    /// Also write the comparison as an HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    finish(compare(args).map(|text| (text, ExitCode::SUCCESS)))
}

fn compare(Args { first, second, html }: &Args) -> Result<String> {
    let (ours, theirs) = (read(first)?, read(second)?);
    let is_one_pair = ours.len() == 1 && theirs.len() == 1;
    let names = [first, second].map(|path| printable(path.display()));
    let pairs = ours.iter().filter_map(|one| {
        let other =
            theirs.iter().find(|it| is_one_pair || (&it.scenario, it.seed) == (&one.scenario, one.seed))?;
        Some(Pair { names: &names, runs: [one, other] })
    });
    let pairs = pairs.collect_vec();
    ensure!(!pairs.is_empty(), "{} and {} have no run of the same scenario and seed", names[0], names[1]);

    let mut page = Page::default();
    for Pair { runs, .. } in &pairs {
        let [one, other] = runs.map(Summary::of);
        page.say(style(printable(format_args!("{}, seed {}", one.scenario, one.seed))).bold().to_string());
        let about = [
            vec!["Controller".to_owned(), printable(&one.controller), printable(&other.controller)],
            vec!["Verdict".to_owned(), one.verdict.to_string(), other.verdict.to_string()],
        ];
        let figures = FIGURES.iter().map(|it| {
            vec![it.name.to_owned(), it.of(&one), it.of(&other), it.change(&one, &other).to_owned()]
        });
        page.table(
            &["", &format!(">{}", names[0]), &format!(">{}", names[1]), ""],
            about.into_iter().chain(figures),
        );
    }
    let unpaired = ours.len() + theirs.len() - 2 * pairs.len();
    page.notes(
        Vec::from_iter((unpaired > 0).then(|| format!("Runs with no counterpart are left out: {unpaired}.")))
            .as_slice(),
    );
    if let Some(file) = html {
        fs::write(file, html::compare(&pairs)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(page.text())
}

fn read(path: &Path) -> Result<Vec<RunRecord>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = fs::read_dir(path)?.map_ok(|entry| entry.path()).try_collect()?;
        files.retain(|file| file.extension() == Some("json".as_ref()));
        files.sort();
        ensure!(!files.is_empty(), "{} holds no record of a run", path.display());
    }
    let record = |file: &PathBuf| {
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        let run: RunRecord = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} is not the record of a run", file.display()))?;
        ensure!(!run.cluster.is_empty(), "{} is not the record of a run", file.display());
        ensure!(
            !run.controller.is_empty(),
            "{} has no figures to compare; run its scenario again",
            file.display()
        );
        Ok(run)
    };
    files.iter().map(record).collect()
}
