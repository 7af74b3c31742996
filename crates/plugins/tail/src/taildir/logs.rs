//! The logs of one source: how they are looked up, whose turn it is, and what is left to save.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use flowctl_plugin::PositionChange;

use super::log::{Form, Log, LogId, Missing, Place};
use super::names;
use crate::board::{Board, Note, Row};
use crate::file::{FileTime, Inode};

pub struct Logs {
    all: HashMap<LogId, Box<Log>>,
    /// Missing logs stay in here, since their file may only have been overlooked.
    by_inode: HashMap<Inode, LogId>,
    by_path: HashMap<Arc<Path>, LogId>,
    unsaved: BTreeSet<LogId>,
    pub turns: Turns,
    pub board: Board<LogId>,
    /// The progress of `--once` counts them, but in `status` they would crowd out the rest.
    shows_finished_rotations: bool,
}

impl Logs {
    pub fn new(board: Board<LogId>, shows_finished_rotations: bool) -> Self {
        let (all, by_inode, by_path, unsaved, turns) = Default::default();
        Self { all, by_inode, by_path, unsaved, turns, board, shows_finished_rotations }
    }

    pub fn get(&self, id: LogId) -> Option<&Log> {
        self.all.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: LogId) -> Option<&mut Log> {
        self.all.get_mut(&id).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Log> {
        self.all.values().map(Box::as_ref)
    }

    pub fn with_inode(&self, inode: Inode) -> Option<&Log> {
        self.get(*self.by_inode.get(&inode)?)
    }

    pub fn at_path(&self, path: &Path) -> Option<&Log> {
        self.get(*self.by_path.get(path)?)
    }

    /// Adds a log as it was saved.
    pub fn restore(&mut self, log: Log) {
        let (id, inode) = (log.id, log.identity.inode);
        if self.with_inode(inode).is_none_or(Log::is_missing) {
            self.by_inode.insert(inode, id);
        }
        if !log.is_missing() {
            if !log.is_deleted {
                self.by_path.insert(log.place.path.clone(), id);
            }
            self.update(&log);
        }
        self.all.insert(id, Box::new(log));
    }

    /// Adds a log that is new or has changed, and gives it a turn if it needs one.
    pub fn insert(&mut self, mut log: Log) {
        self.unsaved.insert(log.id);
        if !log.is_missing() && (log.behind() > 0 || log.is_deleted) {
            self.turns.queue(log.id);
        }
        log.rest();
        self.restore(log);
    }

    /// Takes a log out. Its position is forgotten unless it is inserted again.
    pub fn remove(&mut self, id: LogId) -> Option<Log> {
        let log = *self.all.remove(&id)?;
        if self.by_inode.get(&log.identity.inode) == Some(&id) {
            self.by_inode.remove(&log.identity.inode);
        }
        if self.by_path.get(&log.place.path) == Some(&id) {
            self.by_path.remove(&log.place.path);
        }
        self.unsaved.insert(id);
        self.board.hide(id);
        self.turns.release(id, u64::MAX);
        Some(log)
    }

    /// Notes where a log's file was found.
    pub fn relocate(&mut self, id: LogId, place: Place, is_deleted: bool) {
        if let Some(mut log) = self.remove(id) {
            (log.place, log.is_deleted, log.identity.missing) = (place, is_deleted, None);
            log.quiet_since = Instant::now();
            self.insert(log);
        }
    }

    /// Notes that no file is known to hold a log any more.
    pub fn lose(&mut self, id: LogId) {
        let Some(mut log) = self.remove(id) else { return };
        // A blank log has nothing to be known by.
        if !log.is_blank() {
            (log.handle, log.is_deleted) = (None, false);
            let missing = Missing { since: FileTime::now(), is_written_off: false };
            log.identity.missing.get_or_insert(missing);
            self.insert(log);
        }
    }

    pub fn show(&self, log: &Log, behind: u64, note: Option<Note>) {
        let note = if log.is_deleted { Some(Note::Pinned(log.identity.stamp.len)) } else { note };
        if log.place.is_rotated && behind == 0 && note.is_none() && !self.shows_finished_rotations {
            return self.board.hide(log.id);
        }
        self.board
            .show(log.id, Row { path: log.place.path.clone(), offset: log.offset, behind, note });
    }

    /// Shows a log's new place or size, with the note that it had.
    pub fn update(&self, log: &Log) {
        self.show(log, log.behind(), self.board.note(log.id));
    }

    pub fn mark_unsaved(&mut self, id: LogId) {
        self.unsaved.insert(id);
    }

    pub fn unsaved(&self) -> usize {
        self.unsaved.len()
    }

    /// What changed since the last call. These must be saved together: a survey's changes only
    /// make sense as a whole.
    pub fn changes(&mut self) -> Vec<PositionChange> {
        self.some_changes(usize::MAX)
    }

    pub fn some_changes(&mut self, most: usize) -> Vec<PositionChange> {
        let change = |id: LogId| PositionChange {
            key: id.key(),
            position: self.all.get(&id).map(|log| log.position()),
        };
        std::iter::from_fn(|| self.unsaved.pop_first()).take(most).map(change).collect()
    }

    /// Makes each file wait for what is now unread in its older, rotated forms. The archive that
    /// is being read goes on, since other archives wait for it.
    pub fn order_families(&mut self, unpacking: Option<LogId>) {
        let unread = self.all.values().filter(|log| !log.is_missing() && log.behind() > 0);
        let is_damaged =
            |log: &Log| log.identity.form != Form::Plain && self.board.note(log.id).is_some();
        let unread = unread.filter(|log| !is_damaged(log));
        let mut unread: Vec<_> = unread.map(|log| (names::family(&log.place.name), log)).collect();
        // Where times are equal, `app.log.2` is older than `app.log.1`, and that than `app.log`.
        unread.sort_unstable_by(|(a_family, a), (b_family, b)| {
            (a_family.as_os_str(), a.identity.found, b.place.path.as_os_str()).cmp(&(
                b_family.as_os_str(),
                b.identity.found,
                a.place.path.as_os_str(),
            ))
        });
        self.turns.release_all();
        for pair in unread.windows(2) {
            if let [(family, older), (same, newer)] = pair
                && family == same
                && Some(newer.id) != unpacking
            {
                self.turns.hold(newer.id, older);
            }
        }
    }
}

/// Logs are read in rotation, a chunk at a time, so that a busy one cannot starve the others.
#[derive(Default)]
pub struct Turns {
    ready: VecDeque<LogId>,
    queued: HashSet<LogId>,
    /// For a log, the one that waits until it has been read to an offset.
    successors: HashMap<LogId, (u64, LogId)>,
    held: HashSet<LogId>,
    alarms: BTreeSet<(Instant, LogId)>,
    alarm_of: HashMap<LogId, Instant>,
}

impl Turns {
    pub fn queue(&mut self, id: LogId) {
        if self.queued.insert(id) {
            self.ready.push_back(id);
        }
    }

    /// Queues a log at `time`, unless it is due sooner anyway.
    pub fn queue_at(&mut self, id: LogId, time: Instant) {
        if self.alarm_of.get(&id).is_some_and(|&set| set <= time) {
            return;
        }
        if let Some(later) = self.alarm_of.insert(id, time) {
            self.alarms.remove(&(later, id));
        }
        self.alarms.insert((time, id));
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|&(time, _)| time)
    }

    pub fn ring_alarms(&mut self, now: Instant) {
        while let Some(&(time, id)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.alarms.remove(&(time, id));
            self.alarm_of.remove(&id);
            self.queue(id);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next(&mut self) -> Option<LogId> {
        loop {
            let id = self.ready.pop_front()?;
            self.queued.remove(&id);
            if !self.held.contains(&id) {
                return Some(id);
            }
        }
    }

    /// Lets a log's successor go, if `offset` is as far as it was waiting for.
    pub fn release(&mut self, id: LogId, offset: u64) {
        if let Some(&(_, successor)) = self.successors.get(&id).filter(|(end, _)| offset >= *end) {
            self.successors.remove(&id);
            self.held.remove(&successor);
            self.queue(successor);
        }
    }

    fn hold(&mut self, id: LogId, older: &Log) {
        let is_plain = older.identity.form == Form::Plain;
        let end = if is_plain { older.identity.stamp.len } else { u64::MAX };
        self.successors.insert(older.id, (end, id));
        self.held.insert(id);
        self.queue(older.id);
    }

    fn release_all(&mut self) {
        self.successors.clear();
        std::mem::take(&mut self.held).into_iter().for_each(|id| self.queue(id));
    }
}
