//! News of failing instances: from the queue, from status checks, and from capacity blocks' ends.

mod events;
mod queue;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aws_sdk_ec2::types::{InstanceStatus, InstanceStatusSummary, SummaryStatus};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use smol_str::SmolStr;
use tenon_provider_api::{InstanceState, Interruption, Urgency};
use tokio::time::{Instant, sleep_until};

use crate::api::{Api, CallError, each_page, send, timestamp};
use crate::discovery::{BLOCK_DRAIN_TIME, Reservation};
use crate::info::label;
use crate::instances::Instances;
use crate::options::Options;
use crate::tags::filter;
use queue::Queue;

const CHECK_INTERVAL: Duration = Duration::from_mins(1);
/// Status checks fail briefly during a reboot.
const IMPAIRMENT_TOLERATED: SignedDuration = SignedDuration::from_secs(120);
const MAINTENANCE: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

pub struct Interruptions {
    api: Arc<Api>,
    instances: Arc<Instances>,
    queue: Option<Queue>,
    next_check: Mutex<Instant>,
    /// Whether the account has too many instances to read every status in one call.
    is_crowded: AtomicBool,
    /// The instances that the last check found unhealthy, so that each is counted once.
    unhealthy: Mutex<BTreeSet<SmolStr>>,
    block_ends: Mutex<BTreeMap<SmolStr, Timestamp>>,
}

impl Interruptions {
    pub fn new(api: &Arc<Api>, options: &Options, instances: &Arc<Instances>) -> Self {
        Self {
            api: Arc::clone(api),
            instances: Arc::clone(instances),
            queue: options.interruption_queue.as_ref().map(|name| Queue::new(api, name)),
            next_check: Mutex::new(Instant::now()),
            is_crowded: AtomicBool::new(false),
            unhealthy: Mutex::default(),
            block_ends: Mutex::default(),
        }
    }

    pub fn watch_blocks(&self, reservations: &[Reservation]) {
        let blocks = reservations.iter().filter(|reservation| reservation.terms.capacity_block);
        self.block_ends
            .lock()
            .extend(blocks.filter_map(|block| Some((block.terms.id.clone(), block.ends_at?))));
    }

    pub async fn next(&self) -> Result<Vec<Interruption>, CallError> {
        let due = *self.next_check.lock();
        match &self.queue {
            Some(queue) if Instant::now() < due => return queue.receive().await,
            _ => sleep_until(due).await,
        }
        *self.next_check.lock() = Instant::now() + CHECK_INTERVAL;
        // A failure here must not make the core back off from the queue.
        let found = tokio::join!(biased; self.unhealthy_instances(), self.in_ending_blocks());
        let found = [found.0, found.1]
            .map(|news| news.inspect_err(|error| tracing::warn!("instances were not checked: {error}")));
        Ok(found.into_iter().flatten().flatten().collect())
    }

    pub async fn acknowledge(&self, interruption: &Interruption) -> Result<(), CallError> {
        match (&self.queue, &interruption.receipt) {
            (Some(queue), Some(receipt)) => queue.acknowledge(receipt, &interruption.instance).await,
            _ => Ok(()),
        }
    }

    async fn unhealthy_instances(&self) -> Result<Vec<Interruption>, CallError> {
        let now = self.api.clock.now();
        let found: BTreeMap<_, _> =
            self.statuses().await?.iter().filter_map(|status| diagnose(status, now)).collect();
        let mut lookups = Vec::new();
        for id in found.keys() {
            lookups.push(self.instances.get(id));
        }
        let owned = try_join_all(lookups).await?;

        let mut unhealthy = self.unhealthy.lock();
        let counted = std::mem::take(&mut *unhealthy);
        let found = found.into_iter().zip(owned).filter(|(_, owned)| owned.is_some());
        let news = found.map(|((instance, (category, urgency, message)), _)| {
            if !counted.contains(&instance) {
                self.api.metrics.unhealthy_instance(category);
            }
            unhealthy.insert(instance.clone());
            let (reason, message) = ("InstanceUnhealthy".into(), message.to_owned());
            Interruption { instance, reason, message, urgency, sold_out: false, receipt: None }
        });
        Ok(news.collect())
    }

    /// Filters cannot be combined with "or", so a small account is cheaper to read whole.
    async fn statuses(&self) -> Result<Vec<InstanceStatus>, CallError> {
        let request = self.api.ec2.describe_instance_status().max_results(250);
        if !self.is_crowded.load(Ordering::Relaxed) {
            let page = send!(self.api, DESCRIBE_STATUS, request.clone())?;
            if page.next_token().is_none_or(str::is_empty) {
                return Ok(page.instance_statuses.unwrap_or_default());
            }
            self.is_crowded.store(true, Ordering::Relaxed);
        }
        let mut statuses = Vec::new();
        let impaired = |check| filter(check, &["impaired"]);
        let filters = [
            impaired("instance-status.status"),
            impaired("system-status.status"),
            filter("event.code", &MAINTENANCE),
        ];
        for filter in filters {
            each_page!(self.api, DESCRIBE_STATUS, request.clone().filters(filter), |page| {
                statuses.extend(page.instance_statuses.unwrap_or_default());
            });
        }
        Ok(statuses)
    }

    async fn in_ending_blocks(&self) -> Result<Vec<Interruption>, CallError> {
        let now = self.api.clock.now();
        let ending: Vec<SmolStr> = {
            let mut ends = self.block_ends.lock();
            ends.retain(|_, end| now < *end);
            ends.iter()
                .filter(|(_, end)| now.duration_until(**end) <= BLOCK_DRAIN_TIME)
                .map(|(id, _)| id.clone())
                .collect()
        };
        if ending.is_empty() {
            return Ok(Vec::new());
        }
        let instances = self.instances.list().await?.into_iter().map(|described| described.instance);
        let news = instances.filter(|instance| instance.state != InstanceState::Terminating).filter_map(
            |instance| {
                let block = instance.labels.get(label::RESERVATION_ID).filter(|id| ending.contains(id))?;
                Some(Interruption {
                    instance: instance.id.short().into(),
                    reason: "CapacityBlockExpiring".into(),
                    message: format!("the capacity block {block} ends within 40 minutes"),
                    urgency: Urgency::Drain,
                    sold_out: false,
                    receipt: None,
                })
            },
        );
        Ok(news.collect())
    }
}

/// An unhealthy instance, with its category in metrics, its urgency and a message.
fn diagnose(
    status: &InstanceStatus,
    now: Timestamp,
) -> Option<(SmolStr, (&'static str, Urgency, &'static str))> {
    let has_failed = |check: Option<&InstanceStatusSummary>| {
        check.filter(|check| check.status() == Some(&SummaryStatus::Impaired)).is_some_and(|check| {
            let mut since = check.details().iter().filter_map(|detail| detail.impaired_since());
            since.any(|since| now.duration_since(timestamp(since)) >= IMPAIRMENT_TOLERATED)
        })
    };
    // EC2 keeps listing an event that is over, with a mark at the start of its description.
    let is_scheduled = status.events().iter().any(|event| {
        let is_over = ["[Completed]", "[Canceled]"]
            .iter()
            .any(|mark| event.description().unwrap_or_default().starts_with(mark));
        !is_over && event.code().is_some_and(|code| MAINTENANCE.contains(&code.as_str()))
    });
    let finding = if has_failed(status.system_status()) {
        ("system_status", Urgency::Force, "the host has failed EC2's system status check for two minutes")
    } else if has_failed(status.instance_status()) {
        ("instance_status", Urgency::Force, "the instance has failed EC2's status check for two minutes")
    } else if is_scheduled {
        ("event_status", Urgency::Drain, "AWS has scheduled maintenance of the instance")
    } else {
        return None;
    };
    Some((status.instance_id()?.into(), finding))
}
