//! `tenon catalog`: what each pool can launch.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use console::style;
use itertools::Itertools;
use tenon_controller::offline::report::{Catalog, CatalogEntry};
use tenon_provider_api::CapacityType;
use tenon_provider_api::resources::{CPU, GIB, MEMORY, PODS};

use super::offline::{Common, Files, Format, Page, SPOT_NOTE, count, finish, grouped, json};
use super::plan::zone_list;

/// The devices that are worth a column, by the end of their resource's name.
const ACCELERATORS: [&str; 3] = ["/gpu", "/neuron", "/gaudi"];

#[derive(clap::Args)]
#[command(after_help = "Exit code: 0 if every pool can launch something, 1 if one cannot, 2 for bad input.")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Common { output, account } = args.common;
    let answer = async {
        let catalog = args.files.model(account).await?.catalog();
        ensure!(!catalog.entries.is_empty() || !catalog.empty_pools.is_empty(), "the input has no NodePool");
        let text = if output == Format::Json {
            // The list has no place for these.
            catalog
                .empty_pools
                .iter()
                .for_each(|(pool, cause)| eprintln!("NodePool {pool} can launch nothing: {cause}"));
            catalog.notes.iter().for_each(|note| eprintln!("note: {note}"));
            json(&catalog.entries)?
        } else {
            render(&catalog, output == Format::Wide)
        };
        Ok((text, if catalog.empty_pools.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
    };
    finish(answer.await)
}

fn render(catalog: &Catalog, wide: bool) -> String {
    let mut page = Page::default();
    for entries in catalog.entries.chunk_by(|one, next| one.node_pool == next.node_pool) {
        let pool = style(&entries[0].node_pool).bold();
        page.say(format!("NodePool {pool} can launch {}:", count(entries.len(), "instance type")));
        let offered = |kind: &CapacityType| {
            entries.iter().flat_map(|entry| &entry.offerings).any(|it| it.capacity_type == *kind)
        };
        let kinds: Vec<_> = CapacityType::ALL.into_iter().rev().filter(offered).collect();
        let accelerated = entries.iter().any(|entry| !accelerators(entry).is_empty());
        let prices: Vec<_> = kinds.iter().map(|kind| format!(">{}", kind.as_str().to_uppercase())).collect();
        let mut headings = vec!["TYPE", ">CPU", ">MEMORY", ">PODS"];
        headings.extend(
            prices.iter().map(String::as_str).chain(["ZONES"]).chain(accelerated.then_some("ACCELERATORS")),
        );
        page.table(&headings, entries.iter().flat_map(|entry| rows(entry, &kinds, accelerated, wide)));
    }
    if !catalog.entries.is_empty() {
        page.say("Sizes are allocatable, before daemon pods. Prices are estimates in dollars an hour, without disks.");
    }
    for (pool, cause) in &catalog.empty_pools {
        page.say(format!("{} {cause}", style(format!("NodePool {pool} can launch nothing:")).red().bold()));
    }
    let has_spot = catalog
        .entries
        .iter()
        .flat_map(|entry| &entry.offerings)
        .any(|it| it.capacity_type == CapacityType::Spot);
    page.notes(&catalog.notes.iter().cloned().chain(has_spot.then(|| SPOT_NOTE.into())).collect_vec());
    page.text()
}

/// A type's row with its lowest prices or, if `wide`, a row for each of its zones.
fn rows(entry: &CatalogEntry, kinds: &[CapacityType], accelerated: bool, wide: bool) -> Vec<Vec<String>> {
    let zones: Vec<_> =
        entry.offerings.iter().map(|it| it.zone.as_deref().unwrap_or_default()).sorted().dedup().collect();
    let row = |zones: &[&str]| {
        let mut cells = vec![
            entry.instance_type.to_string(),
            format!("{:.2}", entry.allocatable.get(CPU) as f64 / 1000.0),
            format!("{}Gi", grouped(entry.allocatable.get(MEMORY) as f64 / GIB as f64, 1)),
            entry.allocatable.get(PODS).to_string(),
        ];
        cells.extend(kinds.iter().map(|kind| {
            let mut here =
                entry.offerings.iter().filter(|it| zones.contains(&it.zone.as_deref().unwrap_or_default()));
            here.find(|it| it.capacity_type == *kind)
                .map_or("-".into(), |it| grouped(it.price_per_hour.dollars(), 4))
        }));
        cells.push(zone_list(zones));
        cells.extend(accelerated.then(|| accelerators(entry)));
        cells
    };
    zones.chunks(if wide { 1 } else { usize::MAX }).map(row).collect()
}

fn accelerators(entry: &CatalogEntry) -> String {
    let devices = entry
        .allocatable
        .iter()
        .filter(|(name, number)| *number > 0 && ACCELERATORS.iter().any(|end| name.ends_with(end)));
    devices.map(|(name, number)| format!("{number} × {name}")).join(", ")
}
