//! The batches of a channel that are in memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use flowctl_event::Batch;

use crate::context::Weights;
use crate::intake::Receipt;
use crate::place::{Place, Stretch};

/// What one channel, and all together, may hold that is not yet committed.
const PENDING_LIMIT: usize = 6 << 20;
const PENDING_STORE_LIMIT: usize = 12 << 20;
/// What a channel may hold whatever the others do, so that a failing disk stalls only its own.
const PENDING_FLOOR: usize = 64 << 10;
/// What one channel, and all together, may keep for readers after it is committed.
const CACHE_LIMIT: usize = 8 << 20;
const CACHE_STORE_LIMIT: usize = 12 << 20;
/// A reader this far behind would not get to a batch before it is evicted, so none is kept for it.
pub const OUT_OF_REACH: u64 = (PENDING_LIMIT + CACHE_LIMIT) as u64;

#[derive(Clone)]
pub struct Entry {
    pub stretch: Stretch,
    pub batch: Batch,
    pub note: Bytes,
    /// Handed in when the batch is synced or, from memory, delivered.
    pub receipt: Receipt,
}

/// The entries that end after `place`.
pub fn after(entries: &VecDeque<Entry>, place: Place) -> impl Iterator<Item = &Entry> {
    entries.range(entries.partition_point(|entry| entry.stretch.end <= place)..)
}

/// The newest records of the log: first a cache of committed ones, then the pending ones, which
/// stay until they are both synced and readable.
pub struct Recent {
    entries: VecDeque<Entry>,
    cached: usize,
    cached_weight: usize,
    pending_weight: usize,
    store: Arc<Weights>,
}

impl Recent {
    pub fn new(store: Arc<Weights>) -> Self {
        Self { entries: VecDeque::new(), cached: 0, cached_weight: 0, pending_weight: 0, store }
    }

    pub fn after(&self, place: Place) -> impl Iterator<Item = &Entry> {
        after(&self.entries, place)
    }

    /// From here on, every record of the log is in memory.
    pub fn start(&self) -> Place {
        self.entries.front().map_or(Place::MAX, |entry| entry.stretch.start)
    }

    pub fn has_cache(&self) -> bool {
        self.cached > 0
    }

    /// Whether writing must catch up before more is taken.
    pub fn is_backed_up(&self) -> bool {
        let store_is_full = self.store.pending.load(Relaxed) >= PENDING_STORE_LIMIT;
        self.pending_weight >= if store_is_full { PENDING_FLOOR } else { PENDING_LIMIT }
    }

    pub fn push(&mut self, entry: Entry) {
        self.pending_weight += entry.batch.weight();
        self.store.pending.fetch_add(entry.batch.weight(), Relaxed);
        self.entries.push_back(entry);
    }

    /// Turns the pending records up to `place` into cache.
    pub fn cache_through(&mut self, place: Place) {
        let ripe = self.entries.range(self.cached..).take_while(|entry| entry.stretch.end <= place);
        let (count, weight) =
            ripe.fold((0, 0), |(count, weight), entry| (count + 1, weight + entry.batch.weight()));
        self.cached += count;
        self.cached_weight += weight;
        self.pending_weight -= weight;
        self.store.cached.fetch_add(weight, Relaxed);
        self.store.pending.fetch_sub(weight, Relaxed);
    }

    /// Drops the cache up to `place`, and as much more as its limits ask.
    pub fn evict_through(&mut self, place: Place) {
        while self.cached > 0 {
            let is_over = self.cached_weight > CACHE_LIMIT
                || self.store.cached.load(Relaxed) > CACHE_STORE_LIMIT;
            let popped = self.entries.pop_front_if(|entry| is_over || entry.stretch.end <= place);
            let Some(entry) = popped else { break };
            self.cached -= 1;
            self.cached_weight -= entry.batch.weight();
            self.store.cached.fetch_sub(entry.batch.weight(), Relaxed);
        }
    }

    /// Gives back the table that a burst of small batches left behind.
    pub fn shrink(&mut self) {
        self.entries.shrink_to_fit();
    }
}

/// Batches that are in memory alone. They come after every record of the log, but for those that
/// were released before the channel became durable.
#[derive(Default)]
pub struct Volatile {
    pub entries: VecDeque<Entry>,
    /// Batches that a sink has written and not yet confirmed. Their bytes are gone.
    pub released: VecDeque<(Stretch, i64, Receipt)>,
    /// The events of both lists.
    pub events: u64,
    pub weight: u64,
}

impl Volatile {
    pub fn push(&mut self, entry: Entry) {
        self.events += entry.stretch.events();
        self.weight += entry.batch.weight() as u64;
        self.entries.push_back(entry);
    }

    pub fn release_through(&mut self, place: Place) {
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.stretch.end <= place) {
            self.weight -= entry.batch.weight() as u64;
            self.released.push_back((entry.stretch, entry.batch.received_millis(), entry.receipt));
        }
    }

    /// Forgets the released batches up to `place`, and returns their event count and receipts.
    pub fn take_released(&mut self, place: Place) -> (u64, Vec<Receipt>) {
        let count = self.released.partition_point(|(stretch, ..)| stretch.end <= place);
        let events = self.released.range(..count).map(|(stretch, ..)| stretch.events()).sum();
        self.events -= events;
        (events, self.released.drain(..count).map(|(.., receipt)| receipt).collect())
    }

    pub fn take_entries(&mut self) -> VecDeque<Entry> {
        self.events -= self.entries.iter().map(|entry| entry.stretch.events()).sum::<u64>();
        self.weight = 0;
        std::mem::take(&mut self.entries)
    }

    pub fn oldest_received_millis(&self) -> Option<i64> {
        let released = self.released.front().map(|&(_, received, _)| received);
        released.or_else(|| Some(self.entries.front()?.batch.received_millis()))
    }
}
