//! What `plan`, `catalog` and `explain` share: a stand-in for the account, and their way of printing.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use console::style;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};
use tenon_controller::manifest::{self, Manifest};
use tenon_controller::offline::{Input, Model, Settings};
use tenon_e2e::words::printable;
use tenon_provider_api::{Clock, ClusterFacts, labels};
use tenon_provider_aws::{AwsProvider, Environment, Identity};
use tenon_provider_fake::{FakeCloud, World};

use super::sim_provider::route_into;

pub const SPOT_NOTE: &str =
    "Spot prices are a typical discount, not the market's, unless --world gives them.";

/// The exit code for input that cannot be used.
const BAD_INPUT: u8 = 2;

#[derive(clap::Args)]
pub struct Files {
    /// A file or folder of manifests, or - for standard input
    #[arg(short, long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    /// A table with more rows
    Wide,
    Json,
}

#[derive(clap::Args)]
pub struct Common {
    /// How to print the answer
    #[arg(short, long, value_enum, default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub account: Account,
}

/// Settings that change a plan. They are flags only: a shell's variables never change an answer.
#[derive(clap::Args)]
#[command(next_help_heading = "Account and controller")]
pub struct Account {
    /// The region [default: that of the zones in the input, or us-east-1]
    #[arg(long, conflicts_with = "world")]
    region: Option<String>,
    /// A world file with the account's subnets, instance types, prices and reservations
    #[arg(long, value_name = "FILE")]
    world: Option<PathBuf>,
    /// The cluster's version, which decides the images on offer [default: 1.34, or the first that has them]
    #[arg(long, value_name = "VERSION", conflicts_with = "world")]
    kubernetes_version: Option<String>,
    /// The share of an instance's memory that never reaches the kubelet [default: 0.075]
    #[arg(long, value_name = "FRACTION")]
    vm_memory_overhead_percent: Option<f64>,
    /// Network interfaces that hold no pods [default: 0]
    #[arg(long, value_name = "COUNT")]
    reserved_enis: Option<u32>,
    #[command(flatten)]
    pub settings: Settings,
}

/// Objects as they are read, and the little of them that decides what the account holds.
pub struct Reading {
    input: Input,
    objects: usize,
    /// Node classes, pools, and the zones of nodes and volumes.
    infrastructure: Vec<Value>,
    /// Where pods ask to run, as JSON.
    wishes: BTreeSet<String>,
}

impl Reading {
    pub fn new(input: Input) -> Self {
        Self { input, objects: 0, infrastructure: Vec::new(), wishes: BTreeSet::new() }
    }

    pub fn add(&mut self, mut manifest: Manifest) {
        self.objects += 1;
        // Karpenter's own instructions write `al2023@${ALIAS_VERSION}`, and no version changes a size.
        if let Some(Value::String(alias)) = manifest.value.pointer_mut("/spec/amiSelectorTerms/0/alias")
            && let Some((family, _)) = alias.split_once("@${")
        {
            *alias = format!("{family}@latest");
        }
        let value = &manifest.value;
        match manifest.kind() {
            "EC2NodeClass" | "NodePool" => self.infrastructure.push(value.clone()),
            "Node" => {
                self.infrastructure.push(json!({labels::ZONE: value["metadata"]["labels"][labels::ZONE]}))
            }
            _ => {
                let specs = [
                    &value["spec"],
                    &value["spec"]["template"]["spec"],
                    &value["spec"]["jobTemplate"]["spec"]["template"]["spec"],
                ];
                let of_pods = specs
                    .into_iter()
                    .flat_map(|spec| [&spec["nodeSelector"], &spec["affinity"]["nodeAffinity"]]);
                let wishes = of_pods.chain([&value["spec"]["nodeAffinity"], &value["allowedTopologies"]]);
                self.wishes.extend(wishes.filter(|wish| !wish.is_null()).map(Value::to_string));
            }
        }
        self.input.add(manifest);
    }
}

impl Files {
    pub async fn model(&self, account: Account) -> Result<Model> {
        let mut reading = Reading::new(Input::from_files(tenon_provider_aws::info(), &account.settings));
        let mut empty = Vec::new();
        for path in &self.files {
            let before = reading.objects;
            manifest::for_each(&[path], |manifest| reading.add(manifest))?;
            if reading.objects == before {
                empty.push(if path == "-" { "standard input".into() } else { path.display().to_string() });
            }
        }
        // As when the command that should have written them failed.
        ensure!(reading.objects > 0, "there is no Kubernetes object in {}", empty.join(" or "));
        let mut model = account.model(reading).await?;
        model.notes.extend(empty.iter().map(|name| format!("There is no Kubernetes object in {name}.")));
        Ok(model)
    }
}

impl Account {
    /// Resolves the node classes with the real provider, against a cloud inside this process.
    pub async fn model(self, reading: Reading) -> Result<Model> {
        let Reading { input, infrastructure, wishes, .. } = reading;
        let checked = input.finish(Clock::system().now())?;
        let mut notes = Vec::new();
        let world = match &self.world {
            Some(path) => {
                let mut world = World::load(path)?;
                if world.adopts() {
                    world.adopt(&infrastructure);
                }
                world
            }
            None => self.likely_world(&infrastructure, &wishes, &mut notes),
        };
        let mut options = tenon_provider_aws::Options::for_cluster(&world.cluster.name);
        options.vm_memory_overhead_percent =
            self.vm_memory_overhead_percent.unwrap_or(options.vm_memory_overhead_percent);
        options.reserved_enis = self.reserved_enis.unwrap_or(options.reserved_enis);
        options.disable_dry_run = true;
        let facts =
            ClusterFacts { kubernetes_version: world.cluster.version.clone(), ..ClusterFacts::default() };
        let cloud = FakeCloud::builder().world(world).build()?;
        let environment = Environment {
            region: cloud.region(),
            identity: Identity::Keys { access_key_id: "offline".into(), secret_access_key: "offline".into() },
            clock: Clock::system(),
            route: route_into(&cloud),
        };
        let provider = AwsProvider::with_environment(options, environment)?;
        let mut model = checked.resolve(&provider, &facts).await?;
        model.notes.extend(notes);
        Ok(model)
    }

    /// An account that holds whatever the manifests select.
    fn likely_world(
        &self,
        infrastructure: &[Value],
        wishes: &BTreeSet<String>,
        notes: &mut Vec<String>,
    ) -> World {
        let wishes: Vec<Value> = wishes.iter().filter_map(|wish| serde_json::from_str(wish).ok()).collect();
        // A class that comes from a cluster says which zones it has subnets in.
        let subnets =
            infrastructure.iter().filter_map(|class| class["status"]["subnets"].as_array()).flatten();
        let zones: BTreeSet<&str> = subnets.filter_map(|subnet| subnet["zone"].as_str()).collect();
        let known = json!({"key": labels::ZONE, "values": zones});

        let usual = World::default().region;
        let mut region = World::for_manifests(infrastructure.iter().chain([&known])).region;
        if region == usual && !json!([infrastructure, known]).to_string().contains(&usual) {
            region = World::for_manifests(&wishes).region;
        }
        let mut world = World { region: self.region.clone().unwrap_or(region), ..World::default() };
        if world.region != usual {
            notes.push(format!(
                "Prices are those of {usual}. To give those of {}, use --world.",
                world.region
            ));
        }
        let needs_newer = infrastructure
            .iter()
            .any(|class| class["spec"].to_string().to_lowercase().contains("windows2025"));
        if let Some(version) = self.kubernetes_version.as_deref().or(needs_newer.then_some("1.35")) {
            world.cluster.version = version.into();
        }
        if zones.is_empty() || self.region.is_some() {
            world.adopt(infrastructure.iter().chain(&wishes));
        } else {
            world.zones = Some(zones.into_iter().map(String::from).collect());
            world.adopt(infrastructure);
        }
        if !std::mem::take(&mut world.capacity_reservations).is_empty() {
            notes.push(
                "Capacity reservations are left out. Describe them in a file, and pass it as --world.".into(),
            );
        }
        world
    }
}

/// Prints what a command has to say, or why its input was refused.
pub fn finish(answer: Result<(String, ExitCode)>) -> Result<ExitCode> {
    match answer {
        Ok((text, code)) => match io::stdout().lock().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).context("cannot write the answer")
            }
            _ => Ok(code),
        },
        Err(error) => {
            for line in printable(format_args!("{error:#}")).lines() {
                eprintln!("{} {line}", style("error:").for_stderr().red().bold());
            }
            Ok(BAD_INPUT.into())
        }
    }
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// Text for a terminal, in paragraphs.
#[derive(Default)]
pub struct Page(Vec<String>);

impl Page {
    pub fn say(&mut self, paragraph: impl Into<String>) {
        self.0.push(paragraph.into());
    }

    /// Adds aligned columns. A heading that starts with `>` aligns its column to the right.
    pub fn table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
        table.add_rows(rows);
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let text = table.trim_fmt();
        let (head, body) = text.split_once('\n').unwrap_or((&text, ""));
        self.say(format!("{}\n{body}", style(head).dim()));
    }

    pub fn notes(&mut self, notes: &[String]) {
        if !notes.is_empty() {
            self.say(notes.iter().map(|note| format!("{} {note}", style("note:").yellow())).join("\n"));
        }
    }

    pub fn text(self) -> String {
        self.0.join("\n\n") + "\n"
    }
}

/// `1 node`, `1,200 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number as f64, 0), if number == 1 { "" } else { "s" })
}

/// A number with commas between its thousands.
pub fn grouped(number: f64, decimals: usize) -> String {
    let mut text = format!("{number:.decimals$}");
    let whole = text.find('.').unwrap_or(text.len());
    for position in (1..whole).rev().skip(2).step_by(3) {
        text.insert(position, ',');
    }
    text
}
