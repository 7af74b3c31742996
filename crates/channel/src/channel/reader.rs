//! A channel's one consumer.

use std::path::PathBuf;

use bytes::Bytes;
use flowctl_disk::Open;
use flowctl_plugin::{Mark, Parcel};
use parking_lot::MutexGuard;

use super::fetch::{Fetched, Location, describe_damage};
use super::saved::Commit;
use super::{Channel, Core, Queue};
use crate::error::IoResult;
use crate::format::scanner::Scanner;
use crate::format::segment::Segment;
use crate::intake::Receipt;
use crate::place::Stretch;
use crate::{Error, Result};

/// How events leave a channel, for the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Delivered, but for this many that became dead letters.
    Delivered {
        dead_lettered: u64,
    },
    /// Moved to a channel, but for this many that were discarded.
    Moved {
        discarded: u64,
    },
    Discarded,
}

/// A channel's one consumer. All methods take `&self`: a sink commits while it reads on.
///
/// Batches keep their boundaries and, on disk, their marks across restarts. No mark is ever
/// used for two different batches.
pub struct Reader {
    channel: Channel,
    serial: u64,
}

impl Channel {
    /// Starts reading at the cursor. The earlier reader is superseded: all its calls fail or do
    /// nothing, and a commit of its that is under way never overwrites a later one.
    pub fn reader(&self) -> Reader {
        let serial = self.0.context.next_serial();
        let mut queue = self.0.queue.lock();
        queue.reader = serial;
        queue.read = queue.cursor;
        // A commit that is under way may yet confirm them, and sees to the rest when it ends.
        let lost = if queue.committing.is_none() { queue.lose_released() } else { Vec::new() };
        drop(queue);
        Receipt::lose(lost);
        self.0.wake_all();
        Reader { channel: self.clone(), serial }
    }
}

impl Reader {
    /// Waits for committed batches and returns those waiting, up to about 2 MiB. Cancel-safe.
    pub async fn next(&self) -> Result<Vec<Parcel>> {
        loop {
            let changed = self.channel.0.readable.notified();
            let parcels = self.queued().await?;
            if !parcels.is_empty() {
                return Ok(parcels);
            }
            changed.await;
        }
    }

    /// Like `next`, but returns nothing if nothing is committed and unread.
    pub async fn queued(&self) -> Result<Vec<Parcel>> {
        loop {
            let changed = self.channel.0.readable.notified();
            let on_disk = {
                let mut queue = self.queue()?;
                if queue.committing.is_some_and(|reader| reader != self.serial) {
                    None
                } else {
                    match queue.locate(queue.read, queue.visible(), queue.recent.start()) {
                        Location::Memory(parcels) => return Ok(queue.hand_out(parcels)),
                        Location::Disk(segment, stretch) => Some((segment, stretch)),
                    }
                }
            };
            // Where this reader starts depends on how its predecessor's commit ends.
            let Some((segment, stretch)) = on_disk else {
                changed.await;
                continue;
            };
            let parcels = self.channel.blocking(move |core| core.read(segment, stretch)).await?;
            let mut queue = self.queue()?;
            if !parcels.is_empty() && queue.read.max(queue.cursor) <= stretch.start {
                return Ok(queue.hand_out(parcels));
            }
        }
    }

    /// Frees a memory channel's room up to `mark`. Those batches still count as queued, and hold
    /// their sources' positions back, until they are confirmed. If the reader is superseded or
    /// the store closed first, they count as `unsynced`.
    pub fn release(&self, mark: Mark) {
        if let Ok(mut queue) = self.queue() {
            let place = queue.read.min(mark.into());
            queue.volatile.release_through(place);
        }
        self.channel.0.roomy.notify_waiters();
    }

    /// Moves the cursor at once. It is saved within a second, and by `Store::close`.
    pub fn confirm(&self, mark: Mark, exit: Exit) {
        let Ok(receipts) = self.queue().map(|mut queue| queue.advance(mark.into(), exit)) else {
            return;
        };
        Receipt::hand_in(receipts);
        self.channel.0.roomy.notify_waiters();
        self.channel.0.call_janitor();
    }

    /// Durably replaces the commit record with the cursor and `state`; only then are the events
    /// confirmed. This works on a full disk.
    pub async fn commit(&self, upto: Option<(Mark, Exit)>, state: Option<Bytes>) -> Result<()> {
        let commit = Commit {
            reader: self.serial,
            serial: self.channel.0.context.next_serial(),
            upto: upto.map(|(mark, exit)| (mark.into(), exit)),
            state,
        };
        self.channel.blocking(move |core| core.commit(commit)).await
    }

    /// The state of the last commit, once any that is under way has ended.
    pub async fn state(&self) -> Result<Option<Bytes>> {
        {
            let queue = self.queue()?;
            if queue.committing.is_none() && !queue.saved.is_doubtful {
                return Ok(queue.saved.state.clone());
            }
        }
        // A commit that failed may be on disk all the same. Whoever acts on the state before it
        // must know that no crash will bring it back.
        self.channel.blocking(Core::save).await?;
        Ok(self.queue()?.saved.state.clone())
    }

    /// The cursor as it is on disk: no batch at or before it will be given again.
    pub fn saved_cursor(&self) -> Mark {
        self.channel.0.queue.lock().saved.cursor.into()
    }

    pub fn is_superseded(&self) -> bool {
        self.queue().is_err()
    }

    fn queue(&self) -> Result<MutexGuard<'_, Queue>> {
        let queue = self.channel.0.queue.lock();
        if queue.reader == self.serial { Ok(queue) } else { Err(Error::Superseded) }
    }
}

impl Queue {
    fn hand_out(&mut self, parcels: Vec<Parcel>) -> Vec<Parcel> {
        if let Some(last) = parcels.last() {
            self.read = last.mark.into();
            self.refresh_cache();
        }
        parcels
    }
}

impl Core {
    /// Reads the first records of `stretch`, or sets the damage there aside and returns none.
    fn read(&self, segment: Option<Segment>, stretch: Stretch) -> Result<Vec<Parcel>> {
        let damage = match self.fetch(segment.as_ref(), stretch)? {
            Fetched::Parcels(parcels) => return Ok(parcels),
            Fetched::Damage(damage) if self.queue.lock().cursor <= damage.start => damage,
            // The records were confirmed and deleted during the read.
            Fetched::Damage(_) => return Ok(Vec::new()),
        };
        let fate = match segment.as_ref().map(|segment| self.copy_aside(segment, damage)) {
            Some(Ok(path)) => format!("; what is left of them is in {}", path.display()),
            Some(Err(error)) => format!("; no copy was kept: {error}"),
            None => String::new(),
        };
        let mut queue = self.queue.lock();
        queue.ledger.damaged += queue.stored.cut(damage.start, damage.end);
        queue.saved.is_stale = true;
        let (label, what) = (&queue.description.label, describe_damage(segment.as_ref(), damage));
        tracing::error!("channel {label} is damaged: set aside {what}{fate}");
        drop(queue);
        self.roomy.notify_waiters();
        self.call_janitor();
        Ok(Vec::new())
    }

    fn copy_aside(&self, segment: &Segment, damage: Stretch) -> Result<PathBuf> {
        let _permit = self.context.permit()?;
        let (disk, folder) = (&self.context.disk, self.context.paths.damaged());
        let name = format!("{:016x}-{:08x}-{:016x}", self.id, damage.start.run, damage.start.bytes);
        let path = folder.join(name);
        let len = damage.bytes() as usize;
        let mut scanner = Scanner::open(disk, segment, damage.start)?;
        let mut bytes = scanner.read(segment.offset(damage.start), len)?;
        bytes.truncate(len);
        let copy = || {
            disk.create_dirs(&folder)?;
            let file = disk.open(&path, Open::Write)?;
            file.write_at(0, &[&bytes])?;
            file.sync().and_then(|()| disk.sync_dir(&folder))
        };
        copy().doing("write", &path).map(|()| path)
    }
}
