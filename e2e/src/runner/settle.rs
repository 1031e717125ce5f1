//! The end of a run: faults and CronJobs stop, the cluster has to come to rest, and the invariants are judged.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::Run;
use crate::cloud::CloudControl;
use crate::invariants::{self, Evidence, Finding, Invariant};
use crate::record::{CheckKind, Verdict};
use crate::scenario::{ControllerAction, ObjectName, Settle, Span};

impl Run<'_> {
    /// What is still wrong when the time is up.
    pub(super) async fn settle(&mut self) -> Result<Vec<Finding>> {
        self.meddling.steps.push(self.monitor.now());
        self.stop_all_faults().await?;
        if self.scenario.all_objects().iter().any(|object| object["kind"] == "CronJob") {
            let all = ObjectName { kind: "cronjob".to_owned(), namespace: None, name: "*".to_owned() };
            self.objects.patch(&all, &json!({"spec": {"suspend": true}})).await?;
        }
        self.control(ControllerAction::Start).await?;
        let Settle { within, quiet_for, .. } = self.scenario.settle;
        let defaults = if self.monitor.environment.virtual_time() { [3600, 600] } else { [300, 3] };
        let quiet_for = quiet_for.map_or(Duration::from_secs(defaults[1]), Span::duration);
        let within = within.map_or(Duration::from_secs(defaults[0]), Span::duration);

        let began = self.monitor.now();
        let mut patience = self.patience(within + quiet_for);
        loop {
            let quiet_since = self.monitor.now() - quiet_for.as_secs_f64();
            let findings = self.unrest(quiet_since).await?;
            if (findings.is_empty() && began <= quiet_since) || !patience.wait().await {
                return Ok(findings);
            }
        }
    }

    async fn unrest(&self, quiet_since: f64) -> Result<Vec<Finding>> {
        self.monitor.poll_cloud().await?;
        let cloud = self.monitor.environment.cloud();
        let mut templates = Vec::new();
        if let Some(cloud) = cloud {
            templates.extend(
                cloud.launch_templates().await?.into_iter().map(|template| (template.name, template.tags)),
            );
        }
        let listed = self.monitor.environment.provider_instances().await?;
        let (at, observed) = (self.monitor.now(), self.monitor.observed.lock());
        let machines = cloud.map(|_| &*observed.machines);
        let mut findings =
            invariants::waiting_pods(&observed.cluster, &self.scenario.settle.unschedulable, at);
        findings.extend(invariants::reserved_nodes(&observed.cluster, at));
        findings.extend(invariants::orphans(&observed.cluster, machines, &templates, at));
        findings
            .extend(listed.iter().flat_map(|listed| invariants::unmatched(&observed.cluster, listed, at)));
        findings.extend(
            invariants::last_activity(&observed.machines, &observed.evictions)
                .filter(|last| last.at > quiet_since),
        );
        findings.retain(|finding| !self.scenario.waive.contains(&finding.invariant));
        Ok(findings)
    }

    /// `unrest` is `None` if the run ended before the cluster could settle.
    pub(super) fn judge(&mut self, unrest: Option<Vec<Finding>>) {
        use Invariant::*;

        let settled = unrest.is_some();
        let mut findings = unrest.unwrap_or_default();
        let mut evidence = {
            let mut observed = self.monitor.observed.lock();
            findings.append(&mut observed.health);
            findings.append(&mut observed.neglect.findings);
            let failed =
                observed.calls.iter().filter(|call| call.action == "CreateFleet" && call.error.is_some());
            let failed_launches = failed.map(|call| call.at).collect();
            Evidence {
                start: self.monitor.start,
                changes: std::mem::take(&mut observed.changes),
                machines: observed.machines.to_vec(),
                failed_launches,
                events: observed.events.clone(),
                meddling: std::mem::take(&mut self.meddling),
            }
        };
        evidence.changes.sort_by_key(|change| change.version);
        findings.extend(evidence.findings());
        self.monitor.observed.lock().changes = evidence.changes;

        let from_cloud = [OneInstancePerClaim, OnlyOwnedTerminated, DrainedFirst, PodsGetNodes];
        let from_cluster = [
            PoolLimits,
            DisruptionBudgets,
            PodDisruptionBudgets,
            DoNotDisrupt,
            BindingsHold,
            BoundedEffort,
            Health,
        ];
        let at_rest = [PodsRun, NoOrphans, ComesToRest];
        for invariant in [&from_cloud[..], &from_cluster, &at_rest].concat() {
            let excuse = if self.scenario.waive.contains(&invariant) {
                "the scenario waives it"
            } else if from_cloud.contains(&invariant) && self.monitor.environment.cloud().is_none() {
                "it needs the fake cloud's records"
            } else if invariant == PodsGetNodes
                && !matches!(self.monitor.environment.cloud(), Some(CloudControl::InProcess(_)))
            {
                "it needs a fake cloud in this process"
            } else if at_rest.contains(&invariant) && !settled {
                "the run ended early"
            } else {
                self.add(invariant.check(&findings, self.monitor.now()));
                continue;
            };
            self.check(invariant.to_string(), CheckKind::Invariant, Verdict::Skipped, excuse.to_owned());
        }
    }
}
