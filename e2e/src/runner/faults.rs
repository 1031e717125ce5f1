//! The faults that a run has started.

use std::time::Duration;

use anyhow::{Context, Result};
use tenon_provider_fake::{Effect, Fault, FaultId};

use super::Run;
use crate::api_faults::ApiFault;
use crate::record::{CheckKind, FaultWindow, Verdict};

/// How long the replicas may take to elect a leader.
const ELECTION: Duration = Duration::from_mins(2);

pub struct ActiveFault {
    handle: Handle,
    /// `to` is when it would end by itself.
    window: FaultWindow,
}

enum Handle {
    Cloud(FaultId),
    ApiServer(usize),
    Provider(serde_json::Value),
}

impl Run<'_> {
    pub(super) async fn start_fault(&mut self, fault: &Fault) -> Result<()> {
        let id = self.cloud()?.inject(fault).await?;
        let from = self.monitor.now() + fault.after.duration().as_secs_f64();
        let to = fault.lasts.map_or(f64::INFINITY, |span| from + span.duration().as_secs_f64());
        if matches!(fault.effect, Effect::Event { .. } | Effect::Outage) {
            self.meddling.first_strike =
                Some(self.meddling.first_strike.map_or(from, |first| first.min(from)));
        }
        let label =
            fault.name.clone().unwrap_or_else(|| crate::scenario::in_words(&serde_json::json!(fault)));
        self.faults.push(ActiveFault { handle: Handle::Cloud(id), window: FaultWindow { label, from, to } });
        Ok(())
    }

    pub(super) async fn start_api_fault(&mut self, fault: &ApiFault, label: String) -> Result<()> {
        let faults =
            self.monitor.environment.api_faults().context("this cluster has no API server faults")?;
        let leader = if fault.replica.is_some() { Some(self.leader().await?) } else { None };
        let window = FaultWindow { label, from: self.monitor.now(), to: f64::INFINITY };
        self.faults
            .push(ActiveFault { handle: Handle::ApiServer(faults.add(fault.clone(), leader)), window });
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

    pub(super) fn start_provider_fault(&mut self, fault: &serde_json::Value, label: String) -> Result<()> {
        let window = FaultWindow { label, from: self.monitor.now(), to: f64::INFINITY };
        self.faults.push(ActiveFault { handle: Handle::Provider(fault.clone()), window });
        self.send_provider_faults()
    }

    fn send_provider_faults(&self) -> Result<()> {
        let faults = self.faults.iter().filter_map(|fault| match &fault.handle {
            Handle::Provider(fault) => Some(fault),
            _ => None,
        });
        self.monitor.environment.set_provider_faults(&faults.collect::<Vec<_>>())
    }

    pub(super) async fn stop_all_faults(&mut self) -> Result<()> {
        while !self.faults.is_empty() {
            self.stop_last_fault().await?;
        }
        Ok(())
    }

    pub(super) async fn stop_last_fault(&mut self) -> Result<()> {
        let ActiveFault { handle, mut window } = self.faults.pop().context("no fault is on")?;
        window.to = window.to.min(self.monitor.now());
        if window.from <= window.to {
            self.record.faults.push(window.clone());
        }
        let hits = match handle {
            Handle::Provider(_) => return self.send_provider_faults(),
            Handle::ApiServer(number) => {
                self.monitor.environment.api_faults().map_or(0, |faults| faults.remove(number)).into()
            }
            Handle::Cloud(id) => self.cloud()?.remove_fault(id).await?.hits,
        };
        if hits == 0 {
            let detail = "it never took effect, so it tested nothing".to_owned();
            self.check(format!("fault: {}", window.label), CheckKind::Harness, Verdict::Skipped, detail);
        }
        Ok(())
    }
}
