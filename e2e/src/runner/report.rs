//! Fills a run's record in from all that was observed.

use super::Run;
use super::observed::Observed;
use crate::cause::Records;
use crate::observe::{Kind, Timeline};
use crate::record::{CheckKind, Event, EventSource, RunRecord, Verdict};

impl Run<'_> {
    pub(super) fn write_record(self) {
        let (record, mut observed) = (self.record, std::mem::take(&mut *self.monitor.observed.lock()));
        record.started_at = self.monitor.start;
        record.duration = self.monitor.now();
        observed.faults.retain(|fault| fault.from <= fault.to);
        observed.faults.iter_mut().for_each(|fault| fault.to = fault.to.min(record.duration));
        observed.faults.sort_by(|a, b| a.from.total_cmp(&b.from));
        record.untested = untested(record, &observed);
        measure(record, &observed);

        record.samples = observed.timeline.samples(&observed.machines, record.duration);
        record.events.extend(record.steps.iter().map(|step| Event {
            at: step.at,
            source: EventSource::Scenario,
            object: String::new(),
            reason: "Step".to_owned(),
            message: step.text.clone(),
            warning: false,
        }));
        record.events.extend(Timeline::cloud_events(&observed.machines));
        record.events.append(&mut observed.timeline.events);
        record.events.append(&mut observed.events);
        record.events.sort_by(|a, b| a.at.total_cmp(&b.at));
        observed.logs.sort_by(|a, b| a.at.total_cmp(&b.at));
        (record.faults, record.calls) = (observed.faults, observed.calls);
        (record.logs, record.pod_waits) = (observed.logs, observed.timeline.waits);
    }
}

/// Adds the figures, and the causes of the worst of them and of each failed check.
fn measure(record: &mut RunRecord, observed: &Observed) {
    let (history, window) = (observed.history(), observed.window(&None, record.duration));
    let records = Records {
        history: &history,
        events: &observed.events,
        calls: &observed.calls,
        faults: &observed.faults,
    };
    for check in
        record.checks.iter_mut().filter(|it| it.verdict == Verdict::Failed && it.kind != CheckKind::Harness)
    {
        check.cause = records.explain_failure(&check.subjects, check.at);
    }
    let workloads = history.availability(&window);
    let explain =
        |pod: &Option<(f64, String)>| pod.as_ref().and_then(|(at, pod)| records.explain_pod(pod, *at));
    let longest = workloads.iter().max_by(|a, b| a.figures.longest_wait.total_cmp(&b.figures.longest_wait));
    record.wait_cause = longest.and_then(|workload| explain(&workload.waiter));
    record.loss_cause = workloads.first().and_then(|workload| explain(&workload.loss));
    record.workloads = workloads.into_iter().map(|workload| workload.figures).collect();
    let mark = |at: f64| crate::record::Mark { at, bound_per_hour: history.bound_at(at) };
    record.marks = observed.marks.iter().map(|(name, at)| (name.clone(), mark(*at))).collect();
    (record.measured_from, record.spend) = (window.start, history.spend(&window));
}

/// Why the run shows nothing, if that is so.
fn untested(record: &RunRecord, observed: &Observed) -> Option<String> {
    let has_idle_fault = record.checks.iter().any(|check| check.verdict == Verdict::Untested);
    // The first is that the controller is ready.
    let expectations = record.checks.iter().filter(|check| check.kind == CheckKind::Expectation).count();
    if expectations <= 1 && observed.changes.iter().all(|change| change.object.kind != Kind::Claim) {
        let pools = observed.cluster.all(Kind::Pool).filter(|pool| !pool.is("Ready"));
        let problems = pools.filter_map(|pool| Some((pool, pool.problem()?)));
        let problems = problems.map(|(pool, problem)| format!("; {} is not ready: {problem}", pool.id));
        Some(format!("no node was asked for{}", problems.collect::<String>()))
    } else {
        (has_idle_fault && observed.faults.iter().all(|fault| !fault.hit))
            .then(|| "no fault took effect".to_owned())
    }
}
