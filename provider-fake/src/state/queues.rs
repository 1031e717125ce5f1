//! SQS standard queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::Span;

/// A full queue drops its oldest message.
const MAX_MESSAGES: usize = 50_000;

pub(crate) struct Queue {
    pub created: Timestamp,
    pub visibility_seconds: u32,
    pub retention_seconds: u32,
    pub wait_seconds: u32,
    pub delay_seconds: u32,
    /// In the order sent.
    messages: BTreeMap<u64, Message>,
    /// When each message can next be received.
    schedule: BTreeSet<(Timestamp, u64)>,
    sent: u64,
}

#[derive(Clone)]
pub(crate) struct Message {
    pub id: String,
    pub body: Arc<str>,
    pub sent_at: Timestamp,
    pub first_received: Option<Timestamp>,
    pub receives: u32,
    visible_at: Timestamp,
}

/// Names one delivery of one message.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    pub message: u64,
    pub delivery: u32,
}

impl Queue {
    /// With SQS's defaults.
    pub fn new(now: Timestamp) -> Self {
        Self {
            created: now,
            visibility_seconds: 30,
            retention_seconds: 4 * 24 * 3600,
            wait_seconds: 0,
            delay_seconds: 0,
            messages: BTreeMap::new(),
            schedule: BTreeSet::new(),
            sent: 0,
        }
    }

    /// As an interruption queue is usually set up.
    pub fn for_events(now: Timestamp) -> Self {
        Self { retention_seconds: 300, ..Self::new(now) }
    }

    pub fn send(&mut self, id: String, body: Arc<str>, now: Timestamp, visible_at: Timestamp) {
        self.sent += 1;
        self.messages.insert(
            self.sent,
            Message { id, body, sent_at: now, first_received: None, receives: 0, visible_at },
        );
        self.schedule.insert((visible_at, self.sent));
        self.expire(now);
    }

    fn expire(&mut self, now: Timestamp) {
        while let Some((&key, oldest)) = self.messages.first_key_value() {
            if self.messages.len() <= MAX_MESSAGES
                && now < oldest.sent_at + Span::seconds(self.retention_seconds)
            {
                break;
            }
            self.remove(key);
        }
    }

    fn remove(&mut self, key: u64) -> Option<Message> {
        self.messages.remove(&key).inspect(|message| _ = self.schedule.remove(&(message.visible_at, key)))
    }

    /// How many messages are visible, and how many hidden.
    pub fn depth(&mut self, now: Timestamp) -> (usize, usize) {
        self.expire(now);
        let visible = self.schedule.range(..=(now, u64::MAX)).count();
        (visible, self.messages.len() - visible)
    }

    pub fn has_visible(&mut self, now: Timestamp) -> bool {
        self.expire(now);
        self.schedule.first().is_some_and(|(at, _)| *at <= now)
    }

    pub fn receive(
        &mut self,
        most: usize,
        now: Timestamp,
        hidden_until: Timestamp,
    ) -> Vec<(Receipt, Message)> {
        self.expire(now);
        let keys: Vec<u64> =
            self.schedule.range(..=(now, u64::MAX)).take(most).map(|(_, key)| *key).collect();
        let mut deliver = |key| {
            let message = self.reschedule(key, hidden_until)?;
            message.receives += 1;
            message.first_received.get_or_insert(now);
            Some((Receipt { message: key, delivery: message.receives }, message.clone()))
        };
        keys.into_iter().filter_map(&mut deliver).collect()
    }

    fn reschedule(&mut self, key: u64, visible_at: Timestamp) -> Option<&mut Message> {
        let message = self.messages.get_mut(&key)?;
        self.schedule.remove(&(std::mem::replace(&mut message.visible_at, visible_at), key));
        self.schedule.insert((visible_at, key));
        Some(message)
    }

    fn is_current(&self, receipt: Receipt) -> bool {
        self.messages.get(&receipt.message).is_some_and(|message| message.receives == receipt.delivery)
    }

    /// Whether the receipt is that of the message's latest delivery.
    pub fn hide(&mut self, receipt: Receipt, until: Timestamp) -> bool {
        self.is_current(receipt) && self.reschedule(receipt.message, until).is_some()
    }

    /// An old receipt deletes nothing.
    pub fn delete(&mut self, receipt: Receipt) {
        if self.is_current(receipt) {
            self.remove(receipt.message);
        }
    }

    pub fn purge(&mut self) {
        self.messages.clear();
        self.schedule.clear();
    }
}
