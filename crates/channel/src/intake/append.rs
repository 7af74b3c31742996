//! The commit of one batch across its channels.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use flowctl_plugin::PositionChange;

use super::progress::Pending;
use super::{Core, Intake, State};
use crate::channel::{Entry, Room};
use crate::format::record::{self, Changes, Moved, Note};

impl Intake {
    /// Appends one batch's parts, at most one to a channel and perhaps none, as one atomic
    /// commit with `changes`. Never blocks. Returns a ticket, greater than all before it.
    ///
    /// It cannot fail: after a failed write or sync a channel writes its unsynced batches again
    /// from memory, with backoff, for as long as it takes. Meanwhile the channels that have a part
    /// of them admit nothing.
    pub fn append(&self, parts: Vec<Room>, changes: Vec<PositionChange>) -> u64 {
        self.enter(parts, changes, false)
    }

    /// Like `append`, for events taken from another channel. They count as `moved_in`, and go to
    /// disk even in a memory channel, so they may leave the other as soon as they are committed.
    pub fn transfer(&self, parts: Vec<Room>, changes: Vec<PositionChange>) -> u64 {
        self.enter(parts, changes, true)
    }

    fn enter(&self, mut parts: Vec<Room>, changes: Vec<PositionChange>, is_transfer: bool) -> u64 {
        parts.retain(|room| !room.batch.is_empty());
        parts.sort_by_key(|room| room.channel.id());
        let changes: Changes =
            changes.into_iter().map(|change| (change.key, change.position)).collect();
        let mut channels: Vec<_> = parts.iter().map(|room| room.channel.clone()).collect();
        channels.dedup();
        assert_eq!(channels.len(), parts.len(), "a batch has at most one part in a channel");

        let context = &self.0.context;
        let mut state = self.0.state.lock();
        let ticket = state.progress.last_ticket + 1;
        state.last_used = (context.run, context.next_serial());
        let mut queues: Vec<_> = channels.iter().map(|channel| channel.0.queue.lock()).collect();
        let must_store = is_transfer || context.is_closing();
        let durable: Vec<bool> =
            queues.iter().map(|queue| queue.description.options.durable || must_store).collect();
        let unsynced = durable.iter().filter(|&&durable| durable).count();
        let is_logged = unsynced > 0 && unsynced == parts.len() && state.progress.can_log();

        for index in (0..parts.len()).filter(|&index| durable[index]) {
            state.progress.outstanding.insert(channels[index].id(), (ticket, queues[index].end));
        }
        let moved = is_logged.then(|| self.0.moved(&mut state, ticket, &changes)).flatten();
        let has_moved = moved.is_some();
        let note = if unsynced > 0 { state.note(moved) } else { Bytes::new() };

        let mut placed = Vec::with_capacity(parts.len());
        for ((room, queue), durable) in parts.iter_mut().zip(&mut queues).zip(durable) {
            let note = if durable { note.clone() } else { Bytes::new() };
            let stretch =
                queue.end.record(record::len(&note, &room.batch), room.batch.len() as u32);
            let receipt = Receipt { intake: Arc::downgrade(&self.0), ticket, durable };
            if has_moved {
                queue.unsettled.push_back((stretch.start, receipt.clone()));
            }
            room.fill(queue);
            queue.ledger.moved_in += if is_transfer { stretch.events() } else { 0 };
            // A batch that raced with its channel's removal brings the channel back.
            (queue.description.is_removed, queue.barrier) = (false, None);
            queue.push(Entry { stretch, batch: room.batch.clone(), note, receipt }, durable);
            room.channel.wake_writer(queue);
            placed.push((room.channel.clone(), stretch));
        }
        drop(queues);

        let undelivered = placed.len() - unsynced;
        let pending = Pending { ticket, parts: placed, unsynced, undelivered, changes, is_logged };
        state.progress.push(pending);
        self.0.advance(&mut state);
        ticket
    }
}

impl State {
    fn note(&self, moved: Option<Moved>) -> Bytes {
        let outstanding = &self.progress.outstanding;
        // One log alone is whole up to its end, so a record need not name itself.
        let others = outstanding.iter().filter(|_| outstanding.len() > 1);
        Note { needs: others.map(|(&id, &(_, start))| (id, start)).collect(), moved }.encode()
    }
}

impl Core {
    fn moved(&self, state: &mut State, ticket: u64, own: &Changes) -> Option<Moved> {
        let mut changes = state.progress.take_unlogged();
        changes.extend(own.clone());
        (!changes.is_empty()).then(|| Moved {
            intake: self.id,
            ticket,
            label: state.description.label.clone(),
            kind: state.description.kind.clone(),
            changes,
        })
    }

    /// Commits what can be, and tells those who wait.
    pub(super) fn advance(&self, state: &mut State) {
        let progress = &mut state.progress;
        let mut parts = progress.advance();
        parts.sort_by_key(|(channel, _)| channel.id());
        for group in parts.chunk_by(|one, other| one.0 == other.0) {
            let core = &group[0].0.0;
            let mut queue = core.queue.lock();
            group.iter().for_each(|(_, stretch)| queue.decide(stretch.start));
            drop(queue);
            core.wake_all();
        }
        for (watch, now) in [(&self.committed, progress.committed), (&self.safe, progress.safe)] {
            watch.send_if_modified(|ticket| std::mem::replace(ticket, now) != now);
        }
        if !parts.is_empty() || !progress.unfolded.is_empty() {
            self.context.chores.notify_one();
        }
    }
}

/// Ties a part in a channel to its batch in an intake. Receipts are handed in with no lock held.
#[derive(Clone)]
pub struct Receipt {
    intake: Weak<Core>,
    ticket: u64,
    /// The batch's commit waits for this part. Otherwise only its positions do.
    durable: bool,
}

impl Receipt {
    pub fn intake(&self) -> Option<Intake> {
        self.intake.upgrade().map(Intake)
    }

    /// Whether the position file covers the batch.
    pub fn is_saved(&self) -> bool {
        self.intake.upgrade().is_none_or(|core| core.saved_ticket.load(SeqCst) >= self.ticket)
    }

    /// These parts are synced, or delivered from memory.
    pub fn hand_in(receipts: Vec<Self>) {
        Self::by_intake(receipts, |core, state, receipts| {
            for Self { ticket, durable, .. } in receipts {
                if *durable {
                    state.progress.part_synced(*ticket);
                } else {
                    state.progress.part_delivered(*ticket);
                }
            }
            core.advance(state);
        });
    }

    /// These parts were in memory and are gone.
    pub fn lose(receipts: Vec<Self>) {
        Self::by_intake(receipts.clone(), |core, state, _| {
            state.progress.is_frozen = true;
            core.frozen.send_replace(true);
        });
        Self::hand_in(receipts);
    }

    /// These parts cannot be written for now. Other parts of their batches block their channels'
    /// readers, so those channels stop admitting: what they took could use up the space that the
    /// failing one waits for, and never drain.
    pub fn stall(mut receipts: Vec<Self>) {
        receipts.retain(|receipt| receipt.durable);
        Self::by_intake(receipts, |_, state, _| {
            for (channel, stretch) in state.progress.uncommitted_parts() {
                let mut queue = channel.0.queue.lock();
                queue.stalled_until = queue.stalled_until.max(stretch.end);
                channel.0.roomy.notify_waiters();
            }
        });
    }

    fn by_intake(receipts: Vec<Self>, act: impl Fn(&Core, &mut State, &[Self])) {
        for group in receipts.chunk_by(|one, other| one.intake.ptr_eq(&other.intake)) {
            if let Some(core) = group[0].intake.upgrade() {
                act(&core, &mut core.state.lock(), group);
            }
        }
    }
}
