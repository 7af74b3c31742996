//! Which of a source's batches are committed, and which of its position changes are safe.

use std::collections::{BTreeMap, VecDeque};

use crate::channel::Channel;
use crate::format::record::Changes;
use crate::place::{Place, Stretch};

/// A batch that is not yet safe. Those with nothing to wait for merge into the one before, so a
/// stuck channel cannot make this list grow.
pub struct Pending {
    pub ticket: u64,
    pub parts: Vec<(Channel, Stretch)>,
    /// The parts in file channels that are not synced.
    pub unsynced: usize,
    /// The parts in memory channels that are not delivered.
    pub undelivered: usize,
    pub changes: Changes,
    /// Its changes, and all before them, are in a record.
    pub is_logged: bool,
}

#[derive(Default)]
pub struct Progress {
    pub last_ticket: u64,
    pub committed: u64,
    pub safe: u64,
    uncommitted: VecDeque<Pending>,
    /// Committed, and waiting for memory channels.
    held: VecDeque<Pending>,
    undelivered: usize,
    /// By channel: the ticket and start of the latest uncommitted record.
    pub outstanding: BTreeMap<u64, (u64, Place)>,
    /// Safe changes that are not folded into the saved positions.
    pub unfolded: Changes,
    /// Safe changes that are in no record and no position file, and the ticket of the latest.
    unlogged: (Changes, u64),
    /// A memory channel lost a batch, so nothing more becomes safe.
    pub is_frozen: bool,
}

impl Progress {
    /// Whether a batch that goes to file channels alone would be safe as soon as it is committed.
    pub fn can_log(&self) -> bool {
        self.undelivered == 0 && !self.is_frozen
    }

    /// The changes that the next record must carry beside its own.
    pub fn take_unlogged(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.unlogged.0);
        let logged = self.uncommitted.iter().rposition(|pending| pending.is_logged);
        for pending in self.uncommitted.range_mut(logged.map_or(0, |index| index + 1)..) {
            changes.extend(pending.changes.clone());
            pending.is_logged = true;
        }
        changes
    }

    /// Notes that the position file holds all up to `ticket`.
    pub fn note_saved(&mut self, ticket: u64) {
        if self.unlogged.1 <= ticket {
            self.unlogged.0.clear();
        }
        self.uncommitted.shrink_to_fit();
        self.held.shrink_to_fit();
    }

    pub fn push(&mut self, pending: Pending) {
        self.last_ticket = pending.ticket;
        self.undelivered += pending.undelivered;
        match self.uncommitted.back_mut() {
            Some(last) if last.parts.is_empty() && pending.parts.is_empty() => last.absorb(pending),
            _ => self.uncommitted.push_back(pending),
        }
    }

    pub fn part_synced(&mut self, ticket: u64) {
        if let Some(pending) = self.find(ticket) {
            pending.unsynced -= 1;
        }
    }

    pub fn part_delivered(&mut self, ticket: u64) {
        if let Some(pending) = self.find(ticket) {
            pending.undelivered -= 1;
            self.undelivered -= 1;
        }
    }

    fn find(&mut self, ticket: u64) -> Option<&mut Pending> {
        let list = if ticket <= self.committed { &mut self.held } else { &mut self.uncommitted };
        list.get_mut(list.partition_point(|pending| pending.ticket < ticket))
    }

    /// Commits every batch that is next in order and synced, and returns their parts.
    pub fn advance(&mut self) -> Vec<(Channel, Stretch)> {
        let mut parts = Vec::new();
        self.release_held();
        while let Some(mut pending) = self.uncommitted.pop_front_if(|next| next.unsynced == 0) {
            self.committed = pending.ticket;
            parts.append(&mut pending.parts);
            match self.held.back_mut() {
                Some(last) if pending.undelivered == 0 || self.is_frozen => last.absorb(pending),
                _ => self.held.push_back(pending),
            }
            self.release_held();
        }
        self.outstanding.retain(|_, (ticket, _)| *ticket > self.committed);
        parts
    }

    fn release_held(&mut self) {
        while let Some(pending) =
            self.held.pop_front_if(|next| next.undelivered == 0 && !self.is_frozen)
        {
            self.safe = pending.ticket;
            if !pending.is_logged && !pending.changes.is_empty() {
                self.unlogged.0.extend(pending.changes.clone());
                self.unlogged.1 = pending.ticket;
            }
            self.unfolded.extend(pending.changes);
        }
    }

    /// Every change that is not folded into the saved positions, oldest first.
    pub fn changes(&self) -> impl Iterator<Item = &Changes> {
        let pending = self.held.iter().chain(&self.uncommitted).map(|pending| &pending.changes);
        std::iter::once(&self.unfolded).chain(pending)
    }

    pub fn uncommitted_parts(&self) -> impl Iterator<Item = &(Channel, Stretch)> {
        self.uncommitted.iter().flat_map(|pending| &pending.parts)
    }

    /// Forgets the changes that a lost batch kept from becoming safe.
    pub fn rewind(&mut self) {
        if std::mem::take(&mut self.is_frozen) {
            let pending = self.held.iter_mut().chain(&mut self.uncommitted);
            pending.for_each(|pending| pending.changes.clear());
        }
    }
}

impl Pending {
    fn absorb(&mut self, later: Pending) {
        self.ticket = later.ticket;
        self.undelivered += later.undelivered;
        self.changes.extend(later.changes);
        self.is_logged = false;
    }
}
