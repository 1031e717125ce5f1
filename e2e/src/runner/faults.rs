//! The faults that a run has started.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tenon_provider_fake::fault::Latency;
use tenon_provider_fake::{Effect, Fault, FaultId};

use super::Run;
use crate::api_faults::ApiFault;
use crate::record::{CheckKind, FaultTarget, FaultWindow, Verdict};
use crate::scenario::in_words;

/// How long the replicas may take to elect a leader.
const ELECTION: Duration = Duration::from_mins(2);

pub struct ActiveFault {
    handle: Handle,
    /// Its place among the observed windows, where `to` is when it would end by itself.
    window: usize,
}

enum Handle {
    Cloud(FaultId),
    ApiServer(usize),
    Provider(Value),
}

impl Run<'_> {
    /// From now until further notice.
    fn window(&self, label: String, target: FaultTarget) -> FaultWindow {
        FaultWindow { label, from: self.monitor.now(), to: f64::INFINITY, target, delay: None, hit: true }
    }

    fn keep(&mut self, handle: Handle, window: FaultWindow) {
        let windows = &mut self.monitor.observed.lock().faults;
        self.faults.push(ActiveFault { handle, window: windows.len() });
        windows.push(window);
    }

    pub(super) async fn start_fault(&mut self, fault: &Fault) -> Result<()> {
        let from = self.monitor.now() + fault.after.duration().as_secs_f64();
        let id = self.cloud()?.inject(fault).await?;
        let to = fault.lasts.map_or(f64::INFINITY, |span| from + span.duration().as_secs_f64());
        if matches!(fault.effect, Effect::Event { .. } | Effect::Outage) {
            self.meddling.first_strike =
                Some(self.meddling.first_strike.map_or(from, |first| first.min(from)));
        }
        let delay = match fault.effect {
            Effect::Latency(Latency::Fixed(delay) | Latency::Spread { p99: delay, .. }) => {
                Some(delay.duration().as_secs_f64())
            }
            _ => None,
        };
        let label = fault.name.clone().unwrap_or_else(|| in_words(&json!(fault)));
        self.keep(
            Handle::Cloud(id),
            FaultWindow { from, to, delay, ..self.window(label, FaultTarget::Cloud(id)) },
        );
        Ok(())
    }

    pub(super) async fn start_api_fault(&mut self, fault: &ApiFault) -> Result<()> {
        self.meddling.has_api_faults = true;
        let faults =
            self.monitor.environment.api_faults().context("this cluster has no API server faults")?;
        let leader = if fault.replica.is_some() { Some(self.leader().await?) } else { None };
        let window = self.window(format!("API server: {}", in_words(&json!(fault))), FaultTarget::ApiServer);
        let delay = fault.delay().map(|delay| delay.as_secs_f64());
        self.keep(Handle::ApiServer(faults.add(fault.clone(), leader)), FaultWindow { delay, ..window });
        Ok(())
    }

    /// The replica that leads, once one does.
    pub(super) async fn leader(&self) -> Result<String> {
        let mut patience = self.patience(ELECTION);
        loop {
            let leader = self.monitor.environment.leader().await;
            if leader.is_ok() || !patience.wait().await {
                return leader;
            }
        }
    }

    pub(super) fn start_provider_fault(&mut self, fault: &Value) -> Result<()> {
        let window = self.window(format!("provider: {}", in_words(fault)), FaultTarget::Provider);
        self.keep(Handle::Provider(fault.clone()), window);
        self.send_provider_faults()
    }

    fn send_provider_faults(&self) -> Result<()> {
        let faults = self.faults.iter().filter_map(|fault| match &fault.handle {
            Handle::Provider(fault) => Some(fault),
            _ => None,
        });
        self.monitor.environment.set_provider_faults(&faults.collect::<Vec<_>>())
    }

    /// The time in which no replica runs counts as a fault. `label` is `None` when that ends.
    pub(super) fn note_controller_outage(&self, label: Option<&str>) {
        let windows = &mut self.monitor.observed.lock().faults;
        let open = windows.iter_mut().find(|it| it.target == FaultTarget::Controller && it.to.is_infinite());
        match (open, label) {
            (Some(open), None) => open.to = self.monitor.now(),
            (None, Some(label)) => windows.push(self.window(label.to_owned(), FaultTarget::Controller)),
            _ => {}
        }
    }

    pub(super) async fn stop_all_faults(&mut self) -> Result<()> {
        while !self.faults.is_empty() {
            self.stop_last_fault().await?;
        }
        Ok(())
    }

    pub(super) async fn stop_last_fault(&mut self) -> Result<()> {
        let ActiveFault { handle, window } = self.faults.pop().context("no fault is on")?;
        let hit = match handle {
            Handle::Provider(_) => self.send_provider_faults().map(|()| true)?,
            Handle::ApiServer(number) => {
                self.monitor.environment.api_faults().is_some_and(|it| it.remove(number) > 0)
            }
            Handle::Cloud(id) => self.cloud()?.remove_fault(id).await?.hits > 0,
        };
        let name = {
            let window = &mut self.monitor.observed.lock().faults[window];
            (window.to, window.hit) = (window.to.min(self.monitor.now()), hit);
            format!("fault: {}", window.label)
        };
        if !hit {
            self.check(
                name,
                CheckKind::Harness,
                Verdict::Untested,
                "it never took effect, so it tested nothing".to_owned(),
            );
        }
        Ok(())
    }
}
