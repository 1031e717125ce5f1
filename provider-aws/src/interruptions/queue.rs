//! The SQS queue. A message is deleted only when the core has stored its response to all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::types::DeleteMessageBatchRequestEntry;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tenon_provider_api::Interruption;
use tokio::time::{Instant, timeout};

use super::events;
use crate::api::{Api, CallError, send};
use crate::batch::{Batcher, Limits};
use crate::cache::Cache;

/// A message that is not acknowledged comes again with a new receipt, long before this.
const RECEIPT_LIFETIME: Duration = Duration::from_mins(5);
/// SQS deletes ten messages in a call, and has no rate worth staying under.
const BATCH: Limits = Limits { size: 10, spacing: Duration::ZERO };

pub struct Queue {
    address: Arc<Address>,
    deletions: Batcher<Result<(), CallError>>,
    /// By receipt, the instances of a message that await acknowledgement.
    unacknowledged: Mutex<BTreeMap<String, (Instant, BTreeSet<SmolStr>)>>,
}

struct Address {
    api: Arc<Api>,
    name: String,
    url: Cache<String>,
}

impl Queue {
    pub fn new(api: &Arc<Api>, name: &str) -> Self {
        let address =
            Arc::new(Address { api: Arc::clone(api), name: name.to_owned(), url: Cache::default() });
        let shared = Arc::clone(&address);
        let deletions = Batcher::new(BATCH, move |receipts| {
            let address = Arc::clone(&shared);
            Box::pin(async move {
                let result = address.delete(&receipts).await;
                receipts.into_iter().map(|receipt| (receipt.into(), result.clone())).collect()
            })
        });
        Self { address, deletions, unacknowledged: Mutex::default() }
    }

    /// Waits up to 20 seconds for messages.
    pub async fn receive(&self) -> Result<Vec<Interruption>, CallError> {
        let request = self.address.api.sqs.receive_message().queue_url(self.address.url().await?);
        let request = request.max_number_of_messages(10).wait_time_seconds(20).visibility_timeout(20);
        let messages = send!(self.address.api, RECEIVE_MESSAGE, request)?.messages.unwrap_or_default();

        let (metrics, now) = (&self.address.api.metrics, self.address.api.clock.now());
        let (mut news, mut ignored) = (Vec::new(), Vec::new());
        self.unacknowledged.lock().retain(|_, (received_at, _)| received_at.elapsed() < RECEIPT_LIFETIME);
        for message in messages {
            let Some(receipt) = message.receipt_handle else { continue };
            let event = message.body.as_deref().and_then(events::parse);
            metrics.received_message(event.as_ref().map_or("no_op", |event| event.kind));
            let Some(event) = event.filter(|event| !event.interruptions.is_empty()) else {
                ignored.push(receipt);
                continue;
            };
            if let Some(time) = event.time {
                metrics.queue_seconds.observe(now.duration_since(time).as_secs_f64().max(0.0));
            }
            let instances = event.interruptions.iter().map(|one| one.instance.clone()).collect();
            self.unacknowledged.lock().insert(receipt.clone(), (Instant::now(), instances));
            news.extend(
                event
                    .interruptions
                    .into_iter()
                    .map(|one| Interruption { receipt: Some(receipt.clone()), ..one }),
            );
        }
        // News must not wait long for this, and a message that stays only comes again.
        if !ignored.is_empty()
            && let Ok(Err(error)) = timeout(Duration::from_secs(1), self.address.delete(&ignored)).await
        {
            tracing::warn!("messages of no concern stay in the interruption queue: {error}");
        }
        Ok(news)
    }

    pub async fn acknowledge(&self, receipt: &str, instance: &str) -> Result<(), CallError> {
        let others_wait = self.unacknowledged.lock().get_mut(receipt).is_some_and(|(_, instances)| {
            instances.remove(instance);
            !instances.is_empty()
        });
        if !others_wait {
            self.deletions.ask(receipt).await.transpose()?;
            self.unacknowledged.lock().remove(receipt);
        }
        Ok(())
    }
}

impl Address {
    async fn url(&self) -> Result<String, CallError> {
        let lookup = async {
            let reply = send!(self.api, GET_QUEUE_URL, self.api.sqs.get_queue_url().queue_name(&self.name));
            let reply = reply.map_err(|error| CallError {
                message: format!("INTERRUPTION_QUEUE {:?} cannot be read: {error}", self.name),
                ..error
            })?;
            Ok((reply.queue_url.unwrap_or_default(), Duration::from_hours(24)))
        };
        self.url.get("", Box::pin(lookup)).await
    }

    /// Takes at most ten. One that fails comes again, and handling it twice is harmless.
    async fn delete(&self, receipts: &[String]) -> Result<(), CallError> {
        let entry = |(index, receipt): (usize, &String)| {
            DeleteMessageBatchRequestEntry::builder().id(index.to_string()).receipt_handle(receipt).build()
        };
        let entries = receipts.iter().enumerate().flat_map(entry).collect();
        let request =
            self.api.sqs.delete_message_batch().queue_url(self.url().await?).set_entries(Some(entries));
        let deleted = send!(self.api, DELETE_MESSAGES, request)?.successful.len();
        self.api.metrics.deleted_messages.inc_by(deleted as u64);
        Ok(())
    }
}
