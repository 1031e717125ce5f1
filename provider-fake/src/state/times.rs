//! How long things take: the world's [`Timing`](crate::world::Timing), completed from the profile.

use crate::{Profile, Span, World};

#[derive(Clone)]
pub(crate) struct Times {
    pub running: Span,
    pub join: Span,
    pub ready: Span,
    pub devices: Span,
    pub shutdown: Span,
    pub consistency: Span,
    pub iam_propagation: Span,
    pub node_removal: Span,
    pub boot_delays: Vec<Span>,
    pub pods: PodTimes,
}

/// For pods that have no annotation to say otherwise.
#[derive(Clone, Copy)]
pub(crate) struct PodTimes {
    pub start: Span,
    pub stop: Span,
    /// `None` is for ever.
    pub job_run: Option<Span>,
    /// Whether a pod's probes can make it ready later than it starts.
    pub waits_for_probes: bool,
}

impl Times {
    pub fn new(world: &World, profile: Profile) -> Self {
        let (timing, is_production) = (&world.timing, profile == Profile::Production);
        let like_aws = |set: Option<Span>, seconds| {
            set.unwrap_or(Span::seconds(if profile == Profile::Instant { 0 } else { seconds }))
        };
        let in_production =
            |set: Option<Span>, seconds| set.or(is_production.then_some(Span::seconds(seconds)));
        let uneven = is_production.then(|| [0, 0, 0, 10, 25, 50].map(Span::seconds).into());
        Self {
            running: like_aws(timing.running, 5),
            join: like_aws(timing.join, 25),
            ready: like_aws(timing.ready, 40),
            devices: like_aws(timing.devices, 60),
            shutdown: like_aws(timing.shutdown, 45),
            consistency: like_aws(timing.consistency, 2),
            iam_propagation: like_aws(timing.iam_propagation, 8),
            node_removal: timing.node_removal.unwrap_or(Span::seconds(55)),
            boot_delays: timing.boot_delays.clone().or(uneven).unwrap_or_default(),
            pods: PodTimes {
                start: in_production(timing.pod_start, 20).unwrap_or_default(),
                stop: in_production(timing.pod_stop, 5).unwrap_or_default(),
                job_run: in_production(timing.job_run, 300),
                waits_for_probes: is_production,
            },
        }
    }
}
