//! A channel's state in memory. Nothing here waits or touches the disk.

use std::collections::{BTreeSet, VecDeque};

use super::entries::{Entry, OUT_OF_REACH, Recent, Volatile};
use super::saved::{Description, Saved};
use super::upkeep::Barrier;
use super::{ChannelStats, Exit};
use crate::context::Context;
use crate::format::segment::Segment;
use crate::intake::Receipt;
use crate::place::{Place, Stretches};

/// What the task that writes the log is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Absent,
    /// About to write, or backing off.
    Waiting,
    /// Using the last segment.
    Writing,
}

pub struct Queue {
    pub description: Description,
    pub saved: Saved,
    /// Set on removal: what must be settled before the channel's files can go.
    pub barrier: Option<Barrier>,

    /// Where the next batch goes.
    pub end: Place,
    /// The end of the last record that is synced.
    pub synced: Place,
    /// The end of what the reader was given.
    pub read: Place,
    /// The end of what has left the channel.
    pub cursor: Place,

    /// The queued records of the log, written or not. Void and damaged ones are left out.
    pub stored: Stretches,
    pub recent: Recent,
    pub volatile: Volatile,
    pub segments: VecDeque<Segment>,
    /// Where each uncommitted batch starts. Reading stops at the first.
    pub undecided: BTreeSet<Place>,
    /// Where each record starts whose position changes may not be in a position file yet.
    pub unsettled: VecDeque<(Place, Receipt)>,

    pub writer: Writer,
    /// Why the last write failed, until all is written.
    pub write_problem: Option<String>,
    /// Nothing is admitted until this is readable: a batch before it waits for a failing channel.
    pub stalled_until: Place,
    /// The bytes promised to rooms.
    pub reserved: u64,

    /// The reader that counts.
    pub reader: u64,
    /// The reader whose commit is being written.
    pub committing: Option<u64>,

    /// When the batch at the head of `stored` was received, as last seen, and where that was.
    pub oldest: Option<(Place, i64)>,
    /// `end` at the janitor's last round.
    pub last_seen_end: Place,
    /// The janitor should not wait for its next round.
    pub is_urgent: bool,
    /// The counters of [`ChannelStats`].
    pub ledger: ChannelStats,
}

impl Queue {
    pub fn new(context: &Context, description: Description) -> Self {
        let end = Place::start_of(context.run);
        Self {
            description,
            saved: Saved::default(),
            barrier: None,
            end,
            synced: Place::default(),
            read: Place::default(),
            cursor: Place::default(),
            stored: Stretches::default(),
            recent: Recent::new(context.weights.clone()),
            volatile: Volatile::default(),
            segments: VecDeque::new(),
            undecided: BTreeSet::new(),
            unsettled: VecDeque::new(),
            writer: Writer::Absent,
            write_problem: None,
            stalled_until: Place::default(),
            reserved: 0,
            reader: 0,
            committing: None,
            oldest: None,
            last_seen_end: end,
            is_urgent: false,
            ledger: ChannelStats::default(),
        }
    }

    pub fn stats(&self) -> ChannelStats {
        let on_disk = self.stored.first().and_then(|first| {
            let cached = self.recent.after(first.start).next();
            let cached = cached.filter(|entry| entry.stretch.start == first.start);
            cached.map(|entry| entry.batch.received_millis()).or(self.oldest.map(|(_, at)| at))
        });
        ChannelStats {
            queued: self.queued_events(),
            queued_bytes: self.queued_bytes(),
            max_bytes: self.description.options.max_bytes,
            oldest_received_millis: on_disk.or(self.volatile.oldest_received_millis()),
            problem: self.write_problem.clone().or_else(|| self.saved.problem.clone()),
            ..self.ledger
        }
    }

    pub fn queued_events(&self) -> u64 {
        self.stored.events() + self.volatile.events
    }

    pub fn queued_bytes(&self) -> u64 {
        self.stored.bytes() + self.volatile.weight
    }

    pub fn is_drained(&self) -> bool {
        self.queued_events() == 0 && self.reserved == 0
    }

    /// The end of what may be read.
    pub fn visible(&self) -> Place {
        self.undecided.first().copied().unwrap_or(self.end)
    }

    /// The end of the last record of the log, written or not.
    pub fn log_end(&self) -> Place {
        self.recent.after(self.synced).last().map_or(self.synced, |entry| entry.stretch.end)
    }

    pub fn has_unsynced(&self) -> bool {
        self.recent.after(self.synced).next().is_some()
    }

    /// Adds an uncommitted batch at the end.
    pub fn push(&mut self, entry: Entry, durable: bool) {
        self.undecided.insert(entry.stretch.start);
        self.end = entry.stretch.end;
        self.ledger.entered += entry.stretch.events();
        if durable {
            self.spill();
            self.store(entry);
        } else {
            self.volatile.push(entry);
        }
    }

    /// Makes records of the batches that are only in memory.
    pub fn spill(&mut self) {
        self.volatile.take_entries().into_iter().for_each(|entry| self.store(entry));
    }

    fn store(&mut self, entry: Entry) {
        if self.stored.first().is_none() {
            self.oldest = Some((entry.stretch.start, entry.batch.received_millis()));
        }
        self.stored.push(entry.stretch);
        self.recent.push(entry);
    }

    /// Commits the batch that starts at `start`.
    pub fn decide(&mut self, start: Place) {
        self.undecided.remove(&start);
        self.refresh_cache();
    }

    /// Notes that the last segment is synced up to `place`, and returns the receipts now due.
    pub fn mark_synced(&mut self, place: Place) -> Vec<Receipt> {
        let fresh = self.recent.after(self.synced).take_while(|entry| entry.stretch.end <= place);
        let receipts = fresh.map(|entry| entry.receipt.clone()).collect();
        self.synced = place;
        if let Some(segment) = self.segments.back_mut() {
            segment.end = place;
        }
        self.refresh_cache();
        receipts
    }

    pub fn refresh_cache(&mut self) {
        self.recent.cache_through(self.synced.min(self.visible()));
        let read = self.read.max(self.cursor);
        let unread = self.stored.within(read, Place::MAX).next().map_or(self.end, |it| it.start);
        let is_behind = unread.run < self.end.run || self.end.bytes - unread.bytes > OUT_OF_REACH;
        self.recent.evict_through(if is_behind { Place::MAX } else { read });
    }

    /// Moves the cursor, and returns the receipts now due.
    pub fn advance(&mut self, place: Place, exit: Exit) -> Vec<Receipt> {
        let place = place.min(self.visible()).max(self.cursor);
        let from_disk = self.stored.cut(Place::default(), place);
        self.volatile.release_through(place);
        let (from_memory, receipts) = self.volatile.take_released(place);
        if from_disk == 0 && self.saved.cursor == self.cursor {
            // What was only in memory cannot come back, so there is nothing to save.
            self.saved.cursor = place;
        }
        self.is_urgent |= (self.segments.get(1))
            .is_some_and(|second| self.cursor < second.start && second.start <= place);
        self.cursor = place;
        self.refresh_cache();

        let events = from_disk + from_memory;
        match exit {
            Exit::Delivered { dead_lettered } => {
                self.ledger.dead_lettered += dead_lettered.min(events);
                self.ledger.delivered += events.saturating_sub(dead_lettered);
            }
            Exit::Moved { discarded } => {
                self.ledger.discarded += discarded.min(events);
                self.ledger.moved += events.saturating_sub(discarded);
            }
            Exit::Discarded => self.ledger.discarded += events,
        }
        receipts
    }

    /// Gives up on the batches that were released and never confirmed.
    pub fn lose_released(&mut self) -> Vec<Receipt> {
        let (events, receipts) = self.volatile.take_released(Place::MAX);
        self.ledger.unsynced += events;
        receipts
    }

    /// The place before which recovery has nothing to decide: every record is synced and
    /// committed, and its position changes are in a position file.
    pub fn settled(&mut self) -> Place {
        while self.unsettled.pop_front_if(|(_, receipt)| receipt.is_saved()).is_some() {}
        let unsettled = self.unsettled.front().map_or(Place::MAX, |&(start, _)| start);
        self.synced.min(self.visible()).min(unsettled)
    }
}
