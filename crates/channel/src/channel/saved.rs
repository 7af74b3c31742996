//! A channel's commit record, and how it is saved.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{ChannelOptions, Core, Exit, Queue};
use crate::format::slots::SlotFile;
use crate::intake::Receipt;
use crate::place::{Place, Stretch};
use crate::{Error, Label, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub label: Label,
    pub options: ChannelOptions,
    /// The folders outside the data directory that may hold segments.
    pub folders: BTreeSet<PathBuf>,
    pub is_removed: bool,
}

impl Description {
    pub fn new(label: Label, options: ChannelOptions) -> Self {
        Self { label, options, folders: BTreeSet::new(), is_removed: false }
    }
}

#[derive(Serialize, Deserialize)]
pub struct CommitRecord {
    pub description: Description,
    pub cursor: Place,
    /// Recovery reads the log from here on, and nothing before.
    pub settled: Place,
    /// The records before `settled` that are still to be delivered.
    pub queued: Vec<Stretch>,
    /// The sink's.
    pub state: Option<Bytes>,
}

/// What the commit record on disk is known to say.
#[derive(Default)]
pub struct Saved {
    /// `None` while the channel has no files.
    pub description: Option<Description>,
    pub cursor: Place,
    pub settled: Place,
    /// No record before this will be read again, even after a crash.
    pub head: Place,
    pub state: Option<Bytes>,
    /// It differs from the queue in a way that the other fields do not show.
    pub is_stale: bool,
    /// The last save failed, so the file may hold either version.
    pub is_doubtful: bool,
    pub problem: Option<String>,
}

impl Saved {
    pub fn of(record: CommitRecord) -> Self {
        Self {
            head: record.queued.first().map_or(record.settled, |first| first.start),
            description: Some(record.description),
            cursor: record.cursor,
            settled: record.settled,
            state: record.state,
            ..Self::default()
        }
    }
}

/// A channel's small files. Whoever holds them is the only one who saves.
pub struct Files {
    pub commit: SlotFile,
    /// A copy of the description, which names the channel if the commit record is destroyed.
    pub backup: SlotFile,
    pub backed_up: Option<Description>,
    last_commit: u64,
}

impl Files {
    pub fn new(folder: &Path) -> Self {
        Self {
            commit: SlotFile::new(folder.join("commit")),
            backup: SlotFile::new(folder.join("name")),
            backed_up: None,
            last_commit: 0,
        }
    }
}

pub struct Commit {
    pub reader: u64,
    pub serial: u64,
    pub upto: Option<(Place, Exit)>,
    pub state: Option<Bytes>,
}

impl Queue {
    pub fn restore(&mut self, record: CommitRecord) {
        record.queued.iter().for_each(|&stretch| self.stored.push(stretch));
        (self.cursor, self.synced) = (record.cursor, record.settled);
        self.saved = Saved::of(record);
    }

    pub fn description_is_outdated(&self) -> bool {
        self.saved.description.as_ref().is_some_and(|saved| *saved != self.description)
    }

    pub fn needs_saving(&mut self) -> bool {
        self.saved.is_stale
            || self.saved.is_doubtful
            || self.saved.cursor != self.cursor
            || self.settled() != self.saved.settled
            || self.description_is_outdated()
    }

    fn commit_record(&mut self, cursor: Place, state: Option<Bytes>) -> CommitRecord {
        let (cursor, settled) = (cursor.min(self.visible()).max(self.cursor), self.settled());
        self.saved.is_stale = false;
        let queued = self.stored.within(cursor, settled).collect();
        CommitRecord { description: self.description.clone(), cursor, settled, queued, state }
    }

    fn note_save(&mut self, record: CommitRecord, outcome: &Result<()>) {
        match outcome {
            Ok(()) => {
                let cursor = self.saved.cursor.max(record.cursor);
                self.saved = Saved { cursor, is_stale: self.saved.is_stale, ..Saved::of(record) };
            }
            Err(error) => {
                self.saved.is_doubtful = true;
                self.saved.problem = Some(error.to_string());
            }
        }
    }
}

impl Core {
    /// Brings the commit record up to date, if it is not.
    pub fn save(&self) -> Result<()> {
        self.save_if(Queue::needs_saving)
    }

    /// Makes sure that the channel's name and folders are on disk.
    pub(super) fn save_description(&self) -> Result<()> {
        // A save that is under way or has failed may be replacing the description with another.
        let is_unsaved = |queue: &mut Queue| {
            queue.saved.is_doubtful || queue.saved.description.as_ref() != Some(&queue.description)
        };
        self.save_if(is_unsaved).map(|()| self.back_up())
    }

    fn save_if(&self, is_needed: impl Fn(&mut Queue) -> bool) -> Result<()> {
        let mut files = self.files.lock();
        let mut queue = self.queue.lock();
        if !is_needed(&mut queue) {
            return Ok(());
        }
        let state = queue.saved.state.clone();
        let record = queue.commit_record(Place::default(), state);
        drop(queue);
        let outcome = self.write_record(&mut files, &record);
        self.queue.lock().note_save(record, &outcome);
        outcome
    }

    pub(super) fn commit(&self, commit: Commit) -> Result<()> {
        let mut files = self.files.lock();
        let mut queue = self.queue.lock();
        if queue.reader != commit.reader || files.last_commit > commit.serial {
            return Err(Error::Superseded);
        }
        files.last_commit = commit.serial;
        queue.committing = Some(commit.reader);
        let cursor = commit.upto.map_or(Place::default(), |(place, _)| place);
        let record = queue.commit_record(cursor, commit.state);
        drop(queue);

        let outcome = self.write_record(&mut files, &record);

        let mut queue = self.queue.lock();
        queue.committing = None;
        let delivered = match commit.upto {
            Some((_, exit)) if outcome.is_ok() => queue.advance(record.cursor, exit),
            _ => Vec::new(),
        };
        let lost = if queue.reader == commit.reader { Vec::new() } else { queue.lose_released() };
        queue.note_save(record, &outcome);
        drop(queue);
        Receipt::hand_in(delivered);
        Receipt::lose(lost);
        self.wake_all();
        self.call_janitor();
        outcome
    }

    fn write_record(&self, files: &mut Files, record: &CommitRecord) -> Result<()> {
        let bytes = files.commit.encode(record)?;
        self.context.save(&mut files.commit, &bytes)
    }

    /// Copies the saved description. A failure is left for the next call to mend.
    pub(super) fn back_up(&self) {
        let mut files = self.files.lock();
        let Some(description) = self.queue.lock().saved.description.clone() else { return };
        if files.backed_up.as_ref() != Some(&description)
            && let Ok(_permit) = self.context.permit()
            && let Ok(bytes) = files.backup.encode(&description)
            && files.backup.save(&self.context.disk, &bytes).is_ok()
        {
            files.backed_up = Some(description);
        }
    }
}
