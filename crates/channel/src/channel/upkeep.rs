//! What the janitor does for one channel: save it, and give back its memory and disk space.

use std::path::Path;
use std::sync::{Arc, Weak};

use flowctl_disk::Open;

use super::queue::Writer;
use super::saved::Saved;
use super::{Channel, Core, Queue};
use crate::Result;
use crate::error::IoResult;
use crate::format::scanner::Scanner;
use crate::format::segment::Segment;
use crate::place::Place;

/// The ends that the logs had when a channel or an intake was removed. Records before them may
/// name it, so its files stay until recovery has no more reason to read those records.
#[derive(Clone, Default)]
pub struct Barrier(Vec<(Weak<Core>, Place)>);

impl Barrier {
    pub fn across(channels: &[Channel]) -> Self {
        let unsettled = channels.iter().filter_map(|Channel(core)| {
            let queue = core.queue.lock();
            let end = queue.log_end();
            (queue.saved.settled < end).then(|| (Arc::downgrade(core), end))
        });
        Self(unsettled.collect())
    }

    pub fn is_passed(&self) -> bool {
        self.0.iter().all(|(core, end)| {
            core.upgrade().is_none_or(|core| core.queue.lock().saved.settled >= *end)
        })
    }
}

impl Queue {
    /// Whether a later round may find something to do.
    pub fn has_chores(&mut self) -> bool {
        self.needs_saving()
            || self.recent.has_cache()
            || !self.unsettled.is_empty()
            || self.barrier.is_some()
            || self.spent_segment(true).is_some()
            || self.stale_oldest().is_some()
            || self.description.folders.iter().any(|folder| self.is_vacant(folder, false))
            || self.last_seen_end != self.end
    }

    /// Whether a folder outside the data directory can go. The one that takes new segments stays
    /// while the channel is in use.
    fn is_vacant(&self, folder: &Path, is_ending: bool) -> bool {
        let is_current = folder.parent() == self.description.options.directory.as_deref();
        (!is_current || is_ending || self.description.is_removed)
            && self.segments.iter().all(|segment| segment.folder() != folder)
    }

    /// The index of a segment that no crash can bring back into use.
    fn spent_segment(&self, last_too: bool) -> Option<usize> {
        let is_last_kept = !last_too || self.writer == Writer::Writing;
        let candidates = self.segments.len().saturating_sub(is_last_kept.into());
        (self.segments.range(..candidates))
            .position(|segment| segment.end <= self.saved.head || segment.is_empty())
    }

    /// The head of the log, if it is on disk and its age is not known.
    fn stale_oldest(&self) -> Option<(Option<Segment>, Place)> {
        let head = self.stored.first()?.start;
        let is_stale = head < self.recent.start() && self.oldest.is_none_or(|(at, _)| at != head);
        let holder =
            || self.segments.iter().find(|segment| segment.start <= head && head < segment.end);
        is_stale.then(|| (holder().cloned(), head))
    }
}

impl Core {
    pub fn call_janitor(&self) {
        if self.queue.lock().is_urgent {
            self.context.hurry();
        } else {
            self.context.chores.notify_one();
        }
    }

    /// Drops the cache that has gone unread for a whole round, and says whether the channel was
    /// idle for as long.
    pub fn age(&self) -> bool {
        let queue = &mut *self.queue.lock();
        let seen = std::mem::replace(&mut queue.last_seen_end, queue.end);
        queue.recent.evict_through(seen);
        if seen == queue.end {
            queue.recent.shrink();
            queue.unsettled.shrink_to_fit();
            queue.volatile.entries.shrink_to_fit();
            queue.volatile.released.shrink_to_fit();
        }
        seen == queue.end
    }

    /// Saves the commit record and deletes the segments that this frees. A busy channel keeps its
    /// last one, since making the next would cost a batch two syncs more.
    pub fn tidy(&self, last_too: bool) -> Result<()> {
        let saved = self.save();
        let _permit = self.context.permit()?;
        self.delete_spent(last_too)?;
        self.leave_vacant_folders()?;
        self.back_up();
        self.find_oldest();
        saved
    }

    fn delete_spent(&self, last_too: bool) -> Result<()> {
        let disk = &self.context.disk;
        loop {
            let mut queue = self.queue.lock();
            let spent = queue.spent_segment(last_too);
            let Some(segment) = spent.and_then(|index| queue.segments.remove(index)) else { break };
            drop(queue);
            if let Err(error) = disk.remove_file(&segment.path).if_found() {
                let mut queue = self.queue.lock();
                let order = |segment: &Segment| (segment.start, segment.serial);
                let index = queue.segments.partition_point(|other| order(other) < order(&segment));
                queue.segments.insert(index, segment.clone());
                return Err(error).doing("remove", &segment.path);
            }
        }
        Ok(())
    }

    fn leave_vacant_folders(&self) -> Result<()> {
        let (disk, is_ending) = (&self.context.disk, self.context.is_closing());
        let folders = self.queue.lock().description.folders.clone();
        for folder in folders {
            if !self.queue.lock().is_vacant(&folder, is_ending) {
                continue;
            }
            // Segments that came back after a power loss would never be found again.
            disk.sync_dir(&folder).if_found().doing("sync", &folder)?;
            let mut queue = self.queue.lock();
            if queue.is_vacant(&folder, is_ending) {
                queue.description.folders.remove(&folder);
            }
            drop(queue);
            self.save()?;
            // Under the lock, so that the writer cannot take the folder up as it goes.
            let queue = self.queue.lock();
            if queue.is_vacant(&folder, is_ending) && !queue.description.folders.contains(&folder) {
                let _ = disk.remove_dir(&folder);
            }
        }
        Ok(())
    }

    /// Frees the delivered part of the first segment. On a full disk the rest of it may be waiting
    /// for a batch that needs this very space.
    pub fn punch_delivered(&self) {
        let queue = self.queue.lock();
        let (first, head) = (queue.segments.front().cloned(), queue.saved.head);
        drop(queue);
        if let Some(segment) = first.filter(|first| first.start < head && head < first.end)
            && let Ok(_permit) = self.context.permit()
            && let Ok(file) = self.context.disk.open(&segment.path, Open::Write)
        {
            let start = segment.offset(segment.start);
            let _ = file.punch_hole(start, segment.offset(head) - start);
        }
    }

    pub fn find_oldest(&self) {
        let Some((segment, head)) = self.queue.lock().stale_oldest() else { return };
        let read =
            |segment| Scanner::open(&self.context.disk, segment, head).ok()?.header().ok()?;
        let received = segment.as_ref().and_then(read).map(|header| header.received_millis);
        let mut queue = self.queue.lock();
        let known = queue.oldest.map(|(_, received)| received);
        queue.oldest = Some((head, received.or(known).unwrap_or_else(flowctl_event::now_millis)));
    }

    /// Deletes the files of a removed channel, once nothing needs them.
    pub fn bury(&self) -> Result<()> {
        let Some(barrier) = self.queue.lock().barrier.clone() else { return Ok(()) };
        if !barrier.is_passed() {
            return Ok(());
        }
        let mut files = self.files.lock();
        let mut queue = self.queue.lock();
        if queue.barrier.is_none() || !queue.segments.is_empty() {
            return Ok(());
        }
        // Should the channel be used again after all, its writer now starts by saving it.
        let had_files = queue.saved.description.take().is_some();
        queue.saved = Saved { cursor: queue.cursor, settled: queue.settled(), ..Saved::default() };
        queue.barrier = None;
        drop(queue);
        if had_files {
            let _permit = self.context.permit()?;
            let (disk, folder) = (&self.context.disk, self.context.paths.channel(self.id));
            files.backed_up = None;
            files.backup.remove(disk)?;
            // The commit record goes last: without it, what is left would count as a backlog.
            disk.sync_dir(&folder).doing("sync", &folder)?;
            files.commit.remove(disk)?;
            let _ = disk.remove_dir(&folder);
        }
        Ok(())
    }
}
