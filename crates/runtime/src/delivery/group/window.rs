//! The batches that a group has read and that have not left the channel.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowctl_event::Batch;
use flowctl_plugin::{Mark, Parcel, Rejection};

use crate::component::Component;

/// How far a group reads past its oldest unconfirmed batch. It bounds both the memory in use and
/// what a crash repeats.
const WINDOW_BYTES: usize = 8 << 20;

/// Who delivered a batch, and the rows that it turned down.
#[derive(Clone)]
pub struct Receipt {
    pub member: Arc<Component>,
    pub rejections: Vec<Rejection>,
}

#[derive(Default)]
pub struct Window {
    batches: BTreeMap<Mark, (Batch, Option<Receipt>)>,
    /// Those that no member is counted on to deliver.
    waiting: BTreeSet<Mark>,
    bytes: usize,
}

impl Window {
    pub fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES
    }

    pub fn is_crowded(&self) -> bool {
        self.bytes > WINDOW_BYTES / 2
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn add(&mut self, Parcel { batch, mark }: Parcel) {
        self.bytes += batch.weight();
        self.batches.insert(mark, (batch, None));
        self.waiting.insert(mark);
    }

    /// The oldest batch that needs a member.
    pub fn take_waiting(&mut self) -> Option<Parcel> {
        let mark = self.waiting.pop_first()?;
        Some(Parcel { batch: self.batches.get(&mark)?.0.clone(), mark })
    }

    pub fn put_back(&mut self, mark: Mark) {
        if let Some((_, None)) = self.batches.get(&mark) {
            self.waiting.insert(mark);
        }
    }

    /// The first receipt for a batch counts. Says whether this was it.
    pub fn confirm(&mut self, mark: Mark, receipt: Receipt) -> bool {
        self.waiting.remove(&mark);
        let Some((_, slot @ None)) = self.batches.get_mut(&mark) else { return false };
        *slot = Some(receipt);
        true
    }

    pub fn first_if_delivered(&self) -> Option<(Parcel, Receipt)> {
        let (&mark, (batch, receipt)) = self.batches.first_key_value()?;
        let receipt = receipt.clone()?;
        Some((Parcel { batch: batch.clone(), mark }, receipt))
    }

    pub fn remove_first(&mut self) {
        self.bytes -= self.batches.pop_first().map_or(0, |(_, (batch, _))| batch.weight());
    }

    /// The batches that are delivered and wait for an older one, oldest first.
    pub fn delivered(&self) -> impl DoubleEndedIterator<Item = (Mark, &Batch)> {
        let delivered = self.batches.iter().filter(|(_, (_, receipt))| receipt.is_some());
        delivered.map(|(&mark, (batch, _))| (mark, batch))
    }

    /// Forgets the batches after `last`, which stay in the channel.
    pub fn cut_after(&mut self, last: Option<Mark>) {
        while let Some(entry) = self.batches.last_entry().filter(|entry| Some(*entry.key()) > last)
        {
            self.waiting.remove(entry.key());
            self.bytes -= entry.remove().0.weight();
        }
    }
}
