//! The bounded record of calls.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::{Call, Delivery, RefusedPools, Service, api::error::ApiError, fault::active::Subject};

const MAX_ENTRIES: usize = 50_000;
const MAX_MESSAGE_BYTES: usize = 500;
const MAX_INSTANCE_IDS: usize = 1_000_000;
/// The oldest entries lose their parameters first, and keep the rest.
const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Journal {
    entries: VecDeque<Call>,
    last: u64,
    body_bytes: usize,
    instance_ids: usize,
    /// Entries up to this sequence number have no parameters.
    stripped: u64,
    pub counts: BTreeMap<String, u64>,
    pub notes: Notes,
}

/// What the operation that is running wants its entry to say.
#[derive(Default)]
pub(crate) struct Notes {
    pub instances: Vec<String>,
    pub refusals: Refusals,
}

/// Why a fleet did not get every pool that it tried.
#[derive(Clone, Default)]
pub(crate) struct Refusals {
    pub pools: Vec<RefusedPools>,
    /// The first pool's.
    pub message: Option<String>,
    /// The first pool's, if the fleet launched nothing.
    pub error: Option<String>,
}

impl Refusals {
    pub fn add(&mut self, pool: Subject, error: &ApiError) {
        self.message.get_or_insert_with(|| error.message.clone());
        let is_alike = |known: &&mut RefusedPools| {
            (&*known.code, &*known.zone, known.capacity_type) == (&*error.code, pool.zone, pool.capacity_type)
        };
        match self.pools.iter_mut().find(is_alike) {
            Some(known) => known.other_types += 1,
            None => self.pools.push(RefusedPools {
                code: error.code.clone(),
                zone: pool.zone.into(),
                capacity_type: pool.capacity_type,
                instance_type: pool.instance_type.into(),
                other_types: 0,
            }),
        }
    }
}

impl Journal {
    /// Gives the call its sequence number, and returns that.
    pub fn record(&mut self, mut call: Call) -> u64 {
        self.last += 1;
        call.sequence = self.last;
        // A copy, because a slice would keep the connection's whole buffer alive.
        call.body =
            if call.service == Service::Sts { Bytes::new() } else { Bytes::copy_from_slice(&call.body) };
        // A message can quote the request.
        call.message.iter_mut().for_each(|text| text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES)));
        self.body_bytes += call.body.len();
        self.instance_ids += call.instances.len();
        self.entries.push_back(call);
        while (self.entries.len() > MAX_ENTRIES || self.instance_ids > MAX_INSTANCE_IDS)
            && let Some(oldest) = self.entries.pop_front()
        {
            self.body_bytes -= oldest.body.len();
            self.instance_ids -= oldest.instances.len();
        }
        while self.body_bytes > MAX_BODY_BYTES {
            let index = self.index_after(self.stripped);
            self.stripped = self.entries[index].sequence;
            self.body_bytes -= std::mem::take(&mut self.entries[index].body).len();
        }
        self.last
    }

    /// Says what became of a reply that was held.
    pub fn deliver(&mut self, sequence: u64, delivery: Delivery) {
        let index = self.index_after(sequence - 1);
        let held =
            self.entries.get_mut(index).filter(|it| (it.sequence, it.delivery) == (sequence, Delivery::Held));
        if let Some(call) = held {
            call.delivery = delivery;
            call.status.take_if(|_| delivery != Delivery::Sent);
        }
    }

    pub fn take_notes(&mut self) -> Notes {
        std::mem::take(&mut self.notes)
    }

    pub fn count(&mut self, action: &str) {
        *self.counts.entry(action.into()).or_default() += 1;
    }

    pub fn since(&self, sequence: u64) -> impl DoubleEndedIterator<Item = &Call> {
        self.entries.range(self.index_after(sequence)..)
    }

    fn index_after(&self, sequence: u64) -> usize {
        self.entries.partition_point(|call| call.sequence <= sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_drops_old_parameters_first_and_then_old_entries() {
        let mut journal = Journal::default();
        let mut record =
            |bytes: usize| _ = journal.record(Call::new(Service::Ec2, String::new(), vec![0; bytes].into()));
        (0..MAX_ENTRIES).for_each(|_| record(1));
        (0..3).for_each(|_| record(MAX_BODY_BYTES / 2));
        let sizes: Vec<usize> = journal.since(0).map(|call| call.body.len()).collect();
        assert_eq!((sizes.len(), sizes.iter().sum()), (MAX_ENTRIES, MAX_BODY_BYTES));
        assert_eq!(journal.since(0).next().map(|call| call.sequence), Some(4));
        assert_eq!(journal.since(MAX_ENTRIES as u64).count(), 3);
    }
}
