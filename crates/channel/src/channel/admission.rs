//! Who may add to a channel, and when.

use flowctl_event::Batch;

use super::{Channel, Queue};
use crate::format::{layout, record};

/// A memory channel copies a selection that uses less than this share of its buffer.
const SPARSE_DIVISOR: usize = 2;

/// A batch and its reserved place in a channel. Dropping it gives the room back.
pub struct Room {
    pub(crate) channel: Channel,
    pub(crate) batch: Batch,
    size: u64,
    is_held: bool,
}

enum Verdict {
    Admit,
    /// There is room, once the disk has caught up.
    Pace,
    Refuse,
}

impl Channel {
    /// Waits for room, first come first served. An empty channel admits any one batch. Cancel-safe.
    pub async fn reserve(&self, batch: Batch) -> Room {
        let mut room = self.measure(batch);
        let _turn = self.0.turnstile.lock().await;
        self.wait_for(|queue| matches!(room.ask(queue), Verdict::Admit).then_some(())).await;
        room
    }

    /// `None` if the channel is full or its disk is failing. Waits only for syncs in progress.
    pub async fn reserve_unless_full(&self, batch: Batch) -> Option<Room> {
        let mut room = self.measure(batch);
        self.wait_for(|queue| (!matches!(room.ask(queue), Verdict::Pace)).then_some(())).await;
        room.is_held.then_some(room)
    }

    /// Takes room even beyond `max_bytes`, for input that cannot be read again.
    pub fn overdraw(&self, batch: Batch) -> Room {
        let mut room = self.measure(batch);
        room.hold(&mut self.0.queue.lock());
        room
    }

    fn measure(&self, batch: Batch) -> Room {
        let durable = self.0.queue.lock().description.options.durable;
        let batch = if durable { layout::trim(batch) } else { batch.compact_below(SPARSE_DIVISOR) };
        let size = if durable { record::len(&[], &batch) } else { batch.weight() as u64 };
        Room { channel: self.clone(), batch, size, is_held: false }
    }
}

impl Room {
    fn ask(&mut self, queue: &mut Queue) -> Verdict {
        let taken = queue.queued_bytes() + queue.reserved;
        let is_full = taken > 0 && taken + self.size > queue.description.options.max_bytes;
        if is_full || queue.write_problem.is_some() || queue.visible() < queue.stalled_until {
            Verdict::Refuse
        } else if queue.recent.is_backed_up() {
            Verdict::Pace
        } else {
            self.hold(queue);
            Verdict::Admit
        }
    }

    fn hold(&mut self, queue: &mut Queue) {
        queue.reserved += self.size;
        self.is_held = true;
    }

    /// Ends the reservation, as the batch itself now takes the room.
    pub(crate) fn fill(&mut self, queue: &mut Queue) {
        queue.reserved -= self.size;
        self.is_held = false;
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.is_held {
            self.channel.0.queue.lock().reserved -= self.size;
            self.channel.0.roomy.notify_waiters();
        }
    }
}
