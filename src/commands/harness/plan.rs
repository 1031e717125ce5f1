//! `tenon plan`: the nodes that some manifests need.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use console::style;
use itertools::Itertools;
use tenon_controller::offline::report::{Consolidation, Move, NewNode, Plan};
use tenon_planner::verify::Case;
use tenon_provider_api::resources::{CPU, MEMORY};
use tenon_provider_api::{CapacityType, Price, SmolStr};

use super::offline::{Common, Files, Format, Page, SPOT_NOTE, count, finish, grouped, json};

/// How many names or moves a table shows, unless it is wide.
const MOST_SHOWN: usize = 12;

#[derive(clap::Args)]
#[command(after_help = "Exit code: 0 if every pod is placed, 1 if some are not, 2 for bad input.")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Replay a snapshot that the controller saved when its verifier refused an answer
    #[arg(long, value_name = "FILE", conflicts_with_all = ["files", "Account", "output"])]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if let Some(path) = &args.snapshot {
        return finish(replay(path));
    }
    let Common { output, account } = args.common;
    let answer = async {
        let plan = args.files.model(account).await?.plan();
        let text = if output == Format::Json { json(&plan)? } else { render(&plan, output == Format::Wide) };
        Ok((text, if plan.unschedulable.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
    };
    finish(answer.await)
}

fn replay(path: &Path) -> Result<(String, ExitCode)> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let case: Case = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not a snapshot that this release saved", path.display()))?;
    let (mut page, verdict) = (Page::default(), case.replay());
    match &verdict {
        Ok(()) => page.say(format!("The verifier accepts the {}.", case.subject())),
        Err(refusal) => page.say(format!("The verifier refuses the {}: {refusal}.", case.subject())),
    };
    Ok((page.text(), if verdict.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
}

fn render(plan: &Plan, wide: bool) -> String {
    let mut page = Page::default();
    if !plan.nodes.is_empty() {
        new_nodes(&mut page, plan, wide);
    }
    let fitted: usize = plan.placements.iter().map(|placement| placement.pods.len()).sum();
    if fitted > 0 {
        page.say(format!("Existing nodes have room for {}.", count(fitted, "pod")));
    }
    if wide && fitted > 0 {
        let row = |node: &SmolStr, pods: &[SmolStr]| vec![node.to_string(), workloads(pods, usize::MAX)];
        page.table(
            &["NODE", "PODS"],
            plan.placements.iter().map(|placement| row(&placement.node, &placement.pods)),
        );
    }
    if !plan.unschedulable.is_empty() {
        unschedulable(&mut page, plan, wide);
    } else if plan.nodes.is_empty() && fitted == 0 {
        page.say("No pod needs a node.");
    }
    if let Some(consolidation) = &plan.consolidation {
        savings(&mut page, consolidation, wide);
    }
    let mut notes = plan.notes.clone();
    let replacements = plan.consolidation.iter().flat_map(|it| &it.moves).flat_map(|step| &step.launch);
    if plan.nodes.iter().chain(replacements).any(|node| node.offering.capacity_type == CapacityType::Spot) {
        notes.push(SPOT_NOTE.into());
    }
    if !plan.skipped.is_empty() {
        let kinds = plan.skipped.iter().map(|(kind, number)| format!("{kind} ({number})"));
        notes.push(format!("Skipped, since they need no node: {}.", kinds.format(", ")));
    }
    page.notes(&notes);
    page.text()
}

fn monthly(price: Price) -> String {
    grouped(price.dollars_per_month(), 2)
}

fn new_nodes(page: &mut Page, plan: &Plan, wide: bool) {
    let mut groups = BTreeMap::<_, Vec<&NewNode>>::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        let kind = (&node.node_pool, &node.instance_type, node.offering.capacity_type, wide.then_some(index));
        groups.entry(kind).or_default().push(node);
    }
    let price = |nodes: &[&NewNode]| nodes.iter().map(|node| node.offering.price_per_hour).sum::<Price>();
    let groups =
        groups.into_values().sorted_by_key(|nodes| (nodes[0].node_pool.clone(), Reverse(price(nodes))));
    let rows = groups.map(|nodes| {
        let used = |resource| {
            let sum = |amount: fn(&NewNode, &str) -> i64| {
                nodes.iter().map(|node| amount(node, resource) as f64).sum::<f64>()
            };
            let share = sum(|node, name| node.requests.get(name))
                / sum(|node, name| node.allocatable.get(name)).max(1.0);
            format!("{:.0}%", share * 100.0)
        };
        let pods: Vec<_> = nodes.iter().flat_map(|node| node.pods.iter().cloned()).collect();
        let zones: Vec<_> =
            nodes.iter().filter_map(|node| node.offering.zone.as_deref()).sorted().dedup().collect();
        vec![
            nodes[0].node_pool.to_string(),
            grouped(nodes.len() as f64, 0),
            nodes[0].instance_type.to_string(),
            nodes[0].offering.capacity_type.to_string(),
            zone_list(&zones),
            used(CPU),
            used(MEMORY),
            grouped(price(&nodes).dollars(), 4),
            monthly(price(&nodes)),
            workloads(&pods, if wide { usize::MAX } else { 2 }),
        ]
    });
    page.table(
        &["POOL", ">NODES", "TYPE", "CAPACITY", "ZONES", ">CPU", ">MEMORY", ">$/HOUR", ">$/MONTH", "PODS"],
        rows,
    );

    let pods = count(plan.nodes.iter().map(|node| node.pods.len()).sum(), "pod");
    let total = format!(
        "${} an hour, ${} a month",
        grouped(plan.cost_per_hour.dollars(), 4),
        monthly(plan.cost_per_hour)
    );
    let mut summary =
        format!("{} for {pods}: an estimated {}", count(plan.nodes.len(), "new node"), style(total).bold());
    if plan.surcharge_per_hour > Price::ZERO {
        summary += &format!(", and ${} a month for disks", monthly(plan.surcharge_per_hour));
    }
    page.say(summary + ".");
}

/// `us-east-1a,b,c`.
pub fn zone_list(zones: &[&str]) -> String {
    let Some((first, others)) = zones.split_first() else { return String::new() };
    let region = first.trim_end_matches(char::is_alphabetic);
    [*first].into_iter().chain(others.iter().map(|zone| zone.strip_prefix(region).unwrap_or(zone))).join(",")
}

/// Pods by workload, the largest first: `default/web ×3, default/debug, 2 more`.
fn workloads(pods: &[SmolStr], most: usize) -> String {
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for pod in pods {
        let stem = pod
            .rsplit_once('-')
            .filter(|(_, index)| index.parse::<u32>().is_ok())
            .map_or(&**pod, |(stem, _)| stem);
        groups.entry(stem).or_default().push(pod);
    }
    let groups: Vec<_> = groups.into_iter().sorted_by_key(|(_, pods)| Reverse(pods.len())).collect();
    let named = groups.iter().take(most).map(|(stem, pods)| match pods[..] {
        [only] => only.to_owned(),
        _ => format!("{stem} ×{}", grouped(pods.len() as f64, 0)),
    });
    let others: usize = groups.iter().skip(most).map(|(_, pods)| pods.len()).sum();
    named.chain((others > 0).then(|| format!("{others} more"))).join(", ")
}

fn unschedulable(page: &mut Page, plan: &Plan, wide: bool) {
    page.say(
        style(format!("No node for {}:", count(plan.unschedulable.len(), "pod"))).red().bold().to_string(),
    );
    let mut groups = BTreeMap::<_, Vec<SmolStr>>::new();
    for pod in &plan.unschedulable {
        groups.entry((pod.reason, &pod.message)).or_default().push(pod.pod.clone());
    }
    for ((reason, message), pods) in groups {
        let causes = message.replace("; NodePool ", "\n    NodePool ");
        page.say(format!(
            "  {}: {reason}\n    {causes}",
            style(workloads(&pods, if wide { usize::MAX } else { 4 })).bold()
        ));
    }
}

fn savings(page: &mut Page, consolidation: &Consolidation, wide: bool) {
    let Consolidation { nodes, cost_per_hour, saving_per_hour, moves, stays, .. } = consolidation;
    let most = if wide { usize::MAX } else { MOST_SHOWN };
    let now = format!(
        "The pools have {}, at an estimated ${} a month.",
        count(*nodes, "node"),
        monthly(*cost_per_hour)
    );
    if moves.is_empty() {
        page.say(format!("{now} Consolidation would move nothing."));
    } else {
        let share = 100.0 * saving_per_hour.dollars() / cost_per_hour.dollars().max(f64::MIN_POSITIVE);
        let saving = style(format!("${} a month ({share:.0}%)", monthly(*saving_per_hour))).green().bold();
        let sum = |part: fn(&Move) -> usize| moves.iter().map(part).sum::<usize>();
        let left = count(nodes + sum(|step| step.launch.len()) - sum(|step| step.remove.len()), "node");
        let evictions = count(sum(|step| step.evictions), "eviction");
        page.say(format!("{now}\nConsolidation would save {saving}, with {evictions}, and end at {left}:"));
        let rows = moves.iter().take(most).map(|step| {
            let removed = match &step.remove[..] {
                [node] => format!("{} ({})", node.name, node.instance_type),
                nodes if wide => {
                    nodes.iter().map(|node| format!("{} ({})", node.name, node.instance_type)).join("\n")
                }
                nodes => tally(nodes.iter().map(|node| &node.instance_type)),
            };
            let launched = tally(step.launch.iter().map(|node| &node.instance_type));
            vec![
                step.pass.to_string(),
                removed,
                launched,
                step.evictions.to_string(),
                monthly(step.saving_per_hour),
            ]
        });
        page.table(&[">PASS", "REMOVE", "LAUNCH", ">EVICTIONS", ">SAVES $/MONTH"], rows);
        if moves.len() > most {
            page.say(format!("And {}; -o wide shows them all.", count(moves.len() - most, "more move")));
        }
    }
    if !stays.is_empty() {
        let rows = stays.iter().chunk_by(|stay| (&stay.reason, wide.then_some(&stay.node)));
        let rows = rows.into_iter().map(|(_, group)| group.collect_vec()).map(|group| {
            let others =
                if group.len() > 1 { format!(" and {} more", group.len() - 1) } else { String::new() };
            vec![format!("{}{others}", group[0].node), group[0].reason.to_string(), group[0].message.clone()]
        });
        page.table(&["STAYS", "REASON", "BECAUSE"], rows);
    }
}

/// `2 × m5.large, c5.xlarge`.
fn tally<'a>(types: impl Iterator<Item = &'a SmolStr>) -> String {
    let counted = types.sorted().dedup_with_count().sorted_by_key(|(number, _)| Reverse(*number));
    let named = counted
        .map(|(number, name)| if number == 1 { name.to_string() } else { format!("{number} × {name}") });
    let lines = named.chunks(3).into_iter().map(|mut line| line.join(", ")).join(",\n");
    if lines.is_empty() { "nothing".into() } else { lines }
}
