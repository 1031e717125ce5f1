//! Reading and checking scenario files.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tenon_controller::manifest;

use super::{Condition, Count, Load, Manifest, Scenario, Step};

/// The most steps that one run may take, with each `repeat` multiplied out.
const MAX_STEPS: u64 = 100_000;
const MAX_SERVICES: u32 = 10_000;
const MAX_REPLICAS: u32 = 9;
const CLUSTERS: [&str; 4] = ["local", "container", "kind", "sim"];

impl Scenario {
    /// Reads a scenario, and the manifests that it names.
    pub fn load(path: &Path) -> Result<Self> {
        let mut scenario: Self = manifest::read_typed(path)?;
        if scenario.name.is_empty() {
            scenario.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let read = |name: &str| Ok(manifest::read(&[folder.join(name)])?);
        scenario.finish(&read).with_context(|| path.display().to_string())
    }

    /// Reads a scenario whose manifests are all inline.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut scenario: Self = manifest::parse_typed(name, text)?;
        if scenario.name.is_empty() {
            scenario.name = name.to_owned();
        }
        let read = |path: &str| bail!("`{path}` cannot be read, since this scenario is not in a file");
        scenario.finish(&read).with_context(|| name.to_owned())
    }

    fn finish(mut self, read: Reader) -> Result<Self> {
        inline(&mut self.manifests, read).context("manifests")?;
        inline_steps(&mut self.steps, read)?;
        self.validate()?;
        Ok(self)
    }

    /// Finds the mistakes that would otherwise show only in the middle of a run, or never.
    pub fn validate(&self) -> Result<()> {
        ensure!(!self.steps.is_empty() || !self.monkey.is_empty(), "the scenario has no steps");
        ensure!(length(&self.steps) <= MAX_STEPS, "the scenario takes more than {MAX_STEPS} steps");
        ensure!(
            (1..=MAX_REPLICAS).contains(&self.controller.replicas),
            "controller.replicas must be from 1 to {MAX_REPLICAS}"
        );
        if let Some(unknown) = self.clusters.iter().find(|name| !CLUSTERS.contains(&name.as_str())) {
            bail!("clusters: `{unknown}` is not one of {}", CLUSTERS.join(", "));
        }
        let mut marks = BTreeSet::new();
        for step in self.all_steps() {
            check_step(step, &marks).with_context(|| format!("step `{step}`"))?;
            if let Step::Mark(name) = step {
                marks.insert(name.as_str());
            }
        }
        self.finally.iter().try_for_each(|condition| check_condition(condition, &marks)).context("finally")
    }
}

type Reader<'a> = &'a dyn Fn(&str) -> Result<Vec<manifest::Manifest>>;

fn inline(manifests: &mut Vec<Manifest>, read: Reader) -> Result<()> {
    for entry in std::mem::take(manifests) {
        match entry {
            Manifest::Path(path) => {
                let objects = read(&path)?;
                ensure!(!objects.is_empty(), "`{path}` holds no Kubernetes object");
                manifests.extend(objects.into_iter().map(|object| Manifest::Object(object.value)));
            }
            Manifest::Object(object) => {
                let complete =
                    ["apiVersion", "kind"].iter().all(|key| object.get(key).is_some_and(Value::is_string));
                ensure!(
                    complete,
                    "expected a path, or an object with apiVersion and kind, and found {object}"
                );
                manifests.push(Manifest::Object(object));
            }
        }
    }
    Ok(())
}

fn inline_steps(steps: &mut [Step], read: Reader) -> Result<()> {
    steps.iter_mut().enumerate().try_for_each(|(index, step)| {
        match step {
            Step::Apply(manifests) => inline(manifests, read),
            Step::Repeat(repeat) => inline_steps(&mut repeat.steps, read),
            _ => Ok(()),
        }
        .with_context(|| format!("steps[{index}]"))
    })
}

fn length(steps: &[Step]) -> u64 {
    let each = steps.iter().map(|step| match step {
        Step::Repeat(repeat) => length(&repeat.steps).max(1).saturating_mul(repeat.times.into()),
        _ => 1,
    });
    each.fold(0, u64::saturating_add)
}

fn check_step(step: &Step, marks: &BTreeSet<&str>) -> Result<()> {
    match step {
        Step::Expect(_) | Step::Always(_) => {
            ensure!(!step.conditions().is_empty(), "it has no conditions");
            let is_held = !matches!(step, Step::Expect(expect) if expect.hold.duration().is_zero());
            let is_relative =
                |it: &Condition| matches!(it, Condition::Cost(cost) if cost.over_bound.is_some());
            ensure!(
                !(is_held && step.conditions().iter().any(is_relative)),
                "cost's overBound is for one moment; over time, use spend"
            );
        }
        Step::Services(services) => {
            ensure!((1..=MAX_SERVICES).contains(&services.count), "count must be from 1 to {MAX_SERVICES}");
        }
        Step::ApiFault(fault) => {
            ensure!(
                fault.status.is_none_or(|code| (400..600).contains(&code)),
                "status must be from 400 to 599"
            );
            ensure!(
                fault.acts_on_requests() || fault.acts_on_watches(),
                "give latency, replyLatency, status, cut, stall or lag"
            );
            ensure!(
                fault.times.is_none() || !fault.acts_on_watches(),
                "stall and lag last until they are stopped, so they take no `times`"
            );
        }
        Step::Scale(scale) => {
            ensure!(scale.replicas.is_some() != scale.factor.is_some(), "give either replicas or factor");
            ensure!(
                scale.factor.is_none_or(|factor| (0.0..=1000.0).contains(&factor)),
                "factor must be from 0 to 1000"
            );
        }
        Step::Patch(patch) => {
            let pointers = patch.remove.iter().all(|pointer| pointer.starts_with('/'));
            ensure!(pointers, "remove takes JSON pointers, such as /spec/role");
        }
        _ => {}
    }
    step.load().map(Load::validate).transpose()?;
    step.conditions().iter().try_for_each(|condition| check_condition(condition, marks))
}

fn check_condition(condition: &Condition, marks: &BTreeSet<&str>) -> Result<()> {
    if let Some(mark) = condition.marks().into_iter().flatten().find(|mark| !marks.contains(mark.as_str())) {
        bail!("no earlier step is `mark: {mark}`");
    }
    match (condition.count(), condition) {
        (Some(Count::Between { min: 0, max: None }), _) => bail!("a count with no bound is always met"),
        (Some(Count::Between { min, max: Some(max) }), _) if min > max => bail!("min is above max"),
        (_, Condition::Cost(it)) => {
            ensure!(it.min.or(it.max).or(it.over_bound).is_some(), "cost needs min or max, or overBound")
        }
        (_, Condition::Spend(it)) => {
            ensure!(it.max.or(it.over_bound).is_some(), "spend needs max or overBound")
        }
        (_, Condition::Workloads(limits)) => {
            ensure!(!limits.in_words().is_empty(), "workloads needs a limit, such as maxDown")
        }
        (
            _,
            Condition::Nodes(it) | Condition::Claims(it) | Condition::Pools(it) | Condition::NodeClasses(it),
        ) => {
            ensure!(!it.per_node && it.node_labels.is_empty(), "perNode and nodeLabels are for pods");
        }
        _ => {}
    }
    Ok(())
}
