//! CapacityBuffers: room that is kept for pods which exist only in plans.

use std::sync::Arc;

use tenon_planner::{Pod, PodShape};
use tenon_provider_api::{Notice, SmolStr};

use super::{Engine, Step, Task, WAIT};
use crate::api::{CapacityBufferSpec, ConditionStatus};
use crate::state::{Buffer, Kind};

/// The most pods that one buffer stands for.
const MOST_PODS: i64 = 10_000;

/// The buffer that a planned pod stands in for, if it does. No real pod's name has a `#`.
pub fn buffer_of(pod: &Pod) -> Option<&str> {
    pod.name.split_once('#').map(|(buffer, _)| buffer)
}

struct Demand {
    shape: Arc<PodShape>,
    count: i64,
    template_generation: Option<i64>,
}

impl Engine {
    pub(super) fn buffers_changed(&mut self) {
        if !self.cluster.buffers.is_empty() {
            self.plan_soon();
        }
        self.wake_buffers();
    }

    pub(super) fn wake_buffers(&mut self) {
        for buffer in self.cluster.buffers.keys() {
            self.agenda.wake(Task::Buffer(buffer.clone()));
        }
    }

    fn demand(&self, key: &str, buffer: &Buffer) -> Result<Demand, Notice> {
        let spec = &buffer.spec;
        let failed = |message: String| Notice::new("ResolutionFailed", message);
        if spec.provisioning_strategy != CapacityBufferSpec::ACTIVE_CAPACITY {
            return Err(failed(format!(
                "the only provisioningStrategy is {}",
                CapacityBufferSpec::ACTIVE_CAPACITY
            )));
        }
        let (kind, name, missing) = match (&spec.pod_template_ref, &spec.scalable_ref) {
            (Some(template), _) => (Kind::PodTemplate, &template.name, "PodTemplateNotFound"),
            (None, Some(scalable)) => {
                let kind = match scalable.kind.as_str() {
                    "Deployment" => Kind::Deployment,
                    "StatefulSet" => Kind::StatefulSet,
                    "ReplicaSet" => Kind::ReplicaSet,
                    other => {
                        return Err(failed(format!(
                            "{other} is not a Deployment, StatefulSet or ReplicaSet"
                        )));
                    }
                };
                (kind, &scalable.name, "ScalableRefNotFound")
            }
            (None, None) => return Err(failed("set podTemplateRef or scalableRef".into())),
        };
        let namespace = key.split('/').next().unwrap_or_default();
        let workload = self.cluster.workloads.get(&(kind, format!("{namespace}/{name}").into()));
        let workload =
            workload.ok_or_else(|| Notice::new(missing, format!("{kind:?} {name} does not exist")))?;
        let shape =
            workload.shape.clone().ok_or_else(|| failed(format!("name the Deployment that owns {name}")))?;

        let share = spec.percentage.filter(|_| kind != Kind::PodTemplate);
        let share = share.map(|percent| (i64::from(workload.replicas) * i64::from(percent) + 99) / 100);
        let wanted = share.max(spec.replicas.map(i64::from));
        let fitting =
            spec.limits.iter().filter_map(|(name, limit)| limit.checked_div(shape.requests.get(name))).min();
        let count = wanted.into_iter().chain(fitting).min().unwrap_or(0).max(0);
        if count > MOST_PODS {
            return Err(failed(format!("it asks for {count} pods, and the limit is {MOST_PODS}")));
        }
        Ok(Demand {
            shape,
            count,
            template_generation: workload.generation.filter(|_| kind == Kind::PodTemplate),
        })
    }

    pub(super) fn buffer_pods(&self) -> impl Iterator<Item = Pod> {
        let demands = self
            .cluster
            .buffers
            .iter()
            .filter_map(|(key, buffer)| Some((key, self.demand(key, buffer).ok()?)));
        demands.flat_map(|(key, demand)| {
            (0..demand.count).map(move |index| Pod::new(format!("{key}#{index}"), Arc::clone(&demand.shape)))
        })
    }

    pub(super) fn tend_buffer(&mut self, key: &SmolStr) -> Step {
        use ConditionStatus::{False, True};
        let Some(buffer) = self.cluster.buffers.get(key) else { return WAIT };
        let mut status = buffer.status.clone();
        let demand = self.demand(key, buffer);
        let shortfall = self.provisioning.buffer_shortfalls.get(key);
        let (ready, provisioning) = match (&demand, shortfall) {
            (Err(problem), _) => {
                ((False, &*problem.reason, &*problem.message), (False, "NotReadyForProvisioning", ""))
            }
            (Ok(Demand { count: 0, .. }), _) => ((True, "Resolved", ""), (False, "BufferEmpty", "")),
            (Ok(_), Some(why)) => ((True, "Resolved", ""), (False, "RequiresNewCapacity", why.as_str())),
            (Ok(_), None) => ((True, "Resolved", ""), (True, "FitsExistingCapacity", "")),
        };
        for (name, (is, reason, message)) in [("ReadyForProvisioning", ready), ("Provisioning", provisioning)]
        {
            status.conditions.set(name, is, reason, message, self.now);
        }
        status.replicas = demand.as_ref().ok().and_then(|demand| demand.count.try_into().ok());
        status.pod_template_generation = demand.ok().and_then(|demand| demand.template_generation);
        status.pod_template_ref.clone_from(&buffer.spec.pod_template_ref);
        status.provisioning_strategy = Some(buffer.spec.provisioning_strategy.clone());
        self.write_status(Kind::CapacityBuffer, key, &buffer.status, &status)
    }
}
