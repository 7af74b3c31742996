//! The task that writes and syncs a channel's records. It lives only while there are some.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use flowctl_disk::{File, Open};
use parking_lot::Mutex;

use super::queue::Writer;
use super::{Channel, Core, Entry, Queue};
use crate::error::IoResult;
use crate::format::record;
use crate::format::segment::Segment;
use crate::format::slots::make_folder;
use crate::intake::Receipt;
use crate::place::Place;
use crate::{Error, Result};

/// A segment is an eighth of the channel, within these bounds.
const SMALLEST_SEGMENT: u64 = 4 << 10;
const LARGEST_SEGMENT: u64 = 32 << 20;
/// Less than this waits for the running sync to end, which saves a write.
const WRITE_AHEAD: u64 = 128 << 10;
/// After a failure, writes are this small, so that a little free space is enough to go on.
const CAUTIOUS_WRITE: u64 = 64 << 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

/// The last segment, while it is written.
struct Target {
    segment: Segment,
    file: Mutex<Option<Arc<dyn File>>>,
}

impl Channel {
    pub(crate) fn wake_writer(&self, queue: &mut Queue) {
        if queue.writer == Writer::Absent && queue.has_unsynced() {
            queue.writer = Writer::Waiting;
            self.0.context.runtime.spawn(self.clone().write_log());
        } else if queue.writer == Writer::Writing && queue.unsynced_bytes() >= WRITE_AHEAD {
            self.0.writable.notify_waiters();
        }
    }

    /// Waits until all is synced or, in a closing store, a write has failed.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.0.writable.notify_waiters();
        self.wait_for(|queue| (queue.writer == Writer::Absent).then_some(())).await;
        let queue = self.0.queue.lock();
        let unsynced = queue.recent.after(queue.synced.max(queue.cursor));
        match (unsynced.map(|entry| entry.stretch.events()).sum(), queue.write_problem.clone()) {
            (0, _) | (_, None) => Ok(()),
            (events, Some(cause)) => {
                Err(Error::Unstored { channel: queue.description.label.clone(), events, cause })
            }
        }
    }

    async fn write_log(self) {
        let mut backoff = FIRST_BACKOFF;
        while let Some(segment) = self.0.claim_segment() {
            let target = Arc::new(Target { segment, file: Mutex::new(None) });
            let Err(error) = self.fill(&target).await else {
                backoff = FIRST_BACKOFF;
                continue;
            };
            self.blocking(move |core| core.recover_from(&error, &target)).await;
            let woken = self.0.writable.notified();
            if self.0.context.is_closing() {
                self.0.queue.lock().writer = Writer::Absent;
                break;
            }
            let _ = tokio::time::timeout(backoff, woken).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
        self.0.roomy.notify_waiters();
    }

    /// Writes and syncs until no more records belong in the segment. Each round's sync is shared
    /// by all that arrived during the one before.
    async fn fill(&self, target: &Arc<Target>) -> Result<()> {
        let (mut synced, mut written) = (target.segment.end, target.segment.end);
        // A volume of its own that hangs must not keep the other channels from their turns.
        let takes_turns = target.segment.folder() == self.0.folder_in(None);
        loop {
            let _turn =
                if takes_turns { self.0.context.sync_turns.acquire().await.ok() } else { None };
            let entries = self.0.next_entries(&target.segment, written, 0);
            let end = entries.last().map_or(written, |entry| entry.stretch.end);
            if end == synced {
                return Ok(());
            }
            let is_over = AtomicBool::new(false);
            let sync = async {
                let target = target.clone();
                let outcome =
                    self.blocking(move |core| core.write_and_sync(&target, &entries, end));
                let outcome = outcome.await;
                is_over.store(true, SeqCst);
                self.0.writable.notify_waiters();
                outcome
            };
            let (sync, ahead) = tokio::join!(sync, self.write_ahead(target, end, &is_over));
            (synced, written) = (sync.map(|()| end)?, ahead?);
        }
    }

    /// Writes large records while a sync runs, and returns where they end.
    async fn write_ahead(
        &self,
        target: &Arc<Target>,
        mut written: Place,
        is_over: &AtomicBool,
    ) -> Result<Place> {
        loop {
            let woken = self.0.writable.notified();
            if is_over.load(SeqCst) {
                return Ok(written);
            }
            let entries = self.0.next_entries(&target.segment, written, WRITE_AHEAD);
            let Some(last) = entries.last() else {
                woken.await;
                continue;
            };
            written = last.stretch.end;
            let target = target.clone();
            self.blocking(move |core| core.write(&target, &entries).map(drop)).await?;
        }
    }
}

impl Queue {
    fn unsynced_bytes(&self) -> u64 {
        let first = self.recent.after(self.synced).next();
        first.map_or(0, |entry| self.end.bytes - entry.stretch.start.bytes)
    }
}

impl Core {
    /// The segment for the first unsynced record. With none left, the writer ends.
    fn claim_segment(&self) -> Option<Segment> {
        let mut queue = self.queue.lock();
        let first = queue.recent.after(queue.synced).next().map(|entry| entry.stretch.start);
        let Some(start) = first else {
            queue.writer = Writer::Absent;
            if queue.write_problem.take().is_some() {
                tracing::info!("channel {} can be written again", queue.description.label);
            }
            return None;
        };
        queue.writer = Writer::Writing;
        let last = queue.segments.back();
        if !last.is_some_and(|last| last.end == start && self.takes(&queue, last, start)) {
            // A short unsettled tail is what keeps recovery quick.
            queue.is_urgent |= !queue.segments.is_empty();
            let folder = self.folder_in(queue.description.options.directory.as_deref());
            queue.segments.push_back(Segment::new(&folder, start, self.context.next_serial()));
        }
        queue.segments.back().cloned()
    }

    /// Whether a record that starts at `start` may still go into `segment`.
    fn takes(&self, queue: &Queue, segment: &Segment, start: Place) -> bool {
        let options = &queue.description.options;
        let limit = (options.max_bytes / 8).clamp(SMALLEST_SEGMENT, LARGEST_SEGMENT);
        segment.start.run == start.run
            && start.bytes - segment.start.bytes < limit
            && segment.folder() == self.folder_in(options.directory.as_deref())
    }

    /// The records that follow `written` in `segment`, if at least `minimum` bytes are waiting.
    fn next_entries(&self, segment: &Segment, written: Place, minimum: u64) -> Vec<Entry> {
        let queue = self.queue.lock();
        let is_cautious = queue.write_problem.is_some();
        let is_worthwhile = queue.end.bytes - written.bytes >= minimum;
        if !is_worthwhile || is_cautious && minimum > 0 || !self.takes(&queue, segment, written) {
            return Vec::new();
        }
        let limit = if is_cautious { CAUTIOUS_WRITE } else { LARGEST_SEGMENT };
        let mut end = written;
        let adjacent = queue.recent.after(written).take_while(|entry| {
            let start = entry.stretch.start;
            std::mem::replace(&mut end, entry.stretch.end) == start
                && start.bytes - written.bytes < limit
        });
        adjacent.cloned().collect()
    }

    fn write_and_sync(&self, target: &Target, entries: &[Entry], end: Place) -> Result<()> {
        let _permit = self.context.permit()?;
        let file = self.write(target, entries)?;
        file.sync().doing("sync", &target.segment.path)?;
        // This only helps to tell damage from a torn write, so it may be late or lost.
        let _ = file.write_at(0, &[&Segment::header(end)]);

        let receipts = self.queue.lock().mark_synced(end);
        Receipt::hand_in(receipts);
        self.wake_all();
        self.call_janitor();
        Ok(())
    }

    fn write(&self, target: &Target, entries: &[Entry]) -> Result<Arc<dyn File>> {
        let _permit = self.context.permit()?;
        let file = self.open(target)?;
        if let Some(first) = entries.first() {
            let mut pieces = Vec::new();
            for Entry { stretch, note, batch, .. } in entries {
                record::encode(*stretch, note, batch, &mut pieces);
            }
            let pieces: Vec<&[u8]> = pieces.iter().map(|piece| &piece[..]).collect();
            let offset = target.segment.offset(first.stretch.start);
            file.write_at(offset, &pieces).doing("write", &target.segment.path)?;
        }
        Ok(file)
    }

    fn open(&self, Target { segment, file }: &Target) -> Result<Arc<dyn File>> {
        let mut slot = file.lock();
        if let Some(file) = &*slot {
            return Ok(file.clone());
        }
        let file = if segment.is_empty() {
            self.create(segment)?
        } else {
            self.context.disk.open(&segment.path, Open::Write).doing("write", &segment.path)?
        };
        Ok(slot.insert(file).clone())
    }

    /// The commit record comes to list the folder after it exists and before it holds anything, so
    /// recovery finds every segment, and knows that a folder is missing.
    fn create(&self, segment: &Segment) -> Result<Arc<dyn File>> {
        let (disk, folder) = (&self.context.disk, segment.folder());
        let is_new = folder != self.folder_in(None)
            && !self.queue.lock().description.folders.contains(folder);
        if is_new {
            make_folder(disk, folder).doing("create", folder)?;
            self.queue.lock().description.folders.insert(folder.to_owned());
        }
        self.save_description()?;
        let file = disk.open(&segment.path, Open::Write).doing("create", &segment.path)?;
        file.write_at(0, &[&Segment::header(segment.start)]).doing("write", &segment.path)?;
        disk.sync_dir(folder).doing("sync", folder).map(|()| file)
    }

    /// After a failed write or sync nothing unsynced can be trusted, and another sync proves
    /// nothing. So it is all cut off, to be written again from memory.
    fn recover_from(&self, error: &Error, target: &Target) {
        let Some(segment) = self.queue.lock().segments.back().cloned() else { return };
        if let Ok(_permit) = self.context.permit() {
            // Should this fail too, the same bytes are written over the same places.
            let _ = match target.file.lock().take() {
                Some(file) if !segment.is_empty() => file.set_len(segment.offset(segment.end)),
                None if !segment.is_empty() => Ok(()),
                _ => self.context.disk.remove_file(&segment.path),
            };
        }
        let mut queue = self.queue.lock();
        queue.writer = Writer::Waiting;
        if queue.write_problem.replace(error.to_string()).is_none() {
            tracing::warn!("channel {} takes no events: {error}", queue.description.label);
        }
        let waiting = queue.recent.after(queue.synced).map(|entry| entry.receipt.clone()).collect();
        drop(queue);
        Receipt::stall(waiting);
        self.roomy.notify_waiters();
        self.context.starved.store(true, SeqCst);
        self.context.hurry();
    }
}
