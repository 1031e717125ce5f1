//! `tenon chaos`

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tenon_controller::{manifest, offline};
use tenon_e2e::container::ContainerBackend;
use tenon_e2e::engine::Harness;
use tenon_e2e::harness::Backend;
use tenon_e2e::kind::{KindBackend, KindOptions};
use tenon_e2e::local::{ControllerCommand, LocalBackend, binaries};
use tenon_e2e::scenario::{Manifest, Scenario};
use tenon_e2e::{experiments, monkey, runner};

use super::live::{self, Live};
use super::results::{Results, file_stem};
use super::thresholds::Thresholds;
use super::{compare, sim};

/// With more seeds than this, only the runs that fail are shown and get files of their own.
const SWEEP: u64 = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run scenarios, and exit with 0 only if every check holds
    Run(Box<RunArgs>),
    /// Show two runs side by side, such as those before and after a change
    Compare(compare::Args),
    /// Print the JSON Schema of scenario files
    Schema,
    /// List the built-in scenarios, or print one to start your own from
    Show { name: Option<String> },
}

#[derive(Debug, clap::Args)]
struct RunArgs {
    /// Scenario files, folders of them, names that `chaos show` lists, or `experiments` for all of those but the monkey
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
    /// Split the seeds into COUNT ranges, and run only the one at INDEX, from 0
    #[arg(long, value_name = "INDEX/COUNT", value_parser = parse_shard, requires = "seeds")]
    shard: Option<(u32, u32)>,
    /// Write junit.xml, and each run's HTML report and JSON record, to this folder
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
    #[command(flatten)]
    thresholds: Thresholds,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Cluster {
    /// A real control plane, as child processes
    Local,
    /// The same control plane and the fake cloud in containers; needs Docker
    Container,
    /// A kind cluster, with the controller and the fake cloud installed by Helm
    Kind,
    /// A model of a cluster, in virtual time
    Sim,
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
        Command::Compare(args) => compare::run(&args),
        Command::Schema => {
            println!("{:#}", Scenario::schema());
            Ok(ExitCode::SUCCESS)
        }
        Command::Show { name: Some(name) } => {
            let source = experiments::sources().find(|(known, _)| *known == name);
            print!(
                "{}",
                source.with_context(|| format!("`{name}` is not built in; {}", built_in_names()))?.1
            );
            Ok(ExitCode::SUCCESS)
        }
        Command::Show { name: None } => {
            for (name, source) in experiments::sources() {
                println!("{name:18} {}", Scenario::parse(name, source)?.description);
            }
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn built_in_names() -> String {
    format!("the built-in scenarios are {}", experiments::sources().map(|(name, _)| name).join(", "))
}

async fn run_scenarios(args: RunArgs) -> Result<ExitCode> {
    let scenarios = args.load_scenarios()?;
    let is_sweep = args.seeds.as_ref().is_some_and(|seeds| seeds.end - seeds.start > SWEEP);
    let mut results = Results::new(args.report.clone(), is_sweep)?;
    let backend = args.backend().await?;
    let interrupt = live::on_signal()?;
    let narrate = args.verbose || (scenarios.len() == 1 && args.seeds.is_none());
    let runs = scenarios.iter().flat_map(|scenario| args.seeds(scenario).map(move |seed| (scenario, seed)));
    let runs = runs.take_while(|_| !interrupt.is_cancelled());
    if let Some(backend) = backend {
        for (scenario, seed) in runs {
            let live = Live::announcing(scenario, narrate, interrupt.clone());
            let run = runner::run(&*backend, &monkey::draw(scenario, seed)?, seed, &live).await;
            drop(live);
            results.add(&run)?;
        }
    } else {
        sim::run(runs, narrate, &interrupt, &mut results).await?;
    }
    let all_pass = results.finish()?.into_iter().all(|verdict| args.thresholds.allow(verdict));
    Ok(if all_pass && !interrupt.is_cancelled() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl RunArgs {
    /// Reads them all before any runs, so that a mistake in the last is found at once.
    fn load_scenarios(&self) -> Result<Vec<Scenario>> {
        let added = manifest::read(&self.files)?;
        if self.crds.is_empty() && !added.is_empty() {
            for warning in offline::check(added.iter().cloned(), &tenon_provider_aws::info())? {
                live::note(warning);
            }
        }
        let added = added.into_iter().map(|read| Manifest::Object(read.value)).collect_vec();
        let (mut scenarios, mut names) = (Vec::new(), BTreeSet::new());
        for scenario in self.scenarios.iter().map(|path| scenarios_at(path)).flatten_ok() {
            let mut scenario = scenario?;
            ensure!(names.insert(file_stem(&scenario.name)), "two scenarios are named `{}`", scenario.name);
            scenario.manifests.extend(added.iter().cloned());
            experiments::add_samples(&mut scenario)?;
            scenario.finally.extend(self.thresholds.conditions());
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
        let (index, count) = self.shard.unwrap_or((0, 1));
        let shard = self.seeds.as_ref().map(|Range { start, end }| {
            let bound =
                |index: u32| start + (u128::from(end - start) * u128::from(index) / u128::from(count)) as u64;
            bound(index)..bound(index + 1)
        });
        shard.into_iter().flatten().chain(only)
    }

    /// `None` for the simulator, which needs a runtime of its own for each run.
    async fn backend(&self) -> Result<Option<Box<dyn Backend>>> {
        let stock = self.controller == Controller::Tenon && self.crds.is_empty();
        ensure!(stock || self.cluster == Cluster::Local, "--controller and --crds need --cluster local");
        Ok(Some(match self.cluster {
            Cluster::Sim => return Ok(None),
            Cluster::Local => {
                let command = self.controller_command()?;
                binaries::fetch_control_plane().await?;
                Box::new(LocalBackend::new(command))
            }
            Cluster::Container => Box::new(ContainerBackend::new(own_controller()?, &self.harness()?).await?),
            Cluster::Kind => {
                Box::new(KindBackend::open(&self.kind, &self.harness()?, own_controller()?.crds).await?)
            }
        }))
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

fn scenarios_at(path: &Path) -> Result<Vec<Scenario>> {
    if path.extension().is_some() || path.components().count() > 1 || path.exists() {
        return scenario_files(path)?.iter().map(|file| Scenario::load(file)).collect();
    }
    let built_in = experiments::named(&path.to_string_lossy())?;
    ensure!(!built_in.is_empty(), "there is no file {}, and {}", path.display(), built_in_names());
    Ok(built_in)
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

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or_else(|| "expected a range such as 0..100".to_owned())
}

fn parse_shard(text: &str) -> Result<(u32, u32), String> {
    let shard =
        text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    shard
        .filter(|(index, count)| index < count)
        .ok_or_else(|| "expected an index below a count, such as 0/4".to_owned())
}

pub fn parse_setting(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "expected NAME=VALUE".to_owned())
}
