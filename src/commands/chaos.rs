//! `tenon chaos`

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use console::style;
use itertools::Itertools;
use tenon_controller::manifest;
use tenon_e2e::container::ContainerBackend;
use tenon_e2e::engine::Harness;
use tenon_e2e::harness::Backend;
use tenon_e2e::kind::{KindBackend, KindOptions};
use tenon_e2e::local::{ControllerCommand, LocalBackend, binaries};
use tenon_e2e::record::{RunRecord, Verdict, stopwatch};
use tenon_e2e::scenario::{Manifest, Scenario};
use tenon_e2e::{junit, runner};

use super::live::{self, Live, count};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run scenarios, and exit with 0 only if every check holds
    Run(Box<RunArgs>),
    /// Print the JSON Schema of scenario files
    Schema,
}

#[derive(Debug, clap::Args)]
struct RunArgs {
    /// Scenario files, or folders of them
    #[arg(required = true, value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// Where to run them
    #[arg(long, value_enum, default_value_t = Cluster::Local)]
    cluster: Cluster,
    /// More manifests for every scenario: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Run only the scenarios that have one of these tags
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Seeds the random choices [default: the scenario's own]
    #[arg(long)]
    seed: Option<u64>,
    /// Run once for each seed from A up to, and not including, B
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, conflicts_with = "seed")]
    seeds: Option<Range<u64>>,
    /// Write junit.xml, and a record of each run, to this folder
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// A setting for the controller, by its variable's name
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
    /// The controller under test
    #[arg(long, value_enum, default_value_t = Controller::Tenon)]
    controller: Controller,
    /// Karpenter's program, for --controller karpenter
    #[arg(long, env = "KARPENTER_BIN", value_name = "FILE")]
    karpenter_bin: Option<PathBuf>,
    /// Install these CRDs instead of Tenon's, on --cluster local
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// Show every step, which is the default for a single run
    #[arg(short, long)]
    verbose: bool,
    /// For kind and container: an image of deploy/Dockerfile's `harness` target [default: made from this program]
    #[arg(long, value_name = "REPOSITORY:TAG")]
    image: Option<String>,
    #[command(flatten)]
    kind: KindOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Cluster {
    /// A real control plane, as child processes
    Local,
    /// The same control plane and the fake cloud in containers; needs Docker
    Container,
    /// A kind cluster, with the controller and the fake cloud installed by Helm
    Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Controller {
    Tenon,
    /// Stock Karpenter, on --cluster local
    Karpenter,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Run(args) => run_scenarios(*args).await,
        Command::Schema => {
            println!("{:#}", Scenario::schema());
            Ok(ExitCode::SUCCESS)
        }
    }
}

async fn run_scenarios(args: RunArgs) -> Result<ExitCode> {
    let scenarios = args.load_scenarios()?;
    let mut results = Results::new(args.report.clone())?;
    let backend = args.backend().await?;
    let interrupt = live::on_signal()?;
    let narrate = args.verbose || (scenarios.len() == 1 && args.seeds.is_none());
    let runs = scenarios.iter().flat_map(|scenario| args.seeds(scenario).map(move |seed| (scenario, seed)));
    for (scenario, seed) in runs.take_while(|_| !interrupt.is_cancelled()) {
        if narrate {
            println!("{} {}", style(&scenario.name).bold(), style(scenario.description.trim_end()).dim());
        }
        let live = Live::new(&format!("starting {}", scenario.name), narrate, interrupt.clone());
        let run = runner::run(&*backend, scenario, seed, &live).await;
        drop(live);
        results.add(run)?;
    }
    let code = results.finish()?;
    Ok(if interrupt.is_cancelled() { ExitCode::FAILURE } else { code })
}

impl RunArgs {
    /// Reads them all before any runs, so that a mistake in the last is found at once.
    fn load_scenarios(&self) -> Result<Vec<Scenario>> {
        let added =
            manifest::read(&self.files)?.into_iter().map(|read| Manifest::Object(read.value)).collect_vec();
        let (mut scenarios, mut names) = (Vec::new(), BTreeSet::new());
        for path in self.scenarios.iter().map(|path| scenario_files(path)).flatten_ok() {
            let mut scenario = Scenario::load(&path?)?;
            ensure!(names.insert(file_stem(&scenario.name)), "two scenarios are named `{}`", scenario.name);
            scenario.manifests.extend(added.iter().cloned());
            scenario.controller.env.extend(self.settings.iter().cloned());
            scenarios.push(scenario);
        }
        scenarios.retain(|scenario| {
            self.tags.is_empty() || self.tags.iter().any(|tag| scenario.tags.contains(tag))
        });
        ensure!(!scenarios.is_empty(), "no scenario has the tag {}", self.tags.join(" or "));
        Ok(scenarios)
    }

    fn seeds(&self, scenario: &Scenario) -> impl Iterator<Item = u64> + use<> {
        let only = self.seeds.is_none().then_some(self.seed.unwrap_or(scenario.seed));
        self.seeds.clone().into_iter().flatten().chain(only)
    }

    async fn backend(&self) -> Result<Box<dyn Backend>> {
        let stock = self.controller == Controller::Tenon && self.crds.is_empty();
        ensure!(stock || self.cluster == Cluster::Local, "--controller and --crds need --cluster local");
        match self.cluster {
            Cluster::Local => {
                let command = self.controller_command()?;
                binaries::fetch_control_plane().await?;
                Ok(Box::new(LocalBackend::new(command)))
            }
            Cluster::Container => {
                Ok(Box::new(ContainerBackend::new(own_controller()?, &self.harness()?).await?))
            }
            Cluster::Kind => {
                Ok(Box::new(KindBackend::open(&self.kind, &self.harness()?, own_controller()?.crds).await?))
            }
        }
    }

    fn harness(&self) -> Result<Harness> {
        Ok(self.image.clone().map_or(Harness::Program(std::env::current_exe()?), Harness::Image))
    }

    fn controller_command(&self) -> Result<ControllerCommand> {
        let mut command = own_controller()?;
        if !self.crds.is_empty() {
            command.crds = manifest::read(&self.crds)?.into_iter().map(|crd| crd.value).collect();
        }
        if self.controller == Controller::Karpenter {
            let program = self.karpenter_bin.as_ref().context("set KARPENTER_BIN to Karpenter's program")?;
            let program =
                which::which(program).with_context(|| format!("cannot run {}", program.display()))?;
            command = ControllerCommand::karpenter(program, command.crds);
        }
        Ok(command)
    }
}

/// This program's `controller` command.
pub fn own_controller() -> Result<ControllerCommand> {
    let crds = tenon_controller::api::crds(&tenon_provider_aws::info());
    Ok(ControllerCommand::tenon(std::env::current_exe()?, crds))
}

/// A folder's own YAML and JSON files. Its subfolders are left for the manifests that they use.
fn scenario_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files: Vec<_> = fs::read_dir(path)?.map_ok(|entry| entry.path()).try_collect()?;
    files.retain(|file| {
        ["yaml", "yml", "json"].iter().any(|ending| file.extension() == Some(ending.as_ref()))
    });
    ensure!(!files.is_empty(), "{} holds no scenario file", path.display());
    files.sort();
    Ok(files)
}

/// Prints each run's verdict, and writes the reports.
pub struct Results {
    folder: Option<PathBuf>,
    /// Only what the summaries need, since a sweep has thousands.
    runs: Vec<RunRecord>,
}

impl Results {
    fn new(folder: Option<PathBuf>) -> Result<Self> {
        if let Some(folder) = &folder {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(Self { folder, runs: Vec::new() })
    }

    pub fn add(&mut self, mut run: RunRecord) -> Result<()> {
        let passed = run.checks.iter().filter(|check| check.verdict == Verdict::Passed).count();
        let about = format!("{}, seed {}, {}", run.cluster, run.seed, stopwatch(run.duration));
        let (mark, about) = match run.verdict() {
            Verdict::Passed => (style("passed ").green(), format!("{}, {about}", count(passed, "check"))),
            Verdict::Failed => (style("FAILED ").red().bold(), about),
            Verdict::Skipped => (style("skipped").yellow(), run.skipped.clone().unwrap_or_default()),
        };
        print!("{mark} {} {}\n{}", run.scenario, style(format!("({about})")).dim(), live::failures(&run));
        if run.verdict() != Verdict::Skipped {
            self.write(
                &format!("{}-{}.json", file_stem(&run.scenario), run.seed),
                &serde_json::to_string(&run)?,
            )?;
        }
        let events =
            if run.verdict() == Verdict::Failed { std::mem::take(&mut run.events) } else { Vec::new() };
        let (samples, calls, pod_waits, logs, steps) = Default::default();
        self.runs.push(RunRecord { events, samples, calls, pod_waits, logs, steps, ..run });
        Ok(())
    }

    fn finish(self) -> Result<ExitCode> {
        self.write("junit.xml", &junit::render(&self.runs)?)?;
        let [passed, failed, skipped] = [Verdict::Passed, Verdict::Failed, Verdict::Skipped]
            .map(|verdict| self.runs.iter().filter(|run| run.verdict() == verdict).count());
        if self.runs.len() > 1 {
            println!("\n{passed} passed, {failed} failed, {skipped} skipped");
        }
        if let Some(folder) = &self.folder {
            println!("Reports are in {}", folder.display());
        }
        ensure!(passed + failed > 0, "no scenario ran");
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(name)) else { return Ok(()) };
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A scenario's name as part of a file's name.
fn file_stem(name: &str) -> String {
    name.chars()
        .take(60)
        .map(|letter| if letter.is_alphanumeric() || letter == '_' { letter } else { '-' })
        .collect()
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or_else(|| "expected a range such as 0..100".to_owned())
}

pub fn parse_setting(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "expected NAME=VALUE".to_owned())
}
